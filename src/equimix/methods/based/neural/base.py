"""What Scaden and DISSECT proportion before any network is built: their options, genes and training mixtures."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse

from ...._utils.matrix import closure, require_memory
from ...._utils.messages import InputError, require_count
from ...._utils.types import Floats, Ints
from ..base import BasedFit, BasedMethod, BasedProblem
from ..common import (
    add_mixtures,
    by_name,
    cells_at_equal_totals,
    gene_labels,
    require_cells,
    require_positive,
    top_markers,
)
from .network import Layers, Network

_LEAST_MEAN_CPM = 0.3
_MIXTURES_PER_TYPE = 1000


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Mixtures and real samples as float32, on the same genes, each with the same total."""

    mixtures: Floats
    #: Mixtures x types: proportions of RNA.
    labels: Floats
    #: The real samples, in the order of their names.
    bulk: Floats


@dataclass(frozen=True, kw_only=True)
class Neural(BasedMethod):
    """An ensemble of networks that learn proportions from simulated mixtures. The subclasses document the options."""

    n_steps: int = 500
    learning_rate: float
    batch_size: int
    n_mixtures: int | None = None
    cells_per_mixture: int = 100
    genes_per_type: int | None = 100
    gene_noise: float = 0.3

    def __post_init__(self) -> None:
        require_positive(self.learning_rate, "learning_rate")
        if self.gene_noise != 0:
            require_positive(self.gene_noise, "gene_noise")
        for name in ("n_steps", "batch_size", "cells_per_mixture"):
            require_count(getattr(self, name), name)
        for name in ("n_mixtures", "genes_per_type"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), name, least=2)

    @abstractmethod
    def _dense_compositions(self, n_mixtures: int, n_types: int, rng: np.random.Generator) -> Floats:
        """Positive weights, to be rescaled, for the mixtures that hold every type."""

    @abstractmethod
    def _total(self, mixtures: Floats) -> float:
        """The total that mixtures and real samples are scaled to."""

    @abstractmethod
    def _members(self, data: TrainingData, rng: np.random.Generator) -> list[Layers]:
        """Train each network."""

    def fit(self, problem: BasedProblem) -> BasedFit:
        network = self.train(problem)
        return BasedFit(network.proportions(problem), details={"n_features": len(network.genes)})

    def train(self, problem: BasedProblem) -> Network:
        """The trained ensemble, for the genes that these samples express."""
        if not (find_spec("jax") and find_spec("optax")):
            raise ImportError(f"The method {self.name!r} needs JAX and optax: pip install 'equimix[deep]'")
        cells, type_codes = require_cells(problem, f"The method {self.name!r} trains on mixtures of cells")
        genes = self._features(problem)
        data = self._simulate(problem, cells, type_codes, genes, by_name(problem))
        labels, levels = gene_labels(problem)[genes].tolist(), data.bulk.mean(axis=0, dtype=np.float64)
        members = self._members(data, problem.rng)
        return Network(
            self.name, self.options(), problem.reference.cell_types, labels, levels.astype(np.float32), members
        )

    def _features(self, problem: BasedProblem) -> Ints:
        """The networks' genes, as positions among the shared ones."""
        profiles = problem.reference.type_sums[:, problem.reference_genes]
        levels = sum(closure(problem.shared_bulk(rows)).sum(axis=0) for rows in problem.bulk.blocks())
        usable = np.flatnonzero((1e6 * levels / problem.bulk.shape[0] >= _LEAST_MEAN_CPM) & profiles.any(axis=0))
        if len(usable) < len(profiles):
            raise InputError(f"Only {len(usable)} genes are expressed in both bulk and reference, too few to train on.")
        return usable[top_markers(profiles[:, usable], self.genes_per_type)]

    def _simulate(self, problem: BasedProblem, cells: Any, type_codes: Ints, genes: Ints, order: Ints) -> TrainingData:
        from ....reference import mixing

        rng, n_types = problem.rng, len(problem.reference.cell_types)
        n_mixtures = self.n_mixtures or _MIXTURES_PER_TYPE * n_types
        fix = "Set `genes_per_type` or `n_mixtures`, or use the default method."
        require_memory(8 * (n_mixtures + len(order)) * len(genes), f"Training {self.name}", fix)
        compositions = self._dense_compositions(n_mixtures, n_types, rng)
        compositions[1::2] *= mixing.draw_compositions("sparse", n_mixtures // 2, n_types, rng) > 0
        # With equal totals, a type's proportion of the cells is its proportion of RNA.
        typical = float(np.median(np.asarray(cells.sum(axis=1))))
        cells = sparse.csr_array(cells_at_equal_totals(cells, typical)[:, problem.reference_genes[genes]])
        mixtures, labels = add_mixtures(cells, type_codes, compositions, self.cells_per_mixture, rng)
        # A platform changes each gene by some factor, which a network would otherwise take for composition.
        mixtures *= np.exp(np.float32(self.gene_noise) * rng.standard_normal(mixtures.shape, np.float32))

        bulk, positions = np.empty((len(order), len(genes)), dtype=np.float32), np.argsort(order)
        for rows in problem.bulk.blocks():
            bulk[positions[rows]] = problem.bulk.read(rows, problem.bulk_genes[genes])
        total = self._total(mixtures)
        for values in (mixtures, bulk):
            values *= total / np.maximum(values.sum(axis=1, keepdims=True), 1e-20)
        return TrainingData(mixtures, labels.astype(np.float32), bulk)
