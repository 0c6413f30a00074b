"""Outlier samples: those that lie much further from their cohort than the median sample does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._utils.matrix import by_rows, row_medians
from .._utils.types import Bools, Floats


def are_outliers(distances: Floats, *, factor: float, least: float) -> Bools:
    """Whether each distance exceeds both ``factor`` times the median one and ``least``. A NaN is an outlier."""
    return ~(distances <= _limit(distances, factor=factor, least=least))


@dataclass(frozen=True, eq=False)
class UsualResiduals:
    """A cohort's median log ratio to its fitted values in each gene, and the distance that makes an outlier.

    The distance is the median squared deviation from those medians. A sample of another tissue or platform has ten
    times the usual one, and deviates by at least a tenth, however exact the other samples are.
    """

    medians: Floats
    limit: float

    @classmethod
    def of(cls, log_ratios: Floats) -> UsualResiduals:
        medians = by_rows(row_medians, log_ratios.T).T
        return cls(medians, _limit(_distances(log_ratios, medians), factor=10, least=0.1**2))

    def outliers(self, log_ratios: Floats) -> Bools:
        return ~(_distances(log_ratios, self.medians) <= self.limit)


def residual_outliers(log_ratios: Floats) -> Bools:
    """The samples that are unlike the others."""
    return UsualResiduals.of(log_ratios).outliers(log_ratios)


def _distances(log_ratios: Floats, medians: Floats) -> Floats:
    return by_rows(lambda block: row_medians((block - medians) ** 2)[:, 0], log_ratios)


def _limit(distances: Floats, *, factor: float, least: float) -> float:
    return max(factor * float(np.nanmedian(distances)), least)
