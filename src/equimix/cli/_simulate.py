# ruff: noqa: D301  (click marks unwrapped help with a real backspace)
"""The subcommands that make samples of known composition, and score results against them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import io, pl, sim, tl
from .._utils.messages import InputError, listing
from . import _options as options
from ._command import Command
from ._options import COUNT, INPUT, OUTPUT, given, take

if TYPE_CHECKING:
    pass


@click.command(cls=Command)
@click.argument("source", type=INPUT)
@options.labels
@options.counts_layer
@click.option("--by", metavar="COLUMN", multiple=True, help="Sum all cells of each group instead of drawing mixtures.")
@click.option("--n-samples", type=COUNT, metavar="N", help="How many mixtures.  [default: 30]")
@click.option(
    "--composition",
    type=click.Choice(["dirichlet", "even", "sparse", "pure", "mirror"]),
    help="How proportions are drawn.  [default: dirichlet]",
)
@click.option("--n-cells", type=COUNT, metavar="N", help="Cells in a mixture.  [default: 500]")
@click.option("--depth", type=COUNT, metavar="N", help="Reads in a mixture.  [default: all of its cells']")
@click.option("--noise", type=float, help="For a signature: the standard deviation of noise.")
@click.option("--modality", type=click.Choice(["expression", "methylation"]), help="For a signature.")
@options.table
@options.outputs("The samples: .h5ad with their truth, or .csv or .tsv with genes in rows.")
@click.option("--truth", type=OUTPUT, help="Also write the true proportions of cells: .csv or .tsv.")
@options.seed
def simulate(
    *,
    source: Path,
    reading: dict[str, Any],
    outputs: Sequence[Path],
    truth: Path | None,
    by: Sequence[str],
    **settings: Any,
) -> None:
    """Make bulk samples of known composition.

    SOURCE is single cells or a signature table.

    \b
    Example:
      equimix simulate cells.h5ad --n-samples 50 -o mixtures.h5ad
    """
    from ..io._reference import open_source
    from ..reference import Reference
    from . import _files as files

    files.check_outputs([*((path, files.H5AD + files.TABLES) for path in outputs), (truth, files.TABLES)], [source])
    if truth is None and not any(map(files.is_h5ad, outputs)):
        raise InputError("A table of samples cannot hold their true proportions. Add --truth, or write an .h5ad.")
    with open_source(source, **reading) as cells:
        if isinstance(cells, Reference):
            raise InputError(f"{source} is a finished reference. Give the single cells or the table that it came from.")
        if by:
            summing = take(settings, "cell_type", "layer")
            if unused := [f"--{name.replace('_', '-')}" for name in given(settings) if name != "rng"]:
                raise InputError(f"--by sums all cells of each group, so it cannot go with {listing(unused)}.")
            adata = sim.pseudobulk(cells, by=list(by), **summing)
        else:
            adata = sim.mixtures(cells, **given(settings))
    writers = {path: files.h5ad_writer(adata) if files.is_h5ad(path) else files.bulk_writer(adata) for path in outputs}
    if truth is not None:
        writers[truth] = files.table_writer(files.proportions_table(adata, "truth"))
    files.write_all(writers)


@click.command(cls=Command)
@click.argument("result", type=INPUT)
@click.option("--truth", type=INPUT, help="A samples x types table, or a simulation's h5ad.  [default: RESULT's own]")
@click.option("--key", metavar="NAME", multiple=True, help="Which results of an h5ad.  [default: all]")
@click.option("--by", type=click.Choice(["result", "cell_type", "sample", "entry"]), default="result")
@options.merge
@click.option("-o", "--output", "outputs", type=OUTPUT, multiple=True, help="Write .csv or .tsv instead of printing.")
@options.plot
def evaluate(
    *, result: Path, truth: Path | None, key: Sequence[str], outputs: Sequence[Path], plot: Path | None, **settings: Any
) -> None:
    """Score results against known proportions.

    RESULT is an h5ad, or a table of proportions with a row for each sample.

    \b
    Example:
      equimix evaluate result.csv --truth flow.csv --by cell_type
    """
    import numpy as np
    from anndata import AnnData

    from .._adata.store import read_result, result_keys
    from .._utils.storable import storable_table
    from ..io._anndata import is_anndata, read_anndata
    from . import _files as files

    files.check_outputs([*((path, files.TABLES) for path in outputs), (plot, files.FIGURES)], [result, truth])
    if is_anndata(result):
        adata = read_anndata(result)
    else:
        estimate = files.read_proportions(result)
        if not np.isfinite(estimate.to_numpy()).all() or estimate.to_numpy().max() > 1 + 1e-6:
            raise InputError(f"{result} must hold an estimate from 0 to 1 for every sample and type.")
        key = key or ["estimate"]
        tables = {"estimate": storable_table(estimate.to_numpy(), estimate.index, estimate.columns)}
        adata = AnnData(obs=estimate[[]], obsm=tables)
    keys = list(key or result_keys(adata))
    units = {read_result(adata, name).unit for name in keys}
    if len(units) > 1 and truth is not None and is_anndata(truth):
        raise InputError(f"The results ({listing(keys)}) differ in unit, and so in their truth. Choose with --key.")
    known = files.read_truth(truth, next(iter(units), None))
    if plot is not None and len(keys) > 1:
        raise InputError(f"The figure shows one result, and there are several ({listing(keys)}). Choose with --key.")
    scores = tl.evaluate(adata, keys, truth=known, **settings)
    figure = files.figure_writer(lambda: pl.accuracy(adata, keys[0], truth=known, merge=settings["merge"]))
    files.deliver(scores, outputs, others={plot: figure})


@click.command(cls=Command)
@click.argument("cells", type=INPUT)
@options.labels
@options.counts_layer
@click.option("--method", "methods", multiple=True, default=["gls"], help="A method to try. May be repeated.")
@click.option("--n-repeats", type=COUNT, default=10, metavar="N", help="How many splits of the donors.")
@click.option("--n-reference", type=COUNT, metavar="N", help="Donors in a reference.")
@click.option("--n-test", type=COUNT, metavar="N", help="Test donors of each condition.")
@click.option("--bulk", type=INPUT, help="Score these real samples instead of held-out donors.")
@click.option("--truth", type=INPUT, help="Their measured proportions: a samples x types table.")
@click.option("--scale", metavar="NAME", help="Their scale: linear, or the logarithm to undo, such as log2.")
@options.merge
@options.unit
@options.outputs("Every estimate and metric: .csv or .tsv.")
@options.plot
@options.seed
def benchmark(
    *, cells: Path, bulk: Path | None, truth: Path | None, outputs: Sequence[Path], plot: Path | None, **settings: Any
) -> None:
    """Compare methods and references on held-out donors.

    CELLS is single cells, or a reference that was built with donors.

    \b
    Example:
      equimix benchmark cells.h5ad --donor donor --method gls --method music -o scores.csv --plot scores.png
    """
    from ..io._bulk import bulk_files
    from ..io._reference import open_source
    from . import _files as files

    read = [cells, truth, *(bulk_files(bulk) if bulk else ())]
    files.check_outputs([*((path, files.TABLES) for path in outputs), (plot, files.FIGURES)], read)
    if bulk is not None:
        settings |= {"bulk": io.read_bulk(bulk), "truth": files.read_truth(truth, settings["unit"])}
    elif truth is not None:
        raise InputError("--truth is for real samples. Add --bulk, or leave it out.")
    with open_source(cells) as source:
        table = tl.benchmark(source, **given(settings))
    files.write_all(dict.fromkeys(outputs, files.table_writer(table)), plot, lambda: pl.benchmark(table))
    files.show(
        table.groupby(["method", "matching"], observed=True, sort=False)[["rmse", "r", "ccc"]].median().reset_index()
    )
    if table["estimate"].isna().all():
        raise InputError(f"Every fit failed, the first with: {table['failure'].iloc[0]}")
