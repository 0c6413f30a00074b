"""The tests between groups, on designs harder than the scorer's and on real effects; and expression by type."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, main, read, show

# isort: split
import differences
import situations
from score import problem, type_profiles

import equimix as em
from equimix._utils.matrix import closure

N_SAMPLES, N_CELLS, N_SPLITS = 60, 1000, 4
ABUNDANT = 0.05  # of the cells
EXPRESSED_CPM = 100
FLOOR_CPM = 20
CASES, N_SEEDS, N_PERMUTATIONS, N_GENES = SHARED / "cases" / "based", 2, 40, 4000
ISLET_TYPES = ["alpha", "beta", "delta", "gamma", "acinar", "ductal"]
REAL_DESIGNS = [
    "halves",
    "5 a group",
    "8 against the rest",
    "nearly confounded batch",
    "skewed trait",
    "three groups",
    "shallow cases",
]
COMBINED = {
    "noisy few, visits": situations.Situation(sizes=(24, 8), noise=(1, 2), visits=4),
    "five pairs": situations.Situation(sizes=(5, 5), pairs=1),
    "shallow, induced, outliers": situations.Situation(depth=(3e6, 3e5), induced=True, outliers=True),
    "purity, shallow, induced": situations.Situation(tumour=(0.3, 0.6), depth=(3e6, 3e5), induced=True),
    "tumours, noisy few": situations.Situation(sizes=(40, 10), noise=(1, 1.5), tumour=(0.5, 0.5)),
    "purity, pairs": situations.Situation(sizes=(16, 16), tumour=(0.15, 0.6), pairs=1),
}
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


class Trial(NamedTuple):
    """A deconvolved cohort, how to test it, and the truth as types x genes for each unit of the first contrast."""

    bulk: ad.AnnData
    options: dict
    changed: pd.DataFrame
    part: pd.DataFrame


def score(trial: Trial) -> dict[str, float]:
    table = em.tl.differential_expression(trial.bulk, **trial.options)
    table = table[table["contrast"] == table["contrast"].cat.categories[0]]
    types = trial.changed.index.union(table["cell_type"].cat.categories, sort=False)
    changed, part = (frame.reindex(types, fill_value=0) for frame in (trial.changed, trial.part))
    is_changed = (changed != 0).any()
    if "other" in types.difference(trial.changed.index):  # a change in all types is one in `other` too
        changed.loc["other"] = trial.changed.iloc[0] * (trial.changed != 0).all()
    called, genes = table[table["qvalue"] < 0.05], table.loc[table["gene_qvalue"] < 0.05, "gene"].unique()
    rows = types.get_indexer(called["cell_type"]), changed.columns.get_indexer(called["gene"])
    truth, is_findable = changed.to_numpy()[rows], ((changed != 0) & (part > 0.1)).to_numpy()
    if not is_changed.any():
        return {"null calls": len(called)}
    return {
        "fdr": np.sum(truth == 0) / max(1, len(truth)),
        "power": is_findable[rows].sum() / is_findable.sum(),
        "gene fdr": np.sum(~is_changed[genes]) / max(1, len(genes)),
        "coverage": (called["lower"].le(truth) & called["upper"].ge(truth))[truth != 0].mean(),
    }


def show_scores(title: str, trials: Iterator[tuple[str, Trial]]) -> None:
    rows = [{"design": label, **score(trial)} for label, trial in trials]
    show(title, pd.DataFrame(rows).groupby("design", sort=False).mean())


def simulated_trials() -> Iterator[tuple[str, Trial]]:
    for share, seed, name in product((0.08, 0), range(1, N_SEEDS + 1), differences.SIMULATED):
        for label, make in designs(share):
            study = make(CASES / name, seed)
            if pd.crosstab(study.bulk.obs["group"], study.bulk.obs["batch"]).min().max() > 0:  # else not estimable
                yield label, Trial(differences.deconvolved(study), COMPARE, study.changed, study.part)
        study = differences.simulated_study(CASES / name, seed, share)
        yield "own proportions", Trial(study.bulk, COMPARE | {"key": study.shares}, study.changed, study.part)
        for label, situation in COMBINED.items():
            trial = situations.trial(CASES / name, situation, 100 + seed, share)
            study, options = trial.study, {"by": "group", "control": "control", **trial.options}
            yield label, Trial(differences.deconvolved(study), options, study.changed, study.part)


def planted() -> None:
    show_scores("Simulated cohorts, at q < 0.05", simulated_trials())


def islets() -> ad.AnnData:
    bulk, profiles = read("data/bulk_fadista_islets").copy(), type_profiles(read("data/pure_baron_pancreas"))
    em.tl.deconvolve(bulk, profiles.loc[ISLET_TYPES], unit="rna")
    return bulk


@cache
def real_cohorts() -> dict[str, tuple[ad.AnnData, Callable[[ad.AnnData], None]]]:
    """Each cohort with its result, and the way to fit it again."""
    blood, colon = problem(CASES / "sdy420_pbmc3k", "based"), "cases/unknown/colon_tcga"
    pancreas = type_profiles(read("data/pure_baron_pancreas")).loc[ISLET_TYPES]
    sorted_blood = type_profiles(read("data/meth_pure_reinius_blood"))
    cohorts = {
        "arrays": (blood.bulk, blood.reference),
        "islets": (read("data/bulk_fadista_islets"), pancreas),
        "tumours": (read(f"{colon}/bulk"), read(f"{colon}/reference")),
        "methylation": (read("data/meth_bulk_toast_arthritis"), sorted_blood),
    }
    fits = {}
    for name, (bulk, reference) in cohorts.items():
        if bulk.n_vars > N_GENES:
            bulk = bulk[:, np.sort(np.argsort(-bulk.to_df().median().to_numpy())[: 2 * N_GENES : 2])]
        fit = partial(em.tl.deconvolve, reference=reference, unit="rna")
        fit(bulk := bulk.copy())
        fits[name] = bulk, fit
    return fits


def draw_design(label: str, n_samples: int, rng: np.random.Generator) -> tuple[pd.DataFrame, dict]:
    """Annotations for some of the samples, with each one's ``dose`` of the planted change, and the tests' options."""
    n_samples = {"5 a group": 10}.get(label, n_samples)
    order = np.arange(n_samples)
    obs = pd.DataFrame({"dose": 1.0 * (order < 8 if label == "8 against the rest" else order % 2)})
    obs["group"], options = np.where(obs["dose"], "case", "control"), {"by": "group", "control": "control"}
    if label == "nearly confounded batch":
        obs["batch"] = np.where((obs["dose"] > 0) != (order < 6), "a", "b")
        options["covariates"] = "batch"
    elif label == "skewed trait":
        obs["dose"] = (trait := rng.lognormal(0, 1, n_samples)) / trait.std() / 3
        options = {"by": "dose"}
    elif label == "three groups":
        obs["group"] = np.where(order % 6 == 0, "third", obs["group"])
    return obs, options


def real_trial(name: str, label: str, share: float, rng: np.random.Generator) -> Trial:
    """Changes are planted in each type's part of a gene, as the first fit has it."""
    whole, fit = real_cohorts()[name]
    obs, options = draw_design(label, whole.n_obs, rng)
    bulk = whole[rng.permutation(whole.n_obs)[: len(obs)]].copy()
    bulk.obs, dose, x = obs.set_axis(bulk.obs_names), obs[["dose"]].to_numpy(), bulk.to_df().to_numpy(float)
    proportions, profiles = bulk.obsm["deconv"], bulk.varm["deconv"].T.fillna(0)
    is_beta = name == "methylation"
    weights = np.ones(profiles.shape) if is_beta else closure(profiles.to_numpy())
    parts = closure(proportions.to_numpy()[:, :, None] * weights, axis=1)
    part = pd.DataFrame(parts.mean(axis=0), profiles.index, profiles.columns)
    known = part.loc[:, profiles.any() & (part.max() > 0.1)]
    changed = differences.plant(known, rng, share).reindex(columns=part.columns, fill_value=0)
    if name == "tumours":  # the parts of the unknown content are not known, so changes are in all types
        changed *= (changed != 0).all()
    batch = np.outer(obs.get("batch", obs["dose"]) == "a", rng.normal(0, 1, bulk.n_vars))
    if is_beta:
        changed = changed.abs() * np.sign(0.5 - x.mean(axis=0)) / 6
        x = np.clip(x + dose * (parts * changed.to_numpy()).sum(axis=1) + 0.01 * batch, 0, 1)
    else:
        factors = (parts * 2 ** (dose[..., None] * changed.to_numpy())).sum(axis=1) * np.exp(0.2 * batch)
        x = x * factors if name != "islets" else rng.poisson(x * factors)
    bulk.X, settings = x.astype("f4"), {}
    if label == "shallow cases" and is_beta:
        reads = rng.poisson(np.where(dose, 8, 40) * rng.lognormal(0, 0.5, x.shape))
        bulk.X, bulk.layers["reads"], settings = rng.binomial(reads, x) / reads.clip(1), reads, {"coverage": "reads"}
    elif label == "shallow cases":
        bulk.X = rng.poisson(closure(x) * np.where(dose, 5e4, 2e6)).astype("f4")
    fit(bulk, **settings)
    return Trial(bulk, options, changed, part)


def real_trials() -> Iterator[tuple[str, Trial]]:
    rng = np.random.default_rng(0)
    for name, label, share in product(real_cohorts(), REAL_DESIGNS, [0.08] * 2 * N_SEEDS + [0] * N_SEEDS):
        yield f"{name}, {label}", real_trial(name, label, share, rng)


def complications() -> None:
    show_scores("Changes planted in real cohorts, at q < 0.05", real_trials())


def permutations() -> None:
    rng, rows = np.random.default_rng(0), []
    for (name, (whole, _)), label in product(real_cohorts().items(), REAL_DESIGNS[:-1]):
        for _ in range(N_PERMUTATIONS):
            obs, options = draw_design(label, whole.n_obs, rng)
            bulk = whole[rng.permutation(whole.n_obs)[: len(obs)]].copy()
            bulk.obs = bulk.obs.assign(**{column: obs[column].to_numpy() for column in obs})
            genes, types = em.tl.differential_expression(bulk, **options), em.tl.differential_abundance(bulk, **options)
            genes, types = (table[table["contrast"] == types["contrast"].iloc[0]] for table in (genes, types))
            least = {"expression": genes["qvalue"], "gene": genes["gene_qvalue"], "abundance": types["qvalue"]}
            rows.append({"cohort": name, "design": label} | {test: q.min() < 0.05 for test, q in least.items()})
    show("Random groups with any call", pd.DataFrame(rows).groupby(["cohort", "design"], sort=False).mean())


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
    for seed in range(N_SPLITS):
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
    table = table[table["cell_type"].isin(reference.cell_types)].reset_index(drop=True)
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
    main(planted, complications, real, permutations, expression)
