"""Table 1 of the IECP paper, on all of its data that we have, with standard errors over the draws.

    python benchmarks/iecp_paper.py [--draws 20] [--rounds 4] [--csv scores.csv]

A draw is 30 noise-free Dirichlet(3) mixtures of pure profiles; an in-vitro case is a single draw. Every method runs
alone, with the paper's rule and with ours, after either normalisation (beta values are not scaled to equal totals).
Settings are those of IECP's vignette: threshold 0.95, one round of burn-in, the round with most CEGs, and profiles
capped at the data's maximum in RefFreeEWAS and TOAST. To finish in about ten minutes on two cores, the paper's rule
gets 4 rounds instead of 20, and CDSeq 10,000 reads a sample.
"""

import argparse
import warnings
from dataclasses import asdict
from itertools import product
from pathlib import Path

import anndata as ad
import joblib
import pandas as pd
from common import SHARED, show
from tqdm import tqdm

import equimix as em
from equimix._utils.messages import EquimixWarning, InputError
from equimix.methods.free.base import FreeFit, FreeMethod, FreeProblem

PROFILES = {
    "GSE73721": "pure_iecp_gse73721",
    "GSE220605": "pure_gse220605_celllines",
    "GSE110554": "meth_pure_gse110554_idol",
}
IN_VITRO = ["gse19380", "gse19830", "seqc", "body_map"]
METHODS = {
    "cam3": em.methods.Cam3(),
    "reffreeewas": em.methods.RefFreeEWAS(bounded=True),
    "toast": em.methods.Toast(bounded=True),
    "prede": em.methods.Prede(),
    "cdseq": em.methods.CDSeq(n_reads=10_000),
    "minvol": em.methods.Minvol(),
}
METRICS = ["r", "sample_r", "rmse", "angle"]
# The paper's Table 1 (GSE73721, total counts): each metric without and with IECP.
PAPER = {
    "cam3": [0.905, 0.921, 0.877, 0.899, 0.174, 0.139, 13.86, 13.44],
    "reffreeewas": [0.846, 0.929, 0.853, 0.856, 0.143, 0.142, 22.08, 15.73],
    "toast": [0.844, 0.897, 0.885, 0.905, 0.175, 0.131, 22.64, 19.85],
    "prede": [0.833, 0.935, 0.823, 0.902, 0.099, 0.073, 16.03, 11.64],
    "cdseq": [0.831, 0.885, 0.596, 0.789, 0.115, 0.089, 14.18, 12.96],
}


def remembering(method: FreeMethod) -> FreeMethod:
    """The method, fitting each matrix once: the three rules share round 0."""
    fits: dict[str, FreeFit] = {}

    def fit(_: FreeMethod, problem: FreeProblem) -> FreeFit:
        if (matrix := joblib.hash(problem.x)) not in fits:
            fits[matrix] = method.fit(problem)
        return fits[matrix]

    return type(type(method).__name__, (type(method),), {"fit": fit})(**asdict(method))


def run(data: str, normalize: str, draw: int, methods: list[str], rounds: int) -> pd.DataFrame:
    modality = "methylation" if PROFILES.get(data, "").startswith("meth") else "expression"
    if data in PROFILES:
        profiles = ad.read_h5ad(SHARED / "data" / f"{PROFILES[data]}.h5ad").to_df()
        bulk = em.sim.mixtures(profiles, 30, concentration=3, modality=modality, rng=draw)
    else:
        bulk = ad.read_h5ad(SHARED / "cases" / "free" / data / "bulk.h5ad")
    rules = {
        "none": {"equilibrate": False},
        "published": {"equilibrate": "published", "threshold": 0.95, "burn_in": 1, "max_rounds": rounds},
        "ours": {"equilibrate": True},
    }
    shared = {"n_types": bulk.obsm["truth"].shape[1], "modality": modality, "normalize": normalize, "scale": "linear"}
    rows = []
    with warnings.catch_warnings(action="ignore", category=EquimixWarning), em.limit_threads(1):
        for name in (name for name in methods if modality in METHODS[name].modalities):
            method = remembering(METHODS[name])
            for rule, options in rules.items():
                try:
                    em.tl.iecp(bulk, method=method, **shared, **options)
                except InputError as error:
                    rows.append({"method": name, "rule": rule, "failure": str(error)})
                    continue
                found, baseline = em.tl.evaluate(bulk)[METRICS].to_dict("records")
                rows.append({"method": name, "rule": rule, **found, "equal_shares_rmse": baseline["rmse"]})
    columns = ["method", "rule", *METRICS, "equal_shares_rmse", "failure"]
    return pd.DataFrame(rows, columns=columns).assign(data=data, normalize=normalize, draw=draw)


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """Mean ± standard error. ``rmse_change`` is paired: each draw's RMSE minus that without equilibration."""
    alone = scores[scores["rule"] == "none"].set_index(["method", "draw"])["rmse"].rename("alone")
    scores = scores.join(alone, on=["method", "draw"]).eval("rmse_change = rmse - alone")

    def cell(values: pd.Series) -> str:
        digits = 1 if values.name == "angle" else 3
        return f"{values.mean():.{digits}f}" + (f" ± {values.sem():.{digits}f}" if values.count() > 1 else "")

    groups = scores.groupby(["method", "rule"], sort=False)
    return groups[[*METRICS, "rmse_change"]].agg(cell).assign(draws=groups["rmse"].count())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=4, help="the most rounds of the paper's rule")
    parser.add_argument("--data", nargs="+", choices=[*PROFILES, *IN_VITRO], default=[*PROFILES, *IN_VITRO])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--csv", type=Path, help="also write every draw's scores here")
    args = parser.parse_args()
    jobs = [
        joblib.delayed(run)(data, normalize, draw, args.methods, args.rounds)
        for data, normalize in product(args.data, ("total", "quantile"))
        for draw in range(args.draws if data in PROFILES else 1)
    ]
    scores = pd.concat(tqdm(joblib.Parallel(args.jobs, return_as="generator")(jobs), total=len(jobs), disable=None))
    if args.csv:
        scores.to_csv(args.csv, index=False)
    columns = pd.MultiIndex.from_product([METRICS, ["none", "published"]])
    show("As printed in the paper: GSE73721, total", pd.DataFrame(PAPER, index=columns).T.stack(future_stack=True))
    for (data, normalize), part in scores.groupby(["data", "normalize"], sort=False):
        show(f"{data}, {normalize} (equal shares: RMSE {part['equal_shares_rmse'].mean():.3f})", summarise(part))
    if scores["failure"].notna().any():
        show("Refused", scores.groupby(["data", "normalize", "method", "rule", "failure"]).size().to_frame("draws"))


if __name__ == "__main__":
    main()
