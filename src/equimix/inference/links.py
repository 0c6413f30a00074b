"""The two scales on which a gene is modelled: logarithms of expression, and beta values as they are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from .._utils.types import Floats


class Link(ABC):
    """A link function, with the noise of counting and the law of mixing that go with it."""

    #: The name of a change within a type, and the sizes on which its prior lies.
    effect: ClassVar[str]
    sizes: ClassVar[Floats]
    #: The prior standard deviation of a gene's coefficient of each of ``composition``.
    composition_sd: ClassVar[float]

    @abstractmethod
    def transform(self, values: Floats) -> Floats:
        """Values on the link's scale."""

    @abstractmethod
    def inverse(self, predictors: Floats) -> Floats:
        """Means from the link's scale."""

    @abstractmethod
    def residuals(self, values: Floats, means: Floats) -> Floats:
        """Working residuals."""

    @abstractmethod
    def symmetric(self, residuals: Floats) -> Floats:
        """Working residuals without their skewness, by which outliers are judged."""

    @abstractmethod
    def counting_variance(self, means: Floats, read_values: Floats) -> Floats:
        """The variance of a working residual that is due to counting reads."""

    @abstractmethod
    def composition(self, proportions: Floats) -> Floats:
        """The proportions as covariates."""

    @abstractmethod
    def response(self, parts: Floats, sizes: Floats) -> tuple[Floats, Floats, Floats]:
        """How far a gene moves if these parts of it change by these sizes, and the derivatives by part and by size."""

    @abstractmethod
    def propensity(self, parts: Floats) -> Floats:
        """The relative prior probability that a change is in a type with this part of the gene."""


class Log(Link):
    """Expression: Poisson reads, and changes by a factor."""

    effect, composition_sd = "log2_fold_change", 0.3
    sizes = np.array([0.25, 0.4, 0.6, 0.85, 1.15, 1.5, 2, 2.7, 3.6, 5, 7, 9.5])

    def transform(self, values: Floats) -> Floats:
        return np.log(values)

    def inverse(self, predictors: Floats) -> Floats:
        return np.exp(np.clip(predictors, -30, 30))

    def residuals(self, values: Floats, means: Floats) -> Floats:
        return values / means - 1

    def symmetric(self, residuals: Floats) -> Floats:
        return 2 * np.sqrt(np.maximum(residuals + 1, 0)) - 2

    def counting_variance(self, means: Floats, read_values: Floats) -> Floats:
        return read_values / means

    def composition(self, proportions: Floats) -> Floats:
        # Logarithms that stay finite and have a slope of 1 at the mean. A rare type has less effect on most genes.
        means = proportions.mean(axis=0)
        return np.asarray(np.sqrt(means) * 1.1 * np.log(proportions + 0.1 * means + 1e-9))

    def response(self, parts: Floats, sizes: Floats) -> tuple[Floats, Floats, Floats]:
        factors = 1 + parts * (2**sizes - 1)
        return np.log(factors), (2**sizes - 1) / factors, parts * (0.693 * 2**sizes) / factors

    def propensity(self, parts: Floats) -> Floats:
        # Expression mostly changes where there is some: half as often in a type that gives a tenth of it.
        return 1 - 0.98 / (1 + (parts / 0.1) ** 4)


class Identity(Link):
    """Methylation: binomial reads, and changes by a difference."""

    effect, composition_sd = "beta_difference", 0.4
    sizes = np.array([0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.32, 0.45, 0.65])

    def transform(self, values: Floats) -> Floats:
        return values

    def inverse(self, predictors: Floats) -> Floats:
        return predictors

    def residuals(self, values: Floats, means: Floats) -> Floats:
        return values - means

    def symmetric(self, residuals: Floats) -> Floats:
        return residuals

    def counting_variance(self, means: Floats, read_values: Floats) -> Floats:
        return np.maximum(means * (1 - means), 0.01) * read_values

    def composition(self, proportions: Floats) -> Floats:
        return proportions

    def response(self, parts: Floats, sizes: Floats) -> tuple[Floats, Floats, Floats]:
        return parts * sizes, sizes, parts

    def propensity(self, parts: Floats) -> Floats:
        return np.ones_like(parts)
