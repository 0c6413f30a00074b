"""Stage 2: what the cohort says about ``t0``, the markers' level in a sample without unknown content.

The cohort's mean ``t`` is 1, so its mean unknown proportion is ``1 - 1 / t0``.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._stats.robust import robust_sd
from ..._utils.matrix import closure, column_means
from ..._utils.reads import molecule_size
from ..._utils.types import Bools, Floats, Ints
from ..lineages import LEAST_GENES, by_lineage, lineage_names, on_lineage_genes, relative_levels
from .comparison import Comparison, agreement, log
from .constants import CONSTANTS
from .levels import best, evenness, n_specific

_FOLDS = 8


@dataclass(frozen=True, eq=False)
class Evidence:
    """Four statistics of a cohort, each of which gives ``t0`` with a stated error."""

    #: ``log t0``, if markers and common genes moved alike between the platforms, and the scale of its error.
    level: float
    level_sd: float
    #: The median sample's correlation with its mixture, over the least that another platform alone leaves.
    agreement: float
    #: The covariance of ``t`` and ``z``, the level of the unknown content's own markers over its mean.
    covariance: Floats | None = None
    #: The proportion of RNA from each lineage that the reference lacks, judged by its listed genes.
    lineages: dict[str, float] | None = None
    #: The standard deviation of the part of ``t`` that may follow ``z`` for other reasons than unknown content.
    artefact_sd: float = 0
    #: How far the platforms differ systematically: 0 on one platform, about 0.4 between droplets and bulk. A
    #: signature has no common genes to measure it on, and gets 0.
    attenuation: float = 0

    def log_prior(self, log_t0: Floats) -> Floats:
        """Up to a constant."""
        error = (self.level - log_t0) / self.level_sd
        skewed = np.where(error < 0, error / CONSTANTS.level_skew, error)
        total = log_student(skewed, np.where(error < 0, *CONSTANTS.level_df))
        # A sample resembles its mixture about as far as it is made of it.
        least = -np.log(max(self.agreement, 0.1))
        total -= (np.maximum(least - log_t0, 0) * (least > 0) / (CONSTANTS.lineage_sd / 2)) ** 2 / 2
        if self.covariance is not None:
            total += self._within_bounds(self.covariance, log_t0)
        if self.lineages is not None:
            offset = CONSTANTS.lineage_pseudocount
            listed = np.outer(np.maximum(-np.expm1(-log_t0), 0), CONSTANTS.listed_fractions)
            errors = np.log((sum(self.lineages.values()) + offset) / (listed + offset)) / CONSTANTS.lineage_sd
            total += np.log(np.exp(log_student(errors, CONSTANTS.df)).mean(axis=1))
        return total

    def _within_bounds(self, covariance: Floats, log_t0: Floats) -> Floats:
        """``z`` is 0 at ``t0``. Both have errors, so ``t0`` lies between the two regressions' intercepts (Frisch)."""
        (of_t, shared), (_, of_z) = covariance + 1e-12 * np.eye(2)
        lower, upper = 1 + max(-shared, 0) / of_z, 1 + of_t / max(-shared, 1e-12)
        artefact = self.artefact_sd / np.sqrt(of_z)
        below = np.maximum(lower - np.exp(log_t0), 0) / np.hypot(CONSTANTS.bound_sd * lower, artefact)
        above = np.maximum(log_t0 - np.log(upper), 0) / CONSTANTS.bound_sd
        fails = CONSTANTS.upper_bound_fails
        return log_student(below, CONSTANTS.df) + np.log(fails + (1 - fails) * np.exp(-(above**2) / 2))


def log_student(errors: Floats, df: Floats | float) -> Floats:
    """The log density of Student's t, up to a constant."""
    return -(df + 1) / 2 * np.log1p(errors**2 / df)


def methylation_evidence(comparison: Comparison, betas: Floats, weights: Floats, mean_level: float) -> Evidence:
    """Beta values have one scale, so that undiluted marks are at 1."""
    mixture = weights @ comparison.profiles
    fit = float(np.median(agreement(betas, mixture, comparison.assay)))
    residuals = betas - mixture
    scatter = float(np.sqrt(np.nanmedian(column_means((residuals - column_means(residuals)) ** 2))))
    level_sd = CONSTANTS.methylation_level_sd + scatter
    return Evidence(-np.log(mean_level), level_sd, fit / comparison.assay.least_agreement)


def expression_evidence(
    comparison: Comparison, values: Floats, weights: Floats, levels: Floats, common: Ints | None
) -> Evidence:
    """``values`` are samples x all genes over their library sizes, and ``levels`` their ``t``."""
    profiles, shared = comparison.profiles, values.take(comparison.genes, axis=1)
    mixtures, n_genes = weights @ profiles, len(comparison.genes)
    fit = np.median(agreement(relative := _over_mean(shared), _over_mean(mixtures), comparison.assay))
    mean, mixture = closure(shared.mean(axis=0)) * n_genes, closure(levels) @ mixtures
    ratios, scores = log(mean) - log(mixture), mixture / (comparison.generic + CONSTANTS.marker_pseudocount)
    marked = ratios[best(scores, n_specific(scores, CONSTANTS.level_markers))]
    unmarked, quantiles = ratios if common is None else ratios[common], np.linspace(*CONSTANTS.level_quantiles, 20)
    level = float(np.quantile(unmarked, quantiles).mean() - np.quantile(marked, quantiles).mean())
    spread = robust_sd(marked)
    by_gene, lineages = _lineage_levels(comparison, values), None
    if common is None:
        attenuation, level_sd, artefact = 0.0, CONSTANTS.signature_level_sd, CONSTANTS.artefact_sd
        listed = None if by_gene is None else _level_of_signature(comparison, by_gene, mixture)
        level, level_sd = (level, CONSTANTS.vague_level_sd) if listed is None else (listed, level_sd)
    else:
        # Leaving out the zeros would make a shallow sample look like a distant platform, so all get half a read.
        counted = mean + np.median(molecule_size(relative)) / len(values) / 2
        attenuation = _attenuation(log(counted) - log(mixture), log(mixture), _are_even(profiles))
        level_sd = CONSTANTS.level_sd + attenuation
        artefact = CONSTANTS.artefact_sd * float(np.hypot(attenuation, spread * np.sqrt(weights.var(axis=0).sum())))
        lineages = None if by_gene is None else _lacking(comparison, by_gene, weights.mean(axis=0))

    covariance = None
    if len(values) >= CONSTANTS.least_samples:
        # Of a gene that the reference lacks, only a signature leaves open that it is unknown cells' own.
        candidates = np.full(values.shape[1], common is None)
        candidates[comparison.genes] = (
            ratios - np.median(marked if common is None else unmarked) > CONSTANTS.least_excess * spread
        )
        candidates &= (means := values.mean(axis=0)) > np.median(means)
        if candidates.sum() >= LEAST_GENES:
            covariance = np.cov(levels, _unknown_markers(values[:, candidates], levels))
    relative_fit = float(fit) / comparison.assay.least_agreement
    return Evidence(
        level,
        float(np.hypot(level_sd, spread / np.sqrt(len(marked)))),
        relative_fit,
        covariance,
        lineages,
        artefact,
        attenuation,
    )


def _over_mean(rows: Floats) -> Floats:
    """Unlike ``closure``, this keeps float32."""
    return np.asarray(rows / (rows.mean(axis=1, keepdims=True) + 1e-30))


def _are_even(profiles: Floats) -> Bools:
    return (scores := evenness(profiles)) >= np.quantile(scores, 0.7)


def _attenuation(ratios: Floats, expected: Floats, genes: Bools) -> float:
    """How far the slope of log bulk on log mixture is from 1. Errors that differ from gene to gene do not move it."""
    centred = expected[genes] - expected[genes].sum() / max(genes.sum(), 1)
    return float(min(abs(centred @ ratios[genes]) / (centred @ centred + 1), 1))


def _unknown_markers(values: Floats, levels: Floats) -> Floats:
    """Each sample's ``z``, on the genes that rise most surely as ``t`` falls in the other folds' samples."""
    relative, n_folds = values / values.mean(axis=0), min(len(levels), _FOLDS)
    folds, z = np.argsort(np.argsort(levels)) % n_folds, np.empty(len(levels))
    count = min(CONSTANTS.n_unknown_markers, 1 + values.shape[1] // 4)
    for fold in range(n_folds):
        others = (folds != fold).astype(np.float32)
        centred, sums = others * (levels - others @ levels / others.sum()).astype(np.float32), others @ relative
        squares = np.einsum("n,ng,ng->g", others, relative, relative) - sums**2 / others.sum()
        spread = np.sqrt(np.maximum(squares, 1e-6) + CONSTANTS.marker_moderation * centred @ centred)
        z[folds == fold] = relative[folds == fold][:, best(-(centred @ relative) / spread, count)].mean(axis=1)
    return z / z.mean()


def _lineage_levels(comparison: Comparison, values: Floats) -> Floats | None:
    """One row: the cohort's mean of each listed gene, as a fraction of its level in pure cells of its lineage."""
    if comparison.lineage_columns is None:
        return None
    measured = np.flatnonzero(values.any(axis=0))  # zeros may stand for genes that an array lacks
    background = np.quantile(values[:, measured[:: 1 + len(measured) // 2000]], 0.1, axis=1, keepdims=True)
    levels = relative_levels(np.maximum(on_lineage_genes(values, comparison.lineage_columns) - background, 0))
    return None if levels is None else levels.mean(axis=0, keepdims=True)


def _lacking(comparison: Comparison, by_gene: Floats, weights: Floats) -> dict[str, float] | None:
    """Judged by the genes of which the reference's own cells have only traces, and beyond those traces."""
    known, found = comparison.lineages, by_lineage(by_gene)[0]
    if known is None or np.isnan(known.content).all():
        return None
    # Where housekeeping genes are low, as in nuclei, the lineages add up to more than the sample.
    beyond = np.where(known.expressed, np.nan, np.maximum(by_gene - weights @ np.nan_to_num(known.levels), 0))
    excess = by_lineage(beyond)[0] / max(np.nansum(found), 1)
    return {lineage_names()[place]: float(excess[place]) for place in np.flatnonzero(known.lacking & (excess >= 0))}


def _level_of_signature(comparison: Comparison, by_gene: Floats, mixture: Floats) -> float | None:
    """A signature's rows have no scale, but a listed gene has its usual level in the type that it marks."""
    assert comparison.lineage_columns is not None
    expected = np.zeros(comparison.samples.shape[1] + 1)
    expected[comparison.genes] = mixture / (comparison.profiles.max(axis=0) + 1e-30)
    expected = expected[comparison.lineage_columns]
    used = expected > 0.05
    return float(-np.median(np.log(by_gene[0, used] / expected[used] + 1e-3))) if used.sum() > LEAST_GENES else None
