"""The batches of a reference-based fit."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from .._utils.messages import InputError, Parameter, listing, require_choice, warn
from .._utils.parallel import serial_blas
from .._utils.types import Bools
from ..methods.based.base import BasedProblem
from ..methods.based.batches import BatchEffects
from ..methods.based.gls import GLS

if TYPE_CHECKING:
    from anndata import AnnData

_MOST_BATCHES = 500
# Expression cannot tell a strong stimulus from a library type, but the name of the column that it follows can.
_BIOLOGICAL = re.compile(
    r"(donor|patient|subject|individual|condition|disease|diagnosis|treatment|stim|genotype|tissue|group)([ _.]?id)?",
    re.IGNORECASE,
)


def read_batches(adata: AnnData, batch: str | None) -> pd.Series | None:
    """Each sample's batch, as text."""
    if batch is None:
        return None
    require_choice(batch, adata.obs.columns, "`obs` column")
    labels = adata.obs[batch]
    if (missing := labels.isna() | (labels.astype(str).str.strip() == "")).any():
        raise InputError(f"The samples {listing(labels.index[missing])} have no {batch!r}. Fill it in, or remove them.")
    return labels.astype(str)


@serial_blas()
def learn_batches(problem: BasedProblem, labels: pd.Series) -> tuple[BasedProblem, list[str], BatchEffects]:
    """The problem without its batches' effects, the batches' names, and those effects."""
    codes, names = pd.factorize(labels, sort=True)
    if len(names) > min(_MOST_BATCHES, max(len(labels) / 2, 2)):
        raise InputError(
            f"{labels.name!r} has {len(names):,} values for {len(labels):,} samples. A batch is a library type, site "
            f"or platform that several samples share, and there may be {_MOST_BATCHES}."
        )
    plain = replace(problem, interval=None)
    effects = BatchEffects.learn(plain, codes, GLS().fit(plain))
    return effects.removed(problem, codes), list(names), effects


def warn_of_groups(side: Bools, obs: pd.DataFrame) -> None:
    """Name the annotations that the split follows, unless it is just that of two donors or conditions."""
    followed = [
        name
        for name, column in obs.items()
        if 1 < column.nunique() <= len(obs) / 3
        and pd.crosstab(column.to_numpy(), side).max(axis=1).sum() >= len(obs) - len(obs) // 20
    ]
    columns = [name for name in followed if not _BIOLOGICAL.fullmatch(str(name))]
    if not columns and any(obs[name].nunique() == 2 for name in followed):
        return
    smaller, like = side if side.mean() <= 0.5 else ~side, f", as in {listing(columns)}" if columns else ""
    warn(
        "The samples fall into two groups that differ in most genes, but little in composition: "
        f"{listing(obs.index[smaller])} against the rest{like}. If the cause is technical, such as the library type, "
        "it can shift the groups' proportions: name its column with ",
        Parameter("batch", columns[0] if len(columns) == 1 else ...),
        ". Do not name a donor, or a condition under study.",
    )
