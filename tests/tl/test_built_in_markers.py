"""The built-in lists of markers: their ids, and the levels that they bring."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix._utils.matrix import closure
from equimix.datasets._markers import marker_table
from tests.methods.free.support import MORE_THAN_COMPOSITION, allowing
from tests.tables import as_bulk

# CD4 T, CD8 T, NK and B cells, monocytes, dendritic cells and neutrophils.
WHOLE_BLOOD = np.array([0.14, 0.08, 0.04, 0.04, 0.07, 0.005, 0.625])
PBMC = np.array([0.4, 0.2, 0.1, 0.1, 0.18, 0.015, 0.005])


def tissue_of(truth, tissue="blood", species="human", naming="gene"):
    """Counts on a platform whose gene-wise factors the lists cannot know, among 1,500 other genes."""
    rng, table = np.random.default_rng(0), marker_table().query("species == @species and tissue == @tissue")
    owner = pd.factorize(table["cell_type"])[0]
    sizes = table.groupby(owner)["rna_per_cell"].first().to_numpy()
    own = (owner == np.arange(len(sizes))[:, None]) + 0.002
    others = 1e6 * closure(rng.lognormal(0, 1.5, 1500) * rng.lognormal(0, 0.5, (len(sizes), 1500)))
    profiles = np.hstack([own * table["cpm"].fillna(100).to_numpy(), others])
    rates = closure(np.atleast_2d(truth) * sizes) @ (profiles * rng.lognormal(0, 0.6, profiles.shape[1]))
    rates *= np.exp(rng.normal(0, 0.05, (len(rates), 10)) @ rng.normal(size=(10, rates.shape[1])))
    names = [f"other{n}" if naming == "gene" else f"{table['ensembl'].iloc[0][:-11]}9{n:010}" for n in range(1500)]
    return as_bulk(rng.poisson(10 * rates), [*table[naming], *names])


def around(mean, n_samples):
    return closure(mean * np.random.default_rng(1).lognormal(0, 0.3, (n_samples, len(mean))))


def proportions(bulk, markers="blood", **options):
    return em.tl.iecp(bulk, markers=markers, copy=True, **options).obsm["iecp"]


@pytest.mark.parametrize("tissue", ["blood", "brain", "pancreas", "tumour"])
@pytest.mark.parametrize("species", ["human", "mouse"])
def test_a_tissues_name_takes_the_lists_of_the_samples_species_by_symbol_or_id(tissue, species):
    lists = em.datasets.markers(tissue, species=species)
    genes = [gene for own in lists.values() for gene in own]
    assert len(set(genes)) == len(genes)
    assert all(gene.isupper() == (species == "human") for gene in genes if len(gene) > 2)
    truth = np.random.default_rng(0).dirichlet(np.full(len(lists), 3), 30)
    found = proportions(tissue_of(truth, tissue, species), tissue)
    assert list(found) == list(lists)
    assert found.corrwith(pd.DataFrame(truth, found.index, found.columns)).median() > 0.9
    by_id = tissue_of(truth, tissue, species, "ensembl")
    by_id.var_names += ".7"
    for markers in (tissue, lists):
        pd.testing.assert_frame_equal(proportions(by_id, markers), found)


@pytest.mark.slow
def test_the_ids_are_those_of_the_public_tables(downloads):
    from equimix.datasets._genes import gene_table

    for species, rows in marker_table().groupby("species"):
        assert gene_table(f"{species}_genes")[rows["ensembl"]].tolist() == rows["gene"].tolist()


@allowing("The markers of .* do not vary together")
@pytest.mark.parametrize("n_samples", [1, 2, 5, 20])
@pytest.mark.parametrize("mean", [WHOLE_BLOOD, PBMC], ids=["whole blood", "PBMC"])
def test_blood_has_its_true_levels_from_one_sample_up(mean, n_samples):
    truth = around(mean, n_samples)
    result = em.tl.iecp(tissue_of(truth), markers="blood", interval=0.9, copy=True)
    found, lower, upper = (result.obsm[f"iecp{end}"].to_numpy() for end in ("", "_lower", "_upper"))
    assert np.abs(found - truth).mean(axis=0).max() < 0.1
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.7
    assert np.isfinite(result.varm["iecp"]).all(axis=None)


@pytest.mark.parametrize("kind", range(7))
def test_sorted_cells_alone_are_not_taken_for_blood(kind):
    assert proportions(tissue_of(np.eye(7)[kind])).iloc[0, kind] > 0.85


@allowing("The samples '0' are unlike all others")
def test_a_leukaemia_stands_out_and_leaves_its_cohort_alone():
    truth = around(WHOLE_BLOOD, 15)
    truth[0] = 0.1 * truth[0] + 0.9 * np.eye(7)[3]
    found = proportions(tissue_of(truth))
    assert found["B cells"].iloc[0] > 0.8
    assert found["B cells"].iloc[1:].max() < 0.12


def test_an_edited_list_keeps_its_levels():
    truth = around(np.append(PBMC[:6], 0), 3)
    lists = {name.lower(): genes for name, genes in em.datasets.markers("blood").items() if name != "Neutrophils"}
    assert np.abs(proportions(tissue_of(truth), lists).to_numpy() - truth[:, :6]).max() < 0.1


def test_without_equilibration_neutrophils_have_their_smaller_part_of_the_rna():
    bulk = tissue_of(around(WHOLE_BLOOD, 10))
    assert proportions(bulk, equilibrate=False)["Neutrophils"].mean() == pytest.approx(0.31, abs=0.1)


@allowing("The markers of .* do not vary together", "The samples .* are unlike all others")
@pytest.mark.parametrize("n_samples", [1, 5, 12])
def test_real_whole_blood_is_mostly_neutrophils(shared, n_samples):
    bulk = ad.read_h5ad(shared / "cases" / "based" / "newman_blood" / "bulk.h5ad")[:n_samples].copy()
    found, truth = proportions(bulk).mean(), bulk.obsm["truth"].mean()
    assert found["Neutrophils"] == pytest.approx(truth["Neutrophil"], abs=0.1)
    assert found["B cells"] == pytest.approx(truth["B"], abs=0.04)


@allowing(MORE_THAN_COMPOSITION, "No name fits")
def test_the_lists_name_components_on_ensembl_ids():
    truth, names = np.random.default_rng(0).dirichlet(np.full(7, 3), 30), []
    for naming in ("gene", "ensembl"):
        bulk = em.tl.iecp(tissue_of(truth, naming=naming), 7, copy=True)
        em.tl.name_types(bulk, em.datasets.markers("blood"))
        names.append(list(bulk.obsm["iecp"]))
    assert names[0] == names[1]
    assert "B cells" in names[0]


def test_one_sample_says_which_lists_have_no_known_levels():
    lists = {name: genes[1:3] for name, genes in em.datasets.markers("blood").items()} | {"own": ["other1", "other2"]}
    with pytest.warns(em.EquimixWarning, match="levels of the markers of 'own' are unknown"):
        proportions(tissue_of(PBMC), lists)
