"""Measured proportions."""

import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix._adata.measured import as_fractions, read_measured
from tests.tables import as_bulk, fit, table

ESTIMATE = np.tile([0.006, 0.294, 0.7], (3, 1))


def measured(**columns):
    bulk = as_bulk(np.ones((3, 2)), ["u", "v"])
    found = read_measured(bulk, pd.DataFrame(columns, bulk.obs_names), ["rare", "middling", "common"], None)
    return as_fractions(found, ESTIMATE).proportions


def test_percentages_under_one_are_told_from_fractions():
    with pytest.warns(em.EquimixWarning, match="taken for percentages"):
        np.testing.assert_allclose(measured(rare=[0.4, 0.8, 0.6]), [0.004, 0.008, 0.006])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("column", [{"rare": [0.004, 0.08, 0.05]}, {"middling": [0.4, 0.8, 0.9]}])
def test_fractions_stay_fractions_however_poor_the_estimate(column):
    np.testing.assert_allclose(measured(**column), *column.values())


@pytest.mark.filterwarnings("ignore:The truth has nothing for")
def test_a_truth_of_small_percentages_is_pointed_out():
    profiles = table(3)
    bulk = fit(ESTIMATE @ profiles, profiles, method="nnls")
    with pytest.warns(em.EquimixWarning, match="in percent"):
        em.tl.evaluate(bulk, truth=pd.DataFrame({"type0": [0.4, 0.8, 0.6]}, bulk.obs_names))
