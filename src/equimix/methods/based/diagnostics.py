"""How well the reference explains each sample and gene, after any method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._utils.matrix import closure, evenly_spaced, row_medians
from ..._utils.modality import Assay
from ..._utils.parallel import serial_blas
from ..._utils.types import Bools, Floats, Ints
from ..signal import Signal
from ..unknown import Unknown, estimate_unknown
from ..unknown.dilution import LEAST_AGREEMENT, agreement, generic_profile
from ..unknown.profile import unknown_profile
from .base import BasedProblem

MOST_UNEXPLAINED = 0.3
# With fewer measured probes for each type, a sample's fit is scaled down.
_PROBES_PER_TYPE = 3
# Below this proportion in every sample, too little is unknown to have a profile.
_LEAST_FOR_PROFILE = 0.1
_PROFILE_SAMPLES, _PROFILE_ENTRIES = 64, 2**23
# In units of the mean gene: what is added before a logarithm.
_PSEUDOCOUNT = 0.01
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
def diagnose(problem: BasedProblem, proportions: Floats, lineage_markers: Ints | None = None) -> Diagnosis:
    """Compare the samples with the mixtures that ``proportions`` (of the signal, rows summing to 1) describe."""
    signal, shared = problem.signal, problem.shared_profiles()
    profiles, weights = signal.features(shared), signal.weights(proportions, shared)
    unknown = estimate_unknown(signal, profiles, weights, lineage_markers)
    fit, misfit = _compare(signal, profiles.astype(np.float32), weights.astype(np.float32))
    flagged = (unknown.share > MOST_UNEXPLAINED) | (fit < LEAST_AGREEMENT[problem.modality]) | unknown.outliers
    return Diagnosis(fit, unknown, flagged, misfit, _other_profile(signal, profiles, weights, unknown))


def _compare(signal: Signal, profiles: Floats, weights: Floats) -> tuple[Floats, Floats]:
    n_genes, level = len(signal.genes), profiles.mean(axis=0)
    expressed = np.flatnonzero(level >= np.median(level))
    expressed = expressed[np.argsort(level[expressed])[evenly_spaced(len(expressed), _VARIABLE_GENES)]]

    def compare(rows: slice, samples: Floats) -> tuple[Floats, Floats, Floats | int]:
        mixture = weights[rows] @ profiles
        fit = agreement(samples[:, :n_genes], mixture[:, :n_genes], signal.assay)
        if signal.assay.is_bounded:
            errors = (samples - mixture)[:, :n_genes] / 2
            seen = errors == errors
            # A few probes can be fitted perfectly, and show nothing.
            credit = np.clip(seen.sum(axis=1) / len(profiles) - 1, 0, _PROBES_PER_TYPE - 1) / (_PROBES_PER_TYPE - 1)
            return fit * credit, np.nansum(errors, axis=0), seen.sum(axis=0)
        ratios = np.log2((samples + _PSEUDOCOUNT) / (mixture + _PSEUDOCOUNT))
        return fit, ratios.sum(axis=0) - row_medians(ratios[:, expressed]).sum(), len(samples)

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
    proportion, generic = unknown.share[rows, None], generic_profile(profiles, signal.assay) + _PSEUDOCOUNT
    known = (1 - proportion) * (weights[rows] @ profiles) + _PSEUDOCOUNT
    found = unknown_profile(samples + _PSEUDOCOUNT, known, proportion, generic, unknown.mismatch**2)
    return closure(found) if signal.assay.has_library_size else closure(found.reshape(2, -1), axis=0)[0]


def similarity(profiles: Floats, assay: Assay) -> Floats:
    """Types x types: the correlation of log profiles, or of beta values, over the genes that differ most."""
    profiles = assay.link(assay.normalize(profiles), 1 / profiles.shape[1])
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.corrcoef(profiles[:, np.argsort(profiles.var(axis=0))[-_VARIABLE_GENES:]]))
