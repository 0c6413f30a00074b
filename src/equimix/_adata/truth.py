"""Line up estimates with known proportions, as people record them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._utils.headings import is_statistic
from .._utils.messages import InputError, Parameter, listing, require_choice, warn
from .._utils.metrics import match_columns
from .._utils.storable import plain_name
from .._utils.types import Floats
from .store import Result, stored_labels

if TYPE_CHECKING:
    from anndata import AnnData


# Rounding and gating take a measured fraction this far above 1.
_LARGEST_FRACTION = 1.05
# A type that is estimated at zero may be this common.
_DETECTION_LIMIT = 0.005


def truth_in(unit: str | None, adata: AnnData) -> str:
    """The entry of ``obsm`` that proportions in this unit are compared with."""
    return "truth_rna" if unit == "rna" and "truth_rna" in adata.obsm else "truth"


def read_truth(adata: AnnData, truth: str | pd.DataFrame, *, partial: bool = False) -> pd.DataFrame:
    """The known proportions as fractions, a row for each sample of ``adata``, NaN where nothing was measured.

    Samples without any draw a warning, unless the table is meant to be ``partial``.
    """
    if isinstance(truth, str):
        if not any(name.startswith("truth") for name in adata.obsm) and truth not in adata.obsm:
            raise InputError(
                f"There is no `obsm[{truth!r}]`. Pass the known proportions as a samples x types ",
                Parameter("truth", ...),
                ".",
            )
        require_choice(truth, adata.obsm, "`obsm` entry")
        true_names, truth = stored_labels(adata, truth)[0], adata.obsm[truth]
        truth = truth.rename(columns=true_names) if isinstance(truth, pd.DataFrame) else truth
    if not isinstance(truth, pd.DataFrame):
        raise InputError("Known proportions must be a DataFrame of samples x cell types, so that both have names.")
    table = truth.rename(index=str, columns=str)
    table = table.loc[:, [not is_statistic(name) for name in table]]
    if not table.index.equals(adata.obs_names):
        if not table.index.is_unique:
            raise InputError(
                f"The known proportions list {listing(table.index[table.index.duplicated()])} more than once."
            )
        if not adata.obs_names.isin(table.index).any():
            hint = "Transpose it." if adata.obs_names.isin(table.columns).any() else "Index it by sample name."
            raise InputError(
                f"The rows of the known proportions ({listing(table.index)}) are none of the samples. {hint}"
            )
        table = table.reindex(adata.obs_names)
    if text := [name for name, column in table.items() if column.dtype.kind not in "fiu"]:
        raise InputError(f"The known proportions' columns {listing(text)} are not numbers. Remove them.")
    table = table.astype(np.float64)
    unmeasured = table.isna().all(axis=1)
    if unmeasured.all() or (table < 0).any(axis=None) or table.max(axis=None) > 100:
        raise InputError("Known proportions must be fractions (0 to 1) or percentages (0 to 100).")
    if unmeasured.any() and not partial:
        warn(f"{unmeasured.sum()} samples have no truth and are not scored: {listing(table.index[unmeasured])}.")
    in_percent = (table > _LARGEST_FRACTION).any(axis=1)
    if not in_percent.any():
        return table.clip(upper=1)
    if table.shape[1] > 1 and (table[~in_percent & ~unmeasured].sum(axis=1) > 0.9).sum() > in_percent.sum():
        raise InputError(
            f"Most known proportions are fractions, but {listing(table.index[in_percent])} have values above 1. "
            "Correct them, or give all in percent."
        )
    return table / 100


def are_small_percentages(measured: Floats, estimated: Floats) -> bool:
    """Whether values of at most 1 are, on the log scale, nearer to 100 times their estimates than to them."""
    seen = ~np.isnan(measured + estimated)
    return bool(measured[seen].sum() > 10 * (estimated[seen] + _DETECTION_LIMIT).sum())


def merge_truth(truth: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """Add up the truth's fine types too, unless it has their sum already. A sum with a missing value is missing."""
    new = {old: label for old, label in labels.items() if label not in truth.columns}
    return truth.T.groupby(lambda name: new.get(name, name), sort=False).agg(lambda part: part.sum(skipna=False)).T


def pair_with_truth(
    truth: pd.DataFrame, result: Result, merge: Mapping[str, str] | None = None, *, warn_of_guesses: bool = True
) -> tuple[pd.DataFrame, list[str]]:
    """The estimate under the truth's rows and columns, and the estimated type behind each column.

    Types pair by name, ignoring case and spacing. Components without a name pair optimally with what is left.
    ``merge`` first adds up estimated types under the truth's coarser labels.
    """
    estimate = pd.DataFrame(result.proportions, index=truth.index, columns=result.cell_types)
    if merge:
        estimate = estimate.T.groupby(lambda name: merge.get(name, name), sort=False).sum().T
    partner = {name: name for name in truth.columns if name in estimate.columns}
    loose = {plain_name(name): name for name in estimate.columns if name not in partner}
    partner |= {
        name: loose.pop(plain_name(name)) for name in truth.columns if name not in partner and plain_name(name) in loose
    }
    unpaired_true = [name for name in truth.columns if name not in partner]
    unpaired = [name for name in estimate.columns if name not in partner.values()]
    if not result.function and not _are_numbered(unpaired):  # a table of named types, from whatever program
        unpaired = []
    if result.function in ("iecp", None, "") and unpaired:
        pairs = zip(*match_columns(truth[unpaired_true].to_numpy(), estimate[unpaired].to_numpy()), strict=True)
        guessed = {unpaired_true[row]: unpaired[column] for row, column in pairs}
        partner |= guessed
        if warn_of_guesses and (named := [name for name in guessed.values() if not name[-1:].isdecimal()]):
            warn(
                f"The truth has no {listing(named)}, so these were paired by correlation. ",
                Parameter("merge", ...),
                " maps the names.",
            )
    if not partner:
        raise InputError(
            f"The truth's types ({listing(truth.columns)}) are none of the estimated ones "
            f"({listing(estimate.columns)}). Map estimated names to the truth's with ",
            Parameter("merge", ...),
            ".",
        )
    if missed := [name for name in truth.columns if name not in partner]:
        warn(
            f"Nothing was estimated for {listing(missed)}, which is scored as 0. ",
            Parameter("merge", ...),
            " maps names to the truth's.",
        )
    if extra := [name for name in estimate.columns if name not in partner.values()]:
        warn(
            f"The truth has nothing for {listing(extra)}, which is not scored. ",
            Parameter("merge", ...),
            " maps names to the truth's.",
        )
    if result.function and are_small_percentages(
        truth[list(partner)].to_numpy(), estimate[list(partner.values())].to_numpy()
    ):
        warn("The truth is over ten times the estimate. If it is in percent, with none above 1, divide it by 100.")
    paired = {name: estimate[partner[name]].to_numpy() if name in partner else 0.0 for name in truth.columns}
    return pd.DataFrame(paired, index=truth.index), [partner.get(name, "") for name in truth.columns]


def _are_numbered(names: list[str]) -> bool:
    """Whether these are a program's stand-ins for names, such as V1 to V5 and unlike CD4 and CD8."""
    parts = [re.fullmatch(r"(\D*)(\d+)", name) for name in names]
    numbers = sorted(int(part[2]) for part in parts if part)
    return all(parts) and len({part[1] for part in parts if part}) == 1 and numbers[-1] <= len(names)
