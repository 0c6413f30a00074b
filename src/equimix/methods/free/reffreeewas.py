"""RefFreeEWAS (RefFreeCellMix; Houseman et al. 2016)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np

from ..._utils.messages import InputError, progress, require_count
from ..._utils.types import Floats, Ints, Modality
from ...solvers import Constraint, least_squares
from .alternating import alternate, cluster_start
from .base import FreeFit, FreeMethod, FreeProblem
from .selection import moments, most_variable

_N_RESAMPLES = 5
_RESAMPLE_ITERATIONS = 5


@dataclass(frozen=True, kw_only=True)
class RefFreeEWAS(FreeMethod):
    """RefFreeEWAS: a few rounds of alternating least squares, started from clusters of samples.

    Parameters
    ----------
    n_iter
        The number of iterations. The method stops far short of convergence, so this is part of it.
    n_genes
        Fit this many of the most variable genes; ``None`` fits all.
    bounded
        Cap expression profiles at the largest value in the data, as the original does inside IECP. Methylation
        profiles always end at 1.

    See Also
    --------
    equimix.tl.iecp : Runs this method.
    equimix.methods.Toast : Adds a choice of genes.

    References
    ----------
    - RefFreeEWAS: Houseman et al. 2016, *BMC Bioinformatics*. https://doi.org/10.1186/s12859-016-1140-4

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 20, cell_type="cell_type")
    >>> em.tl.iecp(bulk, 5, method=em.methods.RefFreeEWAS(n_iter=20))
    >>> bulk.obsm["iecp"].shape
    (20, 5)
    """

    n_iter: int = 10
    n_genes: int | None = 10_000
    bounded: bool = False

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def __post_init__(self) -> None:
        require_count(self.n_iter, "n_iter")
        if self.n_genes is not None:
            require_count(self.n_genes, "n_genes")

    def select_genes(self, x: Floats) -> Ints | None:
        return most_variable(x, self.n_genes)

    def fit(self, problem: FreeProblem) -> FreeFit:
        x, unit, constraint = on_unit_scale(problem, bounded=self.bounded)
        if problem.n_types == 1:
            return FreeFit(np.ones((len(x), 1)), unit * moments(x)[0][:, None])
        proportions, profiles = cell_mix(x, cluster_start(x, problem.n_types, "legacy_ward"), self.n_iter, constraint)
        return FreeFit(proportions, profiles * unit)

    def n_types_criteria(self, problem: FreeProblem, candidates: Sequence[int]) -> dict[str, Floats]:
        x, _, constraint = on_unit_scale(problem.on_genes(self.select_genes(problem.x)), bounded=self.bounded)
        resamples: list[Ints] = []
        while len(resamples) < _N_RESAMPLES:
            drawn = problem.rng.integers(len(x), size=len(x))
            if len(np.unique(drawn)) < len(x):
                resamples.append(drawn)
        deviance = [
            deviances(x, n_types, resamples, self.n_iter, constraint).mean()
            for n_types in progress(candidates, "Trying numbers of types")
        ]
        return {"bootstrap_deviance": np.array(deviance), **information_criteria(x, candidates)}


def on_unit_scale(problem: FreeProblem, *, bounded: bool) -> tuple[Floats, float, Constraint]:
    """The values within 0 and 1, what they were divided by, and the constraint on profiles."""
    if problem.assay.is_bounded:
        return problem.x, 1.0, "box"
    unit = float(problem.x.max())
    return problem.x / unit, unit, "box" if bounded else problem.assay.profile_constraint


def cell_mix(x: Floats, start: Floats, n_iter: int, constraint: Constraint) -> tuple[Floats, Floats]:
    """Proportions, whose rows sum to at most 1, and profiles."""
    return next(islice(alternate(x, start, "capped", constraint), n_iter - 1, None))


def deviances(x: Floats, n_types: int, resamples: Sequence[Ints], n_iter: int, constraint: Constraint) -> Floats:
    """For each resample, the Gaussian deviance a sample of those that it leaves out."""

    def fit(values: Floats, start: Floats, iterations: int) -> tuple[Floats, Floats]:
        if n_types == 1:
            return np.ones((len(values), 1)), moments(values)[0][:, None]
        return cell_mix(values, start, iterations, constraint)

    start, found = fit(x, cluster_start(x, n_types, "complete"), n_iter)[1], []
    for drawn in resamples:
        kept, left_out = x[drawn], np.delete(x, drawn, axis=0)
        proportions, profiles = fit(kept, start, _RESAMPLE_ITERATIONS)
        counts = (~np.isnan(kept)).sum(axis=0)
        variances = np.maximum(np.nansum((kept - proportions @ profiles.T) ** 2, axis=0), 1e-9) / np.maximum(counts, 1)
        errors = left_out - least_squares(profiles, left_out, "capped") @ profiles.T
        found.append(np.nansum((np.log(2 * np.pi * variances) + errors**2 / variances)[:, counts > 0]) / len(left_out))
    return np.array(found)


def information_criteria(x: Floats, candidates: Sequence[int]) -> dict[str, Floats]:
    """AIC and BIC of the truncated SVD, with a variance for each gene."""
    x = x[:, moments(x)[1] > 0]
    x = np.where(np.isnan(x), moments(x)[0], x)
    n_samples, n_genes = x.shape
    if max(candidates) >= min(x.shape):
        raise InputError(f"These criteria need fewer types than the {n_samples} samples and {n_genes} varying genes.")
    _, values, loadings = np.linalg.svd(x, full_matrices=False)
    left = np.cumsum(((values[:, None] * loadings) ** 2)[::-1], axis=0)[::-1][list(candidates)]
    misfit = x.size + n_samples * np.log(np.maximum(left / n_samples, np.finfo(float).tiny)).sum(axis=1)
    n_parameters = n_genes + np.array(candidates) * (n_genes + n_samples)
    return {"aic": misfit + 2 * n_parameters, "bic": misfit + np.log(n_samples) * n_parameters}
