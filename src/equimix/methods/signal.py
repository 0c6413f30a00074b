"""Samples and profiles on one scale, on which they mix linearly: the mean shared gene is 1."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from .._utils.matrix import Samples
from .._utils.modality import Assay
from .._utils.parallel import thread_map
from .._utils.reads import molecule_size
from .._utils.types import Floats, Ints

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass over the samples finds."""

    #: Each sample's mean value, and that of one read relative to it (0 if it was not counted).
    scale: Floats
    read: Floats
    #: Each feature's mean over the samples that have it; NaN if none does.
    mean: Floats


@dataclass(frozen=True, eq=False)
class Signal:
    """Samples x features. A gene is one feature. A probe is two, its methylated and its unmethylated part."""

    samples: Samples
    genes: Ints
    assay: Assay
    #: The samples as they were counted, if they have been corrected since.
    uncorrected: Samples | None = None

    def map(self, function: Callable[[slice, Floats], Value], description: str | None = None) -> Iterator[Value]:
        """Call ``function(rows, features)`` on each block of samples."""

        def call(rows: slice) -> Value:
            return function(rows, self.assay.features(self.samples.read(rows, self.genes)).astype(np.float32))

        return thread_map(call, self.samples.blocks(), description)

    def take(self, features: Ints) -> Floats:
        """All samples on a few features, as float32."""
        n_genes, scale = len(self.genes), self.survey.scale

        def read(rows: slice) -> None:
            values = self.samples.read(rows, self.genes[features % n_genes])
            if self.assay.is_bounded:
                values = np.where(features < n_genes, values, 1 - values)
            taken[rows] = values / scale[rows, None]

        taken = np.empty((len(scale), len(features)), np.float32)
        list(thread_map(read, self.samples.blocks()))
        return taken

    @cached_property
    def survey(self) -> Survey:
        def look(rows: slice) -> tuple[Floats, Floats, Floats, Floats | int]:
            values = self.samples.read(rows, self.genes)
            if self.assay.is_bounded:
                sums, n_seen = np.nansum(values, axis=0), (values == values).sum(axis=0)
                return (
                    np.full(len(values), 0.5),
                    np.zeros(len(values)),
                    2 * np.append(sums, n_seen - sums),
                    np.tile(n_seen, 2),
                )
            scale = values.mean(axis=1)
            return scale, molecule_size(values)[:, 0] / scale, (1 / scale) @ values, len(values)

        scales, reads, sums, counts = [], [], np.zeros(1), np.zeros(1)
        for scale, read, block_sums, n_seen in thread_map(look, self.samples.blocks()):
            scales.append(scale)
            reads.append(read)
            sums, counts = sums + block_sums, counts + n_seen
        if self.uncorrected is not None:
            reads = [Signal(self.uncorrected, self.genes, self.assay).survey.read]
        return Survey(np.concatenate(scales), np.concatenate(reads), sums / np.where(counts > 0, counts, np.nan))
