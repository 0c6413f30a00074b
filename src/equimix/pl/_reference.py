"""A reference, before any bulk is at hand."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from .. import io, tl
from ..reference import Reference
from . import _style as style
from ._paper import styled

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@styled
def reference(reference: Reference | str, separability: pd.DataFrame | None = None) -> Figure:
    """Draw which of a reference's types can be told apart, and how many cells each has.

    Parameters
    ----------
    reference
        From :func:`equimix.pp.reference`.
    separability
        The table of :func:`equimix.tl.separability`; by default it is computed with default settings.

    Returns
    -------
    A figure of the cells per type, the similarity of profiles, and the spill-over, with the pairs to merge outlined.

    See Also
    --------
    equimix.tl.separability : The similarity and spill-over, as a table.
    equimix.Reference.merge_types : Merge the outlined pairs.

    Examples
    --------
    >>> import equimix as em
    >>> figure = em.pl.reference(em.pp.reference(em.datasets.cohort(), donor="donor"))
    """
    reference = io.read_reference(reference) if isinstance(reference, str) else reference
    pairs = tl.separability(reference) if separability is None else separability
    names = reference.cell_types
    similarity, spillover, merge = (
        pairs.pivot(index="cell_type", columns="other", values=column).reindex(index=names, columns=names)
        for column in ("similarity", "spillover", "merge")
    )
    side, room = float(np.clip(0.14 * len(names), 2, 5)), style.text_width(names)
    has_cells = reference.cells is not None
    widths = [0.45 * side] * has_cells + [side, side]
    figure, axes = style.panels(len(widths), (sum(widths) + room + 0.5) / len(widths), side + 0.8 * room + 1)
    axes[0].get_gridspec().set_width_ratios(widths)  # type: ignore[union-attr]
    if has_cells:
        colors = style.colors_of(names, reference.colors)
        bars = axes[0].barh(range(len(names)), reference.n_cells, color=list(colors.values()))
        axes[0].bar_label(bars, fmt="{:,.0f}", padding=2, fontsize="x-small")
        axes[0].set(title="Cells", xticks=[], xlim=(0, 1.6 * reference.n_cells.max()))
        axes[0].spines["bottom"].set_visible(False)
        style.label_y(axes[0], names)
    style.heatmap(axes[-2], similarity, "Correlation", limits=(-1, 1), cmap="RdBu", side="bottom")
    style.heatmap(
        axes[-1], spillover, "Proportion of the row's pure sample", limits=(0, 1), cmap="Purples", side="bottom"
    )
    for row, column in np.argwhere(merge.eq(True).to_numpy()):
        axes[-1].add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, edgecolor=style.ALERT, linewidth=1.2))
    axes[-2].set_title("Similarity")
    axes[-1].set_title("Spill-over" + (" (outlined: merge)" if merge.eq(True).any(axis=None) else ""))
    for ax in axes[-2:] if len(names) > 12 else ():
        labels = [style.literal(name, 30) for name in names]
        ax.set_xticks(range(len(names)), labels, fontsize="x-small", rotation=90, ha="right", va="center")
    for ax in axes[1:]:
        ax.set_yticks([])
    return figure
