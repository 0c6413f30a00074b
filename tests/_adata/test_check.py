import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from equimix import InputError
from equimix._adata.check import check_bulk, check_mask, check_n_types, looks_log_scaled


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    means = rng.dirichlet([3] * 3, 8) @ (rng.lognormal(3, 2, 1500) * rng.lognormal(0, 0.7, (3, 1500)))
    obs, var = (pd.DataFrame(index=[f"{kind}{i}" for i in range(n)]) for kind, n in (("s", 8), ("g", 1500)))
    return ad.AnnData(rng.poisson(means * rng.uniform(0.5, 2, (8, 1))).astype(float), obs=obs, var=var)


@pytest.mark.parametrize(
    "convert", [np.int32, np.uint64, np.float32, sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array]
)
@pytest.mark.parametrize("place", ["X", "layer", "view", "backed", "backed view"])
def test_every_container_reads_the_same(counts, convert, place, tmp_path):
    expected = counts.X.copy()
    counts.layers["counts"] = counts.X = convert(expected)
    if "backed" in place:
        counts.write_h5ad(tmp_path / "bulk.h5ad")
        counts = ad.read_h5ad(tmp_path / "bulk.h5ad", backed="r")
    if "view" in place:
        counts, expected = counts[2:6], expected[2:6]
    values = check_bulk(counts, layer="counts" if place == "layer" else None).read()
    assert values.dtype == np.float64
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize(("value", "words"), [(-1, "negative"), (np.nan, "NaN"), (np.inf, "infinite")])
def test_bad_values_are_named(counts, value, words):
    counts.X[3, 7] = value
    with pytest.raises(InputError, match=f"{words}.*'s3'.*'g7'"):
        check_bulk(counts)


def test_an_empty_sample_is_named(counts):
    counts.X[5] = 0
    with pytest.raises(InputError, match="empty.*'s5'"):
        check_bulk(counts)


@pytest.mark.parametrize(("scale", "base"), [("log1p", np.e), ("log2p1", 2), ("log10p1", 10)])
@pytest.mark.parametrize("n_samples", [1, 8])
def test_logarithms_are_refused_until_stated(counts, scale, base, n_samples):
    logged = counts[:n_samples].copy()
    logged.layers["counts"], logged.X = logged.X, np.log1p(logged.X) / np.log(base)
    with pytest.raises(InputError, match="log-scaled.*layer='counts'"):
        check_bulk(logged)
    np.testing.assert_allclose(check_bulk(logged, scale=scale).read(), logged.layers["counts"], atol=1e-8)
    np.testing.assert_array_equal(check_bulk(logged, scale="linear").read(), logged.X)


def test_small_linear_values_are_not_logarithms(counts):
    tpm = counts.X / counts.X.sum(axis=1, keepdims=True) * 1e6
    for values in (tpm / 1e6, tpm / 1e4, tpm[:, tpm.max(axis=0) < 20], tpm / tpm.max() * 15, counts.X.clip(0, 9)):
        assert not looks_log_scaled(values)


def test_real_data_and_their_logarithms(shared):
    for path in sorted(shared.glob("cases/*/*/bulk.h5ad")):
        values = check_bulk(ad.read_h5ad(path)).read(slice(0, 12))
        if values.max() > 1:
            assert looks_log_scaled(np.log2(values + 1)), path


def test_methylation_takes_gaps_but_not_percentages(counts):
    counts.X = np.random.default_rng(0).random(counts.shape)
    counts.X[0, 0] = np.nan
    assert np.isnan(check_bulk(counts, modality="methylation").read()).sum() == 1
    counts.X = counts.X * 100
    with pytest.raises(InputError, match="percentages, pass `scale='percent'`"):
        check_bulk(counts, modality="methylation")


def test_mistakes_in_the_call_name_their_fix(counts):
    counts.layers["counts"] = counts.X
    with pytest.raises(InputError, match="Did you mean 'counts'"):
        check_bulk(counts, layer="Count")
    with pytest.raises(InputError, match="anndata.AnnData"):
        check_bulk(counts.to_df())
    with pytest.raises(InputError, match="True or False"):
        check_mask(counts, np.arange(counts.n_vars))
    with pytest.raises(InputError, match="9 cell types cannot be found from 8 samples"):
        check_n_types(9, *counts.shape)
    counts.var_names = [f"ENSG{number:011}" for number in range(counts.n_vars)]
    with pytest.raises(InputError, match="transposed"):
        check_bulk(counts.T)
