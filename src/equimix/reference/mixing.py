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
from .tally import computable, csr_blocks

Kind: TypeAlias = Literal["dirichlet", "even", "sparse", "pure"]


def draw_compositions(
    kind: Kind,
    n_samples: int,
    n_types: int,
    rng: np.random.Generator,
    concentration: float | Floats = 1.0,
    available: Bools | None = None,
) -> Floats:
    """Samples x types shares, among the types ``available`` to each sample.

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


def add_cells(picks: sparse.csr_array, cells: Matrix) -> Floats:
    """``picks @ cells`` as a dense float32 array, for cells in memory or on disk."""
    mixtures = np.zeros((picks.shape[0], cells.shape[1]), dtype=np.float32)
    by_cell = None
    for rows, first_gene, block in csr_blocks(cells):
        if block.shape[0] == picks.shape[1]:
            _add_block(sparse.csr_array(picks), block, first_gene, mixtures)
        else:
            by_cell = picks.tocsc() if by_cell is None else by_cell
            _add_block(by_cell[:, rows].tocsr(), block, first_gene, mixtures)
    return mixtures


def _add_block(picks: sparse.csr_array, block: Any, first_gene: int, mixtures: Floats) -> None:
    weights, picked = picks.data.astype(np.float32, copy=False), picks.indices.astype(np.intp, copy=False)
    first_picks, starts = picks.indptr.astype(np.intp), block.indptr.astype(np.uint64)
    values, genes = computable(block.data), block.indices.view(f"u{block.indices.itemsize}")

    def add(rows: slice) -> None:
        bounds = first_picks[rows.start : rows.stop + 1]
        _add_picks(weights, picked, bounds, values, genes, starts, first_gene, mixtures[rows])

    work_per_mixture = (picks.nnz // len(mixtures) + 1) * (block.nnz // block.shape[0] + 1)
    list(thread_map(add, row_blocks(len(mixtures), work_per_mixture, 2**24), "Mixing"))


@kernel
def _add_picks(
    weights: Floats,
    picked: Ints,
    bounds: Ints,
    values: Floats,
    genes: Ints,
    starts: Ints,
    first_gene: int,
    mixtures: Floats,
) -> None:
    for sample in range(len(mixtures)):
        target = mixtures[sample, first_gene:]
        for pick in range(bounds[sample], bounds[sample + 1]):
            cell, weight = picked[pick], weights[pick]
            for entry in range(starts[cell], starts[cell + 1]):
                target[genes[entry]] += weight * np.float32(values[entry])


def draw_reads(mixtures: Floats, depths: Ints, rng: np.random.Generator) -> None:
    """Replace each row by ``depths`` reads drawn in its proportions."""
    blocks = row_blocks(*mixtures.shape)

    def draw(task: tuple[slice, np.random.Generator]) -> None:
        rows, stream = task
        mixtures[rows] = stream.multinomial(depths[rows], closure(mixtures[rows].astype(np.float64)))

    list(thread_map(draw, list(zip(blocks, rng.spawn(len(blocks)), strict=True)), "Drawing reads"))
