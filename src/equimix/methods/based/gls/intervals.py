"""The errors of ``gls``'s proportions: the curvature of its fits, and the errors that no fit can see."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._utils.matrix import closure
from ...._utils.types import Floats
from .constants import CONSTANTS
from .solver import Solution


@dataclass(frozen=True, eq=False)
class Errors:
    """What the errors of all samples have in common."""

    #: What turns weights into proportions, once the rows are closed.
    factors: Floats
    #: The cohort's mean weights and their covariance.
    mean: Floats
    mean_covariance: Floats
    #: The variance of each type's log scale.
    log_variance: Floats | float

    @classmethod
    def of(cls, mean: Solution, factors: Floats, size_variance: Floats | float, *, is_table: bool) -> Errors:
        """``size_variance`` is that of the log cell sizes between the reference's donors."""
        platform_variance = mean.dispersion[0]
        log_variance = (
            CONSTANTS.marker_correlation * platform_variance
            + is_table * CONSTANTS.table_scale_error * np.sqrt(platform_variance)
            + size_variance
        )
        return cls(factors, mean.weights[0, :-1], _covariance(mean, CONSTANTS.inflation)[0], log_variance)

    def covariance(self, fit: Solution) -> Floats:
        """Samples x types x types: of the errors of these samples' proportions."""
        weights = fit.weights[:, :-1]
        offset = CONSTANTS.dirichlet_offset * self.mean.sum()
        relative = (weights + offset) / (self.mean + offset)
        total = (
            _covariance(fit, CONSTANTS.inflation) + self.mean_covariance * relative[:, :, None] * relative[:, None, :]
        )
        np.einsum("nii->ni", total)[:] += (
            self.log_variance * (weights + CONSTANTS.spillover * weights.mean(axis=1, keepdims=True)) ** 2
        )
        return _of_proportions(total, weights, self.factors)


def fit_variance(fit: Solution) -> Floats:
    """Samples x types: the variance of the closed weights, by the curvature alone."""
    weights = fit.weights[:, :-1]
    return np.einsum("nii->ni", _of_proportions(_covariance(fit, 1), weights, np.ones(weights.shape[1]))).copy()


def _of_proportions(covariance: Floats, weights: Floats, factors: Floats) -> Floats:
    """The covariance of ``closure(weights * factors)``, by the delta method."""
    amounts = weights * factors
    jacobian = (np.eye(len(factors)) - closure(amounts)[:, :, None]) * factors
    jacobian /= amounts.sum(axis=1)[:, None, None] + 1e-12
    return np.asarray(jacobian @ covariance @ jacobian.transpose(0, 2, 1))


def _covariance(fit: Solution, inflation: float) -> Floats:
    """Of the types' weights. Where the data say nothing, a weight still cannot err by much more than its own size."""
    size = fit.weights + fit.weights.mean(axis=1, keepdims=True) + 1e-9
    prior = np.eye(size.shape[1]) / size[:, None] ** 2
    return np.linalg.inv(fit.precision / inflation + prior)[:, :-1, :-1]
