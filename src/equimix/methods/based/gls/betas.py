"""``gls`` for methylation: beta values have one scale on every platform, so each sample is one robust regression.

With proportions ``w`` that sum to 1 and the mixture ``m``, a probe's error is Student's, with the variance
``s^2 + |w|^2 * v + m (1 - m) / reads``: the sample's own noise, that of the profiles, and counting. ``v`` is the
variance between the reference's replicates, plus a part of that between its types.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space
from scipy.special import ndtri

from ...._stats.moderation import moderate
from ...._stats.robust import MEDIAN_CHI_SQUARE
from ...._utils.matrix import row_blocks, row_medians
from ...._utils.parallel import thread_map
from ...._utils.types import Floats
from ....solvers import solve
from ...bounds import around
from ...unknown import Unknown, UnknownModel, estimate_unknown
from ..base import BasedFit, BasedProblem
from .constants import CONSTANTS


@dataclass(frozen=True, eq=False)
class MethylationModel:
    """All that a cohort teaches. The proportions need none of it."""

    #: The mean squared residual that the samples have in common.
    shared_error: float
    unknown: UnknownModel

    @classmethod
    def learn(cls, problem: BasedProblem) -> tuple[MethylationModel, BasedFit]:
        """The model, and the fit of the samples that taught it."""
        proportions, variance, covariance, (totals, squares, counts) = _regress_all(problem)
        pairs = np.vecdot(counts, counts - 1)
        shared = max((np.sum(totals**2) - squares.sum()) / pairs, 0) if pairs else squares.sum() / counts.sum()
        unknown = estimate_unknown(problem.comparison, proportions)
        self = cls(float(shared), unknown.model)
        return self, self._finish(problem, proportions, variance, covariance, unknown)

    def apply(self, problem: BasedProblem, level_probes: Floats) -> BasedFit:
        """Fit later samples, which are also given on the probes of the model of unknown content."""
        proportions, variance, covariance, _ = _regress_all(problem)
        return self._finish(
            problem, proportions, variance, covariance, self.unknown.of_values(level_probes, proportions)
        )

    def _finish(
        self, problem: BasedProblem, proportions: Floats, variance: Floats, covariance: Floats, unknown: Unknown
    ) -> BasedFit:
        """With bounds from each fit's curvature, and from the misfit that the cohort shares."""
        fit = BasedFit(proportions, details={"n_markers": len(problem.bulk_genes)}, unknown=unknown)
        if problem.interval is None:
            return fit
        shape = 4 * proportions * (1 - proportions) + CONSTANTS.spillover
        errors = np.sqrt(variance + CONSTANTS.shared_error**2 * self.shared_error * shape)
        return replace(
            fit, bounds=around(proportions, ndtri((1 + problem.interval) / 2) * errors), covariance=covariance
        )


def _regress_all(problem: BasedProblem) -> tuple[Floats, Floats, Floats, Floats]:
    """The proportions, their variances and summed covariance, and each probe's sum, squares and number of residuals."""
    profiles, between = problem.shared_profiles(), problem.reference.replicate_variance[problem.reference_genes]
    between = between + CONSTANTS.contrast_variance * profiles.var(axis=0)
    contrasts = null_space(np.ones((1, len(profiles))))

    def fit_block(rows: slice) -> tuple[Floats, Floats, Floats]:
        betas, reads = problem.shared_bulk(rows), np.inf if problem.coverage is None else problem.coverage[rows]
        proportions, gram, errors = regress_betas(betas, profiles, between, 1 / np.maximum(reads, 1))
        prior = CONSTANTS.proportion_precision * np.eye(len(profiles) - 1)
        covariance = contrasts @ np.linalg.inv(contrasts.T @ gram @ contrasts + prior) @ contrasts.T
        moments = np.nansum(errors, axis=0), np.nansum(errors**2, axis=0), (errors == errors).sum(axis=0)
        return proportions, covariance, np.stack(moments)

    all_proportions, variances, covariance, sums = [], [], np.zeros(1), np.zeros(1)
    blocks = row_blocks(problem.bulk.shape[0], max(problem.bulk.shape[1], profiles.size // 4, len(profiles) ** 2))
    for proportions, covariances, moments in thread_map(fit_block, blocks, "Deconvolving"):
        all_proportions.append(proportions)
        variances.append(np.einsum("nii->ni", covariances).copy())
        covariance, sums = covariance + covariances.sum(axis=0), sums + moments
    return np.vstack(all_proportions), np.vstack(variances), covariance, sums


def regress_betas(
    betas: Floats, profiles: Floats, between: Floats, per_read: Floats | float
) -> tuple[Floats, Floats, Floats]:
    """The proportions, the curvature, and the errors."""
    seen, values = betas == betas, np.nan_to_num(betas)
    weights, proportions = seen / (CONSTANTS.probe_variance + per_read * CONSTANTS.read_variance), None
    df = np.maximum(seen.sum(axis=1, keepdims=True) - len(profiles) + 1, 0)
    for _ in range(CONSTANTS.probe_steps):
        gram = (weights[:, None] * profiles) @ profiles.T
        proportions = solve(gram, (weights * values) @ profiles.T, "simplex", start=proportions)
        mixture = proportions @ profiles
        squares, counting = (betas - mixture) ** 2, (mixture * (1 - mixture) + CONSTANTS.least_read_variance) * per_read
        # The mean square gives the probes their relative variances, and the median one the scale of an outlier.
        own = np.maximum(np.nanmean(squares - counting, axis=1, keepdims=True), CONSTANTS.least_probe_variance)
        variance = own + np.vecdot(proportions, proportions)[:, None] * between + counting
        scale = np.maximum(
            row_medians(squares / variance) / MEDIAN_CHI_SQUARE, np.any(per_read) * CONSTANTS.least_counted_scale
        )
        variance *= moderate(scale, df, CONSTANTS.probe_variance / own, CONSTANTS.probe_prior_df)
        weights = np.nan_to_num((CONSTANTS.probe_df + 1) / (CONSTANTS.probe_df * variance + squares))
    assert proportions is not None
    return proportions, gram, betas - mixture
