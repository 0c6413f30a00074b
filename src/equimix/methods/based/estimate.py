"""Run any reference-based method: convert its unit, and give it intervals if it has none of its own."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..._utils.matrix import closure
from ..._utils.messages import EquimixWarning, InputError, listing, progress
from ..._utils.parallel import serial_blas
from ..._utils.types import Floats, Unit
from ..bounds import Bounds, to_angle, to_correlation, to_share
from .base import BasedFit, BasedMethod, BasedProblem

_N_RESAMPLES = 10
# Counts per cell are only a proxy of the RNA that a cell gives to a bulk sample: the sd of their log ratio.
_CELL_SIZE_ERROR = 0.2


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fit in the problem's unit."""

    fit: BasedFit
    #: Proportions of the signal (RNA or DNA), rows summing to 1.
    shares: Floats
    #: What ``shares`` were divided by; all ones unless they were converted to cells.
    cell_size: Floats
    unit: Unit
    proportions: Floats
    bounds: Bounds | None = None
    #: Types x types: how the errors of the proportions go together.
    correlation: Floats | None = None


@serial_blas()
def estimate(method: BasedMethod, problem: BasedProblem) -> Estimate:
    """Fit, convert to ``problem.result_unit`` and, if ``problem.interval`` asks, bound."""
    point = _fit_once(method, problem)
    if problem.interval is None:
        return point
    bounds, covariance = point.fit.bounds, point.fit.covariance
    if bounds is None:
        bounds, covariance = _resampled_bounds(method, problem, point, problem.interval)
    bounds = np.clip(bounds[0], 0, point.proportions), np.clip(bounds[1], point.proportions, 1)
    return replace(point, bounds=bounds, correlation=None if covariance is None else to_correlation(covariance))


def _fit_once(method: BasedMethod, problem: BasedProblem) -> Estimate:
    fit = method.fit(problem)
    failed = ~(np.isfinite(fit.shares).all(axis=1) & (fit.shares.sum(axis=1) > 0))
    if failed.any():
        names = np.flatnonzero(failed) if problem.obs is None else problem.obs.index[failed]
        raise InputError(
            f"The method {method.name!r} found none of the reference's types in {listing(names)}. Check that these "
            "samples are of the reference's tissue, remove them, or use another method."
        )
    sizes = problem.cell_size(fit.cell_size)
    return Estimate(fit, closure(fit.shares), sizes, problem.result_unit, closure(fit.shares / sizes))


def _resampled_bounds(
    method: BasedMethod, problem: BasedProblem, point: Estimate, coverage: float
) -> tuple[Bounds, Floats]:
    """Add up the variances from the choice of genes, from donors and from cell sizes, on the arcsine scale."""
    rng, reference, n_genes, proportions = problem.rng, problem.reference, len(problem.bulk_genes), point.proportions
    centre, variance, covariance = (
        to_angle(proportions),
        np.zeros_like(proportions),
        np.zeros((proportions.shape[1],) * 2),
    )

    def add_refit(weight: float, **changes: Any) -> None:
        with warnings.catch_warnings():  # what a resample lacks is not the user's concern
            warnings.simplefilter("ignore", EquimixWarning)
            other = _fit_once(method, replace(problem, interval=None, **changes)).proportions
        variance[:] += (to_angle(other) - centre) ** 2 * weight / _N_RESAMPLES
        covariance[:] += (other - proportions).T @ (other - proportions) * weight / _N_RESAMPLES

    for _ in progress(range(_N_RESAMPLES), "Resampling"):
        # Half the genes deviate from the whole as far as the whole does from a platform without gene-wise errors.
        half = np.sort(rng.permutation(n_genes)[: max((n_genes + 1) // 2, proportions.shape[1])])
        add_refit(1, bulk_genes=problem.bulk_genes[half], reference_genes=problem.reference_genes[half], coverage=None)
        if reference.cells is not None:
            # The bootstrap gives the error of the mean of d donors; a sample's own donor adds d times that.
            n_donors = len(reference.donors)
            add_refit(n_donors + 1 if n_donors > 1 else 1, reference=reference._resample(rng))
    if problem.result_unit == "cells" and reference.cells is not None and not reference.cell_size_given:
        squares = (proportions**2).sum(axis=1, keepdims=True)
        size_variance = _CELL_SIZE_ERROR**2 + reference.size_variance.max()
        variance += (
            size_variance * (1 - 2 * proportions + squares) * proportions / (4 * np.maximum(1 - proportions, 1e-9))
        )
        crossed = (proportions * squares / 2 - proportions**2).T @ proportions
        covariance += size_variance * (np.diag((proportions**2).sum(axis=0)) + crossed + crossed.T)
    half_width = ndtri((1 + coverage) / 2) * np.sqrt(np.maximum(variance, 0))
    return (to_share(centre - half_width), to_share(centre + half_width)), covariance
