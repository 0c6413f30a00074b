"""``equimix demo``: a small study from start to end, on real cells that need no download."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .. import datasets, pl, sim, tl
from .._utils.messages import EquimixWarning
from . import _options as options
from ._command import Command
from ._options import OUTPUT

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from anndata import AnnData
    from matplotlib.figure import Figure

# The 700 cells are too few to tell five kinds of T cell apart.
_LINEAGES = {"CD14+ Monocyte": "Monocyte", "CD19+ B": "B", "CD56+ NK": "T and NK", "Dendritic": "Dendritic"}
# Of controls and of patients.
_MEAN_PROPORTIONS = {"T and NK": [0.55, 0.38], "B": [0.16, 0.16], "Monocyte": [0.17, 0.34], "Dendritic": [0.12, 0.12]}
_PER_GROUP, _DIRICHLET_CONCENTRATION = 15, 60


@click.command(cls=Command)
@click.option("-o", "--output", type=OUTPUT, default="equimix-demo.h5ad", help="The mixtures and results.")
@click.option("--plot", type=OUTPUT, default="equimix-demo.png", help="The figure.")
@options.seed
def demo(*, output: Path, plot: Path, rng: int) -> None:
    """Mix two groups from real blood cells, deconvolve them, and compare them."""
    import numpy as np
    import pandas as pd

    from .. import get
    from ..pl._paper import styled
    from . import _files as files

    files.check_outputs([(output, files.H5AD), (plot, files.FIGURES)])
    bulk, reference = _study(np.random.default_rng(rng))
    click.echo(
        f"Mixed {_PER_GROUP} controls and {_PER_GROUP} patients from real blood cells. The patients were given twice "
        f"the monocytes,\nand fewer T and NK cells. Another {reference.n_obs} cells are the reference."
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No `donor` column", EquimixWarning)  # said below
        tl.deconvolve(bulk, reference, cell_type="lineage", interval=0.9)
    found, truth = get.proportions(bulk, "deconv"), bulk.obsm["truth"]
    tables = {"proportion": found.to_df(), "lower": found.to_df("lower"), "upper": found.to_df("upper"), "truth": truth}

    click.echo("\n1. What is a sample made of? The first one's proportions of cells, with 90% intervals:\n")
    files.show(pd.DataFrame({name: table.iloc[0] for name, table in tables.items()}).reset_index(names="cell_type"))
    error, guessed = tl.evaluate(bulk)["rmse"]
    covered = ((tables["lower"] <= truth) & (truth <= tables["upper"])).to_numpy().mean()
    click.echo(
        f"\n2. How sure is that? Overall the RMSE is {error:.3f}; equal proportions give {guessed:.3f}.\n"
        f"   The intervals hold {covered:.0%} of the true proportions, and {bulk.obs['deconv_flagged'].sum()} "
        "samples are flagged.\n\n3. What differs in the patients? Changes in log2, with 95% intervals:\n"
    )
    changes, means = (
        tl.differential_abundance(bulk, "group", control="control"),
        truth.groupby(bulk.obs["group"]).mean(),
    )
    changes["truth"] = np.log2(means.loc["patient"] / means.loc["control"])[changes["cell_type"]].to_numpy()
    files.show(changes[["cell_type", "log2_fold_change", "lower", "upper", "qvalue", "truth"]])
    files.write_all({output: files.h5ad_writer(bulk)}, plot, lambda: styled(_figure)(bulk, changes))
    click.echo(f"\nAll cells are of one donor and platform, so real samples are harder.\nWrote {output} and {plot}.")


def _study(rng: np.random.Generator) -> tuple[AnnData, AnnData]:
    """The samples, and the cells that were not mixed."""
    import pandas as pd

    cells = datasets.pbmc()
    cells = cells[cells.obs["cell_type"] != "CD34+"].copy()
    cells.obs["lineage"] = [_LINEAGES.get(name, "T and NK") for name in cells.obs["cell_type"]]
    is_mixed = rng.permutation(cells.n_obs) % 2 == 0
    means = pd.DataFrame(_MEAN_PROPORTIONS, ["control", "patient"]).iloc[[0] * _PER_GROUP + [1] * _PER_GROUP]
    names = [f"{group} {row % _PER_GROUP + 1}" for row, group in enumerate(means.index)]
    drawn = [rng.dirichlet(_DIRICHLET_CONCENTRATION * row) for row in means.to_numpy()]
    bulk = sim.mixtures(
        cells[is_mixed], composition=pd.DataFrame(drawn, names, means.columns), cell_type="lineage", rng=rng
    )
    bulk.obs["group"] = means.index
    return bulk, cells[~is_mixed]


def _figure(bulk: AnnData, changes: pd.DataFrame) -> Figure:
    from .._adata.store import read_result
    from .._adata.truth import read_truth
    from ..pl import _style as style
    from ..pl._accuracy import against_truth
    from ..pl._differences import draw_changes
    from ..pl._paper import COLUMNS, new_figure

    result = read_result(bulk, "deconv")
    figure = new_figure(COLUMNS[-1], 5)
    axes = figure.subplot_mosaic("AA;BC")
    pl.proportions(bulk, "deconv", groupby="group", ax=axes["A"]).set_xticks([])
    against_truth(left := style.panel(axes["B"], 0, 0), result, read_truth(bulk, "truth"))
    left.set_title(f"Against the truth: {left.get_title()}")
    draw_changes(right := style.panel(axes["C"], 0, 0), changes, result.cell_types)
    style.label_y(right, result.cell_types)
    rows = [result.cell_types.index(name) + 0.2 for name in changes["cell_type"]]
    right.plot(changes["truth"], rows, "^", color=style.ALERT)
    right.set(title="Patients against controls", xlabel="log2 fold change (filled: q < 0.05; triangle: truth)")
    return figure
