"""Marker genes in the forms that users hold them, as one mapping."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._utils.headings import plain_heading
from .._utils.messages import InputError, listing
from .cells import one_spelling

Markers: TypeAlias = Mapping[str, str | Iterable[str]] | pd.DataFrame

#: What a column holds, by its plain heading. Of several columns for one role, the earlier pattern wins.
_HEADINGS = {
    "type": (
        r"cellnames?",  # beside it, CellMarker's cell type only says normal or cancer
        r"(lowhierarchy)?celltypes?(name|label)?s?",
        r"(cell)?(type|population|subset|subtype|state)s?|annotations?",
        r"(cell)?(group|cluster|label|class|ident|identity)(e?s)?|clusterid|cells?|(gene)?set(name)?|gsname|signature",
        r"lineages?|source|term|name",
    ),
    "gene": (
        r"(marker|official|approved|human|mouse)?(hugo|hgnc|mgi)?(gene)?symbols?(more1)?|hugo|hgnc|geneshortname",
        r"(marker|official)?genes?(list)?",
        r"(marker|official|external)?(gene|feature)names?",
        r"(cell|curated|positive)?markers?",
        r"names|features?|target",
        r"(marker)?geneids?|(ensembl|entrez)(gene)?(id)?s?|featureids?",
    ),
    "fold": (r"(avg|summary|mean)?log2?(fc|foldchanges?)", r"avgdiff|fold"),
    "score": (r"(marker)?scores?", r"(my|mean)?auc", r"t|z|stat|statistic"),
    "pvalue": (r"p(val|value)s?", r"p(val|value)?s?adj|adjpval|fdr|qval(ue)?"),
}
# A test ranks every gene. Of each group's best, those of the largest fold change are the specific ones.
_N_BEST, _N_SPECIFIC = 60, 25
# One word with a digit or in capitals, as most symbols and ids are and most names of cell types are not.
_SYMBOL = re.compile(r"[A-Za-z][A-Za-z-]*\d[A-Za-z\d.-]*|[A-Z][A-Z-]{2,}")


def roles(header: Iterable[object]) -> dict[str, int]:
    """The columns that hold each marker's ``"type"``, ``"gene"``, ``"fold"`` change, ``"score"`` and ``"pvalue"``."""
    plain = [plain_heading(name) for name in header]
    found = {
        role: [column for pattern in patterns for column, name in enumerate(plain) if re.fullmatch(pattern, name)]
        for role, patterns in _HEADINGS.items()
    }
    return {role: columns[0] for role, columns in found.items() if columns}


def symbol_fraction(cells: object) -> float:
    """How many of the names in these cells are spelled like genes."""
    names = _names(cells)
    return sum(bool(_SYMBOL.fullmatch(name)) for name in names) / max(1, len(names))


def has_a_column_for_each_type(table: pd.DataFrame) -> bool:
    """Whether every column is a list of genes. A column of types would repeat itself, or not be spelled like genes."""
    columns = [column.dropna() for _, column in table.head(200).items()]
    fractions = [symbol_fraction(column) for column in columns if len(column)]
    is_distinct = all(column.nunique() >= 0.8 * len(column) - 1 and column.name not in {*column} for column in columns)
    return len(fractions) > 1 and is_distinct and fractions[0] > 0 and bool(np.mean(fractions) > 0.5)


def marker_lists(source: Markers) -> dict[str, list[str]]:
    """From a mapping, a table of types and genes or with a column for each type, or scanpy's ``rank_genes_groups``."""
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
    names = (name.strip().strip("[]'") for cell in cells if pd.notna(cell) for name in re.split("[,;]", str(cell)))
    return [name for name in dict.fromkeys(names) if name]


def _ranking_table(stored: Mapping[str, Any]) -> pd.DataFrame:
    fields = [field for field in ("names", "scores", "logfoldchanges") if field in stored]
    return pd.concat(
        pd.DataFrame({"group": group} | {field: stored[field][group] for field in fields})
        for group in stored["names"].dtype.names
    )


def _from_table(table: pd.DataFrame) -> dict[str, list[str]]:
    table, found = table.reset_index(drop=True), roles(table.columns)
    if not {"type", "gene"} <= found.keys():
        if not found.keys() & {"type", "gene"} and has_a_column_for_each_type(table):
            # scanpy's `names` ranks every gene in every column.
            is_ranking = len(table) > _N_BEST and table.stack().nunique() == table.count().min()
            return _by_type((table.head(_N_SPECIFIC) if is_ranking else table).melt(var_name="type", value_name="gene"))
        variety = table.nunique().to_numpy()
        if len(variety) != 2 or variety[0] == variety[1]:
            raise InputError(
                f"The table of markers has the columns {listing(table.columns, most=10)}. Name that of the types "
                "'cell_type' and that of the genes 'gene', with a row for each marker."
            )
        found = {"type": int(variety.argmin()), "gene": int(variety.argmax())}
    rows = pd.DataFrame({role: table.iloc[:, column] for role, column in found.items()})
    return _by_type(
        rows.drop(
            columns=[role for role in found if role not in ("type", "gene") and rows[role].dtype.kind not in "fiu"]
        )
    )


def _by_type(rows: pd.DataFrame) -> dict[str, list[str]]:
    """From a row for each marker, with its statistics if a test found it."""
    if (is_untyped := rows["type"].isna() & rows["gene"].notna()).any():
        raise InputError(f"The markers {listing(rows.loc[is_untyped, 'gene'])} have no cell type. Fill it in.")
    return {
        str(name): _best(own.dropna(subset="gene"))["gene"].tolist()
        for name, own in rows.groupby("type", sort=False, observed=True)
    }


def _best(rows: pd.DataFrame) -> pd.DataFrame:
    """Programs list their tests in any order, so the statistics decide."""
    merit = next((role for role in ("score", "pvalue", "fold") if role in rows), None)
    if merit is None:
        return rows
    rows = rows.sort_values(merit, ascending=merit == "pvalue", kind="stable")
    if "fold" in rows:
        rows = rows[rows["fold"] > 0].head(_N_BEST).nlargest(_N_SPECIFIC, "fold")
    return rows.head(_N_SPECIFIC)
