"""Tumour cohorts of the evaluation data: purity and its intervals, and each patient's malignant cells."""

import runpy
from collections.abc import Iterator
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, main, show

import equimix as em

SCORER = runpy.run_path(str(SHARED / "tumours.py"))
ATLASES = sorted((SHARED / "data").glob("pure_atlas_*.h5ad"))
ONE_CALL = [name for name in SCORER["PURITIES"] if name != "alone"]


def cohorts(designs: list[str]) -> Iterator[tuple[tuple[str, int], Any]]:
    for design in designs:
        for number, one in enumerate(SCORER["cohorts"](design, ATLASES, SHARED / "cases/based/monaco_pbmc3k", 0)):
            yield (design, number), one


def fit(bulk: pd.DataFrame, reference: pd.DataFrame, **options: Any) -> ad.AnnData:
    return em.tl.deconvolve(ad.AnnData(bulk), reference, unit="rna", copy=True, **options)


def by_design(title: str, rows: dict[tuple[str, int], dict[str, float]]) -> None:
    table = pd.DataFrame(rows).T.groupby(level=0, sort=False).mean()
    show(title, pd.concat([table, table.mean().to_frame("mean").T]))


def purity() -> None:
    rows = {}
    for key, one in cohorts(list(SCORER["PURITIES"])):
        calls = [one.bulk.iloc[[row]] for row in range(len(one.bulk))] if one.design == "alone" else [one.bulk]
        obs, truth = pd.concat(fit(bulk, one.reference, interval=0.9).obs for bulk in calls), one.truth["other"]
        found, lower, upper = (obs[f"deconv_unexplained{end}"].to_numpy() for end in ("", "_lower", "_upper"))
        rows[key] = {
            "error": np.abs(found - truth).mean(),
            "coverage": np.mean((lower <= truth + 1e-9) & (truth <= upper + 1e-9)),
            "width": np.mean(upper - lower),
            "flagged": obs["deconv_flagged"].mean(),
        }
    by_design("The proportion of other, and its 90% intervals", rows)


def with_malignant(reference: pd.DataFrame) -> pd.DataFrame:
    """With the mean malignant cell of the reference's own atlas, which are other patients'."""
    atlas = next(one for one in map(ad.read_h5ad, ATLASES) if one.var_names.equals(reference.columns))
    states = SCORER["closed"](atlas[atlas.obs["cell_type"] == "malignant"].to_df())
    return pd.concat([reference, 1e6 * states.mean().to_frame("malignant").T])


def malignant_reference() -> None:
    rows = {}
    for key, one in cohorts([name for name in ONE_CALL if not name.startswith(("real", "signature"))]):
        rows[key] = {}
        for name, reference in {"without": one.reference, "with": with_malignant(one.reference)}.items():
            whole = em.get.proportions(fit(one.bulk, reference), other=True).to_df()
            rows[key][name] = (whole.filter(["malignant", "other"]).sum(axis=1) - one.truth["other"]).abs().mean()
    by_design("The error of malignant and other together, with other patients' malignant cells in the reference", rows)


def instaprism_profiles(bulk: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """The reads that InstaPrism's model gives the malignant type; genes beyond the reference keep the bulk's."""
    weights = fit(bulk, reference, method="instaprism").obsm["deconv"]
    profiles = SCORER["closed"](reference.loc[:, reference.columns.isin(bulk.columns)]) + 1e-8
    part = np.outer(weights["malignant"], profiles.loc["malignant"]) / (weights @ profiles)
    return bulk * part.reindex(columns=bulk.columns).apply(lambda column: column.fillna(weights["malignant"]))


def expression() -> None:
    rows = {}
    for key, one in cohorts([name for name in ONE_CALL if name != "healthy"]):
        ours = em.tl.cell_type_expression(fit(one.bulk, one.reference), cell_types=["other"], min_share=0).to_df()
        found = {"bulk": one.bulk, "ours": ours}
        if not one.design.startswith(("real", "signature")):
            found["instaprism"] = instaprism_profiles(one.bulk, with_malignant(one.reference))
        level, present = one.reference.reindex(columns=one.bulk.columns, fill_value=0) + 20, one.truth["other"] > 0
        markers = np.argsort(-(level.max() / level.median()).to_numpy())[:500]
        errors = {
            name: (np.log1p(1e6 * SCORER["closed"](table).to_numpy()) - np.log1p(1e6 * one.malignant.to_numpy()))[
                present
            ]
            for name, table in found.items()
        }
        rows[key] = {
            f"{name}, {title}": np.sqrt(np.mean(errors[name][:, genes] ** 2) / np.mean(errors["bulk"][:, genes] ** 2))
            for title, genes in {"all genes": slice(None), "known types' markers": markers}.items()
            for name in errors.keys() - {"bulk"}
        }
    by_design("RMSE of log(1 + CPM) of each patient's malignant cells, over that of the bulk itself", rows)


if __name__ == "__main__":
    main(purity, malignant_reference, expression)
