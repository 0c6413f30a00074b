"""References from several studies, and depth that must not pass for cell size."""

import gzip

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import io, sparse

import equimix as em
from equimix.cli import main
from tests.tables import as_bulk, dirichlet, read_case, rmse, table


@pytest.fixture(scope="module")
def world():
    """Bulk samples, and cells of two studies that share type_3."""
    cells = em.datasets.cohort(
        10, cells_per_donor=300, n_genes=800, counts_per_cell=2000, donor_effect=0.1, disease_effect=0
    )
    bulk = em.sim.mixtures(cells, 20, n_cells=2000, donor=None, condition=None)
    second, kind = cells.obs["donor"].cat.codes >= 5, cells.obs["cell_type"].cat.codes
    cells.obs["study"] = np.where(second, "second", "first")
    return bulk, cells[np.where(second, kind >= 2, kind <= 2)].copy()


def disturbed(cells, study, depth=1.0, spread=0.0):
    rng, cells = np.random.default_rng(0), cells.copy()
    rows, counts = (cells.obs["study"] == study).to_numpy(), cells.X.toarray()
    factors = depth * rng.lognormal(0, spread, cells.n_vars)
    counts[rows] = np.floor(counts[rows] * factors + rng.random(counts[rows].shape))
    cells.X = sparse.csr_matrix(counts)
    return cells


def error(bulk, reference, **options):
    result = em.tl.deconvolve(bulk, reference, copy=True, **options)
    return rmse(result, bulk.obsm["truth"][result.obsm["deconv"].columns])


def by_study(cells):
    return {
        name: em.pp.reference(cells[cells.obs["study"] == name].copy(), donor="donor") for name in ("first", "second")
    }


@pytest.mark.parametrize("method", ["gls", "nnls", "music", "instaprism"])
@pytest.mark.parametrize("study", ["first", "second"])
@pytest.mark.parametrize("change", [{"depth": 0.2}, {"spread": 0.5}])
def test_a_studys_depth_and_platform_do_not_matter(world, method, study, change):
    bulk, cells = world
    untouched = error(bulk, em.pp.reference(cells, donor="donor"), method=method)
    joined = em.pp.reference(disturbed(cells, study, **change), donor="donor", study="study")
    assert error(bulk, joined, method=method) < 1.25 * untouched + 0.008


def test_concat_matches_genes_and_labels_and_survives_saving(world, tmp_path):
    bulk, cells = world
    cells = disturbed(cells, "second", 0.2, 0.5)
    other = cells[cells.obs["study"] == "second"].copy()[:, :49:-1].copy()
    other.var["symbol"], other.var_names = other.var_names, [f"ENSG{number:011}" for number in range(other.n_vars)]
    other.obs["cell_type"] = other.obs["cell_type"].cat.rename_categories({"type_3": "third", "type_4": "Type 4"})
    parts = {"first": by_study(cells)["first"], "second": em.pp.reference(other, donor="donor")}
    with pytest.warns(em.EquimixWarning, match="TYPE_3 = type_3"):
        joined = em.Reference.concat(parts, labels={"second": {"third": "TYPE_3"}, "Type 4": "type_4"})
    assert joined.cell_types == [f"type_{number}" for number in range(1, 6)]
    assert (len(joined.var), len(joined.donors)) == (750, 10)
    assert error(bulk, joined) < 0.03
    joined.write(tmp_path / "joined.h5ad")
    assert error(bulk, em.io.read_reference(tmp_path / "joined.h5ad")) == error(bulk, joined)


@pytest.mark.filterwarnings("ignore:The reference has 'type_5' from one donor only")
@pytest.mark.parametrize("method", ["gls", "nnls", "music"])
def test_a_type_from_sorted_bulk_gets_a_guessed_size_and_wider_intervals(world, method):
    bulk, cells = world
    whole = em.pp.reference(cells, donor="donor")
    libraries = whole.profiles.loc[["type_3", "type_5"]].mul([3e3, 2e4], axis=0)
    with pytest.warns(em.EquimixWarning, match="'type_5' to the others.*consistently expressed"):
        joined = em.Reference.concat([whole.subset(hide="type_5"), libraries])
    np.testing.assert_allclose(joined.cell_size[:4], whole.cell_size[:4], rtol=0.1)
    assert whole.cell_size.min() / 1.3 < joined.cell_size[4] < 1.3 * whole.cell_size.max()
    assert error(bulk, joined, method=method, unit="cells") < 0.09
    plain, guessed = (
        em.tl.deconvolve(bulk, one, method=method, interval=0.9, copy=True).obsm for one in (whole, joined)
    )
    widths = [(fit["deconv_upper"] - fit["deconv_lower"])["type_5"].mean() for fit in (plain, guessed)]
    assert widths[1] > 1.3 * widths[0]


def test_tables_join_into_a_table(world):
    profiles = em.pp.reference(world[1], donor="donor").profiles
    joined = em.Reference.concat([profiles[:3], 7 * profiles[2:]])
    assert isinstance(joined.subset(hide="type_1"), em.Reference)
    assert joined.cells is None
    assert joined.cell_size is None
    np.testing.assert_allclose(
        joined.profiles[profiles.columns].div(joined.profiles.sum(axis=1), axis=0),
        profiles.div(profiles.sum(axis=1), axis=0),
        rtol=1e-6,
    )


@pytest.mark.filterwarnings("ignore:The donors differ both in sequencing depth", "ignore:3 rows have over 50 times")
@pytest.mark.parametrize("fault", ["depth", "empty barcodes", "normalised and filtered", "libraries"])
def test_what_is_no_cell_size_is_recognised_unasked(world, fault):
    cells = world[1].copy()
    expected, counts = em.pp.reference(cells[:, ::2].copy(), donor="donor").cell_size, cells.X.toarray()
    some = ((cells.obs["cell_type"] == "type_1") & (np.arange(cells.n_obs) % 2 == 0)).to_numpy()
    if fault == "depth":
        counts = disturbed(cells, "second", 0.2).X.toarray()
    elif fault == "empty barcodes":
        counts[some] = np.random.default_rng(0).poisson(0.001, counts[some].shape)
    elif fault == "libraries":
        counts[np.flatnonzero(some)[:3]] = 20 * counts[some].sum(axis=0)
    else:
        counts = 1e6 * counts / counts.sum(axis=1, keepdims=True)
    cells.X = counts
    found = em.pp.reference(cells[:, ::2].copy(), donor="donor").cell_size
    np.testing.assert_allclose(found / found.mean(), expected / expected.mean(), rtol=0.12)


def test_donors_without_a_common_type_make_the_sizes_uncertain(world):
    cells = disturbed(world[1], "second", 0.05)
    cells = cells[(cells.obs["study"] == "first") | (cells.obs["cell_type"] != "type_3")].copy()
    with pytest.warns(em.EquimixWarning, match="'type_4', 'type_5' to the others"):
        reference = em.pp.reference(cells, donor="donor")
    assert reference.cell_size[3:].min() > 0.3 * reference.cell_size[:3].max()
    assert list(reference.size_variance > 0) == [False] * 3 + [True] * 2


def test_spellings_are_joined_and_the_text_na_is_no_type(world):
    cells = world[1].copy()
    labels = cells.obs["cell_type"].astype(str).to_numpy()
    labels[np.flatnonzero(labels == "type_1")[:20]], labels[-5:] = "Type 1", "N/A"
    cells.obs["cell_type"] = labels
    with (
        pytest.warns(em.EquimixWarning, match="Type 1 = type_1"),
        pytest.warns(em.EquimixWarning, match="5 of .* 'N/A'"),
    ):
        assert sorted(em.pp.reference(cells, donor="donor").cell_types) == [f"type_{number}" for number in range(1, 6)]


def test_the_command_joins_a_file_a_10x_folder_and_a_table(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bulk, cells = world
    first, second = (cells[cells.obs["study"] == name].copy() for name in ("first", "second"))
    first.write_h5ad("atlas.h5ad")
    (tmp_path / "ours").mkdir()
    with gzip.open("ours/matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, second.X.T.astype(int))
    pd.DataFrame(
        {"id": [f"ENSG{n:011}" for n in range(800)], "name": second.var_names, "kind": "Gene Expression"}
    ).to_csv("ours/features.tsv.gz", sep="\t", header=False, index=False)
    (second.obs_names + "-1").to_series().to_csv("ours/barcodes.tsv", header=False, index=False)
    second.obs[::-1].to_csv("labels.csv", index_label="barcode")
    by_study(cells)["first"].profiles[:2].T.to_csv("sorted.csv")
    line = "reference atlas.h5ad ours sorted.csv --labels labels.csv --donor donor --merge type_5=last -o joined.h5ad"
    done = CliRunner().invoke(main, line.split())
    assert done.exit_code == 0, done.output
    assert error(bulk, em.io.read_reference("joined.h5ad").merge_types({"last": "type_5"})) < 0.03


@pytest.mark.filterwarnings(
    "ignore:No `donor` column", "ignore:All cells are from one donor", "ignore:Some types are too alike"
)
def test_two_real_studies_are_no_worse_than_their_mean(shared):
    (bulk, hao), (_, pbmc) = read_case(shared, "monaco_hao"), read_case(shared, "monaco_pbmc3k")
    parts = [hao.merge_types({"DC": ["cDC", "pDC"]}), pbmc.merge_types({"Mono": ["cM", "ncM"]})]
    truth = bulk.obsm["truth"]
    bulk = ad.AnnData(bulk.X, bulk.obs, bulk.var, obsm={"truth": truth.assign(DC=truth["cDC"] + truth["pDC"])})
    assert error(bulk, em.Reference.concat(parts)) < np.mean([error(bulk, one) for one in parts])


@pytest.mark.filterwarnings("ignore:No type links the cells or samples of 'sparse'")
def test_a_type_that_lacks_the_common_genes_gets_an_ordinary_size(world):
    whole = em.pp.reference(world[1], donor="donor")
    profiles = whole.profiles
    sparse_row = profiles.loc["type_5"] * (np.random.default_rng(0).random(800) < 0.3)
    joined = em.Reference.concat([whole, pd.DataFrame({"type_1": profiles.loc["type_1"], "sparse": sparse_row}).T])
    assert whole.cell_size.min() / 2 < joined.cell_size[-1] < 2 * whole.cell_size.max()


@pytest.mark.filterwarnings("ignore:No type links the cells or samples of 'type_5'")
@pytest.mark.parametrize("has_cells", [True, False])
def test_rna_in_genes_that_another_study_lacks_still_counts(world, has_cells):
    whole = em.pp.reference(world[1], donor="donor")
    profiles = whole.profiles.assign(hormone=whole.cell_size * [4, 4, 4, 4, 0])
    profiles, others = profiles.div(profiles.sum(axis=1), axis=0), whole.subset(hide="type_5")
    joined = em.Reference.concat([others if has_cells else others.profiles, profiles])
    truth = dirichlet(5, 5)
    found = em.tl.deconvolve(as_bulk(1e6 * truth @ profiles, profiles.columns), joined, unit="rna", copy=True)
    assert rmse(found, truth) < 0.01


@pytest.mark.parametrize("method", ["gls", "music"])
def test_the_order_of_the_studies_does_not_matter(world, method):
    bulk, parts = world[0].copy(), by_study(disturbed(world[1], "second", 0.2, 0.5))
    bulk.var_names = ids = [f"ENSG{number:011}" for number in range(bulk.n_vars)]
    parts["second"].var["id"] = ids
    one, other = (
        em.tl.deconvolve(bulk, em.Reference.concat({name: parts[name] for name in order}), method=method, copy=True)
        for order in (["first", "second"], ["second", "first"])
    )
    pd.testing.assert_frame_equal(one.obsm["deconv"], other.obsm["deconv"], check_like=True, atol=1e-4)


def test_labels_that_look_like_one_type_are_named():
    profiles = table(6).set_axis(["alpha", "T", "CD4+", "Alpha cells", "T", "CD4-"])
    with pytest.warns(em.EquimixWarning, match="kept apart: 'alpha and Alpha cells'. .*`labels=`"):
        em.Reference.concat([profiles[:3], profiles[3:]])
