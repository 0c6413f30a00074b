"""Cohorts with donors and unequal shares, and markers from other cells, for the fits without a reference."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED

import equimix as em
from equimix._utils.matrix import closure

sys.path.append(str(SHARED))
from score import marker_lists, problem, problems, type_profiles


@dataclass(frozen=True)
class Cohort:
    """Samples, their true shares, and 25 markers a type."""

    group: str
    name: str
    bulk: ad.AnnData
    truth: pd.DataFrame
    markers: dict[str, list[str]]


def read(name: str) -> ad.AnnData:
    return ad.read_h5ad(SHARED / "data" / f"{name}.h5ad")


def scorer_cohorts() -> Iterator[Cohort]:
    for name, case in problems(SHARED / "cases", "markers"):
        yield Cohort("scorer", name, case.bulk, case.truth, case.markers)


def measured() -> Iterator[Cohort]:
    """Further real samples. The islets' shares are those of `tl.deconvolve`, so they are no truth."""
    case = problem(SHARED / "cases" / "based" / "monaco_hao", "markers")
    yield Cohort("measured", "monaco_hao", case.bulk, case.truth, case.markers)
    bulk, pure = read("bulk_fadista_islets"), read("pure_baron_pancreas")
    pure = pure[pure.obs["cell_type"].isin(["alpha", "beta", "delta", "acinar", "ductal", "activated_stellate"])]
    truth = em.tl.deconvolve(bulk, type_profiles(pure), unit="rna", copy=True).obsm["deconv"]
    yield Cohort("measured", "fadista", bulk, truth, marker_lists(pure, bulk.var_names))


def compositions(mean: np.ndarray, n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """In turn Dirichlet, where rare types vary most, and log-normal, where all vary alike."""
    if rng.random() < 0.5:
        return rng.dirichlet(30 * mean, n_samples)
    return closure(mean * rng.lognormal(0, rng.uniform(0.3, 0.6, len(mean)), (n_samples, len(mean))))


def pseudobulks() -> Iterator[Cohort]:
    """Each sample is 1,000 cells of one donor. The markers are from all donors."""
    rng = np.random.default_rng(0)
    for name in ("sc_kang_ctrl", "sc_kang_stim", "sc_velmeshev_brain", "sc_segerstolpe_pancreas"):
        cells = read(name)
        common = cells.obs["cell_type"].value_counts().loc[lambda n: n > 70].index
        for n_samples in (12, 30, 60):
            types = list(rng.permutation(common)[: rng.integers(3, 6)])
            kept = cells[cells.obs["cell_type"].isin(types)]
            donors = kept.obs[["donor", "condition"]].astype(str).agg(" ".join, axis=1)
            table = pd.crosstab(donors, kept.obs["cell_type"].astype(str))[types]
            usable = table.index[table.min(axis=1) >= min(3, table.min(axis=1).nlargest(3).min())]
            truth = compositions(closure(rng.lognormal(0, 0.8, len(types))), n_samples, rng)
            draws = np.zeros((n_samples, kept.n_obs))
            for row, donor in enumerate(np.resize(rng.permutation(usable), n_samples)):
                for share, kind in zip(truth[row], types, strict=True):
                    own = ((donors == donor) & (kept.obs["cell_type"] == kind)).to_numpy()
                    draws[row] += rng.multinomial(round(1000 * share), closure(own.astype(float)))
            bulk = ad.AnnData(np.asarray(draws @ kept.X), var=kept.var[[]])
            truth = pd.DataFrame(truth, bulk.obs_names, types)
            yield Cohort("pseudo-bulk", f"{name}, {n_samples}", bulk, truth, marker_lists(kept, bulk.var_names))


def simulated() -> Iterator[Cohort]:
    """Profiles on another platform than their markers', with donors, three hidden factors and a batch."""
    rng = np.random.default_rng(1)
    for name in ("pure_hao_pbmc", "pure_baron_pancreas", "pure_gse220605_celllines", "pure_iecp_gse73721"):
        pure = read(name)
        pure = pure[:, np.sort(np.argsort(-np.ravel(pure.X.sum(axis=0)))[:10_000])]
        for n_samples in (12, 30, 60):
            kept = pure[rng.permutation(min(pure.n_obs, 4 if "iecp" in name else 99))[: rng.integers(3, 7)]]
            profiles = closure(type_profiles(kept).to_numpy())
            n_types, n_genes = profiles.shape
            own = (profiles + 0.01 * profiles.mean(axis=0)) * rng.lognormal(0, 0.6, n_genes)
            own *= rng.lognormal(0, 0.3, own.shape) * rng.lognormal(0, 0.3, (n_types, 1))
            truth = compositions(closure(rng.lognormal(0, 0.8, n_types)), n_samples, rng)
            spread = rng.lognormal(np.log(0.2), 0.4, n_genes)
            x = np.array([shares @ (own * rng.lognormal(0, spread, own.shape)) for shares in truth])
            factors = np.column_stack([rng.normal(0, 0.1, (n_samples, 3)), 0.25 * (rng.random(n_samples) < 0.5)])
            x *= np.exp(factors @ rng.normal(size=(4, n_genes)))
            bulk = ad.AnnData(rng.poisson(1e7 * closure(x)).astype(float), var=kept.var[[]])
            truth = pd.DataFrame(truth, bulk.obs_names, kept.obs["cell_type"].astype(str))
            yield Cohort("simulated", f"{name}, {n_samples}", bulk, truth, marker_lists(kept, bulk.var_names))


def cohorts() -> Iterator[Cohort]:
    for group in (scorer_cohorts, measured, pseudobulks, simulated):
        yield from group()


# A built-in type's name in each cohort's truth. Types that a truth lacks are left out of the score.
_BLOOD = {
    "CD4 T cells": ["T4", "T", "CD4 T cells"],
    "CD8 T cells": ["T8", "T", "CD8 T cells"],
    "NK cells": ["NK", "NK cells"],
    "B cells": ["B", "B cells"],
    "Monocytes": ["Mono", "cM", "ncM", "CD14+ Monocytes", "FCGR3A+ Monocytes"],
    "Dendritic cells": ["cDC", "DC", "Dendritic cells"],
    "Neutrophils": ["Neutrophil"],
}
_BRAIN = {"Astrocytes": ["AST-FB"], "Microglia": ["Microglia"], "Endothelial cells": ["Endothelial"]}
_PANCREAS = {f"{name.title()} cells": [name, f"{name} cell"] for name in ("alpha", "beta", "delta", "acinar", "ductal")}
_PANCREAS |= {"PP cells": ["gamma cell"], "Stellate cells": ["activated_stellate"]}
BUILT_IN = {
    **dict.fromkeys(
        ["finotello_hao", "hoek_pbmc3k", "monaco_pbmc3k", "newman_blood", "sdy420_pbmc3k"], ("blood", _BLOOD)
    ),
    **dict.fromkeys(["kang_mismatch", "kang_stim"], ("blood", _BLOOD)),
    "velmeshev": ("brain", _BRAIN),
    "fadista": ("pancreas", _PANCREAS),
}


def on_common_types(truth: pd.DataFrame, shares: pd.DataFrame, names: dict[str, list[str]]) -> tuple[pd.DataFrame, ...]:
    """The truth and a built-in list's shares, each summed where the other is coarser."""
    common = {kind: [name for name in known if name in truth] for kind, known in names.items()}
    label = {kind: " & ".join(found) for kind, found in common.items() if found}
    estimate = shares[list(label)].T.groupby(label).sum().T
    return pd.DataFrame({name: truth[name.split(" & ")].sum(axis=1) for name in estimate}), estimate
