"""One page with what a collaborator needs to judge a result."""

from __future__ import annotations

import base64
import io
import os
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import pandas as pd

from .. import pl
from .._adata.regroup import has_notable_other
from .._adata.store import Result, read_result, resolve_key
from .._utils.atomic import atomic_path, require_writable
from .._utils.messages import InputError, Parameter
from .._utils.version import __version__
from ..pl._style import percent
from ..tl._compared import Merge, as_tested, read_compared
from ._report_comparison import Comparison
from ._report_methods import describe_comparison, describe_fit
from ._report_tables import findings_table, percentages, precision_table, quality_table

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure

_LISTED_GENES = 50
_IMAGE_DPI, _PIXELS_PER_INCH = 200, 125
_SUMMARY_CAPTION = (
    "(a) Each sample's composition. (b) Each type's proportions. A box shows the median and quartiles, with whiskers "
    "from the 5th to the 95th percentile; a grey curve is a fitted trend, without a test. (c) Quality control, if the "
    "result has any: each sample's correlation with its fitted values, and how much of it the types leave unexplained. "
    "Flagged samples are red."
)
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>Cell-type proportions</title><style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 62em; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
img { display: block; max-width: 100%; margin: 1em 0 } h2 { margin-top: 1.8em }
div { max-height: 42em; overflow: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .8em; text-align: left; overflow-wrap: normal; border-bottom: 1px solid #ddd }
td { white-space: nowrap } th { position: sticky; top: 0; background: #f3f3f3; vertical-align: bottom }
th { z-index: 1 } th:first-child { left: 0; z-index: 2 } td:first-child { position: sticky; left: 0; background: white }
@media print { body { font-size: 9pt } div { max-height: none; overflow: visible } td { white-space: normal }
  th, td { padding: .1em .3em } th { position: static } h2 { break-after: avoid } }
</style><h1>Cell-type proportions</h1>"""


def write_report(
    adata: AnnData,
    path: str | os.PathLike[str],
    *,
    key: str | None = None,
    by: str | None = None,
    control: object = None,
    covariates: str | Iterable[str] | None = None,
    subject: str | None = None,
    merge: Merge | None = None,
    relative_to: str | None = None,
    expression: bool = False,
) -> None:
    """Write a result as one HTML page, with a methods paragraph that is ready to paste.

    The page has the summary figure, the flagged samples and the warnings of the fit, the precision of each type, every
    sample's proportions and the settings. It has no scripts or links, and no expression values of samples.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    path
        The file, ending in ``.html``. An earlier one is replaced, once the new one is complete.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    by
        A column of ``obs`` with groups or a numeric trait. The page then has the test of the proportions too.
    control, covariates, subject, merge, relative_to
        As for :func:`equimix.tl.differential_abundance`.
    expression
        Also run and show :func:`equimix.tl.differential_expression`.

    See Also
    --------
    equimix.pl.summary : The page's first figure, to save for a paper.
    equimix.tl.differential_abundance : The test of the proportions, as a table.

    Examples
    --------
    >>> import tempfile
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor", interval=0.9)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     em.io.write_report(bulk, f"{folder}/report.html", by="condition", control="healthy")
    """
    key = resolve_key(adata, key)
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {path}: the name must end in .html.")
    require_writable(path)
    settings: dict[str, Any] = {"control": control, "covariates": covariates, "subject": subject, "merge": merge}
    settings["relative_to"] = relative_to
    for name, value in (settings | {"expression": expression or None}).items():
        if by is None and value is not None:
            raise InputError(Parameter(name), " is for a comparison. Name its column with ", Parameter("by", ...), ".")
    comparison = None if by is None else Comparison.run(adata, {"by": by, "key": key, **settings}, expression)
    page = report_page(adata, key, groupby=by, comparison=comparison)
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def report_page(
    adata: AnnData,
    key: str | pd.DataFrame | None,
    *,
    groupby: str | None = None,
    comparison: Comparison | None = None,
    inputs: Mapping[str, Sequence[Path | None]] | None = None,
) -> str:
    """The page. ``key`` may be a user's own proportions. Inputs appear by name only, since folders may say too much."""
    parts, methods = [_HEAD], []
    if isinstance(key, pd.DataFrame):
        result, quality, warnings = read_compared(adata, key), None, []
    else:
        result, quality = read_result(adata, key := resolve_key(adata, key)), quality_table(adata, key)
        warnings = [str(text) for text in result.details.get("warnings", ())]
        parts.append(_image(partial(pl.summary, adata, key, groupby=groupby), "Each sample's composition and fit"))
        parts.append(_paragraph(_SUMMARY_CAPTION))
        if result.function:
            methods.append(describe_fit(adata, result, adata.uns[key]["version"]))
    parts += _cautions(result, quality, warnings + (comparison.warnings if comparison else []))
    if comparison is not None:
        parts += _comparison(adata, comparison)
        tested = as_tested(result, comparison.settings["merge"])
        contrasts, has_genes = comparison.abundance["contrast"].unique().tolist(), comparison.genes is not None
        methods.append(describe_comparison(tested, contrasts, comparison.settings, has_genes=has_genes))
    if not result.function:
        methods.insert(0, "The proportions came without a record of how they were estimated.")
    parts += ["<h2>Methods</h2>", *map(_paragraph, methods), *_precision(result)]
    parts += ["<h2>Proportions, in percent</h2>", _paragraph(_about_proportions(result))]
    parts.append(_table(percentages(result, adata.obs_names)))
    if quality is not None and result.obs:
        parts += [
            "<h2>Quality of each sample</h2>",
            _table(_spaced(quality.drop(columns="size_factor", errors="ignore"))),
        ]
    parts += ["<h2>Inputs and settings</h2>", _table(_settings(result, inputs or {}))]
    return "\n".join(parts)


def _cautions(result: Result, quality: pd.DataFrame | None, warnings: list[str]) -> Iterator[str]:
    notes = []
    if result.function == "iecp":
        notes.append(_paragraph("No reference was used. Differences between samples are better known than levels."))
    if quality is not None and "flagged" in quality:
        flagged = quality.loc[quality["flagged"], ["sample", "reason", "fit", "unexplained"]]
        count = f"Flagged samples, whose proportions should not be trusted: {len(flagged):,} of {len(quality):,}."
        notes += [_paragraph(count), _table(flagged) if len(flagged) else ""]
    if not result.estimates_unknown:
        notes.append(_paragraph("In this result, 'unexplained' is the size of the residual and not a proportion."))
    if len(pairs := result.details.get("similar_types", ())):
        notes.append(_paragraph("These types are hard to tell apart; their sum is better known than either."))
        notes.append(_table(pd.DataFrame(pairs, columns=["cell type", "similar type"])))
    if warnings:
        items = "".join(f"<li>{escape(text)}</li>" for text in dict.fromkeys(warnings))
        notes.append(f"<p>Warnings of the run:</p><ul>{items}</ul>")
    if notes:
        yield from ("<h2>What to trust</h2>", *notes)


def _comparison(adata: AnnData, comparison: Comparison) -> Iterator[str]:
    settings, genes = comparison.settings, comparison.genes
    yield f"<h2>Differences by {escape(settings['by'])}</h2>"
    yield _image(partial(pl.differential_abundance, adata, **settings), "Each type's proportions and fold change")
    yield _test_table(comparison.abundance.rename(columns={"mean_share": "mean proportion"}))
    if genes is None:
        return
    yield "<h2>Changes within cell types</h2>"
    for contrast in genes["contrast"].unique():
        yield _image(partial(pl.differential_expression, genes, contrast=contrast), f"The genes' tests for {contrast}")
    if len(called := genes[genes["verdict"] == "changed"].nsmallest(_LISTED_GENES, "qvalue")):
        yield _test_table(findings_table(genes))
        yield _paragraph(f"The findings with the lowest q-values, at most {_LISTED_GENES}:")
        yield _test_table(called.drop(columns=["part", "probability", "gene_pvalue", "gene_qvalue", "verdict"]))


def _precision(result: Result) -> Iterator[str]:
    table = precision_table(result)
    text = "All figures are in percentage points."
    if "least difference of two samples" in table:
        text += (
            " An interval is for a sample's absolute level. It includes an error that all samples share, such as that "
            "of the platform, which cancels when samples are compared. The standard error within the cohort leaves "
            "that out. Two typical samples that are closer than the last column cannot be told apart at the "
            f"{percent(result.params['interval'])} level."
        )
    elif result.bounds is not None:
        text += " This result does not say how much of an interval's error all samples share."
    elif result.function:
        text += " The fit was run without an interval, so its errors are not known."
    yield from ("<h2>Precision</h2>", _paragraph(text), _table(table, "{:.2f}"))


def _about_proportions(result: Result) -> str:
    text = "Each row gives the proportions among these types."
    if has_notable_other(result):
        text += (
            " So does the table of precision. The figures and tests are of the whole sample, which includes 'other'."
        )
    if result.bounds is not None and result.params.get("interval"):
        text += f" Brackets give {percent(result.params['interval'])} intervals."
    return text


def _settings(result: Result, inputs: Mapping[str, Sequence[Path | None]]) -> pd.DataFrame:
    named = {role: ", ".join(path.name for path in paths if path) for role, paths in inputs.items()}
    options = {f"method's {name}": value for name, value in result.params.get("options", {}).items()}
    given = named | {name: value for name, value in result.params.items() if name != "options"} | options
    rows = [(name, str(value)) for name, value in given.items() if value is not None and str(value) not in ("", "[]")]
    libraries = [f"{name} {version(name)}" for name in ("anndata", "numpy", "scipy")]
    software = ", ".join([f"equimix {__version__}", f"Python {platform.python_version()}", *libraries])
    return pd.DataFrame([*rows, ("page written with", software)], columns=["setting", "value"])


def _paragraph(text: str) -> str:
    return f"<p>{escape(text, quote=False)}</p>"


def _table(table: pd.DataFrame, numbers: str = "{:.3f}") -> str:
    return f"<div>{table.to_html(index=False, border=0, float_format=numbers.format)}</div>"


def _test_table(table: pd.DataFrame) -> str:
    return _table(_spaced(table), "{:.3g}")


def _spaced(table: pd.DataFrame) -> pd.DataFrame:
    """With headings that can wrap, so that the last columns stay in view."""
    return table.rename(columns=lambda name: name.replace("_", " "))


def _image(draw: Callable[[], Figure], description: str) -> str:
    figure, image = draw(), io.BytesIO()
    plt.close(figure)  # or a notebook would show it
    figure.savefig(image, format="png", dpi=_IMAGE_DPI)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" width="{figure.get_figwidth() * _PIXELS_PER_INCH:.0f}" src="{source}">'
