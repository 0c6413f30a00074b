"""The default reference-free method."""

import anndata as ad
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

import equimix as em
from equimix._utils.matrix import closure
from equimix._utils.messages import EquimixWarning, InputError
from equimix.methods.free.anchors import find_anchors
from equimix.methods.free.base import FreeProblem
from equimix.methods.free.minvol import Minvol, facets
from equimix.methods.free.minvol.constants import PREPARATION
from tests.methods.free.support import (
    AS_MANY_TYPES,
    MORE_THAN_COMPOSITION,
    UNRESOLVED,
    allowing,
    changed,
    make_profiles,
    mix,
    pairing,
    rmse,
    simulate,
    simulate_betas,
)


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


def test_markers_that_tie_exactly_keep_their_place():
    rng = np.random.default_rng(0)
    profiles, truth = make_profiles(rng, 3), rng.dirichlet([3, 3, 3], 20)
    profiles[:, :600] *= np.repeat(np.eye(3), 200, axis=1)
    assert rmse(truth, fit(truth @ closure(profiles), 3).proportions) < 0.01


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


def test_iteration_for_many_samples_agrees_with_the_exact_axes():
    x, _, _ = simulate(n_samples=60, noise=0.2)
    exact = fit(x, 4).proportions
    with changed(PREPARATION, most_samples_exact=10):
        np.testing.assert_allclose(fit(x, 4).proportions, exact, atol=1e-3)


def test_loss_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    roots = rng.normal(0, 0.03, (50, 3, 3))
    given_ = (np.eye(9), rng.normal(0.2, 0.2, (50, 3)), roots @ roots.mT, 4.0)
    step = rng.normal(0, 0.05, 9)
    numerical = approx_fprime(step, lambda at: facets._loss(at, *given_)[0])
    np.testing.assert_allclose(facets._loss(step, *given_)[1], numerical, rtol=1e-4, atol=1e-4)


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
    with pytest.warns(EquimixWarning, match=r"only 3 of the 4 .* columns \d, \d are equal parts"):
        result = fit(x, 4, n_draws=200)
    twins = result.details["unresolved_types"]
    assert len(twins) == 2
    np.testing.assert_allclose(result.proportions[:, twins].sum(axis=1), truth[:, :2].sum(axis=1), atol=0.04)
    lower, upper = np.quantile(result.draws[:, :, twins[0]], [0.05, 0.95], axis=0)
    assert np.mean((lower < truth[:, 0]) & (truth[:, 0] < upper)) > 0.85


@pytest.mark.parametrize("noise", [0, 0.1])
def test_samples_of_one_composition_give_equal_proportions(noise):
    rng = np.random.default_rng(0)
    with pytest.warns(EquimixWarning, match="only 1 of the 3"):
        result = fit(mix(rng, np.ones((10, 1)), make_profiles(rng, 1), noise), 3)
    np.testing.assert_allclose(result.proportions, 1 / 3)


def test_too_few_types_and_too_few_samples_draw_warnings():
    with pytest.warns(EquimixWarning, match="hold 5 components.* raise `n_types`"):
        fit(simulate(5)[0], 3)
    x, truth, _ = simulate(2, 2, noise=0, seed=1)
    with pytest.warns(EquimixWarning, match="as many cell types as samples"):
        assert rmse(truth, fit(x, 2).proportions) < 0.1


def test_an_unknown_batch_effect_is_removed():
    x, truth, _ = simulate(n_genes=3000)
    x[::2] *= np.random.default_rng(1).lognormal(0, 0.3, 3000)
    with pytest.warns(EquimixWarning, match="without markers were removed"):
        result = fit(x, 4)
    assert result.details["n_batch_effects"] >= 1
    assert rmse(truth, result.proportions) < 0.025


def test_refuses_more_types_than_it_can_fit():
    with pytest.raises(InputError, match="at most 30"):
        fit(np.ones((40, 40)), 31)


@allowing(MORE_THAN_COMPOSITION, UNRESOLVED, AS_MANY_TYPES)
@given(st.integers(0, 999), st.integers(1, 4), st.integers(0, 5), st.sampled_from([4, 12, 200]), st.booleans())
def test_any_counts_give_valid_proportions_or_a_clear_refusal(seed, n_types, spare, n_genes, methylation):
    rng = np.random.default_rng(seed)
    shape = (max(2, n_types + spare), n_genes)
    x = rng.integers(0, 3, shape) / 2 if methylation else rng.poisson(rng.choice([0.5, 50]), shape).astype(float)
    x[:, 0] = 1
    try:
        result = fit(x, n_types, "methylation" if methylation else "expression", n_draws=3)
    except InputError:
        assert n_genes <= 12
        return
    for proportions in (result.proportions, result.draws, find_anchors(result.proportions, result.profiles).sizes):
        assert proportions.min() >= 0
    np.testing.assert_allclose(result.proportions.sum(axis=1), 1)
    np.testing.assert_allclose(result.draws.sum(axis=2), 1)


@pytest.mark.parametrize("method", [em.methods.Simplex(), em.methods.Markers()], ids=lambda method: method.name)
def test_either_model_can_be_chosen_and_is_recorded(method):
    x = simulate()[0]
    bulk = em.tl.iecp(ad.AnnData(x), 4, method=method.name, equilibrate=False, copy=True)
    assert bulk.uns["iecp"]["model"] == bulk.uns["iecp"]["params"]["method"] == method.name
    assert np.allclose(bulk.obsm["iecp"], fit(x, 4).proportions) == (method.name == "simplex")


def test_the_marker_model_finds_the_types_of_plain_mixtures():
    x, truth, _ = simulate()
    found = em.methods.Markers().fit(FreeProblem(x, 4)).proportions
    assert np.corrcoef(truth.T, found.T)[:4, 4:].max(axis=1).min() > 0.85


OF_MASS = pytest.mark.xfail(reason="The truth is by mass of RNA, and liver gives less signal for its mass than brain.")


@pytest.mark.parametrize(
    ("name", "equilibrate", "most"),
    [("gse73721_paper", True, 0.03), pytest.param("gse19830", False, 0.05, marks=OF_MASS)],
)
def test_the_papers_cases(shared, name, equilibrate, most):
    bulk = ad.read_h5ad(shared / "cases" / "free" / name / "bulk.h5ad")
    truth = bulk.obsm["truth"].to_numpy()
    em.tl.iecp(bulk, n_types=truth.shape[1], equilibrate=equilibrate)
    assert rmse(truth, bulk.obsm["iecp"].to_numpy()) < most


BATCHES_HIDE_A_TYPE = pytest.mark.xfail(reason="Two batches of astrocytes differ more than the microglia show.")
CASES = [
    *["body_map", "dice_noisy", "dice_unequal", "gse110554", "gse110554_unequal", "gse19830", "gse220605"],
    *["gse220605_noisy", "gse73721_noisy", "gse73721_paper", "gse73721_unequal", "lines_unequal", "seqc"],
    pytest.param("gse19380", marks=BATCHES_HIDE_A_TYPE),
]


@allowing(MORE_THAN_COMPOSITION, UNRESOLVED)
@pytest.mark.parametrize("name", CASES)
def test_default_has_about_half_the_error_of_equal_proportions_or_less(shared, name):
    bulk = ad.read_h5ad(shared / "cases" / "free" / name / "bulk.h5ad")
    truth = bulk.obsm["truth"].to_numpy()
    em.tl.iecp(bulk, n_types=truth.shape[1])
    assert rmse(truth, bulk.obsm["iecp"].to_numpy()) < 0.6 * rmse(truth, np.full(truth.shape, 1 / truth.shape[1]))
