"""Read the body of a table whose layout is known."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from scipy import sparse

from .._utils.messages import InputError, listing, progress, warn
from .._utils.types import Floats, Matrix
from ._layout import Layout
from ._names import is_summary
from ._numbers import MISSING, Decimal, as_position, to_numbers
from ._text import Text, tidy

_CHUNK_CELLS = 2**23
# Beta values from a larger file are held in single precision.
_LARGE_FILE = 2**27


@dataclass(frozen=True, eq=False)
class Table:
    """Numbers as the file holds them, with what it says about its rows and columns (indexed by their names)."""

    values: Matrix
    rows: pd.DataFrame
    columns: pd.DataFrame
    corner: str = ""
    #: Whether the format puts genes in rows, and whether the columns had names.
    is_oriented: bool = False
    has_header: bool = True
    summaries: list[str] = field(default_factory=list)

    def transposed(self) -> Table:
        return replace(self, values=self.values.T, rows=self.columns, columns=self.rows)


def read_table(text: Text, layout: Layout, decimal: Decimal | None = None, *, as_sparse: bool = False) -> Table:
    """Read the body, leaving out empty rows and columns and summary rows."""
    plain = None if decimal == "," else _read_plain(text, layout, as_sparse)
    if plain is None or (decimal is None and _may_have_thousands_points(text, plain[1])):
        plain = _read_typed(text, layout, decimal)
    labels, values = plain
    _refuse_ragged(labels[layout.locus[0] if layout.locus else layout.name_column], labels, len(layout.header))
    return tabulate(labels.drop(columns=len(layout.header)), values, layout, text.path)


def tabulate(labels: pd.DataFrame, values: Matrix, layout: Layout, path: Path) -> Table:
    """From the numbers, and the other columns as text under their places."""
    names = _locus_names(labels, layout.locus) if layout.locus else labels.pop(layout.name_column).map(tidy)
    is_missing = np.isnan(values.data if sparse.issparse(values) else values)
    has_values = np.ones(len(names), dtype=bool)
    header = np.array(layout.header, dtype=object)[layout.value_columns]
    if is_missing.any():
        values = values.toarray() if sparse.issparse(values) else values
        is_missing = np.isnan(values)
        has_values = ~is_missing.all(axis=1)
        is_spacer = is_missing.all(axis=0) & (header == "")
        values, header = (values[:, ~is_spacer], header[~is_spacer]) if is_spacer.any() else (values, header)
    if layout.has_header and (header == "").any():
        place = int((header == "").argmax())
        raise InputError(f"The column of values after {[layout.header[0], *header][place]!r} has no name. Name it.")
    is_named, is_total = (names != "").to_numpy(), names.map(is_summary).to_numpy(dtype=bool)
    is_inside = np.logical_or.accumulate(has_values) & np.logical_or.accumulate(has_values[::-1])[::-1]
    is_note = ~is_inside & is_named & ~is_total
    if (~is_named & has_values).any():
        warn(f"{path}: {(~is_named & has_values).sum():,} rows have values but no name, and were left out.")
    if is_note.any():
        warn(f"{path}: The outer rows ({listing(names[is_note])}) have no values, and were left out.")
    kept = is_named & ~is_total & ~is_note
    if not kept.any():
        raise InputError("No row has both a name and values.")
    labels = labels.loc[kept, [place for place in labels if (labels[place] != "").any()]]
    labels.columns = make_index_unique(pd.Index([layout.header[place] or f"column_{place + 1}" for place in labels]))
    return Table(
        values=values if kept.all() else values[kept],
        rows=labels.set_axis(pd.Index(names[kept].tolist(), dtype=object)),
        columns=pd.DataFrame(index=pd.Index(header, dtype=object)),
        corner=layout.header[layout.name_column],
        is_oriented=bool(layout.locus),
        has_header=layout.has_header,
        summaries=names[is_total].tolist(),
    )


def _locus_names(labels: pd.DataFrame, locus: list[int]) -> pd.Series:
    """Names such as chr1:10469 and chr1:1000-2000. The positions are taken out of the labels."""

    def name(chromosome: str, *span: str) -> str:
        positions = [as_position(cell) for cell in span]
        return f"{tidy(chromosome)}:{'-'.join(positions)}" if chromosome and all(positions) else ""

    names = pd.Series(list(map(name, labels[locus[0]], *map(labels.pop, locus[1:]))), labels.index, object)
    return names.mask(labels[locus[0]].isin(list(filter(is_summary, labels[locus[0]].unique()))), "Total")


def _chunks(text: Text, layout: Layout, *, as_text: bool) -> Iterator[pd.DataFrame]:
    """The body, with one column to spare in which a row that is too long shows."""
    places = range(len(layout.header) + 1)
    with text.open() as handle:
        for _ in range(layout.skipped_lines):
            handle.readline()
        chunks = pd.read_csv(
            handle,
            sep=text.separator,
            header=None,
            names=list(places),
            index_col=False,
            dtype=object if as_text else dict.fromkeys({*places} - {*layout.value_columns}, object),
            keep_default_na=False,
            na_values=None if as_text else dict.fromkeys(layout.value_columns, set(MISSING)),
            skipinitialspace=True,
            low_memory=False,
            chunksize=max(1, _CHUNK_CELLS // len(places)),
        )
        yield from progress(chunks, f"Reading {text.path.name}")


def _read_plain(text: Text, layout: Layout, as_sparse: bool) -> tuple[pd.DataFrame, Matrix] | None:
    """The quick way, for numbers as programs write them; ``None`` if some are not."""
    labels: list[pd.DataFrame] = []
    blocks: list[Matrix] = []
    dtype = np.float32 if layout.locus and text.path.stat().st_size > _LARGE_FILE else np.float64
    for chunk in _chunks(text, layout, as_text=False):
        labels.append(chunk.drop(columns=layout.value_columns).fillna(""))
        numbers = chunk[layout.value_columns]
        if any(found.kind not in "fiu" for found in numbers.dtypes):
            return None
        block = numbers.to_numpy(dtype=dtype)
        blocks.append(sparse.csr_array(block) if as_sparse else block)
    return pd.concat(labels), sparse.vstack(blocks) if as_sparse else _joined(blocks)


def _joined(blocks: list[Floats]) -> Floats:
    """Concatenate, letting go of each block on the way. Columns are contiguous, since most become samples."""
    end = sum(map(len, blocks))
    values = np.empty((end, blocks[0].shape[1]), blocks[0].dtype, order="F")
    while blocks:
        block = blocks.pop()
        values[end - len(block) : end], end = block, end - len(block)
    return values


def _read_typed(text: Text, layout: Layout, decimal: Decimal | None) -> tuple[pd.DataFrame, Matrix]:
    body = pd.concat(_chunks(text, layout, as_text=True)).fillna("")
    names, width = body[layout.name_column], len(layout.value_columns)
    _refuse_ragged(names, body[[len(layout.header)]], len(layout.header))

    def place(cell: int) -> str:
        return f"row {names.iloc[cell // width]!r}, column {layout.header[layout.value_columns[cell % width]]!r}"

    cells = body[layout.value_columns].to_numpy().ravel().tolist()
    return body.drop(columns=layout.value_columns), to_numbers(cells, decimal, text.separator, place).reshape(-1, width)


def _may_have_thousands_points(text: Text, values: Matrix) -> bool:
    """Counts written as 1.234 parse without complaint: as many whole numbers and a few others, all from 1 to 999."""
    values = values.data if sparse.issparse(values) else values
    if text.separator == "," or np.fmax.reduce(values, axis=None, initial=0) >= 1000:
        return False
    if values.min(where=values > 0, initial=np.inf) < 1:
        return False
    values = values[values > 0]
    return bool(len(values) and 0.05 < (values % 1 == 0).mean() < 1)


def _refuse_ragged(names: pd.Series, labels: pd.DataFrame, width: int) -> None:
    too_long = (labels[width].str.strip() != "").to_numpy()
    if too_long.any():
        raise InputError(
            f"The row {names[too_long].iloc[0]!r} has more fields than the header's {width}. Put names and numbers "
            "that hold the separator in quotes."
        )
    for column in (names, *(labels[place] for place in labels)):
        if any(cell.count("\n") > 1 for cell in column) or (column is names and any("\n" in cell for cell in column)):
            broken = next(cell for cell in column if "\n" in cell)
            raise InputError(f"The text {broken[:40]!r} runs over several lines. Remove the line break or stray quote.")
