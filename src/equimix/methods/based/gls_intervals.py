"""Intervals for ``gls``, from the curvature of its two fits."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from ..._matrix import closure
from ..._types import Floats
from .base import BasedProblem
from .gls_solver import Solution


def bounds(
    problem: BasedProblem,
    shares: Floats,
    cohort: Solution,
    each: Solution,
    sizes: Floats | None,
    size_variance: Floats | None,
) -> tuple[Floats, Floats] | None:
    """Lower and upper bounds in the problem's unit."""
    if problem.interval is None:
        return None
    proportions = closure(shares / (1 if sizes is None or problem.unit == "rna" else sizes))
    variance = 9 * sum(np.einsum("nii->ni", np.linalg.pinv(fit.curvature)) for fit in (cohort, each))
    reach = ndtri((1 + problem.interval) / 2) * np.sqrt(variance)
    return proportions - reach, proportions + reach
