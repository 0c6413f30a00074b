import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import equimix as em
from equimix.methods.based.gls.signature import cell_sizes
from equimix.methods.based.gls.solver import _barrier_minimum

pytestmark = pytest.mark.filterwarnings("ignore::equimix.EquimixWarning")


def table(n_types=4, n_genes=600, seed=0):
    """Profiles with a common level, and a twentieth of the genes raised in each type."""
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, 1.5, n_genes) * rng.lognormal(0, 0.3, (n_types, n_genes))
    markers = np.arange(n_genes) % 20
    values *= np.where(markers < n_types, np.where(markers == np.arange(n_types)[:, None], 4, 0.02), 1)
    values *= 1e6 / values.sum(axis=1, keepdims=True)
    return pd.DataFrame(values, [f"type{i}" for i in range(n_types)], [f"gene{i}" for i in range(n_genes)])


def as_bulk(values, genes):
    return ad.AnnData(np.asarray(values, dtype=float), var=pd.DataFrame(index=genes))


def fit(values, profiles, **options):
    return em.tl.deconvolve(as_bulk(values, profiles.columns), profiles, **{"unit": "rna", **options}, copy=True)


def rmse(bulk, truth):
    return np.sqrt(np.mean((bulk.obsm["deconv"].to_numpy() - np.asarray(truth)) ** 2))


def dirichlet(n_samples, n_types=4):
    return np.random.default_rng(1).dirichlet(np.ones(n_types), n_samples)


def on_another_platform(values, spread=0.7):
    rng = np.random.default_rng(2)
    return values * rng.lognormal(0, spread, values.shape[1]) * rng.lognormal(0, 0.1, values.shape)


@pytest.fixture(scope="module")
def held_out():
    cells = em.datasets.cohort()
    tested = cells.obs["donor"].isin(cells.obs["donor"].unique()[::2])
    bulk = em.sim.mixtures(cells[tested].copy(), 30, cell_type="cell_type", donor="donor")
    return bulk, em.pp.reference(cells[~tested].copy(), cell_type="cell_type", donor="donor")


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(2, 8), st.integers(1, 6), st.sampled_from([0.1, 1, 10]), st.integers(0, 1000))
def test_exact_mixtures_are_recovered(n_types, n_samples, concentration, seed):
    profiles = table(n_types, seed=seed)
    truth = np.random.default_rng(seed).dirichlet(np.full(n_types, concentration), n_samples)
    np.testing.assert_allclose(fit(truth @ profiles.to_numpy(), profiles).obsm["deconv"], truth, atol=2e-3)


def test_the_barrier_step_matches_scipy():
    rng = np.random.default_rng(0)
    root, slope, start = rng.normal(size=(4, 9)), rng.normal(0, 5, 4), rng.uniform(0.1, 1, 4)
    curvature = root @ root.T

    def loss(weights):
        step = weights - start
        return step @ curvature @ step / 2 - slope @ step - 0.1 * np.log(weights).sum()

    expected = optimize.minimize(loss, start, bounds=[(1e-9, None)] * 4, tol=1e-14).x
    np.testing.assert_allclose(_barrier_minimum(curvature[None], slope[None], start[None], 0.1)[0], expected, atol=1e-5)


def test_gene_wise_platform_factors_do_little_harm():
    profiles, truth = table(), dirichlet(20)
    values = on_another_platform(truth @ profiles.to_numpy())
    error = rmse(fit(values, profiles), truth)
    assert error < 0.05  # 30 markers a type leave a log error of 0.7 / sqrt(30) on shares near a quarter
    assert error < rmse(fit(values, profiles, method="nnls"), truth) / 2


def test_a_few_wild_genes_are_ignored():
    profiles, truth = table(), dirichlet(10)
    values = truth @ profiles.to_numpy()
    values[0, [0, 20, 45]] *= 500
    assert rmse(fit(values, profiles), truth) < 0.01


def test_a_shallow_pure_sample_stays_pure():
    profiles = table(n_genes=6000)
    counts = np.random.default_rng(0).poisson(profiles.to_numpy()[:1] / 50)
    assert fit(counts, profiles).obsm["deconv"].iloc[0, 0] > 0.95


def test_order_and_scale_do_not_matter(held_out):
    bulk, reference = held_out
    rng = np.random.default_rng(0)
    shuffled = bulk[rng.permutation(bulk.n_obs), rng.permutation(bulk.n_vars)].copy()
    shuffled.X = shuffled.X * rng.uniform(0.1, 10, (bulk.n_obs, 1))
    first, second = (em.tl.deconvolve(data, reference, interval=0.9, copy=True) for data in (bulk, shuffled))
    second = second[first.obs_names]
    for key in ("deconv", "deconv_lower", "deconv_upper"):
        np.testing.assert_allclose(first.obsm[key], second.obsm[key], atol=1e-5)
    np.testing.assert_allclose(first.obs["deconv_unexplained"], second.obs["deconv_unexplained"], atol=1e-5)


def test_cohorts_larger_than_a_block_keep_their_rows():
    profiles, truth = table(n_genes=3000), dirichlet(400)
    assert rmse(fit(truth @ profiles.to_numpy(), profiles), truth) < 1e-3


def test_cell_sizes_are_not_confused_with_a_donors_depth():
    types = np.repeat(["small", "large", "small", "large"], [90, 10, 10, 90])
    donors = np.repeat(["deep", "shallow"], 100)
    means = np.where(types == "large", 2, 1) * np.where(donors == "deep", 50, 10)
    obs = pd.DataFrame({"cell_type": types, "donor": donors}, index=np.arange(200).astype(str))
    cells = ad.AnnData(np.random.default_rng(0).poisson(means[:, None], (200, 50)).astype(float), obs=obs)
    reference = em.pp.reference(cells, cell_type="cell_type", donor="donor")
    sizes = dict(zip(reference.cell_types, cell_sizes(reference)[0], strict=True))
    assert sizes["large"] / sizes["small"] == pytest.approx(2, rel=0.05)


def test_given_cell_sizes_are_used_for_estimate_and_bounds():
    cells = em.datasets.cohort()
    bulk = em.sim.mixtures(cells, 4, cell_type="cell_type", donor="donor")
    sizes = pd.Series([1.0, 2, 3, 4, 20], index=bulk.obsm["truth"].columns)
    reference = em.pp.reference(cells, cell_type="cell_type", donor="donor", cell_size=sizes)
    rna = em.tl.deconvolve(bulk, reference, unit="rna", copy=True).obsm["deconv"]
    em.tl.deconvolve(bulk, reference, interval=0.9)
    np.testing.assert_allclose(bulk.obsm["deconv"], (rna / sizes).div((rna / sizes).sum(axis=1), axis=0))
    assert (bulk.obsm["deconv_lower"] < bulk.obsm["deconv"]).all(axis=None)
    assert (bulk.obsm["deconv"] < bulk.obsm["deconv_upper"]).all(axis=None)


def test_intervals_cover_held_out_donors_and_nest(held_out):
    bulk, reference = held_out
    wide, narrow = (em.tl.deconvolve(bulk, reference, interval=level, copy=True).obsm for level in (0.9, 0.5))
    truth = bulk.obsm["truth"][reference.cell_types]
    assert ((wide["deconv_lower"] <= truth) & (truth <= wide["deconv_upper"])).to_numpy().mean() > 0.8
    assert (wide["deconv_upper"] - wide["deconv_lower"]).to_numpy().mean() < 0.15
    assert (narrow["deconv_upper"] < wide["deconv_upper"]).all(axis=None)


def test_twin_types_get_wide_intervals_and_absent_ones_narrow():
    profiles = table().iloc[[0, 0, 1, 2]].set_axis(list("abcd"))
    result = fit(np.array([[0.3, 0.3, 0.4, 0], [0.1, 0.1, 0.8, 0]]) @ profiles.to_numpy(), profiles, interval=0.9).obsm
    width = (result["deconv_upper"] - result["deconv_lower"]).iloc[0]
    assert width["a"] > 0.3
    assert width[["c", "d"]].max() < 0.05


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_methylation(gaps):
    rng, truth = np.random.default_rng(0), dirichlet(12)
    betas = pd.DataFrame(rng.beta(0.4, 0.4, (4, 300)), list("abcd"), [f"cg{i}" for i in range(300)])
    values = np.clip(truth @ betas.to_numpy() + rng.normal(0, 0.02, (12, 300)), 0, 1)
    values[rng.random(values.shape) < gaps] = np.nan
    result = fit(values, betas, modality="methylation")
    assert rmse(result, truth) < 0.01
    assert not result.obs["deconv_flagged"].any()
    without = fit(values, betas.iloc[:3], modality="methylation")
    assert np.corrcoef(without.obs["deconv_unexplained"], truth[:, 3])[0, 1] > 0.9


@pytest.mark.parametrize("method", ["gls", "nnls"])
def test_the_unexplained_share_tracks_a_missing_type(method):
    profiles, truth = table(), dirichlet(30)
    values = on_another_platform(truth @ profiles.to_numpy(), spread=0.3)
    complete, lacking = (fit(values, profiles.iloc[:n_known], method=method) for n_known in (4, 3))
    assert complete.obs["deconv_unexplained"].max() < 0.05
    assert not complete.obs["deconv_flagged"].any()
    assert np.corrcoef(lacking.obs["deconv_unexplained"], truth[:, 3])[0, 1] > 0.9
    assert lacking.obs["deconv_flagged"].iloc[truth[:, 3].argmax()]
    assert set(np.argsort(-lacking.var["deconv_misfit"].to_numpy())[:20] % 20) == {3}


def test_a_sample_of_another_tissue_is_flagged_and_spares_the_rest():
    profiles, truth = table(), dirichlet(15)
    values = np.vstack([on_another_platform(truth @ profiles.to_numpy(), spread=0.3), table(seed=9).iloc[[0]]])
    with pytest.warns(em.EquimixWarning, match="1 of 16 samples poorly"):
        result = fit(values, profiles)
    assert result.obs["deconv_flagged"].iloc[-1]
    assert rmse(result[:-1], truth) < 0.03
    assert result.obs["deconv_unexplained"].iloc[:-1].max() < 0.05


def read_case(shared, name):
    bulk, cells = (ad.read_h5ad(shared / "cases" / "based" / name / f"{part}.h5ad") for part in ("bulk", "reference"))
    return bulk, em.pp.reference(cells, cell_type="cell_type", donor="donor" if "donor" in cells.obs else None)


@pytest.mark.parametrize("name", ["monaco_hao", "newman_blood", "kang_stim", "pancreas_mismatch"])
def test_measured_cases_beat_every_published_program(shared, name):
    bulk, reference = read_case(shared, name)
    em.tl.deconvolve(bulk, reference)
    best = pd.read_csv(shared / "cases" / "peers.csv").query("case == @name")["rmse"].min()
    assert rmse(bulk, bulk.obsm["truth"][reference.cell_types]) < 0.75 * best
    assert not bulk.obs["deconv_flagged"].any()


def test_brain_against_blood_is_flagged(shared):
    brain = ad.read_h5ad(shared / "cases" / "based" / "velmeshev" / "bulk.h5ad")
    em.tl.deconvolve(brain, read_case(shared, "monaco_hao")[1])
    assert brain.obs["deconv_flagged"].all()


def test_samples_rich_in_a_hidden_type_are_flagged_at_about_its_share():
    cells = em.datasets.cohort(cells_per_donor=300, n_genes=1000)
    held_out = cells.obs["donor"].isin(["d1", "d4", "d7", "d10"])
    bulk = em.sim.mixtures(cells[held_out], 30, hide="type_1")
    with pytest.warns(em.EquimixWarning, match="rich in a type"):
        em.tl.deconvolve(bulk, em.pp.reference(cells[~held_out], donor="donor").subset(hide="type_1"))
    hidden, found = bulk.obs["hidden_rna"], bulk.obs["deconv_unexplained"]
    assert 0.5 < found.sum() / hidden.sum() < 1.5
    assert bulk.obs["deconv_flagged"][hidden > 0.4].all()
    assert not bulk.obs["deconv_flagged"][hidden < 0.05].any()
