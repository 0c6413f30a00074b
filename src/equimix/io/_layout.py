"""Find the header, the column of names and the columns of numbers in a table."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile, zip_longest

import numpy as np

from .._utils.messages import InputError, listing, warn
from ._names import annotation_columns, heads_genes, heads_names, heads_samples, is_summary, locus_columns
from ._numbers import MISSING, as_position, is_number, readings
from ._text import Row, Text


@dataclass(frozen=True, eq=False)
class Layout:
    """Where things are in a table. Columns are counted from 0."""

    header: list[str]
    #: The data begin below this line.
    skipped_lines: int
    name_column: int
    value_columns: list[int]
    has_header: bool = True
    #: The columns of chromosome, position and perhaps end, if these together name the rows.
    locus: list[int] = field(default_factory=list)


def find_layout(text: Text) -> Layout:
    """Work out the layout from the first rows."""
    rows = text.glimpse()
    lower = [cells for _, cells in rows[len(rows) // 2 :] if any(map(is_number, cells))]
    if not lower:
        raise InputError("There is no table of numbers here: expected a header, and below it rows of names and values.")
    # A table need not begin in the first column of a worksheet.
    margin = min(next(place for place, cell in enumerate(cells) if cell) for cells in lower)
    rows = [(line, cells[margin:]) for line, cells in rows if cells[margin:]]
    lower = [cells[margin:] for cells in lower]
    in_lower, in_all = Counter(map(len, lower)), Counter(len(cells) for _, cells in rows)
    width = max(in_lower, key=lambda length: (in_lower[length], in_all[length], length))
    numeric = [place for place, is_numeric in enumerate(_numeric_columns(lower, width)) if is_numeric and place]

    wide = [row for row in rows if _is_wide(row[1], width)]
    # Above a narrow table, export details such as "Reads, 500" look like data.
    details = len(list(takewhile(lambda row: len(row[1]) == 2 and not heads_names(row[1][0]), wide[:10])))
    if details < len(wide) and heads_genes(wide[details][1][0]):
        wide = wide[details:]
    headings = _headings(wide, width, numeric)
    header, skipped_lines = [""] * width, wide[0][0] - 1
    if headings:
        (header_line, header), skipped_lines = _choose_header(headings, width), headings[-1][0]
        if skipped_lines > header_line:
            warn(f"{text.path}: Line {skipped_lines}, below the header, holds no numbers and was left out.")
    if len(header) == width - 1 and header[0]:  # R leaves out the heading of the row names
        if heads_names(header[0]) and 1 in numeric and width > 2:
            raise InputError(f"The header names {width - 1} columns, but the rows have {width}. Name every column.")
        header = ["", *header]
    header = header + [""] * (width - len(header))
    found = layout_of(header, [cells for line, cells in rows if line > skipped_lines])
    values, locus = ([margin + place for place in places] for places in (found.value_columns, found.locus))
    return Layout([""] * margin + header, skipped_lines, margin + found.name_column, values, bool(headings), locus)


def _is_wide(cells: list[str], width: int) -> bool:
    """Titles, comments and export details fill a cell or two, and a row of group names leaves blanks."""
    filled = sum(map(bool, cells))
    return filled >= width - 1 or (len(cells) >= width - 1 and filled > max(2, 0.6 * width))


def _headings(rows: list[Row], width: int, numeric: list[int]) -> list[Row]:
    """The rows above the first row of data."""
    headings: list[Row] = []
    for line, cells in rows:
        entries = [cell for place in numeric or [0] if place < len(cells) and (cell := cells[place]) not in MISSING]
        is_text = bool(entries) and not any(map(is_number, entries))
        is_labelled = bool(cells[0]) and heads_names(cells[0]) and not any(heads_names(row[0]) for _, row in headings)
        # Names may be numbers: some of them, or all of them beside an empty corner or in R's short header.
        may_be_names = not (all(map(is_number, entries)) and cells[0] and len(cells) >= width)
        is_first = not any(len(above) > 1 and (heads_names(above[0]) or width > 2) for _, above in headings)
        if is_summary(cells[0]) or not (is_text or is_labelled or len(cells) == 1 or (may_be_names and is_first)):
            return headings
        headings.append((line, cells))
    raise InputError("There are no full rows of numbers below the header.")


def _numeric_columns(rows: list[list[str]], width: int) -> list[bool]:
    columns = list(zip_longest(*rows, fillvalue=""))[:width]
    entries = [[cell for cell in column if cell not in MISSING] for column in columns]
    return [2 * sum(map(is_number, column)) >= len(column) for column in entries] + [True] * (width - len(columns))


def _choose_header(headings: list[Row], width: int) -> Row:
    """Of several rows of text, such as groups, names and units, the one that can name the columns."""
    for is_fit in (
        lambda cells: not cells[0].startswith("#"),
        lambda cells: len(cells) > 1,
        lambda cells: len(cells) >= width - 1 and all(cells[1:]) and len(set(cells)) == len(cells),
        lambda cells: width > 3 or heads_names(cells[0]),  # export details are as wide as a narrow table
    ):
        headings = [row for row in headings if is_fit(row[1])] or headings
    if len(headings) > 1 and len(headings[0][1]) > 1:
        raise InputError(
            f"Lines {headings[0][0]} and {headings[1][0]} could both be the header ({listing(headings[0][1], 3)}; "
            f"{listing(headings[1][1], 3)}). Keep one row of names above the numbers."
        )
    return headings[-1]


def layout_of(header: list[str], body: list[list[str]]) -> Layout:
    """The columns of names and of values, by the header and the first rows. The rest is annotation."""
    is_numeric, is_known = _numeric_columns(body, len(header)), annotation_columns(header)
    for place in _bare_p_values(header, body):
        is_known[place] = True
    is_text = [not (numeric or known) for numeric, known in zip(is_numeric, is_known, strict=True)]
    locus = _naming_locus(header, body, is_text)
    name_column = locus[1] if locus else _name_column(header, body, is_text)
    is_index = heads_names(header[0])
    values = [
        place
        for place in range(is_index, len(header))
        if is_numeric[place] and not is_known[place] and place != name_column
    ]
    if not values:
        raise InputError(f"None of the columns ({listing(header)}) holds expression values.")
    textual = [header[place] for place in range(values[0], values[-1]) if not (is_numeric[place] or is_known[place])]
    if textual:
        warn(f"The columns {listing(textual)} stand among the data but hold text, so they were taken for annotation.")
    return Layout(header, 0, name_column, values, locus=locus)


def _bare_p_values(header: list[str], body: list[list[str]]) -> list[int]:
    """Columns such as 's1_p' after 's1'. A sample may be named so too, so the values must be small."""
    twins = [
        place
        for place, name in enumerate(header)
        if place and name[:-2] == header[place - 1] and re.fullmatch(r"[ ._-][pP]", name[-2:])
    ]
    values = [readings(row[place])[0] for place in twins for row in body if place < len(row) and is_number(row[place])]
    return twins if values and max(values) <= 1 and np.quantile(values, 0.75) < 0.05 else []


def _naming_locus(header: list[str], body: list[list[str]], is_text: list[bool]) -> list[int]:
    """Chromosome and position name the rows unless a column of genes or probes does."""
    locus = locus_columns(header)
    rows = [row + [""] * (len(header) - len(row)) for row in body if len(row) > 1]
    spans = [[as_position(row[place]) for place in locus[1:]] for row in rows[:5] if not is_summary(row[0])]
    if not locus or not all(map(all, spans)):
        return []
    is_region = any(int(span[-1]) - int(span[0]) > 2 for span in spans)
    for place in (place for place, name in enumerate(header) if is_text[place] or heads_genes(name)):
        names = [row[place] for row in rows]
        # Neighbouring sites repeat the gene that annotates them, or have none.
        is_unique = len({*names} - {*MISSING}) == len(names)
        if is_unique or (heads_genes(header[place]) and (is_region or place < locus[0])):
            return []
    return locus if is_region else locus[:2]


def _name_column(header: list[str], body: list[list[str]], is_text: list[bool]) -> int:
    """The first column that can name every row. It may follow row numbers, coordinates or symbols with blanks."""
    if heads_samples(header[0]) or (not any(header) and is_summary(body[0][0])):
        return 0
    candidates = [place for place, name in enumerate(header) if is_text[place] or heads_genes(name)]
    for place in candidates:
        cells = [row[place] if place < len(row) else "" for row in body if len(row) > 1 and not is_summary(row[0])]
        is_distinct = len({*cells}) > (0.5 if place == 0 or heads_genes(header[place]) else 0.9) * len(cells)
        if is_distinct and "" not in cells and cells.count("NA") < 2:
            return place
    if heads_names(header[0]) and (any(header) or len(header) == 2 or is_text[0]):
        return 0
    if not candidates:
        raise InputError(
            f"No column names the rows: the first, {header[0]!r}, holds numbers like the others. If they are ids, "
            "head it 'gene' or 'sample'; otherwise add a first column of names."
        )
    return candidates[0]
