"""What release 0.1.0 stored opens whole. It wrote the files in `format-1` and their values; never write them again."""

import gzip
import json
import shutil
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix._adata.store import read_result

FOLDER = Path(__file__).parent / "format-1"
VALUES = json.loads(gzip.decompress((FOLDER / "values.json.gz").read_bytes()))


def assert_holds(found, expected):
    if isinstance(expected, dict):
        found = {str(name): value for name, value in found.items()}
        assert set(found) >= set(expected)
        for name, value in expected.items():
            assert_holds(found[name], value)
    else:
        np.testing.assert_array_equal(found.toarray() if hasattr(found, "toarray") else found, expected)


@pytest.fixture(params=["h5ad", "zarr"])
def bulk(request, tmp_path):
    if request.param == "h5ad":
        return ad.read_h5ad(FOLDER / "results.h5ad")
    shutil.unpack_archive(FOLDER / "results.zarr.zip", tmp_path / "results.zarr")
    return em.io.read_bulk(tmp_path / "results.zarr")


@pytest.mark.parametrize("key", ["deconv", "svr", "iecp"])
def test_results_open_whole_and_can_be_used(bulk, key):
    assert_holds(vars(read_result(bulk, key)), VALUES[key])
    assert_holds(em.get.proportions(bulk, key).X, VALUES[key]["proportions"])
    assert np.isfinite(em.tl.evaluate(bulk, key)["rmse"]).all()
    assert em.tl.cell_type_expression(bulk, key).n_obs == 3 * bulk.n_obs
    assert set(em.tl.markers(bulk, key)["cell_type"]) == set(VALUES[key]["cell_types"])
    assert em.pl.summary(bulk, key).axes


def test_a_rerun_replaces_all_of_an_old_result_and_nothing_else(bulk):
    bulk.obs["deconv_scale"] = bulk.obs["deconv_pvalue"] = "mine"
    for key in ("deconv", "svr"):
        em.tl.deconvolve(bulk, em.io.read_reference(FOLDER / "cells.h5ad"), method="nnls", key_added=key)
    assert not {"deconv_lower", "deconv_upper", "svr_pvalue"} & {*bulk.obsm, *bulk.obs}
    assert (bulk.obs[["deconv_scale", "deconv_pvalue"]] == "mine").all(axis=None)


@pytest.mark.parametrize("name", ["cells", "table"])
def test_references_open_whole(name):
    reference = em.io.read_reference(FOLDER / f"{name}.h5ad")
    parts = {part: getattr(reference, part) for part in VALUES[name] if part != "genes"}
    assert_holds(parts | {"genes": reference.var.index}, VALUES[name])


def test_the_files_among_the_evaluation_data(shared):
    folder = shared / "stored" / "format-1"
    bulk = ad.read_h5ad(folder / "result.h5ad")
    expected = pd.read_csv(folder / "proportions.csv", index_col=0)
    np.testing.assert_allclose(
        em.get.proportions(bulk, "deconv").to_df().loc[expected.index, expected.columns], expected
    )
    assert all(read_result(bulk, key).profiles is not None for key in ("deconv", "iecp"))
    expected = pd.read_csv(folder / "profiles.csv", index_col=0)
    for name in ("reference", "table"):
        profiles = em.io.read_reference(folder / f"{name}.h5ad").profiles
        np.testing.assert_allclose(profiles.loc[expected.index, expected.columns], expected)


def test_a_result_with_intervals_and_markers_among_the_evaluation_data(shared):
    folder = shared / "stored" / "03d7184"
    bulk, expected = ad.read_h5ad(folder / "result.h5ad"), pd.read_csv(folder / "proportions.csv", index_col=0)
    whole = em.get.proportions(bulk, "deconv", other=True)
    pd.testing.assert_frame_equal(whole.to_df(), expected, check_names=False)
    np.testing.assert_array_equal(read_result(bulk, "deconv").bounds[0], bulk.obsm["deconv_lower"])
    for key in ("deconv", "iecp"):
        result = read_result(bulk, key)
        np.testing.assert_array_equal(result.proportions, bulk.obsm[key])
        np.testing.assert_array_equal(result.profiles, bulk.varm[key])
        assert {f"{key}_{name}" for name in result.obs} == {name for name in bulk.obs if name.startswith(key)}
        assert {f"{key}_{name}" for name in result.var} == {name for name in bulk.var if name.startswith(key)}
        rows = em.tl.cell_type_expression(bulk, key).obs
        assert (rows["cell_type"] != "other").sum() == 4 * bulk.n_obs
        assert np.isfinite(em.tl.differential_abundance(bulk, "group", key=key)["pvalue"]).all()


def test_a_joined_reference_and_a_network_among_the_evaluation_data(shared):
    folder = shared / "stored" / "03d7184"
    joined, expected = em.io.read_reference(folder / "joined.h5ad"), pd.read_csv(folder / "profiles.csv", index_col=0)
    pd.testing.assert_frame_equal(joined.profiles, expected.astype(float), check_names=False)
    assert (list(joined.var), joined.cells.shape) == (["platform: a", "platform: b"], (317, 400))
    bulk = ad.read_h5ad(folder / "result.h5ad")
    em.tl.deconvolve(bulk, joined, method=em.io.read_network(folder / "network.npz"))
    expected = pd.read_csv(folder / "network.csv", index_col=0)
    pd.testing.assert_frame_equal(bulk.obsm["deconv"], expected, check_names=False, atol=1e-5)
