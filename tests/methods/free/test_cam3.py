"""CAM3.0."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import equimix as em
from equimix.methods.free.cam3 import clusters as cam3_clusters
from tests.planted import mixtures


def test_cam3_counts_neighbours_as_the_full_matrix_would():
    points = np.random.default_rng(0).normal(size=(700, 3)) + [9, 0, 0]
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    expected = (cdist(points, points, "cosine") <= 0.02).sum(axis=1)
    assert expected.max() > 255
    assert_array_equal(cam3_clusters._count_neighbours(points, points, 0.98), expected)


def test_cam3_on_noise_free_data_does_not_depend_on_rounding():
    bulk, _ = mixtures(noise=0)
    bulk.X = bulk.X + bulk.X[:, ::-1] * np.linspace(0, 0.3, 600)
    other = bulk[::-1].copy()
    other.X = other.X.astype(np.float32)
    for data in (bulk, other):
        em.tl.iecp(data, 3, method="cam3")
    assert_allclose(other.obsm["iecp"][::-1], bulk.obsm["iecp"], atol=1e-5)
