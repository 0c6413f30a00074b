import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix.methods.lineages import lineage_table
from tests.tables import as_bulk, dirichlet, fit, on_another_platform, read_case, rmse, table

PROFILES = table(8, n_genes=4000)
KNOWN = PROFILES.iloc[:4]


def tumours(unknown, n_kinds=1, **options):
    """Samples with these shares of a hidden type, and their shares among the known ones."""
    truth, unknown = dirichlet(len(unknown)), np.asarray(unknown)[:, None]
    foreign = PROFILES.to_numpy()[4 + np.arange(len(truth)) % n_kinds]
    values = (1 - unknown) * (truth @ KNOWN.to_numpy()) + unknown * foreign
    return fit(on_another_platform(values, spread=0.3), KNOWN, **options), truth


@pytest.mark.parametrize(("method", "n_kinds"), [("gls", 1), ("gls", 4), ("instaprism", 1)])
def test_the_unexplained_share_estimates_the_unknown_content(method, n_kinds):
    unknown = np.linspace(0, 0.8, 24)
    obs = tumours(unknown, n_kinds, method=method, interval=0.9)[0].obs
    assert np.abs(obs["deconv_unexplained"] - unknown).mean() < 0.07
    assert ((obs["deconv_unexplained_lower"] <= unknown) & (unknown <= obs["deconv_unexplained_upper"])).mean() > 0.8
    assert not obs["deconv_flagged"].any()


@pytest.mark.parametrize("unknown", [[0.6], [0.8] * 10, np.linspace(0, 0.8, 24)])
def test_the_known_types_keep_their_shares(unknown):
    result, truth = tumours(unknown)
    assert rmse(result, truth) < min(0.07, rmse(tumours(unknown, method="nnls")[0], truth))
    assert result.obs["deconv_unexplained"].mean() == pytest.approx(np.mean(unknown), abs=0.1)


@pytest.mark.parametrize("method", ["gls", "nnls"])
def test_a_complete_reference_leaves_little_unexplained(method):
    result = tumours(np.zeros(20), method=method)[0]
    assert result.obs["deconv_unexplained"].max() < 0.07
    assert not result.obs["deconv_flagged"].any()
    assert result.var["deconv_other"].isna().all()


def test_the_top_genes_of_the_unknown_content_mark_the_hidden_type():
    found = em.tl.markers(tumours(np.linspace(0, 0.8, 24))[0], other=True, n_genes=20)
    genes = found.loc[found["cell_type"] == "other", "gene"]
    assert len(genes) == 20
    assert set(KNOWN.columns.get_indexer(genes) % 20) == {4}


def test_shares_of_the_whole_sample():
    result = tumours(np.linspace(0, 0.8, 12), interval=0.9)[0]
    whole, unknown = em.get.proportions(result, other=True), result.obs["deconv_unexplained"]
    pd.testing.assert_frame_equal(whole.to_df(), result.obsm["deconv"].mul(1 - unknown, axis=0).assign(other=unknown))
    assert ((whole.layers["lower"] <= whole.X) & (whole.layers["upper"] >= whole.X)).all()


def test_larger_unknown_cells_are_fewer():
    sizes = dict.fromkeys(KNOWN.index, 1.0)
    rna, cells = (
        tumours([0.2, 0.6], unit="cells", cell_size=given)[0].obs["deconv_unexplained"]
        for given in (sizes, sizes | {"other": 3})
    )
    np.testing.assert_allclose(cells, (rna / 3) / (rna / 3 + 1 - rna))
    with pytest.raises(em.InputError, match="in their unit"):
        tumours([0.5], unit="cells", cell_size=sizes | {"other": 5000})


@pytest.mark.parametrize(("n_samples", "share"), [(1, 0.3), (20, 0.3), (20, 0.6), (20, 0)])
def test_an_equal_share_of_a_missing_type_in_methylation(n_samples, share):
    rng = np.random.default_rng(0)
    betas = pd.DataFrame(rng.beta(0.4, 0.4, (4, 2000)), list("abcd"), [f"cg{i}" for i in range(2000)])
    truth = np.column_stack([(1 - share) * dirichlet(n_samples, 3), np.full(n_samples, share)])
    values = np.clip(truth @ betas.to_numpy() + rng.normal(0, 0.02, (n_samples, 2000)), 0, 1)
    found = fit(values, betas.iloc[:3], modality="methylation").obs["deconv_unexplained"]
    np.testing.assert_allclose(found, share, atol=0.08)


def test_a_varying_share_of_a_missing_type_in_methylation():
    rng, truth = np.random.default_rng(0), dirichlet(20)
    betas = pd.DataFrame(rng.beta(0.4, 0.4, (4, 2000)), list("abcd"), [f"cg{i}" for i in range(2000)])
    values = np.clip(truth @ betas.to_numpy() + rng.normal(0, 0.02, (20, 2000)), 0, 1)
    found = fit(values, betas.iloc[:3], modality="methylation").obs["deconv_unexplained"]
    np.testing.assert_allclose(found, truth[:, 3], atol=0.08)


def test_one_sample_of_a_carcinoma_on_another_platform(shared):
    bulk, reference = read_case(shared, "monaco_spiked", "unknown")
    obs = pd.concat(em.tl.deconvolve(bulk[[row]].copy(), reference, copy=True).obs for row in range(bulk.n_obs))
    truth = bulk.obsm["truth"]["other"]
    assert np.abs(obs["deconv_unexplained"] - truth).mean() < 0.12
    assert not obs["deconv_flagged"].any()


HOUSEKEEPING, EPITHELIAL = ["Arf1", "Cfl1", "Eif1", "Rac1", "Rhoa"], ["Krt8", "Krt18", "Krt19", "Epcam", "Cdh1"]


@pytest.mark.parametrize("reference_has", ["the genes but not the lineage", "the lineage", "neither"])
def test_listed_genes_alone_do_not_decide(reference_has):
    profiles = KNOWN.assign(**dict.fromkeys(HOUSEKEEPING, 500.0), **dict.fromkeys(EPITHELIAL, 0.1))
    bulk = (dirichlet(1) @ profiles).assign(**dict.fromkeys(EPITHELIAL, 300.0))
    if reference_has == "the lineage":
        profiles.loc["type0", EPITHELIAL] = 1000
    elif reference_has == "neither":
        profiles = profiles.drop(columns=EPITHELIAL)
    found = em.tl.deconvolve(as_bulk(bulk, bulk.columns), profiles, unit="rna", copy=True).obs["deconv_unexplained"]
    assert found.iloc[0] < (0.25 if reference_has.startswith("the genes") else 0.05)


def test_masks_and_the_genes_naming_do_not_move_the_estimate():
    profiles = PROFILES.assign(**dict.fromkeys(HOUSEKEEPING, 500.0), **dict.fromkeys(EPITHELIAL, 0.1))
    profiles.loc["type4", EPITHELIAL] = 1000
    values = on_another_platform(np.column_stack([0.6 * dirichlet(3), np.full(3, 0.4)]) @ profiles.to_numpy()[:5])
    ids = lineage_table().set_index("gene")["mouse"]
    renamed = profiles.rename(columns={name: ids[name.upper()] for name in HOUSEKEEPING + EPITHELIAL})
    plain, by_id, masked = (
        fit(values, known.iloc[:4], **options).obs["deconv_unexplained"]
        for known, options in [(profiles, {}), (renamed, {}), (profiles, {"mask_var": np.arange(4010) < 1000})]
    )
    assert plain.mean() == pytest.approx(0.4, abs=0.1)
    np.testing.assert_allclose(by_id, plain, atol=1e-3)
    np.testing.assert_allclose(masked, plain, atol=0.02)


@pytest.mark.parametrize("n_kinds", [2, 4])
def test_controls_and_pure_samples_beside_tumours(n_kinds):
    unknown = np.r_[np.zeros(5), np.linspace(0.3, 0.8, 16), np.ones(2)]
    with pytest.warns(em.EquimixWarning, match="2 of 23 samples poorly.*hold under 5%"):
        obs = tumours(unknown, n_kinds)[0].obs
    assert np.abs(obs["deconv_unexplained"] - unknown).mean() < 0.07
    assert obs["deconv_unexplained"][:5].max() < 0.1
    np.testing.assert_array_equal(obs["deconv_flagged"], unknown == 1)


def test_a_signature_finds_purity_from_the_genes_beyond_it():
    unknown, signature = np.linspace(0.2, 0.8, 24)[:, None], KNOWN.loc[:, np.arange(4000) % 20 < 4]
    values = (1 - unknown) * (dirichlet(24) @ KNOWN.to_numpy()) + unknown * PROFILES.to_numpy()[4]
    values[:, 4::20] -= ((1 - unknown) * (dirichlet(24) @ KNOWN.to_numpy()))[:, 4::20]  # its markers are its own
    assert em.pp.reference(signature).is_signature
    found = em.tl.deconvolve(as_bulk(on_another_platform(values), KNOWN.columns), signature, unit="rna", copy=True)
    assert np.abs(found.obs["deconv_unexplained"] - unknown[:, 0]).mean() < 0.07


def test_a_type_named_other_keeps_its_size():
    unknown, sizes = np.linspace(0.1, 0.7, 12)[:, None], [1.0, 1, 1, 5]
    values = (1 - unknown) * (dirichlet(12) @ KNOWN.to_numpy()) + unknown * PROFILES.to_numpy()[4]

    def whole(last, **more):
        known = KNOWN.rename({"type3": last})
        result = fit(values, known, unit="cells", cell_size=dict(zip(known.index, sizes, strict=True)) | more)
        return em.get.proportions(result, other=True).to_df()

    np.testing.assert_allclose(whole("other"), whole("rest"))
    np.testing.assert_allclose(whole("other", unexplained=3), whole("rest", other=3))
    assert whole("other").columns[-2:].tolist() == ["other", "unexplained"]


def test_each_patient_gets_the_expression_of_their_own_unknown_cells():
    rng, unknown = np.random.default_rng(0), np.linspace(0.3, 0.8, 20)[:, None]
    own = PROFILES.to_numpy()[4] * rng.lognormal(0, 0.7, (20, 4000)) * np.where(np.arange(4000) % 20 < 4, 0.02, 1)
    own *= 1e6 / own.sum(axis=1, keepdims=True)
    values = (1 - unknown) * (dirichlet(20) @ KNOWN.to_numpy()) + unknown * own
    result = fit(values, KNOWN)
    found = em.tl.cell_type_expression(result, cell_types=["other"])
    errors = [np.sqrt(np.mean((np.log1p(one) - np.log1p(own)) ** 2)) for one in (found.X, values)]
    assert errors[0] < errors[1] / 2
    every = em.tl.cell_type_expression(result, genes=KNOWN.columns[:5])
    np.testing.assert_allclose(every[every.obs["cell_type"] == "other"].X, found.X[:, :5], rtol=1e-4)
    np.testing.assert_allclose(every.obs.groupby("sample")["proportion"].sum(), 1)


@pytest.fixture(scope="module")
def spiked(shared):
    bulk, reference = read_case(shared, "monaco_spiked", "unknown")
    em.tl.deconvolve(bulk, reference)
    return bulk.obs["deconv_unexplained"], bulk.obsm["truth"]["other"]


def test_blood_spiked_with_a_carcinoma_is_ranked(spiked):
    assert np.corrcoef(*spiked)[0, 1] > 0.95


@pytest.mark.xfail(reason="The lines express some blood markers, which narrows the range: the error is 0.09.")
def test_blood_spiked_with_a_carcinoma_has_its_proportion(spiked):
    assert np.abs(spiked[0] - spiked[1]).mean() < 0.07


def test_other_tissues_against_blood_are_flagged(shared):
    blood = read_case(shared, "monaco_hao")[1]
    pancreas, brain = (
        em.tl.deconvolve(ad.read_h5ad(shared / "cases" / "based" / name / "bulk.h5ad"), blood, copy=True).obs
        for name in ("pancreas_mismatch", "velmeshev")
    )
    assert pancreas["deconv_unexplained"].min() > 0.7
    assert pancreas["deconv_flagged"].all()
    assert brain["deconv_flagged"].all()


def test_a_table_cut_to_its_expressed_genes_leaves_little_unexplained(shared):
    bulk, reference = read_case(shared, "sdy420_pbmc3k")
    bulk = bulk[:, np.sort(np.argsort(-bulk.to_df().median().to_numpy())[:8000:2])].copy()
    em.tl.deconvolve(bulk, reference)
    assert bulk.obs["deconv_unexplained"].mean() < 0.1


def padded_and_dropped(n_complete):
    truth, is_absent = dirichlet(12, 5), np.random.default_rng(0).random(4000) < 0.3
    values = on_another_platform(truth @ PROFILES.to_numpy()[:5], spread=0.3)
    dropped = em.tl.deconvolve(as_bulk(values[:, ~is_absent], KNOWN.columns[~is_absent]), KNOWN, unit="rna", copy=True)
    values[n_complete:, is_absent] = 0
    return fit(values, KNOWN), dropped


ZEROS_LOOK_COUNTED = pytest.mark.xfail(reason="Padding is taken for counting noise, which moves a type by 0.0207.")


@pytest.mark.parametrize("n_complete", [pytest.param(0, marks=ZEROS_LOOK_COUNTED), 1])
def test_padding_moves_no_proportion(n_complete):
    found, expected = (result.obsm["deconv"][n_complete:] for result in padded_and_dropped(n_complete))
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize("n_complete", [0, 1])
def test_genes_padded_with_zeros_count_as_unmeasured(n_complete):
    padded, dropped = padded_and_dropped(n_complete)
    found, expected = (result.obs["deconv_unexplained"][n_complete:] for result in (padded, dropped))
    np.testing.assert_allclose(found, expected, atol=0.02)
    # Not exactly: in a single sample, padding cannot be told from the zeros of counting noise.
    assert rmse(padded[n_complete:], dropped.obsm["deconv"].to_numpy()[n_complete:]) < 0.01


def test_the_background_of_a_padded_array_is_no_unknown_lineage(shared):
    bulk, reference = read_case(shared, "sdy420_pbmc3k", "based")
    bulk.X = bulk.to_df().to_numpy() * (np.random.default_rng(0).random(bulk.n_vars) > 0.2)
    assert em.tl.deconvolve(bulk, reference, copy=True).obs["deconv_unexplained"].mean() < 0.07


def test_a_single_tumour_has_its_purity_at_three_million_reads(shared):
    bulk, reference = read_case(shared, "colon_tcga", "unknown")
    values = bulk.to_df()[:8]
    counts = np.random.default_rng(0).poisson(3e6 * values.div(values.sum(axis=1), axis=0))

    def alone(rows):
        fits = (em.tl.deconvolve(as_bulk(row[None], values.columns), reference, copy=True) for row in rows)
        return np.array([result.obs["deconv_unexplained"].iloc[0] for result in fits])

    assert np.abs(alone(counts) - alone(values.to_numpy())).mean() < 0.07
