"""The marker model's mean proportions: a normal likelihood for each kind of evidence, and their posterior."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...._utils.matrix import closure
from ...._utils.types import Floats, Ints
from ....solvers import solve
from ..base import Lineage
from .constants import MARKERS
from .scores import Cohort, Score


def rna_per_cell(lineages: Sequence[Lineage | None]) -> Floats:
    """That of the recognised types, and their geometric mean for the others."""
    known = [lineage.rna_per_cell for lineage in lineages if lineage]
    usual = np.exp(np.mean(np.log(known or [1])))
    return np.array([lineage.rna_per_cell if lineage else usual for lineage in lineages])


def log_mean_proportions(
    cohort: Cohort, columns: Ints, scores: Sequence[Score], lineages: Sequence[Lineage | None], n_named: int
) -> tuple[Floats, Floats]:
    """The posterior mean and covariance of the types' log proportions of the RNA."""
    n_types, log_sizes = len(scores), np.log(rna_per_cell(lineages))
    inflation = np.where(np.arange(n_types) < n_named, 1, MARKERS.blind_inflation)
    usual = np.log([lineage.usual_proportion if lineage else np.nan for lineage in lineages])
    known = [np.log(cohort.means[one.genes] / one.levels)[one.levels > 0] if one else np.zeros(0) for one in lineages]
    unknown = [
        np.log(cohort.means[np.setdiff1d(score.genes, lineage.genes) if lineage else score.genes])
        for score, lineage in zip(scores, lineages, strict=True)
    ]
    evidence = [
        _medians(known, MARKERS.known_level_error),
        (usual + log_sizes, np.full(n_types, MARKERS.usual_spread)),
        _medians(unknown, MARKERS.level_error * inflation),
    ]
    if len(cohort.x) >= MARKERS.least_samples:
        errors = MARKERS.coefficient_error * inflation * np.sqrt(1 + n_types / max(len(cohort.x) - n_types, 1))
        coefficients = np.log(_mean_coefficients(cohort, columns, scores))
        evidence.append((coefficients / MARKERS.coefficient_slope, errors / MARKERS.coefficient_slope))

    # A recognised type needs no prior of equal proportions, so it gets one that is ten times as wide.
    spreads = MARKERS.prior_spread * np.array([10 if lineage else 1 for lineage in lineages])
    evidence.append((log_sizes, spreads))
    # Each kind measures the log proportions up to a constant of its own, which is integrated out.
    weights = [np.where(np.isnan(values), 0, errors**-2.0) for values, errors in evidence]
    precisions = np.array([np.diag(one) - np.outer(one, closure(one)) for one in weights])
    values, freedom = np.nan_to_num([values for values, _ in evidence]), np.count_nonzero(weights, axis=1)
    scales = np.ones(len(evidence))
    for _ in range(MARKERS.n_steps):
        covariance = np.linalg.pinv(np.tensordot(scales, precisions, 1), rtol=1e-9, hermitian=True)
        means = covariance @ np.einsum("e,eij,ej->i", scales, precisions, values)
        squares = np.einsum("ei,eij,ej->e", values - means, precisions, values - means)
        # Student's t, by EM: all else gives way to known levels, so that sorted cells are not taken for a tissue.
        scales[1:] = np.minimum((MARKERS.freedom + freedom) / (MARKERS.freedom + squares), 1)[1:]
    return means, covariance


def _medians(logs: Sequence[Floats], list_error: Floats | float) -> tuple[Floats, Floats]:
    """Each list's median, NaN if it is empty, and its standard error."""
    counts = np.array([max(len(values), 1) for values in logs])
    medians = np.array([np.median(values) if len(values) else np.nan for values in logs])
    return medians, np.sqrt(list_error**2 + MARKERS.gene_error**2 / counts)


def _mean_coefficients(cohort: Cohort, columns: Ints, scores: Sequence[Score]) -> Floats:
    """How much of the average gene follows each type. No sum is imposed: a flat score would take it all."""
    changes = cohort.ratios(cohort.spread_over_levels(columns)) - 1
    units = np.column_stack([one.amounts - 1 for one in scores])
    spreads = units.std(axis=0) + 1e-6
    units /= spreads
    products, variances = changes.T @ units / len(units), changes.var(axis=0) + 1e-12
    coefficients = solve(units.T @ units / len(units) + MARKERS.ridge * np.eye(len(scores)), products)
    # Noise alone gives positive coefficients too, so each gene's are shrunk by its R^2.
    explained = np.vecdot(coefficients, products) / variances
    means = closure(1 / (variances + np.median(variances))) * explained @ coefficients / spreads
    return (means + 1e-4) / np.array([one.attenuation for one in scores])
