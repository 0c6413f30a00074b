"""The reference-matching study, on the cells and the real bulk of the evaluation data.

    python benchmarks/study.py                      # all three parts
    python benchmarks/study.py fast                 # the fast methods: every data set, 10 repeats
    python benchmarks/study.py slow --methods blade # the slow ones, beside the default: one split of one data set
    python benchmarks/study.py design               # the time of the paper's full design on a generated cohort
    python benchmarks/study.py fast --lupus FILE    # on the paper's own cohort, GSE174188, as h5ad

The slow methods run at their quick settings (`Scaden.fast()`, `Dissect.fast()`, one BLADE setting) unless
`--published` is given. As in the paper, the rarest types are left out. `--out FOLDER` keeps the tables and figures.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata as ad
import pandas as pd
from common import SHARED, measure, show

import equimix as em

PARTS = ["fast", "slow", "design"]
FAST = ["gls", "nnls", "nusvr", "nusvr S-mode", "music2", "instaprism"]
SLOW = ["blade", "scaden", "dissect"]
COLUMNS = {"cell_type": "cell_type", "donor": "donor", "condition": "condition"}
LEAST_CELLS = 40
KANG_TO_FLOW = {
    "B cells": "B",
    "CD4 T cells": "T4",
    "CD8 T cells": "T8",
    "NK cells": "NK",
    "CD14+ Monocytes": "cM",
    "FCGR3A+ Monocytes": "ncM",
    "Dendritic cells": "DC",
}
LUPUS_TYPES = ["T4", "cM", "B", "T8", "NK", "ncM", "Prolif", "cDC", "pDC"]
# The cohort's columns as CELLxGENE names them, and as its authors do.
LUPUS_COLUMNS = {
    "cell_type": ("author_cell_type", "cg_cov"),
    "donor": ("donor_id", "ind_cov"),
    "disease": ("disease", "SLE_status"),
    "state": ("disease_state", "Status"),
    "sex": ("sex", "Sex"),
    "ancestry": ("self_reported_ethnicity", "ethnicity", "pop_cov"),
}


def read_cells(name: str) -> ad.AnnData:
    cells = ad.read_h5ad(SHARED / "data" / f"sc_{name}.h5ad")
    sizes = cells.obs["cell_type"].value_counts()
    return cells[cells.obs["cell_type"].isin(sizes.index[sizes >= LEAST_CELLS])].copy()


def read_lupus(path: Path) -> ad.AnnData:
    """The paper's selection: nine types, from healthy women and those with managed lupus, of European ancestry."""
    cells = ad.read_h5ad(path, backed="r")
    found = {}
    for role, names in LUPUS_COLUMNS.items():
        if not (present := [name for name in names if name in cells.obs]):
            raise SystemExit(f"{path} has no column for the {role}; expected one of {names}.")
        found[role] = cells.obs[present[0]].astype(str)
    healthy = found["disease"].str.lower().isin(["normal", "healthy"])
    wanted = (
        found["cell_type"].isin(LUPUS_TYPES)
        & (found["sex"].str.lower() == "female")
        & found["ancestry"].str.startswith("European")
        & (healthy | (found["state"].str.lower() == "managed"))
    )
    condition = pd.Categorical(healthy.map({True: "healthy", False: "lupus"}), ["healthy", "lupus"])
    # Cells without a type are not read, which spares a copy of the file.
    cells.obs = pd.DataFrame(
        {"cell_type": found["cell_type"].where(wanted), "donor": found["donor"], "condition": condition}
    )
    return cells


def monaco(condition: str, merge: dict[str, str]) -> dict[str, Any]:
    """Healthy donors' blood against flow cytometry as measured, which does not sum to 100%."""
    bulk = ad.read_h5ad(SHARED / "cases" / "based" / "monaco_pbmc3k" / "bulk.h5ad")
    bulk.obs["condition"] = condition
    return {"bulk": bulk, "truth": "truth_unscaled", "merge": merge}


def experiments(lupus: Path | None) -> Iterator[tuple[str, ad.AnnData, dict[str, Any]]]:
    """A name, cells and the options of ``tl.benchmark``. The slow methods get the first."""
    if lupus:
        cells = read_lupus(lupus)
        yield "lupus", cells, COLUMNS
        yield "monaco_lupus", cells, COLUMNS | monaco("healthy", {"cDC": "DC", "pDC": "DC"})
        return
    for name in ("kang_stim", "velmeshev_brain", "segerstolpe_pancreas"):
        yield name, read_cells(name), COLUMNS
    yield "kang_ctrl", read_cells("kang_ctrl"), {"cell_type": "cell_type", "donor": "donor"}
    yield "monaco_kang_stim", read_cells("kang_stim"), COLUMNS | monaco("ctrl", KANG_TO_FLOW)


def configured(names: list[str], options: dict[str, Any], *, published: bool) -> dict[str, Any]:
    """As in the paper, MuSiC stands in for MuSiC2 where the samples are of one condition."""
    if "condition" not in options or "bulk" in options:
        names = ["music" if name == "music2" else name for name in names]
    settings: dict[str, Any] = {"nusvr S-mode": em.methods.NuSVR(s_mode=True)}
    if not published:
        settings["blade"] = em.methods.Blade(alpha=1, shape=1, kappa=1, noise=1)
        settings |= {"scaden": em.methods.Scaden.fast(), "dissect": em.methods.Dissect.fast()}
    return {name: settings.get(name, name) for name in names}


def report(name: str, table: pd.DataFrame, folder: Path | None) -> None:
    by = ["method", "condition", "matching"]
    errors = table.groupby([*by, "repeat"], sort=False)["rmse"].median().groupby(by).median()
    show(f"{name}: RMSE, the median over repeats of the median over samples", errors.unstack("matching"))
    by_type = table.groupby([*by, "cell_type"])[["ccc", "r"]].median()
    summary = by_type.groupby(["method", "matching"]).mean().unstack("matching")
    show(f"{name}: CCC and r, the mean over types and conditions of the median over repeats", summary)
    fits = table.drop_duplicates(["method", "repeat", "reference"])
    costs = fits.groupby("method").agg(median_s=("seconds", "median"), failed=("failure", lambda f: (f != "").sum()))
    show(f"{name}: fits", costs)
    for failure in fits.loc[fits["failure"] != "", "failure"].unique():
        print("Failed:", failure)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        table.to_csv(folder / f"{name}.csv", index=False)
        for metric in ("rmse", "ccc", "r"):
            em.pl.benchmark(table, metric).savefig(folder / f"{name}_{metric}.png")


def design(n_repeats: int, cells_per_donor: int, n_genes: int) -> None:
    """``tl.benchmark`` against its floor: one pass over the cells, and the same fits timed on their own."""
    cells = em.datasets.cohort(120, cells_per_donor=cells_per_donor, n_genes=n_genes, n_types=9, counts_per_cell=660)
    em.tl.benchmark(em.datasets.cohort(), **COLUMNS, n_repeats=1)
    one_pass = measure(lambda: em.pp.reference(cells, **COLUMNS)).wall_s
    whole = measure(lambda: em.tl.benchmark(cells, **COLUMNS, n_repeats=n_repeats, n_reference=20, n_test=40))
    fits = whole.value.drop_duplicates(["repeat", "reference"])
    if (fits["failure"] != "").any():
        raise SystemExit(fits["failure"].max())
    references, test = em.sim.split_donors(cells, **COLUMNS, n_reference=20, n_test=40)
    alone = n_repeats * measure(lambda: [em.tl.deconvolve(test, one) for one in references.values()]).wall_s
    row = {"fits": len(fits), "samples": test.n_obs, "pass_s": one_pass, "fits_s": alone, "benchmark_s": whole.wall_s}
    row["ratio"] = whole.wall_s / (one_pass + alone)
    show(f"The full design on {cells.n_obs:,} cells x {n_genes:,} genes (wanted: ratio <= 3)", pd.DataFrame([row]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=PARTS)
    parser.add_argument("--methods", nargs="+", choices=FAST + SLOW, default=FAST + SLOW)
    parser.add_argument("--only", nargs="+", metavar="DATA_SET")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=-1, help="fits to run at once")
    parser.add_argument("--published", action="store_true", help="the slow methods at their published settings")
    parser.add_argument("--lupus", type=Path)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--cells-per-donor", type=int, default=2_000, help="of the generated cohort")
    parser.add_argument("--genes", type=int, default=10_000, help="of the generated cohort")
    given = parser.parse_args()
    warnings.simplefilter("ignore", em.EquimixWarning)  # the tables keep them
    chosen = [one for one in experiments(given.lupus) if not given.only or one[0] in given.only]
    if not chosen:
        parser.error(f"--only takes {[one[0] for one in experiments(given.lupus)]}")
    fast, slow = ([name for name in given.methods if name in kind] for kind in (FAST, SLOW))
    runs = []
    if given.part in (None, "fast") and fast:
        runs += [(name, cells, options, fast, given.repeats) for name, cells, options in chosen]
    if given.part in (None, "slow") and slow:
        name, cells, options = chosen[0]
        runs.append((f"{name}_slow", cells, options, ["gls", *slow], 1))
    for name, cells, options, methods, n_repeats in runs:
        n_repeats = n_repeats if "condition" in options else max(2, n_repeats)
        methods = configured(methods, options, published=given.published)
        report(
            name, em.tl.benchmark(cells, **options, methods=methods, n_repeats=n_repeats, n_jobs=given.jobs), given.out
        )
    if given.part in (None, "design"):
        design(given.repeats, given.cells_per_donor, given.genes)


if __name__ == "__main__":
    main()
