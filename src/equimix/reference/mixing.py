"""Draw mixtures from arrays: compositions, then cell numbers, then cells, then reads.

A *pool* is a set of cells that one mixture may draw from, such as one donor's in one condition.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from .._utils.matrix import closure, indicator, row_blocks
from .._utils.parallel import kernel, thread_map
from .._utils.types import Bools, Floats, Ints, Matrix
from .tally import computable, csr_blocks, kernel_arrays

Kind: TypeAlias = Literal["dirichlet", "even", "sparse", "pure"]

# Mixtures that are summed side by side. In units of adding one cell to one mixture: the cost of turning a cell's
# entries into columns, and of adding it to one lane.
_LANES, _COST_OF_TURNING, _COST_OF_LANE = 128, 4, 0.02


def draw_compositions(
    kind: Kind,
    n_samples: int,
    n_types: int,
    rng: np.random.Generator,
    concentration: float | Floats = 1.0,
    available: Bools | None = None,
) -> Floats:
    """Samples x types proportions, among the types ``available`` to each sample.

    ``"sparse"`` is Dirichlet on a random subset, whose size is uniform from one to all but one. ``"pure"`` takes the
    types in turn, available or not.
    """
    shape = (n_samples, n_types)
    present = np.ones(shape, dtype=bool) if available is None else available
    if kind == "pure":
        return np.eye(n_types)[np.arange(n_samples) % n_types]
    if kind == "even":
        return closure(present.astype(np.float64))
    if kind == "sparse":
        sizes = rng.integers(1, np.maximum(present.sum(axis=1), 2))
        present = (rng.random(shape) - present).argsort(axis=1).argsort(axis=1) < sizes[:, None]
    # Gamma draws on the log scale, because with a small concentration they underflow to zero.
    logs = np.log(rng.standard_gamma(concentration + 1, shape)) - rng.standard_exponential(shape) / concentration
    logs[~present] = -np.inf
    return closure(np.exp(logs - logs.max(axis=1, keepdims=True)))


def cell_numbers(compositions: Floats, n_cells: int | Ints) -> Ints:
    """The nearest whole numbers that add up to ``n_cells`` in each row (largest remainders)."""
    totals = np.reshape(n_cells, (-1, 1))
    exact = closure(compositions) * totals
    numbers = np.floor(exact).astype(np.int64)
    ranks = (numbers - exact).argsort(axis=1, kind="stable").argsort(axis=1)
    return numbers + (ranks < totals - numbers.sum(axis=1, keepdims=True))


def choose_pools(available: Bools, wanted: Bools, rng: np.random.Generator) -> Ints:
    """For each sample, a random pool that has all the types it wants; -1 if none does."""
    chosen = np.empty(len(wanted), dtype=np.intp)
    for rows in row_blocks(len(wanted), len(available)):
        suits = wanted[rows].astype(np.float32) @ ~available.T == 0
        chosen[rows] = np.where(suits.any(axis=1), (rng.random(suits.shape) + suits).argmax(axis=1), -1)
    return chosen


def pick_cells(
    numbers: Ints,
    type_codes: Ints,
    rng: np.random.Generator,
    *,
    cell_pools: Ints | None = None,
    sample_pools: Ints | None = None,
) -> sparse.csr_array:
    """Samples x cells: how often each cell is drawn, with replacement, to give these samples x types numbers.

    Cells with a negative type code are never drawn. Each sample's pool must have the types that it needs.
    """
    n_samples, n_types = numbers.shape
    if cell_pools is None or sample_pools is None:
        cell_pools, sample_pools = np.zeros(len(type_codes), dtype=np.intp), np.zeros(n_samples, dtype=np.intp)
    groups = np.where(type_codes < 0, -1, cell_pools.astype(np.intp) * n_types + type_codes)
    members = indicator(groups, (int(cell_pools.max()) + 1) * n_types)
    sizes = np.diff(members.indptr)
    parts = []
    for rows in row_blocks(n_samples, int(numbers.sum(axis=1).max())):
        wanted = numbers[rows]
        sources = np.repeat(sample_pools[rows, None].astype(np.intp) * n_types + np.arange(n_types), wanted.ravel())
        cells = members.indices[members.indptr[sources] + rng.integers(sizes[sources])]
        starts = np.cumsum([0, *wanted.sum(axis=1)])
        part = sparse.csr_array((np.ones(len(cells), dtype=np.float32), cells, starts), (len(wanted), len(groups)))
        part.sum_duplicates()
        parts.append(part)
    return sparse.vstack(parts, format="csr")


def add_cells(picks: sparse.csr_array, cells: Matrix, pools: Ints | None = None) -> Floats:
    """``picks @ cells`` as a dense float32 array, for cells in memory or on disk. ``pools`` are the mixtures'."""
    mixtures = np.zeros((picks.shape[0], cells.shape[1]), dtype=np.float32)
    by_cell, every = None, np.arange(len(mixtures))
    for rows, first_gene, block in csr_blocks(cells):
        target = mixtures[:, first_gene : first_gene + block.shape[1]]
        if block.shape[0] < picks.shape[1]:
            by_cell = picks.tocsc() if by_cell is None else by_cell
            _add_one_by_one(by_cell[:, rows].tocsr(), block, target, every)
            continue
        block = sparse.csr_array((computable(block.data), block.indices, block.indptr), block.shape)
        is_done = np.zeros(len(mixtures), dtype=bool)
        for own in [every] if pools is None else np.split(np.argsort(pools), np.cumsum(np.bincount(pools))):
            is_done[own] = len(own) > _COST_OF_TURNING and _add_side_by_side(picks[own], block, target, own)
        _add_one_by_one(picks, block, target, every[~is_done])
    return mixtures


def _add_one_by_one(picks: sparse.csr_array, block: Any, mixtures: Floats, rows: Ints) -> None:
    arrays = *kernel_arrays(picks), *kernel_arrays(block)
    work_per_mixture = (picks.nnz // len(mixtures) + 1) * (block.nnz // block.shape[0] + 1)
    runs = row_blocks(len(rows), work_per_mixture, 2**24)
    list(thread_map(lambda run: _add_picks(*arrays, mixtures, rows[run]), runs, "Mixing"))


@kernel
def _add_picks(
    times: Floats, picked: Ints, bounds: Ints, values: Floats, genes: Ints, starts: Ints, mixtures: Floats, rows: Ints
) -> None:
    for row in rows:
        target = mixtures[row]
        for pick in range(bounds[row], bounds[row + 1]):
            cell, weight = picked[pick], np.float32(times[pick])
            for entry in range(starts[cell], starts[cell + np.uint64(1)]):
                target[genes[entry]] += weight * np.float32(values[entry])


def _add_side_by_side(picks: sparse.csr_array, block: Any, mixtures: Floats, rows: Ints) -> bool:
    """Sum many mixtures at once, if they share enough cells for that to be faster."""
    used = np.flatnonzero(np.bincount(picks.indices))
    if picks.nnz < len(used) * (_COST_OF_TURNING + _COST_OF_LANE * max(len(rows), _LANES)):
        return False
    by_gene = kernel_arrays(block[used].tocsc())
    times = picks[:, used].astype(np.min_scalar_type(int(picks.data.max())))

    def add(run: slice) -> None:
        _add_genes(times[run].T.toarray(order="C"), *by_gene, mixtures, rows[run])

    list(thread_map(add, row_blocks(len(rows), 1, _LANES), "Mixing"))
    return True


@kernel(fastmath={"contract"})
def _add_genes(times: Ints, values: Floats, cells: Ints, starts: Ints, mixtures: Floats, rows: Ints) -> None:
    """``times`` is cells x mixtures. Four cells a pass spare memory traffic; 16 genes fill a cache line."""
    sums, n_genes = np.empty((16, len(rows)), np.float32), mixtures.shape[1]
    for first in range(0, n_genes, 16):
        sums[:] = 0
        for gene in range(first, min(first + 16, n_genes)):
            own, begin, end = sums[gene - first], np.int64(starts[gene]), np.int64(starts[gene + 1])
            for entry in range(begin, end - 3, 4):
                a, b, c, d = (
                    times[cells[entry]],
                    times[cells[entry + 1]],
                    times[cells[entry + 2]],
                    times[cells[entry + 3]],
                )
                u, v = np.float32(values[entry]), np.float32(values[entry + 1])
                w, x = np.float32(values[entry + 2]), np.float32(values[entry + 3])
                for lane in range(len(rows)):
                    own[lane] += (
                        u * np.float32(a[lane])
                        + v * np.float32(b[lane])
                        + w * np.float32(c[lane])
                        + x * np.float32(d[lane])
                    )
            for entry in range(end - (end - begin) % 4, end):
                a, u = times[cells[entry]], np.float32(values[entry])
                for lane in range(len(rows)):
                    own[lane] += u * np.float32(a[lane])
        for lane, row in enumerate(rows):
            for gene in range(first, min(first + 16, n_genes)):
                mixtures[row, gene] += sums[gene - first, lane]


def draw_reads(mixtures: Floats, depths: Ints, rng: np.random.Generator) -> None:
    """Replace each row by ``depths`` reads drawn in its proportions."""
    blocks = row_blocks(*mixtures.shape)

    def draw(task: tuple[slice, np.random.Generator]) -> None:
        rows, stream = task
        mixtures[rows] = stream.multinomial(depths[rows], closure(mixtures[rows].astype(np.float64)))

    list(thread_map(draw, list(zip(blocks, rng.spawn(len(blocks)), strict=True)), "Drawing reads"))
