"""The tests between groups."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from .. import tl
from .._adata.store import Result
from .._utils.messages import InputError, Parameter, listing, require_choice
from ..tl._compared import Merge, as_tested, read_compared
from ._style import (
    ALERT,
    FAINT,
    INK,
    dots,
    groups_of,
    label_y,
    legend,
    legend_width,
    literal,
    panel,
    panels,
    proportion_label,
    text_width,
)

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_UNPLACED, _DOWN = "#e6a800", "#24407a"
# Evidence is drawn up to this -log10 q.
_CEILING = 8


def differential_abundance(
    source: AnnData | pd.DataFrame,
    by: str | None = None,
    *,
    control: object = None,
    covariates: str | Iterable[str] | None = None,
    subject: str | None = None,
    key: str | pd.DataFrame | None = None,
    merge: Merge | None = None,
    relative_to: str | None = None,
) -> Figure:
    """Draw each type's proportions by group, beside its fold change with its confidence interval.

    Parameters
    ----------
    source
        Samples that hold a result, which are tested; or a table of :func:`equimix.tl.differential_abundance`, of which
        only the fold changes can be drawn.
    by, control, covariates, subject, key, merge, relative_to
        As for that function. A column of numbers is drawn as its lower and upper half.

    Returns
    -------
    The figure. A filled point has a q-value below 0.05.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor")
    >>> figure = em.pl.differential_abundance(bulk, "condition", control="healthy")
    """
    if isinstance(source, pd.DataFrame):
        table = _checked(source, ["log2_fold_change", "lower", "upper"], "abundance")
        result, names = None, table["cell_type"].unique().tolist()
    elif by is None:
        raise InputError("Name the column to compare by, as in `pl.differential_abundance(adata, 'condition')`.")
    else:
        table = tl.differential_abundance(
            source,
            by,
            control=control,
            covariates=covariates,
            subject=subject,
            key=key,
            merge=merge,
            relative_to=relative_to,
        )
        result = as_tested(read_compared(source, key), merge)
        names = result.cell_types
    contrasts = table["contrast"].unique().tolist()
    n_panels = len(contrasts) + (result is not None)
    size = (text_width(names) + 3.3 * n_panels + 1, 1.3 + len(names) * (0.3 + 0.1 * len(contrasts)))
    figure, grid = plt.subplots(1, n_panels, figsize=size, sharey=True, squeeze=False, layout="constrained")
    axes = [panel(ax, 0, 0) for ax in grid[0]]
    label_y(axes[0], names)
    if result is not None and by is not None and not isinstance(source, pd.DataFrame):
        groups = _proportions_by_group(axes[0], source, result, by)
        legend(axes[-1], groups, by)
        figure.set_figwidth(size[0] + legend_width(list(groups)))
    for ax, contrast in zip(axes[-len(contrasts) :], contrasts, strict=True):
        draw_changes(ax, table[table["contrast"] == contrast], names)
        ax.set_title(literal(contrast.replace(" vs ", "\nvs "), 64), fontsize="medium")
        ax.set_xlabel("log2 fold change" + ("" if relative_to is None else f"\nagainst {literal(relative_to, 30)}"))
    return figure


def draw_changes(ax: Axes, rows: pd.DataFrame, names: list[str]) -> None:
    """Each type's fold change and interval, in the row of its name; filled if it is called."""
    places = [names.index(name) for name in rows["cell_type"]]
    ax.axvline(0, color=FAINT)
    ax.hlines(places, rows["lower"], rows["upper"], color=INK)
    fills = np.where(rows["qvalue"] < 0.05, INK, "white")
    ax.scatter(rows["log2_fold_change"], places, c=fills, edgecolors=INK, zorder=3)


def _proportions_by_group(ax: Axes, adata: AnnData, result: Result, by: str) -> dict[str, str]:
    column = pd.Series(adata.obs[by])
    if column.dtype.kind in "fiu" and column.nunique() > 2:
        middle = np.sort(column[column < column.max()])[min(len(column) // 2, (column < column.max()).sum()) - 1]
        codes, colors = (column > middle).to_numpy(int), {f"up to {middle:.3g}": _DOWN, f"over {middle:.3g}": _UNPLACED}
    else:
        codes, colors = groups_of(adata, by)
    step, rng = 0.8 / len(colors), np.random.default_rng(0)
    for code, color in enumerate(colors.values()):
        proportions = result.proportions[codes == code]
        rows = np.arange(proportions.shape[1]) - 0.4 + (code + 0.5) * step
        jittered = rows + rng.uniform(-0.3, 0.3, proportions.shape) * step
        ax.plot(proportions.ravel(), jittered.ravel(), color=color, **dots(4 * result.proportions.size))
        ax.vlines(
            np.median(proportions, axis=0), rows - step / 2, rows + step / 2, color="black", linewidth=1.2, zorder=3
        )
    ax.set_xlabel(proportion_label(result))
    return colors


def differential_expression(table: pd.DataFrame, *, contrast: str | None = None, n_labels: int = 4) -> Figure:
    """Draw a volcano plot for each cell type.

    Parameters
    ----------
    table
        From :func:`equimix.tl.differential_expression`.
    contrast
        Which contrast; it may be left out if there is only one.
    n_labels
        How many of each type's surest genes to name.

    Returns
    -------
    The figure. Genes that changed, but in no type that can be named, have a colour of their own.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort(24)
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor")
    >>> figure = em.pl.differential_expression(em.tl.differential_expression(bulk, "condition", control="healthy"))
    """
    effect = "beta_difference" if "beta_difference" in getattr(table, "columns", ()) else "log2_fold_change"
    contrasts = _checked(table, ["gene", "verdict", "gene_pvalue", effect], "expression")["contrast"].unique().tolist()
    if contrast is None and len(contrasts) > 1:
        raise InputError(
            f"There are several contrasts ({listing(contrasts)}); choose one with ", Parameter("contrast", ...), "."
        )
    require_choice(contrast := contrast or contrasts[0], contrasts, "contrast")
    by_type = table[table["contrast"] == contrast].groupby("cell_type", observed=True)
    figure, axes = panels(by_type.ngroups, 3.1, 2.8, per_row=4)
    limit = 1.1 * np.nanmax(table[effect].abs().to_numpy(), initial=0.1)
    for ax, (name, rows) in zip(axes, by_type, strict=True):
        heights = np.minimum(-np.log10(rows["qvalue"] + 1e-300), _CEILING)
        is_called, is_unplaced = rows["verdict"] == "changed", rows["verdict"] == "changed, type unknown"
        for shown, color in ((~is_called & ~is_unplaced, FAINT), (is_unplaced, _UNPLACED), (is_called, ALERT)):
            ax.plot(rows[effect][shown], heights[shown], color=color, **dots(max(len(rows), 500)))
        _name_genes(
            ax, rows.assign(x=rows[effect], y=heights)[is_called].nsmallest(n_labels, ["qvalue", "gene_pvalue"])
        )
        ax.set_title(f"{literal(name, 24)} ({is_called.sum():,})", fontsize="medium")
        ax.set(xlim=(-limit, limit), ylim=(-0.2, _CEILING + 1 + 0.8 * n_labels), yticks=range(0, _CEILING + 1, 2))
    kinds = {"changed here": ALERT, "changed, type unknown": _UNPLACED, "not called": FAINT}
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for color in kinds.values()]
    figure.legend(handles, list(kinds), loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    figure.supxlabel(f"{effect.replace('_', ' ')}, {literal(contrast)}", fontsize="medium")
    figure.supylabel("-log10 q", fontsize="medium")
    return figure


def _name_genes(ax: Axes, rows: pd.DataFrame) -> None:
    """Each on a line of its own above the points, so that no two names overlap."""
    ranked = rows.sort_values("x", key=abs, ascending=False)
    for line, (gene, x, y) in enumerate(zip(ranked["gene"], ranked["x"], ranked["y"], strict=True)):
        ax.annotate(
            literal(gene, 18),
            (x, y),
            (x, _CEILING + 0.4 + 0.8 * (len(ranked) - 1 - line)),
            ha="right" if x > 0 else "left",
            fontsize="x-small",
            arrowprops={"arrowstyle": "-", "color": FAINT, "linewidth": 0.6, "relpos": (int(x > 0), 0)},
        )


def _checked(table: pd.DataFrame, columns: list[str], test: str) -> pd.DataFrame:
    if (
        not isinstance(table, pd.DataFrame)
        or table.empty
        or not {"cell_type", "contrast", "qvalue", *columns} <= {*table}
    ):
        raise InputError(f"Expected the table that `tl.differential_{test}` returns, with some rows.")
    return table
