"""One fit of each published reference-free method, beside the original's CPU time at the same settings.

    python benchmarks/free_published.py [--methods cam3 toast] [--cases seqc] [--repeats 3]

A fit is the gene selection and the factorisation, on samples of equal totals, with one thread and warm compiled code.
It exits with 1 if a method misses its target on any case.
"""

import argparse
import sys
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, measure, peers, show

import equimix as em
from equimix._utils.matrix import closure
from equimix._utils.metrics import match_columns
from equimix.methods.free.base import FreeFit, FreeMethod, FreeProblem
from equimix.pp._normalize import normalized

# The originals' settings, and how many times faster a fit has to be.
METHODS = {
    "reffreeewas": (em.methods.RefFreeEWAS(bounded=True), 50),
    "prede": (em.methods.Prede(), 50),
    "toast": (em.methods.Toast(bounded=True), 50),
    "cam3": (em.methods.Cam3(), 50),
    "cdseq": (em.methods.CDSeq(n_reads=10_000), 5),
}


def fit(method: FreeMethod, problem: FreeProblem) -> FreeFit:
    return method.fit(problem.on_genes(method.select_genes(problem.x)))


def run(name: str, case: str, repeats: int) -> dict[str, object]:
    bulk, original = ad.read_h5ad(SHARED / "cases" / "free" / case / "bulk.h5ad"), peers("free").loc[name, case]
    truth, x = bulk.obsm["truth"].to_numpy(), np.array(bulk.X, dtype=np.float64, order="C")
    if bulk.uns["case"]["group"] == "methylation":
        problem = FreeProblem(x, truth.shape[1], "methylation")
    else:
        problem = FreeProblem(normalized(x, "total"), truth.shape[1])
    cost = measure(partial(fit, METHODS[name][0], problem), repeats)
    found = closure(cost.value.proportions)
    return {
        "method": name,
        "case": case,
        "cpu_s": cost.cpu_s,
        "original_cpu_s": original["cpu_s"],
        "times_faster": original["cpu_s"] / cost.cpu_s,
        "rmse": np.sqrt(np.mean((truth - found[:, match_columns(truth, found)[1]]) ** 2)),
        "original_rmse": original["rmse"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    jobs = [job for job in peers("free").index if job[0] in args.methods and (not args.cases or job[1] in args.cases)]
    with em.limit_threads(1):
        rng = np.random.default_rng(0)
        warm_up = FreeProblem(rng.dirichlet([1, 1], 8) @ rng.gamma(1, 100, (2, 300)), 2)
        for name in args.methods:
            fit(METHODS[name][0], warm_up)
        table = pd.DataFrame([run(*job, args.repeats) for job in jobs]).set_index(["method", "case"])
    show("One fit", table)
    summary = table.groupby("method")["times_faster"].agg(["min", "median", "max"])
    summary["target"] = [METHODS[name][1] for name in summary.index]
    show("Times faster than the original, over the cases", summary)
    return int((summary["min"] < summary["target"]).any())


if __name__ == "__main__":
    sys.exit(main())
