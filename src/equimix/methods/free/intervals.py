"""Bounds on the proportions that the loop chose."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ..._matrix import closure
from ..._messages import progress
from ..._metrics import match_columns
from ..._types import Floats, Ints
from .base import FreeMethod, FreeProblem
from .loop import anchors_of
from .rounds import Round, Selector, fit_round

N_DRAWS = 200
_N_REFITS = 20


def bounds(
    method: FreeMethod, problem: FreeProblem, select: Selector, state: Round, coverage: float
) -> tuple[Floats, Floats]:
    """Quantiles of the method's draws, or of draws spread like its refits, with the doubt in the cell sizes added."""
    is_expression = problem.modality == "expression"
    totals = state.totals if is_expression else np.ones(problem.n_types)
    proportions = closure(state.proportions)
    if state.fit.draws is None:
        draws = _resampled(method, problem, select, state, closure(proportions * totals)) / totals
    else:
        # Equilibration has only reweighted the types since the fit.
        weights = 1 / totals if is_expression else (proportions + 1e-12) / (state.fit.proportions + 1e-12)
        draws = state.fit.draws * weights
    if is_expression and state.anchors is not None:
        anchors = anchors_of(state)
        draws = anchors.rescale_draws(draws * anchors.sizes, problem.rng)
    lower, upper = np.quantile(closure(draws), [(1 - coverage) / 2, (1 + coverage) / 2], axis=0)
    return np.minimum(lower, proportions), np.maximum(upper, proportions)


def _resampled(method: FreeMethod, problem: FreeProblem, select: Selector, state: Round, shares: Floats) -> Floats:
    """Draws of the shares of the signal, as far from ``shares`` on the arcsine scale as refits stray."""
    rng, n_samples = problem.rng, len(problem.x)
    centre, variance = np.arcsin(np.sqrt(shares)), np.zeros_like(shares)

    def half_of_the_genes(x: Floats) -> Ints:
        half = np.sort(rng.permutation(x.shape[1])[: max((x.shape[1] + 1) // 2, problem.n_types)])
        genes = select(x.take(half, axis=1))
        return half if genes is None else half[genes]

    for _ in progress(range(_N_REFITS), "Resampling"):
        # Repeating some samples changes the start and the weights, yet every sample keeps an estimate.
        rows = np.append(np.arange(n_samples), rng.integers(n_samples, size=n_samples))
        refit = fit_round(method, replace(problem, x=problem.x[rows] / state.scale[rows, None]), half_of_the_genes)
        other = closure(refit.proportions[:n_samples] * (refit.totals if problem.modality == "expression" else 1))
        variance += (np.arcsin(np.sqrt(other[:, match_columns(shares, other)[1]])) - centre) ** 2
    steps = ndtri((np.arange(N_DRAWS) + 0.5) / N_DRAWS)
    shifts = rng.permuted(np.tile(steps[:, None], problem.n_types), axis=0)[:, None, :]
    return np.sin(np.clip(centre + shifts * np.sqrt(variance / _N_REFITS), 0, np.pi / 2)) ** 2
