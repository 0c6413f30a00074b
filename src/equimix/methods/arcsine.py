"""The scale on which intervals are normal: errors there depend little on the share, and a zero still gets a width."""

import numpy as np

from .._utils.types import Floats


def to_angle(shares: Floats) -> Floats:
    """From 0 for a share of 0 to a right angle for a share of 1."""
    return np.arcsin(np.sqrt(shares))


def to_share(angles: Floats) -> Floats:
    """The inverse; angles beyond either end give 0 or 1."""
    return np.sin(np.clip(angles, 0, np.pi / 2)) ** 2
