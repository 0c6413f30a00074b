"""The perceptron and the one training loop of Scaden and DISSECT. Importing this module loads JAX.

All random numbers come from NumPy, so one seed fixes a run and nothing but arithmetic is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ...._utils.matrix import row_blocks
from ...._utils.messages import InputError, progress
from ...._utils.types import Floats, Ints

Array: TypeAlias = Any
#: The weights and biases of each layer.
Network: TypeAlias = list[tuple[Array, Array]]
Loss: TypeAlias = Callable[..., Array]

_TINY = 1e-7


def new_network(widths: Sequence[int], rng: np.random.Generator) -> Network:
    """Glorot-uniform weights and zero biases; ``widths`` runs from the input to the output."""
    return [
        (rng.uniform(-1, 1, shape).astype(np.float32) * (6 / sum(shape)) ** 0.5, np.zeros(shape[1], np.float32))
        for shape in pairwise(widths)
    ]


def _to_unit_range(values: Array) -> Array:
    logs = jnp.log(1 + values)
    low = jnp.log(1 + values.min(axis=1, keepdims=True))
    return (logs - low) / jnp.maximum(jnp.log(1 + values.max(axis=1, keepdims=True)) - low, _TINY)


def _forward(network: Network, values: Array, masks: Sequence[Array] | None = None) -> Array:
    hidden = _to_unit_range(values)
    for layer, (weights, biases) in enumerate(network[:-1]):
        hidden = jax.nn.relu(hidden @ weights + biases)
        if masks is not None:
            hidden *= masks[layer]
    weights, biases = network[-1]
    return jax.nn.softmax(hidden @ weights + biases)


def squared_error(network: Network, mixtures: Array, labels: Array, masks: Sequence[Array]) -> Array:
    """Scaden's loss, with one dropout mask a hidden layer."""
    return jnp.mean((_forward(network, mixtures, masks) - labels) ** 2)


def _divergence(labels: Array, shares: Array) -> Array:
    labels, shares = jnp.maximum(labels, _TINY), jnp.maximum(shares, _TINY)
    return jnp.mean(jnp.sum(labels * jnp.log(labels / shares), axis=1))


def supervised_loss(network: Network, mixtures: Array, labels: Array) -> Array:
    """DISSECT's loss before the real samples come in."""
    return _divergence(labels, _forward(network, mixtures))


def consistent_loss(
    network: Network, mixtures: Array, labels: Array, real: Array, blend: Array, weight: Array
) -> Array:
    """Add the demand that a blend of a mixture and a real sample get the same blend of their shares.

    The real samples are paired with the mixtures in turn, and each passes through the network once.
    """
    partner = np.arange(len(mixtures)) % len(real)
    blends = blend * real[partner] + (1 - blend) * mixtures
    shares = _forward(network, jnp.concatenate([mixtures, blends, real]))
    of_mixtures, of_blends, of_real = jnp.split(shares, [len(mixtures), 2 * len(mixtures)])
    mismatch = of_blends - blend * of_real[partner] - (1 - blend) * of_mixtures
    return _divergence(labels, of_mixtures) + weight * jnp.mean(mismatch**2)


def batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Endless batches of distinct rows, shuffled anew for each pass over all of them."""
    size = min(size, n_rows)
    while True:
        yield from rng.permutation(n_rows)[: n_rows - n_rows % size].reshape(-1, size)


@partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def _step(loss: Loss, network: Network, state: Any, rate: float, batch: tuple[Any, ...]) -> tuple[Network, Any]:
    updates, state = optax.adam(rate, eps=_TINY).update(jax.grad(loss)(network, *batch), state)
    return optax.apply_updates(network, updates), state


def train(
    network: Network,
    lesson: Callable[[int], tuple[Loss, tuple[Any, ...]]],
    *,
    n_steps: int,
    learning_rate: float,
    description: str,
) -> Network:
    """Run Adam. ``lesson(step)`` gives that step's loss function, and its arguments after the network."""
    network = jax.device_put(network)
    state = optax.adam(learning_rate).init(network)
    for step in progress(range(n_steps), description):
        loss, batch = lesson(step)
        jax.block_until_ready(network)  # or batches would queue up in memory, ahead of the progress bar
        network, state = _step(loss, network, state, learning_rate, batch)
    return network


_predict = jax.jit(_forward)


def predict(network: Network, values: Floats) -> Floats:
    """Samples x types shares."""
    shares = np.vstack([_predict(network, values[rows]) for rows in row_blocks(*values.shape)])
    if not np.isfinite(shares).all():
        raise InputError("Training diverged. Lower `learning_rate`.")
    return shares
