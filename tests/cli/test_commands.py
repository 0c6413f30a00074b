import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import equimix as em
from equimix._utils.parallel import n_threads
from equimix.cli import main


@pytest.fixture(scope="module")
def cells():
    cells = em.datasets.cohort(6, cells_per_donor=100, n_genes=200, n_types=3)
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories(["=T/NK", "$B$", "_mono"])
    return cells


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, cells):
    monkeypatch.chdir(tmp_path)
    cells.write_h5ad("cells.h5ad")
    bulk = em.sim.mixtures(cells, 12)
    bulk.obs_names = ["007", "NA", "-1+2", "@x", *bulk.obs_names[4:]]
    bulk.write_h5ad("bulk.h5ad")
    bulk.to_df().T.to_csv("bulk.csv")


def run(line, status=0):
    done = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def files():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


QUICK = "-r cells.h5ad --donor donor --method nnls"


def test_a_pipeline_through_files():
    assert "3 cell types" in run("reference cells.h5ad --donor donor -o ref.h5ad").stdout
    run("simulate cells.h5ad --n-samples 20 --n-cells 2000 -o counts.tsv.gz -o mixed.h5ad --truth truth.csv")
    assert run("deconvolve counts.tsv.gz -r ref.h5ad --interval 0.9 -o based.csv --plot based.png").stdout == ""
    run("iecp counts.tsv.gz --n-types 3 -o free.tsv -o free.h5ad")
    for result, truth in [("based.csv", "truth.csv"), ("free.tsv", "mixed.h5ad"), ("free.h5ad", "truth.csv")]:
        run(f"evaluate {result} --truth {truth} -o scores.csv")
        ours, equal_shares = pd.read_csv("scores.csv")["rmse"]
        assert ours < 0.6 * equal_shares
    assert Path("based.png").read_bytes().startswith(b"\x89PNG")

    printed = run("benchmark ref.h5ad --method nnls --method music --n-repeats 2 -o study.tsv").stdout
    assert set(pd.read_csv("study.tsv", sep="\t")["method"]) == {"nnls", "music"} <= set(printed.split())


def test_the_command_gives_what_the_function_gives_and_names_are_no_formulas(cells):
    run(f"deconvolve bulk.csv {QUICK} -o result.csv")
    bulk = ad.read_h5ad("bulk.h5ad")
    em.tl.deconvolve(bulk, cells, donor="donor", method="nnls")
    table = pd.read_csv("result.csv", dtype={"sample": str}, keep_default_na=False)
    assert table.columns.tolist() == ["sample", "'=T/NK", "$B$", "_mono"]
    assert table["sample"][:4].tolist() == ["007", "NA", "'-1+2", "'@x"]
    np.testing.assert_allclose(table.iloc[:, 1:], bulk.obsm["deconv"], atol=1e-12)
    scores = pd.read_fwf(io.StringIO(run("evaluate result.csv --truth bulk.h5ad").stdout))
    assert scores["rmse"][0] == round(em.tl.evaluate(bulk)["rmse"][0], 3)


def test_an_h5ad_passes_through_whole_even_onto_itself():
    before = ad.read_h5ad("bulk.h5ad")
    before.layers["twice"], before.uns["note"], before.raw = 2 * before.X, {"by": "me"}, before.copy()
    before.write_h5ad("bulk.h5ad")
    run(f"deconvolve bulk.h5ad {QUICK} -o bulk.h5ad")
    after = ad.read_h5ad("bulk.h5ad")
    assert set(after.obsm) == {*before.obsm, "deconv"}
    assert after.uns["note"] == {"by": "me"}
    pd.testing.assert_frame_equal(after.obs[before.obs.columns], before.obs)
    for kept in (after.X, after.raw.X, after.layers["twice"] / 2):
        np.testing.assert_array_equal(kept, before.X)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt(), signal.SIGTERM])
def test_a_failure_in_the_last_output_leaves_every_file_as_it_was(monkeypatch, failure):
    def fail(table, path, **_):
        Path(path).write_text("half")
        if failure is signal.SIGTERM:
            signal.raise_signal(failure)
        raise failure

    Path("result.csv").write_text("earlier")
    before = files()
    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    run(f"deconvolve bulk.h5ad {QUICK} -o bulk.h5ad -o result.csv", 143 if failure is signal.SIGTERM else 1)
    assert files() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"deconvolve bulk.csv {QUICK} -o out.xlsx", "must end in"),
        (f"deconvolve bulk.csv {QUICK} -o absent/out.csv", "no folder"),
        (f"deconvolve bulk.csv {QUICK} -o bulk.csv", "also an input"),
        (f"deconvolve bulk.csv {QUICK} -o cells.h5ad", "also an input"),
        (f"deconvolve bulk.csv {QUICK} -o out.csv --cell-type cell_typ", "Did you mean 'cell_type'"),
        (f"deconvolve bulk.csv {QUICK} -o out.csv --plot out.png --groupby age", "no `obs` column 'age'"),
        ("deconvolve bulk.csv -r cells.h5ad -o out.csv --method musik", "Did you mean 'music'"),
        ("iecp bulk.csv --n-types 3 -o out.csv --method prede --method-option max_iter=many", "takes a value like"),
        ("iecp bulk.csv --n-types 30 -o out.csv", "Lower --n-types"),
        ("iecp unclear.csv --n-types 2 -o out.csv", "with --genes-in"),
        ("iecp broken.h5ad --n-types 2 -o out.csv", "broken.h5ad: The file is damaged"),
        ("simulate cells.h5ad -o out.csv", "Add --truth"),
        ("simulate cells.h5ad -o out.h5ad --by donor --depth 5", "cannot go with '--depth'"),
        ("evaluate bulk.h5ad", "no result yet"),
        ("evaluate bulk.csv --truth bulk.h5ad", "from 0 to 1"),
    ],
)
def test_a_mistake_is_one_message_and_changes_nothing(line, cause):
    Path("unclear.csv").write_text(",a,b\nu,1,2\nv,3,4\n")
    Path("broken.h5ad").write_bytes(Path("bulk.h5ad").read_bytes()[:999])
    before = files()
    done = run(line, 1)
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1
    assert cause in done.stderr
    assert files() == before


def test_seed_threads_and_method_settings_are_honoured(monkeypatch):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        run(f"simulate cells.h5ad --seed {seed} -o {name}.h5ad --truth {name}.csv")
    assert files()["a.csv"] == files()["b.csv"] != files()["c.csv"]
    seen, iecp = {}, em.tl.iecp

    def spy(adata, **options):
        seen.update(options, threads=n_threads())
        iecp(adata, **options)

    monkeypatch.setattr(em.tl, "iecp", spy)
    run("iecp bulk.csv --n-types 3 -o d.csv --threads 3 --seed 7 --method prede --method-option max_iter=2")
    assert (seen["threads"], seen["rng"], seen["method"].max_iter) == (3, 7, 2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_demo_finds_the_planted_change(seed):
    printed, bulk = run(f"demo --seed {seed}").stdout, ad.read_h5ad("equimix-demo.h5ad")
    scores = em.tl.evaluate(bulk).set_index("result")["rmse"]
    assert scores["deconv"] < 0.6 * scores["equal shares"]
    assert all(f"{score:.3f}" in printed for score in scores)
    changes = em.tl.differential_abundance(bulk, "group").set_index("cell_type")
    assert changes.loc["T and NK", "upper"] < 0 < changes.loc["Monocyte", "lower"]
    assert Path("equimix-demo.png").stat().st_size > 10_000


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "equimix", "deconvolve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--reference" in done.stdout
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "anndata", "scipy", "matplotlib"}


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_full_disk_is_one_message():
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    before = files()
    command = [sys.executable, "-m", "equimix", *["simulate", "cells.h5ad", "-o", "bulk.h5ad"]]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "Cannot write bulk.h5ad" in done.stderr
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        f"deconvolve counts {QUICK} -o counts/s0.tsv",
        f"deconvolve counts {QUICK} -o link.tsv",
        f"deconvolve bulk.h5ad {QUICK} -o link.csv",
        "iecp counts --n-types 2 -o counts/../counts/s1.tsv",
        "benchmark cells.h5ad --donor donor --bulk counts -o counts/s0.tsv",
    ],
)
def test_no_output_replaces_a_file_of_an_input_folder_or_behind_a_link(line):
    Path("counts").mkdir()
    for place, (_, sample) in enumerate(ad.read_h5ad("bulk.h5ad").to_df()[:3].iterrows()):
        sample.rename(f"s{place}").to_csv(f"counts/s{place}.tsv", sep="\t")
    Path("link.tsv").symlink_to("counts/s2.tsv")
    Path("link.csv").symlink_to("bulk.h5ad")
    assert "also an input" in run(line, 1).stderr
    run(f"deconvolve counts {QUICK} -o counts/result.h5ad")


def test_nullable_strings_pass_through():
    bulk = ad.read_h5ad("bulk.h5ad")
    bulk.obs["note"] = pd.array([None, *"abcdefghijk"], "string")
    with ad.settings.override(allow_write_nullable_strings=True):
        bulk.write_h5ad("bulk.h5ad", convert_strings_to_categoricals=False)
    run(f"deconvolve bulk.h5ad {QUICK} -o out.h5ad")
    assert ad.read_h5ad("out.h5ad").obs["note"].fillna("-").tolist() == [*"-abcdefghijk"]


def test_what_cannot_be_stored_is_refused_before_the_fit(monkeypatch):
    bulk = ad.read_h5ad("bulk.h5ad")
    bulk.obs["mixed"] = [1, *"abcdefghijk"]
    monkeypatch.setattr(em.io, "read_bulk", lambda *_, **__: bulk)
    assert "mixed" in run(f"deconvolve bulk.h5ad {QUICK} -o out.h5ad", 1).stderr
    assert "deconv" not in bulk.obsm


def test_measured_samples_and_the_unexplained_share_on_the_command_line(cells):
    bulk = ad.read_h5ad("bulk.h5ad")
    known = bulk.obsm["truth"][4:7].set_axis(cells.obs["cell_type"].cat.categories, axis=1)
    known = known[["=T/NK"]].assign(rest=1 - known["=T/NK"])
    known.to_csv("flow.csv")
    measured = "--known-proportions flow.csv --merge $B$=rest --merge _mono=rest"
    run(f"deconvolve bulk.csv {QUICK} {measured} --other -o out.csv")
    merge = {"rest": ["$B$", "_mono"]}
    em.tl.deconvolve(bulk, cells, donor="donor", method="nnls", known_proportions=known, merge=merge)
    table = pd.read_csv("out.csv", index_col=0)
    assert table.columns[-1] == "other"
    np.testing.assert_allclose(table, em.get.proportions(bulk, other=True).X, atol=1e-5)


def test_markers_by_name_or_file_need_no_other_option():
    lists = em.datasets.markers("blood")
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.dirichlet([3] * len(lists), 20), columns=list(lists)).rename(index="s{}".format)
    genes = {gene: truth[name] for name, own in lists.items() for gene in own} | {f"G{i}": 0.1 for i in range(99)}
    pd.DataFrame(genes).apply(lambda rates: rng.poisson(5000 * rates)).T.to_csv("blood.tsv", sep="\t")
    assert "Neutrophils" in run("iecp blood.tsv --markers blood").stdout
    Path("sets.gmt").write_text("".join("\t".join([name, "", *own]) + "\n" for name, own in lists.items()))
    run("iecp blood.tsv --markers sets.gmt -o shares.csv")
    assert pd.read_csv("shares.csv", index_col=0).corrwith(truth).min() > 0.95
