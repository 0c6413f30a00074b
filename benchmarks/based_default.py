"""The default reference-based method: its accuracy beyond the scorer, its intervals, its warnings and its cost.

python benchmarks/based_default.py further sparse alone foreign intervals calibration signatures unknown resampled
python benchmarks/based_default.py scaling overhead           # timing; a quiet machine
OMP_NUM_THREADS=1 python benchmarks/based_default.py cases    # CPU time against Rectangle's
"""

import argparse
import logging
import tempfile
import warnings
from dataclasses import replace
from functools import partial

import anndata as ad
import based_cases as data
import h5py
import numpy as np
import pandas as pd
from common import measure, peers, show

import equimix as em

REAL = ("real", "signature", "profiles")


def geometric_mean(values: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(values).mean())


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
    show("Types that a cohort lacks, and the share of the right type in pure samples", pd.DataFrame(rows).T)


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
        if case.modality == "expression" and case.name != "rat_brain":
            other = data.scorer_case("kang_stim" if case.name in ("velmeshev", "retina") else "velmeshev").bulk.to_df()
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


def signatures() -> None:
    rows = {}
    for case in (*data.scorer_cases(), *data.real_blood()):
        if case.reference().is_signature:
            methods = [
                "gls",
                "nnls",
                "nusvr",
                "music",
                "instaprism",
                em.methods.Blade(alpha=1, shape=1, kappa=1, noise=1),
            ]
            rows[case.name] = {getattr(m, "name", m): case.rmse(case.shares(case.run(method=m))) for m in methods}
    table = pd.DataFrame(rows).T
    show("Every method on tables of marker genes", pd.concat([table, geometric_mean(table).to_frame("mean").T]))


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
    show("The unexplained share", pd.DataFrame(rows).T)
    complete = pd.DataFrame({case.name: summary(case.run()) for case in (*data.scorer_cases(), *data.real_blood())}).T
    show("With a complete reference", pd.concat([complete, complete.mean().to_frame("mean").T]))
    wrong = {
        (tissue, name): summary(data.scorer_case(name).run(data.scorer_case(tissue).bulk))
        for tissue in ("pancreas_mismatch", "velmeshev")
        for name in ("monaco_hao", "monaco_pbmc3k", "newman_blood", "kang_ctrl", "kang_stim")
    }
    show("Other tissues against blood references", pd.DataFrame(wrong).T)


def cases() -> None:
    ours = pd.Series({case.name: measure(case.run, repeats=5).cpu_s for case in data.scorer_cases()})
    table = pd.DataFrame({"gls_s": ours, "rectangle_s": peers("based").loc["rectangle", "cpu_s"]}).dropna()
    table.loc["sum"] = table.sum()
    show("CPU seconds with reference building", table.assign(times_faster=table["rectangle_s"] / table["gls_s"]))


def overhead() -> None:
    rows = {
        case.name: {
            "plain_s": measure(case.run, repeats=3).cpu_s,
            "intervals_s": measure(partial(case.run, interval=0.9), repeats=3).cpu_s,
        }
        for case in data.scorer_cases()
    }
    table = pd.DataFrame(rows).T
    table.loc["sum"] = table.sum()
    show("What intervals add", table.assign(added=table["intervals_s"] / table["plain_s"] - 1))


def scaling(sizes: list[int]) -> None:
    cells = em.datasets.cohort(n_donors=8, cells_per_donor=300, n_genes=15_000, n_types=12)
    reference = em.pp.reference(cells, cell_type="cell_type", donor="donor")
    rng, profiles = np.random.default_rng(0), reference.profiles.to_numpy()
    counts = np.empty((max(sizes), cells.n_vars), np.float32)
    for row in counts:
        row[:] = rng.poisson(1000 * rng.dirichlet(np.ones(len(profiles))) @ profiles)
    rows = {}
    for size in sizes:
        bulk = ad.AnnData(counts[:size], var=cells.var[[]])
        cost = measure(partial(em.tl.deconvolve, bulk, reference))
        rows[size] = {
            "wall_s": cost.wall_s,
            "cpu_s": cost.cpu_s,
            "wall_ms_per_sample": 1000 * cost.wall_s / size,
            "extra_gb": cost.extra_gb,
        }
    show("Samples x 15,000 genes x 12 types", pd.DataFrame(rows).T)


def methylation() -> None:
    rng, n_samples, n_probes = np.random.default_rng(0), 1000, 850_000
    means = np.where(rng.random((6, n_probes)) < 0.002, 0.9, 0.1).astype(np.float32)
    probes, truth = [f"cg{number:08}" for number in range(n_probes)], rng.dirichlet(np.ones(6), n_samples)

    def noisy(values: np.ndarray) -> np.ndarray:
        return (values + 0.02 * rng.standard_normal(values.shape, dtype=np.float32)).clip(0, 1)

    sorted_cells = pd.DataFrame(noisy(np.repeat(means, 6, axis=0)), np.repeat(list("abcdef"), 6), probes)
    with tempfile.TemporaryDirectory() as folder:
        ad.AnnData(obs=pd.DataFrame(index=list(map(str, range(n_samples)))), var=pd.DataFrame(index=probes)).write_h5ad(
            path := f"{folder}/betas.h5ad"
        )
        with h5py.File(path, "a") as file:
            values = file.create_dataset("X", (n_samples, n_probes), np.float32)
            for row, shares in enumerate(truth.astype(np.float32)):
                values[row] = noisy(shares @ means)
        bulk, reference = ad.read_h5ad(path, backed="r"), em.pp.reference(sorted_cells)
        costs = {
            "reference": measure(partial(em.pp.reference, sorted_cells)),
            "deconvolve": measure(partial(em.tl.deconvolve, bulk, reference)),
        }
    rows = {name: {"wall_s": cost.wall_s, "extra_gb": cost.extra_gb} for name, cost in costs.items()}
    error = np.sqrt(np.mean((bulk.obsm["deconv"].to_numpy() - truth) ** 2))
    show(
        f"1,000 x 850,000 from a backed file; {len(reference.var):,} probes chosen, RMSE {error:.4f}",
        pd.DataFrame(rows).T,
    )


def main() -> None:
    accuracy = (further, sparse, alone, foreign, intervals, resampled, calibration, signatures, unknown)
    parts = {part.__name__: part for part in (*accuracy, cases, overhead, methylation)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*parts, "scaling"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 5000, 17_500], help="samples, for scaling")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", em.EquimixWarning)
    logging.disable(logging.WARNING)
    for name in arguments.parts:
        parts.get(name, partial(scaling, arguments.sizes))()


if __name__ == "__main__":
    main()
