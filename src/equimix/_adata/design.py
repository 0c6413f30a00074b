"""Columns of ``obs`` as the numbers of a linear model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.matrix import indicator
from .._utils.messages import InputError, Parameter, listing, require_choice, warn
from ..inference.design import Adjustment, Design, basis_of
from .cells import as_label, one_spelling

if TYPE_CHECKING:
    from anndata import AnnData


def column_names(columns: str | Iterable[str] | None) -> list[str]:
    """One name, several or none."""
    return [] if columns is None else [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))


def read_variable(adata: AnnData, name: str) -> pd.Series:
    """A complete column, as numbers or as the categories that occur."""
    require_choice(name, adata.obs.columns, "`obs` column")
    column = pd.Series(adata.obs[name])
    is_number = column.dtype.kind in "fiu"
    missing = ~np.isfinite(column.to_numpy(np.float64, na_value=np.nan)) if is_number else column.isna().to_numpy()
    if missing.any():
        raise InputError(
            f"The column {name!r} has no value for {listing(column.index[missing])}. Fill those in, or remove the "
            "samples."
        )
    if is_number:
        return column.astype(np.float64)
    column = column.astype("category").cat.remove_unused_categories()
    # Shorter labels may be genotypes, such as Aa and aa.
    spelling = one_spelling(
        [label for label in column.value_counts().index if isinstance(label, str) and len(label) > 2]
    )
    respelled = {label: usual for label, usual in spelling.items() if label != usual}
    return column.where(~column.isin(respelled), column.astype(object).map(respelled)).cat.remove_unused_categories()


def encode(column: pd.Series) -> pd.DataFrame:
    """Numbers as they are; categories as an indicator of each but the first."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.to_frame()
    return pd.get_dummies(column, prefix=str(column.name), prefix_sep=": ", drop_first=True, dtype=np.float64)


def read_covariates(adata: AnnData, names: Iterable[str], n_spare: int) -> np.ndarray:
    """Samples x an orthonormal basis of the centred covariates, which must leave ``n_spare`` degrees of freedom."""
    values = np.column_stack([encode(read_variable(adata, name)) for name in names])
    basis = basis_of((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300))
    if adata.n_obs - basis.shape[1] < n_spare:
        raise InputError(
            f"The covariates {listing(names)} take {basis.shape[1]} of the {adata.n_obs} samples' degrees of freedom, "
            f"and the fit needs {n_spare}. Leave out those with many values, such as the donor."
        )
    return basis


def read_design(
    adata: AnnData, by: str, control: object, covariates: str | Iterable[str] | None, subject: str | None
) -> Design:
    """Refuse, naming the columns, a comparison that the samples cannot support."""
    column, names = read_variable(adata, by), column_names(covariates)
    contrasts, labels, per_unit = _contrasts(column, control)
    adjustment = _units(contrasts, None if subject is None else read_variable(adata, subject))
    if isinstance(column.dtype, pd.CategoricalDtype):
        n_units = pd.Series(np.count_nonzero(adjustment.average @ pd.get_dummies(column).to_numpy(float), axis=0))
        if (n_units < 2).any():
            raise InputError(
                f"In {by!r}, {listing(column.cat.categories[n_units < 2])} has only one "
                f"{'sample' if subject is None else repr(subject)}. A test needs two in each group; remove or merge it."
            )
    parts = {name: encode(read_variable(adata, name)).to_numpy() for name in names}
    parts = {name: values / (values.std(axis=0) + 1e-300) for name, values in parts.items()}

    def adjusted(names: Iterable[str]) -> Adjustment:
        return adjustment.fixed(adjustment(np.hstack([contrasts[:, :0], *(parts[name] for name in names)])))

    def is_lost(names: Iterable[str]) -> bool:
        return basis_of(adjusted(names)(contrasts), 1e-6).shape[1] < contrasts.shape[1]

    blocked = [str(subject)] * (adjustment.blocks.shape[0] > 1)
    if is_lost(names):
        culprits = blocked if is_lost([]) else [name for name in names if is_lost([name])] or [*names, *blocked]
        raise InputError(
            f"The effect of {by!r} cannot be told from that of {listing(culprits)}, which decides it. Leave that out "
            "if it cannot matter; otherwise these samples cannot answer the question."
        )
    if adjusted(names).freedom - contrasts.shape[1] < 2:
        raise InputError(
            f"{adata.n_obs} samples leave under two degrees of freedom after {listing([by, *names, *blocked])}. Use "
            "fewer covariates, or more samples."
        )
    return Design(adjusted(names), contrasts, labels, per_unit)


def _contrasts(column: pd.Series, control: object) -> tuple[np.ndarray, list[str], float]:
    if column.nunique() < 2:
        raise InputError(f"{column.name!r} is the same in all samples, so there is nothing to compare.")
    if not isinstance(column.dtype, pd.CategoricalDtype) and control is None:
        scale = np.ptp(column) if column.nunique() == 2 else 2 * column.std()
        return (
            ((column - (column.min() if column.nunique() == 2 else column.mean())) / scale).to_numpy()[:, None],
            [str(column.name)],
            1 / scale,
        )
    labels = column.astype("category").cat.rename_categories(as_label)
    groups = list(labels.cat.categories)
    base = groups[0] if control is None else as_label(control)
    require_choice(base, groups, f"group in {column.name!r} named")
    groups.remove(base)
    return pd.get_dummies(labels)[groups].to_numpy(np.float64), [f"{group} vs {base}" for group in groups], 1


def _units(contrasts: np.ndarray, subjects: pd.Series | None) -> Adjustment:
    """Compare within subjects if most have differing samples. Otherwise a subject's like samples count as one."""
    units, blocks = np.arange(len(contrasts)), np.zeros(len(contrasts), dtype=np.intp)
    if subjects is not None:
        codes = pd.factorize(subjects)[0]
        units = (
            pd.DataFrame(contrasts)
            .assign(subject=codes)
            .groupby(["subject", *range(contrasts.shape[1])], sort=False)
            .ngroup()
            .to_numpy()
        )
        owners = codes[np.unique(units, return_index=True)[1]]
        is_paired = np.bincount(owners) > 1
        blocks = owners if is_paired.mean() > 0.5 else np.zeros_like(owners)
        if blocks.any() and not is_paired.all():
            warn(
                f"Samples are compared within each {subjects.name!r}, so {listing(pd.unique(subjects)[~is_paired])}, "
                "with nothing to compare, add no evidence. Leave ",
                Parameter("subject"),
                " out to compare all samples as independent.",
            )
    average, members = indicator(units, units.max() + 1), indicator(blocks, blocks.max() + 1)
    return Adjustment(
        sparse.csr_array(average / average.sum(axis=1)[:, None]),
        sparse.csr_array(members / np.sqrt(members.sum(axis=1))[:, None]),
        np.zeros((len(blocks), 0)),
        np.zeros(0),
    )
