"""Results against the truth, and against each other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._adata.store import Result, read_result, result_keys
from .._adata.truth import merge_truth, pair_with_truth, read_truth, truth_in
from .._utils import metrics
from .._utils.messages import InputError, Parameter, listing, warn
from ..reference import renaming
from . import _style as style
from ._paper import styled

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@styled
def accuracy(
    adata: AnnData,
    key: str | None = None,
    *,
    truth: str | pd.DataFrame | None = None,
    merge: Mapping[str, str | Iterable[str]] | None = None,
) -> Figure:
    """Draw the estimate against the truth, and each type's error beside that of equal proportions.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    truth, merge
        As in :func:`equimix.tl.evaluate`.

    Returns
    -------
    A figure of two panels.

    See Also
    --------
    equimix.tl.evaluate : The scores, as a table.
    equimix.pl.agreement : Compare results when the truth is unknown.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor", method="nnls")
    >>> len(em.pl.accuracy(bulk).axes)
    2
    """
    result = read_result(adata, key)
    known = read_truth(adata, truth_in(result.unit, adata) if truth is None else truth)
    labels = renaming(merge, [*result.cell_types, *known.columns]) if merge else {}
    known = merge_truth(known, labels)
    names = known.columns.tolist()
    figure, (left, right) = style.panels(2, 2.8 + style.text_width(names) / 2, max(3, 0.6 + 0.12 * len(names)))
    estimate, colors = against_truth(left, result, known, labels)
    errors = metrics.by_column(known.to_numpy(), estimate.to_numpy())["rmse"]
    equal = np.full(known.shape, 1 / max(len(names), len({labels.get(name, name) for name in result.cell_types})))
    right.barh(range(len(names)), errors, color=list(colors.values()))
    baseline = metrics.by_column(known.to_numpy(), equal)["rmse"]
    right.vlines(baseline, np.arange(len(names)) - 0.4, np.arange(len(names)) + 0.4, color="black")
    style.label_y(right, names)
    right.set(xlabel="RMSE", title="Error by type\n(lines: equal proportions for all)")
    return figure


def against_truth(
    ax: Axes,
    result: Result,
    known: pd.DataFrame,
    merge: Mapping[str, str] | None = None,
    colors: Mapping[str, str] | None = None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Draw the scatter. Return the estimate under the truth's names, and their colours: by default their partners'."""
    estimate, partners = pair_with_truth(known, result, merge)
    ax.locator_params(nbins=5)
    by_partner = style.type_colors(result)
    paired = {name: by_partner[other] for name, other in zip(known, partners, strict=True) if other in by_partner}
    colors = style.colors_of(known.columns.tolist(), colors or paired)
    if result.bounds is not None and not merge and known.size <= 150:
        for name, other in zip(known, partners, strict=True):
            if other:
                lower, upper = (bound[:, result.cell_types.index(other)] for bound in result.bounds)
                ax.vlines(known[name], lower, upper, color=colors[name], linewidth=0.5, alpha=0.4)
    _scatter(ax, known, estimate, colors)
    ax.set(xlabel="Truth", ylabel=style.proportion_label(result).replace("Proportion", "Estimated proportion"))
    return estimate, colors


def _scatter(ax: Axes, across: pd.DataFrame, up: pd.DataFrame, colors: Mapping[str, str]) -> None:
    step = -(-across.size // 50_000)  # more points than that add time and nothing to see
    for name, color in colors.items():
        ax.plot(
            across[name].to_numpy()[::step],
            up[name].to_numpy()[::step],
            color=style.darkened(color),
            **style.dots(across.size),
        )
    limit = 1.04 * max(across.max(axis=None), up.max(axis=None))  # type: ignore[call-overload]
    ax.set_box_aspect(1)
    ax.axline((0, 0), slope=1, color=style.FAINT, linewidth=1, zorder=0)
    scores = metrics.overall(across.to_numpy(), up.to_numpy())
    correlation = f", mean r {scores['r']:.3f}" if np.isfinite(scores["r"]) else ""
    ax.set(xlim=(-0.02 * limit, limit), ylim=(-0.02 * limit, limit), title=f"RMSE {scores['rmse']:.3f}{correlation}")


@styled
def agreement(adata: AnnData, keys: Sequence[str] | None = None) -> Figure:
    """Draw how far several results agree. A type on which methods agree is the safer one to report.

    Each result is compared with the first. Types are matched as in :func:`equimix.tl.evaluate`, so a result of
    :func:`equimix.tl.iecp` can be among them.

    Parameters
    ----------
    adata
        Bulk samples with at least two results.
    keys
        Which results; by default all.

    Returns
    -------
    A figure with a scatter plot for each comparison, and a heatmap of each type's correlation over samples.

    See Also
    --------
    equimix.pl.accuracy : Compare a result with known proportions.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> for method in ["nnls", "music"]:
    ...     em.tl.deconvolve(bulk, cells, cell_type="cell_type", donor="donor", method=method, key_added=method)
    >>> figure = em.pl.agreement(bulk)
    """
    if keys is None:  # named types first, so that unnamed components are paired with them
        keys = sorted(result_keys(adata), key=lambda key: adata.uns.get(key, {}).get("function", key) == "iecp")
    if isinstance(keys, str) or len(keys) < 2:
        raise InputError("Agreement needs two results. Run another method with its own ", Parameter("key_added"), ".")
    first, *others = results = [read_result(adata, key) for key in keys]
    if len({result.unit for result in results} - {None}) > 1:
        in_rna = [key for key, result in zip(keys, results, strict=True) if result.unit == "rna"]
        warn(f"{listing(in_rna)} are proportions of RNA and the others of cells, so they differ by cell size too.")
    base, colors = pd.DataFrame(first.proportions, columns=first.cell_types), style.type_colors(first)
    figure, axes = style.panels(len(keys), 2.4 + style.text_width(colors) / 2, max(3, 0.6 + 0.12 * len(colors)))
    correlations = {}
    for ax, key, result in zip(axes, keys[1:], others, strict=False):
        result = replace(result, function="iecp") if first.function == "iecp" else result
        estimate = pair_with_truth(base, result, warn_of_guesses=False)[0]
        _scatter(ax, base, estimate, colors)
        ax.set(xlabel=style.literal(keys[0]), ylabel=style.literal(key))
        correlations[key] = metrics.by_column(base.to_numpy(), estimate.to_numpy())["r"]
    table = pd.DataFrame(correlations, index=first.cell_types)
    style.heatmap(axes[-1], table, f"r with {style.literal(keys[0])}", limits=(-1, 1), cmap="RdBu")
    style.mark_rows(axes[-1], colors)
    return figure
