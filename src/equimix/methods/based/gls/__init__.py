"""The default reference-based method: robust generalised least squares on marker genes.

For sample ``i``, with weights ``w >= 0``, a background ``b >= 0`` and a pseudocount ``c``, the mixture of gene ``g`` is
``m = w @ profiles[:, g] + b + c``, and the fit minimises

    sum over g of  (df + 1) / 2 * log(1 + (e[i, g] - axes[:, g] @ s)^2 / (df * variance[i, g]))
    + |s|^2 / (2 * dispersion[i])

over ``w``, ``b`` and the scores ``s``. Between platforms ``e = log((y + c) / m)``. Within a cohort
``e = (y + c) / (a[g] * m) - 1``, where the platform's factors ``a`` are what the fit of the cohort's mean leaves.
The variance is that of a quasi-likelihood for counts: a dispersion, plus one over the expected number of reads.
``expression.py`` runs the stages in order, and ``betas.py`` is the model for methylation.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ...._utils.types import Modality
from ..base import BasedFit, BasedMethod, BasedProblem
from .betas import MethylationModel
from .expression import ExpressionModel


@dataclass(frozen=True)
class GLS(BasedMethod):
    """Robust generalised least squares on marker genes, in which a type can be absent and one can dominate.

    Each sample is fitted alone, allowing for any difference between the platforms. The cohort then shows that
    difference gene by gene, and each sample is fitted again without it. Methylation needs only the first
    step. It has no settings. :func:`equimix.tl.train` keeps what a cohort taught it, for later samples.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.tl.train : Keep a cohort's platform effect for later samples.

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.GLS().name
    'gls'
    """

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def fit(self, problem: BasedProblem) -> BasedFit:
        return learn(problem)[1]


def learn(problem: BasedProblem) -> tuple[ExpressionModel | MethylationModel, BasedFit]:
    """What these samples teach, and their own fit."""
    return MethylationModel.learn(problem) if problem.assay.is_bounded else ExpressionModel.learn(problem)
