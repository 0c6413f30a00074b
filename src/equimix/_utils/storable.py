"""The names and values that survive h5ad and zarr."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from .messages import InputError, listing
from .types import Floats

_RESERVED = ("", ".", "..", "_index", "zarr.json", ".zarray", ".zattrs", ".zgroup")


def storable_name(name: object) -> str:
    """A column name or key that h5ad and zarr can write: slashes, which they take for paths, become ``|``."""
    text = str(name).replace("/", "|").replace("\\", "|")
    return text + "_" if text in _RESERVED else text


def plain_name(name: str) -> str:
    """A label without what is likely to differ between two tables. Cluster 1.1 is still not cluster 11."""
    words = re.sub(r"[\s_.]+", " ", storable_name(unicodedata.normalize("NFKC", name))).casefold()
    return re.sub(r"(?<!\d) | (?!\d)", "", words)


def storable_names(names: Iterable[object]) -> list[str]:
    """:func:`storable_name` of each, refusing names that are or become equal."""
    given = [str(name) for name in names]
    stored = [storable_name(name) for name in given]
    if len(set(stored)) < len(stored):
        repeated = pd.Index(given)[pd.Index(stored).duplicated(keep=False)]
        raise InputError(
            f"The names {listing(repeated)} are the same once stored (a slash is stored as '|'). Rename one of them."
        )
    return stored


def storable_table(values: Floats, index: pd.Index, cell_types: Iterable[object]) -> pd.DataFrame:
    """A table for ``obsm`` or ``varm``."""
    return pd.DataFrame(np.array(values, dtype=np.float64), index=index.copy(), columns=storable_names(cell_types))


def storable(value: Any) -> Any:
    """Convert anything to what ``uns`` can write; what has no plain form becomes a description of itself."""
    match value:
        case None | bool() | float() | str():
            return value
        case np.generic():
            return storable(value.item())
        case int():
            return value if abs(value) < 2**63 else str(value)
        case Mapping():
            return dict(zip(storable_names(value), map(storable, value.values()), strict=True))
        case pd.Series():
            return storable(value.to_frame("value"))
        case pd.DataFrame():
            index = value.index if value.index.dtype.kind in "iu" else pd.Index(map(str, value.index), dtype=object)
            columns = {name: _storable_array(column.to_numpy()) for name, column in value.items()}
            return pd.DataFrame(dict(zip(storable_names(columns), columns.values(), strict=True)), index=index)
        case set() | frozenset():
            return _storable_array(sorted(value, key=str))
        case list() | tuple() | range() | pd.Index() | np.ndarray():
            return _storable_array(value)
        case np.random.Generator():
            return "Generator"
    if is_dataclass(value) and not isinstance(value, type) and value.__dataclass_params__.eq:  # type: ignore[attr-defined]
        return storable({option.name: getattr(value, option.name) for option in fields(value)})
    return str(getattr(value, "__name__", value))


def _storable_array(values: Any) -> Any:
    try:
        array = np.array(values)
    except ValueError:  # ragged
        return {str(place): storable(item) for place, item in enumerate(values)}
    return array if array.dtype.kind in "biuf" else array.astype(str).astype(object)
