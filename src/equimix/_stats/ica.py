"""Independent component analysis by skewness: FastICA with the contrast ``E[s^3]`` (Hyvarinen 1999)."""

import numpy as np

from .._utils.types import Floats

# Each symmetric step keeps this much of the last. Directions of little skewness would otherwise never settle.
_DAMPING = 0.1


def skewness_ica(white: Floats, *, n_symmetric: int = 0, n_free: int = 0, limit: float = np.inf) -> Floats:
    """Dimensions x components: unit directions in which whitened observations x dimensions are most positively skewed.

    A step is ``w <- E[z (w'z)^2]``, with the scores clipped at ``limit`` so that no outlier makes a component. The
    ``n_symmetric`` steps start from the axes and keep the directions orthogonal. In the ``n_free`` steps that follow
    each climbs alone, so that several may reach the same maximum.
    """

    def step(directions: Floats) -> Floats:
        scores = white @ directions
        return white.T @ np.square(np.clip(scores, -limit, limit, out=scores), out=scores) / len(white)

    directions = np.diag(np.where(np.vecdot(white.T, white.T**2) < 0, -1.0, 1.0))
    for _ in range(n_symmetric):
        left, _, right = np.linalg.svd(step(directions) + _DAMPING * directions)
        directions = left @ right
    for _ in range(n_free):
        directions = step(directions)
        directions /= np.linalg.norm(directions, axis=0) + 1e-300
    return directions
