"""Robust non-negative regression of samples on profiles, with errors that are correlated between genes."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ...._stats.moderation import moderate
from ...._stats.robust import MEDIAN_CHI_SQUARE
from ...._utils.matrix import closure, row_blocks, row_medians
from ...._utils.parallel import thread_map
from ...._utils.types import Bools, Floats, Ints
from ....solvers import solve
from .constants import CONSTANTS
from .errors import ErrorModel


@dataclass(frozen=True, eq=False)
class _ByRow:
    """Arrays that each have a row for every sample."""

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(*(getattr(self, part.name)[rows] for part in fields(self)))

    def __setitem__(self, rows: slice | Ints | Bools, other: Self) -> None:
        for part in fields(self):
            getattr(self, part.name)[rows] = getattr(other, part.name)


@dataclass(frozen=True, eq=False)
class Observed(_ByRow):
    """Samples x markers; and as columns, each sample's value of one read and its unknown over its known RNA."""

    values: Floats
    read: Floats
    odds: Floats

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False)
class Solution(_ByRow):
    """Each sample's weights, their posterior precision, its dispersion, and the last change of its proportions."""

    weights: Floats
    precision: Floats
    dispersion: Floats
    moved: Floats


def blocks(samples: Observed, model: ErrorModel) -> list[slice]:
    """Runs of samples whose designs fit in the processor's cache."""
    n_rows = len(model.components) + len(model.type_axes) + len(model.ratio_axes)
    return row_blocks(len(samples), n_rows * max(n_rows, samples.values.shape[1]), 2**21)


def regress_all(samples: Observed, model: ErrorModel, starts: Floats) -> tuple[Floats, Floats]:
    """Each sample's weights and dispersion, on all cores."""

    def fit_block(rows: slice) -> tuple[Floats, Floats]:
        found = regress(samples[rows], model, starts[rows])
        return found.weights, found.dispersion

    weights, dispersion = zip(*thread_map(fit_block, blocks(samples, model), "Screening"), strict=True)
    return np.vstack(weights), np.concatenate(dispersion)


def regress(samples: Observed, model: ErrorModel, start: Floats) -> Solution:
    """Take reweighted Gauss-Newton steps until each sample converges."""
    n_samples, size = start.shape
    found = Solution(
        start.copy(), np.empty((n_samples, size, size)), np.full(n_samples, model.dispersion), np.empty(n_samples)
    )
    active, residual = np.arange(n_samples), None
    for number in range(CONSTANTS.max_steps):
        before = found.weights[active]
        step, found.precision[active], found.dispersion[active], residual = _step(
            samples[active], model, before, found.dispersion[active, None].astype(np.float32), residual
        )
        # Halving the later steps ends the rare cycle between two sets of outliers.
        found.weights[active] = after = before + step / (1 if number < CONSTANTS.max_steps // 4 else 2)
        found.moved[active] = np.abs(closure(after) - closure(before))[:, : model.n_types].max(axis=1)
        is_moving = found.moved[active] > CONSTANTS.tolerance
        active, residual = active[is_moving], None if residual is None else residual[is_moving]
        if len(active) == 0:
            break
    return found


def _step(
    samples: Observed, model: ErrorModel, weights: Floats, dispersion: Floats, residual: Floats | None
) -> tuple[Floats, Floats, Floats, Floats | None]:
    """The change of the weights, their precision, the dispersion, and the errors left beyond the axes."""
    (n_samples, size), mixture = weights.shape, model.mixture(weights)
    error, variance, counting = model.errors(samples.values, weights, mixture, samples.read, samples.odds)
    residual = error if residual is None else residual
    squares = residual**2
    # Only genes with several expected reads tell the dispersion from counting noise.
    is_deep = counting < 1 / CONSTANTS.few_reads
    n_deep = is_deep.sum(axis=1, keepdims=True, dtype=np.float32)
    scale = row_medians(np.where(is_deep, squares / (variance + counting / dispersion), np.nan)) / MEDIAN_CHI_SQUARE
    prior_df = CONSTANTS.dispersion_df * (1 - n_deep / error.shape[1]) + 1e-9
    dispersion = moderate(np.nan_to_num(scale), n_deep, model.dispersion, prior_df)
    dispersion = np.maximum(dispersion, CONSTANTS.least_dispersion).astype(np.float32)
    variance = variance * dispersion + counting
    if samples.odds.any():  # unknown content only adds, so a gene above its mixture is the sooner an outlier
        squares *= 1 + CONSTANTS.residual_skew * samples.odds * (residual > 0)
    # The square of the counting variance keeps a single read from counting as an outlier.
    root = np.sqrt((model.df + 1) / (model.df + squares / (variance + counting**2)) * dispersion / variance)

    linear = np.vstack([model.components, model.type_axes])
    design = np.empty((n_samples, len(linear) + len(model.ratio_axes), error.shape[1]), np.float32)
    np.multiply(linear, (root / mixture)[:, None], out=design[:, : len(linear)])
    np.multiply(model.ratio_axes, root[:, None], out=design[:, len(linear) :])
    units = np.ones(design.shape[:2])
    units[:, size : len(linear)] = weights[:, model.axis_types]
    gram = (design @ design.transpose(0, 2, 1)) * units[:, :, None] * units[:, None, :]
    descent = (design @ (error * root)[..., None]) * units[..., None]
    diagonal = np.einsum("nii->ni", gram)
    diagonal *= 1 + CONSTANTS.ridge
    diagonal[:, size:] += 1

    # Integrate out the movement along the axes.
    own, axes = slice(size), slice(size, None)
    absorbed = np.linalg.solve(gram[:, axes, axes], np.concatenate([gram[:, axes, own], descent[:, axes]], axis=2))
    taken = gram[:, own, axes] @ absorbed
    precision = (gram[:, own, own] - taken[..., :-1]) / dispersion[..., None]
    slope = (descent[:, own, 0] - taken[..., -1]) / dispersion
    if model.prior:
        _add_prior(precision, slope, weights[:, : model.n_types], model.prior)
    step = solve(precision, slope + np.einsum("nij,nj->ni", precision, weights), start=weights) - weights
    if not (len(model.type_axes) or len(model.ratio_axes)):
        return step, precision, dispersion[:, 0], None
    scores = absorbed[..., -1] - np.einsum("nak,nk->na", absorbed[..., :-1], step)
    explained = ((np.hstack([step, scores]) * units).astype(np.float32)[:, None] @ design)[:, 0]
    return step, precision, dispersion[:, 0], error - explained / root


def _add_prior(precision: Floats, slope: Floats, weights: Floats, count: float) -> None:
    """Add the derivatives of ``count * sum(log(proportion + offset))``, in place."""
    total, types = weights.sum(axis=1, keepdims=True) + 1e-9, np.arange(weights.shape[1])
    gradient = count / (weights + CONSTANTS.dirichlet_offset * total)
    slope[:, types] += gradient - (gradient * weights).sum(axis=1, keepdims=True) / total
    precision[:, types, types] += gradient**2 / count
