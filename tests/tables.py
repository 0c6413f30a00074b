"""Mixtures of generated profiles, with known shares."""

import anndata as ad
import numpy as np
import pandas as pd

import equimix as em


def table(n_types=4, n_genes=600, seed=0):
    """Profiles with a common level, and a twentieth of the genes raised in each type."""
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, 1.5, n_genes) * rng.lognormal(0, 0.3, (n_types, n_genes))
    markers = np.arange(n_genes) % 20
    values *= np.where(markers < n_types, np.where(markers == np.arange(n_types)[:, None], 4, 0.02), 1)
    values *= 1e6 / values.sum(axis=1, keepdims=True)
    return pd.DataFrame(values, [f"type{i}" for i in range(n_types)], [f"gene{i}" for i in range(n_genes)])


def as_bulk(values, genes):
    return ad.AnnData(np.asarray(values, dtype=float), var=pd.DataFrame(index=genes))


def fit(values, profiles, **options):
    return em.tl.deconvolve(as_bulk(values, profiles.columns), profiles, **{"unit": "rna", **options}, copy=True)


def rmse(bulk, truth):
    return np.sqrt(np.mean((bulk.obsm["deconv"].to_numpy() - np.asarray(truth)) ** 2))


def dirichlet(n_samples, n_types=4):
    return np.random.default_rng(1).dirichlet(np.ones(n_types), n_samples)


def on_another_platform(values, spread=0.7):
    rng = np.random.default_rng(2)
    return values * rng.lognormal(0, spread, values.shape[1]) * rng.lognormal(0, 0.1, values.shape)


def read_case(shared, name, folder="based"):
    bulk, cells = (ad.read_h5ad(shared / "cases" / folder / name / f"{part}.h5ad") for part in ("bulk", "reference"))
    return bulk, em.pp.reference(cells, cell_type="cell_type", donor="donor" if "donor" in cells.obs else None)
