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
from ..arcsine import to_angle, to_share
from .base import BasedFit, BasedMethod, BasedProblem

_N_RESAMPLES = 10
# Counts per cell are only a proxy of the RNA that a cell gives to a bulk sample: the sd of their log ratio.
_CELL_SIZE_ERROR = 0.2


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fit in the problem's unit."""

    fit: BasedFit
    #: Shares of the signal, rows summing to 1.
    shares: Floats
    #: What ``shares`` were divided by; all ones unless they were converted to cells.
    cell_size: Floats
    unit: Unit
    bounds: tuple[Floats, Floats] | None = None

    @property
    def proportions(self) -> Floats:
        return closure(self.shares / self.cell_size)


@serial_blas()
def estimate(method: BasedMethod, problem: BasedProblem) -> Estimate:
    """Fit, convert to ``problem.result_unit`` and, if ``problem.interval`` asks, bound."""
    point = _fit_once(method, problem)
    if problem.interval is None:
        return point
    lower, upper = point.fit.bounds or _resampled_bounds(method, problem, point, problem.interval)
    return replace(point, bounds=(np.clip(lower, 0, point.proportions), np.clip(upper, point.proportions, 1)))


def _fit_once(method: BasedMethod, problem: BasedProblem) -> Estimate:
    fit = method.fit(problem)
    failed = ~(np.isfinite(fit.shares).all(axis=1) & (fit.shares.sum(axis=1) > 0))
    if failed.any():
        names = np.flatnonzero(failed) if problem.obs is None else problem.obs.index[failed]
        raise InputError(
            f"The method {method.name!r} found none of the reference's types in {listing(names)}. Check that these "
            "samples are of the reference's tissue, remove them, or use another method."
        )
    return Estimate(fit, closure(fit.shares), problem.cell_size(fit.cell_size), problem.result_unit)


def _resampled_bounds(
    method: BasedMethod, problem: BasedProblem, point: Estimate, coverage: float
) -> tuple[Floats, Floats]:
    """Add up the variances from the choice of genes, from donors and from cell sizes, on the arcsine scale."""
    rng, reference, n_genes = problem.rng, problem.reference, len(problem.bulk_genes)

    def shift(**changes: Any) -> Floats:
        with warnings.catch_warnings():  # what a resample lacks is not the user's concern
            warnings.simplefilter("ignore", EquimixWarning)
            return to_angle(_fit_once(method, replace(problem, interval=None, **changes)).proportions) - centre

    centre, variance = to_angle(point.proportions), np.zeros_like(point.shares)
    for _ in progress(range(_N_RESAMPLES), "Resampling"):
        # Half the genes stray from the whole as far as the whole does from a platform without gene-wise errors.
        half = np.sort(rng.permutation(n_genes)[: max((n_genes + 1) // 2, point.shares.shape[1])])
        variance += shift(bulk_genes=problem.bulk_genes[half], reference_genes=problem.reference_genes[half]) ** 2
        if reference.cells is not None:
            # The bootstrap gives the error of the mean of d donors; a sample's own donor adds d times that.
            n_donors = len(reference.donors)
            variance += shift(reference=reference._resample(rng)) ** 2 * (n_donors + 1 if n_donors > 1 else 1)
    variance /= _N_RESAMPLES
    if np.ptp(point.cell_size) > 0 and not reference.cell_size_given:
        shares = point.proportions
        log_variance = _CELL_SIZE_ERROR**2 * (1 - 2 * shares + (shares**2).sum(axis=1, keepdims=True))
        variance += log_variance * shares / (4 * np.maximum(1 - shares, 1e-9))
    reach = ndtri((1 + coverage) / 2) * np.sqrt(np.maximum(variance, 0))
    return to_share(centre - reach), to_share(centre + reach)
