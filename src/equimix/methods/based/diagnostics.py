"""How well the reference explains each sample and gene, after any method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._matrix import closure
from ..._types import Bools, Floats
from .base import BasedProblem


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The fit, unexplained share and flag of each sample, and the misfit of each shared gene."""

    fit: Floats
    unexplained: Floats
    flagged: Bools
    misfit: Floats


def diagnose(problem: BasedProblem, shares: Floats) -> Diagnosis:
    """Compare the samples with the mixtures that ``shares`` (of the signal, rows summing to 1) describe."""
    bulk = closure(np.nan_to_num(problem.shared_bulk()))
    mixture = shares @ closure(problem.reference.type_sums[:, problem.reference_genes])
    fit = np.sqrt(bulk * mixture).sum(axis=1)
    unexplained = np.maximum(bulk - 10 * mixture, 0).sum(axis=1)
    return Diagnosis(fit, unexplained, unexplained > 0.5, np.log2((bulk + 1e-6) / (mixture + 1e-6)).mean(axis=0))
