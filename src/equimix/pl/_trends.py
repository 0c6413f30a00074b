"""Proportions against a numeric trait."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import tl
from .._adata.design import read_design, read_variable
from .._adata.store import Result
from .._utils.messages import Function, InputError, require_choice
from .._utils.types import Floats
from ..inference.abundance import compare_proportions
from ..tl._compared import Merge, as_tested, read_compared
from . import _style as style
from ._paper import new_figure, styled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure


@styled
def trends(
    adata: AnnData,
    by: str,
    *,
    cell_types: str | Iterable[str] | None = None,
    covariates: str | Iterable[str] | None = None,
    subject: str | None = None,
    key: str | pd.DataFrame | None = None,
    merge: Merge | None = None,
) -> Figure:
    """Draw each type's proportion against a numeric trait, with the fitted trend and its q-value.

    The trend is that of :func:`equimix.tl.differential_abundance`: a constant fold change for each unit of the trait.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    by
        A column of numbers in ``obs``, such as age or HbA1c.
    cell_types
        The types to draw; by default all. The q-values allow for the tests of all types either way.
    covariates, subject, key, merge
        As for the test. Covariates adjust the trend's slope; the points are drawn as estimated.

    Returns
    -------
    A figure with a panel for each type. A trend is solid if its q-value is below 0.05, and dashed otherwise.

    See Also
    --------
    equimix.pl.differential_abundance : The same, with each slope's confidence interval.
    equimix.tl.differential_abundance : The test, as a table.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor")
    >>> bulk.obs["age"] = range(40, 40 + bulk.n_obs)
    >>> len(em.pl.trends(bulk, "age").axes)
    5
    """
    result, trait = as_tested(read_compared(adata, key), merge), read_variable(adata, by)
    if trait.dtype.kind != "f":
        raise InputError(
            f"{by!r} holds groups, not numbers. Draw it with ",
            Function("pl.differential_abundance"),
            ", or convert it with `pandas.to_numeric`.",
        )
    names = [cell_types] if isinstance(cell_types, str) else list(() if cell_types is None else cell_types)
    for name in names:
        require_choice(name, result.cell_types, "cell type")
    names = names or result.cell_types
    table = tl.differential_abundance(adata, by, covariates=covariates, subject=subject, key=key, merge=merge)
    n_rows, n_columns = style.grid_shape(len(names))
    figure = new_figure(1.7 * min(n_columns, 4), 2.6 if len(names) == 1 else 0.5 + 1.35 * n_rows)
    draw_trends(figure, result, trait.to_numpy(), by, names, table)
    return figure


def draw_trends(
    figure: Figure | SubFigure,
    result: Result,
    trait: Floats,
    by: str,
    names: Sequence[str],
    table: pd.DataFrame | None = None,
) -> None:
    """A panel for each named type, with the slopes and q-values of a test's table, or else with unadjusted slopes."""
    tests = None if table is None else table.set_index("cell_type")
    slopes, colors = (
        plain_slopes(result, trait) if tests is None else tests["log2_fold_change"],
        style.type_colors(result),
    )
    for ax, name in zip(style.type_panels(figure, names), names, strict=True):
        values = result.proportions[:, result.cell_types.index(name)]
        qvalue = 0.0 if tests is None else float(tests["qvalue"][name])
        draw_trend(
            ax,
            trait,
            values,
            slopes[name],
            colors[name],
            line="#808080" if tests is None else "black",  # solid black stands for a finding
            crowd=min(2 * len(names), 8),
            is_solid=qvalue < 0.05,
        )
        top = float(np.nanmax(values, initial=1e-3))
        ax.set_ylim(-0.04 * top, (1.08 if tests is None else 1.25) * top)
        if tests is not None:
            ax.text(1, 1, f"q = {qvalue:.2g}", transform=ax.transAxes, ha="right", va="top", fontsize="small")
    figure.supxlabel(trait_label(by, trait))
    figure.supylabel(style.proportion_label(result))


def draw_trend(
    ax: Axes, trait: Floats, values: Floats, slope: float, color: str, *, line: str, crowd: int, is_solid: bool = True
) -> None:
    """The points, and the curve with this log2 slope whose mean over the samples is theirs.

    The points are sized as if there were ``crowd`` times as many.
    """
    is_known = np.isfinite(trait + values)
    trait, values = trait[is_known], values[is_known]
    ax.plot(trait, values, color=style.darkened(color), **style.dots(crowd * len(values)))
    across, peak = np.linspace(trait.min(), trait.max(), 50), np.max(slope * trait)
    curve = values.mean() * np.exp2(slope * across - peak) / np.exp2(slope * trait - peak).mean()
    ax.plot(across, curve, color=line, linestyle="-" if is_solid else "--", linewidth=1.2 if is_solid else 0.8)


def plain_slopes(result: Result, trait: Floats) -> pd.Series:
    """Each type's log2 fold change for a unit of the trait, in the samples that have it and without covariates."""
    is_known = np.isfinite(trait + result.proportions.sum(axis=1))
    samples = AnnData(obs=pd.DataFrame({"trait": trait[is_known]}).rename(index=str))
    tests = compare_proportions(result.proportions[is_known], read_design(samples, "trait", None, None, None), 0)
    return pd.Series(tests["log2_fold_change"], result.cell_types)


def trait_label(by: str, trait: Floats) -> str:
    """The trait's name, and how many samples are not drawn for lack of it."""
    n_missing = np.isnan(trait).sum()
    return style.literal(by) + (f" (missing in {n_missing:,} of {len(trait):,} samples)" if n_missing else "")
