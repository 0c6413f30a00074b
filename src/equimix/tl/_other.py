"""The unknown content in the result's unit."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._adata.regroup import other_name
from .._utils.messages import InputError, Parameter, Phrase
from .._utils.types import Floats
from ..methods.based.base import BasedProblem
from ..methods.based.estimate import Estimate
from ..methods.lineages import RNA_PER_CELL
from ..methods.unknown import Unknown

# No cell holds this many times more or less RNA than the others, so such a size is in another unit.
_SIZE_RANGE = 100
# Less unknown content than this has no lineage to speak of.
_NEGLIGIBLE = 0.05


def sizes_of_known(cell_size: Any) -> Any:
    """The sizes for the reference: ``None`` if only that of the unknown cells is given."""
    is_named = isinstance(cell_size, Mapping | pd.Series)
    return None if is_named and list(cell_size.keys()) in (["other"], ["unexplained"]) else cell_size


def size_of_other(cell_size: Any, cell_types: list[str]) -> float | None:
    """The size of the unknown cells, under the name that they have beside these types."""
    name = other_name(cell_types)
    if not isinstance(cell_size, Mapping | pd.Series) or (name not in cell_size and len(cell_size) != 1):
        return None
    if name not in cell_size:
        raise InputError(Parameter("cell_size"), f" needs every type. Beside these, the unknown cells are {name!r}.")
    size = cell_size[name]
    if not (isinstance(size, Real) and 0 < float(size) < np.inf):
        raise InputError(Parameter("cell_size"), f" must be a positive number, and is {size!r} for {name!r}.")
    return float(size)


def check_other_size(problem: BasedProblem, size: float | None) -> None:
    """Refuse a size of the unknown cells that cannot be compared with the known ones'."""
    if size is None or problem.unit == "rna":
        return
    sizes = problem.known_sizes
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
    """The ``obs`` columns. ``size`` is the user's RNA per unknown cell."""
    columns = {"unexplained": unknown.proportion}
    if problem.interval is not None:
        columns["unexplained_lower"], columns["unexplained_upper"] = unknown.interval(problem.interval)
    if problem.result_unit == "rna":
        return columns
    if size is None:
        relative = _size_by_lineage(problem, found.proportions, unknown)
    else:
        relative = size / (found.proportions @ np.asarray(problem.known_sizes))
    if relative is None:
        return columns
    in_cells = {name: rna / (rna + (1 - rna) * relative) for name, rna in columns.items()}
    return in_cells | {"unexplained_rna": unknown.proportion}


def _size_by_lineage(problem: BasedProblem, proportions: Floats, unknown: Unknown) -> Floats | None:
    """An unknown cell's RNA over that of the sample's mean known cell, as far as both are blood cells."""
    lineages, mean = unknown.model.evidence.lineages, unknown.model.mean
    if not lineages or problem.lineages is None or mean < _NEGLIGIBLE:
        return None
    parts = np.array([lineages.get(name, 0) for name in RNA_PER_CELL]) / max(sum(lineages.values()), mean)
    sizes = problem.lineages.usual_sizes
    recognised = proportions @ (sizes > 0)
    known = (proportions @ np.nan_to_num(sizes) + 1e-9) / (recognised + 1e-9)
    return np.asarray(np.exp(recognised * (parts @ np.log([*RNA_PER_CELL.values()]) - parts.sum() * np.log(known))))
