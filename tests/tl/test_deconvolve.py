import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import equimix as em

SYMBOLS = np.array([f"GENE{number}" for number in range(300)])
IDS = np.array([f"ENSG{number:011}" for number in range(300)])
SIZES = {"T/NK": 1.0, "B": 2.0, "Mono": 4.0}


@pytest.fixture
def profiles():
    values = np.random.default_rng(0).lognormal(2, 1.5, (3, 300))
    return pd.DataFrame(1e4 * values / values.sum(axis=1, keepdims=True), index=list(SIZES), columns=SYMBOLS)


@pytest.fixture
def bulk(profiles):
    shares = pd.DataFrame(np.random.default_rng(1).dirichlet([2] * 3, 6), index=list("abcdef"), columns=list(SIZES))
    return ad.AnnData(100 * shares @ profiles, obsm={"truth": shares})


def assert_recovers(bulk, reference, method="nnls", **options):
    found = em.tl.deconvolve(bulk, reference, method=method, unit="rna", copy=True, **options)
    np.testing.assert_allclose(found.obsm["deconv"], bulk.obsm["truth"], atol=1e-6)
    return found


@pytest.mark.parametrize(
    "var",
    [
        pd.DataFrame(index=np.char.lower(SYMBOLS)),
        pd.DataFrame({"feature_name": pd.Categorical(SYMBOLS)}, index=IDS + ".7"),
        pd.DataFrame(index=IDS + ".1|" + SYMBOLS),
        pd.DataFrame(index=SYMBOLS + "|7157"),
        pd.DataFrame({"Symbol": SYMBOLS + " "}, index=np.arange(300).astype(str)),
    ],
)
def test_genes_match_under_any_naming(bulk, profiles, var):
    bulk.var = var
    assert_recovers(bulk, profiles.iloc[:, ::-1])


def test_ensembl_versions_are_ignored_and_other_dots_are_not(bulk, profiles):
    bulk.var_names = IDS + ".12"
    assert_recovers(bulk, profiles.set_axis(IDS + ".3", axis=1))
    bulk.var_names = SYMBOLS + ".1"
    with pytest.raises(em.InputError, match="None of the bulk's 300 genes"):
        assert_recovers(bulk, profiles.set_axis(SYMBOLS + ".2", axis=1))


@pytest.mark.parametrize("suffix", ["", "-1"])
@pytest.mark.filterwarnings("ignore:.*not unique")
def test_duplicates_are_summed(bulk, profiles, suffix):
    def split(table):
        part = table.iloc[:, :50] * 0.7
        return pd.concat([table.sub(part, fill_value=0)[table.columns], part.add_suffix(suffix)], axis=1)

    assert_recovers(ad.AnnData(split(bulk.to_df()), obsm=bulk.obsm), profiles)
    assert_recovers(bulk, split(profiles))


def test_missing_genes_are_not_padded(bulk, profiles):
    found = assert_recovers(bulk[:, :200], profiles.rename(columns={name: f"other {name}" for name in SYMBOLS[:120]}))
    assert found.varm["deconv"].iloc[:120].isna().all(axis=None)
    np.testing.assert_allclose(found.varm["deconv"].iloc[120:], profiles.iloc[:, 120:200].T)
    assert found.uns["deconv"]["n_genes"] == 80


def test_masked_genes_do_not_count(bulk, profiles):
    bulk.X = bulk.X * np.where(np.arange(300) < 10, 50, 1)
    bulk.var["good"] = np.arange(300) >= 10
    assert_recovers(bulk, profiles, mask_var="good")


def test_mismatches_stop_the_run_with_their_cause(bulk, profiles):
    informative = profiles.loc["B"] > 1.5 * profiles.drop("B").mean()
    mouse_ids = np.char.replace(IDS, "ENS", "ENSMUS")
    for adata, reference, cause in [
        (bulk.T, profiles, "bulk looks transposed"),
        (bulk, profiles.T, "transpose"),
        (bulk, profiles.rename(columns=str.capitalize), "different species"),
        (ad.AnnData(bulk.to_df().set_axis(IDS, axis=1)), profiles.set_axis(mouse_ids, axis=1), "different species"),
        (bulk, profiles.set_axis(IDS, axis=1), "Ensembl ids and the other has not"),
        (bulk[:, ~informative.to_numpy()], profiles, r"B \(0 of \d+\)"),
    ]:
        with pytest.raises(em.InputError, match=cause):
            em.tl.deconvolve(adata, reference, unit="rna")
        assert "deconv" not in adata.obsm


def test_units(bulk, profiles):
    em.tl.deconvolve(bulk, profiles, cell_size=SIZES, method="nnls")
    cells = bulk.obsm["truth"] / pd.Series(SIZES)
    np.testing.assert_allclose(bulk.obsm["deconv"], cells.div(cells.sum(axis=1), axis=0), atol=1e-6)
    assert bulk.uns["deconv"]["unit"] == "cells"
    with pytest.warns(em.EquimixWarning, match="proportion of RNA"):
        em.tl.deconvolve(bulk, profiles, method="nnls")
    np.testing.assert_allclose(bulk.obsm["deconv"], bulk.obsm["truth"], atol=1e-6)
    assert bulk.uns["deconv"]["unit"] == "rna"


@pytest.mark.parametrize("method", ["gls", "nnls", "music", "instaprism"])
def test_given_cell_sizes_hold_when_few_genes_are_shared(bulk, profiles, method):
    cells = bulk.obsm["truth"] / pd.Series(SIZES)
    favours_b = (profiles.loc["B"] / profiles.sum()).nlargest(220).index
    with warnings.catch_warnings(action="ignore"):
        found = em.tl.deconvolve(bulk[:, favours_b], profiles, cell_size=SIZES, method=method, copy=True)
    np.testing.assert_allclose(found.obsm["deconv"], cells.div(cells.sum(axis=1), axis=0), atol=0.02)


def test_a_users_function_is_read_by_its_labels(bulk, profiles):
    def by_scipy(samples, types):
        shares = [optimize.nnls(types.T, row)[0] for row in samples.to_numpy()]
        return pd.DataFrame(shares, index=samples.index, columns=types.index).iloc[::-1, ::-1]

    assert assert_recovers(bulk[:, :100], profiles, by_scipy).uns["deconv"]["params"]["method"] == "by_scipy"
    with pytest.raises(em.InputError, match="6 samples x 3 types"):
        assert_recovers(bulk, profiles, lambda samples, types: np.ones((3, 6)))


def test_resampled_intervals_grow_with_the_mismatch(bulk, profiles):
    def width(noise):
        blurred = profiles * np.random.default_rng(0).lognormal(0, noise, profiles.shape)
        found = em.tl.deconvolve(bulk, blurred, method="nnls", unit="rna", interval=0.9, copy=True).obsm
        truth, lower, upper = (found[name].to_numpy() for name in ("truth", "deconv_lower", "deconv_upper"))
        assert np.mean((lower <= truth) & (truth <= upper)) > 0.6
        return np.mean(upper - lower)

    assert width(0.3) > 3 * width(0.03)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "musik"}, "Did you mean 'music'"),
        ({"method": "prede"}, "tl.iecp"),
        ({"interval": 90}, "such as 0.9"),
        ({"unit": "cell"}, "Did you mean 'cells'"),
        ({"method": "music", "modality": "methylation"}, "does not model methylation"),
    ],
)
def test_mistaken_options(bulk, profiles, options, words):
    with pytest.raises(em.InputError, match=words):
        em.tl.deconvolve(bulk, profiles, **options)


def test_a_mask_that_leaves_no_shared_gene_is_named(bulk, profiles):
    with pytest.raises(em.InputError, match="Only 0 of the bulk's 300 genes"):
        em.tl.deconvolve(bulk, profiles.iloc[:, :200], mask_var=np.arange(300) >= 200)
