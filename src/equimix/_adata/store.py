"""The one writer and reader of results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._utils.messages import Function, InputError, Parameter, listing, require_choice, warnings_so_far
from .._utils.modality import Assay, assay_of
from .._utils.storable import storable, storable_name, storable_table
from .._utils.types import Floats, Unit
from .._utils.version import __version__
from .check import require_anndata

if TYPE_CHECKING:
    from anndata import AnnData

#: Format 1 has the same layout, but also flagged every sample of which over 0.3 was unexplained.
FORMAT = 2
TRUTH_KEYS = ("truth", "truth_rna")
_BOUNDS = ("lower", "upper")
#: The columns that each function always writes, as ``f"{key}_{name}"``. A method may add to them.
_COLUMNS = {
    "iecp": {"obs": ("scale", "fit", "unexplained"), "var": ("ceg", "ceg_score")},
    "deconvolve": {"obs": ("fit", "unexplained", "flagged"), "var": ("misfit", "other")},
}
_HEADER = ("format", "version", "function", "unit", "cell_types", "colors", "params", "columns")


@dataclass(frozen=True, eq=False)
class Result:
    """A result as arrays in the order of ``obs``, ``var`` and ``cell_types``, under the types' true names."""

    function: str
    cell_types: list[str]
    proportions: Floats
    unit: Unit | None
    profiles: Floats | None = None
    bounds: tuple[Floats, Floats] | None = None
    obs: Mapping[str, Any] = field(default_factory=dict)
    var: Mapping[str, Any] = field(default_factory=dict)
    #: Colours by type, for the types that came with one.
    colors: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    #: Further entries of ``uns[key]``, such as ``history``.
    details: Mapping[str, Any] = field(default_factory=dict)
    #: Whether ``obs["unexplained"]`` is a proportion. In results of 0.1.0 it is the size of the residual.
    estimates_unknown: bool = True

    @property
    def assay(self) -> Assay:
        """What is particular to the modality that was fitted; expression if that is not known."""
        return assay_of(self.params.get("modality") or "expression")


def check_target(adata: AnnData, key: str, function: str, *, copy: bool) -> None:
    """Refuse, before any fitting, a place that a result of this function cannot take without loss."""
    require_anndata(adata)
    if not isinstance(key, str) or storable_name(key) != key or key.endswith(tuple(f"_{end}" for end in _BOUNDS)):
        raise InputError(
            Parameter("key_added"), f" must be plain text, without a slash or the ending _lower or _upper, not {key!r}."
        )
    if key in TRUTH_KEYS:
        raise InputError(f"The key {key!r} is for true proportions. Choose another ", Parameter("key_added"), ".")
    _refuse_occupied(adata, key, _COLUMNS[function])
    if adata.isbacked and adata.is_view and not copy:
        raise InputError("A slice of a backed AnnData cannot hold a result. Pass `copy=True`, or `adata.to_memory()`.")


def _places(key: str, columns: Mapping[str, Iterable[str]]) -> list[tuple[str, str]]:
    """The attribute and name of every field that a result with these columns takes."""
    tables = [("obsm", key), *(("obsm", f"{key}_{end}") for end in _BOUNDS), ("varm", key), ("uns", key)]
    return tables + [(axis, f"{key}_{name}") for axis, names in columns.items() for name in names]


def _own_columns(adata: AnnData, key: str) -> dict[str, list[str]] | None:
    """The names of the ``obs`` and ``var`` columns of the result under this key; ``None`` if there is no result."""
    entry: Any = adata.uns.get(key)
    if _is_result(entry) and "columns" in entry:
        return {axis: [str(name) for name in names] for axis, names in entry["columns"].items()}
    if _is_result(entry):  # 0.1.0 kept no list
        columns = {
            axis: [name for name in names if name != "other"] for axis, names in _COLUMNS[entry["function"]].items()
        }
        return columns | {"obs": columns["obs"] + ["pvalue"] * (entry.get("params", {}).get("method") == "nusvr")}
    if key in adata.uns or not {f"{key}_fit", f"{key}_unexplained"} <= {*adata.obs}:
        return None
    # `anndata.concat` drops `uns`, so only the columns show that there is a result.
    usual = _COLUMNS["deconvolve" if f"{key}_flagged" in adata.obs else "iecp"]
    return {
        "obs": [*usual["obs"], "pvalue", "size_factor", *(f"unexplained_{end}" for end in (*_BOUNDS, "rna"))],
        "var": [*usual["var"]],
    }


def _own_places(adata: AnnData, key: str) -> list[tuple[str, str]]:
    columns = _own_columns(adata, key)
    return [] if columns is None else _places(key, columns)


def _refuse_occupied(adata: AnnData, key: str, columns: Mapping[str, Iterable[str]]) -> None:
    own = _own_places(adata, key)
    taken = {attribute: getattr(adata, attribute) for attribute in ("obsm", "varm", "uns", "obs", "var")}
    occupied = [
        f"`{attribute}[{name!r}]`"
        for attribute, name in _places(key, columns)
        if name in taken[attribute] and (attribute, name) not in own
    ]
    if occupied:
        raise InputError(
            f"A result under the key {key!r} would replace other data: {', '.join(occupied)}. Choose another ",
            Parameter("key_added"),
            ", or delete those.",
        )


def write_result(adata: AnnData, key: str, result: Result, *, copy: bool = False) -> AnnData | None:
    """Replace every field of ``key``. Whatever can fail is done before the object is touched."""
    check_target(adata, key, result.function, copy=copy)
    columns = {"obs": list(result.obs), "var": list(result.var)}
    _refuse_occupied(adata, key, columns)
    if unstorable := [name for name in (*result.obs, *result.var) if storable_name(name) != name]:
        raise InputError(f"The method's fields {listing(unstorable)} cannot be stored. Name them without a slash.")
    if not np.isfinite(result.proportions).all():
        raise InputError("The method returned proportions that are NaN or infinite; nothing was stored.")
    tables = {key: result.proportions}
    if result.bounds is not None:
        tables |= {f"{key}_{end}": values for end, values in zip(_BOUNDS, result.bounds, strict=True)}
    obsm = {name: storable_table(values, adata.obs_names, result.cell_types) for name, values in tables.items()}
    varm = {} if result.profiles is None else {key: storable_table(result.profiles, adata.var_names, result.cell_types)}
    obs, var = _as_columns(key, result.obs, adata.n_obs), _as_columns(key, result.var, adata.n_vars)
    entry = storable(
        {
            **({"warnings": raised} if (raised := warnings_so_far()) else {}),
            **result.details,
            "format": FORMAT,
            "version": __version__,
            "function": result.function,
            "unit": result.unit,
            "cell_types": result.cell_types,
            "colors": [result.colors.get(name, "") for name in result.cell_types],
            "params": result.params,
            "columns": columns,
        }
    )

    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    earlier = _own_places(adata, key)
    adata.obsm[key] = obsm[key]  # first, because it detaches a view from its parent
    for attribute, name in earlier:
        if (attribute, name) != ("obsm", key) and name in getattr(adata, attribute):
            del getattr(adata, attribute)[name]
    adata.obsm.update(obsm)
    adata.varm.update(varm)
    for frame, added in ((adata.obs, obs), (adata.var, var)):
        for name, values in added.items():
            frame[name] = values
    adata.uns[key] = entry
    return adata if copy else None


def _as_columns(key: str, fields: Mapping[str, Any], length: int) -> dict[str, np.ndarray]:
    if misfits := [name for name, values in fields.items() if np.shape(values) not in ((), (length,))]:
        raise InputError(f"The method's fields {listing(misfits)} must have the length {length:,}; nothing was stored.")
    return {f"{key}_{name}": np.broadcast_to(values, length).copy() for name, values in fields.items()}


def result_keys(adata: AnnData) -> list[str]:
    """The results in an object. After ``anndata.concat``, which drops ``uns``, the default keys still count."""
    require_anndata(adata)
    return [key for key in adata.obsm if _is_result(adata.uns.get(key)) or key in ("iecp", "deconv")]


def resolve_key(adata: AnnData, key: str | None) -> str:
    """The key as given, or that of the only result."""
    keys = result_keys(adata)
    if key is not None:
        require_choice(key, [name for name in adata.obsm if isinstance(adata.obsm[name], pd.DataFrame)], "result")
        return key
    if not keys:
        raise InputError(
            "There is no result yet: run ",
            Function("tl.iecp"),
            " or ",
            Function("tl.deconvolve"),
            " first, or name one with ",
            Parameter("key", ...),
            ".",
        )
    if len(keys) > 1:
        raise InputError(
            f"There are several results ({listing(keys, most=20)}); choose one with ", Parameter("key", ...), "."
        )
    return keys[0]


def read_result(adata: AnnData, key: str | None = None) -> Result:
    """Read what :func:`write_result` wrote. Of a bare table in ``obsm``, such as the truth, only that is known."""
    key = resolve_key(adata, key)
    entry = adata.uns[key] if _is_result(adata.uns.get(key)) else {}
    if entry.get("format", FORMAT) > FORMAT:
        raise InputError(f"The result {key!r} was written by equimix {entry['version']}; upgrade equimix to read it.")
    columns = adata.obsm[key].columns
    true_names, colors = stored_labels(adata, key)
    has_bounds = all(f"{key}_{end}" in adata.obsm for end in _BOUNDS)

    def values(table: pd.DataFrame, index: pd.Index) -> Floats:
        return _aligned(table, index, columns, key).to_numpy(dtype=np.float64, copy=True)

    def owned(axis: str) -> dict[str, Any]:
        frame, names = getattr(adata, axis), (_own_columns(adata, key) or {}).get(axis, ())
        return {name: frame[f"{key}_{name}"].to_numpy(copy=True) for name in names if f"{key}_{name}" in frame}

    details = {name: value for name, value in entry.items() if name not in _HEADER}
    if list(true_names) != list(columns):  # the user has reordered or cut the table
        details.pop("error_correlation", None)
        places = pd.Index(list(true_names)).get_indexer(columns)
        for name in details.keys() & {"cell_size", "profile_totals", "comparison_error"}:
            details[name] = np.append(details[name], np.nan)[places]
    return Result(
        function=entry.get("function", ""),
        cell_types=[true_names.get(name, str(name)) for name in columns],
        proportions=values(adata.obsm[key], adata.obs_names),
        unit=entry.get("unit"),
        profiles=values(adata.varm[key], adata.var_names) if key in adata.varm else None,
        bounds=(
            values(adata.obsm[f"{key}_lower"], adata.obs_names),
            values(adata.obsm[f"{key}_upper"], adata.obs_names),
        )
        if has_bounds
        else None,
        obs=owned("obs"),
        var=owned("var"),
        colors=colors,
        params=dict(entry.get("params", {})),
        details=details,
        estimates_unknown=not entry or "columns" in entry,
    )


def stored_labels(adata: AnnData, key: str) -> tuple[dict[str, str], dict[str, str]]:
    """The true name of each column of ``obsm[key]``, and the types' colours. Both truths share ``uns["truth"]``."""
    entry = adata.uns.get("truth" if key in TRUTH_KEYS else key)
    entry = entry if isinstance(entry, Mapping) else {}
    names = [str(name) for name in entry.get("cell_types", ())]
    colors = {name: str(color) for name, color in zip(names, entry.get("colors", ()), strict=False) if color}
    return {storable_name(name): name for name in names}, colors


def _is_result(entry: object) -> bool:
    return isinstance(entry, Mapping) and {"format", "function", "cell_types"} <= entry.keys()


def _aligned(table: pd.DataFrame, index: pd.Index, columns: pd.Index, key: str) -> pd.DataFrame:
    """AnnData accepts a reordered or renamed table and then slices it by position, so go by the labels."""
    same_rows = table.index.equals(index)
    if not (same_rows or (table.index.is_unique and index.isin(table.index).all())) or not columns.isin(table).all():
        raise InputError(f"The fields of {key!r} no longer have the same labels as the object. Run the function again.")
    return (table if same_rows else table.loc[index])[columns]
