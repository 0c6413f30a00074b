"""TOAST (csDeconv; Li and Wu 2019)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ..._utils.messages import InputError, Parameter, logger, progress, require_count
from ..._utils.types import Floats, Ints, Modality
from .alternating import cluster_start
from .base import FreeFit, FreeMethod, FreeProblem
from .prede import corrected_aic
from .reffreeewas import cell_mix, on_unit_scale
from .selection import moments, most_variable, top

_INNER_ITERATIONS = 10
# The original starts from the top genes where there are fewer than this.
_FEW_GENES = 2000


class Step(NamedTuple):
    """One fit, its error over all genes, and the genes that it chooses for the next."""

    proportions: Floats
    rmse: float
    next_genes: Ints


@dataclass(frozen=True, kw_only=True)
class Toast(FreeMethod):
    """TOAST: RefFreeEWAS, refitted on the genes that differ most between the types that it found.

    Parameters
    ----------
    n_markers
        About how many genes each fit uses.
    max_iter
        How often they are chosen anew. The search ends early, with the same answer, once a choice repeats.
    clip_negative
        Set negative profile values to zero before comparing the types.
    n_genes
        Choose among this many genes, those whose ``log(1 + x / max(x))`` varies most; ``None`` is all.
    bounded
        As in :class:`RefFreeEWAS`.

    See Also
    --------
    equimix.tl.iecp : Runs this method.
    equimix.methods.RefFreeEWAS : The fit that it repeats.

    References
    ----------
    - TOAST: Li and Wu 2019, *Genome Biology*. https://doi.org/10.1186/s13059-019-1778-0

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 20, cell_type="cell_type")
    >>> em.tl.iecp(bulk, 5, method=em.methods.Toast(n_markers=100))
    >>> bulk.obsm["iecp"].shape
    (20, 5)
    """

    n_markers: int = 2000
    max_iter: int = 30
    clip_negative: bool = True
    n_genes: int | None = 5000
    bounded: bool = False

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def __post_init__(self) -> None:
        require_count(self.n_markers, "n_markers")
        require_count(self.max_iter, "max_iter", least=0)
        if self.n_genes is not None:
            require_count(self.n_genes, "n_genes")

    def select_genes(self, x: Floats) -> Ints | None:
        return most_variable(np.log1p(x / np.nanmax(x)), self.n_genes)

    def fit(self, problem: FreeProblem) -> FreeFit:
        steps, seen = [], set()
        for step in progress(islice(self.steps(problem), self.max_iter + 1), "TOAST", self.max_iter + 1):
            steps.append(step)
            if (genes := np.sort(step.next_genes).tobytes()) in seen:
                break
            seen.add(genes)
        else:
            logger.info("TOAST's genes had not settled after %d rounds; the best so far is kept.", self.max_iter)
        errors = np.array([step.rmse for step in steps])
        best = int(errors.argmin())
        details = {"rmse_by_iteration": errors, "chosen_iteration": best, "converged": len(seen) < len(steps)}
        return FreeFit(steps[best].proportions, details=details)

    def n_types_criteria(self, problem: FreeProblem, candidates: Sequence[int]) -> dict[str, Floats]:
        problem = problem.on_genes(self.select_genes(problem.x))
        fits = [self.fit(replace(problem, n_types=n_types)) for n_types in candidates]
        misfits = problem.x.size * np.array([fit.details["rmse_by_iteration"].min() for fit in fits]) ** 2
        return {"aic": corrected_aic(misfits, problem.x.size, np.array(candidates) * sum(problem.x.shape))}

    def steps(self, problem: FreeProblem) -> Iterator[Step]:
        """The first fit and every one after it, without end."""
        (x, _, constraint), n_types = on_unit_scale(problem, bounded=self.bounded), problem.n_types
        if len(x) <= n_types or self.n_markers < n_types:
            raise InputError(
                f"TOAST needs more samples than cell types, and as many markers; there are {len(x)} samples, "
                f"{self.n_markers} markers and {n_types} types. Lower ",
                Parameter("n_types"),
                ", or use the default method.",
            )
        filled = np.where(np.isnan(x), moments(x)[0], x)
        skipped = self.n_markers if x.shape[1] >= max(_FEW_GENES, 2 * self.n_markers) else 0
        genes = top(moments(np.log1p(x))[1], skipped + self.n_markers)[skipped:]
        while True:
            chosen = x.take(genes, axis=1)
            proportions = cell_mix(chosen, cluster_start(chosen, n_types, "complete"), _INNER_ITERATIONS, constraint)[0]
            statistics, rmse = contrasts(filled, proportions, clip_negative=self.clip_negative)
            per_type = int(self.n_markers / n_types * 1.2)
            genes = pd.unique(np.concatenate([top(np.abs(of_type), per_type) for of_type in statistics]))
            yield Step(proportions, rmse, genes)


def contrasts(x: Floats, proportions: Floats, *, clip_negative: bool) -> tuple[Floats, float]:
    """Types x genes t statistics of each type against the mean of the others, and the regression's RMSE."""
    n_samples, n_types = proportions.shape
    inverse = np.linalg.pinv(proportions)
    profiles = inverse @ x
    residuals = proportions @ profiles
    residuals -= x
    squares = np.einsum("ng,ng->g", residuals, residuals)
    contrast = (n_types * np.eye(n_types) - 1) / max(1, n_types - 1)
    differences = contrast @ (np.maximum(profiles, 0) if clip_negative else profiles)
    errors = np.outer(np.linalg.norm(contrast @ inverse, axis=1), np.sqrt(squares / (n_samples - n_types)))
    statistics = np.divide(differences, errors, out=np.zeros_like(errors), where=errors > 0)
    return statistics, float(np.sqrt(squares.sum() / x.size))
