"""What ``gls`` learns from the reference: profiles, cell sizes, marker genes and axes of variation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, sparse

from ...._utils.matrix import closure, indicator
from ...._utils.types import Bools, Floats, Ints

if TYPE_CHECKING:
    from ....reference import Reference

_N_MARKERS = 1500
_MARKERS_PER_TYPE = 50
# Below this part of the mean gene's level, a fold change is not believed.
_FAINT = 0.003
_CELLS_PER_TYPE = 300
# Axes for each type between cells and between donors, and the number of types above which each gets fewer.
_CELL_AXES, _DONOR_AXES, _MANY_TYPES = 8, 4, 12
# A group of this many cells counts half as much as a very large one.
_CELLS_FOR_SIZE, _CELLS_FOR_PROFILE = 10, 50
# The variance of a type's log size between donors, before any is seen.
_SIZE_VARIANCE = 0.1**2


@dataclass(frozen=True, eq=False)
class Signature:
    """The reference on its marker genes, in units of the mean shared gene."""

    #: Positions among the shared genes.
    genes: Ints
    profiles: Floats
    #: The part of each type's signal that the shared genes hold.
    shared_part: Floats
    #: The level below which the cohort's mean rests on too few reads.
    detection_limit: float
    #: Types x genes: the variance between cells, and that of the profile itself. Zero for a table.
    cell_variance: Floats
    profile_variance: Floats
    #: Axes x genes, and the type that varies along each.
    axes: Floats
    axis_types: Ints


def cell_sizes(reference: Reference) -> tuple[Floats, Floats]:
    """Counts per cell of each type, compared within donors, and the variance of their logarithm between donors.

    Pooled means would confuse a type's size with the sequencing depth of the donors that are rich in it.
    """
    types, n_cells = reference.type_codes, reference.groups["n_cells"].to_numpy()
    libraries = reference.groups.groupby(["donor", "condition"], observed=True).ngroup().to_numpy()
    totals = reference.sums.sum(axis=1)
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
    freedom = (weight * (1 - within) * (1 - closure(weight, axis=0))).sum(axis=0)
    level = np.average(log_size, weights=weight[libraries, types])
    return np.exp(size + level), (scatter + _SIZE_VARIANCE) / (freedom + 1)


def table_signature(profiles: Floats, measured: Bools, shared_part: Floats, detection_limit: float = 0) -> Signature:
    """The signature of profiles that come without cells."""
    genes = _markers(profiles, np.zeros_like(profiles), measured, detection_limit)
    nothing = np.zeros((len(profiles), len(genes)))
    return Signature(
        genes, profiles[:, genes], shared_part, detection_limit, nothing, nothing, nothing[:0], np.zeros(0, np.intp)
    )


def expression_signature(reference: Reference, shared: Ints, measured: Bools, detection_limit: float) -> Signature:
    """The signature on the ``shared`` genes of the reference, using only those that the bulk has ``measured``."""
    n_types, n_genes = len(reference.cell_types), len(shared)
    totals, n_cells = reference.sums.sum(axis=1), reference.groups["n_cells"].to_numpy()
    members = indicator(reference.type_codes, n_types)
    weight = (totals > 0) * n_cells / (n_cells + _CELLS_FOR_PROFILE)
    weight /= (members @ weight)[reference.type_codes]
    profiles = ((members * (weight / np.maximum(totals, 1e-300))) @ reference.sums)[:, shared]
    shared_part = profiles.sum(axis=1)
    profiles *= n_genes / shared_part[:, None]
    if reference.cells is None:
        return table_signature(profiles, measured, shared_part, detection_limit)

    to_units = n_genes / (shared_part[reference.type_codes] * np.maximum(totals, 1e-300))
    cells = [_cells_of(reference, code, to_units * n_cells)[:, shared] for code in range(n_types)]
    one_count = n_genes / shared_part * reference.n_cells / (members @ totals)
    cell_variance = np.array([_variance(*pair) for pair in zip(cells, profiles, strict=True)])
    cell_variance = np.maximum(cell_variance, profiles * one_count[:, None])
    profile_variance = cell_variance / reference.n_cells[:, None]
    genes = _markers(profiles, profile_variance, measured, detection_limit)
    trusted = _shrink_low_counts(profiles, profile_variance, one_count / reference.n_cells)[:, genes]
    profiles, cell_variance = profiles[:, genes], cell_variance[:, genes]

    # An axis matters as far as it shows in a mixture, so genes are scaled by their level in all types too.
    spreads = np.sqrt(cell_variance + 10 * (profiles.mean(axis=0) + _FAINT) ** 2)
    fewer = min(1, _MANY_TYPES / n_types)
    axes = []
    for code, (profile, spread) in enumerate(zip(profiles, spreads, strict=True)):
        own, groups = cells[code], np.flatnonzero((reference.type_codes == code) & (totals > 0))
        of_cells = (own[:, genes].toarray() - np.outer(own.sum(axis=1) / n_genes, profile)) / np.sqrt(own.shape[0])
        of_donors = reference.sums[np.ix_(groups, shared[genes])] * to_units[groups, None] - profile
        of_donors *= np.sqrt(weight[groups, None])
        cell_axes = leading_axes(of_cells, spread, min(max(1, int(_CELL_AXES * fewer)), len(of_cells) - 1))
        donor_axes = leading_axes(of_donors, spread, min(max(1, int(_DONOR_AXES * fewer)), len(groups) - 1))
        axes.append(np.vstack([0.5 * cell_axes, donor_axes]))  # a mean of cells strays less than one cell does
    axis_types = np.repeat(np.arange(n_types), [len(own) for own in axes])
    return Signature(
        genes,
        trusted,
        shared_part,
        detection_limit,
        cell_variance,
        profile_variance[:, genes],
        np.vstack(axes),
        axis_types,
    )


def leading_axes(deviations: Floats, spread: Floats, count: int) -> Floats:
    """The ``count`` rows whose cross-product best matches that of ``deviations``, with genes scaled by ``spread``."""
    if count < 1:
        return deviations[:0]
    scaled = deviations / spread
    size = len(scaled)
    return linalg.eigh(scaled @ scaled.T, subset_by_index=(size - count, size - 1))[1].T @ deviations


def _cells_of(reference: Reference, code: int, group_factors: Floats) -> Any:
    """A bounded, evenly spread choice of one type's cells, each multiplied by its group's factor."""
    assert reference.cell_groups is not None
    rows = np.flatnonzero(reference.type_codes[reference.cell_groups] == code)
    rows = rows[np.argsort(np.diff(reference.cells.indptr)[rows], kind="stable")]
    rows = rows[evenly_spaced(len(rows), _CELLS_PER_TYPE)]
    return sparse.csr_array(reference.cells[rows] * group_factors[reference.cell_groups[rows], None])


def evenly_spaced(size: int, most: int) -> Ints:
    """At most ``most`` positions below ``size``."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)


def _variance(cells: Any, profile: Floats) -> Floats:
    """Each gene's mean squared distance from the profile, once that is scaled to the cell's own total."""
    depth = cells.sum(axis=1) / len(profile)
    squares = np.bincount(cells.indices, cells.data**2, len(profile))
    return (squares - 2 * profile * (depth @ cells) + profile**2 * (depth @ depth)) / len(depth)


def _shrink_low_counts(profiles: Floats, variance: Floats, one_count: Floats) -> Floats:
    """Lower each value that rests on few counts to its posterior mean.

    A type with few cells has many false markers, a count or two that the others lack, and would be underestimated.
    The prior, of its fold change over the other types, is learned from all genes of about the same level.
    """
    folds = 2.0 ** np.arange(-6, 11)
    lowered = profiles.copy()
    for code, profile in enumerate(profiles):
        depth = np.where(np.arange(len(profiles)) == code, 0, 1 / one_count)
        others = (closure(np.sqrt(depth)) @ profiles + 0.3 / depth.sum()).astype(np.float32)
        # Counts come in bursts, so they are worth fewer independent ones.
        burst = np.maximum(variance[code] / np.maximum(profile, 1e-30), one_count[code])
        unit = np.sqrt(burst * one_count[code])
        counts = profile / unit
        log_likelihood = np.log(folds)[:, None] * counts - folds[:, None] * (others / unit)
        likelihood = np.exp(np.maximum(log_likelihood - log_likelihood.max(axis=0), -30))
        strata = np.searchsorted(np.quantile(others, [1 / 3, 2 / 3]), others)
        for stratum in np.unique(strata):
            genes = np.flatnonzero(strata == stratum)
            own, prior = likelihood.take(genes, axis=1), np.ones(len(folds))
            for _ in range(20):
                prior = prior * (own @ (1 / (prior @ own))) / len(genes) + 1e-6
            excess = profile[genes] - others[genes] * ((prior * folds) @ own) / (prior @ own)
            # The grid of folds is too coarse for genes with many counts, and they need no help.
            lowered[code, genes] -= np.maximum(excess, 0) / (1 + counts[genes] / 20)
    return lowered


def _markers(profiles: Floats, variance: Floats, measured: Bools, detection_limit: float) -> Ints:
    """Each type's most specific genes, in an order and with ties that do not depend on the input's order."""
    level = profiles.mean(axis=0)
    candidates = np.flatnonzero(measured & (level > 0))
    score = ((profiles - level) / np.sqrt((level + _FAINT + detection_limit) ** 2 + variance / len(profiles)))[
        :, candidates
    ]
    score = score.astype(np.float32)  # rounding error must not break a tie
    rank = np.min([np.searchsorted(np.sort(row), row) for row in -score], axis=0)
    wanted = min(len(rank), max(_N_MARKERS, _MARKERS_PER_TYPE * len(profiles)))
    chosen = np.flatnonzero(rank <= np.partition(rank, wanted - 1)[wanted - 1])
    return candidates[chosen[np.lexsort(score[:, chosen])]]
