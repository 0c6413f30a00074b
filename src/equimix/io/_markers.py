"""Read marker genes."""

from __future__ import annotations

import csv
from collections import Counter

import pandas as pd

from .._adata.markers import heading, marker_lists
from .._utils.messages import InputError
from ._numbers import to_numbers
from ._text import PathLike, Text, existing, reading, tidy


def read_markers(path: PathLike, *, sheet: str | None = None) -> dict[str, list[str]]:
    r"""Read marker genes by cell type, for ``markers=`` of :func:`equimix.tl.iecp`.

    Parameters
    ----------
    path
        A GMT file, or a table with a column of types and one of genes. Of a ranking with fold changes, as scanpy and
        Seurat write, each type's 25 most specific genes among its 60 best are taken.
    sheet
        The worksheet of a workbook.

    Returns
    -------
    A mapping of cell type to genes.

    Examples
    --------
    >>> import pathlib, tempfile, equimix as em
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "markers.csv"
    >>> _ = path.write_text("cell_type,gene\nT,CD3E\nT,CD2\nB,MS4A1\n")
    >>> em.io.read_markers(path)
    {'T': ['CD3E', 'CD2'], 'B': ['MS4A1']}
    """
    file = existing(path)
    with reading(file):
        text = Text.of(file, sheet)
        return marker_lists(_gene_sets(text) if ".gmt" in map(str.lower, file.suffixes) else _table(text))


def _gene_sets(text: Text) -> dict[str, list[str]]:
    sets: dict[str, list[str]] = {}
    with text.open() as handle:
        for number, row in enumerate(csv.reader(handle, delimiter="\t"), start=1):
            if not "".join(row).strip() or row[0].startswith("#"):
                continue
            if not any(row[2:]):
                raise InputError(
                    f"Line {number} has no genes. A GMT line is a name, a description and genes, with tabs."
                )
            sets.setdefault(tidy(row[0]), []).extend(row[2:])
    return sets


def _table(text: Text) -> pd.DataFrame:
    rows = [[" ".join(cell.split()) for cell in cells] for _, cells in text.rows() if not cells[0].startswith("#")]
    first = next((place for place, row in enumerate(rows) if {"type", "gene"} <= {*map(heading, row)}), None)
    if first is None:
        table = pd.DataFrame(rows).replace("", None).dropna(axis=1, how="all")
        if len(rows) and any(map(heading, rows[0])):
            table = table[1:].set_axis([f"column {place + 1}" for place in table], axis=1)
    else:
        header, body = rows[first], [row for row in rows[first + 1 :] if row != rows[first]]
        # R leaves out the heading of its row names.
        shifted = bool(body) and Counter(map(len, body)).most_common(1)[0][0] == len(header) + 1
        header = [""] * shifted + header
        if too_long := [row for row in body if len(row) > len(header)]:
            raise InputError(
                f"The row {too_long[0][0]!r} has more fields than the header. Put lists of genes in quotes."
            )
        table = pd.DataFrame([row + [""] * (len(header) - len(row)) for row in body], columns=header)
        for name in (name for name in header if heading(name) in ("fold", "score")):
            table[name] = to_numbers(table[name].tolist(), None, text.separator, lambda row: f"marker {row + 1}")
    return table.mask(table == "")
