"""Judge a result without the truth."""

from __future__ import annotations

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from .._adata.store import Result, read_result, resolve_key
from .._adata.truth import pair_with_truth, read_truth, truth_in
from .._utils.messages import Function, InputError, require_count
from . import _style as style
from ._accuracy import against_truth
from ._proportions import proportions

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMED_SAMPLES = 5


def fit(adata: AnnData, key: str | None = None, *, n_genes: int = 15) -> Figure:
    """Draw how well each sample is explained, and the genes that are explained worst.

    Parameters
    ----------
    adata
        Samples that hold a result.
    key
        Which result; it may be left out if there is only one.
    n_genes
        How many genes to name. They often are markers of a type that the reference lacks.

    Returns
    -------
    A figure: the samples ranked by fit and by unexplained fraction, flagged ones in red; with a reference, the genes.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor", method="nnls")
    >>> len(em.pl.fit(bulk).axes)
    3
    """
    require_count(n_genes, "n_genes")
    result = read_result(adata, key)
    measures = [name for name in ("fit", "unexplained") if name in result.obs]
    if not measures:
        raise InputError(
            "This result holds no measure of fit. Run ",
            Function("tl.deconvolve"),
            " or ",
            Function("tl.iecp"),
            " on these samples.",
        )
    figure, axes = style.panels(len(measures) + ("misfit" in result.var), 4, max(3.8, 1 + 0.18 * n_genes))
    for ax, measure in zip(axes, measures, strict=False):
        _ranked(ax, adata, result, measure)
    if "misfit" in result.var:
        misfit = np.nan_to_num(result.var["misfit"].astype(np.float64))
        worst = np.argsort(-np.abs(misfit), kind="stable")[: min(n_genes, max(1, np.count_nonzero(misfit)))]
        axes[-1].barh(range(len(worst)), misfit[worst], color=style.INK)
        axes[-1].set(xlabel="Misfit (above 0: more in the bulk)", title="Genes explained worst")
        style.label_y(axes[-1], adata.var_names[worst].tolist())
    return figure


def _ranked(ax: Axes, adata: AnnData, result: Result, measure: str) -> None:
    """The samples from worst to best, with the worst ones listed in the corner that the curve leaves free."""
    values = result.obs[measure].astype(np.float64)
    is_fit = measure == "fit"
    order = np.argsort(values if is_fit else -values, kind="stable")
    flagged = np.asarray(result.obs.get("flagged", np.zeros(adata.n_obs)), dtype=bool)[order]
    ranks = np.arange(1, adata.n_obs + 1)
    for chosen, color in ((~flagged, style.INK), (flagged, style.ALERT)):
        ax.plot(
            ranks[chosen],
            values[order][chosen],
            color=color,
            clip_on=False,
            in_layout=False,
            **style.dots(min(adata.n_obs, 300)),
        )
    worst = [f"{style.literal(adata.obs_names[row], 28)}  {values[row]:.3f}" for row in order[:_NAMED_SAMPLES]]
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0}
    height, edge = (0.03, "bottom") if is_fit else (0.97, "top")
    ax.text(
        0.98,
        height,
        "\n".join(["Worst:", *worst]),
        transform=ax.transAxes,
        ha="right",
        va=edge,
        fontsize="x-small",
        in_layout=False,
        bbox=box,
    )
    # A fixed least range keeps small differences from looking alarming.
    shortfall = 1 - values[order] if is_fit else values[order]
    # All but the worst fifth lie below the list, and must leave it a third of the height.
    span = max(0.2 if is_fit else 0.25, 1.05 * np.nanmax(shortfall), 1.5 * shortfall[len(order) // 5])
    ax.set_ylim((1 - span, 1) if is_fit else (0, span))
    if span > 1:
        ax.set_yticks(np.linspace(0, 1, 5))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.set(xlabel="Samples, worst first", ylabel="Fit" if is_fit else "Unexplained fraction")
    verdict = f"{flagged.sum():,} of {adata.n_obs:,} samples flagged" if "flagged" in result.obs else "Unexplained"
    ax.set_title("Fit" if is_fit else verdict)


def summary(adata: AnnData, key: str | None = None, *, groupby: str | None = None) -> Figure:
    """Draw one figure to show a colleague: the composition of each sample, each type's spread, and how far to trust it.

    Parameters
    ----------
    adata
        Samples that hold a result.
    key
        Which result; it may be left out if there is only one.
    groupby
        A column of ``obs`` whose groups are set apart.

    Returns
    -------
    A figure of stacked bars, boxes by type, the samples' fit and, if ``obsm["truth"]`` exists, the accuracy.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor", method="nnls")
    >>> figure = em.pl.summary(bulk, groupby="condition")
    """
    key = resolve_key(adata, key)
    result = read_result(adata, key)
    n_groups = len(style.groups_of(adata, groupby)[1])
    measure = next((name for name in ("unexplained", "fit") if name in result.obs), None)
    known = _comparable_truth(adata, result)
    has_truth = known is not None
    widths = [np.clip(0.25 * len(result.cell_types) * (1 + n_groups), 4, 10)] + [3] * (bool(measure) + has_truth)
    size = (
        max(9 + style.legend_width(result.cell_types), sum(widths) + 2.5),
        (8.5 if len(result.cell_types) <= 15 else 11) + 0.8 * style.text_width(result.cell_types),
    )
    figure = plt.figure(figsize=size, layout="constrained")
    halves = figure.add_gridspec(2, 1)
    above, below = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    bars = proportions(adata, key, groupby=groupby, ax=above.subplots())
    if adata.n_obs < 8:  # or one bar would fill the page
        bars.set_box_aspect(3 / adata.n_obs)
    axes = [style.panel(ax, 0, 0) for ax in below.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]]
    proportions(adata, key, groupby=groupby, kind="types", ax=axes[0])
    if measure is not None:
        _ranked(axes[1], adata, result, measure)
    if known is not None:
        against_truth(axes[-1], result, known)
    facts = [f"{adata.n_obs:,} sample{'s' * (adata.n_obs > 1)}", f"{len(result.cell_types)} cell types"]
    if "method" in result.params:
        facts.append(f"{result.params['method']} with{'out' * (result.function == 'iecp')} a reference")
    if result.bounds is not None and result.params.get("interval"):
        facts.append(f"{result.params['interval']:.0%} intervals")
    figure.suptitle(style.literal(", ".join(facts), 200))
    return figure


def _comparable_truth(adata: AnnData, result: Result) -> pd.DataFrame | None:
    """The truth, if there is one and it is of the estimated types. A summary is drawn without any other."""
    if "truth" not in adata.obsm or not result.function:
        return None
    try:
        known = read_truth(adata, truth_in(result.unit, adata))
        pair_with_truth(known, result)
    except InputError:
        return None
    return known
