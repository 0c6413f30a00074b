"""What all plots have in common: colours, text shown as typed, legends and empty panels."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import is_color_like, to_hex, to_rgba_array
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator

from .._adata.store import Result
from .._utils.messages import InputError, require_choice
from .._utils.types import Floats
from ._paper import new_figure

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

INK = "#333333"
FAINT = "#c4c4c4"
ALERT = "#d62728"
#: Above this many points a vector file would be slow to write and to open.
MANY_POINTS = 2000

# Unlike the types' colours, since one figure can show both.
_GROUP_COLORS = ("#37474f", "#c2185b", "#7e6bc4", "#7cb342", "#00897b", "#a1887f")
# From Okabe and Ito's and Tol's schemes, in an order in which neighbours differ for colour-blind readers too.
_HUES = ("#0072b2", "#e69f00", "#56b4e9", "#882255", "#f0e442", "#009e73", "#332288", "#cc79a7", "#663300", "#d55e00")
_MAX_GROUPS = 60
_LEGEND_ROWS = 14
# A column with more different numbers than this is a trait, and one with fewer names groups, such as doses.
_MOST_NUMBERED_GROUPS = 8
#: The inches that a character of a label takes.
CHARACTER = 0.056


def _palette() -> list[str]:
    """The hues, then lighter and darker versions of them; no grey, which is for the background."""
    hues = to_rgba_array(_HUES)[:, :3]
    return [to_hex(color) for shade in (hues, 0.55 + 0.45 * hues, 0.55 * hues, 0.3 + 0.5 * hues) for color in shade]


def colors_of(names: Sequence[str], given: Mapping[str, str] | None = None) -> dict[str, str]:
    """Each name's own colour or, failing that, the next one of the palette that no other has."""
    own = {name: to_hex(color) for name, color in (given or {}).items() if name in names and is_color_like(color)}
    spare = cycle([color for color in _palette() if color not in own.values()] or _palette())
    return {name: own.get(name) or next(spare) for name in names}


def darkened(color: str) -> str:
    """The colour, or if it is too pale for a point or line on white, a darker shade of it."""
    rgb = to_rgba_array(color)[0, :3]
    return to_hex(rgb * min(1, 0.62 / max(rgb @ (0.3, 0.6, 0.1), 0.1)))


def type_colors(result: Result) -> dict[str, str]:
    """The colours of a result's types."""
    return colors_of(result.cell_types, result.colors)


def proportion_label(result: Result) -> str:
    """The axis label that states the proportions' unit."""
    return {"cells": "Proportion of cells", "rna": "Proportion of RNA"}.get(result.unit or "", "Proportion")


def literal(name: object, most: int = 60) -> str:
    """A user's name as matplotlib must be given it to show it as typed, with the middle of a very long one cut out."""
    text = str(name)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"
    return text.replace("$", r"\$")


def panel(ax: Axes | None, width: float, height: float) -> Axes:
    """The user's axes, or those of a new figure of this size in inches."""
    if ax is None:
        ax = new_figure(width, height).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(visible=False)
    return ax


def panels(count: int, width: float, height: float, *, per_row: int = 3) -> tuple[Figure, list[Axes]]:
    """A new figure of panels that each have about this size."""
    n_columns, n_rows = min(count, per_row), -(-count // per_row)
    figure = new_figure(width * n_columns, height * n_rows)
    return figure, [panel(figure.add_subplot(n_rows, n_columns, place + 1), 0, 0) for place in range(count)]


def legend(ax: Axes, entries: Mapping[str, str | Artist], title: str | None = None, *, reverse: bool = False) -> None:
    """A legend right of the axes, from names and their colours or symbols."""
    items = list(entries.items())[:: -1 if reverse else 1]
    handles = [Patch(color=entry) if isinstance(entry, str) else entry for _, entry in items]
    drawn = ax.legend(
        handles,
        ["-"] * len(items),
        title=title and literal(title),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small",
        handlelength=1,
        labelspacing=0.3,
        columnspacing=1,
        handletextpad=0.5,
        alignment="left",
        ncols=-(-len(items) // _LEGEND_ROWS),
    )
    # Set afterwards, because matplotlib takes a leading underscore as a request to hide the entry.
    for text, (name, _) in zip(drawn.get_texts(), items, strict=True):
        text.set_text(literal(name, 36))


def legend_below(figure: Figure | SubFigure, entries: Mapping[str, str | Artist]) -> None:
    """A legend under all panels, in as many columns as the width holds."""
    handles = [Patch(color=entry) if isinstance(entry, str) else entry for entry in entries.values()]
    n_columns = max(1, int(figure.bbox.width / figure.dpi / (0.45 + text_width(entries))))
    drawn = figure.legend(
        handles, ["-"] * len(handles), loc="outside lower center", ncols=n_columns, frameon=False, handlelength=1
    )
    for text, name in zip(drawn.get_texts(), entries, strict=True):
        text.set_text(literal(name))


def wrapped(name: object, inches: float, lines: int = 2) -> str:
    """A name broken at its spaces to fit this width, and shortened if that takes more lines."""
    most = max(6, int(inches / CHARACTER))
    parts = textwrap.wrap(str(name), most, break_long_words=False) or [""]
    return "\n".join(literal(part, most) for part in [*parts[: lines - 1], " ".join(parts[lines - 1 :])] if part)


def grid_shape(count: int) -> tuple[int, int]:
    """The rows and columns of small panels, one for each type, across a page."""
    n_rows = -(-count // (5 if count <= 15 else 6))
    return n_rows, -(-count // n_rows)


def type_panels(figure: Figure | SubFigure, names: Sequence[str]) -> list[Axes]:
    """A small panel for each type, with a scale of its own so that rare types can be read."""
    n_rows, n_columns = grid_shape(len(names))
    grid, axes = figure.add_gridspec(n_rows, n_columns), []
    for place, name in enumerate(names):
        axes.append(ax := panel(figure.add_subplot(grid[divmod(place, n_columns)]), 0, 0))
        ax.set_title(wrapped(name, (figure.bbox.width / figure.dpi - 0.3) / n_columns - 0.25), fontsize=7)
        ax.locator_params(nbins=4, steps=[1, 2, 5, 10])
        ax.yaxis.set_major_formatter("{x:g}")
    return axes


def proportion_axis(ax: Axes, axis: Literal["x", "y"], result: Result) -> None:
    """Label an axis that all types share. It has a square-root scale if a linear one would squash the rare ones."""
    levels, top = np.nanpercentile(result.proportions, 75, axis=0), 1.05 * np.nanmax(result.proportions, initial=0.01)
    label = proportion_label(result)
    if levels.min() < 0.1 * levels.max():
        functions = (lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: np.sign(x) * np.square(x))
        getattr(ax, f"set_{axis}scale")("function", functions=functions)
        ticks = [tick for tick in (0.002, 0.01, 0.05, 0.1, 0.2, 0.4, 0.7, 1) if tick > top / 110]
        if axis == "x" and top > 0.4:  # level labels need more room
            ticks = [0.01, 0.1, 0.3, 0.6, 1]
        getattr(ax, f"{axis}axis").set(major_locator=FixedLocator([0, *ticks]), major_formatter="{x:g}")
        label += "\n(square-root scale)"
        ax.set(**{f"{axis}lim": (-4e-4 * top, top)})
    else:
        ax.set(**{f"{axis}lim": (0, top)})
    ax.set(**{f"{axis}label": label})


def percent(level: float) -> str:
    """An interval's level with all its digits, so that 99.5% is not 100%."""
    return f"{100 * level:.10g}%"


def text_width(names: Iterable[str]) -> float:
    """The inches that the longest name takes."""
    return CHARACTER * min(60, max(map(len, names), default=0))


def legend_width(names: Sequence[str]) -> float:
    """The inches that a legend of these names takes."""
    return -(-len(names) // _LEGEND_ROWS) * (0.35 + text_width(names))


def label_x(ax: Axes, positions: Any, names: Iterable[object], *, fontsize: str | None = None) -> None:
    """Names along the x axis: level if they are few and short, else slanted."""
    labels = [literal(name, 40) for name in names]
    is_level = len(labels) * (max(map(len, labels)) + 2) * CHARACTER <= 0.7 * ax.bbox.width / ax.figure.dpi
    slant: dict[str, Any] = {} if is_level else {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(positions, labels, fontsize=fontsize or ("small" if len(labels) > 12 else None), **slant)


def label_y(ax: Axes, names: Sequence[object]) -> None:
    """Names down the y axis, one at each whole number."""
    ax.set_yticks(range(len(names)), [literal(name) for name in names], fontsize="small" if len(names) > 12 else None)
    ax.set_ylim(len(names) - 0.5, -0.5)


def mark_rows(ax: Axes, colors: Mapping[str, str]) -> None:
    """Each type's colour beside its row of a heatmap."""
    rows = np.arange(len(colors))
    ax.vlines(np.full(len(rows), -0.5), rows - 0.5, rows + 0.5, list(colors.values()), linewidth=6, clip_on=False)
    ax.tick_params(axis="y", pad=7)


def dots(count: int) -> dict[str, Any]:
    """How to draw this many points so that crowds stay legible."""
    size, alpha = np.clip(150 / np.sqrt(count + 1), 3, 14), np.clip(30 / np.sqrt(count + 1), 0.3, 0.85)
    return {
        "markersize": np.sqrt(size),
        "alpha": alpha,
        "rasterized": count > MANY_POINTS,
        "markeredgewidth": 0,
        "linestyle": "",
        "marker": "o",
    }


def heatmap(
    ax: Axes, table: pd.DataFrame, label: str | None, *, limits: tuple[float, float], cmap: str, side: str = "right"
) -> None:
    """A table as colours, with its numbers where there is room, and a colour bar if it has a label."""
    values = table.to_numpy(dtype=np.float64)
    shades = colormaps[cmap].with_extremes(bad="#eeeeee")
    image = ax.imshow(values, cmap=shades, vmin=limits[0], vmax=limits[1], aspect="auto", interpolation="nearest")
    label_x(ax, range(table.shape[1]), table.columns)
    label_y(ax, table.index.tolist())
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    if table.shape[1] <= 8 and table.size <= 240:
        for row, column in np.argwhere(np.isfinite(values)):
            is_dark = np.dot(image.to_rgba(values[row, column])[:3], (0.3, 0.6, 0.1)) < 0.5
            style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": "x-small", "in_layout": False}
            ax.text(column, row, f"{values[row, column]:z.2f}", color="white" if is_dark else "black", **style)
    if label is not None:
        ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8, location=side)


def trait_of(adata: AnnData, groupby: str | None) -> Floats | None:
    """The column's values if it is a numeric trait, with NaN for the missing ones; ``None`` if it holds groups."""
    if groupby is None:
        return None
    require_choice(groupby, adata.obs.columns, "`obs` column")
    column = pd.Series(adata.obs[groupby])
    if column.dtype.kind not in "fiu":
        return None
    values = column.to_numpy(np.float64, na_value=np.nan)
    is_known = np.isfinite(values)
    return np.where(is_known, values, np.nan) if len(np.unique(values[is_known])) > _MOST_NUMBERED_GROUPS else None


def groups_of(adata: AnnData, groupby: str | None, *, numbered: bool = False) -> tuple[np.ndarray, dict[str, str]]:
    """Each sample's group as a number, and the groups' names and colours. Samples without a value form a last group.

    A numeric trait makes one group of all, unless its values are known to be ``numbered`` groups.
    """
    if groupby is None or (trait_of(adata, groupby) is not None and not numbered):
        return np.zeros(adata.n_obs, dtype=np.intp), {"": INK}
    column = pd.Categorical(adata.obs[groupby])
    given = dict(zip(map(str, column.categories), adata.uns.get(f"{groupby}_colors", ()), strict=False))
    column = column.remove_unused_categories()
    names = [str(name) for name in column.categories]
    if len(names) > _MAX_GROUPS:
        raise InputError(
            f"{groupby!r} has {len(names):,} different values, and at most {_MAX_GROUPS} groups can be drawn. "
            "Merge some, or store a numeric trait as numbers."
        )
    given = dict(zip(names, _GROUP_COLORS, strict=False)) | given
    colors = colors_of(names, given)
    if column.categories.dtype.kind in "fiub":  # a bare 0 or True says nothing
        colors = {f"{groupby} = {name.removesuffix('.0')}": color for name, color in colors.items()}
    missing = {"(missing)": FAINT} if column.isna().any() else {}
    return np.where(column.isna(), len(names), column.codes), colors | missing
