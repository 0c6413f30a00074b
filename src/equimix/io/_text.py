"""A text file or workbook as rows of text."""

from __future__ import annotations

import csv
import gzip
import io
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, TypeAlias
from zipfile import BadZipFile

import pandas as pd

from .._utils.messages import InputError, Parameter, listing, require_choice

PathLike: TypeAlias = str | os.PathLike[str]
#: The number of the line on which a row ends, and its cells.
Row: TypeAlias = tuple[int, list[str]]

_GLIMPSED_LINES = 200
_GLIMPSED_CHARACTERS = 2**22
_MARKED = re.compile(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*")
_QUOTED = re.compile(r'"[^"]*"')


def existing(path: PathLike) -> Path:
    """The path, if there is something to read at it."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not {type(path).__name__}.")
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"There is no file {path}. Check the name and the working folder.")
    return found


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on whatever goes wrong in reading it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: ", error) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: This is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except (OSError, EOFError, zlib.error, BadZipFile, csv.Error, pd.errors.ParserError) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise InputError(f"{path}: The file is damaged, cut short or not what its ending says: {cause}.") from error


def tidy(text: str) -> str:
    """A name without outer spaces, and with its accents composed, since macOS stores them apart."""
    return unicodedata.normalize("NFC", text.strip())


@dataclass(frozen=True, eq=False)
class Text:
    """Delimited text: a file's own, or a worksheet's cells as CSV."""

    path: Path
    worksheet: str | None = None
    worksheet_separator: str = ","

    @classmethod
    def of(cls, path: Path, sheet: str | None = None) -> Text:
        if path.suffix.lower() in (".xls", ".ods", ".rds", ".rdata", ".rda", ".pkl", ".h5", ".loom", ".zip", ".tar"):
            raise InputError(f"{path.suffix} files cannot be read here. Export the table as CSV, TSV, .xlsx or .h5ad.")
        if path.suffix.lower() not in (".xlsx", ".xlsm"):
            return cls(path)
        sheets = pd.read_excel(path, None, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
        filled = [name for name, cells in sheets.items() if min(cells.shape) > 1]
        if sheet is not None:
            require_choice(sheet, sheets, "worksheet")
        elif len(filled) > 1:
            raise InputError(
                f"Several worksheets hold a table ({listing(filled)}). Keep one, or for a bulk or reference table "
                "choose it with ",
                Parameter("sheet", ...),
                ".",
            )
        cells = sheets[sheet or next(iter(filled or sheets))]
        # Commas between the cells vouch for decimal points, as only real numbers can.
        is_doubtful = any(isinstance(cell, str) and _MARKED.fullmatch(cell) for cell in cells.to_numpy().ravel())
        separator = "\t" if is_doubtful else ","
        return cls(path, cells.to_csv(header=False, index=False, sep=separator), separator)

    def open(self, errors: str = "strict") -> IO[str]:
        if self.worksheet is not None:
            return io.StringIO(self.worksheet, newline=None)
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding="utf-8-sig", errors=errors)

    @cached_property
    def separator(self) -> str:
        """The one that cuts the most lines into equally many fields; the lower lines count most, being data."""
        if self.worksheet is not None:
            return self.worksheet_separator
        with self.open() as handle:
            lines = [_QUOTED.sub("x", line) for line in handle.readlines(_GLIMPSED_CHARACTERS)[:_GLIMPSED_LINES]]
        if any("\0" in line for line in lines):
            raise InputError("This is not plain text: it holds NUL characters. Save it as 'CSV UTF-8' or as .xlsx.")
        lines = [line for line in lines if line.strip()]
        if not lines:
            raise InputError("The file is empty.")

        def regularity(separator: str) -> tuple[float, int]:
            counts = [line.count(separator) for line in lines]
            lower = counts[len(counts) // 2 :]
            usual = Counter(count for count in lower if count).most_common(1)
            return (usual[0][1] / len(lower), counts.count(usual[0][0])) if usual else (0, 0)

        if lines[0].startswith(("!Series_", "!Sample_")):  # the table may lie below the glimpse
            return next((mark for mark in lines[0] if mark in "\t;,"), "\t")
        if 2 * sum("\t" in line for line in lines) > len(lines):  # no name or number holds a tab
            return "\t"
        best = max("\t;,", key=regularity)
        return best if regularity(best)[0] >= min(0.5, regularity(" ")[0]) else " "

    def rows(self) -> Iterator[Row]:
        """Each row that holds anything, without its empty end."""
        with self.open() as handle:
            # featureCounts repeats its command, which may be longer than a field can be.
            lines = ("#\n" if line.startswith("# Program:featureCounts") else line for line in handle)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
            for row in reader:
                cells = [tidy(cell) for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not cells[0].startswith("```"):
                    yield reader.line_num, cells

    def glimpse(self) -> list[Row]:
        """The first rows: enough to see the layout."""
        rows, n_cells = [], 0
        for line, cells in islice(self.rows(), _GLIMPSED_LINES):
            rows.append((line, cells))
            n_cells += len(cells)
            if n_cells > 100_000 and len(rows) >= 20:
                break
        return rows
