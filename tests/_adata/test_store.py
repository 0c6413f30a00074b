from dataclasses import replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix._adata.store import Result, read_result, write_result

NAMES = ["CD4+/CD25 T", "a\\b", "_index", "γδ $x$"]


@pytest.fixture
def bulk():
    return ad.AnnData(pd.DataFrame(np.ones((3, 2)), index=["a", "b/c", "007"], columns=["g", "h"]))


@pytest.fixture
def result():
    shares = np.random.default_rng(0).dirichlet(np.ones(4), 3)
    awkward = {
        "tuple": (1, 2),
        "set": {"x"},
        "path": Path("a/b"),
        "rng": np.random.default_rng(0),
        "huge": 2**100,
        "none": None,
        "gaps": [None, "a"],
        "ragged": [[1], [2, 3]],
        "sizes": pd.Series({"T/NK": 1.0}),
        "mapping": {3: "a", "T/NK": len},
    }
    return Result(
        "iecp",
        NAMES,
        shares,
        "cells",
        profiles=np.arange(8.0).reshape(2, 4),
        bounds=(shares / 2, shares),
        obs={"fit": np.arange(3.0)},
        var={"ceg": np.array([True, False])},
        colors={NAMES[0]: "#112233"},
        params=awkward,
        details={"history": pd.DataFrame({"round": [0, 1], "chosen": [False, True]})},
    )


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
@pytest.mark.filterwarnings("ignore:.*zarr")
def test_survives_a_file(bulk, result, kind, tmp_path):
    write_result(bulk, "fit", result)
    getattr(bulk, f"write_{kind}")(tmp_path / f"bulk.{kind}")
    reopened = getattr(ad, f"read_{kind}")(tmp_path / f"bulk.{kind}")
    found = read_result(reopened)
    assert (found.cell_types, found.colors, found.unit) == (NAMES, result.colors, "cells")
    for name in ("proportions", "profiles", "bounds"):
        np.testing.assert_array_equal(getattr(found, name), getattr(result, name))
    pd.testing.assert_frame_equal(found.details["history"], result.details["history"], check_column_type=False)
    assert found.var["ceg"].tolist() == [True, False]
    assert found.params["huge"] == str(2**100)
    assert em.get.proportions(reopened).var_names.tolist() == NAMES


def test_format_1_is_read(bulk):
    """Spelled out, not written by the package: files stored in this layout must always open."""
    bulk.obsm["mine"] = pd.DataFrame({"T|NK": [0.2, 0.5, 1.0], "B": [0.8, 0.5, 0.0]}, index=bulk.obs_names)
    bulk.uns["mine"] = {
        "format": 1,
        "version": "0.1.0",
        "function": "deconvolve",
        "unit": "rna",
        "cell_types": np.array(["T/NK", "B"], dtype=object),
        "colors": np.array(["red", ""], dtype=object),
        "params": {"method": "gls"},
    }
    found = read_result(bulk)
    assert (found.cell_types, found.colors, found.unit) == (["T/NK", "B"], {"T/NK": "red"}, "rna")
    bulk.uns["mine"]["format"] = 3
    with pytest.raises(em.InputError, match="upgrade"):
        read_result(bulk)


def test_a_rerun_replaces_its_own_fields_only(bulk, result):
    bulk.obs["fit_note"] = "mine"
    write_result(bulk, "fit", result)
    write_result(bulk, "other", result)
    write_result(bulk, "fit", replace(result, bounds=None, profiles=None, obs={}, var={}, details={}))
    assert set(bulk.obsm) == {"fit", "other", "other_lower", "other_upper"}
    assert (list(bulk.varm), list(bulk.obs), list(bulk.var)) == (["other"], ["fit_note", "other_fit"], ["other_ceg"])
    assert "history" not in bulk.uns["fit"]
    with pytest.raises(em.InputError, match="several results"):
        read_result(bulk)


@pytest.mark.parametrize(
    "fault",
    [{"cell_types": ["a/b", "a|b", "c", "d"]}, {"proportions": np.full((3, 4), np.nan)}, {"obs": {"fit": np.ones(9)}}],
)
def test_a_failed_write_changes_nothing(bulk, result, fault):
    write_result(bulk, "fit", result)
    before = repr(bulk)
    with pytest.raises(ValueError, match="same once stored|NaN|[Ll]ength"):
        write_result(bulk, "fit", replace(result, **{"proportions": result.proportions[::-1]} | fault))
    assert repr(bulk) == before
    np.testing.assert_array_equal(bulk.obsm["fit"], result.proportions)


@pytest.mark.parametrize("key", ["truth", "pca", "X_pca", "a/b", "fit_lower"])
def test_other_data_are_not_overwritten(bulk, result, key):
    bulk.uns["pca"], bulk.obsm["X_pca"] = {"variance": [1.0]}, np.ones((3, 2))
    with pytest.raises(em.InputError, match="key_added"):
        write_result(bulk, key, result)


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")
def test_views_and_copies_leave_the_parent_alone(bulk, result, tmp_path):
    bulk.write_h5ad(tmp_path / "bulk.h5ad")
    backed, view = ad.read_h5ad(tmp_path / "bulk.h5ad", backed="r"), bulk[:]
    before = repr(bulk), repr(backed)
    write_result(view, "fit", result)
    written = [view, *(write_result(source, "fit", result, copy=True) for source in (bulk, backed, backed[:]))]
    assert all(read_result(adata).cell_types == NAMES for adata in written)
    assert (repr(bulk), repr(backed)) == before


def test_reading_goes_by_labels(bulk, result):
    write_result(bulk, "iecp", result)
    bulk.varm["iecp"] = bulk.varm["iecp"].iloc[:, ::-1]
    np.testing.assert_array_equal(read_result(bulk).profiles, result.profiles)
    joined = ad.concat([bulk, bulk], index_unique="-")
    np.testing.assert_array_equal(em.get.proportions(joined).X[3:], result.proportions)


@pytest.mark.parametrize(
    ("attribute", "name"),
    [
        *[("obsm", name) for name in ("iecp", "iecp_lower")],
        *[("obs", name) for name in ("iecp_fit", "iecp_own")],
        ("varm", "iecp"),
        ("var", "iecp_ceg"),
        ("uns", "iecp"),
    ],
)
def test_no_place_of_a_result_takes_the_users_data(bulk, result, attribute, name):
    index = bulk.var_names if attribute.startswith("var") else bulk.obs_names
    mine = pd.DataFrame({"mine": 7.0}, index=index)
    getattr(bulk, attribute)[name] = mine["mine"] if attribute in ("obs", "var") else mine
    before = repr(bulk)
    with pytest.raises(em.InputError, match=rf"{attribute}\['{name}'\]"):
        write_result(bulk, "iecp", replace(result, obs={**result.obs, "own": np.ones(3)}))
    assert repr(bulk) == before
    assert np.all(getattr(bulk, attribute)[name] == 7)


@pytest.mark.parametrize("lost", [["obsm"], ["uns"], ["obsm", "uns"]])
def test_the_remains_of_a_result_do_not_join_the_next(bulk, result, lost):
    write_result(bulk, "fit", replace(result, obs={"fit": np.ones(3), "unexplained": np.ones(3)}))
    for attribute in lost:
        del getattr(bulk, attribute)["fit"]
    write_result(bulk, "fit", replace(result, bounds=None))
    assert read_result(bulk).bounds is None
    assert list(bulk.obs) == ["fit_fit"]


def test_a_methods_own_column_is_read_and_removed_with_its_result(bulk, result):
    write_result(bulk, "fit", replace(result, obs={"entropy": np.arange(3.0)}))
    assert read_result(bulk).obs["entropy"].tolist() == [0, 1, 2]
    write_result(bulk, "fit", result)
    assert list(bulk.obs) == ["fit_fit"]
