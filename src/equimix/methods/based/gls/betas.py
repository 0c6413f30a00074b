"""``gls`` for methylation: beta values have one scale on every platform, so each sample is one robust regression.

With shares ``w`` that sum to 1 and the mixture ``m``, a probe's error is Student's, with the variance
``s^2 + |w|^2 * v + m (1 - m) / reads``: the sample's own noise, that between the reference's replicates, and counting.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import null_space
from scipy.special import ndtri

from ...._utils.matrix import row_blocks, row_medians
from ...._utils.parallel import thread_map
from ...._utils.types import Floats
from ....solvers import solve
from ...bounds import around
from ..base import BasedFit, BasedProblem

_TAILS, _STEPS = 20, 8
# The variance of a probe's error before any is seen, which counts as this many probes.
_USUAL_NOISE, _USUAL_WEIGHT = 0.05**2, 3
# What all samples leave alike shows that the profiles are off. A share of a half errs by this many times that.
_SHARED_ERROR = 0.7


def fit_betas(problem: BasedProblem) -> BasedFit:
    """With bounds from each fit's curvature, and from the misfit that the cohort shares."""
    profiles, (n_samples, _) = problem.reference.type_sums[:, problem.reference_genes], problem.bulk.shape
    between = problem.reference.replicate_variance[problem.reference_genes]
    moves = null_space(np.ones((1, len(profiles))))

    def fit_block(rows: slice) -> tuple[Floats, Floats, Floats]:
        betas, reads = problem.shared_bulk(rows), np.inf if problem.coverage is None else problem.coverage[rows]
        shares, gram, errors = _regress(betas, profiles, between, 1 / np.maximum(reads, 1))
        # A share cannot be off by more than 1, however few probes there are.
        covariance = moves @ np.linalg.inv(moves.T @ gram @ moves + 8 * np.eye(len(profiles) - 1)) @ moves.T
        return (
            shares,
            covariance,
            np.stack([np.nansum(errors, axis=0), np.nansum(errors**2, axis=0), (errors == errors).sum(axis=0)]),
        )

    all_shares, variances, covariance, sums = [], [], np.zeros(1), np.zeros(1)
    blocks = row_blocks(n_samples, max(problem.bulk.shape[1], profiles.size // 4, len(profiles) ** 2))
    for shares, covariances, moments in thread_map(fit_block, blocks, "Deconvolving"):
        all_shares.append(shares)
        variances.append(np.einsum("nii->ni", covariances).copy())
        covariance, sums = covariance + covariances.sum(axis=0), sums + moments
    shares, details = np.vstack(all_shares), {"n_markers": profiles.shape[1]}
    if problem.interval is None:
        return BasedFit(shares, details=details)
    totals, squares, counts = sums
    pairs = np.vecdot(counts, counts - 1)
    shared = max((np.sum(totals**2) - squares.sum()) / pairs, 0) if pairs else squares.sum() / counts.sum()
    variance = np.vstack(variances) + _SHARED_ERROR**2 * shared * (4 * shares * (1 - shares) + 0.2)
    bounds = around(shares, ndtri((1 + problem.interval) / 2) * np.sqrt(variance))
    return BasedFit(shares, bounds=bounds, details=details, covariance=covariance)


def _regress(
    betas: Floats, profiles: Floats, between: Floats, per_read: Floats | float
) -> tuple[Floats, Floats, Floats]:
    """The shares, the curvature, and the errors."""
    seen, values = betas == betas, np.nan_to_num(betas)
    weights, shares = seen / (_USUAL_NOISE + per_read / 8), None
    freedom = np.maximum(seen.sum(axis=1, keepdims=True) - len(profiles) + 1, 0)
    for _ in range(_STEPS):
        gram = (weights[:, None] * profiles) @ profiles.T
        shares = solve(gram, (weights * values) @ profiles.T, "simplex", start=shares)
        mixture = shares @ profiles
        squares, counting = (betas - mixture) ** 2, (mixture * (1 - mixture) + 0.01) * per_read
        # The mean square gives the probes their relative variances, and the median one the scale of an outlier.
        own = np.maximum(np.nanmean(squares - counting, axis=1, keepdims=True), 1e-4)
        variance = own + np.vecdot(shares, shares)[:, None] * between + counting
        scale = np.maximum(row_medians(squares / variance) / 0.455, np.any(per_read) * 0.5)
        variance *= (freedom * scale + _USUAL_WEIGHT * _USUAL_NOISE / own) / (freedom + _USUAL_WEIGHT)
        weights = np.nan_to_num((_TAILS + 1) / (_TAILS * variance + squares))
    assert shares is not None
    return shares, gram, betas - mixture
