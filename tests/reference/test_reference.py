"""Cutting, saving and resampling a reference."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import equimix as em
from tests.reference.support import COLUMNS, assert_same


def test_subset_keeps_nothing_of_the_donors_left_out(cohort, cells):
    kept = cohort.obs["donor"].isin(["d1", "d4", "d5"]).to_numpy()
    cells.X = sparse.csr_matrix(np.where(kept[:, None], cells.X.toarray(), cells.X.toarray()[:, ::-1] * 7))
    parts = [em.pp.reference(source, **COLUMNS).subset(donors=["d1", "d4", "d5"]) for source in (cohort, cells)]
    assert_same(*parts)
    alone = em.pp.reference(cohort[kept], **COLUMNS)
    np.testing.assert_array_equal(parts[0].sums, alone.sums)
    bulk = em.sim.pseudobulk(cohort[~kept], by="donor")
    fits = [em.tl.deconvolve(bulk, reference, copy=True).obsm["deconv"] for reference in (*parts, alone)]
    np.testing.assert_array_equal(fits[0], fits[1])
    np.testing.assert_allclose(fits[0], fits[2], atol=1e-4)


def test_subset_by_type_and_condition(cells, expected):
    assert expected.subset(conditions="disease", hide="type_2").cell_types == ["type_1", "type_3"]
    assert expected.subset(conditions="disease").donors == ["d2", "d4", "d6"]
    with pytest.raises(em.InputError, match="Did you mean 'disease'"):
        expected.subset(conditions="desease")
    with pytest.raises(em.InputError, match="No cell"):
        expected.subset(donors="d1", conditions="disease")
    lacking = cells[(cells.obs["donor"] != "d1") | (cells.obs["cell_type"] != "type_1")]
    with pytest.warns(em.EquimixWarning, match="no cells of 'type_1'"):
        em.pp.reference(lacking, **COLUMNS).subset(donors="d1")


@pytest.mark.parametrize("mapping", [{"type_1": "a", "type_3": "a"}, {"a": ["type_1", "type_3"]}])
def test_merging_equals_relabelling(cells, mapping):
    cells.obs["size"] = np.arange(1.0, cells.n_obs + 1)
    merged = em.pp.reference(cells, **COLUMNS, cell_size="size").merge_types(mapping)
    cells.obs["cell_type"] = np.where(cells.obs["cell_type"] == "type_2", "type_2", "a")
    assert_same(merged, em.pp.reference(cells, **COLUMNS, cell_size="size"))
    np.testing.assert_allclose(merged.cell_size, cells.obs.groupby("cell_type")["size"].mean())


def test_saved_reference_reopens_unchanged(tmp_path):
    cells = em.datasets.pbmc()
    cells.var["id/version"] = [None, 3, *cells.var_names[2:]]
    with warnings.catch_warnings(action="ignore"):
        reference = em.pp.reference(cells, max_cells=200)
    assert len(reference.colors) == 10
    reference.write(tmp_path / "cells.h5ad")
    assert_same(em.io.read_reference(tmp_path / "cells.h5ad"), reference)
    em.pp.reference(reference.profiles, cell_size=reference.cell_size).write(tmp_path / "table.h5ad")
    table = em.io.read_reference(tmp_path / "table.h5ad")
    assert (table.cells, table.cell_size_given, table.cell_types) == (None, True, reference.cell_types)
    np.testing.assert_allclose(table.cell_size, reference.cell_size)
    assert len(list(tmp_path.iterdir())) == 2


def test_format_one_as_documented(tmp_path):
    labels = {"cell_type": pd.Categorical(["T", "B"], ["T", "B"]), "donor": ["d", "d"], "condition": ["c", "c"]}
    obs = pd.DataFrame({**labels, "n_cells": [2, 1], "n_detected": [3, 1]}, index=["0", "1"])
    about = {"format": 1, "version": "0.1.0", "cells": sparse.csr_matrix([[1.0, 2], [0, 5]]), "cell_groups": [0, 1]}
    saved = ad.AnnData(np.array([[4.0, 2], [0, 5]]), obs=obs, uns={"equimix_reference": about})
    saved.write_h5ad(tmp_path / "old.h5ad")
    assert em.io.read_reference(tmp_path / "old.h5ad").profiles.loc["T"].tolist() == [2, 1]
    with pytest.raises(em.InputError, match="saved reference"):
        em.pp.reference(saved)
    saved[:1].copy().write_h5ad(tmp_path / "cut.h5ad")
    about["format"] = 2
    saved.write_h5ad(tmp_path / "new.h5ad")
    for name, cause in (("cut", "cut or edited"), ("new", "Upgrade")):
        with pytest.raises(em.InputError, match=cause):
            em.io.read_reference(tmp_path / f"{name}.h5ad")


def test_summing_genes(expected):
    summed = expected._sum_genes(np.arange(60) // 2)
    np.testing.assert_array_equal(summed.sums, expected.sums[:, ::2] + expected.sums[:, 1::2])
    np.testing.assert_array_equal(summed.cells.toarray(), (expected.cells[:, ::2] + expected.cells[:, 1::2]).toarray())
    assert list(summed.var.index) == list(expected.var.index[::2])


@pytest.mark.filterwarnings("ignore:No `donor` column", "ignore:Only one donor has 'rare'")
def test_bootstrap_keeps_every_type_and_has_the_right_spread(cells):
    rng = np.random.default_rng(0)
    for max_cells in (480, 240):
        pooled = em.pp.reference(cells, max_cells=max_cells)
        spread = np.std([pooled._resample(rng).cell_size for _ in range(100)], axis=0)
        errors = cells.to_df().sum(axis=1).groupby(cells.obs["cell_type"], observed=True).sem()
        np.testing.assert_allclose(spread, errors, rtol=0.3)
    cells.obs["cell_type"] = ["rare", *cells.obs["cell_type"][1:]]
    reference = em.pp.reference(cells, **COLUMNS)
    draws = [reference._resample(rng) for _ in range(15)]
    assert all(draw.cell_types == reference.cell_types for draw in draws)
    assert len({draw.sums.sum() for draw in draws}) > 10
