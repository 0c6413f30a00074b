"""Run the tutorials and store their outputs, small and without this machine's paths: `python docs/run_tutorials.py`.

Arguments, such as `simulation`, name the only ones to run.
"""

import base64
import io
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

_PREAMBLE = """
import warnings, matplotlib.pyplot as plt
%matplotlib inline
plt.rcParams["figure.dpi"] = 72
warnings.filterwarnings("ignore", "IProgress not found")
warnings.formatwarning = lambda message, kind, *_: f"{kind.__name__}: {message}\\n"
"""


def _with_few_colors(encoded: str) -> str:
    image, stored = Image.open(io.BytesIO(base64.b64decode(encoded))), io.BytesIO()
    image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(stored, "png", optimize=True)
    return base64.b64encode(stored.getvalue()).decode()


folder = Path(__file__).parents[1] / "tutorials"
for path in [folder / f"{name}.ipynb" for name in sys.argv[1:]] or sorted(folder.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    metadata = notebook.metadata.copy()
    notebook.cells.insert(0, nbformat.v4.new_code_cell(_PREAMBLE))
    NotebookClient(notebook, record_timing=False).execute()
    notebook.cells, notebook.metadata = notebook.cells[1:], metadata
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if "image/png" in output.get("data", {}):
            output.data["image/png"] = _with_few_colors(output.data["image/png"])
    nbformat.write(notebook, path)
