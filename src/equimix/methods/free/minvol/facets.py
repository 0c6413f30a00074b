"""Fit a simplex to noisy points. It is held as ``facets``: a point's barycentric coordinates are ``facets @ point``."""

from __future__ import annotations

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.special import ndtr

from ...._utils.parallel import serial_blas
from ...._utils.types import Floats, Ints
from .constants import SIMPLEX


def outermost(points: Floats, spread: Floats) -> Floats:
    """The simplex on the outermost points, by successive projection, with their noise discounted."""
    left, corners = points.copy(), []
    for _ in range(points.shape[1]):
        lengths = np.linalg.norm(left, axis=1)
        # A point inside the span of the corners so far is no candidate, however little noise it has.
        corner = np.argmax(
            np.where(lengths > SIMPLEX.least_distance * lengths.max(), lengths - SIMPLEX.discount * spread, -np.inf)
        )
        direction = left[corner] / lengths[corner]
        left -= np.outer(left @ direction, direction)
        corners.append(corner)
    return np.linalg.inv(points[corners].T)


def near_corners(points: Floats, spread: Floats, facets: Floats) -> tuple[Ints, Floats]:
    """For each corner, the points that lean to it most surely, so that a type with few markers keeps its weight.

    A common type has thousands of genes near its corner, and those that lean furthest do so partly by noise. The second
    result is each point's facet, scaled to that selection bias in standard deviations: by Tweedie's formula, how fast
    the tail thins.
    """
    normals = facets / np.linalg.norm(facets, axis=1, keepdims=True)
    coordinates = points @ normals.T
    lean = (coordinates - np.median(coordinates, axis=0)) / np.hypot(spread, SIMPLEX.least_deviation)[:, None]
    count = min(SIMPLEX.genes_per_corner, max(1, len(points) // len(facets)))
    # Points that tie but for rounding go in together, whatever their order.
    beyond = lean - np.partition(lean, -count, axis=0)[-count] + 1e-7
    bias = np.minimum((beyond > 0).sum(axis=0) / np.maximum(beyond, 0).sum(axis=0), SIMPLEX.most_selection_bias)
    chosen = np.flatnonzero((beyond > 0).any(axis=1))
    corner = np.where(beyond > 0, lean, -np.inf)[chosen].argmax(axis=1)
    return chosen, bias[corner, None] * normals[corner]


def without_selection_bias(points: Floats, covariances: Floats, bias: Floats) -> Floats:
    """Move the points back along their own noise."""
    drift = np.einsum("gij,gj->gi", covariances, bias)
    return points - drift * np.sqrt(np.vecdot(bias, bias) / np.vecdot(drift, bias))[:, None]


def facet_noise(facets: Floats, covariances: Floats) -> Floats:
    """Points x facets: the standard deviation of each barycentric coordinate."""
    products = (facets[:, :, None] * facets[:, None, :]).reshape(len(facets), -1)
    return np.sqrt(covariances.reshape(len(covariances), -1) @ products.T)


@serial_blas()
def fit_facets(points: Floats, covariances: Floats, facets: Floats, *, spike: float, n_fixed: int = 0) -> Floats:
    """Lay the facets through the points that lie on them, and otherwise close around the points.

    ``spike`` is how many points lie on a facet for each one that lies within a standard deviation inside it.
    The first ``n_fixed`` facets keep their place.
    """
    size = len(facets)
    # Moves that keep the coordinates summing to 1.
    rules = np.tile(np.eye(size), size)
    fixed = [row * size + column for row in range(n_fixed) for column in range(size) if row != column]
    moves = SIMPLEX.step * null_space(np.vstack([rules, np.eye(size * size)[fixed]]))
    if moves.size == 0:
        return facets
    for smoothing, tolerance in zip(SIMPLEX.smoothing, (1e-5, 1e-10), strict=True):
        noise = facets @ covariances @ facets.T + smoothing**2 * (np.eye(size) - 1 / size)
        best = minimize(
            _loss,
            np.zeros(moves.shape[1]),
            args=(moves, points @ facets.T, noise, spike),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": 300, "ftol": tolerance, "gtol": 1e-8, "maxcor": 30},
        )
        facets = (np.eye(size) + (moves @ best.x).reshape(size, size)) @ facets
    return facets


def _loss(step: Floats, moves: Floats, coordinates: Floats, noise: Floats, spike: float) -> tuple[float, Floats]:
    n_points, size = coordinates.shape
    change = np.eye(size) + (moves @ step).reshape(size, size)
    inverse = np.linalg.inv(change)
    spread = facet_noise(change, noise)
    depth = coordinates @ change.T / spread
    # The density across a facet: uniform for the points inside and a spike for those on it, both blurred by noise.
    near = np.clip(depth, -SIMPLEX.huber_threshold, 8)
    bell = np.exp(-0.5 * near**2) / np.sqrt(2 * np.pi)
    density = ndtr(near) + spike * bell
    slope = bell * (spike * near - 1) / density
    penalty = SIMPLEX.volume_penalty * n_points / size
    loss = (slope * (depth - near) - np.log(density)).sum() - penalty * np.linalg.slogdet(change)[1]
    slope /= spread
    widening = ((slope * depth / spread).T @ noise.reshape(n_points, -1)).reshape(size, size, size)
    gradient = slope.T @ coordinates - np.einsum("kij,kj->ki", widening, change) - penalty * inverse.T
    return loss / n_points, gradient.ravel() @ moves / n_points


def facet_errors(points: Floats, covariances: Floats, facets: Floats, least: float) -> Floats:
    """Facets x corners: the standard error of each facet at each corner.

    Averaging does not remove this error, for it comes from not knowing whether the purest points are pure. It is
    put at a fraction of their noise and of their distance from the facet.
    """
    coordinates = points @ facets.T
    purest = np.argsort(-coordinates, axis=0)[: SIMPLEX.n_purest]
    squares = (coordinates**2 + facet_noise(facets, covariances) ** 2)[purest].mean(axis=0).T
    return np.hypot(SIMPLEX.facet_error * np.sqrt(squares), least) * (1 - np.eye(len(facets)))
