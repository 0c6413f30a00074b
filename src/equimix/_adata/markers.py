"""Marker genes in the forms that users hold them, as one mapping."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from .._utils.messages import InputError, listing
from .cells import one_spelling

Markers: TypeAlias = Mapping[str, str | Iterable[str]] | pd.DataFrame

_HEADINGS = {
    "type": r"(cell)?(type|name|population|class)s?|groups?|clusters?|labels?|cells?|lineages?|populations?|source",
    "gene": r"(marker|official)?(genes?|symbols?)(symbols?|names?|ids?)?|(cell)?markers?|names|features?|target",
    "fold": r"logfoldchanges?|avglog2?fc|log2?fc",
    "score": r"scores",
}
# A test ranks every gene. Of each group's best, those of the largest fold change are the specific ones.
_N_BEST, _N_SPECIFIC = 60, 25


def heading(text: object) -> str | None:
    """What a column of this name holds: ``"type"``, ``"gene"``, ``"fold"`` or ``"score"``."""
    plain = re.sub(r"[\W_]", "", str(text)).lower()
    return next((role for role in ("gene", "type", "fold", "score") if re.fullmatch(_HEADINGS[role], plain)), None)


def marker_lists(source: Markers) -> dict[str, list[str]]:
    """From a mapping, a table of types and genes, or scanpy's ``rank_genes_groups`` as a table or as stored."""
    if isinstance(source, Mapping) and getattr(getattr(source.get("names"), "dtype", None), "names", None):
        source = _ranking_table(source)
    if isinstance(source, pd.DataFrame):
        source = _from_table(source)
    if not isinstance(source, Mapping):
        raise InputError(f"Markers must be a mapping of type to genes, or a table, not {type(source).__name__}.")
    lists = {str(name): _names(genes) for name, genes in source.items()}
    if not any(lists.values()):
        raise InputError("There are no marker genes. Give them by type, such as `{'T cell': ['CD3D', 'CD3E']}`.")
    joined: dict[str, list[str]] = {}
    for name, spelling in one_spelling(list(lists)).items():
        joined[spelling] = _names([*joined.get(spelling, ()), *lists[name]])
    return joined


def _names(genes: object) -> list[str]:
    cells = genes if isinstance(genes, Iterable) and not isinstance(genes, str) else [genes]
    names = (name.strip() for cell in cells if pd.notna(cell) for name in re.split("[,;]", str(cell)))
    return [name for name in dict.fromkeys(names) if name]


def _ranking_table(stored: Mapping[str, Any]) -> pd.DataFrame:
    fields = [field for field in ("names", "scores", "logfoldchanges") if field in stored]
    return pd.concat(
        pd.DataFrame({"group": group} | {field: stored[field][group] for field in fields})
        for group in stored["names"].dtype.names
    )


def _from_table(table: pd.DataFrame) -> dict[str, list[str]]:
    columns = {heading(name): column for name, column in reversed(list(table.reset_index(drop=True).items()))}
    if not {"type", "gene"} <= columns.keys():
        if table.shape[1] != 2 or table.iloc[:, 0].nunique() == table.iloc[:, 1].nunique():
            raise InputError(
                f"The table of markers has the columns {listing(table.columns, most=10)}. Name that of the types "
                "'cell_type' and that of the genes 'gene', with a row for each marker."
            )
        by_variety = sorted((column for _, column in table.reset_index(drop=True).items()), key=pd.Series.nunique)
        columns = dict(zip(("type", "gene"), by_variety, strict=True))
    rows = pd.DataFrame({role: columns[role] for role in _HEADINGS if role in columns}).dropna(subset="gene")
    if rows["type"].isna().any():
        raise InputError(f"The markers {listing(rows.loc[rows['type'].isna(), 'gene'])} have no cell type. Fill it in.")
    lists = {}
    for name, own in rows.groupby("type", sort=False, observed=True):
        best = own.sort_values("score", ascending=False, kind="stable") if "score" in own else own
        if "fold" in own:
            best = best[best["fold"] > 0].head(_N_BEST).nlargest(_N_SPECIFIC, "fold")
        lists[str(name)] = (best.head(_N_SPECIFIC) if "score" in own else best)["gene"].tolist()
    return lists
