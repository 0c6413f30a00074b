"""Build a reference from single cells or from a table of profiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from .._adata.cells import (
    find_counts,
    group_cells,
    in_memory,
    read_column,
    read_origin,
    read_types,
    require_cells,
    type_colors,
)
from .._adata.check import MAX_TYPES, check_bulk
from .._utils.matrix import indicator
from .._utils.messages import InputError, listing, require_count, warn
from .._utils.types import Floats, Ints, Scale, Seed
from ..reference import UNKNOWN, Reference

if TYPE_CHECKING:
    from anndata import AnnData

Sizes: TypeAlias = str | Mapping[str, float] | pd.Series | Sequence[float] | Floats
_FEW_CELLS = 10


def reference(
    source: AnnData | pd.DataFrame,
    *,
    cell_type: str | None = None,
    donor: str | None = None,
    condition: str | None = None,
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
        are averaged. An AnnData with one row for each type counts as a table.
    cell_type
        The ``obs`` column of cell types; by default ``"cell_type"``. Cells without a label are left out.
    donor, condition
        ``obs`` columns. With donors, methods learn which genes vary between people.
    cell_size
        RNA per cell, in any unit: by type, or the name of an ``obs`` column to average. By default it is the mean
        total count of a type's cells. A table has none unless it is given, and then yields only shares of RNA.
    layer
        Where the counts are: a layer, ``"X"`` or ``"raw"``. By default all are searched for whole numbers.
    scale
        For a table, the logarithm to undo, or ``"linear"`` to vouch for values that look like logarithms.
    max_cells
        About how many single cells to keep for the methods that need them, shared evenly among types and then donors.
        The sums always use every cell.
    rng
        Seed for choosing those cells.

    Returns
    -------
    The reference. One warning says what in the data limits it.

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
    if isinstance(source, pd.DataFrame):
        _refuse_unused(cell_type=cell_type, donor=donor, condition=condition, layer=layer)
        return _from_table(source, pd.DataFrame(index=source.columns.astype(str)), cell_size, scale)
    require_cells(source)
    require_count(max_cells, "max_cells")
    cell_type = "cell_type" if cell_type is None else cell_type
    types = read_types(source, cell_type)
    if len(types.categories) == source.n_obs:
        sizes = read_column(source, cell_size).set_axis(list(types)) if isinstance(cell_size, str) else cell_size
        table = source.to_memory().to_df(layer).set_axis(list(types))
        return _from_table(table, in_memory(source.var).copy(), sizes, scale)
    if scale is not None:
        raise InputError("`scale` is for a table of profiles. Single cells must be counts; say where with `layer=`.")

    origin = {"donor": read_origin(source, donor, UNKNOWN), "condition": read_origin(source, condition, UNKNOWN)}
    codes, groups = group_cells({"cell_type": types, **origin})
    type_codes = groups["cell_type"].cat.codes.to_numpy(np.intp)
    members = indicator(codes, len(groups))
    n_cells = np.diff(members.indptr).astype(np.int64)
    given = {}
    if isinstance(cell_size, str):
        given["cell_size"] = members @ _positive(read_column(source, cell_size), codes >= 0) / n_cells
    elif cell_size is not None:
        given["cell_size"] = _sizes_by_type(cell_size, types.categories, ordered=False)[type_codes]

    counts = find_counts(source, layer)
    keep = _choose_cells(codes, _quotas(n_cells, type_codes, max_cells), np.random.default_rng(rng))
    found = counts.tally(codes, len(groups), keep)
    if (empty := np.bincount(type_codes, members @ found.totals) == 0).any():
        raise InputError(
            f"The cells of {listing(types.categories[empty])} have no counts in {counts.place}. Remove them, or keep "
            "genes that they express."
        )
    groups = groups.assign(n_cells=n_cells, n_detected=(members @ found.detected).astype(np.int64), **given)
    colors = {name: color for name, color in type_colors(source, cell_type).items() if name in types.categories}
    built = Reference(found.sums, groups, counts.var, found.kept, codes[keep], colors)
    _tell_limits(built)
    return built


def _refuse_unused(**columns: str | None) -> None:
    if given := [name for name, value in columns.items() if value is not None]:
        raise InputError(
            f"{listing(given)} can be used only with single cells in an AnnData. A table has a row for each cell "
            "type, named by its index, and a column for each gene."
        )


def _from_table(table: pd.DataFrame, var: pd.DataFrame, cell_size: Sizes | None, scale: Scale | None) -> Reference:
    from anndata import AnnData

    if table.index.hasnans:
        raise InputError("Some rows of the table of profiles have no name. Name their cell type, or remove them.")
    codes, names = pd.factorize(table.index.astype(str))
    if len(names) > MAX_TYPES:
        raise InputError(
            f"The table has {len(names):,} rows ({listing(names, 3)}), and the limit is {MAX_TYPES} cell types. If "
            "the rows are genes, pass `table.T`."
        )
    table = table.infer_objects()  # transposing a table that had a text column leaves numbers as objects
    if text := [name for name, dtype in table.dtypes.items() if dtype.kind not in "iufb"]:
        raise InputError(f"The columns {listing(text)} are not numbers. Put the types' names in the table's index.")
    values = table.to_numpy(np.float64, na_value=np.nan)
    # Duplicates are legitimate here, and AnnData would warn of them.
    rows, genes = (pd.DataFrame(index=_made_unique(labels)) for labels in (table.index, table.columns))
    try:
        values = check_bulk(AnnData(values, obs=rows, var=genes), scale=scale).read()
    except InputError as error:
        raise InputError(f"In the table of profiles, where each row counts as a sample: {error}") from None
    n_rows = np.bincount(codes)
    if n_rows.max() > 1:
        warn(f"The table has several rows for {listing(names[n_rows > 1])}; each type's rows are averaged.")
    averaged = indicator(codes, len(names)) @ values / n_rows[:, None]
    unknown = pd.Categorical([UNKNOWN] * len(names))
    groups = pd.DataFrame({"cell_type": pd.Categorical(names, names), "donor": unknown, "condition": unknown})
    groups = groups.assign(n_cells=1, n_detected=np.count_nonzero(averaged, axis=1))
    if cell_size is not None:
        groups["cell_size"] = _sizes_by_type(cell_size, names, ordered=True)
    return Reference(averaged, groups, var)


def _made_unique(labels: pd.Index) -> pd.Index:
    names = labels.astype(str).rename(None)
    return names if names.is_unique else pd.Index([f"{name} ({place + 1})" for place, name in enumerate(names)])


def _sizes_by_type(sizes: Sizes, names: pd.Index, *, ordered: bool) -> Floats:
    """One size for each type. A bare list is taken only where the user can see the types' order."""
    if not isinstance(sizes, Mapping | pd.Series):
        if not ordered or np.shape(sizes) != names.shape:
            raise InputError(f"`cell_size` must map each cell type ({listing(names)}) to its RNA per cell.")
        sizes = pd.Series(np.asarray(sizes), index=names)
    by_name = pd.Series(sizes).rename(index=str)
    if missing := [name for name in names if name not in by_name.index]:
        raise InputError(f"`cell_size` has no value for {listing(missing)}; it names {listing(by_name.index, 20)}.")
    checked = pd.Series(_positive(by_name, by_name.index.isin(names)), index=by_name.index)
    return checked.groupby(level=0).mean()[names].to_numpy()


def _positive(sizes: pd.Series, used: np.ndarray) -> Floats:
    values = pd.to_numeric(sizes, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (bad := used & ~((values > 0) & np.isfinite(values))).any():
        raise InputError(f"`cell_size` must be a positive number, and is not for {listing(sizes.index[bad])}.")
    return values


def _quotas(n_cells: Ints, type_codes: Ints, max_cells: int) -> Ints:
    """How many cells each group may keep: an even split among types, then within each, and at least one."""
    quotas = n_cells.copy()
    for code, allowed in enumerate(_share_evenly(np.bincount(type_codes, n_cells).astype(np.int64), max_cells)):
        quotas[type_codes == code] = _share_evenly(n_cells[type_codes == code], allowed)
    return quotas


def _share_evenly(wanted: Ints, total: int) -> Ints:
    """Cap the wishes at the highest level that the total allows."""
    if wanted.sum() <= total:
        return wanted
    rising = np.sort(wanted)
    level = ((total - np.cumsum(rising) + rising) // np.arange(len(rising), 0, -1)).max()
    return np.minimum(wanted, max(1, level))


def _choose_cells(codes: Ints, quotas: Ints, rng: np.random.Generator) -> Ints:
    """A random choice of each group's quota of cells, in rising order."""
    labelled = np.flatnonzero(codes >= 0)
    if quotas.sum() == len(labelled):
        return labelled
    shuffled = rng.permutation(labelled)
    members = indicator(codes[shuffled], len(quotas))
    rank = np.arange(len(shuffled)) - np.repeat(members.indptr[:-1], np.diff(members.indptr))
    return np.sort(shuffled[members.indices[rank < np.repeat(quotas, np.diff(members.indptr))]])


def _tell_limits(built: Reference) -> None:
    names, limits = np.array(built.cell_types), []
    if len(built.donors) == 1:
        cause = "No `donor` column was given" if built.donors == [UNKNOWN] else "All cells are from one donor"
        limits.append(
            f"{cause}, so variation between donors is unknown: expect larger errors and too narrow intervals."
        )
    elif (lonely := built._donors_per_type() == 1).any():
        limits.append(f"Only one donor has {listing(names[lonely])}, so that donor's traits pass for the type's.")
    if (few := built.n_cells < _FEW_CELLS).any():
        limits.append(
            f"There are fewer than {_FEW_CELLS} cells of {listing(names[few])}, which makes their profiles and shares "
            "noisy; `Reference.merge_types` can pool them with a related type."
        )
    if limits:
        warn(" ".join(limits))
