"""Linear nu-support-vector regression in the primal, by Mehrotra's interior-point method.

With ``z = (w, b, epsilon)``, minimise ``|w|^2 / 2 + nu G epsilon + sum(excess)``, where each gene has two constraints,
``+-(x'w + b - y) + epsilon + excess >= 0``. All that belongs to one constraint is eliminated, so a step solves K + 2
equations, where the usual dual has 2G variables. ``epsilon >= 0`` holds by itself for ``nu < 1``.
"""

import numpy as np

from ...._utils.messages import warn
from ...._utils.parallel import kernel
from ...._utils.types import Floats

_MAX_STEPS = 200
_MEAN_GAP = 1e-11
_STEP_BACK = 0.9995


def fit_nusvr(design: Floats, targets: Floats, nus: Floats) -> Floats:
    """Targets x nus x K coefficients, with C = 1, for a K x genes design and standardised targets x genes."""
    ones = np.ones((1, design.shape[1]))
    upper = np.vstack([design, ones, ones])
    constraints = np.ascontiguousarray(np.hstack([upper, np.vstack([-upper[:-1], ones])]))
    solutions = np.zeros((len(targets), len(nus), len(upper)))
    converged = True
    for target, row in zip(targets, solutions, strict=True):
        bounds = np.concatenate([target, -target])
        for nu, solution in zip(nus, row, strict=True):
            converged &= _minimise(constraints, bounds, float(nu), solution, np.empty((10, len(bounds))))
    if not converged:
        warn(f"The support-vector regression had not converged after {_MAX_STEPS} steps.")
    return solutions[:, :, :-2]


@kernel(fastmath=True)
def _minimise(constraints: Floats, bounds: Floats, nu: float, z: Floats, work: Floats) -> bool:
    """Solve for ``z``, which starts at zero, under ``z @ constraints + excess - slack = bounds``. True if converged."""
    size, count = constraints.shape
    # Each constraint's multiplier lies between 0 and 1; `spare` is 1 less it, kept apart for precision.
    dual, spare, slack, excess, weight = work[0], work[1], work[2], work[3], work[4]
    d_dual, d_slack, d_excess, per_constraint, scaled = work[5], work[6], work[7], work[8], work[9]
    normal, step = np.empty((size, size)), np.empty(size)
    for i in range(count):
        dual[i], spare[i] = nu / 2, 1 - nu / 2
        slack[i], excess[i] = max(-bounds[i], 0.0) + 0.5, max(bounds[i], 0.0) + 0.5

    for _ in range(_MAX_STEPS):
        gap = 0.0
        for i in range(count):
            gap += dual[i] * slack[i] + spare[i] * excess[i]
            weight[i] = dual[i] * spare[i] / (slack[i] * spare[i] + excess[i] * dual[i])
            d_slack[i], d_excess[i] = -slack[i], -excess[i]
        gap /= 2 * count
        if gap < _MEAN_GAP:
            return True
        for a in range(size):  # the normal matrix, and its Cholesky factor in the same pass
            for i in range(count):
                scaled[i] = weight[i] * constraints[a, i]
            for b in range(a + 1):
                entry = 1.0 if a == b and a < size - 2 else 0.0
                for i in range(count):
                    entry += scaled[i] * constraints[b, i]
                least = 1e-15 * entry
                for c in range(b):
                    entry -= normal[a, c] * normal[b, c]
                normal[a, b] = np.sqrt(max(entry, least)) if a == b else entry / normal[b, b]

        for corrector in range(2):
            for i in range(count):
                d_dual[i] = weight[i] * (d_slack[i] - d_excess[i])
                per_constraint[i] = dual[i] + d_dual[i]
            for a in range(size):
                entry = -z[a] if a < size - 2 else 0.0 if a == size - 2 else -nu * count / 2
                for i in range(count):
                    entry += constraints[a, i] * per_constraint[i]
                for c in range(a):
                    entry -= normal[a, c] * step[c]
                step[a] = entry / normal[a, a]
            for a in range(size - 1, -1, -1):
                for c in range(a + 1, size):
                    step[a] -= normal[c, a] * step[c]
                step[a] /= normal[a, a]
                change = step[a]
                for i in range(count):
                    d_dual[i] -= weight[i] * constraints[a, i] * change
            for i in range(count):
                falling, rising = -d_dual[i] / dual[i], d_dual[i] / spare[i]
                d_slack[i] += slack[i] * falling
                d_excess[i] += excess[i] * rising
                per_constraint[i] = max(max(falling, rising), max(-d_slack[i] / slack[i], -d_excess[i] / excess[i]))
            steepest = _STEP_BACK
            for i in range(count):
                steepest = per_constraint[i] if per_constraint[i] > steepest else steepest
            length = _STEP_BACK / steepest
            if corrector:
                break
            reached = 0.0
            for i in range(count):
                reached += (dual[i] + length * d_dual[i]) * (slack[i] + length * d_slack[i])
                reached += (spare[i] - length * d_dual[i]) * (excess[i] + length * d_excess[i])
            aim = gap * (reached / (2 * count * gap)) ** 2
            for i in range(count):
                d_slack[i] = (aim - length * d_dual[i] * d_slack[i]) / dual[i] - slack[i]
                d_excess[i] = (aim + length * d_dual[i] * d_excess[i]) / spare[i] - excess[i]

        for i in range(count):
            dual[i] += length * d_dual[i]
            spare[i] -= length * d_dual[i]
            slack[i] += length * d_slack[i]
            excess[i] += length * d_excess[i]
        for a in range(size):
            z[a] += length * step[a]
    return False
