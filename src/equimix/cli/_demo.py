"""``equimix demo``: the whole path, on real cells that need no download."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from .. import datasets, pl, sim, tl
from .._utils.messages import EquimixWarning
from . import _files as files

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure

# The 700 cells are too few to tell five kinds of T cell apart.
_LINEAGES = {"CD14+ Monocyte": "Monocyte", "CD19+ B": "B", "CD56+ NK": "T and NK", "Dendritic": "Dendritic"}
_TITLES = {"iecp": "Without a reference", "deconv": "With a reference"}


def demo(*, output: Path, plot: Path, rng: int) -> None:
    """Mix half of the cells, and deconvolve the mixtures alone and with the other half as the reference."""
    files.check_outputs([(output, files.H5AD), (plot, files.FIGURES)])
    cells = datasets.pbmc()
    cells = cells[cells.obs["cell_type"] != "CD34+"].copy()
    cells.obs["lineage"] = [_LINEAGES.get(name, "T and NK") for name in cells.obs["cell_type"]]
    n_types = cells.obs["lineage"].nunique()
    is_mixed = np.random.default_rng(rng).permutation(cells.n_obs) % 2 == 0
    bulk = sim.mixtures(cells[is_mixed], 40, cell_type="lineage", rng=rng)
    click.echo(
        f"Mixed {bulk.n_obs} samples from {is_mixed.sum()} real blood cells of {n_types} lineages. "
        f"Another {(~is_mixed).sum()} cells are the reference.\n"
    )
    tl.iecp(bulk, n_types, rng=rng)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No `donor` column", EquimixWarning)  # said below
        tl.deconvolve(bulk, cells[~is_mixed], cell_type="lineage", rng=rng)
    scores = tl.evaluate(bulk, list(_TITLES))
    labels = {key: f"{title.lower()} ({key})" for key, title in _TITLES.items()}
    files.show(scores[["result", "rmse", "r", "ccc"]].replace({"result": labels}))
    files.write_all({output: files.h5ad_writer(bulk)}, plot, lambda: _figure(bulk))
    click.echo(f"\nAll cells are from one donor, so real samples are harder.\nWrote {output} and {plot}.")


def _figure(bulk: AnnData) -> Figure:
    import matplotlib.pyplot as plt

    from .._adata.store import read_result
    from .._adata.truth import read_truth
    from ..pl import _style as style
    from ..pl._accuracy import against_truth

    figure, axes = plt.subplot_mosaic([["bars", "bars"], list(_TITLES)], figsize=(10, 8.5), layout="constrained")
    pl.proportions(bulk, "deconv", ax=axes["bars"]).set_title("Estimated with a reference")
    colors = style.type_colors(read_result(bulk, "deconv"))
    for key, title in _TITLES.items():
        ax = style.panel(axes[key], 0, 0)
        against_truth(ax, read_result(bulk, key), read_truth(bulk, "truth"), colors=colors)
        ax.set_title(f"{title}: {ax.get_title()}")
    return figure
