"""The errors that ``gls`` expects: between two platforms, and between the samples of one cohort."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...._utils.types import Floats, Ints
from .constants import CONSTANTS


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """Between platforms: ``e = log((y + c) / m)``, with the variance ``dispersion + read / m``."""

    #: Components x genes: the types, then the background.
    components: Floats
    #: ``c``, which is part of ``m`` too.
    pseudocount: float
    #: Student's degrees of freedom: the fewer, the less an outlying gene counts.
    df: float
    #: The prior's dispersion, for samples that have too few reads to tell their own.
    dispersion: float
    #: Directions in which a type's profile varies, each one standard deviation long, and the type of each.
    type_axes: Floats
    axis_types: Ints
    #: Directions in which ``e`` varies whatever the mixture.
    ratio_axes: Floats
    #: The pseudocount of a Dirichlet prior on each proportion.
    prior: float

    @property
    def n_types(self) -> int:
        return len(self.components) - 1

    def mixture(self, weights: Floats) -> Floats:
        return weights.astype(np.float32) @ self.components + np.float32(self.pseudocount)

    def errors(
        self, values: Floats, weights: Floats, mixture: Floats, read: Floats, odds: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """``e``, its variance at a dispersion of 1, and the variance that counting adds.

        A logarithm of few counts is biased, so below a few expected reads ``e`` becomes the relative difference.
        """
        logs = self.log_ratios(values, mixture, read)
        return logs * (1 + CONSTANTS.few_reads * read / mixture), np.ones(1, np.float32), read / mixture

    def log_ratios(self, values: Floats, mixture: Floats, read: Floats) -> Floats:
        """With a few reads added to both sides."""
        offset = CONSTANTS.few_reads * read
        return np.log((values + (self.pseudocount + offset)) / (mixture + offset))


@dataclass(frozen=True, eq=False)
class WithinCohort(ErrorModel):
    """Given each gene's platform factor ``a``: ``e = (y + c) / (a * m) - 1``."""

    factors: Floats
    #: Each gene's variance of ``e`` in the cohort's usual sample, and that sample's weights.
    gene_variance: Floats
    usual: Floats
    #: The variance of ``log a``, and the most that unknown content may hold of each gene.
    platform_variance: float
    unknown_level: Floats

    @cached_property
    def _terms(self) -> tuple[Floats, Floats, Floats, Floats]:
        mixture = self.mixture(self.usual)
        parts = self.usual[:, None].astype(np.float32) * self.components / mixture
        return self.gene_variance * mixture, self.components**2, self.components * parts, (parts**2).sum(axis=0)

    def errors(
        self, values: Floats, weights: Floats, mixture: Floats, read: Floats, odds: Floats
    ) -> tuple[Floats, Floats, Floats]:
        (usual, squares, products, usual_square), weights = self._terms, weights.astype(np.float32)
        # A gene's factor was learned from the types that give it in the cohort. It fails as far as others give it here.
        shift = (weights**2 @ squares / mixture - 2 * weights @ products) / mixture + usual_square
        variance = usual / mixture + np.float32(self.platform_variance) * np.maximum(shift, 0)
        if odds.any():
            unknown = odds * weights[:, :-1].sum(axis=1, keepdims=True) * self.unknown_level
            variance += CONSTANTS.unknown_variance * (unknown / (unknown + mixture)) ** 2
        expected = self.factors * mixture
        return (values + np.float32(self.pseudocount)) / expected - 1, variance, read / expected
