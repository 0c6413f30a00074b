"""What is compared, and what is adjusted for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._utils.types import Floats, Ints
from .linear import LinearModel


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of a comparison."""

    #: Samples x contrasts: an indicator of each group but the control, or one number over twice its standard deviation.
    contrasts: Floats
    names: list[str]
    #: Samples x terms, with a constant in their span.
    covariates: Floats
    #: Each sample's group. A number's samples are of one, unless it takes just two values.
    groups: Ints
    #: Each sample's subject, if some have several samples.
    subjects: Ints | None = None
    #: What turns an effect of ``contrasts`` into one for each unit of the user's column.
    per_unit: float = 1.0

    def model(self, contrast: int) -> LinearModel:
        """The model whose last column is this contrast. The other contrasts are adjusted for."""
        nuisance = basis_of(np.hstack([self.covariates, np.delete(self.contrasts, contrast, axis=1)]))
        columns = np.column_stack([nuisance * np.sqrt(len(nuisance)), self.contrasts[:, contrast]])
        return LinearModel(columns, np.zeros(columns.shape[1]), np.ones(len(columns)), self.subjects)


def basis_of(columns: Floats, least: float = 1e-8) -> Floats:
    """An orthonormal basis of columns whose scale is about 1."""
    axes, strengths, _ = np.linalg.svd(columns, full_matrices=False)
    return axes[:, strengths > least]
