"""A small run must not wait for the solver to be compiled."""

import subprocess
import sys

import pytest

import equimix as em

PROGRAM = """
import sys
from equimix.cli import main
from equimix.solvers._active_set import _compiled
main(sys.argv[1:], standalone_mode=False)
print(_compiled.cache_info().currsize, "numba" in sys.modules, "scipy.optimize" in sys.modules)
"""


@pytest.mark.parametrize(("reference", "loads_numba"), [("reference.h5ad", False), ("cells.h5ad", True)])
def test_twelve_samples_need_no_compiled_solver(reference, loads_numba, tmp_path):
    cells = em.datasets.cohort()
    cells.write_h5ad(tmp_path / "cells.h5ad")
    em.pp.reference(cells, donor="donor").write(tmp_path / "reference.h5ad")
    em.sim.mixtures(cells, 12).write_h5ad(tmp_path / "bulk.h5ad")
    arguments = ["deconvolve", tmp_path / "bulk.h5ad", "-r", tmp_path / reference, "-o", tmp_path / "out.csv"]
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], text=True)
    assert printed.split()[-3:] == ["0", str(loads_numba), "False"]
