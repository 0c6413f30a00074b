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
from .._utils.types import Bools, Floats, Ints

Value = TypeVar("Value")
# Housekeeping genes are those above this quantile of the types' least level. Zeros stand for unmeasured genes if this
# fraction of them is missing, although the cohort has so many reads of the median one.
_HOUSEKEEPING, _PADDED, _MANY_READS = 0.9, 0.05, 10


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass over the samples finds."""

    #: Each sample's mean value, and that of one read relative to it (0 if it was not counted).
    scale: Floats
    read: Floats
    #: Each gene's mean, and the number of samples in which it is above zero. Beta values are not read for them.
    mean: Floats
    n_detected: Ints

    def measured(self, profiles: Floats) -> Bools:
        """The genes whose zeros are evidence: all, unless the table was padded with zeros for genes that it lacks.

        A few samples from another source may have those genes all the same.
        """
        least, n_samples = profiles.min(axis=0), len(self.scale)
        housekeeping = least >= np.quantile(least, _HOUSEKEEPING)
        n_unpadded = np.quantile(self.n_detected[housekeeping], _PADDED, method="higher")
        is_deep = n_samples * np.median(self.mean[housekeeping]) >= _MANY_READS * np.median(self.read)
        is_padded = is_deep and n_unpadded <= np.ceil(_PADDED * (n_samples - 1))
        return self.n_detected > n_unpadded if is_padded else np.ones(len(least), dtype=bool)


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

    def take(self, genes: Ints) -> Floats:
        """All samples' expression of a few of the genes, as float32."""
        scale = self.survey.scale

        def read(rows: slice) -> None:
            taken[rows] = self.samples.read(rows, self.genes[genes]) / scale[rows, None]

        taken = np.empty((len(scale), len(genes)), np.float32)
        list(thread_map(read, self.samples.blocks()))
        return taken

    @cached_property
    def survey(self) -> Survey:
        n_samples, n_genes = self.samples.shape[0], len(self.genes)
        scales = np.full(n_samples, 0.5)
        reads: Floats = np.zeros(n_samples)
        sums, n_detected = np.zeros(n_genes), np.zeros(n_genes, np.intp)

        def look(rows: slice) -> tuple[Floats, Ints]:
            values = self.samples.read(rows, self.genes)
            scales[rows] = scale = values.mean(axis=1)
            reads[rows] = molecule_size(values)[:, 0] / scale
            return (1 / scale) @ values, np.count_nonzero(values, axis=0)

        for block_sums, block_counts in thread_map(look, [] if self.assay.is_bounded else self.samples.blocks()):
            sums += block_sums
            n_detected += block_counts
        if self.uncorrected is not None:
            reads = Signal(self.uncorrected, self.genes, self.assay).survey.read
        return Survey(scales, reads, sums / n_samples, n_detected)
