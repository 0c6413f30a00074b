"""The reference that users hold, and the ways to make one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from .._utils.messages import InputError
from .._utils.types import Scale, Seed
from ..reference import Reference as Arrays
from ._cells import summarise
from ._concat import concat
from ._table import Sizes

if TYPE_CHECKING:
    from anndata import AnnData


# `concat` reads cells and tables, which the layer of arrays must not depend on.
class Reference(Arrays):
    """Cell types' profiles, for reference-based deconvolution. Make one with :func:`equimix.pp.reference`.

    A *group* is the cells of one type from one donor in one condition. A table of profiles has one group a type.

    See Also
    --------
    equimix.pp.reference : Build one from single cells or a table.
    equimix.io.read_reference : Build or open one from a file.
    equimix.datasets.reference : Download a ready one.
    equimix.tl.deconvolve : Estimate proportions with it.

    Examples
    --------
    >>> import equimix as em
    >>> reference = em.pp.reference(em.datasets.cohort(), donor="donor", condition="condition")
    >>> healthy = reference.subset(conditions="healthy")
    >>> len(healthy.donors), len(reference.donors)
    (6, 12)
    """

    @staticmethod
    def concat(
        references: Mapping[str, Reference | AnnData | pd.DataFrame | str]
        | Sequence[Reference | AnnData | pd.DataFrame | str],
        *,
        labels: Mapping[str, Any] | None = None,
    ) -> Reference:
        """Join references from several studies, of single cells, sorted bulk or tables, on the genes that all have.

        Each study's depth and gene-wise platform factors are learned from the types that it shares with others. Where
        it shares none, its types' sizes are guessed from the consistently expressed genes, with a warning, and
        intervals are wider.

        Parameters
        ----------
        references
            By the name of their study, or as a list. Cells and tables go through :func:`equimix.pp.reference` as
            they are, and text names a ready reference.
        labels
            Types to rename or pool first, as for :meth:`merge_types`. It may also hold such a mapping under a study's
            name. Labels that differ only in case or spacing are joined anyway.

        Returns
        -------
        A new reference. Donors are named ``"study: donor"``.

        Examples
        --------
        >>> import equimix as em
        >>> whole = em.pp.reference(em.datasets.cohort(), donor="donor")
        >>> atlas, sorted_bulk = whole.subset(hide="type_5"), 100 * whole.profiles.loc[["type_4", "type_5"]]
        >>> em.Reference.concat({"atlas": atlas, "sorted": sorted_bulk}, labels={"type_5": "rare"}).cell_types
        ['type_1', 'type_2', 'type_3', 'type_4', 'rare']
        """
        if not isinstance(references, Mapping | list | tuple) or not len(references):
            raise InputError("Give the references to join as a mapping of study to reference, or as a list.")
        if not isinstance(references, Mapping):
            references = {f"study {number}": one for number, one in enumerate(references, 1)}
        studies = {
            str(name): one if isinstance(one, Arrays | str) else reference(one) for name, one in references.items()
        }
        return Reference(**concat(studies, labels or {})._fields())


def reference(
    source: AnnData | pd.DataFrame,
    *,
    cell_type: str | None = None,
    donor: str | None = "auto",
    condition: str | None = None,
    study: str | None = None,
    cell_size: Sizes | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    max_cells: int = 20_000,
    rng: Seed = 0,
) -> Reference:
    """Summarise single cells, or take a table of profiles, for reference-based deconvolution.

    The cells are read once, in blocks, so a backed, zarr or dask object need not fit in memory.

    Parameters
    ----------
    source
        Single cells, or a cell types x genes table of expression or beta values. Rows of a table that share a name
        are averaged. An AnnData with one row for each type, or of CpG probes, counts as a table. So does one of sorted
        bulk or pseudo-bulk libraries, unless ``cell_size`` is given: their totals are no cell sizes.
    cell_type
        The ``obs`` column of cell types; by default ``"cell_type"``. Cells without a label are left out.
    donor, condition
        ``obs`` columns. With donors, methods learn which genes vary between people. ``"auto"`` takes ``donor`` or
        ``donor_id`` if there is one, and ``None`` pools the cells.
    study
        An ``obs`` column of studies or assays, which are put on one scale as by :meth:`equimix.Reference.concat`.
    cell_size
        RNA per cell, in any unit: by type, or the name of an ``obs`` column to average. By default it is the mean
        total count of a type's cells. A table has none unless it is given, and then yields only RNA
        proportions.
    layer
        Where the counts are: a layer, ``"X"`` or ``"raw"``. By default all are searched for whole numbers.
    scale
        For a table, the logarithm to undo, or ``"linear"`` to accept values that only look like logarithms. Methylation
        may be ``"percent"`` or ``"mvalue"``.
    max_cells
        About how many single cells to keep for the methods that need them, divided evenly among types and then donors.
        The sums always use every cell.
    rng
        Seed for choosing those cells.

    Returns
    -------
    The :class:`~equimix.Reference`.

    See Also
    --------
    equimix.io.read_reference : Build or open a reference from a file.
    equimix.datasets.reference : Download a ready reference.
    equimix.tl.separability : Test which of its types can be told apart.
    equimix.tl.deconvolve : Estimate proportions with it.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> reference = em.pp.reference(cells, cell_type="cell_type", donor="donor", condition="condition")
    >>> reference.profiles.shape
    (5, 400)
    >>> em.pp.reference(reference.profiles).cell_size is None
    True
    """
    built = summarise(
        source,
        cell_type=cell_type,
        donor=donor,
        condition=condition,
        study=study,
        cell_size=cell_size,
        layer=layer,
        scale=scale,
        max_cells=max_cells,
        rng=rng,
    )
    return Reference(**built._fields())
