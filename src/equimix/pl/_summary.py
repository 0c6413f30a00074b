"""A result on one page."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from .._adata.regroup import other_name
from .._adata.store import Result, read_result, resolve_key
from .._adata.truth import pair_with_truth, read_truth, truth_in
from .._utils.messages import InputError
from .._utils.storable import plain_name
from . import _style as style
from ._accuracy import against_truth
from ._fit import draw_ranked
from ._paper import COLUMNS, new_figure, styled
from ._proportions import as_drawn, boxes_by_type, proportions
from ._trends import draw_trends

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# More names than this would take the bars' room. `proportions` shows them.
_NAMED_SAMPLES = 24


@styled
def summary(adata: AnnData, key: str | None = None, *, groupby: str | None = None) -> Figure:
    """Draw one figure to show a colleague: the composition of each sample, each type's spread, and how far to trust it.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    groupby
        A column of ``obs`` whose groups are set apart, or a numeric trait.

    Returns
    -------
    A figure of stacked bars, each type's boxes or trend, the samples' fit and, with ``obsm["truth"]``, the accuracy.

    See Also
    --------
    equimix.pl.proportions : The bars or the boxes alone.
    equimix.pl.fit : The fit in detail.
    equimix.io.write_report : This figure in a page, with tables and a methods paragraph.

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
    drawn, (codes, groups), trait = as_drawn(result), style.groups_of(adata, groupby), style.trait_of(adata, groupby)
    names, is_named = drawn.cell_types, adata.n_obs <= _NAMED_SAMPLES and trait is None
    checks: list[Callable[[Axes], object]] = [
        partial(draw_ranked, adata=adata, result=result, measure=name)
        for name in ("fit", "unexplained")
        if name in result.obs
    ]
    checks += _truth_panel(adata, result)
    heights = [2.35 + 0.8 * min(1.5, style.text_width(adata.obs_names)) * is_named]
    if groupby is None:
        heights.append(1.7 + 0.8 * min(2.2, style.text_width(names)))
    else:
        heights.append(
            0.3 + 0.02 * len(groups) + style.grid_shape(len(names))[0] * (1.15 if len(names) <= 15 else 0.95)
        )
    heights += [1.75] * bool(checks)
    figure = new_figure(max(COLUMNS[-1], 2 * style.legend_width(names)), sum(heights) + 0.2)
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    parts = [figure.add_subfigure(grid[row]) for row in range(len(heights))]

    # A few bars would be as wide as the page.
    used = min(1, (1 + 0.6 * adata.n_obs + style.legend_width(names)) / figure.get_figwidth())
    above = parts[0].add_subfigure(parts[0].add_gridspec(1, 2, width_ratios=[used, 1.001 - used])[0])
    bars = proportions(adata, key, groupby=groupby, ax=above.subplots())
    if not is_named and trait is None:
        bars.set(xticks=[], xlabel=bars.get_xlabel() or f"{adata.n_obs} samples")
    if groupby is None:
        proportions(adata, key, kind="types", ax=parts[1].subplots())
    elif trait is None:
        boxes_by_type(parts[1], drawn, codes, groups)
    else:
        draw_trends(parts[1], drawn, trait, groupby, names)
    for place, check in enumerate(checks):
        check(style.panel(parts[2].add_subplot(1, len(checks), place + 1), 0, 0))
    for letter, part in zip("abc", [above, *parts[1:]], strict=False):
        part.text(0.004, 1, letter, va="top", fontweight="bold", fontsize=9)
    figure.suptitle(style.literal(_title(adata, result), 200))
    return figure


def _title(adata: AnnData, result: Result) -> str:
    facts = [f"{adata.n_obs:,} sample{'s' * (adata.n_obs > 1)}", f"{len(result.cell_types)} cell types"]
    if "method" in result.params:
        facts.append(f"{result.params['method']} with{'out' * (result.function == 'iecp')} a reference")
    return ", ".join(facts)


def _truth_panel(adata: AnnData, result: Result) -> list[Callable[[Axes], object]]:
    """The estimate against a truth of its types, or the unexplained proportion against a known purity, or nothing."""
    if "truth" not in adata.obsm or not result.function:
        return []
    known = pd.DataFrame()
    try:
        known = read_truth(adata, truth_in(result.unit, adata))
        pair_with_truth(known, result)
    except InputError:
        purity = [name for name in known if plain_name(name) in ("purity", other_name(result.cell_types))]
        if purity and "unexplained" in result.obs and result.estimates_unknown:
            return [partial(_against_purity, purity=known[purity[0]], result=result)]
        return []
    return [partial(against_truth, result=result, known=known)]


def _against_purity(ax: Axes, purity: pd.Series, result: Result) -> None:
    ax.plot(purity, result.obs["unexplained"], color=style.INK, **style.dots(4 * len(purity)))
    ax.axline((0, 0), slope=1, color=style.FAINT, zorder=0)
    ax.set(xlim=(0, 1), ylim=(0, 1), box_aspect=1, ylabel="Unexplained proportion", title="Against known purity")
    ax.set_xlabel("Known purity")
