"""The three fits of ``gls``: each sample alone, the cohort's mean, and each sample against its cohort."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ...._stats.outliers import residual_outliers
from ...._utils.matrix import by_rows, closure, column_means, evenly_spaced, row_blocks, row_medians
from ...._utils.parallel import thread_map
from ...._utils.types import Bools, Floats
from ...signal import Signal
from ...unknown import estimate_unknown
from .errors import between_platforms, plain_model, within_cohort
from .markers import Markers
from .signature import leading_axes
from .solver import ErrorModel, Solution, regress

Value = TypeVar("Value")

_COHORT_AXES, _PILOT_SAMPLES = 3, 256
# The fit allows for the unknown share between these. So much of it may be the platform's doing.
_DOUBTFUL, _MOST_UNKNOWN = 0.3, 0.9
# A sample's say in the cohort's mean halves at these odds of unknown content.
_HALF_SAY = 0.15


@dataclass(frozen=True, eq=False)
class Cohort:
    """The samples, and what they have in common."""

    samples: Floats
    #: The errors between platforms, and those between samples once the platform is known.
    between: ErrorModel
    within: ErrorModel
    #: The fit of the mean sample.
    mean: Solution
    #: For each sample: whether it is of another tissue or platform, its odds of unknown content, and its fit's start.
    strangers: Bools
    odds: Floats
    starts: Floats

    @classmethod
    def learn(cls, markers: Markers, signal: Signal) -> Cohort:
        samples, signature, plain = markers.samples, markers.signature, plain_model(markers)
        odds, equal = np.zeros((len(samples), 1)), np.append(np.ones(plain.n_types), 0)[None] / plain.n_types
        levels = by_rows(lambda block: row_medians(plain.ratio(block, equal)), samples)
        starts, dispersion = _fit(samples, plain, equal * levels, odds)
        strangers = residual_outliers(by_rows(lambda *block: np.log(plain.ratio(*block)), samples, starts))
        unknown = estimate_unknown(signal, signature.whole, closure(starts[:, :-1])).share[:, None]
        odds = np.maximum(unknown - _DOUBTFUL, 0) / (1 - np.minimum(unknown, _MOST_UNKNOWN))
        if (mixed := odds[:, 0] > 0).any():
            starts[mixed] = _fit(samples[mixed], plain, starts[mixed], odds[mixed])[0]

        # Chosen by content, so that the order of the samples does not matter.
        rows = np.flatnonzero(~strangers)
        rows = rows[np.argsort(dispersion[rows])[evenly_spaced(len(rows), _PILOT_SAMPLES)]]
        pilot, own_odds, say = samples[rows], odds[rows], closure(1 / (1 + (odds[rows, 0] / _HALF_SAY) ** 2))

        mismatch = float(np.median(dispersion[rows]))
        # Ratios are not logged within a cohort, so one to a gene that a small reference missed would be huge.
        coarse = replace(plain, floor=plain.floor + signature.one_count)

        def within() -> ErrorModel:
            return within_cohort(coarse, pilot, starts[rows], own_odds, say, mismatch)

        starts[rows] = _fit(pilot, within(), starts[rows], own_odds)[0]
        left = np.log(plain.ratio(pilot, starts[rows]))
        left = np.nan_to_num(left - column_means(left, say)) * np.sqrt(say[:, None], dtype=np.float32)
        between, usual = between_platforms(plain, signature, mismatch), say[None] @ starts[rows]
        varying = replace(between, ratio_axes=leading_axes(left, _COHORT_AXES) / 2)
        mean = regress(column_means(pilot, say)[None], varying, usual, say[None] @ own_odds)

        trace = 1e-3 * mean.weights.sum()
        starts[~strangers] *= (mean.weights + trace) / (usual + trace)
        final = replace(within(), type_axes=signature.axes / 2, axis_types=signature.axis_types)
        return cls(samples, between, final, mean, strangers, odds, starts)

    def fit(self, finish: Callable[[Solution], Value]) -> Iterator[Value]:
        """The last fit, a block at a time. A stranger is fitted as if it had come alone."""

        def fit_block(rows: slice) -> Value:
            samples, starts, odds = self.samples[rows], self.starts[rows], self.odds[rows]
            strangers = self.strangers[rows]
            found = regress(samples, self.within, starts, odds)
            if strangers.any():
                alone = regress(samples[strangers], self.between, starts[strangers], odds[strangers])
                for name, values in vars(alone).items():
                    getattr(found, name)[strangers] = values
            return finish(found)

        return thread_map(fit_block, _blocks(self.samples, self.within), "Deconvolving")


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
