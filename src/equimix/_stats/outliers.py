"""Outlier samples: those that lie much further from their cohort than the median sample does."""

import numpy as np

from .._utils.matrix import by_rows, row_medians
from .._utils.types import Bools, Floats


def are_outliers(distances: Floats, *, factor: float, least: float) -> Bools:
    """Whether each distance exceeds both ``factor`` times the median one and ``least``. A NaN is an outlier."""
    return ~(distances <= max(factor * float(np.nanmedian(distances)), least))


def residual_outliers(log_ratios: Floats) -> Bools:
    """The samples whose log ratios to their fitted values do not resemble the others': another tissue, or platform.

    The distance is the median squared deviation from the gene-wise medians. An outlier has ten times the usual one, and
    deviates by at least a tenth, however exact the other samples are.
    """
    usual = by_rows(row_medians, log_ratios.T).T
    distances = by_rows(lambda block: row_medians((block - usual) ** 2)[:, 0], log_ratios)
    return are_outliers(distances, factor=10, least=0.1**2)
