"""The command's outputs, and the results that it reads back. Commands import it when they run: help needs no pandas."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import anndata as ad
import click
import pandas as pd

from .. import io
from .._adata.regroup import merged, with_other
from .._adata.store import read_result
from .._adata.truth import truth_in
from .._utils.atomic import atomic_path, require_writable, save_h5ad
from .._utils.messages import InputError
from ..io._anndata import is_anndata, read_anndata
from ..io._bulk import bulk_files
from ..io._layout import find_layout
from ..io._table import read_table
from ..io._text import Text, reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Writer: TypeAlias = Callable[[Path], object]

H5AD = (".h5ad",)
TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
NETWORKS = (".npz",)
FIGURES = (".png", ".pdf", ".svg")

_FORMULA = r"(?='*[=+\-@\t\r])"


def check_outputs(
    outputs: Iterable[tuple[Path | None, Sequence[str]]], inputs: Iterable[Path | None] = (), kept: Path | None = None
) -> None:
    """Refuse, before any work, an output with a wrong ending, or that cannot be written or would destroy an input.

    ``kept`` is an input that an h5ad output holds whole, and may therefore replace.
    """
    read, written = [path for path in inputs if path is not None and path.exists()], set()
    for path, endings in outputs:
        if path is None:
            continue
        if not path.name.lower().endswith(tuple(endings)):
            raise InputError(f"Cannot write {path}: the name must end in {', '.join(endings)}.")
        target = require_writable(path)
        at_risk = read if kept is None or (is_h5ad(path) and kept.is_file()) else [*read, kept]
        if target in written or (target.exists() and any(_holds(source, target) for source in at_risk)):
            raise InputError(f"Cannot write {path}: it is also an input or another output, which would be lost.")
        written.add(target)


def bulk_inputs(bulk: Sequence[Path], reading: Mapping[str, Any]) -> list[Path | None]:
    """Every file that reading the samples opens."""
    return [*bulk_files(bulk, reading["samples"]), reading["samples"]]


def _holds(source: Path, file: Path) -> bool:
    """Whether an input is this file or, as a zarr store, contains it, under whatever name or link."""
    return any(source.samefile(place) for place in (file, *(file.parents if source.is_dir() else ())))


def is_h5ad(path: Path) -> bool:
    """Whether the name asks for an h5ad."""
    return path.suffix.lower() in H5AD


def write_all(
    writers: Mapping[Path, Writer], plot: Path | None = None, draw: Callable[[], Figure] | None = None
) -> None:
    """Write every file aside, and move them into place only once all are complete."""
    if plot is not None and draw is not None:
        writers = {**writers, plot: figure_writer(draw)}
    try:
        with ExitStack() as stack:
            for path, write in writers.items():
                write(stack.enter_context(atomic_path(path)))
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {path}, so any earlier file is left as it was: {cause}") from error


def deliver(
    table: pd.DataFrame,
    outputs: Sequence[Path],
    adata: ad.AnnData | None = None,
    others: Mapping[Path | None, Writer] | None = None,
) -> None:
    """Write the table, or for an h5ad the object, with the ``others`` that have a path. Without outputs, print."""
    writers = {
        path: h5ad_writer(adata) if adata is not None and is_h5ad(path) else table_writer(table) for path in outputs
    }
    write_all(writers | {path: writer for path, writer in (others or {}).items() if path is not None})
    if not outputs:
        show(table)


def h5ad_writer(adata: ad.AnnData) -> Writer:
    """Write the object with its columns as they are."""
    return partial(save_h5ad, adata)


def table_writer(table: pd.DataFrame) -> Writer:
    """Write the columns as CSV or TSV, with an apostrophe before any text that a spreadsheet would evaluate."""

    def guarded(cell: Any) -> Any:
        return re.sub(f"^{_FORMULA}", "'", cell) if isinstance(cell, str) else cell

    def write(path: Path) -> None:
        safe = table.copy(deep=False)
        for place, dtype in enumerate(table.dtypes):
            if dtype.kind not in "fiub":
                safe.isetitem(place, table.iloc[:, place].map(guarded).to_numpy())
        separator = "\t" if ".tsv" in map(str.lower, path.suffixes[-2:]) else ","
        safe.to_csv(path, sep=separator, header=[guarded(name) for name in table], index=False, lineterminator="\n")

    return write


def bulk_writer(adata: ad.AnnData) -> Writer:
    """Write the samples with their genes in rows, and counts as whole numbers."""
    table = adata.to_df().T
    table = table if (table % 1).any(axis=None) else table.astype("int64")
    return table_writer(table.reset_index(names="gene", allow_duplicates=True))


def figure_writer(draw: Callable[[], Any]) -> Writer:
    """Draw the figure only when it is written."""
    return partial(save_figure, draw)


def save_figure(draw: Callable[[], Figure], path: Path | IO[bytes]) -> None:
    """Draw, save and close. Without a file name it is a PNG."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")  # a cluster has no display
    figure = draw()
    figure.savefig(path)
    plt.close(figure)


def show(table: pd.DataFrame) -> None:
    """Print a table for reading."""
    tiny: Any = {name: "{:.2g}".format for name in ("pvalue", "qvalue") if name in table}
    click.echo(table.to_string(index=False, float_format="{:.3f}".format, formatters=tiny))


def proportions_table(
    adata: ad.AnnData, key: str | None, *, other: bool = False, merge: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """A row for each sample: its name, the types under their true names, and then any intervals."""
    result = merged(read_result(adata, key), merge) if merge else read_result(adata, key)
    result = with_other(result) if other else result
    parts = {"": result.proportions, **dict(zip(("_lower", "_upper"), result.bounds or (), strict=False))}
    tables = [pd.DataFrame(values, adata.obs_names, result.cell_types).add_suffix(end) for end, values in parts.items()]
    return pd.concat(tables, axis=1).reset_index(names="sample", allow_duplicates=True)


def read_proportions(path: Path) -> pd.DataFrame:
    """A samples x types table, as this command, CIBERSORTx or a person wrote it."""
    with reading(path):
        text = Text.of(path)
        table = read_table(text, find_layout(text))
        rows, columns = (
            [re.sub(f"^'{_FORMULA}", "", name) for name in side.index] for side in (table.rows, table.columns)
        )
        if not table.has_header or len(set(columns)) < len(columns) or len(set(rows)) < len(rows):
            raise InputError(
                "Proportions need a row for each sample and a column for each type, each with its own name."
            )
    bounds = [name + end for name in columns for end in ("_lower", "_upper")]
    return pd.DataFrame(table.values, rows, columns).drop(columns=bounds, errors="ignore")


def read_stored(result: Path, samples: Path | None = None) -> ad.AnnData:
    """The samples with their results."""
    if not is_anndata(result):
        raise InputError(f"{result} is no h5ad. Write the result with `-o result.h5ad`, which keeps the samples too.")
    return io.read_bulk(result, samples=samples)


def read_truth(path: Path | None, unit: str | None = None) -> pd.DataFrame | None:
    """Known proportions, from a table or a simulation."""
    if path is None:
        return None
    if not is_anndata(path):
        return read_proportions(path)
    simulated = read_anndata(path)
    if "truth" not in simulated.obsm:
        raise InputError(f"{path} holds no true proportions. Give a simulation, or a samples x types table.")
    return simulated.obsm[truth_in(unit, simulated)]
