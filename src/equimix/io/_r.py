"""R's .rds and .rda files. They are parsed as data: nothing in them is evaluated."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from .._utils.messages import InputError, listing

EXPORT_ADVICE = (
    "In R, save the matrix alone: saveRDS(counts, 'counts.rds'), where counts is assay(x) of a SummarizedExperiment, "
    "exprs(x) of an ExpressionSet or GetAssayData(x, layer = 'counts') of a Seurat object."
)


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
            f"This R file is damaged, or holds an object that cannot be read ({error!r:.100}). {EXPORT_ADVICE}"
        ) from error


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
