"""References and simulation on a generated atlas: 1.2 million cells x 20,000 genes, about 600 detected in a cell.

    python benchmarks/atlas.py [--cells 1200000] [--only disk pseudobulk mixtures dask]

The full size needs 14 GB of memory and 7 GB in the temporary folder. The comparisons with decoupler and Scaden run
where they are installed (`pip install decoupler rich` and `pip install --no-deps scaden`).
"""

import argparse
import contextlib
import importlib.util
import io
import multiprocessing
import re
import runpy
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from common import measure, show

import equimix as em

COLUMNS = {"cell_type": "cell_type", "donor": "donor", "condition": "condition"}
N_DONORS = 240
PARTS = ["disk", "pseudobulk", "mixtures", "dask"]


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def generate(path: Path, n_cells: int) -> None:
    size = {"cells_per_donor": n_cells // N_DONORS, "n_genes": 20_000, "n_types": 9, "counts_per_cell": 660}
    em.datasets.cohort(N_DONORS, **size).write_h5ad(path)


def from_disk(path: Path, shuffled: bool) -> dict[str, float]:
    """Reading alone, at the best of three chunk sizes, against building a reference; and the process's peak memory."""
    em.pp.reference(em.datasets.cohort(), **COLUMNS)
    cells = ad.read_h5ad(path, backed="r")
    if shuffled:  # the worst order for the processor's cache: neighbouring cells are of different donors
        cells.obs = cells.obs.sample(frac=1, random_state=0).set_axis(cells.obs_names)
    matrix = cells.X

    def read(step: int) -> int:
        return sum(matrix[start : start + step].nnz for start in range(0, cells.n_obs, step))

    reading = min((measure(lambda step=step: read(step)) for step in (2_000, 10_000, 50_000)), key=lambda c: c.wall_s)
    building = measure(lambda: em.pp.reference(cells, **COLUMNS), repeats=2)
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {
        "cells": cells.n_obs,
        "genes a cell": reading.value / cells.n_obs,
        "read_s": reading.wall_s,
        "reference_s": building.wall_s,
        "ratio": building.wall_s / reading.wall_s,
        "peak_gb": int(peak_kb) * 1024 / 1e9,
    }


def disk(path: Path, n_cells: int) -> None:
    small = path.with_name("tenth.h5ad")
    in_new_process(generate, small, n_cells // 10)
    runs = {"a tenth": (small, False), "whole": (path, False), "whole, donors shuffled": (path, True)}
    table = pd.DataFrame({name: in_new_process(from_disk, *arguments) for name, arguments in runs.items()}).T
    table["times a tenth"] = table["reference_s"] / table.loc["a tenth", "reference_s"]
    show("pp.reference from disk (wanted: ratio <= 2, peak_gb < 2, times a tenth <= 11)", table.astype({"cells": int}))


def pseudobulk(cells: ad.AnnData) -> None:
    import scanpy as sc

    def aggregate(part: ad.AnnData) -> pd.DataFrame:
        return sc.get.aggregate(part, "donor", "sum").to_df("sum")

    programs = {"equimix": lambda part: em.sim.pseudobulk(part, by="donor").to_df(), "scanpy": aggregate}
    if importlib.util.find_spec("decoupler"):
        import decoupler

        programs["decoupler"] = lambda part: decoupler.pp.pseudobulk(part, "donor", None, skip_checks=True).to_df()
    rows, ours = {}, None
    for name, program in programs.items():
        program(cells[:500].copy())
        cost = measure(lambda program=program: program(cells), repeats=1 if name == "decoupler" else 3)
        ours = ours or cost
        is_equal = np.array_equal(cost.value.loc[ours.value.index, ours.value.columns], ours.value)
        rows[name] = {"wall_s": cost.wall_s, "times ours": cost.wall_s / ours.wall_s, "equal sums": is_equal}
    show("Pseudo-bulk by donor, in memory (wanted: scanpy >= 1, decoupler >= 2)", pd.DataFrame(rows).T)


def slicing_loop(cells: ad.AnnData, n_samples: int) -> None:
    rng = np.random.default_rng(0)
    members = list(cells.obs.groupby("cell_type", observed=True).indices.values())
    for shares in rng.dirichlet(np.ones(len(members)), n_samples):
        numbers = rng.multinomial(500, shares)
        cells.X[np.concatenate([rng.choice(*pair) for pair in zip(members, numbers, strict=True)])].sum(axis=0)


def scaden_simulator(cells: ad.AnnData) -> Callable[[int], Any] | None:
    """Scaden's own simulator, loaded by its path because the package itself imports TensorFlow."""
    if not (package := importlib.util.find_spec("scaden")):
        return None
    simulator = runpy.run_path(str(Path(package.origin).parent / "simulation" / "bulk_simulator.py"))["BulkSimulator"]
    table, labels = cells.to_df(), pd.DataFrame({"Celltype": cells.obs["cell_type"].astype(str)})
    names = sorted(set(labels["Celltype"]))
    return lambda n_samples: simulator(500, n_samples).create_subsample_dataset(table, labels, names)


def mixtures(cells: ad.AnnData, n_samples: int) -> None:
    donor = cells[cells.obs["donor"] == "d1"].copy()  # Scaden needs a dense table, so it cannot take the atlas
    em.sim.mixtures(donor, 2)
    seconds = {
        "equimix, one donor": measure(lambda: em.sim.mixtures(donor, n_samples).shape, repeats=2).wall_s,
        "equimix, whole atlas": measure(lambda: em.sim.mixtures(cells, n_samples).shape).wall_s,
        "sparse slicing loop, one donor (from 500)": measure(lambda: slicing_loop(donor, 500)).wall_s * n_samples / 500,
    }
    if simulate := scaden_simulator(donor):
        with contextlib.redirect_stdout(io.StringIO()):
            seconds["Scaden, one donor (from 40)"] = measure(lambda: simulate(40)).wall_s * n_samples / 40
    table = pd.DataFrame({"wall_s": seconds})
    table["times ours"] = table["wall_s"] / table["wall_s"].iloc[0]
    show(f"{n_samples:,} mixtures of 500 cells (wanted: Scaden >= 20)", table)


def on_dask(path: Path) -> None:
    from dask.distributed import Client, LocalCluster

    cells = ad.read_h5ad(path, backed="r")
    expected = em.pp.reference(cells, **COLUMNS)
    with h5py.File(path) as file:
        lazy = ad.AnnData(ad.experimental.read_elem_lazy(file["X"], chunks=(20_000, -1)), cells.obs, cells.var)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster):
        cost = measure(lambda: em.pp.reference(lazy, **COLUMNS))
    found = cost.value
    same = np.array_equal(found.sums, expected.sums) and not (found.cells != expected.cells).nnz
    show("pp.reference on two dask workers", pd.DataFrame([{"wall_s": cost.wall_s, "same reference": same}]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", type=int, default=1_200_000)
    parser.add_argument("--mixtures", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "atlas.h5ad")
        in_new_process(generate, path, options.cells)
        if "disk" in options.only:
            disk(path, options.cells)
        if "dask" in options.only:
            on_dask(path)
        cells = ad.read_h5ad(path) if {"pseudobulk", "mixtures"} & {*options.only} else None
        if "mixtures" in options.only:
            mixtures(cells, options.mixtures)
        if "pseudobulk" in options.only:
            pseudobulk(cells)


if __name__ == "__main__":
    main()
