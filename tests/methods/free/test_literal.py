"""The published reference-free methods against literal, slow transcriptions of their equations."""

from functools import partial
from itertools import combinations, product

import anndata as ad
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.optimize import linprog, lsq_linear, nnls
from scipy.spatial.distance import pdist

import equimix as em
from equimix.methods import FreeProblem
from tests.methods.free.support import pairing, simulate

assert_close = partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-7)
K = 3


@pytest.fixture(scope="module")
def x():
    values = simulate(K, n_samples=10, n_genes=120, noise=0.05)[0]
    return values / values.max()


def on_simplex(design, target):
    """The best of the least-squares solutions with a sum of 1 on each support."""
    candidates = []
    for support in map(np.flatnonzero, list(product([0, 1], repeat=design.shape[1]))[1:]):
        ones, part, found = np.ones((1, len(support))), design[:, support], np.zeros(design.shape[1])
        system = np.block([[part.T @ part, ones.T], [ones, 0]])
        found[support] = np.linalg.solve(system, np.append(part.T @ target, 1))[:-1]
        candidates += [found] * bool((found >= 0).all())
    return min(candidates, key=lambda found: np.sum((design @ found - target) ** 2))


def capped(design, target):
    found = nnls(design, target)[0]
    return found if found.sum() <= 1 else on_simplex(design, target)


def cluster_start(x, n_types, distances, method):
    labels = cut_tree(linkage(distances, method), n_types).ravel()
    return np.transpose([x[labels == label].mean(axis=0) for label in dict.fromkeys(labels)])


def cell_mix(x, profiles, n_iter=10):
    for _ in range(n_iter):
        proportions = np.array([capped(profiles, sample) for sample in x])
        profiles = np.array([lsq_linear(proportions, gene, (0, 1), "bvls").x for gene in x.T])
    return proportions, profiles


def test_reffreeewas(x):
    proportions, profiles = cell_mix(x, cluster_start(x, K, np.sqrt(pdist(x)), "ward"))
    fit = em.methods.RefFreeEWAS(bounded=True).fit(FreeProblem(x, K))
    assert_close(fit.proportions, proportions)
    assert_close(fit.profiles, profiles)


@pytest.mark.filterwarnings("ignore:PREDE had not converged after 8 iterations")
@pytest.mark.parametrize("n_known", [0, 1])
def test_prede(x, n_known):
    known = x[:n_known].T
    unknown = cluster_start(x, K - n_known, pdist(x), "ward")
    for _ in range(8):
        proportions = np.array([on_simplex(np.hstack([known, unknown]), sample) for sample in x])
        left = x - proportions[:, :n_known] @ known.T
        unknown = np.array([nnls(proportions[:, n_known:], gene)[0] for gene in left.T])
    fit = em.methods.Prede(max_iter=8).fit(FreeProblem(x, K, known_profiles=known if n_known else None))
    assert_close(fit.proportions, proportions)
    assert_close(fit.profiles, np.hstack([known, unknown]))


def test_toast(x):
    genes, fits, errors = np.argsort(-np.log1p(x).var(axis=0))[:30], [], []
    for _ in range(3):
        proportions = cell_mix(x[:, genes], cluster_start(x[:, genes], K, pdist(x[:, genes]), "complete"))[0]
        models = [sm.OLS(gene, proportions).fit() for gene in x.T]
        statistics = np.array([model.t_test((K * np.eye(K) - 1) / (K - 1)).tvalue for model in models])
        genes = np.unique(np.argsort(-np.abs(statistics), axis=0)[: int(30 / K * 1.2)])
        fits.append(proportions)
        errors.append(np.sqrt(np.mean([model.resid**2 for model in models])))
    fit = em.methods.Toast(n_markers=30, max_iter=2, clip_negative=False, bounded=True).fit(FreeProblem(x, K))
    assert_close(fit.details["rmse_by_iteration"], errors)
    assert_close(fit.proportions, fits[np.argmin(errors)])


@pytest.mark.filterwarnings("ignore:The CEGs had not converged after 4 rounds")
def test_the_published_loop():
    x, _, profiles = simulate(K, n_samples=10, n_genes=120, noise=0.05)
    x *= np.random.default_rng(0).uniform(0.5, 2, (10, 1))

    def back_end(values, _):
        amounts = np.array([nnls(profiles.T, sample)[0] for sample in values]) + 20 * values.mean()
        return amounts / amounts.sum(axis=1, keepdims=True)

    factors, is_ceg, rounds = np.ones(10), None, []
    for _ in range(5):
        scaled = x / factors[:, None] / (x / factors[:, None]).max()
        proportions = back_end(scaled, K)
        levels = np.array([nnls(proportions, gene)[0] for gene in scaled.T])
        anchors, is_ceg = is_ceg, levels.sum(axis=1) / np.sqrt(K * (levels**2).sum(axis=1)) > 0.9
        rounds.append((proportions, factors, is_ceg.sum(), anchors))
        factors = x[:, is_ceg].sum(axis=1) / x[:, is_ceg].sum(axis=1).mean()
    proportions, factors, _, anchors = max(rounds[1:], key=lambda found: found[2])

    bulk, settings = ad.AnnData(x), {"normalize": None, "threshold": 0.9, "burn_in": 0, "max_rounds": 4}
    em.tl.iecp(bulk, K, method=back_end, equilibrate="published", **settings)
    found = bulk.obsm["iecp"].to_numpy()
    assert_close(found[:, pairing(proportions, found)], proportions)
    assert_close(bulk.obs["iecp_scale"], factors)
    np.testing.assert_array_equal(bulk.var["iecp_ceg"], anchors)


def is_vertex(centres, number):
    constraints = np.vstack([centres.T, np.ones(len(centres))])
    return linprog(np.eye(len(centres))[number], A_eq=constraints, b_eq=constraints[:, number]).fun > 0.5


def test_cam3():
    """With so few centres every set of corners can be tried, and the floating search must find the best."""
    x = simulate(K, n_samples=10, n_genes=400, noise=0.05)[0]
    norms = np.linalg.norm(x, axis=0)
    kept = x[:, (norms >= np.quantile(norms, 0.3)) & (norms <= np.quantile(norms, 0.99))]
    centred = kept - kept.mean(axis=1, keepdims=True)
    axes = np.vstack([np.full(10, 10**-0.5), np.linalg.svd(centred - centred.mean(axis=0))[0].T[:3]])
    reduced = (axes @ kept).T
    directions = reduced / np.linalg.norm(reduced, axis=1, keepdims=True)
    near = directions @ directions.T >= 0.99
    dense = near.sum(axis=1) >= 3
    near, reduced, kept = near[dense][:, dense], reduced[dense], kept[:, dense]
    free, centres = np.ones(len(near), bool), []
    while (counts := (near & free).sum(axis=1) * free).max() >= 3:
        members = near[counts.argmax()] & free
        centres.append((reduced[members] / reduced[members, :1]).mean(axis=0))
        free &= ~members
    vertices = [centre for number, centre in enumerate(centres) if is_vertex(np.array(centres), number)]
    assert len(vertices) > K
    corners = min(
        combinations(vertices, K), key=lambda some: sum(nnls(np.transpose(some), gene)[1] ** 2 for gene in reduced)
    )
    patterns = np.linalg.pinv(axes) @ np.transpose(corners)
    amounts = np.maximum(patterns * nnls(patterns, np.ones(10))[0], 0)
    error, n = sum(nnls(amounts, gene)[1] ** 2 for gene in kept.T) / kept.size, kept.shape[1]

    fit = em.methods.Cam3(n_dimensions=4, min_size=3, fast=False).fit(FreeProblem(x, K))
    proportions = amounts / amounts.sum(axis=1, keepdims=True)
    assert_close(fit.proportions[:, pairing(proportions, fit.proportions)], proportions)
    assert_close(fit.details["mdl"], (10 * n * np.log(error) + (K - 1) * 10 * np.log(n) + K * n * np.log(10)) / 2)


def test_cdseq():
    """Against the posterior mean from the paper's collapsed Gibbs sampler, read by read."""
    rng, alpha, beta = np.random.default_rng(0), 5, 0.5
    profiles = np.array([[5, 3, 2, 0, 0, 0], [0, 0, 0, 2, 3, 5]]) / 10
    counts = np.round(60 * np.array([[1, 0], [0.9, 0.1], [0.6, 0.4], [0.1, 0.9], [0, 1]]) @ profiles).astype(int)
    samples, genes = (np.repeat(axis.ravel(), counts.ravel()) for axis in np.indices(counts.shape))
    types, by_gene, by_sample, draws = rng.integers(2, size=len(genes)), np.zeros((6, 2)), np.zeros((5, 2)), []
    np.add.at(by_gene, (genes, types), 1)
    np.add.at(by_sample, (samples, types), 1)
    for _ in range(150):
        for read, (sample, gene) in enumerate(zip(samples, genes, strict=True)):
            by_gene[gene, types[read]] -= 1
            by_sample[sample, types[read]] -= 1
            weights = (by_gene[gene] + beta) * (by_sample[sample] + alpha) / (by_gene.sum(axis=0) + 6 * beta)
            types[read] = rng.random() * weights.sum() > weights[0]
            by_gene[gene, types[read]] += 1
            by_sample[sample, types[read]] += 1
        draws.append((by_sample + alpha) / (60 + 2 * alpha))
    expected = np.mean(draws[30:], axis=0)
    found = em.methods.CDSeq(alpha=alpha, beta=beta).fit(FreeProblem(counts.astype(float), 2)).proportions
    np.testing.assert_allclose(found[:, pairing(expected, found)], expected, atol=0.015)
