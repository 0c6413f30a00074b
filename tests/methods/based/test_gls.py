import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import equimix as em
from equimix.methods.based.gls.errors import ErrorModel
from equimix.methods.based.gls.solver import Observed, regress
from equimix.methods.lineages import lineage_table
from equimix.reference.depth import cell_sizes
from tests.tables import dirichlet, fit, on_another_platform, read_case, rmse, table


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


def test_the_solver_finds_scipys_minimum_of_the_objective():
    rng = np.random.default_rng(0)
    profiles, axis = rng.lognormal(0, 1, (4, 300)), rng.normal(0, 0.3, (1, 300))
    sample = np.array([[0.5, 0.3, 0.2, -0.003]]) @ profiles * np.exp(0.2 * rng.standard_t(3, 300) + axis)
    sample, axis = sample.astype(np.float32), axis.astype(np.float32)
    model = ErrorModel(profiles.astype(np.float32), 0.01, 5, 0.5, axis[:0], np.zeros(0, int), axis, 0)
    found = regress(Observed(sample, *np.zeros((2, 1, 1), np.float32)), model, np.full((1, 4), 0.25))

    def objective(values):
        error = np.log((sample + 0.01) / (values[:4] @ profiles + 0.01)) - values[4] * axis
        return 3 * np.log1p(error**2 / (5 * found.dispersion[0])).sum() + values[4] ** 2 / (2 * found.dispersion[0])

    expected = optimize.minimize(objective, np.full(5, 0.25), bounds=[(0, None)] * 4 + [(None, None)]).x
    np.testing.assert_allclose(found.weights[0], expected[:4], atol=3e-3)


@pytest.mark.parametrize("shares", [[1, 0, 0, 0], [0.9, 0.1, 0, 0], [0.7, 0.1, 0.1, 0.1]])
def test_absent_and_dominant_types_survive_another_platform(shares):
    profiles = table(n_genes=3000)
    truth = np.random.default_rng(0).dirichlet(50 * np.array(shares) + 1e-9, 12)
    assert rmse(fit(on_another_platform(truth @ profiles.to_numpy()), profiles), truth) < 0.02


def test_an_arrays_background_is_no_cell_type():
    profiles, truth = table(), np.eye(4)[[0, 0, 1, 1, 2]]
    values = truth @ profiles.to_numpy()
    assert rmse(fit(on_another_platform(values + values.mean() / 3, spread=0.3), profiles), truth) < 0.03


@pytest.mark.slow
def test_memory_does_not_grow_with_samples_times_types_squared():
    profiles = pd.DataFrame(np.random.default_rng(0).lognormal(0, 2, (100, 400))).rename(
        index=str, columns="g{}".format
    )

    def peak(n_samples):
        values = dirichlet(n_samples, 100) @ profiles.to_numpy()
        tracemalloc.start()
        fit(values, profiles, interval=0.9)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    fit(dirichlet(900, 100) @ profiles.to_numpy(), profiles)  # loads the compiler, whose memory is not the fit's
    assert (peak(900) - peak(300)) / 600 < 4 * 100**2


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


def test_a_sample_of_another_tissue_is_flagged_and_moves_no_other():
    profiles = table()
    values = on_another_platform(dirichlet(15) @ profiles.to_numpy(), spread=0.3)
    with pytest.warns(em.EquimixWarning, match="1 of 16 samples poorly"):
        result = fit(np.vstack([values, table(seed=9).iloc[[0]]]), profiles)
    assert result.obs["deconv_flagged"].iloc[-1]
    np.testing.assert_allclose(result.obsm["deconv"][:-1], fit(values, profiles).obsm["deconv"], atol=0.01)


@pytest.mark.parametrize("rows", [slice(None), slice(1), slice(-1, None)])
def test_sorted_cells_are_their_own_type(shared, rows):
    bulk, reference = read_case(shared, "leucegene_sorted")
    result = em.tl.deconvolve(bulk[rows], reference, copy=True)
    labels = ad.read_h5ad(shared / "cases" / "based" / "leucegene_sorted" / "reference.h5ad").obs
    found = em.get.proportions(result, merge=dict(zip(labels["cell_type"], labels["scored_as"], strict=True))).to_df()
    truth = result.obsm["truth"]
    assert (found[truth.columns] * truth).sum(axis=1).groupby(truth.idxmax(axis=1)).mean().min() > 0.93


def test_whole_blood_with_a_signature_is_mostly_neutrophils(shared):
    bulk, reference = read_case(shared, "newman_abis")
    shares = em.tl.deconvolve(bulk, reference.profiles, unit="rna", copy=True).obsm["deconv"]
    assert 0.45 < shares.filter(like="Neutrophil").sum(axis=1).mean() < 0.85  # 0.63 by flow cytometry


@pytest.mark.parametrize("reads", [3_000, 30_000])
def test_shallow_samples_are_fitted_as_well_as_by_a_count_model(reads):
    profiles, truth = table(n_genes=6000), dirichlet(20)
    counts = np.random.default_rng(0).poisson(on_another_platform(truth @ profiles.to_numpy()) * reads / 1.3e6)
    result = fit(counts, profiles)
    assert rmse(result, truth) < rmse(fit(counts, profiles, method="instaprism"), truth)
    assert result.obs["deconv_unexplained"].mean() < 0.1


@pytest.mark.parametrize("spread_by", ["gene lengths", "PCR duplicates"])
def test_shallow_samples_are_recognised_when_single_molecules_differ_in_value(spread_by):
    profiles, truth, rng = table(n_genes=6000), dirichlet(20), np.random.default_rng(0)
    counts = rng.poisson(on_another_platform(truth @ profiles.to_numpy()) * 3_000 / 1.3e6)
    values = counts / rng.lognormal(0, 0.5, 6000) if spread_by == "gene lengths" else rng.poisson(10 * counts)
    assert rmse(fit(values, profiles), truth) < 1.5 * rmse(fit(counts, profiles), truth)


def blood_table(n_genes=2000):
    """Profiles of equal totals, under labels that say nothing, with the listed genes of three lineages."""
    listed, profiles = lineage_table().set_index("gene"), table(3, n_genes)
    marks = np.array([["T"], ["mononuclear phagocyte"], ["neutrophil"]]) == listed["lineage"].to_numpy()
    levels = (
        500 * listed["level"].to_numpy() * np.where(marks | (listed["lineage"] == "housekeeping").to_numpy(), 1, 1e-3)
    )
    return profiles.join(pd.DataFrame(levels, profiles.index, listed.index))


def test_a_table_of_blood_cells_gives_cells_by_lineage():
    profiles, cells = blood_table(), dirichlet(8, 3)
    rna = (cells * [1, 2.5, 0.3]) @ profiles.div(profiles.sum(axis=1), axis=0).to_numpy() * 1e6
    result = fit(rna, profiles, unit="cells")
    assert result.uns["deconv"]["unit"] == "cells"
    assert rmse(result, cells) < 0.005


def test_one_gene_does_not_make_a_lineage():
    profiles, listed = blood_table(), lineage_table()
    kept = listed.query("lineage != 'housekeeping'").groupby("lineage").head(3)["gene"]
    profiles = profiles.drop(columns=listed.query("lineage != 'housekeeping' and gene not in @kept")["gene"])
    profiles[kept[kept.index.isin(listed.groupby("lineage").nth([1, 2]).index)]] = 0.0
    with pytest.warns(em.EquimixWarning, match="proportion of RNA"):
        result = fit(dirichlet(8, 3) @ profiles.to_numpy(), profiles, unit="cells")
    assert result.uns["deconv"]["unit"] == "rna"
