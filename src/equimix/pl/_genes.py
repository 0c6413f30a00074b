"""The genes behind a result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from .. import tl
from .._adata.store import Result, read_result, resolve_key
from .._utils.matrix import closure
from .._utils.messages import Function, InputError, Parameter, listing
from .._utils.metrics import match_columns
from .._utils.types import Floats
from . import _style as style
from ._paper import styled

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_GREY_GENES = 50_000
_NAMED_CORNERS = 12


def _profiles(result: Result, key: str) -> Floats:
    if result.profiles is None:
        raise InputError(f"The result {key!r} has no profiles in `varm`, which `anndata.concat` drops. Run it again.")
    return result.profiles


@styled
def simplex(
    adata: AnnData,
    key: str | Sequence[str] | None = None,
    *,
    markers: Mapping[str, Iterable[str]] | None = None,
    ax: Axes | None = None,
) -> Axes | Figure:
    """Draw the genes between the cell types' corners: markers in their type's colour, CEGs in black.

    CEGs are consistently expressed genes. A gene lies at the mean of the corners, weighted by its expression in each
    type. In an equilibrated result the markers reach their corners and the CEGs sit in the centre. Beyond three types
    the map loses information, so a central gene need not be a CEG. With two types, height shows expression.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        Which result; or several, to draw side by side with their types paired to the first one's.
    markers
        Known marker genes by type, to colour in every panel. By default each result's own, 50 a type.
    ax
        Where to draw one result; by default a new figure.

    Returns
    -------
    The axes, or for a list of keys the figure.

    See Also
    --------
    equimix.pl.markers : The markers as a heatmap, for any number of types.
    equimix.pl.convergence : The rounds of equilibration.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(1), 30)
    >>> em.tl.iecp(bulk, n_types=5)
    >>> em.tl.iecp(bulk, n_types=5, equilibrate=False, key_added="plain")
    >>> len(em.pl.simplex(bulk, ["plain", "iecp"]).axes)
    2
    """
    is_single = key is None or isinstance(key, str)
    keys = [resolve_key(adata, key)] if key is None or isinstance(key, str) else list(key) or [resolve_key(adata, None)]
    if ax is not None and not is_single:
        raise InputError(
            "Several results need a figure of their own. Leave out ", Parameter("ax"), ", or give one key."
        )
    results = [read_result(adata, name) for name in keys]
    first = results[0]
    if any(len(result.cell_types) != len(first.cell_types) for result in results):
        raise InputError(f"The results {listing(keys)} differ in their number of types. Draw them one at a time.")
    width = 2.3 + (style.legend_width([*first.cell_types, *(markers or ())]) + 0.6) / len(keys)
    figure, axes = (None, [style.panel(ax, width, 3)]) if is_single else style.panels(len(keys), width, 3)
    for panel, name, result in zip(axes, keys, results, strict=True):
        is_same = sorted(result.cell_types) == sorted(first.cell_types) and result.function != "iecp"
        order = (
            [result.cell_types.index(cell_type) for cell_type in first.cell_types]
            if is_same or result is first
            else match_columns(first.proportions, result.proportions)[1].tolist()
        )
        colors = dict(
            zip([result.cell_types[column] for column in order], style.type_colors(first).values(), strict=True)
        )
        symbols = _simplex_panel(panel, adata, name, result, colors, markers)
        panel.set_title("" if is_single else style.literal(name))
    if symbols:
        style.legend(axes[-1], symbols)
    return axes[0] if figure is None else figure


def simplex_positions(profiles: Floats) -> tuple[Floats, Floats]:
    """The corners, and each gene's place between them: NaN for one that is not expressed."""
    angles = 2 * np.pi * np.arange(profiles.shape[1]) / profiles.shape[1]
    corners = np.column_stack([np.cos(angles), np.sin(angles)])
    totals = profiles.sum(axis=1, keepdims=True)
    return corners, profiles / np.where(totals > 0, totals, np.nan) @ corners


def _simplex_panel(
    ax: Axes,
    adata: AnnData,
    key: str,
    result: Result,
    colors: dict[str, str],
    known: Mapping[str, Iterable[str]] | None,
) -> dict[str, str | Artist]:
    profiles = _profiles(result, key)[:, [result.cell_types.index(name) for name in colors]]
    corners, positions = simplex_positions(profiles)
    if len(colors) == 2:
        positions[:, 1] = 1.6 * pd.Series(profiles.sum(axis=1)).rank(pct=True) - 0.8
    shown = positions[:: -(-len(positions) // _MAX_GREY_GENES)]
    ax.plot(*shown.T, color=style.FAINT, **style.dots(len(shown)))
    ax.fill(*corners.T, fill=False, edgecolor=style.FAINT, linewidth=0.8)
    symbols: dict[str, str | Artist] = {}
    if "ceg" in result.var and (is_ceg := result.var["ceg"].astype(bool)).any():
        ax.plot(*positions[is_ceg].T, color="black", **style.dots(max(len(shown), 3000)))
        symbols["CEG"] = Line2D([], [], color="black", marker=".", linestyle="")
    if known is None:
        found = tl.markers(adata, key)
        chosen = {name: found["gene"][found["cell_type"] == name].tolist() for name in colors}
    else:
        chosen = {str(name): [genes] if isinstance(genes, str) else list(genes) for name, genes in known.items()}
        if not any(adata.var_names.isin(genes).any() for genes in chosen.values()):
            raise InputError(f"None of the markers is among the genes ({listing(adata.var_names)}).")
    # Markers under other names than the corners' take colours that no corner has.
    marker_colors = style.colors_of([*colors, *(name for name in chosen if name not in colors)], colors)
    for name, genes in chosen.items():
        ax.plot(*positions[adata.var_names.isin(genes)].T, color=marker_colors[name], **style.dots(400))
        if name not in colors or len(colors) > _NAMED_CORNERS:
            symbols[name] = marker_colors[name]
    ax.scatter(
        corners[:, 0],
        corners[:, 1],
        c=list(colors.values()),
        marker="^",
        s=45,
        edgecolors="black",
        linewidths=0.6,
        zorder=3,
    )
    for name, (x, y) in zip(colors, corners, strict=True) if len(colors) <= _NAMED_CORNERS else ():
        side = "left" if x > 0.4 else "right" if x < -0.4 else "center"
        ax.text(1.1 * x, 1.12 * y, style.literal(name, 30), ha=side, va="center", fontsize="small")
    room = 1.15 + (0.9 * min(1.7, style.text_width(colors)) if len(colors) <= _NAMED_CORNERS else 0)
    ax.set(aspect="equal", anchor="W", xlim=(-room, room), ylim=(-1.2, 1.2))
    ax.set_axis_off()
    return symbols


@styled
def markers(adata: AnnData, key: str | None = None, *, n_genes: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw each type's best marker genes, and how much of their expression is in each type.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    n_genes
        Genes for each type. By default 8, or fewer when there are many types.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    The axes of a heatmap of types x genes. For methylation it shows the probes' beta values.

    See Also
    --------
    equimix.tl.markers : The markers, as a table.
    equimix.pl.simplex : All genes between the cell types.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(1), 30)
    >>> em.tl.iecp(bulk, n_types=5)
    >>> len(em.pl.markers(bulk, n_genes=3).get_xticklabels())
    15
    """
    key = resolve_key(adata, key)
    result = read_result(adata, key)
    profiles, names = _profiles(result, key), result.cell_types
    found = tl.markers(
        adata, key, other=False, n_genes=int(np.clip(50 // len(names), 1, 8)) if n_genes is None else n_genes
    )
    if found.empty:
        raise InputError(
            "No gene is specific enough to mark a type. ",
            Function("tl.markers"),
            " with ",
            Parameter("min_score", 0),
            " lists the best ones.",
        )
    genes = found["gene"].tolist()
    rows = pd.Series(range(adata.n_vars), index=adata.var_names).groupby(level=0).first()[genes].to_numpy()
    size = (
        min(24, 0.11 * len(genes)) + 1.2 + style.text_width(names),
        min(5, 0.16 * len(names)) + 0.8 + style.text_width(genes),
    )
    ax = style.panel(ax, *size)
    # A probe marks a type as often by being unmethylated, which its part of a sum would not show.
    values, label = (
        (profiles[rows], "Beta value")
        if result.assay.is_bounded
        else (closure(profiles[rows]), "Proportion\nof expression")
    )
    style.heatmap(ax, pd.DataFrame(values.T, index=names, columns=genes), label, limits=(0, 1), cmap="Purples")
    ax.set_xticks(
        range(len(genes)),
        map(style.literal, genes),
        rotation=90,
        ha="right",
        va="center",
        rotation_mode="anchor",
        fontsize="small",
    )
    colors = style.type_colors(result)
    style.mark_rows(ax, colors)
    strip = [colors[name] for name in found["cell_type"]]
    ax.hlines(
        [-0.5] * len(genes),
        np.arange(len(genes)) - 0.5,
        np.arange(len(genes)) + 0.5,
        colors=strip,
        linewidth=6,
        clip_on=False,
    )
    return ax
