import joblib
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix.reference import tally as _tally

STUDY = {"donor": "donor", "condition": "condition", "n_repeats": 2}


@pytest.fixture(scope="module")
def cells():
    return em.datasets.cohort(12, cells_per_donor=100, n_genes=150, n_types=3, disease_effect=1.5)


@pytest.fixture(scope="module")
def study(cells):
    return em.tl.benchmark(cells, **STUDY, methods=["nnls"])


@pytest.mark.filterwarnings("ignore:.* fits gave warnings .* The reference explains")
def test_study_equals_the_steps_done_by_hand(cells, study):
    assert len(study) == 2 * 4 * 6 * 3
    references, test = em.sim.split_donors(cells, donor="donor", condition="condition")
    em.tl.deconvolve(test, references["healthy"], method="nnls")
    rows = study.query("repeat == 0 and reference == 'healthy'")
    np.testing.assert_allclose(rows["estimate"], test.obsm["deconv"].to_numpy().ravel())
    np.testing.assert_allclose(rows["truth"], test.obsm["truth"].to_numpy().ravel())
    assert dict(zip(rows["condition"], rows["matching"], strict=True)) == {
        "healthy": "matched",
        "disease": "mismatched",
    }
    one = rows.query("condition == 'disease' and cell_type == 'type_2'")
    np.testing.assert_allclose(one["r"], np.corrcoef(one["truth"], one["estimate"])[0, 1])
    np.testing.assert_allclose(rows["rmse"], rows.groupby("sample")["error"].transform(lambda e: (e**2).mean() ** 0.5))
    errors = study.groupby("matching")["rmse"].mean()
    assert errors["matched"] < errors["mismatched"]
    assert study.groupby("repeat")["donor"].agg(frozenset).nunique() == 2


@pytest.mark.filterwarnings("ignore:.* fits gave warnings .* The reference explains")
def test_cells_are_summed_once(cells, monkeypatch):
    passes, tally = [], _tally.tally
    monkeypatch.setattr(_tally, "tally", lambda *args: passes.append(1) or tally(*args))
    em.tl.benchmark(cells, **STUDY, methods="nnls")
    assert len(passes) == 1


@pytest.mark.filterwarnings("ignore:No `donor` column was given")
def test_cross_validation_tests_each_donor_once_unseen(cells):
    seen = []

    def spy(bulk, profiles):
        seen.append((list(bulk.index), profiles))
        return np.ones((len(bulk), len(profiles)))

    table = em.tl.benchmark(cells, donor="donor", methods=[spy, "nnls"], n_repeats=8, unit="rna")
    assert sorted(donor for tested, _ in seen for donor in tested) == sorted(cells.obs["donor"].unique())
    tested, profiles = seen[0]
    others = em.pp.reference(cells[~cells.obs["donor"].isin(tested)]).profiles[profiles.columns]
    np.testing.assert_allclose(profiles, others.div(others.sum(axis=1), axis=0))
    rows = table.query("method == 'nnls' and cell_type == 'type_1'").set_index("sample")
    truth = em.sim.pseudobulk(cells, by="donor").obsm["truth_rna"]["type_1"]
    np.testing.assert_allclose(rows["truth"], truth[rows.index])
    np.testing.assert_allclose(rows["r"], np.corrcoef(rows["truth"], rows["estimate"])[0, 1])


@pytest.mark.filterwarnings("ignore:.* fits gave warnings .* The reference explains")
def test_a_failure_is_recorded_and_loses_nothing(cells, study):
    with pytest.warns(em.EquimixWarning, match="8 of 16 fits failed"):
        table = em.tl.benchmark(cells, **STUDY, methods={"broken": lambda bulk, profiles: 1 / 0, "nnls": "nnls"})
    broken = table[table["method"] == "broken"]
    assert broken["failure"].str.startswith("ZeroDivisionError").all()
    assert broken[["estimate", "rmse", "r", "ccc"]].isna().all(axis=None)
    np.testing.assert_array_equal(table.query("method == 'nnls'")["estimate"], study["estimate"])


@pytest.mark.filterwarnings("ignore:No `donor` column was given")
@pytest.mark.filterwarnings("ignore:.* fits gave warnings .* The reference explains")
@pytest.mark.filterwarnings("ignore:The reference explains 1 of 8")
def test_real_bulk_in_percent_with_coarser_labels(cells):
    bulk = em.sim.mixtures(cells, 8, rng=1)
    truth = bulk.obsm.pop("truth")
    measured = 90 * pd.DataFrame({"a/b": truth["type_1"] + truth["type_2"], "type_3": truth["type_3"]})[::-1]
    options = {"bulk": bulk, "truth": measured, "merge": {"a/b": ["type_1", "type_2"]}, "methods": "nnls"}
    table = em.tl.benchmark(cells, donor=None, **options)
    assert len(table) == 16
    np.testing.assert_allclose(table.query("cell_type == 'type_3'")["truth"], 0.9 * truth["type_3"])
    assert "deconv" not in bulk.obsm
    direct = em.tl.deconvolve(bulk, cells, method="nnls", copy=True).obsm["deconv"]
    np.testing.assert_allclose(table.query("cell_type == 'a/b'")["estimate"], direct["type_1"] + direct["type_2"])
    assert {"matched", "mismatched"} < set(em.tl.benchmark(cells, **STUDY, **options)["matching"])
    del bulk.obs["condition"]
    assert {"healthy", "disease"} < set(em.tl.benchmark(cells, **STUDY, **options)["matching"])


@pytest.mark.filterwarnings("ignore:Only one donor has 'type_3'")
@pytest.mark.filterwarnings("ignore:.* fits gave warnings .* The reference explains")
def test_a_type_that_the_reference_lacks_is_scored_as_missed(cells):
    part = cells[(cells.obs["cell_type"] != "type_3") | (cells.obs["donor"] == "d1")]
    table = em.tl.benchmark(part, donor="donor", methods="nnls", n_repeats=2)
    row = table.query("donor == 'd1' and cell_type == 'type_3'").iloc[0]
    assert row["estimate"] == 0 < row["truth"]
    assert "type_3" in row["warnings"]


@pytest.mark.filterwarnings("ignore:.* MuSiC2 had not converged")
def test_music2_gets_each_references_condition_as_its_control(cells):
    renamed = cells.copy()
    renamed.obs = renamed.obs.rename(columns={"condition": "status"})
    method = em.methods.Music2(max_iter=1, n_resamples=2)
    table = em.tl.benchmark(renamed, donor="donor", condition="status", methods=[method, "music"], n_repeats=1)
    assert (table["failure"] == "").all()
    matched = table.query("matching == 'matched'").set_index("method")["estimate"]
    np.testing.assert_allclose(matched["music2"], matched["music"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"methods": ["nnls", "musik"]}, "Did you mean"),
        ({"methods": ["nnls", "nnls"]}, "Label them"),
        ({"merge": {"typ_1": "a"}}, "Did you mean"),
        ({"donor": None}, "donor="),
        ({"n_reference": 6}, "Lower"),
        ({"truth": "truth"}, "bulk="),
    ],
)
@pytest.mark.filterwarnings("ignore:No `donor` column was given")
def test_bad_input_is_refused_before_any_fit(cells, options, cause):
    with pytest.raises(em.InputError, match=cause):
        em.tl.benchmark(cells, **STUDY | options)


@pytest.mark.slow
def test_worker_processes_give_the_same_table(cells, study):
    table = em.tl.benchmark(cells, **STUDY, methods="nnls", n_jobs=2)
    pd.testing.assert_frame_equal(table.drop(columns="seconds"), study.drop(columns="seconds"))


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:.* fits gave warnings .* The reference explains")
def test_dask_cluster_gives_the_same_table(cells, study):
    distributed = pytest.importorskip("dask.distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            table = em.tl.benchmark(cells, **STUDY, methods="nnls")
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    pd.testing.assert_frame_equal(table.drop(columns="seconds"), study.drop(columns="seconds"))
