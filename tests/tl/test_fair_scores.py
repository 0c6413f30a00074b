"""Scores compare like with like, and never a sample with its own donor's cells."""

import anndata as ad
import numpy as np
import pytest

import equimix as em


@pytest.fixture(scope="module")
def cells():
    return em.datasets.cohort()


@pytest.fixture(scope="module")
def bulk(cells):
    bulk = em.sim.pseudobulk(cells, by="donor")
    for unit in ("cells", "rna"):
        em.tl.deconvolve(bulk, cells, donor="donor", method="nnls", unit=unit, key_added=unit)
    return bulk


def distance(estimate, truth):
    return np.sqrt(np.mean((estimate - truth).to_numpy() ** 2))


def test_each_result_meets_the_truth_in_its_unit(bulk):
    scores = em.tl.evaluate(bulk).set_index("result")["rmse"]
    assert scores["cells"] == pytest.approx(distance(bulk.obsm["cells"], bulk.obsm["truth"]))
    assert scores["rna"] == pytest.approx(distance(bulk.obsm["rna"], bulk.obsm["truth_rna"]))


def test_one_value_above_one_does_not_make_percentages(bulk):
    truth = bulk.obsm["truth"].copy()
    truth.iloc[0] = [1.001, 0, 0, 0, 0]
    assert em.tl.evaluate(bulk, "cells", truth=truth)["rmse"][0] == pytest.approx(
        distance(bulk.obsm["cells"], truth), abs=1e-3
    )
    truth.iloc[0, 0] = 25
    with pytest.raises(em.InputError, match="Most known proportions are fractions"):
        em.tl.evaluate(bulk, "cells", truth=truth)


@pytest.mark.parametrize("merge", [{"T": ["type_1", "type_2"]}, {"type_1": "T", "type_2": "T"}])
def test_merges_apply_to_a_fine_truth(bulk, merge):
    estimate, truth = (
        bulk.obsm[key].assign(type_1=lambda table: table["type_1"] + table["type_2"]).drop(columns="type_2")
        for key in ("cells", "truth")
    )
    assert em.tl.evaluate(bulk, "cells", merge=merge)["rmse"][0] == pytest.approx(distance(estimate, truth))


def test_only_numbered_columns_of_a_table_pair_by_correlation(bulk):
    truth = bulk.obsm["truth"].set_axis(["B cell", "T cell", "NK", "DC", "Mono"], axis=1)

    def score(names):
        table = ad.AnnData(obs=truth[[]], obsm={"estimate": truth.set_axis(names, axis=1)})
        return em.tl.evaluate(table, "estimate", truth=truth)["rmse"][0]

    assert score(["V3", "V1", "V2", "V5", "V4"]) == 0
    assert score(["t_cell", "B.cell", "nk", "dc", "mono"]) > 0.01
    with pytest.raises(em.InputError, match="none of the estimated"):
        score(["CD19", "CD3", "CD56", "CD11", "CD14"])


def test_bulk_samples_are_scored_once_and_without_their_donor(cells, bulk):
    seen = []

    class Spy(em.methods.NNLS):
        def fit(self, problem):
            seen.append(set(problem.obs["donor"].astype(str)) & set(problem.reference.donors))
            return super().fit(problem)

    table = em.tl.benchmark(cells, donor="donor", bulk=bulk, methods=Spy(), n_repeats=3)
    assert seen == [set()] * 3
    assert table.groupby("sample").size().to_dict() == dict.fromkeys(bulk.obs_names, 5)
