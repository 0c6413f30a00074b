"""Samples that do not belong to their cohort."""

import numpy as np

from .._utils.matrix import by_rows, row_medians
from .._utils.types import Bools, Floats

# A stranger's squared distance from the cohort's usual errors is this many times the median sample's.
_STRANGE = 10
# Errors below a tenth are no sign of anything, however exact the other samples are.
_HARMLESS = 0.1**2


def find_strangers(log_ratios: Floats) -> Bools:
    """The samples whose log ratios to their mixtures do not resemble the others': another tissue, or platform."""
    usual = by_rows(row_medians, log_ratios.T).T
    distances = by_rows(lambda block: row_medians((block - usual) ** 2)[:, 0], log_ratios)
    return ~(distances <= max(_STRANGE * float(np.nanmedian(distances)), _HARMLESS))
