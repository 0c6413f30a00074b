"""Robust estimates of scale."""

import numpy as np

from .._utils.types import Floats

#: The standard deviation of a normal variable over its median absolute deviation.
MAD_TO_SD = 1.48
#: The median of a squared standard normal variable.
MEDIAN_CHI_SQUARE = 0.455


def robust_sd(values: Floats) -> float:
    """From the median absolute deviation."""
    return MAD_TO_SD * float(np.median(np.abs(values - np.median(values))))
