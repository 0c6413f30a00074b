"""Example cells that need no download."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.matrix import closure, require_memory, row_blocks
from .._utils.messages import InputError, require_count
from .._utils.parallel import thread_map
from .._utils.types import Floats, Ints, Seed

if TYPE_CHECKING:
    from anndata import AnnData

_CONDITIONS = ["healthy", "disease"]


def pbmc() -> AnnData:
    """700 real blood cells of ten types, as counts of 765 genes.

    The cells are 10x Genomics' 68k PBMC as reduced and shipped by scanpy, whose normalisation is undone here. They are
    from one donor, and the genes hold about a fifth of the counts: good for examples, not for judging accuracy.

    Returns
    -------
    Cells x genes, with ``obs["cell_type"]``, its colours, and ``obsm["X_umap"]``.

    See Also
    --------
    equimix.datasets.cohort : Simulated cells from several donors.
    equimix.datasets.reference : Ready references for real analyses.

    References
    ----------
    - The cells: Zheng et al. 2017, *Nature Communications*. https://doi.org/10.1038/ncomms14049

    Examples
    --------
    >>> import equimix as em
    >>> em.datasets.pbmc().shape
    (700, 765)
    """
    import scanpy as sc
    from anndata import AnnData

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the age of scanpy's file
        shipped = sc.datasets.pbmc68k_reduced()
    counts = sparse.csr_matrix(shipped.raw.X, dtype=np.float64)
    totals = np.repeat(shipped.obs["n_counts"].to_numpy(), np.diff(counts.indptr))
    counts.data = np.rint(np.expm1(counts.data) * totals / 1e4)
    return AnnData(
        counts.astype(np.float32),
        obs=pd.DataFrame({"cell_type": shipped.obs["bulk_labels"]}).rename_axis(None),
        var=pd.DataFrame(index=shipped.raw.var_names.rename(None)),
        obsm={"X_umap": shipped.obsm["X_umap"]},
        uns={"cell_type_colors": shipped.uns["bulk_labels_colors"], "source": "10x Genomics, 68k PBMC, via scanpy"},
    )


def cohort(
    n_donors: int = 12,
    *,
    cells_per_donor: int = 150,
    n_genes: int = 400,
    n_types: int = 5,
    counts_per_cell: int = 500,
    donor_effect: float = 0.2,
    disease_effect: float = 1.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulated single cells from healthy and diseased donors.

    Types differ in their marker genes, abundance and RNA per cell. Donors differ in composition and expression, and
    the disease changes both. Cells vary in depth, and in how active their type's program of genes is.

    Parameters
    ----------
    n_donors
        Donors are healthy and diseased in turn.
    cells_per_donor, n_genes, n_types
        The size of the data. By chance a donor may lack a type.
    counts_per_cell
        The typical total of a cell; the largest type has three times as much as the smallest.
    donor_effect
        The standard deviation of a gene's natural log fold change between donors.
    disease_effect
        The same for the genes that the disease changes: a tenth in all types, and a tenth in each type alone.
    rng
        Seed.

    Returns
    -------
    Cells x genes as sparse counts, with ``obs["cell_type"]`` (``"type_1"``, ...), ``obs["donor"]`` (``"d1"``, ...),
    ``obs["condition"]`` (``"healthy"``, ``"disease"``) and ``uns["simulated"]``.

    See Also
    --------
    equimix.datasets.pbmc : A small set of real cells.
    equimix.sim.pseudobulk : Turn the cells into bulk samples.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort(4, cells_per_donor=50)
    >>> cells.shape, list(cells.obs["condition"].cat.categories)
    ((200, 400), ['healthy', 'disease'])
    """
    from anndata import AnnData

    sizes = {"n_donors": n_donors, "cells_per_donor": cells_per_donor, "n_genes": n_genes, "n_types": n_types}
    for name, value in (sizes | {"counts_per_cell": counts_per_cell}).items():
        require_count(value, name)
    if not (0 <= donor_effect <= 10 and 0 <= disease_effect <= 10):
        raise InputError("`donor_effect` and `disease_effect` are spreads of log fold changes, from 0 to 10.")
    n_cells = n_donors * cells_per_donor
    needed = n_cells * (16 * min(n_genes, counts_per_cell) + 100) + 64 * n_types * n_genes
    require_memory(needed, f"A cohort of {n_cells:,} cells", "Ask for fewer cells, genes or counts.")

    generator = np.random.default_rng(rng)
    shape = (n_types, n_genes)

    def changes(fraction: float, size: int | tuple[int, int]) -> Floats:
        return generator.normal(size=size) * (generator.random(size) < fraction)

    markers = generator.integers(3 * n_types, size=n_genes) == np.arange(n_types)[:, None]
    healthy = generator.normal(0, 1.3, n_genes) + generator.normal(0, 0.3, shape) + 2.5 * markers - markers.any(axis=0)
    profiles = [healthy, healthy + disease_effect * (changes(0.1, n_genes) + changes(0.1, shape))]
    programs = changes(0.15, shape)
    abundance = np.geomspace(3, 1, n_types)
    compositions = [closure(abundance), closure(abundance * generator.lognormal(0, 0.4 * disease_effect, n_types))]
    depths = counts_per_cell * generator.permutation(np.geomspace(3**-0.5, 3**0.5, n_types))
    streams = generator.spawn(n_donors)

    def draw_donor(number: int) -> tuple[Ints, sparse.csr_matrix]:
        own, condition = streams[number], number % 2
        numbers = own.multinomial(cells_per_donor, own.dirichlet(6 * n_types * compositions[condition]))
        logs = profiles[condition] + donor_effect * (0.8 * own.normal(size=n_genes) + 0.6 * own.normal(size=shape))
        parts = [_draw_cells(*of_type, own) for of_type in zip(numbers, depths, logs, programs, strict=True)]
        order = own.permutation(cells_per_donor)
        return np.repeat(np.arange(n_types), numbers)[order], sparse.vstack(parts, format="csr")[order]

    types, counts = zip(*thread_map(draw_donor, range(n_donors), "Simulating donors"), strict=True)
    donors = np.repeat(np.arange(n_donors), cells_per_donor)
    obs = {
        "cell_type": pd.Categorical.from_codes(np.concatenate(types), _numbered("type_", n_types)),
        "donor": pd.Categorical.from_codes(donors, _numbered("d", n_donors)),
        "condition": pd.Categorical.from_codes(donors % 2, pd.Index(_CONDITIONS[:n_donors])),
    }
    return AnnData(
        sparse.vstack(counts, format="csr"),
        obs=pd.DataFrame(obs, index=_numbered("cell_", n_cells)),
        var=pd.DataFrame(index=_numbered("gene_", n_genes)),
        uns={"simulated": True, "source": "Simulated by equimix.datasets.cohort; not real cells"},
    )


def _numbered(prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}{number}" for number in range(1, count + 1)])


def _draw_cells(
    n_cells: int, depth: float, logs: Floats, program: Floats, rng: np.random.Generator
) -> sparse.csr_matrix:
    """Cells of one type and donor, drawn read by read: the cost follows the counts, not cells x genes."""
    states = closure(np.exp([logs - program, logs + program]))
    parts = [sparse.csr_matrix((0, len(logs)), dtype=np.float32)]
    for rows in row_blocks(n_cells, int(depth)):
        n_drawn = rows.stop - rows.start
        totals = 1 + rng.poisson(depth * rng.lognormal(-0.045, 0.3, n_drawn))
        active = rng.binomial(totals, rng.beta(2, 2, n_drawn))
        reads = []
        for numbers, state in zip((totals - active, active), states, strict=True):
            genes = np.repeat(np.arange(len(logs)), rng.multinomial(numbers.sum(), state))
            reads.append(np.repeat(np.arange(n_drawn) * len(logs), numbers) + rng.permutation(genes))
        entries, counts = np.unique(np.concatenate(reads), return_counts=True)
        starts = np.searchsorted(entries, np.arange(n_drawn + 1) * len(logs))
        parts.append(sparse.csr_matrix((counts.astype(np.float32), entries % len(logs), starts), (n_drawn, len(logs))))
    return sparse.vstack(parts, format="csr")
