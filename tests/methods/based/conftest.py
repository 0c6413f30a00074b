import pytest

import equimix as em
from tests.methods.based.support import Golden


@pytest.fixture(scope="module")
def cells():
    return em.datasets.cohort(6, n_types=4, donor_effect=0.1, disease_effect=0.2)


@pytest.fixture(scope="module")
def reference(cells):
    return em.pp.reference(cells, cell_type="cell_type", donor="donor", condition="condition")


@pytest.fixture(scope="module")
def bulk(cells):
    bulk = em.sim.mixtures(cells, 12, cell_type="cell_type", donor=None, condition=None)
    bulk.obs["condition"] = ["healthy", "disease"] * 6
    return bulk


@pytest.fixture(scope="module")
def golden(shared):
    return Golden(shared / "golden" / "based")
