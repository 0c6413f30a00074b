"""A result with other columns: types summed, or the unexplained proportion beside them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, count

import numpy as np
import pandas as pd

from .._utils.messages import Function, InputError
from .._utils.types import Floats
from ..methods.bounds import of_products, of_sums
from ..reference import renaming
from .store import Result

_GREY = "#c8c8c8"
_NOTABLE_OTHER = 0.1


def has_notable_other(result: Result) -> bool:
    """Whether plots and tests show ``other`` as a type unasked: if it is over a tenth of any sample."""
    return result.estimates_unknown and bool(np.max(result.obs.get("unexplained", 0)) > _NOTABLE_OTHER)


def unknown_rna(result: Result) -> Floats:
    """Each sample's unknown proportion of the signal, whatever the result's unit."""
    return np.asarray(result.obs.get("unexplained_rna", result.obs["unexplained"]), dtype=np.float64)


def other_name(cell_types: list[str]) -> str:
    """What the unexplained proportion is called beside these types."""
    names = chain(("other", "unexplained"), (f"other {number}" for number in count(2)))
    return next(name for name in names if name not in cell_types)


def merged(result: Result, merge: Mapping[str, str | Iterable[str]]) -> Result:
    """The proportions and bounds with the types summed that get one name."""
    codes, names = pd.factorize(np.array(list(renaming(merge, result.cell_types).values()), dtype=object))
    members, bounds = np.eye(len(names))[codes], result.bounds
    if bounds is not None:
        bounds = of_sums(result.proportions, bounds, members, result.details.get("error_correlation"))
    return replace(
        result, cell_types=list(names), proportions=result.proportions @ members, bounds=bounds, profiles=None
    )


def with_other(result: Result) -> Result:
    """Proportions of the whole sample: the types' are scaled down to make room for the unexplained proportion."""
    if "unexplained" not in result.obs or not result.estimates_unknown:
        cause = "has no unexplained proportion" if result.estimates_unknown else "is older than the estimate of 'other'"
        raise InputError(f"This result {cause}. Run ", Function("tl.deconvolve"), " again on these samples.")
    other = result.obs["unexplained"].astype(np.float64)[:, None]
    name, bounds = other_name(result.cell_types), result.bounds
    if bounds is not None:
        least, most = (np.reshape(result.obs.get(f"unexplained_{end}", other), (-1, 1)) for end in ("lower", "upper"))
        lower, upper = of_products(result.proportions, bounds, 1 - other, (1 - most, 1 - least))
        bounds = np.hstack([lower, least]), np.hstack([upper, most])
    return replace(
        result,
        cell_types=[*result.cell_types, name],
        proportions=np.hstack([result.proportions * (1 - other), other]),
        bounds=bounds,
        profiles=None,
        colors={**result.colors, name: _GREY},
    )
