"""The compositions that a user asks for, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd

from .._utils.messages import InputError, Parameter, listing, require_choice, require_count
from .._utils.storable import storable_name
from .._utils.types import Floats, Ints
from ..reference.mixing import Kind

DEFAULT_SAMPLES = 30


@dataclass(frozen=True, eq=False)
class Design:
    """Either a ``kind`` of composition to draw, or the samples x types ``given``."""

    n_samples: int
    kind: Any = None
    given: Floats | None = None
    names: pd.Index | None = None

    def sample_names(self) -> pd.Index:
        numbered = (f"mixture_{number}" for number in range(1, self.n_samples + 1))
        return pd.Index(list(numbered)) if self.names is None else self.names


def read_design(composition: object, n_samples: int | None, cell_types: list[str]) -> Design:
    """A table gives each sample's composition; one row, a Series or a dict gives that of all."""
    if n_samples is not None:
        require_count(n_samples, "n_samples")
    if isinstance(composition, str):
        require_choice(composition, [*get_args(Kind), "mirror"], "composition")
        return Design(int(n_samples or DEFAULT_SAMPLES), kind=composition)
    if isinstance(composition, Mapping | pd.Series):
        return Design(
            int(n_samples or DEFAULT_SAMPLES), given=_proportions(pd.DataFrame([dict(composition)]), cell_types)
        )
    if not isinstance(composition, pd.DataFrame) or composition.empty:
        raise InputError(
            Parameter("composition"),
            " must be a name, a samples x cell types DataFrame or a dict of proportions by type.",
        )
    proportions = _proportions(composition, cell_types)
    if len(proportions) == 1 and n_samples not in (None, 1):
        return Design(int(n_samples), given=proportions)
    if n_samples not in (None, len(proportions)):
        raise InputError(
            Parameter("composition"),
            f" has {len(proportions):,} rows but ",
            Parameter("n_samples"),
            f" is {n_samples:,}. Leave that out.",
        )
    names = composition.index.astype(str).rename(None)
    if not names.is_unique:
        raise InputError(
            Parameter("composition"), f" has several rows named {listing(names[names.duplicated()])}. Rename them."
        )
    return Design(
        len(proportions), given=proportions, names=None if isinstance(composition.index, pd.RangeIndex) else names
    )


def _proportions(table: pd.DataFrame, cell_types: list[str]) -> Floats:
    # The columns of an earlier result or truth have their slashes replaced.
    stored = {storable_name(name): name for name in cell_types}
    names = pd.Index([name if name in cell_types else stored.get(name, name) for name in map(str, table.columns)])
    for name in names:
        require_choice(name, cell_types, "cell type")
    if not names.is_unique:
        raise InputError(Parameter("composition"), f" has several columns for {listing(names[names.duplicated()])}.")
    numbers = table.set_axis(names, axis=1).apply(pd.to_numeric, errors="coerce")
    proportions = numbers.reindex(columns=cell_types, fill_value=0).to_numpy(np.float64, na_value=np.nan)
    if (bad := ~(proportions >= 0).all(axis=1)).any():
        raise InputError(
            Parameter("composition"),
            f" has negative, missing or non-numeric proportions in {listing(table.index[bad])}.",
        )
    totals = proportions.sum(axis=1)
    # Proportions that were typed with two decimals, such as three thirds, are meant to sum to 1.
    if (bad := np.abs(totals - 1) > 0.0101).any():
        fix = "Divide percentages by 100." if np.allclose(totals, 100, atol=1) else "Divide each row by its sum."
        raise InputError(
            f"Compositions must sum to 1, but those of {listing(table.index[bad])} do not: the first sums to "
            f"{totals[bad][0]:.4g}. {fix}"
        )
    return proportions / totals[:, None]


def per_sample(value: object, n_samples: int, what: str, most: int) -> Ints:
    """A whole positive number for each sample, from one for all or one for each. 1e6 counts as whole."""
    numbers = np.asarray(value)
    fits = numbers.dtype.kind in "iuf" and numbers.shape in ((), (n_samples,))
    if not (fits and ((numbers >= 1) & (numbers <= most) & (numbers == np.rint(numbers))).all()):
        raise InputError(
            Parameter(what), f" must be a whole number from 1 to {most:,}, or one for each of {n_samples} samples."
        )
    return np.broadcast_to(numbers.astype(np.int64), n_samples).copy()
