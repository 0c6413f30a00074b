"""The published reference-based methods against libraries, or literal and slow transcriptions of their equations.

NNLS is checked against SciPy in ``test_every_method.py``, and RPC against statsmodels in ``test_methylation.py``.
"""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.optimize import minimize, nnls
from sklearn.svm import NuSVR

import equimix as em
from equimix._utils.matrix import Samples
from tests.methods.based.support import run

K, G, D = 3, 400, 4
TYPES, GENES = list("abc"), [f"g{gene}" for gene in range(G)]


def closed(values):
    return values / values.sum(axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def counts():
    """Donors x types x cells x genes."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(2, 0.6, (K, G)) * np.array([[1], [2], [1.5]]) * rng.lognormal(0, 0.2, (D, K, G))
    return rng.poisson(means[:, :, None], (D, K, 10, G)).astype(float)


@pytest.fixture(scope="module")
def reference(counts):
    donor, cell_type, _ = np.indices(counts.shape[:3]).reshape(3, -1)
    obs = pd.DataFrame({"donor": donor.astype(str), "cell_type": np.array(TYPES)[cell_type]}).rename(str)
    return em.pp.reference(ad.AnnData(counts.reshape(-1, G), obs, pd.DataFrame(index=GENES)), donor="donor")


def mixed(counts, n_samples=4):
    rng = np.random.default_rng(1)
    values = 100 * rng.dirichlet([6] * K, n_samples) @ counts.mean(axis=(0, 2)) * rng.lognormal(0, 0.1, (n_samples, G))
    return ad.AnnData(pd.DataFrame(values, [f"s{sample:02}" for sample in range(n_samples)], GENES)).copy()


def fitted(bulk, reference, method, unit="rna"):
    return run(bulk, reference, method, unit).obsm["deconv"][TYPES].to_numpy()


def test_nusvr(counts, reference):
    bulk, signature, expected = mixed(counts), closed(counts.sum(axis=(0, 2)))[:, :80], []
    design = (signature.T - signature.mean()) / signature.std(ddof=1)
    for sample in bulk.X[:, :80]:
        target = (sample - sample.mean()) / sample.std(ddof=1)
        models = [NuSVR(nu=nu, kernel="linear", tol=1e-7).fit(design, target) for nu in (0.25, 0.5, 0.75)]
        fits = [closed(np.maximum(model.coef_[0], 0)) for model in models]
        expected.append(min(fits, key=lambda fit, target=target: np.mean((design @ fit - target) ** 2)))
    method = em.methods.NuSVR(signature=pd.DataFrame(signature, TYPES, GENES[:80]))
    assert_allclose(fitted(bulk, reference, method), expected, atol=1e-4)


def music(counts, sample, genes=slice(None)):
    relative, sizes = closed(counts.sum(axis=2))[..., genes], counts.sum(axis=3).mean(axis=(0, 2))
    design, variances, y = relative.mean(axis=0).T * sizes, relative.var(axis=0, ddof=1), 100 * closed(sample[genes])
    amounts, fits = nnls(design, y)[0], []
    residuals = y - design @ amounts
    while len(fits) < 2 or np.abs(fits[-1] - fits[-2]).sum() >= 0.01:
        roots = (1e-4 + residuals**2 + (amounts * sizes) ** 2 @ variances) ** -0.5
        amounts = nnls(roots[:, None] * design, roots * y)[0]
        residuals = roots * (y - design @ amounts)
        fits.append(closed(amounts))
    return fits[-1]


def test_music(counts, reference):
    bulk = mixed(counts)
    assert_allclose(fitted(bulk, reference, "music", "cells"), [music(counts, row) for row in bulk.X], atol=1e-8)


def test_music2(counts, reference):
    """One round, with the same random halves, and with the depth normalisation and the ridge that the manual lists."""
    bulk, rng = mixed(counts, 24), np.random.default_rng(0)
    bulk.obs["condition"] = np.repeat(["control", "case"], 12)
    bulk.X[12:, :30] *= np.geomspace(2, 8, 30)
    proportions, values = np.array([music(counts, row) for row in bulk.X]), 1e6 * closed(bulk.X)

    def expression(samples):
        halves = rng.permuted(np.tile(samples, (8, 1)), axis=1)[:, :6]
        ridge = np.sqrt(0.01 * (proportions[halves] ** 2).sum() / 8 / K) * (np.eye(K) - 1 / K)
        padded = [(np.vstack([proportions[half], ridge]), np.pad(values[half], [(0, K), (0, 0)])) for half in halves]
        return np.array([[nnls(design, gene)[0] for gene in targets.T] for design, targets in padded])

    control, case = expression(np.arange(12)), expression(np.arange(12, 24))
    changes, removed = np.log1p(case) - np.log1p(control), np.zeros(G, bool)
    size, statistics = np.abs(changes.mean(axis=0)), np.abs(changes.mean(axis=0)) / changes.std(axis=0, ddof=1)
    for k in range(K):
        levels = control[..., k].mean(axis=0), case[..., k].mean(axis=0)
        tested = np.any([level > np.quantile(level, 0.05) for level in levels], axis=0)
        removed |= tested & (statistics[:, k] >= np.quantile(statistics[tested, k], 0.95)) & (size[:, k] >= np.log(3))
    assert 5 < removed.sum() < 30
    proportions[12:] = [music(counts, row, ~removed) for row in bulk.X[12:]]
    method = em.methods.Music2(control="control", n_resamples=8, max_iter=1)
    assert_allclose(fitted(bulk, reference, method, "cells"), proportions, atol=1e-8)


@pytest.mark.parametrize("update", [False, True])
def test_instaprism(counts, reference, update):
    bulk = mixed(counts)
    bulk.X[:, 0] = 0.02 * bulk.X.sum(axis=1)
    kept = (closed(bulk.X) > 0.01).mean(axis=0) <= 0.1
    profiles, y = closed(counts.sum(axis=(0, 2))[:, kept]), bulk.X[:, kept]

    def steps(profiles):
        levels, theta = profiles + profiles.min(), np.full((len(y), K), 1 / K)
        for _ in range(100):
            theta = closed(theta * ((y / (theta @ levels)) @ levels.T))
        return theta

    theta = steps(profiles)
    if update:
        theta = steps(closed(np.einsum("ng,nk,kg->kg", y / (theta @ profiles), theta, profiles)))
    assert_allclose(fitted(bulk, reference, em.methods.InstaPrism(update=update)), theta, atol=1e-8)


def test_blade():
    """SciPy's maximum of the evidence lower bound, with numerical gradients."""
    rng, (alpha, shape, kappa, noise), n, g = np.random.default_rng(0), (2, 3, 0.5, 0.3), 2, 6
    profiles = 1e4 * closed(rng.lognormal(0, 1, (K, g)))
    bulk = 1e4 * closed(rng.dirichlet([3] * K, n) @ profiles * rng.lognormal(0, 0.1, (n, g)))
    u, mu, sigma = np.log1p(bulk), np.log1p(profiles), 0.25

    def loss(point):
        nu, omega, beta = np.split(point, [n * K * g, (n + 1) * K * g])
        nu, omega, beta = nu.reshape(n, K, g), np.exp(omega.reshape(K, g)), np.exp(beta.reshape(n, K, 1))
        b, e = beta.sum(axis=1, keepdims=True), np.exp(nu + omega**2 / 2)
        p, mean = beta / b, (beta / b * e).sum(axis=1)
        second = b[:, 0] * (mean**2 - (p**2 * e**2).sum(axis=1)) + (p * (b * p + 1) * e**2 * np.exp(omega**2)).sum(1)
        v = second / (b[:, 0] + 1) / mean**2 - 1
        data = ((v + (u - np.log(mean) + v / 2) ** 2) / (2 * (noise * u.std(axis=0) + 0.1) ** 2)).sum()
        rate = shape * sigma**2 + (n - 1) * omega**2 / 2 + n * nu.var(axis=0) / 2
        rate += kappa * n / (2 * (kappa + n)) * (omega**2 / n + (nu.mean(axis=0) - mu) ** 2)
        divergence = special.gammaln(b).sum() - special.gammaln(beta).sum()
        divergence += ((beta - alpha) * (special.digamma(beta) - special.digamma(b))).sum()
        return data + (shape + n / 2) * np.log(rate).sum() - n * np.log(omega).sum() + divergence

    best = minimize(loss, np.r_[np.tile(mu.ravel(), n), np.full(K * g, -2), np.full(n * K, 2)], method="L-BFGS-B").x
    method = em.methods.Blade(genes_per_type=None, alpha=alpha, shape=shape, kappa=kappa, noise=noise)
    table = em.pp.reference(pd.DataFrame(profiles, TYPES, GENES[:g]))
    problem = em.methods.BasedProblem(Samples(bulk), table, np.arange(g), np.arange(g))
    assert_allclose(closed(method.fit(problem).shares), closed(np.exp(best[-n * K :].reshape(n, K))), atol=2e-3)


def perceptron(layers, values, masks=(1, 1, 1, 1)):
    logs = np.log2(1 + values)
    hidden = (logs - logs.min(axis=1, keepdims=True)) / np.ptp(logs, axis=1, keepdims=True)
    for (weights, biases), mask in zip(layers[:-1], masks, strict=True):
        hidden = np.maximum(hidden @ weights + biases, 0) * mask
    return special.softmax(hidden @ layers[-1][0] + layers[-1][1], axis=1)


def scaden_loss(layers, x, labels, masks):
    return np.mean((perceptron(layers, x, masks) - labels) ** 2)


def dissect_loss(layers, x, labels, real=None, blend=0, weight=0):
    found, labels = perceptron(layers, x), np.maximum(labels, 1e-7)
    real = x if real is None else np.resize(real, x.shape)
    blended = perceptron(layers, blend * real + (1 - blend) * x)
    consistency = np.mean((blended - blend * perceptron(layers, real) - (1 - blend) * found) ** 2)
    return np.mean(special.rel_entr(labels, found).sum(axis=1)) + weight * consistency


@pytest.mark.extras
@pytest.mark.parametrize(
    ("method", "literal", "widths"),
    [
        (em.methods.Scaden, scaden_loss, [[256, 128, 64, 32], [512, 256, 128, 64], [1024, 512, 256, 128]]),
        (em.methods.Dissect, dissect_loss, [[512, 256, 128, 64]] * 5),
    ],
    ids=["scaden", "dissect"],
)
def test_networks(counts, reference, method, literal, widths, monkeypatch):
    """The architecture, every step's loss, and the ensemble's prediction. The optimiser is optax's."""
    pytest.importorskip("optax")
    from equimix.methods.based.neural import training

    members, weights = [], []

    def check_losses(layers, step_of, *, n_steps, **_):
        for loss, batch in map(step_of, range(n_steps)):
            assert loss(layers, *batch) == pytest.approx(literal(layers, *batch), rel=1e-4)
            weights.append(batch[4] if len(batch) == 5 else 0)
        members.append(layers)
        return layers

    monkeypatch.setattr(training, "train", check_losses)
    bulk = mixed(counts)
    network = em.tl.train(bulk, reference, method=method.published(n_steps=5, n_mixtures=16))
    assert [[len(biases) for _, biases in layers[:-1]] for layers in members] == widths
    assert weights[:5] == ([0, 0, 15, 15, 10] if literal is dissect_loss else [0] * 5)
    values = closed(bulk[:, network.genes].X) * network.levels.sum()
    expected = np.mean([perceptron(layers, values) for layers in members], axis=0)
    assert_allclose(fitted(bulk, reference, network), expected, atol=1e-5)
