"""Accuracy that anyone can check: it needs only the installed package, and takes about a minute.

The cells are generated, or the 700 real ones that scanpy ships. No test sample shares a cell with its reference, nor,
where there are donors, a donor. Generated data are kinder than real bulk: read the methods against each other.
"""

from collections.abc import Iterator

import anndata as ad
import numpy as np
import pandas as pd
from common import main, show

import equimix as em

SEEDS, N_SAMPLES = range(5), 30
LINEAGES = {"CD14+ Monocyte": "Monocyte", "CD19+ B": "B", "CD56+ NK": "NK", "Dendritic": "Dendritic"}


def generated(seed: int, n_donors: int = 16) -> tuple[ad.AnnData, ad.AnnData]:
    """The cells of four donors for the reference, and those of the others."""
    cells = em.datasets.cohort(n_donors, cells_per_donor=500, n_genes=3000, n_types=7, counts_per_cell=1500, rng=seed)
    is_reference = cells.obs["donor"].isin(["d1", "d2", "d3", "d4"])
    return cells[is_reference].copy(), cells[~is_reference].copy()


def on_another_platform(bulk: ad.AnnData, seed: int) -> ad.AnnData:
    bulk.X = bulk.X * np.random.default_rng(seed).lognormal(0, 0.7, bulk.n_vars)
    return bulk


def settings(seed: int) -> Iterator[tuple[str, ad.AnnData, em.Reference]]:
    known, others = generated(seed)
    reference = em.pp.reference(known, donor="donor", condition="condition")

    def mix(cells: ad.AnnData = others, **options: object) -> ad.AnnData:
        return em.sim.mixtures(cells, N_SAMPLES, rng=seed, **options)

    yield "Other donors", mix(), reference
    yield (
        "Patients, healthy reference",
        mix(others[others.obs["condition"] == "disease"]),
        reference.subset(conditions="healthy"),
    )
    yield "Another platform", on_another_platform(mix(), seed), reference
    yield "The same, most types absent", on_another_platform(mix(composition="sparse"), seed), reference
    yield "The same, sorted cells", on_another_platform(mix(composition="pure"), seed), reference
    blood = em.datasets.pbmc()
    blood = blood[blood.obs["cell_type"] != "CD34+"].copy()
    blood.obs["cell_type"] = [LINEAGES.get(name, "T") for name in blood.obs["cell_type"]]
    is_mixed = np.random.default_rng(seed).permutation(blood.n_obs) % 2 == 0
    yield "Real blood cells of one donor", mix(blood[is_mixed]), em.pp.reference(blood[~is_mixed])


def shares() -> None:
    rows = []
    for name, bulk, reference in (setting for seed in SEEDS for setting in settings(seed)):
        for method in ("gls", "instaprism", "music", "nusvr", "nnls"):
            em.tl.deconvolve(
                bulk, reference, method=method, interval=0.9 if method == "gls" else None, key_added=method
            )
        markers = em.tl.markers(bulk, key="gls", n_genes=25, min_score=0)
        em.tl.iecp(bulk, markers=markers[["cell_type", "gene"]], key_added="markers")
        em.tl.iecp(bulk, len(reference.cell_types), key_added="blind")
        truth = bulk.obsm["truth"]
        covered = (bulk.obsm["gls_lower"] <= truth + 1e-9) & (truth <= bulk.obsm["gls_upper"] + 1e-9)
        errors = em.tl.evaluate(bulk).set_index("result")["rmse"]
        rows.append({"setting": name, **errors, "gls coverage": covered.to_numpy().mean()})
    show("RMSE, and the coverage of 90% intervals", pd.DataFrame(rows).groupby("setting", sort=False).mean().round(3))


def unknown() -> None:
    rows = []
    for seed in SEEDS:
        known, others = generated(seed)
        reference = em.pp.reference(known, donor="donor")
        for name, hidden in (
            ("complete", []),
            ("one type missing", ["type_1"]),
            ("three", ["type_1", "type_2", "type_3"]),
        ):
            bulk = em.sim.mixtures(others, N_SAMPLES, hide=hidden, rng=seed)
            em.tl.deconvolve(bulk, reference.subset(hide=hidden), unit="rna")
            truth, found = bulk.obs.get("hidden_rna", pd.Series(0.0, bulk.obs_names)), bulk.obs["deconv_unexplained"]
            rows.append(
                {"reference": name, "true": truth.mean(), "found": found.mean(), "error": (found - truth).abs().mean()}
            )
    show("The unexplained fraction", pd.DataFrame(rows).groupby("reference", sort=False).mean().round(3))


def groups() -> None:
    """Donors are put into random groups, and one group's proportion of a type is multiplied before cells are drawn."""
    rows = []
    for seed in SEEDS:
        known, others = generated(seed, n_donors=44)
        rng, reference = np.random.default_rng(seed), em.pp.reference(known, donor="donor")
        for fold in [1, 1.5, 2] * 8:
            group = rng.permutation(N_SAMPLES) % 2
            design = rng.gamma(8, size=(N_SAMPLES, 7)) * np.where(np.outer(group, np.arange(7) == 0), fold, 1)
            design = pd.DataFrame(design / design.sum(axis=1, keepdims=True), columns=reference.cell_types)
            bulk = em.sim.mixtures(others, composition=design, rng=rng)
            bulk.obs["group"] = group.astype(str)
            em.tl.deconvolve(bulk, reference)
            is_called = em.tl.differential_abundance(bulk, "group").set_index("cell_type")["qvalue"] < 0.05
            rows.append({"fold": fold, "that type called": is_called["type_1"], "any type called": is_called.any()})
    show("Cohorts of 15 against 15", pd.DataFrame(rows).groupby("fold").mean().round(2))


if __name__ == "__main__":
    main(shares, unknown, groups)
