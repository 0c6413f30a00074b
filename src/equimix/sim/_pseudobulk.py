"""Sum each donor's cells into one bulk sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._adata.cells import find_counts, group_cells, read_labels, read_types, require_cells, type_colors
from .._utils.messages import InputError, Parameter, listing, warn
from ._bulk import sample_names, shared_annotations, simulated_bulk

if TYPE_CHECKING:
    from anndata import AnnData


def pseudobulk(
    cells: AnnData, *, cell_type: str = "cell_type", by: str | Sequence[str], layer: str | None = None
) -> AnnData:
    """Sum all the cells of each donor, or of any other grouping, into a bulk sample of known composition.

    Parameters
    ----------
    cells
        Single cells, in memory or on disk.
    cell_type
        The ``obs`` column of cell types. Cells without a label are left out.
    by
        The column or columns that define a sample, such as ``"donor"`` or ``["donor", "condition"]``.
    layer
        Where the counts are, as in :func:`equimix.pp.reference`.

    Returns
    -------
    Samples x genes as float64 sums, with:

    ``obsm["truth"]``, ``obsm["truth_rna"]``
        Each type's proportion of the cells, and of the counts.
    ``obs``
        ``n_cells``, and every annotation that is the same for all the cells of each sample.

    See Also
    --------
    equimix.sim.mixtures : Simulate samples of any composition.
    equimix.sim.split_donors : Keep the test donors out of the reference.
    equimix.tl.evaluate : Score a result against the truth.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.pseudobulk(em.datasets.cohort(), cell_type="cell_type", by="donor")
    >>> bulk.obsm["truth"].shape, list(bulk.obs)
    ((12, 5), ['donor', 'condition', 'n_cells'])
    """
    require_cells(cells)
    columns = [by] if isinstance(by, str) else list(by or ())
    if not columns:
        raise InputError(
            Parameter("by"), " must name the `obs` column that tells the samples apart, such as the donor."
        )
    types = read_types(cells, cell_type)
    codes, samples = group_cells({column: read_labels(cells, column) for column in columns})
    if n_unassigned := np.count_nonzero(codes < 0):
        warn(f"{n_unassigned:,} of {len(codes):,} cells have no label in {listing(columns)} and are in no sample.")
    names, used = sample_names(samples), (codes >= 0) & (types.codes >= 0)
    shape = (len(samples), len(types.categories))
    entries = codes[used] * shape[1] + types.codes[used]
    numbers = np.bincount(entries, minlength=shape[0] * shape[1]).reshape(shape)
    if not (filled := numbers.any(axis=1)).all():
        raise InputError(f"No cell of {listing(names[~filled])} has a label in {cell_type!r}. Remove those cells.")

    counts = find_counts(cells, layer)
    found = counts.tally(np.where(used, codes, -1), len(samples))
    rna = np.bincount(entries, found.totals[used], minlength=numbers.size).astype(np.float64).reshape(shape)
    obs = shared_annotations(cells, codes).assign(n_cells=numbers.sum(axis=1)).set_axis(names)
    cell_types, colors = list(types.categories), type_colors(cells, cell_type)
    return simulated_bulk(found.sums, obs, counts.var, cell_types=cell_types, cells=numbers, rna=rna, colors=colors)
