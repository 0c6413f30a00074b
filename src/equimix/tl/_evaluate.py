"""Score results against known proportions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from .._adata.store import read_result, resolve_key, result_keys
from .._adata.truth import pair_with_truth, read_truth
from .._utils import metrics
from .._utils.messages import require_choice

if TYPE_CHECKING:
    from anndata import AnnData

BASELINE = "equal shares"


def evaluate(
    adata: AnnData,
    key: str | Sequence[str] | None = None,
    *,
    truth: str | pd.DataFrame = "truth",
    by: Literal["result", "cell_type", "sample", "entry"] = "result",
    merge: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Score results against known proportions, beside the guess that all types have equal shares.

    That guess is hard to beat where compositions vary little, so a result is only as good as its distance from it.
    Types pair by name; the unnamed components of :func:`~equimix.tl.iecp` pair for the greatest summed correlation.

    Parameters
    ----------
    adata
        Samples that hold results.
    key
        Which results; by default all.
    truth
        An entry of ``obsm``, or a samples x types table. It may be in percent (any value above 1), need not sum to 1,
        and may have gaps. Simulations hold shares of cells in ``"truth"`` and shares of RNA in ``"truth_rna"``.
    by
        What a row stands for.
    merge
        Estimated types to add up under the truth's labels, such as ``{"CD4 T": "T", "CD8 T": "T"}``.

    Returns
    -------
    A tidy table with the column ``result`` (a key, or ``"equal shares"``) and, for each ``by``:

    ``"result"``
        ``unit``; ``rmse`` over all entries; means over types of Pearson's ``r``, Lin's ``ccc`` and the ``angle`` in
        degrees; ``sample_r``, the mean r within samples; ``sample_rmse``, the median of the samples' RMSE.
    ``"cell_type"``
        ``cell_type``, the estimated type it is ``paired_with``, ``rmse``, ``r``, ``ccc``, ``angle``, and the mean
        ``error`` (estimate minus truth) and ``percent_error``.
    ``"sample"``
        ``sample``, ``rmse``, ``r``, ``ccc`` and ``angle``.
    ``"entry"``
        ``sample``, ``cell_type``, ``truth``, ``estimate``, ``error`` and ``percent_error``.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, cell_type="cell_type", donor="donor")
    >>> em.tl.evaluate(bulk).sort_values("rmse")["result"].tolist()
    ['deconv', 'equal shares']
    """
    require_choice(by, ("result", "cell_type", "sample", "entry"), "`by`")
    keys = [key] if isinstance(key, str) else list(key or result_keys(adata) or [resolve_key(adata, None)])
    known = read_truth(adata, truth)
    tables, n_types = [], known.shape[1]
    for name in keys:
        result = read_result(adata, name)
        estimate, partners = pair_with_truth(known, result, merge)
        tables.append(score_table(known, estimate, by, result=name, unit=result.unit, partners=partners))
        n_types = max(n_types, len({(merge or {}).get(label, label) for label in result.cell_types}))
    equal = pd.DataFrame(1 / n_types, index=known.index, columns=known.columns)
    tables.append(score_table(known, equal, by, result=BASELINE))
    return pd.concat(tables, ignore_index=True)


def score_table(
    truth: pd.DataFrame,
    estimate: pd.DataFrame,
    by: str,
    *,
    result: str,
    unit: str | None = None,
    partners: list[str] | None = None,
) -> pd.DataFrame:
    """The rows of :func:`evaluate` for one estimate that is already paired with the truth."""
    known, guess = truth.to_numpy(), estimate.to_numpy()
    columns: dict[str, object]
    if by == "result":
        columns = {"unit": [unit or ""], **metrics.overall(known, guess)}
    elif by == "cell_type":
        columns = {"cell_type": truth.columns, "paired_with": partners or "", **metrics.by_column(known, guess)}
    elif by == "sample":
        scores = metrics.by_column(known.T, guess.T)
        columns = {"sample": truth.index, **{name: scores[name] for name in ("rmse", "r", "ccc", "angle")}}
    else:
        columns = {
            "sample": np.repeat(truth.index, truth.shape[1]),
            "cell_type": np.tile(truth.columns, len(truth)),
            "truth": known.ravel(),
            "estimate": guess.ravel(),
            "error": (guess - known).ravel(),
            "percent_error": metrics.percent_error(known, guess).ravel(),
        }
    return pd.DataFrame({"result": result, **columns})
