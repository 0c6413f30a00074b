"""Keep technical replicates and outlier samples from shaping the fit: each would get a component of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from ...._stats.outliers import are_outliers
from ...._utils.matrix import closure, evenly_spaced, indicator
from ...._utils.types import Bools, Floats, Ints
from ....solvers import solve
from ..base import FreeFit, FreeProblem
from ..selection import moments, top
from .constants import PREPARATION


@dataclass(frozen=True, eq=False)
class DistinctSamples:
    """Each sample's group of technical replicates, or -1 for an outlier.

    Both are told from samples of like or of extreme composition by this: the others do not vary in that direction.
    """

    groups: Ints

    @classmethod
    def of(cls, problem: FreeProblem) -> DistinctSamples:
        groups = np.arange(len(problem.x))
        if not problem.n_types < len(groups) <= PREPARATION.most_compared or problem.x.shape[1] < 2 * min(
            len(groups), PREPARATION.most_predictors
        ):
            return cls(groups)
        points = _points(problem)
        gram = points @ points.T / points.shape[1]
        own = ~_are_outliers(gram, np.median(np.abs(points), axis=1))
        groups[~own], groups[own] = -1, _replicates(gram[np.ix_(own, own)], points.shape[1])
        return cls(groups if groups.max() >= problem.n_types else np.arange(len(groups)))

    @property
    def are_all(self) -> bool:
        return np.array_equal(self.groups, np.arange(len(self.groups)))

    def with_outliers(self) -> DistinctSamples:
        """With a group of its own for each outlier."""
        is_outlier = self.groups < 0
        return DistinctSamples(np.where(is_outlier, self.groups.max() + is_outlier.cumsum(), self.groups))

    def merge(self, x: Floats) -> Floats:
        """The mean of each group, without its missing values."""
        if self.are_all:
            return x
        members = indicator(self.groups, self.groups.max() + 1)
        with np.errstate(invalid="ignore"):
            return members @ np.nan_to_num(x) / (members @ (x == x).astype(np.float64))

    def spread(self, fit: FreeFit, problem: FreeProblem) -> FreeFit:
        """Give replicates their group's proportions, and outliers the nearest mixture, with uniform draws."""
        if self.are_all:
            return fit
        assert fit.profiles is not None
        proportions, draws = fit.proportions[self.groups], None if fit.draws is None else fit.draws[:, self.groups]
        level = fit.profiles @ proportions.mean(axis=0)
        for row in np.flatnonzero(self.groups < 0):
            values, present = problem.x[row], fit.proportions.any(axis=0)
            weighted = fit.profiles.T * (values == values) / (level + level.mean())
            found = solve(weighted @ fit.profiles, (weighted @ np.nan_to_num(values))[None])[0]
            proportions[row] = closure(present * (found + 1e-12))
            if draws is not None:
                draws[:, row] = closure(present * problem.rng.exponential(size=draws[:, row].shape))
        return replace(fit, proportions=proportions, draws=draws)


def _points(problem: FreeProblem) -> Floats:
    """The samples about their median: roots of highly expressed genes' ratios, or the most variable probes."""
    x = problem.x
    if problem.assay.is_bounded:
        values = x[:, top(moments(x)[1], PREPARATION.n_distance_genes)]
        return 2 * np.nan_to_num(values - moments(values)[0])
    totals = x.sum(axis=1, keepdims=True)
    values = x[:, top((1 / totals[:, 0]) @ x, PREPARATION.n_distance_genes)] / totals
    values = np.sqrt(
        values / (np.median(values, axis=0) + PREPARATION.distance_pseudocount * values.mean(axis=0) + 1e-300)
    )
    return values - np.median(values, axis=0)


def _explained(gram: Floats, directions: Floats, by: Bools) -> float:
    """The part of these combinations of samples that lies in the span of some other samples' differences."""
    others = np.flatnonzero(by)
    others = others[np.argsort(gram[others, others])][evenly_spaced(len(others), PREPARATION.most_predictors)]
    centring = np.eye(len(others)) - 1 / len(others)
    products = directions @ gram[:, others] @ centring
    inverse = np.linalg.pinv(centring @ gram[np.ix_(others, others)] @ centring, rtol=1e-9, hermitian=True)
    return float(np.sum(products @ inverse * products) / (np.sum(directions @ gram * directions) + 1e-9 * gram.max()))


def _are_outliers(gram: Floats, distances: Floats) -> Bools:
    far = are_outliers(distances, factor=PREPARATION.outlier_factor, least=PREPARATION.outlier_distance)
    outliers = far.copy()
    for row in np.flatnonzero(far):
        outliers[row] = _explained(gram, np.eye(1, len(gram), int(row)), ~far) < PREPARATION.most_explained
    return outliers


def _replicates(gram: Floats, n_genes: int) -> Ints:
    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram + 1e-9 * gram.max() + 1e-300
    nearest = np.sort(distances, axis=1)[:, 1 : min(PREPARATION.most_replicates + 1, len(gram) // 2 + 1)]
    if nearest.shape[1] < 2:
        return np.arange(len(gram))
    radius = np.where(nearest[:, 1:] > PREPARATION.replicate_ratio * nearest[:, :-1], nearest[:, :-1], 0).max(axis=1)
    groups = connected_components(distances <= np.minimum(radius[:, None], radius), directed=False)[1]
    most = min(
        PREPARATION.replicate_explained * min(len(gram), PREPARATION.most_predictors) / n_genes,
        PREPARATION.most_explained,
    )
    for group in np.flatnonzero(np.bincount(groups) > 1):
        rows = np.flatnonzero(inside := groups == group)
        if _explained(gram, (np.arange(len(gram)) == rows[:, None]) - inside / len(rows), ~inside) > most:
            groups[rows] = len(gram) + rows
    return np.unique(groups, return_inverse=True)[1]
