"""``python -m equimix`` is the ``equimix`` command."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="equimix")
