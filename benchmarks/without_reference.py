"""The default without a reference, beyond the scorer: further cases, equilibration rules and intervals."""

import warnings
from collections.abc import Iterator
from functools import partial

import anndata as ad
import cases as data
import numpy as np
import pandas as pd
from common import SHARED, main, peers, read, show
from left_out import leave_out
from scipy.optimize import linear_sum_assignment
from scipy.stats import gmean
from score import accuracy, ratios
from trials_free import BLIND, CLASSES, MIXTURES, WITH_MARKERS, Trial, further_cohorts, marker_trial

import equimix as em
from equimix._utils.matrix import closure
from equimix._utils.metrics import match_columns
from equimix._utils.types import Floats
from equimix.methods.free.anchors import gene_levels

DRAWS = 20
SIMULATED = ["gse73721_paper", "gse220605", "gse73721_noisy", "gse220605_noisy", "dice_noisy"]
# A built-in type's name in the tumours' truths.
TUMOUR = {
    "T cells": ["T", "immune"],
    "NK cells": ["NK", "immune"],
    "B cells": ["B", "immune"],
    "Plasma cells": ["B", "immune"],
    "Macrophages": ["Myeloid", "myeloid", "immune"],
    "Mast cells": ["Mast"],
    "Fibroblasts": ["Fibroblast", "fibro", "fibroblast"],
    "Endothelial cells": ["Endothelial", "endo", "endothelial"],
    "Epithelial cells": ["tumour", "malignant"],
}


def designed() -> dict[str, ad.AnnData]:
    return {case.name: ad.read_h5ad(case / "bulk.h5ad") for case in sorted((SHARED / "cases" / "free").iterdir())}


def pure(name: str) -> Floats:
    return np.asarray(read(f"data/{name}").X, dtype=float)


def mean_cells(name: str, types: list[str]) -> Floats:
    cells = read(f"data/{name}")
    return np.array([np.asarray(cells[cells.obs["cell_type"] == kind].X.mean(axis=0)).ravel() for kind in types])


def with_truth(x: Floats, truth: Floats, group: str = "simulated") -> ad.AnnData:
    bulk = ad.AnnData(x, uns={"case": {"group": group}})
    bulk.obsm["truth"] = pd.DataFrame(truth, bulk.obs_names).add_prefix("type_")
    return bulk


def mixed(
    profiles: Floats, rng: np.random.Generator, *, reads: float | None = 2e7, skew: float = 0, batch: float = 0
) -> ad.AnnData:
    """The paper's design, or with ``reads`` the noisy one. ``skew`` spreads the types' log mean proportions."""
    truth = rng.dirichlet(3 * rng.lognormal(0, skew, len(profiles)), 30)
    if reads is None:
        return with_truth(1e6 * closure(truth @ profiles), truth)
    x = np.array([proportions @ (profiles * rng.lognormal(0, 0.2, profiles.shape)) for proportions in truth])
    x[::2] *= rng.lognormal(0, batch, x.shape[1])
    return with_truth(rng.poisson(closure(x) * reads * rng.uniform(0.5, 1.5, (30, 1))).astype(float), truth)


def mixed_betas(profiles: Floats, rng: np.random.Generator, n_samples: int = 30) -> ad.AnnData:
    truth = rng.dirichlet(np.full(len(profiles), 3), n_samples)
    x = truth @ profiles
    return with_truth(np.clip(x + rng.normal(0, 0.01, x.shape), 0, 1), truth, "methylation")


def subsets(profiles: Floats, rng: np.random.Generator, count: int) -> Iterator[Floats]:
    """Random sets of three types and more."""
    for draw in range(count):
        yield profiles[rng.permutation(len(profiles))[: 3 + draw % (len(profiles) - 2)]]


def tissues() -> dict[str, Floats]:
    """Profiles whose totals stand for the sizes of their cells."""
    blood = ["CD4 T cells", "CD14+ Monocytes", "B cells", "NK cells", "Dendritic cells"]
    islet = ["alpha cell", "beta cell", "gamma cell", "ductal cell", "acinar cell"]
    return {
        "brain": pure("pure_iecp_gse73721"),
        "cell lines": pure("pure_gse220605_celllines"),
        "blood": mean_cells("sc_kang_stim", blood),
        "pancreas": mean_cells("sc_segerstolpe_pancreas", islet),
    }


def modality_of(bulk: ad.AnnData) -> str:
    return "methylation" if "methylation" in map(bulk.uns["case"].get, ("group", "modality")) else "expression"


def fit(bulk: ad.AnnData, **options: object) -> ad.AnnData:
    modality = modality_of(bulk)
    em.tl.iecp(bulk, n_types=bulk.obsm["truth"].shape[1], modality=modality, **options)
    return bulk


def scores(bulk: ad.AnnData) -> dict[str, float]:
    """Accuracy with and without equilibration and of equal proportions, the 90% intervals, and any warning."""
    truth = bulk.obsm["truth"]
    plain = accuracy(truth, fit(bulk, equilibrate=False).obsm["iecp"], match=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimate = fit(bulk, interval=0.9).obsm["iecp"]
    n_types = truth.shape[1]
    order = linear_sum_assignment(np.nan_to_num(np.corrcoef(truth.T, estimate.T)[:n_types, n_types:]), True)[1]
    lower, upper = (bulk.obsm[f"iecp_{end}"].to_numpy()[:, order] for end in ("lower", "upper"))
    return accuracy(truth, estimate, match=True) | {
        "plain_rmse": plain["rmse"],
        "plain_r": plain["r"],
        "equal": np.sqrt(np.mean((truth.to_numpy() - 1 / n_types) ** 2)),
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
        "width": np.mean(upper - lower),
        "warned": bool(caught),
    }


def mean_scores(groups: dict[str, Iterator[ad.AnnData]]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.DataFrame(map(scores, bulks)).mean() for name, bulks in groups.items()}).T


def open_cases() -> None:
    table = mean_scores({name: iter([bulk]) for name, bulk in designed().items()})
    show("Cases with known proportions", table)
    show("Against the original programs", ratios(table, peers("free").reset_index()))
    gain = np.exp(np.log(table["rmse"] / table["plain_rmse"])[SIMULATED].mean())
    print(f"\nRMSE with equilibration over without, five simulated cases: {gain:.2f}")
    noisy = table.filter(like="noisy", axis=0).mean()
    print(f"Noisy cases: coverage {noisy['coverage']:.2f}, width {noisy['width'] / noisy['rmse']:.1f} RMSE")


def paper_draws() -> None:
    brain, rng = pure("pure_iecp_gse73721"), np.random.default_rng(0)
    genes = {"all genes": brain, "no constant genes": brain[:, np.ptp(brain, axis=0) > 0]}
    groups = {name: map(partial(mixed, rng=rng, reads=None), [kept] * DRAWS) for name, kept in genes.items()}
    groups["unequal mean proportions"] = (mixed(brain, rng, reads=None, skew=0.8) for _ in range(DRAWS))
    show(f"GSE73721, {DRAWS} draws ", mean_scores(groups))


def fresh() -> None:
    rng, groups = np.random.default_rng(1), {}
    designs = {"noisy": {}, "unequal": {"skew": 0.8}, "shallow": {"reads": 1e5}, "batch": {"batch": 0.2}}
    for tissue, profiles in tissues().items():
        for design, options in designs.items():
            groups[f"{tissue}, {design}"] = map(partial(mixed, rng=rng, **options), subsets(profiles, rng, DRAWS // 4))
    for name in ("meth_pure_gse110554_idol", "meth_pure_edec_breast"):
        groups[name] = map(partial(mixed_betas, rng=rng), subsets(pure(name), rng, DRAWS // 4))
    show("Fresh simulations", mean_scores(groups))


def donors() -> None:
    chosen = {
        "sc_kang_ctrl": ["CD4 T cells", "CD14+ Monocytes", "B cells", "NK cells"],
        "sc_velmeshev_brain": ["Microglia", "AST-FB", "Endothelial"],
        "sc_segerstolpe_pancreas": ["alpha cell", "beta cell", "ductal cell"],
    }
    groups = {}
    for name, types in chosen.items():
        cells = read(f"data/{name}")
        cells = cells[cells.obs["cell_type"].isin(types)].copy()
        for label, donor in (("by donor", "donor"), ("pooled", None)):
            draw = partial(em.sim.mixtures, cells, 40, donor=donor, condition=None, concentration=3)
            bulks = [draw(rng=seed) for seed in range(DRAWS // 4)]
            groups[f"{name}, {label}"] = (with_truth(bulk.X, bulk.obsm["truth"].to_numpy()) for bulk in bulks)
    degraded = read("data/mix_gse64098_celllines")
    intact = degraded[~degraded.obs["degraded"]]
    parts = {"all": degraded, "intact": intact, "intact, one protocol": intact[intact.obs["library"] == "mRNA"]}
    for label, kept in parts.items():
        groups[f"gse64098, {label}"] = iter([with_truth(np.array(kept.X), np.asarray(kept.obsm["truth"]))])
    show("Pseudo-bulks of real cells, and degraded RNA", mean_scores(groups))


def cohorts() -> None:
    def row(cohort: data.Cohort, n_markers: int) -> dict[str, float]:
        markers = {name: cohort.markers[name][:n_markers] for name in cohort.truth} if n_markers else None
        truth, n_types = cohort.truth, cohort.truth.shape[1]
        result = em.tl.iecp(cohort.bulk, n_types, markers=markers, interval=0.9, copy=True)
        order = np.arange(n_types) if markers else match_columns(truth.to_numpy(), result.obsm["iecp"].to_numpy())[1]
        found, lower, upper = (result.obsm[f"iecp{end}"].to_numpy()[:, order] for end in ("", "_lower", "_upper"))
        scored = accuracy(truth, pd.DataFrame(found, truth.index, truth.columns), match=not markers)
        return {
            "rmse": scored["rmse"] / np.sqrt(np.mean((truth.to_numpy() - 1 / n_types) ** 2)),
            "r": scored["r"],
            "spread": np.median(found.std(axis=0) / truth.std(ddof=0)),
            "coverage": np.mean((lower <= truth) & (truth <= upper)),
            "width": np.mean(upper - lower),
        }

    given = [*data.cohorts(), *further_cohorts()]
    for label, n_markers in (("25 markers", 25), ("5 markers", 5), ("blind", 0)):
        table = pd.DataFrame({(one.group, one.name): row(one, n_markers) for one in given}).T
        groups = table.groupby(level=0, sort=False)
        summary = groups.mean().assign(rmse=groups["rmse"].agg(gmean), least_coverage=groups["coverage"].min())
        show(f"Cohorts, {label} (RMSE and spread over those of equal proportions and the truth)", summary)


def built_in() -> None:
    blood = data.BUILT_IN["newman_blood"][1] | {"Neutrophils": ["Neutrophil", "Gran"]}
    brain = data.BUILT_IN["velmeshev"][1] | {"Astrocytes": ["Astrocytic"], "Microglia": ["Microglial"]}
    brain |= dict.fromkeys(["Excitatory neurons", "Inhibitory neurons"], ["Neuronal"]) | {
        "Oligodendrocytes": ["Oligodendrocytic"]
    }
    labels = data.BUILT_IN | {"pancreas_mismatch": data.BUILT_IN["fadista"], "rat_brain": ("brain", brain)}
    labels |= dict.fromkeys(["gedit_in_vitro", "leucegene_sorted", "petitprez_sorted"], ("blood", blood))
    labels |= dict.fromkeys(["pdac_in_vitro", "vanderbilt_xing", "atlas_0", "atlas_1"], ("tumour", TUMOUR))

    def row(one: data.Cohort) -> dict[str, float]:
        tissue, names = labels[one.name]

        def estimate(bulk: ad.AnnData, **options: object) -> ad.AnnData:
            return em.tl.iecp(bulk, markers=tissue, copy=True, **options)

        truth, found = data.on_common_types(one.truth, estimate(one.bulk).obsm["iecp"], names)
        truth = truth.div(truth.sum(axis=1), axis=0)
        alone = pd.concat([estimate(one.bulk[[name]].copy()).obsm["iecp"] for name in one.bulk.obs_names[:24]])
        alone = data.on_common_types(one.truth, alone, names)[1]
        return accuracy(truth, found, match=False) | {
            "rmse_alone": accuracy(truth[:24], alone, match=False)["rmse"],
            "equal": accuracy(truth, found * 0 + 1, match=False)["rmse"],
        }

    given = (*data.scorer_cohorts(), *data.measured(), *further_cohorts())
    show("Built-in markers", pd.DataFrame({one.name: row(one) for one in given if one.name in labels}).T)


def left_out_markers() -> None:
    given = (*data.cohorts(), *further_cohorts())
    leave_out("25 markers", [marker_trial(one, is_blind=False) for one in given], CLASSES, WITH_MARKERS)


def left_out_blind() -> None:
    given = (*data.cohorts(), *further_cohorts())
    leave_out("Blind", [marker_trial(one, is_blind=True) for one in given], CLASSES, BLIND)


def left_out_simplex() -> None:
    rng, bulks = np.random.default_rng(4), designed()
    designs = [{}, {"skew": 0.8}, {"reads": 1e5}, {"batch": 0.2}]
    for study, profiles in zip(("iecp", "gse220605", "kang", "segerstolpe"), tissues().values(), strict=True):
        for number, (kept, design) in enumerate(zip(subsets(profiles, rng, 4), designs, strict=True)):
            bulks[f"{study}_{number}"] = mixed(kept, rng, **design)
    for number, kept in enumerate(subsets(pure("meth_pure_edec_breast"), rng, 2)):
        bulks[f"edec_{number}"] = mixed_betas(kept, rng)

    def proportions(bulk: ad.AnnData) -> Floats:
        return fit(bulk, method="simplex").obsm["iecp"].to_numpy()

    leave_out(
        "Simplex",
        [Trial(name, bulk.obsm["truth"], partial(proportions, bulk), True) for name, bulk in bulks.items()],
        CLASSES,
        MIXTURES,
    )


def median_ratio(profiles: Floats, floor: float = 0, fraction: float = 1) -> Floats:
    """Log levels from the genes above a quantile; with ``fraction``, from those nearest a floating reference."""
    means = profiles.mean(axis=1)
    logs = np.log(profiles[profiles.all(axis=1) & (means >= np.quantile(means[means > 0], floor))])
    logs -= logs.mean(axis=1, keepdims=True)
    levels = np.zeros(profiles.shape[1])
    for _ in range(20):
        distances = ((logs - levels) ** 2).sum(axis=1)
        levels = np.median(logs[distances <= np.quantile(distances, fraction)], axis=0)
    return levels


def rule_errors(bulk: ad.AnnData) -> dict[str, float]:
    proportions, profiles = fit(bulk, equilibrate=False).obsm["iecp"], bulk.varm["iecp"].to_numpy()
    estimates = {
        "none": proportions,
        "published": fit(bulk, equilibrate="published").obsm["iecp"],
        "median ratio": proportions * np.exp(median_ratio(profiles)),
        "with floor": proportions * np.exp(median_ratio(profiles, 0.3)),
        "floating": proportions * np.exp(median_ratio(profiles, 0, 0.2)),
        "floating, floor": proportions * np.exp(median_ratio(profiles, 0.3, 0.2)),
        "our genes alone": proportions * np.exp(gene_levels(profiles, proportions.mean().to_numpy())),
        "default": fit(bulk).obsm["iecp"],
    }
    return {rule: accuracy(bulk.obsm["truth"], found, match=True)["rmse"] for rule, found in estimates.items()}


def rules() -> None:
    rng = np.random.default_rng(2)
    rows = {name: rule_errors(bulk) for name, bulk in designed().items() if not name.startswith("gse110554")}
    rows["five simulated cases"] = np.exp(np.log(pd.DataFrame(rows)[SIMULATED]).mean(axis=1))
    for label, skew in (("equal", 0), ("unequal", 0.8)):
        sets = [kept for profiles in tissues().values() for kept in subsets(profiles, rng, DRAWS // 4)]
        errors = pd.DataFrame([rule_errors(mixed(kept, rng, skew=skew)) for kept in sets])
        rows[f"fresh, {label} mean proportions"] = np.exp(np.log(errors).mean())
    show("RMSE by equilibration rule (the last rows are geometric means)", pd.DataFrame(rows).T)


def n_types() -> None:
    def choice(bulk: ad.AnnData) -> dict[str, int]:
        table = em.tl.choose_n_types(bulk, modality=modality_of(bulk))
        chosen, truth = table.loc[table["chosen"], "n_types"].item(), bulk.obsm["truth"].shape[1]
        plausible = table.loc[table["plausible"], "n_types"].tolist()
        return {
            "truth": truth,
            "chosen": chosen,
            "right": chosen == truth,
            "decided": len(plausible) == 1,
            "truth_plausible": truth in plausible,
        }

    rng = np.random.default_rng(3)
    found = pd.DataFrame(choice(mixed(kept, rng)) for kept in subsets(tissues()["cell lines"], rng, 2 * DRAWS))
    show("Number of types, noisy mixtures of cell lines", found.groupby("truth").mean())
    given = {
        one.name: with_truth(one.bulk.X, one.truth.to_numpy()) for one in (*data.scorer_cohorts(), *data.pseudobulks())
    }
    show("Number of types, cohorts", pd.DataFrame({name: choice(bulk) for name, bulk in given.items()}).T)
    show("Number of types, cases", pd.DataFrame({name: choice(bulk) for name, bulk in designed().items()}).T)


if __name__ == "__main__":
    main(
        open_cases,
        paper_draws,
        fresh,
        donors,
        cohorts,
        built_in,
        left_out_markers,
        left_out_blind,
        left_out_simplex,
        rules,
        n_types,
    )
