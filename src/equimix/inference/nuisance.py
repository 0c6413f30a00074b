"""What the test of expression adjusts for unasked: the shares, and hidden factors such as a type that is missing."""

from __future__ import annotations

import numpy as np

from .._stats.ica import skewness_ica
from .._stats.rank import marchenko_pastur_edge
from .._utils.types import Floats
from .design import Adjustment, basis_of
from .responses import Responses

_MOST_FACTORS = 10
# A gene's misfit to a type's log share, over the root of the mean share; for methylation, a probe's slope on the share.
_SHARE_EFFECT = {False: 0.3, True: 0.4}
# A factor's difference between groups is put down to chance up to this t statistic.
_CHANCE = 2.5
# A factor is a missing type if its loadings have this skew, as markers give them.
_MISSING = 1.0


def with_nuisance(adjustment: Adjustment, responses: Responses, contrast: Floats) -> tuple[Adjustment, Floats | None]:
    """The wider adjustment and, if a type is missing, the samples' weights that give its part in a gene."""
    genes = responses.learning_genes()
    values, within = responses.read(genes)[0], adjustment.fixed(adjustment(contrast))
    noise = np.sqrt(np.median((within(values) ** 2).sum(axis=0)) / within.freedom)
    adjustment = _with_shares(adjustment, responses, noise)
    scores, gaps = _hidden_factors(adjustment, values, contrast, responses.shares)
    if scores.shape[1] == 0:
        return adjustment, None
    gauge = None if responses.is_methylation else _missing_type(adjustment.transposed(scores), values)
    return adjustment.fixed(scores + gaps), gauge


def _with_shares(adjustment: Adjustment, responses: Responses, noise: float) -> Adjustment:
    """As random effects that take at most half of the degrees of freedom, so that a few samples keep some."""
    shares = responses.shares
    columns = shares if responses.is_methylation else np.sqrt(shares.mean(axis=0)) * responses.log_shares()
    columns = adjustment(_SHARE_EFFECT[responses.is_methylation] / (noise + 1e-6) * columns)
    while (damped := adjustment.random(columns)).freedom - 1 < (adjustment.freedom - 1) / 2:
        columns *= 0.8
    return damped


def _hidden_factors(adjustment: Adjustment, values: Floats, contrast: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Units x factors from the residuals, and their parts along the tested directions, from the effects of most genes.

    Beyond chance, a difference counts as the factor's only if the factor varies alike and overlaps in both groups, as a
    type that the reference lacks would. Otherwise it is the response itself.
    """
    values, tested = adjustment(values), basis_of(adjustment(contrast))
    if adjustment.freedom > 4 * shares.shape[1]:  # or the changes in one type would be taken for a factor
        slopes = adjustment(contrast * (shares - shares.mean(axis=0)))
        tested = np.hstack([tested, basis_of(slopes - tested @ (tested.T @ slopes))])
    freedom, effects = adjustment.freedom - tested.shape[1], tested.T @ values
    residuals = values - tested @ effects
    spreads = np.sqrt((residuals**2).sum(axis=0) / freedom)
    spreads += 0.1 * np.median(spreads) + 1e-12
    residuals, effects = residuals / spreads, effects / spreads
    wide = len(residuals) <= residuals.shape[1]
    variances, axes = np.linalg.eigh(residuals @ residuals.T if wide else residuals.T @ residuals)
    variances, axes = variances[::-1], axes[:, ::-1]
    noise = np.median(variances[: max(1, min(int(freedom), len(variances)))])
    ceiling = marchenko_pastur_edge(noise, min(residuals.shape) / max(residuals.shape))
    count = min(int(np.sum(variances > ceiling)), int(freedom) // 3, _MOST_FACTORS)
    if count == 0:
        return residuals[:, :0], np.zeros(0)
    scores = axes[:, :count] if wide else residuals @ axes[:, :count] / np.sqrt(variances[:count])
    gaps = np.array([_robust_regression(residuals.T @ scores, row) for row in effects]) / (
        1 - noise / variances[:count]
    )

    upper = (adjustment.average @ contrast)[:, 0] > contrast.mean()
    ratios = scores[upper].var(axis=0) / (scores[~upper].var(axis=0) + 1e-12)
    is_nuisance = (np.abs(np.log(ratios + 1e-12)) < np.log(3)) & (np.abs(gaps) < 1.25)
    return scores, tested @ (gaps * (is_nuisance | (np.abs(gaps) < _CHANCE / np.sqrt(freedom))))


def _missing_type(readers: Floats, values: Floats) -> Floats | None:
    """The mix of factors of most skewed loadings, scaled so that the genes that follow it most are all its own."""
    loadings = values.T @ readers
    white, strengths, turn = np.linalg.svd(loadings - loadings.mean(axis=0), full_matrices=False)
    white *= np.sqrt(len(white))
    mixes = skewness_ica(white, n_free=10, limit=6)
    skews = np.mean(np.clip(white @ mixes, -6, 6) ** 3, axis=0)
    if skews.max() < _MISSING:
        return None
    mix = turn.T @ (mixes[:, skews.argmax()] / strengths)
    return readers @ mix / max(float(np.quantile(loadings @ mix, 0.995)), 1e-9)


def _robust_regression(columns: Floats, response: Floats) -> Floats:
    """With Cauchy weights, which leave the genes that really change no say."""
    coefficients = np.zeros(columns.shape[1])
    for _ in range(10):
        left = response - columns @ coefficients
        weighted = columns.T / (1 + (left / (3 * np.median(np.abs(left)) + 1e-12)) ** 2)
        coefficients = np.linalg.solve(weighted @ columns, weighted @ response)
    return coefficients
