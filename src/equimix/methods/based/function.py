"""A user's function as a reference-based method."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..._utils.messages import InputError, listing
from ..._utils.types import Modality
from .base import BasedFit, BasedMethod, BasedProblem


@dataclass(frozen=True)
class BasedFunction(BasedMethod):
    """Calls ``function(bulk, profiles)``, as :func:`equimix.tl.deconvolve` describes."""

    function: Callable[[pd.DataFrame, pd.DataFrame], Any]

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def fit(self, problem: BasedProblem) -> BasedFit:
        reference, shared = problem.reference, problem.shared_profiles()
        shared_part = problem.assay.totals(shared)
        genes = reference.var.index[problem.reference_genes]
        profiles = pd.DataFrame(shared / shared_part[:, None], index=reference.cell_types, columns=genes)
        samples = None if problem.obs is None else problem.obs.index
        bulk = pd.DataFrame(problem.shared_bulk(), index=samples, columns=profiles.columns)
        answer = self.function(bulk, profiles)
        if isinstance(answer, pd.DataFrame):
            if set(answer.columns) == set(profiles.index):
                answer = answer[profiles.index]
            elif not isinstance(answer.columns, pd.RangeIndex):
                raise InputError(f"{self.name} returned {listing(answer.columns)}, not {listing(profiles.index)}.")
            if answer.index.is_unique and len(answer) == len(bulk) and set(answer.index) == set(bulk.index):
                answer = answer.loc[bulk.index]
        proportions = np.asarray(answer, dtype=np.float64)
        if proportions.shape != (len(bulk), len(profiles)) or (proportions < -1e-9).any():
            raise InputError(
                f"{self.name} must return {len(bulk)} samples x {len(profiles)} types of non-negative proportions; it "
                f"returned the shape {proportions.shape}{' with negative values' if (proportions < 0).any() else ''}."
            )
        return BasedFit(np.maximum(proportions, 0) / shared_part)
