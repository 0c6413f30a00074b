"""The proportions that the tests between groups compare."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from .._adata.check import find_modality, require_anndata
from .._adata.regroup import has_notable_other, merged, with_other
from .._adata.store import Result, read_result, resolve_key
from .._adata.truth import read_truth
from .._utils.messages import InputError, listing, warn

if TYPE_CHECKING:
    from anndata import AnnData

Merge: TypeAlias = Mapping[str, str | Iterable[str]]


def read_compared(adata: AnnData, key: str | pd.DataFrame | None) -> Result:
    """A stored result or a user's table, without its intervals."""
    require_anndata(adata)
    if isinstance(key, pd.DataFrame):
        table = read_truth(adata, key, partial=True)
        result = Result("", list(table.columns), table.to_numpy(), None)
    else:
        result = replace(read_result(adata, key), bounds=None)
        _check_one_fit(adata, resolve_key(adata, key), result)
    if not (is_valid := (result.proportions >= 0).all(axis=1)).all():
        raise InputError(
            f"The proportions of {listing(adata.obs_names[~is_valid])} are missing or negative. Remove those samples, "
            "or deconvolve all samples together."
        )
    return result if result.params else replace(result, params={"modality": find_modality(adata.var, None)})


def as_tested(result: Result, merge: Merge | None) -> Result:
    """With ``other`` as a type where the plots show it, and with types summed."""
    result = with_other(result) if has_notable_other(result) else result
    return merged(result, merge) if merge else result


def _check_one_fit(adata: AnnData, key: str, result: Result) -> None:
    """``anndata.concat`` joins results column by column, and drops ``uns`` or keeps that of one of them."""
    is_joined = adata.n_obs > result.details.get("n_samples", np.inf) if result.function else "fit" in result.obs
    if not is_joined:
        return
    if unnamed := [name for name in result.cell_types if re.fullmatch(r"component_\d+", name)]:
        raise InputError(
            f"The result {key!r} was joined from several objects, and {listing(unnamed, 2)} of one fit are not those "
            "of another. Fit all samples together."
        )
    warn(
        f"The result {key!r} was joined from several objects. If they were fitted apart, each fit has errors of its "
        "own, which pass for differences between groups. Deconvolve all samples together, or adjust for the fit."
    )
