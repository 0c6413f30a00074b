"""From a stored result to names, markers, merged proportions, expression and a report."""

import sys
from html.parser import HTMLParser
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import equimix as em
from equimix.cli import main
from tests.cli.test_commands import run

TAG = "<script>x</script>"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = em.datasets.cohort(6, cells_per_donor=200, n_genes=600, n_types=3, donor_effect=0.05, disease_effect=0)
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories(["B", "T", TAG])
    em.pp.reference(cells, donor="donor").write("ref.h5ad")
    bulk = em.sim.mixtures(cells, 20)
    bulk.obs_names = [TAG, *bulk.obs_names[1:]]
    bulk.write_h5ad("bulk.h5ad")
    bulk.X[0] = np.random.default_rng(0).permutation(bulk.X[0])
    bulk.write_h5ad("odd.h5ad")


def test_from_counts_to_named_components():
    run("choose-n-types bulk.h5ad --most 5 -o n.csv --plot n.png")
    expected = em.tl.choose_n_types(ad.read_h5ad("bulk.h5ad"), range(2, 6))
    pd.testing.assert_frame_equal(pd.read_csv("n.csv"), expected, check_dtype=False)
    run("iecp bulk.h5ad --n-types 3 -o result.h5ad --quality quality.csv --report report.html")
    assert "without a reference" in Path("report.html").read_text()
    run("markers result.h5ad --n-genes 4 -o markers.csv")
    assert len(pd.read_csv("markers.csv")) == 12
    run("name result.h5ad -r ref.h5ad -o result.h5ad")
    named = ad.read_h5ad("result.h5ad")
    assert named.obsm["iecp"]["B"].corr(named.obsm["truth"]["B"]) > 0.95
    assert " Bcell" in run("name result.h5ad --rename B=Bcell").stdout
    assert "one of --markers" in run("name result.h5ad", status=2).output


def test_merged_proportions_and_expression_equal_the_functions():
    run("deconvolve bulk.h5ad -r ref.h5ad --interval 0.9 -o result.h5ad")
    run("proportions result.h5ad --merge B=L --merge T=L -o merged.csv")
    result, table = ad.read_h5ad("result.h5ad"), pd.read_csv("merged.csv")
    np.testing.assert_allclose(table["L"], result.obsm["deconv"][["B", "T"]].sum(axis=1))
    gene = result.var_names[3]
    run(f"expression result.h5ad --cell-type T --gene {gene} -o e.csv -o e.h5ad")
    expected = em.tl.cell_type_expression(result, cell_types="T", genes=gene).X[:, 0]
    np.testing.assert_allclose(pd.read_csv("e.csv")[gene], expected, rtol=1e-5)
    np.testing.assert_allclose(ad.read_h5ad("e.h5ad").X[:, 0], expected)


def test_quality_and_report_say_why_and_keep_names_as_text():
    run("deconvolve odd.h5ad -r ref.h5ad --interval 0.9 -o result.csv --quality quality.csv --report report.html")
    quality = pd.read_csv("quality.csv", index_col=0)
    assert quality.index[quality["flagged"]].tolist() == [TAG]
    assert "the fit is poor" in quality.loc[TAG, "reason"]
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (lambda tag, _: tags.append(tag)), texts.append
    parser.feed(Path("report.html").read_text())
    assert "script" not in tags
    assert texts.count(TAG) == 5
    assert "600 genes, 600 were in the reference" in " ".join(texts)


def test_messages_name_commands():
    assert "run `equimix iecp` or `equimix deconvolve` first" in run("markers bulk.h5ad", status=1).output


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [("turned.h5ad", "Transpose it."), ("bulk.h5ad --method music2", "--method-option condition=")],
)
def test_advice_is_for_the_command_line(arguments, advice):
    ad.read_h5ad("bulk.h5ad").T.write_h5ad("turned.h5ad")
    failed = CliRunner().invoke(main, f"deconvolve {arguments} -r ref.h5ad")
    assert failed.exit_code == 1
    assert advice in failed.output
    assert "Python" not in failed.output


def test_a_missing_extra_is_one_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert "pip install 'equimix[deep]'" in run("train bulk.h5ad -r ref.h5ad -o network.npz", 1).stderr
    assert not Path("network.npz").exists()
