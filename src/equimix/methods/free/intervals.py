"""Intervals for the proportions that the loop chose."""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ..._utils.matrix import closure
from ..._utils.messages import EquimixWarning, InputError, progress
from ..._utils.metrics import match_columns
from ..._utils.types import Floats, Ints
from ..bounds import to_angle, to_share
from .base import FreeMethod, FreeProblem
from .loop import anchors_of
from .minvol import Minvol
from .rounds import Round, Selector, fit_round

N_DRAWS = 200
_N_REFITS = 20
# A microgram of RNA gives more signal in one type than in another: the sd of that logarithm, in mixtures by mass.
_YIELD = 0.25


def bounds(
    method: FreeMethod, problem: FreeProblem, select: Selector, state: Round, coverage: float
) -> tuple[Floats, Floats]:
    """Quantiles of the method's draws, or of draws spread like its refits, with the cell sizes' error added."""
    has_cell_size = problem.assay.has_cell_size
    totals = state.totals if has_cell_size else np.ones(problem.n_types)
    proportions = closure(state.proportions)
    draws: Floats
    if state.fit.draws is None:
        draws = _resampled(method, problem, select, state, closure(proportions * totals)) / totals
    else:
        # Equilibration has only reweighted the types since the fit.
        weights = 1 / totals if has_cell_size else (proportions + 1e-12) / (state.fit.proportions + 1e-12)
        draws = state.fit.draws * weights
    if has_cell_size:
        error = _YIELD if state.anchors is None else anchors_of(state).error
        draws = draws * problem.rng.lognormal(0, error, (len(draws), 1, problem.n_types))
    lower, upper = np.quantile(closure(draws), [(1 - coverage) / 2, (1 + coverage) / 2], axis=0)
    return np.minimum(lower, proportions), np.maximum(upper, proportions)


def _resampled(method: FreeMethod, problem: FreeProblem, select: Selector, state: Round, proportions: Floats) -> Floats:
    """Draws of the proportions of the signal, as far from ``proportions`` on the arcsine scale as refits deviate."""
    rng, n_samples = problem.rng, len(problem.x)
    centre, variance = to_angle(proportions), np.zeros_like(proportions)

    def half_of_the_genes(x: Floats) -> Ints:
        half = np.sort(rng.permutation(x.shape[1])[: max((x.shape[1] + 1) // 2, problem.n_types)])
        genes = select(x.take(half, axis=1))
        return half if genes is None else half[genes]

    def squared_shift(other: Round) -> Floats:
        found = closure(other.proportions[:n_samples] * (other.totals if problem.assay.has_cell_size else 1))
        return (to_angle(found[:, match_columns(proportions, found)[1]]) - centre) ** 2

    with warnings.catch_warnings(action="ignore", category=EquimixWarning):
        for _ in progress(range(_N_REFITS), "Resampling"):
            # Repeating some samples changes the start and the weights, yet every sample keeps an estimate.
            rows = np.append(np.arange(n_samples), rng.integers(n_samples, size=n_samples))
            resample = replace(problem, x=problem.x[rows] / state.scale[rows, None])
            variance += squared_shift(fit_round(method, resample, half_of_the_genes)) / _N_REFITS
        # Many factorisations fit equally well. Refits repeat the method's choice among them; another method does not.
        with suppress(InputError):  # data too sparse for the default method
            default = fit_round(Minvol(), replace(problem, n_draws=0), Minvol().select_genes)
            variance = np.maximum(variance, squared_shift(default))
    quantiles = ndtri((np.arange(N_DRAWS) + 0.5) / N_DRAWS)
    shifts = rng.permuted(np.tile(quantiles[:, None], problem.n_types), axis=0)[:, None, :]
    return to_share(centre + shifts * np.sqrt(variance))
