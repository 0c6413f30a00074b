"""One round of the IECP loop: a fit to rescaled samples, and how good it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ..._utils.matrix import closure, row_blocks
from ..._utils.messages import InputError, Parameter, listing
from ..._utils.metrics import row_correlation
from ..._utils.modality import assay_of
from ..._utils.parallel import thread_map
from ..._utils.types import Bools, Floats, Ints, Modality
from ...solvers import least_squares
from .base import FreeFit, FreeMethod, FreeProblem

Selector: TypeAlias = Callable[[Floats], Ints | None]


@dataclass(frozen=True, eq=False)
class Quality:
    """How well each sample is reconstructed. The sums of squares are on the samples' scale before equilibration."""

    residual_squares: Floats
    squares: Floats
    #: The correlation of the sample with its reconstruction; for expression, of their square roots.
    fit: Floats


@dataclass(frozen=True, eq=False)
class Round:
    """``x / scale[:, None]`` is about ``proportions @ profiles.T``."""

    scale: Floats
    #: As the back end gave them: rows need not sum to 1.
    proportions: Floats
    #: All genes x types.
    profiles: Floats
    quality: Quality
    fit: FreeFit
    #: The genes that set ``scale``; ``None`` before equilibration.
    anchors: Bools | None = None

    @cached_property
    def score(self) -> Floats:
        return ceg_scores(self.profiles)

    @property
    def error(self) -> float:
        """The norm of the residuals over that of the rescaled samples."""
        weights = self.scale**-2
        return float(np.sqrt(self.quality.residual_squares @ weights / (self.quality.squares @ weights)))

    @cached_property
    def totals(self) -> Floats:
        """Each profile's total over the mean total: the RNA in a unit of its type. An empty type has 1."""
        totals = self.profiles.sum(axis=0)
        return np.where(totals > 0, totals / totals.mean(), 1)

    def reweighted(self, weights: Floats) -> Round:
        """The same reconstruction, with each type's amount multiplied by a weight and rows summing to 1."""
        amounts = self.proportions * weights
        scale = self.scale * amounts.sum(axis=1)
        profiles = self.profiles * (scale.mean() / weights)
        return replace(self, scale=scale / scale.mean(), proportions=closure(amounts), profiles=profiles)


def ceg_scores(profiles: Floats) -> Floats:
    """Each gene's cosine to equal expression in all types; zero for a silent gene."""
    lengths = np.sqrt(profiles.shape[1] * np.einsum("gk,gk->g", profiles, profiles))
    return np.divide(profiles @ np.ones(profiles.shape[1]), lengths, out=np.zeros(len(lengths)), where=lengths > 0)


def fit_round(method: FreeMethod, problem: FreeProblem, select: Selector, scale: Floats | None = None) -> Round:
    """Divide the samples by ``scale``, choose genes afresh and run the back end from a cold start."""
    scaled, rescales = problem, method.scale_free and problem.assay.has_library_size
    if scale is not None:
        scaled = replace(problem, x=problem.x / scale[:, None])
    genes = _chosen_genes(scaled, select)
    chosen = scaled.on_genes(genes)
    if genes is not None and len(empty := np.flatnonzero(~(np.fmax.reduce(chosen.x, axis=1) > 0))):
        raise InputError(
            f"The samples at positions {listing(empty)} (counting from 0) are empty in the {len(genes):,} genes chosen "
            "for the fit. Remove them, or fit more genes with ",
            Parameter("select_genes", ...),
            ".",
        )
    fit = method.fit(chosen)
    if len(empty := np.flatnonzero(~(fit.proportions.sum(axis=1) > 0))):
        raise InputError(
            f"The method {method.name!r} found none of its types in the samples at positions {listing(empty)} "
            "(counting from 0). Remove them if they are of another tissue, fit more genes, or use another method."
        )
    if genes is not None:
        fit = _as_proportions_of_all_genes(method, scaled.x, fit, genes) if rescales else replace(fit, profiles=None)
    profiles = fit_profiles(scaled, fit.proportions) if fit.profiles is None else fit.profiles
    profiles = np.minimum(profiles, problem.assay.maximum)
    if scale is None:
        scale = np.ones(len(problem.x))
        if rescales:  # its proportions say nothing of a sample's depth
            scale = problem.x.sum(axis=1) / (fit.proportions @ profiles.sum(axis=0))
    quality = judge(problem.x, fit.proportions * scale[:, None], profiles, problem.modality)
    return Round(scale, fit.proportions, profiles, quality, fit)


def fit_profiles(problem: FreeProblem, proportions: Floats) -> Floats:
    """Every gene's profile by least squares. Known profiles stay as they are, in the genes that they cover."""
    constraint, known = problem.assay.profile_constraint, problem.known_profiles
    profiles = least_squares(proportions, problem.x.T, constraint)
    if known is not None:
        n_known, covered = known.shape[1], ~np.isnan(known).any(axis=1)
        profiles[covered, :n_known] = known[covered]
        if n_known < profiles.shape[1]:
            rest = problem.x[:, covered] - proportions[:, :n_known] @ known[covered].T
            profiles[covered, n_known:] = least_squares(proportions[:, n_known:], rest.T, constraint)
    return profiles


def judge(x: Floats, amounts: Floats, profiles: Floats, modality: Modality) -> Quality:
    """Compare the samples with ``amounts @ profiles.T``, a block at a time."""
    by_type = np.ascontiguousarray(profiles.T)
    assay = assay_of(modality)

    def measures(rows: slice) -> Floats:
        values, fitted, seen = x[rows], amounts[rows] @ by_type, None
        if assay.allows_missing:
            seen = ~np.isnan(values)
            values, fitted = np.where(seen, values, 0), fitted * seen
        residuals = values - fitted
        residual_squares, squares = np.vecdot(residuals, residuals), np.vecdot(values, values)
        correlation = row_correlation(assay.stabilize(values), assay.stabilize(fitted), seen)
        return np.array([residual_squares, squares, correlation])

    blocks = row_blocks(len(x), x.shape[1], 2**17)
    return Quality(*np.hstack(list((thread_map if len(blocks) > 16 else map)(measures, blocks))))


def _chosen_genes(problem: FreeProblem, select: Selector) -> Ints | None:
    """A selector chooses among the genes that the known profiles cover."""
    known = problem.known_profiles
    if known is None or not np.isnan(known).any():
        genes = select(problem.x)
    else:
        covered = np.flatnonzero(~np.isnan(known).any(axis=1))
        genes = select(problem.x[:, covered])
        genes = None if genes is None else covered[genes]
    if genes is not None and len(genes) < problem.n_types:
        raise InputError(f"{problem.n_types} cell types cannot be found from {len(genes)} genes. Select more genes.")
    return genes


def _as_proportions_of_all_genes(method: FreeMethod, x: Floats, fit: FreeFit, genes: Ints) -> FreeFit:
    """A type's proportion of the chosen genes' RNA is not its proportion of all RNA."""
    profiles = method.extend_profiles(x, fit.proportions * x[:, genes].sum(axis=1, keepdims=True))
    weights = np.maximum(profiles.sum(axis=0), 1e-12)
    draws = None if fit.draws is None else closure(fit.draws * weights)
    profiles *= x.sum() / len(x) / weights
    sizes = None if fit.sizes is None else fit.sizes * weights
    return replace(fit, proportions=closure(fit.proportions * weights), profiles=profiles, draws=draws, sizes=sizes)
