"""One pass over a matrix of cells, wherever it is stored: sums by group, totals by cell, and a few cells kept."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.matrix import require_memory, row_blocks
from .._utils.messages import InputError, Parameter
from .._utils.parallel import kernel, n_threads, thread_map
from .._utils.types import Floats, Ints, Matrix

# Enough to hold several cells of each group even if donors are shuffled.
_BLOCK_ENTRIES, _READERS = 2**24, 3
_DENSE_BLOCK_ENTRIES = 2**20
# Below this total, a cell's counts fit the int32 in which they are added.
_MOST_COUNTS = 2**30


@dataclass(frozen=True, eq=False)
class Tally:
    """What one pass finds. Cells in no group are not read, and have totals of 0."""

    #: Groups x genes.
    sums: Floats
    #: Each cell's total count and number of genes detected.
    totals: Floats
    detected: Ints
    #: The cells that were asked for, as float32 CSR.
    kept: Any


def tally(matrix: Matrix, codes: Ints, n_groups: int, keep: Ints) -> Tally:
    """Sum the rows that share a code (negative: none), and copy the rows ``keep``, which are in rising order."""
    n_cells, n_genes = matrix.shape
    require_memory(9 * n_groups * n_genes, f"Summing {n_groups:,} groups of cells", "Use fewer, larger groups.")
    codes = codes.astype(np.intp, copy=False)
    if hasattr(matrix, "dask"):
        found = _tally_on_dask(matrix, codes, n_groups, keep)
    else:
        found = _tally_here(matrix, codes, n_groups, keep)
    if (bad := np.flatnonzero(~np.isfinite(found.totals))).size:
        raise InputError(
            f"{len(bad):,} of the {n_cells:,} cells have negative, missing or infinite values; the first is row "
            f"{bad[0]:,}. Give the raw counts, before scaling or batch correction, with ",
            Parameter("layer", ...),
            ".",
        )
    return found


def _tally_here(matrix: Matrix, codes: Ints, n_groups: int, keep: Ints) -> Tally:
    n_cells, n_genes = matrix.shape
    sums, totals, detected = np.zeros((n_groups, n_genes)), np.zeros(n_cells), np.zeros(n_cells, dtype=np.int64)
    kept, units = [], np.zeros((n_groups, n_genes), dtype=np.uint8)
    for rows, first_gene, block in csr_blocks(matrix):
        _add_block(block, codes[rows], first_gene, sums, units, totals[rows], detected[rows])
        wanted = keep[slice(*np.searchsorted(keep, [rows.start, rows.stop]))] - rows.start
        kept.append(_copy_rows(block, wanted))
    list(thread_map(lambda rows: np.add(sums[rows], units[rows], out=sums[rows]), row_blocks(n_groups, n_genes)))
    stack = sparse.hstack if _is_by_column(matrix) else sparse.vstack
    return Tally(sums, totals, detected, kept[0] if len(kept) == 1 else stack(kept, format="csr"))


def _is_by_column(matrix: Matrix) -> bool:
    return getattr(matrix, "format", None) == "csc"


def csr_blocks(matrix: Matrix) -> Iterator[tuple[slice, int, Any]]:
    """CSR pieces with their rows and first gene. The next is read while this one is used, and may then replace it."""
    n_cells, n_genes = matrix.shape
    every_cell = slice(0, n_cells)
    if sparse.issparse(matrix) and not _is_by_column(matrix):
        return iter([(every_cell, 0, matrix.tocsr())])
    if hasattr(matrix, "dask"):
        return _dask_blocks(matrix)
    if not hasattr(matrix, "format"):
        runs = row_blocks(n_cells, n_genes, _DENSE_BLOCK_ENTRIES)
        return thread_map(lambda rows: (rows, 0, _dense_as_csr(matrix[rows])), runs, "Reading cells")
    starts = matrix.indptr if sparse.issparse(matrix) else matrix.group["indptr"][:]
    cuts = np.unique([0, *np.searchsorted(starts, np.arange(0, starts[-1], _BLOCK_ENTRIES)), len(starts) - 1])
    runs = [slice(int(start), int(stop)) for start, stop in pairwise(cuts)]
    if _is_by_column(matrix):
        return thread_map(
            lambda genes: (every_cell, genes.start, matrix[:, genes].tocsr()), runs, "Reading cells", most=_READERS
        )
    stored, longest = (matrix.group["data"], matrix.group["indices"]), int(np.diff(starts[cuts]).max())
    # The system clears fresh memory, which costs half as much as reading into it.
    buffers = [[np.empty(longest, array.dtype) for array in stored] for _ in range(min(_READERS, n_threads()) + 1)]

    def read(number: int) -> tuple[slice, int, Any]:
        # Slicing the matrix itself would cost half as much again.
        own = starts[runs[number].start : runs[number].stop + 1]
        entries = slice(int(own[0]), int(own[-1]))
        data, genes = (_read_into(*pair, entries) for pair in zip(buffers[number % len(buffers)], stored, strict=True))
        parts = computable(data), genes, (own - own[0]).astype(np.int32)
        return runs[number], 0, sparse.csr_array(parts, shape=(len(own) - 1, n_genes))

    return thread_map(read, range(len(runs)), "Reading cells", most=_READERS)


def _read_into(buffer: np.ndarray, stored: Any, entries: slice) -> Any:
    if not hasattr(stored, "read_direct") or entries.start == entries.stop:  # zarr has no such way
        return stored[entries]
    stored.read_direct(target := buffer[: entries.stop - entries.start], entries)
    return target


def _dask_blocks(matrix: Any) -> Iterator[tuple[slice, int, Any]]:
    bounds = np.cumsum([0, *matrix.chunks[0]]).tolist()
    for start, stop in pairwise(bounds):
        for rows, first_gene, block in csr_blocks(matrix[start:stop].compute()):
            yield slice(start + rows.start, start + rows.stop), first_gene, block


def _dense_as_csr(values: Any) -> sparse.csr_array:
    """With its zeros stored, which is several times faster than finding them."""
    values = computable(np.asarray(values))
    n_rows, n_genes = values.shape
    genes = np.tile(np.arange(n_genes, dtype=np.int32), n_rows)
    starts = np.arange(n_rows + 1, dtype=np.int32 if values.size < 2**31 else np.int64) * n_genes
    return sparse.csr_array((values.ravel(), genes, starts), shape=values.shape)


def computable(values: Any) -> Any:
    """In a type that SciPy and numba take: not half precision, booleans or a foreign byte order."""
    usual = values.dtype.isnative and (values.dtype.kind in "iu" or values.dtype in (np.float32, np.float64))
    return values if usual else values.astype(np.float64)


def kernel_arrays(matrix: Any) -> tuple[Floats, Ints, Ints]:
    """A compressed matrix's values, positions and starts. Unsigned ones spare a kernel the check for negative ones."""
    return computable(matrix.data), matrix.indices.view(f"u{matrix.indices.itemsize}"), matrix.indptr.astype(np.uint64)


def _copy_rows(block: Any, rows: Ints) -> sparse.csr_array:
    part = block.copy() if len(rows) == block.shape[0] else block[rows]
    part = sparse.csr_array((part.data.astype(np.float32, copy=False), part.indices, part.indptr), shape=part.shape)
    if not part.data.all():
        part.eliminate_zeros()
    return part


def _add_block(
    block: Any, codes: Ints, first_gene: int, sums: Floats, units: Ints, totals: Floats, detected: Ints
) -> None:
    rows = np.flatnonzero(codes >= 0)
    if not len(rows):
        return
    rows = rows[np.argsort(codes[rows].astype(np.min_scalar_type(len(sums))), kind="stable")]
    # Threads get whole groups, so that no two write to one row and the result does not depend on their number.
    n_parts = n_threads() if 4 * block.nnz > _BLOCK_ENTRIES else 1
    in_order = codes[rows]
    parts = np.split(rows, np.searchsorted(in_order, in_order[np.arange(1, n_parts) * len(rows) // n_parts]))
    add = partial(_add_rows, *kernel_arrays(block), codes, first_gene, sums, units, totals, detected)
    if not all(list(thread_map(add, parts))):
        raise InputError("The sparse matrix of the cells is damaged: it has entries beyond its last gene.")


@kernel(fastmath={"reassoc"})
def _add_rows(
    values: Floats,
    genes: Ints,
    starts: Ints,
    codes: Ints,
    first_gene: int,
    sums: Floats,
    units: Ints,
    totals: Floats,
    detected: Ints,
    rows: Ints,
) -> bool:
    """Add these CSR rows to their groups. A negative value makes its cell's total NaN.

    Counts go to ``units``, a byte a gene, and only its overflow to ``sums``: bytes stay in the processor's cache.
    """
    for row in rows:
        target, low = sums[codes[row], first_gene:], units[codes[row], first_gene:]
        own_values, own_genes = values[starts[row] : starts[row + 1]], genes[starts[row] : starts[row + 1]]
        total, positive, negative, odd, last = 0.0, 0, 0, 0, np.uint64(0)
        # Two loops: the first is vectorised, and the second is short enough to overlap many cache misses.
        for entry in range(len(own_values)):
            value = own_values[entry]
            total += value
            positive += value > 0
            negative += value < 0
            odd += value != np.floor(value)
            last = max(last, np.uint64(own_genes[entry]))
        if last >= np.uint64(len(target)):
            return False
        if odd or negative or not total < _MOST_COUNTS:
            for entry in range(len(own_values)):
                target[own_genes[entry]] += own_values[entry]
        else:
            for entry in range(len(own_values)):
                gene = own_genes[entry]
                count = low[gene] + np.int32(own_values[entry])
                low[gene] = count & 255
                if count > 255:
                    target[gene] += count & ~255
        totals[row] += np.nan if negative else total
        detected[row] += positive
    return True


def _tally_on_dask(matrix: Any, codes: Ints, n_groups: int, keep: Ints) -> Tally:
    """Each chunk is summed where it lives, and only sparse partial sums travel."""
    from dask import delayed

    chunks = matrix.rechunk({1: -1}).to_delayed().ravel()
    bounds = np.cumsum([0, *matrix.chunks[0]])
    parts = [
        delayed(_tally_chunk)(chunk, codes[start:stop], n_groups, keep[(keep >= start) & (keep < stop)] - start)
        for chunk, start, stop in zip(chunks, bounds[:-1], bounds[1:], strict=True)
        if stop > start
    ]
    while len(parts) > 1:
        parts = [delayed(_join)(*parts[start : start + 4]) for start in range(0, len(parts), 4)]
    sums, *by_cell = parts[0].compute()
    return Tally(sums.toarray(), *by_cell)


def _tally_chunk(chunk: Matrix, codes: Ints, n_groups: int, keep: Ints) -> tuple[Any, ...]:
    present = np.unique(codes[codes >= 0])
    found = _tally_here(chunk, np.where(codes >= 0, np.searchsorted(present, codes), -1), len(present), keep)
    entries = sparse.coo_array(found.sums)
    sums = sparse.csr_array((entries.data, (present[entries.row], entries.col)), shape=(n_groups, chunk.shape[1]))
    return sums, found.totals, found.detected, found.kept


def _join(*parts: tuple[Any, ...]) -> tuple[Any, ...]:
    sums, totals, detected, kept = zip(*parts, strict=True)
    return sum(sums[1:], sums[0]), np.concatenate(totals), np.concatenate(detected), sparse.vstack(kept, format="csr")
