"""Read marker genes."""

from __future__ import annotations

import csv
import re
from collections import Counter
from itertools import dropwhile, zip_longest
from typing import Any

import pandas as pd

from .._adata.markers import has_a_column_for_each_type, marker_lists, roles, symbol_fraction
from .._utils.messages import InputError, listing
from ._numbers import MISSING, is_number, to_numbers
from ._text import PathLike, Text, existing, reading, tidy

_HEADER_ROWS = 200
_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A|#NV")
_NOTES = re.compile(r"(note|remark|comment|reference)s?", re.IGNORECASE)
_WEIGHT = re.compile(r"[,;:|]\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$")


def read_markers(path: PathLike, *, sheet: str | None = None) -> dict[str, list[str]]:
    r"""Read marker genes by cell type, for ``markers=`` of :func:`equimix.tl.iecp`.

    Parameters
    ----------
    path
        A GMT file, a table with a column of types and one of genes, or one with a column or a row for each type. Of a
        ranking with fold changes, as scanpy, Seurat and presto write, each type's 25 most specific genes among its 60
        best are taken. :doc:`/files` gives the rules.
    sheet
        The worksheet of a workbook.

    Returns
    -------
    A mapping of cell type to genes.

    See Also
    --------
    equimix.datasets.markers : Built-in lists for common tissues.
    equimix.tl.iecp : Estimate proportions from marker genes.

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
        lists = marker_lists(_gene_sets(text) if ".gmt" in map(str.lower, file.suffixes) else _table(text))
        if errors := [name for kind, genes in lists.items() for name in (kind, *genes) if _ERROR.fullmatch(name)]:
            raise InputError(
                f"A spreadsheet's error stands in place of a name: {listing(errors)}. Type the name again."
            )
    return lists


def _is_comment(cell: str) -> bool:
    return cell.startswith("#") and not (_ERROR.fullmatch(cell) or cell[1:2].isdecimal())


def _gene_sets(text: Text) -> dict[str, list[str]]:
    sets: dict[str, list[str]] = {}
    with text.open() as handle:
        for number, row in enumerate(csv.reader(handle, delimiter="\t"), start=1):
            if not "".join(row).strip() or _is_comment(row[0]):
                continue
            if not any(row[2:]):
                raise InputError(
                    f"Line {number} has no genes. A GMT line is a name, a description and genes, with tabs."
                )
            sets.setdefault(tidy(row[0]), []).extend(_WEIGHT.sub("", gene) for gene in row[2:])
    return sets


def _table(text: Text) -> pd.DataFrame:
    rows = [[" ".join(cell.split()) for cell in cells] for _, cells in text.rows()]
    headers = (place for place, row in enumerate(rows[:_HEADER_ROWS]) if {"type", "gene"} <= roles(row).keys())
    # A header may begin with a hash, but so may a comment that describes the columns.
    first = min(headers, key=lambda place: _is_comment(rows[place][0]), default=None)
    if first is None:
        return _without_headings([row for row in rows if not _is_comment(row[0])])
    header, body = rows[first], [row for row in rows[first + 1 :] if row != rows[first] and not _is_comment(row[0])]
    body = [row for row in body if len(row) > 1 or not roles(header)["gene"]]  # without footnotes
    # R leaves out the heading of its row names.
    shifted = bool(body) and Counter(map(len, body)).most_common(1)[0][0] == len(header) + 1
    header = [""] * shifted + header
    if too_long := [row for row in body if len(row) > len(header)]:
        raise InputError(f"The row {too_long[0][0]!r} has more fields than the header. Put lists of genes in quotes.")
    columns: dict[str, Any] = {}
    for role, place in roles(header).items():
        cells = [row[place] if place < len(row) else "" for row in body]
        if role in ("type", "gene"):
            columns[role] = [None if not cell or (role == "gene" and cell in MISSING) else cell for cell in cells]
        elif any(map(is_number, cells := [cell.lstrip("<> ") for cell in cells])):
            # An unreadable p-value only sorts last, whereas a fold change decides whether the gene is a marker.
            cells = ["" if role == "pvalue" and not is_number(cell) else cell for cell in cells]
            columns[role] = to_numbers(cells, None, text.separator, lambda row: f"marker {row + 1}")
    return pd.DataFrame(columns)


def _without_headings(rows: list[list[str]]) -> pd.DataFrame:
    """A column of genes for each type, a row for each type, or two columns of types and genes."""
    rows = list(dropwhile(lambda row: sum(map(bool, row)) < 2, rows)) or rows
    if len(rows) > 2 and all(row[0] in (str(number), str(number + 1)) for number, row in enumerate(rows[1:])):
        is_headed = rows[0][0] == "" or len(rows[0]) < len(rows[1])
        rows = [rows[0][not rows[0][0] :], *(row[1:] for row in rows[1:])] if is_headed else rows
    cells = pd.DataFrame(list(zip_longest(*rows, fillvalue="")), dtype=object).T
    cells = cells.mask(cells.isin(MISSING)).dropna(axis=1, how="all")
    if cells.empty:
        return cells
    cells = cells.loc[:, [not _NOTES.fullmatch(str(name)) for name in cells.iloc[0]]]
    # Headings in another language hold no gene, where every other row has one.
    has_genes = [symbol_fraction(row) > 0 for row in rows]
    is_foreign = (
        not has_genes[0] and all(has_genes[1:]) and min(symbol_fraction(cells[place][1:]) for place in cells) < 0.5
    )
    if cells.shape[1] == 2 and (
        roles(rows[0]).keys() & {"type", "gene"} or is_foreign and not cells.iloc[1:].isin(rows[0]).any(axis=None)
    ):
        return cells[1:].set_axis(cells.iloc[0].fillna("").tolist(), axis=1)
    if roles(rows[0]).get("type") == 0 and len(cells) > 2:  # headed "cell type, marker 1, marker 2"
        lists = cells.iloc[1:, 1:].T.set_axis(cells.iloc[1:, 0].tolist(), axis=1)
        return (
            lists
            if lists.columns.is_unique and has_a_column_for_each_type(lists)
            else cells[1:].set_axis(cells.iloc[0].tolist(), axis=1)
        )
    # The types are on the side that is spelled less like genes; if both are alike, on the shorter one.
    across, down = symbol_fraction(cells.iloc[0, 1:]), symbol_fraction(cells.iloc[1:, 0])
    sides = cells if (across, cells.shape[1]) <= (down, len(cells)) else cells.T
    names = sides.iloc[0]
    table = sides[1:].set_axis(names.tolist(), axis=1)
    if names.notna().all() and names.is_unique and has_a_column_for_each_type(table):
        return table
    return cells.set_axis(cells.iloc[0].tolist() if cells.shape[1] > 2 else range(cells.shape[1]), axis=1)
