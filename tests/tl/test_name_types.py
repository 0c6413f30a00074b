"""Finding out what components are."""

import numpy as np
import pytest

import equimix as em
from equimix._utils.messages import EquimixWarning, InputError
from tests.planted import TYPES, error, mixtures


@pytest.fixture
def bulk():
    return mixtures()[0]


@pytest.fixture
def table():
    return mixtures()[1]


def test_markers_are_the_planted_ones(bulk, table):
    em.tl.iecp(bulk, 3)
    em.tl.name_types(bulk, table)
    found = em.tl.markers(bulk, n_genes=None, min_score=0.95, norm_quantiles=(0, 1))
    for place, name in enumerate(TYPES):
        assert set(found["gene"][found["cell_type"] == name]) == set(bulk.var_names[100 * place : 100 * place + 100])


def test_naming_by_markers_leaves_a_poor_match_and_can_be_finished_by_hand(bulk):
    em.tl.iecp(bulk, 3, interval=0.9)
    lists = {"Mono": ["g200", "G201", "absent"], TYPES[1]: "G100", "Neuron": ["G400", "G401"]}
    with pytest.warns(EquimixWarning, match="No name fits 'component_"):
        em.tl.name_types(bulk, lists)
    (unnamed,) = set(bulk.obsm["iecp"]) - {"Mono", "CD4|CD8 T"}
    with pytest.raises(InputError, match="same name"):
        em.tl.name_types(bulk, {unnamed: "Mono"})
    em.tl.name_types(bulk, {unnamed: "B"})
    assert sorted(bulk.uns["iecp"]["cell_types"]) == TYPES
    for field in (bulk.varm["iecp"], bulk.obsm["iecp_lower"], bulk.obsm["iecp_upper"]):
        assert list(field) == list(bulk.obsm["iecp"])
    assert bulk.obsm["iecp"].corrwith(bulk.obsm["truth"]).min() > 0.98


def test_an_unrelated_reference_names_nothing(bulk, table):
    em.tl.iecp(bulk, 3)
    with pytest.warns(EquimixWarning, match="No name fits"):
        em.tl.name_types(bulk, table.set_axis(np.random.default_rng(0).permutation(table.columns), axis=1))
    assert list(bulk.obsm["iecp"]) == ["component_1", "component_2", "component_3"]


def test_a_references_cell_sizes_replace_equilibration(bulk, table):
    em.tl.iecp(bulk, 3, interval=0.9, equilibrate=False)
    em.tl.name_types(bulk, em.pp.reference(table, cell_size=table.sum(axis=1)), use_cell_size=True)
    assert error(bulk) < 0.01
    assert bulk.uns["iecp"]["unit"] == "cells"
    assert (bulk.obsm["iecp_upper"] - bulk.obsm["iecp_lower"]).max(axis=None) < 0.3
