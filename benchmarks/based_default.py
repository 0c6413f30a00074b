"""The default reference-based method: its intervals, its warnings and its cost.

python benchmarks/based_default.py intervals resampled unknown flags    # accuracy
python benchmarks/based_default.py scaling overhead           # timing; a quiet machine
OMP_NUM_THREADS=1 python benchmarks/based_default.py cases    # CPU time against Rectangle's
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, measure, peers, show

import equimix as em

CASES = SHARED / "cases" / "based"
# Cells, the types that are mixed, and those of them that resemble no other.
HIDDEN_TYPES = {
    "sc_kang_ctrl": (["B cells", "CD14+ Monocytes", "CD4 T cells", "NK cells"], 2),
    "sc_kang_stim": (["B cells", "CD14+ Monocytes", "CD4 T cells", "NK cells"], 2),
    "sc_velmeshev_brain": (["AST-FB", "Endothelial", "Microglia"], 3),
    "sc_segerstolpe_pancreas": (["acinar cell", "ductal cell", "alpha cell", "beta cell"], 2),
}
BLOOD_REFERENCES = ["monaco_hao", "monaco_pbmc3k", "newman_blood", "kang_ctrl", "kang_stim"]


@dataclass(frozen=True)
class Case:
    """A bulk table with known proportions, and the cells or profiles to deconvolve it with."""

    name: str
    bulk: ad.AnnData
    source: ad.AnnData

    @classmethod
    def read(cls, name: str) -> "Case":
        return cls(name, ad.read_h5ad(CASES / name / "bulk.h5ad"), ad.read_h5ad(CASES / name / "reference.h5ad"))

    @property
    def group(self) -> str:
        return self.bulk.uns["case"]["group"]

    def reference(self) -> em.Reference:
        if self.group == "profiles":
            table = self.source.to_df().set_axis(self.source.obs["cell_type"].astype(str))
            return em.pp.reference(table, cell_size=table.sum(axis=1))
        return em.pp.reference(
            self.source, cell_type="cell_type", donor="donor" if "donor" in self.source.obs else None
        )

    def run(self, interval: float | None = None, method: str = "gls") -> ad.AnnData:
        unit = self.bulk.uns["case"]["unit"]
        em.tl.deconvolve(self.bulk, self.reference(), method=method, unit=unit, interval=interval)
        return self.bulk


def all_cases() -> Iterator[Case]:
    return (Case.read(path.name) for path in sorted(CASES.iterdir()))


def intervals(method: str = "gls") -> None:
    rows = {}
    for case in all_cases():
        bulk = case.run(interval=0.9, method=method)
        truth = bulk.obsm["truth"]
        lower, point, upper = (bulk.obsm[f"deconv{part}"][truth.columns] for part in ("_lower", "", "_upper"))
        rows[case.group, case.name] = {
            "coverage": ((lower <= truth) & (truth <= upper)).to_numpy().mean(),
            "width": (upper - lower).to_numpy().mean(),
            "rmse": np.sqrt(((point - truth) ** 2).to_numpy().mean()),
        }
    table = pd.DataFrame(rows).T.sort_index()
    for title, part in (("by case", table), ("mean over each group's cases", table.groupby(level=0).mean())):
        show(f"90% intervals, {title}", part.assign(width_over_rmse=part["width"] / part["rmse"]))


def resampled() -> None:
    for method in ("instaprism", "music"):
        print(f"\n# {method}")
        intervals(method)


def unknown() -> None:
    rows = {}
    for name, (types, n_distinct) in HIDDEN_TYPES.items():
        cells = ad.read_h5ad(SHARED / "data" / f"{name}.h5ad")
        cells = cells[cells.obs["cell_type"].isin(types)]
        held_out = cells.obs["donor"].isin(sorted(cells.obs["donor"].unique())[::2])
        bulk = em.sim.mixtures(cells[held_out].copy(), 40, cell_type="cell_type", donor="donor", rng=0)
        reference = em.pp.reference(cells[~held_out].copy(), cell_type="cell_type", donor="donor")
        for hidden in ["none", *types[:n_distinct]]:
            em.tl.deconvolve(bulk, reference.subset(cell_types=[other for other in types if other != hidden]))
            found = bulk.obs["deconv_unexplained"]
            share = bulk.obsm["truth"].get(hidden)
            rows[name, hidden] = {
                "r": np.nan if share is None else found.corr(share),
                "median_share": 0 if share is None else share.median(),
                "median_unexplained": found.median(),
                "flagged": bulk.obs["deconv_flagged"].mean(),
            }
    table = pd.DataFrame(rows).T
    show(f"One type hidden from the reference, held-out donors (median r {table['r'].median():.2f})", table)


def flags() -> None:
    def summary(bulk: ad.AnnData) -> dict[str, float]:
        fit = bulk.obs["deconv_fit"]
        return {
            "least_fit": fit.min(),
            "best_fit": fit.max(),
            "median_unexplained": bulk.obs["deconv_unexplained"].median(),
            "flagged": bulk.obs["deconv_flagged"].mean(),
        }

    own = {(case.group, case.name): summary(case.run()) for case in all_cases()}
    show("Each case against its own reference", pd.DataFrame(own).T.sort_index())
    brain = Case.read("velmeshev").bulk
    wrong = {
        name: summary(em.tl.deconvolve(brain, Case.read(name).reference(), copy=True)) for name in BLOOD_REFERENCES
    }
    show("Brain bulk against blood references", pd.DataFrame(wrong).T)


def cases() -> None:
    ours = pd.Series({case.name: measure(case.run).cpu_s for case in all_cases()})
    table = pd.DataFrame({"gls_s": ours, "rectangle_s": peers("based").loc["rectangle", "cpu_s"]}).dropna()
    table.loc["sum"] = table.sum()
    table["times_faster"] = table["rectangle_s"] / table["gls_s"]
    show("CPU seconds with reference building; the first case also pays for imports", table)


def overhead() -> None:
    rows = {}
    for case in all_cases():
        call = partial(em.tl.deconvolve, case.bulk, case.reference())
        rows[case.name] = {
            "plain_s": measure(call, repeats=3).cpu_s,
            "intervals_s": measure(partial(call, interval=0.9), repeats=3).cpu_s,
        }
    table = pd.DataFrame(rows).T
    table.loc["sum"] = table.sum()
    show("What intervals add", table.assign(added=table["intervals_s"] / table["plain_s"] - 1))


def scaling(sizes: list[int]) -> None:
    cells = em.datasets.cohort(n_donors=8, cells_per_donor=300, n_genes=15_000, n_types=12)
    reference = em.pp.reference(cells, cell_type="cell_type", donor="donor")
    rng, profiles = np.random.default_rng(0), reference.profiles.to_numpy()
    counts = np.empty((max(sizes), cells.n_vars), np.float32)
    for row in counts:
        row[:] = rng.poisson(1000 * rng.dirichlet(np.ones(len(profiles))) @ profiles)
    rows = {}
    for size in sizes:
        bulk = ad.AnnData(counts[:size], var=cells.var[[]])
        cost = measure(partial(em.tl.deconvolve, bulk, reference))
        rows[size] = {
            "wall_s": cost.wall_s,
            "cpu_s": cost.cpu_s,
            "wall_ms_per_sample": 1000 * cost.wall_s / size,
            "extra_gb": cost.extra_gb,
        }
    show("Samples x 15,000 genes x 12 types", pd.DataFrame(rows).T)


def main() -> None:
    parts = {part.__name__: part for part in (cases, intervals, resampled, unknown, flags, overhead)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*parts, "scaling"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 5000, 17_500], help="samples, for scaling")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", em.EquimixWarning)
    for name in arguments.parts:
        parts.get(name, partial(scaling, arguments.sizes))()


if __name__ == "__main__":
    main()
