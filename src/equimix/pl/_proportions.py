"""Proportions by sample and by group."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
from matplotlib.collections import PolyCollection

from .._adata.regroup import has_notable_other, with_other
from .._adata.store import Result, read_result
from .._utils.messages import require_choice
from .._utils.types import Floats, Ints
from . import _style as style

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

_NAMED_SAMPLES = 60
# More bars than this would be thinner than a pixel.
_MAX_BARS = 600
_MAX_WHISKERS = 200
_MAX_DOTS = 100


def proportions(
    adata: AnnData,
    key: str | None = None,
    *,
    groupby: str | None = None,
    kind: Literal["bars", "types"] = "bars",
    sort_by: str | None = None,
    other: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each sample's composition, with its intervals if the result has them and there is room.

    Parameters
    ----------
    adata
        Samples that hold a result.
    key
        Which result; it may be left out if there is only one. ``"truth"`` draws a simulation's truth.
    groupby
        A column of ``obs`` whose groups are set apart.
    kind
        ``"bars"`` stacks a bar for each sample; beyond 600 samples a bar is the mean of neighbours. ``"types"`` draws
        a box for each cell type and group, with a point for each sample.
    sort_by
        The cell type by whose proportion to sort the bars. By default up to 60 samples keep their order, and more are
        sorted by the type that varies most.
    other
        Draw proportions of the whole sample, with the unexplained fraction in grey. By default, if that is over a
        tenth of any.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.pseudobulk(em.datasets.cohort(), cell_type="cell_type", by="donor")
    >>> em.pl.proportions(bulk, "truth", groupby="condition").get_ylim()[1].item()
    1.0
    """
    require_choice(kind, ("bars", "types"), "kind of plot")
    result = read_result(adata, key)
    if other or (other is None and has_notable_other(result)):
        result = with_other(result)
    codes, groups = style.groups_of(adata, groupby)
    if sort_by is not None:
        require_choice(sort_by, result.cell_types, "cell type")
    n_types = len(result.cell_types)
    if kind == "types":
        width = np.clip(1.5 + n_types * (0.25 + 0.25 * len(groups)), 4, 16) + style.legend_width(list(groups))
        ax = style.panel(ax, width, 3.5 + 0.8 * style.text_width(result.cell_types))
        _boxes(ax, result, codes, groups)
        if groupby is not None:
            style.legend(ax, groups, groupby)
    else:
        below = style.text_width(adata.obs_names) if adata.n_obs <= _NAMED_SAMPLES else 0
        width = np.clip(1.5 + 0.25 * adata.n_obs, 2.2, 11) + style.legend_width(result.cell_types)
        ax = style.panel(ax, width, 4 + 0.8 * min(3, below) + (len(groups) > 4))
        _bars(ax, result, _order(result, codes, sort_by), codes, adata.obs_names.tolist(), list(groups))
        style.legend(ax, style.type_colors(result), reverse=True)
    ax.set_ylabel(style.proportion_label(result))
    return ax


def _order(result: Result, codes: Ints, sort_by: str | None) -> Ints:
    if sort_by is None and len(codes) <= _NAMED_SAMPLES:
        return np.argsort(codes, kind="stable")
    column = result.proportions.var(axis=0).argmax() if sort_by is None else result.cell_types.index(sort_by)
    return np.lexsort((-result.proportions[:, column], codes))


def _bars(ax: Axes, result: Result, order: Ints, codes: Ints, samples: list[str], groups: list[str]) -> None:
    n_samples, n_types = result.proportions.shape
    per_bar, gap = -(-n_samples // _MAX_BARS), max(0.5, 0.012 * n_samples)
    codes, sizes = codes[order], np.bincount(codes, minlength=len(groups))
    group_starts = np.cumsum(sizes) - sizes
    starts = np.flatnonzero((np.arange(n_samples) - group_starts[codes]) % per_bar == 0)
    widths = np.diff(starts, append=n_samples)
    heights = np.add.reduceat(np.nan_to_num(result.proportions[order]), starts) / widths[:, None]
    bases = np.cumsum(heights, axis=1) - heights
    is_named = n_samples <= _NAMED_SAMPLES
    margin = 0.08 if is_named else 0
    lefts = starts + gap * codes[starts] + margin
    rights = lefts + widths - 2 * margin
    for column, color in enumerate(style.type_colors(result).values()):
        low, high = bases[:, column], bases[:, column] + heights[:, column]
        corners = np.stack([(lefts, low), (lefts, high), (rights, high), (rights, low)]).transpose(2, 0, 1)
        # Smoothed edges would show as pale seams between touching bars.
        bars = PolyCollection(list(corners), facecolors=color, linewidths=0, antialiaseds=is_named)
        bars.set_rasterized(not is_named)
        ax.add_collection(bars)
    if result.bounds is not None and is_named and heights.size <= _MAX_WHISKERS:
        # Each whisker shows how tall its segment could be; they are staggered so as not to hide each other.
        across = lefts[:, None] + (1 - 2 * margin) * (np.arange(n_types) + 1) / (n_types + 1)
        lower, upper = (np.minimum(bases + bound[order], 1).ravel() for bound in result.bounds)
        ax.vlines(across.ravel(), lower, upper, color="black", linewidth=0.7, alpha=0.6)
        ax.plot(across.ravel(), (bases + heights).ravel(), ".", color="black", markersize=2.5)
    ax.set(xlim=(-margin, rights[-1] + 2 * margin), ylim=(0, max(1, round(heights.sum(axis=1).max(), 6))))
    if is_named:
        style.label_x(ax, (lefts + rights) / 2, [samples[row] for row in order])
    else:
        ax.set(xticks=[], xlabel=f"{n_samples:,} samples" + (f", {per_bar} to a bar" if per_bar > 1 else ""))
    if groups != [""]:
        inches = 0.9 * ax.bbox.width / ax.figure.dpi
        has_room = all(len(name) <= 11 * inches * size / n_samples for name, size in zip(groups, sizes, strict=True))
        top = ax.secondary_xaxis("top")
        centres = group_starts + sizes / 2 + gap * np.arange(len(groups))
        top.set_xticks(centres, [style.literal(name, 30) for name in groups], rotation=0 if has_room else 90)
        top.tick_params(length=0)
        top.spines[:].set_visible(False)


def _boxes(ax: Axes, result: Result, codes: Ints, groups: dict[str, str]) -> None:
    n_types, slot = len(result.cell_types), 0.8 / len(groups)
    type_colors = list(style.type_colors(result).values())
    for code, group_color in enumerate(groups.values()):
        rows = np.flatnonzero((codes == code) & ~np.isnan(result.proportions).any(axis=1))
        centres = np.arange(n_types) - 0.4 + slot * (code + 0.5)
        colors = type_colors if list(groups) == [""] else [group_color] * n_types
        values = result.proportions[rows]
        if len(rows) >= 5:
            draw_boxes(ax, values, centres, 0.85 * slot, colors)
        if 0 < len(rows) <= _MAX_DOTS:
            across = centres + 0.7 * slot * ((np.arange(len(rows))[:, None] + 0.5) / len(rows) - 0.5)
            shades = np.tile(colors, len(rows))
            if result.bounds is not None:
                lower, upper = (bound[rows].ravel() for bound in result.bounds)
                ax.vlines(across.ravel(), lower, upper, colors=list(shades), linewidth=0.8, alpha=0.6)
            ax.scatter(across, values, c=shades, s=np.clip(300 / len(rows), 6, 25), linewidths=0, zorder=3)
    style.label_x(ax, range(n_types), result.cell_types)
    ax.set(xlim=(-0.6, n_types - 0.4), ylim=(0, None))


def draw_boxes(ax: Axes, values: Floats, centres: Floats, width: float, colors: list[str]) -> None:
    """A box for each column: the median, the quartiles, and whiskers from the 5th to the 95th percentile."""
    least, low, median, high, most = np.nanpercentile(values, [5, 25, 50, 75, 95], axis=0)
    left, right = centres - width / 2, centres + width / 2
    corners = np.stack([(left, low), (left, high), (right, high), (right, low)]).transpose(2, 0, 1)
    fills = [(color, 0.35) for color in colors]
    ax.add_collection(PolyCollection(list(corners), facecolors=fills, edgecolors=style.INK, linewidths=0.7))
    ax.vlines(np.tile(centres, 2), [*least, *high], [*low, *most], color=style.INK, linewidth=0.7)
    ax.hlines(median, left, right, color=style.INK, linewidth=1.4)
