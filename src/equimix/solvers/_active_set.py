"""A primal active-set method on the Gram matrix, in plain loops that numba can compile.

Each variable is at its lower bound, free, or at its upper bound. A Newton step on the free ones is cut short at the
first bound it meets; after a full step, the bound variable that most wants to move is freed.
"""

import sys
from collections.abc import Callable
from functools import cache

import numpy as np

from .._utils.parallel import is_one_off, kernel
from .._utils.types import Floats, Ints

_LOWER, _FREE, _UPPER = 0, 1, 2
_CAPPED, _SIMPLEX = 1, 2
# A dependent column gets this relative pivot, so that the step runs along the flat direction to a bound.
_PIVOT_FLOOR = 1e-14
# A gradient this small beside the terms that it is the sum of is rounding error.
_ROUNDING = 2e-14
# Loading numba and the cached code takes about this long; compiling it takes ten times as long.
_LOADING_SECONDS = 0.25
_interpreted_seconds = 0.0


def choose_minimiser(n_problems: int, size: int) -> Callable[[Floats, Floats, Floats, float, int], int]:
    """:func:`minimise_rows`: interpreted until that has cost as much as loading numba would, and compiled from then on.

    Both do the same arithmetic in the same order, so the choice changes no result.
    """
    global _interpreted_seconds
    _interpreted_seconds += n_problems * (size + 2) ** 2 * (size + 20) * 5e-8  # fitted to the default method
    # A session that has loaded numba compiles at once, so that the wait does not fall on some later call.
    is_early = "numba" in sys.modules and not is_one_off.is_set()
    return _compiled() if is_early or _interpreted_seconds > _LOADING_SECONDS else _interpreted


def _interpreted(grams: Floats, linear: Floats, solution: Floats, upper: float, sum_rule: int) -> int:
    with np.errstate(all="ignore"):  # as in compiled code
        return minimise_rows(grams, linear, solution, upper, sum_rule)


@cache
def _compiled() -> Callable[[Floats, Floats, Floats, float, int], int]:
    from numba.extending import register_jitable

    for helper in (_make_feasible, _minimise, _newton_step, _steepest_bound, _descent):
        register_jitable(forceinline=True, error_model="numpy")(helper)
    return kernel(minimise_rows)


def minimise_rows(grams: Floats, linear: Floats, solution: Floats, upper: float, sum_rule: int) -> int:
    """Overwrite each row of ``solution``, its start, with the minimiser. Return how many did not converge."""
    size = linear.shape[1]
    state, free, factored = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size + 1, np.int64)
    factor, work = np.empty((size, size)), np.empty((3, size))
    failures = 0
    factored[size] = -1
    for row in range(len(linear)):
        gram = grams[row if len(grams) > 1 else 0]
        z = solution[row]
        on_simplex = sum_rule == _SIMPLEX
        while True:
            if len(grams) > 1 or on_simplex:
                factored[size] = -1
            _make_feasible(z, state, upper, on_simplex)
            failures += _minimise(gram, linear[row], z, upper, on_simplex, state, free, factor, factored, work)
            total = 0.0
            for i in range(size):
                total += z[i]
            if on_simplex or sum_rule != _CAPPED or total <= 1:
                break
            on_simplex = True
    return failures


def _make_feasible(z: Floats, state: Ints, upper: float, on_simplex: bool) -> None:
    total = 0.0
    for i in range(len(z)):
        z[i] = min(z[i], upper) if z[i] > 0 else 0.0
        total += z[i]
    if on_simplex and total == 0:
        z[0] = total = 1.0
    for i in range(len(z)):
        if on_simplex:
            z[i] /= total
        state[i] = _LOWER if z[i] == 0 else _UPPER if z[i] == upper else _FREE


def _minimise(
    gram: Floats,
    linear: Floats,
    z: Floats,
    upper: float,
    on_simplex: bool,
    state: Ints,
    free: Ints,
    factor: Floats,
    factored: Ints,
    work: Floats,
) -> int:
    size = len(z)
    freed = -1
    for _ in range(100 + 30 * size):
        n_free = 0
        for i in range(size):
            if state[i] == _FREE:
                free[n_free] = i
                n_free += 1
        _newton_step(gram, linear, z, on_simplex, free, n_free, factor, factored, work)

        length, blocker, blocked_at = 1.0, -1, _LOWER
        for a in range(n_free):
            i, step = free[a], work[0, a]
            if z[i] + length * step < 0:
                length, blocker, blocked_at = -z[i] / step, i, _LOWER
            elif z[i] + length * step > upper:
                length, blocker, blocked_at = (upper - z[i]) / step, i, _UPPER
        for a in range(n_free):
            z[free[a]] = min(max(z[free[a]] + length * work[0, a], 0.0), upper)
        if blocker >= 0:
            z[blocker] = 0.0 if blocked_at == _LOWER else upper
            state[blocker] = blocked_at
            if blocker == freed and length == 0:  # the steepest descent left was rounding error
                return 0
            freed = -1
            continue
        freed = _steepest_bound(gram, linear, z, state, free[n_free - 1] if on_simplex else -1)
        if freed < 0:
            return 0
        state[freed] = _FREE
    return 1


def _newton_step(
    gram: Floats,
    linear: Floats,
    z: Floats,
    on_simplex: bool,
    free: Ints,
    n_free: int,
    factor: Floats,
    factored: Ints,
    work: Floats,
) -> None:
    """Put the free variables' step in ``work[0]``. On the simplex the last of them balances the others.

    ``factor`` holds L of an LDL' factorisation and ``work[1]`` and ``work[2]`` D and its inverse. ``factored`` lists
    the variables that they stand for, then their number: rows for an unchanged start of that list are reused.
    """
    size = len(z)
    n, last = (n_free - 1, free[n_free - 1]) if on_simplex else (n_free, -1)
    if on_simplex:  # the variable of least curvature balances, so that it does not drown the others' precision
        for a in range(n):
            if gram[free[a], free[a]] < gram[last, last]:
                free[a], last = last, free[a]
        free[n] = last
    reusable = 0
    while not on_simplex and reusable < min(n, factored[size]) and factored[reusable] == free[reusable]:
        reusable += 1
    for a in range(reusable, n):
        i = factored[a] = free[a]
        for b in range(a + 1):
            j = free[b]
            entry = gram[i, j] + (gram[last, last] - gram[i, last] - gram[j, last] if on_simplex else 0.0)
            for c in range(b):
                entry -= factor[a, c] * factor[b, c] * work[1, c]
            if b < a:
                factor[a, b] = entry * work[2, b]
            else:
                work[1, a] = max(entry, _PIVOT_FLOOR * gram[i, i]) if gram[i, i] > 0 else _PIVOT_FLOOR
                work[2, a] = 1 / work[1, a]
    if on_simplex or reusable < n:
        factored[size] = -1 if on_simplex else n

    for a in range(n_free):
        descent = linear[free[a]]
        for j in range(size):
            descent -= gram[free[a], j] * z[j]
        work[0, a] = descent
    for a in range(n):
        descent = work[0, a] - (work[0, n] if on_simplex else 0.0)
        for b in range(a):
            descent -= factor[a, b] * work[0, b]
        work[0, a] = descent
    total = 0.0
    for a in range(n - 1, -1, -1):
        step = work[0, a] * work[2, a]
        for b in range(a + 1, n):
            step -= factor[b, a] * work[0, b]
        work[0, a] = step
        total += step
    if on_simplex:
        work[0, n] = -total


def _steepest_bound(gram: Floats, linear: Floats, z: Floats, state: Ints, balancer: int) -> int:
    """The bound variable whose gradient points most steeply inwards, or -1 at the minimum."""
    multiplier, multiplier_noise = _descent(gram, linear, z, balancer) if balancer >= 0 else (0.0, 0.0)
    best, strongest = -1, 0.0
    for i in range(len(z)):
        if state[i] != _FREE:
            descent, noise = _descent(gram, linear, z, i)
            descent = descent - multiplier if state[i] == _LOWER else multiplier - descent
            if descent > strongest and descent > noise + multiplier_noise:
                best, strongest = i, descent
    return best


def _descent(gram: Floats, linear: Floats, z: Floats, i: int) -> tuple[float, float]:
    """The negative gradient in one variable, and its rounding error."""
    descent, magnitude = linear[i], abs(linear[i])
    for j in range(len(z)):
        term = gram[i, j] * z[j]
        descent -= term
        magnitude += abs(term)
    return descent, _ROUNDING * magnitude
