"""The AnnData that every simulation returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._adata.cells import in_memory
from .._utils.matrix import closure
from .._utils.storable import storable, storable_table
from .._utils.types import Floats, Ints

if TYPE_CHECKING:
    from anndata import AnnData


def simulated_bulk(
    values: Floats,
    obs: pd.DataFrame,
    var: pd.DataFrame,
    *,
    cell_types: Sequence[str],
    cells: Floats | Ints,
    rna: Floats,
    colors: Mapping[str, str],
    hidden: Sequence[str] = (),
) -> AnnData:
    """Samples with their truth, from the samples x types amounts of ``cells`` and ``rna`` that went into them."""
    from anndata import AnnData

    is_shown = np.array([name not in hidden for name in cell_types])
    shown = [name for name in cell_types if name not in hidden]
    obs, obsm = obs.copy(), {}
    for ending, amounts in (("", cells), ("_rna", rna)):
        proportions = closure(amounts.astype(np.float64))
        if hidden:
            obs[f"hidden{ending}"] = proportions[:, ~is_shown].sum(axis=1)
            proportions = np.where(
                proportions[:, is_shown].any(axis=1, keepdims=True), closure(proportions[:, is_shown]), np.nan
            )
        obsm[f"truth{ending}"] = storable_table(proportions, obs.index, shown)
    labels = storable({"cell_types": shown, "colors": [colors.get(name, "") for name in shown]})
    return AnnData(values, obs=obs, var=var.copy(), obsm=obsm, uns={"simulated": True, "truth": labels})


def sample_names(labels: pd.DataFrame) -> pd.Index:
    """Each row's labels joined by underscores, numbered if that makes two alike."""
    names = pd.Index(["_".join(row) for row in labels.astype(str).to_numpy()])
    return names if names.is_unique else pd.Index([f"{name}-{place}" for place, name in enumerate(names)])


def shared_annotations(cells: AnnData, codes: Ints) -> pd.DataFrame:
    """A row for each code 0, 1, ..., with the ``obs`` columns that are the same for all cells of a code."""
    members = np.flatnonzero(codes >= 0)
    examples = np.empty(codes.max() + 1, dtype=np.intp)
    examples[codes[members]] = members
    partners = examples[codes[members]]

    def agrees(column: pd.Series, among: slice) -> bool:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return np.array_equal(column.array.codes[members[among]], column.array.codes[partners[among]])
        values = column.reset_index(drop=True).take(np.concatenate([members[among], partners[among]]))
        return np.array_equal(*pd.factorize(values)[0].reshape(2, -1))

    shared = {}
    for name, column in in_memory(cells.obs).items():
        # Most columns vary by cell, which the first few show.
        if agrees(column, slice(1000)) and agrees(column, slice(None)) and column.iloc[examples].notna().any():
            values = column.iloc[examples].reset_index(drop=True)
            shared[name] = (
                values.astype("category").cat.remove_unused_categories() if values.dtype.kind == "O" else values
            )
    return pd.DataFrame(shared, index=range(len(examples)))
