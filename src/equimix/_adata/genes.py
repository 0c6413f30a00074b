"""Match the genes of two tables across symbols, Ensembl ids and annotation columns."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from itertools import product, repeat
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from .._utils.matrix import evenly_spaced
from .._utils.messages import InputError, Phrase, listing, logger
from .._utils.modality import assay_of
from .._utils.types import Floats, Ints, Modality

_ENSEMBL = re.compile(r"(ENS[A-Z]*G\d{11})(?:\.\d+)?(?:_PAR_Y)?", re.IGNORECASE)
_GENE_LIKE = re.compile(r"ENS[A-Z]*[GT]\d{11}|cg\d{8}$|\d+_(?:[a-z]_)?at$|(?:RP[LS]\d+|ACTB|GAPDH|B2M)$", re.IGNORECASE)
_PROBE = re.compile(
    r"cg\d{8}(?:_[TB][CO]\d{2,3})?|ch\.\w+\.\d+[FR]\w*|(?:chr\w{1,2}[:_.]|\w{1,2}:)\d{3,}(?:[-_.:]\d+)?(?:[:_][+-])?",
    re.IGNORECASE,
)
# A place in the genome, however a program spells it: chr1:10469, 1:10469, chr1.10469.10469 or chr1:1000-2000.
_SITE = re.compile(r"(?:chr(\w{1,2})[:_.]|(\w{1,2}):)(\d{3,})(?:[-_.:](\d+))?", re.IGNORECASE)
# EPIC v2 adds the strand, the probe's design and its replicate number to the site's name.
_PROBE_SUFFIX = re.compile(r"_[TB][CO]\d{2,3}$", re.IGNORECASE)
_SYMBOL = re.compile(r"(?!ENS[A-Z]*\d{11}|cg\d{8})\d*[A-Za-z][A-Za-z\d.-]*")
_ENSEMBL_SPECIES = {"ENSG": "human", "ENSMUSG": "mouse"}
_MADE_UNIQUE = re.compile(r"(.+)-\d$")
_LEAST_INFORMATIVE = 5
# Longer lists of names, as of probes, are not kept between calls.
_MOST_REMEMBERED = 100_000
_SIDES = ("the bulk", "the reference")

Value = TypeVar("Value")
#: Gives further namings of two tables, from tables of genes that this layer does not fetch.
Translate: TypeAlias = "Callable[[list[Naming], list[Naming]], tuple[list[Naming], list[Naming]]]"


@dataclass(frozen=True, eq=False)
class GeneMatch:
    """How the genes of a bulk and a reference correspond.

    Columns with the same name share a code and are to be summed; codes are ``None`` where no name repeats. Summed gene
    ``bulk_genes[i]`` is summed gene ``reference_genes[i]``, in the order of their names.
    """

    bulk_codes: Ints | None
    reference_codes: Ints | None
    bulk_genes: Ints
    reference_genes: Ints
    #: For each column of the bulk as given, its place among the shared genes, or -1.
    shared_position: Ints
    matched_on: str
    #: Every way in which the bulk names its genes, and the reference.
    namings: tuple[list[Naming], list[Naming]]

    def to_bulk_columns(self, values: Floats) -> Floats:
        """Spread shared genes x anything over the bulk's own columns, with NaN where a gene is not shared."""
        spread = values.take(self.shared_position, axis=0).astype(np.float64, copy=False)
        spread[self.shared_position < 0] = np.nan
        return spread


def look_like_genes(names: pd.Index) -> bool:
    """Whether several of the names are unmistakably those of genes or probes."""
    hits = (name for name in names[:100_000].tolist() if _GENE_LIKE.match(str(name)))
    return all(next(hits, None) for _ in range(3))


def are_probes(names: pd.Index) -> bool:
    """Whether most names are those of CpG probes, or of places in the genome."""
    some = names[:: max(1, len(names) // 200)].astype(str)
    return 2 * sum(bool(_PROBE.fullmatch(name)) for name in some) > len(some)


def match_genes(
    bulk_var: pd.DataFrame,
    reference_var: pd.DataFrame,
    *,
    samples: Sequence[str] = (),
    cell_types: Sequence[str] = (),
    sides: tuple[str, str] = _SIDES,
    translate: Translate | None = None,
) -> GeneMatch:
    """Match on the pair of namings, index or column, that shares most genes.

    The names along the other axes, ``samples`` and ``cell_types``, serve to recognise a transposed table. Messages
    call the two tables by ``sides``.
    """
    bulk_namings, reference_namings = list(namings_of(bulk_var)), list(namings_of(reference_var))
    bulk, reference = max(product(bulk_namings, reference_namings), key=lambda pair: overlap(*pair))
    n_shared = overlap(bulk, reference)
    _refuse_transposed(samples, reference_namings, n_shared, "bulk")
    _refuse_transposed(cell_types, bulk_namings, n_shared, "reference")
    if translate is not None:
        bulk_namings, bulk, reference = _translated(bulk_namings, reference_namings, translate, sides[1])
        n_shared = overlap(bulk, reference)
    if n_shared == 0:
        raise InputError(
            f"None of {sides[0]}'s {len(bulk_var):,} genes is among {sides[1]}'s {len(reference_var):,}. "
            + naming_advice(bulk_var, reference_var, sides)
        )
    located = _line_up(bulk, reference)
    for side, (_, genes, places) in zip(sides, located, strict=True):
        if n_repeats := np.count_nonzero(places >= 0) - len(genes):
            logger.warning("%d columns of %s repeat another's gene name and were combined with it.", n_repeats, side)
    (bulk_codes, bulk_genes, position), (reference_codes, reference_genes, reference_position) = deepcopy(located)
    spelled = [_some_names(bulk, position), _some_names(reference, reference_position)]
    _refuse_other_species(spelled, len(bulk_genes), sides)
    matched_on = f"{sides[0]}'s {bulk.source} and {sides[1]}'s {reference.source}"
    logger.info("Matched %d genes on %s.", n_shared, matched_on)
    namings = bulk_namings, reference_namings
    return GeneMatch(bulk_codes, reference_codes, bulk_genes, reference_genes, position, matched_on, namings)


def _translated(
    ours: list[Naming], theirs: list[Naming], translate: Translate, side: str
) -> tuple[list[Naming], Naming, Naming]:
    """All our namings, and the best pair. A translation must match more than the names as they are."""
    plain = max(product(ours, theirs), key=lambda pair: overlap(*pair))
    more, their_more = translate(ours, theirs)
    best = max([plain, *product(more, their_more)], key=lambda pair: overlap(*pair))
    if best is not plain:
        counts = overlap(*best), side, len(best[1].key_set), overlap(*plain)
        level = logging.WARNING if overlap(*best) > 2 * overlap(*plain) else logging.INFO
        logger.log(level, "With gene names translated, %d of %s's %d genes match; as they were given, %d.", *counts)
    return [*ours, *more], *best


def locate_genes(genes: pd.DataFrame | list[Naming], names: Sequence[str], translate: Translate | None = None) -> Ints:
    """Each name's first column in a ``var`` or its namings, or -1: in any case, under the naming that knows most."""
    listed, namings = _listed(tuple(names)), genes if isinstance(genes, list) else list(namings_of(genes))
    if translate is not None:
        namings, _, listed = _translated(namings, [listed], translate, "the marker list")
    return _first_columns(max(namings, key=lambda naming: _n_known(naming, listed)), listed).copy()


def naming_advice(bulk_var: pd.DataFrame, reference_var: pd.DataFrame, sides: tuple[str, str] = _SIDES) -> str:
    """The likely cause of a poor overlap."""
    ids = [_ENSEMBL.search(" ".join(map(str, var.index[:100]))) for var in (bulk_var, reference_var)]
    species = {found.group(1)[:-11].upper() for found in ids if found}
    if len(species) == 2:
        cause = (
            f"These Ensembl ids are of different species: use a reference of {sides[0]}'s species, or map orthologues."
        )
    elif any(ids) and not all(ids):
        cause = "One side has Ensembl ids and the other has not: add the other naming as a column of either `var`."
    else:
        cause = "Check that both name their genes alike, are of one species, and were not cut to different genes."
    examples = f"{sides[0]} has {listing(bulk_var.index[:3])} and {sides[1]} {listing(reference_var.index[:3])}"
    return f"{_sentence(examples)}. {cause}"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def uninformed_types(profiles: Floats, kept: Ints, modality: Modality) -> dict[int, tuple[int, int]]:
    """The types (rows of ``profiles``) left with too few of the genes that set them apart: how many, and out of."""
    n_types, assay = len(profiles), assay_of(modality)
    profiles = assay.normalize(profiles)
    others = (profiles.sum(axis=0) - profiles) / max(1, n_types - 1)
    informative = assay.distinguishes(profiles, others)
    total, left = informative.sum(axis=1), informative[:, kept].sum(axis=1)
    short = np.flatnonzero(left < np.minimum(_LEAST_INFORMATIVE, total / 4))
    return {int(row): (int(left[row]), int(total[row])) for row in short}


class Naming:
    """One way to name every gene of a table. Keys ignore case; a gene without a name has the key ``""``."""

    def __init__(self, source: str, names: list[str], species: str | None = None) -> None:
        self.source, self.names, self._species = source, names, species
        self.keys = list(map(str.upper, names))
        self.key_set = set(self.keys)
        # As in the fly, where dl and Dl are two genes.
        if len(self.key_set) < len(names) and len(self.key_set) < len(distinct := set(names)):
            spellings = Counter(name.upper() for name in distinct)
            self.keys = [key if spellings[key] == 1 else name for key, name in zip(self.keys, names, strict=True)]
            self.key_set = set(self.keys)
        self.key_set.discard("")
        self.is_positional = all(name == str(place) for place, name in enumerate(names))
        #: See :func:`once_per_pair`.
        self.with_others: WeakKeyDictionary[Naming, dict[object, Any]] = WeakKeyDictionary()

    @cached_property
    def columns(self) -> dict[str, int]:
        """The first column with each key."""
        return dict(zip(reversed(self.keys), range(len(self.keys) - 1, -1, -1), strict=True))

    @cached_property
    def _glimpse(self) -> list[str]:
        return [name for name in self.names[:: max(1, len(self.names) // 200)] if name]

    def _is_mostly(self, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(name)) for name in self._glimpse) > len(self._glimpse)

    @cached_property
    def kind(self) -> str | None:
        """What most names are: ``"Ensembl"`` gene ids of human or mouse, ``"Entrez"`` ids, or each a ``"symbol"``."""
        if self._is_mostly(lambda name: name[:-11].upper() in _ENSEMBL_SPECIES):
            return "Ensembl"
        if self._is_mostly(str.isdecimal):  # unless they fill their range, as row numbers do
            return "Entrez" if max(map(int, filter(str.isdecimal, self._glimpse))) > 3 * len(self.names) else None
        return "symbol" if self._is_mostly(_SYMBOL.fullmatch) else None

    @cached_property
    def species(self) -> str | None:
        """Human or mouse, by the prefix of Ensembl ids or the letter case of symbols."""
        if self._species is not None or self.kind not in ("Ensembl", "symbol"):
            return self._species
        is_mouse = self._is_mostly(lambda name: name.upper().startswith("ENSMUSG") or _is_capitalised(name))
        return "mouse" if is_mouse else "human"


def once_per_pair(function: Callable[[Naming, Naming], Value]) -> Callable[[Naming, Naming], Value]:
    """Keep the answer for as long as both namings live. Callers must not change it."""

    @wraps(function)
    def remembering(one: Naming, other: Naming) -> Value:
        answers: dict[object, Value] = one.with_others.setdefault(other, {})
        if function not in answers:
            answers[function] = function(one, other)
        return answers[function]

    return remembering


@lru_cache(maxsize=8)
def _listed(names: tuple[str, ...]) -> Naming:
    return Naming("names", [_ENSEMBL.sub(itemgetter(1), name.strip()) for name in names])


@once_per_pair
def _n_known(naming: Naming, listed: Naming) -> int:
    return len(naming.key_set.intersection(map(str.upper, listed.names)))


@once_per_pair
def _first_columns(naming: Naming, listed: Naming) -> Ints:
    columns = naming.columns if _n_known(naming, listed) or naming.key_set.intersection(listed.names) else {}
    return np.array([columns.get(name, columns.get(name.upper(), -1)) for name in listed.names], np.intp)


def _is_capitalised(name: str) -> bool:
    return name[0].isupper() and name[1:].islower()


def namings_of(var: pd.DataFrame) -> Iterator[Naming]:
    """Every way in which a table names its genes, by its index or by a column."""
    columns = {"index": var.index} | {
        f"column {name!r}": values
        for name, values in var.items()
        if (values.dtype.kind in "OUT" or (values.dtype.kind in "iu" and re.search("id$|entrez", str(name).lower())))
        and values.nunique() > values.count() / 4
    }
    for source, values in columns.items():
        given = np.array(values, dtype=object)
        given[np.asarray(values.isna())] = ""
        texts = tuple(given.tolist() if pd.api.types.infer_dtype(given) == "string" else map(str, given))
        yield from (_recent_spellings if len(texts) <= _MOST_REMEMBERED else _spellings)(source, texts)


@lru_cache(maxsize=8)
def _recent_spellings(source: str, texts: tuple[str, ...]) -> Iterable[Naming]:
    """Samples that are fitted one at a time bring the same names again and again."""
    return tuple(_spellings(source, texts))


def _spellings(source: str, texts: tuple[str, ...]) -> Iterable[Naming]:
    names = list(map(str.strip, texts))
    glimpse = names[:: max(1, len(names) // 200)]
    if any(_ENSEMBL.search(name) for name in glimpse):
        found = [_ENSEMBL.search(name) for name in names]
        yield Naming(source, [hit.group(1) if hit else name for hit, name in zip(found, names, strict=True)])
        if any(_ENSEMBL.search(name) and not _ENSEMBL.fullmatch(name) for name in glimpse):
            yield Naming(source, [_ENSEMBL.sub("", name).strip(" |_-:;,.()") for name in names])
    elif any(_PROBE_SUFFIX.search(name) for name in glimpse):
        yield Naming(source, [_PROBE_SUFFIX.sub("", name) for name in names])
    elif 2 * sum(bool(_SITE.fullmatch(name)) for name in glimpse) > len(glimpse):
        yield Naming(source, [_site(name) for name in names])
    else:
        yield Naming(source, names)
        if all("|" in name for name in glimpse):
            yield Naming(source, [name.partition("|")[0] for name in names])
            yield Naming(source, [name.rpartition("|")[2] for name in names])


def _site(name: str) -> str:
    if not (found := _SITE.fullmatch(name)):
        return name
    start, end = found[3], found[4]
    return f"chr{found[1] or found[2]}:{start}" + (f"-{end}" if end not in (None, start) else "")


@once_per_pair
def overlap(one: Naming, other: Naming) -> float:
    """Shared names. Row numbers are no names: they match only each other, at equal length, and as a last resort."""
    if one.is_positional or other.is_positional:
        return 0.5 if one.keys == other.keys else 0
    return len(one.key_set & other.key_set)


def _refuse_transposed(names: Sequence[str], genes: list[Naming], n_shared: float, side: str) -> None:
    if len(names) <= n_shared:
        return
    across = max(overlap(*pair) for pair in product(namings_of(pd.DataFrame(index=pd.Index(names))), genes))
    if across > max(1, n_shared):
        raise InputError(
            f"The {side} looks transposed: {across:,} of its row names are genes of the other table, but only "
            f"{int(n_shared):,} of its column names. Transpose it",
            Phrase(" (in Python: `.T`)"),
            ".",
        )


def _some_names(naming: Naming, position: Ints) -> list[str]:
    columns = np.flatnonzero(position >= 0)
    return [naming.names[column] for column in columns[evenly_spaced(len(columns), 500)].tolist()]


def _refuse_other_species(spelled: list[list[str]], n_shared: int, sides: tuple[str, str]) -> None:
    """Human symbols are upper case and rodent ones capitalised, so ignoring case would mix species unnoticed."""
    upper = [sum(map(str.isupper, names)) > len(names) / 2 for names in spelled]
    capitalised = [
        not is_upper and sum(map(_is_capitalised, names)) > len(names) / 2
        for names, is_upper in zip(spelled, upper, strict=True)
    ]
    if (upper[0] and capitalised[1]) or (upper[1] and capitalised[0]):
        raise InputError(
            f"{_sentence(sides[0])} and {sides[1]} look like different species: {n_shared:,} symbols agree only in "
            f"another letter case, as human and mouse or rat symbols do ({listing(sorted(spelled[0])[:3])} against "
            f"{listing(sorted(spelled[1])[:3])}). Use a reference of {sides[0]}'s species. If it is one, or you accept "
            "equal symbols as orthologues, put both in upper case",
            Phrase(" (in Python: `var_names.str.upper()`)"),
            ".",
        )


@once_per_pair
def _line_up(one: Naming, other: Naming) -> list[tuple[Ints | None, Ints, Ints]]:
    # Tables are often in the order of their names, and such a list sorts several times faster than a set.
    keys = sorted(dict.fromkeys(filter(other.key_set.__contains__, one.keys)))
    shared = dict(zip(keys, range(len(keys)), strict=True))
    return [_locate(one, shared), _locate(other, shared)]


def _locate(own: Naming, shared: dict[str, int]) -> tuple[Ints | None, Ints, Ints]:
    """Codes for summing duplicates, the shared genes after summing, and each column's place among those."""
    position = np.fromiter(map(shared.get, own.keys, repeat(-1)), np.intp, len(own.keys))
    for column in np.flatnonzero(position < 0).tolist():  # `var_names_make_unique` hides a repeated X as X-1
        key = own.keys[column]
        if key[-2:-1] == "-" and (hidden := _MADE_UNIQUE.match(key)) and hidden[1] in shared:
            position[column] = shared[hidden[1]]
    is_shared = position >= 0
    codes = pd.factorize(np.where(is_shared, position, len(shared) + np.arange(len(position))))[0]
    genes = np.empty(len(shared), dtype=np.intp)
    genes[position[is_shared]] = codes[is_shared]
    return codes if is_shared.sum() > len(shared) else None, genes, position
