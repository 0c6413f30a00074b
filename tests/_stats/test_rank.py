"""The Marchenko-Pastur edge, against simulated noise."""

import numpy as np
import pytest

from equimix._stats.rank import marchenko_pastur_edge


@pytest.mark.parametrize("shape", [(20, 2000), (200, 400)])
def test_the_edge_is_the_largest_eigenvalue_of_noise(shape):
    noise = np.random.default_rng(0).normal(0, 2, shape)
    largest = np.linalg.eigvalsh(noise @ noise.T / shape[1])[-1]
    assert marchenko_pastur_edge(4, shape[0] / shape[1], margin=1) == pytest.approx(largest, rel=0.05)
    assert largest < marchenko_pastur_edge(4, shape[0] / shape[1])
