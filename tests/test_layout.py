"""The package's structure: imports point down, without circles, and match the declared dependencies."""

import ast
import graphlib
import importlib.util
import re
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

import equimix

ROOT = Path(equimix.__file__).parent
LAYERS = [
    {"cli", "io", "pp", "sim", "tl", "pl", "get", "datasets", "__main__"},
    {"_adata"},
    {"methods"},
    {"reference"},
    {"solvers"},
    {"_utils"},
]
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports(module):
    """Every module that this one imports, inside functions and for annotations too."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{base}.{alias.name}") in FILES else base for alias in node.names)


def depth(module):
    return next(place for place, layer in enumerate(LAYERS) if module.split(".")[1] in layer)


GRAPH = {module: set(imports(module)) for module in FILES}


def test_imports_point_down():
    edges = [(module, other) for module, others in GRAPH.items() for other in others if other in FILES]
    assert len(edges) > 100
    assert [(module, other) for module, other in edges if depth(other) < depth(module)] == []


def test_imports_form_no_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) >= len(FILES)


@pytest.mark.parametrize("library", ["anndata", "scanpy", "matplotlib"])
def test_methods_know_only_arrays(library):
    below = [module for module in FILES if module.startswith(("equimix.methods", "equimix.solvers"))]
    assert [module for module in below if any(other.split(".")[0] == library for other in GRAPH[module])] == []


def test_the_declared_dependencies_are_the_imported_ones():
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in requires("equimix") if "extra" not in line}
    imported = {name.split(".")[0] for names in GRAPH.values() for name in names} - sys.stdlib_module_names
    assert imported - {"equimix", "jax", "optax", "dask"} == declared - {"openpyxl"}  # pandas' reader of workbooks
