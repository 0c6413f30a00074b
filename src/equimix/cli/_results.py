"""The subcommands that work on a stored result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anndata as ad
import click
import pandas as pd

from .. import datasets, io, pl, tl
from .._utils.messages import InputError
from ..io._anndata import is_anndata
from ..io._bulk import bulk_files
from . import _files as files
from ._files import FIGURES, H5AD, TABLES


def read_stored(result: Path, samples: Path | None = None) -> ad.AnnData:
    """The samples with their results."""
    if not is_anndata(result):
        raise InputError(f"{result} is no h5ad. Write the result with `-o result.h5ad`, which keeps the samples too.")
    return io.read_bulk(result, samples=samples)


def marker_file(markers: str | None) -> Path | None:
    """The file that ``--markers`` names, unless it names a tissue."""
    return Path(markers) if markers and (Path(markers).is_file() or Path(markers).suffix) else None


def name(
    *,
    result: Path,
    markers: str | None,
    reference: Path | None,
    rename: dict[str, str],
    key: str | None,
    outputs: Sequence[Path],
) -> None:
    """Run :func:`equimix.tl.name_types`."""
    if sum(map(bool, (markers, reference, rename))) != 1:
        raise click.UsageError("Give one of --markers, --reference and --rename.")
    lists = marker_file(markers)
    files.check_outputs([(path, H5AD + TABLES) for path in outputs], [lists, reference], result)
    adata = read_stored(result)
    source: Any = rename
    if markers:
        source = io.read_markers(lists) if lists else datasets.markers(markers)
    tl.name_types(adata, io.read_reference(reference) if reference else source, key=key)
    files.deliver(files.proportions_table(adata, key), outputs, adata)


def proportions(*, result: Path, outputs: Sequence[Path], **options: Any) -> None:
    """Write what :func:`equimix.get.proportions` gives."""
    files.check_outputs([(path, TABLES) for path in outputs], [result])
    files.deliver(files.proportions_table(read_stored(result), **options), outputs)


def markers(*, result: Path, outputs: Sequence[Path], **options: Any) -> None:
    """Run :func:`equimix.tl.markers`."""
    files.check_outputs([(path, TABLES) for path in outputs], [result])
    files.deliver(tl.markers(read_stored(result), **options), outputs)


def expression(
    *, result: Path, cell_types: Sequence[str], genes: Sequence[str], outputs: Sequence[Path], **options: Any
) -> None:
    """Run :func:`equimix.tl.cell_type_expression`."""
    files.check_outputs([(path, H5AD + TABLES) for path in outputs], [result])
    found = tl.cell_type_expression(read_stored(result), cell_types=cell_types or None, genes=genes or None, **options)
    labels = found.obs[[options["groupby"] or "sample", "cell_type"]]
    files.deliver(pd.concat([labels, found.to_df()], axis=1), outputs, found)


def choose_n_types(
    *, bulk: Sequence[Path], most: int | None, outputs: Sequence[Path], plot: Path | None, **options: Any
) -> None:
    """Run :func:`equimix.tl.choose_n_types`."""
    reading = {name: options.pop(name) for name in ("samples", "strand", "genes_in", "decimal", "sheet")}
    read = [*bulk_files(bulk, reading["samples"]), reading["samples"]]
    files.check_outputs([*((path, TABLES) for path in outputs), (plot, FIGURES)], read)
    table = tl.choose_n_types(io.read_bulk(bulk, **reading), range(2, most + 1) if most else None, **options)
    files.deliver(table, outputs, others={plot: files.figure_writer(lambda: pl.n_types(table).figure)})
