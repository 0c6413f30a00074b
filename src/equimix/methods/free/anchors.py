"""Our equilibration rule: how much RNA a cell of each type holds, read from a fit to samples of equal totals.

Bulk data do not determine this. Three assumptions each would, and each fails somewhere: that most genes are equal
per cell; that cells hold equal amounts of RNA; that types are equally common on average. The rule is the posterior
mean of a model in which each holds to an unknown degree, so that those that agree outvote the one that does not.
Only where many well-expressed genes have one and the same ratio between the types do the genes decide alone.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..._utils.matrix import closure
from ..._utils.types import Bools, Floats
from .rounds import ceg_scores

_FAINTEST_SHARE = 0.3
_CEG_SHARE = 0.2
# How far each assumption is off, as a standard deviation of logarithms between types: log-normal (median, spread).
_GENE_ERROR = (0.25, 0.4)
_SIZE_SPREAD = (0.7, 0.6)
_ABUNDANCE_SPREAD = (1.0, 0.4)
# The prior chance of a designed cohort, whose types differ in mean share by sampling alone.
_BALANCED_CHANCE = 0.15
# Genes in lockstep: this share of the well-expressed ones at least, within this root mean square log ratio.
_LOCKSTEP_SHARE, _LOCKSTEP_RADIUS = 0.1, 0.15
_LOCKSTEP_SAMPLE = 400


@dataclass(frozen=True, eq=False)
class Anchors:
    """Cell shares are ``closure(proportions / sizes)``, and profiles per cell ``profiles * sizes``."""

    #: RNA per cell of each type, with a geometric mean of 1.
    sizes: Floats
    #: The expressed genes that are most nearly equal per cell.
    ceg: Bools
    #: Each gene's cosine to equal expression per cell.
    score: Floats
    #: The posterior of the log sizes, a mixture of normals: chances, means and standard deviations.
    posterior: tuple[Floats, Floats, Floats]

    def rescale_draws(self, draws: Floats, rng: np.random.Generator) -> Floats:
        """Turn draws x samples x types of RNA shares into cell shares, each with sizes of its own."""
        chances, means, spreads = self.posterior
        picks = rng.choice(len(chances), len(draws), p=chances)
        log_sizes = means[picks] + spreads[picks, None] * rng.standard_normal(means[picks].shape)
        return closure(draws / np.exp(log_sizes)[:, None, :])


def find_anchors(proportions: Floats, profiles: Floats) -> Anchors:
    """Estimate the sizes from samples x types proportions and genes x types profiles."""
    profiles = np.maximum(np.nan_to_num(profiles), 0)
    shares = closure(np.maximum(proportions, 0))
    totals = profiles.sum(axis=0)
    # A back end can leave a type empty. Nothing is known of its size, and it must not spoil the others'.
    present = (totals > 0) & (shares.sum(axis=0) > 0)
    chances: Floats = np.ones(1)
    spreads: Floats = np.zeros(1)
    means = np.zeros((1, len(totals)))
    if present.sum() > 1:
        chances, found, spreads = _lockstep(profiles[:, present]) or _posterior(
            shares[:, present], profiles[:, present]
        )
        means = np.zeros((len(chances), len(totals)))
        means[:, present] = found
    sizes = np.exp(chances @ means)
    per_cell = profiles * sizes
    score = ceg_scores(per_cell)
    ceg = _expressed(per_cell.mean(axis=1))
    if ceg.any():
        ceg &= score >= np.quantile(score[ceg], 1 - _CEG_SHARE)
    return Anchors(sizes, ceg, score, (chances, means, spreads))


def gene_levels(profiles: Floats, mean_shares: Floats) -> Floats:
    """Each profile's typical log level: the mean of its median ratio to the bulk and of its upper quantiles.

    The median ratio is misled when many genes lean one way, as between lymphoid and myeloid cells. The quantiles
    ignore which genes are high, and are misled instead by profiles of different shapes.
    """
    # Sparse profiles have a median of zero; the floor leaves them to be judged by their totals.
    floor = 0.01 * profiles.mean(axis=0)
    ranked = np.sort(profiles[profiles.any(axis=1)], axis=0)
    upper = np.log(ranked[int(0.6 * len(ranked)) : int(np.ceil(0.95 * len(ranked)))] + floor).mean(axis=0)
    expressed = profiles[_expressed(profiles @ mean_shares)]
    levels = profiles.sum(axis=0)
    for _ in range(4):
        ratios = expressed / (expressed @ (mean_shares / levels))[:, None]
        levels = np.maximum(np.median(ratios, axis=0), 0.1 * ratios.mean(axis=0) + np.finfo(float).eps)
    return (upper + np.log(levels)) / 2


def _expressed(level: Floats) -> Bools:
    """Genes at the detection limit look equal in every type, and are no evidence."""
    if not level.any():
        return level > 0
    above = level > np.quantile(level[level > 0], _FAINTEST_SHARE) * (1 + 1e-9)
    return above if above.any() else level > 0


def _lockstep(profiles: Floats) -> tuple[Floats, Floats, Floats] | None:
    """The posterior if one tight cluster of log ratios stands out, as genes truly equal per cell would make."""
    level = closure(profiles, axis=0).mean(axis=1)
    bright = np.argsort(-level, kind="stable")[: np.count_nonzero(level) // 2]
    bright = bright[:: -(-len(bright) // _LOCKSTEP_SAMPLE) or 1]
    least = max(10, int(_LOCKSTEP_SHARE * len(bright)))
    ratios = np.log(profiles[bright][(profiles[bright] > 0).all(axis=1)])
    ratios -= ratios.mean(axis=1, keepdims=True)
    members = _tight_cluster(ratios, least)
    # Markers of one fold change cluster too, but those of another type would then rival them.
    if not members.any() or _tight_cluster(ratios[~members], least).sum() > 0.7 * members.sum():
        return None
    return np.ones(1), -ratios[members].mean(axis=0, keepdims=True), np.array([ratios[members].std(axis=0).mean()])


def _tight_cluster(points: Floats, least: int) -> Bools:
    """The points about the densest one, if tripling their radius adds few; otherwise none."""
    if len(points) < least:
        return np.zeros(len(points), dtype=bool)
    distances = cdist(points, points) / np.sqrt(points.shape[1])
    nearest = distances[np.partition(distances, least - 1, axis=1)[:, least - 1].argmin()] + 1e-3
    radii = np.sort(nearest)[least - 1 :]
    inside, around = (np.count_nonzero(nearest <= factor * radii[:, None], axis=1) for factor in (1, 3))
    return nearest <= radii[(around <= 1.5 * inside) & (radii < _LOCKSTEP_RADIUS)].max(initial=0)


def _posterior(shares: Floats, profiles: Floats) -> tuple[Floats, Floats, Floats]:
    n_samples, n_types = shares.shape
    balancing = np.zeros(n_types)
    for _ in range(10):
        balanced = closure(shares / np.exp(balancing))
        balancing += np.log(n_types * balanced.mean(axis=0))
    sampling = n_types**3 * balanced.var(axis=0).mean() / (n_types - 1) / n_samples + 1e-4
    estimates = np.array([-gene_levels(profiles, shares.mean(axis=0)), -np.log(profiles.sum(axis=0)), balancing])
    estimates -= estimates.mean(axis=1, keepdims=True)

    grid = np.linspace(-2, 2, 9)
    bell = closure(np.exp(-0.5 * grid**2))
    genes, sizes, abundance = (
        (median * np.exp(spread * grid)) ** 2 for median, spread in (_GENE_ERROR, _SIZE_SPREAD, _ABUNDANCE_SPREAD)
    )
    variances = np.meshgrid(genes, sizes, np.append(0, abundance) + sampling, indexing="ij")
    prior = np.einsum("i,j,k", bell, bell, np.append(_BALANCED_CHANCE, (1 - _BALANCED_CHANCE) * bell)).ravel()
    precisions = 1 / np.stack(variances, axis=-1).reshape(-1, 3)
    total = precisions.sum(axis=1)
    means = precisions @ estimates / total[:, None]
    misfit = (precisions * ((estimates - means[:, None]) ** 2).sum(axis=2)).sum(axis=1)
    evidence = (n_types - 1) / 2 * np.log(precisions.prod(axis=1) / total) - misfit / 2
    evidence += _evenness_evidence(balanced, variances[2].ravel() - sampling)
    return closure(prior * np.exp(evidence - evidence.max())), means, 1 / np.sqrt(total)


def _evenness_evidence(balanced: Floats, abundance_variances: Floats) -> Floats:
    """Log likelihood of the types' relative variation, which differs if some are rarer, whatever their sizes."""
    n_samples, n_types = balanced.shape
    logs = np.log(balanced.var(axis=0) + 1e-6)
    # Shares sum to 1, which evens out their variances: wholly so for two types.
    variances = 3 / n_samples + 0.02 + ((n_types - 2) / (n_types - 1)) ** 2 * abundance_variances
    return -(n_types - 1) / 2 * np.log(variances) - n_types * logs.var() / variances / 2
