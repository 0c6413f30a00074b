"""Sample sheets, and annotation columns in general."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from .._adata.cells import as_label
from .._utils.headings import plain_heading
from .._utils.messages import InputError, listing, warn
from .._utils.storable import storable_name
from ._names import heads_names, sample_name
from ._numbers import MISSING, to_numbers
from ._text import PathLike, Text, existing, reading, tidy

_SECTION = re.compile(r"\[\w+\]")
# An Infinium array is named by its slide's barcode and its position on the slide.
_SLIDE, _POSITION = r"\d{9,13}", r"R\d\dC\d\d"
#: What nf-core, SRA, ENA and Illumina say of a run or lane, and not of its sample.
_RUN_HEADING = re.compile(
    r".*(fastq|lane|flowcell|filename|md5).*|(sra|ena)?(run|experiment)s?(id|name|accession|alias|title)?|srr|srx|unit(name)?"
    r"|(fq|r|read|file)[12]|file|bam|(i[57])?index(id)?2?|bases|bytes|spots|avgspotlen|avglength|sizemb|(read|base)count"
    r"|(create|release|load)date|version|datastore.*|downloadpath|tech(nical)?rep(licate)?"
)


def typed(columns: pd.DataFrame, separator: str = ",") -> pd.DataFrame:
    """Columns of text as numbers where they are quantities, under names that can be stored."""
    names = make_index_unique(pd.Index([storable_name(name) for name in columns], dtype=object))
    values = [
        _typed(name, column.tolist(), separator) for name, (_, column) in zip(names, columns.items(), strict=True)
    ]
    return pd.DataFrame(dict(zip(names, values, strict=True)), index=columns.index)


def _typed(name: str, cells: list[str], separator: str) -> np.ndarray | pd.Categorical:
    is_id = heads_names(name) or re.search(r"(\b|_)id$|donor", name, re.IGNORECASE)
    if not is_id and not any(re.match(r"0\d|\d{16}", cell) for cell in cells) and {*cells} - {*MISSING}:
        try:
            numbers = to_numbers(cells, None, separator, str)
        except InputError:
            pass
        else:
            return numbers.astype(np.int64) if np.isfinite(numbers).all() and not (numbers % 1).any() else numbers
    cells = [tidy(cell) for cell in cells]
    return pd.Categorical([cell or None for cell in cells], categories=[cell for cell in dict.fromkeys(cells) if cell])


def updated(existing: pd.Series, given: pd.Series) -> pd.Series:
    """A column with the sheet's values where it has any, and the existing ones elsewhere."""
    old, new = (column.astype(object).map(as_label, na_action="ignore") for column in (existing, given))
    changed = new.notna() & (old.isna() | (old != new))
    if not changed.any():
        return existing
    if (replaced := changed & old.notna()).any():
        warn(f"The sample sheet replaces the {existing.name!r} that {listing(old.index[replaced])} already had.")
    if existing.dtype.kind in "fiu" and given.dtype.kind in "fiu":
        return pd.to_numeric(existing.astype(object).where(old.notna(), np.nan).mask(changed, given.astype(object)))
    if (new.notna() | old.isna()).all() and not isinstance(existing.dtype, pd.CategoricalDtype):
        return given
    labels = old.mask(changed, new)
    # The order of the categories is that of scanpy's colours.
    order = pd.Series([*map(as_label, pd.Categorical(existing).categories), *labels], dtype=object).dropna().unique()
    return labels.astype(pd.CategoricalDtype(pd.Index(order)))


def _loose(name: str) -> str:
    """A name without what R, a spreadsheet or an aligner does to it: case, punctuation, zeros, folders and endings."""
    if array := re.search(f"{_SLIDE}_{_POSITION}", name):
        name = array[0]
    elif re.search(
        r"\.(bam|sam|cram)$|quant\.sf|abundance\.(tsv|h5)|\.(cov|bed|bedmethyl)(\.gz)?$", name, re.IGNORECASE
    ):
        name = sample_name(Path(name.replace("\\", "/")))
    return re.sub(r"^(x(?=\d))?0*(?=.)", "", re.sub(r"[\W_]", ".", name.casefold()))


def _with_slide(cell: str, row: list[str]) -> str:
    if not re.fullmatch(_POSITION, cell):
        return cell
    # The slide's column is the nearest before it; another long number may be a plate's barcode.
    place = row.index(cell)
    slides = (other for other in (*row[:place][::-1], *row[place:]) if re.fullmatch(_SLIDE, other))
    return f"{next(slides, '')}_{cell}"


def _folded(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).casefold().rstrip(".")


def _first_given(*cells: str) -> str:
    return next((cell for cell in cells if cell not in MISSING), cells[0])


def _of_runs(by_sample: Iterable[list[list[str]]], header: list[str], place: int) -> set[int]:
    """The columns that differ between the rows of a sample. Only runs or lanes may have a row each."""
    varying: dict[int, str] = {}
    is_of_run = [bool(_RUN_HEADING.fullmatch(plain_heading(name))) for name in header]
    for rows in (rows for rows in by_sample if len(rows) > 1):
        differing = [
            column
            for column, cells in enumerate(zip(*rows, strict=True))
            if len({_folded(cell) for cell in cells if cell not in MISSING}) > 1
        ]
        if differing and not any(is_of_run[column] for column in differing):
            raise InputError(
                f"The sample {rows[0][place]!r} has two rows that differ, in "
                f"{listing(header[column] for column in differing)}. "
                "Keep one row a sample, or add a column 'run' if they are its runs."
            )
        varying = dict.fromkeys(differing, rows[0][place]) | varying
    if others := [column for column in varying if not is_of_run[column]]:
        warn(
            f"The sample sheet's columns {listing(header[column] for column in others)} differ between the runs of one "
            f"sample, such as {varying[others[0]]!r}, and were left out. Correct them if they describe the samples."
        )
    return set(varying)


def _warn_of_respellings(table: pd.DataFrame, header: list[str]) -> None:
    for name, (_, column) in zip([header[place] for place in table], table.items(), strict=True):
        spellings = pd.Series(column.unique())
        alike = spellings[spellings.map(_folded).duplicated(keep=False)]
        if len(alike):
            warn(
                f"In the sample sheet's column {name!r}, {listing(alike)} are spelled alike but stay separate groups. "
                "If they are one, spell them the same."
            )


class SampleSheet:
    """A sheet's rows as text, before it is known which of its columns names the samples."""

    def __init__(self, text: Text) -> None:
        self.path, self.separator = text.path, text.separator
        self.rows = [cells for _, cells in text.rows()]
        # Illumina's sheets have sections, of which the first of data lists the samples.
        start = next((place for place, row in enumerate(self.rows) if re.fullmatch(r"\[\w*Data\]", row[0])), None)
        if start is not None:
            self.rows = list(takewhile(lambda row: not _SECTION.fullmatch(row[0]), self.rows[start + 1 :]))

    @classmethod
    def of(cls, path: PathLike) -> SampleSheet:
        with reading(file := existing(path)):
            return cls(Text.of(file))

    def n_known(self, names: Sequence[str]) -> int:
        """How many of the names the sheet's fullest column holds."""
        return self._best_column([_loose(name) for name in names], loosely=True)[0]

    def _best_column(self, keys: list[str], *, loosely: bool) -> tuple[int, int]:
        wanted, width = set(keys), max(map(len, self.rows), default=1)
        found = [wanted.intersection(self._keys(place, loosely=loosely)) for place in range(width)]
        return max((len(names), -place) for place, names in enumerate(found))

    def _keys(self, place: int, *, loosely: bool) -> list[str]:
        cells = [row[place] if place < len(row) else "" for row in self.rows]
        if not loosely:
            return cells
        return [_loose(_with_slide(cell, row)) for cell, row in zip(cells, self.rows, strict=True)]

    def describe(self, samples: pd.Index) -> pd.DataFrame:
        """The sheet's other columns, for these samples in their order."""
        keys, loose_keys = samples.tolist(), [_loose(name) for name in samples]
        exact, loose = self._best_column(keys, loosely=False), self._best_column(loose_keys, loosely=True)
        loosely = loose[0] > exact[0] and len(set(loose_keys)) == len(keys)
        (n_found, place), keys = (loose, loose_keys) if loosely else (exact, keys)
        if not n_found:
            raise InputError(f"No column holds the names of the samples ({listing(samples)}). Add one, a row a sample.")
        place, wanted = -place, set(keys)
        listed = [(row, key) for row, key in enumerate(self._keys(place, loosely=loosely)) if key in wanted]
        header = self._header(listed[0][0], max(len(self.rows[row]) for row, _ in listed), place)
        runs: dict[str, list[list[str]]] = {}
        for row, key in listed:
            runs.setdefault(key, []).append(self.rows[row] + [""] * (len(header) - len(self.rows[row])))
        varying = _of_runs(runs.values(), header, place)
        by_key = {key: list(map(_first_given, *rows)) if len(rows) > 1 else rows[0] for key, rows in runs.items()}
        if absent := [name for name, key in zip(samples, keys, strict=True) if key not in by_key]:
            warn(f"The sample sheet lacks {listing(absent)}; they get no annotation. Add them, or check their names.")
        table = pd.DataFrame([by_key.get(key, [""] * len(header)) for key in keys], index=samples, dtype=object)
        table = table.drop(columns=list(varying))
        _warn_of_respellings(table, header)
        kept = [other for other in table if (loosely or other != place) and (header[other] or table[other].any())]
        return typed(
            table[kept].set_axis([header[other] or f"column_{other + 1}" for other in kept], axis=1), self.separator
        )

    def _header(self, first_row: int, width: int, place: int) -> list[str]:
        """The row of headings: below any title, and above any rows of units or of other samples."""
        above = [row for row in self.rows[:first_row] if not row[0].startswith("# ")]
        fullest = max((len(set(row) - {""}) for row in above), default=0)
        if fullest < max(1, width - 1) and not any(len(row) >= width > 2 * row.count("") for row in above):
            raise InputError("There is no header that names every column. Add one above the samples.")
        wide = [row for row in above if len(set(row) - {""}) >= min(fullest, width - 1)]
        headed = [row for row in wide if len(row) >= width and row[place] and heads_names(row[place])]
        short = [row for row in wide[:1] if place == 0 and width > 2 and len(row) == width - 1 and row[0]]
        cornerless = [row for row in wide if len(row) >= width and not row[place]]
        header = (headed or short or cornerless or [row for row in wide if len(row) >= width] or wide[-1:])[0]
        if len(header) == width - 1 and place == 0 and header[0] and not heads_names(header[0]):
            return ["", *header]
        if len(header) < width:
            raise InputError(f"The header names {len(header)} columns, but some rows have {width}. Name every column.")
        return header
