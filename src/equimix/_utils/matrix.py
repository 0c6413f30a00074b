"""Read any matrix that AnnData can hold, in float64 blocks of bounded size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .memory import memory_limit
from .messages import InputError, Part
from .types import Bools, Floats, Ints, Matrix

_BLOCK_ENTRIES = 2**20


def row_blocks(n_rows: int, row_entries: int, block_entries: int = _BLOCK_ENTRIES) -> list[slice]:
    """Cut the rows into runs of about ``block_entries`` entries."""
    step = max(1, block_entries // max(1, row_entries))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def by_rows(function: Callable[..., Floats], *tables: Floats) -> Floats:
    """Apply a row-wise function to tables with the same rows, a block at a time, so that its temporaries stay small."""
    blocks = row_blocks(len(tables[0]), tables[0].shape[1], _BLOCK_ENTRIES // 4)
    return np.concatenate([function(*(table[rows] for table in tables)) for rows in blocks])


def as_array(block: Matrix) -> np.ndarray:
    """A small piece of a dense, sparse or dask matrix, in its own type of number."""
    block = block.compute() if hasattr(block, "compute") else block
    return block.toarray() if sparse.issparse(block) else np.asarray(block)


def require_memory(n_bytes: float, job: str, fix: Part) -> None:
    """Refuse at once a job that needs more memory than the machine, its container or this process may have."""
    if n_bytes > (limit := memory_limit()):
        raise InputError(f"{job} needs {n_bytes / 1e9:,.1f} GB of memory; the limit is {limit / 1e9:,.1f}. ", fix)


def indicator(codes: Ints, n_groups: int) -> sparse.csr_array:
    """Groups x members matrix whose product with a matrix sums the rows of each group. Negative codes are in none."""
    members = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(members)), (codes[members], members)), shape=(n_groups, len(codes)))


def closure(values: Floats, axis: int = -1) -> Floats:
    """Rescale to sum to 1 along an axis; where everything is zero, give equal proportions."""
    totals = values.sum(axis=axis, keepdims=True)
    if totals.all():
        return np.divide(values, totals, out=np.empty(values.shape))
    equal = np.full(values.shape, 1 / max(1, values.shape[axis]))
    return np.divide(values, totals, out=equal, where=totals != 0)


def row_medians(values: Floats) -> Floats:
    """Each row's lower median without its NaNs, as a column. Sorting is several times faster than ``nanmedian``."""
    middle = (np.count_nonzero(values == values, axis=1, keepdims=True) - 1) // 2
    return np.take_along_axis(np.sort(values, axis=1), middle, axis=1)


def column_means(values: Floats, weights: Floats | Bools | None = None) -> Floats:
    """Each column's mean without its NaNs, quietly NaN if there is nothing else. ``weights`` are by row."""
    weights = np.ones(len(values), values.dtype) if weights is None else weights.astype(values.dtype)
    seen = values == values
    with np.errstate(invalid="ignore"):
        return weights @ np.where(seen, values, 0) / (weights @ seen)


def evenly_spaced(size: int, most: int) -> Ints:
    """At most ``most`` positions below ``size``."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)


@dataclass(frozen=True, eq=False)
class Samples:
    """A samples x genes matrix on the linear scale, never converted as a whole unless asked.

    ``Samples(array)`` wraps a plain array. ``undo`` turns stored values into linear ones, and ``gene_codes`` sums the
    columns that share a code (0, 1, ...) or, if they ``are_betas``, averages those that have values.
    """

    matrix: Matrix
    undo: Callable[[Floats], Floats] | None = None
    gene_codes: Ints | None = None
    are_betas: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        n_samples, n_genes = self.matrix.shape
        return n_samples, n_genes if self.gene_codes is None else self._merger.shape[0]

    def blocks(self) -> list[slice]:
        """Runs of samples small enough to work on at once."""
        return row_blocks(*self.matrix.shape)

    def read(self, rows: slice = slice(None), genes: Ints | None = None) -> Floats:
        """A fresh, writable, C-ordered float64 array of these samples and genes."""
        block = as_array(self.matrix[rows])
        if genes is not None and self.gene_codes is None:
            # `take` is the faster on rows, but would first copy the whole of a transposed table.
            block = block.take(genes, axis=1) if block.flags.c_contiguous else block[:, genes]
            values: Floats = np.ascontiguousarray(block, dtype=np.float64)
        else:
            values = np.array(block, dtype=np.float64, order="C")
        if self.undo is not None:
            with np.errstate(over="ignore"):
                values = self.undo(values)
        if self.gene_codes is not None:
            merger = self._merger if genes is None else self._merger[genes]
            if self.are_betas:
                with np.errstate(invalid="ignore"):
                    return np.ascontiguousarray(np.nan_to_num(values) @ merger.T / ((values == values) @ merger.T))
            values = np.ascontiguousarray(values @ merger.T)
        return values

    @cached_property
    def _merger(self) -> sparse.csr_array:
        assert self.gene_codes is not None
        return indicator(self.gene_codes, int(self.gene_codes.max()) + 1)
