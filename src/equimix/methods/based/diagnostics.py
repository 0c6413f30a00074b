"""How well the reference explains each sample and gene, after any method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._stats.outliers import residual_outliers
from ..._utils.matrix import closure, evenly_spaced, row_medians
from ..._utils.modality import Assay
from ..._utils.parallel import serial_blas
from ..._utils.remembered import remembered
from ..._utils.types import Bools, Floats, Ints
from ...reference import Reference
from ..signal import Signal
from ..unknown import Unknown, estimate_unknown, pilot_rows
from ..unknown.comparison import agreement, generic_profile
from ..unknown.levels import best, evenness, is_expressed
from ..unknown.profile import unknown_profile
from .base import BasedProblem
from .batches import technical_groups
from .estimate import Estimate

#: With more unknown content than this, too little of a sample is left to divide among the known types.
MOST_UNEXPLAINED = 0.95
# With fewer measured probes for each type, a sample's fit is scaled down.
_PROBES_PER_TYPE = 3
# Below this proportion in every sample, too little is unknown to have a profile.
_LEAST_FOR_PROFILE = 0.1
_PROFILE_SAMPLES, _PROFILE_ENTRIES = 64, 2**23
# In units of the mean gene: what is added before a logarithm.
_PSEUDOCOUNT = 0.01
_VARIABLE_GENES, _COMMON_GENES = 2000, 500
#: Two samples of one type correlate about this well.
TWINS = 0.95


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What the reference leaves unexplained, by sample and by shared gene."""

    #: The correlation of the sample with its mixture: of logarithms for expression, of beta values for methylation.
    fit: Floats
    unknown: Unknown
    #: The samples whose proportions should not be trusted, by the reason.
    flags: dict[str, Bools]
    #: Bulk against mixture, averaged over samples: a log2 ratio, or a difference of beta values.
    misfit: Floats
    #: The unknown content's part of the signal in each gene, or its beta values. NaN if there is hardly any.
    other_profile: Floats
    #: One side of a split of the samples that looks technical, if there is one.
    groups: Bools | None


@dataclass(frozen=True, eq=False)
class _Profiles:
    """The reference on the shared genes."""

    #: The fraction of each type's signal that is in them.
    shared: Floats
    features: Floats
    #: Some features evenly along the upper half of the levels, and those that all types express most alike.
    expressed: Ints
    common: Ints


@remembered
def _profiles_on(reference: Reference, genes: Ints, assay: Assay) -> _Profiles:
    shared = assay.normalize(reference.type_sums).take(genes, axis=1)
    features = assay.features(shared).astype(np.float32)
    level, is_high = features.mean(axis=0), is_expressed(features)
    expressed = np.flatnonzero(is_high)
    expressed = expressed[np.argsort(level[expressed])[evenly_spaced(len(expressed), _VARIABLE_GENES)]]
    common = best(evenness(features) * is_high, min(_COMMON_GENES, 1 + len(level) // 5))
    return _Profiles(assay.totals(shared), features, expressed, common)


@serial_blas()
def diagnose(problem: BasedProblem, found: Estimate) -> Diagnosis:
    """Compare the samples with their mixtures."""
    signal, proportions = problem.signal, found.shares
    profiles = _profiles_on(problem.reference, problem.reference_genes, problem.assay)
    weights = closure(proportions * profiles.shared)
    unknown = found.fit.unknown or estimate_unknown(problem.comparison, problem.among_stable(proportions))
    unknown = problem.beyond_all_types(unknown, proportions)
    fit, misfit, residuals = _compare(signal, profiles, weights.astype(np.float32))
    outliers = residual_outliers(residuals) if found.fit.outliers is None else found.fit.outliers
    # A control among tumours is unlike them only in having far less unknown content.
    is_control = 2 * unknown.proportion + _LEAST_FOR_PROFILE < unknown.model.mean
    flags = {
        "bear little resemblance to any mixture of its types": fit < problem.assay.least_agreement,
        "are unlike the rest of their cohort": outliers & ~is_control,
        f"hold under {1 - MOST_UNEXPLAINED:.0%} of its types": unknown.proportion > MOST_UNEXPLAINED,
    }
    composition = np.column_stack([proportions, unknown.proportion])
    groups = None if problem.uncorrected else technical_groups(residuals, composition, problem.assay)
    other = _other_profile(signal, profiles.features, weights, unknown.proportion)
    return Diagnosis(fit, unknown, flags, misfit, other, groups)


def _compare(signal: Signal, reference: _Profiles, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each sample's fit, each gene's misfit, and the residuals in the genes that all types express."""
    n_genes, profiles, expressed, common = len(signal.genes), reference.features, reference.expressed, reference.common

    def compare(rows: slice, samples: Floats) -> tuple[Floats, Floats, Floats, Floats | int]:
        mixture = weights[rows] @ profiles
        fit = agreement(samples[:, :n_genes], mixture[:, :n_genes], signal.assay)
        alike = np.log((samples[:, common] + _PSEUDOCOUNT) / (mixture[:, common] + _PSEUDOCOUNT))
        alike -= row_medians(alike)
        if signal.assay.is_bounded:
            errors = (samples - mixture)[:, :n_genes] / 2
            seen = errors == errors
            # A few probes can be fitted perfectly, and show nothing.
            credit = np.clip(seen.sum(axis=1) / len(profiles) - 1, 0, _PROBES_PER_TYPE - 1) / (_PROBES_PER_TYPE - 1)
            return fit * credit, alike, np.nansum(errors, axis=0), seen.sum(axis=0)
        ratios = np.log2((samples + _PSEUDOCOUNT) / (mixture + _PSEUDOCOUNT))
        return fit, alike, ratios.sum(axis=0) - row_medians(ratios[:, expressed]).sum(), len(samples)

    fits, residuals, sums, counts = [], [], np.zeros(n_genes), np.zeros(n_genes)
    for fit, alike, errors, n_seen in signal.map(compare, "Checking the fit"):
        fits.append(fit)
        residuals.append(alike)
        sums += errors
        counts += n_seen
    misfit = sums / np.where(counts > 0, counts, np.nan)
    return np.concatenate(fits).astype(np.float64), misfit, np.vstack(residuals)


def _other_profile(signal: Signal, profiles: Floats, weights: Floats, unknown: Floats) -> Floats:
    if unknown.max() < _LEAST_FOR_PROFILE:
        return np.full(len(signal.genes), np.nan)
    most = int(np.clip(_PROFILE_ENTRIES // profiles.shape[1], 2, _PROFILE_SAMPLES))
    rows = pilot_rows(unknown[:, None], most)
    values = np.vstack([signal.samples.read(slice(row, row + 1), signal.genes) for row in rows])
    samples = signal.assay.features(values)
    proportion, generic = unknown[rows, None], generic_profile(profiles, signal.assay) + _PSEUDOCOUNT
    known = (1 - proportion) * (weights[rows] @ profiles) + _PSEUDOCOUNT
    found = unknown_profile(samples + _PSEUDOCOUNT, known, proportion, generic, signal.assay.platform_sd**2)
    return closure(found) if signal.assay.has_library_size else closure(found.reshape(2, -1), axis=0)[0]


@remembered
def similar_types(reference: Reference, genes: Ints, assay: Assay) -> Ints:
    """The pairs of types that are too alike in these genes to tell apart well."""
    return np.argwhere(np.triu(similarity(reference.type_sums.take(genes, axis=1), assay) > TWINS, 1))


def similarity(profiles: Floats, assay: Assay) -> Floats:
    """Types x types: the correlation of log profiles, or of beta values, over the genes that differ most."""
    profiles = assay.link(assay.normalize(profiles), 1 / profiles.shape[1])
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.corrcoef(profiles[:, best(profiles.var(axis=0), min(_VARIABLE_GENES, profiles.shape[1]))]))
