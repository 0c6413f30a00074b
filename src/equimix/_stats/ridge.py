"""Ridge regression whose penalty follows the residual variance."""

import numpy as np

from .._utils.types import Floats

_STEPS = 6


def random_effects(x: Floats, y: Floats, prior_variance: float, weights: Floats | None = None) -> Floats:
    """The best linear predictions of the coefficients of ``x``, which are normal about 0, beside a free intercept.

    The residual variance and the coefficients are estimated in turn. ``weights`` are the rows' relative precisions.
    """
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    x, y = (x - np.average(x, axis=0, weights=weights)) * root[:, None], (y - np.average(y, weights=weights)) * root
    gram, variance = x.T @ x, y.var()
    for _ in range(_STEPS):
        hat = np.linalg.solve(gram + (variance / prior_variance + 1e-9) * np.eye(len(gram)), x.T)
        residuals = y - x @ (effects := hat @ y)
        variance = residuals @ residuals / max(len(y) - 1 - np.vdot(hat, x.T), 1)
    return np.asarray(effects)
