"""References joined from two studies: `python benchmarks/joining.py`."""

import warnings

import numpy as np
import pandas as pd
from based_cases import scorer_case
from common import show
from scipy import sparse

import equimix as em

METHODS = ("gls", "nnls", "nusvr", "music", "instaprism", "blade")
MYELOID = ["CD14+ Monocytes", "FCGR3A+ Monocytes", "Dendritic cells"]


def rmse(bulk: object, reference: em.Reference, truth: pd.DataFrame, method: str = "gls") -> float:
    found = em.tl.deconvolve(bulk, reference, method=method, copy=True).obsm["deconv"]
    return float(np.sqrt(np.mean((found.to_numpy() - truth[found.columns].to_numpy()) ** 2)))


def disturbed() -> None:
    """Two Kang donors are one study and the rest another. They have all types, or share only B cells."""
    case, rng, rows = scorer_case("kang_ctrl"), np.random.default_rng(0), {}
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
                changed.X = sparse.csr_matrix(np.floor(counts + rng.random(counts.shape)))
                joined = em.pp.reference(changed, donor="donor", study="study")
                rows[design, f"{study} {label}"] = {
                    m: rmse(case.bulk, joined, case.truth, m) / plain[m] for m in METHODS
                }
    show("RMSE over that of the untouched reference", pd.DataFrame(rows).T)


def real() -> None:
    hao, pbmc = scorer_case("monaco_hao"), scorer_case("monaco_pbmc3k")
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
    warnings.simplefilter("ignore", em.EquimixWarning)
    disturbed()
    real()
