"""tl.iecp, on mixtures of known make-up."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import NMF

import equimix as em
from equimix._utils.matrix import closure
from equimix._utils.messages import EquimixWarning, InputError
from tests.methods.free.support import UNRESOLVED, allowing
from tests.planted import error, mixtures

CUT_SHORT = "PREDE had not converged after 30", "The CEGs had not converged after 3"
QUICK = {
    "minvol": "minvol",
    "reffreeewas": "reffreeewas",
    "prede": em.methods.Prede(max_iter=30),
    "toast": em.methods.Toast(n_markers=200, max_iter=3),
    "cam3": "cam3",
    "cdseq": em.methods.CDSeq(n_iter=100, n_reads=20_000),
}


def under(rule):
    return {"equilibrate": rule, **({"threshold": 0.9, "max_rounds": 3} if rule == "published" else {})}


@pytest.fixture
def bulk():
    return mixtures()[0]


@pytest.fixture
def table():
    return mixtures()[1]


@pytest.mark.parametrize("equilibrate", [False, True, "published"])
@pytest.mark.parametrize("name", QUICK)
@allowing(*CUT_SHORT)
def test_every_back_end_under_every_rule(bulk, name, equilibrate):
    before = bulk.X.copy()
    em.tl.iecp(bulk, 3, method=QUICK[name], **under(equilibrate))
    assert_array_equal(bulk.X, before)
    assert_allclose(bulk.obsm["iecp"].sum(axis=1), 1)
    assert em.tl.evaluate(bulk)["r"][0] > 0.85
    assert bulk.uns["iecp"]["unit"] == ("cells" if equilibrate else "rna")
    assert bulk.uns["iecp"]["history"]["chosen"].sum() == 1
    assert bulk.obs["iecp_fit"].min() > 0.95
    em.pp.normalize(bulk)
    scaled = bulk.layers["normalized"] / bulk.obs[["iecp_scale"]].to_numpy()
    rebuilt = bulk.obsm["iecp"].to_numpy() @ bulk.varm["iecp"].to_numpy().T
    assert np.linalg.norm(scaled - rebuilt) < 0.15 * np.linalg.norm(scaled)


def test_equilibration_turns_rna_into_cells(bulk, table):
    em.tl.iecp(bulk, 3, equilibrate=False)
    assert error(bulk, closure(bulk.obsm["truth"].to_numpy() * table.sum(axis=1).to_numpy())) < 0.01
    plain = error(bulk)
    assert plain > 0.04
    em.tl.iecp(bulk, 3, equilibrate="published", threshold=0.9)
    assert error(bulk) < 0.01
    assert bulk.uns["iecp"]["stop"] == "fixed point"
    assert_array_equal(bulk.var["iecp_ceg"], np.arange(600) >= 300)
    em.tl.iecp(bulk, 3)
    assert error(bulk) < 0.8 * plain


def test_the_default_ignores_order_depth_and_storage(bulk):
    rng = np.random.default_rng(1)
    other = bulk[rng.permutation(24), rng.permutation(600)].copy()
    other.X = sparse.csr_matrix(other.X * rng.uniform(1, 9, (24, 1)))
    for data in (bulk, other):
        em.tl.iecp(data, 3)
    other = other[bulk.obs_names, bulk.var_names]
    assert_allclose(other.obsm["iecp"], bulk.obsm["iecp"], atol=1e-5)
    assert_array_equal(other.var["iecp_ceg"], bulk.var["iecp_ceg"])


@pytest.mark.parametrize("name", ["reffreeewas", "prede", "toast", "cam3"])
@allowing(*CUT_SHORT)
def test_the_unit_of_expression_changes_nothing(bulk, name):
    small = bulk.copy()
    small.X = small.X / 1e6
    for data in (bulk, small):
        em.tl.iecp(data, 3, method=QUICK[name])
    assert_allclose(small.obsm["iecp"], bulk.obsm["iecp"], atol=1e-6)


def test_auto_and_a_round_trip(bulk, tmp_path):
    em.tl.iecp(bulk, "auto", interval=0.9)
    assert list(bulk.obsm["iecp"]) == ["component_1", "component_2", "component_3"]
    bulk.write_h5ad(tmp_path / "bulk.h5ad")
    saved = ad.read_h5ad(tmp_path / "bulk.h5ad")
    pd.testing.assert_frame_equal(saved.uns["iecp"]["history"], bulk.uns["iecp"]["history"])


@pytest.mark.parametrize("with_profiles", [False, True])
def test_nmf_factors_become_proportions_whatever_their_scale(bulk, with_profiles):
    def nmf(x, n_types, stretch=(1, 1, 1)):
        model = NMF(n_types, init="nndsvd", max_iter=3000, tol=1e-3, random_state=0)
        amounts = model.fit_transform(x) * stretch
        x[:] = 0
        return (amounts, model.components_ / np.array(stretch)[:, None]) if with_profiles else amounts

    other = em.tl.iecp(bulk, 3, method=lambda x, n_types: nmf(x, n_types, (100, 1, 0.01)), copy=True)
    em.tl.iecp(bulk, 3, method=nmf)
    assert_allclose(other.obsm["iecp"], bulk.obsm["iecp"], atol=1e-6)
    assert error(bulk) < 0.08
    assert bulk.uns["iecp"]["params"]["method"] == "nmf"


def test_too_few_cegs_leave_the_back_end_alone(bulk):
    bulk = bulk[:, :300].copy()
    plain = em.tl.iecp(bulk, 3, equilibrate=False, copy=True)
    with pytest.warns(EquimixWarning, match="Too few genes are consistently expressed"):
        em.tl.iecp(bulk, 3, equilibrate="published")
    assert_array_equal(bulk.obsm["iecp"], plain.obsm["iecp"])
    assert (bulk.uns["iecp"]["unit"], bulk.uns["iecp"]["stop"]) == ("rna", "too few CEGs")


def test_masked_genes_do_not_count_but_get_profiles(bulk, table):
    mask = np.arange(600) % 3 > 0
    alone = em.tl.iecp(bulk[:, mask].copy(), 3, copy=True)
    em.tl.iecp(bulk, 3, mask_var=mask)
    assert_allclose(bulk.obsm["iecp"], alone.obsm["iecp"])
    assert not bulk.var["iecp_ceg"][~mask].any()
    em.tl.name_types(bulk, table)
    ratios = em.tl.profiles(bulk).loc["Mono"] / table.loc["Mono"]
    assert_allclose(ratios[200:], ratios[200:].median(), rtol=0.15)


def test_selected_genes_still_give_proportions_of_all_rna(bulk, table):
    em.tl.iecp(bulk, 3, equilibrate=False, select_genes=lambda x: np.r_[:220, 300:400])
    assert error(bulk, closure(bulk.obsm["truth"].to_numpy() * table.sum(axis=1).to_numpy())) < 0.01


@pytest.mark.parametrize("equilibrate", [True, "published"])
@pytest.mark.parametrize("name", ["minvol", "prede"])
def test_known_profiles_keep_their_names_and_shapes(bulk, table, name, equilibrate):
    known = 1e4 * table.iloc[[2, 1], 20:].iloc[:, ::-1].rename(columns=str.lower)
    em.tl.iecp(bulk, 3, method=name, known_profiles=known, **under(equilibrate))
    assert list(bulk.obsm["iecp"]) == ["Mono", "CD4|CD8 T", "component_1"]
    assert bulk.obsm["iecp"]["Mono"].corr(bulk.obsm["truth"]["Mono"]) > 0.95
    ratios = (bulk.varm["iecp"]["Mono"] / table.loc["Mono"])[200:]
    assert_allclose(ratios, ratios.iloc[0])


def test_profiles_from_known_proportions(bulk, table):
    em.tl.iecp(bulk, known_proportions=100 * bulk.obsm["truth"].iloc[::-1])
    assert_allclose(bulk.obsm["iecp"], bulk.obsm["truth"])
    found = bulk.varm["iecp"].to_numpy().T
    assert np.linalg.norm(found * table.to_numpy().sum() / found.sum() - table) < 0.03 * np.linalg.norm(table)


@pytest.mark.parametrize("equilibrate", [True, "published"])
@pytest.mark.parametrize("name", ["minvol", "reffreeewas", "prede", "toast"])
@allowing(*CUT_SHORT)
def test_methylation_with_missing_values(name, equilibrate):
    bulk, _ = mixtures("methylation")
    bulk.X[np.random.default_rng(0).random(bulk.shape) < 0.02] = np.nan
    bulk.X[:, 0] = np.nan
    em.tl.iecp(bulk, 3, method=QUICK[name], modality="methylation", **under(equilibrate))
    profiles = bulk.varm["iecp"].to_numpy()
    assert np.isnan(profiles[0]).all()
    assert ((profiles[1:] >= 0) & (profiles[1:] <= 1)).all()
    assert em.tl.evaluate(bulk)["r"][0] > 0.9
    assert np.nanmean(np.abs(bulk.obsm["iecp"].to_numpy() @ profiles.T - bulk.X)) < 0.02
    assert (bulk.obs["iecp_scale"] == 1).all() == (equilibrate is True)


@pytest.mark.parametrize("name", ["minvol", "reffreeewas"])
def test_intervals_hold_the_proportions_of_rna(bulk, table, name):
    plain = em.tl.iecp(bulk, 3, method=name, copy=True)
    em.tl.iecp(bulk, 3, method=name, interval=0.9, key_added="cells")
    assert_array_equal(bulk.obsm["cells"], plain.obsm["iecp"])
    em.tl.iecp(bulk, 3, method=name, interval=0.9, equilibrate=False)
    em.tl.name_types(bulk, table, key="iecp")
    lower, upper, found = (bulk.obsm[key] for key in ("iecp_lower", "iecp_upper", "iecp"))
    truth = bulk.obsm["truth"] * table.sum(axis=1).to_numpy()
    truth = truth.div(truth.sum(axis=1), axis=0)[found.columns]
    assert ((lower <= found) & (found <= upper)).all(axis=None)
    assert ((lower <= truth) & (truth <= upper)).mean(axis=None) > 0.7
    assert (upper - lower).mean(axis=None) < 0.35
    assert (bulk.obsm["cells_upper"] - bulk.obsm["cells_lower"]).mean(axis=None) < 0.35


def test_an_outlier_sample_stands_out(bulk):
    bulk.X[5] = np.random.default_rng(0).permutation(bulk.X[5])
    em.tl.iecp(bulk, known_proportions="truth")
    assert (bulk.obs["iecp_fit"].idxmin(), bulk.obs["iecp_unexplained"].idxmax()) == ("s5", "s5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_types": 25}, "25 cell types cannot be found from 24 samples"),
        ({"n_types": 2.5}, "whole number"),
        ({"method": "cam3", "modality": "methylation"}, "does not model methylation"),
        ({"method": "music"}, "other kind"),
        ({"equilibrate": "paper"}, "Choose from"),
        ({"threshold": 0.9}, "need `equilibrate='published'`"),
        ({"equilibrate": "published", "burn_in": 20}, "`max_rounds` must be"),
        ({"method": lambda x, n_types: x}, "24 x 3"),
        ({"method": lambda x, n_types: -x[:, :3]}, "not negative"),
        ({"method": lambda x, n_types: np.eye(24, 3)}, "found none of its types"),
        ({"select_genes": lambda x: [600]}, "positions among"),
        ({"select_genes": 2}, "from 2 genes"),
        ({"method": "toast", "n_types": 24}, "more samples than cell types"),
        ({"method": "toast", "known_profiles": mixtures()[1]}, "takes no"),
        ({"n_types": 2, "known_profiles": mixtures()[1]}, "includes the 3 known"),
        ({"known_profiles": mixtures()[1].T}, "transposed"),
        ({"known_profiles": mixtures()[1].iloc[:, -5:]}, "only 5 of the 600"),
        ({"known_profiles": mixtures()[1] * 1e3, "method": "prede", "normalize": None}, "samples' scale"),
        ({"known_proportions": mixtures()[0].obsm["truth"] / 2}, "do not sum to 1"),
        ({"known_proportions": "truth", "interval": 0.9}, "Leave out"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(bulk, options, message):
    with pytest.raises(InputError, match=message):
        em.tl.iecp(bulk, **{"n_types": 3, **options})
    assert (list(bulk.obsm), list(bulk.uns), list(bulk.obs)) == (["truth"], [], [])


def test_a_sample_that_is_empty_in_the_selected_genes_is_refused(bulk):
    bulk.X[7, :50] = 0
    with pytest.raises(InputError, match="positions '7'.* are empty in the 50 genes"):
        em.tl.iecp(bulk, 3, select_genes=lambda x: np.arange(50))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", QUICK)
@allowing(UNRESOLVED)
def test_repeated_samples_and_spare_types_give_finite_results(name):
    bulk = ad.AnnData(np.tile(mixtures(noise=0)[0].X[:3], (3, 1)))
    if name == "cam3":
        with pytest.raises(InputError, match="fewer than 5 corners"):
            em.tl.iecp(bulk, 5, method=name)
        return
    em.tl.iecp(bulk, 5, method=QUICK[name])
    assert np.isfinite(bulk.varm["iecp"]).all(axis=None)
    assert bulk.obs["iecp_fit"].min() > 0.95


def test_a_fit_that_is_cut_short_says_so(bulk):
    with pytest.warns(em.EquimixWarning, match="had not converged after 2 iterations"):
        em.tl.iecp(bulk, 3, method=em.methods.Prede(max_iter=2))
    assert not bulk.uns["iecp"]["converged"]
