# ruff: noqa: D301  (click marks unwrapped help with a real backspace)
"""The subcommands that find cell types without a reference, and name them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .. import datasets, io, pl, tl
from . import _options as options
from ._command import Command
from ._fitting import fit
from ._options import COUNT


def _count_or_auto(context: click.Context, option: click.Parameter, value: str | None) -> int | str | None:
    return value if value in ("auto", None) else COUNT(value, option, context)


def _marker_file(markers: str | None) -> Path | None:
    """The file that ``--markers`` names, unless it names a tissue."""
    return Path(markers) if markers and (Path(markers).is_file() or Path(markers).suffix) else None


@click.command(cls=Command)
@options.bulk
@click.option("--n-types", metavar="N|auto", callback=_count_or_auto, help="How many cell types, named ones included.")
@options.markers
@options.covariates
@click.option("--method", default="minvol", help="minvol, simplex, markers, cam3, toast, prede, reffreeewas or cdseq.")
@click.option(
    "--equilibrate",
    type=click.Choice(["yes", "no", "published"]),
    default="yes",
    help="Turn proportions of RNA into those of cells: by our rule, not at all, or by the paper's rule.",
)
@options.fitting
@click.option("--key", "key_added", default="iecp", help="The result's name in an h5ad.")
def iecp(*, equilibrate: str, markers: str | None, n_types: int | str | None, **settings: Any) -> None:
    """Deconvolve without a reference.

    BULK is a table, an h5ad, or the files or folder of single samples.

    \b
    Examples:
      equimix iecp counts.tsv --markers blood
      equimix iecp counts.tsv --n-types 5 -o result.h5ad
    """
    if n_types is None and markers is None:
        raise click.UsageError("Give --n-types, or --markers.")
    path = _marker_file(markers)
    settings |= {"equilibrate": {"yes": True, "no": False}.get(equilibrate, equilibrate), "n_types": n_types or "auto"}
    fit(tl.iecp, also_read={"marker file": path}, markers=io.read_markers(path) if path else markers, **settings)


@click.command(cls=Command)
@options.bulk
@click.option("--most", type=click.IntRange(2), metavar="N", help="The largest number to consider.  [default: 12]")
@options.covariates
@options.modality
@options.bulk_reading
@options.outputs("The criterion for each number: .csv or .tsv.", required=False)
@options.plot
def choose_n_types(
    *,
    bulk: Sequence[Path],
    reading: dict[str, Any],
    most: int | None,
    outputs: Sequence[Path],
    plot: Path | None,
    **settings: Any,
) -> None:
    """Judge how many cell types the samples are mixed from.

    \b
    Example:
      equimix choose-n-types counts.tsv --plot n_types.png
    """
    from . import _files as files

    targets = [*((path, files.TABLES) for path in outputs), (plot, files.FIGURES)]
    files.check_outputs(targets, files.bulk_inputs(bulk, reading))
    table = tl.choose_n_types(io.read_bulk(bulk, **reading), range(2, most + 1) if most else None, **settings)
    files.deliver(table, outputs, others={plot: files.figure_writer(lambda: pl.n_types(table).figure)})


@click.command(cls=Command)
@options.result
@options.markers
@click.option("-r", "--reference", type=options.REFERENCE, help="A ready or saved reference, or a signature.")
@options.named_values("--rename", "COMPONENT=NAME", "Your own decision.")
@options.outputs("The named result: .h5ad, or .csv or .tsv with the proportions.", required=False)
def name(
    *,
    result: Path,
    markers: str | None,
    reference: Path | None,
    rename: dict[str, str],
    key: str | None,
    outputs: Sequence[Path],
) -> None:
    """Name the components that iecp found.

    \b
    Example:
      equimix name result.h5ad --markers blood -o result.h5ad
    """
    from . import _files as files

    if sum(map(bool, (markers, reference, rename))) != 1:
        raise click.UsageError("Give one of --markers, --reference and --rename.")
    lists = _marker_file(markers)
    files.check_outputs([(path, files.H5AD + files.TABLES) for path in outputs], [lists, reference], result)
    adata = files.read_stored(result)
    source: Any = rename
    if markers:
        source = io.read_markers(lists) if lists else datasets.markers(markers)
    tl.name_types(adata, io.read_reference(reference) if reference else source, key=key)
    files.deliver(files.proportions_table(adata, key), outputs, adata)


@click.command(cls=Command)
@options.result
@click.option("--n-genes", type=COUNT, default=50, metavar="N", help="The most markers of a type.")
@click.option("--min-score", type=float, default=0.5, help="The least specificity, up to 1.")
@options.outputs("The markers: .csv or .tsv.", required=False)
def markers(*, result: Path, outputs: Sequence[Path], **settings: Any) -> None:
    """List each type's marker genes, and those of unexplained content.

    \b
    Example:
      equimix markers result.h5ad --n-genes 10
    """
    from . import _files as files

    files.check_outputs([(path, files.TABLES) for path in outputs], [result])
    files.deliver(tl.markers(files.read_stored(result), **settings), outputs)
