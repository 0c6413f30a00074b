"""EpiDISH's robust partial correlations (Teschendorff et al., 2017)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._utils.matrix import closure, row_blocks
from ..._utils.messages import InputError, require_count
from ..._utils.parallel import thread_map
from ..._utils.types import Floats, Modality
from .base import BasedFit, BasedMethod, BasedProblem

_MAD_OF_NORMAL = 0.6745


@dataclass(frozen=True)
class RPC(BasedMethod):
    """Huber's regression with an intercept on all shared probes or genes. Negative coefficients are set to zero.

    Parameters
    ----------
    k
        Residuals beyond this many standard deviations, taken from their median size, count less.
    max_iter
        The most steps of reweighting.

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.RPC().name
    'rpc'
    """

    k: float = 1.345
    max_iter: int = 50

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def __post_init__(self) -> None:
        require_count(self.max_iter, "max_iter")
        if not self.k > 0:
            raise InputError(f"`k` must be a positive number, not {self.k!r}.")

    def fit(self, problem: BasedProblem) -> BasedFit:
        sums = problem.reference.type_sums
        profiles = (closure(sums) if problem.modality == "expression" else sums)[:, problem.reference_genes]
        design = np.vstack([profiles / profiles.mean(), np.ones(profiles.shape[1])])
        blocks = row_blocks(problem.bulk.shape[0], max(problem.bulk.shape[1], design.size // 4))
        found = thread_map(lambda rows: self._regress(problem.shared_bulk(rows), design), blocks, "RPC")
        return BasedFit(np.maximum(np.vstack(list(found))[:, :-1], 0))

    def _regress(self, values: Floats, design: Floats) -> Floats:
        weights, filled = (values == values).astype(np.float64), np.nan_to_num(values)
        coefficients, active = np.zeros((len(values), len(design))), np.arange(len(values))
        median = np.median if weights.all() else np.nanmedian
        for _ in range(self.max_iter + 1):
            weighted = weights[:, None] * design
            found = (np.linalg.pinv(weighted @ design.T, hermitian=True) @ (weighted @ filled[active, :, None]))[..., 0]
            moving = np.abs(found - coefficients[active]).max(axis=1) > 1e-7 * np.abs(found).max(axis=1)
            coefficients[active], active = found, active[moving]
            if not len(active):
                break
            sizes = np.abs(values[active] - found[moving] @ design) + 1e-300
            limits = self.k * median(sizes, axis=1, keepdims=True) / _MAD_OF_NORMAL
            weights = np.nan_to_num(np.minimum(limits / sizes, 1))
        return coefficients
