# ruff: noqa: D301  (click marks unwrapped help with a real backspace)
"""The subcommand that tests between groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import pl
from .._utils.messages import InputError, listing, recorded_warnings, warn, warnings_so_far
from . import _options as options
from ._command import Command
from ._options import INPUT, OUTPUT

if TYPE_CHECKING:
    from anndata import AnnData


@click.command(cls=Command)
@options.result
@click.option("--by", metavar="COLUMN", required=True, help="The samples' groups, or a number.")
@click.option("--control", metavar="GROUP", help="What the other groups are compared with.  [default: the first]")
@options.covariates
@click.option("--subject", metavar="COLUMN", help="Which samples are of one person or animal.")
@click.option("--relative-to", metavar="TYPE", help="Test the proportions as ratios to this type.")
@options.named_values("--merge", "TYPE=LABEL", "Test the types of one label as their sum.")
@click.option("--proportions", type=INPUT, help="Test your own proportions: a samples x types table.")
@click.option("--drop-missing", is_flag=True, help="Leave out samples that lack a group, covariate or subject.")
@click.option("--samples", type=INPUT, help="A sample sheet, if the result lacks those columns.")
@click.option("--abundance", type=OUTPUT, help="Write the test of the proportions: .csv or .tsv.  [default: print it]")
@click.option("--expression", type=OUTPUT, help="Write the test of the genes in each type: .csv or .tsv.")
@click.option("--abundance-plot", type=OUTPUT, help="Draw the proportions by group: .png, .pdf or .svg.")
@click.option("--expression-plot", type=OUTPUT, help="Draw volcano plots; further contrasts get numbered files.")
@click.option("--report", type=OUTPUT, help="Also write one page with the result and these tests: .html.")
def compare(
    *,
    result: Path,
    samples: Path | None,
    proportions: Path | None,
    drop_missing: bool,
    abundance: Path | None,
    expression: Path | None,
    abundance_plot: Path | None,
    expression_plot: Path | None,
    report: Path | None,
    **settings: Any,
) -> None:
    """Test what differs between groups: proportions, and genes within a type.

    RESULT is an h5ad from deconvolve or iecp.

    \b
    Example:
      equimix compare result.h5ad --by condition --control healthy --covariate age --expression genes.csv
    """
    from ..io._report_comparison import Comparison
    from . import _files as files
    from ._fitting import report_writer

    targets: list[tuple[Path | None, Sequence[str]]] = [(abundance, files.TABLES), (expression, files.TABLES)]
    targets += [(abundance_plot, files.FIGURES), (expression_plot, files.FIGURES), (report, (".html",))]
    files.check_outputs(targets, [result, samples, proportions])
    adata = files.read_stored(result, samples)
    if proportions is not None:
        if settings["key"] is not None:
            raise click.UsageError("Give either --key or --proportions.")
        settings["key"] = files.read_truth(proportions)
    with recorded_warnings():
        if drop_missing:
            adata = _complete(adata, [settings["by"], *settings["covariates"], *filter(None, [settings["subject"]])])
        dropped = warnings_so_far()
    tests = Comparison.run(adata, settings, expression=bool(expression or expression_plot))
    tests = replace(tests, warnings=dropped + tests.warnings)
    inputs = {"result": [result], "sample sheet": [samples], "proportions": [proportions]}
    writers: dict[Path | None, files.Writer] = {
        abundance_plot: files.figure_writer(lambda: pl.differential_abundance(adata, **settings)),
        report: report_writer(adata, settings["key"], groupby=settings["by"], comparison=tests, inputs=inputs),
    }
    if (genes := tests.genes) is not None:
        writers[expression] = files.table_writer(genes)
        for number, contrast in enumerate(genes["contrast"].unique(), start=1):
            path = expression_plot
            if path is not None and number > 1:
                targets.append((path := path.with_stem(f"{path.stem}-{number}"), files.FIGURES))
                if path.exists():
                    raise InputError(
                        f"Cannot write the plot of {contrast!r} to {path}: it exists, and was not named as an output. "
                        "Remove it, or choose another name for --expression-plot."
                    )
            writers[path] = files.figure_writer(partial(pl.differential_expression, genes, contrast=contrast))
        files.check_outputs(targets, [result, samples, proportions])
    files.deliver(tests.abundance, [abundance] if abundance else [], others=writers)


def _complete(adata: AnnData, columns: list[str]) -> AnnData:
    """The samples that have a value in each of these columns."""
    import numpy as np

    from .._adata.design import are_missing

    missing = np.any([are_missing(adata, name) for name in columns], axis=0)
    if len(names := adata.obs_names[missing]):
        warn(f"{len(names):,} of {adata.n_obs:,} samples have a missing value and are left out: {listing(names)}.")
    return adata[~missing].copy()
