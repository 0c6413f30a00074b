"""PREDE (Qin et al. 2020)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

import numpy as np

from ..._utils.messages import InputError, progress, require_count, warn
from ..._utils.types import Floats, Ints, Modality
from .alternating import alternate, cluster_start
from .base import FreeFit, FreeMethod, FreeProblem
from .selection import moments, top

# The tolerance refers to data whose largest value is this.
_LARGEST = 100


@dataclass(frozen=True, kw_only=True)
class Prede(FreeMethod):
    """PREDE: alternating least squares to convergence, with any known profiles held fixed.

    Parameters
    ----------
    max_iter
        The maximum number of iterations.
    tol
        Stop once the residual sum of squares moves by less than this, on data scaled to a maximum of 100.
    n_genes
        Fit this many genes, those of greatest ``sd / (mean + max(x))``; ``None`` fits all.

    See Also
    --------
    equimix.tl.iecp : Runs this method.
    equimix.methods.RefFreeEWAS : The same model, stopped early.

    References
    ----------
    - PREDE: Qin et al. 2020, *PLoS Computational Biology*. https://doi.org/10.1371/journal.pcbi.1008452

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 20, cell_type="cell_type")
    >>> em.tl.iecp(bulk, 5, method=em.methods.Prede(max_iter=50))
    >>> bulk.obsm["iecp"].shape
    (20, 5)
    """

    max_iter: int = 500
    tol: float = 1e-10
    n_genes: int | None = 1000

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")
    takes_known_profiles: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.max_iter, "max_iter")
        if self.n_genes is not None:
            require_count(self.n_genes, "n_genes")
        if not self.tol >= 0:
            raise InputError(f"`tol` must be zero or more, not {self.tol!r}.")

    def select_genes(self, x: Floats) -> Ints | None:
        if self.n_genes is None or self.n_genes >= x.shape[1]:
            return None
        means, variances = moments(x)
        return top(np.sqrt(variances) / (means + np.nanmax(x)), self.n_genes)

    def fit(self, problem: FreeProblem) -> FreeFit:
        covered = _covered(problem)
        proportions, profiles, _, details = self._factorise(problem.on_genes(covered))
        if not details["converged"]:
            warn(f"PREDE had not converged after {self.max_iter} iterations. Raise `max_iter`, or `tol`.")
        return FreeFit(proportions, profiles if covered is None else None, details=details)

    def n_types_criteria(self, problem: FreeProblem, candidates: Sequence[int]) -> dict[str, Floats]:
        problem = problem.on_genes(_covered(problem))
        problem = problem.on_genes(self.select_genes(problem.x))
        quick = replace(self, max_iter=100, tol=1e-4)
        misfits = [
            quick._factorise(replace(problem, n_types=n_types))[2]
            for n_types in progress(candidates, "Trying numbers of types")
        ]
        n_fixed = 0 if problem.known_profiles is None else problem.known_profiles.size
        n_parameters = np.array(candidates) * sum(problem.x.shape) - n_fixed
        return {"aic": corrected_aic(np.array(misfits), int(np.sum(~np.isnan(problem.x))), n_parameters)}

    def _factorise(self, problem: FreeProblem) -> tuple[Floats, Floats, float, dict[str, int]]:
        """Proportions, profiles, the residual sum of squares, and how the iteration ended."""
        x, known = problem.x, problem.known_profiles
        n_unknown = problem.n_types - problem.n_known
        start = cluster_start(x, n_unknown, "ward") if n_unknown else np.empty((x.shape[1], 0))
        steps = alternate(x, start, "simplex", problem.assay.profile_constraint, known)
        tolerance, missing = self.tol * (np.nanmax(x) / _LARGEST) ** 2, np.flatnonzero(np.isnan(x))
        misfits, converged = [0.0], False
        for proportions, profiles in progress(islice(steps, self.max_iter), "PREDE", self.max_iter):
            residuals = (proportions @ profiles.T - x).ravel()
            residuals[missing] = 0
            misfits.append(residuals @ residuals)
            if converged := bool(n_unknown == 0 or abs(misfits[-1] - misfits[-2]) < tolerance):
                break
        return proportions, profiles, misfits[-1], {"n_iter": len(misfits) - 1, "converged": converged}


def corrected_aic(misfits: Floats, n_values: int, n_parameters: Ints) -> Floats:
    """AIC for equal noise in all values, corrected for their number; infinite where parameters outnumber them."""
    spare = n_values - n_parameters - 1
    correction = np.where(spare > 0, 2 * n_parameters * (n_parameters + 1) / np.maximum(spare, 1), np.inf)
    return n_values * np.log(np.maximum(misfits / n_values, np.finfo(float).tiny)) + 2 * n_parameters + correction


def _covered(problem: FreeProblem) -> Ints | None:
    known = problem.known_profiles
    return None if known is None or not np.isnan(known).any() else np.flatnonzero(~np.isnan(known).any(axis=1))
