"""Samples with known shares: the scorer's, and further ones made by crossing and remixing the evaluation data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, read
from score import marker_lists, problem, problems, type_profiles

import equimix as em
from equimix._utils.matrix import closure

# Every blood label of the evaluation data, by lineage.
LINEAGES = {
    "B": ("B", "Plasma"),
    "Mono": ("Mono", "cM", "ncM", "CD14", "FCGR3A"),
    "NK": ("NK",),
    "T": ("T", "CD4", "CD8", "MAIT", "MemoryT"),
    "Neutrophil": ("Neutrophil",),
    "DC": ("DC", "cDC", "pDC", "mDC", "Dendritic"),
}
SEQUENCED = ("kang_ctrl", "kang_stim", "pancreas_mismatch", "velmeshev", "hoek_pbmc3k", "monaco_hao", "newman_blood")


@dataclass(frozen=True)
class Case:
    """Samples with known proportions, and what to deconvolve them with."""

    group: str
    name: str
    bulk: ad.AnnData
    truth: pd.DataFrame
    source: ad.AnnData | pd.DataFrame | em.Reference
    unit: str = "cells"
    modality: str = "expression"
    #: The truth's label for each of the reference's types that has another name.
    merge: dict[str, str] = field(default_factory=dict)

    def reference(self) -> em.Reference:
        if isinstance(self.source, em.Reference):
            return self.source
        if isinstance(self.source, pd.DataFrame):
            sized = self.unit == "cells" and self.modality == "expression"
            return em.pp.reference(self.source, cell_size=self.source.sum(axis=1) if sized else None)
        return em.pp.reference(self.source, donor="donor" if "donor" in self.source.obs else None)

    def run(self, bulk: ad.AnnData | None = None, **options: object) -> ad.AnnData:
        bulk = self.bulk if bulk is None else bulk
        return em.tl.deconvolve(bulk, self.reference(), unit=self.unit, modality=self.modality, copy=True, **options)

    def shares(self, result: ad.AnnData, layer: str | None = None) -> np.ndarray:
        """A result's proportions or bounds, under the truth's labels."""
        found = em.get.proportions(result, merge=self.merge, other="other" in self.truth)
        return found.to_df(layer)[self.truth.columns].to_numpy()

    def rmse(self, shares: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        return float(np.sqrt(np.mean((shares - self.truth.to_numpy())[rows] ** 2)))


def as_bulk(table: pd.DataFrame) -> ad.AnnData:
    return ad.AnnData(table.astype(float).set_axis([f"s{place}" for place in range(len(table))]))


def profiles(cells: ad.AnnData) -> pd.DataFrame:
    return cells.to_df().groupby(cells.obs["cell_type"].astype(str).to_numpy(), sort=False).mean().astype(float)


def scorer_case(name: str, folder: str = "based") -> Case:
    bulk, cells = (read(f"cases/{folder}/{name}/{part}") for part in ("bulk", "reference"))
    about, truth = bulk.uns["case"], bulk.obsm["truth"]
    source = cells if about["group"] in ("real", "pseudobulk") else profiles(cells)
    merge = dict(zip(cells.obs["cell_type"], cells.obs["scored_as"], strict=True)) if "scored_as" in cells.obs else {}
    unit, modality = "rna" if about["group"] == "signature" else about["unit"], about.get("modality", "expression")
    return Case(about["group"], name, as_bulk(bulk.to_df()), truth, source, unit, modality, merge)


def scorer_cases() -> Iterator[Case]:
    return (scorer_case(path.name) for path in sorted((SHARED / "cases" / "based").iterdir()))


def lineage(name: str) -> str:
    return next((label for label, starts in LINEAGES.items() if name.startswith(starts) and "Baso" not in name), "rare")


def by_lineage(group: str, name: str, bulk: pd.DataFrame, truth: pd.DataFrame, source: object, unit: str) -> Case:
    """A blood case, scored by lineage. Those that only the reference has are absent."""
    types = source.index if isinstance(source, pd.DataFrame) else source.obs["cell_type"].unique()
    merge = {str(label): lineage(label) for label in types}
    truth = truth.T.groupby(lineage).sum().T.reindex(columns=list(dict.fromkeys(merge.values())), fill_value=0)
    return Case(group, name, as_bulk(bulk), truth.div(truth.sum(axis=1), axis=0), source, unit, merge=merge)


def cut_to_markers(table: pd.DataFrame, per_type: int) -> pd.DataFrame:
    """A signature as CIBERSORT's are made: each type's genes of largest fold change."""
    floor = table.mean(axis=None) / 10
    folds = [(table.loc[name] + floor) / (table.drop(name).quantile(0.8) + floor) for name in table.index]
    return table[pd.Index([gene for fold in folds for gene in fold.nlargest(per_type).index]).unique()]


def per_million(table: pd.DataFrame) -> pd.DataFrame:
    return table.div(table.sum(axis=1), axis=0) * 1e6


def compositions(kind: str, types: pd.Index, n_samples: int, rng: np.random.Generator) -> pd.DataFrame:
    n_types = len(types)
    if kind == "pure":
        return pd.DataFrame(np.eye(n_types), columns=types)
    concentration = {"even": np.full(n_types, 3), "sparse": np.full(n_types, 0.2)}.get(kind)
    if kind == "dominant":
        concentration = rng.permutation(np.append(24, np.full(n_types - 1, 8 / (n_types - 1))))
    return pd.DataFrame(rng.dirichlet(concentration, n_samples), columns=types)


def mixed(pure: pd.DataFrame, truth: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Reads of mixtures in which each profile varies from sample to sample."""
    pure = per_million(pure.loc[truth.columns])
    rates = [row @ (pure.to_numpy() * rng.lognormal(0, 0.2, pure.shape)) for row in truth.to_numpy()]
    return pd.DataFrame(rng.poisson(10 * np.array(rates)), columns=pure.columns)


def blood_references() -> dict[str, ad.AnnData | pd.DataFrame]:
    cells = {"hao": "monaco_hao", "pbmc3k": "monaco_pbmc3k", "newman": "newman_blood", "kang": "kang_stim"}
    found: dict = {name: read(f"cases/based/{case}/reference") for name, case in cells.items()}
    found |= {name: profiles(read(f"cases/based/newman_{name}/reference")) for name in ("abis", "iris")}
    return found | {"iris500": cut_to_markers(found["iris"], 30)}


def real_blood() -> Iterator[Case]:
    """Real samples with other references than their own."""
    sources = blood_references()
    pairs = {
        "monaco_hao": ["newman", "kang", "abis", "iris500"],
        "hoek_pbmc3k": ["hao", "newman", "abis", "iris500"],
        "finotello_hao": ["pbmc3k", "abis"],
        "sdy420_pbmc3k": ["hao", "abis", "iris500"],
        "newman_blood": ["iris500"],
        "gedit_abis": ["iris500"],
        "leucegene_sorted": ["abis", "iris500"],
    }
    for name, references in pairs.items():
        bulk = read(f"cases/based/{name}/bulk")
        for reference in references:
            source = sources[reference]
            group, unit = ("real, table", "rna") if isinstance(source, pd.DataFrame) else ("real, cells", "cells")
            title = f"{name.split('_')[0]}+{reference}"
            yield by_lineage(group, title, bulk.to_df(), bulk.obsm["truth"], source, unit)


def other_study() -> Iterator[Case]:
    """Known shares of RNA, mixed from another study's pure samples or profiles."""
    rng, sources = np.random.default_rng(0), blood_references()
    sorted_cells = read("cases/based/leucegene_sorted/bulk")
    leucegene = sorted_cells.to_df().groupby(sorted_cells.obsm["truth"].idxmax(axis=1)).mean()
    hao = profiles(read("data/pure_hao_pbmc")).loc[["B cells", "Monocytes", "NK cells", "T cells CD4 conv", "mDC"]]
    designs = [(leucegene, "leucegene", kind, "newman") for kind in ("even", "sparse", "dominant")]
    designs += [
        (leucegene, "leucegene", "sparse", "iris500"),
        (leucegene.drop("Neutrophil"), "leucegene", "pure", "hao"),
    ]
    designs += [(hao, "hao", "pure", "kang"), (hao, "hao", "sparse", "pbmc3k"), (hao, "hao", "dominant", "pbmc3k")]
    for pure, study, kind, reference in designs:
        truth = compositions(kind, pure.index, 16, rng)
        title = f"{study} {kind}+{reference}"
        yield by_lineage("other study", title, mixed(pure, truth, rng), truth, sources[reference], "rna")

    islets = ["acinar", "alpha", "beta", "delta", "ductal", "gamma"]
    baron, cells = profiles(read("data/pure_baron_pancreas")), read("cases/based/pancreas_mismatch/reference")
    merge, segerstolpe = {f"{name} cell": name for name in islets}, profiles(cells)
    for kind in ("pure", "even", "dominant"):
        truth = compositions(kind, pd.Index(islets), 16, rng)
        yield Case(
            "other study", f"baron {kind}+cells", as_bulk(mixed(baron, truth, rng)), truth, cells, "rna", merge=merge
        )
    for kind, table in (("even", baron), ("sparse", cut_to_markers(per_million(baron), 40))):
        truth = compositions(kind, pd.Index(islets), 16, rng)
        bulk = as_bulk(mixed(segerstolpe.rename(merge), truth, rng))
        truth = truth.reindex(columns=baron.index, fill_value=0)
        yield Case("other study", f"islets {kind}+baron{table.shape[1]}", bulk, truth, table, "rna")


def held_out_donors() -> Iterator[Case]:
    """Mixtures of cells from donors that the reference lacks."""
    rng = np.random.default_rng(1)
    for name in ("kang_ctrl", "kang_stim", "segerstolpe_pancreas", "velmeshev_brain"):
        cells = read(f"data/sc_{name}")
        counts = cells.obs["cell_type"].value_counts()
        types = counts.index[counts >= max(50, counts.iloc[:7].min())].astype(str)
        cells = cells[cells.obs["cell_type"].isin(types)]
        is_out = cells.obs["donor"].isin(sorted(cells.obs["donor"].unique())[::2]).to_numpy()
        for kind in ("even", "sparse"):
            design = compositions(kind, types, 20, rng)
            bulk = em.sim.mixtures(cells[is_out].copy(), composition=design, donor=None, condition=None)
            yield Case("held out", f"{name} {kind}", as_bulk(bulk.to_df()), bulk.obsm["truth"], cells[~is_out].copy())


def generated() -> Iterator[Case]:
    """Platform effects and an array's background, on 3 to 50 types."""
    rng = np.random.default_rng(2)
    lines = profiles(read("data/pure_gse220605_celllines")).iloc[:, ::3]
    many = em.pp.reference(
        em.datasets.cohort(4, cells_per_donor=2000, n_genes=5000, n_types=50), donor="donor"
    ).profiles
    for name, pure, kind, background in [
        ("3 lines", lines.iloc[:3], "dominant", 0),
        ("6 lines", lines, "even", 0),
        ("6 lines on an array", lines, "sparse", 0.3),
        ("50 types", many, "sparse", 0),
    ]:
        truth = compositions(kind, pure.index, 16, rng)
        seen = pure * rng.lognormal(0, 0.7, pure.shape[1]) * rng.lognormal(0, 0.3, pure.shape)
        bulk = mixed(seen, truth, rng)
        bulk += background * bulk.mean(axis=None) * rng.lognormal(0, 0.4, bulk.shape[1])
        yield Case("generated", f"{name} {kind}", as_bulk(bulk), truth, pure, "rna")


def methylation() -> Iterator[Case]:
    """Blood profiles of one study mixed, and fitted with their own or with another's."""
    rng = np.random.default_rng(3)
    idol = profiles(read("data/meth_pure_gse110554_idol"))
    for name, kind, platform, missing in [
        ("", "even", 0, 0),
        ("shifted", "dominant", 0.05, 0),
        ("gaps", "sparse", 0.02, 0.5),
    ]:
        truth = compositions(kind, idol.index, 30, rng)
        betas = truth @ (idol + rng.normal(0, platform, idol.shape[1]) + rng.normal(0, platform / 2, idol.shape))
        betas = (betas + rng.normal(0, 0.02, betas.shape)).clip(0, 1).mask(rng.random(betas.shape) < missing)
        yield Case("methylation", f"idol {kind} {name}".strip(), as_bulk(betas), truth, idol, modality="methylation")


def further_cases() -> Iterator[Case]:
    for make in (real_blood, other_study, held_out_donors, generated, methylation):
        yield from make()


def shallow_cases() -> Iterator[Case]:
    """Sequenced cases, thinned to so many reads a sample."""
    for case in map(scorer_case, SEQUENCED):
        for reads in (3_000, 30_000):
            counts = case.bulk.to_df().copy()
            counts[:] = np.random.default_rng(0).poisson(per_million(counts) * reads / 1e6)
            yield replace(case, group="shallow", name=f"{case.name} at {reads:,} reads", bulk=as_bulk(counts))


def hiding(case: Case, name: str, hidden: list[str]) -> Case:
    """The case without these types in its reference. The truth calls them "other"."""
    source = case.source
    source = (
        source.drop(hidden)
        if isinstance(source, pd.DataFrame)
        else source[~source.obs["cell_type"].isin(hidden)].copy()
    )
    known = case.truth.drop(columns=[*(case.merge.get(label, label) for label in hidden), "other"], errors="ignore")
    merge = {label: coarse for label, coarse in case.merge.items() if label not in hidden}
    return replace(
        case, name=name, source=source, merge=merge, truth=known.assign(other=(1 - known.sum(axis=1)).clip(lower=0))
    )


def scorer_unknown_cases() -> Iterator[Case]:
    for path in sorted((SHARED / "cases" / "unknown").iterdir()):
        yield scorer_case(path.name, "unknown")
    for name, base, hidden in pd.read_csv(SHARED / "cases" / "unknown.csv", keep_default_na=False).to_numpy():
        yield hiding(scorer_case(base), name, [label for label in hidden.split(";") if label])


def spiked(case: Case, name: str, lines: list[str], least: float, most: float) -> Case:
    """The case with a part of each sample's RNA, and as much of its truth, given to one of these cell lines."""
    rng, bulk = np.random.default_rng(4), case.bulk.to_df().iloc[:20]
    tumours = profiles(read("data/pure_gse220605_celllines")).loc[lines]
    genes = bulk.columns.intersection(tumours.columns)
    bulk, tumours = per_million(bulk[genes]), per_million(tumours[genes]).iloc[np.arange(len(bulk)) % len(lines)]
    share = rng.permutation(np.linspace(least, most, len(bulk)))
    bulk = bulk.mul(1 - share, axis=0) + share[:, None] * tumours.to_numpy() * rng.lognormal(0, 0.3, bulk.shape)
    truth = case.truth.iloc[:20].mul(1 - share, axis=0).assign(other=share)
    return replace(case, group="spiked", name=name, bulk=as_bulk(bulk), truth=truth)


def further_unknown_cases() -> Iterator[Case]:
    cases = {case.name: case for case in (*scorer_cases(), *further_cases())}
    carcinomas = ["BT474", "MCF7", "T47D"]
    for base, lines, least, most in [
        ("hoek+hao", carcinomas, 0.4, 0.8),
        ("hoek+abis", carcinomas, 0.2, 0.8),
        ("monaco+iris500", ["MCF7"], 0, 0.8),
        ("monaco_pbmc3k", ["hMSC"], 0.5, 0.5),
        ("newman_iris", carcinomas, 0.1, 0.7),
        ("kang_stim", ["T47D"], 0, 0.6),
        ("leucegene even+newman", [*carcinomas, "hMSC"], 0.3, 0.9),
        ("baron even+cells", ["Thp1", "Jurkat"], 0.1, 0.5),
    ]:
        yield spiked(cases[base], f"{base} with {'/'.join(lines)}", lines, least, most)
    for base, hidden in [
        *((base, ["CD14+ Monocytes", "FCGR3A+ Monocytes", "Dendritic cells"]) for base in ("kang_ctrl", "kang_stim")),
        ("velmeshev_brain even", ["AST-FB"]),
        ("baron even+cells", ["acinar cell"]),
        ("leucegene even+newman", ["B"]),
        ("6 lines even", ["hMSC", "Jurkat"]),
        ("rat_brain", ["Neuronal"]),
        ("idol even", ["Neu"]),
        ("idol dominant shifted", ["Bcell", "NK"]),
        ("pdac_methylation", ["cancer_ep", "normal_ep"]),
    ]:
        yield replace(hiding(cases[base], f"{base} without {hidden[0]}", hidden), group="hidden")


@dataclass(frozen=True)
class Cohort:
    """Samples, their true shares, and 25 markers a type."""

    group: str
    name: str
    bulk: ad.AnnData
    truth: pd.DataFrame
    markers: dict[str, list[str]]


def scorer_cohorts() -> Iterator[Cohort]:
    for name, case in problems(SHARED / "cases", "markers"):
        yield Cohort("scorer", name, case.bulk, case.truth, case.markers)


def measured() -> Iterator[Cohort]:
    """Further real samples. The islets' shares are those of `tl.deconvolve`, so they are no truth."""
    case = problem(SHARED / "cases" / "based" / "monaco_hao", "markers")
    yield Cohort("measured", "monaco_hao", case.bulk, case.truth, case.markers)
    bulk, pure = read("data/bulk_fadista_islets"), read("data/pure_baron_pancreas")
    pure = pure[pure.obs["cell_type"].isin(["alpha", "beta", "delta", "acinar", "ductal", "activated_stellate"])]
    truth = em.tl.deconvolve(bulk, type_profiles(pure), unit="rna", copy=True).obsm["deconv"]
    yield Cohort("measured", "fadista", bulk, truth, marker_lists(pure, bulk.var_names))


def shares_around(mean: np.ndarray, n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """In turn Dirichlet, where rare types vary most, and log-normal, where all vary alike."""
    if rng.random() < 0.5:
        return rng.dirichlet(30 * mean, n_samples)
    return closure(mean * rng.lognormal(0, rng.uniform(0.3, 0.6, len(mean)), (n_samples, len(mean))))


def pseudobulks() -> Iterator[Cohort]:
    """Each sample is 1,000 cells of one donor. The markers are from all donors."""
    rng = np.random.default_rng(0)
    for name in ("sc_kang_ctrl", "sc_kang_stim", "sc_velmeshev_brain", "sc_segerstolpe_pancreas"):
        cells = read(f"data/{name}")
        common = cells.obs["cell_type"].value_counts().loc[lambda n: n > 70].index
        for n_samples in (12, 30, 60):
            types = list(rng.permutation(common)[: rng.integers(3, 6)])
            kept = cells[cells.obs["cell_type"].isin(types)]
            donors = kept.obs[["donor", "condition"]].astype(str).agg(" ".join, axis=1)
            table = pd.crosstab(donors, kept.obs["cell_type"].astype(str))[types]
            usable = table.index[table.min(axis=1) >= min(3, table.min(axis=1).nlargest(3).min())]
            truth = shares_around(closure(rng.lognormal(0, 0.8, len(types))), n_samples, rng)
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
        pure = read(f"data/{name}")
        pure = pure[:, np.sort(np.argsort(-np.ravel(pure.X.sum(axis=0)))[:10_000])]
        for n_samples in (12, 30, 60):
            kept = pure[rng.permutation(min(pure.n_obs, 4 if "iecp" in name else 99))[: rng.integers(3, 7)]]
            profiles = closure(type_profiles(kept).to_numpy())
            n_types, n_genes = profiles.shape
            own = (profiles + 0.01 * profiles.mean(axis=0)) * rng.lognormal(0, 0.6, n_genes)
            own *= rng.lognormal(0, 0.3, own.shape) * rng.lognormal(0, 0.3, (n_types, 1))
            truth = shares_around(closure(rng.lognormal(0, 0.8, n_types)), n_samples, rng)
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
