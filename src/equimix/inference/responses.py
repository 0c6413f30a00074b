"""The samples as the test of expression reads them, and each type's part in each gene."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._utils.matrix import closure, evenly_spaced, row_medians
from .._utils.types import Floats, Ints
from .design import Adjustment

_N_LEARNING_GENES = 2000


@dataclass(frozen=True, eq=False)
class Responses:
    """The genes that can be tested. A response is the log ratio of bulk to mixture, or the beta value."""

    #: Samples x genes, float32: counts per million, or beta values with gaps.
    values: Floats
    #: Each type's share of the signal, and types x genes profiles of any common scale (all ones for methylation).
    shares: Floats
    profiles: Floats
    floor: float
    is_methylation: bool
    #: How much of the mixtures' variation the samples show. Errors of the shares, and an array's background, lower it.
    fidelity: float = 1
    #: Each sample's median response, as a column.
    sizes: Floats | float = 0

    def read(self, genes: Ints | slice) -> tuple[Floats, Floats, Floats]:
        """The responses with their gaps filled, the mixtures, and the number of gaps."""
        values, mixture = self.values[:, genes].astype(np.float64), self.shares @ self.profiles[:, genes]
        gaps = np.isnan(values)
        if self.is_methylation:
            values = np.where(gaps, np.nanmean(values, axis=0), values) if gaps.any() else values
        else:
            values = np.log(values + self.floor) - self.fidelity * np.log(mixture) - self.sizes
        return values, mixture, gaps.sum(axis=0)

    def parts(self, genes: Ints | slice) -> Floats:
        """Genes x types: each type's part of the gene in the average sample."""
        return closure(self.profiles[:, genes].T * self.shares.mean(axis=0))

    def learning_genes(self) -> Ints:
        """A sample of the genes, without the faintest third."""
        ranked = np.argsort(np.nanmean(self.values, axis=0), kind="stable")
        ranked = ranked[0 if self.is_methylation else len(ranked) // 3 :]
        return ranked[evenly_spaced(len(ranked), _N_LEARNING_GENES)]

    def log_shares(self) -> Floats:
        """Kept finite, with a slope of 1 at the mean."""
        return 1.1 * np.log(self.shares + 0.1 * self.shares.mean(axis=0) + 1e-9)

    def calibrated(self, adjustment: Adjustment) -> Responses:
        """With the sizes and the fidelity."""
        if self.is_methylation:
            return self
        values, mixture, _ = self.read(self.learning_genes())
        sizes = row_medians(values - values.mean(axis=0))
        left, expected = adjustment(values - sizes), adjustment(np.log(mixture))
        weights = 1 / (left.var(axis=0) + np.median(left.var(axis=0)) + 1e-12)
        slope = np.vecdot(left.T, expected.T) @ weights / (np.vecdot(expected.T, expected.T) @ weights + 1e-9)
        return replace(self, sizes=sizes, fidelity=float(np.clip(1 + slope, 0.1, 1)))
