"""Judge a result without the truth."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.ticker import MaxNLocator

from .._adata.store import Result, read_result
from .._utils.messages import Function, InputError, require_count
from . import _style as style
from ._paper import styled

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMED_SAMPLES = 3


@styled
def fit(adata: AnnData, key: str | None = None, *, n_genes: int = 15) -> Figure:
    """Draw how well each sample is explained, and the genes that are explained worst.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    n_genes
        How many genes to name. They often are markers of a type that the reference lacks.

    Returns
    -------
    A figure: the samples ranked by fit and by unexplained fraction, flagged ones in red; with a reference, the genes.

    See Also
    --------
    equimix.tl.markers : With ``other``, the genes of the content that the reference lacks.
    equimix.pl.summary : The fit beside the proportions.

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
    figure, axes = style.panels(len(measures) + ("misfit" in result.var), 2.3, max(2.3, 0.6 + 0.12 * n_genes))
    for ax, measure in zip(axes, measures, strict=False):
        draw_ranked(ax, adata, result, measure)
    if "misfit" in result.var:
        misfit = np.nan_to_num(result.var["misfit"].astype(np.float64))
        worst = np.argsort(-np.abs(misfit), kind="stable")[: min(n_genes, max(1, np.count_nonzero(misfit)))]
        axes[-1].barh(range(len(worst)), misfit[worst], color=style.INK)
        residual = (
            "Beta value, observed \N{MINUS SIGN} fitted" if result.assay.is_bounded else "log2 (observed / fitted)"
        )
        axes[-1].set(xlabel=residual, title=f"{result.assay.columns.capitalize()} explained worst")
        style.label_y(axes[-1], adata.var_names[worst].tolist())
    return figure


def draw_ranked(ax: Axes, adata: AnnData, result: Result, measure: str) -> None:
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
            **style.dots(4 * min(adata.n_obs, 300)),
        )
    worst = [f"{style.literal(adata.obs_names[row], 28)}  {values[row]:.3f}" for row in order[:_NAMED_SAMPLES]]
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0}
    shortfall = 1 - values[order] if is_fit else values[order]
    # The curve leaves free the corner beyond its better end or, if most samples fall far short, that of its worse end.
    is_far = np.median(shortfall) > 0.45
    is_low = is_fit != is_far
    ax.text(
        0.03 if is_far else 0.98,
        0.03 if is_low else 0.97,
        "\n".join(["Lowest:" if is_fit else "Highest:", *worst]),
        transform=ax.transAxes,
        ha="left" if is_far else "right",
        va="bottom" if is_low else "top",
        fontsize="x-small",
        in_layout=False,
        bbox=box,
        zorder=2.2,  # above the points, below the axes' lines
    )
    # A fixed least range keeps small differences from looking alarming.
    span = max(0.2 if is_fit else 0.25, 1.05 * np.nanmax(shortfall), min(1, 1.5 * shortfall[len(order) // 5]))
    ax.set_ylim((1 - span, 1) if is_fit else (0, span))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    unexplained = "Unexplained proportion" if result.estimates_unknown else "Relative residual"
    ax.set(xlabel="Samples, ranked", ylabel="Fit (correlation)" if is_fit else unexplained)
    verdict = f"Fit: {flagged.sum():,} of {adata.n_obs:,} flagged" if "flagged" in result.obs else "Fit"
    ax.set_title(verdict if is_fit else "Unexplained")
