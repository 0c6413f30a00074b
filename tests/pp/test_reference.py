"""Building a reference."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import equimix as em
from equimix.pp._cells import _divide_evenly
from equimix.reference import tally
from tests.reference.support import COLUMNS, assert_same


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(tally, "_BLOCK_ENTRIES", 3000)
    monkeypatch.setattr(tally, "_DENSE_BLOCK_ENTRIES", 5000)


def log_normalised(cells):
    sc.pp.normalize_total(cells, target_sum=1e4)
    sc.pp.log1p(cells)
    return cells


def test_sums_agree_with_pandas(cohort, expected):
    table = cohort.to_df().astype(float)
    groups = table.groupby([cohort.obs[column] for column in COLUMNS], observed=True)
    assert expected.sums.dtype == np.float64
    np.testing.assert_array_equal(expected.sums, groups.sum())
    assert list(expected.groups[list(COLUMNS)].itertuples(index=False)) == list(groups.sum().index)
    np.testing.assert_array_equal(expected.groups["n_cells"], groups.size())
    np.testing.assert_array_equal(expected.groups["n_detected"], groups.apply(np.count_nonzero))
    means = table.groupby(cohort.obs["cell_type"], observed=True).mean()
    np.testing.assert_allclose(expected.profiles, means)
    np.testing.assert_allclose(expected.cell_size, means.sum(axis=1))
    assert "3 cell types x 60 genes" in repr(expected)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("place", ["memory", "backed", "raw", "zarr"])
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_matrix.toarray])
def test_every_source_gives_the_same_reference_and_mixtures(cohort, cells, expected, layout, place, tmp_path):
    cells.X = layout(cells.X)
    if place == "raw":
        cells.raw = cells.copy()
        cells = log_normalised(cells[:, :20].copy())
    if place == "zarr":
        group = zarr.open_group(tmp_path / "cells.zarr")
        ad.io.write_elem(group, "X", cells.X)
        stored = ad.io.sparse_dataset(group["X"]) if sparse.issparse(cells.X) else group["X"]
        cells = ad.AnnData(stored, obs=cells.obs, var=cells.var)
    elif place != "memory":
        cells.write_h5ad(tmp_path / "cells.h5ad")
        cells = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    with em.limit_threads(3):
        assert_same(em.pp.reference(cells, **COLUMNS, max_cells=100), expected)
        np.testing.assert_array_equal(em.sim.mixtures(cells, 4).X, em.sim.mixtures(cohort, 4).X)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csr_matrix.toarray])
def test_slice_of_a_backed_file(cells, layout, tmp_path):
    cells.X = layout(cells.X)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    wanted = (cells.obs["donor"] != "d2").to_numpy()
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert_same(em.pp.reference(backed[wanted], **COLUMNS), em.pp.reference(cells[wanted], **COLUMNS))


@pytest.mark.extras
def test_dask_cluster_of_processes_gives_the_same_reference(cohort, cells, expected, tmp_path):
    distributed = pytest.importorskip("dask.distributed")
    cells.write_h5ad(tmp_path / "cells.h5ad")
    with h5py.File(tmp_path / "cells.h5ad") as file:
        cells.X = ad.experimental.read_elem_lazy(file["X"], chunks=(70, 60))
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(processes=True, **options) as cluster, distributed.Client(cluster) as client:
        assert_same(em.pp.reference(cells, **COLUMNS, max_cells=100), expected)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    np.testing.assert_array_equal(em.sim.mixtures(cells, 4).X, em.sim.mixtures(cohort, 4).X)


@pytest.mark.extras
def test_dense_dask_array_cut_along_both_axes(cells, expected):
    cells.X = pytest.importorskip("dask.array").from_array(cells.X.toarray(), chunks=(100, 25))
    assert_same(em.pp.reference(cells, **COLUMNS, max_cells=100), expected)


def test_sums_are_exact_beyond_float32(cells):
    cells.X = sparse.csr_matrix(np.arange(cells.n_obs * cells.n_vars, dtype=np.float32).reshape(cells.shape) * 511)
    assert em.pp.reference(cells, **COLUMNS).sums.sum() == cells.X.astype(np.float64).sum()


@pytest.mark.parametrize("name", ["counts", "soup-free"])
def test_counts_are_found_in_a_layer(cells, expected, name):
    cells.layers[name] = cells.X.copy()
    cells.raw = log_normalised(cells).copy()
    assert_same(em.pp.reference(cells, **COLUMNS, max_cells=100), expected)
    with pytest.raises(em.InputError, match=f"log-normalised.*{name}"):
        em.pp.reference(cells, **COLUMNS, layer="X")


def test_transformed_values_are_never_summed(cohort, cells):
    logs = log_normalised(cells)
    joined = ad.concat([cohort.copy(), logs[:1]], index_unique="-")
    joined.X = joined.X.toarray()
    scaled = ad.AnnData(logs.X.toarray() * 40 - 100, obs=logs.obs)
    late = cohort.copy()
    late.X = late.X.toarray()
    late.X[-1, :2] = -1, 5
    for source, cause in ((logs, "log-normalised"), (joined, "joined"), (scaled, "scaled"), (late, "negative")):
        with pytest.raises(em.InputError, match=cause):
            em.pp.reference(source, **COLUMNS)


def test_linear_fractional_values_are_taken(cells, expected):
    cells.X = cells.X * np.float32(0.75)
    np.testing.assert_allclose(em.pp.reference(cells, **COLUMNS).sums, 0.75 * expected.sums)
    sc.pp.normalize_total(cells, target_sum=1)
    sizes = em.pp.reference(cells, **COLUMNS).cell_size
    np.testing.assert_allclose(sizes / sizes.sum(), expected.cell_size / expected.cell_size.sum(), rtol=0.05)
    cells.X = cells.X.multiply(np.random.default_rng(0).uniform(0.5, 1.5, cells.shape)).tocsr()  # no counts any more
    sc.pp.normalize_total(cells, target_sum=1)
    with pytest.warns(em.EquimixWarning, match="same total"):
        em.pp.reference(cells, **COLUMNS)


@pytest.mark.parametrize("column", ["donor", "donor_id"])
def test_the_usual_column_of_donors_is_used_unasked(cells, column, tmp_path):
    bulk, named = em.sim.pseudobulk(cells, by="donor"), em.pp.reference(cells, donor="donor")
    cells.obs = cells.obs.rename(columns={"donor": column})
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert_same(em.pp.reference(cells), named)
    assert em.io.read_reference(tmp_path / "cells.h5ad").donors == named.donors
    assert em.sim.split_donors(cells).test.n_obs == 3
    fits = [em.tl.deconvolve(bulk, source, copy=True).obsm["deconv"] for source in (cells, named)]
    pd.testing.assert_frame_equal(*fits)


@pytest.mark.parametrize("dropout", [0, 0.2], ids=["sorted bulk", "deep single cells"])
def test_the_depth_of_libraries_is_no_cell_size(expected, dropout):
    rng, types = np.random.default_rng(0), np.repeat(expected.cell_types, 12)
    means = expected.profiles.div(expected.profiles.sum(axis=1), axis=0).loc[types].to_numpy()
    counts = rng.poisson(means * np.geomspace(1e6, 9e6, len(types))[:, None]) * (rng.random(means.shape) >= dropout)
    obs = pd.DataFrame({"cell_type": types, "donor": np.arange(len(types)) % 3}).rename(index=str)
    rows = ad.AnnData(counts, obs, expected.var)
    assert (em.pp.reference(rows).cell_size is None) == (not dropout)
    assert len(em.pp.reference(rows, cell_size=dict.fromkeys(types, 1)).donors) == 3


def test_weak_data_work_and_say_what_it_costs(cells, caplog):
    with pytest.warns(em.EquimixWarning, match="No `donor` column"):
        assert em.pp.reference(cells, donor=None).donors == ["unknown"]
    em.pp.reference(cells[cells.obs["donor"] == "d1"], donor="donor")
    assert "from one donor" in caplog.text
    cells.obs["cell_type"] = ["rare", "rare", None, " ", *cells.obs["cell_type"][4:]]
    cells.obs["donor"] = [*cells.obs["donor"].cat.codes[:-1], np.nan]
    with pytest.warns(em.EquimixWarning) as caught:
        reference = em.pp.reference(cells, donor="donor")
    told = " ".join(str(warning.message) for warning in caught)
    assert all(text in told for text in ("2 of 480 cells have no label", "Only one donor has 'rare'", "10 cells of"))
    assert (reference.cell_types[0], reference.n_cells[0], reference.n_cells.sum()) == ("rare", 2, 478)
    assert reference.donors == [*"012345", "unknown"]


def test_kept_cells_are_bounded_balanced_seeded_and_owned(cells, expected):
    assert 80 < expected.cells.shape[0] <= 100
    assert np.ptp(np.bincount(expected.type_codes[expected.cell_groups])) <= 6
    labels = {row.tobytes(): tuple(obs) for row, obs in zip(cells.X.toarray(), cells.obs.to_numpy(), strict=True)}
    found = [labels[row.tobytes()] for row in expected.cells.toarray()]
    assert found == list(expected.groups[list(COLUMNS)].iloc[expected.cell_groups].itertuples(index=False))
    assert (em.pp.reference(cells, **COLUMNS, max_cells=100, rng=1).cells != expected.cells).nnz
    whole, total = em.pp.reference(cells, **COLUMNS), cells.X.sum()
    cells.X.data[:] = 0
    assert whole.cells.sum() == total


@given(st.lists(st.integers(1, 50), min_size=1, max_size=8), st.integers(8, 300))
def test_even_shares_use_the_highest_cap_that_fits(wishes, total):
    best = max(cap for cap in range(1, 51) if np.minimum(wishes, cap).sum() <= total)
    np.testing.assert_array_equal(_divide_evenly(np.array(wishes), total), np.minimum(wishes, best))


def test_table_keeps_its_values():
    table = pd.DataFrame([[0.1, 0.9, 0.5], [0.7, 0.2, 0.4], [0.3, 0.4, 0.0]], index=["T", "B", "NK"], columns=[*"abc"])
    reference = em.pp.reference(table)
    assert (reference.cell_size, reference.cells, reference.cell_types) == (None, None, ["T", "B", "NK"])
    np.testing.assert_array_equal(reference.type_sums, table)
    np.testing.assert_array_equal(em.pp.reference(table.astype(object)).type_sums, table)
    np.testing.assert_allclose(reference.merge_types({"NK": "T"}).type_sums, [[0.2, 0.65, 0.25], [0.7, 0.2, 0.4]])
    assert em.pp.reference(table, cell_size={"B": 2, "NK": 3, "T": 1}).cell_size.tolist() == [1, 2, 3]
    as_anndata = ad.AnnData(table, obs=pd.DataFrame({"cell_type": table.index, "size": [1, 2, 3]}, table.index))
    assert em.pp.reference(as_anndata, cell_size="size").cell_size.tolist() == [1, 2, 3]
    np.testing.assert_allclose(em.pp.reference(np.log2(table + 1), scale="log2p1").type_sums, table)
    with pytest.warns(em.EquimixWarning, match="averaged"):
        assert em.pp.reference(table.set_axis(["T", "B", "T"])).cell_types == ["T", "B"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda cells, table: em.pp.reference(cells, cell_type="cell_typ"), "Did you mean 'cell_type'"),
        (lambda cells, table: em.pp.reference(cells, layer="count"), "no layer"),
        (lambda cells, table: em.pp.reference(cells[:0]), "empty"),
        (lambda cells, table: em.pp.reference("cells.h5ad"), "read_h5ad"),
        (lambda cells, table: em.pp.reference(cells, cell_size={"type_1": 1}), "no value for 'type_2'"),
        (lambda cells, table: em.pp.reference(table, cell_size=[1, 0, 2]), "positive.*type_2"),
        (lambda cells, table: em.pp.reference(table, donor="donor"), "only with single cells"),
        (lambda cells, table: em.pp.reference(table - 1), "negative"),
        (lambda cells, table: em.pp.reference(table.mask(table > 10)), "missing values"),
        (lambda cells, table: em.pp.reference(table.reset_index()), "not numbers"),
        (lambda cells, table: em.pp.reference(pd.concat([table] * 9, axis=1, ignore_index=True).T), "table.T"),
    ],
)
def test_bad_input_names_its_cause(cohort, expected, call, cause):
    with pytest.raises(em.InputError, match=cause):
        call(cohort, expected.profiles)


@pytest.mark.parametrize("label", ["unknown", "Unassigned", "not applicable", "Doublets"])
def test_cells_that_could_not_be_typed_are_no_type(label):
    cells = em.datasets.cohort()
    is_untyped = np.arange(cells.n_obs) % 10 == 0
    expected = em.pp.reference(cells[~is_untyped], donor="donor")
    cells.obs["cell_type"] = cells.obs["cell_type"].astype(str).mask(is_untyped, label)
    with pytest.warns(em.EquimixWarning, match=f"'{label}'.*left out"):
        assert em.pp.reference(cells, donor="donor").profiles.equals(expected.profiles)
