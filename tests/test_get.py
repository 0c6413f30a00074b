import numpy as np
import scanpy as sc

import equimix as em
from tests.tables import fit, table


def test_proportions_can_be_drawn_on_the_samples_coordinates():
    profiles = table(3)
    bulk = fit(np.random.default_rng(0).dirichlet([3] * 3, 5) @ profiles, profiles, method="nnls")
    bulk.obsm["spatial"], bulk.uns["spatial"] = np.arange(10.0).reshape(5, 2), {"slide": {"scalefactors": {}}}
    found = em.get.proportions(bulk)
    assert (list(found.obsm), found.uns["spatial"]) == (["spatial"], bulk.uns["spatial"])
    ax = sc.pl.embedding(found, "spatial", color="type0", sort_order=False, show=False)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), bulk.obsm["spatial"])
    found.obsm["spatial"][:] = 0
    assert bulk.obsm["spatial"].any()
