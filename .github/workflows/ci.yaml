name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the script installs from the checkout's git URL
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.11
            3.13
      - run: bash .ci/run
