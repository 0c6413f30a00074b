"""The contract of a reference-based method: arrays in, arrays out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._utils.types import Floats, Ints, Modality, Unit
from ..base import Method

if TYPE_CHECKING:
    import pandas as pd

    from ..._utils.matrix import Samples
    from ...reference import Reference


@dataclass(frozen=True, eq=False)
class BasedProblem:
    """What a reference-based method is given.

    Bulk and reference keep all their genes, because some methods take totals before matching. Gene
    ``bulk_genes[i]`` of the one is gene ``reference_genes[i]`` of the other; duplicates are already summed.
    """

    bulk: Samples
    reference: Reference
    bulk_genes: Ints
    reference_genes: Ints
    #: The bulk samples' annotations.
    obs: pd.DataFrame | None = None
    modality: Modality = "expression"
    #: The unit that the result will be converted to. It matters only to ``BasedFit.bounds``.
    unit: Unit = "cells"
    #: The coverage wanted of ``BasedFit.bounds``. A method that gives none is resampled.
    interval: float | None = None
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def shared_bulk(self, rows: slice = slice(None)) -> Floats:
        """These samples x the shared genes."""
        return self.bulk.read(rows, self.bulk_genes)


@dataclass(frozen=True, eq=False)
class BasedFit:
    """What a reference-based method returns. Types are in the reference's order."""

    #: Samples x types: shares of the signal (RNA, or DNA for methylation). The caller closes the rows.
    shares: Floats
    #: The signal per cell that turns ``shares`` into shares of cells, up to a factor. ``None`` takes the reference's.
    #: It must follow the user's sizes where ``reference.cell_size_given``, and is ignored if the reference has none.
    cell_size: Floats | None = None
    #: Lower and upper bounds, samples x types, already in ``BasedProblem.unit``.
    bounds: tuple[Floats, Floats] | None = None
    #: Values for each sample, stored as ``obs[f"{key}_{name}"]``.
    obs: dict[str, Any] = field(default_factory=dict)
    #: Stored under ``uns[key]``. Refer to types by position.
    details: dict[str, Any] = field(default_factory=dict)


class BasedMethod(Method, ABC):
    """A method of ``tl.deconvolve``."""

    @abstractmethod
    def fit(self, problem: BasedProblem) -> BasedFit:
        """Estimate each type's share of each sample."""
