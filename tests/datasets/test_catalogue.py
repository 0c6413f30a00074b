"""The real ready references. Their files are among the evaluation data."""

import re

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix.datasets._convert import Recipe, ready_names
from equimix.datasets._downloads import catalogue
from equimix.datasets._genes import gene_table

pytestmark = pytest.mark.filterwarnings("ignore:Some types are too alike")
# Each ready type with this in its name must lead in that gene; the others' labels could be swapped unnoticed.
MARKERS = {
    **{"B cells": "MS4A1", "T cells": "CD3D", "NK cells": "KLRF1", "Plasma(blasts| cells)": "TNFRSF17"},
    **{"Neutrophils": "FCGR3B", "Mast": "CPA3", "ndothelial": "CDH5", "Fibroblasts": "DCN", "Beta": "INS"},
    **{"Alpha": "GCG", "Delta cells": "SST", "Gamma cells": "PPY", "Astro": "AQP4", "Oligodendrocytes": "MOG"},
    **{"Excitatory": "SLC17A7", "Inhibitory": "GAD1", "type 2": "SFTPC", "Ventricular": "MYL2", "Atrial": "NPPA"},
}
COUNTED_AS = {"B": "B cells|Plasma ", "T": "T cells", "T4": "CD4", "T8": "CD8", "NK": "NK", "Mono": "monocytes"}
COUNTED_AS |= {"cDC": "Myeloid dendritic", "pDC": "Plasmacytoid", "Neutrophil": "Neutrophils"}


def test_the_catalogue_is_complete():
    table = em.datasets.references()
    assert list(table) == ["name", "species", "tissue", "modality", "cell_types", "size", "licence", "citation"]
    assert all(Recipe.named(name).cell_size.min() > 0 for name in table.query("modality == 'expression'")["name"])
    assert all(re.fullmatch(r"https://.*/[0-9a-f]{40}/.*", one["url"]) for one in catalogue()["files"].values())


@pytest.mark.parametrize("name", ready_names())
def test_each_converts_and_its_types_have_their_markers(downloads, name):
    reference, recipe = em.datasets.reference(name), Recipe.named(name)
    profiles = reference.profiles.rename(columns=str.upper)
    assert (reference.cell_types, reference.source["name"]) == (list(recipe.types), name)
    if recipe.modality == "methylation":
        assert 0 <= profiles.min(axis=None) < 0.1 < 0.9 < profiles.max(axis=None) <= 1
        return
    leaders = {
        pattern: profiles[gene].idxmax()
        for pattern, gene in MARKERS.items()
        if gene in profiles and any(re.search(pattern, kind) for kind in profiles.index)
    }
    assert len(leaders) >= 2
    assert {pattern: kind for pattern, kind in leaders.items() if not re.search(pattern, kind)} == {}


@pytest.mark.filterwarnings("ignore:The reference explains . of 8 samples poorly")
def test_blood_is_counted_as_flow_cytometry_counts_it(shared, downloads):
    scores = []
    for case in ("newman_blood", "hoek_pbmc3k", "monaco_hao", "finotello_hao"):
        bulk = ad.read_h5ad(shared / "cases" / "based" / case / "bulk.h5ad")
        em.tl.deconvolve(bulk, "blood" if "Neutrophil" in bulk.obsm["truth"] else "pbmc")
        found, truth = bulk.obsm["deconv"], bulk.obsm["truth"]
        summed = pd.DataFrame({kind: found.filter(regex=COUNTED_AS[kind]).sum(axis=1) for kind in truth})
        scores.append([np.sqrt(((summed - truth) ** 2).mean(axis=None)), summed.corrwith(truth).mean()])
    error, correlation = np.mean(scores, axis=0)
    assert error <= 0.05
    assert correlation >= 0.8


def test_cohorts_without_a_truth_are_plausible(shared, downloads):
    islets = ad.read_h5ad(shared / "data" / "bulk_fadista_islets.h5ad")
    em.tl.deconvolve(islets, "pancreas")
    assert islets.obsm["deconv"]["Beta cells"].corr(islets.obs["hba1c"]) < -0.3
    blood = ad.read_h5ad(shared / "data" / "meth_bulk_liu_wholeblood.h5ad")
    em.tl.deconvolve(blood, "blood_methylation")
    assert 0.55 < blood.obsm["deconv"]["Neutrophils"].mean() < 0.7


@pytest.mark.slow
def test_the_real_tables_of_genes(downloads):
    assert gene_table("human_genes")[["ENSG00000198851", "916", "3117"]].tolist() == ["CD3E", "CD3E", "HLA-DQA1"]
    assert gene_table("mouse_genes")[["ENSMUSG00000032093", "12501"]].tolist() == ["Cd3e", "Cd3e"]
    assert gene_table("human_aliases")[["FAM26F", "SEPT2"]].tolist() == ["CALHM6", "SEPTIN2", "SEPTIN6"]
