"""Proportions by sample and by group."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.legend import Legend
from matplotlib.patches import Patch

from .._adata.regroup import has_notable_other, with_other
from .._adata.store import Result, read_result
from .._utils.messages import require_choice
from .._utils.types import Floats, Ints
from . import _style as style
from ._paper import COLUMNS, styled
from ._trends import draw_trend, plain_slopes, trait_label

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

_NAMED_SAMPLES = 60
# More bars than this would be thinner than a pixel.
_MAX_BARS = 600
_MAX_WHISKERS = 80
_MAX_DOTS = 500
# Fewer samples have no quartiles worth drawing.
_LEAST_FOR_BOX = 5


@styled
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
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one. ``"truth"`` draws a simulation's
        truth.
    groupby
        A column of ``obs`` whose groups are set apart; or a numeric trait, by which the samples are ordered.
    kind
        ``"bars"`` stacks a bar for each sample; beyond 600 samples a bar is the mean of neighbours. ``"types"`` draws
        a box for each cell type and group, with a point for each sample; against a trait, each type's fitted trend.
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

    See Also
    --------
    equimix.get.proportions : The proportions as an AnnData, for scanpy's plots.
    equimix.pl.differential_abundance : The proportions by group, with a test.
    equimix.pl.summary : Both kinds in one figure, with the fit.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.pseudobulk(em.datasets.cohort(), cell_type="cell_type", by="donor")
    >>> em.pl.proportions(bulk, "truth", groupby="condition").get_ylim()[1].item()
    1.0
    """
    require_choice(kind, ("bars", "types"), "kind of plot")
    result = as_drawn(read_result(adata, key), other)
    (codes, groups), trait = style.groups_of(adata, groupby), style.trait_of(adata, groupby)
    if sort_by is not None:
        require_choice(sort_by, result.cell_types, "cell type")
    colors, beside = style.type_colors(result), style.legend_width(result.cell_types)
    if kind == "bars":
        below = style.text_width(adata.obs_names) if adata.n_obs <= _NAMED_SAMPLES and trait is None else 0
        width = min(COLUMNS[-1], 0.8 + 0.15 * adata.n_obs + beside)
        ax = style.panel(ax, max(width, 2 * beside), 2.4 + 0.8 * min(2.2, below) + 0.3 * (groupby is not None))
        is_by_trait = trait is not None and sort_by is None
        order = (
            np.argsort(trait, kind="stable") if trait is not None and is_by_trait else _order(result, codes, sort_by)
        )
        style.legend(ax, colors, reverse=True)
        centres = _bars(ax, result, order, codes)
        if trait is not None and is_by_trait:
            _label_trait(ax, trait[order], str(groupby))
        elif adata.n_obs <= _NAMED_SAMPLES:
            _label_samples(ax, centres, adata.obs_names[order].tolist())
        if has_whiskers(result) and (level := result.params.get("interval")):
            ax.set_xlabel(f"{ax.get_xlabel()}\nWhiskers: {style.percent(level)} intervals".strip())
        if groups != {"": style.INK}:
            _label_groups(ax, np.bincount(codes, minlength=len(groups)), groups, _inches(ax, beside))
        ax.set_ylabel(style.proportion_label(result))
        return ax
    if trait is not None:
        ax = style.panel(ax, 3 + beside, 3.2)
        for values, slope, color in zip(
            result.proportions.T, plain_slopes(result, trait), colors.values(), strict=True
        ):
            draw_trend(ax, trait, values, slope, color, line=style.darkened(color), crowd=len(colors))
        ax.set_xlabel(trait_label(str(groupby), trait))
        style.legend(ax, colors)
    else:
        width = 0.8 + len(colors) * (0.12 + 0.12 * len(groups)) + style.legend_width(list(groups))
        ax = style.panel(ax, min(width, COLUMNS[-1]), 2.4 + 0.8 * style.text_width(colors))
        _boxes(ax, result, codes, groups)
        if groupby is not None:
            style.legend(ax, groups, groupby)
    style.proportion_axis(ax, "y", result)
    return ax


def as_drawn(result: Result, other: bool | None = None) -> Result:
    """With the unexplained proportion as a type, if that is asked for or notable."""
    return with_other(result) if other or (other is None and has_notable_other(result)) else result


def has_whiskers(result: Result) -> bool:
    """Whether the stacked bars show intervals."""
    return result.bounds is not None and result.proportions.size <= _MAX_WHISKERS


def _inches(ax: Axes, beside: float) -> float:
    """About how wide the axes will be once the layout has made room for their legend."""
    return max(0.5, 1.2 * ax.bbox.width / ax.figure.dpi - 0.2 - beside)


def _order(result: Result, codes: Ints, sort_by: str | None) -> Ints:
    if sort_by is None and len(codes) <= _NAMED_SAMPLES:
        return np.argsort(codes, kind="stable")
    column = result.proportions.var(axis=0).argmax() if sort_by is None else result.cell_types.index(sort_by)
    return np.lexsort((-result.proportions[:, column], codes))


def _bars(ax: Axes, result: Result, order: Ints, codes: Ints) -> Floats:
    """Stack the bars, with a gap between groups, and return their centres."""
    n_samples, n_types = result.proportions.shape
    per_bar, gap = -(-n_samples // _MAX_BARS), _gap(n_samples)
    codes, sizes = codes[order], np.bincount(codes)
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
    if result.bounds is not None and has_whiskers(result):
        # Each whisker shows how tall its segment could be; they are staggered so as not to hide each other.
        across = lefts[:, None] + (1 - 2 * margin) * (np.arange(n_types) + 1) / (n_types + 1)
        lower, upper = (np.minimum(bases + bound[order], 1).ravel() for bound in result.bounds)
        ax.vlines(across.ravel(), lower, upper, color="black", linewidth=0.5, alpha=0.6)
        ax.plot(across.ravel(), (bases + heights).ravel(), ".", color="black", markersize=1.5)
    ax.set(xlim=(-margin, rights[-1] + 2 * margin), ylim=(0, max(1, round(heights.sum(axis=1).max(), 6))))
    if not is_named:
        ax.set(xticks=[], xlabel=f"{n_samples:,} samples" + (f", {per_bar} to a bar" if per_bar > 1 else ""))
    return np.asarray((lefts + rights) / 2)


def _gap(n_samples: int) -> float:
    return max(0.5, 0.012 * n_samples)


def _label_samples(ax: Axes, centres: Floats, names: list[str]) -> None:
    if len(names) <= 24:
        style.label_x(ax, centres, names)
    else:
        ax.set_xticks(centres, [style.literal(name, 24) for name in names], rotation=90, fontsize="x-small")


def _label_trait(ax: Axes, trait: Floats, by: str) -> None:
    """Some of the sorted samples' values under their bars."""
    n_known = np.isfinite(trait).sum()
    places = np.linspace(0, n_known - 1, 7).round().astype(int)
    ax.set_xticks(places + 0.5, [f"{value:.4g}" for value in trait[places]])
    missing = f"; the last {len(trait) - n_known:,} have no value" if n_known < len(trait) else ""
    ax.set_xlabel(f"{len(trait):,} samples in order of {style.literal(by)}{missing}")


def _label_groups(ax: Axes, sizes: Ints, groups: dict[str, str], inches: float) -> None:
    """A strip in each group's colour above its bars, with the names on it or, if they have no room, in a legend."""
    starts = np.cumsum(sizes) - sizes + _gap(sizes.sum()) * np.arange(len(sizes))
    above: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
    for start, size, color in zip(starts, sizes, groups.values(), strict=True):
        ax.plot([start, start + size], [1.025] * 2, color=color, linewidth=3, solid_capstyle="butt", **above)
    room = inches * (sizes + _gap(sizes.sum())) / (starts[-1] + sizes[-1]) / style.CHARACTER
    lines = [textwrap.wrap(name, max(1, int(n)), break_long_words=False) for name, n in zip(groups, room, strict=True)]
    if all(len(own) <= 2 and max(map(len, own), default=0) <= n for own, n in zip(lines, room, strict=True)):
        for centre, own in zip(starts + sizes / 2, lines, strict=True):
            ax.text(
                centre, 1.055, "\n".join(map(style.literal, own)), ha="center", va="bottom", fontsize="small", **above
            )
        return
    legend = Legend(
        ax,
        [Patch(color=color) for color in groups.values()],
        ["-"] * len(groups),
        loc="lower left",
        bbox_to_anchor=(0, 1.04),
        ncols=max(1, int(inches / (0.35 + style.text_width(groups)))),
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        handlelength=1,
        columnspacing=1,
    )
    for text, name in zip(legend.get_texts(), groups, strict=True):
        text.set_text(style.literal(name))
    ax.add_artist(legend).set_clip_on(False)


def _boxes(ax: Axes, result: Result, codes: Ints, groups: dict[str, str]) -> None:
    if np.bincount(codes).max() >= _LEAST_FOR_BOX:  # the samples' intervals would bury the boxes
        result = replace(result, bounds=None)
    n_types, slot = len(result.cell_types), 0.8 / len(groups)
    type_colors = list(style.type_colors(result).values())
    for code, group_color in enumerate(groups.values()):
        centres = np.arange(n_types) - 0.4 + slot * (code + 0.5)
        colors = type_colors if list(groups) == [""] else [group_color] * n_types
        _spread(ax, result, np.flatnonzero(codes == code), slice(None), centres, 0.85 * slot, colors)
    style.label_x(ax, range(n_types), result.cell_types)
    ax.set_xlim(-0.6, n_types - 0.4)


def boxes_by_type(figure: SubFigure, result: Result, codes: Ints, groups: dict[str, str]) -> None:
    """A panel for each type, with a box for each group."""
    result = replace(result, bounds=None)
    for column, ax in enumerate(style.type_panels(figure, result.cell_types)):
        for code, color in enumerate(groups.values()):
            _spread(
                ax, result, np.flatnonzero(codes == code), slice(column, column + 1), np.array([code]), 0.7, [color]
            )
        top = max(1e-3, 1.06 * ax.dataLim.y1)
        ax.set(xticks=[], xlim=(-0.6, len(groups) - 0.4), ylim=(-0.04 * top, top))
    figure.supylabel(style.proportion_label(result))
    style.legend_below(figure, {f"{name} (n = {np.sum(codes == n):,})": groups[name] for n, name in enumerate(groups)})


def _spread(
    ax: Axes, result: Result, rows: Ints, columns: slice, centres: Floats, width: float, colors: list[str]
) -> None:
    """These samples' points under a box, and their intervals if the result has any."""
    rows = rows[~np.isnan(result.proportions[rows]).any(axis=1)]
    values = result.proportions[rows, columns]
    if 0 < len(rows) <= _MAX_DOTS:
        # Shuffled, or the samples' order would look like a trend within the box.
        offsets = (np.random.default_rng(0).permutation(len(rows))[:, None] + 0.5) / len(rows) - 0.5
        across, shades, dots = (
            centres + 0.8 * width * offsets,
            np.tile([*map(style.darkened, colors)], len(rows)),
            style.dots(40 * len(rows)),
        )
        if result.bounds is not None:
            lower, upper = (bound[rows, columns].ravel() for bound in result.bounds)
            ax.vlines(across.ravel(), lower, upper, colors=list(shades), linewidth=0.6, alpha=0.6)
        ax.scatter(across, values, c=shades, s=dots["markersize"] ** 2, alpha=max(0.45, dots["alpha"]), linewidths=0)
    if len(rows) >= _LEAST_FOR_BOX:
        draw_boxes(ax, values, centres, width, colors)


def draw_boxes(ax: Axes, values: Floats, centres: Floats, width: float, colors: list[str]) -> None:
    """A box for each column: the median, the quartiles, and whiskers from the 5th to the 95th percentile."""
    least, low, median, high, most = np.nanpercentile(values, [5, 25, 50, 75, 95], axis=0)
    left, right = centres - width / 2, centres + width / 2
    corners = np.stack([(left, low), (left, high), (right, high), (right, low)]).transpose(2, 0, 1)
    fills = [(color, 0.2) for color in colors]
    ax.add_collection(PolyCollection(list(corners), facecolors=fills, edgecolors=style.INK, linewidths=0.6))
    ax.vlines(np.tile(centres, 2), [*least, *high], [*low, *most], color=style.INK, linewidth=0.6)
    ax.hlines(median, left, right, color=style.INK, linewidth=1.2)
