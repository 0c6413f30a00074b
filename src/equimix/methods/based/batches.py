"""Gene-wise factors for each library type, site or platform, that leave differences in composition alone.

A first fit divides the cohort's mean of each gene among the types and the unknown content. Each batch's mean is
regressed on those parts, robustly, so that it can differ in composition. What remains of a gene is the batch's effect.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..._stats.robust import MAD_TO_SD
from ..._utils.matrix import Samples, closure, evenly_spaced, indicator
from ..._utils.modality import assay_of
from ..._utils.types import Bools, Floats, Ints, Modality
from ..unknown.comparison import Comparison, generic_profile
from ..unknown.levels import common_genes
from ..unknown.profile import unknown_profile
from .base import BasedFit, BasedProblem
from .gls.betas import regress_betas
from .gls.cohort import independent_errors
from .gls.constants import CONSTANTS
from .gls.markers import choose_signature
from .gls.solver import Observed, regress

# Samples fall into technical groups if one split explains so much of the residuals' variance, the typical gene differs
# by so much on the log scale, the groups lie so many standard deviations apart, and no proportion differs by so many.
_EXPLAINED, _LEAST_EFFECT, _LEAST_GAP, _SAME_COMPOSITION = 1 / 3, 0.25, 6, 4
_LEAST_GROUP, _MOST_SAMPLES = 3, 500


@dataclass(frozen=True, eq=False)
class BatchEffects:
    """Batches x the shared genes, on the link's scale; and the cohort's mean of those genes."""

    effects: Floats
    means: Floats

    @classmethod
    def learn(cls, problem: BasedProblem, codes: Ints, first: BasedFit) -> BatchEffects:
        """``codes`` are each sample's batch, and ``first`` a fit of ``gls`` that ignores them."""
        means, assay = _batch_means(problem, codes), problem.assay
        sizes = np.bincount(codes)[:, None] * (means == means)
        pooled = (np.nan_to_num(means) * sizes).sum(axis=0) / np.maximum(sizes.sum(axis=0), 1)
        fitted = (_fitted_betas if assay.is_bounded else _fitted_expression)(problem, means, pooled, first)
        offset = CONSTANTS.pseudocount + np.median(problem.signal.survey.read) / sizes.max(axis=1, keepdims=True)
        return cls(np.nan_to_num(assay.link(means, offset) - assay.link(fitted, offset)), pooled)

    def removed(self, problem: BasedProblem, codes: Ints) -> BasedProblem:
        """The problem on samples without these effects."""
        corrected = _Corrected(problem.bulk, problem.bulk_genes, codes, self, problem.modality)
        return replace(problem, bulk=Samples(corrected, are_betas=problem.bulk.are_betas), uncorrected=problem.bulk)


@dataclass(frozen=True, eq=False)
class _Corrected:
    """A matrix whose rows are corrected as they are read."""

    samples: Samples
    genes: Ints
    codes: Ints
    batches: BatchEffects
    modality: Modality

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples.shape

    def __getitem__(self, rows: slice) -> Floats:
        values, effects = self.samples.read(rows), self.batches.effects[self.codes[rows]]
        values[:, self.genes] = assay_of(self.modality).without_effect(
            values[:, self.genes], effects, self.batches.means
        )
        return values


def _batch_means(problem: BasedProblem, codes: Ints) -> Floats:
    """In units of the mean gene, or beta values; NaN where a batch has no value."""
    sums, counts = np.zeros((2, codes.max() + 1, len(problem.bulk_genes)))
    unit = len(problem.bulk_genes) if problem.assay.has_library_size else 1
    for rows in problem.bulk.blocks():
        values, members = unit * problem.assay.normalize(problem.shared_bulk(rows)), indicator(codes[rows], len(sums))
        sums += members @ np.nan_to_num(values)
        counts += members @ (values == values).astype(np.float64)
    return sums / np.where(counts > 0, counts, np.nan)


def _fitted_betas(problem: BasedProblem, means: Floats, pooled: Floats, first: BasedFit) -> Floats:
    profiles = problem.shared_profiles()
    profiles = profiles + pooled - first.shares.mean(axis=0) @ profiles
    return regress_betas(means, profiles, np.zeros(len(pooled)), 0)[0] @ profiles


def _fitted_expression(problem: BasedProblem, means: Floats, pooled: Floats, first: BasedFit) -> Floats:
    """Each batch's mean, as a sum of the parts of the pooled mean."""
    assert first.unknown is not None
    signal, shared = problem.signal, problem.shared_profiles()
    profiles, weights = signal.features(shared), signal.weights(closure(first.shares), shared)
    unknown, generic = (
        problem.beyond_all_types(first.unknown, first.shares).proportion[:, None],
        generic_profile(profiles, problem.assay) + CONSTANTS.pseudocount,
    )
    parts = (weights * (1 - unknown)).mean(axis=0)[:, None] * (profiles + CONSTANTS.pseudocount)
    genes = choose_signature(problem).genes
    if unknown.max() > CONSTANTS.least_unknown:
        rows = np.argsort(unknown[:, 0])[evenly_spaced(len(unknown), 64)]
        samples = signal.features(np.vstack([problem.shared_bulk(slice(row, row + 1)) for row in rows]))
        known = (1 - unknown[rows]) * (weights[rows] @ profiles) + CONSTANTS.pseudocount
        other = unknown_profile(
            samples + CONSTANTS.pseudocount, known, unknown[rows], generic, CONSTANTS.platform_variance
        )
        parts = np.vstack([parts, unknown.mean() * other])
        common = common_genes(
            Comparison(problem.bulk, problem.bulk_genes, shared, problem.assay, problem.reference.is_signature)
        )
        genes = genes if common is None else np.union1d(genes, common)
    parts = closure(parts, axis=0) * pooled
    nothing, start = np.zeros((len(means), 1), np.float32), np.append(np.ones(len(parts)), 0)
    observed = Observed(means[:, genes].astype(np.float32), nothing, nothing)
    found = regress(observed, independent_errors(parts[:, genes]), np.tile(start, (len(means), 1)))
    ratios = found.weights[:, :-1] / (found.weights[:, :-1] @ closure(parts.sum(axis=1)))[:, None]
    # A batch's effect also moves each type's markers together, so a small change of composition is shrunk.
    noise = CONSTANTS.marker_correlation * found.dispersion[:, None]
    changes = ratios - 1
    return np.asarray((1 + changes * changes**2 / (changes**2 + noise)) @ parts)


def technical_groups(residuals: Floats, proportions: Floats) -> Bools | None:
    """One side of a clear split of the samples that their composition does not explain, if there is one.

    ``residuals`` are samples x log ratios to the mixtures, in genes that all types express.
    """
    if len(residuals) < 2 * _LEAST_GROUP:
        return None
    centred = np.nan_to_num(residuals - np.nanmedian(residuals, axis=0))
    centred -= centred.mean(axis=0)
    some = centred[evenly_spaced(len(centred), _MOST_SAMPLES)]
    scores = centred @ (np.linalg.eigh(some @ some.T)[1][:, -1] @ some)
    ranked, sizes = np.sort(scores), np.arange(1, len(scores))
    between = ranked.cumsum()[:-1] ** 2 / (sizes * (len(scores) - sizes))
    side = scores > ranked[_LEAST_GROUP - 1 + between[_LEAST_GROUP - 1 : len(scores) - _LEAST_GROUP].argmax()]
    if side.all() or not side.any():
        return None

    def contrast(values: Floats) -> tuple[Floats, Floats]:
        """The squared difference of the groups' means, and the variance within them."""
        within = np.average([values[side].var(axis=0), values[~side].var(axis=0)], 0, [side.sum(), (~side).sum()])
        return (values[side].mean(axis=0) - values[~side].mean(axis=0)) ** 2, within

    (effects, noise), (shifts, spread) = contrast(centred), contrast(proportions)
    split = effects.sum() * side.mean() * (1 - side.mean())
    is_clear = split > _EXPLAINED * (split + noise.sum()) and MAD_TO_SD * np.sqrt(np.median(effects)) > _LEAST_EFFECT
    gap, within = contrast(scores)
    is_clear = is_clear and gap > _LEAST_GAP**2 * within
    return side if is_clear and (shifts <= _SAME_COMPOSITION**2 * (spread + 0.03**2)).all() else None
