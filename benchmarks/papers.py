"""The experiments of the two papers, on those of their data that are at hand.

`iecp` is Table 1 of the IECP paper, with the settings of its vignette; a draw is 30 noise-free Dirichlet(3) mixtures.
`matching` is the reference-matching study. To run it on the paper's own cohort, GSE174188, name that h5ad in
`EQUIMIX_LUPUS`.
"""

import os
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import anndata as ad
import joblib
import pandas as pd
from common import COLUMNS, SHARED, main, read, show
from tqdm import tqdm

import equimix as em
from equimix import EquimixWarning, InputError
from equimix.methods import FreeFit, FreeMethod, FreeProblem

DRAWS, ROUNDS, SPLITS, LEAST_CELLS = 20, 4, 10, 40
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


def remembering(method: FreeMethod) -> FreeMethod:
    """The method, fitting each matrix once: the three rules have the same round 0."""
    fits: dict[str, FreeFit] = {}

    def fit(_: FreeMethod, problem: FreeProblem) -> FreeFit:
        if (matrix := joblib.hash(problem.x)) not in fits:
            fits[matrix] = method.fit(problem)
        return fits[matrix]

    return type(type(method).__name__, (type(method),), {"fit": fit})(**asdict(method))


def run(data: str, normalize: str, draw: int) -> pd.DataFrame:
    modality = "methylation" if PROFILES.get(data, "").startswith("meth") else "expression"
    if data in PROFILES:
        profiles = read(f"data/{PROFILES[data]}").to_df()
        bulk = em.sim.mixtures(profiles, 30, concentration=3, modality=modality, rng=draw)
    else:
        bulk = ad.read_h5ad(SHARED / "cases" / "free" / data / "bulk.h5ad")
    rules = {
        "none": {"equilibrate": False},
        "published": {"equilibrate": "published", "threshold": 0.95, "burn_in": 1, "max_rounds": ROUNDS},
        "ours": {"equilibrate": True},
    }
    shared = {"n_types": bulk.obsm["truth"].shape[1], "modality": modality, "normalize": normalize, "scale": "linear"}
    rows = []
    with warnings.catch_warnings(action="ignore", category=EquimixWarning), em.limit_threads(1):
        for name in (name for name in METHODS if modality in METHODS[name].modalities):
            method = remembering(METHODS[name])
            for rule, options in rules.items():
                try:
                    em.tl.iecp(bulk, method=method, **shared, **options)
                except InputError as error:
                    rows.append({"method": name, "rule": rule, "failure": str(error)})
                    continue
                found, baseline = em.tl.evaluate(bulk, truth="truth")[METRICS].to_dict("records")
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


def iecp() -> None:
    jobs = [
        joblib.delayed(run)(data, normalize, draw)
        for data, normalize in product([*PROFILES, *IN_VITRO], ("total", "quantile"))
        for draw in range(DRAWS if data in PROFILES else 1)
    ]
    scores = pd.concat(tqdm(joblib.Parallel(-1, return_as="generator")(jobs), total=len(jobs), disable=None))
    for (data, normalize), part in scores.groupby(["data", "normalize"], sort=False):
        show(f"{data}, {normalize} (equal proportions: RMSE {part['equal_shares_rmse'].mean():.3f})", summarise(part))
    if scores["failure"].notna().any():
        show("Refused", scores.groupby(["data", "normalize", "method", "rule", "failure"]).size().to_frame("draws"))


def read_cells(name: str) -> ad.AnnData:
    cells = read(f"data/sc_{name}")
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


def experiments() -> Iterator[tuple[str, ad.AnnData, dict[str, Any]]]:
    """A name, cells and the options of ``tl.benchmark``. The slow methods get the first."""
    if lupus := os.environ.get("EQUIMIX_LUPUS"):
        cells = read_lupus(Path(lupus))
        yield "lupus", cells, COLUMNS
        yield "monaco_lupus", cells, COLUMNS | monaco("healthy", {"cDC": "DC", "pDC": "DC"})
        return
    for name in ("kang_stim", "velmeshev_brain", "segerstolpe_pancreas"):
        yield name, read_cells(name), COLUMNS
    yield "kang_ctrl", read_cells("kang_ctrl"), {"cell_type": "cell_type", "donor": "donor"}
    yield "monaco_kang_stim", read_cells("kang_stim"), COLUMNS | monaco("ctrl", KANG_TO_FLOW)


def report(name: str, table: pd.DataFrame) -> None:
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


def matching() -> None:
    for name, cells, options in experiments():
        # As in the paper, MuSiC stands in for MuSiC2 where the samples are of one condition.
        music = "music" if "condition" not in options or "bulk" in options else "music2"
        methods = {one: one for one in ("gls", "instaprism", music, "nusvr")} | {
            "S-mode": em.methods.NuSVR(s_mode=True)
        }
        report(name, em.tl.benchmark(cells, **options, methods=methods, n_repeats=SPLITS, n_jobs=-1))


def matching_slow() -> None:
    name, cells, options = next(experiments())
    report(
        name, em.tl.benchmark(cells, **options, methods=["gls", "blade", "scaden", "dissect"], n_repeats=1, n_jobs=-1)
    )


if __name__ == "__main__":
    main(iecp, matching, matching_slow)
