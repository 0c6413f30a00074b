"""Speed and accuracy of the published reference-based methods, beside their originals' recorded runs.

    python benchmarks/based_published.py                      # all parts but `dissect-cases`, about 7 minutes
    python benchmarks/based_published.py cases music2 nusvr   # the quick parts

Times are single-thread CPU seconds of `pp.reference` and `tl.deconvolve` together. As in the recorded times, imports
and file reading are left out; so is numba's one-off compilation, but not JAX's, which every process pays.
"""

import argparse
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PJRT_NPROC="1", JAX_PLATFORMS="cpu")

import json

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, measure, peers, show

import equimix as em
from equimix._utils.metrics import overall
from equimix.methods import Blade, Dissect, NuSVR, Scaden

GOLDEN = SHARED / "golden" / "based"
# Small enough for the default run, and of three kinds: simulated, mismatched and real bulk.
SMALL_CASES = ["kang_ctrl", "pancreas_mismatch", "monaco_hao"]


class Case:
    """A bulk with known proportions, and the cells or profiles of its reference."""

    def __init__(self, name: str) -> None:
        folder = GOLDEN if name == "golden" else SHARED / "cases" / "based" / name
        self.name = name
        self.bulk, self.cells = (ad.read_h5ad(folder / f"{part}.h5ad") for part in ("bulk", "reference"))
        self.about = self.bulk.uns.get("case", {"group": "cells", "unit": "cells"})

    def reference(self) -> em.Reference:
        if self.about["group"] != "profiles":
            return em.pp.reference(
                self.cells, cell_type="cell_type", donor="donor" if "donor" in self.cells.obs else None
            )
        table = self.cells.to_df().set_axis(self.cells.obs["cell_type"].astype(str))
        return em.pp.reference(table, cell_size=table.sum(axis=1) if self.about["unit"] == "cells" else None)

    def run(self, method: Any, unit: str = "rna", repeats: int = 1, rng: int = 0) -> tuple[pd.DataFrame, float]:
        cost = measure(
            lambda: em.tl.deconvolve(self.bulk, self.reference(), method=method, unit=unit, rng=rng), repeats
        )
        return self.bulk.obsm["deconv"], cost.cpu_s

    def score(self, found: pd.DataFrame, truth: str = "truth") -> dict[str, float]:
        known = self.bulk.obsm[truth]
        scores = overall(known.to_numpy(), found[known.columns].to_numpy())
        return {name: scores[name] for name in ("rmse", "r", "ccc")}

    def score_rna(self, found: pd.DataFrame) -> dict[str, float]:
        """Shares of RNA against the true shares of cells (as the originals were scored) and of RNA, and as cells."""
        cells = found / pd.Series(self.reference().cell_size, self.reference().cell_types)
        scores = self.score(found) | {"rmse_as_cells": self.score(cells.div(cells.sum(axis=1), axis=0))["rmse"]}
        return scores | (
            {"rmse_vs_rna": self.score(found, "truth_rna")["rmse"]} if "truth_rna" in self.bulk.obsm else {}
        )


def stored(name: str) -> pd.DataFrame:
    return pd.read_csv(GOLDEN / f"{name}.csv", index_col=0)


def recorded_seconds(name: str) -> float:
    return json.loads((GOLDEN / "meta.json").read_text())["runs"][name]["cpu_seconds"]


def against_peer(method: Any, peer: str, unit: str, names: list[str] | None, repeats: int = 1) -> None:
    theirs, rows = peers("based").loc[peer], {}
    for name in theirs.index.intersection(names or theirs.index):
        case = Case(name)
        found, seconds = case.run(method, unit, repeats)
        rows[name] = (case.score_rna(found) if peer == "dissect" else case.score(found)) | {"cpu_s": seconds}
    table = pd.DataFrame(rows).T.join(theirs[["rmse", "r", "cpu_s"]].add_prefix("original_"))
    show(f"{method} in unit={unit!r}", table)
    speed, ratio = table["original_cpu_s"].sum() / table["cpu_s"].sum(), table["rmse"] / table["original_rmse"]
    print(
        f"{speed:.1f} times faster over {len(table)} cases; RMSE {np.exp(np.log(ratio).mean()):.2f} of the original's"
    )


def against_golden(peer: str, methods: dict[str, Any]) -> None:
    case = Case("golden")
    rows = {"original": case.score_rna(stored(peer)) | {"cpu_s": recorded_seconds(peer)}}
    for label, method in methods.items():
        found, seconds = case.run(method)
        rows[label] = case.score_rna(found) | {"cpu_s": seconds}
    table = pd.DataFrame(rows).T
    show(f"{peer} on the parity data", table.assign(times_faster=recorded_seconds(peer) / table["cpu_s"]))


def cases(args: argparse.Namespace) -> None:
    """InstaPrism and MuSiC on every case that their originals ran."""
    against_peer("instaprism", "instaprism", "rna", args.only, repeats=3)
    against_peer("music", "music", "cells", args.only, repeats=3)


def music2(args: argparse.Namespace) -> None:
    """MuSiC2 with ten seeds."""
    case = Case("golden")
    case.cells = case.cells[case.cells.obs["condition"] == "ctrl"].copy()
    runs = [case.run(em.methods.Music2(control="ctrl"), "cells", rng=seed) for seed in range(10)]
    ours = pd.DataFrame([case.score(found) | {"cpu_s": seconds} for found, seconds in runs]).agg(["min", "mean", "max"])
    ours.loc["original"] = case.score(stored("music2")) | {"cpu_s": recorded_seconds("music2")}
    show("music2 on the parity data", ours.assign(times_faster=recorded_seconds("music2") / ours["cpu_s"]))


def nusvr(args: argparse.Namespace) -> None:
    """Our whole call beside scikit-learn's three fits a sample alone, on the same signature."""
    from sklearn import svm

    def libsvm(signature: pd.DataFrame, bulk: pd.DataFrame) -> None:
        design = (signature - signature.mean(axis=None)) / signature.to_numpy().std(ddof=1)
        for sample in bulk.to_numpy(float):
            for nu in (0.25, 0.5, 0.75):
                svm.NuSVR(nu=nu, kernel="linear").fit(design, (sample - sample.mean()) / sample.std(ddof=1))

    def signatures() -> Iterator[tuple[Case, pd.DataFrame]]:
        yield Case("golden"), stored("nusvr_signature")
        for case in map(Case, args.only or SMALL_CASES):
            case.run("nusvr")
            yield case, case.bulk.uns["deconv"]["signature"].set_axis(case.reference().cell_types, axis=1)

    rows = {}
    for case, signature in signatures():
        bulk = case.bulk[:, case.bulk.var_names.isin(signature.index)].copy()
        signature = signature.loc[bulk.var_names]
        reference = em.pp.reference(signature.T)
        ours = measure(lambda b=bulk, r=reference: em.tl.deconvolve(b, r, method=NuSVR(), unit="rna"), 3)
        theirs = measure(lambda s=signature, b=bulk: libsvm(s, b.to_df()))
        rows[case.name] = {"genes": len(signature), "cpu_s": ours.cpu_s, "sklearn_cpu_s": theirs.cpu_s}
    table = pd.DataFrame(rows).T
    table.loc["sum"] = table.sum()
    show("nusvr", table.assign(times_faster=table["sklearn_cpu_s"] / table["cpu_s"]))


def blade(args: argparse.Namespace) -> None:
    """One fit at the recorded setting, and the search over all 54."""
    against_golden("blade", {"one fit": Blade(alpha=1, shape=1, kappa=1, noise=1), "default (54 settings)": Blade()})


def scaden(args: argparse.Namespace) -> None:
    """Scaden at the recorded settings, and fast."""
    against_golden("scaden", {"fast": Scaden.fast(), "equal settings": Scaden(n_mixtures=4000, n_steps=args.steps)})


def dissect(args: argparse.Namespace) -> None:
    """DISSECT at the recorded settings on the parity data, and fast there and on three cases."""
    against_golden("dissect", {"fast": Dissect.fast(), "equal settings": Dissect(n_networks=2, n_steps=args.steps)})
    against_peer(Dissect.fast(), "dissect", "rna", args.only or SMALL_CASES)


def neural_defaults(args: argparse.Namespace) -> None:
    """Scaden and DISSECT at their defaults, on the parity data."""
    against_golden("scaden", {"default": Scaden(n_steps=args.steps)})
    against_golden("dissect", {"default": Dissect(n_steps=args.steps)})


def dissect_cases(args: argparse.Namespace) -> None:
    """DISSECT, fast and with one full network, on every case (the original ran two on monaco_hao): half an hour."""
    for method in (Dissect.fast(), Dissect(n_networks=1, n_steps=args.steps)):
        against_peer(method, "dissect", "rna", args.only)


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    part.__name__.replace("_", "-"): part
    for part in (cases, music2, nusvr, blade, scaden, dissect, neural_defaults, dissect_cases)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="; ".join(f"{n}: {p.__doc__}" for n, p in PARTS.items())
    )
    parser.add_argument("--only", nargs="+", metavar="CASE")
    parser.add_argument("--steps", type=int, default=5000, help="fewer than 5000 only tries the script out")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no part {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    warnings.simplefilter("ignore", em.EquimixWarning)
    warm = Case("golden")
    for method in ("music", NuSVR(s_mode=True), Blade(2, alpha=1, shape=1, kappa=1, noise=1)):
        warm.run(method)
    for name in args.parts or list(PARTS)[:-1]:
        PARTS[name](args)


if __name__ == "__main__":
    main()
