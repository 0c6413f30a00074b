"""EpiDISH's robust partial correlations (Teschendorff et al., 2017)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._utils.matrix import row_blocks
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
        profiles = problem.shared_profiles()
        design = np.vstack([profiles / profiles.mean(), np.ones(profiles.shape[1])])
        blocks = row_blocks(problem.bulk.shape[0], max(problem.bulk.shape[1], design.size // 4))
        found = thread_map(lambda rows: self._regress(problem.shared_bulk(rows), design), blocks, "RPC")
        return BasedFit(np.maximum(np.vstack(list(found))[:, :-1], 0))

    def _regress(self, values: Floats, design: Floats) -> Floats:
        seen, filled = values == values, np.nan_to_num(values)
        weights, n_seen = seen.astype(np.float64), seen.sum(axis=1, keepdims=True)
        coefficients, active = np.zeros((len(values), len(design))), np.arange(len(values))
        for _ in range(self.max_iter + 1):
            gram = np.array([(row * design) @ design.T for row in weights])  # one at a time, to stay in the cache
            found = (np.linalg.pinv(gram, hermitian=True) @ ((weights * filled[active]) @ design.T)[..., None])[..., 0]
            moving = np.abs(found - coefficients[active]).max(axis=1) > 1e-7 * np.abs(found).max(axis=1)
            coefficients[active], active = found, active[moving]
            if not len(active):
                break
            sizes = np.abs(values[active] - found[moving] @ design) + 1e-300
            middle = np.take_along_axis(np.sort(sizes, axis=1), (n_seen[active] - [1, 0]) // 2, axis=1)
            weights = np.fmin(self.k / _MAD_OF_NORMAL * middle.mean(axis=1, keepdims=True) / sizes, 1) * seen[active]
        return coefficients
