"""The package's structure: imports point down, without circles, and match the declared dependencies."""

import ast
import graphlib
import importlib.util
import re
import sys
import tomllib
from pathlib import Path

import pytest

import equimix

ROOT = Path(equimix.__file__).parent
LAYERS = [
    {"cli", "io", "pp", "sim", "tl", "pl", "get", "datasets", "__main__"},
    {"_adata"},
    {"inference"},
    {"methods"},
    {"reference"},
    {"solvers"},
    {"_stats"},
    {"_utils"},
]
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports(source, package):
    """Every module that the code imports: inside functions, for annotations and by a call too."""
    nodes = list(ast.walk(ast.parse(source)))
    importers = {"import_module", "__import__", "lazy_loader.load"}
    importers |= {node.asname for node in nodes if isinstance(node, ast.alias) and node.name in importers}
    for node in nodes:
        if isinstance(node, ast.Call) and {name := ast.unparse(node.func), name.rpartition(".")[2]} & importers:
            target = node.args[0] if node.args else None
            assert isinstance(target, ast.Constant), f"the target of {ast.unparse(node)} cannot be checked"
            yield importlib.util.resolve_name(target.value, package)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{base}.{alias.name}") in FILES else base for alias in node.names)


def depth(module):
    return next(place for place, layer in enumerate(LAYERS) if module.split(".")[1] in layer)


def imports_of(module):
    path = FILES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    return set(imports(path.read_text(encoding="utf-8"), package))


GRAPH = {module: imports_of(module) for module in FILES}


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from .. import pp",
        "import_module('equimix.pp').reference",
        "importlib.import_module('..pp', __package__)",
        "from importlib import import_module as load\nload('equimix.pp')",
        "__import__('equimix.pp')",
        "lazy_loader.load('equimix.pp')",
    ],
)
def test_every_way_to_import_is_seen(source):
    assert "equimix.pp" in imports(source, "equimix.reference")


def test_a_computed_import_is_refused():
    with pytest.raises(AssertionError, match="cannot be checked"):
        list(imports("import_module(name)", "equimix"))


def test_imports_point_down():
    edges = [(module, other) for module, others in GRAPH.items() for other in others if other in FILES]
    assert len(edges) > 100
    assert [(module, other) for module, other in edges if depth(other) < depth(module)] == []


def test_imports_form_no_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) >= len(FILES)


@pytest.mark.parametrize("library", ["anndata", "scanpy", "matplotlib"])
def test_methods_know_only_arrays(library):
    packages = ("equimix.inference", "equimix.methods", "equimix.solvers", "equimix._stats")
    below = [module for module in FILES if module.startswith(packages)]
    assert [module for module in below if any(other.split(".")[0] == library for other in GRAPH[module])] == []


def test_the_declared_dependencies_are_the_imported_ones():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in project["dependencies"]}
    imported = {name.split(".")[0] for names in GRAPH.values() for name in names} - sys.stdlib_module_names
    assert imported - {"equimix", "jax", "optax", "dask"} == declared - {"openpyxl"}  # pandas' reader of workbooks
