import numpy as np
import pytest

from equimix._utils.reads import molecule_size

LEVELS = np.random.default_rng(0).lognormal(0, 2, 10_000)


@pytest.mark.parametrize("copies", [1, 10])
def test_a_molecule_of_a_shallow_sample_is_found_within_a_factor_of_two(copies):
    rng = np.random.default_rng(1)
    molecules = rng.poisson(3000 * LEVELS / LEVELS.sum(), (3, len(LEVELS)))
    reads = molecules if copies == 1 else rng.poisson(copies * molecules)
    assert np.abs(np.log2(molecule_size(reads.astype(float)) / copies)).max() < 1


def test_unmeasured_genes_do_not_make_a_deep_sample_shallow():
    counts = np.random.default_rng(1).poisson(1e7 * LEVELS / LEVELS.sum(), (3, len(LEVELS))).astype(float)
    assert molecule_size(np.hstack([counts, np.zeros((3, 30_000))])).max() < 0.01 * counts.mean()
