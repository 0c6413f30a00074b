"""Limited-memory BFGS without bounds.

SciPy's L-BFGS-B took twice as long as BLADE's own arithmetic, and kept the batches from running side by side.
"""

from collections.abc import Callable

import numpy as np

from ...._utils.types import Floats

_MEMORY, _MOST_HALVINGS, _SUFFICIENT = 5, 10, 1e-4
# The curvature is known only nearby, so no coordinate moves further than this in a step.
_LONGEST = 5.0


def descend(loss: Callable[[Floats], tuple[float, Floats]], size: int, n_steps: int) -> tuple[Floats, float]:
    """From the origin, where the curvature is about 1. ``loss`` gives the value, and the gradient as float32."""
    point: Floats = np.zeros(size, np.float32)
    value, gradient = loss(point)
    # The last steps and their changes of the gradient.
    pairs, scale = np.zeros((2, _MEMORY, size), np.float32), 1.0
    history, products = pairs.reshape(2 * _MEMORY, size), np.zeros((2 * _MEMORY, _MEMORY))
    stored: list[int] = []
    for _ in range(n_steps):
        direction = _direction(gradient, history, products, stored, scale)
        direction *= _LONGEST / max(direction.max(), -direction.min(), _LONGEST)
        slope = float(gradient @ direction)
        for _ in range(_MOST_HALVINGS):
            trial = point + direction
            new_value, new_gradient = loss(trial)
            if new_value < value + _SUFFICIENT * min(slope, 0):
                break
            direction, slope = direction / 2, slope / 2
        else:
            break
        if new_gradient @ direction > slope:
            slot = stored.pop(0) if len(stored) == _MEMORY else len(stored)
            stored.append(slot)
            pairs[0, slot] = direction
            np.subtract(new_gradient, gradient, out=pairs[1, slot])
            products[:, slot] = history @ pairs[1, slot]
            products[_MEMORY + slot] = products[_MEMORY:, slot]
            scale = products[slot, slot] / products[_MEMORY + slot, slot]
        point, value, gradient = trial, new_value, new_gradient
    return point, value


def _direction(gradient: Floats, history: Floats, products: Floats, stored: list[int], scale: float) -> Floats:
    """In the compact form of Byrd, Nocedal and Schnabel (1994), which reads the history only twice."""
    steps, changes = np.array(stored, np.intp), _MEMORY + np.array(stored, np.intp)
    along, upper = history @ gradient, np.triu(products[np.ix_(steps, steps)])
    first = np.linalg.solve(upper, along[steps])
    curvature = np.diag(np.diag(upper)) + scale * products[np.ix_(changes, steps)]
    weights = np.zeros(len(history), np.float32)
    weights[steps], weights[changes] = (
        np.linalg.solve(upper.T, scale * along[changes] - curvature @ first),
        scale * first,
    )
    return weights @ history - np.float32(scale) * gradient
