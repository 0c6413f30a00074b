"""The batched estimators against statsmodels, one response at a time."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from equimix._stats.regression import cauchy_regression
from equimix.inference.evidence import fit_genes
from equimix.inference.gee import Equations, Layout
from equimix.inference.linear import LinearModel
from equimix.inference.links import Identity, Log
from equimix.inference.responses import Responses

N = 36
SUBJECTS = np.r_[np.repeat(np.arange(6), 4), np.repeat(np.arange(6, 10), 2), np.arange(10, 14)]
SAME = SUBJECTS[:, None] == SUBJECTS


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def model(rng):
    return LinearModel(np.c_[np.ones(N), rng.normal(size=N), rng.random(N) < 0.3], np.zeros(3), np.ones(N))


def solved(model, values, *variances):
    equations = Equations(Layout(model), *(one[None] for one in variances))
    coefficients = equations.step(values[None], np.zeros((1, model.columns.shape[1])))
    residuals = values - coefficients @ model.columns.T
    return coefficients[0], equations.variance(residuals, coefficients), equations, residuals


def test_weights_missing_values_and_the_sandwich(model, rng):
    values, variances = rng.normal(size=N), rng.uniform(0.3, 3, N)
    coefficients, variance, *_ = solved(model, values, variances, np.where(np.arange(N) < 4, np.inf, 0))
    fit = sm.WLS(values[4:], model.columns[4:], 1 / variances[4:]).fit()
    assert_allclose(coefficients, fit.params)
    assert_allclose(variance.pooled_freedom, fit.df_resid, rtol=1e-4)
    assert_allclose(np.sqrt(variance.unit * variance.pooled), fit.bse[-1], rtol=1e-4)
    robust = sm.OLS(fit.model.wendog, fit.model.wexog).fit(cov_type="HC2")
    assert_allclose(np.sqrt(variance.unit * variance.pooled * variance.ratio), robust.bse[-1], rtol=1e-6)


def test_two_groups_get_welchs_test(rng):
    is_case = np.arange(N) < 6
    values = rng.normal(size=N) * np.where(is_case, 3, 1)
    variances = np.where(is_case, values[:6].var(ddof=1), values[6:].var(ddof=1))
    model = LinearModel(np.c_[np.ones(N), is_case], np.zeros(2), np.ones(N))
    coefficients, variance, *_ = solved(model, values, variances)
    scale, freedom = variance.moderated(0, 0, 0)
    welch = stats.ttest_ind(values[:6], values[6:], equal_var=False)
    assert_allclose(coefficients[-1] / np.sqrt(variance.unit * scale), welch.statistic)
    assert_allclose(freedom, welch.df, rtol=1e-6)


def test_subjects_and_further_terms_are_generalised_least_squares(model, rng):
    values, terms, (biological, technical) = rng.normal(size=N), rng.normal(size=(2, N)), rng.uniform(0.3, 3, (2, N))
    model = replace(model, subjects=SUBJECTS, correlation=0.6)
    sigma = np.sqrt(np.outer(biological, biological)) * (0.6 * SAME + 0.4 * np.eye(N)) + np.diag(technical)
    coefficients, variance, equations, residuals = solved(model, values, biological, technical)
    fit = sm.GLS(values, model.columns, sigma).fit()
    assert_allclose(coefficients, fit.params)
    assert_allclose(variance.unit, fit.normalized_cov_params[-1, -1])
    _, information, score = equations.added(terms[None], residuals)
    wider = sm.GLS(values, np.c_[model.columns, terms.T], sigma).fit()
    assert_allclose(np.linalg.solve(information[0], score[0]), wider.params[-2:])


def test_the_sandwich_is_nearly_unbiased_under_a_wrong_correlation(model, rng):
    model = replace(model, subjects=SUBJECTS, correlation=0.1, columns=np.c_[np.ones(N), SUBJECTS % 2])
    model = replace(model, penalties=np.zeros(2))
    values = rng.normal(size=(4000, 14))[:, SUBJECTS] + rng.normal(0, 0.5, (4000, N))
    equations = Equations(Layout(model), np.ones((4000, N)))
    coefficients = equations.step(values, np.zeros((4000, 2)))
    variance = equations.variance(values - coefficients @ model.columns.T, coefficients)
    assert np.mean(variance.unit * variance.pooled * variance.ratio) == pytest.approx(coefficients[:, 1].var(), rel=0.1)


def test_the_correlation_is_that_of_a_mixed_model(model, rng):
    values = rng.normal(size=14)[SUBJECTS] + rng.normal(0, 0.7, N)
    fit = sm.MixedLM(values, model.columns, SUBJECTS).fit()
    found = replace(model, subjects=SUBJECTS).with_correlation(values[:, None])
    assert found.correlation == pytest.approx(fit.cov_re[0, 0] / (fit.cov_re[0, 0] + fit.scale), abs=0.005)
    assert_allclose(found.estimator @ values, fit.fe_params, atol=0.005)


def test_a_penalty_is_a_random_effect(model, rng):
    values, columns, variances = rng.normal(size=N), rng.normal(size=(N, 4)), rng.uniform(0.3, 3, N)
    fit = sm.GLS(values, model.columns, np.diag(variances) + columns @ columns.T / 9).fit()
    model = replace(model, variances=variances).adjusted_for(columns, 3)
    coefficients, variance, *_ = solved(model, values, variances)
    assert_allclose([coefficients[4:], (model.estimator @ values)[4:]], [fit.params] * 2)
    assert_allclose(variance.unit, fit.normalized_cov_params[-1, -1])
    assert_allclose(
        [variance.pooled[0] * variance.pooled_freedom[0], np.sum(model.residuals(values[:, None]) ** 2)], fit.ssr
    )


def effects_of(model, link, values, profiles):
    responses = Responses(
        link, values.astype("f4"), np.zeros(N, "f4"), np.ones((N, 1), "f4"), profiles, np.ones((1, 1), "f4")
    )
    return fit_genes(responses, slice(None), responses.transformed(slice(None)), Layout(model, np.float32))[0][:, -1]


def test_genes_are_fitted_as_by_a_gamma_model_and_an_outlier_moves_them_little(model, rng):
    values = 100 * rng.uniform(0.6, 1.4, (20, N)) * 1.5**model.contrast
    family = sm.families.Gamma(sm.families.links.Log())
    expected = [sm.GLM(gene, model.columns, family).fit().params[-1] for gene in values]
    assert_allclose(effects_of(model, Log(), values, np.ones((1, 20), "f4")), expected, atol=0.003)
    values[:, model.contrast.argmax()] *= 20
    assert abs(np.mean(effects_of(model, Log(), values, np.ones((1, 20), "f4")) - expected)) < 0.15
    assert np.mean([sm.GLM(gene, model.columns, family).fit().params[-1] for gene in values]) - np.mean(expected) > 0.7


def test_beta_values_are_fitted_by_least_squares_without_the_missing(model, rng):
    values = np.where(rng.random((20, N)) < 0.1, np.nan, rng.uniform(0.3, 0.5, (20, N)))
    expected = [sm.OLS(probe, model.columns, missing="drop").fit().params[-1] for probe in values]
    assert_allclose(effects_of(model, Identity(), values, None), expected, atol=1e-5)


def test_cauchy_regression_follows_the_majority(rng):
    columns = np.c_[np.ones(2000), rng.normal(size=2000)]
    response = columns @ [0.5, 1] + rng.normal(size=2000) + 20 * (np.arange(2000) < 200)
    assert_allclose(cauchy_regression(columns, response), [0.5, 1], atol=0.08)
