"""Two gauges of unknown content: the known types' markers thin out, and genes that none of them explains rise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._utils.matrix import column_means, evenly_spaced, row_blocks, row_medians
from ..._utils.types import Bools, Floats, Ints, Modality
from ..signal import Signal
from ..strangers import find_strangers

_N_MARKERS, _N_COMMON, _N_FOREIGN, _N_TREND = 150, 500, 400, 2000
# In units of the mean gene: what is added before a logarithm, and the level below which a gene marks nothing.
_FLOOR, _FAINT = 0.02, 0.08
# Between platforms, log bulk rises with log reference by a slope of 1 down to this. A lower one is not the platform's.
_LEAST_SLOPE = 0.55
MAD_TO_SD = 1.48
# Markers that scatter more than common genes have partly been lost, not diluted: this much of the surplus is undone.
_LOST = 0.3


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
    strangers: Bools


def generic_profile(profiles: Floats, modality: Modality) -> Floats:
    """What to expect of an unknown cell: that it marks no known type, but has what most of them have."""
    return np.sort(profiles, axis=0)[(len(profiles) - 1) // (2 if modality == "methylation" else 3)]


def measure(signal: Signal, profiles: Floats, weights: Floats) -> Dilution:
    """Compare the samples with ``weights @ profiles``, on the signal's features."""
    level, generic, mean = profiles.mean(axis=0), generic_profile(profiles, signal.modality), signal.survey.mean
    usable = np.flatnonzero(~np.isnan(mean))
    usable = usable[np.argsort(level[usable] + profiles[0, usable] / 1e3)]  # so that the genes' order does not matter
    expressed = usable[len(usable) // 2 :]

    def best(scores: Floats, among: Ints, most: int) -> Ints:
        count = min(most, len(among))
        return among[np.argpartition(-scores[among], count - 1)[:count]]

    n_markers = min(_N_MARKERS, 1 + len(usable) // 12)
    common = best(
        profiles.min(axis=0) / (profiles.max(axis=0) + _FAINT), expressed, min(_N_COMMON, 1 + len(usable) // 5)
    )
    specific = pd.unique(np.concatenate([best(row / (generic + _FAINT), usable, 2 * n_markers) for row in profiles]))
    spread = expressed[evenly_spaced(len(expressed), _N_TREND)]
    # More candidates than needed, since strangers are not yet left out of the mean.
    excess = np.log((mean + _FAINT) / (weights.mean(axis=0) @ profiles + _FAINT))
    candidates = best(excess, usable, min(3 * _N_FOREIGN, 1 + len(usable) // 2))
    groups = [common, specific, spread, candidates]
    values = np.split(signal.take(np.concatenate(groups)), np.cumsum([len(genes) for genes in groups[:-1]]), axis=1)
    profiles, weights = profiles.astype(np.float32), weights.astype(np.float32)

    common_mixture = weights @ profiles[:, common]
    ratios = _log(values[0]) - _log(common_mixture)
    centred = ratios - row_medians(ratios)
    strangers = find_strangers(centred)
    members = ~strangers
    mismatch = MAD_TO_SD * float(np.nanmedian(row_medians(np.abs(centred[members]))))
    scale = np.exp(row_medians(ratios - row_medians(centred[members].T).T))

    slopes = _slopes(values[2] / scale, weights @ profiles[:, spread])
    slopes = np.where(members, np.nanmedian(slopes[members]), slopes)[:, None]
    ratios, places, background = _marker_ratios(
        values[1] / scale,
        weights,
        profiles[:, specific],
        generic[specific],
        n_markers,
        np.clip(slopes, _LEAST_SLOPE, 1) - 1,
        row_medians(_log(common_mixture)),
    )
    level = _without_gene_effects(ratios, places, members)
    shortfall = np.nanquantile((level - ratios)[members], 0.75) * MAD_TO_SD
    level = np.exp(level + _LOST * max(shortfall - mismatch, 0))
    known = (level - background) / (1 - background) * np.minimum(slopes / _LEAST_SLOPE, 1)

    foreign, mixture = values[3] / scale, weights @ profiles[:, candidates]
    misfit = np.log((column_means((foreign / level)[members]) + _FAINT) / (mixture[members].mean(axis=0) + _FAINT))
    chosen = best(np.nan_to_num(misfit), np.arange(len(candidates)), min(_N_FOREIGN, 1 + len(usable) // 5))
    surplus = np.maximum(foreign - level * mixture, 0)[:, chosen]
    known = np.maximum(np.nan_to_num(known[:, 0], nan=1), 0.01).astype(np.float64)
    return Dilution(known, surplus, np.nan_to_num(misfit)[chosen], mismatch, strangers)


def _log(values: Floats) -> Floats:
    return np.log(values + np.float32(_FLOOR))


def _slopes(samples: Floats, mixture: Floats) -> Floats:
    """Each sample's slope of log values against log mixture; 1 where the mixture is too flat to tell."""
    centred = _log(mixture)
    centred = np.where(np.isnan(samples), 0, centred - centred.mean(axis=1, keepdims=True))
    return 1 + np.nansum(centred * (_log(samples) - _log(mixture)), axis=1) / (np.vecdot(centred, centred) + 1)


def _marker_ratios(
    samples: Floats, weights: Floats, profiles: Floats, generic: Floats, count: int, trend: Floats, pivot: Floats
) -> tuple[Floats, Ints, Floats]:
    """Each sample's log ratios on the genes that mark its own mixture best, their places, and their generic part.

    Bright genes are low on another platform for no other reason, so that ``trend`` is taken out.
    """
    parts = []
    for rows in row_blocks(*samples.shape):
        mixture = weights[rows] @ profiles
        places = np.argpartition(-mixture / (generic + _FAINT), count - 1, axis=1)[:, :count]
        values, mixture = (np.take_along_axis(table, places, axis=1) for table in (samples[rows], mixture))
        ratios = _log(values) - _log(mixture) - trend[rows] * (_log(mixture) - pivot[rows])
        parts.append((ratios, places, np.minimum(row_medians(generic[places] / (mixture + _FLOOR)), 0.6)))
    ratios, places, background = map(np.vstack, zip(*parts, strict=True))
    return ratios, places, background


def _without_gene_effects(ratios: Floats, places: Ints, members: Bools) -> Floats:
    """Each sample's median ratio, by median polish: a gene's own error is the same throughout a cohort."""
    counted, size = members[:, None] & ~np.isnan(ratios), places.max() + 1
    levels, n_uses = row_medians(ratios), np.maximum(np.bincount(places[counted], minlength=size), 1)
    for _ in range(2):
        effects = np.bincount(places[counted], (ratios - levels)[counted], size) / n_uses
        levels = row_medians(ratios - effects[places])
    return levels
