"""The one writer and reader of results, and the names and values that survive h5ad and zarr."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._utils.messages import InputError, listing, require_choice
from .._utils.types import Floats, Unit
from .._utils.version import __version__
from .check import require_anndata

if TYPE_CHECKING:
    from anndata import AnnData

FORMAT = 1
TRUTH_KEYS = ("truth", "truth_rna")
_BOUNDS = ("lower", "upper")
# Every column that a result may own, as `f"{key}_{name}"`; a rerun removes them all.
_OBS_NAMES = ("scale", "fit", "unexplained", "flagged", "pvalue")
_VAR_NAMES = ("ceg", "ceg_score", "misfit")
_HEADER = ("format", "version", "function", "unit", "cell_types", "colors", "params")
_RESERVED = ("", ".", "..", "_index", "zarr.json", ".zarray", ".zattrs", ".zgroup")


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


def check_target(adata: AnnData, key: str, *, copy: bool) -> None:
    """Refuse, before any fitting, a place that a result cannot take without loss."""
    require_anndata(adata)
    if not isinstance(key, str) or storable_name(key) != key or key.endswith(tuple(f"_{end}" for end in _BOUNDS)):
        raise InputError(
            f"`key_added` must be plain text, without a slash or the ending _lower or _upper, not {key!r}."
        )
    foreign_uns = key in adata.uns and not _is_result(adata.uns[key])
    foreign_obsm = key in adata.obsm and not isinstance(adata.obsm[key], pd.DataFrame)
    if key in TRUTH_KEYS or foreign_uns or foreign_obsm:
        raise InputError(f"The key {key!r} is for other data than a result, which would be lost. Choose a `key_added`.")
    if adata.isbacked and adata.is_view and not copy:
        raise InputError("A slice of a backed AnnData cannot hold a result. Pass `copy=True`, or `adata.to_memory()`.")


def write_result(adata: AnnData, key: str, result: Result, *, copy: bool = False) -> AnnData | None:
    """Replace every field of ``key``. Whatever can fail is done before the object is touched."""
    check_target(adata, key, copy=copy)
    if not np.isfinite(result.proportions).all():
        raise InputError("The method returned proportions that are NaN or infinite; nothing was stored.")
    if unknown := {*result.obs} - {*_OBS_NAMES} | {*result.var} - {*_VAR_NAMES}:
        raise KeyError(f"A rerun would not remove {listing(unknown)}: list it in _store.py.")
    tables = {key: result.proportions}
    if result.bounds is not None:
        tables |= {f"{key}_{end}": values for end, values in zip(_BOUNDS, result.bounds, strict=True)}
    obsm = {name: storable_table(values, adata.obs_names, result.cell_types) for name, values in tables.items()}
    varm = {} if result.profiles is None else {key: storable_table(result.profiles, adata.var_names, result.cell_types)}
    obs = pd.DataFrame({f"{key}_{name}": np.asarray(values) for name, values in result.obs.items()}, adata.obs_names)
    var = pd.DataFrame({f"{key}_{name}": np.asarray(values) for name, values in result.var.items()}, adata.var_names)
    entry = storable(
        {
            **result.details,
            "format": FORMAT,
            "version": __version__,
            "function": result.function,
            "unit": result.unit,
            "cell_types": result.cell_types,
            "colors": [result.colors.get(name, "") for name in result.cell_types],
            "params": result.params,
        }
    )

    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    is_rerun = key in adata.obsm
    adata.obsm[key] = obsm[key]  # first, because it detaches a view from its parent
    if is_rerun:
        for end in _BOUNDS:
            adata.obsm.pop(f"{key}_{end}", None)
        adata.varm.pop(key, None)
        for frame, names in ((adata.obs, _OBS_NAMES), (adata.var, _VAR_NAMES)):
            for column in frame.columns.intersection([f"{key}_{name}" for name in names]):
                del frame[column]
    adata.obsm.update(obsm)
    adata.varm.update(varm)
    for frame, columns in ((adata.obs, obs), (adata.var, var)):
        for name, values in columns.items():
            frame[name] = values.to_numpy(copy=True)
    adata.uns[key] = entry
    return adata if copy else None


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
        raise InputError("There is no result yet: run `tl.iecp` or `tl.deconvolve` first, or name one with `key=`.")
    if len(keys) > 1:
        raise InputError(f"There are several results ({listing(keys, most=20)}); choose one with `key=`.")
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

    def owned(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, Any]:
        return {name: frame[f"{key}_{name}"].to_numpy(copy=True) for name in names if f"{key}_{name}" in frame}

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
        obs=owned(adata.obs, _OBS_NAMES),
        var=owned(adata.var, _VAR_NAMES),
        colors=colors,
        params=dict(entry.get("params", {})),
        details={name: value for name, value in entry.items() if name not in _HEADER},
    )


def stored_labels(adata: AnnData, key: str) -> tuple[dict[str, str], dict[str, str]]:
    """The true name of each column of ``obsm[key]``, and the types' colours. Both truths share ``uns["truth"]``."""
    entry = adata.uns.get("truth" if key in TRUTH_KEYS else key)
    entry = entry if isinstance(entry, Mapping) else {}
    names = [str(name) for name in entry.get("cell_types", ())]
    colors = {name: str(color) for name, color in zip(names, entry.get("colors", ()), strict=False) if color}
    return {storable_name(name): name for name in names}, colors


def _is_result(entry: object) -> bool:
    return isinstance(entry, Mapping) and {"format", "unit", "cell_types"} <= entry.keys()


def _aligned(table: pd.DataFrame, index: pd.Index, columns: pd.Index, key: str) -> pd.DataFrame:
    """AnnData accepts a reordered or renamed table and then slices it by position, so go by the labels."""
    same_rows = table.index.equals(index)
    if not (same_rows or (table.index.is_unique and index.isin(table.index).all())) or not columns.isin(table).all():
        raise InputError(f"The fields of {key!r} no longer have the same labels as the object. Run the function again.")
    return (table if same_rows else table.loc[index])[columns]


def storable_name(name: object) -> str:
    """A column name or key that h5ad and zarr can write: slashes, which they take for paths, become ``|``."""
    text = str(name).replace("/", "|").replace("\\", "|")
    return text + "_" if text in _RESERVED else text


def storable_names(names: Iterable[object]) -> list[str]:
    """:func:`storable_name` of each, refusing names that are or become equal."""
    given = pd.Index([str(name) for name in names])
    stored = given.map(storable_name)
    if not stored.is_unique:
        raise InputError(
            f"The names {listing(given[stored.duplicated(keep=False)])} are the same once stored (a slash is stored as "
            "'|'). Rename one of them."
        )
    return stored.tolist()


def storable_table(values: Floats, index: pd.Index, cell_types: Iterable[object]) -> pd.DataFrame:
    """A table for ``obsm`` or ``varm``."""
    return pd.DataFrame(np.array(values, dtype=np.float64), index=index.copy(), columns=storable_names(cell_types))


def storable(value: Any) -> Any:
    """Convert anything to what ``uns`` can write; what has no plain form becomes a description of itself."""
    match value:
        case None | bool() | float() | str():
            return value
        case np.generic():
            return storable(value.item())
        case int():
            return value if abs(value) < 2**63 else str(value)
        case Mapping():
            return dict(zip(storable_names(value), map(storable, value.values()), strict=True))
        case pd.Series():
            return storable(value.to_frame("value"))
        case pd.DataFrame():
            index = value.index if value.index.dtype.kind in "iu" else pd.Index(map(str, value.index), dtype=object)
            columns = {name: _storable_array(column.to_numpy()) for name, column in value.items()}
            return pd.DataFrame(dict(zip(storable_names(columns), columns.values(), strict=True)), index=index)
        case set() | frozenset():
            return _storable_array(sorted(value, key=str))
        case list() | tuple() | range() | pd.Index() | np.ndarray():
            return _storable_array(value)
        case np.random.Generator():
            return "Generator"
    if is_dataclass(value) and not isinstance(value, type) and value.__dataclass_params__.eq:  # type: ignore[attr-defined]
        return storable({option.name: getattr(value, option.name) for option in fields(value)})
    return str(getattr(value, "__name__", value))


def _storable_array(values: Any) -> Any:
    try:
        array = np.array(values)
    except ValueError:  # ragged
        return {str(place): storable(item) for place, item in enumerate(values)}
    return array if array.dtype.kind in "biuf" else array.astype(str).astype(object)
