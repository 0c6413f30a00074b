"""What ``gls`` learns from a cohort, in stages that each run once and take the last one's result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ...._stats.outliers import residual_outliers
from ...._utils.matrix import by_rows, closure, column_means, evenly_spaced, row_blocks, row_medians
from ...._utils.parallel import thread_map
from ...._utils.types import Bools, Floats, Ints
from ...signal import Signal
from ...unknown import estimate_unknown
from .constants import CONSTANTS
from .errors import between_platforms, independent_errors, within_cohort
from .markers import Markers
from .signature import leading_axes
from .solver import ErrorModel, Solution, regress

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Screening:
    """Each sample, fitted alone."""

    weights: Floats
    dispersion: Floats
    #: Whether it is of another tissue or platform than its cohort.
    outliers: Bools
    #: Its unknown over its known RNA, as a column.
    odds: Floats


@dataclass(frozen=True, eq=False)
class Pilot:
    """The samples from which the platform effect is estimated."""

    rows: Ints
    samples: Floats
    odds: Floats
    #: Each sample's weight in means over the pilot; they sum to 1.
    sample_weights: Floats
    #: The variance of a gene's log ratio between the platforms.
    platform_variance: float


@dataclass(frozen=True, eq=False)
class Cohort:
    """What the last fit needs."""

    #: The errors between platforms, and those between samples once the platform effect is known.
    between: ErrorModel
    within: ErrorModel
    #: The fit of the mean sample.
    mean: Solution
    starts: Floats


def screen_samples(markers: Markers, signal: Signal) -> Screening:
    """Stage 1: regress each sample alone, with ``e = log((y + c) / m)`` independent between genes."""
    samples, model = markers.samples, independent_errors(markers)
    equal = np.append(np.ones(model.n_types), 0)[None] / model.n_types
    levels = by_rows(lambda block: row_medians(model.ratio(block, equal)), samples)
    weights, dispersion = _fit(samples, model, equal * levels, np.zeros((len(samples), 1)))
    outliers = residual_outliers(by_rows(lambda *block: np.log(model.ratio(*block)), samples, weights))
    unknown = estimate_unknown(signal, markers.signature.whole, closure(weights[:, :-1])).share[:, None]
    odds = np.maximum(unknown - CONSTANTS.least_unknown, 0) / (1 - np.minimum(unknown, CONSTANTS.most_unknown))
    if (mixed := odds[:, 0] > 0).any():
        weights[mixed] = _fit(samples[mixed], model, weights[mixed], odds[mixed])[0]
    return Screening(weights, dispersion, outliers, odds)


def choose_pilot(markers: Markers, screening: Screening) -> Pilot:
    """Stage 2: take samples evenly along their dispersions, so that the order of the rows does not matter."""
    rows = np.flatnonzero(~screening.outliers)
    rows = rows[np.argsort(screening.dispersion[rows])[evenly_spaced(len(rows), CONSTANTS.pilot_samples)]]
    odds = screening.odds[rows]
    sample_weights = closure(1 / (1 + (odds[:, 0] / CONSTANTS.contamination_scale) ** 2))
    return Pilot(rows, markers.samples[rows], odds, sample_weights, float(np.median(screening.dispersion[rows])))


def refit_pilot(markers: Markers, screening: Screening, pilot: Pilot) -> Floats:
    """Stage 3: with ``a[g]`` the pilot's mean of ``(y + c) / m``, refit it with ``e = (y + c) / (a * m) - 1``."""
    start = screening.weights[pilot.rows]
    return _fit(pilot.samples, _within(markers, pilot, start), start, pilot.odds)[0]


def fit_mean(markers: Markers, pilot: Pilot, pilot_weights: Floats) -> tuple[ErrorModel, Solution]:
    """Stage 4: regress the mean sample, with errors along the types' axes and along those of the pilot's residuals."""
    model, weights = independent_errors(markers), pilot.sample_weights
    residuals = np.log(model.ratio(pilot.samples, pilot_weights))
    residuals = np.nan_to_num(residuals - column_means(residuals, weights)) * np.sqrt(
        weights[:, None], dtype=np.float32
    )
    between = between_platforms(model, markers.signature, pilot.platform_variance)
    varying = replace(between, ratio_axes=leading_axes(residuals, CONSTANTS.cohort_axes) * CONSTANTS.cohort_axis_scale)
    mean_sample = column_means(pilot.samples, weights)[None]
    return between, regress(mean_sample, varying, weights[None] @ pilot_weights, weights[None] @ pilot.odds)


def learn_platform(
    markers: Markers, screening: Screening, pilot: Pilot, pilot_weights: Floats, between: ErrorModel, mean: Solution
) -> Cohort:
    """Stage 5: scale each type's weights to the mean sample's. What then remains of each gene is its factor ``a``."""
    starts, offset = screening.weights.copy(), CONSTANTS.start_offset * mean.weights.sum()
    starts[pilot.rows] = pilot_weights
    starts[~screening.outliers] *= (mean.weights + offset) / (pilot.sample_weights[None] @ pilot_weights + offset)
    within = replace(
        _within(markers, pilot, starts[pilot.rows]),
        type_axes=markers.signature.axes * CONSTANTS.sample_axis_scale,
        axis_types=markers.signature.axis_types,
    )
    return Cohort(between, within, mean, starts)


def fit_samples(
    markers: Markers, screening: Screening, cohort: Cohort, finish: Callable[[Solution], Value]
) -> Iterator[Value]:
    """Stage 6: regress each sample against its cohort, a block at a time. An outlier is fitted as if it came alone."""

    def fit_block(rows: slice) -> Value:
        samples, starts, odds = markers.samples[rows], cohort.starts[rows], screening.odds[rows]
        found = regress(samples, cohort.within, starts, odds)
        if (outliers := screening.outliers[rows]).any():
            alone = regress(samples[outliers], cohort.between, starts[outliers], odds[outliers])
            for name, values in vars(alone).items():
                getattr(found, name)[outliers] = values
        return finish(found)

    return thread_map(fit_block, _blocks(markers.samples, cohort.within), "Deconvolving")


def _within(markers: Markers, pilot: Pilot, weights: Floats) -> ErrorModel:
    # Ratios are not logged within a cohort, so one to a gene that a small reference missed would be huge.
    coarse = replace(independent_errors(markers), pseudocount=markers.pseudocount + markers.signature.one_count)
    return within_cohort(coarse, pilot.samples, weights, pilot.odds, pilot.sample_weights, pilot.platform_variance)


def _blocks(samples: Floats, model: ErrorModel) -> list[slice]:
    n_rows = len(model.components) + len(model.type_axes)
    return row_blocks(len(samples), n_rows * max(n_rows, samples.shape[1]), 2**21)


def _fit(samples: Floats, model: ErrorModel, starts: Floats, odds: Floats) -> tuple[Floats, Floats]:
    """Each sample's weights and dispersion."""

    def fit_block(rows: slice) -> tuple[Floats, Floats]:
        found = regress(samples[rows], model, starts[rows], odds[rows])
        return found.weights, found.dispersion

    weights, dispersion = zip(*thread_map(fit_block, _blocks(samples, model), "Screening"), strict=True)
    return np.vstack(weights), np.concatenate(dispersion)
