"""The errors of ``gls``'s proportions: the curvature of its fits, and the errors that no fit can see."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._utils.matrix import closure
from ...._utils.types import Floats
from .solver import TRACE, Solution

# Genes err together in more ways than the axes know, so the curvature promises too much by these factors.
_COHORT_INFLATION, _SAMPLE_INFLATION = 4, 3
# The part of the platforms' gene-wise variance that all markers of a type share, and that therefore never averages out.
_SHARED_BY_MARKERS = 0.3
# A table hides how its profiles were scaled and how they vary. That adds this much of the genes' standard deviation.
_OF_A_TABLE = 0.5
# A type's error does not vanish with its share: it is as if the share were larger by this part of an equal one.
_SPILL = 0.2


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
        mismatch = mean.dispersion[0]
        log_variance = _SHARED_BY_MARKERS * mismatch + is_table * _OF_A_TABLE * np.sqrt(mismatch) + size_variance
        return cls(factors, mean.weights[0, :-1], _covariance(mean, _COHORT_INFLATION)[0], log_variance)

    def covariance(self, fit: Solution) -> Floats:
        """Samples x types x types: of the errors of these samples' proportions."""
        weights = fit.weights[:, :-1]
        trace = TRACE * self.mean.sum()
        relative = (weights + trace) / (self.mean + trace)
        total = _covariance(fit, _SAMPLE_INFLATION) + self.mean_covariance * relative[:, :, None] * relative[:, None, :]
        np.einsum("nii->ni", total)[:] += (
            self.log_variance * (weights + _SPILL * weights.mean(axis=1, keepdims=True)) ** 2
        )
        amounts = weights * self.factors
        slopes = (np.eye(len(self.mean)) - closure(amounts)[:, :, None]) * self.factors
        slopes /= amounts.sum(axis=1)[:, None, None] + 1e-12
        return slopes @ total @ slopes.transpose(0, 2, 1)


def _covariance(fit: Solution, inflation: float) -> Floats:
    """Of the types' weights. Where the data say nothing, a weight still cannot stray by much more than its own size."""
    size = fit.weights + fit.weights.mean(axis=1, keepdims=True) + 1e-9
    prior = np.eye(size.shape[1]) / size[:, None] ** 2
    return np.linalg.inv(fit.precision / inflation + prior)[:, :-1, :-1]
