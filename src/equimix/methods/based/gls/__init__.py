"""The default reference-based method: generalised least squares, first of the cohort and then of each sample.

With ``r = bulk / (w @ profiles) - 1``, it minimises ``r' inv(V) r / 2 - prior * sum(log(shares))``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ...._utils.matrix import closure, row_blocks
from ...._utils.parallel import thread_map
from ...._utils.reads import read_size
from ...._utils.types import Bools, Floats, Modality
from ....solvers import least_squares
from ..base import BasedFit, BasedMethod, BasedProblem
from .intervals import bounds, error_variance
from .signature import Signature, cell_sizes, evenly_spaced, expression_signature, leading_axes, table_signature
from .solver import ErrorModel, Solution, regress

# Values are in units of the mean shared gene; those below the floor tell little.
_FLOOR = {"expression": 0.01, "methylation": 0.2}
# How far the platform's effect may change with a gene's log level in the reference.
_LEVEL_TREND = 0.03
# A gene is measured well from about this many reads in the whole cohort.
_ENOUGH_READS = 10
# A type strays between samples about as a mean of this many of its cells does.
_CELLS_ALIKE = 20
_COHORT_AXES, _PILOT_SAMPLES = 12, 64


@dataclass(frozen=True)
class GLS(BasedMethod):
    """Robust generalised least squares on marker genes, with errors that are correlated between genes.

    The cohort's mean is fitted first, allowing for any difference between the platforms. What remains of each gene
    corrects the profiles, and each sample is then fitted to those. It has no settings.

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.GLS().name
    'gls'
    """

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def fit(self, problem: BasedProblem) -> BasedFit:
        reference = problem.reference
        on_markers = _expression_markers if problem.modality == "expression" else _methylation_markers
        signature, samples = on_markers(problem)
        cohort, each = _fit_cohort(samples, signature, _FLOOR[problem.modality])
        shares = closure(each.weights / signature.shared_part)
        sizes, size_variance = _sizes(problem)
        limits = None
        if problem.interval is not None:
            proportions = closure(shares / sizes)
            n_cells = None if reference.cells is None else reference.n_cells
            limits = bounds(
                proportions, error_variance(proportions, cohort, each, n_cells, size_variance), problem.interval
            )
        return BasedFit(shares, cell_size=sizes, bounds=limits, details={"n_markers": len(signature.genes)})


def _sizes(problem: BasedProblem) -> tuple[Floats, Floats | float]:
    """What turns shares of the signal into the problem's unit, and the variance of its logarithm between donors."""
    reference = problem.reference
    if reference.cells is None or problem.result_unit == "rna":
        return problem.cell_size(), 0
    sizes, variance = cell_sizes(reference)
    return problem.cell_size(None if reference.cell_size_given else sizes), variance


def _expression_markers(problem: BasedProblem) -> tuple[Signature, Floats]:
    """Choose markers among the genes that the bulk measures well enough, and read the samples on them."""

    def survey(rows: slice) -> tuple[Bools, float]:
        values = problem.shared_bulk(rows)
        seen = values > 0
        least = read_size(values)[:, 0]
        # Zeros, and a least value that many genes share, mean that it is one read, however the sample was scaled.
        counted = ~seen.all(axis=1) & ((values == least[:, None]).sum(axis=1) >= 5)
        return np.asarray(seen.any(axis=0)), (counted * least / values.mean(axis=1)).sum()

    def read(rows: slice) -> Floats:
        values = problem.shared_bulk(rows)
        return values[:, signature.genes] / values.mean(axis=1, keepdims=True)

    measured, one_read = np.zeros(len(problem.bulk_genes), dtype=bool), 0.0
    for seen, reads in thread_map(survey, problem.bulk.blocks()):
        measured |= seen
        one_read += reads / problem.bulk.shape[0] ** 2
    signature = expression_signature(problem.reference, problem.reference_genes, measured, _ENOUGH_READS * one_read)
    return signature, _gather(problem, read, len(signature.genes))


def _methylation_markers(problem: BasedProblem) -> tuple[Signature, Floats]:
    """Choose markers among the probes that the bulk has, and read the samples on them, filling gaps by a plain fit."""

    def read(rows: slice) -> Floats:
        values = _both_alleles(problem.shared_bulk(rows))[:, signature.genes]
        filling = least_squares(signature.profiles.T, values, "simplex") @ signature.profiles
        return np.where(np.isnan(values), filling, values)

    measured = np.zeros(len(problem.bulk_genes), dtype=bool)
    for gaps in thread_map(lambda rows: np.isnan(problem.shared_bulk(rows)).all(axis=0), problem.bulk.blocks()):
        measured |= ~gaps
    betas = problem.reference.type_sums[:, problem.reference_genes]
    signature = table_signature(_both_alleles(betas), np.tile(measured, 2), np.ones(len(betas)))
    return signature, _gather(problem, read, len(signature.genes))


def _gather(problem: BasedProblem, read: Callable[[slice], Floats], n_markers: int) -> Floats:
    blocks, samples = problem.bulk.blocks(), np.empty((problem.bulk.shape[0], n_markers), np.float32)
    for rows, values in zip(blocks, thread_map(read, blocks), strict=True):
        samples[rows] = values
    return samples


def _both_alleles(betas: Floats) -> Floats:
    """The methylated and the unmethylated part of each probe, which mix as two genes would."""
    return 2 * np.hstack([betas, 1 - betas])


def _fit_cohort(samples: Floats, signature: Signature, floor: float) -> tuple[Solution, Solution]:
    """Fit the mean and some samples, learn the cohort's own axes from what is left of those, and fit all with them."""
    n_types = len(signature.profiles)
    mean = samples.mean(axis=0, dtype=np.float64, keepdims=True)
    between = _between_platforms(signature, floor)
    cohort = regress(mean, between, np.full((1, n_types), 1 / n_types), n_steps=8)
    within = _within_cohort(signature, between, mean, cohort.weights)

    # Chosen by content, so that the order of the samples does not matter.
    order = np.argsort(np.einsum("ng,ng->n", samples, samples, dtype=np.float64))
    pilot = samples[order[evenly_spaced(len(samples), _PILOT_SAMPLES)]]
    weights = _fit_samples(pilot, within, cohort.weights).weights
    left = np.log((pilot + floor) / (weights @ within.profiles + floor))
    left = (left - left.mean(axis=0)) / np.sqrt(len(left))
    level = mean[0] + floor
    spread = np.sqrt(within.relative + (within.counting + cohort.weights[0] ** 2 @ within.by_type / level) / level)
    cohort_axes = leading_axes(left, spread, min(_COHORT_AXES, len(left) - 1))

    between = replace(between, ratio_axes=np.vstack([between.ratio_axes, cohort_axes]))
    cohort = regress(mean, between, cohort.weights, n_steps=4)
    within = _within_cohort(signature, between, mean, cohort.weights)
    return cohort, _fit_samples(samples, within, cohort.weights, "Deconvolving")


def _between_platforms(signature: Signature, floor: float) -> ErrorModel:
    """The errors of the cohort's mean: large and heavy-tailed, and least telling in genes that many types share."""
    profiles, n_types = signature.profiles, len(signature.profiles)
    top_share = closure(profiles + floor / 30, axis=0).max(axis=0)
    specificity = np.maximum((n_types * top_share - 1) / (n_types - 1), 0.02)
    log_level = np.log(profiles.mean(axis=0) + floor / 3)
    return ErrorModel(
        profiles=profiles,
        floor=floor,
        relative=np.median(specificity) / specificity,
        counting=signature.detection_limit,
        by_type=2 * signature.profile_variance,
        type_axes=signature.axes,
        axis_types=signature.axis_types,
        ratio_axes=_LEVEL_TREND * (log_level - log_level.mean())[None],
        tails=6,
        prior=6,
    )


def _within_cohort(signature: Signature, between: ErrorModel, mean: Floats, weights: Floats) -> ErrorModel:
    """The errors of one sample, once each gene is rescaled so that the profiles give the cohort's mean exactly."""
    platform = mean[0] / (weights[0] @ signature.profiles)
    return replace(
        between,
        profiles=signature.profiles * platform,
        # Only the ratios of these matter: counting noise rules the median gene, and the cells' variance where known.
        relative=0.01**2,
        counting=0.03**2 * float(np.median(mean) + between.floor),
        by_type=(signature.cell_variance / _CELLS_ALIKE + signature.profile_variance) * platform**2,
        type_axes=signature.axes * platform,
        tails=100,
        prior=1,
    )


def _fit_samples(samples: Floats, model: ErrorModel, start: Floats, description: str | None = None) -> Solution:
    """Fit every sample from the cohort's weights. The types' axes cost most, so only the last step has them."""
    rough = replace(model, type_axes=model.type_axes[:0], axis_types=model.axis_types[:0])

    def fit_block(rows: slice) -> Solution:
        block = samples[rows].astype(np.float64)
        near = regress(block, rough, np.repeat(start, len(block), axis=0), n_steps=3)
        return regress(block, model, near.weights, n_steps=1)

    n_rows = len(model.profiles) + len(model.type_axes) + len(model.ratio_axes)
    blocks = row_blocks(len(samples), n_rows * samples.shape[1], 2**22)
    parts = list(thread_map(fit_block, blocks, description))
    return Solution(
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.curvature for part in parts]),
        np.concatenate([part.dispersion for part in parts]),
    )
