"""The default reference-based method: robust generalised least squares on marker genes.

For sample ``i``, with weights ``w >= 0``, a background ``b >= 0`` and a pseudocount ``c``, the mixture of gene ``g`` is
``m = w @ profiles[:, g] + b + c``, and the fit minimises

    sum over g of  (nu + 1) / 2 * log(1 + (e[i, g] - axes[:, g] @ s)^2 / (nu * variance[i, g]))  +  |s|^2 / 2

over ``w``, ``b`` and the movements ``s``. Between platforms ``e = log((y + c) / m)``. Within a cohort
``e = (y + c) / (a[g] * m) - 1``, where the platform's factors ``a`` are what the fit of the cohort's mean leaves.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from ...._utils.matrix import closure
from ...._utils.messages import listing, warn
from ...._utils.types import Floats, Modality
from ....reference.depth import cell_sizes
from ...bounds import around
from ..base import BasedFit, BasedMethod, BasedProblem
from ..common import sample_names
from .betas import fit_betas
from .cohort import choose_pilot, fit_mean, fit_samples, learn_platform, refit_pilot, screen_samples
from .constants import CONSTANTS
from .intervals import Errors
from .markers import read_markers
from .solver import Solution


@dataclass(frozen=True)
class GLS(BasedMethod):
    """Robust generalised least squares on marker genes, in which a type can be absent and one can dominate.

    Each sample is fitted alone, allowing for any difference between the platforms. The cohort then shows that
    difference gene by gene, and each sample is fitted again without it. Methylation needs only the first
    step. It has no settings.

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.GLS().name
    'gls'
    """

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def fit(self, problem: BasedProblem) -> BasedFit:
        if problem.assay.is_bounded:
            return fit_betas(problem)
        reference, markers = problem.reference, read_markers(problem)
        screening = screen_samples(markers, problem.signal)
        pilot = choose_pilot(markers, screening)
        pilot_weights = refit_pilot(markers, screening, pilot)
        between, mean = fit_mean(markers, pilot, pilot_weights)
        cohort = learn_platform(markers, screening, pilot, pilot_weights, between, mean)
        sizes, size_variance = _sizes(problem)
        to_proportions = 1 / markers.signature.shared_part
        errors = Errors.of(
            cohort.mean, to_proportions / problem.cell_size(sizes), size_variance, is_table=reference.cells is None
        )

        def finish(fit: Solution) -> tuple[Floats, Floats, Floats]:
            covariance = np.zeros((1, 0, 0)) if problem.interval is None else errors.covariance(fit)
            kept = np.column_stack([fit.weights[:, :-1], fit.moved])
            return kept, np.einsum("nii->ni", covariance).copy(), covariance.sum(axis=0)

        blocks, variances, covariance = [], [], np.zeros(1)
        for kept, variance, summed in fit_samples(markers, screening, cohort, finish):
            blocks.append(kept)
            variances.append(variance)
            covariance = covariance + summed
        table = np.vstack(blocks)
        # A sample that is all background has no composition, and is reported as unexplained.
        proportions, details = closure(table[:, :-1] * to_proportions), {"n_markers": len(markers.signature.genes)}
        if (unconverged := table[:, -1] > CONSTANTS.unconverged).any():
            warn(f"The fit had not converged in {listing(sample_names(problem)[unconverged])}.")
        if problem.interval is None:
            return BasedFit(proportions, sizes, details=details)
        margin = ndtri((1 + problem.interval) / 2) * np.sqrt(np.maximum(np.vstack(variances), 0))
        return BasedFit(
            proportions,
            sizes,
            around(closure(proportions / problem.cell_size(sizes)), margin),
            details=details,
            covariance=covariance,
        )


def _sizes(problem: BasedProblem) -> tuple[Floats | None, Floats | float]:
    """The RNA per cell, unless it is the reference's own, and the variance of its logarithm between donors."""
    reference = problem.reference
    if reference.cells is None or problem.result_unit == "rna":
        return None, 0
    sizes, variance = cell_sizes(reference)
    return None if reference.cell_size_given else sizes, variance + reference.size_variance
