"""The tests between groups."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from .. import tl
from .._adata.store import Result
from .._utils.messages import InputError, Parameter, listing, require_choice
from .._utils.types import Ints
from ..tl._compared import Merge, as_tested, read_compared
from . import _style as style
from ._paper import COLUMNS, new_figure, styled
from ._trends import draw_trends

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_UNPLACED = "#e6a800"
# Evidence is drawn up to this -log10 q.
_CEILING = 8


@styled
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
        Bulk samples with a result, which are tested; or a table of :func:`equimix.tl.differential_abundance`, of which
        only the fold changes can be drawn.
    by, control, covariates, subject, key, merge, relative_to
        As for that function. A numeric trait is drawn as in :func:`trends`.

    Returns
    -------
    The figure. A filled point has a q-value below 0.05.

    See Also
    --------
    equimix.tl.differential_abundance : The test, as a table.
    equimix.pl.trends : Scatter plots alone, for a numeric trait.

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
    if result is None or by is None or isinstance(source, pd.DataFrame):
        figure = new_figure(*_forest_size(table, names, 0))
        _forests(figure, table, names, relative_to)
        return figure
    column = pd.Series(source.obs[by])
    if column.dtype.kind in "fiu" and column.nunique() > 2 and control is None:
        heights = [0.4 + 1.2 * style.grid_shape(len(names))[0], 0.9 + 0.125 * len(names)]
        figure = new_figure(COLUMNS[-1], sum(heights))
        grid = figure.add_gridspec(2, 1, height_ratios=heights)
        # The slope of a ratio is not that of the proportion, which is what the points show.
        tests = table if relative_to is None else None
        draw_trends(figure.add_subfigure(grid[0]), result, column.to_numpy(np.float64), by, names, tests)
        _forests(figure.add_subfigure(grid[1]), table, names, relative_to)
        return figure
    codes, groups = style.groups_of(source, by, numbered=True)
    width, height = _forest_size(table, names, 1)
    figure = new_figure(width, max(height, 1.3 + len(names) * min(0.3, 0.1 + 0.06 * len(groups))))
    _proportions_by_group(_forests(figure, table, names, relative_to, groups), result, codes, groups)
    return figure


def _forest_size(table: pd.DataFrame, names: list[str], n_others: int) -> tuple[float, float]:
    return style.text_width(names) + 1.7 * (table["contrast"].nunique() + n_others) + 0.5, 1.3 + 0.15 * len(names)


def _forests(
    figure: Figure | SubFigure,
    table: pd.DataFrame,
    names: list[str],
    relative_to: str | None,
    groups: dict[str, str] | None = None,
) -> Axes:
    """A panel for each contrast, and the legend. With ``groups`` the first panel, which is returned, is left empty."""
    contrasts = table["contrast"].unique().tolist()
    widths = [1.4] * bool(groups) + [1] * len(contrasts)
    axes = [
        style.panel(ax, 0, 0)
        for ax in figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)[0]
    ]
    style.label_y(axes[0], names)
    room = (figure.bbox.width / figure.dpi - style.text_width(names) - 0.5) / sum(widths)
    for ax, contrast in zip(axes[-len(contrasts) :], contrasts, strict=True):
        draw_changes(ax, table[table["contrast"] == contrast], names)
        group, is_of_groups, control = str(contrast).partition(" vs ")
        unit = "log2 fold change " + ("in proportion" if relative_to is None else f"in the ratio to {relative_to}")
        if is_of_groups:
            ax.set_title(f"{style.wrapped(group, room)}\n{style.wrapped(f'vs {control}', room)}", fontsize=7)
        ax.set_xlabel(style.wrapped(unit if is_of_groups else f"{unit} per unit of {contrast}", room, 4))
    point: dict[str, Any] = {"color": style.INK, "marker": "o", "linestyle": ""}
    symbols: dict[str, str | Artist] = {
        "q < 0.05": Line2D([], [], **point),
        "q ≥ 0.05": Line2D([], [], markerfacecolor="white", markeredgewidth=0.8, **point),
        "95% CI, FDR-adjusted": Line2D([], [], color=style.INK),
    }
    if groups:
        symbols = {**groups, "median": Line2D([], [], color="black", marker="|", linestyle="", markersize=6), **symbols}
    style.legend_below(figure, symbols)
    return axes[0]


def draw_changes(ax: Axes, rows: pd.DataFrame, names: list[str]) -> None:
    """Each type's fold change and interval, in the row of its name; filled if it is called."""
    places = [names.index(name) for name in rows["cell_type"]]
    ax.axvline(0, color=style.FAINT, linewidth=0.8, zorder=0)
    ax.hlines(places, rows["lower"], rows["upper"], color=style.INK)
    fills = np.where(rows["qvalue"] < 0.05, style.INK, "white")
    ax.scatter(rows["log2_fold_change"], places, c=fills, edgecolors=style.INK, linewidths=0.8, zorder=3)
    # A type that is almost absent has a vast interval, which runs off the panel rather than squash the others.
    ends = np.fmax(rows["lower"].abs(), rows["upper"].abs())
    limit = 1.08 * max(min(ends.max(), 3 * ends.median()), rows["log2_fold_change"].abs().max())
    if limit > 0:
        ax.set_xlim(-limit, limit)
        for side, marker, is_cut in ((-1, "<", rows["lower"] < -limit), (1, ">", rows["upper"] > limit)):
            cut = np.array(places)[is_cut.to_numpy()]
            ax.plot(
                np.full(len(cut), side * limit),
                cut,
                marker,
                color=style.INK,
                markersize=2.5,
                clip_on=False,
                in_layout=False,
            )


def _proportions_by_group(ax: Axes, result: Result, codes: Ints, colors: dict[str, str]) -> None:
    step, rng = 0.8 / len(colors), np.random.default_rng(0)
    for code, color in enumerate(colors.values()):
        proportions = result.proportions[codes == code]
        rows = np.arange(proportions.shape[1]) - 0.4 + (code + 0.5) * step
        jittered = rows + rng.uniform(-0.3, 0.3, proportions.shape) * step
        ax.plot(proportions.ravel(), jittered.ravel(), color=color, **style.dots(2 * result.proportions.size))
        ax.vlines(np.median(proportions, axis=0), rows - step / 2, rows + step / 2, color="black", zorder=3)
    for row in range(1, len(result.cell_types), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
    style.proportion_axis(ax, "x", result)


@styled
def differential_expression(table: pd.DataFrame, *, contrast: str | None = None, n_labels: int = 4) -> Figure:
    """Draw a volcano plot for each cell type in which genes changed.

    Parameters
    ----------
    table
        From :func:`equimix.tl.differential_expression`.
    contrast
        Which contrast; it may be left out if there is only one.
    n_labels
        How many of each type's most significant genes to label.

    Returns
    -------
    A figure with a panel for each type in which a gene changed. Genes that changed, but in no type that can be named,
    have a colour of their own. If no type has a finding, it is a histogram of the genes' p-values.

    See Also
    --------
    equimix.tl.differential_expression : Run the test.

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
    table = table[table["contrast"] == contrast]
    by_type = {str(name): rows for name, rows in table.groupby("cell_type", observed=True)}
    shown = {name: rows for name, rows in by_type.items() if (rows["verdict"] == "changed").any()}
    noun = "probe" if effect == "beta_difference" else "gene"
    if not shown:
        return _no_finding(table, contrast, noun)
    per_row = -(-len(shown) // -(-len(shown) // (4 if len(shown) <= 16 else 5)))
    n_rows = -(-len(shown) // per_row)
    figure, axes = style.panels(
        len(shown), 2.2 if per_row < 4 else 1.44, min(1.7, 8 / n_rows) + 0.9 / n_rows, per_row=per_row
    )
    size = (figure.get_figwidth() - 0.3) / per_row - 0.35, (figure.get_figheight() - 0.9) / n_rows - 0.3
    quantity = {"log2_fold_change": "log2 fold change", "beta_difference": "Difference in beta value"}[effect]
    for place, (ax, (name, rows)) in enumerate(zip(axes, shown.items(), strict=True)):
        _volcano(ax, rows.assign(x=rows[effect]), n_labels, size)
        ax.set_title(
            style.wrapped(f"{name} ({(rows['verdict'] == 'changed').sum():,}\N{NO-BREAK SPACE}changed)", size[0]),
            fontsize=7,
        )
        ax.set_ylabel("" if place % per_row else "\N{MINUS SIGN}log10 q")
        if place >= len(axes) - per_row:
            ax.set_xlabel(quantity + ("" if " vs " in contrast else " per unit"))
    kinds = {"changed here": style.ALERT, "changed, type unknown": _UNPLACED, "not significant": style.FAINT}
    style.legend_below(figure, {kind: Line2D([], [], color=c, marker="o", linestyle="") for kind, c in kinds.items()})
    title = style.wrapped(contrast, figure.get_figwidth() - 0.6)
    if rest := [name for name in by_type if name not in shown]:
        names = ", ".join(rest) if len(rest) <= 6 else f"the other {len(rest)} types"
        title += "\n" + style.wrapped(f"No significant {noun} in {names}", figure.get_figwidth() - 0.6)
    figure.suptitle(title)
    return figure


def _volcano(ax: Axes, rows: pd.DataFrame, n_labels: int, size: tuple[float, float]) -> None:
    rows = rows.assign(y=np.minimum(-np.log10(rows["qvalue"] + 1e-300), _CEILING))
    is_called, is_unplaced = rows["verdict"] == "changed", rows["verdict"] == "changed, type unknown"
    for chosen, color in ((~is_called & ~is_unplaced, style.FAINT), (is_unplaced, _UNPLACED), (is_called, style.ALERT)):
        ax.plot(rows["x"][chosen], rows["y"][chosen], color=color, **style.dots(max(int(chosen.sum()), 400)))
    limit, top = 1.15 * np.nanmax(rows["x"].abs().to_numpy(), initial=0.01), 1.2 * max(1.5, rows["y"].max())
    ax.axhline(-np.log10(0.05), color=style.FAINT, linewidth=0.6, linestyle="--", zorder=0)
    ticks = range(0, min(int(top), _CEILING) + 1, 1 if top < 5 else 2)
    ax.set_yticks(ticks, [f"≥{tick}" if tick == _CEILING else str(tick) for tick in ticks])
    ax.set(xlim=(-limit, limit), ylim=(-0.03 * top, top))
    _name_genes(ax, rows[is_called].nsmallest(n_labels, ["qvalue", "gene_pvalue"]), size)


def _name_genes(ax: Axes, rows: pd.DataFrame, size: tuple[float, float]) -> None:
    """Each name in the nearest free place beside its point. Lengths are in points, in axes of ``size`` inches."""
    width, height = 72 * size[0], 72 * size[1]
    points = ax.transLimits.transform(rows[["x", "y"]].to_numpy(np.float64)) * (width, height)
    taken = [Bbox.from_bounds(x - 1.5, y - 1.5, 3, 3) for x, y in points]
    offsets = [
        (side * 3, up * 7) for up in (0, *(sign * n for n in range(1, 12) for sign in (1, -1))) for side in (1, -1)
    ]
    for gene, x, y, (across, up) in zip(rows["gene"], rows["x"], rows["y"], points, strict=True):
        name = style.literal(gene, 18)
        length = 3.9 * len(name)
        for right, above in offsets:
            box = Bbox.from_bounds(across + right - length * (right < 0), up + above - 3, length, 6)
            if box.x0 >= 0 and box.x1 <= width and box.y0 >= 0 and box.y1 <= height and not box.count_overlaps(taken):
                taken.append(box)
                line = {"arrowstyle": "-", "color": style.INK, "linewidth": 0.3, "shrinkA": 0, "shrinkB": 1}
                ax.annotate(
                    name,
                    (x, y),
                    (right, above),
                    textcoords="offset points",
                    ha="left" if right > 0 else "right",
                    va="center",
                    fontsize="x-small",
                    in_layout=False,
                    bbox={"pad": 0, "facecolor": "white", "alpha": 0.85, "linewidth": 0},
                    arrowprops=line | {"relpos": (int(right < 0), 0.5)} if above else None,
                )
                break


def _no_finding(table: pd.DataFrame, contrast: str, noun: str) -> Figure:
    """The genes' p-values, which tell a study without a signal from one with too little power to place it."""
    figure, (ax,) = style.panels(1, COLUMNS[0], 2.5)
    pvalues = table.drop_duplicates("gene")["gene_pvalue"].dropna()
    ax.hist(pvalues, np.linspace(0, 1, 21).tolist(), color=style.FAINT, edgecolor="white", linewidth=0.4)
    ax.axhline(len(pvalues) / 20, color=style.INK, linestyle="--", linewidth=0.8, label="expected without any change")
    ax.legend(frameon=False, loc="upper right")
    ax.set(
        xlim=(0, 1),
        ylim=(0, 1.2 * ax.get_ylim()[1]),
        xlabel="p-value of a change in any type",
        ylabel=f"{noun.capitalize()}s",
    )
    lines = [style.wrapped(contrast, 2.8), f"No significant {noun} in any of {table['cell_type'].nunique()} types"]
    if n_unplaced := table["gene"][table["verdict"] == "changed, type unknown"].nunique():
        lines.append(f"{n_unplaced:,} changed in a type that cannot be named")
    ax.set_title("\n".join(lines))
    return figure


def _checked(table: pd.DataFrame, columns: list[str], test: str) -> pd.DataFrame:
    if (
        not isinstance(table, pd.DataFrame)
        or table.empty
        or not {"cell_type", "contrast", "qvalue", *columns} <= {*table}
    ):
        raise InputError(f"Expected the table that `tl.differential_{test}` returns, with some rows.")
    return table
