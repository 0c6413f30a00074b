"""The tables of a report."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from .._adata.store import Result, read_result
from ..methods.based.diagnostics import MOST_UNEXPLAINED

if TYPE_CHECKING:
    from anndata import AnnData

# Results of format 1 were flagged from here on.
_FORMAT_1_MOST_UNEXPLAINED = 0.3


def quality_table(adata: AnnData, key: str) -> pd.DataFrame:
    """A row for each sample: its fit, unexplained proportion and, with a reference, whether and why it is flagged."""
    result = read_result(adata, key)
    table = pd.DataFrame({"sample": adata.obs_names, **{name: np.asarray(one) for name, one in result.obs.items()}})
    if "flagged" in table:
        most = _FORMAT_1_MOST_UNEXPLAINED if adata.uns.get(key, {}).get("format") == 1 else MOST_UNEXPLAINED
        causes = {
            "much is unexplained": table["unexplained"] > most,
            "the fit is poor": table["fit"] < result.assay.least_agreement,
        }
        reasons = ["; ".join(np.array(list(causes))[row]) for row in np.column_stack(list(causes.values()))]
        table["reason"] = np.where(table["flagged"], [one or "unlike the other samples" for one in reasons], "")
    return table


def percentages(result: Result, samples: pd.Index) -> pd.DataFrame:
    """Each sample's proportions as text, with any intervals."""
    cells = np.char.mod("%.1f", 100 * result.proportions)
    if result.bounds is not None:
        cells = cells + np.char.mod(" (%.1f", 100 * result.bounds[0]) + np.char.mod(" to %.1f)", 100 * result.bounds[1])
    return pd.DataFrame(cells, samples, result.cell_types).reset_index(names="sample", allow_duplicates=True)


def precision_table(result: Result) -> pd.DataFrame:
    """For each type, in percentage points: its level and spread and, as far as they are known, their errors."""
    values = pd.DataFrame(100 * result.proportions)
    table = pd.DataFrame({"cell type": result.cell_types, "median": values.median()})
    if len(values) > 1:
        table["SD between samples"] = values.std()
    if result.bounds is not None and (level := result.params.get("interval")):
        lower, upper = (100 * np.median(bound, axis=0) for bound in result.bounds)
        table["typical interval"] = np.char.mod("%.1f to ", lower) + np.char.mod("%.1f", upper)
        errors = 100 * np.asarray(result.details.get("comparison_error", ()), dtype=np.float64)
        if len(errors) == len(table) and len(values) > 1:
            table["standard error within the cohort"] = errors
            table["least difference of two samples"] = ndtri((1 + level) / 2) * np.sqrt(2) * errors
    return table


def findings_table(genes: pd.DataFrame) -> pd.DataFrame:
    """How many genes rose and fell in each contrast and type."""
    effect = genes["beta_difference" if "beta_difference" in genes else "log2_fold_change"]
    is_called = genes["verdict"] == "changed"
    counts = pd.DataFrame({"tested": 1, "up": is_called & (effect > 0), "down": is_called & (effect < 0)})
    return counts.groupby([genes["contrast"], genes["cell_type"]], observed=True).sum().reset_index()
