"""Our methods beside the recorded runs of the original programs: accuracy, and single-thread CPU seconds.

With a reference, our time is that of `pp.reference` and the whole `tl.deconvolve`; without, that of choosing genes and
factorising. As in the records, imports and file reading are left out. So is numba's compilation, but not JAX's.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PJRT_NPROC="1", JAX_PLATFORMS="cpu")

import json
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import cases as data
import numpy as np
import pandas as pd
from common import SHARED, main, measure, peers, read, show

import equimix as em
from equimix._utils.matrix import closure
from equimix._utils.metrics import match_columns
from equimix.methods import Blade, Dissect, FreeProblem, Scaden
from equimix.methods.based.estimate import estimate
from equimix.pp._normalize import normalized
from equimix.tl._matched import Matched

GOLDEN = SHARED / "golden" / "based"
FREE_METHODS = [
    em.methods.RefFreeEWAS(bounded=True),
    em.methods.Prede(),
    em.methods.Toast(bounded=True),
    em.methods.Cam3(),
    em.methods.CDSeq(n_reads=10_000),
]


def parity_case() -> data.Case:
    bulk = read("golden/based/bulk")
    return data.Case("parity", "parity", bulk, bulk.obsm["truth"], read("golden/based/reference"))


def scored(case: data.Case, method: Any, repeats: int = 1) -> dict[str, float]:
    """The RMSE of shares of cells, and that of shares of RNA against the same truth, as some originals were scored."""
    cost = measure(partial(case.run, method=method), repeats)
    shares, sizes = cost.value.obsm["deconv"], cost.value.uns["deconv"]["cell_size"]
    as_cells = case.rmse(case.shares(cost.value))
    cost.value.obsm["deconv"] = pd.DataFrame(closure(shares.to_numpy() * sizes), shares.index, shares.columns)
    return {"rmse": as_cells, "rmse_as_rna": case.rmse(case.shares(cost.value)), "cpu_s": cost.cpu_s}


def on_cases(method: str, peer: str, repeats: int = 3) -> pd.DataFrame:
    theirs = peers("based").loc[peer].dropna(subset="cpu_s")
    ours = pd.DataFrame({name: scored(data.scorer_case(name), method, repeats) for name in theirs.index}).T
    table = ours.join(theirs[["rmse", "cpu_s"]].add_prefix("original_"))
    table = table.eval("rmse_ratio = rmse / original_rmse").eval("times_faster = original_cpu_s / cpu_s")
    show(f"{method} against {peer}: {theirs['cpu_s'].sum() / ours['cpu_s'].sum():.1f} times faster in all", table)
    return table


def on_parity_data(peer: str, methods: dict[str, Any], case: data.Case | None = None, repeats: int = 1) -> None:
    case = case or parity_case()
    seconds = json.loads((GOLDEN / "meta.json").read_text())["runs"][peer]["cpu_seconds"]
    theirs = case.rmse(pd.read_csv(GOLDEN / f"{peer}.csv", index_col=0)[case.truth.columns].to_numpy())
    table = pd.DataFrame({label: scored(case, method, repeats) for label, method in methods.items()}).T
    show(
        f"{peer} on the parity data (the original: RMSE {theirs:.3f})",
        table.assign(times_faster=seconds / table["cpu_s"]),
    )


def gls() -> None:
    on_cases("gls", "rectangle")


def instaprism() -> None:
    table, seconds = on_cases("instaprism", "instaprism"), 0
    for case in map(data.scorer_case, table.index):
        problem = Matched.of(case.bulk, case.reference(), "expression", layer=None, scale=None, mask_var=None).problem
        seconds += (
            measure(case.reference, 3).cpu_s + measure(partial(estimate, em.methods.InstaPrism(), problem), 3).cpu_s
        )
    print(f"Reference and fit alone: {table['original_cpu_s'].sum() / seconds:.1f} times")


def music() -> None:
    on_cases("music", "music")
    case = parity_case()
    controls = replace(case, source=case.source[case.source.obs["condition"] == "ctrl"].copy())
    on_parity_data("music2", {"default": em.methods.Music2(control="ctrl")}, controls, 2)


def nusvr() -> None:
    """Our whole call beside scikit-learn's three fits a sample alone, on the same signature."""
    from sklearn import svm

    def libsvm(signature: pd.DataFrame, bulk: pd.DataFrame) -> None:
        design = (signature - signature.mean(axis=None)) / signature.to_numpy().std(ddof=1)
        for sample in bulk.to_numpy(float):
            for nu in (0.25, 0.5, 0.75):
                svm.NuSVR(nu=nu, kernel="linear").fit(design, (sample - sample.mean()) / sample.std(ddof=1))

    rows = {}
    for case in map(data.scorer_case, ["kang_ctrl", "pancreas_mismatch", "monaco_hao"]):
        signature = case.run(method="nusvr").uns["deconv"]["signature"].set_axis(case.reference().cell_types, axis=1)
        bulk = case.bulk[:, case.bulk.var_names.isin(signature.index)].copy()
        signature = signature.loc[bulk.var_names]
        ours = measure(partial(em.tl.deconvolve, bulk, em.pp.reference(signature.T), method="nusvr", unit="rna"), 3)
        rows[case.name] = {"cpu_s": ours.cpu_s, "sklearn_s": measure(partial(libsvm, signature, bulk.to_df())).cpu_s}
    table = pd.DataFrame(rows).T
    show(f"nusvr: {table['sklearn_s'].sum() / table['cpu_s'].sum():.0f} times faster in all", table)


def blade() -> None:
    on_parity_data("blade", {"one fit": Blade(alpha=1, shape=1, kappa=1, noise=1), "default": Blade()}, repeats=2)


def networks() -> None:
    """The original DISSECT ran two networks on the parity data and on `monaco_hao`, else one; ours runs five."""
    for kind in (Scaden, Dissect):
        on_parity_data(kind().name, {"default": kind(), "fast": kind.fast()})
    on_cases("dissect", "dissect", repeats=1)
    case = parity_case()
    with tempfile.TemporaryDirectory() as folder:
        em.tl.train(case.bulk, case.reference()).write(path := f"{folder}/network.npz")
        cost = measure(lambda: case.run(method=em.io.read_network(path)))
    print(f"Reading and applying a saved Scaden: {cost.cpu_s:.2f} s")


def free() -> None:
    def fit(method: em.methods.FreeMethod, problem: FreeProblem) -> np.ndarray:
        return closure(method.fit(problem.on_genes(method.select_genes(problem.x))).proportions)

    rows = {}
    for method in FREE_METHODS:
        for name, original in peers("free").loc[method.name].dropna(subset="cpu_s").iterrows():
            bulk = read(f"cases/free/{name}/bulk")
            truth, x = bulk.obsm["truth"].to_numpy(), np.array(bulk.X, dtype=np.float64, order="C")
            is_beta = bulk.uns["case"]["group"] == "methylation"
            problem = (
                FreeProblem(x, truth.shape[1], "methylation")
                if is_beta
                else FreeProblem(normalized(x, "total"), truth.shape[1])
            )
            cost = measure(partial(fit, method, problem), 3)
            rmse = np.sqrt(np.mean((truth - cost.value[:, match_columns(truth, cost.value)[1]]) ** 2))
            rows[method.name, name] = {
                "times_faster": original["cpu_s"] / cost.cpu_s,
                "rmse_ratio": rmse / original["rmse"],
            }
    show("Over the cases", pd.DataFrame(rows).T.groupby(level=0).agg(["min", "median", "max"]))


if __name__ == "__main__":
    main(gls, instaprism, music, nusvr, blade, networks, free)
