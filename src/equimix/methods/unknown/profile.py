"""The profile of the unknown content."""

import numpy as np

from ..._utils.types import Floats

# The prior's variance of a gene's level in unknown content, relative to its square in a generic cell.
_PROFILE_VARIANCE = 3
_LEAST_MISMATCH = 0.02


def unknown_profile(samples: Floats, known: Floats, amounts: Floats, generic: Floats, mismatch: float) -> Floats:
    """Solve ``samples = factor * known + amounts * profile`` for each gene's factor and profile, neither negative.

    ``known`` is samples x genes and positive, and ``amounts`` a column. Where the amounts hardly vary, the priors
    decide: the factor is 1 with the variance ``mismatch``, and the profile that of a ``generic`` cell.
    """
    seen, samples, generic = samples == samples, np.nan_to_num(samples), np.asarray(generic, float)
    factor: Floats = np.ones_like(generic)
    profile: Floats = generic
    for _ in range(2):
        weights = seen / (np.maximum(factor, 0.1) * known + amounts * (profile + generic) / 2) ** 2
        on_factor, on_profile = (
            1 / max(mismatch, _LEAST_MISMATCH),
            1 / (_PROFILE_VARIANCE * (profile + generic) ** 2 / 4),
        )
        on_known = weights * known
        gram = (
            (on_known * known).sum(axis=0) + on_factor,
            amounts[:, 0] @ on_known,
            amounts[:, 0] ** 2 @ weights + on_profile,
        )
        factor, profile = _solve_pair(
            *gram,
            (on_known * samples).sum(axis=0) + on_factor,
            amounts[:, 0] @ (weights * samples) + on_profile * generic,
        )
    return profile


def _solve_pair(first: Floats, both: Floats, second: Floats, one: Floats, other: Floats) -> tuple[Floats, Floats]:
    """Non-negative least squares in two unknowns, from normal equations whose matrix is positive."""
    determinant = np.maximum(first * second - both**2, 1e-12 * first * second)
    y = np.clip((first * other - both * one) / determinant, 0, np.maximum(other, 0) / second)
    return np.maximum(one - both * y, 0) / first, y
