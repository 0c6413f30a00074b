"""The tutorials can be read without running them. Building the manual runs them."""

import json
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_a_tutorial_is_small_and_stored_with_its_figures(path):
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert all(cell["execution_count"] for cell in cells)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output["output_type"] == "error" or "ipykernel" in str(output.get("text")) for output in outputs)
    assert path.stat().st_size < 200_000
