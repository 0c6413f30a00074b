"""What the benchmarks share: a command line, clocks, a memory gauge, and the way to the evaluation data."""

import argparse
import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import anndata as ad
import pandas as pd

import equimix as em

SHARED = Path(os.environ.get("EQUIMIX_EVALUATION", Path(__file__).resolve().parents[2] / "shared"))
sys.path.append(str(SHARED))  # for its scorers
COLUMNS = {"cell_type": "cell_type", "donor": "donor", "condition": "condition"}


@dataclass(frozen=True)
class Cost:
    """One call's wall and CPU seconds, its peak memory above what was held before it, and what it returned."""

    wall_s: float
    cpu_s: float
    extra_gb: float
    value: Any


def _resident_gb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e9


def measure(call: Callable[[], Any], repeats: int = 1) -> Cost:
    """The least time of several calls, and the highest memory, sampled every 10 ms (Linux)."""
    before = _resident_gb()
    peaks, done = [before], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peaks.append(_resident_gb())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    walls, cpus = [], []
    for _ in range(repeats):
        value = None
        wall, cpu = time.perf_counter(), time.process_time()
        value = call()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    done.set()
    watcher.join()
    return Cost(min(walls), min(cpus), max(*peaks, _resident_gb()) - before, value)


@cache
def read(name: str) -> ad.AnnData:
    """A file of the evaluation data, such as ``data/sc_kang_ctrl``."""
    return ad.read_h5ad(SHARED / f"{name}.h5ad")


def peers(kind: str) -> pd.DataFrame:
    """The original programs' recorded accuracy and single-thread CPU seconds, indexed by method and case."""
    table = pd.read_csv(SHARED / "cases" / "peers.csv")
    return table[table["kind"] == kind].set_index(["method", "case"]).sort_index()


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n## {title}\n\n{table.to_string(float_format=lambda value: f'{value:.4g}')}", flush=True)


def main(*parts: Callable[[], object]) -> None:
    """Run the parts that the command line names, or all."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(by_name)}; by default all")
    names = parser.parse_args().parts or list(by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"there is no part {', '.join(unknown)}")
    warnings.simplefilter("ignore", em.EquimixWarning)
    logging.disable(logging.WARNING)
    for name in names:
        by_name[name]()
