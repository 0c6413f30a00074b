"""Two gauges of unknown content: the known types' markers thin out, and genes that none of them explains rise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ..._stats.outliers import residual_outliers
from ..._utils.matrix import by_rows, column_means, evenly_spaced, row_blocks, row_medians
from ..._utils.metrics import row_correlation
from ..._utils.modality import EXPRESSION, Assay
from ..._utils.types import Bools, Floats, Ints
from ..signal import Signal

_N_MARKERS, _N_COMMON, _N_FOREIGN, _N_SPREAD = 150, 500, 400, 1500
# Foreign genes are chosen among this many times as many, because the first choice is made before outliers are known.
_CANDIDATES = 3
# In units of the mean gene: what is added before a logarithm, the level below which a gene marks nothing, and the one
# at which it counts half in a correlation.
_FLOOR, _FAINT, _EXPRESSED = 0.02, 0.08, 0.5
# Between platforms, log bulk rises with log reference by a slope of 1 down to this. A lower one is not the platform's.
_LEAST_SLOPE = 0.55
MAD_TO_SD = 1.48
# Markers that scatter more than common genes have partly been lost, not diluted: this much of the surplus is undone.
_LOST = 0.3
# A mark counts as every type's from this feature level on (a beta value of 0.75), and unknown content is taken to lack
# this part of such marks.
_UNANIMOUS, _DIFFERING = 1.5, 0.08
# No platform makes a sample resemble its own tissue less than this. Markers mean nothing in one that does.
LEAST_AGREEMENT = {"expression": 0.3, "methylation": 0.7}
# The mismatch at which a sample's total is half believed.
_SAME_PLATFORM = 0.2


@dataclass(frozen=True, eq=False)
class Dilution:
    """The gauges of each sample."""

    #: The markers' level over that of the genes that all cells express: about 1 minus the unknown share.
    known: Floats
    #: Samples x genes: the surplus of the genes that the cohort has most too much of, and how much too much.
    surplus: Floats
    misfit: Floats
    #: The log error of a gene that all types express, which says how much the platforms differ.
    mismatch: float
    outliers: Bools
    #: What the unknown share is at least, whatever the markers say.
    least: Floats


def generic_profile(profiles: Floats, assay: Assay) -> Floats:
    """What to expect of an unknown cell: that it marks no known type, but has what most of them have."""
    return np.sort(profiles, axis=0)[(len(profiles) - 1) // (2 if assay.is_bounded else 3)]


def agreement(samples: Floats, mixture: Floats, assay: Assay) -> Floats:
    """Each sample's correlation with its mixture: of beta values, or of logarithms.

    Genes count as far as either side expresses them. The bulk's zeros do not, since they may be unmeasured.
    """
    if assay.is_bounded:
        return row_correlation(np.nan_to_num(samples), mixture, (samples == samples) + np.float32(1e-9))
    both = samples + mixture
    return row_correlation(_log(samples), _log(mixture), (samples > 0) * both / (both + _EXPRESSED) + np.float32(1e-9))


def measure(signal: Signal, profiles: Floats, weights: Floats) -> Dilution:
    """Compare the samples with ``weights @ profiles``, on the signal's features."""
    genes = _Genes.choose(signal, profiles, weights.mean(axis=0))
    groups = [genes.common, genes.specific, genes.spread, genes.excessive]
    ends = np.cumsum([len(group) for group in groups[:-1]])
    common, specific, spread, excessive = np.split(signal.take(np.concatenate(groups)), ends, axis=1)
    profiles, weights = profiles.astype(np.float32), weights.astype(np.float32)

    expected = _log(weights @ profiles[:, genes.common])
    ratios = _log(common) - expected
    centred = ratios - row_medians(ratios)
    outliers = residual_outliers(centred)
    members = ~outliers
    mismatch = MAD_TO_SD * float(np.nanmedian(row_medians(np.abs(centred[members]))))
    scale = np.exp(row_medians(ratios - row_medians(centred[members].T).T))

    least, trend = _broad_comparison(spread, scale, weights, profiles[:, genes.spread], members, signal.assay)
    own = profiles[:, genes.specific]
    if signal.assay.is_bounded:
        scale = np.ones_like(scale)
        level = known = by_rows(partial(_unanimous_level, own), specific, weights)
    else:
        pivot = row_medians(expected)
        marked, places, background = _marker_ratios(specific / scale, weights, own, genes.n_markers, trend, pivot)
        level = _without_gene_effects(marked, places, members)
        shortfall = np.nanquantile((level - marked)[members], 0.75) * MAD_TO_SD
        level = np.exp(level + _LOST * max(shortfall - mismatch, 0))
        # Common genes only stand in for the total, which a platform distorts. Where none does, their dilution counts.
        total = min(scale[members].mean(), 1) ** (1 / (1 + (mismatch / _SAME_PLATFORM) ** 2))
        known = total * np.nan_to_num((level - background) / (1 - background), nan=1)

    excessive /= scale
    mixture = weights @ profiles[:, genes.excessive]
    misfit = np.nan_to_num(_excess(column_means(excessive / level, members), column_means(mixture, members)))
    chosen = _best(misfit, np.arange(len(misfit)), 1 + len(misfit) // _CANDIDATES)
    surplus = np.maximum(excessive[:, chosen] - level * mixture[:, chosen], 0)
    return Dilution(
        np.maximum(known[:, 0], 0.01).astype(np.float64), surplus, misfit[chosen], mismatch, outliers, least
    )


@dataclass(frozen=True, eq=False)
class _Genes:
    """The features that all types have alike, that mark a type, that span all levels, and that the bulk exceeds."""

    common: Ints
    specific: Ints
    spread: Ints
    excessive: Ints
    #: How many of the specific ones mark one sample.
    n_markers: int

    @classmethod
    def choose(cls, signal: Signal, profiles: Floats, mean_weights: Floats) -> _Genes:
        level, generic, mean = profiles.mean(axis=0), generic_profile(profiles, signal.assay), signal.survey.mean
        usable = np.flatnonzero(~np.isnan(mean))
        usable = usable[np.argsort(level[usable] + profiles[0, usable] / 1e3)]  # so that their order does not matter
        n_markers, fifth = min(_N_MARKERS, 1 + len(usable) // 12), 1 + len(usable) // 5
        evenness = profiles.min(axis=0) / (profiles.max(axis=0) + _FAINT)
        if signal.assay.is_bounded:
            lowest = profiles.min(axis=0)
            n_unanimous = max(int((lowest[usable] > _UNANIMOUS).sum()), 1 + len(usable) // 10)
            specific = np.sort(_best(lowest, usable, n_unanimous))[evenly_spaced(n_unanimous, _N_SPREAD)]
        else:
            specific = pd.unique(
                np.hstack([_best(row / (generic + _FAINT), usable, 2 * n_markers) for row in profiles])
            )
        return cls(
            common=_best(evenness, usable[len(usable) // 2 :], min(_N_COMMON, fifth)),
            specific=specific,
            spread=usable[evenly_spaced(len(usable), _N_SPREAD)],
            excessive=_best(_excess(mean, mean_weights @ profiles), usable, _CANDIDATES * min(_N_FOREIGN, fifth)),
            n_markers=n_markers,
        )


def _broad_comparison(
    samples: Floats, scale: Floats, weights: Floats, profiles: Floats, members: Bools, assay: Assay
) -> tuple[Floats, float]:
    """On genes of rising level: the unknown share that each sample's fit implies, and the platform's trend."""
    bright = slice(samples.shape[1] // 2, None)

    def compare(samples: Floats, scale: Floats, weights: Floats) -> Floats:
        mixture = weights @ profiles
        slopes = _slopes(samples[:, bright] / scale, mixture[:, bright])
        return np.column_stack([agreement(samples, mixture, assay), slopes])

    fit, slopes = by_rows(compare, samples, scale, weights).T
    return 1 - fit / LEAST_AGREEMENT[assay.name], float(np.clip(np.median(slopes[members]), _LEAST_SLOPE, 1)) - 1


def _unanimous_level(profiles: Floats, samples: Floats, weights: Floats) -> Floats:
    """What is left of a mark that all known types have, at the probes where unknown content lacks it, as a column.

    Beta values have a fixed scale, so they fall there by the unknown share. As angles, whose counting noise is
    symmetric, noise lowers some probes as far as it raises others: only the fall beyond that counts.
    """
    mixture = np.arcsin(np.sqrt(np.clip(weights @ profiles / 2, _FAINT, 1)))
    errors = np.sort(np.arcsin(np.sqrt(np.clip(samples / 2, 0, 1))) - mixture, axis=1)
    last = np.count_nonzero(errors == errors, axis=1, keepdims=True) - 1
    low, high = (np.take_along_axis(errors, (part * last).astype(int), axis=1) for part in (_DIFFERING, 1 - _DIFFERING))
    usual, noise = row_medians(mixture), high
    for _ in range(3):  # some of the rise is the unknown content's own
        level = (np.sin(np.maximum(usual + low + noise, 0)) / np.sin(usual)) ** 2
        noise = np.maximum(high + usual - np.arccos(np.cos(usual) * np.sqrt(np.minimum(level, 1))), 0)
    return np.nan_to_num(level, nan=1)


def _best(scores: Floats, among: Ints, most: int) -> Ints:
    count = min(most, len(among))
    return among[np.argpartition(-scores[among], count - 1)[:count]]


def _excess(found: Floats, expected: Floats) -> Floats:
    return np.log((found + _FAINT) / (expected + _FAINT))


def _log(values: Floats) -> Floats:
    return np.log(values + np.float32(_FLOOR))


def _slopes(samples: Floats, mixture: Floats) -> Floats:
    """Each sample's slope of log values against log mixture; 1 where the mixture is too flat to tell."""
    expected = _log(mixture)
    centred = np.where(np.isnan(samples), 0, expected - expected.mean(axis=1, keepdims=True))
    return 1 + np.nansum(centred * (_log(samples) - expected), axis=1) / (np.vecdot(centred, centred) + 1)


def _marker_ratios(
    samples: Floats, weights: Floats, profiles: Floats, count: int, trend: float, pivot: Floats
) -> tuple[Floats, Ints, Floats]:
    """Each sample's log ratios on the genes that mark its own mixture best, their places, and their generic part.

    Bright genes are low on another platform for no other reason, so that ``trend`` is taken out.
    """
    parts: list[tuple[Floats, Ints, Floats]] = []
    generic = generic_profile(profiles, EXPRESSION)
    for rows in row_blocks(*samples.shape):
        mixture = weights[rows] @ profiles
        places = np.argpartition(-mixture / (generic + _FAINT), count - 1, axis=1)[:, :count]
        values, own = (np.take_along_axis(table, places, axis=1) for table in (samples[rows], mixture))
        ratios = _log(values) - _log(own) - trend * (_log(own) - pivot[rows])
        parts.append((ratios, places, np.minimum(row_medians(generic[places] / (own + _FLOOR)), 0.6)))
    all_ratios, all_places, background = zip(*parts, strict=True)
    return np.vstack(all_ratios), np.vstack(all_places), np.vstack(background)


def _without_gene_effects(ratios: Floats, places: Ints, members: Bools) -> Floats:
    """Each sample's median ratio, by median polish: a gene's own error is the same throughout a cohort."""
    counted, size = members[:, None] & ~np.isnan(ratios), places.max() + 1
    levels, n_uses = row_medians(ratios), np.maximum(np.bincount(places[counted], minlength=size), 1)
    for _ in range(2):
        effects: Floats = np.bincount(places[counted], (ratios - levels)[counted], size) / n_uses
        levels = row_medians(ratios - effects[places])
    return levels
