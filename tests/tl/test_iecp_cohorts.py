"""Fits without a reference on cohorts that vary in more than composition: with markers, and blind."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy.special import expit, logit

import equimix as em
from equimix._utils.matrix import closure
from tests.methods.free.support import MORE_THAN_COMPOSITION, UNDECIDED, allowing, pairing, rmse
from tests.tables import as_bulk, read_case, table

PROFILES = table(6, n_genes=3000)
MEANS = np.array([0.5, 0.25, 0.15, 0.1])
MARKERS = {f"type{kind}": [f"gene{gene}" for gene in range(kind, 400, 20)] for kind in range(4)}
BOTH = pytest.mark.parametrize("n_factors", [0, 12], ids=["mixtures", "cohort"])


def cohort(n_factors=12, n_samples=30, truth=None, profiles=PROFILES):
    """Counts of the first four types, with hidden factors that move every gene."""
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(20 * MEANS, n_samples) if truth is None else truth
    factors = rng.normal(0, 0.1, (len(truth), n_factors)) @ rng.normal(size=(n_factors, 3000))
    rates = truth @ profiles.to_numpy()[:4] * np.exp(factors) * rng.lognormal(0, 0.15, factors.shape)
    return as_bulk(rng.poisson(5 * rates), profiles.columns), truth


def proportions(bulk, *args, **options):
    return em.tl.iecp(bulk, *args, **options, copy=True).obsm["iecp"]


def correlations(found, truth):
    return np.diag(np.corrcoef(np.asarray(found).T, truth.T)[: truth.shape[1], -truth.shape[1] :])


@pytest.mark.parametrize(("n_factors", "model", "most"), [(0, "simplex", 0.02), (12, "markers", 0.07)])
def test_markers_give_named_proportions_with_bounds_profiles_and_cegs(n_factors, model, most):
    bulk, truth = cohort(n_factors)
    em.tl.iecp(bulk, markers=dict(reversed(MARKERS.items())), interval=0.9)
    found, lower, upper = (bulk.obsm[f"iecp{end}"][list(MARKERS)].to_numpy() for end in ("", "_lower", "_upper"))
    assert list(bulk.obsm["iecp"]) == list(MARKERS)[::-1]
    assert bulk.uns["iecp"]["model"] == model
    assert np.sqrt(np.mean((found - truth) ** 2)) < most
    assert correlations(found, truth).min() > 0.9
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.85
    best = em.tl.markers(bulk, n_genes=10)
    assert [f"type{int(gene[4:]) % 20}" for gene in best["gene"]] == list(best["cell_type"])
    assert np.mean(np.flatnonzero(bulk.var["iecp_ceg"]) % 20 >= 4) > 0.95


@BOTH
def test_lists_may_be_short_overlap_and_hold_wrong_or_unmeasured_genes(n_factors):
    bulk, truth = cohort(n_factors)
    lists = {name: genes[:3] for name, genes in MARKERS.items()}
    lists["type1"] += ["gene0", "nonesuch"]
    lists["type2"] += ["GENE103"]
    em.tl.iecp(bulk, markers=lists)
    assert correlations(bulk.obsm["iecp"], truth).mean() > (0.7 if n_factors else 0.98)
    report = bulk.uns["iecp"]["markers"].set_index(["cell_type", "gene"])
    assert list(report.index[~report["measured"]]) == [("type1", "nonesuch")]
    assert not report.loc[[("type1", "gene0"), ("type2", "GENE103")], "held"].any()
    assert report.loc["type3", "held"].all()


@BOTH
@pytest.mark.parametrize("genes", [[f"gene{gene}" for gene in range(4, 200, 20)], ["ALB", "APOA1"]])
def test_an_absent_type_gets_zero_and_leaves_the_others_alone(n_factors, genes):
    bulk = cohort(n_factors)[0]
    with pytest.warns(em.EquimixWarning, match="proportion of 'absent' is zero"):
        found = proportions(bulk, markers={"absent": genes} | MARKERS, interval=0.9)
    assert (found["absent"] == 0).all()
    np.testing.assert_allclose(found[list(MARKERS)], proportions(bulk, markers=MARKERS), atol=1e-6)


@BOTH
@pytest.mark.parametrize("n_types", [5, "auto"])
@allowing(MORE_THAN_COMPOSITION, UNDECIDED)
def test_an_absent_known_profile_gets_zero(n_factors, n_types):
    profiles = PROFILES.copy()
    profiles.iloc[:4, 4::20] /= 50
    with pytest.warns(em.EquimixWarning, match="proportion of 'type4' is zero"):
        found = proportions(cohort(n_factors, profiles=profiles)[0], n_types, known_profiles=profiles.iloc[[4]])
    assert (found["type4"] == 0).all()
    assert found.shape[1] == 5 or (n_factors and n_types == "auto")


@pytest.mark.parametrize("name", ["newman_blood", "retina"])
@allowing(MORE_THAN_COMPOSITION)
@allowing("No `donor` column")
def test_a_known_profile_from_another_platform_is_not_taken_for_absent(shared, name):
    bulk, reference = read_case(shared, name)
    assert proportions(bulk, len(reference.cell_types), known_profiles=reference).mean().min() > 0.01


@BOTH
@pytest.mark.parametrize("known", ["markers", "known_profiles"])
@allowing(MORE_THAN_COMPOSITION)
def test_unnamed_components_find_the_other_types(n_factors, known):
    bulk, truth = cohort(n_factors)
    given = {name: MARKERS[name] for name in ("type0", "type2")} if known == "markers" else PROFILES.iloc[[0, 2]]
    found = proportions(bulk, 4, **{known: given})
    assert list(found) == ["type0", "type2", "component_1", "component_2"]
    assert list(pairing(truth, found.to_numpy())[[0, 2]]) == [0, 1]
    assert correlations(found.to_numpy()[:, pairing(truth, found.to_numpy())], truth).min() > 0.8


def test_markers_from_scanpy_and_from_tables():
    rng = np.random.default_rng(0)
    labels = np.repeat(list(MARKERS), 40)
    cells = as_bulk(np.log1p(rng.poisson(PROFILES.loc[labels] / 100)), PROFILES.columns)
    cells.obs["kind"] = pd.Categorical(labels)
    sc.tl.rank_genes_groups(cells, "kind")
    bulk, truth = cohort()
    stored = proportions(bulk, markers=cells.uns["rank_genes_groups"])
    assert correlations(stored, truth).min() > 0.9
    pd.testing.assert_frame_equal(proportions(bulk, markers=sc.get.rank_genes_groups_df(cells, None)), stored)
    pairs = pd.DataFrame([(gene, name) for name, genes in MARKERS.items() for gene in genes])
    pd.testing.assert_frame_equal(proportions(bulk, markers=pairs), proportions(bulk, markers=MARKERS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"markers": {"T": ["CD3E"], "B": ["CD19"]}}, "None of the 2 markers"),
        ({"markers": {"T": []}}, "no marker genes"),
        ({"markers": "liver"}, "no built-in marker list 'liver'"),
        ({"markers": {"T": ["gene0"]}}, "at least two types"),
        ({"markers": MARKERS, "n_types": 3}, "includes the 4 known"),
        ({"markers": MARKERS, "method": "toast"}, "Leave out `method`"),
        ({"markers": MARKERS, "modality": "methylation"}, "known_profiles"),
        ({"n_types": 4, "covariates": "gappy"}, "'gappy' has no value for '0'"),
        ({"n_types": 4, "covariates": ["name"]}, "many values"),
    ],
)
def test_refusals(options, message):
    bulk = cohort()[0]
    bulk.obs["gappy"], bulk.obs["name"] = [np.nan, *range(29)], bulk.obs_names
    with pytest.raises(em.InputError, match=message):
        em.tl.iecp(bulk, **options)


@allowing(MORE_THAN_COMPOSITION)
def test_the_blind_fit_finds_types_among_stronger_factors_and_says_how_far_to_trust_them():
    bulk, truth = cohort(n_samples=40)
    with pytest.warns(em.EquimixWarning, match="behave like markers"):
        found = proportions(bulk, 4).to_numpy()
    found = found[:, pairing(truth, found)]
    assert correlations(found, truth).min() > 0.85
    assert found.std(axis=0).mean() > 0.6 * truth.std(axis=0).mean()
    assert rmse(truth, found) < rmse(truth, np.full(truth.shape, 0.25))
    order = np.random.default_rng(0).permutation(40)
    np.testing.assert_allclose(proportions(bulk[order, ::-1].copy(), 4), proportions(bulk, 4).iloc[order], atol=0.01)


@pytest.mark.parametrize("means", [[24, 3, 3, 2], [40, 2, 2, 1]])
def test_a_dominant_type_keeps_its_proportion(means):
    bulk, truth = cohort(0, truth=np.random.default_rng(0).dirichlet(means, 30))
    assert proportions(bulk, 4).mean().max() == pytest.approx(truth[:, 0].mean(), abs=0.05)


def test_the_flagged_cegs_set_the_scale():
    bulk = cohort(0, profiles=PROFILES.mul(np.where(np.arange(3000) % 20 == 1, 8, 1)))[0]
    em.tl.iecp(bulk, 4)
    ceg = bulk.var["iecp_ceg"].to_numpy()
    totals = closure(bulk.X)[:, ceg].sum(axis=1)
    assert np.log(totals / bulk.obs["iecp_scale"]).std() < np.log(totals).std() / 3
    assert set(bulk.uns["iecp"]["history"]["n_ceg"]) == {ceg.sum()}


@BOTH
@pytest.mark.parametrize("extra", ["one replicate", "duplicates", "three lanes", "outlier"])
@allowing(MORE_THAN_COMPOSITION, "The samples .* are unlike all others")
def test_repeated_and_outlier_samples_do_not_change_the_others(n_factors, extra):
    bulk, rng = cohort(n_factors, 14)[0], np.random.default_rng(1)
    x = {
        "one replicate": np.vstack([bulk.X, rng.poisson(bulk.X[:1] / 2)]),
        "duplicates": np.vstack([bulk.X, bulk.X]),
        "three lanes": rng.poisson(np.tile(bulk.X, (3, 1))),
        "outlier": np.vstack([bulk.X, table(1, 3000, seed=5)]),
    }[extra]
    # With 14 samples, counting noise alone can change which genes are taken for markers.
    is_recounted = n_factors and extra in ("one replicate", "three lanes")
    result = em.tl.iecp(as_bulk(x, bulk.var_names), 4, copy=True)
    assert rmse(proportions(bulk, 4).to_numpy(), result.obsm["iecp"].to_numpy()[:14]) < (0.06 if is_recounted else 0.01)
    assert result.uns["iecp"]["sample_groups"].max() == 13
    assert (result.uns["iecp"]["sample_groups"][-1] < 0) == (extra == "outlier")


def test_pure_samples_are_no_outliers():
    bulk, truth = cohort(0, truth=np.vstack([np.eye(4), np.random.default_rng(0).dirichlet([5] * 4, 20)]))
    assert rmse(truth, proportions(bulk, 4, equilibrate=False).to_numpy()) < 0.02


@pytest.mark.parametrize("modality", ["expression", "methylation"])
@allowing(MORE_THAN_COMPOSITION)
def test_covariates_remove_a_batch_but_not_its_composition(modality):
    rng, second = np.random.default_rng(0), np.arange(40) >= 20
    truth = np.vstack([rng.dirichlet(concentration, 20) for concentration in ([9, 4, 4, 3], [4, 9, 4, 3])])
    changed = np.outer(second, rng.random(3000) < 0.15)  # one way only, as markers are
    if modality == "expression":
        x = cohort(0, truth=truth)[0].X * np.where(changed, 4, 1)
    else:
        betas = expit(logit(truth @ rng.beta(0.3, 0.3, (4, 3000))) + 3 * changed)
        x = np.clip(betas + rng.normal(0, 0.01, betas.shape), 0, 1)
    bulk = as_bulk(x, PROFILES.columns)
    bulk.obs["batch"] = np.where(second, "b", "a")
    plain, adjusted = (
        proportions(bulk, 4, modality=modality, covariates=names, method="simplex").to_numpy()
        for names in (None, ["batch"])
    )
    assert rmse(adjusted, proportions(bulk, 4, modality=modality, covariates="batch").to_numpy()) == 0
    assert rmse(truth, adjusted) < (min(0.035, rmse(truth, plain) / 2) if modality == "expression" else 0.015)
    np.testing.assert_array_equal(bulk.X, x)


@pytest.mark.parametrize("naming", ["symbols", "chromosome"])
def test_sex_is_no_cell_type(naming):
    bulk, truth = cohort(0, 16)
    male = np.arange(16) % 2
    names = ["Ddx3y", "Kdm5d", "Uty", "Eif2s3y", "RPS4Y1", "ZFY", "USP9Y", "Xist"]
    sexed = np.column_stack([male] * 7 + [1 - male]) * 5000.0
    both = ad.concat([bulk, as_bulk(sexed, names if naming == "symbols" else list("abcdefgh"))], axis=1)
    if naming == "chromosome":
        both.var["Chr"] = ["chr1"] * 3000 + ["chrY"] * 8
    assert rmse(proportions(bulk, 4).to_numpy(), proportions(both, 4).to_numpy()) < 0.005
    table = em.tl.choose_n_types(both)
    assert table.loc[table["chosen"], "n_types"].item() == 4


def test_markers_are_expressed_genes_and_weak_evidence_gives_no_name():
    bulk = cohort(0)[0]
    low = np.random.default_rng(0).poisson(0.3, (30, 3000))
    bulk = ad.concat([bulk, as_bulk(low, [f"low{gene}" for gene in range(3000)])], axis=1)
    em.tl.iecp(bulk, 4)
    assert em.tl.markers(bulk)["gene"].str.startswith("gene").all()
    with pytest.warns(em.EquimixWarning, match="No name fits"):
        em.tl.name_types(bulk, {"one": MARKERS["type0"][:15], "other": MARKERS["type0"][5:], "B": MARKERS["type1"]})
    assert [name for name in bulk.obsm["iecp"] if not name.startswith("component")] == ["B"]


@pytest.mark.parametrize("n_samples", [14, 20, 30])
@allowing(MORE_THAN_COMPOSITION)
def test_rounding_does_not_change_a_blind_fit(n_samples):
    bulk = cohort(n_samples=n_samples)[0]
    rounded = as_bulk(bulk.X * np.random.default_rng(0).normal(1, 1e-7, bulk.shape), bulk.var_names)
    assert rmse(proportions(bulk, 4).to_numpy(), proportions(rounded, 4).to_numpy()) < 0.001


@pytest.mark.parametrize(
    "markers", [None, {name: MARKERS[name] for name in ("type0", "type1")}], ids=["blind", "markers"]
)
def test_a_batch_of_abundant_transcripts_makes_no_difference_in_composition(markers):
    """Both batches hold the same mixtures. In one, a few genes take half of the reads, as in total-RNA libraries."""
    rng, second = np.random.default_rng(0), np.arange(18) >= 9
    first = np.tile([0.25, 0.5, 0.75], 6)
    profiles = PROFILES.to_numpy()[:2] * [[1], [2]] ** (rng.random(3000) < 0.8)
    x = np.column_stack([first, 1 - first]) @ closure(profiles) * rng.lognormal(0, 0.03, (18, 3000))
    x[second] *= rng.lognormal(0, 0.3, 3000)
    x[second, -5:] = 0.2
    bulk = as_bulk(1e6 * x, PROFILES.columns)
    bulk.obs["library"] = np.where(second, "total", "polyA")
    found = proportions(bulk, 2, markers=markers, covariates="library").iloc[:, 0]
    assert abs(found[second].mean() - found[~second].mean()) < 0.03
    assert abs(np.corrcoef(found, first)[0, 1]) > 0.98


@pytest.mark.parametrize("follows_composition", [False, True])
def test_a_covariate_without_an_effect_changes_little(follows_composition):
    bulk, truth = cohort()
    bulk.obs["group"] = pd.Categorical(truth[:, 0] > 0.5 if follows_composition else np.arange(30) % 2)
    plain, adjusted = (proportions(bulk, markers=MARKERS, covariates=names) for names in (None, "group"))
    assert correlations(adjusted, truth).mean() > correlations(plain, truth).mean() - 0.02


def test_a_rare_type_whose_low_markers_vary_together_is_measured():
    bulk, rng = cohort()[0], np.random.default_rng(1)
    amounts, genes = rng.lognormal(0, 1, 30), [f"rare{number}" for number in range(310)]
    low = rng.poisson(np.hstack([np.outer(amounts, np.full(10, 3)), np.full((30, 300), 4)]))
    bulk = ad.concat([bulk, as_bulk(low, genes)], axis=1)
    with pytest.warns(em.EquimixWarning, match="proportion of 'noise' is zero"):
        found = proportions(bulk, markers=MARKERS | {"rare": genes[:10], "noise": genes[10:20]})
    assert np.corrcoef(found["rare"], amounts)[0, 1] > 0.9
    assert 0 < found["rare"].mean() < 0.05


def test_lists_without_known_levels_need_a_few_samples_but_not_one_a_type():
    bulk = cohort()[0]
    with pytest.raises(em.InputError, match="need at least 4 samples, not 2"):
        em.tl.iecp(bulk[:2].copy(), markers=MARKERS)
    halves = {f"{name}{half}": genes[half::2] for name, genes in MARKERS.items() for half in (0, 1)}
    assert proportions(bulk[:6].copy(), markers=halves).shape == (6, 8)


@pytest.mark.extras
@pytest.mark.parametrize("options", [{"n_types": 4}, {"markers": MARKERS, "covariates": "batch", "mask_var": "kept"}])
def test_a_lazily_read_object_gives_the_same_result(tmp_path, options):
    pytest.importorskip("dask")
    pytest.importorskip("xarray")
    bulk = cohort(0)[0]
    bulk.obs["batch"], bulk.var["kept"] = pd.Categorical(["a", "b"] * 15), np.arange(3000) < 2900
    bulk.var["symbol"] = bulk.var_names.str.upper()
    bulk.write_h5ad(tmp_path / "bulk.h5ad")
    lazy = ad.experimental.read_lazy(tmp_path / "bulk.h5ad")
    em.tl.iecp(lazy, **options)
    np.testing.assert_allclose(lazy.obsm["iecp"], proportions(bulk, **options))
    pd.testing.assert_frame_equal(em.tl.choose_n_types(lazy), em.tl.choose_n_types(bulk))
