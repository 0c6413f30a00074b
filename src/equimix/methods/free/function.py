"""A user's function as a reference-free method."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._utils.messages import InputError
from ..._utils.types import Floats, Modality
from ...solvers import least_squares
from .base import FreeFit, FreeMethod, FreeProblem


@dataclass(frozen=True)
class FreeFunction(FreeMethod):
    """Calls ``function(x, n_types)``, as :func:`equimix.tl.iecp` describes."""

    function: Callable[[Floats, int], Any]

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def fit(self, problem: FreeProblem) -> FreeFit:
        x, n_types = problem.x, problem.n_types
        answer = self.function(x.copy(), n_types)
        amounts, profiles = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
        amounts = self._checked(amounts, (len(x), n_types), "proportions, samples x types")
        if profiles is not None:
            if x.shape[1] != n_types and np.shape(profiles) == (x.shape[1], n_types):
                profiles = np.transpose(profiles)
            profiles = self._checked(profiles, (n_types, x.shape[1]), "profiles, types x genes").T
        if np.allclose(amounts.sum(axis=1), 1):
            return FreeFit(amounts, profiles)
        # A factorisation fixes no scale for its factors: take the one under which each sample's amounts sum to 1.
        weights = least_squares(amounts, np.ones((1, len(x))))[0]
        if not weights.all():
            weights = (least_squares(amounts, x.T) if profiles is None else profiles).sum(axis=0)
            weights = np.where(weights > 0, weights, 1) / ((amounts @ weights).mean() or 1)
        return FreeFit(amounts * weights, None if profiles is None else profiles / weights)

    def _checked(self, answer: Any, shape: tuple[int, int], what: str) -> Floats:
        wanted = f"{self.name} must return {what} ({shape[0]:,} x {shape[1]:,})"
        try:
            values = np.array(answer, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError(f"{wanted}, not {type(answer).__name__}.") from None
        if values.shape != shape:
            raise InputError(f"{wanted}; it returned {type(answer).__name__} of the shape {values.shape}.")
        if not np.isfinite(values).all() or values.min() < -1e-9 * values.max():
            raise InputError(f"{wanted}, finite and not negative; they range from {values.min()} to {values.max()}.")
        return np.maximum(values, 0)
