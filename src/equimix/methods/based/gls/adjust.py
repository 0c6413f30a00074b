"""Stages 7 and 8 of ``gls``: what the cohort's own compositions say about the types' scales, and about each other."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._stats.ridge import random_effects
from ...._utils.matrix import closure
from ...._utils.types import Floats
from .constants import CONSTANTS


def type_scales(weights: Floats, unknown: Floats, platform_variance: float) -> Floats:
    """Stage 7: the factors that make the types' weights add up to the known part of every sample.

    The log of their sum is regressed on the proportions, with a normal prior on the coefficients. Where compositions
    hardly differ, the prior decides and the factors are 1.
    """
    n_samples, n_types = weights.shape
    if n_samples < CONSTANTS.least_samples:
        return np.ones(n_types)
    totals = np.log((weights.sum(axis=1) + 1e-9) / (1 - np.minimum(unknown, 1 - CONSTANTS.least_unknown)))
    prior = CONSTANTS.type_scale_sd**2 * min(1, platform_variance / CONSTANTS.small_platform_variance)
    return np.exp(-random_effects(closure(weights), totals, prior))


@dataclass(frozen=True, eq=False)
class CompositionPrior:
    """Stage 8: shrink each sample towards its cohort by empirical Bayes, type by type.

    A proportion's error has the variance that the fit's curvature gives, plus ``(c * attenuation)^2 p (1 - p)`` for the
    donor's own departure from the profiles. The prior is Student's, so that an unusual sample stays unusual.
    """

    mean: Floats
    #: The variance of the true proportions, and the most that a donor's departure adds to that of their estimates.
    variance: Floats
    most_noise: Floats
    attenuation: float

    @classmethod
    def learn(cls, proportions: Floats, fit_variance: Floats, attenuation: float) -> CompositionPrior | None:
        """By the method of moments; ``None`` for too few samples."""
        if len(proportions) < CONSTANTS.least_samples:
            return None
        total = proportions.var(axis=0, ddof=1) + 1e-12
        self = cls(proportions.mean(axis=0), total, CONSTANTS.most_noise * total, attenuation)
        variance = np.maximum(
            total - self.noise(proportions, fit_variance).mean(axis=0), CONSTANTS.least_signal * total
        )
        return cls(self.mean, variance, self.most_noise, attenuation)

    def noise(self, proportions: Floats, fit_variance: Floats) -> Floats:
        """The variance of each estimate's error."""
        donor = (CONSTANTS.donor_error * self.attenuation) ** 2 * proportions * (1 - proportions)
        return fit_variance + np.minimum(donor, self.most_noise)

    def shrunk(self, proportions: Floats, fit_variance: Floats) -> Floats:
        """The posterior means, after one EM step for each sample's scale."""
        noise, deviations, df = self.noise(proportions, fit_variance), proportions - self.mean, CONSTANTS.platform_df
        distances = (deviations**2 / (self.variance + noise)).sum(axis=1, keepdims=True)
        variance = self.variance * (df + distances) / (df + len(self.mean))
        return closure(self.mean + deviations * variance / (variance + noise))
