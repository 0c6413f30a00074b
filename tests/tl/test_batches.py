import numpy as np
import pandas as pd
import pytest

import equimix as em
from tests.tables import as_bulk, on_another_platform, rmse, table

pytestmark = pytest.mark.filterwarnings("error::equimix.EquimixWarning")
PROFILES, SECOND = table(n_genes=3000), np.arange(40) % 2 == 1


def two_libraries(shift=1, spread=0.8):
    """Every second sample is of another library type, and has ``shift`` times as much of the first cell type."""
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(4, 20), 40) * np.where(SECOND[:, None], [shift, 1, 1, 1], 1)
    truth /= truth.sum(axis=1, keepdims=True)
    factors = rng.lognormal(0, spread, 3000) * np.where(np.arange(3000) % 20 == 1, np.exp(spread / 4), 1)
    values = on_another_platform(truth @ PROFILES.to_numpy(), 0.3) * np.where(SECOND[:, None], factors, 1)
    bulk = as_bulk(values, PROFILES.columns)
    bulk.obs["library"] = np.where(SECOND, "total", "polyA")
    return bulk, truth


def false_gap(bulk, truth):
    errors = bulk.obsm["deconv"].to_numpy() - truth
    return np.abs(errors[SECOND].mean(axis=0) - errors[~SECOND].mean(axis=0)).max()


@pytest.mark.parametrize("method", ["gls", "nnls"])
def test_a_library_type_shifts_proportions_only_if_it_is_not_named(method):
    bulk, truth = two_libraries()
    with pytest.warns(em.EquimixWarning, match="two groups.*`batch='library'`"):
        unnamed = false_gap(em.tl.deconvolve(bulk, PROFILES, unit="rna", method=method, copy=True), truth)
    em.tl.deconvolve(bulk, PROFILES, unit="rna", method=method, batch="library")
    assert false_gap(bulk, truth) < min(0.02, unnamed / 2)
    assert bulk.uns["deconv"]["params"]["batch"] == "library"


@pytest.mark.parametrize("spread", [0, 0.4])
def test_a_real_difference_between_batches_stays(spread):
    bulk, truth = two_libraries(shift=4, spread=spread)
    em.tl.deconvolve(bulk, PROFILES, unit="rna", batch="library")
    assert truth[SECOND, 0].mean() - truth[~SECOND, 0].mean() > 0.3
    assert false_gap(bulk, truth) < (0.08 if spread else 0.01)


def test_a_large_batch_effect_leaves_most_of_a_real_difference():
    bulk, truth = two_libraries(shift=2.5)
    em.tl.deconvolve(bulk, PROFILES, unit="rna", batch="library")
    assert false_gap(bulk, truth) < (truth[SECOND, 0].mean() - truth[~SECOND, 0].mean()) / 3


@pytest.mark.parametrize("shift", [1, 1.5, 4])
@pytest.mark.parametrize("method", ["gls", "nnls"])
def test_naming_a_batch_that_has_no_effect_costs_nothing(shift, method):
    bulk = two_libraries(shift, spread=0)[0]
    bulk.X *= np.random.default_rng(1).lognormal(0, 0.2, bulk.shape)
    plain, named = (
        em.tl.deconvolve(bulk, PROFILES, unit="rna", method=method, batch=key, copy=True) for key in (None, "library")
    )
    np.testing.assert_allclose(named.obsm["deconv"], plain.obsm["deconv"], atol=0.002)


@pytest.mark.xfail(strict=True, reason="A difference that effects of this size could have caused is shrunk.")
def test_a_moderate_difference_survives_a_batch_effect():
    bulk, truth = two_libraries(shift=1.6, spread=0.4)
    em.tl.deconvolve(bulk, PROFILES, unit="rna", batch="library")
    assert false_gap(bulk, truth) < (truth[SECOND, 0].mean() - truth[~SECOND, 0].mean()) / 4


def test_genes_that_one_platform_lacks_do_not_cost_a_real_difference():
    bulk, truth = two_libraries(shift=1.6, spread=0)
    bulk.X[np.ix_(SECOND, np.random.default_rng(1).random(3000) < 0.1)] = 0
    em.tl.deconvolve(bulk, PROFILES, unit="rna", batch="library")
    assert false_gap(bulk, truth) < 0.015


def test_a_difference_in_purity_between_batches_stays():
    rng = np.random.default_rng(0)
    unknown = np.where(SECOND, 0.55, 0.25) + rng.uniform(-0.2, 0.2, 40)
    truth = np.column_stack([rng.dirichlet(np.full(3, 10), 40) * (1 - unknown[:, None]), unknown])
    values = on_another_platform(truth @ PROFILES.to_numpy(), 0.3)
    clean = as_bulk(values, PROFILES.columns)
    bulk = as_bulk(values * np.where(SECOND[:, None], rng.lognormal(0, 0.3, 3000), 1), PROFILES.columns)
    bulk.obs["site"] = SECOND

    def gap(samples, **options):
        found = em.tl.deconvolve(samples, PROFILES[:3], unit="rna", copy=True, **options).obs["deconv_unexplained"]
        return found[SECOND].mean() - found[~SECOND].mean()

    assert gap(bulk, batch="site") == pytest.approx(gap(clean), abs=0.04)
    assert gap(clean) > 0.2


@pytest.mark.parametrize("rows", [[0, 1], [0, 1, 2, 4], [0, 0, 1, 1], [0, 2, 4], [0]])
def test_a_single_batch_and_batches_of_one_sample_or_of_copies_do_no_harm(rows):
    bulk, truth = two_libraries(shift=8, spread=0)
    few = as_bulk(bulk.X[rows], PROFILES.columns)
    few.obs["library"] = SECOND[rows]
    em.tl.deconvolve(few, PROFILES, unit="rna", batch="library")
    assert rmse(few, truth[rows]) < 0.03


def test_the_warning_of_groups_advises_no_donor_or_condition():
    bulk = two_libraries()[0]
    bulk.obs["Condition"], bulk.obs["donor_id"] = SECOND, np.arange(40) % 8
    with pytest.warns(em.EquimixWarning, match="as in 'library'. .*`batch='library'`"):
        em.tl.deconvolve(bulk, PROFILES, unit="rna")
    del bulk.obs["library"]
    em.tl.deconvolve(bulk, PROFILES, unit="rna")
    del bulk.obs["Condition"]
    with pytest.warns(em.EquimixWarning, match="against the rest. If"):
        em.tl.deconvolve(bulk, PROFILES, unit="rna")


@pytest.mark.parametrize("n_donors", [3, 4, 6])
def test_replicates_of_a_few_donors_are_not_two_technical_groups(n_donors):
    bulk = two_libraries(spread=0)[0][:36].copy()
    bulk.X *= np.random.default_rng(1).lognormal(0, 0.5, (n_donors, 3000))[np.arange(36) % n_donors]
    em.tl.deconvolve(bulk, PROFILES, unit="rna")
    assert not bulk.obs["deconv_flagged"].any()


def test_batches_of_methylation():
    rng = np.random.default_rng(0)
    betas = pd.DataFrame(rng.uniform(0.1, 0.9, (3, 300)), list("abc"), [f"cg{i:08}" for i in range(300)])
    truth = np.where(SECOND[:, None], rng.dirichlet([20, 5, 5], 40), rng.dirichlet([5, 10, 10], 40))
    effects = np.where(rng.random(300) < 0.2, 0.1, 0) * np.sign(betas.iloc[0] - betas.iloc[1]).to_numpy()
    bulk = as_bulk(np.clip(truth @ betas.to_numpy() + SECOND[:, None] * effects, 0, 1), betas.columns)
    bulk.X[0, :5], bulk.obs["site"] = np.nan, SECOND.astype(int)
    plain, named = (em.tl.deconvolve(bulk, betas, method="nnls", copy=True, batch=key) for key in (None, "site"))
    assert false_gap(named, truth) < false_gap(plain, truth)
    assert rmse(named, truth) < 0.03


def test_the_tests_between_groups_adjust_for_the_batch_unasked():
    bulk = two_libraries(shift=4, spread=0)[0]
    bulk.obs["group"] = np.where((np.arange(40) < 8) != SECOND, "case", "control")
    em.tl.deconvolve(bulk, PROFILES, unit="rna", batch="library")
    assert em.tl.differential_abundance(bulk, "group")["qvalue"].min() > 0.05


@pytest.mark.parametrize(
    ("labels", "message"), [(["a"] * 39 + [None], "have no 'library'"), (list(range(40)), "40 values for 40 samples")]
)
def test_a_column_that_is_no_batch_is_refused(labels, message):
    bulk = two_libraries()[0]
    bulk.obs["library"] = labels
    with pytest.raises(em.InputError, match=message):
        em.tl.deconvolve(bulk, PROFILES, unit="rna", batch="library")
