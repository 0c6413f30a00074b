import numpy as np
import pytest

import equimix as em


@pytest.mark.parametrize("source", ["donors", "one pool", "table"])
@pytest.mark.filterwarnings("ignore:No `donor` column was given")
def test_a_type_split_at_random_is_to_be_merged(source):
    cells = em.datasets.cohort()
    labels = cells.obs["cell_type"].astype(str).to_numpy()
    is_twin = (labels == "type_1") & (np.random.default_rng(0).random(cells.n_obs) < 0.5)
    cells.obs["cell_type"] = np.where(is_twin, "twin", labels)
    reference = em.pp.reference(cells, donor="donor" if source == "donors" else None)
    pairs = em.tl.separability(em.pp.reference(reference.profiles) if source == "table" else reference)

    assert pairs.loc[pairs["merge"], "cell_type"].sort_values().tolist() == ["twin", "type_1"]
    np.testing.assert_allclose(pairs.groupby("cell_type")["spillover"].sum(), 1)
    closest = pairs.query("cell_type != other").nlargest(1, "similarity").iloc[0]
    assert {closest["cell_type"], closest["other"]} == {"twin", "type_1"}


@pytest.mark.filterwarnings("ignore:Only one donor")
def test_a_type_with_one_cell_is_reported_not_dropped():
    cells = em.datasets.cohort()
    cells.obs["cell_type"] = ["single", *cells.obs["cell_type"].astype(str)[1:]]
    with pytest.warns(em.EquimixWarning, match="'single' cannot be tested"):
        pairs = em.tl.separability(em.pp.reference(cells, donor="donor"))
    assert (pairs["spillover"].isna() == (pairs["cell_type"] == "single")).all()
