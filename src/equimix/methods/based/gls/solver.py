"""Robust generalised least squares of samples on profiles, batched over samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._utils.types import Floats, Ints

_NORMAL_MEDIAN_SQUARE = 0.455
_LEAST_DISPERSION = 1e-5
# Lifts the curvature above float32's rounding, so that types with one profile do not make it singular.
_DAMPING = 1e-6


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """How a sample strays from its mixture of profiles. All variances are up to one factor, the dispersion."""

    #: Types x genes.
    profiles: Floats
    #: Added to sample and mixture before their ratio is taken.
    floor: float
    #: The variance of that ratio is ``relative + counting / mixture + shares**2 @ by_type / mixture**2``.
    relative: Floats | float
    counting: float
    by_type: Floats
    #: Directions in which a type's profile varies, each one standard deviation long, and the type of each.
    type_axes: Floats
    axis_types: Ints
    #: Directions in which the ratio varies whatever the mixture.
    ratio_axes: Floats
    #: Student's degrees of freedom: the fewer, the less an outlying gene counts.
    tails: float
    #: The pseudo-count of a Dirichlet prior on each share.
    prior: float


@dataclass(frozen=True, eq=False)
class Solution:
    """Each sample's coefficients, the curvature of its loss in them, and its dispersion."""

    weights: Floats
    curvature: Floats
    dispersion: Floats


def regress(samples: Floats, model: ErrorModel, start: Floats, n_steps: int) -> Solution:
    """Take reweighted Gauss-Newton steps from positive weights, integrating out the axes."""
    n_samples, n_types = start.shape
    linear = np.vstack([model.profiles, model.type_axes]).astype(np.float32)
    ratio_axes = model.ratio_axes.astype(np.float32)
    design = np.empty((n_samples, len(linear) + len(ratio_axes), samples.shape[1]), np.float32)
    units = np.ones(design.shape[:2])
    types, axes = slice(n_types), slice(n_types, None)
    weights, residual = start, None
    for _ in range(n_steps):
        mixture = weights @ model.profiles + model.floor
        ratio = (samples + model.floor) / mixture - 1
        variance = model.relative + (model.counting + weights**2 @ model.by_type / mixture) / mixture
        squared_z = (ratio if residual is None else residual) ** 2 / variance
        dispersion = np.maximum(np.median(squared_z, axis=1, keepdims=True) / _NORMAL_MEDIAN_SQUARE, _LEAST_DISPERSION)
        root = np.sqrt((model.tails + 1) / (model.tails + squared_z / dispersion) / variance)

        np.multiply(linear, (root / mixture).astype(np.float32)[:, None], out=design[:, : len(linear)])
        np.multiply(ratio_axes, root.astype(np.float32)[:, None], out=design[:, len(linear) :])
        units[:, n_types : len(linear)] = weights[:, model.axis_types]
        gram = (design @ design.transpose(0, 2, 1)) * units[:, :, None] * units[:, None, :]
        descent = (design @ (ratio * root).astype(np.float32)[..., None]) * units[..., None]
        diagonal = np.einsum("nii->ni", gram)
        diagonal *= 1 + _DAMPING
        diagonal[:, axes] += 1

        absorbed = np.linalg.solve(
            gram[:, axes, axes], np.concatenate([gram[:, axes, types], descent[:, axes]], axis=2)
        )
        taken = gram[:, types, axes] @ absorbed
        curvature = (gram[:, types, types] - taken[..., :-1]) / dispersion[..., None]
        slope = (descent[:, types, 0] - taken[..., -1]) / dispersion
        slope -= model.prior * n_types / weights.sum(axis=1, keepdims=True)
        step = _barrier_minimum(curvature, slope, weights, model.prior) - weights

        scores = absorbed[..., -1] - np.einsum("nak,nk->na", absorbed[..., :-1], step)
        explained = (np.hstack([step, scores]) * units).astype(np.float32)[:, None] @ design
        residual = ratio - explained[:, 0] / root
        weights = weights + step
    return Solution(weights, curvature, dispersion[:, 0])


def _barrier_minimum(curvature: Floats, slope: Floats, start: Floats, barrier: float) -> Floats:
    """Minimise ``d'Hd / 2 - slope'd - barrier * sum(log(start + d))`` by primal-dual Newton steps."""

    def advance(values: Floats, step: Floats) -> Floats:
        return values + step * 0.95 / np.maximum((-step / values).max(axis=1, keepdims=True), 0.95)

    weights, dual, identity = start, barrier / start, np.eye(start.shape[1])
    for _ in range(50):
        descent = slope - np.einsum("nij,nj->ni", curvature, weights - start) + barrier / weights
        step = np.linalg.solve(curvature + identity * (dual / weights)[:, None], descent[..., None])[..., 0]
        dual = advance(dual, (barrier - dual * step) / weights - dual)
        weights = advance(weights, step)
        if np.abs(step / weights).max() < 1e-6:
            break
    return weights
