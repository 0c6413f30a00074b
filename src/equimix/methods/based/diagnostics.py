"""How well the reference explains each sample and gene, after any method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._utils.matrix import closure, evenly_spaced, row_medians
from ..._utils.metrics import row_correlation
from ..._utils.parallel import serial_blas
from ..._utils.types import Bools, Floats, Modality
from ..signal import Signal
from ..unknown import Unknown, estimate_unknown
from ..unknown.dilution import generic_profile
from ..unknown.profile import unknown_profile
from .base import BasedProblem

_LEAST_FIT = {"expression": 0.3, "methylation": 0.8}
_MOST_UNEXPLAINED = 0.3
# Below this share in every sample, too little is unknown to have a profile.
_LEAST_FOR_PROFILE = 0.1
_PROFILE_SAMPLES, _PROFILE_ENTRIES = 64, 2**23
# In units of the mean gene: what is added before a logarithm.
_FLOOR = 0.01
_VARIABLE_GENES = 2000
#: Two samples of one type correlate about this well.
TWINS = 0.95


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What the reference leaves unexplained, by sample and by shared gene."""

    #: The correlation of the sample with its mixture: of logarithms for expression, of beta values for methylation.
    fit: Floats
    unknown: Unknown
    flagged: Bools
    #: Bulk against mixture, averaged over samples: a log2 ratio, or a difference of beta values.
    misfit: Floats
    #: The unknown content's part of the signal in each gene, or its beta values. NaN if there is hardly any.
    other_profile: Floats


@serial_blas()
def diagnose(problem: BasedProblem, shares: Floats) -> Diagnosis:
    """Compare the samples with the mixtures that ``shares`` (of the signal, rows summing to 1) describe."""
    signal, sums = problem.signal, problem.reference.type_sums
    shared = (closure(sums) if problem.modality == "expression" else sums)[:, problem.reference_genes]
    profiles, weights = signal.features(shared), signal.weights(shares, shared)
    unknown = estimate_unknown(signal, profiles, weights)
    fit, misfit = _compare(signal, profiles.astype(np.float32), weights.astype(np.float32))
    flagged = (unknown.share > _MOST_UNEXPLAINED) | (fit < _LEAST_FIT[problem.modality]) | unknown.strangers
    return Diagnosis(fit, unknown, flagged, misfit, _other_profile(signal, profiles, weights, unknown))


def _compare(signal: Signal, profiles: Floats, weights: Floats) -> tuple[Floats, Floats]:
    n_genes, level = len(signal.genes), profiles.mean(axis=0)
    typical = np.quantile(level, 0.75) + _FLOOR

    def compare(rows: slice, samples: Floats) -> tuple[Floats, Floats, Floats | int]:
        mixture = weights[rows] @ profiles
        if signal.modality == "methylation":
            betas, mixture = samples[:, :n_genes] / 2, mixture[:, :n_genes] / 2
            seen = betas == betas
            return (
                row_correlation(np.nan_to_num(betas), mixture, seen),
                np.nansum(betas - mixture, axis=0),
                seen.sum(axis=0),
            )
        logs, fitted, both = np.log2(samples + _FLOOR), np.log2(mixture + _FLOOR), samples + mixture
        # Genes that either side expresses count, but not the bulk's zeros, which may be unmeasured.
        fit, ratios = row_correlation(logs, fitted, (samples > 0) * both / (both + typical)), logs - fitted
        return fit, (ratios - row_medians(ratios[:, level >= np.median(level)])).sum(axis=0), len(samples)

    fits, sums, counts = [], np.zeros(n_genes), np.zeros(n_genes)
    for fit, errors, n_seen in signal.map(compare, "Checking the fit"):
        fits.append(fit)
        sums += errors
        counts += n_seen
    return np.concatenate(fits).astype(np.float64), sums / np.where(counts > 0, counts, np.nan)


def _other_profile(signal: Signal, profiles: Floats, weights: Floats, unknown: Unknown) -> Floats:
    n_genes = len(signal.genes)
    if unknown.share.max() < _LEAST_FOR_PROFILE:
        return np.full(n_genes, np.nan)
    most = int(np.clip(_PROFILE_ENTRIES // profiles.shape[1], 2, _PROFILE_SAMPLES))
    rows = np.argsort(-unknown.share)[evenly_spaced(len(weights), most)]
    samples = signal.features(np.vstack([signal.samples.read(slice(row, row + 1), signal.genes) for row in rows]))
    share, generic = unknown.share[rows, None], generic_profile(profiles, signal.modality) + _FLOOR
    known = (1 - share) * (weights[rows] @ profiles) + _FLOOR
    found = unknown_profile(samples + _FLOOR, known, share, generic, unknown.mismatch**2)
    return closure(found) if signal.modality == "expression" else closure(found.reshape(2, -1), axis=0)[0]


def similarity(profiles: Floats, modality: Modality) -> Floats:
    """Types x types: the correlation of log profiles, or of beta values, over the genes that differ most."""
    if modality == "expression":
        profiles = np.log1p(closure(profiles) * profiles.shape[1])
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.corrcoef(profiles[:, np.argsort(profiles.var(axis=0))[-_VARIABLE_GENES:]]))
