"""The tests between groups, on designs harder than the scorer's and on real effects; and expression by type."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, main, read, show

# isort: split
import differences
from score import problem, type_profiles

import equimix as em

N_SAMPLES, N_CELLS, N_SPLITS = 60, 1000, 4
ABUNDANT = 0.05  # of the cells
EXPRESSED_CPM = 100
FLOOR_CPM = 20
CASES, N_SEEDS, N_PERMUTATIONS = SHARED / "cases" / "based", 4, 200
COMPARE = {"by": "group", "control": "control", "covariates": ["batch"]}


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
    bulk, profiles = read("data/bulk_fadista_islets").copy(), type_profiles(read("data/pure_baron_pancreas"))
    em.tl.deconvolve(bulk, profiles.loc[["alpha", "beta", "delta", "gamma", "acinar", "ductal"]], unit="rna")
    return bulk


def real_cohorts() -> dict[str, ad.AnnData]:
    blood, arthritis = problem(CASES / "sdy420_pbmc3k", "based"), read("data/meth_bulk_toast_arthritis").copy()
    em.tl.deconvolve(blood.bulk, blood.reference)
    em.tl.deconvolve(arthritis, type_profiles(read("data/meth_pure_reinius_blood")), modality="methylation")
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
    cells, rows = read("data/sc_kang_stim"), {}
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


def mix(cells: ad.AnnData, types: list[str], rng: np.random.Generator) -> tuple[ad.AnnData, np.ndarray]:
    """Bulk samples, and the samples x types x genes counts that they are the sums of."""
    pools = list(cells.obs.groupby(["donor", "condition"], observed=True).indices.items())
    codes = pd.Categorical(cells.obs["cell_type"], types).codes
    usual = np.bincount(codes, minlength=len(types)) / len(codes)
    parts, labels = np.zeros((N_SAMPLES, len(types), cells.n_vars)), []
    for sample in range(N_SAMPLES):
        label, members = pools[sample % len(pools)]
        labels.append(label)
        for code, number in enumerate(rng.multinomial(N_CELLS, rng.dirichlet(15 * usual + 0.1))):
            if len(own := members[codes[members] == code]):
                parts[sample, code] = np.bincount(rng.choice(own, number), minlength=cells.n_obs) @ cells.X
    obs = pd.DataFrame(labels, [f"s{sample}" for sample in range(N_SAMPLES)], ["donor", "condition"])
    return ad.AnnData(parts.sum(axis=1), obs=obs, var=cells.var[[]]), parts


def cpm(counts: np.ndarray) -> np.ndarray:
    return 1e6 * counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-9)


def estimates(bulk: ad.AnnData, reference: em.Reference) -> dict[str, np.ndarray]:
    em.tl.deconvolve(bulk, reference)
    ours = em.tl.cell_type_expression(bulk, "deconv", min_share=0).X.reshape(bulk.n_obs, -1, bulk.n_vars)
    em.tl.deconvolve(bulk, reference, method="instaprism", unit="rna", key_added="prism")
    expected = bulk.obsm["prism"].to_numpy()[:, :, None] * (cpm(reference.type_sums) + 0.01)
    split = bulk.X[:, None] * expected / expected.sum(axis=1, keepdims=True)
    return {"equimix": ours, "bulk": np.broadcast_to(cpm(bulk.X)[:, None], ours.shape), "instaprism": cpm(split)}


def errors(cells: ad.AnnData, seed: int, conditions: list[str]) -> list[dict[str, object]]:
    rng = np.random.default_rng(seed)
    held_out = cells.obs["donor"].isin(rng.permutation(cells.obs["donor"].unique())[:4]).to_numpy()
    training = cells[~held_out & cells.obs["condition"].isin(conditions).to_numpy()]
    reference = em.pp.reference(training, cell_type="cell_type", donor="donor")
    test = cells[held_out & cells.obs["cell_type"].isin(reference.cell_types).to_numpy()].copy()
    bulk, parts = mix(test, reference.cell_types, rng)
    rows, frequency = [], cells.obs["cell_type"].value_counts(normalize=True)
    for method, values in estimates(bulk, reference).items():
        for code, name in enumerate(reference.cell_types):
            if frequency[name] < ABUNDANT:
                continue
            present = parts[:, code].sum(axis=1) > 0.02 * bulk.X.sum(axis=1)
            genes = cpm(parts[present, code]).mean(axis=0) > EXPRESSED_CPM
            truth, guess = cpm(parts[present, code])[:, genes], values[present, code][:, genes]
            stimulated = (bulk.obs["condition"] == "stim").to_numpy()[present]
            if stimulated.all() or not stimulated.any():
                continue
            true_change, change = (
                np.log2((x[stimulated].mean(axis=0) + FLOOR_CPM) / (x[~stimulated].mean(axis=0) + FLOOR_CPM))
                for x in (truth, guess)
            )
            rows.append(
                {
                    "cell_type": name,
                    "method": method,
                    "response RMSE": np.sqrt(np.mean((change - true_change) ** 2)),
                    "response r": np.corrcoef(change, true_change)[0, 1],
                    "per sample RMSE": np.sqrt(np.log2((guess + FLOOR_CPM) / (truth + FLOOR_CPM)).var(axis=0).mean()),
                }
            )
    return rows


def expression() -> None:
    """Each type's estimated response to interferon in held-out donors, against the cells that were mixed."""
    for kept in (["ctrl"], ["ctrl", "stim"]):
        rows = [row for seed in range(N_SPLITS) for row in errors(read("data/sc_kang_stim"), seed, kept)]
        show(
            f"Reference of {' and '.join(kept)} cells",
            pd.DataFrame(rows).groupby(["cell_type", "method"]).mean().unstack(),
        )


if __name__ == "__main__":
    main(planted, real, permutations, expression)
