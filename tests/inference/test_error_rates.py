"""Both tests on studies with a complication, in which nothing or something known has changed."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix._utils.matrix import closure
from tests.tables import as_bulk, table

PROFILES, MEANS = table(5, n_genes=1500), np.array([0.4, 0.25, 0.2, 0.1, 0.05])
PLANTED = np.arange(3, 1500, 11)


def cohort(sizes, *, noise=(0.2, 0.2), depth=(1e6, 1e6), induced=1, other=None, subjects=None, seed=0):
    """With ``other``, the reference lacks type0, whose mean proportions these are, and only it is induced."""
    rng, case = np.random.default_rng(seed), np.repeat([0, 1], sizes)
    truth, changes = rng.dirichlet(30 * MEANS, len(case)), np.ones(PROFILES.shape)
    changes[slice(None) if other is None else 0, PLANTED] = induced
    if other is not None:
        unknown = rng.beta(10 * np.take(other, case), 10 - 10 * np.take(other, case))[:, None]
        truth = np.hstack([unknown, (1 - unknown) * closure(truth[:, 1:])])
    means = np.einsum("nk,nkg->ng", truth, closure(PROFILES.to_numpy()) * changes ** case[:, None, None])
    spread, errors = np.take(noise, case)[:, None], rng.normal(size=means.shape)
    if subjects is not None:  # how alike a subject's samples are differs by gene
        alike = rng.random(1500)
        errors = np.sqrt(alike) * errors[subjects] + np.sqrt(1 - alike) * rng.normal(size=means.shape)
    means *= np.exp(spread * errors - spread**2 / 2)
    bulk = as_bulk(rng.poisson(closure(means) * np.take(depth, case)[:, None]), PROFILES.columns)
    bulk.obs = bulk.obs.assign(group=np.where(case, "b", "a"), subject=bulk.obs_names if subjects is None else subjects)
    em.tl.deconvolve(bulk, PROFILES if other is None else PROFILES.iloc[1:], unit="rna")
    return bulk


def called(bulk, **options):
    found = em.tl.differential_expression(bulk, "group", **options)
    return set(found.query("qvalue < 0.05 or gene_qvalue < 0.05")["gene"])


@pytest.mark.parametrize(
    "study",
    [
        {"sizes": (40, 8), "noise": (0.2, 0.4)},
        {"sizes": (20, 20), "depth": (1e6, 2e4)},
        {"sizes": (40, 40), "noise": (0.05, 0.05)},
        {"sizes": (24, 24), "subjects": np.repeat(np.arange(16), [5, 1] * 8)},
        {"sizes": (12, 12), "subjects": np.r_[0:12, 6:18]},
    ],
    ids=["a small group that varies more", "shallow cases", "little noise", "visits", "half paired"],
)
def test_induced_genes_are_found_and_few_others(study):
    found, planted = called(cohort(**study, induced=3), subject="subject"), set(PROFILES.columns[PLANTED])
    assert len(found & planted) > 0.8 * len(planted)
    assert len(found - planted) < 0.1 * len(found)


@pytest.mark.parametrize("form", ["TPM", "PCR duplicates"])
def test_shallow_cases_are_not_called_when_a_molecule_is_not_one_read(form):
    bulk, rng = cohort((30, 30), depth=(1e6, 5e3), induced=4), np.random.default_rng(0)
    if form == "TPM":
        bulk.X = 1e6 * closure(bulk.X / rng.lognormal(0, 0.8, bulk.n_vars))
    else:
        bulk.X = bulk.X + rng.negative_binomial(np.maximum(bulk.X, 1), 1 / 8) * (bulk.X > 0)
    found, planted = called(bulk), set(PROFILES.columns[PLANTED])
    assert len(found & planted) > 0.6 * len(planted)
    assert len(found - planted) < 0.1 * len(found)


@pytest.mark.parametrize("is_programme", [True, False], ids=["a programme of few genes", "a batch of all genes"])
def test_a_hidden_factor_that_overlaps_between_groups_is_a_response_only_in_few_genes(is_programme):
    bulk, rng = cohort((30, 30)), np.random.default_rng(0)
    loadings = rng.normal(0, 0.2, bulk.n_vars) * (not is_programme)
    loadings[PLANTED] += rng.choice([-0.5, 0.5], len(PLANTED)) * is_programme
    activity = (bulk.obs["group"] == "b").to_numpy() + rng.normal(0, 0.7, bulk.n_obs)
    bulk.X = bulk.X * np.exp(np.outer(activity, loadings))
    found, planted = called(bulk), set(PROFILES.columns[PLANTED] if is_programme else ())
    assert len(found & planted) >= 0.9 * len(planted)
    assert len(found - planted) <= 2 + 0.1 * len(found)


def test_genes_that_no_sample_expresses_do_not_make_the_libraries_shallow():
    bulk = cohort((6, 6), depth=(3e5, 3e5), induced=2)
    padded = as_bulk(np.pad(bulk.X, [(0, 0), (0, 3000)]), [*bulk.var_names, *(f"silent{n}" for n in range(3000))])
    padded.obs = bulk.obs[["group"]]
    em.tl.deconvolve(padded, PROFILES, unit="rna")
    assert called(padded) == called(bulk) != set()


@pytest.mark.filterwarnings("ignore:The reference explains")
def test_a_change_in_the_unknown_content_is_put_there_although_purity_differs():
    bulk = cohort((30, 30), other=(0.3, 0.6), induced=3)
    found = em.tl.differential_expression(bulk, "group").query("verdict == 'changed'")
    is_right = found["gene"].isin(PROFILES.columns[PLANTED]) & (found["cell_type"] == "other")
    assert is_right.sum() > 0.6 * len(PLANTED)
    assert is_right.mean() > 0.88
    types = em.tl.differential_abundance(bulk, "group").set_index("cell_type")
    means = em.get.proportions(bulk, other=True).to_df().groupby(bulk.obs["group"]).mean()
    np.testing.assert_allclose(types["log2_fold_change"], np.log2(means.loc["b"] / means.loc["a"]), atol=0.03)
    assert types.loc["other", "lower"] > 0
    labels = em.pl.differential_abundance(bulk, "group").axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == list(types.index)


def test_a_gene_that_is_switched_on_is_called():
    bulk = cohort((5, 5))
    bulk.X[:5, :3] = 0
    assert set(PROFILES.columns[:3]) <= called(bulk)


def test_a_panel_of_changed_genes_keeps_the_sizes_of_the_fit():
    bulk, steady = cohort((20, 20), induced=3), PROFILES.columns[PLANTED[:40] + 1]
    panel = bulk[:, [*PROFILES.columns[PLANTED], *steady]].copy()
    found = called(panel)
    assert len(found & set(steady)) <= 0.1 * len(found)
    assert len(found) >= 0.95 * len(PLANTED)
    bulk.X = 1e6 * closure(bulk.X)
    panel.X = 1e6 * closure(panel.X)
    assert len(called(bulk) & set(steady)) <= 2
    with pytest.raises(em.InputError, match="removed after the fit and the samples were rescaled"):
        called(panel)


def calls_with_uneven_coverage(seed):
    rng, case = np.random.default_rng(seed), np.arange(40) % 2
    profiles = pd.DataFrame(rng.beta(0.5, 0.5, (5, 1000)), PROFILES.index).add_prefix("cg")
    betas = np.clip(rng.dirichlet(30 * MEANS, 40) @ profiles.to_numpy() + rng.normal(0, 0.02, (40, 1000)), 0, 1)
    reads = rng.poisson(np.where(case, 6, 40)[:, None] * rng.lognormal(0, 0.5, betas.shape))
    reads[1:12:2, :100] = 0
    bulk = as_bulk(rng.binomial(reads, betas) / reads.clip(1), profiles.columns)
    bulk.layers["reads"], bulk.obs["group"] = reads, case
    em.tl.deconvolve(bulk, profiles, modality="methylation", coverage="reads")
    return called(bulk)


def test_uneven_coverage_and_sites_without_reads():
    calls = [calls_with_uneven_coverage(seed) for seed in range(10)]
    assert sum(map(len, calls)) <= 5
    assert not set.union(*calls) & {f"cg{site}" for site in range(100)}


def abundance(proportions, by, subject=None):
    adata = ad.AnnData(obs=pd.DataFrame({"by": by, "subject": subject}).rename(str))
    own = pd.DataFrame(proportions, adata.obs_names).add_prefix("type")
    return em.tl.differential_abundance(adata, "by", key=own, subject=None if subject is None else "subject")


@pytest.mark.parametrize("design", ["a small group that varies more", "visits", "a skewed trait"])
def test_proportions_that_do_not_differ_are_seldom_called(design):
    rng, calls = np.random.default_rng(0), []
    subjects = np.repeat(np.arange(20), [6] * 8 + [1] * 12)
    for _ in range(100):
        if design == "visits":
            own = closure(rng.dirichlet(20 * MEANS, 20)[subjects] * rng.lognormal(0, 0.1, (60, 5)))
            found = abundance(own, rng.normal(50, 10, 20)[subjects] + rng.random(60), subjects)
        elif design == "a skewed trait":
            found = abundance(rng.dirichlet(20 * MEANS, 40), rng.lognormal(0, 1.2, 40))
        else:
            own = np.vstack([rng.dirichlet(100 * MEANS, 40), rng.dirichlet(20 * MEANS, 8)])
            found = abundance(own, np.repeat(["a", "b"], [40, 8]))
        calls.append((found["qvalue"] < 0.05).any())
    assert np.mean(calls) <= 0.1


def test_pairs_beside_single_samples_are_compared_as_pairs():
    rng, subjects, case = np.random.default_rng(0), np.r_[0:10, 0:20], np.r_[[0] * 10, [1] * 10, [0, 1] * 5]
    own = closure(rng.dirichlet(10 * MEANS, 20)[subjects] * rng.lognormal(np.outer(case, [0, 0.3, 0, 0, 0]), 0.05))
    assert abundance(own, case, subjects)["qvalue"][1] < 0.01
    assert abundance(own, case)["qvalue"][1] > 0.05


def test_the_interval_holds_a_large_fold_change():
    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 6, 500)
    rising = 0.005 * 2**dose * rng.lognormal(0, 0.1, 500)
    first = abundance(np.c_[rising, np.outer(1 - rising, [0.5, 0.5])], dose).iloc[0]
    assert 0.95 < first["lower"] < 1 < first["upper"] < 1.05
