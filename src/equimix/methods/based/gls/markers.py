"""The genes that ``gls`` may take for markers."""

from __future__ import annotations

import numpy as np

from ...._utils.types import Bools, Floats, Ints
from ..base import BasedProblem
from .constants import CONSTANTS
from .signature import Signature, expression_signature


def choose_signature(problem: BasedProblem) -> Signature:
    """Choose markers among the genes that the bulk measures."""
    survey, reference = problem.signal.survey, problem.reference
    measured = _measured(survey.n_detected, len(survey.scale), reference.type_sums[:, problem.reference_genes])
    genes, read = problem.reference_genes, float(np.median(survey.read))
    if (key := (reference, genes.tobytes(), measured.tobytes(), read)) not in problem.signatures:
        problem.signatures[key] = expression_signature(reference, genes, measured, read)
    return problem.signatures[key]


def _measured(n_detected: Ints, n_samples: int, profiles: Floats) -> Bools:
    """A marker that no sample has shows that its type is absent, unless zeros stand for unmeasured genes.

    A few samples from another source may have those genes all the same.
    """
    least = profiles.min(axis=0)
    housekeeping = n_detected[least >= np.quantile(least, CONSTANTS.housekeeping_quantile)]
    strays = np.quantile(housekeeping, CONSTANTS.padded_fraction, method="higher")
    return n_detected > (strays if strays <= np.ceil(CONSTANTS.padded_fraction * (n_samples - 1)) else -1)
