"""The unknown content in the result's unit."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._utils.messages import InputError, Parameter, Phrase
from .._utils.types import Floats
from ..methods.based.base import BasedProblem
from ..methods.based.estimate import Estimate
from ..methods.unknown import Unknown

# No cell holds this many times more or less RNA than the others, so such a size is in another unit.
_SIZE_RANGE = 100


def split_sizes(cell_size: Any) -> tuple[Any, float | None]:
    """The sizes for the reference, if there are any, and that of the unknown cells."""
    if not isinstance(cell_size, Mapping | pd.Series) or "other" not in cell_size:
        return cell_size, None
    size = cell_size["other"]
    if not (isinstance(size, Real) and 0 < float(size) < np.inf):
        raise InputError(Parameter("cell_size"), f" must be a positive number, and is {size!r} for 'other'.")
    return cell_size if len(cell_size) > 1 else None, float(size)


def check_other_size(problem: BasedProblem, size: float | None) -> None:
    """Refuse a size of the unknown cells that cannot be compared with the known ones'."""
    sizes = problem.reference.cell_size
    if size is None or problem.unit == "rna":
        return
    if sizes is None or not problem.assay.has_cell_size:
        raise InputError(
            Parameter("cell_size"), " for 'other' needs expression data and the sizes of the known types too."
        )
    if not sizes.min() / _SIZE_RANGE < size < sizes.max() * _SIZE_RANGE:
        raise InputError(
            Parameter("cell_size"),
            f" for 'other' is {size:g}, but the known types' are {sizes.min():,.4g} to {sizes.max():,.4g}. "
            "Give it in their unit",
            Phrase(", for example as `2 * reference.cell_size.mean()`"),
            ".",
        )


def unexplained_in_unit(
    problem: BasedProblem, found: Estimate, unknown: Unknown, size: float | None
) -> dict[str, Floats]:
    """The ``obs`` columns. Without a ``size``, unknown cells are as large as the sample's average known cell."""
    columns = {"unexplained": unknown.share}
    if problem.interval is not None:
        columns["unexplained_lower"], columns["unexplained_upper"] = unknown.bounds(problem.interval)
    if size is None or problem.result_unit == "rna":
        return columns
    relative = size / (found.proportions @ np.asarray(problem.reference.cell_size))
    return {name: proportion / (proportion + (1 - proportion) * relative) for name, proportion in columns.items()}
