"""Proportions and profiles from the corners of the genes' simplex, for samples that mixing alone explains."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...._utils.matrix import closure, evenly_spaced
from ...._utils.messages import warn
from ...._utils.types import Floats, Ints
from ....solvers import least_squares, solve
from ..base import FreeFit, FreeProblem
from .constants import MARKERS, PREPARATION, SIMPLEX
from .facets import facet_errors, fit_facets, near_corners, outermost, without_selection_bias
from .rank import excess
from .subspace import Genes, Subspace, locate


@dataclass(frozen=True, eq=False)
class Corners:
    """A simplex, and the types made of its corners: one each, unless the data hold fewer corners."""

    genes: Genes
    subspace: Subspace
    facets: Floats
    #: Facets x corners: standard errors.
    errors: Floats
    #: Samples x corners, genes x corners, and the factors that turn amounts into those proportions.
    proportions: Floats
    profiles: Floats
    scales: Floats
    #: The corner of each type.
    of_type: Ints

    @classmethod
    def find(cls, problem: FreeProblem, genes: Genes, subspace: Subspace) -> Corners:
        facets, errors = _fit_simplex(genes, subspace, problem.known_profiles)
        amounts = _amounts(subspace.axes, facets)
        profiles, scales = _profiles(problem, amounts)
        proportions = closure(amounts * scales)
        # Types that the data cannot separate most likely hide in the largest corners, which are divided equally.
        means, of_type = proportions.mean(axis=0), np.arange(len(facets))
        while len(of_type) < problem.n_types:
            of_type = np.append(of_type, np.argmax(means / np.bincount(of_type)))
        return cls(genes, subspace, facets, errors, proportions, profiles, scales, of_type)

    def named_by(self, markers: list[Ints] | None) -> Corners | None:
        """With the markers' types first, if each list has a corner of its own that gives most of its expression."""
        if markers is None:
            return self
        parts = closure(self.profiles * self.proportions.mean(axis=0))
        fractions = np.array([np.median(parts[genes], axis=0) for genes in markers])
        best = (fractions / self.proportions.mean(axis=0)).argmax(axis=1)
        if len(set(best)) < len(best) or fractions[np.arange(len(best)), best].min() < SIMPLEX.least_marker_fraction:
            return None
        firsts = np.unique(self.of_type, return_index=True)[1]
        return replace(self, of_type=np.append(best, np.delete(self.of_type, firsts[best])))

    @property
    def are_exclusive(self) -> bool:
        """Whether the corners occur in some samples each, as donors do, rather than in all."""
        is_lacking = self.proportions < PREPARATION.lacking * self.proportions.mean(axis=0)
        return bool(is_lacking.mean() > PREPARATION.lacking)

    @property
    def look_like_types(self) -> bool:
        """Whether the corners occur together, and the genes' loadings on them are skewed, as markers make them."""
        if self.are_exclusive:
            return False
        amounts = self.proportions / (self.proportions.mean(axis=0) + 1e-12)
        rows = np.argsort(amounts[:, 0])[evenly_spaced(len(amounts), MARKERS.most_samples)]
        logs, scores = (np.log(values[rows] + MARKERS.pseudocount) for values in (self.genes.ratios, amounts))
        loadings = np.linalg.pinv(scores - scores.mean(axis=0), rtol=0.01) @ logs / (logs.std(axis=0) + 1e-6)
        loadings -= loadings.mean(axis=1, keepdims=True)
        return bool(np.mean((loadings / (loadings.std(axis=1, keepdims=True) + 1e-12)) ** 3) > SIMPLEX.least_skewness)

    def as_fit(self, problem: FreeProblem) -> FreeFit:
        membership = closure(np.eye(len(self.facets))[:, self.of_type])
        draws = _draw_proportions(self, membership, problem) if problem.n_draws else None
        n_samples, size = self.proportions.shape
        if n_samples == size:
            warn("With as many cell types as samples, noise cannot be told from a cell type. Add samples if you can.")
        return FreeFit(self.proportions @ membership, self.profiles[:, self.of_type], draws, {"corner": self.of_type})


def _fit_simplex(genes: Genes, subspace: Subspace, known: Floats | None) -> tuple[Floats, Floats]:
    size = subspace.size
    if size == 1:
        return subspace.axes.mean(axis=0, keepdims=True), np.zeros((1, 1))
    spread = np.sqrt(subspace.variances)
    chosen, bias = near_corners(subspace.positions, spread, outermost(subspace.positions, spread))
    points, covariances = locate(genes, subspace, chosen)
    if len(subspace.axes) > size:  # else the noise is only assumed
        points = without_selection_bias(points, covariances, bias)
        points /= np.maximum(points @ subspace.axes.mean(axis=0), SIMPLEX.least_level)[:, None]
    is_bounded = genes.assay.is_bounded
    spike = SIMPLEX.spike_of_probes if is_bounded else SIMPLEX.spike_of_genes
    impurity = SIMPLEX.impurity_of_probes if is_bounded else SIMPLEX.impurity_of_genes
    improve = partial(fit_facets, points, covariances, spike=spike)
    facets = improve(outermost(points, np.sqrt(np.einsum("gii->g", covariances) / size)))
    if known is not None:
        facets = improve(_pin_facets(facets, subspace, genes.ratios_of(known)), n_fixed=known.shape[1])
    return facets, facet_errors(points, covariances, facets, impurity)


def _pin_facets(facets: Floats, subspace: Subspace, known: Floats) -> Floats:
    """Put first, in place of the likest ones, the facets that give the genes their known coordinates."""
    n_known = known.shape[1]
    usable = np.isfinite(known).all(axis=1)
    positions, known, variances = subspace.positions[usable], known[usable], subspace.variances[usable]
    weights = 1 / (variances + SIMPLEX.platform_variance)
    # Noise in the positions would flatten a plain regression.
    gram = (positions.T * weights) @ positions - weights @ variances * np.eye(len(facets))
    pinned = np.linalg.solve(gram, (positions.T * weights) @ known).T
    likeness = np.corrcoef(pinned @ positions.T, facets @ positions.T)[:n_known, n_known:]
    replaced = linear_sum_assignment(np.nan_to_num(likeness), maximize=True)[1]
    centre = positions.mean(axis=0)
    pinned *= (facets[replaced] @ centre / (pinned @ centre))[:, None]
    others = np.delete(facets, replaced, axis=0)
    return np.vstack([pinned, others + (facets[replaced] - pinned).sum(axis=0) / max(1, len(others))])


def _amounts(axes: Floats, facets: Floats) -> Floats:
    """Samples x types: each type's proportion over its mean proportion."""
    return np.maximum(axes @ np.linalg.inv(facets), 0)


def _profiles(problem: FreeProblem, amounts: Floats) -> tuple[Floats, Floats]:
    """Genes x types profiles, and the factors that turn the amounts into proportions."""
    x = problem.x
    if not problem.assay.has_library_size:
        scales = np.maximum(least_squares(amounts, np.ones((1, len(x))))[0], 1e-3)
        profiles = least_squares(closure(amounts * scales), x.T, "box")
    else:
        totals = x.sum(axis=1) / x.sum(axis=1).mean()
        profiles = solve(amounts.T @ amounts, x.T @ (amounts / totals[:, None]))
        scales = np.maximum(closure(profiles.sum(axis=0)), 1e-9)
        profiles /= scales
    if problem.known_profiles is not None:
        for fitted, known in zip(profiles.T, problem.known_profiles.T, strict=False):
            given = ~np.isnan(known)
            factor = problem.assay.totals(fitted[given]) / problem.assay.totals(known[given])
            fitted[given] = factor * known[given]
    return profiles, scales


def _draw_proportions(solution: Corners, membership: Floats, problem: FreeProblem) -> Floats:
    """Perturb the facets and the samples by their standard errors, and divide shared corners at random."""
    genes, subspace, rng = solution.genes, solution.subspace, problem.rng
    n_samples, size = subspace.axes.shape
    strengths = np.maximum(subspace.spectrum[:size], subspace.noise)
    independent = subspace.noise / strengths * (1 + subspace.noise / strengths) / genes.n_independent
    # Donor and batch effects do not average out over genes.
    structured = excess(genes, subspace) / strengths / n_samples
    corners = np.linalg.inv(solution.facets)
    spread = np.sqrt((independent + structured) @ corners**2) / subspace.sample_weights[:, None]
    # All samples get the same random numbers: each one's interval is the same for it, and free of their order.
    amounts = subspace.axes @ corners + spread * rng.standard_normal((problem.n_draws, 1, size))
    shifts = solution.errors * rng.standard_normal((problem.n_draws, size, size))
    changes = np.eye(size) * (1 - shifts.sum(axis=1, keepdims=True)) + shifts
    parts = closure(membership * rng.exponential(size=(problem.n_draws, *membership.shape)))
    # The scales are the barycentric coordinates of the samples' totals, and move with the facets.
    scales = np.maximum(changes @ solution.scales, SIMPLEX.least_drawn_scale * solution.scales)
    return closure(_amounts(amounts, changes) * scales[:, None, :]) @ parts
