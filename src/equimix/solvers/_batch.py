"""The solver's interface: starts, constraint sets, missing values and threads."""

from typing import Literal, TypeAlias

import numpy as np

from .._utils.matrix import row_blocks
from .._utils.parallel import thread_map
from .._utils.types import Floats
from ._active_set import choose_minimiser

Constraint: TypeAlias = Literal["nonnegative", "box", "simplex", "capped"]

# Below this many entries a thread costs more to start than it saves.
_ENTRIES_PER_TASK = 2**16
_WELL_CONDITIONED = 1e10
_WELL_SEPARATED = 1e-4


def solve(
    gram: Floats, linear: Floats, constraint: Constraint = "nonnegative", *, start: Floats | None = None
) -> Floats:
    """Minimise ``z'Qz / 2 - c'z`` exactly, for every row ``c`` of ``linear``.

    Parameters
    ----------
    gram
        The positive semidefinite ``Q``: one K x K matrix for all problems, or problems x K x K.
    linear
        Problems x K.
    constraint
        Always ``z >= 0``; ``"box"`` adds ``z <= 1``, ``"simplex"`` ``sum(z) = 1`` and ``"capped"`` ``sum(z) <= 1``.
    start
        A guess such as the last iteration's answer. It need not be feasible, and changes only the time taken
        (and, where the minimiser is not unique, which one is returned).

    Returns
    -------
    Problems x K minimisers.

    Examples
    --------
    >>> solve(np.eye(2), np.array([[0.5, -1.0], [2.0, 2.0]]), "capped")
    array([[0.5, 0. ],
           [0.5, 0.5]])
    """
    # Writable and C-ordered, so that numba compiles one signature.
    linear = np.require(linear, np.float64, ["C", "W"])
    n_problems, size = linear.shape
    grams = np.require(gram, np.float64, ["C", "W"]).reshape(-1, size, size)
    if len(grams) not in (1, n_problems) or (start is not None and start.shape != linear.shape):
        raise ValueError("`gram` and `start` must describe the same problems as `linear`.")
    if not (np.isfinite(grams).all() and np.isfinite(linear).all()):
        raise ValueError("The least-squares problem holds NaN or infinity.")
    if size == 2 and constraint == "nonnegative" and (pairs := _solve_pairs(grams, linear)) is not None:
        return pairs
    solution = _cold_start(grams, linear) if start is None else np.array(start, dtype=np.float64, order="C")
    upper = 1.0 if constraint == "box" else np.inf
    sum_rule = {"nonnegative": 0, "box": 0, "capped": 1, "simplex": 2}[constraint]
    minimise_rows = choose_minimiser(n_problems, size)

    def solve_rows(rows: slice) -> int:
        return minimise_rows(grams if len(grams) == 1 else grams[rows], linear[rows], solution[rows], upper, sum_rule)

    if sum(thread_map(solve_rows, row_blocks(n_problems, size, _ENTRIES_PER_TASK))):
        raise np.linalg.LinAlgError("The active-set method did not converge; is `gram` positive semidefinite?")
    return solution


def _solve_pairs(grams: Floats, linear: Floats) -> Floats | None:
    """Two non-negative unknowns in closed form, unless a problem is nearly singular. It needs no numba."""
    diagonal, crossed = np.einsum("nii->ni", grams), grams[:, 0, 1:]
    product = diagonal[:, :1] * diagonal[:, 1:]
    determinant = product - crossed**2
    if not ((determinant > _WELL_SEPARATED * product).all() and (diagonal > 0).all()):
        return None
    free = (diagonal[:, ::-1] * linear - crossed * linear[:, ::-1]) / determinant
    alone = np.maximum(linear / diagonal, 0)
    # An unknown stays at zero if it would not rise beside the best value of the other alone.
    is_zero = linear <= crossed * alone[:, ::-1]
    return np.where(is_zero, 0, np.where(is_zero[:, ::-1], alone, np.maximum(free, 0)))


def _cold_start(grams: Floats, linear: Floats) -> Floats:
    """The unconstrained answer where one factorisation gives it; else zero, from which answers stay sparse."""
    if len(grams) == 1:
        values, vectors = np.linalg.eigh(grams[0])
        if values[0] * _WELL_CONDITIONED > values[-1] > 0:
            return linear @ ((vectors / values) @ vectors.T)
    return np.zeros_like(linear)


def least_squares(
    design: Floats, targets: Floats, constraint: Constraint = "nonnegative", *, start: Floats | None = None
) -> Floats:
    """Minimise ``|design @ z - t|`` for every row ``t`` of ``targets``, leaving out the entries that are NaN.

    ``design`` is observations x K and ``targets`` problems x observations; the rest is as in :func:`solve`.

    Examples
    --------
    >>> least_squares(np.array([[1.0], [2.0], [3.0]]), np.array([[2.0, np.nan, 6.0]]))
    array([[2.]])
    """
    linear = targets @ design
    missing = np.flatnonzero(np.isnan(linear).any(axis=1))
    linear[missing] = 0
    solution = solve(design.T @ design, linear, constraint, start=start)
    if len(missing) == 0:
        return solution
    n_observations, size = design.shape
    products = (design[:, :, None] * design[:, None, :]).reshape(n_observations, -1)
    for block in row_blocks(len(missing), n_observations + size**2, 2**22):
        rows = missing[block]
        values = targets[rows]
        seen = ~np.isnan(values)
        grams = (seen.astype(np.float64) @ products).reshape(-1, size, size)
        linear = np.where(seen, values, 0) @ design
        solution[rows] = solve(grams, linear, constraint, start=None if start is None else start[rows])
    return solution
