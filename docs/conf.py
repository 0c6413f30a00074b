"""Sphinx settings. The tutorials run on every build."""

import os
import shutil
from importlib import metadata
from pathlib import Path

project = "equimix"
author = "The equimix developers"
copyright = f"2027, {author}"
release = metadata.version(project)

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme = "furo"
exclude_patterns = ["_build", "_templates"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "description"
templates_path = ["_templates"]
napoleon_use_rtype = False
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 300
os.environ["TQDM_DISABLE"] = "1"

# Sphinx reads only below this folder.
_docs = Path(__file__).parent
shutil.copytree(_docs.parent / "tutorials", _docs / "tutorials", dirs_exist_ok=True)
