"""Non-negative least squares, the baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._utils.matrix import closure
from ..._utils.parallel import thread_map
from ..._utils.types import Floats, Modality
from ...solvers import Constraint, least_squares
from .base import BasedFit, BasedMethod, BasedProblem


@dataclass(frozen=True)
class NNLS(BasedMethod):
    """Unweighted non-negative least squares on all shared genes.

    Beta values are fitted with shares that sum to 1, on the probes that each sample has.

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.NNLS().name
    'nnls'
    """

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def fit(self, problem: BasedProblem) -> BasedFit:
        is_expression = problem.modality == "expression"
        profiles = closure(problem.reference.type_sums) if is_expression else problem.reference.type_sums
        constraint: Constraint = "nonnegative" if is_expression else "simplex"
        design = profiles[:, problem.reference_genes].T

        def fit_block(rows: slice) -> Floats:
            return least_squares(design, problem.shared_bulk(rows), constraint)

        return BasedFit(np.vstack(list(thread_map(fit_block, problem.bulk.blocks(), "NNLS"))))
