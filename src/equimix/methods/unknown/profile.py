"""The profile of the unknown content."""

import numpy as np

from ..._utils.types import Floats
from ...solvers import solve

# The prior's variance of a gene's level in unknown content, relative to its square in a generic cell.
_PROFILE_VARIANCE = 3
_LEAST_MISMATCH = 0.02


def unknown_profile(samples: Floats, known: Floats, amounts: Floats, generic: Floats, mismatch: float) -> Floats:
    """Solve ``samples = factor * known + amounts * profile`` for each gene's factor and profile, neither negative.

    ``known`` is samples x genes and positive, and ``amounts`` a column. Where the amounts hardly vary, the priors
    decide: the factor is 1 with the variance ``mismatch``, and the profile that of a ``generic`` cell.
    """
    seen, samples = samples == samples, np.nan_to_num(samples)
    factor, profile = np.ones_like(generic), generic
    for _ in range(2):
        weights = seen / (np.maximum(factor, 0.1) * known + amounts * (profile + generic) / 2) ** 2
        on_factor, on_profile = (
            1 / max(mismatch, _LEAST_MISMATCH),
            1 / (_PROFILE_VARIANCE * (profile + generic) ** 2 / 4),
        )
        gram, linear = np.empty((len(generic), 2, 2)), np.empty((len(generic), 2))
        gram[:, 0, 0] = (weights * known**2).sum(axis=0) + on_factor
        gram[:, 0, 1] = gram[:, 1, 0] = amounts[:, 0] @ (weights * known)
        gram[:, 1, 1] = amounts[:, 0] ** 2 @ weights + on_profile
        linear[:, 0] = (weights * known * samples).sum(axis=0) + on_factor
        linear[:, 1] = amounts[:, 0] @ (weights * samples) + on_profile * generic
        factor, profile = solve(gram, linear, start=np.column_stack([factor, profile])).T
    return profile
