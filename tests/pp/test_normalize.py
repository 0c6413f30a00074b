"""pp.normalize."""

import anndata as ad
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import equimix as em
from tests.planted import mixtures


@pytest.fixture
def bulk():
    return mixtures()[0]


@given(arrays(np.int64, (4, 12), elements=st.integers(0, 5)))
def test_quantile_normalisation_keeps_order_and_ties_and_equalises_totals(counts):
    counts[:, 0] += 1
    values = em.pp.normalize(ad.AnnData(counts), "quantile", copy=True).layers["normalized"]
    assert_allclose(values.sum(axis=1), counts.sum() / 4)
    assert (np.sign(counts[:, :, None] - counts[:, None]) == np.sign(values[:, :, None] - values[:, None])).all()


def test_quantile_normalisation_gives_the_mean_distribution(bulk):
    em.pp.normalize(bulk, "quantile")
    assert_allclose(np.sort(bulk.layers["normalized"]), np.tile(np.sort(bulk.X).mean(axis=0), (24, 1)))


def test_only_its_own_layer_is_replaced(bulk):
    bulk.layers["counts"] = bulk.X.copy()
    with pytest.raises(em.InputError, match="holds other data"):
        em.pp.normalize(bulk, key_added="counts")
    np.testing.assert_array_equal(bulk.layers["counts"], bulk.X)
    em.pp.normalize(bulk, "quantile")
    em.pp.normalize(bulk)
    assert np.ptp(bulk.layers["normalized"] / bulk.X, axis=1).max() < 1e-9
