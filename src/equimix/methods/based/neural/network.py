"""Trained networks: applying them, which needs only NumPy, and their file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ...._utils.atomic import atomic_path
from ...._utils.matrix import closure
from ...._utils.messages import InputError, Parameter, listing, warn
from ...._utils.parallel import thread_map
from ...._utils.types import Floats, Ints
from ..base import BasedFit, BasedMethod, BasedProblem
from ..common import gene_labels

#: Of NumPy or of JAX.
Array: TypeAlias = Any
#: The weights and biases of each layer.
Layers: TypeAlias = list[tuple[Array, Array]]

TINY = 1e-7
FORMAT = 1
_MOST_MISSING = 0.1


def forward(layers: Layers, values: Array, masks: Sequence[Array] | None = None) -> Array:
    """A perceptron's proportions, from each sample's logarithms mapped to 0 to 1. ``masks`` are the dropout."""
    xp = values.__array_namespace__()
    low, high = xp.log(1 + values.min(axis=1, keepdims=True)), xp.log(1 + values.max(axis=1, keepdims=True))
    hidden = (xp.log(1 + values) - low) / xp.maximum(high - low, TINY)
    for number, (weights, biases) in enumerate(layers[:-1]):
        hidden = xp.maximum(hidden @ weights + biases, 0) * (1 if masks is None else masks[number])
    weights, biases = layers[-1]
    scores = hidden @ weights + biases
    odds = xp.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False, repr=False)
class Network(BasedMethod):
    """A trained Scaden or DISSECT, from :func:`equimix.tl.train` or :func:`equimix.io.read_network`.

    As the ``method`` of :func:`equimix.tl.deconvolve`, with the reference that it learned from, it trains nothing and
    needs no JAX. A sample's proportions then do not depend on the other samples.

    See Also
    --------
    equimix.tl.train : Train one.
    equimix.methods.Scaden : Scaden's settings and paper.
    equimix.methods.Dissect : DISSECT's settings and paper.

    Examples
    --------
    >>> import equimix as em
    >>> em.tl.train(bulk, reference, method="scaden").write("scaden.npz")  # doctest: +SKIP
    >>> em.tl.deconvolve(new_bulk, reference, method=em.io.read_network("scaden.npz"))  # doctest: +SKIP
    """

    #: The method that trained it, and that method's settings.
    method: str
    settings: dict[str, Any]
    cell_types: list[str]
    genes: list[str]
    #: The genes' mean in the samples that it was trained for. Each sample is scaled to the same total.
    levels: Floats
    members: list[Layers]

    @property
    def name(self) -> str:
        return self.method

    def options(self) -> dict[str, Any]:
        return self.settings | {"trained_beforehand": True}

    def __repr__(self) -> str:
        return f"Network trained by {self.method}, for {len(self.cell_types)} cell types on {len(self.genes):,} genes"

    def fit(self, problem: BasedProblem) -> BasedFit:
        cell_types = problem.reference.cell_types
        if differing := set(cell_types) ^ set(self.cell_types):
            raise InputError(
                f"The network and the reference differ in the types {listing(sorted(differing))}. Use the reference "
                "that it was trained with."
            )
        if problem.interval is not None:
            raise InputError(
                "A trained network cannot be refitted to resampled data. Leave out ", Parameter("interval", ...), "."
            )
        proportions = self.proportions(problem)[:, [self.cell_types.index(name) for name in cell_types]]
        return BasedFit(proportions, details={"n_features": len(self.genes)})

    def proportions(self, problem: BasedProblem) -> Floats:
        """The members' mean proportions of RNA, samples x the network's types."""
        positions = self._locate(problem)
        is_measured, total = positions >= 0, self.levels.sum()

        def predict(rows: slice) -> Floats:
            measured = problem.bulk.read(rows, problem.bulk_genes[positions[is_measured]])
            values = np.tile(self.levels, (len(measured), 1))
            values[:, is_measured] = closure(measured) * (total - self.levels[~is_measured].sum())
            return np.mean([forward(layers, values) for layers in self.members], axis=0, dtype=np.float64)

        return np.vstack(list(thread_map(predict, problem.bulk.blocks())))

    def _locate(self, problem: BasedProblem) -> Ints:
        positions = gene_labels(problem).get_indexer(pd.Index(self.genes))
        missing = np.array(self.genes)[positions < 0]
        lack = f"The samples lack {len(missing):,} of the network's {len(positions):,} genes ({listing(missing)})."
        if len(missing) > _MOST_MISSING * len(positions):
            raise InputError(f"{lack} Train a network for these samples.")
        if len(missing):
            warn(f"{lack} Those are taken to be as in the samples that it was trained for.")
        return positions

    def write(self, path: str | PathLike[str]) -> None:
        """Save as NumPy's ``.npz``: arrays of numbers, and one JSON text.

        Examples
        --------
        >>> network.write("scaden.npz")  # doctest: +SKIP
        """
        about = {name: getattr(self, name) for name in ("method", "settings", "cell_types", "genes")}
        about |= {"format": FORMAT, "depths": [len(layers) for layers in self.members]}
        arrays: dict[str, Any] = {"about": json.dumps(about, default=np.generic.item), "levels": self.levels}
        for member, layers in enumerate(self.members):
            for layer, (weights, biases) in enumerate(layers):
                arrays |= {f"weights_{member}_{layer}": weights, f"biases_{member}_{layer}": biases}
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)
