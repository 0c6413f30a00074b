"""Time and memory of reading 100 methylomes of 5 million sites. It needs 6 GB of memory and 3 GB of disk."""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from common import main, measure, show

import equimix as em

N_SAMPLES, N_SITES, N_DISTINCT = 100, 5_000_000, 4


def _sites(rng: np.random.Generator, n_sites: int) -> pd.DataFrame:
    places = np.arange(n_sites)
    return pd.DataFrame(
        {
            "chr": np.char.add("chr", (1 + places * 22 // n_sites).astype(str)),
            "pos": rng.integers(2, 80, n_sites).cumsum(),
        }
    )


def _read(path: Path) -> dict[str, float]:
    cost = measure(lambda: em.io.read_bulk(path))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return dict(zip(("samples", "sites"), cost.value.shape, strict=True)) | {
        "wall_s": cost.wall_s,
        "cpu_s": cost.cpu_s,
        "process_peak_gb": peak,
    }


def _report(title: str, path: Path) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
        show(title, pd.DataFrame([fresh.submit(_read, path).result()]))


def bismark() -> None:
    """Each file has its own 5 million of 5.5 million sites. To save disk, the files are links to a few."""
    rng = np.random.default_rng(0)
    sites = _sites(rng, N_SITES * 11 // 10)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(N_SAMPLES):
            path = Path(folder, f"s{number}.cov")
            if number >= N_DISTINCT:
                path.symlink_to(f"s{number % N_DISTINCT}.cov")
                continue
            own, reads = sites.sample(N_SITES, random_state=rng).sort_index(), 1 + rng.poisson(15, N_SITES)
            methylated = rng.binomial(reads, rng.beta(0.4, 0.4, N_SITES))
            own = own.assign(
                end=own["pos"], percent=(100 * methylated / reads).round(3), m=methylated, u=reads - methylated
            )
            own.to_csv(path, sep="\t", header=False, index=False)
        _report("Bismark coverage files", Path(folder))


def table() -> None:
    """One table by chromosome and position."""
    rng = np.random.default_rng(0)
    rows = ["\t".join(map(str, row)) for row in rng.beta(0.4, 0.4, (1000, N_SAMPLES)).round(3)]
    with tempfile.TemporaryDirectory() as folder:
        with open(path := Path(folder, "betas.tsv"), "w") as file:
            print("chr", "pos", *(f"s{number}" for number in range(N_SAMPLES)), sep="\t", file=file)
            file.writelines(
                f"{chrom}\t{pos}\t{rows[row % 1000]}\n" for row, chrom, pos in _sites(rng, N_SITES).itertuples()
            )
        _report("A table of beta values", path)


if __name__ == "__main__":
    main(bismark, table)
