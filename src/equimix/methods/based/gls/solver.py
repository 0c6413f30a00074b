"""Robust non-negative regression of samples on profiles, with errors that are correlated between genes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...._stats.robust import MEDIAN_CHI_SQUARE
from ...._utils.matrix import closure, row_medians
from ...._utils.types import Floats, Ints
from ....solvers import solve
from .constants import CONSTANTS


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """How a sample deviates from its mixture. All variances are up to one factor a sample, its dispersion."""

    #: Components x genes: the types, then what is none of them.
    components: Floats
    n_types: int
    #: Added to sample and mixture before their ratio is taken.
    pseudocount: float
    #: Student's degrees of freedom: the fewer, the less an outlying gene counts.
    df: float
    #: Directions in which a type's profile varies, each one standard deviation long, and the type of each.
    type_axes: Floats
    axis_types: Ints
    #: Directions in which the ratio varies whatever the mixture.
    ratio_axes: Floats
    #: With each gene's expected ratio, the error is ``ratio / expected - 1``. Without, it is ``log(ratio)``.
    expected: Floats | None = None
    #: The errors' variance, from the weights, the mixture and the odds of unknown content; by default 1.
    variance: Callable[[Floats, Floats, Floats], Floats] | None = None
    #: The pseudo-count of a Dirichlet prior on each proportion.
    prior: float = 0

    def mixture(self, weights: Floats) -> Floats:
        return weights.astype(np.float32) @ self.components + np.float32(self.pseudocount)

    def ratio(self, samples: Floats, weights: Floats) -> Floats:
        return (samples + np.float32(self.pseudocount)) / self.mixture(weights)


@dataclass(frozen=True, eq=False)
class Solution:
    """Each sample's weights, their posterior precision, its dispersion, and the last change of its proportions."""

    weights: Floats
    precision: Floats
    dispersion: Floats
    moved: Floats


def regress(samples: Floats, model: ErrorModel, start: Floats, odds: Floats) -> Solution:
    """Take reweighted Gauss-Newton steps until each sample converges. A NaN in a sample is left out.

    ``odds`` is a column of each sample's unknown content over its known content.
    """
    n_samples, size = start.shape
    found = Solution(start.copy(), np.empty((n_samples, size, size)), *np.empty((2, n_samples)))
    active, residual = np.arange(n_samples), None
    for number in range(CONSTANTS.max_steps):
        before = found.weights[active]
        step, found.precision[active], found.dispersion[active], residual = _step(
            samples[active], model, before, odds[active].astype(np.float32), residual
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
    samples: Floats, model: ErrorModel, weights: Floats, odds: Floats, residual: Floats | None
) -> tuple[Floats, Floats, Floats, Floats | None]:
    """The change of the weights, their precision, the dispersion, and the errors left beyond the axes."""
    (n_samples, size), mixture = weights.shape, model.mixture(weights)
    ratio = (samples + np.float32(model.pseudocount)) / mixture
    error = np.log(ratio) if model.expected is None else ratio / model.expected - 1
    variance = 1 if model.variance is None else model.variance(weights.astype(np.float32), mixture, odds)
    residual = error if residual is None else residual
    squares = residual**2 / variance
    dispersion = np.maximum(row_medians(squares) / MEDIAN_CHI_SQUARE, CONSTANTS.least_dispersion)
    if odds.any():  # unknown content only adds, so a gene above its mixture is the sooner an outlier
        squares *= 1 + CONSTANTS.residual_skew * odds * (residual > 0)
    root = np.sqrt((model.df + 1) / (model.df + squares / dispersion) / variance)
    missing = np.isnan(error)
    root[missing] = 0

    linear = np.vstack([model.components, model.type_axes])
    design = np.empty((n_samples, len(linear) + len(model.ratio_axes), samples.shape[1]), np.float32)
    np.multiply(linear, (root / mixture)[:, None], out=design[:, : len(linear)])
    np.multiply(model.ratio_axes, root[:, None], out=design[:, len(linear) :])
    units = np.ones(design.shape[:2])
    units[:, size : len(linear)] = weights[:, model.axis_types]
    gram = (design @ design.transpose(0, 2, 1)) * units[:, :, None] * units[:, None, :]
    descent = (design @ np.where(missing, 0, error * root)[..., None]) * units[..., None]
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
    return step, precision, dispersion[:, 0], error - explained / np.where(missing, 1, root)


def _add_prior(precision: Floats, slope: Floats, weights: Floats, count: float) -> None:
    """Add the derivatives of ``count * sum(log(proportion + offset))``, in place."""
    total, types = weights.sum(axis=1, keepdims=True) + 1e-9, np.arange(weights.shape[1])
    gradient = count / (weights + CONSTANTS.dirichlet_offset * total)
    slope[:, types] += gradient - (gradient * weights).sum(axis=1, keepdims=True) / total
    precision[:, types, types] += gradient**2 / count
