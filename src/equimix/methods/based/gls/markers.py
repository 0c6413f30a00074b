"""The genes that ``gls`` may take for markers."""

from __future__ import annotations

import numpy as np

from ...._utils.types import Bools, Floats
from ..base import BasedProblem
from .constants import CONSTANTS
from .signature import Signature, expression_signature


def choose_signature(problem: BasedProblem) -> Signature:
    """Choose markers among the genes that the bulk measures."""
    survey, reference = problem.signal.survey, problem.reference
    measured = _measured(survey.mean, reference.type_sums[:, problem.reference_genes])
    genes, read = problem.reference_genes, float(np.median(survey.read))
    if (key := (reference, genes.tobytes(), measured.tobytes(), read)) not in problem.signatures:
        problem.signatures[key] = expression_signature(reference, genes, measured, read)
    return problem.signatures[key]


def _measured(mean: Floats, profiles: Floats) -> Bools:
    """A marker that no sample has shows that its type is absent, unless zeros stand for unmeasured genes."""
    least = profiles.min(axis=0)
    is_padded = (
        np.mean(mean[least >= np.quantile(least, CONSTANTS.housekeeping_quantile)] == 0) > CONSTANTS.padded_fraction
    )
    return mean > 0 if is_padded else np.ones(len(mean), dtype=bool)
