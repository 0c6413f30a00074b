"""The ready references against known proportions, with other gene ids, and their cost. It needs the evaluation data."""

import os
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, main, measure, read, show

import equimix as em
from equimix.datasets._genes import gene_table

os.environ.setdefault("EQUIMIX_DATA", str(SHARED / "catalogue" / "files"))

#: The names of the ready types that count as each type of a truth, as a regular expression.
COUNTED_AS = {
    **{"B": "B cells|Plasma(?:blasts| cells)", "T": "T cells", "T4": "CD4", "T8": "CD8|MAIT", "NK": "^NK"},
    **{"Mono": "[Mm]onocytes", "cM": "^Classical", "ncM": "^Non-classical", "Neutrophil": "Neutro", "Gran": "Granulo"},
    **{"DC": "endritic", "cDC": "Myeloid dendritic", "Myeloid": "[Mm]onocytes|Macro|endritic|Neutro|Granulo|Myeloid"},
    **{"Mast": "Mast", "Endothelial": "Endo", "Fibroblast": "Fibro|Perivascular", "tumour": "Malignant|pithelial"},
    **{
        "endo": "Endo",
        "fibro": "Fibro|Perivascular",
        "immune": "^(?!Endo|Fibro|Perivascular|Malignant|.*pithelial|Adipo)",
    },
    **{"epithelial": "Epithelial", "stromal": "Fibro|Adipo"},
    **{"AST-FB": "Astro", "Microglia": "Microglia", "Microglial": "Microglia", "Astrocytic": "Astro"},
    **{"Neuronal": "Neurons", "Oligodendrocytic": "Oligo"},
    **{f"{name} cell": name.capitalize() for name in ("acinar", "alpha", "beta", "delta", "ductal", "gamma")},
    **{"Bnv": "Naive B", "Bmem": "Memory B", "CD4nv": "Naive CD4", "CD4mem": "Memory CD4", "Treg": "Regulatory"},
    **{"CD8T": "CD8", "Neu": "Neutro", "Eos": "Eosino", "Bas": "Baso"},
}
PBMC = ["hoek_pbmc3k", "monaco_pbmc3k", "finotello_hao", "sdy420_pbmc3k"]
CASES = {
    "blood": ["newman_blood", "gedit_abis"],
    "blood_abis": ["newman_blood", "gedit_abis", *PBMC],
    "pbmc": PBMC,
    "pbmc_census": PBMC,
    **dict.fromkeys(["tumour", "tumour_lung", "tumour_breast"], ["vanderbilt_xing", "pdac_in_vitro"]),
    "brain": ["velmeshev"],
    "pancreas": ["pancreas_mismatch"],
    "mouse_blood": ["petitprez_sorted"],
    "mouse_brain": ["rat_brain"],
    **dict.fromkeys(["blood_methylation_epic", "blood_methylation_450k"], ["salas_twelve"]),
    **dict.fromkeys(["epithelium_methylation", "breast_methylation"], ["pdac_methylation"]),
}


def fit(bulk: ad.AnnData, name: str) -> ad.AnnData:
    return em.tl.deconvolve(bulk, name, unit=bulk.uns.get("case", {}).get("unit", "cells"), copy=True)


def score(fitted: ad.AnnData) -> dict[str, float]:
    """Among the types that both the truth and the reference have."""
    found, truth = fitted.obsm["deconv"], fitted.obsm["truth"]
    members = {name: found.filter(regex=COUNTED_AS[name]) for name in truth if truth[name].any()}
    summed = pd.DataFrame({name: own.sum(axis=1) for name, own in members.items() if own.shape[1]})
    scored = summed.sum(axis=1).mean()
    summed, truth = (table.div(table.sum(axis=1), axis=0) for table in (summed, truth[summed.columns]))
    return {
        "rmse": np.sqrt(((summed - truth) ** 2).mean(axis=None)),
        "r": summed.corrwith(truth).fillna(0).mean(),
        "equal": np.sqrt(((1 / truth.shape[1] - truth) ** 2).mean(axis=None)),
        "scored": scored,
        "unexplained": fitted.obs["deconv_unexplained"].mean(),
        "flagged": fitted.obs["deconv_flagged"].mean(),
    }


def accuracy() -> None:
    rows = {(name, case): score(fit(read(f"cases/based/{case}/bulk"), name)) for name in CASES for case in CASES[name]}
    show("Against known proportions", pd.DataFrame(rows).T)


def purity() -> None:
    rows = {}
    for case in ("colon_tcga", "pdac_in_vitro"):
        for name in ("tumour", "tumour_lung", "tumour_breast"):
            fitted = fit(read(f"cases/unknown/{case}/bulk"), name)
            found = em.get.proportions(fitted, "deconv", other=True).to_df().filter(regex="^other|Malignant|pithelial")
            found, truth = found.sum(axis=1), fitted.obsm["truth"]["other"]
            rows[case, name] = {"mean": found.mean(), "true": truth.mean(), "r": found.corr(truth)}
    show("Malignant, epithelial and unexplained content", pd.DataFrame(rows).T)


def cohorts() -> None:
    islets = fit(read("data/bulk_fadista_islets"), "pancreas")
    blood = fit(read("data/meth_bulk_liu_wholeblood"), "blood_methylation")
    figures = {
        "r of beta cells with HbA1c": islets.obsm["deconv"]["Beta cells"].corr(islets.obs["hba1c"]),
        "neutrophils in whole blood": blood.obsm["deconv"]["Neutrophils"].mean(),
    }
    show("Without a truth", pd.Series(figures).to_frame("value"))


def gene_ids() -> None:
    """Genes whose symbol has no id are lost, as in a table that never had them."""
    symbols, rows = gene_table("human_genes"), {}
    is_ensembl = symbols.index.str.startswith("ENS")
    for name, case in [("blood", "newman_blood"), *(("pbmc", case) for case in PBMC[:3])]:
        bulk = read(f"cases/based/{case}/bulk")
        expected, rows[case] = fit(bulk, name).obsm["deconv"], {}
        for kind, own in (("Ensembl", symbols[is_ensembl].rename("{}.7".format)), ("Entrez", symbols[~is_ensembl])):
            ids = pd.Series(own.index, own.to_numpy()).groupby(level=0).first()
            renamed = bulk[:, bulk.var_names.isin(ids.index)].copy()
            renamed.var_names = ids[renamed.var_names].tolist()
            rows[case][kind] = (fit(renamed, name).obsm["deconv"] - expected).abs().max(axis=None)
    show("Largest difference from the result with symbols", pd.DataFrame(rows).T)


def cost() -> None:
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("blood", "pbmc_census", "brain"):
            em.datasets.reference(name).write(path := Path(folder, "saved.h5ad"))
            rows[name] = {
                way: measure(lambda source=source: em.io.read_reference(source), 3).cpu_s
                for way, source in (("by name", name), ("saved", path))
            }
    show("CPU seconds to open a reference", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main(accuracy, purity, cohorts, gene_ids, cost)
