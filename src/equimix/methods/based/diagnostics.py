"""How well the reference explains each sample and gene, after any method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._utils.matrix import closure
from ..._utils.metrics import row_correlation
from ..._utils.parallel import serial_blas, thread_map
from ..._utils.reads import read_size
from ..._utils.types import Bools, Floats, Ints
from .base import BasedProblem

_LEAST_FIT = {"expression": 0.5, "methylation": 0.8}
# A fit is poor too if it falls this many times as far short of 1 as the median sample's, unless it is good anyway.
_STANDS_OUT, _GOOD_FIT = 5, 0.96
_MOST_UNEXPLAINED = 0.2
# A gene is in excess above this many times its prediction; platforms alone seldom differ by more.
_EXCESS_FOLD = 8
# One gene adds at most this to the excess: globin or one antibody chain is not a cell type.
_MOST_PER_GENE = 0.002
# A distinct type holds at least about this part of its RNA in genes that show as excess.
_LEAST_EXCLUSIVE = 1 / 8
# The dilution of markers that a platform or a donor can cause.
_PLATFORM_DILUTION = 0.3
# Foreign genes that vary less than this between samples are more likely the platform's or a state's than a type's.
_LEAST_VARIATION = 0.4
_N_MARKERS, _N_COMMON, _N_FOREIGN = 15, 300, 300


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The fit, unexplained share and flag of each sample, and the misfit of each shared gene."""

    #: The correlation of the sample with its mixture: of logarithms for expression, of beta values for methylation.
    fit: Floats
    #: A cautious estimate of the share of the signal that comes from none of the types.
    unexplained: Floats
    flagged: Bools
    #: Bulk against mixture, averaged over samples: a log2 ratio, or a difference of beta values.
    misfit: Floats


@serial_blas()
def diagnose(problem: BasedProblem, shares: Floats) -> Diagnosis:
    """Compare the samples with the mixtures that ``shares`` (of the signal, rows summing to 1) describe."""
    compare = _compare_expression if problem.modality == "expression" else _compare_methylation
    fit, unexplained, misfit = compare(problem, shares)
    least_fit = max(_LEAST_FIT[problem.modality], min(_GOOD_FIT, 1 - _STANDS_OUT * (1 - float(np.median(fit)))))
    flagged = (fit < least_fit) | (unexplained > _MOST_UNEXPLAINED)
    return Diagnosis(fit, unexplained, flagged, misfit)


@dataclass(frozen=True, eq=False)
class _Expectation:
    """The reference on the shared genes, in units of the median expressed gene."""

    profiles: Floats
    #: How much of a gene each type could hold without the reference having seen it.
    slack: Floats
    #: Positions of the upper half of the genes, of each type's markers, and of the genes that all types have alike.
    expressed: Ints
    markers: Ints
    common: Ints


def _expectation(problem: BasedProblem) -> _Expectation:
    reference = problem.reference
    totals = reference.type_sums.sum(axis=1)
    profiles = reference.type_sums[:, problem.reference_genes] / totals[:, None]
    level, (n_types, n_genes) = profiles.mean(axis=0), profiles.shape
    expressed = np.flatnonzero((level >= np.median(level)) & (level > 0))
    typical, faint = np.median(level[expressed]), level.mean() / 2
    specificity = (profiles - level) / (level + faint)
    evenness = profiles.min(axis=0) / (profiles.max(axis=0) + faint)
    return _Expectation(
        profiles=(profiles / typical).astype(np.float32),
        slack=0.02 + (0 if reference.cells is None else 2) / totals / typical,
        expressed=expressed,
        markers=np.argsort(-specificity, axis=1)[:, : min(_N_MARKERS, 1 + n_genes // (2 * n_types))],
        common=np.argsort(-evenness)[: min(_N_COMMON, 1 + n_genes // 4)],
    )


def _compare_expression(problem: BasedProblem, shares: Floats) -> tuple[Floats, Floats, Floats]:
    expected = _expectation(problem)

    def compare(rows: slice) -> tuple[Floats, Floats, Floats]:
        return _compare_block(problem.shared_bulk(rows), shares[rows], expected)

    fits, parts, misfit = [], [], np.zeros(len(problem.bulk_genes))
    for fit, part, log_ratios in thread_map(compare, problem.bulk.blocks(), "Checking the fit"):
        fits.append(fit)
        parts.append(part)
        misfit += log_ratios / len(shares)

    # A sample's own estimate is noisy. The genes that the whole cohort has too much of tell the samples apart better,
    # so the own estimates only give those their scale, unless one stands far out.
    fit, (alone, dilution) = np.concatenate(fits).astype(np.float64), np.hstack(parts)
    relative, least = _foreign_content(problem, shares, expected.profiles, misfit)
    counted = relative * (fit >= min(_LEAST_FIT["expression"], np.median(fit)))  # not the odd sample of another tissue
    scale = max(alone @ counted / (relative @ counted + 1e-12), least, _dilution_slope(dilution, relative, shares))
    is_odd = (fit < np.median(fit) / 2) | (alone > 2 * np.quantile(alone, 0.9) + _MOST_UNEXPLAINED)
    unexplained = np.maximum(relative * scale, alone * is_odd)
    return fit, np.minimum(unexplained, 1), misfit


def _dilution_slope(dilution: Floats, relative: Floats, shares: Floats) -> float:
    """How much markers surely thin out as foreign content rises. A platform shifts all samples alike, so it cancels."""
    design = np.column_stack([relative, shares])
    freedom = len(design) - design.shape[1]
    if freedom < 5 or relative.std() < _LEAST_VARIATION:
        return 0.0
    inverse = np.linalg.pinv(design.T @ design)
    slopes = inverse @ design.T @ dilution
    error = np.sqrt(np.sum((dilution - design @ slopes) ** 2) / freedom * inverse[0, 0])
    return float(slopes[0] - 2 * error)


def _compare_block(bulk: Floats, shares: Floats, expected: _Expectation) -> tuple[Floats, Floats, Floats]:
    """Each sample's fit; its unexplained share, judged alone, and dilution; and each gene's summed log2 ratio."""
    mixture = shares.astype(np.float32) @ expected.profiles
    bulk = (bulk * (mixture.sum(axis=1, keepdims=True) / bulk.sum(axis=1, keepdims=True))).astype(np.float32)
    seen = bulk > 0
    half_count = read_size(bulk) / 2
    slack = (shares @ expected.slack).astype(np.float32)[:, None] + half_count
    allowed = mixture + slack
    bulk /= np.median(((bulk + slack) / allowed).take(expected.expressed, axis=1), axis=1, keepdims=True)
    ratio, both = (bulk + slack) / allowed, bulk + mixture
    fit = row_correlation(np.log(bulk + 0.01), np.log(mixture + 0.01), seen * both / (both + 1))

    excess = np.clip((bulk - _EXCESS_FOLD * allowed) / bulk.sum(axis=1, keepdims=True), 0, _MOST_PER_GENE).sum(axis=1)
    # A missing type also dilutes the known types' markers, but not the genes that all cells have. Platforms can mimic
    # either sign alone, so the dilution is believed only as far as the excess bears it out, unless it is very strong.
    known = (shares * np.quantile(ratio[:, expected.markers], 2 / 3, axis=2)).sum(axis=1)
    dilution = 1 - known / np.median(ratio[:, expected.common], axis=1)
    beyond_platform = (dilution - _PLATFORM_DILUTION) / (1 - _PLATFORM_DILUTION)
    alone = np.maximum(np.clip(dilution, excess, excess / _LEAST_EXCLUSIVE), beyond_platform)
    return fit, np.array([alone, dilution]), np.log2(ratio).sum(axis=0, dtype=np.float64)


def _foreign_content(problem: BasedProblem, shares: Floats, profiles: Floats, misfit: Floats) -> tuple[Floats, float]:
    """Each sample's surplus in the genes of highest misfit, relative to the median sample's, and the latter's share."""
    weight = np.maximum(misfit - max(np.sort(misfit)[-_N_FOREIGN:][0], 0), 0) ** 2
    genes = np.flatnonzero(weight)
    if len(genes) == 0:
        return np.ones(len(shares)), 0.0

    def surplus_of(rows: slice) -> Floats:
        mixture = shares[rows] @ profiles[:, genes] / (shares[rows] @ profiles.sum(axis=1))[:, None]
        return np.maximum(closure(problem.shared_bulk(rows))[:, genes] - mixture, 0).astype(np.float32)

    surplus = np.vstack(list(thread_map(surplus_of, problem.bulk.blocks())))
    weight = weight[genes] / weight.max()
    content = surplus @ (weight / (surplus.mean(axis=0, dtype=np.float64) + 1e-12))
    # Where most samples have none, the median is no yardstick.
    typical = max(np.median(content), content.mean() / 2, 1e-12)
    return content / typical, float(np.median(np.minimum(surplus, _MOST_PER_GENE) @ weight))


def _compare_methylation(problem: BasedProblem, shares: Floats) -> tuple[Floats, Floats, Floats]:
    profiles = problem.reference.type_sums[:, problem.reference_genes]

    def compare(rows: slice) -> tuple[Floats, Floats, Floats, Floats]:
        bulk, mixture = problem.shared_bulk(rows), shares[rows] @ profiles
        seen, error = ~np.isnan(bulk), bulk - mixture
        # A missing type moves a probe by at most its share. Normal noise alone would put this quantile at 3.8 medians,
        # and an array's noise not much above 0.1.
        usual, largest = np.nanquantile(np.abs(error), [0.5, 0.99], axis=1)
        fit = row_correlation(np.nan_to_num(bulk), mixture, seen.astype(float))
        return fit, np.maximum(largest - np.minimum(3.8 * usual, 0.1), 0), np.nansum(error, axis=0), seen.sum(axis=0)

    fits, excesses, errors, n_seen = [], [], np.zeros(profiles.shape[1]), np.zeros(profiles.shape[1])
    for fit, excess, error, seen in thread_map(compare, problem.bulk.blocks(), "Checking the fit"):
        fits.append(fit)
        excesses.append(excess)
        errors += error
        n_seen += seen
    return np.concatenate(fits), np.concatenate(excesses), errors / np.where(n_seen > 0, n_seen, np.nan)
