import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, linear_sum_assignment

import equimix as em
from equimix._utils.matrix import closure
from equimix._utils.messages import EquimixWarning, InputError
from equimix.methods.free.anchors import find_anchors
from equimix.methods.free.base import FreeProblem
from equimix.methods.free.minvol import Minvol
from equimix.methods.free.minvol import cloud as minvol_cloud
from equimix.methods.free.minvol import simplex as minvol_simplex

pytestmark = pytest.mark.filterwarnings("error")


def make_profiles(rng, n_types, n_genes=1500):
    """Types x genes with equal totals: most genes differ a little between types, and a third a lot."""
    spread = np.where(rng.random(n_genes) < 1 / 3, 3.0, 0.3)
    return closure(rng.lognormal(0, 1, n_genes) * rng.gamma(1 / spread**2, spread**2, (n_types, n_genes)))


def mix(rng, truth, profiles, noise=0.1):
    varied = profiles * rng.lognormal(0, noise, (len(truth), *profiles.shape))
    return np.einsum("nk,nkg->ng", truth, varied) * 1e6


def simulate(n_types=4, n_samples=30, noise=0.1, seed=0, n_genes=1500):
    rng = np.random.default_rng(seed)
    profiles, truth = make_profiles(rng, n_types, n_genes), rng.dirichlet(np.full(n_types, 3), n_samples)
    return mix(rng, truth, profiles, noise), truth, profiles


def simulate_betas(n_types=4, n_samples=30, n_probes=1500):
    rng = np.random.default_rng(0)
    profiles, truth = rng.beta(0.25, 0.25, (n_types, n_probes)), rng.dirichlet(np.full(n_types, 2), n_samples)
    return np.clip(truth @ profiles + rng.normal(0, 0.01, (n_samples, n_probes)), 0, 1), truth, profiles


def pairing(truth, estimate):
    return linear_sum_assignment(((truth[:, :, None] - estimate[:, None, :]) ** 2).sum(axis=0))[1]


def rmse(truth, estimate):
    return np.sqrt(np.mean((truth - estimate[:, pairing(truth, estimate)]) ** 2))


def fit(x, n_types, *args, **options):
    return Minvol().fit(FreeProblem(x, n_types, *args, **options))


@pytest.mark.parametrize(("n_types", "n_samples"), [(2, 3), (2, 30), (3, 6), (5, 30), (10, 60)])
def test_recovers_proportions_and_profiles(n_types, n_samples):
    x, truth, profiles = simulate(n_types, n_samples, noise=0)
    result = fit(x, n_types)
    assert rmse(truth, result.proportions) < 0.003
    found = result.profiles[:, pairing(truth, result.proportions)].T / 1e6
    assert np.linalg.norm(found - profiles) < 0.03 * np.linalg.norm(profiles)
    assert np.all(np.diff(result.proportions.mean(axis=0)) <= 0)


def test_noise_does_not_inflate_the_simplex():
    x, truth, _ = simulate(noise=0.2)
    estimate = fit(x, 4).proportions
    assert rmse(truth, estimate) < 0.02
    assert estimate.std(axis=0).mean() == pytest.approx(truth.std(axis=0).mean(), rel=0.1)


def test_a_shallow_library_and_wild_genes_do_not_become_types():
    x, truth, _ = simulate()
    rng = np.random.default_rng(1)
    x[0] = rng.poisson(x[0] / 500)
    x[:, :20] *= rng.lognormal(0, 1, (30, 20))
    assert rmse(truth[1:], fit(x, 4).proportions[1:]) < 0.02


@pytest.mark.parametrize(("n_samples", "noise"), [(30, 0), (30, 0.2), (320, 0.2)])
def test_order_and_depth_of_samples_and_order_of_genes_do_not_matter(n_samples, noise):
    x, _, _ = simulate(n_samples=n_samples, noise=noise)
    rng = np.random.default_rng(1)
    samples, genes = rng.permutation(n_samples), rng.permutation(x.shape[1])
    first = fit(x, 4, n_draws=5)
    second = fit(x[samples][:, genes] * rng.uniform(0.5, 2, (n_samples, 1)), 4, n_draws=5)
    np.testing.assert_allclose(second.proportions, first.proportions[samples], atol=1e-6)
    np.testing.assert_allclose(second.draws, first.draws[:, samples], atol=1e-5)


def test_iteration_for_many_samples_agrees_with_the_exact_axes(monkeypatch):
    x, _, _ = simulate(n_samples=60, noise=0.2)
    exact = fit(x, 4).proportions
    monkeypatch.setattr(minvol_cloud, "_MOST_SAMPLES_EXACT", 10)
    np.testing.assert_allclose(fit(x, 4).proportions, exact, atol=1e-3)


def test_loss_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    roots = rng.normal(0, 0.03, (50, 3, 3))
    given_ = (np.eye(9), rng.normal(0.2, 0.2, (50, 3)), roots @ roots.mT, rng.normal(0.5, 0.5, (8, 3)), 4.0)
    step = rng.normal(0, 0.05, 9)
    numerical = approx_fprime(step, lambda at: minvol_simplex._loss(at, *given_)[0])
    np.testing.assert_allclose(minvol_simplex._loss(step, *given_)[1], numerical, rtol=1e-4, atol=1e-4)


def test_methylation_with_missing_probes():
    x, truth, profiles = simulate_betas()
    x[np.random.default_rng(1).random(x.shape) < 0.1] = np.nan
    x[:, 0] = np.nan
    result = fit(x, 4, "methylation")
    assert rmse(truth, result.proportions) < 0.015
    assert 0 <= result.profiles[1:].min() < result.profiles[1:].max() <= 1
    assert np.abs(result.profiles[1:, pairing(truth, result.proportions)].T - profiles[:, 1:]).mean() < 0.03


@pytest.mark.parametrize("n_known", [1, 3, 4])
@pytest.mark.parametrize("modality", ["expression", "methylation"])
def test_known_profiles_come_first(n_known, modality):
    x, truth, profiles = simulate() if modality == "expression" else simulate_betas()
    result = fit(x, 4, modality, profiles[:n_known].T)
    assert list(pairing(truth, result.proportions)[:n_known]) == list(range(n_known))
    assert rmse(truth, result.proportions) < 0.015
    np.testing.assert_allclose(closure(result.profiles.T[:n_known]), closure(profiles[:n_known]))


def test_a_known_profile_places_a_type_that_silences_no_gene():
    rng = np.random.default_rng(0)
    profiles, truth = make_profiles(rng, 3), rng.dirichlet([8, 8, 8], 30)
    profiles[0] = 0.6 * profiles[0] + 0.2 * profiles[1] + 0.2 * profiles[2]
    x = mix(rng, truth, profiles, 0.02)
    assert rmse(truth, fit(x, 3, known_profiles=profiles[:1].T).proportions) < rmse(truth, fit(x, 3).proportions) / 3


@pytest.mark.parametrize("noise", [0, 0.1])
def test_identical_types_are_reported_and_their_sum_is_right(noise):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([3, 3, 3, 3], 30)
    x = mix(rng, truth, make_profiles(rng, 3)[[0, 0, 1, 2]], noise)
    with pytest.warns(EquimixWarning, match="only 3 of the 4 .* cannot be told apart"):
        result = fit(x, 4, n_draws=200)
    twins = result.details["unresolved_types"]
    assert len(twins) == 2
    np.testing.assert_allclose(result.proportions[:, twins].sum(axis=1), truth[:, :2].sum(axis=1), atol=0.04)
    lower, upper = np.quantile(result.draws[:, :, twins[0]], [0.05, 0.95], axis=0)
    assert np.mean((lower < truth[:, 0]) & (truth[:, 0] < upper)) > 0.85


@pytest.mark.parametrize("noise", [0, 0.1])
def test_samples_of_one_composition_give_equal_shares(noise):
    rng = np.random.default_rng(0)
    with pytest.warns(EquimixWarning, match="only 1 of the 3"):
        result = fit(mix(rng, np.ones((10, 1)), make_profiles(rng, 1), noise), 3)
    np.testing.assert_allclose(result.proportions, 1 / 3)


def test_too_few_types_and_too_few_samples_draw_warnings():
    with pytest.warns(EquimixWarning, match="vary in more ways than 3"):
        fit(simulate(5)[0], 3)
    x, truth, _ = simulate(2, 2, noise=0, seed=1)
    with pytest.warns(EquimixWarning, match="as many cell types as samples"):
        assert rmse(truth, fit(x, 2).proportions) < 0.1


def test_two_batches_of_a_type_do_not_take_the_place_of_a_rare_type():
    rng = np.random.default_rng(0)
    profiles, truth = make_profiles(rng, 4), rng.dirichlet([6, 4, 4, 0.7], 30)
    other_batch = profiles.copy()
    other_batch[0] *= rng.lognormal(0, 0.4, 1500)
    other_batch[0] = np.where(rng.random(1500) < 0.05, 0, other_batch[0])
    profiles[0] = np.where(rng.random(1500) < 0.05, 0, profiles[0])
    truth = closure(truth * [1, 1, 1, 0.3])
    x = np.vstack([mix(rng, truth[:15], closure(profiles)), mix(rng, truth[15:], closure(other_batch))])
    with pytest.warns(EquimixWarning, match="5 components were joined into 4"):
        assert rmse(truth, fit(x, 4).proportions) < 0.03


def test_an_unknown_batch_effect_is_removed():
    x, truth, _ = simulate(n_genes=3000)
    x[::2] *= np.random.default_rng(1).lognormal(0, 0.3, 3000)
    with pytest.warns(EquimixWarning, match="removed as batch effects"):
        result = fit(x, 4)
    assert result.details["n_batch_effects"] >= 1
    assert rmse(truth, result.proportions) < 0.025


def test_choose_n_types_doubts_a_component_without_markers():
    x, _, _ = simulate(n_genes=6000)
    x[::2] *= np.random.default_rng(1).lognormal(0, 0.15, 6000)
    with pytest.warns(EquimixWarning, match="5 components, but 1 may be a batch"):
        table = em.tl.choose_n_types(ad.AnnData(x))
    assert list(table.loc[table["plausible"], "n_types"]) == [4, 5]


def test_refuses_more_types_than_it_can_fit():
    with pytest.raises(InputError, match="at most 30"):
        fit(np.ones((40, 40)), 31)


@given(st.integers(0, 999), st.integers(1, 4), st.integers(0, 5), st.sampled_from([4, 12, 200]), st.booleans())
def test_any_counts_give_valid_shares_or_a_clear_refusal(seed, n_types, spare, n_genes, methylation):
    rng = np.random.default_rng(seed)
    shape = (max(2, n_types + spare), n_genes)
    x = rng.integers(0, 3, shape) / 2 if methylation else rng.poisson(rng.choice([0.5, 50]), shape).astype(float)
    x[:, 0] = 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EquimixWarning)
        try:
            result = fit(x, n_types, "methylation" if methylation else "expression", n_draws=3)
        except InputError:
            assert n_genes <= 12
            return
    for shares in (result.proportions, result.draws, find_anchors(result.proportions, result.profiles).score):
        assert shares.min() >= 0
    np.testing.assert_allclose(result.proportions.sum(axis=1), 1)
    np.testing.assert_allclose(result.draws.sum(axis=2), 1)


def sized_cohort(concentration, n_floor_genes=0):
    rng = np.random.default_rng(0)
    sizes, cells = np.array([0.5, 1, 1, 2]), rng.dirichlet(concentration, 40)
    per_cell = make_profiles(rng, 4)
    # The larger cells owe their extra RNA to a few genes, as secretory cells do.
    per_cell = np.vstack([per_cell.T, np.diag(sizes / sizes.min() - 1)])
    return cells, closure(cells * sizes), np.vstack([closure(per_cell, axis=0), np.full((n_floor_genes, 4), 1e-7)])


@pytest.mark.parametrize("concentration", [[3, 3, 3, 3], [12, 4, 2, 0.7], [0.7, 2, 4, 12]])
@pytest.mark.parametrize("n_floor_genes", [0, 400])
def test_anchors_turn_rna_into_cells_whether_or_not_types_are_equally_common(concentration, n_floor_genes):
    cells, rna, profiles = sized_cohort(concentration, n_floor_genes)
    anchors = find_anchors(rna, profiles)
    assert rmse(cells, closure(rna / anchors.sizes)) < rmse(cells, rna) / 2
    assert not anchors.ceg[1504:].any()
    assert anchors.score[anchors.ceg].min() > 0.97
    draws = anchors.rescale_draws(np.repeat(rna[None], 200, axis=0), np.random.default_rng(0))
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    assert np.mean((lower <= cells) & (cells <= upper)) > 0.9


def test_an_empty_type_leaves_the_other_sizes_alone():
    _, rna, profiles = sized_cohort([3, 3, 3, 3])
    padded = find_anchors(np.pad(rna, [(0, 0), (0, 1)]), np.pad(profiles, [(0, 0), (0, 1)]))
    np.testing.assert_allclose(padded.sizes, [*find_anchors(rna, profiles).sizes, 1])


@pytest.mark.parametrize(("n_types", "noise"), [(2, 0.2), (4, 0), (4, 0.2), (7, 0.2)])
def test_choose_n_types_finds_the_number(n_types, noise):
    table = em.tl.choose_n_types(ad.AnnData(simulate(n_types, noise=noise)[0]))
    assert list(table.columns) == ["criterion", "n_types", "value", "chosen", "plausible"]
    assert list(table["n_types"]) == list(range(2, 13))
    assert list(table.loc[table["plausible"], "n_types"]) == list(table.loc[table["chosen"], "n_types"]) == [n_types]


def test_choose_n_types_on_methylation():
    table = em.tl.choose_n_types(ad.AnnData(simulate_betas()[0]), range(2, 7), modality="methylation")
    assert table.loc[table["chosen"], "n_types"].item() == 4


@pytest.mark.parametrize("n_types", [1, 20])
def test_choose_n_types_says_when_the_data_do_not_decide(n_types):
    with pytest.warns(EquimixWarning, match="do not decide"):
        table = em.tl.choose_n_types(ad.AnnData(simulate(n_types, 40)[0]))
    assert table["plausible"].sum() > 1


def test_choose_n_types_adds_the_methods_own_criteria():
    class Judge(Minvol):
        def n_types_criteria(self, problem, candidates):
            return {"own": np.array([np.nan, 2.0, 1.0])}

    table = em.tl.choose_n_types(ad.AnnData(simulate()[0]), [5, 3, 4], method=Judge())
    assert table[table["chosen"]].set_index("criterion")["n_types"].to_dict() == {"signal_to_noise": 4, "own": 5}


@pytest.mark.parametrize(
    ("candidates", "message"), [(5, "must list"), ([], "must list"), ([1, 2], "at least 2"), ([30], "more samples")]
)
def test_choose_n_types_refuses_bad_candidates(candidates, message):
    with pytest.raises(InputError, match=message):
        em.tl.choose_n_types(ad.AnnData(simulate()[0]), candidates)


def test_default_has_about_half_the_error_of_equal_shares_or_less_on_every_case(shared):
    for case in (shared / "cases" / "free").iterdir():
        bulk = ad.read_h5ad(case / "bulk.h5ad")
        truth = bulk.obsm["truth"].to_numpy()
        modality = "methylation" if bulk.uns["case"]["group"] == "methylation" else "expression"
        with warnings.catch_warnings(action="ignore", category=EquimixWarning):
            em.tl.iecp(bulk, n_types=truth.shape[1], modality=modality)
        equal = rmse(truth, np.full(truth.shape, 1 / truth.shape[1]))
        assert rmse(truth, bulk.obsm["iecp"].to_numpy()) < 0.55 * equal, case.name


@pytest.mark.parametrize("seed", range(3))
def test_genes_that_are_truly_equal_per_cell_decide_the_sizes(seed):
    rng = np.random.default_rng(seed)
    profiles = np.tile(rng.lognormal(4, 1, 600), (3, 1))
    profiles[:, :300] *= np.repeat(np.diag([1, 2, 9]), 100, axis=1)
    truth = rng.dirichlet([3, 1.5, 1], 24)
    bulk = ad.AnnData(truth @ profiles * rng.lognormal(0, 0.02, (24, 600)))
    bulk.obsm["truth"] = pd.DataFrame(truth, index=bulk.obs_names, columns=list("abc"))
    em.tl.iecp(bulk, n_types=3)
    assert em.tl.evaluate(bulk)["rmse"][0] < 0.01
