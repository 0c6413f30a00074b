"""Methylation with a reference: its scales, names, gaps, coverage and replicates."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import equimix as em
from tests.tables import as_bulk, dirichlet, rmse

PROBES = [f"cg{number:08}" for number in range(400)]
BETAS = pd.DataFrame(np.random.default_rng(0).beta(0.4, 0.4, (4, 400)), list("abcd"), PROBES).clip(0.02, 0.98)
TRUTH = dirichlet(30)
VALUES = np.clip(TRUTH @ BETAS.to_numpy() + np.random.default_rng(1).normal(0, 0.02, (30, 400)), 0.001, 0.999)


def fit(values=VALUES, probes=PROBES, reference=BETAS, **options):
    return em.tl.deconvolve(as_bulk(values, probes), reference, copy=True, **options)


@pytest.mark.parametrize("probes", [PROBES, [f"chr1:{10_000 + 7 * site}" for site in range(400)]])
def test_probes_and_sites_are_recognised(probes):
    result = fit(probes=probes, reference=BETAS.set_axis(probes, axis=1))
    em.tl.iecp(result, 4)
    assert {result.uns[key]["params"]["modality"] for key in ("deconv", "iecp")} == {"methylation"}
    assert rmse(result, TRUTH) < 0.005


@pytest.mark.parametrize(
    ("scale", "name", "convert"),
    [("percent", "percentages", lambda b: 100 * b), ("mvalue", "M-values", lambda b: np.log2(b / (1 - b)))],
)
def test_other_scales_are_named_and_converted(scale, name, convert):
    with pytest.raises(em.InputError, match=f"{name}, pass `scale='{scale}'`"):
        fit(convert(VALUES))
    converted = fit(convert(VALUES), reference=em.pp.reference(convert(BETAS), scale=scale), scale=scale)
    np.testing.assert_allclose(converted.obsm["deconv"], fit().obsm["deconv"], atol=1e-5)


def test_epic_v2_replicates_are_averaged_and_the_reference_may_have_gaps():
    offset = np.minimum(VALUES, 1 - VALUES)[:, :100]
    values = np.hstack([VALUES[:, :100] - offset, VALUES[:, 100:], VALUES[:, :100] + offset, np.full((30, 1), np.nan)])
    probes = [*(f"{probe}_TC21" for probe in PROBES), *(f"{probe}_TC22" for probe in PROBES[:100]), f"{PROBES[0]}_BO11"]
    np.testing.assert_allclose(fit(values, probes).obsm["deconv"], fit().obsm["deconv"], atol=1e-5)
    for missing, most in ((0.02, 0.005), (0.25, 0.06)):
        assert rmse(fit(reference=BETAS.mask(np.random.default_rng(0).random(BETAS.shape) < missing)), TRUTH) < most


@pytest.mark.parametrize("shape", [(400,), (30, 400)], ids=["in all samples", "at random"])
def test_discordant_probes_neither_mislead_nor_flag(shape):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(shape) < 0.05, rng.random(shape), VALUES)
    result = fit(values)
    assert rmse(result, TRUTH) < min(rmse(fit(values, method=name), TRUTH) for name in ("nnls", "rpc"))
    assert not result.obs["deconv_flagged"].any()


def test_coverage_weighs_the_sites():
    rng = np.random.default_rng(0)
    reads = rng.negative_binomial(1, 0.08, VALUES.shape)
    bulk = as_bulk(rng.binomial(reads, VALUES) / np.maximum(reads, 1), PROBES)
    bulk.layers["reads"] = reads
    em.tl.deconvolve(bulk, BETAS, coverage="reads", interval=0.9)
    assert rmse(bulk, TRUTH) < 0.8 * rmse(fit(np.where(reads > 0, bulk.X, np.nan)), TRUTH)
    assert not bulk.obs["deconv_flagged"].any()
    assert 0.8 < ((bulk.obsm["deconv_lower"] <= TRUTH) & (bulk.obsm["deconv_upper"] >= TRUTH)).mean(axis=None) < 0.99


def test_few_probes_are_reported_and_do_not_look_perfect():
    values = VALUES.copy()
    values[0, 3:] = np.nan
    result = fit(values, interval=0.9)
    assert list(np.flatnonzero(result.obs["deconv_flagged"])) == [0]
    assert result.obs["deconv_fit"].iloc[0] < 0.5
    assert (result.obsm["deconv_upper"] - result.obsm["deconv_lower"]).iloc[0].mean() > 0.15
    with pytest.warns(em.EquimixWarning, match="Only 30 of the reference's 400"):
        fit(VALUES[:, :30], PROBES[:30])


def test_rpc_agrees_with_statsmodels():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((5, 400)) < 0.1, rng.random((5, 400)), VALUES[:5])
    values[0, :50] = np.nan
    design = sm.add_constant(BETAS.T.to_numpy())
    expected = np.array(
        [
            sm.RLM(row, design, M=sm.robust.norms.HuberT(1.345), missing="drop").fit(maxiter=50).params[1:]
            for row in values
        ]
    ).clip(0)
    np.testing.assert_allclose(
        fit(values, method="rpc").obsm["deconv"], expected / expected.sum(axis=1, keepdims=True), atol=1e-5
    )


def test_replicates_choose_the_probes_and_weigh_them():
    rng, n_probes = np.random.default_rng(0), 30_000
    means, noise = np.tile(rng.choice([0.1, 0.9], n_probes), (4, 1)), np.full(n_probes, 0.02)
    means[:, :400], means[:, 400:1000], noise[400:1000] = BETAS, 0.5, 0.25
    probes = pd.DataFrame(index=[f"cg{number:08}" for number in range(n_probes)])
    labels = pd.DataFrame({"cell_type": np.repeat(list("abcd"), 5)}, index=list(map(str, range(20))))
    sorted_cells = ad.AnnData(
        np.clip(np.repeat(means, 5, axis=0) + rng.normal(0, noise, (20, n_probes)), 0, 1), labels, probes
    )
    reference = em.pp.reference(sorted_cells)
    assert len(reference.var) < 2200
    assert reference.var.index.isin(PROBES).sum() > 300
    values = np.clip(TRUTH @ means + rng.normal(0, noise, (30, n_probes)), 0, 1)
    found = rmse(fit(values, probes.index, reference), TRUTH)
    assert found < 0.01
    assert found < rmse(fit(values, probes.index, reference.profiles), TRUTH)


def test_real_samples(shared):
    bulk, pure = (
        ad.read_h5ad(shared / "data" / f"meth_{name}.h5ad") for name in ("bulk_liu_wholeblood", "pure_epidish_blood7")
    )
    em.tl.deconvolve(bulk, pure)
    assert 0.55 < bulk.obsm["deconv"].filter(like="Neu").mean().item() < 0.72
    assert bulk.obs["deconv_flagged"].mean() < 0.05
    assert bulk.obs["deconv_unexplained"].mean() < 0.07
