"""tl.choose_n_types."""

import anndata as ad
import numpy as np
import pytest

import equimix as em
from equimix._utils.messages import EquimixWarning, InputError
from equimix.methods.free.minvol import Minvol
from equimix.methods.free.minvol.constants import PREPARATION
from tests.methods.free.support import changed, make_profiles, simulate, simulate_betas
from tests.planted import mixtures

pytestmark = pytest.mark.filterwarnings("error")


def test_choose_n_types_questions_a_component_without_markers():
    x, _, _ = simulate(n_genes=6000)
    x[::2] *= np.random.default_rng(1).lognormal(0, 0.15, 6000)
    with pytest.warns(EquimixWarning, match="5 components, but 1 may be a batch"):
        table = em.tl.choose_n_types(ad.AnnData(x))
    assert list(table.loc[table["plausible"], "n_types"]) == [4, 5]


@pytest.mark.parametrize(("n_types", "noise"), [(2, 0.2), (4, 0), (4, 0.2), (7, 0.2)])
def test_choose_n_types_finds_the_number(n_types, noise):
    table = em.tl.choose_n_types(ad.AnnData(simulate(n_types, noise=noise)[0]))
    assert list(table.columns) == ["criterion", "n_types", "value", "chosen", "plausible"]
    assert list(table["n_types"]) == list(range(2, 13))
    assert list(table.loc[table["plausible"], "n_types"]) == list(table.loc[table["chosen"], "n_types"]) == [n_types]


def test_choose_n_types_on_methylation():
    table = em.tl.choose_n_types(ad.AnnData(simulate_betas()[0]), range(2, 7), modality="methylation")
    assert table.loc[table["chosen"], "n_types"].item() == 4


@pytest.mark.parametrize("n_types", [1, 20])
def test_choose_n_types_says_when_the_data_do_not_decide(n_types):
    with pytest.warns(EquimixWarning, match="do not decide"):
        table = em.tl.choose_n_types(ad.AnnData(simulate(n_types, 40)[0]))
    assert table["plausible"].sum() > 1


def test_choose_n_types_adds_the_methods_own_criteria():
    class Judge(Minvol):
        def n_types_criteria(self, problem, candidates):
            return {"own": np.array([np.nan, 2.0, 1.0])}

    table = em.tl.choose_n_types(ad.AnnData(simulate()[0]), [5, 3, 4], method=Judge())
    assert table[table["chosen"]].set_index("criterion")["n_types"].to_dict() == {"signal_to_noise": 4, "own": 5}


@pytest.mark.parametrize(
    ("candidates", "message"), [(5, "must list"), ([], "must list"), ([1, 2], "at least 2"), ([30], "more samples")]
)
def test_choose_n_types_refuses_bad_candidates(candidates, message):
    with pytest.raises(InputError, match=message):
        em.tl.choose_n_types(ad.AnnData(simulate()[0]), candidates)


@pytest.mark.parametrize("modality", ["expression", "methylation"])
def test_a_part_of_the_genes_is_enough(modality):
    with changed(PREPARATION, least_counting_genes=200, most_counting_values=0):
        table = em.tl.choose_n_types(mixtures(modality)[0], modality=modality)
    assert table.loc[table["plausible"], "n_types"].tolist() == [3]


@pytest.mark.parametrize("n_donors", [4, 30])
def test_mixtures_of_single_donors_are_not_counted_with_confidence(n_donors):
    """Two lineages make one large gap, and donors add components of their own."""
    rng = np.random.default_rng(0)
    profiles = np.repeat(make_profiles(rng, 2), 4, axis=0) * rng.lognormal(0, 0.15, (8, 1500))
    donors = rng.lognormal(0, 0.1, (n_donors, 1500))[np.arange(60) % n_donors]
    with pytest.warns(EquimixWarning, match="do not decide"):
        table = em.tl.choose_n_types(ad.AnnData(rng.poisson(1e6 * rng.dirichlet([1] * 8, 60) @ profiles * donors)))
    assert 8 in table.loc[table["plausible"], "n_types"].tolist()
