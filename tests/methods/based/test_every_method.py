"""The published methods, against their originals' outputs and against known proportions."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import equimix as em
from equimix import InputError
from equimix._utils import matrix
from equimix.methods import Blade, Dissect, InstaPrism, Music, Music2, NuSVR, Scaden
from tests import tables
from tests.methods.based.support import rmse, run, shares
from tests.tables import dirichlet, fit, table

ONE_BLADE = Blade(alpha=1, shape=1, kappa=1, noise=1)


QUICK = {
    "nnls": "nnls",
    "music": Music(),
    "music2": Music2(control="healthy", n_resamples=5),
    "instaprism": InstaPrism(update=True, malignant="type_1"),
    "nusvr": NuSVR(permutations=3, s_mode=True),
    "blade": Blade(10, alpha=1, shape=1, kappa=1, noise=(1, 0.3)),
}


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("music", Music()),
        ("music_partial", Music()),
        ("instaprism", InstaPrism()),
        ("instaprism_partial", InstaPrism()),
        ("instaprism_states", InstaPrism(states="donor")),
        ("instaprism_update", InstaPrism(update=True)),
        ("instaprism_states_update", InstaPrism(states="donor", update=True)),
        ("instaprism_update_key", InstaPrism(update=True, malignant="B cells")),
    ],
)
def test_matches_the_original(golden, name, method):
    bulk, reference = golden.bulk, golden.reference
    if name.endswith("partial"):
        bulk, reference = bulk[:, :-400], em.pp.reference(golden.cells[:, 400:], cell_type="cell_type", donor="donor")
    golden.assert_equal(shares(bulk, reference, method, "cells" if method.name == "music" else "rna"), name, 1e-9)


def test_music2_and_blade_are_as_accurate_as_their_originals(golden):
    truth, controls = golden.bulk.obsm["truth"], golden.reference.subset(conditions="ctrl")
    found = run(golden.bulk, controls, "music2", "cells")
    assert rmse(found.obsm["deconv"], truth) <= rmse(golden["music2"], truth)
    is_control = found.obs["condition"] == "ctrl"
    assert rmse(found.obsm["deconv"][is_control], golden["music2"].loc[is_control]) < 1e-9
    for name in ("truth", "truth_rna"):
        truth = golden.bulk.obsm[name]
        assert rmse(shares(golden.bulk, golden.reference, ONE_BLADE), truth) <= rmse(golden["blade"], truth)


@pytest.mark.parametrize("name", QUICK)
def test_finds_known_proportions_whatever_the_order_or_blocks(name, bulk, reference, monkeypatch, tmp_path):
    found = run(bulk, reference, QUICK[name], "cells")
    truth = bulk.obsm["truth"]
    assert rmse(found.obsm["deconv"], truth) < (0.6 if name == "nusvr" else 0.4) * rmse(truth * 0 + 0.25, truth)
    found.write_h5ad(tmp_path / "found.h5ad")
    monkeypatch.setattr(matrix.Samples, "blocks", lambda self: matrix.row_blocks(self.shape[0], 1, 5))
    again = shares(bulk[::-1, ::-1], reference, QUICK[name], "cells")
    np.testing.assert_allclose(again.iloc[::-1], found.obsm["deconv"], atol=2e-3 if name == "blade" else 1e-8)


@pytest.mark.filterwarnings("ignore:No type of the reference has two donors")
@pytest.mark.parametrize(
    "method", ["nnls", "music", "music2", "instaprism", NuSVR(genes_per_type=(20, 40)), "nusvr", ONE_BLADE]
)
def test_one_sample_and_a_table_of_profiles_per_cell(method, reference):
    table, truth = reference.profiles, np.array([[0.4, 0.3, 0.2, 0.1]])
    bulk = ad.AnnData(1000 * truth @ table.to_numpy(), obs={"condition": ["any"]}, var=table.T[[]])
    found = shares(bulk, em.pp.reference(table, cell_size=table.sum(axis=1)), method, "cells")
    np.testing.assert_allclose(found, truth, atol=0.07 if method is ONE_BLADE else 0.02)


def test_nnls_matches_scipy_and_fits_beta_values_with_gaps(bulk, reference):
    design = matrix.closure(reference.type_sums).T
    expected = matrix.closure(np.array([optimize.nnls(design, row)[0] for row in bulk.to_df().to_numpy(float)]))
    np.testing.assert_allclose(shares(bulk, reference, "nnls"), expected, atol=1e-9)
    rng = np.random.default_rng(0)
    table, truth = pd.DataFrame(rng.random((3, 60)), list("abc")).add_prefix("cg"), rng.dirichlet([1] * 3, 4)
    betas = ad.AnnData(np.where(rng.random((4, 60)) < 0.2, np.nan, truth @ table.to_numpy()), var=table.T[[]])
    np.testing.assert_allclose(shares(betas, table, "nnls", modality="methylation"), truth, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Music(tol=0), "`tol` must be a positive"),
        (lambda: Music2("missing"), "no column 'missing'"),
        (lambda: Music2(), "Say which of 'disease', 'healthy'"),
        (lambda: Music2(control="Healthy"), "Did you mean 'healthy'"),
        (lambda: InstaPrism(states="donors"), "Did you mean 'donor'"),
        (lambda: InstaPrism(malignant="type_1"), "update=True"),
        (lambda: InstaPrism(update=["tumour"]), "no cell type 'tumour'"),
        (lambda: NuSVR(genes_per_type=300), "a range"),
        (lambda: NuSVR(pd.DataFrame(1.0, ["type_1"], ["a"])), "a row for each"),
        (lambda: NuSVR(pd.DataFrame(1.0, [f"type_{n}" for n in "1234"], ["a"])), "Only 0 of the signature's genes"),
        (lambda: Blade(alpha=(1, -1)), "`alpha` must be a positive"),
        (lambda: Blade(genes="nowhere"), "no genes 'nowhere'"),
        (lambda: Dissect(n_networks=0), "`n_networks`"),
        (lambda: Scaden.fast(n_steps=0.5), "`n_steps`"),
    ],
)
def test_bad_options_are_named(make, message, bulk, reference):
    with pytest.raises(InputError, match=message):
        run(bulk, reference, make())


def test_a_fit_that_is_cut_short_says_so(bulk, reference, monkeypatch):
    monkeypatch.setattr("equimix.methods.based.blade.model._MAX_RUNS", 1)
    for method in (Music(max_iter=1), QUICK["blade"]):
        with pytest.warns(em.EquimixWarning, match="had not converged"):
            run(bulk, reference, method)


@pytest.mark.parametrize("method", ["gls", "nnls", "nusvr", "music", "instaprism"])
def test_a_table_of_marker_genes_is_used_as_it_is(method):
    """The types' totals over markers differ, and say nothing of their RNA."""
    profiles, truth = table(n_genes=2000), dirichlet(8)
    place = np.arange(2000)
    signature = profiles.loc[:, (place % 20 == 0) | ((place % 20 < 4) & (place < 400))]
    assert em.pp.reference(signature).is_signature
    assert tables.rmse(fit(truth @ signature.to_numpy(), signature, method=method), truth) < 0.02
