import numpy as np
import pytest

import equimix as em
from tests.tables import dirichlet, fit, on_another_platform, table

MERGE = {"T": ["CD4", "CD8"]}


@pytest.fixture(scope="module", params=["gls", "nnls"])
def result(request):
    profiles = table().iloc[[0, 0, 1, 2]].set_axis(["CD4", "CD8", "B", "Mono"])
    profiles.loc["CD8"] *= np.random.default_rng(0).lognormal(0, 0.05, profiles.shape[1])
    values = on_another_platform(dirichlet(20) @ profiles.to_numpy(), spread=0.2)
    with pytest.warns(em.EquimixWarning, match="too alike to tell apart well: 'CD4 and CD8'"):
        return fit(values, profiles, interval=0.9, method=request.param)


def test_types_that_cannot_be_told_apart_are_stored(result):
    assert result.uns["deconv"]["similar_types"].tolist() == [["CD4", "CD8"]]


def test_the_bounds_of_a_sum_are_narrower_than_its_parts_and_cover(result):
    fine, coarse = em.get.proportions(result), em.get.proportions(result, merge=MERGE)
    np.testing.assert_allclose(coarse.to_df()["T"], fine.to_df()[MERGE["T"]].sum(axis=1))
    parts, whole = ((found.to_df("upper") - found.to_df("lower")).mean() for found in (fine, coarse))
    assert whole["T"] < 0.6 * parts[MERGE["T"]].sum()
    assert whole["B"] == pytest.approx(parts["B"])
    truth = dirichlet(20)[:, :2].sum(axis=1)
    covered = (coarse.to_df("lower")["T"] <= truth) & (truth <= coarse.to_df("upper")["T"])
    # Resampling does not see a method's own bias.
    assert covered.mean() > (0.85 if result.uns["deconv"]["params"]["method"] == "gls" else 0.6)


def test_an_unknown_name_is_refused(result):
    with pytest.raises(em.InputError, match="CD3"):
        em.get.proportions(result, merge={"T": ["CD3"]})
