"""Error control and power of the tests between groups, where the planted cohorts are too kind, and on real effects.

python benchmarks/group_tests.py            # all the parts that measure accuracy
python benchmarks/group_tests.py scaling    # run it on a quiet machine
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, measure, show
from expression import cpm, mix

import equimix as em

sys.path.append(str(SHARED))
import differences
from score import problem, type_profiles

CASES, N_SEEDS, N_PERMUTATIONS = SHARED / "cases" / "based", 4, 200
COMPARE = {"by": "group", "control": "control", "covariates": ["batch"]}


def read(name: str) -> ad.AnnData:
    return ad.read_h5ad(SHARED / "data" / f"{name}.h5ad")


def plant_several(part: pd.DataFrame, rng: np.random.Generator, share: float) -> pd.DataFrame:
    """Two or three types change, each by its own amount and one in five the other way."""
    changed = part * 0.0
    for gene in rng.choice(part.columns, int(share * part.shape[1]), replace=False):
        able = part.index[part[gene] > 0.05]
        where = rng.permutation(able)[: rng.integers(2, 4)]
        signs = rng.choice([-1, 1]) * rng.choice([1, -1], len(where), p=[0.8, 0.2])
        changed.loc[where, gene] = signs * rng.uniform(0.6, 2, len(where))
    return changed


def without_a_type(study: differences.Study, rank: int) -> differences.Study:
    """The second commonest type is the one whose share is shifted."""
    kept = study.reference.obs["cell_type"] != study.shares.mean().nlargest(rank).index[-1]
    return replace(study, reference=study.reference[kept].copy())


def designs(share: float) -> Iterator[tuple[str, Callable[..., differences.Study]]]:
    study = partial(differences.simulated_study, share=share)

    def several(*arguments: object) -> differences.Study:
        with patch.object(differences, "plant", plant_several):
            return study(*arguments)

    yield "30 a group", study
    yield "5 a group", partial(study, n=10)
    yield "two or three types", several
    yield "third type missing", lambda *arguments: without_a_type(study(*arguments), 3)
    yield "shifted type missing", lambda *arguments: without_a_type(study(*arguments), 2)


def planted_studies() -> Iterator[tuple[str, bool, differences.Study, ad.AnnData]]:
    for share in (0.08, 0):
        for seed in range(1, N_SEEDS + 1):
            real = differences.real_study(CASES / "sdy420_pbmc3k", seed, share)
            yield "real samples", bool(share), real, differences.deconvolved(real)
            for (label, make), name in ((design, name) for design in designs(share) for name in differences.SIMULATED):
                study = make(CASES / name, seed)
                if pd.crosstab(study.bulk.obs["group"], study.bulk.obs["batch"]).min().max() > 0:  # else not estimable
                    yield label, bool(share), study, differences.deconvolved(study)


def planted() -> None:
    rows = []
    for label, has_changes, study, bulk in planted_studies():
        table = em.tl.differential_expression(bulk, **COMPARE)
        found = differences.discoveries(study, table.pivot_table("qvalue", "cell_type", "gene", observed=True))
        called = table[table["qvalue"] < 0.05]
        truth = study.changed.stack().loc[list(zip(called["cell_type"], called["gene"], strict=True))].to_numpy()
        found["coverage"] = called["lower"].le(truth).mul(called["upper"].ge(truth))[truth != 0].mean()
        rows.append({"design": label, **(found if has_changes else {"null calls": found["calls"]})})
    show("Planted changes, at q < 0.05", pd.DataFrame(rows).groupby("design", sort=False).mean())


def islets() -> ad.AnnData:
    bulk, profiles = read("bulk_fadista_islets"), type_profiles(read("pure_baron_pancreas"))
    em.tl.deconvolve(bulk, profiles.loc[["alpha", "beta", "delta", "gamma", "acinar", "ductal"]], unit="rna")
    return bulk


def real_cohorts() -> dict[str, ad.AnnData]:
    blood, arthritis = problem(CASES / "sdy420_pbmc3k", "based"), read("meth_bulk_toast_arthritis")
    em.tl.deconvolve(blood.bulk, blood.reference)
    em.tl.deconvolve(arthritis, type_profiles(read("meth_pure_reinius_blood")), modality="methylation")
    return {"sdy420_pbmc3k": blood.bulk, "bulk_fadista_islets": islets(), "meth_bulk_toast_arthritis": arthritis}


def permutations() -> None:
    rng, rows = np.random.default_rng(0), []
    for name, whole in real_cohorts().items():
        for n_samples in (whole.n_obs, 10):
            for _ in range(N_PERMUTATIONS):
                bulk = whole[rng.permutation(whole.n_obs)[:n_samples]].copy()
                bulk.obs["group"] = np.where(np.arange(n_samples) % 2, "case", "control")
                genes, shares = (
                    em.tl.differential_expression(bulk, "group"),
                    em.tl.differential_abundance(bulk, "group"),
                )
                least = {"expression": genes["qvalue"], "gene": genes["gene_qvalue"], "abundance": shares["qvalue"]}
                rows.append({"cohort": name, "samples": n_samples} | {k: q.min() < 0.05 for k, q in least.items()})
    show("Random groups with any call", pd.DataFrame(rows).groupby(["cohort", "samples"], sort=False).mean())


def real() -> None:
    bulk = islets()
    table = em.tl.differential_abundance(bulk[bulk.obs["hba1c"].notna()], "hba1c", covariates=["age", "gender"])
    show("Islets, for each percent of HbA1c", table.set_index("cell_type"))
    cells, rows = read("sc_kang_stim"), {}
    cells = cells[cells.obs["cell_type"] != "Eryth"]
    for kept in (["ctrl"], ["ctrl", "stim"]):
        reference = em.pp.reference(cells[cells.obs["condition"].isin(kept)].copy(), donor="donor")
        sums = [
            [np.ravel(own[own.obs["cell_type"] == name].X.sum(axis=0)) for name in reference.cell_types]
            for own in (cells[cells.obs["condition"] == condition] for condition in ("stim", "ctrl"))
        ]
        bulk = em.sim.pseudobulk(cells.copy(), by=["donor", "condition"])
        rows[f"8 donors, paired; reference of {kept}"] = agreement(bulk, reference, np.array(sums), subject="donor")
    for seed in range(N_SEEDS):
        rng = np.random.default_rng(seed)
        held_out = cells.obs["donor"].isin(rng.permutation(cells.obs["donor"].unique())[:4]).to_numpy()
        reference = em.pp.reference(cells[~held_out & (cells.obs["condition"] == "ctrl").to_numpy()], donor="donor")
        bulk, parts = mix(
            cells[held_out & cells.obs["cell_type"].isin(reference.cell_types)], reference.cell_types, rng
        )
        sums = np.array([parts[bulk.obs["condition"] == name].sum(axis=0) for name in ("stim", "ctrl")])
        rows[f"60 draws from 4 donors, split {seed}"] = agreement(bulk, reference, sums)
        rows[f"the same with subjects, split {seed}"] = agreement(bulk, reference, sums, subject="donor")
    show("Interferon in pseudo-bulks of Kang cells", pd.DataFrame(rows).T)


def agreement(bulk: ad.AnnData, reference: em.Reference, sums: np.ndarray, subject: str | None = None) -> dict:
    """``sums`` are the counts that were mixed: stimulated and not x types x genes."""
    em.tl.deconvolve(bulk, reference)
    table = em.tl.differential_expression(bulk, "condition", control="ctrl", subject=subject)
    stim, ctrl = cpm(sums) + 20
    truth = np.log2(stim / ctrl)[table["cell_type"].cat.codes, bulk.var_names.get_indexer(table["gene"])]
    called, change = table["qvalue"] < 0.05, table["log2_fold_change"]
    return {
        "calls": called.sum(),
        "right sign": np.mean((change * truth > 0)[called]),
        "r": change[called].corr(pd.Series(truth)[called]),
        "power, twofold": called[(np.abs(truth) > 1) & (table["part"] > 0.1)].mean(),
    }


def scaling() -> None:
    rng, rows = np.random.default_rng(0), {}
    for n_samples, n_genes in ((100, 20_000), (1000, 2000), (1000, 20_000), (100, 85_000), (100, 850_000)):
        modality = "methylation" if n_genes > 20_000 else "expression"
        profiles = pd.DataFrame(rng.beta(0.4, 0.4, (10 if modality == "expression" else 6, n_genes))).rename(
            index=str, columns="g{}".format
        )
        values = rng.dirichlet(np.full(len(profiles), 3), n_samples).astype("f4") @ profiles.to_numpy("f4")
        values *= np.exp(0.05 * rng.standard_normal(values.shape, dtype="f4"))
        bulk = ad.AnnData(values.clip(0, 1), var=profiles.T[[]])
        bulk.obs["group"] = np.where(np.arange(n_samples) % 2, "case", "control")
        em.tl.deconvolve(bulk, profiles.iloc[:, :20_000], method="nnls", modality=modality, scale="linear", unit="rna")
        cost = measure(partial(em.tl.differential_expression, bulk, "group"))
        rows[f"{n_samples:,} x {n_genes:,}, {modality}"] = {"wall_s": cost.wall_s, "extra_gb": cost.extra_gb}
    show("tl.differential_expression", pd.DataFrame(rows).T)


if __name__ == "__main__":
    warnings.simplefilter("ignore", em.EquimixWarning)
    for name in sys.argv[1:] or ("planted", "real", "permutations"):
        {part.__name__: part for part in (planted, real, permutations, scaling)}[name]()
