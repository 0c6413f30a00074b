"""CAM3.0's floating searches for the centres whose cone holds the genes best."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import TypeAlias

import numpy as np

from ...._utils.messages import progress
from ...._utils.types import Floats
from ....solvers import solve
from .clusters import outside_the_others

Corners: TypeAlias = frozenset[int]

_N_PAIRS = 200


class _Cone:
    """The NNLS fit of many points to a changing set of centres. Only the points that a change affects are refitted."""

    def __init__(self, centres: Floats, points: Floats) -> None:
        self.centres, self.gram = centres, centres @ centres.T
        self.points, self.residuals = points.copy(), points.copy()
        self.weights = np.zeros((len(centres), len(points)))
        self.corners: Corners = frozenset()
        # A smaller gradient than this is the rounding error of a point inside the cone.
        self.least_gradient = 1e-11 * np.linalg.norm(points, axis=1)

    def move(self, corners: Corners, points: Floats | None = None) -> None:
        left, joined, kept = sorted(self.corners - corners), sorted(corners - self.corners), sorted(corners)
        affected = self.weights[left].any(axis=0) | (self.centres[joined] @ self.residuals.T > self.least_gradient).any(
            axis=0
        )
        if points is not None:
            affected |= points[:, 0] != self.points[:, 0]
            self.points = points.copy()
        rows = np.flatnonzero(affected)
        targets, centres, place = self.points[rows], self.centres[kept], np.ix_(np.array(kept), rows)
        weights = solve(self.gram[np.ix_(kept, kept)], targets @ centres.T, start=self.weights[place].T)
        self.weights[left], self.weights[place] = 0, weights.T
        self.residuals[rows] = targets - weights @ centres
        self.corners = corners


class CornerSearch:
    """The best set of centres of each size, searched from above and from below."""

    def __init__(self, centres: Floats, points: Floats, *, fast: bool) -> None:
        self._centres, self._points = centres, points
        self._all = frozenset(range(len(centres)))
        self._inside, self._outside = _Cone(centres, points), _Cone(centres, points)
        self.cost = cache(self._cost)
        self._add = cache(self._add_fast if fast else self._add_exact)
        self._drop = cache(self._drop_fast if fast else self._drop_exact)

    def backward(self) -> dict[int, Corners]:
        return self._float(self._all, self._drop, self._add, 1)

    def forward(self) -> dict[int, Corners]:
        return self._float(self.best_pair(), self._add, self._drop, len(self._all))

    def best_pair(self) -> Corners:
        """Of the pairs whose segment lies nearest to the other centres, the one of least cost."""
        centres, pairs = self._centres, np.transpose(np.triu_indices(len(self._centres), 1))
        starts, spans = centres[pairs[:, 0]], centres[pairs[:, 1]] - centres[pairs[:, 0]]
        lengths, distances = np.vecdot(spans, spans), np.zeros(len(pairs))
        for centre in centres:
            along = np.clip(np.vecdot(centre - starts, spans) / lengths, 0, 1)
            distances += np.sum((centre - starts - along[:, None] * spans) ** 2, axis=1)
        pairs = pairs[np.argsort(distances, kind="stable")[:_N_PAIRS]]
        # No cone beats its plane, whose cost is known from the scatter matrix, so few pairs need a fit.
        scatter, planes = self._points.T @ self._points, np.linalg.qr(centres[pairs].transpose(0, 2, 1))[0]
        floors = scatter.trace() - np.einsum("pia,ij,pja->p", planes, scatter, planes)
        tried: list[Corners] = []
        for place in np.argsort(floors, kind="stable"):
            if tried and floors[place] > min(map(self.cost, tried)):
                break
            tried.append(frozenset(pairs[place].tolist()))
        return min(tried, key=self.cost)

    def _float(
        self, corners: Corners, step: Callable[[Corners], int], step_back: Callable[[Corners], int], last_size: int
    ) -> dict[int, Corners]:
        """Step towards the last size, and back for as long as that beats the set stored for a size."""
        first_size, stored, visited = len(corners), {len(corners): corners}, set()
        for _ in progress(count(), "Searching for corners"):
            if len(corners) == last_size:
                break
            moved = step(corners)
            corners ^= {moved}
            state = (corners, *stored.values())
            # A state that recurs would recur for ever.
            if step_back(corners) != moved and state not in visited:
                visited.add(state)
                while len(corners) != first_size:
                    other = corners ^ {step_back(corners)}
                    if self.cost(other) >= self.cost(stored[len(other)]):
                        break
                    corners = other
            stored[len(corners)] = corners
            self.cost(corners)
        return stored

    def _cost(self, corners: Corners) -> float:
        self._inside.move(corners)
        return float(np.vdot(self._inside.residuals, self._inside.residuals))

    def _add_exact(self, corners: Corners) -> int:
        return min(sorted(self._all - corners), key=lambda centre: self.cost(corners | {centre}))

    def _drop_exact(self, corners: Corners) -> int:
        return min(sorted(corners), key=lambda centre: self.cost(corners - {centre}))

    def _add_fast(self, corners: Corners) -> int:
        """The outside centre that explains most of the residuals."""
        others = sorted(self._all - corners)
        if len(others) == 1:
            return others[0]
        self._inside.move(corners)
        self._outside.move(self._all - corners, self._inside.residuals)
        explained = self._outside.gram.diagonal() * np.vecdot(self._outside.weights, self._outside.weights)
        return others[explained[others].argmax()]

    def _drop_fast(self, corners: Corners) -> int:
        """The member whose part the others can best take over."""
        self._inside.move(corners)
        members = sorted(corners)
        lost, weights = outside_the_others(self._centres[members]), self._inside.weights[members]
        rise = 2 * np.vecdot(lost, weights @ self._inside.residuals) + np.vecdot(lost, lost) * np.vecdot(
            weights, weights
        )
        return members[rise.argmin()]
