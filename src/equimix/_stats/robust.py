"""Robust estimates of scale."""

#: The standard deviation of a normal variable over its median absolute deviation.
MAD_TO_SD = 1.48
#: The median of a squared standard normal variable.
MEDIAN_CHI_SQUARE = 0.455
