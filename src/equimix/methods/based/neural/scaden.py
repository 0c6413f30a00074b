"""Scaden: three networks trained on simulated mixtures."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...._utils.types import Floats
from .base import Neural, TrainingData
from .network import Layers

# The width of each hidden layer, and the dropout after it.
_ARCHITECTURES = (
    ((256, 0.0), (128, 0.0), (64, 0.0), (32, 0.0)),
    ((512, 0.0), (256, 0.3), (128, 0.2), (64, 0.1)),
    ((1024, 0.0), (512, 0.6), (256, 0.3), (128, 0.1)),
)


@dataclass(frozen=True, kw_only=True)
class Scaden(Neural):
    """Scaden: three neural networks, trained on mixtures of reference cells. It needs the ``deep`` extra.

    The defaults take seconds. :meth:`published` gives the paper's settings, which take minutes.

    Parameters
    ----------
    n_steps, learning_rate, batch_size
        Settings of the Adam optimiser, for each network.
    n_mixtures
        The number of training mixtures; by default 1,000 a type.
    cells_per_mixture
        How many cells are added up in each.
    genes_per_type
        Use only this many marker genes of each type; ``None`` uses all expressed genes.
    gene_noise
        The standard deviation of a random log factor on each gene of each mixture.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.tl.train : Train once, for later samples.
    equimix.methods.Dissect : Also learns from the bulk samples.

    References
    ----------
    - Scaden: Menden et al. 2020, *Science Advances*. https://doi.org/10.1126/sciadv.aba2619

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.Scaden(n_steps=2000).n_steps
    2000
    """

    learning_rate: float = 2e-4
    batch_size: int = 128

    @classmethod
    def published(cls, **options: Any) -> Scaden:
        """The paper's settings: all genes, and ten times the steps. ``options`` change any of them."""
        return replace(cls(n_steps=5000, learning_rate=1e-4, genes_per_type=None, gene_noise=0), **options)

    @classmethod
    def fast(cls, **options: Any) -> Scaden:
        """Train in fewer and larger steps. ``options`` change any setting."""
        return replace(cls(n_steps=200, learning_rate=4e-4), **options)

    def _dense_compositions(self, n_mixtures: int, n_types: int, rng: np.random.Generator) -> Floats:
        return 1 - rng.random((n_mixtures, n_types))

    def _total(self, mixtures: Floats) -> float:
        # The logarithm is not scale-free: at its own depth a real sample would look unlike any mixture.
        return float(np.median(mixtures.sum(axis=1)))

    def _members(self, data: TrainingData, rng: np.random.Generator) -> list[Layers]:
        return [self._train(data, number, rng) for number in range(len(_ARCHITECTURES))]

    def _train(self, data: TrainingData, number: int, rng: np.random.Generator) -> Layers:
        from . import training as nn

        layers = _ARCHITECTURES[number]
        batches = nn.batches(len(data.labels), self.batch_size, rng)

        def lesson(_: int) -> tuple[nn.Loss, tuple[Any, ...]]:
            rows = next(batches)
            masks = [
                (rng.random((len(rows), width), np.float32) >= rate) / np.float32(1 - rate) if rate else 1.0
                for width, rate in layers
            ]
            return nn.squared_error, (data.mixtures[rows], data.labels[rows], masks)

        network = nn.new_network([data.bulk.shape[1], *(width for width, _ in layers), data.labels.shape[1]], rng)
        title = f"Scaden, network {number + 1} of {len(_ARCHITECTURES)}"
        return nn.train(network, lesson, n_steps=self.n_steps, learning_rate=self.learning_rate, description=title)
