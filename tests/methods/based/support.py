import anndata as ad
import numpy as np
import pandas as pd

import equimix as em


def run(bulk, reference, method, unit="rna", **options):
    return em.tl.deconvolve(bulk, reference, method=method, unit=unit, copy=True, **options)


def shares(*arguments, **options):
    return run(*arguments, **options).obsm["deconv"]


def rmse(found, truth):
    return np.sqrt(((found - truth) ** 2).to_numpy().mean())


class Golden:
    def __init__(self, folder):
        self.folder = folder
        self.bulk, self.cells = (ad.read_h5ad(folder / f"{name}.h5ad") for name in ("bulk", "reference"))
        self.reference = em.pp.reference(self.cells, cell_type="cell_type", donor="donor", condition="condition")

    def __getitem__(self, name):
        return pd.read_csv(self.folder / f"{name}.csv", index_col=0)

    def assert_equal(self, found, name, atol):
        expected = self[name]
        np.testing.assert_allclose(found[expected.columns], expected, rtol=0, atol=atol)
