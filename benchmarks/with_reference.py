"""The default with a reference, beyond the scorer: further cases, intervals, unknown content and joined studies."""

from dataclasses import replace
from pathlib import Path

import anndata as ad
import cases as data
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import SHARED, main, peers, show
from scipy.sparse import csr_matrix
from score import Problem, problems, score

import equimix as em

REAL = ("real", "signature", "profiles")
SOLID = ("retina", "rat_brain", "pdac_in_vitro")
METHODS = ("gls", "nnls", "nusvr", "music", "instaprism", "blade")
MYELOID = ["CD14+ Monocytes", "FCGR3A+ Monocytes", "Dendritic cells"]


def geometric_mean(values: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(values).mean())


def kind_of_sample(name: str, case: Problem) -> str:
    if case.modality == "methylation":
        return "Methylation"
    if case.group == "pseudobulk":
        return "Pseudo-bulk"
    return "Solid tissue" if name in SOLID else "Blood cells"


def by_tissue() -> pd.DataFrame:
    """The default against each peer, by kind of sample. A peer without a time is our version of that method."""
    rows = {name: (kind_of_sample(name, one), score(one)["rmse"]) for name, one in problems(SHARED / "cases", "based")}
    ours = pd.DataFrame.from_dict(rows, orient="index", columns=["kind", "gls"])
    pairs = peers("based").drop(columns="kind").reset_index().join(ours, on="case")
    best = pairs.query("method != 'equal shares'").sort_values("rmse").drop_duplicates("case")
    both = pd.concat([pairs, best.assign(method="best of each case")])
    both = both.assign(ratio=both["gls"] / both["rmse"], behind=both["gls"] > both["rmse"], ours=both["cpu_s"].isna())
    table = both.groupby(["kind", "method"]).agg(
        cases=("ratio", "size"), ratio=("ratio", geometric_mean), behind=("behind", "sum"), ours=("ours", "sum")
    )
    show("RMSE of the default over the peer's; the cases where it is behind, and where our version stood in", table)
    return pairs


def plot() -> None:
    """Draw the figure of docs/accuracy.md."""
    pairs = by_tissue().sort_values(["kind", "gls"])
    cases = pairs.drop_duplicates("case").set_index("case")
    kinds = cases["kind"].value_counts()
    figure, axes = plt.subplots(len(kinds), sharex=True, figsize=(6.4, 6.4), height_ratios=kinds, layout="constrained")
    for ax, kind in zip(axes, kinds.index, strict=True):
        own = pairs[pairs["kind"] == kind]
        is_guess = own["method"] == "equal shares"
        ax.plot("gls", "case", "o", data=own.drop_duplicates("case"), color="#d55e00", label="equimix (gls)", zorder=3)
        ax.plot("rmse", "case", "o", data=own[~is_guess], color="#0072b2", mfc="none", label="Published methods")
        ax.plot("rmse", "case", "|", data=own[is_guess], color="black", label="Equal proportions")
        ax.set(xscale="log", ylim=(kinds[kind] - 0.4, -0.6))
        ax.set_title(kind, loc="left", fontsize=10, fontweight="bold")
        ax.grid(axis="y", color="0.92")
        ax.tick_params(labelsize=8)
    ticks = [0.02, 0.05, 0.1, 0.2, 0.4]
    axes[-1].set_xticks(ticks, map(str, ticks))
    axes[-1].minorticks_off()
    axes[-1].set_xlabel("RMSE of the proportions (lower is better)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "accuracy.png", dpi=110)


def further() -> None:
    rows = {}
    for case in data.further_cases():
        methods = ["gls", "nnls"] + ["instaprism", "nusvr"] * (case.modality == "expression")
        rows[case.group, case.name] = {method: case.rmse(case.shares(case.run(method=method))) for method in methods}
    table = pd.DataFrame(rows).T
    show("RMSE on the further cases", table)
    show("Geometric means", table.groupby(level=0).apply(geometric_mean).assign(cases=table.groupby(level=0).size()))


def sparse() -> None:
    rows = {}
    for case in (*data.scorer_cases(), *data.real_blood()):
        shares, truth = case.shares(case.run()), case.truth
        if (absent := (truth == 0).all().to_numpy()).any():
            rows[case.name] = {"absent types together": shares[:, absent].sum(axis=1).mean()}
        if "leucegene" in case.name:
            right = {
                name: shares[truth[name] == 1, place].mean() for place, name in enumerate(truth) if truth[name].any()
            }
            rows[case.name] |= right
    show("Types that a cohort lacks, and the proportion of the right type in pure samples", pd.DataFrame(rows).T)


def alone() -> None:
    rows = {}
    for case in data.scorer_cases():
        singles = np.vstack([case.shares(case.run(case.bulk[[row]])) for row in range(case.bulk.n_obs)])
        rows[case.name] = {"cohort": case.rmse(case.shares(case.run())), "alone": case.rmse(singles)}
    table = pd.DataFrame(rows).T.assign(ratio=lambda table: table["alone"] / table["cohort"])
    show(f"One sample at a time (mean ratio {table['ratio'].mean():.2f})", table)


def foreign() -> None:
    rows = {}
    for case in data.scorer_cases():
        other = data.scorer_case("kang_stim" if case.name in ("velmeshev", "retina") else "velmeshev").bulk.to_df()
        if other.columns.isin(case.bulk.var_names).sum() >= 500:  # not probes, nor another species
            added = other[:1].reindex(columns=case.bulk.var_names, fill_value=0)
            before, after = case.run(), case.run(data.as_bulk(pd.concat([case.bulk.to_df(), added])))
            flagged = after.obs["deconv_flagged"].to_numpy()
            rows[case.name] = {
                "largest move": np.abs(case.shares(after)[:-1] - case.shares(before)).max(),
                "newly flagged": (flagged[:-1] & ~before.obs["deconv_flagged"]).sum(),
                "itself flagged": flagged[-1],
            }
    show("One sample of another tissue added", pd.DataFrame(rows).T.astype(float))


def coverage(case: data.Case, result: ad.AnnData, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
    lower, upper, truth = case.shares(result, "lower"), case.shares(result, "upper"), case.truth.to_numpy()
    return {
        "coverage": ((lower <= truth + 1e-9) & (truth <= upper + 1e-9))[rows].mean(),
        "width": (upper - lower)[rows].mean(),
        "rmse": case.rmse(case.shares(result), rows),
    }


def intervals(method: str = "gls") -> None:
    rows = {}
    for case in (*data.scorer_cases(), *(data.further_cases() if method == "gls" else ())):
        if method == "gls" or case.modality == "expression":
            group = "measured methylation" if case.name == "pdac_methylation" else case.group
            group = "table" if group in ("signature", "profiles") else group
            rows[group, case.name] = coverage(case, case.run(interval=0.9, method=method))
    table = pd.DataFrame(rows).T.sort_index()
    for title, part in (("by case", table), ("mean over each group's cases", table.groupby(level=0).mean())):
        show(f"90% intervals of {method}, {title}", part.assign(width_over_rmse=part["width"] / part["rmse"]))


def comparisons() -> None:
    """For the types that the truth has alone, and in which it varies."""
    rows = {}
    for case in (*data.scorer_cases(), *data.further_cases()):
        if case.modality == "expression":
            result = case.run(interval=0.9)
            stored = pd.Series(result.uns["deconv"]["comparison_error"], result.uns["deconv"]["cell_types"])
            stored = stored.rename(case.merge).loc[lambda own: ~own.index.duplicated(keep=False)]
            errors = (case.shares(result) - case.truth).loc[:, case.truth.std() > 0].div(stored).dropna(axis=1)
            first, second = np.triu_indices(len(errors), 1)
            rows[case.group, case.name] = np.mean(np.abs(errors.values[first] - errors.values[second]) < 1.645 * 2**0.5)
    coverage = pd.Series(rows)
    table = pd.concat([coverage, pd.concat({"all": coverage.droplevel(0)})]).groupby(level=0).agg(["mean", "min"])
    show("Coverage of the 90% intervals of a difference between two samples", table)


def resampled() -> None:
    for method in ("instaprism", "music"):
        intervals(method)


def calibration() -> None:
    rng, rows = np.random.default_rng(0), {}
    for case in (case for case in data.scorer_cases() if case.group in REAL):
        plain = case.run(interval=0.9)
        for draw in range(10):
            order = rng.permutation(case.bulk.n_obs)
            known = case.truth.set_axis(case.bulk.obs_names).iloc[order[:3]]
            result = case.run(interval=0.9, known_proportions=known, merge=case.merge)
            before = {f"{name} before": value for name, value in coverage(case, plain, order[3:]).items()}
            rows[case.group, case.name, draw] = before | coverage(case, result, order[3:])
    table = pd.DataFrame(rows).T.groupby(level=[0, 1]).mean().assign(ratio=lambda t: t["rmse"] / t["rmse before"])
    show("Three measured samples; the others' figures over ten draws", table)
    show(
        "Means", table.groupby(level=0).mean().assign(geometric=table[["ratio"]].groupby(level=0).apply(geometric_mean))
    )


def unknown() -> None:
    def summary(result: ad.AnnData) -> dict[str, float]:
        obs = result.obs
        return {
            "mean": obs["deconv_unexplained"].mean(),
            "flagged": obs["deconv_flagged"].mean(),
            "least fit": obs["deconv_fit"].min(),
        }

    rows = {}
    for case in (*data.scorer_unknown_cases(), *data.further_unknown_cases()):
        result, truth = case.run(interval=0.9), case.truth["other"].to_numpy()
        found, lower, upper = (result.obs[f"deconv_unexplained{end}"].to_numpy() for end in ("", "_lower", "_upper"))
        known = replace(case, truth=case.truth.drop(columns="other").div(1 - truth + 1e-9, axis=0))
        rows[case.name] = {
            "true": truth.mean(),
            **summary(result),
            "one at a time": np.mean(
                [case.run(case.bulk[[row]]).obs["deconv_unexplained"] for row in range(len(truth))]
            ),
            "error": np.abs(found - truth).mean(),
            "r": np.corrcoef(found, truth)[0, 1] if truth.std() > 1e-6 else np.nan,
            "coverage": np.mean((lower <= truth + 1e-6) & (truth <= upper)),
            "rmse among known": known.rmse(known.shares(result)),
        }
    show("The unexplained fraction", pd.DataFrame(rows).T)
    complete = pd.DataFrame({case.name: summary(case.run()) for case in (*data.scorer_cases(), *data.real_blood())}).T
    show("With a complete reference", pd.concat([complete, complete.mean().to_frame("mean").T]))
    wrong = {
        (tissue, name): summary(data.scorer_case(name).run(data.scorer_case(tissue).bulk))
        for tissue in ("pancreas_mismatch", "velmeshev")
        for name in ("monaco_hao", "monaco_pbmc3k", "newman_blood", "kang_ctrl", "kang_stim")
    }
    show("Other tissues against blood references", pd.DataFrame(wrong).T)


def rmse(bulk: object, reference: em.Reference, truth: pd.DataFrame, method: str = "gls") -> float:
    found = em.tl.deconvolve(bulk, reference, method=method, copy=True).obsm["deconv"]
    return float(np.sqrt(np.mean((found.to_numpy() - truth[found.columns].to_numpy()) ** 2)))


def joined() -> None:
    """Two Kang donors are one study and the rest another. They have all types, or share only B cells."""
    case, rng, rows = data.scorer_case("kang_ctrl"), np.random.default_rng(0), {}
    every = case.source.copy()
    every.obs["study"] = np.where(every.obs["donor"].isin(["101", "1015"]), "second", "first")
    split = (every.obs["cell_type"].isin(MYELOID) == (every.obs["study"] == "second")) | (
        every.obs["cell_type"] == "B cells"
    )
    for design, cells in (("all types shared", every), ("B cells shared", every[split].copy())):
        plain = {
            method: rmse(case.bulk, em.pp.reference(cells, donor="donor"), case.truth, method) for method in METHODS
        }
        rows[design, "untouched RMSE"] = plain
        for study in ("first", "second"):
            for label, factors in (("thinned", 0.2), ("gene factors", rng.lognormal(0, 0.5, cells.n_vars))):
                changed, counts, own = cells.copy(), cells.X.toarray(), (cells.obs["study"] == study).to_numpy()
                counts[own] = (
                    rng.binomial(counts[own].astype(int), 0.2) if label == "thinned" else counts[own] * factors
                )
                changed.X = csr_matrix(np.floor(counts + rng.random(counts.shape)))
                joined = em.pp.reference(changed, donor="donor", study="study")
                rows[design, f"{study} {label}"] = {
                    m: rmse(case.bulk, joined, case.truth, m) / plain[m] for m in METHODS
                }
    show("RMSE over that of the untouched reference", pd.DataFrame(rows).T)


def joined_real() -> None:
    hao, pbmc = data.scorer_case("monaco_hao"), data.scorer_case("monaco_pbmc3k")
    parts = {
        "hao": hao.reference().merge_types({"DC": ["cDC", "pDC"]}),
        "pbmc3k": pbmc.reference().merge_types({"Mono": ["cM", "ncM"]}),
    }
    parts["joined"], truth = em.Reference.concat(parts), hao.truth.assign(DC=hao.truth["cDC"] + hao.truth["pDC"])
    show(
        "Monaco's bulk",
        pd.DataFrame({name: {m: rmse(hao.bulk, one, truth, m) for m in METHODS[:-1]} for name, one in parts.items()}).T,
    )


if __name__ == "__main__":
    main(
        by_tissue,
        further,
        sparse,
        alone,
        foreign,
        intervals,
        comparisons,
        resampled,
        calibration,
        unknown,
        joined,
        joined_real,
        plot,
    )
