"""Intervals for ``gls``: the curvature of its two fits, and the errors that no fit can see."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from ...._utils.types import Floats, Ints
from ...arcsine import to_angle, to_share
from .solver import Solution

# Genes err together in more ways than the axes know, so the curvature promises too much by these factors.
_COHORT_INFLATION, _SAMPLE_INFLATION = 4, 2
# The part of the platforms' gene-wise variance that all markers of a type share, and that therefore never averages out.
_SHARED_BY_MARKERS = 0.3
# The variance of the log share that a type would have if its profile came from one cell.
_ONE_CELL = 1.5
# The variance of the estimates' slope against the truth, for each unit of the platforms' gene-wise spread.
_SLOPE = 0.1


def error_variance(
    proportions: Floats, cohort: Solution, each: Solution, n_cells: Ints | None, size_variance: Floats | float
) -> Floats:
    """The variance of each proportion's error.

    ``n_cells`` are the reference's, if it has cells, and ``size_variance`` is that of log cell sizes between donors.
    """
    usual, dispersion = proportions.mean(axis=0, keepdims=True), cohort.dispersion[0]
    of_cohort = _from_curvature(cohort, usual) * proportions / usual
    of_sample = _from_curvature(each, proportions)
    log_variance = _SHARED_BY_MARKERS * dispersion + size_variance + (0 if n_cells is None else _ONE_CELL / n_cells)
    squares = proportions**2
    of_types = squares * ((1 - 2 * proportions) * log_variance + (squares * log_variance).sum(axis=1, keepdims=True))
    of_slope = _SLOPE * np.sqrt(dispersion) * proportions.var(axis=0)
    return _COHORT_INFLATION * of_cohort + _SAMPLE_INFLATION * of_sample + of_types + of_slope


def _from_curvature(fit: Solution, proportions: Floats) -> Floats:
    """Carry the covariance of the log weights over to the proportions."""
    identity = np.eye(proportions.shape[1])
    precision = fit.curvature * fit.weights[:, :, None] * fit.weights[:, None, :] + identity
    slopes = proportions[:, None, :] * (identity - proportions[:, :, None])
    return (slopes * np.linalg.solve(precision, slopes)).sum(axis=1)


def bounds(proportions: Floats, variance: Floats, coverage: float) -> tuple[Floats, Floats]:
    """Normal bounds on the arcsine scale, where they stay between 0 and 1."""
    centre = to_angle(proportions)
    margin = ndtri((1 + coverage) / 2) * np.sqrt(np.maximum(variance, 0))
    # Near 0 and 1 the scale is too steep for its slope to serve; the second term keeps the margin as it is there.
    reach = margin / np.sqrt(np.maximum(4 * proportions * (1 - proportions), margin) + 1e-300)
    return to_share(centre - reach), to_share(centre + reach)
