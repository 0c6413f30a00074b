"""Skewness ICA, against known sources."""

import numpy as np
import pytest
from scipy.stats import ortho_group

from equimix._stats.ica import skewness_ica


@pytest.mark.parametrize("options", [{"n_symmetric": 40}, {"n_symmetric": 40, "n_free": 2, "limit": 6}])
def test_skewed_sources_are_recovered_with_their_sign(options):
    sources = np.random.default_rng(0).exponential(size=(5000, 4)) - 1
    mixed = sources @ ortho_group.rvs(4, random_state=0)
    found = mixed @ skewness_ica(mixed, **options)
    assert np.corrcoef(sources.T, found.T)[:4, 4:].max(axis=1).min() > 0.99
