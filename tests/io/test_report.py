import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import equimix as em
from equimix._adata.store import read_result
from equimix.io._report_methods import describe_fit
from equimix.io._report_tables import precision_table, quality_table
from tests.cli.test_commands import run

TAG = "<img src=x> β & <b>"


@pytest.fixture(scope="module")
def cells():
    cells = em.datasets.cohort(6, cells_per_donor=200, n_genes=600, n_types=3, donor_effect=0.05, disease_effect=0)
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories(["B", "T", TAG])
    return cells


@pytest.fixture(scope="module")
def fitted(cells):
    bulk = em.sim.mixtures(cells, 20)
    bulk.obs = bulk.obs.assign(group=["a", TAG] * 10, site=["x", "x", "y", "y"] * 5, age=np.arange(20.0))
    em.tl.deconvolve(bulk, cells, donor="donor", interval=0.995, batch="site")
    return bulk


@pytest.fixture
def bulk(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return fitted.copy()


def section(title):
    return html.unescape(Path("report.html").read_text(encoding="utf-8").split(f"<h2>{title}")[1].split("<h2>")[0])


def test_the_methods_say_what_ran(bulk):
    bulk.uns["deconv"]["version"] = "0.0.7"
    figures = plt.get_fignums()
    em.io.write_report(bulk, "report.html", by="group", control="a", covariates=iter(["age"]))
    assert plt.get_fignums() == figures
    facts = ["equimix 0.0.7", "generalised least squares", "1,200 cells from 6 donors", "99.5% intervals"]
    facts += [f"{bulk.uns['deconv']['n_markers']} were used as markers", "'site' (2 batches)", "not calibrated"]
    facts += [f"{TAG} vs a", "adjusted for age and site"]
    assert [fact for fact in facts if fact not in section("Methods")] == []
    assert all(
        f"{q:.3g}" in section("Differences")
        for q in em.tl.differential_abundance(bulk, "group", control="a", covariates="age")["qvalue"]
    )


def test_calibration_and_warnings_are_reported(bulk, cells):
    with pytest.warns(em.EquimixWarning, match="No `donor` column"):
        em.tl.deconvolve(bulk, cells, donor=None, known_proportions=bulk.obsm["truth"][:5])
    bulk.write_h5ad("result.h5ad")
    em.io.write_report(ad.read_h5ad("result.h5ad"), "report.html")
    assert "were calibrated on" in section("Methods")
    assert "donor" not in section("Methods")
    assert "No `donor` column" in section("What to trust")


@pytest.mark.parametrize(
    ("model", "said", "unsaid"), [("simplex", "volume", "marker"), ("markers", "marker", "volume")]
)
def test_only_the_model_that_ran_is_named(bulk, model, said, unsaid):
    em.tl.iecp(bulk, n_types=3)
    bulk.uns["iecp"]["model"] = model
    text = describe_fit(bulk, read_result(bulk, "iecp"), "1")
    assert said in text
    assert unsaid not in text


def test_the_least_difference_is_that_of_two_independent_errors(bulk):
    errors = 100 * bulk.uns["deconv"]["comparison_error"]
    found = precision_table(read_result(bulk))["least difference of two samples"]
    np.testing.assert_allclose(found, norm(scale=np.hypot(errors, errors)).interval(0.995)[1])
    del bulk.uns["deconv"]["comparison_error"]
    assert "least difference of two samples" not in precision_table(read_result(bulk))


def test_a_flag_of_format_1_keeps_its_reason(bulk):
    bulk.obs.loc[bulk.obs_names[0], ["deconv_unexplained", "deconv_flagged"]] = 0.5, True
    assert quality_table(bulk, "deconv")["reason"][0] == "unlike the other samples"
    bulk.uns["deconv"]["format"] = 1
    assert quality_table(bulk, "deconv")["reason"][0] == "much is unexplained"


def test_a_joined_result_claims_no_method(bulk):
    em.io.write_report(ad.concat([bulk[:9], bulk[9:]]), "report.html")
    assert "without a record" in section("Methods")


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("report.h5ad", {}, "must end in .html"),
        ("report.html", {"by": "Group"}, "Did you mean 'group'"),
        ("report.html", {"control": "a"}, "is for a comparison"),
    ],
)
def test_a_mistake_leaves_an_earlier_file(bulk, name, settings, cause):
    Path(name).write_text("earlier")
    with pytest.raises(em.InputError, match=cause):
        em.io.write_report(bulk, name, **settings)
    assert Path(name).read_text() == "earlier"


def test_compare_writes_a_report(bulk):
    bulk.obs.loc[bulk.obs_names[0], "age"] = np.nan
    bulk.write_h5ad("result.h5ad")
    run("compare result.h5ad --by age --drop-missing --expression genes.csv --report report.html")
    assert "trend with age" in section("Methods")
    assert "1 of 20 samples have a missing value" in section("What to trust")
    assert "<img" in section("Changes within")
    bulk.obsm["truth"].to_csv("own.csv")
    run("compare result.h5ad --by group --proportions own.csv --report report.html")
    assert "least squares" not in section("Methods")


# Added to a copy of the page, to say what the browser made of it.
PROBE = """<script>addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)], root = document.documentElement;
  document.body.textContent = JSON.stringify({
    images: all("img").map(image => image.naturalWidth), overflow: root.scrollWidth - root.clientWidth,
    active: all("script, a, link, iframe, b").length, cells: all("td, th").map(cell => cell.innerText),
  });
})</script>"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [500, 1400])
def test_the_page_in_a_browser(bulk, tmp_path, width):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("needs Chromium")
    em.io.write_report(bulk, page := tmp_path / "report.html", by="group", expression=True)
    page.write_bytes(page.read_bytes() + PROBE.encode())
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += f" disable-sync dump-dom window-size={width},900"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)  # or it does not start as root
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, encoding="utf-8", timeout=120, check=True)
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout, re.DOTALL)[1]))
    assert len(seen["images"]) == 3
    assert min(seen["images"]) >= 700
    assert seen["overflow"] == 0
    assert seen["active"] == 1  # the probe
    assert {TAG, *bulk.obs_names} <= {*seen["cells"]}


def test_the_methods_say_when_built_in_markers_were_used(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lists, rng = em.datasets.markers("brain"), np.random.default_rng(0)
    owners = np.repeat(np.arange(len(lists)), [len(genes) for genes in lists.values()])
    marked = 2000 * rng.dirichlet(np.full(len(lists), 3), 20)[:, owners]
    names = [*(gene for genes in lists.values() for gene in genes), *(f"G{number}" for number in range(500))]
    samples = ad.AnnData(rng.poisson(np.hstack([marked, np.full((20, 500), 200)])), var=pd.DataFrame(index=names))
    em.tl.iecp(samples, markers="brain")
    em.io.write_report(samples, "report.html")
    assert f"For {len(lists)} types, prior expression levels" in section("Methods")
