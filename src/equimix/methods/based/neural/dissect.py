"""DISSECT: networks trained on simulated mixtures, and held to be linear between those and the real samples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...._utils.messages import require_count
from ...._utils.types import Floats
from .base import Neural, TrainingData
from .network import Layers

_WIDTHS = (512, 256, 128, 64)
# The weight of the consistency loss in each fifth of the training.
_CONSISTENCY = (0.0, 0.0, 15.0, 15.0, 10.0)
_BLEND = (0.1, 0.9)


@dataclass(frozen=True, kw_only=True)
class Dissect(Neural):
    """DISSECT: neural networks trained on simulated mixtures and on the bulk itself. It needs the ``deep`` extra.

    The defaults take seconds. :meth:`published` gives the paper's settings, which take minutes.

    Parameters
    ----------
    n_networks
        The size of the ensemble.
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
    equimix.methods.Scaden : Learns from simulated mixtures only.

    References
    ----------
    - DISSECT: Khatri, Machart and Bonn 2024, *Genome Biology*. https://doi.org/10.1186/s13059-024-03251-5

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.Dissect.fast(n_networks=2).n_networks
    2
    """

    n_networks: int = 5
    learning_rate: float = 1e-4
    batch_size: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.n_networks, "n_networks")

    @classmethod
    def published(cls, **options: Any) -> Dissect:
        """The paper's settings: all genes, and ten times the steps. ``options`` change any of them."""
        paper = cls(n_steps=5000, learning_rate=1e-5, cells_per_mixture=500, genes_per_type=None, gene_noise=0)
        return replace(paper, **options)

    @classmethod
    def fast(cls, **options: Any) -> Dissect:
        """Train one network. ``options`` change any setting."""
        return replace(cls(n_networks=1), **options)

    def _dense_compositions(self, n_mixtures: int, n_types: int, rng: np.random.Generator) -> Floats:
        return rng.dirichlet(np.ones(n_types), n_mixtures)

    def _total(self, mixtures: Floats) -> float:
        return 1e6

    def _members(self, data: TrainingData, rng: np.random.Generator) -> list[Layers]:
        return [self._train(data, number, rng) for number in range(self.n_networks)]

    def _train(self, data: TrainingData, number: int, rng: np.random.Generator) -> Layers:
        from . import training as nn

        simulated, real = (nn.batches(len(values), self.batch_size, rng) for values in (data.mixtures, data.bulk))

        def lesson(step: int) -> tuple[nn.Loss, tuple[Any, ...]]:
            rows = next(simulated)
            batch = data.mixtures[rows], data.labels[rows]
            if weight := _CONSISTENCY[len(_CONSISTENCY) * step // self.n_steps]:
                return nn.consistent_loss, (*batch, data.bulk[next(real)], rng.uniform(*_BLEND), weight)
            return nn.supervised_loss, batch

        network = nn.new_network([data.bulk.shape[1], *_WIDTHS, data.labels.shape[1]], rng)
        title = f"DISSECT, network {number + 1} of {self.n_networks}"
        return nn.train(network, lesson, n_steps=self.n_steps, learning_rate=self.learning_rate, description=title)
