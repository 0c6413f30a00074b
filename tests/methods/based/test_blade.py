"""BLADE."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from equimix.methods import Blade
from equimix.methods.based.blade import model as blade_model
from tests.methods.based.support import rmse, run


def small_blade(seed, n_samples=4):
    rng = np.random.default_rng(seed)
    setting = blade_model.Setting(*rng.uniform(0.2, 3, 4))
    model = blade_model.Model(rng.random((n_samples, 5)), rng.random((3, 5)), rng.uniform(0.2, 1, (3, 5)), setting)
    posterior = rng.random((3, n_samples, 5)), rng.uniform(0.1, 0.8, (3, 5)), rng.uniform(0.5, 20, (3, n_samples))
    return model, blade_model.Posterior(*posterior)


@given(seed=st.integers(0, 1000), n_samples=st.integers(1, 4), field=st.sampled_from(blade_model.Posterior._fields))
def test_blade_gradients_match_finite_differences(seed, n_samples, field):
    model, posterior = small_blade(seed, n_samples)
    values = getattr(posterior, field)

    def bound(point):
        return model.bound(posterior._replace(**{field: point.reshape(values.shape)}))[0]

    numeric = [(bound(values.ravel() + h) - bound(values.ravel() - h)) / 2e-6 for h in 1e-6 * np.eye(values.size)]
    np.testing.assert_allclose(getattr(model.bound(posterior)[1], field).ravel(), numeric, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_blade_bound_has_every_constant(seed):
    """Against a Monte Carlo mean of SciPy's densities, where the posterior is narrow and the expansions are exact."""
    model, (nu, omega, beta) = small_blade(seed)
    omega, beta, (alpha, shape, kappa, _), rng = omega / 20, beta * 100, model.setting, np.random.default_rng(0)
    logs = rng.normal(nu, omega[:, None], (2000, *nu.shape))
    drawn = np.stack([rng.dirichlet(column, 2000) for column in beta.T], axis=2)
    mixture = np.log(np.einsum("dkn,dkng->dng", drawn, np.exp(logs)))
    total = stats.norm.logpdf(model.logs, mixture, np.sqrt(model.noise_variance)).sum(axis=(1, 2)).mean()
    for n, column in enumerate(beta.T):
        total += stats.dirichlet.logpdf(drawn[:, :, n].T, [alpha] * 3).mean() + stats.dirichlet.entropy(column)
    for k, g in np.ndindex(omega.shape):
        prior = stats.multivariate_t(
            [model.mean[k, g]] * 4, model.spread[k, g] ** 2 * (np.eye(4) + 1 / kappa), 2 * shape
        )
        total += prior.logpdf(logs[:, k, :, g]).mean() + 4 * stats.norm.entropy(scale=omega[k, g])
    assert model.bound(blade_model.Posterior(nu, omega, beta))[0] == pytest.approx(total, abs=0.1)


def test_blade_climbs_past_the_originals_end_point(golden):
    inputs = (golden[f"blade_input_{name}"].to_numpy().T for name in ("bulk", "mean", "sd"))
    model = blade_model.Model(np.log1p(next(inputs)), *inputs, blade_model.Setting(1, 1, 1, 1))
    nu = np.load(golden.folder / "blade_nu.npz")["nu"].transpose(2, 0, 1).astype(float)
    theirs = blade_model.Posterior(nu, golden["blade_omega"].to_numpy().T, golden["blade_beta"].to_numpy().T)
    # The original reports this term in two parts.
    assert model.proportion_term(theirs.beta)[0] == pytest.approx(134.0497688 - 257.2726720)
    assert model.maximise(model.start(), 1e-2)[0] > model.bound(theirs)[0]


def test_blade_searches_and_finds_a_change_within_one_type(reference):
    rng, profiles = np.random.default_rng(0), reference.profiles
    truth, factors = rng.dirichlet([8] * 4, 20), rng.lognormal(0, 0.5, 20)
    gene = (profiles.iloc[0] / profiles.sum() * (profiles.iloc[0] > 1)).nlargest(8).index[-1]
    values = pd.DataFrame(truth @ profiles.to_numpy(), columns=profiles.columns).add_prefix("s", axis=0)
    values[gene] += truth[:, 0] * profiles[gene].iloc[0] * (factors - 1)
    method = Blade(5, genes=gene, alpha=1, shape=1, kappa=1, noise=(3, 0.3))
    found = run(ad.AnnData(1000 * values), reference, method).uns["deconv"]
    assert found["setting"]["noise"] == 0.3
    assert len(found["search"]) == 2
    expression = found["expression"]
    assert expression["values"].shape == (20, len(expression["genes"]), 4)
    assert np.corrcoef(expression["values"][:, list(expression["genes"]).index(gene), 0], factors)[0, 1] > 0.8


def test_batches_give_each_sample_its_own_shares_and_expression(bulk, reference, monkeypatch):
    method = Blade(genes=reference.var.index[:3].tolist(), alpha=1, shape=1, kappa=1, noise=1)
    whole = run(bulk, reference, method)
    monkeypatch.setattr("equimix.methods.based.blade._BATCH", bulk.n_obs // 2)
    parts = run(bulk[::-1], reference, method)
    assert rmse(parts.obsm["deconv"], whole.obsm["deconv"]) < 0.02
    one, other = (np.log1p(fit.uns["deconv"]["expression"]["values"]) for fit in (whole, parts))
    assert np.abs(one - other[::-1]).mean() < 0.8 * np.abs(one - other).mean()
