"""Build a reference from single cells or from a table of profiles."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._adata.cells import (
    Counts,
    find_counts,
    group_cells,
    has_x,
    in_memory,
    read_column,
    read_origin,
    read_types,
    require_cells,
    type_colors,
)
from .._adata.check import find_modality, select_matrix
from .._utils.matrix import as_array, indicator
from .._utils.messages import Function, InputError, Parameter, Part, listing, logger, require_count, warn
from .._utils.modality import assay_of
from .._utils.types import Floats, Ints, Scale, Seed
from ..reference import UNKNOWN, Reference
from ..reference.platforms import join
from ._columns import chosen, find_column
from ._sizes import are_all_libraries, are_empty, are_libraries, without_depth, without_normalising
from ._table import Sizes, from_table, positive, sizes_by_type

if TYPE_CHECKING:
    from anndata import AnnData

_FEW_CELLS = 10
_SORTED = "sorted libraries"


def summarise(
    source: AnnData | pd.DataFrame,
    *,
    cell_type: str | None,
    donor: str | None,
    condition: str | None,
    study: str | None,
    cell_size: Sizes | None,
    layer: str | None,
    scale: Scale | None,
    max_cells: int,
    rng: Seed,
) -> Reference:
    """See :func:`equimix.pp.reference`."""
    if isinstance(source, pd.DataFrame):
        _refuse_unused(cell_type=cell_type, donor=donor, condition=condition, study=study, layer=layer)
        return from_table(source, pd.DataFrame(index=source.columns.astype(str)), cell_size, scale)
    require_cells(source)
    require_count(max_cells, "max_cells")
    cell_type, donor = "cell_type" if cell_type is None else cell_type, find_column(source, "donor", donor)
    types = read_types(source, cell_type)
    if len(types.categories) == source.n_obs or assay_of(find_modality(in_memory(source.var), None, scale)).is_bounded:
        sizes = read_column(source, cell_size).set_axis(list(types)) if isinstance(cell_size, str) else cell_size
        values = as_array(
            (
                select_matrix(source, layer)
                if has_x(source) and layer not in ("X", "raw")
                else find_counts(source, layer).matrix
            )[:]
        )
        table = pd.DataFrame(values, list(types), source.var_names)
        if types.isna().any():
            table, sizes = table[types.notna()], sizes[types.notna()] if isinstance(cell_size, str) else sizes  # type: ignore[index]
        return from_table(table, in_memory(source.var).copy(), sizes, scale)
    if scale is not None:
        raise InputError(
            Parameter("scale"),
            " is for a table of profiles. Single cells must be counts; say where with ",
            Parameter("layer", ...),
            ".",
        )

    labels = {"cell_type": types} | {
        name: read_origin(source, column, UNKNOWN) for name, column in (("donor", donor), ("condition", condition))
    }
    studies, counts = read_origin(source, study, UNKNOWN), find_counts(source, layer)
    sizes = read_column(source, cell_size) if isinstance(cell_size, str) else cell_size
    one_pass = partial(_one_pass, counts, labels, sizes, isinstance(cell_size, str), max_cells, rng)
    built, totals = one_pass(studies)
    colors = {name: color for name, color in type_colors(source, cell_type).items() if name in types.categories}
    if sizes is None and are_all_libraries(built, totals):
        logger.warning("The reference's rows are bulk libraries rather than cells, so they are averaged to a table.")
        return replace(_as_tables(built), colors=colors)
    if (is_library := are_libraries(totals)).any():
        warn(
            f"{is_library.sum():,} rows have over 50 times the median cell's counts, so they were taken for libraries "
            "of sorted bulk, whose depth is no cell size."
        )
        studies = studies.add_categories(_SORTED)
        studies[is_library] = _SORTED
        built = one_pass(studies)[0]
    built = _one_study(replace(built, colors=colors))
    _tell_limits(built)
    return built


def _one_pass(
    counts: Counts,
    labels: dict[str, pd.Categorical],
    cell_size: Any,
    is_by_cell: bool,
    max_cells: int,
    rng: Seed,
    studies: pd.Categorical,
) -> tuple[Reference, Floats]:
    """One pass over the cells: a reference whose groups have a ``study``, and each cell's total."""
    codes, groups = group_cells({**labels, "study": studies})
    type_codes, names = groups["cell_type"].cat.codes.to_numpy(np.intp), labels["cell_type"].categories
    members = indicator(codes, len(groups))
    n_cells = np.diff(members.indptr).astype(np.int64)
    if is_by_cell:
        groups["cell_size"] = members @ positive(cell_size, codes >= 0) / n_cells
    elif cell_size is not None:
        groups["cell_size"] = sizes_by_type(cell_size, names, ordered=False)[type_codes]

    keep = _choose_cells(codes, _quotas(n_cells, type_codes, max_cells), np.random.default_rng(rng))
    found = counts.tally(codes, len(groups), keep, judge_sizes=False)
    if (empty := np.bincount(type_codes, members @ found.totals) == 0).any():
        raise InputError(
            f"The cells of {listing(names[empty])} have no counts in {counts.place}. Remove them, or keep genes that "
            "they express."
        )
    is_empty = are_empty(found.totals, labels["cell_type"].codes)
    groups.insert(3, "n_cells", n_cells - (members @ is_empty).astype(np.int64))
    groups.insert(4, "n_detected", (members @ found.detected).astype(np.int64))
    built = Reference(found.sums, groups, counts.var, found.kept, codes[keep])
    if is_empty.any():
        logger.warning("%d barcodes have next to no counts, and do not count as cells.", is_empty.sum())
        # A group keeps an empty cell rather than none.
        has_cell = np.bincount(codes[keep], ~is_empty[keep], len(groups)) > 0
        kept = np.flatnonzero(~is_empty[keep] | ~has_cell[codes[keep]])
        built = replace(built, cells=found.kept[kept], cell_groups=codes[keep][kept])._take(
            np.flatnonzero(groups["n_cells"])
        )
    return without_normalising(built, counts, found.totals[(codes >= 0) & ~is_empty]), found.totals


def _one_study(built: Reference) -> Reference:
    """Join the studies, under donor names of their own where they repeat."""
    studies, by_study = {}, built.groups.groupby("study", observed=True).indices
    is_shared = sum(len(set(built.donor_codes[rows])) for rows in by_study.values()) > len(set(built.donor_codes))
    for name, rows in by_study.items():
        one = built if len(rows) == len(built.sums) else built._take(rows)
        groups = one.groups.drop(columns="study")
        if is_shared:
            groups["donor"] = groups["donor"].cat.rename_categories([f"{name}: {donor}" for donor in one.donors])
        one = replace(one, groups=groups)
        if name == _SORTED:
            sizes = one.cell_size if one.cell_size_given else None
            studies[_SORTED] = from_table(one.profiles, one.var, sizes, "linear")
        else:
            studies[str(name)] = without_depth(one)
    return join(studies) if len(studies) > 1 else next(iter(studies.values()))


def _as_tables(built: Reference) -> Reference:
    """Each study's mean profiles, joined."""
    parts = {
        str(name): built._take(rows) for name, rows in built.groups.groupby("study", observed=True).indices.items()
    }
    studies = {name: from_table(one.profiles, one.var, None, "linear") for name, one in parts.items()}
    return join(studies) if len(studies) > 1 else next(iter(studies.values()))


def _refuse_unused(**columns: str | None) -> None:
    if given := chosen(columns):
        raise InputError(
            f"{listing(given)} can be used only with single cells in an AnnData. A table has a row for each cell "
            "type, named by its index, and a column for each gene."
        )


def _quotas(n_cells: Ints, type_codes: Ints, max_cells: int) -> Ints:
    """How many cells each group may keep: an even split among types, then within each, and at least one."""
    quotas = n_cells.copy()
    for code, allowed in enumerate(_divide_evenly(np.bincount(type_codes, n_cells).astype(np.int64), max_cells)):
        quotas[type_codes == code] = _divide_evenly(n_cells[type_codes == code], allowed)
    return quotas


def _divide_evenly(wanted: Ints, total: int) -> Ints:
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
    names = np.array(built.cell_types)
    limits: list[Part] = []
    if built.donors == [UNKNOWN]:
        pooled = (
            " column was given, so the cells are pooled. If they are of several donors, name it for smaller errors."
        )
        limits.append(("No ", Parameter("donor"), pooled))
    elif len(built.donors) == 1:
        logger.warning("All cells of the reference are from one donor, so variation between donors is unknown.")
    elif (is_single := built._donors_per_type() == 1).any():
        limits.append(f"Only one donor has {listing(names[is_single])}, so type and donor are confounded: add donors.")
    if (few := built.n_cells < _FEW_CELLS).any():
        noisy = f"There are fewer than {_FEW_CELLS} cells of {listing(names[few])}, which makes their estimates noisy; "
        limits.append((noisy, Function("Reference.merge_types"), " can pool them with a related type."))
    if limits:
        warn(limits[0], *((" ", limit) for limit in limits[1:]))
