"""Columns of ``obs`` as the numbers of a linear model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._utils.messages import InputError, listing, require_choice

if TYPE_CHECKING:
    from anndata import AnnData


def column_names(columns: str | Iterable[str] | None) -> list[str]:
    """One name, several or none."""
    return [] if columns is None else [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))


def read_column(adata: AnnData, name: str) -> pd.Series:
    """A complete column, as numbers or as the categories that occur."""
    require_choice(name, adata.obs.columns, "`obs` column")
    column = pd.Series(adata.obs[name])
    is_number = column.dtype.kind in "fiu"
    gaps = ~np.isfinite(column.to_numpy(np.float64, na_value=np.nan)) if is_number else column.isna().to_numpy()
    if gaps.any():
        raise InputError(
            f"The column {name!r} has no value for {listing(column.index[gaps])}. Fill those in, or remove the samples."
        )
    return column.astype(np.float64) if is_number else column.astype("category").cat.remove_unused_categories()


def encode(column: pd.Series) -> pd.DataFrame:
    """Numbers as they are; categories as an indicator of each but the first."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.to_frame()
    return pd.get_dummies(column, prefix=str(column.name), prefix_sep=": ", drop_first=True, dtype=np.float64)


def read_covariates(adata: AnnData, names: Iterable[str], n_spare: int) -> np.ndarray:
    """Samples x an orthonormal basis of the centred covariates, which must leave ``n_spare`` degrees of freedom."""
    values = np.column_stack([encode(read_column(adata, name)) for name in names])
    values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
    axes, strengths, _ = np.linalg.svd(values, full_matrices=False)
    basis = axes[:, strengths > 1e-8]
    if adata.n_obs - basis.shape[1] < n_spare:
        raise InputError(
            f"The covariates {listing(names)} take {basis.shape[1]} of the {adata.n_obs} samples' degrees of freedom, "
            f"and the fit needs {n_spare}. Leave out those with many values, such as the donor."
        )
    return basis
