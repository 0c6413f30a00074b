import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import equimix as em
from equimix.reference import mixing

COLUMNS = {"donor": "donor", "condition": "condition"}


@pytest.fixture(scope="module")
def cohort():
    return em.datasets.cohort(12, cells_per_donor=60, n_genes=80, n_types=3)


@pytest.fixture(scope="module")
def tagged():
    """Cells whose genes spell out their origin: one gene a type, with 1, 2 or 3 counts, and one count for the pool.

    Donor x has two conditions, and donor y lacks type c.
    """
    pools = [("x", "rest", "aaaaaabc"), ("x", "stim", "abbc"), ("y", "rest", "aab")]
    rows = [(kind, donor, condition, pool) for pool, (donor, condition, kinds) in enumerate(pools) for kind in kinds]
    obs = pd.DataFrame(rows, columns=["cell_type", "donor", "condition", "pool"]).rename(index=str)
    counts = np.hstack([pd.get_dummies(obs["cell_type"]) * [1, 2, 3], pd.get_dummies(obs["pool"])])
    return ad.AnnData(sparse.csr_matrix(counts.astype(np.float32)), obs=obs)


@pytest.fixture(scope="module")
def profiles():
    return pd.DataFrame(np.random.default_rng(0).lognormal(3, 2, (3, 300)), index=["T/NK", "B", "M"]).rename(
        columns=str
    )


def test_pbmc_counts_give_back_what_scanpy_ships():
    cells, shipped = em.datasets.pbmc(), sc.datasets.pbmc68k_reduced()
    counts = cells.X.toarray()
    assert np.array_equal(counts, counts.round())
    logs = np.log1p(counts / shipped.obs["n_counts"].to_numpy()[:, None] * 1e4)
    np.testing.assert_allclose(logs, shipped.raw.X.toarray(), atol=0.01)


def test_cohort_is_seeded_and_has_its_effects():
    def spread(**effects):
        cells = em.datasets.cohort(4, cells_per_donor=300, n_genes=100, n_types=1, counts_per_cell=3000, **effects)
        logs = np.log1p(em.sim.pseudobulk(cells, by="donor").X)
        return np.std(logs[0] - logs[2]), np.std(logs[0] - logs[1])

    assert max(spread(donor_effect=0, disease_effect=0)) < 0.15
    within, between = spread(donor_effect=0, disease_effect=1)
    assert within < 0.15 < 0.3 < between
    assert spread(donor_effect=0.5, disease_effect=0)[0] == pytest.approx(0.5 * np.sqrt(2), rel=0.25)
    with em.limit_threads(3):
        threaded = em.datasets.cohort(3, cells_per_donor=9)
    assert (threaded.X != em.datasets.cohort(3, cells_per_donor=9).X).nnz == 0
    assert threaded.uns["simulated"]


def test_pseudobulk_sums_and_annotates(cohort):
    cells = cohort.copy()
    cells.obs["age"] = cells.obs["donor"].cat.codes * 2.0
    cells.obs["late"] = [0] * (cells.n_obs - 1) + [1]
    bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    donors, types = cells.obs["donor"], cells.obs["cell_type"]
    np.testing.assert_array_equal(bulk.X, cells.to_df().groupby(donors, observed=True).sum())
    np.testing.assert_allclose(bulk.obsm["truth"], pd.crosstab(donors, types, normalize="index"))
    rna = pd.crosstab(donors, types, cells.to_df().sum(axis=1), aggfunc="sum", normalize="index")
    np.testing.assert_allclose(bulk.obsm["truth_rna"], rna, rtol=1e-6)
    assert list(bulk.obs) == ["donor", "condition", "age", "n_cells"]
    assert bulk.obs.loc["d2"].tolist() == ["d2", "disease", 2, 60]


def test_pseudobulk_leaves_out_unlabelled_cells_aloud(tagged):
    cells = tagged.copy()
    cells.obs.loc["0", "cell_type"] = None
    with pytest.warns(em.EquimixWarning, match="1 of 15 cells"):
        bulk = em.sim.pseudobulk(cells, by=["donor", "condition"])
    assert bulk.obs["n_cells"].to_dict() == {"x_rest": 7, "x_stim": 4, "y_rest": 3}
    assert bulk.X[0].tolist() == [5, 2, 3, 7, 0, 0]


@pytest.mark.parametrize("composition", ["dirichlet", "even", "sparse", "pure", "mirror", {"a": 0.25, "c": 0.75}])
def test_truth_is_what_went_in_and_comes_from_one_pool(tagged, composition):
    bulk = em.sim.mixtures(tagged, 30, composition=composition, n_cells=37)
    by_type, by_pool = bulk.X[:, :3], bulk.X[:, 3:]
    np.testing.assert_allclose(bulk.obsm["truth"], by_type / [1, 2, 3] / 37)
    rna = by_type / [1, 2, 3] * [2, 3, 4]
    np.testing.assert_allclose(bulk.obsm["truth_rna"], rna / rna.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(by_pool, 37 * np.eye(3)[bulk.obs["pool"]])
    assert (bulk.obsm["truth"]["c"][bulk.obs["donor"] == "y"] == 0).all()


def test_compositions_are_as_named(tagged):
    def truth(composition, **options):
        return em.sim.mixtures(tagged[tagged.obs["pool"] == 0], 600, composition=composition, **options).obsm["truth"]

    assert stats.kstest(truth("dirichlet", concentration=3)["a"], stats.beta(3, 6).cdf).pvalue > 0.01
    assert truth("dirichlet", concentration=1e-6).max(axis=1).min() > 0.99
    np.testing.assert_allclose(truth("even", n_cells=6), 1 / 3)
    np.testing.assert_array_equal(truth("pure")[:3], np.eye(3))
    assert set((truth("sparse") > 0).sum(axis=1)) == {1, 2}
    np.testing.assert_allclose(truth("mirror").mean(), [0.75, 0.125, 0.125], atol=0.005)
    pooled = em.sim.mixtures(tagged, 5, donor=None, condition=None)
    assert (pooled.X[:, 3:] > 0).all()


def test_depth_and_cell_number_are_separate(cohort):
    full = em.sim.mixtures(cohort, 3, n_cells=[10, 100, 1000])
    deep = em.sim.mixtures(cohort, 3, n_cells=[10, 100, 1000], depth=[10**9 + 1, 1e6, 1e6])
    assert deep.X.sum(axis=1).tolist() == [10**9 + 1, 1e6, 1e6]
    assert np.array_equal(deep.X, deep.X.round())
    pd.testing.assert_frame_equal(deep.obsm["truth"], full.obsm["truth"])
    np.testing.assert_allclose(*(x / x.sum(axis=1, keepdims=True) for x in (deep.X, full.X)), atol=2e-3)
    assert not np.array_equal(full.X, em.sim.mixtures(cohort, 3, n_cells=[10, 100, 1000], rng=1).X)


def test_given_table_and_hidden_type(tagged):
    wanted = pd.DataFrame({"c": [0.2, 0.0], "a": [0.6, 0.5], "b": [0.2, 0.5]}, index=["first", "second"])
    pd.testing.assert_frame_equal(em.sim.mixtures(tagged, composition=wanted).obsm["truth"], wanted[["a", "b", "c"]])
    bulk = em.sim.mixtures(tagged, composition=wanted, hide="c")
    np.testing.assert_allclose(bulk.obsm["truth"], [[0.75, 0.25], [0.5, 0.5]])
    np.testing.assert_allclose(bulk.obs[["hidden", "hidden_rna"]], [[0.2, 0.8 / 2.6], [0, 0]])


def test_profiles_give_the_published_design(profiles, tmp_path):
    bulk = em.sim.mixtures(profiles)
    assert bulk.n_obs == 30
    np.testing.assert_allclose(bulk.X, bulk.obsm["truth"].to_numpy() @ profiles)
    shapes = profiles.div(profiles.sum(axis=1), axis=0)
    np.testing.assert_allclose(bulk.X / bulk.X.sum(axis=1, keepdims=True), bulk.obsm["truth_rna"].to_numpy() @ shapes)
    assert stats.kstest(em.sim.mixtures(profiles, 500).obsm["truth"]["B"], stats.beta(3, 6).cdf).pvalue > 0.01
    np.testing.assert_allclose(em.sim.mixtures(profiles, composition=bulk.obsm["truth"]).X, bulk.X)
    bulk.write_h5ad(tmp_path / "bulk.h5ad")
    assert list(ad.read_h5ad(tmp_path / "bulk.h5ad").uns["truth"]["cell_types"]) == ["T/NK", "B", "M"]


def test_given_cell_sizes_set_the_proportions_of_rna(profiles):
    bulk = em.sim.mixtures(em.pp.reference(profiles, cell_size=[1, 2, 5]), 1, composition="even")
    np.testing.assert_allclose(bulk.obsm["truth_rna"], [[1 / 8, 2 / 8, 5 / 8]])
    with pytest.raises(em.InputError, match="only with single cells"):
        em.sim.mixtures(profiles, donor="donor")


def test_a_signatures_rows_keep_their_totals():
    signature = pd.DataFrame(np.kron(np.diag([100, 400, 900]), np.ones(20)) + 0.1, list("abc")).add_prefix("gene")
    bulk = em.sim.mixtures(em.pp.reference(signature, cell_size=[1, 2, 3]), 3, composition="pure")
    np.testing.assert_allclose(bulk.X, signature.mul([0.5, 1, 1.5], axis=0))


def test_noise_has_the_stated_size(profiles):
    noisy = em.sim.mixtures(profiles, 3, composition="pure", noise=0.2)
    assert np.log(noisy.X / profiles.to_numpy()).std() == pytest.approx(0.2, rel=0.1)
    betas = profiles / (profiles + 20)
    mixed = em.sim.mixtures(betas, modality="methylation", noise=0.01)
    assert (mixed.X - mixed.obsm["truth"].to_numpy() @ betas.to_numpy()).std() == pytest.approx(0.01, rel=0.1)
    assert 0 <= mixed.X.min() <= mixed.X.max() <= 1
    pd.testing.assert_frame_equal(mixed.obsm["truth"], mixed.obsm["truth_rna"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"donor": "doner"}, "Did you mean 'donor'"),
        ({"composition": "dirichelt"}, "Did you mean 'dirichlet'"),
        ({"composition": {"a": 0.5, "b": 0.4}}, "sums to 0.9"),
        ({"composition": {"a": 50, "b": 50}}, "percentages"),
        ({"composition": {"a": 1.5, "b": -0.5}}, "negative"),
        ({"composition": {"A": 1}}, "Did you mean 'a'"),
        ({"composition": pd.DataFrame({"a": [1, 1]}), "n_samples": 3}, "2 rows"),
        ({"n_samples": 10**13}, "GB of memory"),
        ({"n_cells": 0}, "n_cells"),
        ({"depth": [1, 2]}, "depth"),
        ({"noise": 0.1}, "table of profiles"),
        ({"hide": ["a", "b", "c"]}, "every cell type"),
    ],
)
def test_bad_requests_name_their_cause(tagged, options, cause):
    with pytest.raises(em.InputError, match=cause):
        em.sim.mixtures(tagged, **options)


def test_composition_that_no_donor_can_supply(tagged):
    cells = tagged[(tagged.obs["donor"] == "y") | (tagged.obs["cell_type"] == "c")]
    with pytest.raises(em.InputError, match="No donor has.*lacks 'c'"):
        em.sim.mixtures(cells, composition={"a": 0.4, "b": 0.3, "c": 0.3})


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 600))
def test_cell_numbers_add_up_and_are_nearest(seed, n_types, n_cells):
    proportions = mixing.draw_compositions("sparse", 20, n_types, np.random.default_rng(seed))
    numbers = mixing.cell_numbers(proportions, n_cells)
    assert (numbers.sum(axis=1) == n_cells).all()
    assert (np.abs(numbers - proportions * n_cells) < 1).all()
    assert (numbers[proportions == 0] == 0).all()


def test_cells_are_drawn_evenly_and_added_exactly(cohort):
    types = cohort.obs["cell_type"].cat.codes.to_numpy()
    picks = mixing.pick_cells(np.full((300, 3), 100), types, np.random.default_rng(0))
    assert stats.chisquare(picks.sum(axis=0)[types == 1].astype(float)).pvalue > 0.01
    np.testing.assert_array_equal(mixing.add_cells(picks, cohort.X), (picks @ cohort.X).toarray())


@pytest.mark.filterwarnings("ignore:All cells are from one donor")
def test_split_is_the_papers(cohort):
    references, test = em.sim.split_donors(cohort, **COLUMNS, n_reference=4, n_test=2)
    donors = {name: set(reference.donors) for name, reference in references.items()}
    assert [len(names) for names in donors.values()] == [4, 4, 4, 8]
    assert donors["combined full"] == donors["healthy"] | donors["disease"]
    assert len(donors["combined small"] & donors["healthy"]) == len(donors["combined small"] & donors["disease"]) == 2
    assert references["disease"].conditions == ["disease"]
    assert not donors["combined full"] & set(test.obs["donor"])
    direct = em.sim.pseudobulk(cohort, by="donor")[test.obs_names].copy()
    np.testing.assert_array_equal(test.X, direct.X)
    assert test.obs.astype(str).equals(direct.obs.astype(str))
    for key in ("truth", "truth_rna"):
        pd.testing.assert_frame_equal(test.obsm[key], direct.obsm[key])
    with pytest.raises(em.InputError, match="'healthy' has 6"):
        em.sim.split_donors(cohort, **COLUMNS, n_reference=4, n_test=3)
    with pytest.raises(em.InputError, match="at least two"):
        em.sim.split_donors(cohort[cohort.obs["donor"] == "d1"], donor="donor")


@pytest.mark.parametrize("n_paired", [2, 4, 6])
def test_donors_with_both_conditions_stay_on_one_side(cohort, n_paired):
    cells = cohort.copy()
    codes = cells.obs["donor"].cat.codes
    cells.obs["donor"] = np.where(codes < 2 * n_paired, codes // 2, codes)
    whole = em.pp.reference(cells, **COLUMNS)
    for seed in range(5):
        references, test = em.sim.split_donors(whole, rng=seed)
        assert all(not set(reference.donors) & set(test.obs["donor"]) for reference in references.values())
        assert set(test.obs["condition"]) == {"healthy", "disease"}
        assert [len(references[name].donors) for name in ("healthy", "disease", "combined small")] == [3, 3, 3]
        assert references["healthy"].conditions == ["healthy"]
