"""A trained gls of format 1, written from the samples of ``cohort``."""

from pathlib import Path

import numpy as np
import pandas as pd

import equimix as em
from tests.tables import as_bulk, dirichlet, on_another_platform, table

FOLDER, PROFILES = Path(__file__).parent / "gls-1", table(n_genes=300)


def cohort():
    bulk = as_bulk(on_another_platform(dirichlet(12) @ PROFILES.to_numpy(), 0.3), PROFILES.columns)
    bulk.obs["site"] = ["a", "b"] * 6
    return bulk


def test_it_gives_what_it_gave():
    bulk = cohort()
    em.tl.deconvolve(bulk, PROFILES, method=em.io.read_model(FOLDER / "model.npz"), batch="site", unit="rna")
    assert bulk.uns["deconv"]["params"]["calibrated"]
    np.testing.assert_allclose(bulk.obsm["deconv"], pd.read_csv(FOLDER / "proportions.csv", index_col=0), atol=1e-3)
