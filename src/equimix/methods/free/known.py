"""Profiles from proportions that the user knows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.optimize import minimize

from ..._utils.matrix import closure
from ..._utils.types import Floats, Modality
from .base import FreeFit, FreeMethod, FreeProblem
from .selection import top

_N_GENES = 2000


@dataclass(frozen=True, eq=False)
class KnownProportions(FreeMethod):
    """A back end that has nothing to find but, for proportions of cells, how much RNA each type's cells hold."""

    proportions: Floats

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")
    ordered: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "known_proportions"

    def options(self) -> dict[str, object]:
        return {}

    def fit(self, problem: FreeProblem) -> FreeFit:
        return FreeFit(self.proportions)

    def scale_factors(self, x: Floats) -> Floats:
        """What to divide each sample by, so that it is a mixture of profiles per cell.

        A library's depth says nothing of its RNA per cell, so samples mix in proportions of RNA. The cell sizes are
        those under which these explain highly expressed genes best, with a log-normal prior.
        """
        (n_samples, n_types), totals = self.proportions.shape, x.sum(axis=1)
        means = (1 / totals) @ x
        genes = top(means, min(_N_GENES, int(np.count_nonzero(means))))
        ratios = x[:, genes] / means[genes] / totals[:, None]
        left, values, _ = np.linalg.svd(ratios, full_matrices=False)
        reduced = left * (values / values[0])

        def cost(log_sizes: Floats) -> float:
            basis = np.linalg.qr(closure(self.proportions * np.exp(log_sizes)))[0]
            residual = np.sum((reduced - basis @ (basis.T @ reduced)) ** 2) + 1e-10
            return (n_samples - n_types) * n_types * np.log(residual) + log_sizes @ log_sizes

        sizes = np.exp(minimize(cost, np.zeros(n_types), method="L-BFGS-B", bounds=[(-5, 5)] * n_types).x)
        scale = totals / (self.proportions @ sizes)
        return scale / scale.mean()
