"""The published reference-based methods, against their originals' outputs and against known proportions."""

import sys
from dataclasses import replace
from itertools import islice

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import equimix as em
from equimix import EquimixWarning, InputError
from equimix._utils import matrix as _matrix
from equimix.methods import Blade, Dissect, InstaPrism, Music, Music2, NuSVR, Scaden
from equimix.methods.based import music2
from equimix.methods.based.blade import model as blade_model
from equimix.methods.based.nusvr import signature as nusvr_signature
from equimix.methods.based.nusvr.solver import fit_nusvr

pytestmark = pytest.mark.filterwarnings("ignore:The reference explains")

ONE_BLADE = Blade(alpha=1, shape=1, kappa=1, noise=1)
QUICK = {
    "nnls": "nnls",
    "music": Music(),
    "music2": Music2(control="healthy", n_resamples=5),
    "instaprism": InstaPrism(update=True, malignant="type_1"),
    "nusvr": NuSVR(permutations=3, s_mode=True),
    "blade": Blade(10, alpha=1, shape=1, kappa=1, noise=(1, 0.3)),
}


def run(bulk, reference, method, unit="rna", **options):
    return em.tl.deconvolve(bulk, reference, method=method, unit=unit, copy=True, **options)


def shares(*arguments, **options):
    return run(*arguments, **options).obsm["deconv"]


def rmse(found, truth):
    return np.sqrt(((found - truth) ** 2).to_numpy().mean())


@pytest.fixture(scope="module")
def cells():
    return em.datasets.cohort(6, n_types=4, donor_effect=0.1, disease_effect=0.2)


@pytest.fixture(scope="module")
def reference(cells):
    return em.pp.reference(cells, cell_type="cell_type", donor="donor", condition="condition")


@pytest.fixture(scope="module")
def bulk(cells):
    bulk = em.sim.mixtures(cells, 12, cell_type="cell_type", donor=None, condition=None)
    bulk.obs["condition"] = ["healthy", "disease"] * 6
    return bulk


class Golden:
    def __init__(self, folder):
        self.folder = folder
        self.bulk, self.cells = (ad.read_h5ad(folder / f"{name}.h5ad") for name in ("bulk", "reference"))
        self.reference = em.pp.reference(self.cells, cell_type="cell_type", donor="donor", condition="condition")

    def __getitem__(self, name):
        return pd.read_csv(self.folder / f"{name}.csv", index_col=0)

    def assert_equal(self, found, name, atol):
        expected = self[name]
        np.testing.assert_allclose(found[expected.columns], expected, rtol=0, atol=atol)


@pytest.fixture(scope="module")
def golden(shared):
    return Golden(shared / "golden" / "based")


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("music", Music()),
        ("music_partial", Music()),
        ("instaprism", InstaPrism()),
        ("instaprism_partial", InstaPrism()),
        ("instaprism_states", InstaPrism(states="donor")),
        ("instaprism_update", InstaPrism(update=True)),
        ("instaprism_states_update", InstaPrism(states="donor", update=True)),
        ("instaprism_update_key", InstaPrism(update=True, malignant="B cells")),
    ],
)
def test_matches_the_original(golden, name, method):
    bulk, reference = golden.bulk, golden.reference
    if name.endswith("partial"):
        bulk, reference = bulk[:, :-400], em.pp.reference(golden.cells[:, 400:], cell_type="cell_type", donor="donor")
    golden.assert_equal(shares(bulk, reference, method, "cells" if method.name == "music" else "rna"), name, 1e-9)


def test_music_reports_the_originals_fit_statistics(golden):
    found = run(golden.bulk, golden.reference, "music").uns["deconv"]
    np.testing.assert_allclose(found["r_squared"], golden["music_r2"], rtol=1e-8)
    np.testing.assert_allclose(found["variance"], golden["music_var"][golden.reference.cell_types], rtol=1e-6)


def test_nusvr_matches_the_tight_libsvm_fit(golden):
    signature = golden["nusvr_signature"].T
    for reference, method in [(signature, NuSVR()), (golden.reference, NuSVR(signature))]:
        found = run(golden.bulk, reference, method)
        golden.assert_equal(found.obsm["deconv"], "nusvr_tight", 1e-4)
        golden.assert_equal(found.uns["deconv"]["regression"], "nusvr_tight_fit", 1e-4)


def test_music2_and_blade_are_as_accurate_as_their_originals(golden):
    truth, controls = golden.bulk.obsm["truth"], golden.reference.subset(conditions="ctrl")
    found = run(golden.bulk, controls, "music2", "cells")
    assert rmse(found.obsm["deconv"], truth) <= rmse(golden["music2"], truth)
    is_control = found.obs["condition"] == "ctrl"
    assert rmse(found.obsm["deconv"][is_control], golden["music2"].loc[is_control]) < 1e-9
    for name in ("truth", "truth_rna"):
        truth = golden.bulk.obsm[name]
        assert rmse(shares(golden.bulk, golden.reference, ONE_BLADE), truth) <= rmse(golden["blade"], truth)


@pytest.mark.parametrize("name", QUICK)
def test_finds_known_proportions_whatever_the_order_or_blocks(name, bulk, reference, monkeypatch, tmp_path):
    found = run(bulk, reference, QUICK[name], "cells")
    truth = bulk.obsm["truth"]
    assert rmse(found.obsm["deconv"], truth) < (0.6 if name == "nusvr" else 0.4) * rmse(truth * 0 + 0.25, truth)
    found.write_h5ad(tmp_path / "found.h5ad")
    monkeypatch.setattr(_matrix.Samples, "blocks", lambda self: _matrix.row_blocks(self.shape[0], 1, 5))
    again = shares(bulk[::-1, ::-1], reference, QUICK[name], "cells")
    np.testing.assert_allclose(again.iloc[::-1], found.obsm["deconv"], atol=2e-3 if name == "blade" else 1e-8)


@pytest.mark.filterwarnings("ignore:No type of the reference has two donors")
@pytest.mark.parametrize(
    "method", ["nnls", "music", "music2", "instaprism", NuSVR(genes_per_type=(20, 40)), "nusvr", ONE_BLADE]
)
def test_one_sample_and_a_table_of_profiles_per_cell(method, reference):
    table, truth = reference.profiles, np.array([[0.4, 0.3, 0.2, 0.1]])
    bulk = ad.AnnData(1000 * truth @ table.to_numpy(), obs={"condition": ["any"]}, var=table.T[[]])
    found = shares(bulk, em.pp.reference(table, cell_size=table.sum(axis=1)), method, "cells")
    np.testing.assert_allclose(found, truth, atol=0.07 if method is ONE_BLADE else 0.02)


def test_nnls_matches_scipy_and_fits_beta_values_with_gaps(bulk, reference):
    design = _matrix.closure(reference.type_sums).T
    expected = _matrix.closure(np.array([optimize.nnls(design, row)[0] for row in bulk.to_df().to_numpy(float)]))
    np.testing.assert_allclose(shares(bulk, reference, "nnls"), expected, atol=1e-9)
    rng = np.random.default_rng(0)
    table, truth = pd.DataFrame(rng.random((3, 60)), list("abc")).add_prefix("cg"), rng.dirichlet([1] * 3, 4)
    betas = ad.AnnData(np.where(rng.random((4, 60)) < 0.2, np.nan, truth @ table.to_numpy()), var=table.T[[]])
    np.testing.assert_allclose(shares(betas, table, "nnls", modality="methylation"), truth, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Only one donor has")
def test_music_keeps_types_with_one_donor_and_says_so(cells, bulk, reference):
    with pytest.warns(EquimixWarning, match="without its donor term"):
        assert rmse(shares(bulk, reference.subset(donors="d1"), "music"), bulk.obsm["truth_rna"]) < 0.1
    fewer = cells[(cells.obs["cell_type"] != "type_2") | (cells.obs["donor"] == "d1")]
    with pytest.warns(EquimixWarning, match="'type_2' from one donor"):
        found = shares(bulk, fewer, "music", cell_type="cell_type", donor="donor")
    assert rmse(found, bulk.obsm["truth_rna"]) < 0.1


def test_music2_removes_changed_genes_and_ignores_depth(reference):
    rng, profiles = np.random.default_rng(0), reference.profiles
    truth, changed = rng.dirichlet([2] * 4, 40), (profiles.iloc[0] / profiles.sum()).nlargest(3).index
    sick = profiles.copy()
    sick.loc[sick.index[0], changed] *= 8
    values = np.vstack([truth[:20] @ profiles.to_numpy(), truth[20:] @ sick.to_numpy()])
    bulk = ad.AnnData(1000 * values, obs={"group": ["a"] * 20 + ["b"] * 20}, var=profiles.T[[]])
    found = run(bulk, reference, Music2("group", "a"), "cells")
    assert set(changed) <= set(found.uns["deconv"]["removed_genes"]["b"])
    bulk.X[20:] *= rng.uniform(0.2, 2, (20, 1))
    np.testing.assert_allclose(shares(bulk, reference, Music2("group", "a"), "cells"), found.obsm["deconv"], atol=1e-6)


def test_music2_flags_large_steady_changes_only():
    control = 5 + np.random.default_rng(0).normal(0, 0.01, (20, 100, 1))
    case = control[::-1].copy()
    case[:, 0] += 2
    case[:, 1] += 0.5
    case[::2, 2] += 0.1
    assert np.flatnonzero(music2.changed_genes(control, case, np.array([False]), 3)).tolist() == [0]


def test_music2_with_too_few_samples_is_music_and_says_so(bulk, reference):
    with pytest.warns(EquimixWarning, match="plain MuSiC"):
        found = shares(bulk[:4], reference, Music2(control="healthy"))
    np.testing.assert_allclose(found, shares(bulk[:4], reference, "music"))


def test_instaprism_updates_only_the_named_types(bulk, reference):
    plain, some, every = (shares(bulk, reference, InstaPrism(update=u)) for u in (False, "type_1", True))
    assert min(rmse(some, plain), rmse(some, every)) > 1e-5
    np.testing.assert_allclose(shares(bulk, reference, InstaPrism(update=reference.cell_types)), every)
    with pytest.warns(EquimixWarning, match="had not settled"):
        run(bulk, reference, InstaPrism(n_iter=1))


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
    assert model.share_term(theirs.beta)[0] == pytest.approx(134.0497688 - 257.2726720)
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


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Music(tol=0), "`tol` must be a positive"),
        (lambda: Music2("missing"), "no column 'missing'"),
        (lambda: Music2(), "Say which of 'disease', 'healthy'"),
        (lambda: Music2(control="Healthy"), "Did you mean 'healthy'"),
        (lambda: InstaPrism(states="donors"), "Did you mean 'donor'"),
        (lambda: InstaPrism(malignant="type_1"), "update=True"),
        (lambda: InstaPrism(update=["tumour"]), "no cell type 'tumour'"),
        (lambda: NuSVR(genes_per_type=300), "a range"),
        (lambda: NuSVR(pd.DataFrame(1.0, ["type_1"], ["a"])), "a row for each"),
        (lambda: NuSVR(pd.DataFrame(1.0, [f"type_{n}" for n in "1234"], ["a"])), "Only 0 of the signature's genes"),
        (lambda: Blade(alpha=(1, -1)), "`alpha` must be a positive"),
        (lambda: Blade(genes="nowhere"), "no genes 'nowhere'"),
        (lambda: Dissect(n_networks=0), "`n_networks`"),
        (lambda: Scaden.fast(n_steps=0.5), "`n_steps`"),
    ],
)
def test_bad_options_are_named(make, message, bulk, reference):
    with pytest.raises(InputError, match=message):
        run(bulk, reference, make())


def test_s_mode_says_what_it_needs(bulk, reference):
    with pytest.raises(InputError, match="at least 3 samples"):
        run(bulk[:2], reference, NuSVR(s_mode=True))
    with pytest.raises(InputError, match="not a table of profiles"):
        run(bulk, reference.profiles, NuSVR(s_mode=True))


@pytest.mark.parametrize("method", ["scaden", "dissect"])
def test_without_the_extra_the_message_says_what_to_install(method, bulk, reference, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=r"pip install 'equimix\[deep\]'"):
        run(bulk, reference, method)


@pytest.mark.extras
@pytest.mark.parametrize(
    "method",
    [
        Scaden.fast(n_steps=120, learning_rate=5e-4, batch_size=32, n_mixtures=600),
        Dissect.fast(n_steps=150, learning_rate=3e-4, n_mixtures=600),
    ],
    ids=["scaden", "dissect"],
)
def test_networks_learn_whatever_the_depth_and_order(method, bulk, reference):
    pytest.importorskip("optax")
    truth, found = bulk.obsm["truth_rna"], shares(bulk, reference, method)
    assert rmse(found, truth) < 0.4 * rmse(truth * 0 + 0.25, truth)
    deeper = bulk[::-1].copy()
    deeper.X = deeper.X * 1024
    brief = replace(method, n_steps=5)
    np.testing.assert_allclose(shares(deeper, reference, brief).iloc[::-1], shares(bulk, reference, brief), atol=1e-6)
    assert rmse(*(shares(bulk[:1], reference, brief, rng=seed) for seed in (0, 1))) > 1e-4
    with pytest.raises(InputError, match="not a table of profiles"):
        run(bulk, reference.profiles, method)


@pytest.mark.extras
def test_consistency_loss_depends_on_every_real_sample():
    jax = pytest.importorskip("jax")
    from equimix.methods.based.neural import training as nn

    rng = np.random.default_rng(0)
    network, labels = nn.new_network([20, 16, 3], rng), rng.dirichlet([1] * 3, 6)
    gradient = jax.jit(jax.grad(nn.consistent_loss, 3))(
        network, rng.random((6, 20)), labels, rng.random((4, 20)), 0.5, 1.0
    )
    assert (np.abs(gradient).sum(axis=1) > 0).all()
    assert set(np.concatenate(list(islice(nn.batches(10, 4, rng), 10)))) == set(range(10))
