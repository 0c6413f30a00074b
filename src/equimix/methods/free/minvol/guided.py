"""Shares and profiles from lists of markers, for cohorts that vary in more than their composition.

A pure marker over its mean is its type's share over its mean share. So the markers' weighted mean gives each type's
course through the samples, and how much of all other genes follows that course gives its mean share.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._utils.matrix import closure, evenly_spaced, row_blocks
from ...._utils.types import Bools, Floats, Ints
from ....solvers import solve
from ..base import FreeFit, FreeProblem
from ..selection import top
from .cloud import Genes

_N_SCALING_GENES = 2000
# Markers that other types express too are flatter. This quantile of their slopes measures that: a pure marker has about
# its square, but the quantile is also raised by noise, so the course itself is stretched only by its root.
_PURE_QUANTILE = 0.8
# A type's mean share rises with the level of its fainter markers to this power.
_LEVEL_POWER, _LEVEL_QUANTILE = 0.3, 0.1
# Brighter markers count more, to this power.
_BRIGHTNESS_POWER = 0.15
_RIDGE = 0.02
# A marker has held if it correlates this well with the others of its list.
_LEAST_CORRELATION = 0.3
# The error of a log mean share, and that of a log course beside its own standard deviation, measured on cohorts.
_MEAN_ERROR, _COURSE_ERROR = 0.75, 0.8


@dataclass(frozen=True, eq=False)
class Cohort:
    """Samples scaled so that the median bright gene is constant, which one abundant transcript cannot upset."""

    x: Floats
    sizes: Floats
    #: Each gene's mean after scaling.
    means: Floats

    @classmethod
    def of(cls, x: Floats) -> Cohort:
        totals = x.sum(axis=1)
        means = (1 / totals) @ x / len(x)
        bright = top(means, int(np.count_nonzero(means) + 1) // 2)
        bright = bright[evenly_spaced(len(bright), _N_SCALING_GENES)]
        sizes = np.maximum(np.median(x[:, bright] / means[bright], axis=1), 0.1 * totals)
        return cls(x, sizes, (1 / sizes) @ x / len(x))

    def ratios(self, columns: Ints | slice, rows: Ints | slice = slice(None)) -> Floats:
        """Samples x these genes, each over its mean."""
        values = self.x[:, columns][rows] / self.sizes[rows, None]
        return values / np.maximum(self.means[columns], 1e-300)


@dataclass(frozen=True, eq=False)
class Course:
    """One list of markers through the samples."""

    genes: Ints
    #: The weighted mean of their ratios.
    amounts: Floats
    #: How much more the purer markers vary than that.
    stretch: float
    held: Bools

    @classmethod
    def of(cls, cohort: Cohort, genes: Ints, say: Floats | float = 1) -> Course:
        """Weigh each marker by how little it strays from the others.

        Its slope is not fitted: a list's most variable and most correlated genes tend to follow donors or a stimulus.
        """
        changes = cohort.ratios(genes) - 1
        course, prior = np.median(changes, axis=1), say * cohort.means[genes] ** _BRIGHTNESS_POWER
        for _ in range(4):
            strays = (changes - course[:, None]).var(axis=0)
            weights = closure(prior / (strays + 2 * np.median(strays) + 1e-12))
            course = changes @ weights
        others = course[:, None] - changes * weights * (len(genes) > 1)
        spreads = np.linalg.norm(others, axis=0) * np.linalg.norm(changes, axis=0)
        held = np.vecdot(others.T, changes.T) > _LEAST_CORRELATION * spreads
        slopes = course @ changes / (course @ course + 1e-12)
        return cls(genes, 1 + course, max(float(np.quantile(slopes, _PURE_QUANTILE)), 1), held)


def marker_courses(cohort: Cohort, lists: list[Ints]) -> list[Course]:
    """Each list's course. A gene that several lists have follows their mixture, and has less say in each."""
    n_lists = np.bincount(np.concatenate([np.zeros(0, np.intp), *lists]))
    return [Course.of(cohort, genes, 1 / n_lists[genes] ** 2) for genes in lists]


def held_markers(problem: FreeProblem) -> list[Ints]:
    """Those of each type's markers that vary with the others."""
    assert problem.markers is not None
    lists = [genes for genes in problem.markers if len(genes)]
    courses = iter(marker_courses(Cohort.of(problem.x), lists))
    return [genes[next(courses).held] if len(genes) else genes for genes in problem.markers]


def fit_courses(problem: FreeProblem, cohort: Cohort, genes: Genes, courses: list[Course]) -> FreeFit:
    """One type for each course."""
    amounts = np.column_stack([np.maximum(1 + (one.amounts - 1) * one.stretch**0.5, 0.02) for one in courses])
    amounts /= amounts.mean(axis=0)
    cells = closure(amounts * _mean_shares(cohort, genes, courses))
    profiles = _profiles(cohort, cells, courses)
    totals = profiles.sum(axis=0)
    shares, draws = closure(cells * totals), None
    if problem.n_draws:
        spread = np.hypot(_MEAN_ERROR, _COURSE_ERROR * np.log(amounts).std(axis=0))
        draws = closure(shares * problem.rng.lognormal(0, spread, (problem.n_draws, 1, len(courses))))
    return FreeFit(shares, profiles / totals * problem.x.sum(axis=1).mean(), draws)


def _mean_shares(cohort: Cohort, genes: Genes, courses: list[Course]) -> Floats:
    """The part of the average gene that follows each course. No sum is imposed: a flat course would take it all."""
    changes = np.column_stack([one.amounts - 1 for one in courses])
    spreads = changes.std(axis=0) + 1e-6
    units = changes / spreads
    scaled = units * (cohort.x.sum(axis=1) / cohort.sizes)[:, None]
    products = genes.ratios.T @ scaled * (genes.means / cohort.means[genes.columns])[:, None] / len(units)
    parts = solve(units.T @ units / len(units) + _RIDGE * np.eye(len(courses)), products).mean(axis=0) / spreads
    levels = np.array([np.quantile(cohort.means[one.genes], _LEVEL_QUANTILE) for one in courses])
    return closure((parts + 0.005) / np.array([one.stretch for one in courses]) ** 2 * levels**_LEVEL_POWER)


def _profiles(cohort: Cohort, shares: Floats, courses: list[Course]) -> Floats:
    """Genes x types. As far as a gene is noisy, it is taken to be equal in all types, or a marker to be its own."""
    (n_samples, n_types), means = shares.shape, shares.mean(axis=0)
    amounts, prior = shares / means, np.tile(means, (len(cohort.means), 1))
    for number, one in enumerate(courses):
        prior[one.genes[one.held]] = 0.2 * means + 0.8 * np.eye(n_types)[number]
    gram, precisions = amounts.T @ amounts, 10 / (means * (1 - means) + 0.05)
    basis, parts = np.linalg.qr(amounts)[0], np.empty_like(prior)
    for block in row_blocks(len(prior), n_samples + n_types**2):
        ratios = cohort.ratios(block)
        left = np.vecdot(ratios.T, ratios.T) - ((basis.T @ ratios) ** 2).sum(axis=0)
        noise = (np.maximum(left, 0) + ratios.var(axis=0) + 1e-9)[:, None] / (n_samples - n_types + 1)
        pull = noise * precisions
        parts[block] = solve(gram + pull[:, :, None] * np.eye(n_types), ratios.T @ amounts + pull * prior[block])
    return parts * cohort.means[:, None] / means
