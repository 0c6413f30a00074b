"""Translate Ensembl ids, Entrez ids and old symbols to current symbols, for tables that name genes differently."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from .._adata.genes import Naming, once_per_pair, overlap
from .._utils.messages import warn
from .._utils.types import Bools
from ..io._r import read_r
from ._downloads import DownloadError, Source

#: The catalogue's files behind the translation, by species.
GENE_FILES = {"human": ("human_genes", "human_aliases"), "mouse": ("mouse_genes",)}
# Names match if the smaller table has this fraction of its names in the other.
_LEAST_OVERLAP = 0.1
# Numbers are Entrez ids if this fraction of them is known.
_LEAST_KNOWN = 0.25


def translate(ours: list[Naming], theirs: list[Naming]) -> tuple[list[Naming], list[Naming]]:
    """Further namings of two tables, by current symbols, where those may match more genes.

    Only ids against names of another kind cause a download. Between two tables of symbols, old ones are updated if
    the table of aliases is at hand.
    """
    one, other = max(product(ours, theirs), key=lambda pair: overlap(*pair))
    n_shared, n_possible = overlap(one, other), min(len(one.key_set), len(other.key_set))
    if n_shared >= _LEAST_OVERLAP * n_possible and one.kind == other.kind:
        are_human_symbols = one.kind == "symbol" and one.species == other.species == "human"
        if are_human_symbols and n_shared < n_possible and Source.named("human_aliases").is_at_hand():
            return _current(one, other)
        return [], []
    by_kind = [{naming.kind: naming for naming in reversed(side) if naming.kind} for side in (ours, theirs)]
    if (by_kind[0].keys() & by_kind[1].keys()) - {"symbol"} or not all(by_kind):
        return [], []
    one, other = (side[min(side, key=["Ensembl", "Entrez", "symbol"].index)] for side in by_kind)
    if one.kind == other.kind:
        return [], []
    try:
        symbols = _symbols(one, other), _symbols(other, one)
    except DownloadError as error:
        ids = "Ensembl" if "Ensembl" in (one.kind, other.kind) else "Entrez"
        cause = f"One side has {ids} ids and the other has not, so a table of genes is needed to match them. "
        if n_shared < _LEAST_OVERLAP * n_possible:
            raise DownloadError(cause, error) from error
        warn(cause, error, " Without it, only the names that are equal were matched.")
        return [], []
    if "symbol" in (one.kind, other.kind) and symbols[0].species == symbols[1].species == "human":
        try:
            return _current(*symbols)
        except DownloadError as error:
            warn("Old gene symbols were not matched to their current ones. ", error)
    return [symbols[0]], [symbols[1]]


def _symbols(naming: Naming, other: Naming) -> Naming:
    """Symbols for ids. An Entrez id does not tell its species, so that is the other table's."""
    if naming.kind == "symbol":
        return naming
    table = _table_in_memory(f"{naming.species or other.species}_genes")
    symbols = table.reindex(naming.keys)
    if naming.kind == "Entrez" and symbols.notna().mean() < _LEAST_KNOWN:
        return naming
    names = symbols.where(symbols.notna(), naming.names).tolist()
    return Naming(f"{naming.source} ({naming.kind} ids as symbols)", names, species=naming.species or other.species)


@once_per_pair
def _current(one: Naming, other: Naming) -> tuple[list[Naming], list[Naming]]:
    """Both with current symbols. Names that were equal stay equal."""
    aliases = _table_in_memory("human_aliases")
    ours, theirs = (_unambiguous(naming.key_set, aliases) for naming in (one, other))
    for key in one.key_set & other.key_set:
        if ours.get(key) != theirs.get(key):
            ours[key] = theirs[key] = key

    def renamed(naming: Naming, new: dict[str, str]) -> list[Naming]:
        names = [new.get(key, name) for key, name in zip(naming.keys, naming.names, strict=True)]
        return [Naming(naming.source if naming.source.endswith("symbols)") else f"{naming.source} (updated)", names)]

    return renamed(one, ours), renamed(other, theirs)


def _unambiguous(symbols: set[str], aliases: pd.Series) -> dict[str, str]:
    """The current symbol of each old one that can mean only one gene which the table has under no other name.

    SEPT2 has been a name of both SEPTIN2 and SEPTIN6; beside SEPT6 or SEPTIN6 it is the first.
    """
    possible = aliases.iloc[_are_among(aliases.index, symbols)]
    possible = possible.iloc[~_are_among(possible, symbols)]
    is_sure = ~possible.index.duplicated(keep=False)
    possible = possible[is_sure | ~possible.isin(possible[is_sure])]
    possible = possible[~possible.index.duplicated(keep=False)]
    claims = Counter(possible)
    return {str(old): new for old, new in possible.items() if claims[new] == 1}


def _are_among(names: pd.Index | pd.Series, symbols: set[str]) -> Bools:
    """Several times faster than ``isin``, which builds a hash table of its own."""
    return np.fromiter(map(symbols.__contains__, names.tolist()), bool, len(names))


def _table_in_memory(file: str) -> pd.Series:
    source = Source.named(file)
    return _recent_table(file, source, source.path)


@lru_cache(maxsize=3)
def _recent_table(file: str, *_origin: object) -> pd.Series:
    return gene_table(file)


def gene_table(file: str) -> pd.Series:
    """Symbols by Ensembl and Entrez id; or current symbols by old one, in upper case, with a row for each meaning."""
    convert: Callable[[Path], pd.Series] = _read_aliases if file.endswith("aliases") else _read_ids
    read = partial(pd.read_csv, sep="\t", dtype=object, index_col=0, na_filter=False)
    # gzip's checksum shows a damaged cache.
    return Source.named(file).converted(
        f"{file}.tsv.gz",
        None,
        convert,
        lambda table, path: table.to_csv(path, sep="\t", header=["symbol"], index_label="name"),
        lambda path: read(path)["symbol"],
    )


def _read_ids(path: Path) -> pd.Series:
    (genes,) = read_r(path).values()
    genes = genes[genes["symbol"].fillna("") != ""]
    # Of the genes that share an Entrez id, it means the protein-coding one on a primary chromosome.
    genes = genes.iloc[
        (2 * (genes["chr"].str.len() > 2) + (genes["biotype"] != "protein_coding")).argsort(kind="stable")
    ]
    known = [genes.dropna(subset=column).drop_duplicates(column) for column in ("ensgene", "entrez")]
    ids = [*known[0]["ensgene"], *map(str, known[1]["entrez"])]
    return pd.Series([*known[0]["symbol"], *known[1]["symbol"]], ids, dtype=object)


def _read_aliases(path: Path) -> pd.Series:
    (table,) = read_r(path).values()
    pairs = table[["Symbol", "Approved.Symbol"]].dropna().map(str.upper).drop_duplicates()
    pairs = pairs[~pairs["Symbol"].isin(pairs["Approved.Symbol"])]
    return pd.Series(pairs["Approved.Symbol"].tolist(), pairs["Symbol"].tolist(), dtype=object)
