"""MuSiC and MuSiC2."""

import anndata as ad
import numpy as np
import pytest

from equimix import EquimixWarning
from equimix.methods import Music2
from equimix.methods.based import music2
from tests.methods.based.support import rmse, run, shares


def test_music_reports_the_originals_fit_statistics(golden):
    found = run(golden.bulk, golden.reference, "music").uns["deconv"]
    np.testing.assert_allclose(found["r_squared"], golden["music_r2"], rtol=1e-8)
    np.testing.assert_allclose(found["variance"], golden["music_var"][golden.reference.cell_types], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Only one donor has")
def test_music_keeps_types_with_one_donor_and_says_so(cells, bulk, reference):
    with pytest.warns(EquimixWarning, match="without its donor term"):
        assert rmse(shares(bulk, reference.subset(donors="d1"), "music"), bulk.obsm["truth_rna"]) < 0.1
    fewer = cells[(cells.obs["cell_type"] != "type_2") | (cells.obs["donor"] == "d1")]
    with pytest.warns(EquimixWarning, match="'type_2' from one donor"):
        found = shares(bulk, fewer, "music", cell_type="cell_type", donor="donor")
    assert rmse(found, bulk.obsm["truth_rna"]) < 0.1


def test_music2_removes_changed_genes_and_ignores_depth(reference):
    rng, profiles = np.random.default_rng(0), reference.profiles
    truth, changed = rng.dirichlet([2] * 4, 40), (profiles.iloc[0] / profiles.sum()).nlargest(3).index
    sick = profiles.copy()
    sick.loc[sick.index[0], changed] *= 8
    values = np.vstack([truth[:20] @ profiles.to_numpy(), truth[20:] @ sick.to_numpy()])
    bulk = ad.AnnData(1000 * values, obs={"group": ["a"] * 20 + ["b"] * 20}, var=profiles.T[[]])
    found = run(bulk, reference, Music2("group", "a"), "cells")
    assert set(changed) <= set(found.uns["deconv"]["removed_genes"]["b"])
    bulk.X[20:] *= rng.uniform(0.2, 2, (20, 1))
    np.testing.assert_allclose(shares(bulk, reference, Music2("group", "a"), "cells"), found.obsm["deconv"], atol=1e-6)


def test_music2_flags_large_steady_changes_only():
    control = 5 + np.random.default_rng(0).normal(0, 0.01, (20, 100, 1))
    case = control[::-1].copy()
    case[:, 0] += 2
    case[:, 1] += 0.5
    case[::2, 2] += 0.1
    assert np.flatnonzero(music2.changed_genes(control, case, np.array([False]), 3)).tolist() == [0]


def test_music2_with_too_few_samples_is_music_and_says_so(bulk, reference):
    with pytest.warns(EquimixWarning, match="plain MuSiC"):
        found = shares(bulk[:4], reference, Music2(control="healthy"))
    np.testing.assert_allclose(found, shares(bulk[:4], reference, "music"))
