"""A saved reference: a plain h5ad file, laid out as docs/references.md describes."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.atomic import atomic_path, save_h5ad
from .._utils.messages import InputError
from .._utils.storable import storable
from .._utils.types import Floats, Ints
from .._utils.version import __version__

if TYPE_CHECKING:
    from anndata import AnnData

LABELS = ["cell_type", "donor", "condition"]
_KEY = "equimix_reference"
_FORMAT = 1


def write_fields(
    path: str | PathLike[str],
    *,
    sums: Floats,
    groups: pd.DataFrame,
    var: pd.DataFrame,
    cells: Any,
    cell_groups: Ints | None,
    colors: dict[str, str],
    source: dict[str, str],
    stated_signature: bool | None,
) -> None:
    """Groups as observations, sums as ``X``, and the sampled cells in ``uns``."""
    from anndata import AnnData

    about: dict[str, Any] = {"format": _FORMAT, "version": __version__}
    if cells is not None:
        about |= {"cells": sparse.csr_matrix(cells), "cell_groups": cell_groups}
    elif stated_signature is not None:
        about["is_signature"] = stated_signature
    if source:
        about["source"] = source
    groups = groups.set_axis(groups.index.astype(str))
    if colors:
        groups["color"] = [colors.get(name, "") for name in groups["cell_type"]]
    saved = AnnData(sums, obs=groups, uns={_KEY: about}, var=_writable(var))
    with atomic_path(path) as scratch:
        save_h5ad(saved, scratch)


def _writable(var: pd.DataFrame) -> pd.DataFrame:
    """The gene annotations without what h5ad cannot hold: mixed objects, and slashes in column names."""
    columns = {
        name: column if column.dtype.kind in "iufb" else column.astype(object).where(column.notna(), "").astype(str)
        for name, column in var.items()
    }
    return storable(pd.DataFrame(columns, index=var.index))


def is_saved_reference(adata: AnnData) -> bool:
    """Whether this is the content of a file written by ``Reference.write``."""
    return _KEY in adata.uns


def read_fields(saved: AnnData) -> dict[str, Any]:
    """The fields of the reference in an opened file that ``is_saved_reference``."""
    about = saved.uns[_KEY]
    if about["format"] > _FORMAT:
        raise InputError(f"This reference was saved by equimix {about['version']} in a newer format. Upgrade equimix.")
    groups = saved.obs.reset_index(drop=True)
    cells, cell_groups = about.get("cells"), about.get("cell_groups")
    complete = {*LABELS, "n_cells", "n_detected"} <= set(groups)
    if not complete or (cells is not None and (cells.shape[1], cell_groups.max() + 1) != saved.shape[::-1]):
        raise InputError(
            "This reference was cut or edited after it was saved. Open the original with `io.read_reference` "
            "and use `Reference.subset`."
        )
    colors = dict(zip(groups["cell_type"], groups.pop("color"), strict=True)) if "color" in groups else {}
    return {
        "sums": np.array(saved.X, dtype=np.float64),
        "groups": groups,
        "var": saved.var.copy(),
        "cells": None if cells is None else sparse.csr_array(cells),
        "cell_groups": cell_groups,
        "colors": {name: color for name, color in colors.items() if color},
        "source": dict(about.get("source", {})),
        "stated_signature": bool(about["is_signature"]) if "is_signature" in about else None,
    }
