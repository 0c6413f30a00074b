"""The samples on their marker genes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._utils.types import Bools, Floats
from ..base import BasedProblem
from .constants import CONSTANTS
from .signature import Signature, expression_signature


@dataclass(frozen=True, eq=False)
class Markers:
    """The signature, samples x its genes as float32, and the pseudocount of their ratios."""

    signature: Signature
    samples: Floats
    pseudocount: float


def read_markers(problem: BasedProblem) -> Markers:
    """Choose markers among the genes that the bulk measures, and read the samples on them."""
    signal, reference = problem.signal, problem.reference
    profiles, mean = reference.type_sums[:, problem.reference_genes], signal.survey.mean
    one_read = float(np.median(signal.survey.read))
    signature = expression_signature(reference, problem.reference_genes, _measured(mean, profiles), one_read)
    return Markers(signature, signal.take(signature.genes), CONSTANTS.pseudocount + one_read)


def _measured(mean: Floats, profiles: Floats) -> Bools:
    """A marker that no sample has shows that its type is absent, unless zeros stand for unmeasured genes."""
    least = profiles.min(axis=0)
    is_padded = (
        np.mean(mean[least >= np.quantile(least, CONSTANTS.housekeeping_quantile)] == 0) > CONSTANTS.padded_fraction
    )
    return mean > 0 if is_padded else np.ones(len(mean), dtype=bool)
