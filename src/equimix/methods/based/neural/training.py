"""The losses and the one training loop of Scaden and DISSECT. Importing this module loads JAX.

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

from ...._utils.messages import InputError, progress
from ...._utils.types import Ints
from .network import TINY, Array, Layers, forward

Loss: TypeAlias = Callable[..., Array]


def new_network(widths: Sequence[int], rng: np.random.Generator) -> Layers:
    """Glorot-uniform weights and zero biases; ``widths`` runs from the input to the output."""
    return [
        (rng.uniform(-1, 1, shape).astype(np.float32) * (6 / sum(shape)) ** 0.5, np.zeros(shape[1], np.float32))
        for shape in pairwise(widths)
    ]


def squared_error(network: Layers, mixtures: Array, labels: Array, masks: Sequence[Array]) -> Array:
    """Scaden's loss, with one dropout mask a hidden layer."""
    return jnp.mean((forward(network, mixtures, masks) - labels) ** 2)


def _divergence(labels: Array, proportions: Array) -> Array:
    labels, proportions = jnp.maximum(labels, TINY), jnp.maximum(proportions, TINY)
    return jnp.mean(jnp.sum(labels * jnp.log(labels / proportions), axis=1))


def supervised_loss(network: Layers, mixtures: Array, labels: Array) -> Array:
    """DISSECT's loss before the real samples come in."""
    return _divergence(labels, forward(network, mixtures))


def consistent_loss(network: Layers, mixtures: Array, labels: Array, real: Array, blend: Array, weight: Array) -> Array:
    """Add the demand that a blend of a mixture and a real sample get the same blend of their proportions.

    The real samples are paired with the mixtures in turn, and each passes through the network once.
    """
    partner = np.arange(len(mixtures)) % len(real)
    blends = blend * real[partner] + (1 - blend) * mixtures
    proportions = forward(network, jnp.concatenate([mixtures, blends, real]))
    of_mixtures, of_blends, of_real = jnp.split(proportions, [len(mixtures), 2 * len(mixtures)])
    inconsistency = of_blends - blend * of_real[partner] - (1 - blend) * of_mixtures
    return _divergence(labels, of_mixtures) + weight * jnp.mean(inconsistency**2)


def batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Endless batches of distinct rows, shuffled anew for each pass over all of them."""
    size = min(size, n_rows)
    while True:
        yield from rng.permutation(n_rows)[: n_rows - n_rows % size].reshape(-1, size)


@partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def _step(loss: Loss, network: Layers, state: Any, rate: float, batch: tuple[Any, ...]) -> tuple[Layers, Any]:
    updates, state = optax.adam(rate, eps=TINY).update(jax.grad(loss)(network, *batch), state)
    return optax.apply_updates(network, updates), state


def train(
    network: Layers,
    lesson: Callable[[int], tuple[Loss, tuple[Any, ...]]],
    *,
    n_steps: int,
    learning_rate: float,
    description: str,
) -> Layers:
    """Run Adam. ``lesson(step)`` gives that step's loss function, and its arguments after the network."""
    network = jax.device_put(network)
    state = optax.adam(learning_rate).init(network)
    for step in progress(range(n_steps), description):
        loss, batch = lesson(step)
        jax.block_until_ready(network)  # or batches would queue up in memory, ahead of the progress bar
        network, state = _step(loss, network, state, learning_rate, batch)
    trained = jax.tree.map(np.array, network)
    if not all(np.isfinite(values).all() for values in jax.tree.leaves(trained)):
        raise InputError("Training diverged. Lower `learning_rate`.")
    return trained
