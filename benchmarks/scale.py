"""Time and memory on very large generated inputs. It needs only the package, 14 GB of memory and 7 GB of disk.

The comparisons with decoupler and Scaden's simulator run where those are installed.
"""

import contextlib
import importlib.util
import io
import multiprocessing
import re
import runpy
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from common import COLUMNS, main, measure, show

import equimix as em

N_DONORS, N_CELLS, N_MIXTURES = 240, 1_200_000, 10_000
FOLDER = tempfile.TemporaryDirectory()


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def generate(path: Path, n_cells: int) -> None:
    size = {"cells_per_donor": n_cells // N_DONORS, "n_genes": 20_000, "n_types": 9, "counts_per_cell": 660}
    em.datasets.cohort(N_DONORS, **size).write_h5ad(path)


@cache
def atlas(n_cells: int = N_CELLS) -> Path:
    """Cells x 20,000 genes, about 600 detected in a cell."""
    in_new_process(generate, path := Path(FOLDER.name, f"{n_cells}.h5ad"), n_cells)
    return path


def from_disk(path: Path, shuffled: bool) -> dict[str, float]:
    """Reading alone, at the best of three chunk sizes, against building a reference; and the process's peak memory."""
    em.pp.reference(em.datasets.cohort(), **COLUMNS)
    cells = ad.read_h5ad(path, backed="r")
    if shuffled:  # the worst order for the processor's cache: neighbouring cells are of different donors
        cells.obs = cells.obs.sample(frac=1, random_state=0).set_axis(cells.obs_names)
    matrix = cells.X

    def read(step: int) -> int:
        return sum(matrix[start : start + step].nnz for start in range(0, cells.n_obs, step))

    reading = min(
        (measure(lambda step=step: read(step), 3) for step in (2_000, 10_000, 50_000)), key=lambda c: c.wall_s
    )
    building = measure(lambda: em.pp.reference(cells, **COLUMNS), repeats=3)
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {
        "cells": cells.n_obs,
        "genes a cell": reading.value / cells.n_obs,
        "read_s": reading.wall_s,
        "reference_s": building.wall_s,
        "ratio": building.wall_s / reading.wall_s,
        "peak_gb": int(peak_kb) * 1024 / 1e9,
    }


def disk() -> None:
    path, small = atlas(), atlas(N_CELLS // 10)
    runs = {"a tenth": (small, False), "whole": (path, False), "whole, donors shuffled": (path, True)}
    table = pd.DataFrame({name: in_new_process(from_disk, *arguments) for name, arguments in runs.items()}).T
    table["times a tenth"] = table["reference_s"] / table.loc["a tenth", "reference_s"]
    show("pp.reference from disk", table.astype({"cells": int}))


def pseudobulk() -> None:
    import scanpy as sc

    cells = ad.read_h5ad(atlas())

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
    show("Pseudo-bulk by donor, in memory", pd.DataFrame(rows).T)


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


def mixtures() -> None:
    cells, n_samples = ad.read_h5ad(atlas()), N_MIXTURES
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
    show(f"{n_samples:,} mixtures of 500 cells", table)


def on_dask() -> None:
    if not importlib.util.find_spec("distributed"):
        print("Skipped: on_dask needs the dask extra.")
        return
    from dask.distributed import Client, LocalCluster

    cells = ad.read_h5ad(path := atlas(), backed="r")
    expected = em.pp.reference(cells, **COLUMNS)
    with h5py.File(path) as file:
        lazy = ad.AnnData(ad.experimental.read_elem_lazy(file["X"], chunks=(20_000, -1)), cells.obs, cells.var)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster):
        cost = measure(lambda: em.pp.reference(lazy, **COLUMNS))
    found = cost.value
    same = np.array_equal(found.sums, expected.sums) and not (found.cells != expected.cells).nnz
    show("pp.reference on two dask workers", pd.DataFrame([{"wall_s": cost.wall_s, "same reference": same}]))


def deconvolve() -> None:
    sizes = [100, 1000, 5000, 17_500]
    cells = em.datasets.cohort(n_donors=8, cells_per_donor=300, n_genes=15_000, n_types=12)
    reference = em.pp.reference(cells, cell_type="cell_type", donor="donor")
    rng, profiles = np.random.default_rng(0), reference.profiles.to_numpy()
    counts = np.empty((max(sizes), cells.n_vars), np.float32)
    for row in counts:
        row[:] = rng.poisson(1000 * rng.dirichlet(np.ones(len(profiles))) @ profiles)
    em.tl.deconvolve(ad.AnnData(counts[:5], var=cells.var[[]]), reference)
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


def methylation() -> None:
    rng, n_samples, n_probes = np.random.default_rng(0), 1000, 850_000
    means = np.where(rng.random((6, n_probes)) < 0.002, 0.9, 0.1).astype(np.float32)
    probes, truth = [f"cg{number:08}" for number in range(n_probes)], rng.dirichlet(np.ones(6), n_samples)

    def noisy(values: np.ndarray) -> np.ndarray:
        return (values + 0.02 * rng.standard_normal(values.shape, dtype=np.float32)).clip(0, 1)

    sorted_cells = pd.DataFrame(noisy(np.repeat(means, 6, axis=0)), np.repeat(list("abcdef"), 6), probes)
    with tempfile.TemporaryDirectory() as folder:
        ad.AnnData(obs=pd.DataFrame(index=list(map(str, range(n_samples)))), var=pd.DataFrame(index=probes)).write_h5ad(
            path := f"{folder}/betas.h5ad"
        )
        with h5py.File(path, "a") as file:
            values = file.create_dataset("X", (n_samples, n_probes), np.float32)
            for row, shares in enumerate(truth.astype(np.float32)):
                values[row] = noisy(shares @ means)
        bulk, reference = ad.read_h5ad(path, backed="r"), em.pp.reference(sorted_cells)
        costs = {
            "reference": measure(partial(em.pp.reference, sorted_cells)),
            "deconvolve": measure(partial(em.tl.deconvolve, bulk, reference)),
        }
    rows = {name: {"wall_s": cost.wall_s, "extra_gb": cost.extra_gb} for name, cost in costs.items()}
    error = np.sqrt(np.mean((bulk.obsm["deconv"].to_numpy() - truth) ** 2))
    show(
        f"1,000 x 850,000 from a backed file; {len(reference.var):,} probes chosen, RMSE {error:.4f}",
        pd.DataFrame(rows).T,
    )


def iecp() -> None:
    rng, rows = np.random.default_rng(0), {}
    profiles = rng.lognormal(4, 1.5, 20_000) * rng.gamma(0.7, size=(10, 20_000))
    for n_samples, modality in [*((size, "expression") for size in (30, 625, 1250, 2500, 5000)), (100, "methylation")]:
        profiles = profiles if modality == "expression" else rng.beta(0.3, 0.3, (6, 450_000))
        truth = rng.dirichlet(np.full(len(profiles), 3), n_samples)
        bulk = ad.AnnData(truth.astype(np.float32) @ profiles.astype(np.float32))
        noise = rng.standard_normal(bulk.shape, dtype=np.float32)
        if modality == "expression":
            bulk.X *= np.exp(0.1 * noise)
        else:
            bulk.X = np.where(rng.random(bulk.shape) < 0.01, np.nan, np.clip(bulk.X + 0.01 * noise, 0, 1))
        cost = measure(partial(em.tl.iecp, bulk, len(profiles), modality=modality), 3 if n_samples == 30 else 1)
        error = em.tl.evaluate(bulk, truth=pd.DataFrame(truth, bulk.obs_names).add_prefix("type_"))["rmse"].iloc[0]
        rows[f"{n_samples:,} x {bulk.n_vars:,}"] = {"wall_s": cost.wall_s, "extra_gb": cost.extra_gb, "rmse": error}
    show("tl.iecp: expression of 10 types, and methylation with 1% missing", pd.DataFrame(rows).T)


def differential_expression() -> None:
    rng, rows = np.random.default_rng(0), {}
    for n_samples, n_genes in ((100, 20_000), (1000, 20_000), (100, 85_000), (100, 850_000)):
        modality, n_types = ("methylation", 6) if n_genes > 20_000 else ("expression", 10)
        profiles = pd.DataFrame(rng.beta(0.4, 0.4, (n_types, n_genes))).rename(index=str, columns="g{}".format)
        values = rng.dirichlet(np.full(n_types, 3), n_samples).astype("f4") @ profiles.to_numpy("f4")
        values *= np.exp(0.05 * rng.standard_normal(values.shape, dtype="f4"))
        bulk = ad.AnnData(values.clip(0, 1), var=profiles.T[[]])
        bulk.obs["group"] = np.where(np.arange(n_samples) % 2, "case", "control")
        em.tl.deconvolve(bulk, profiles.iloc[:, :20_000], method="nnls", modality=modality, scale="linear", unit="rna")
        cost = measure(partial(em.tl.differential_expression, bulk, "group"))
        rows[f"{n_samples:,} x {n_genes:,}, {modality}"] = {"wall_s": cost.wall_s, "extra_gb": cost.extra_gb}
    show("tl.differential_expression", pd.DataFrame(rows).T)


def design() -> None:
    """``tl.benchmark`` against its floor: one pass over the cells, and the same fits timed on their own."""
    n_repeats, cells_per_donor, n_genes = 10, 2000, 10_000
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
    show(f"The full design on {cells.n_obs:,} cells x {n_genes:,} genes", pd.DataFrame([row]))


if __name__ == "__main__":
    # dask comes last, because its cluster sets OMP_NUM_THREADS.
    main(disk, mixtures, pseudobulk, deconvolve, methylation, iecp, differential_expression, design, on_dask)
