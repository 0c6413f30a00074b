"""Columns of ``obs`` as the numbers of a linear model."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._utils.messages import InputError, Phrase, listing, require_choice
from .._utils.types import Bools, Floats, Ints
from ..inference.design import Design, basis_of
from .cells import as_label

if TYPE_CHECKING:
    from anndata import AnnData

# How R, spreadsheets and pandas write a missing value. "none" and "null" can be groups.
_MISSING = {"", "NA", "na", "N/A", "n/a", "#N/A", "nan", "NaN", "<NA>"}


def column_names(columns: str | Iterable[str] | None) -> list[str]:
    """One name, several or none."""
    return [] if columns is None else [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))


def are_missing(adata: AnnData, name: str) -> Bools:
    """Which samples have no value in this column."""
    require_choice(name, adata.obs.columns, "`obs` column")
    column = pd.Series(adata.obs[name])
    if column.dtype.kind in "fiu":
        return np.asarray(~np.isfinite(column.to_numpy(np.float64, na_value=np.nan)))
    return (column.isna() | column.astype(str).str.strip().isin(_MISSING)).to_numpy()


def read_variable(adata: AnnData, name: str) -> pd.Series:
    """A complete column, as numbers or as the categories that occur."""
    missing, column = are_missing(adata, name), pd.Series(adata.obs[name])
    if missing.any():
        written = column[missing].dropna().unique().tolist()
        kept = [f"adata.obs[{name!r}].notna()"] * bool(column.isna().any())
        kept += [f"~adata.obs[{name!r}].isin({written!r})"] * bool(written)
        raise InputError(
            f"The column {name!r} has no value for {listing(column.index[missing])}",
            f" ({listing(written)} counts as missing)" if written else "",
            ". Fill those in, or leave the samples out",
            Phrase(f" with `adata[{' & '.join(kept)}]`", " (`equimix compare` does so with --drop-missing)"),
            ".",
        )
    if column.dtype.kind in "fiu":
        return column.astype(np.float64)
    column = column.astype("category").cat.remove_unused_categories()
    codes, labels = pd.factorize(np.array([as_label(label) for label in column.cat.categories], dtype=object))
    _refuse_slips(name, labels)
    return pd.Series(pd.Categorical.from_codes(codes[column.cat.codes], pd.Index(labels)), column.index, name=name)


def _refuse_slips(name: str, labels: Iterable[str]) -> None:
    """Labels that differ only in case or spacing may be one group or two. In genotypes, such as Aa, case is meant."""
    first: dict[str, str] = {}
    for label in labels:
        plain = re.sub(r"(?<!\d)[\s_]|[\s_](?!\d)|\.(?!\d)", "", unicodedata.normalize("NFKC", label).casefold())
        if len(label) > 2 and "/" not in label and first.setdefault(plain, label) != label:
            raise InputError(
                f"In {name!r}, {first[plain]!r} and {label!r} differ only in case, spacing or dots. If they are the "
                "same, spell them alike; if not, rename one."
            )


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
    adata: AnnData,
    by: str,
    control: object,
    covariates: str | Iterable[str] | None,
    subject: str | None,
    batch: str | None = None,
) -> Design:
    """Refuse, naming the columns, a comparison that the samples cannot support. ``batch`` is that of the fit."""
    column = read_variable(adata, by)
    contrasts, labels, per_unit = _contrasts(column, control)
    subjects = np.arange(adata.n_obs) if subject is None else pd.factorize(read_variable(adata, subject))[0]
    has_groups = isinstance(column.dtype, pd.CategoricalDtype) or control is not None or column.nunique() == 2
    groups, names = pd.factorize(column) if has_groups else (np.zeros(adata.n_obs, np.intp), pd.Index([by]))
    if (is_alone := pd.Series(subjects).groupby(groups).nunique().to_numpy() < 2).any():
        raise InputError(
            f"In {by!r}, {listing(names[is_alone])} has only one {'sample' if subject is None else repr(subject)}. "
            "A test needs two in each group; remove or merge it."
        )
    variables = {name: read_variable(adata, name) for name in column_names(covariates)}
    if batch is not None and batch != by:
        variables[batch] = read_variable(adata, batch).astype("category")
    terms = {name: encode(variable).to_numpy() for name, variable in variables.items()}
    terms = {name: (term - term.mean(axis=0)) / (term.std(axis=0) + 1e-300) for name, term in terms.items()}
    basis = _estimable(by, contrasts, terms, batch)
    n_subjects = subjects.max() + 1
    if _freedom(basis, contrasts, subjects) < 2:
        raise InputError(
            f"{adata.n_obs} samples{'' if subject is None else f' of {n_subjects} subjects'} leave under two degrees "
            f"of freedom after {listing([by, *terms])}. Use fewer covariates, or more samples."
        )
    return Design(contrasts, labels, basis, groups, subjects if n_subjects < adata.n_obs else None, per_unit)


def _freedom(basis: Floats, contrasts: Floats, subjects: Ints) -> int:
    """The residual degrees of freedom. A comparison between subjects has only theirs."""
    columns = pd.DataFrame(np.hstack([basis, contrasts]))
    within = (columns - columns.groupby(subjects).transform("mean")).to_numpy()
    n_within, n_covariates = (basis_of(some, 1e-6).shape[1] for some in (within, within[:, : basis.shape[1]]))
    if n_within - n_covariates == contrasts.shape[1]:
        return len(columns) - columns.shape[1]
    return int(min(len(columns), subjects.max() + 1 + n_within) - columns.shape[1])


def _estimable(by: str, contrasts: Floats, terms: dict[str, Floats], batch: str | None) -> Floats:
    """An orthonormal basis of a constant and the covariates, which must leave something of every contrast."""

    def basis(names: Iterable[str]) -> Floats:
        return basis_of(np.hstack([np.ones((len(contrasts), 1)), *(terms[name] for name in names)]))

    def is_lost(names: Iterable[str]) -> bool:
        axes = basis(names)
        return basis_of(contrasts - axes @ (axes.T @ contrasts), 1e-6).shape[1] < contrasts.shape[1]

    if is_lost(terms):
        culprits = [name for name in terms if is_lost([name])] or list(terms)
        raise InputError(
            f"The effect of {by!r} cannot be told from that of {listing(culprits)}, which decides it. ",
            f"The fit took {batch!r} as its batch; fit again without" if batch in culprits else "Leave that out",
            " if it cannot matter; otherwise these samples cannot answer the question.",
        )
    return basis(terms)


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
