import pytest

import equimix as em
from tests.reference.support import COLUMNS


@pytest.fixture(scope="module")
def cohort():
    return em.datasets.cohort(6, cells_per_donor=80, n_genes=60, n_types=3)


@pytest.fixture
def cells(cohort):
    return cohort.copy()


@pytest.fixture(scope="module")
def expected(cohort):
    return em.pp.reference(cohort, **COLUMNS, max_cells=100)
