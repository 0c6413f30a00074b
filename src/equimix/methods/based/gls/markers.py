"""The genes that ``gls`` may take for markers."""

from __future__ import annotations

import numpy as np

from ..base import BasedProblem
from .signature import Signature, expression_signature


def choose_signature(problem: BasedProblem) -> Signature:
    """Choose markers among the genes that the bulk measures."""
    survey, reference = problem.signal.survey, problem.reference
    measured = survey.measured(reference.type_sums[:, problem.reference_genes])
    genes, read = problem.reference_genes, float(np.median(survey.read))
    if (key := (reference, genes.tobytes(), measured.tobytes(), read)) not in problem.signatures:
        problem.signatures[key] = expression_signature(reference, genes, measured, read)
    return problem.signatures[key]
