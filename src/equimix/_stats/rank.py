"""How many principal components stand above noise."""

import numpy as np


def marchenko_pastur_edge(noise: float, aspect_ratio: float, margin: float = 1.1) -> float:
    """The largest eigenvalue that independent noise gives a covariance matrix: ``noise * (1 + sqrt(aspect_ratio))^2``.

    ``noise`` is the mean eigenvalue of noise, and ``aspect_ratio`` the number of variables over that of observations.
    The edge is a limit for large matrices, which finite ones overshoot, so it is multiplied by ``margin``.
    """
    return float(margin * noise * (1 + np.sqrt(aspect_ratio)) ** 2)
