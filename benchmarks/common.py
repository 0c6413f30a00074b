"""What the benchmarks share: the evaluation data, clocks and a memory gauge."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

SHARED = Path(os.environ.get("EQUIMIX_DATA", Path(__file__).resolve().parents[2] / "shared"))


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


def peers(kind: str) -> pd.DataFrame:
    """The original programs' recorded accuracy and single-thread CPU seconds, indexed by method and case."""
    table = pd.read_csv(SHARED / "cases" / "peers.csv")
    return table[table["kind"] == kind].set_index(["method", "case"]).sort_index()


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n## {title}\n\n{table.to_string(float_format=lambda value: f'{value:.4g}')}", flush=True)
