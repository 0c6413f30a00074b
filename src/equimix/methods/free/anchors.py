"""Our equilibration rule: how much RNA a cell of each type holds, read from a fit to samples of equal totals.

Bulk data do not determine this. The rule takes the typical gene to be equal per cell, and shrinks the result a little
towards equal sizes. The genes that are then most nearly equal are the CEGs, and all types get one total of them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..._utils.matrix import closure
from ..._utils.types import Bools, Floats
from .rounds import ceg_scores

_LOW_FRACTION = 0.2
_CEG_FRACTION = 0.1
# How unequal the types' totals of the CEGs may stay at the estimated sizes.
_MOST_IMBALANCE = 0.01
# Standard deviations of logarithms between types: of the typical gene's level per cell, and of RNA per cell.
_GENE_ERROR, _SIZE_SPREAD = 0.46, 0.7
_SHRINKAGE = _SIZE_SPREAD**2 / (_SIZE_SPREAD**2 + _GENE_ERROR**2)
# That of the error that is left in a log size, in simulations and in vitro.
_SIZE_ERROR = 0.28
# Invariant genes: this fraction of the higher or lower half at least, within this root mean square log ratio.
_INVARIANT_FRACTION, _INVARIANT_RADIUS = 0.1, 0.15
_INVARIANT_SAMPLE = 400


@dataclass(frozen=True, eq=False)
class Anchors:
    """Cell proportions are ``closure(proportions / sizes)``, and profiles per cell ``profiles * sizes``."""

    #: RNA per cell of each type, with a geometric mean of 1.
    sizes: Floats
    #: The expressed genes that are most nearly equal per cell.
    ceg: Bools
    #: The standard deviation of the log sizes' error.
    error: float


def find_anchors(proportions: Floats, profiles: Floats, known_sizes: Floats | None = None) -> Anchors:
    """Estimate the sizes, unless they are known, from samples x types proportions and genes x types profiles."""
    profiles = np.maximum(np.nan_to_num(profiles), 0)
    mean_proportions, totals = closure(np.maximum(proportions, 0)).mean(axis=0), profiles.sum(axis=0)
    # A type can be empty. Nothing is known of its size, and it must not spoil the others'.
    present = (totals > 0) & (mean_proportions > 0)
    sizes = np.ones(len(totals))
    if present.sum() < 2:
        return Anchors(sizes, _expressed(profiles.sum(axis=1)), 0)
    profiles = profiles[:, present]
    if known_sizes is None:
        log_sizes, error = _typical(profiles, mean_proportions[present])
        # The pure markers of one type have a common ratio too, but one that is far from the typical gene's.
        if (found := _invariant(profiles)) and np.std(found[0] - log_sizes) < 3 * _SIZE_ERROR:
            log_sizes, error = found
        per_cell = profiles * np.exp(log_sizes - log_sizes.mean())
        ceg = _balanced(per_cell, _even_genes(per_cell))
        log_sizes = -np.log(profiles[ceg].sum(axis=0) + 1e-9 * totals[present])
    else:
        log_sizes, error = np.log(known_sizes[present]), _SIZE_ERROR
        ceg = _even_genes(profiles * known_sizes[present] / totals[present])
    sizes[present] = np.exp(log_sizes - log_sizes.mean())
    return Anchors(sizes, ceg, error)


def _typical(profiles: Floats, mean_proportions: Floats) -> tuple[Floats, float]:
    """The log sizes that make the typical gene equal, shrunk towards equal totals, and their error."""
    levels = _SHRINKAGE * gene_levels(profiles, mean_proportions) + (1 - _SHRINKAGE) * np.log(profiles.sum(axis=0))
    return -levels, _SIZE_ERROR


def _even_genes(per_cell: Floats) -> Bools:
    """The expressed genes that are most nearly equal."""
    ceg, score = _expressed(per_cell.mean(axis=1)), ceg_scores(per_cell).round(9)
    return ceg & (score >= np.quantile(score[ceg], 1 - _CEG_FRACTION))


def _balanced(per_cell: Floats, ceg: Bools) -> Bools:
    """Remove, in place, the genes that make the types' totals unequal."""
    genes = np.flatnonzero(ceg)
    values = per_cell[genes]
    for _ in range(len(genes) // 2):
        totals = values.sum(axis=0)
        if totals.std() < _MOST_IMBALANCE * totals.mean():
            break
        left = totals - values
        worst = np.argmin(left.std(axis=1) / left.mean(axis=1))
        values[worst], ceg[genes[worst]] = 0, False
    return ceg


def gene_levels(profiles: Floats, mean_proportions: Floats) -> Floats:
    """The logarithm of each profile's median ratio to the bulk, over the expressed genes."""
    expressed = profiles[_expressed(profiles @ mean_proportions)]
    levels = profiles.sum(axis=0)
    for _ in range(4):
        ratios = expressed / (expressed @ (mean_proportions / levels))[:, None]
        levels = np.maximum(np.median(ratios, axis=0), 0.1 * ratios.mean(axis=0) + np.finfo(float).eps)
    return np.log(levels)


def _expressed(level: Floats) -> Bools:
    """Genes at the detection limit look equal in every type, and are no evidence."""
    if not level.any():
        return level > 0
    above = level > np.quantile(level[level > 0], _LOW_FRACTION) * (1 + 1e-9)
    return above if above.any() else level > 0


def _invariant(profiles: Floats) -> tuple[Floats, float] | None:
    """The log sizes and their error, if a cluster of invariant genes stands out in the higher or the lower half.

    A detection limit makes low genes invariant too, but at equal totals. Such a cluster is no evidence.
    """
    level = closure(profiles, axis=0).mean(axis=1)
    high, low = np.array_split(np.argsort(-level, kind="stable")[: np.count_nonzero(level)], 2)
    if found := _common_ratio(profiles[high]):
        return found
    found = _common_ratio(profiles[low])
    return found if found and np.std(found[0] + np.log(profiles.sum(axis=0))) > _INVARIANT_RADIUS else None


def _common_ratio(profiles: Floats) -> tuple[Floats, float] | None:
    """The negated mean and the spread of the one tight cluster of log ratios, if there is one."""
    profiles = profiles[:: -(-len(profiles) // _INVARIANT_SAMPLE) or 1]
    least = max(10, int(_INVARIANT_FRACTION * len(profiles)))
    ratios = np.log(profiles[(profiles > 0).all(axis=1)])
    ratios -= ratios.mean(axis=1, keepdims=True)
    members = _tight_cluster(ratios, least)
    # Markers of one fold change cluster too, but those of another type would then form a second cluster.
    if not members.any() or _tight_cluster(ratios[~members], least).sum() > 0.7 * members.sum():
        return None
    return -ratios[members].mean(axis=0), float(ratios[members].std(axis=0).mean())


def _tight_cluster(points: Floats, least: int) -> Bools:
    """The points about the densest one, if tripling their radius adds few; otherwise none."""
    if len(points) < least:
        return np.zeros(len(points), dtype=bool)
    distances = cdist(points, points) / np.sqrt(points.shape[1])
    nearest = distances[np.partition(distances, least - 1, axis=1)[:, least - 1].argmin()] + 1e-3
    radii = np.sort(nearest)[least - 1 :]
    inside, around = (np.count_nonzero(nearest <= factor * radii[:, None], axis=1) for factor in (1, 3))
    return nearest <= radii[(around <= 1.5 * inside) & (radii < _INVARIANT_RADIUS)].max(initial=0)
