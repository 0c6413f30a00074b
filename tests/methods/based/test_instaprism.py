"""InstaPrism."""

import numpy as np
import pytest

from equimix import EquimixWarning
from equimix.methods import InstaPrism
from tests.methods.based.support import rmse, run, shares


def test_instaprism_updates_only_the_named_types(bulk, reference):
    plain, some, every = (shares(bulk, reference, InstaPrism(update=u)) for u in (False, "type_1", True))
    assert min(rmse(some, plain), rmse(some, every)) > 1e-5
    np.testing.assert_allclose(shares(bulk, reference, InstaPrism(update=reference.cell_types)), every)
    with pytest.warns(EquimixWarning, match="had not converged"):
        run(bulk, reference, InstaPrism(n_iter=1))
