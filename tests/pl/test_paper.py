"""Figures at print size, trends, and the plots of the tests."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import equimix as em
from tests.pl.test_plots import drawn_text, with_result
from tests.planted import mixtures


def cohort(n_samples, n_types):
    rng = np.random.default_rng(0)
    groups = np.resize(["healthy controls from the clinic", "patients after their treatment"], n_samples)
    proportions = rng.dirichlet(np.geomspace(20, 0.5, n_types), n_samples)
    return with_result(proportions, group=groups, age=rng.uniform(20, 80, n_samples))


def genes(qvalues):
    rows = {"cell_type": np.repeat(["A", "B"], len(qvalues)), "contrast": "b vs a", "gene_pvalue": 0.5}
    table = pd.DataFrame(rows).assign(qvalue=[*qvalues, *np.ones(len(qvalues))], log2_fold_change=1.0)
    table["gene"] = [f"GENE{n}" for n in range(len(qvalues))] * 2
    return table.assign(verdict=np.where(table["qvalue"] < 0.05, "changed", "no evidence"))


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize(
    ("n_samples", "n_types", "draw"),
    [
        (3, 25, lambda bulk: em.pl.proportions(bulk, groupby="group").figure),
        (3, 4, lambda bulk: em.pl.summary(bulk, groupby="group")),
        (500, 25, lambda bulk: em.pl.summary(bulk, groupby="group")),
        (30, 4, lambda bulk: em.pl.summary(bulk, groupby="age")),
        (500, 25, lambda bulk: em.pl.differential_abundance(bulk, "group")),
        (30, 4, lambda bulk: em.pl.differential_abundance(bulk, "age")),
    ],
)
def test_figures_fit_a_journals_page(n_samples, n_types, draw):
    figure = draw(cohort(n_samples, n_types))
    figure.draw_without_rendering()
    content = figure.get_tightbbox()
    assert round(25.4 * figure.get_figwidth()) in (89, 120, 183)
    assert 25.4 * figure.get_figheight() <= 247
    assert min(content.x0, content.y0, figure.get_figwidth() - content.x1, figure.get_figheight() - content.y1) > -0.02
    plt.close(figure)


def test_text_is_editable_and_the_users_settings_stay():
    before = plt.rcParams.find_all("font|size|dpi")
    figure, svg, pdf = em.pl.proportions(cohort(3, 4)).figure, io.StringIO(), io.BytesIO()
    figure.savefig(svg, format="svg")
    figure.savefig(pdf, format="pdf")
    assert ">t3</text>" in svg.getvalue()
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()
    assert plt.rcParams.find_all("font|size|dpi") == before


def test_a_trend_is_the_poisson_regression():
    bulk = cohort(60, 4)
    age, values = bulk.obs["age"].to_numpy(), bulk.obsm["iecp"]["t1"].to_numpy()
    (ax,) = em.pl.trends(bulk, "age", cell_types="t1").axes
    points, (across, curve) = ax.lines[0].get_xydata(), ax.lines[1].get_data()
    best = minimize(lambda b: np.sum(np.exp(link := b[0] + b[1] * age / 50) - values * link), [-1, 0]).x
    np.testing.assert_allclose(points, np.column_stack([age, values]))
    np.testing.assert_allclose(curve, np.exp(best[0] + best[1] * across / 50), rtol=0.01)
    assert ax.texts[0].get_text() == f"q = {em.tl.differential_abundance(bulk, 'age')['qvalue'][1]:.2g}"


def test_a_trait_orders_the_bars_and_missing_values_are_counted():
    bulk = cohort(100, 4)
    bulk.obs.loc["0", "age"] = np.nan
    ax = em.pl.proportions(bulk, groupby="age")
    heights = [path.vertices[1, 1] for path in ax.collections[0].get_paths()]
    np.testing.assert_allclose(heights, bulk.obsm["iecp"]["t0"].iloc[np.argsort(bulk.obs["age"].to_numpy())])
    assert "missing in 1 of 100" in em.pl.proportions(bulk, groupby="age", kind="types").get_xlabel()
    with pytest.raises(em.InputError, match="holds groups"):
        em.pl.trends(bulk, "group")


def test_the_plot_of_abundance_explains_itself():
    text = drawn_text(em.pl.differential_abundance(em.tl.differential_abundance(cohort(30, 4), "age")))
    assert all(words in text for words in ("q &lt; 0.05", "95% CI", "log2 fold change", "per unit of age"))


def test_a_volcano_follows_its_data_and_keeps_names_apart():
    figure = em.pl.differential_expression(genes([0.01] * 4 + [0.5]))
    figure.draw_without_rendering()
    (ax,) = figure.axes
    assert 2 < ax.get_ylim()[1] < 3
    assert "No significant gene in B" in figure.get_suptitle()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 4


def test_no_finding_is_one_panel_that_says_so():
    (ax,) = em.pl.differential_expression(genes([0.5] * 7)).axes
    assert "No significant gene in any of 2 types" in ax.get_title()
    assert sum(bar.get_height() for bar in ax.patches) == 7


def test_methylation_is_drawn_as_beta_values_of_probes():
    bulk, profiles = mixtures("methylation")
    em.tl.deconvolve(bulk, profiles, modality="methylation")
    ax = em.pl.markers(bulk)
    probes = [label.get_text() for label in ax.get_xticklabels()]
    np.testing.assert_allclose(ax.images[0].get_array(), profiles[probes], rtol=1e-6)
    assert em.pl.fit(bulk).axes[-1].get_title() == "Probes explained worst"


def test_numbered_groups_are_named_with_their_column():
    bulk = cohort(12, 4)
    bulk.obs["disease"] = [0.0, 1.0] * 6
    legend = em.pl.proportions(bulk, groupby="disease", kind="types").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["disease = 0", "disease = 1"]
