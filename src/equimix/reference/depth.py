"""RNA per cell of each type, from the reference's counts, apart from the depth at which they were sequenced."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._utils.matrix import closure
from .._utils.types import Floats, Ints

if TYPE_CHECKING:
    from ._reference import Reference

# A group of this many cells counts half as much as a very large one.
_CELLS_FOR_SIZE = 10
# The variance of a type's log size between donors, before any is seen.
_SIZE_VARIANCE = 0.1**2
#: The variance of a log size that had to be guessed.
GUESSED_SIZE = 0.5**2
# Fewer genes than this in all rows are no evidence of their levels.
_LEAST_GENES = 30


def cell_sizes(reference: Reference) -> tuple[Floats, Floats]:
    """Counts per cell of each type, compared within donors, and the variance of their logarithm between donors.

    Pooled means would confuse a type's size with the sequencing depth of the donors that are rich in it.
    """
    types, n_cells = reference.type_codes, reference.groups["n_cells"].to_numpy()
    libraries = libraries_of(reference)
    totals = reference._totals
    log_size = np.log(np.maximum(totals, 1e-12) / n_cells)
    weight = np.zeros((libraries.max() + 1, types.max() + 1))
    weight[libraries, types] = (totals > 0) * n_cells / (n_cells + _CELLS_FOR_SIZE)
    table = np.zeros_like(weight)
    table[libraries, types] = log_size
    table -= np.average(table, weights=weight)
    # The slight ridge on depths makes types that share no donor fall back on their plain means.
    within = weight / (weight.sum(axis=1, keepdims=True) + 0.01)
    centred = table - (within * table).sum(axis=1, keepdims=True)
    size = np.linalg.solve(np.diag(weight.sum(axis=0)) - weight.T @ within, (weight * centred).sum(axis=0))
    scatter = (weight * (centred - size + (within @ size)[:, None]) ** 2).sum(axis=0)
    dof = (weight * (1 - within) * (1 - closure(weight, axis=0))).sum(axis=0)
    level = np.average(log_size, weights=weight[libraries, types])
    return np.exp(size + level), (scatter + _SIZE_VARIANCE) / (dof + 1)


def libraries_of(reference: Reference) -> Ints:
    """Each group's donor and condition, whose cells were sequenced together."""
    donors, conditions = reference.donor_codes, reference.condition_codes
    return np.unique(donors * (conditions.max() + 1) + conditions, return_inverse=True)[1]


def linked(units: Ints, types: Ints) -> Ints:
    """For each group, which set of units it is in. Units that have a type in common are in one set."""
    n_units = units.max() + 1
    graph = sparse.coo_array((np.ones(len(units)), (units, n_units + types)), shape=(n_units + types.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][units]


def common_levels(profiles: Floats, coverage: Floats | float = 1) -> Floats:
    """A guess at each row's log depth, where no shared type shows it. ``coverage`` is that of ``Reference``.

    A priori all types hold the same RNA. The evidence is the level of the genes that are most nearly equal in all
    rows, which cells are taken to hold equally many copies of; its variance is that of those genes about the level.
    """
    prior, level = np.log(profiles.sum(axis=1) / coverage), closure(profiles).mean(axis=0)
    # A zero says that a row was sampled thinly, not what its level is.
    usable = (level >= np.median(level)) & (profiles > 0).all(axis=0)
    if usable.sum() < _LEAST_GENES:
        return prior
    logs = np.log(profiles[:, usable])
    logs -= logs.mean(axis=0)
    spread = (logs - np.median(logs, axis=1, keepdims=True)).std(axis=0)
    stable = logs[:, spread <= np.quantile(spread, 0.3)]
    evidence = np.median(stable, axis=1) - prior
    return prior + (evidence - np.median(evidence)) * GUESSED_SIZE / (GUESSED_SIZE + stable.var(axis=1))
