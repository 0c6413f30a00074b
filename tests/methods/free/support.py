from contextlib import contextmanager

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from equimix._utils.matrix import closure

MORE_THAN_COMPOSITION = "The samples vary in more than their composition"
UNRESOLVED = "The data show only"
AS_MANY_TYPES = "With as many cell types as samples"
UNDECIDED = "The data do not decide the number of cell types"


def allowing(*messages):
    """A mark for a test that may draw these warnings."""
    return pytest.mark.filterwarnings(*(f"ignore:{message}" for message in messages))


@contextmanager
def changed(constants, **values):
    """Other values for one of the frozen classes of constants."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in values.items():
            patch.setitem(vars(constants), name, value)
        yield


def make_profiles(rng, n_types, n_genes=1500):
    """Types x genes with equal totals: most genes differ a little between types, and a third a lot."""
    spread = np.where(rng.random(n_genes) < 1 / 3, 3.0, 0.3)
    return closure(rng.lognormal(0, 1, n_genes) * rng.gamma(1 / spread**2, spread**2, (n_types, n_genes)))


def mix(rng, truth, profiles, noise=0.1):
    varied = profiles * rng.lognormal(0, noise, (len(truth), *profiles.shape))
    return np.einsum("nk,nkg->ng", truth, varied) * 1e6


def simulate(n_types=4, n_samples=30, noise=0.1, seed=0, n_genes=1500):
    rng = np.random.default_rng(seed)
    profiles, truth = make_profiles(rng, n_types, n_genes), rng.dirichlet(np.full(n_types, 3), n_samples)
    return mix(rng, truth, profiles, noise), truth, profiles


def simulate_betas(n_types=4, n_samples=30, n_probes=1500):
    rng = np.random.default_rng(0)
    profiles, truth = rng.beta(0.25, 0.25, (n_types, n_probes)), rng.dirichlet(np.full(n_types, 2), n_samples)
    return np.clip(truth @ profiles + rng.normal(0, 0.01, (n_samples, n_probes)), 0, 1), truth, profiles


def pairing(truth, estimate):
    return linear_sum_assignment(((truth[:, :, None] - estimate[:, None, :]) ** 2).sum(axis=0))[1]


def rmse(truth, estimate):
    return np.sqrt(np.mean((truth - estimate[:, pairing(truth, estimate)]) ** 2))
