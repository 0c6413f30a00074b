"""EpiDISH's robust partial correlations (Teschendorff et al., 2017)."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import ClassVar

import numpy as np

from ..._utils.matrix import row_blocks
from ..._utils.messages import InputError, require_count
from ..._utils.parallel import thread_map
from ..._utils.types import Floats, Ints, Modality
from .base import BasedFit, BasedMethod, BasedProblem

_MAD_OF_NORMAL = 0.6745
# A sample's Gram matrix is kept once a step changes it by less than this fraction.
_SETTLED = 1e-2
# A sample has converged once no coefficient moves by more than this fraction of the largest.
_TOLERANCE = 1e-6
# Products of profiles are kept for this many runs of 8 MB. The rest are made in each step, for several samples at once.
_KEPT_RUNS, _LEAST_SAMPLES = 16, 8


@dataclass(frozen=True)
class RPC(BasedMethod):
    """EpiDISH's robust partial correlations: Huber's regression on all shared probes or genes.

    Parameters
    ----------
    k
        Residuals beyond this many robust standard deviations are down-weighted. The fit has an intercept, and negative
        coefficients are set to zero.
    max_iter
        The maximum number of reweighting steps.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.methods.NNLS : Least squares without robust weights.

    References
    ----------
    - EpiDISH: Teschendorff et al. 2017, *BMC Bioinformatics*. https://doi.org/10.1186/s12859-017-1511-5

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
        design = _Design(np.vstack([profiles / profiles.mean(), np.ones(profiles.shape[1])]))
        n_samples, n_genes = problem.bulk.shape
        blocks = row_blocks(n_samples, n_genes, max(2**19, _LEAST_SAMPLES * n_genes))
        found = thread_map(lambda rows: self._regress(problem.shared_bulk(rows), design), blocks, "RPC")
        return BasedFit(np.maximum(np.vstack(list(found))[:, :-1], 0))

    def _regress(self, values: Floats, design: _Design) -> Floats:
        """Reweighted least squares, in steps whose fixed point does not depend on the Gram matrix."""
        missing = [np.flatnonzero(row != row) for row in values]
        weights, values = (values == values).astype(np.float64), np.nan_to_num(values)
        (n_samples, _), size = values.shape, len(design.rows)
        coefficients, inverses = np.zeros((n_samples, size)), np.zeros((n_samples, size, size))
        active = unsettled = np.arange(n_samples)
        clipped, is_settled = values.copy(), np.zeros(n_samples, bool)
        for _ in range(self.max_iter + 1):
            if len(unsettled):
                grams = design.grams(weights[: len(unsettled)])
                is_settled[unsettled] = np.abs(inverses[unsettled] @ grams - np.eye(size)).max(axis=(1, 2)) < _SETTLED
                inverses[unsettled] = np.linalg.pinv(grams, hermitian=True)
            steps = (inverses[active] @ (clipped @ design.rows.T)[..., None])[..., 0]
            coefficients[active] += steps
            active = active[np.abs(steps).max(axis=1) > _TOLERANCE * np.abs(coefficients[active]).max(axis=1)]
            if not len(active):
                break
            unsettled, spare = active[~is_settled[active]], iter(weights)
            clipped = np.matmul(coefficients[active], design.rows, out=clipped[: len(active)])
            for sample, row in zip(active, clipped, strict=True):  # one at a time, to stay in the cache
                residuals = np.subtract(values[sample], row, out=row)
                self._clip(residuals, missing[sample], None if is_settled[sample] else next(spare))
        return coefficients

    def _clip(self, residuals: Floats, missing: Ints, weights: Floats | None) -> None:
        """Multiply one sample's residuals by Huber's weights, in place, and write those to ``weights``."""
        sizes, n_seen = np.abs(residuals), len(residuals) - len(missing)
        sizes[missing], residuals[missing] = np.inf, 0
        ordered = sizes if weights is None else sizes.copy()
        ordered.view(np.int64).partition(n_seen // 2)  # integers have the same order, and are faster
        median = (ordered[: (n_seen + 1) // 2].max() + ordered[n_seen // 2]) / 2
        limit = self.k / _MAD_OF_NORMAL * (median + 1e-300)
        residuals.clip(-limit, limit, out=residuals)
        if weights is not None:
            np.divide(limit, sizes.clip(limit, np.inf, out=sizes), out=weights)


class _Design:
    """Predictors x genes, and the products of its pairs of rows, which give many weighted Gram matrices at once."""

    def __init__(self, rows: Floats) -> None:
        self.rows = np.ascontiguousarray(rows)
        self._first, self._second = np.triu_indices(len(rows))
        self._runs = row_blocks(rows.shape[1], len(self._first))
        self._kept = [self._products(genes) for genes in self._runs[:_KEPT_RUNS]]

    def _products(self, genes: slice) -> Floats:
        part = self.rows[:, genes]
        return np.vstack([row * part[place:] for place, row in enumerate(part)])

    def grams(self, weights: Floats) -> Floats:
        """``(rows * own) @ rows.T`` for every row ``own`` of ``weights``."""
        products = chain(self._kept, map(self._products, self._runs[_KEPT_RUNS:]))
        sums = sum(weights[:, genes] @ pairs.T for genes, pairs in zip(self._runs, products, strict=True))
        grams = np.empty((len(weights), len(self.rows), len(self.rows)))
        grams[:, self._first, self._second] = grams[:, self._second, self._first] = sums
        return grams
