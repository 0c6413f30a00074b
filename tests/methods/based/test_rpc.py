import numpy as np

from equimix.methods.based import rpc


def test_grams_are_right_beyond_the_products_that_are_kept(monkeypatch):
    monkeypatch.setattr(rpc, "_KEPT_RUNS", 1)
    rng = np.random.default_rng(0)
    rows, weights = rng.random((20, 12_000)), rng.random((3, 12_000))
    np.testing.assert_allclose(rpc._Design(rows).grams(weights), [(rows * own) @ rows.T for own in weights])
