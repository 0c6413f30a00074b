"""Find lists of markers among the bulk's genes, and what the built-in lists know of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .. import datasets
from .._adata.genes import locate_genes
from .._utils.types import Ints
from ..datasets._genes import translate
from ..datasets._markers import marker_table
from ..methods.free.base import Lineage

# A list is of a built-in type if it has this many of that type's markers, or no others. Fewer may mark a subtype.
_LEAST_SHARED = 3
# Lists are matched by the built-in Ensembl ids, without a download, if this fraction of their genes has one.
_LEAST_BUILT_IN = 0.9


def built_in_lists(tissue: str, var: pd.DataFrame) -> dict[str, list[str]]:
    """The lists of the species whose ids, or whose spelling of symbols, the genes have."""
    table = marker_table()
    columns = (column for _, column in var.select_dtypes(exclude="number").items())
    is_found = table["gene"].isin(pd.concat([var.index.to_series(), *columns]))
    is_found |= locate_genes(var, table["ensembl"].tolist()) >= 0
    is_mouse = is_found.groupby(table["species"]).sum().idxmax() == "mouse"
    return datasets.markers(tissue, species="mouse" if is_mouse else "human")


def locate_markers(var: pd.DataFrame, genes: Sequence[str]) -> Ints:
    """Each marker's column, or -1."""
    ids = built_in_ids(var, genes)
    return locate_genes(var, genes, translate) if ids is None else locate_genes(var, ids)


def built_in_ids(var: pd.DataFrame, genes: Sequence[str]) -> list[str] | None:
    """The genes with their built-in Ensembl ids, if most have one and those match better than the symbols."""
    ids = marker_table().drop_duplicates("gene").set_index("gene")["ensembl"].reindex(genes)
    if ids.notna().mean() < _LEAST_BUILT_IN:
        return None
    named = ids.where(ids.notna(), genes).tolist()
    return named if np.sum(locate_genes(var, named) >= 0) > np.sum(locate_genes(var, genes) >= 0) else None


def recognise(markers: pd.DataFrame, names: Sequence[str]) -> list[Lineage | None]:
    """For each named list, the built-in type that it alone stands for, in the tissue that has most of the genes.

    ``markers`` has the columns ``cell_type``, ``gene`` and ``column``.
    """
    table = marker_table().rename(columns={"cell_type": "lineage"})
    pairs = pd.concat([markers.merge(table, on="gene"), markers.merge(table, left_on="gene", right_on="ensembl")])
    if pairs.empty:
        return [None] * len(names)
    pairs = max((rows for _, rows in pairs.groupby(["species", "tissue"])), key=len)
    counts = pairs.groupby(["cell_type", "lineage"])["cpm"].agg(["count", "size"]).reset_index()
    has_no_others = counts["size"] == counts["cell_type"].map(markers["cell_type"].value_counts())
    counts = counts[(counts["count"] >= _LEAST_SHARED) | has_no_others]
    alone = counts[~counts["cell_type"].duplicated(keep=False) & ~counts["lineage"].duplicated(keep=False)]
    found = {
        name: Lineage(
            rows["column"].to_numpy(), rows["cpm"].to_numpy(), *rows.iloc[0][["rna_per_cell", "usual_proportion"]]
        )
        for name, rows in pairs.merge(alone).groupby("cell_type")
    }
    return [found.get(name) for name in names]
