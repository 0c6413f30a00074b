"""Public docstrings follow scikit-learn's layout, and cite what the manual and the report cite."""

import functools
import inspect
import re
from pathlib import Path

import pytest

import equimix as em
from equimix.io._report_methods import _PUBLISHED

MODULES = ["datasets", "get", "io", "methods", "pl", "pp", "sim", "tl"]
PUBLIC = ["Reference", *(f"{module}.{name}" for module in MODULES for name in getattr(em, module).__all__)]
ORDER = ["Parameters", "Returns", "Notes", "See Also", "References", "Examples"]
DOI = r"https://doi\.org/(\S+)"


def resolve(name):
    return functools.reduce(getattr, name.split("."), em)


def sections(name):
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(resolve(name)), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def citations(name):
    return [" ".join(entry.split()) for entry in re.split(r"(?m)^- ", sections(name).get("References", ""))[1:]]


@pytest.mark.parametrize("name", PUBLIC)
def test_the_sections_are_in_order(name):
    assert list(sections(name)) == [title for title in ORDER if title in sections(name)]


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isfunction(resolve(name))])
def test_a_function_documents_its_parameters_and_has_an_example(name):
    documented = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\w.*", sections(name).get("Parameters", ""))))
    assert sorted(documented) == sorted(inspect.signature(resolve(name)).parameters)
    assert ">>>" in sections(name)["Examples"]


@pytest.mark.parametrize("name", PUBLIC)
def test_see_also_leads_to_other_public_names(name):
    lines = re.findall(r"(?m)^\S.*", sections(name)["See Also"])
    assert lines
    for line in lines:
        target = re.fullmatch(r"equimix\.([\w.]+) : \S.*", line)[1]
        assert target != name
        assert target in PUBLIC or target.rpartition(".")[0] in PUBLIC
        assert resolve(target).__doc__


def test_every_doi_has_the_authors_and_year_of_the_list_of_sources():
    page = " ".join((Path(__file__).parents[1] / "docs/sources.md").read_text(encoding="utf-8").split())
    sources = {doi: label for label, doi in re.findall(r"\[([^]]+)]\(https://doi\.org/([^)]+)\)", page)}
    cited = [(entry, doi) for name in PUBLIC for entry in citations(name) for doi in re.findall(DOI, entry)]
    assert len(cited) >= 20
    assert [entry for entry, doi in cited if doi not in sources or sources[doi] not in entry] == []


@pytest.mark.parametrize("method", _PUBLISHED)
def test_a_published_method_cites_the_paper_that_the_report_cites(method):
    (name,) = [name for name in PUBLIC if name.lower() == f"methods.{method}"]
    _, citation, doi = _PUBLISHED[method]
    author, year = re.match(r"(\w+).*(\d{4})", citation).groups()
    assert any(author in entry and year in entry and doi in entry for entry in citations(name))
