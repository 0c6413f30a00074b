"""Size factors, marker scores and profiles of the marker model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter

from ...._stats.moderation import moderate
from ...._utils.matrix import closure, evenly_spaced, row_blocks
from ...._utils.types import Bools, Floats, Ints
from ....solvers import solve
from ..base import FreeProblem
from ..selection import top
from .constants import MARKERS


def running_median(values: Floats) -> Floats:
    """The trend of values that are ordered by their genes' levels."""
    return median_filter(values, max(len(values) // MARKERS.trend_windows, 5), mode="reflect")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Samples with size factors by the median of ratios, which one abundant transcript cannot upset."""

    x: Floats
    sizes: Floats
    #: Each gene's mean after scaling.
    means: Floats

    @classmethod
    def of(cls, x: Floats) -> Cohort:
        totals = x.sum(axis=1)
        means = (1 / totals) @ x / len(x)
        high = top(means, int(np.count_nonzero(means) + 1) // 2)
        high = high[evenly_spaced(len(high), MARKERS.n_scaling_genes)]
        sizes = np.maximum(np.median(x[:, high] / means[high], axis=1), MARKERS.least_size * totals)
        return cls(x, sizes, (1 / sizes) @ x / len(x))

    def spread_over_levels(self, columns: Ints) -> Ints:
        """Enough of these genes, by rising level."""
        return columns[np.argsort(self.means[columns], kind="stable")][evenly_spaced(len(columns), MARKERS.n_genes)]

    @cached_property
    def _trend(self) -> tuple[Floats, Floats]:
        genes = self.spread_over_levels(np.flatnonzero(self.means))
        return self.means[genes], running_median(self.ratios(genes).var(axis=0)) + 1e-12

    def trend(self, columns: Ints) -> Floats:
        """The usual variance of the ratios of genes at these genes' levels."""
        return np.interp(self.means[columns], *self._trend)

    def ratios(self, columns: Ints | slice, rows: Ints | slice = slice(None)) -> Floats:
        """Samples x these genes, each over its mean."""
        values = self.x[:, columns][rows] / self.sizes[rows, None]
        return values / np.maximum(self.means[columns], 1e-300)


@dataclass(frozen=True, eq=False)
class Score:
    """A marker score: one list of markers through the samples."""

    genes: Ints
    #: The weighted mean of their ratios.
    amounts: Floats
    #: The mean square of their slopes on it. Markers that other types express too are flatter than the rest, so this is
    #: how much more the type varies than its score.
    attenuation: float
    held: Bools

    @classmethod
    def of(cls, cohort: Cohort, genes: Ints, weight: Floats | float = 1) -> Score:
        """Weighted least squares, with each marker's residual variance moderated towards the mean-variance trend.

        Its slope is not fitted: a list's most variable and most correlated genes tend to follow donors or a stimulus.
        """
        changes, trend = cohort.ratios(genes) - 1, cohort.trend(genes)
        score = np.median(changes, axis=1)
        for _ in range(MARKERS.n_iterations):
            own = (changes - score[:, None]).var(axis=0) + 1e-12
            variances = moderate(own, 1 - MARKERS.moderation, trend * np.median(own / trend), MARKERS.moderation)
            weights = closure(weight / variances)
            score = changes @ weights
        others = score[:, None] - changes * weights * (len(genes) > 1)
        spreads = np.linalg.norm(others, axis=0) * np.linalg.norm(changes, axis=0)
        held = np.vecdot(others.T, changes.T) > MARKERS.least_correlation * spreads
        slopes = score @ changes / (score @ score + 1e-12)
        return cls(genes, 1 + score, max(float(np.mean(slopes**2)), 1), held)


def marker_scores(cohort: Cohort, lists: list[Ints]) -> list[Score]:
    """Each list's score. A gene that several lists have follows their mixture, and has less weight in each."""
    n_lists = np.bincount(np.concatenate([np.zeros(0, np.intp), *lists]))
    return [Score.of(cohort, genes, 1 / n_lists[genes] ** 2) for genes in lists]


def held_markers(problem: FreeProblem) -> list[Ints]:
    """Those of each type's markers that vary with the others."""
    assert problem.markers is not None
    lists = [genes for genes in problem.markers if len(genes)]
    scores = iter(marker_scores(Cohort.of(problem.x), lists))
    return [genes[next(scores).held] if len(genes) else genes for genes in problem.markers]


def ridge_profiles(cohort: Cohort, proportions: Floats, scores: list[Score]) -> Floats:
    """Genes x types. As far as a gene is noisy, it is taken to be equal in all types, or a marker to be its own."""
    (n_samples, n_types), means = proportions.shape, proportions.mean(axis=0)
    amounts, prior = proportions / means, np.tile(means, (len(cohort.means), 1))
    for number, one in enumerate(scores):
        prior[one.genes[one.held | (n_samples < MARKERS.least_samples)]] = (
            1 - MARKERS.prior_purity
        ) * means + MARKERS.prior_purity * np.eye(n_types)[number]
    gram, precisions = amounts.T @ amounts, MARKERS.prior_precision / (means * (1 - means) + MARKERS.prior_offset)
    basis, parts = np.linalg.qr(amounts)[0], np.empty_like(prior)
    for block in row_blocks(len(prior), n_samples + n_types**2):
        ratios = cohort.ratios(block)
        left = np.vecdot(ratios.T, ratios.T) - ((basis.T @ ratios) ** 2).sum(axis=0)
        noise = (np.maximum(left, 0) + ratios.var(axis=0) + 1e-6)[:, None] / (max(n_samples - n_types, 0) + 1)
        penalty = noise * precisions
        parts[block] = solve(gram + penalty[:, :, None] * np.eye(n_types), ratios.T @ amounts + penalty * prior[block])
    return parts * cohort.means[:, None] / means
