"""A linear model that many responses share, as an operator that leaves only what a contrast can explain."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._utils.types import Floats


def basis_of(columns: Floats, least: float = 1e-8) -> Floats:
    """An orthonormal basis of columns whose scale is about 1."""
    axes, strengths, _ = np.linalg.svd(columns, full_matrices=False)
    return axes[:, strengths > least]


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Averages samples into independent units, removes each block's mean, and then removes or damps some directions."""

    #: Units x samples.
    average: sparse.csr_array
    #: Blocks x units, with orthonormal rows. There is one block, or one for each subject.
    blocks: sparse.csr_array
    #: Units x directions, orthonormal, and the part of each that is removed.
    axes: Floats
    removed: Floats

    def __call__(self, values: Floats) -> Floats:
        """Samples x anything, as units x anything."""
        return self._of_units(values if self.average.shape[0] == len(values) else self.average @ values)

    def transposed(self, weights: Floats) -> Floats:
        """The weights of the samples that give what these weights of the adjusted units do."""
        return np.asarray(self.average.T @ self._of_units(weights))

    def _of_units(self, values: Floats) -> Floats:
        values = values - self.blocks.T @ (self.blocks @ values)
        return values - self.axes @ (self.removed[:, None] * (self.axes.T @ values))

    @property
    def freedom(self) -> float:
        """The degrees of freedom that are left of independent noise."""
        return float(self.blocks.shape[1] - self.blocks.shape[0] - self.removed @ (2 - self.removed))

    def fixed(self, columns: Floats) -> Adjustment:
        """Also remove these adjusted columns."""
        return self._with(axes := basis_of(self._beyond(columns)), np.ones(axes.shape[1]))

    def random(self, columns: Floats) -> Adjustment:
        """Also allow for effects of these adjusted columns that vary as much as the noise does."""
        axes, strengths, _ = np.linalg.svd(self._beyond(columns), full_matrices=False)
        kept = strengths > 1e-8
        return self._with(axes[:, kept], 1 - 1 / np.sqrt(1 + strengths[kept] ** 2))

    def _beyond(self, columns: Floats) -> Floats:
        return columns - self.axes @ (self.axes.T @ columns)

    def _with(self, axes: Floats, removed: Floats) -> Adjustment:
        return replace(self, axes=np.hstack([self.axes, axes]), removed=np.append(self.removed, removed))


@dataclass(frozen=True, eq=False)
class Design:
    """What is compared, and what is adjusted for."""

    adjustment: Adjustment
    #: Samples x contrasts: an indicator of each group but the control, or one number over twice its standard deviation.
    contrasts: Floats
    names: list[str]
    #: What turns an effect of ``contrasts`` into one for each unit of the user's column.
    per_unit: float = 1.0

    def for_contrast(self, number: int) -> tuple[Adjustment, Floats]:
        """The adjustment with the other contrasts in it, and this one as a column."""
        others = self.adjustment(np.delete(self.contrasts, number, axis=1))
        return self.adjustment.fixed(others), self.contrasts[:, [number]]
