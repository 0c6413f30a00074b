"""Time every public function and command on a small, a usual and a tenfold input, cold and warm, with peak memory.

python benchmarks/speed.py                      # everything
python benchmarks/speed.py --only tl. imports   # the jobs whose names contain one of these words

Each job runs in a new process. For a function, `cold` is its first call there (lazy imports and loading of cached
kernels) and `warm` the next; memory is the peak above what the inputs take. A command is timed whole. `first run`
starts with no compiled kernels. The ready reference is downloaded beforehand, unless EQUIMIX_DATA has it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
from common import COLUMNS, measure, show

import equimix as em

# Bulk samples, genes, types and reference cells.
SIZES = {"small": (12, 2_000, 4, 1_200), "usual": (100, 15_000, 8, 12_000), "tenfold": (1_000, 15_000, 8, 120_000)}
BY_CONDITION = {"by": "condition", "key": "deconv"}


class Inputs:
    """The files of one size, opened when first asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, n_samples: int, n_genes: int, n_types: int, n_cells: int) -> None:
        cells = em.datasets.cohort(12, cells_per_donor=n_cells // 12, n_genes=n_genes, n_types=n_types, rng=2027)
        cells.write_h5ad(self.folder / "cells.h5ad")
        reference = em.pp.reference(cells, **COLUMNS)
        reference.write(self.folder / "reference.h5ad")
        bulk = em.sim.mixtures(cells, n_samples, depth=10_000_000)
        bulk.to_df().T.astype(int).to_csv(self.folder / "bulk.tsv", sep="\t", index_label="gene")
        bulk.obs["site"], bulk.obs["age"] = np.resize(["a", "b"], n_samples), np.linspace(20, 80, n_samples)
        em.tl.train(bulk, reference, method="gls").write(self.folder / "model.npz")
        bulk[:1].to_df().T.astype(int).to_csv(self.folder / "one.tsv", sep="\t", index_label="gene")
        em.tl.deconvolve(bulk, reference, interval=0.9)
        em.tl.iecp(bulk, n_types)
        markers = em.tl.markers(bulk, key="deconv", n_genes=25, min_score=0)
        markers[["cell_type", "gene"]].to_csv(self.folder / "markers.csv", index=False)
        bulk.write_h5ad(self.folder / "bulk.h5ad")

    @cached_property
    def cells(self) -> ad.AnnData:
        return ad.read_h5ad(self.folder / "cells.h5ad")

    @cached_property
    def bulk(self) -> ad.AnnData:
        return ad.read_h5ad(self.folder / "bulk.h5ad")

    @cached_property
    def reference(self) -> em.Reference:
        return em.io.read_reference(self.folder / "reference.h5ad")

    def with_other(self) -> ad.AnnData:
        """The bulk, fitted with a reference that lacks one of its types."""
        cells = self.cells[self.cells.obs["cell_type"] != self.reference.cell_types[0]].copy()
        return em.tl.deconvolve(self.bulk, em.pp.reference(cells, **COLUMNS), copy=True)

    def blood(self) -> ad.AnnData:
        """As many mixtures of the ready reference as the bulk has samples."""
        if not (path := self.folder / "blood.h5ad").exists():
            em.sim.mixtures(em.datasets.reference("blood"), self.bulk.n_obs, depth=10_000_000).write_h5ad(path)
        return ad.read_h5ad(path)

    @property
    def n_types(self) -> int:
        return self.bulk.obsm["truth"].shape[1]


def function_jobs(data: Inputs) -> dict[str, tuple[Callable[[], tuple[Any, ...]], dict[str, Any]]]:
    """By public name and variant: the positional arguments, made outside the clock, and the keywords."""
    bulk, cells, reference = (lambda: (data.bulk,)), (lambda: (data.cells,)), (lambda: (data.reference,))
    both, free = (lambda: (data.bulk, data.reference)), (lambda: (data.bulk, data.n_types))
    jobs: dict[str, tuple[Callable[[], tuple[Any, ...]], dict[str, Any]]] = {
        "io.read_bulk": (lambda: (data.folder / "bulk.tsv",), {}),
        "io.read_reference saved": (lambda: (data.folder / "reference.h5ad",), {}),
        "io.read_reference cells": (lambda: (data.folder / "cells.h5ad",), COLUMNS),
        "io.read_markers": (lambda: (data.folder / "markers.csv",), {}),
        "io.read_model": (lambda: (data.folder / "model.npz",), {}),
        "datasets.reference blood": (lambda: ("blood",), {}),
        "datasets.references": (tuple, {}),
        "Reference.concat": (
            lambda: ({one: data.reference.subset(conditions=one) for one in data.reference.conditions},),
            {},
        ),
        "Reference.write": (lambda: (data.reference, data.folder / "out.h5ad"), {}),
        "Reference.subset": (reference, {"conditions": "healthy"}),
        "Reference.merge_types": (lambda: (data.reference, {"type_1": "type_2"}), {}),
        "datasets.pbmc": (tuple, {}),
        "datasets.cohort": (tuple, {}),
        "pp.reference": (cells, COLUMNS),
        "pp.normalize total": (bulk, {}),
        "pp.normalize quantile": (bulk, {"method": "quantile"}),
        "sim.pseudobulk": (cells, {"cell_type": "cell_type", "by": "donor"}),
        "sim.mixtures": (lambda: (data.cells, data.bulk.n_obs), {}),
        "sim.split_donors": (cells, COLUMNS),
        "tl.iecp": (free, {}),
        "tl.iecp interval": (free, {"interval": 0.9}),
        "tl.iecp markers": (bulk, {"markers": em.io.read_markers(data.folder / "markers.csv")}),
        "tl.deconvolve": (both, {}),
        "tl.deconvolve ready": (lambda: (data.blood(), "blood"), {}),
        "tl.deconvolve batch": (both, {"batch": "site"}),
        "tl.train gls": (both, {"method": "gls"}),
        "tl.deconvolve trained, one sample": (
            lambda: (data.bulk[:1].copy(), data.reference),
            {"method": em.io.read_model(data.folder / "model.npz")},
        ),
        "tl.cell_type_expression other": (lambda: (data.with_other(), "deconv"), {"cell_types": "other"}),
        "tl.differential_abundance": (bulk, BY_CONDITION),
        "tl.differential_expression": (bulk, BY_CONDITION),
        "pl.differential_abundance": (bulk, BY_CONDITION),
        "pl.differential_expression": (lambda: (em.tl.differential_expression(data.bulk, **BY_CONDITION),), {}),
        "pl.trends": (bulk, {"by": "age", "key": "deconv"}),
        "io.write_report": (lambda: (data.bulk, data.folder / "out.html"), {"key": "deconv"}),
        "io.write_report groups": (lambda: (data.bulk, data.folder / "out.html"), BY_CONDITION | {"expression": True}),
        "tl.deconvolve interval": (both, {"interval": 0.9}),
        "tl.choose_n_types": (bulk, {}),
        "tl.name_types": (both, {"key": "iecp", "copy": True}),
        "tl.evaluate": (bulk, {}),
        "tl.separability": (reference, {}),
        "tl.benchmark": (cells, COLUMNS | {"n_repeats": 2}),
        "pl.agreement": (bulk, {}),
        "pl.reference": (reference, {}),
        "pl.n_types": (lambda: (em.tl.choose_n_types(data.bulk),), {}),
        "pl.benchmark": (lambda: (em.tl.benchmark(data.cells, n_repeats=2, **COLUMNS),), {}),
    }
    for name in ["tl.markers", "tl.profiles", "pl.simplex", "pl.markers", "pl.convergence"]:
        jobs[name] = (bulk, {"key": "iecp"})
    for name in ["tl.cell_type_expression", "get.proportions", "pl.proportions", "pl.accuracy", "pl.fit", "pl.summary"]:
        jobs[name] = (bulk, {"key": "deconv"})
    for method in ["reffreeewas", "prede", "toast", "cam3", "cdseq"]:
        jobs[f"tl.iecp {method}"] = (free, {"method": method})
    for method in ["nnls", "rpc", "nusvr", "music", "instaprism", "scaden", "dissect"]:
        jobs[f"tl.deconvolve {method}"] = (both, {"method": method})
    jobs["tl.deconvolve music2"] = (both, {"method": em.methods.Music2(control="healthy")})
    jobs["tl.deconvolve blade, one fit"] = (both, {"method": em.methods.Blade(alpha=1, shape=1, kappa=1, noise=1)})
    return jobs


COMMANDS = {
    "equimix --help": "--help",
    "equimix demo": "demo",
    "equimix iecp": "iecp bulk.tsv --n-types {n_types} -o out.csv",
    "equimix deconvolve": "deconvolve bulk.tsv -r reference.h5ad -o out.csv",
    "equimix deconvolve cells": "deconvolve bulk.tsv -r cells.h5ad --donor donor -o out.h5ad",
    "equimix deconvolve plot": "deconvolve bulk.tsv -r reference.h5ad -o out.csv --plot out.png",
    "equimix deconvolve report": "deconvolve bulk.tsv -r reference.h5ad --interval 0.9 -o out.csv --report out.html",
    "equimix deconvolve ready": "deconvolve blood.h5ad -r blood -o out.csv",
    "equimix deconvolve batch": "deconvolve bulk.h5ad -r reference.h5ad --batch site --key batches -o out.csv",
    "equimix references": "references",
    "equimix train gls": "train bulk.tsv -r reference.h5ad --method gls -o out.npz",
    "equimix deconvolve trained, one sample": "deconvolve one.tsv -r reference.h5ad --method model.npz -o out.csv",
    "equimix train": "train bulk.tsv -r reference.h5ad -o network.npz",
    "equimix deconvolve trained": "deconvolve bulk.tsv -r reference.h5ad --method network.npz -o out.csv",
    "equimix choose-n-types": "choose-n-types bulk.tsv",
    "equimix name": "name bulk.h5ad --key iecp --markers markers.csv -o out.csv",
    "equimix markers": "markers bulk.h5ad --key deconv -o out.csv",
    "equimix proportions": "proportions bulk.h5ad --key deconv -o out.csv",
    "equimix expression": "expression bulk.h5ad --key deconv --groupby condition -o out.h5ad",
    "equimix compare": "compare bulk.h5ad --key deconv --by condition --expression out.csv",
    "equimix compare report": "compare bulk.h5ad --key deconv --by condition --report out.html",
    "equimix reference": "reference cells.h5ad --donor donor -o out.h5ad",
    "equimix simulate": "simulate cells.h5ad --n-samples {n_samples} -o out.h5ad",
    "equimix evaluate": "evaluate bulk.h5ad",
    "equimix benchmark": "benchmark cells.h5ad --donor donor --condition condition --n-repeats 2 -o out.csv",
}
SIZELESS = ("datasets.pbmc", "datasets.cohort", "datasets.references", "datasets.reference blood")
SIZELESS += ("equimix --help", "equimix demo", "equimix references")


def run_function(name: str, folder: Path) -> None:
    make_arguments, keywords = function_jobs(Inputs(folder))[name]
    arguments = make_arguments()

    def call() -> None:
        part, _, member = name.split()[0].partition(".")
        value = getattr(getattr(em, part), member)(*arguments, **keywords)
        if part == "pl":
            value.figure.savefig(folder / "out.png")

    cold = measure(call)
    warm = cold if cold.wall_s > 8 else measure(call, repeats=3 if cold.wall_s < 2 else 1)
    print(json.dumps({"cold s": cold.wall_s, "warm s": warm.wall_s, "GB": max(cold.extra_gb, warm.extra_gb)}))


def run_process(arguments: list[str], folder: Path, **environment: str) -> dict[str, float]:
    """Wall time and peak memory of a whole Python process."""
    start = time.perf_counter()
    with (folder / "log").open("w+") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=log, stderr=log, env=os.environ | environment
        )
        peak_kb = 0
        while process.poll() is None:  # the kernel's own figure would include this process's memory at the fork
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak_kb = next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), peak_kb)
            time.sleep(0.005)
    if process.returncode:
        raise RuntimeError((folder / "log").read_text())
    return {"cold s": time.perf_counter() - start, "GB": peak_kb / 1e6}


def run_job(name: str, folder: Path, size: str) -> dict[str, float]:
    if name not in COMMANDS:
        run_process([str(Path(__file__).resolve()), "--job", name, str(folder)], folder)
        return json.loads((folder / "log").read_text().splitlines()[-1])
    arguments = ["-m", "equimix", *COMMANDS[name].format(n_samples=SIZES[size][0], n_types=SIZES[size][2]).split()]
    first = {}
    if size == "small":
        first["first run s"] = run_process(arguments, folder, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder))["cold s"]
    return first | min((run_process(arguments, folder) for _ in range(2)), key=lambda cost: cost["cold s"])


def imports(folder: Path) -> pd.DataFrame:
    statements = [
        "import anndata",
        "import equimix",
        "import equimix as em; em.tl.iecp, em.tl.deconvolve, em.io.read_bulk",
        "import equimix as em, anndata; em.io.read_bulk('bulk.tsv'); em.io.read_reference('reference.h5ad')",
        "import equimix as em, numpy; from equimix.solvers import solve; solve(numpy.eye(2), numpy.eye(2))",
    ]
    seconds = [min(run_process(["-c", statement], folder)["cold s"] for _ in range(5)) for statement in statements]
    return pd.DataFrame({"s": seconds}, index=statements)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.job:
        run_function(options.job[0], Path(options.job[1]))
        return
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            Inputs(folder).write(*SIZES[size])
            names = [*sorted(function_jobs(Inputs(folder))), *COMMANDS]
            names = [name for name in names if size == "small" or name not in SIZELESS]
            costs = {}
            for name in (name for name in names if any(word in name for word in options.only)):
                try:
                    if name.endswith(("ready", "blood")):  # so that no download is timed
                        Inputs(folder).blood()
                    costs[name] = run_job(name, folder, size)
                except (
                    RuntimeError,
                    em.InputError,
                ) as error:  # a refused input, or no network: say so, and time the rest
                    print(f"{name} ({size}) failed: {str(error).splitlines()[-1]}")
            show(f"{size}: samples, genes, types, cells = {SIZES[size]}", pd.DataFrame(costs).T.round(3))
            if size == "usual" and any(word in "imports" for word in options.only):
                show("Imports, and reading the usual input", imports(folder))


if __name__ == "__main__":
    main()
