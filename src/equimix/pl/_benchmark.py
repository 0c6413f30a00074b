"""The figures of the reference-matching study."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from .._utils.messages import Function, InputError, require_choice
from . import _style as style
from ._paper import styled
from ._proportions import draw_boxes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@styled
def benchmark(table: pd.DataFrame, metric: Literal["rmse", "ccc", "r"] = "rmse") -> Figure:
    """Draw which method and which reference did best.

    Parameters
    ----------
    table
        From :func:`equimix.tl.benchmark`.
    metric
        ``"rmse"`` draws boxes by method and matching, of each repeat's median RMSE over samples (of the samples' own,
        if there is one repeat). ``"ccc"`` and ``"r"`` draw heatmaps by cell type and method, of medians over repeats.

    Returns
    -------
    A figure with a panel for each condition of the samples, and for heatmaps also for each matching.

    See Also
    --------
    equimix.tl.benchmark : Run the comparison.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> table = em.tl.benchmark(cells, cell_type="cell_type", donor="donor", methods=["nnls"], n_repeats=2)
    >>> boxes, heatmaps = em.pl.benchmark(table), em.pl.benchmark(table, "ccc")
    """
    require_choice(metric, ("rmse", "ccc", "r"), "metric")
    labels = ["method", "matching", "condition", "cell_type"]
    if not isinstance(table, pd.DataFrame) or not {*labels, "repeat", "sample", metric} <= {*table} or table.empty:
        raise InputError(
            "Expected the table that ", Function("tl.benchmark"), " returns, with its columns and at least one row."
        )
    table = table.astype(dict.fromkeys(labels, str))
    return _boxes(table) if metric == "rmse" else _heatmaps(table, metric)


def _matchings(table: pd.DataFrame) -> list[str]:
    usual = ["matched", "mismatched", "combined small", "combined full"]
    return sorted(table["matching"].unique(), key=[*usual, *table["matching"].unique()].index)


def _boxes(table: pd.DataFrame) -> Figure:
    methods, conditions = table["method"].unique().tolist(), table["condition"].unique().tolist()
    colors = style.colors_of(_matchings(table))
    unit = "repeat" if table["repeat"].nunique() > 1 else "sample"
    errors = table.groupby(["condition", "method", "matching", unit], observed=True)["rmse"].median().dropna()
    slot = 0.8 / len(colors)
    figure, axes = style.panels(
        len(conditions), max(3, 1.4 + len(methods) * (0.12 + 0.12 * len(colors))), 2.8, per_row=2
    )
    panels, drawn = dict(zip(conditions, axes, strict=True)), set()
    for (condition, method, matching), values in errors.groupby(level=[0, 1, 2]):
        centre = methods.index(method) - 0.4 + slot * (list(colors).index(matching) + 0.5)
        ax = panels[condition]
        draw_boxes(ax, values.to_numpy()[:, None], np.array([centre]), 0.85 * slot, [colors[matching]])
        ax.plot(np.full(len(values), centre), values, color=colors[matching], **style.dots(len(errors)))
        drawn.add((condition, method))
    for condition, ax in panels.items():
        style.label_x(ax, range(len(methods)), methods)
        for place, method in enumerate(methods):
            if (condition, method) not in drawn:
                ax.annotate("failed", (place, 0.02), xycoords=("data", "axes fraction"), ha="center", color=style.ALERT)
        ax.set(xlim=(-0.6, len(methods) - 0.4), ylim=(0, 1.05 * errors.max() if len(errors) else 1), ylabel="RMSE")
        if len(conditions) > 1:
            ax.set_title(f"Samples: {style.literal(condition)}")
    if len(colors) > 1:
        style.legend(axes[min(1, len(axes) - 1)], colors, "Reference")
    return figure


def _heatmaps(table: pd.DataFrame, metric: str) -> Figure:
    if table[metric].isna().all():
        raise InputError("No fit had enough samples for a correlation. Draw 'rmse', or test more donors.")
    methods, cell_types, matchings = table["method"].unique(), table["cell_type"].unique(), _matchings(table)
    keys = ["condition", "matching", "cell_type", "method"]
    medians = table.groupby([*keys, "repeat"])[metric].first().groupby(keys).median().unstack("method")
    present = set(medians.index.droplevel("cell_type"))
    cases = [(condition, matching) for condition in table["condition"].unique() for matching in matchings]
    cases = [case for case in cases if case in present]
    per_row = min(4, len(matchings))
    width = max(1.3, 0.3 * len(methods)) + (1 + style.text_width(cell_types)) / per_row
    figure, axes = style.panels(len(cases), width, 1.1 + min(5, 0.16 * len(cell_types)), per_row=per_row)
    for place, (ax, case) in enumerate(zip(axes, cases, strict=True)):
        values = medians.loc[case].reindex(index=cell_types, columns=methods)
        style.heatmap(ax, values, None, limits=(-1, 1), cmap="RdBu")
        parts = (f"Samples: {case[0]}", f"Reference: {case[1]}")
        shown = [part for part, column in zip(parts, keys, strict=False) if table[column].nunique() > 1]
        ax.set_title("\n".join(map(style.literal, shown)), fontsize="small" if per_row < 4 else "x-small")
        if place % per_row:
            ax.set_yticks([])
    figure.colorbar(axes[0].images[0], ax=axes, label={"ccc": "Lin's CCC", "r": "Pearson's r"}[metric], shrink=0.7)
    return figure
