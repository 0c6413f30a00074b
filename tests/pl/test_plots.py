import io

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import equimix as em
from equimix._adata.store import Result, write_result

NAMES = [r"$\bad$", "_hidden", "T/NK"]
COLORS = ["#112233", "#aa0000", "#00aa00"]


@pytest.fixture(scope="module")
def cells():
    cells = em.datasets.cohort(4, cells_per_donor=100, n_genes=200, n_types=3, donor_effect=0, disease_effect=0)
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories(NAMES)
    cells.obs["condition"] = cells.obs["condition"].cat.rename_categories([r"$\worse$", "_other"])
    cells.uns["cell_type_colors"] = COLORS
    return cells


@pytest.fixture(scope="module")
def bulk(cells):
    bulk = em.sim.mixtures(cells, 12)
    bulk.obs_names = [rf"$\sample{row}$" for row in range(12)]
    em.tl.deconvolve(bulk, cells, donor="donor", interval=0.9)
    em.tl.iecp(bulk, n_types=3)
    return bulk


def with_result(proportions, profiles=None, **obs):
    n_samples, n_types = proportions.shape
    adata = ad.AnnData(np.ones((n_samples, 1 if profiles is None else len(profiles))))
    adata.obs = adata.obs.assign(**obs)
    write_result(adata, "iecp", Result("iecp", [f"t{n}" for n in range(n_types)], proportions, "cells", profiles))
    return adata


def drawn_text(drawing):
    saved = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        drawing.figure.savefig(saved, format="svg")
    return saved.getvalue()


def bar_corners(ax):
    return np.array(
        [
            [path.vertices[:4] for path in bars.get_paths()]
            for bars in ax.collections
            if hasattr(bars, "set_verts_and_codes")
        ]
    )


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize(
    "draw",
    [
        lambda bulk, cells: em.pl.summary(bulk, "deconv", groupby="condition"),
        lambda bulk, cells: em.pl.accuracy(bulk, "iecp"),
        lambda bulk, cells: em.pl.agreement(bulk),
        lambda bulk, cells: em.pl.markers(bulk, "deconv"),
        lambda bulk, cells: em.pl.simplex(bulk, ["deconv", "iecp"]),
        lambda bulk, cells: em.pl.reference(em.pp.reference(cells, donor="donor")),
    ],
)
def test_names_show_as_typed(draw, bulk, cells):
    text = drawn_text(draw(bulk, cells))
    assert all(f">{name}<" in text for name in NAMES)


def test_the_truth_has_the_cells_names_and_colours(bulk):
    legend = em.pl.proportions(bulk, "truth").get_legend()
    assert legend.get_texts()[0].get_text() == "T/NK"
    assert [to_hex(patch.get_facecolor()) for patch in legend.get_patches()] == COLORS[::-1]


def test_bars_show_the_proportions_and_bounds_in_the_cells_colours(bulk):
    ax = plt.subplots()[1]
    assert em.pl.proportions(bulk, "deconv", sort_by="T/NK", ax=ax) is ax
    order = np.argsort(-bulk.obsm["deconv"]["T|NK"].to_numpy())
    np.testing.assert_allclose(np.ptp(bar_corners(ax)[..., 1], axis=2).T, bulk.obsm["deconv"].iloc[order], atol=1e-12)
    assert [label.get_text().replace(r"\$", "$") for label in ax.get_xticklabels()] == bulk.obs_names[order].tolist()
    whiskers = np.array(ax.collections[-1].get_segments())[::3, :, 1]
    np.testing.assert_allclose(whiskers[:, 0], bulk.obsm["deconv_lower"].iloc[order, 0])
    assert [to_hex(bars.get_facecolor()[0]) for bars in ax.collections[:3]] == COLORS
    assert [to_hex(bar.get_facecolor()) for bar in em.pl.accuracy(bulk, "deconv").axes[1].patches] == COLORS


@pytest.mark.parametrize(("n_samples", "n_types"), [(1, 2), (17_500, 40)])
def test_bars_of_any_size_keep_every_sample_and_type(n_samples, n_types):
    rng = np.random.default_rng(0)
    proportions = rng.dirichlet(np.ones(n_types), n_samples)
    ax = em.pl.proportions(with_result(proportions, group=rng.choice(["a", "b", None], n_samples)), groupby="group")
    widths, heights = np.ptp(bar_corners(ax), axis=2).transpose(2, 0, 1)
    np.testing.assert_allclose((widths * heights).sum(axis=1) / widths.sum(axis=1), proportions.mean(axis=0))
    assert widths.shape[1] <= 603
    assert len({to_hex(bars.get_facecolor()[0]) for bars in ax.collections}) == n_types


def test_simplex_places_genes_as_the_original_does(shared):
    profiles, expected = (
        pd.read_csv(shared / f"golden/free/cot/{name}.csv.gz", index_col=0) for name in ("S_true", "simplex_xy")
    )
    ax = em.pl.simplex(with_result(np.full((2, 5), 0.2), profiles.to_numpy()))
    drawn = pd.DataFrame(ax.lines[0].get_xydata(), index=profiles.index).dropna()
    np.testing.assert_allclose(drawn, expected.dropna(), atol=1e-9)


def test_two_results_in_a_simplex_share_their_corners():
    rng = np.random.default_rng(0)
    proportions, profiles = rng.dirichlet(np.ones(3), 9), rng.gamma(0.5, size=(50, 3))
    adata = with_result(proportions, profiles)
    write_result(adata, "other", Result("iecp", ["t0", "t1", "t2"], proportions[:, ::-1], "cells", profiles[:, ::-1]))
    left, right = em.pl.simplex(adata, ["iecp", "other"]).axes
    for one, other in zip(left.lines, right.lines, strict=True):
        np.testing.assert_allclose(one.get_xydata(), other.get_xydata())
        assert one.get_color() == other.get_color()


def test_fit_and_convergence_draw_what_is_stored(bulk):
    points = em.pl.fit(bulk, "deconv").axes[0].lines
    assert sorted(np.concatenate([line.get_ydata() for line in points])) == sorted(bulk.obs["deconv_fit"])
    errors = em.pl.convergence(bulk, "iecp").lines[0].get_ydata()
    assert errors.tolist() == bulk.uns["iecp"]["history"]["error"].tolist()


def test_benchmark_draws_medians_and_names_a_failed_method(cells):
    def broken(bulk, profiles):
        raise ValueError("no")

    with pytest.warns(em.EquimixWarning):
        table = em.tl.benchmark(cells, donor="donor", condition="condition", methods=["nnls", broken], n_repeats=2)
    assert ">failed<" in drawn_text(em.pl.benchmark(table))
    table["ccc"] = table["repeat"].rank(method="dense") / 4 * table["method"].map({"nnls": 1}).astype(float)
    heatmaps = em.pl.benchmark(table, "ccc").axes[:-1]
    assert len(heatmaps) == 8
    assert heatmaps[0].images[0].get_array().tolist() == [[0.375, None]] * 3


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda bulk: em.pl.proportions(bulk), "several results"),
        (lambda bulk: em.pl.proportions(bulk, "iecp", groupby="Donor"), "Did you mean 'donor'"),
        (lambda bulk: em.pl.convergence(bulk, "deconv"), "tl.iecp"),
        (lambda bulk: em.pl.simplex(bulk, "truth"), "no profiles"),
        (lambda bulk: em.pl.agreement(bulk, ["iecp"]), "two results"),
        (lambda bulk: em.pl.n_types(bulk), "choose_n_types"),
    ],
)
def test_mistakes_are_named(bulk, draw, cause):
    with pytest.raises(em.InputError, match=cause):
        draw(bulk)


def test_a_summary_is_drawn_beside_a_truth_of_something_else(bulk):
    bulk = bulk.copy()
    assert "RMSE" in drawn_text(em.pl.summary(bulk, "deconv"))
    bulk.obsm["truth"] = pd.DataFrame({"purity": np.linspace(0.3, 0.9, 12)}, bulk.obs_names)
    assert em.pl.summary(bulk, "deconv").axes[-1].get_title() == "Against known purity"
    bulk.obsm["truth"].columns = ["necrosis"]
    assert "RMSE" not in drawn_text(em.pl.summary(bulk, "deconv"))
