"""A reference from a table of profiles, or of replicate sorted samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from .._adata.check import MAX_TYPES, check_bulk, find_modality
from .._stats.moderation import moderate
from .._utils.matrix import evenly_spaced, indicator
from .._utils.messages import InputError, Parameter, Phrase, listing, logger, warn
from .._utils.modality import assay_of
from .._utils.types import Bools, Floats, Ints, Scale
from ..methods.free.selection import top
from ..reference import UNKNOWN, Reference
from ..reference._reference import REPLICATE_VARIANCE

Sizes: TypeAlias = str | Mapping[str, float] | pd.Series | Sequence[float] | Floats

# A table of more probes than this is a whole array, of which few tell the types apart.
_MOST_PROBES, _PROBES_PER_SIDE, _N_ALIKE = 20_000, 200, 500
_LEAST_NOISE = 0.03


def from_table(table: pd.DataFrame, var: pd.DataFrame, cell_size: Sizes | None, scale: Scale | None) -> Reference:
    """The mean of each type's rows."""
    from anndata import AnnData

    if table.index.hasnans:
        raise InputError("Some rows of the table of profiles have no name. Name their cell type, or remove them.")
    codes, names = pd.factorize(table.index.astype(str))
    if len(names) > MAX_TYPES:
        raise InputError(
            f"The table has {len(names):,} rows ({listing(names, 3)}), and the limit is {MAX_TYPES} cell types. If "
            "the rows are genes, transpose it",
            Phrase(" (in Python: `table.T`)"),
            ".",
        )
    table = table.infer_objects()  # transposing a table that had a text column leaves numbers as objects
    if others := {dtype for dtype in table.dtypes.unique() if dtype.kind not in "iufb"}:
        text = table.columns[table.dtypes.isin(others)]
        raise InputError(f"The columns {listing(text)} are not numbers. Put the types' names in the table's index.")
    values = table.to_numpy(np.float64, na_value=np.nan)
    modality = find_modality(var, None, scale)
    if np.isnan(values).any() and np.nanmax(values, initial=0) <= 1:  # only beta values may be missing
        modality = "methylation"
    # Duplicates are legitimate here, and AnnData would warn of them.
    rows, genes = (pd.DataFrame(index=_made_unique(labels)) for labels in (table.index, table.columns))
    try:
        values = check_bulk(AnnData(values, obs=rows, var=genes), scale=scale, modality=modality).read()
    except InputError as error:
        raise InputError("In the table of profiles, where each row counts as a sample: ", error) from None
    n_rows = np.bincount(codes)
    if assay_of(modality).is_bounded:
        averaged, var = _mean_betas(values, codes, var)
    else:
        if n_rows.max() > 1:
            warn(f"The table has several rows for {listing(names[n_rows > 1])}; each type's rows are averaged.")
        averaged = indicator(codes, len(names)) @ values / n_rows[:, None]
    unknown = pd.Categorical([UNKNOWN] * len(names))
    groups = pd.DataFrame({"cell_type": pd.Categorical(names, names), "donor": unknown, "condition": unknown})
    groups = groups.assign(n_cells=1, n_detected=np.count_nonzero(averaged, axis=1))
    if cell_size is not None:
        groups["cell_size"] = sizes_by_type(cell_size, names, ordered=True)
    return Reference(averaged, groups, var)


def _mean_betas(values: Floats, codes: Ints, var: pd.DataFrame) -> tuple[Floats, pd.DataFrame]:
    """Types x probes, complete. Replicates also give each probe's variance, and choose among a whole array's."""
    members, seen = indicator(codes, codes.max() + 1), values == values
    counts = members @ seen.astype(np.float32)
    with np.errstate(invalid="ignore"):
        means = members @ np.nan_to_num(values) / counts
    kept = (counts > 0).all(axis=0)
    if kept.mean() < 0.5:  # a type without a value is then taken to be like the others
        kept = 2 * (counts > 0).sum(axis=0) > len(counts)
        means[:, kept] = np.where(counts[:, kept] > 0, means[:, kept], np.nanmedian(means[:, kept], axis=0))
    if not kept.any():
        raise InputError("No probe has a beta value in most of the types. Remove the types that were hardly measured.")
    if not kept.all():
        logger.warning("%d of the reference's %d probes lack values and are left out.", (~kept).sum(), len(kept))
    if len(codes) > len(means):
        dof = np.maximum(counts - 1, 0).sum(axis=0)
        squares = sum(np.nan_to_num(row - means[code]) ** 2 for row, code in zip(values, codes, strict=True))
        variance = moderate(squares / np.maximum(dof, 1), dof, np.sum(squares) / max(dof.sum(), 1), 2)
        var = var.assign(**{REPLICATE_VARIANCE: variance})
        if kept.sum() > _MOST_PROBES and len(means) > 1:
            kept[kept] = _discriminating(means[:, kept], variance[kept])
    return means[:, kept], var[kept]


def _discriminating(means: Floats, variance: Floats) -> Bools:
    """The probes at which each type stands furthest above or below all others, and some that are alike in all."""
    ranked, chosen = np.sort(means, axis=0), np.zeros(means.shape[1], dtype=bool)
    noise = np.sqrt(variance + _LEAST_NOISE**2)
    for row in means:
        for lead in (row - ranked[-2], ranked[1] - row):
            best = top(lead / noise, min(_PROBES_PER_SIDE, _MOST_PROBES // 2 // len(means)))
            chosen[best[lead[best] > 0]] = True
    # Unknown content shows at these.
    alike = np.flatnonzero((ranked[-1] < 0.2) | (ranked[0] > 0.8))
    chosen[alike[evenly_spaced(len(alike), _N_ALIKE)]] = True
    return chosen


def _made_unique(labels: pd.Index) -> pd.Index:
    names = labels.astype(str).rename(None)
    return names if names.is_unique else pd.Index([f"{name} ({place + 1})" for place, name in enumerate(names)])


def sizes_by_type(sizes: Sizes, names: pd.Index, *, ordered: bool) -> Floats:
    """One size for each type. A bare list is taken only where the user can see the types' order."""
    if not isinstance(sizes, Mapping | pd.Series):
        if not ordered or np.shape(sizes) != names.shape:
            raise InputError(
                Parameter("cell_size"), f" must map each cell type ({listing(names)}) to its RNA per cell."
            )
        sizes = pd.Series(np.asarray(sizes), index=names)
    by_name = pd.Series(sizes).rename(index=str)
    if missing := [name for name in names if name not in by_name.index]:
        raise InputError(
            Parameter("cell_size"), f" has no value for {listing(missing)}; it names {listing(by_name.index, 20)}."
        )
    checked = pd.Series(positive(by_name, by_name.index.isin(names)), index=by_name.index)
    return checked.groupby(level=0).mean()[names].to_numpy()


def positive(sizes: pd.Series, used: np.ndarray) -> Floats:
    """The sizes as numbers, of which the used ones must be positive."""
    values = pd.to_numeric(sizes, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (bad := used & ~((values > 0) & np.isfinite(values))).any():
        raise InputError(
            Parameter("cell_size"), f" must be a positive number, and is not for {listing(sizes.index[bad])}."
        )
    return values
