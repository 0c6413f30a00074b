"""Keep what is not a cell's size out of a reference's counts: empty barcodes, normalising, and depth."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from .._adata.cells import Counts
from .._utils.matrix import closure, evenly_spaced, indicator
from .._utils.messages import logger
from .._utils.types import Bools, Floats, Ints
from ..reference import Reference
from ..reference.depth import GUESSED_SIZE, cell_sizes, common_levels, libraries_of, linked
from ..reference.platforms import warn_of_guessed_sizes

# A barcode is empty below this fraction of its type's upper quartile, and a row is a whole library
# above this many medians.
_EMPTY, _LIBRARY = 0.01, 50
# Rows of this median total are all libraries if they lack less than that fraction of the genes of which their type
# predicts so many reads.
_LIBRARY_TOTAL, _MOST_DROPOUT, _SURE_READS = 5e4, 0.02, 20
# A type and donor has no more libraries than this, on average.
_MOST_REPLICATES = 20
# Depth is taken out once it changes one type's size against another's by this factor.
_CONFOUNDED = 1.5
# Raw totals vary more than this between cells: the standard deviation of their logarithms.
_LEAST_SPREAD = 0.2


def are_empty(totals: Floats, types: Ints) -> Bools:
    """Among the cells that have a type."""
    usual = pd.Series(totals).groupby(types).transform("quantile", 0.75).to_numpy()
    return (types >= 0) & (totals <= _EMPTY * usual)


def are_libraries(totals: Floats) -> Bools:
    """Sorted bulk among single cells."""
    return totals > _LIBRARY * np.median(totals[totals > 0])


def are_all_libraries(built: Reference, totals: Floats) -> bool:
    """Whether the rows are sorted bulk or pseudo-bulk: few, deep, and without the dropouts of single cells."""
    if np.median(totals[totals > 0]) < _LIBRARY_TOTAL or built.groups["n_cells"].mean() > _MOST_REPLICATES:
        return False
    assert built.cell_groups is not None
    some = evenly_spaced(len(built.cell_groups), 200)
    rows, profiles = built.cells[some].toarray(), closure(built.type_sums)[built.type_codes[built.cell_groups[some]]]
    is_sure = profiles * rows.sum(axis=1, keepdims=True) > _SURE_READS
    return bool(np.sum(is_sure & (rows == 0)) < _MOST_DROPOUT * is_sure.sum())


def without_normalising(built: Reference, counts: Counts, totals: Floats) -> Reference:
    """A normalised cell's values are multiples of what one count became, which gives its total back."""
    if (totals == np.rint(totals)).mean() > 0.99 and np.ptp(totals) > 1e-4 * totals.max():
        return built
    filled = np.flatnonzero(np.diff(built.cells.indptr))
    units = np.ones(built.cells.shape[0])
    units[filled] = np.minimum.reduceat(built.cells.data, built.cells.indptr[filled])
    some = filled[evenly_spaced(len(filled), 200)]
    multiples = built.cells[some].multiply(1 / units[some, None]).data
    low, high = np.quantile(units[filled], [0.25, 0.75])
    if np.mean(np.abs(multiples - np.rint(multiples)) < 0.02) > 0.99 and high > 1.1 * low and multiples.max() > 1.5:
        assert built.cell_groups is not None
        members, kept = indicator(built.cell_groups, len(built.sums)), built.cells.sum(axis=1)
        return built._scaled(members @ (kept / units) / np.maximum(members @ kept, 1e-300))
    if len(totals) > 10 and np.log(totals).std() < _LEAST_SPREAD:
        counts.warn_of_normalising()
    return built


def without_depth(built: Reference) -> Reference:
    """Where some donors were sequenced deeper and hold other types than the rest, put all on one depth."""
    libraries, n_cells = libraries_of(built), built.groups["n_cells"].to_numpy()
    if built.cell_size_given or libraries.max() == 0 or len(built.cell_types) < 2:
        return built
    sizes, sets, own = cell_sizes(built)[0], linked(libraries, built.type_codes), built.sums.sum(axis=1)
    if sets.max() > 0:
        of_type = sets[np.unique(built.type_codes, return_index=True)[1]]
        levels = common_levels(closure(built.type_sums) * sizes[:, None])
        levels = np.bincount(of_type, levels) / np.bincount(of_type)
        main = np.bincount(sets, n_cells).argmax()
        sizes = sizes / np.exp(levels - levels[main])[of_type]
        warn_of_guessed_sizes(np.array(built.cell_types)[of_type != main])
        built = replace(built, groups=built.groups.assign(size_variance=GUESSED_SIZE * (sets != main)))
    elif np.ptp(np.log(sizes * built.n_cells / built.type_sums.sum(axis=1))) < np.log(_CONFOUNDED):
        return built
    else:
        logger.info("The donors differ in sequencing depth and in their types, so their counts were put on one depth.")
    return built._scaled(
        (np.bincount(libraries, sizes[built.type_codes] * n_cells) / np.bincount(libraries, own))[libraries]
    )
