"""Score results against known proportions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from .._adata.store import read_result, resolve_key, result_keys
from .._adata.truth import merge_truth, pair_with_truth, read_truth, truth_in
from .._utils import metrics
from .._utils.messages import require_choice
from ..reference import renaming

if TYPE_CHECKING:
    from anndata import AnnData

BASELINE = "equal shares"


def evaluate(
    adata: AnnData,
    key: str | Sequence[str] | None = None,
    *,
    truth: str | pd.DataFrame | None = None,
    by: Literal["result", "cell_type", "sample", "entry"] = "result",
    merge: Mapping[str, str | Iterable[str]] | None = None,
) -> pd.DataFrame:
    """Score results against known proportions, beside the baseline of equal proportions.

    Where compositions are even and vary little, the baseline has a low error too, so judge a result against it. Types
    are matched by name, and the unnamed components of :func:`~equimix.tl.iecp` by correlation.

    Parameters
    ----------
    adata
        Bulk samples with one or more results.
    key
        The results to score; by default all.
    truth
        An entry of ``obsm``, or a samples x types table. It may be in percent, need not sum to 1, and may have missing
        values. By default ``"truth"``, or a simulation's ``"truth_rna"`` for a result in proportions of RNA.
    by
        What a row stands for.
    merge
        Types to add up under one label, such as ``{"CD4 T": "T", "CD8 T": "T"}`` or ``{"T": ["CD4 T", "CD8 T"]}``.
        A truth that has the fine types is added up too.

    Returns
    -------
    A tidy table with the column ``result`` (a key, or ``"equal shares"``) and, for each ``by``:

    ``"result"``
        ``unit``; the root mean squared error ``rmse`` over all entries; means over types of Pearson's ``r``, Lin's
        concordance ``ccc`` and the ``angle`` in degrees; ``sample_r``, the mean r within samples; ``sample_rmse``, the
        median of the samples' RMSE.
    ``"cell_type"``
        ``cell_type``, the estimated type it is ``paired_with``, ``rmse``, ``r``, ``ccc``, ``angle``, and the mean
        ``error`` (estimate minus truth) and ``percent_error``.
    ``"sample"``
        ``sample``, ``rmse``, ``r``, ``ccc`` and ``angle``.
    ``"entry"``
        ``sample``, ``cell_type``, ``truth``, ``estimate``, ``error`` and ``percent_error``.

    See Also
    --------
    equimix.pl.accuracy : Plot the estimates against the truth.
    equimix.tl.benchmark : Compare methods and references on held-out donors.
    equimix.sim.mixtures : Simulate samples of known composition.

    References
    ----------
    - The concordance correlation coefficient: Lin 1989, *Biometrics*. https://doi.org/10.2307/2532051

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, cell_type="cell_type", donor="donor")
    >>> em.tl.evaluate(bulk).sort_values("rmse")["result"].tolist()
    ['deconv', 'equal shares']
    """
    require_choice(by, ("result", "cell_type", "sample", "entry"), "kind of row")
    keys = [key] if isinstance(key, str) else list(key or result_keys(adata) or [resolve_key(adata, None)])
    results = {name: read_result(adata, name) for name in keys}
    sources = {name: truth_in(result.unit, adata) if truth is None else "" for name, result in results.items()}
    truths = {one: read_truth(adata, one if truth is None else truth) for one in dict.fromkeys(sources.values())}
    every = [kind for result in results.values() for kind in result.cell_types]
    labels = renaming(merge or {}, [*every, *(kind for known in truths.values() for kind in known.columns)])
    truths = {source: merge_truth(known, labels) for source, known in truths.items()}
    tables, n_types = [], max(len({labels[kind] for kind in result.cell_types}) for result in results.values())
    for name, result in results.items():
        estimate, partners = pair_with_truth(known := truths[sources[name]], result, labels)
        tables.append(score_table(known, estimate, by, result=name, unit=result.unit, partners=partners))
    for source, known in truths.items():
        equal = pd.DataFrame(1 / max(n_types, known.shape[1]), index=known.index, columns=known.columns)
        is_second = source == "truth_rna" and len(truths) > 1
        tables.append(score_table(known, equal, by, result=BASELINE + " of RNA" * is_second))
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
