"""The searches of a reference-free fit: over rounds, and over numbers of types."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.ticker import MaxNLocator

from .._adata.store import read_result
from .._utils.messages import Function, InputError, require_choice
from . import _style as style
from ._paper import styled

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

_CEG_COLOR = "#1f77b4"


@styled
def convergence(adata: AnnData, key: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the error and the number of CEGs in each round of :func:`equimix.tl.iecp`, and the round that was chosen.

    CEGs are consistently expressed genes. Round 0 is the method alone. The default rule needs only one more; the
    published rule iterates.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    The axes of the error. The number of CEGs has a second y axis.

    See Also
    --------
    equimix.pl.simplex : Show the consistently expressed genes among all genes.
    equimix.tl.iecp : Explains equilibration, and cites its paper.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(1), 30)
    >>> em.tl.iecp(bulk, n_types=5)
    >>> em.pl.convergence(bulk).get_xlabel()
    'Round'
    """
    history = read_result(adata, key).details.get("history")
    if not isinstance(history, pd.DataFrame) or "n_ceg" not in history:
        raise InputError("Only a result of ", Function("tl.iecp"), " has rounds to draw.")
    ax = style.panel(ax, 3.5, 2.4)
    counts = ax.twinx()
    counts.spines["top"].set_visible(False)
    counts.grid(visible=False)
    for side, column, color, label in (
        (ax, "error", style.INK, "Relative error"),
        (counts, "n_ceg", _CEG_COLOR, "CEGs"),
    ):
        side.plot(history["round"], history[column], color=color, marker="o", markersize=3, clip_on=False)
        side.set_ylabel(label, color=color)
        side.set_ylim(0, (1.1 if side is ax else 1.4) * history[column].max() or 1)
    chosen = history["round"][history["chosen"]].iloc[0]
    ax.axvline(chosen, color=style.FAINT, linestyle="--", zorder=0)
    ax.set(xlabel="Round", title=f"Round {chosen} was chosen", xlim=(-0.5, history["round"].max() + 0.5))
    for axis in (ax.xaxis, counts.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return ax


@styled
def n_types(table: pd.DataFrame, criterion: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the evidence for each number of cell types: the choice circled, and those not ruled out shaded.

    Parameters
    ----------
    table
        From :func:`equimix.tl.choose_n_types`.
    criterion
        Which of the table's criteria; by default the recommended one, the first.
    ax
        Where to draw; by default a new figure.

    Returns
    -------
    The axes.

    See Also
    --------
    equimix.tl.choose_n_types : Compute the criteria.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.pp.reference(em.datasets.cohort(), donor="donor").profiles, 30, depth=10**6)
    >>> em.pl.n_types(em.tl.choose_n_types(bulk)).get_title()
    '5 types'
    """
    if not isinstance(table, pd.DataFrame) or not {"criterion", "n_types", "value", "chosen", "plausible"} <= {*table}:
        raise InputError("Expected the table that ", Function("tl.choose_n_types"), " returns.")
    criterion = table["criterion"].iloc[0] if criterion is None else criterion
    require_choice(criterion, table["criterion"].unique(), "criterion")
    rows = table[table["criterion"] == criterion]
    chosen, plausible = rows[rows["chosen"]], rows["n_types"][rows["plausible"]]
    ax = style.panel(ax, 3.5, 2.4)
    for count in plausible:
        ax.axvspan(count - 0.5, count + 0.5, color=style.FAINT, alpha=0.35, linewidth=0)
    ax.plot(rows["n_types"], rows["value"], color=style.INK, marker="o", markersize=3)
    ax.plot(chosen["n_types"], chosen["value"], "o", color=style.ALERT, markersize=8, fillstyle="none")
    label = f"{criterion} (least is best)"
    if criterion == "signal_to_noise":
        label = "Eigenvalue ratio"
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter("{x:g}" if rows["value"].max() < 10 * rows["value"].min() else "")
    caveat = f", but {plausible.min()} to {plausible.max()} are plausible" if len(plausible) > 1 else ""
    title = "".join(f"{count} types{caveat}" for count in chosen["n_types"])
    ax.set(xlabel="Number of cell types", ylabel=label, title=title)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax
