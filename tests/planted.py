import anndata as ad
import numpy as np
import pandas as pd

from equimix._utils.metrics import match_columns

TYPES = ["B", "CD4/CD8 T", "Mono"]


def mixtures(modality="expression", noise=0.02, seed=0):
    """Half of the genes are equal per cell. The rest are markers, which give the last type much more RNA."""
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet([1.5, 1.5, 1.5], 24)
    if modality == "methylation":
        profiles = rng.beta(0.4, 0.4, (3, 600))
        x = np.clip(truth @ profiles + rng.normal(0, noise / 2, (24, 600)), 0, 1)
    else:
        profiles = np.tile(rng.lognormal(4, 1, 600), (3, 1))
        profiles[:, :300] *= np.kron(np.diag([2, 3, 6]), np.ones(100))
        x = truth @ profiles * rng.lognormal(0, noise, (24, 600)) * rng.uniform(0.5, 2, (24, 1))
    table = pd.DataFrame(profiles, index=TYPES, columns=[f"G{gene}" for gene in range(600)])
    bulk = ad.AnnData(x)
    bulk.obs_names, bulk.var_names = [f"s{sample}" for sample in range(24)], table.columns
    bulk.obsm["truth"] = pd.DataFrame(truth, index=bulk.obs_names, columns=["B", "CD4|CD8 T", "Mono"])
    return bulk, table


def error(bulk, truth=None):
    truth = bulk.obsm["truth"].to_numpy() if truth is None else truth
    found = bulk.obsm["iecp"].to_numpy()
    return np.sqrt(np.mean((truth - found[:, match_columns(truth, found)[1]]) ** 2))
