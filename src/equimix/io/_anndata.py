"""h5ad and zarr: read whole, or opened with their matrices left on disk."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import pandas as pd

from .._utils.messages import InputError
from ._text import reading


def is_anndata(path: Path) -> bool:
    """Whether the path is named like an h5ad file or is a zarr store."""
    return path.suffix.lower() in (".h5ad", ".zarr") or any((path / name).exists() for name in ("zarr.json", ".zgroup"))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with reading(path):
        if path.is_dir():
            import zarr

            store: Any = nullcontext(zarr.open_group(path, mode="r"))
        else:
            store = h5py.File(path, "r")
    with store as group:
        if "obs" not in group or "var" not in group:
            raise InputError(f"{path}: This is not an AnnData: it lacks `obs` or `var`. Save one with `write_h5ad`.")
        yield group


def read_anndata(path: Path) -> ad.AnnData:
    """Everything in the file, in memory."""
    with _opened(path) as group, reading(path):
        return _read(path, group)


def _read(path: Path, group: Any, backed: str | None = None) -> ad.AnnData:
    with warnings.catch_warnings(action="ignore", category=ad.OldFormatWarning):  # SeuratDisk still writes such files
        return _with_levels(ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path, backed=backed), group)


def _with_levels(adata: ad.AnnData, group: Any) -> ad.AnnData:
    """SeuratDisk stores a factor's codes and its levels without the link between them that AnnData follows."""
    for axis, table in (("obs", adata.obs), ("var", adata.var)):
        for name in group.get(f"{axis}/__categories", ()):
            if name in table and table[name].dtype.kind == "i":
                levels = group[f"{axis}/__categories/{name}"].asstr()[...]
                table[name] = pd.Categorical.from_codes(table[name].clip(lower=-1), levels)
    return adata


@contextmanager
def open_cells(path: Path) -> Iterator[ad.AnnData]:
    """Single cells whose ``X``, layers and ``raw`` stay on disk. AnnData's backed mode would load every layer."""

    def on_disk(element: Any) -> Any:
        return element if hasattr(element, "shape") else ad.io.sparse_dataset(element)

    def members(group: Any, name: str) -> dict[str, Any]:
        return {key: group[name][key] for key in group[name]} if name in group and hasattr(group[name], "keys") else {}

    with _opened(path) as group:
        if "encoding-type" not in group.attrs:  # written before anndata 0.8; only its own reader knows those layouts
            yield _read(path, group, backed="r")
            return
        raw = members(group, "raw")
        yield ad.AnnData(
            X=on_disk(group["X"]) if "X" in group else None,
            obs=ad.io.read_elem(group["obs"]),
            var=ad.io.read_elem(group["var"]),
            layers={name: on_disk(layer) for name, layer in members(group, "layers").items()},
            raw={"X": on_disk(raw["X"]), "var": ad.io.read_elem(raw["var"])} if "X" in raw else None,
            uns={
                name: ad.io.read_elem(entry)
                for name, entry in members(group, "uns").items()
                if name.endswith("_colors") or name.startswith(("log1p", "equimix"))
            },
        )
