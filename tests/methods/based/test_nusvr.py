"""CIBERSORT's regression, signature and S-mode."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import equimix as em
from equimix import InputError
from equimix.methods import NuSVR
from equimix.methods.based.nusvr import signature as nusvr_signature
from equimix.methods.based.nusvr.solver import fit_nusvr
from tests.methods.based.support import rmse, run, shares


def test_nusvr_matches_the_tight_libsvm_fit(golden):
    signature = golden["nusvr_signature"].T
    for reference, method in [(signature, NuSVR()), (golden.reference, NuSVR(signature))]:
        found = run(golden.bulk, reference, method)
        golden.assert_equal(found.obsm["deconv"], "nusvr_tight", 1e-4)
        golden.assert_equal(found.uns["deconv"]["regression"], "nusvr_tight_fit", 1e-4)


@given(seed=st.integers(0, 1000), size=st.integers(2, 5), nu=st.sampled_from([0.25, 0.5, 0.75]), twin=st.booleans())
def test_support_vector_solver_is_no_worse_than_libsvm(seed, size, nu, twin):
    from sklearn import svm

    rng = np.random.default_rng(seed)
    design = rng.lognormal(0, 1, (size, 41))
    design[0] = design[1] if twin else design[0]
    target = stats.zscore(rng.random(size) @ design + rng.standard_t(2, 41))

    def objective(weights):
        residuals = target - weights @ design
        # The best intercept is the midpoint of two residuals.
        largest = np.sort(np.abs(residuals - np.add.outer(residuals, residuals).reshape(-1, 1) / 2))[:, ::-1]
        return weights @ weights / 2 + (largest @ np.clip(nu * 41 - np.arange(41), 0, 1)).min()

    ours = fit_nusvr(design, target[None], np.array([nu]))[0, 0]
    theirs = svm.NuSVR(nu=nu, kernel="linear", tol=1e-6).fit(design.T, target).coef_[0]
    assert objective(ours) <= objective(theirs) + 1e-7
    np.testing.assert_allclose(ours, theirs, atol=5e-3)


def test_signature_genes_pass_scipys_welch_test():
    logs = np.random.default_rng(0).normal(0, 0.3, (3, 5, 200))
    logs[0, :, :50] += np.linspace(0, 2, 50)
    changes, passed = nusvr_signature._compare_types(logs)
    test = stats.ttest_ind(logs[0], np.vstack(logs[1:]), equal_var=False)
    np.testing.assert_allclose(changes[0], logs[0].mean(axis=0) - logs[1:].mean(axis=(0, 1)))
    np.testing.assert_array_equal(passed[0], (stats.false_discovery_control(test.pvalue) < 0.01) & (changes[0] > 0))
    assert 10 < passed[0].sum() < 50


def test_pvalue_tells_mixtures_from_noise(bulk, reference):
    bulk = bulk.copy()
    bulk.X[:6] = np.random.default_rng(0).permuted(bulk.X[:6], axis=1)
    signature = reference.profiles
    pvalues = run(bulk[1:], reference, NuSVR(signature, permutations=49)).obs["deconv_pvalue"]
    assert (pvalues.iloc[5:] == 1 / 50).all()
    assert pvalues.iloc[:5].median() > 0.1


def test_s_mode_undoes_a_platform_effect(cells, reference):
    bulk = em.sim.mixtures(cells, 30, cell_type="cell_type", donor=None, condition=None)
    bulk.X = bulk.X * np.where(reference.profiles.idxmax() == "type_1", 5, 1)
    plain, corrected = (rmse(shares(bulk, reference, NuSVR(s_mode=s)), bulk.obsm["truth_rna"]) for s in (False, True))
    assert corrected < 0.8 * plain


def test_combat_gives_the_batch_the_others_means_and_spreads():
    rng = np.random.default_rng(0)
    mean, spread = rng.normal(5, 2, 50), rng.uniform(0.5, 2, 50)
    moved = nusvr_signature.combat(rng.normal(rng.normal(3, 2, 50), rng.uniform(1, 2, 50), (500, 50)), mean, spread**2)
    np.testing.assert_allclose(moved.mean(axis=0), mean, atol=0.05)
    np.testing.assert_allclose(moved.std(axis=0), spread, rtol=0.05)


def test_s_mode_says_what_it_needs(bulk, reference):
    with pytest.raises(InputError, match="at least 3 samples"):
        run(bulk[:2], reference, NuSVR(s_mode=True))
    with pytest.raises(InputError, match="not a table of profiles"):
        run(bulk, reference.profiles, NuSVR(s_mode=True))
