"""Single cells as users bring them: where their counts are, and how they are labelled."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.headings import plain_heading
from .._utils.matrix import as_array
from .._utils.messages import Function, InputError, Parameter, Phrase, listing, logger, require_choice, warn
from .._utils.storable import plain_name
from .._utils.types import Ints, Matrix
from ..reference import is_saved_reference
from .check import LARGEST_LOG, MAX_TYPES, are_equal

if TYPE_CHECKING:
    from anndata import AnnData

    from ..reference.tally import Tally

_PROBED_CELLS = 100
_PROBED_VALUES = 20_000
_NAMED_LIKE_COUNTS = re.compile("count|raw|umi", re.IGNORECASE)
_NO_LABEL = {"", "nan", "NaN", "<NA>"}
_NO_TYPE = {"na", "n/a", "#n/a", "nan", "<na>", "none", "null", "-"}
# What CELLxGENE, CellTypist, scANVI, Garnett and people call the cells that they could not type.
_UNTYPED = re.compile(
    r"un(known|assigned|label+ed|annotated|classified|defined|determined|identified)(cells?)?"
    r"|not(assigned|applicable|available|determined)|nolabel|(doub|multip)lets?|lowquality(cells?)?"
)


@dataclass(frozen=True, eq=False)
class Counts:
    """A cells x genes matrix on the linear scale, as it is held, with its genes and the name of its place."""

    matrix: Matrix
    var: pd.DataFrame
    place: str

    def tally(self, codes: Ints, n_groups: int, keep: Ints | None = None, *, judge_sizes: bool = True) -> Tally:
        """Sum the cells of each group, copying the cells ``keep``. Faults that only a full pass shows are refused."""
        from ..reference.tally import tally

        found = tally(self.matrix, codes, n_groups, np.empty(0, dtype=np.intp) if keep is None else keep)
        fractional = np.flatnonzero(found.totals != np.rint(found.totals))
        if 0 < len(fractional) < np.count_nonzero(found.totals) and _is_transformed(self.matrix, fractional):
            raise InputError(
                f"{len(fractional):,} cells of {self.place} look log-normalised, starting at row {fractional[0]:,}, "
                "while others hold counts. Were differently processed data sets joined? Give counts for all cells."
            )
        totals = found.totals[found.totals > 0]
        if judge_sizes and len(totals) > 10 and are_equal(totals):
            self.warn_of_normalising()
        return found

    def warn_of_normalising(self) -> None:
        """Say that the totals hold no sizes."""
        warn(
            f"The cells of {self.place} have about the same total, so the values are normalised and the sizes of cells "
            "are not in them: unless you give sizes, proportions of cells will equal those of RNA. Prefer raw counts."
        )


def require_cells(cells: object) -> None:
    """Refuse anything but an AnnData that has cells and genes."""
    from anndata import AnnData

    if not isinstance(cells, AnnData):
        raise InputError(
            f"Expected single cells as an AnnData, not {type(cells).__name__}. Open a file with "
            "`anndata.read_h5ad(path, backed='r')`."
        )
    if is_saved_reference(cells):
        raise InputError(
            "This is a saved reference, not single cells. Open it with ", Function("io.read_reference"), "."
        )
    if 0 in cells.shape:
        raise InputError(f"The single-cell data are empty: {cells.n_obs:,} cells x {cells.n_vars:,} genes.")


def find_counts(cells: AnnData, layer: str | None) -> Counts:
    """The place that ``layer`` names (``"X"`` and ``"raw"`` too), or else the one that holds counts."""
    places = dict(_places(cells))
    if not places:
        raise InputError("The single-cell data hold no values: no `X`, layer or `raw`.")
    if layer is not None:
        require_choice(layer, places, "layer")
    likely = [name for name in places if name == "X" or _NAMED_LIKE_COUNTS.search(name)] if layer is None else [layer]
    chosen = next((name for name in likely if _is_whole(places[name]())), None)
    if chosen is None:
        whole = [name for name in places if name not in likely and _is_whole(places[name]())]
        linear = (name for name in likely if not _is_transformed(places[name]()))
        chosen = whole[0] if layer is None and len(whole) == 1 else next(linear, None)
        if chosen is None:
            fix = (f"Whole numbers are in {listing(whole)}: choose with ", Parameter("layer", ...), ".")
            raise InputError(
                f"There are no counts in {listing(likely or places)}: the values look log-normalised, scaled or "
                f"missing, and only counts can be summed. ",
                fix if whole else "Add them as a layer.",
            )
    logger.info("Reading counts from %r.", chosen)
    var = cells.raw.var if chosen == "raw" and "raw" not in cells.layers else cells.var
    return Counts(places[chosen](), in_memory(var).copy(), repr(chosen))


def has_x(cells: AnnData) -> bool:
    """Whether there is an ``X``, without fetching that of a file."""
    return "X" in cells.file if cells.isbacked else cells.X is not None


def _places(cells: AnnData) -> Iterator[tuple[str, Any]]:
    """Each matrix, fetched at most once and only if asked for, since that copies it if ``cells`` is a view."""
    x = cache(lambda: cells.X)
    if ("X" in cells.file) if cells.isbacked else x() is not None:
        yield "X", x
    for name in cells.layers:
        if name is not None:
            yield name, cache(lambda name=name: cells.layers[name])
    if "raw" not in cells.layers and (raw := cells.raw) is not None:
        yield "raw", cache(lambda: raw.X)


def _is_whole(matrix: Matrix) -> bool:
    """Whether a glimpse shows only whole numbers. The full pass checks the rest."""
    if sparse.issparse(matrix) and matrix.format in ("csr", "csc"):
        values = matrix.data[:: max(1, matrix.nnz // _PROBED_VALUES)]
    elif hasattr(matrix, "group"):
        values = matrix.group["data"][:_PROBED_VALUES]
    else:
        values = _probe(matrix, np.arange(min(10, matrix.shape[0])))
    return values.dtype.kind in "iufb" and bool(((values >= 0) & (values == np.rint(values))).all())


def _is_transformed(matrix: Matrix, rows: Ints | None = None) -> bool:
    """Whether fractional values are anything but linear, as TPM and estimated or decontaminated counts are."""
    values = _probe(matrix, np.arange(matrix.shape[0]) if rows is None else rows)
    if values.dtype.kind not in "iufb" or not (values >= 0).all():
        return True
    totals = values.sum(axis=1, dtype=np.float64)
    return bool(values.max() < LARGEST_LOG and not (len(values) > 2 and are_equal(totals)))


def _probe(matrix: Matrix, rows: Ints) -> Any:
    """The first few of these rows as an array: of a file that is stored by gene, only some genes."""
    if hasattr(matrix, "group") and matrix.format == "csc":
        matrix = matrix[:, :2000]
    block = (matrix.tocsr() if getattr(matrix, "format", "") == "coo" else matrix)[rows[:_PROBED_CELLS]]
    return as_array(block)


def in_memory(table: Any) -> pd.DataFrame:
    """``obs`` or ``var`` as a DataFrame, also of a lazily read object."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def read_column(cells: AnnData, column: str) -> pd.Series:
    """A column of ``obs``, in any letter case or spacing if only one fits."""
    alike = [name for name in cells.obs.columns if plain_name(str(name)) == plain_name(str(column))]
    if len(alike) == 1:
        column = alike[0]
    elif not alike and column in cells.var.columns:
        raise InputError(
            f"{column!r} is in `var`, so the cells are transposed. Turn them back", Phrase(" (in Python: `.T`)"), "."
        )
    require_choice(column, cells.obs.columns, "`obs` column")
    return (cells.obs if isinstance(cells.obs, pd.DataFrame) else cells.obs[[column]].to_memory())[column]


def read_labels(cells: AnnData, column: str) -> pd.Categorical:
    """A column as text labels, in its own order of categories. Blank labels are missing; unused ones are left out."""
    given = pd.Categorical(read_column(cells, column))
    used = np.bincount(given.codes.astype(np.intp) + 1, minlength=len(given.categories) + 1)[1:] > 0
    names = [as_label(name) if is_used else None for name, is_used in zip(given.categories, used, strict=True)]
    codes, labels = pd.factorize(np.array([*names, None], dtype=object))
    if not len(labels):
        raise InputError(f"The column {column!r} is empty: no cell has a label in it.")
    return pd.Categorical.from_codes(codes[given.codes], pd.Index(labels), validate=False)


def as_label(value: object) -> str | None:
    """A gap in a column of numbers makes them floats, but donor 1 is still '1'."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return None if text in _NO_LABEL else text


def one_spelling(names: list[str]) -> dict[str, str]:
    """Each name's first spelling among those that differ only in case, spaces, dots or underscores."""
    first: dict[str, str] = {}
    spelling = {name: first.setdefault(plain_name(name) if len(name) > 1 else name, name) for name in names}
    if joined := [f"{name} = {other}" for name, other in spelling.items() if name != other]:
        warn(f"Labels that differ only in case or spacing were joined: {listing(joined)}. Rename them if they differ.")
    return spelling


def read_types(cells: AnnData, column: str) -> pd.Categorical:
    """Each cell's type, with a warning if some have none."""
    types = read_labels(cells, column)
    if read_column(cells, column).dtype.kind in "iu" and len(types.categories) <= MAX_TYPES:
        warn(f"The types in {column!r} are bare integers. If they are the codes of an R factor, export it as text.")
    names = types.categories[np.argsort(-np.bincount(types.codes[types.codes >= 0]), kind="stable")].tolist()
    missing = [name for name in names if name.lower() in _NO_TYPE]
    if len(names) < len(types):  # a table with a row for each type may well have a profile of unknown content
        missing += [name for name in names if _UNTYPED.fullmatch(plain_heading(name))]
    if len(missing) == len(names):
        raise InputError(f"No cell has a type in {column!r}: it holds only {listing(missing)}. Is it the right column?")
    spelling = one_spelling([name for name in names if name not in missing]) if len(names) <= 2 * MAX_TYPES else {}
    if spelling and (missing or len(set(spelling.values())) < len(spelling)):
        codes, labels = pd.factorize(np.array([*map(spelling.get, types.categories), None], dtype=object))
        types = pd.Categorical.from_codes(codes[types.codes], pd.Index(labels))
    if len(types.categories) > MAX_TYPES:
        raise InputError(
            f"The column {column!r} has {len(types.categories):,} different values ({listing(types.categories, 3)}); "
            f"the limit is {MAX_TYPES} cell types. Is it the right column?"
        )
    if n_unlabelled := np.count_nonzero(types.codes < 0):
        warn(
            f"{n_unlabelled:,} of {len(types):,} cells have no label{f' or {listing(missing)}' if missing else ''} in "
            f"{column!r} and are left out, so whatever they are is not represented. Give them a label to keep them."
        )
    return types


def read_origin(cells: AnnData, column: str | None, unknown: str) -> pd.Categorical:
    """Each cell's donor or condition; ``unknown`` where none is given."""
    if column is None:
        return pd.Categorical.from_codes(np.zeros(cells.n_obs, dtype=np.int8), pd.Index([unknown]))
    labels = read_labels(cells, column)
    if n_missing := np.count_nonzero(labels.codes < 0):
        warn(f"{n_missing:,} of {len(labels):,} cells have no label in {column!r}; they count together as {unknown!r}.")
        labels = labels.set_categories(list(dict.fromkeys([*labels.categories, unknown]))).fillna(unknown)
    return labels


def group_cells(labels: dict[str, pd.Categorical]) -> tuple[Ints, pd.DataFrame]:
    """Each cell's group (-1 if a label is missing), and the labels of the groups that have cells, in sorted order."""
    shape = [len(column.categories) for column in labels.values()]
    labelled = np.all([column.codes >= 0 for column in labels.values()], axis=0)
    places, present = pd.factorize(np.ravel_multi_index([c.codes[labelled] for c in labels.values()], shape), sort=True)
    codes = np.full(len(labelled), -1, dtype=np.intp)
    codes[labelled] = places
    groups = {
        name: pd.Categorical.from_codes(group_codes, dtype=column.dtype).remove_unused_categories()
        for (name, column), group_codes in zip(labels.items(), np.unravel_index(present, shape), strict=True)
    }
    return codes, pd.DataFrame(groups)


def type_colors(cells: AnnData, column: str) -> dict[str, str]:
    """The colours that scanpy gave to a column's categories."""
    colors, labels = cells.uns.get(f"{column}_colors", ()), read_column(cells, column)
    if not isinstance(labels.dtype, pd.CategoricalDtype) or len(colors) != len(labels.cat.categories):
        return {}
    names = map(as_label, labels.cat.categories)
    return {name: str(color) for name, color in zip(names, colors, strict=True) if name and isinstance(color, str)}
