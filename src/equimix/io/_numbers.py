"""Numbers as people type them: with a decimal point or comma, and with marks between thousands."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from .._utils.messages import InputError, Parameter
from .._utils.types import Floats

Decimal: TypeAlias = Literal[".", ","]

MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "null", "NULL", "None", "#N/A", "<NA>")

_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_SPELLINGS = {
    point: re.compile(
        rf"[+-]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+)(?:\{point}\d*)?|\{point}\d+)(?:e[+-]?\d+)?|inf(?:inity)?)",
        re.IGNORECASE,
    )
    for point, mark in (".,", ",.")
}


def readings(cell: str) -> tuple[float, float]:
    """The cell's value with a decimal point and with a decimal comma; NaN where it has none."""
    text = _SPACED_THOUSANDS.sub("", unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-"))
    return (
        float(text.replace(",", "")) if _SPELLINGS["."].fullmatch(text) else np.nan,
        float(text.replace(".", "").replace(",", ".")) if _SPELLINGS[","].fullmatch(text) else np.nan,
    )


def is_number(cell: str) -> bool:
    """Whether the cell has a value under either convention."""
    return cell.replace(".", "", 1).isdecimal() or any(value == value for value in readings(cell))


def as_position(cell: str) -> str:
    """A coordinate in plain digits, as R's 1e+05 and a spreadsheet's 10.469 are not; empty if it is none."""
    if cell.isascii() and cell.isdecimal():
        return cell
    whole = list(filter(float.is_integer, readings(cell)))
    return str(int(max(whole))) if whole else ""


def to_numbers(cells: Sequence[str], decimal: Decimal | None, separator: str, place: Callable[[int], str]) -> Floats:
    """Convert all the cells under one convention, which they must settle themselves unless it is stated."""
    codes, spellings = pd.factorize(np.asarray(cells, dtype=object))
    values = np.array([readings(cell) for cell in spellings]).reshape(-1, 2)
    is_missing = np.array([cell.strip() in MISSING for cell in spellings], dtype=bool)
    is_wrong = np.isnan(values) & ~is_missing[:, None]

    def describe(faulty: np.ndarray) -> str:
        first = int(faulty.argmax())
        return f"{spellings[first]!r} ({place(int((codes == first).argmax()))})"

    if is_wrong.all(axis=1).any():
        raise InputError(f"The value {describe(is_wrong.all(axis=1))} is not a number. Correct it, or leave it empty.")
    fits = ~is_wrong.any(axis=0)
    if not fits.any():
        raise InputError(
            f"Decimal commas and points are mixed, as in {describe(is_wrong[:, 0])} and {describe(is_wrong[:, 1])}. "
            "Use one of them throughout."
        )
    if decimal is None:
        differs = (values[:, 0] != values[:, 1]) & ~is_missing
        # Thousands marks come with bare numbers below 1,000 and none above; commas as separators imply points.
        bare = values[~differs & ~is_missing, 0]
        if fits.all() and differs.any() and separator != ",":
            if not (bare >= 1000).any():
                raise InputError(
                    f"The value {describe(differs)} may have a decimal mark or a mark between thousands. State the "
                    "decimal mark with ",
                    Parameter("decimal", ...),
                    " ('.' or ',').",
                )
            decimal = "," if "," in spellings[differs.argmax()] else "."
        else:
            decimal = "." if fits[0] else ","
    chosen = ".,".index(decimal)
    if not fits[chosen]:
        raise InputError(f"The value {describe(is_wrong[:, chosen])} does not fit the decimal mark {decimal!r}.")
    return values[codes, chosen]
