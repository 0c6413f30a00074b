"""R's .rds and .rda files. They are parsed as data: nothing in them is evaluated."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._adata.cells import as_label
from .._utils.messages import InputError, Parameter, listing, logger, require_choice
from ._formats import refuse_other_shapes
from ._layout import layout_of
from ._table import Table, tabulate
from ._text import tidy

_EXPORT_ADVICE = (
    "In R, save the matrix alone: saveRDS(counts, 'counts.rds'), where counts is assay(x) of a SummarizedExperiment, "
    "exprs(x) of an ExpressionSet or GetAssayData(x, layer = 'counts') of a Seurat object."
)
_UNNAMED = "The matrix is empty, or lacks the names of its rows or columns. Set rownames(x) and colnames(x) in R."


def is_r(path: Path) -> bool:
    """Whether the path is named like a file of ``saveRDS`` or ``save``."""
    return path.suffix.lower() in (".rds", ".rda", ".rdata")


def read_r(path: Path) -> Any:
    """The object in an .rds, or a dict of those in an .rda.

    Matrices and data frames become DataFrames, named lists dicts, and S4 objects namespaces of their slots.
    """
    import rdata

    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, "data.frame": _data_frame}
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of each class that it leaves as it is
            return _converted(rdata.read_rds(path, constructor_dict=classes, default_encoding="utf-8"))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the parser has no error type of its own
        raise InputError(
            f"This R file is damaged, or holds an object that cannot be read ({error!r:.100}). {_EXPORT_ADVICE}"
        ) from error


def read_r_table(path: Path, name: str | None, *, as_sparse: bool = False) -> Table:
    """The file's one matrix or data frame, or the one of this name."""
    content = read_r(path)
    tables = dict(_tables(content))
    if not tables:
        members = content.values() if isinstance(content, dict) else [content]
        classes = [vars(member)["class"][0] for member in members if isinstance(member, SimpleNamespace)]
        found = f", only an object of class {listing(classes)}" if classes else ""
        raise InputError(f"This R file holds no numeric matrix or data frame{found}. {_EXPORT_ADVICE}")
    if name is not None and len(tables) + any(tables) > 1:
        require_choice(name, tables, "table")
    elif len(tables) > 1:
        raise InputError(
            f"This R file holds several tables ({listing(tables, 10)}). Choose one with ", Parameter("sheet", ...), "."
        )
    chosen = tables.get(name or "", next(iter(tables.values())))
    table = _from_frame(chosen, path) if isinstance(chosen, pd.DataFrame) else _from_sparse(vars(chosen))
    refuse_other_shapes(table)
    return table if as_sparse or not sparse.issparse(table.values) else replace(table, values=table.values.toarray())


def _tables(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Under their names in R, such as ``txi$counts``."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _tables(member, f"{name}${key}".removeprefix("$"))
    elif isinstance(value, pd.DataFrame):
        if any(dtype.kind in "fiu" for dtype in value.dtypes):
            yield name, value
    elif isinstance(value, SimpleNamespace) and vars(value)["class"][0] == "dgCMatrix":
        yield name, value


def _from_frame(frame: pd.DataFrame, path: Path) -> Table:
    """By the rules of a table in text, with any row names as its first column."""
    if isinstance(frame.columns, pd.RangeIndex) or frame.empty:
        raise InputError(_UNNAMED)
    has_row_names = not pd.api.types.is_integer_dtype(frame.index)
    frame = frame.reset_index(drop=not has_row_names, names="", allow_duplicates=True)
    header = [tidy(str(name)) for name in frame.columns]
    frame = frame.set_axis(range(len(header)), axis=1)
    layout = layout_of(header, _as_text(frame.head(200)).to_numpy().tolist())
    try:
        values = frame[layout.value_columns].to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"A column of numbers holds text ({error}). Convert it with as.numeric.") from error
    table = tabulate(_as_text(frame.drop(columns=layout.value_columns)), values, layout, path)
    if len(table.rows.columns) and not layout.locus:
        logger.warning("%s: The columns %s were set aside as annotation.", path, listing(table.rows, most=20))
    return table


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Positions and ids are often doubles in R, but 100000 is not '100000.0'."""
    return frame.astype(object).map(lambda cell: "" if pd.isna(cell) else as_label(cell) or "").astype(object)


def _from_sparse(slots: Mapping[str, Any]) -> Table:
    names = slots["Dimnames"]
    names = list(names.values() if isinstance(names, dict) else names)
    if any(side is None for side in names):
        raise InputError(_UNNAMED)
    rows, columns = (pd.DataFrame(index=pd.Index([tidy(str(name)) for name in side], dtype=object)) for side in names)
    try:
        values = sparse.csc_array((slots["x"], slots["i"], slots["p"]), shape=(len(rows), len(columns)))
        values.check_format()
    except ValueError as error:
        raise InputError(f"The sparse matrix is damaged: {error}.") from error
    return Table(values.tocsr(), rows, columns)


def _data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
    from rdata.conversion import dataframe_constructor

    # The columns arrive by name, so all but the last of a name are already lost.
    if not (names := pd.Index(attributes.get("names", ()))).is_unique:
        raise InputError(
            f"A data frame has several columns named {listing(names[names.duplicated()].unique())}. Rename them, or "
            "save it as a matrix."
        )
    return dataframe_constructor(columns, attributes)


def _converted(value: Any) -> Any:
    match value:
        case pd.DataFrame():
            return value.rename(columns=str)
        case dict():
            return {str(name): _converted(member) for name, member in value.items()}
        case list():
            return [_converted(member) for member in value]
        case SimpleNamespace():
            return SimpleNamespace(**_converted(vars(value)))
        case _ if getattr(value, "ndim", 0) == 2:
            return (
                pd.DataFrame(value)
                if isinstance(value, np.ndarray)
                else value.to_pandas().rename_axis(index=None, columns=None)
            )
    return value
