"""Size factors by the median of ratios (Anders and Huber, 2010), with each sample's own mixture as the denominator."""

from __future__ import annotations

import numpy as np

from .._utils.matrix import row_medians
from .._utils.types import Floats


def size_factors(fractions: Floats, mixtures: Floats, other: Floats | None) -> Floats:
    """Each sample's size over its total, from samples x well expressed genes as fractions of that total.

    The mixtures lack the unknown content, so what goes with its proportion, ``other``, is no difference in size.
    """
    ratios = np.log((fractions + 0.01 * fractions.mean(axis=0)) / mixtures)
    logs = row_medians(ratios - ratios.mean(axis=0))[:, 0]
    trend = np.ones((len(logs), 1)) if other is None else np.vander(other, 3)
    return np.exp(logs - trend @ np.linalg.lstsq(trend, logs)[0])
