"""Cell sizes without a reference."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix._utils.matrix import closure
from equimix.methods.free.anchors import find_anchors
from equimix.methods.free.rounds import ceg_scores
from tests.methods.free.support import make_profiles, rmse

pytestmark = pytest.mark.filterwarnings("error")


def sized_cohort(concentration, n_floor_genes=0):
    rng = np.random.default_rng(0)
    sizes, cells = np.array([0.5, 1, 1, 2]), rng.dirichlet(concentration, 40)
    per_cell = make_profiles(rng, 4)
    # The larger cells owe their extra RNA to a few genes, as secretory cells do.
    per_cell = np.vstack([per_cell.T, np.diag(sizes / sizes.min() - 1)])
    return cells, closure(cells * sizes), np.vstack([closure(per_cell, axis=0), np.full((n_floor_genes, 4), 1e-7)])


@pytest.mark.parametrize("concentration", [[3, 3, 3, 3], [12, 4, 2, 0.7], [0.7, 2, 4, 12]])
@pytest.mark.parametrize("n_floor_genes", [0, 400])
def test_anchors_turn_rna_into_cells_whether_or_not_types_are_equally_common(concentration, n_floor_genes):
    cells, rna, profiles = sized_cohort(concentration, n_floor_genes)
    anchors = find_anchors(rna, profiles)
    assert rmse(cells, closure(rna / anchors.sizes)) < rmse(cells, rna) / 2
    assert not anchors.ceg[1504:].any()
    per_cell = (profiles * anchors.sizes)[anchors.ceg]
    assert ceg_scores(per_cell).min() > 0.97
    np.testing.assert_allclose(per_cell.sum(axis=0), per_cell.sum(axis=0).mean(), rtol=1e-6)
    draws = closure(rna / anchors.sizes * np.random.default_rng(0).lognormal(0, anchors.error, (200, 1, 4)))
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    assert np.mean((lower <= cells) & (cells <= upper)) > 0.9


def test_an_empty_type_leaves_the_other_sizes_alone():
    _, rna, profiles = sized_cohort([3, 3, 3, 3])
    padded = find_anchors(np.pad(rna, [(0, 0), (0, 1)]), np.pad(profiles, [(0, 0), (0, 1)]))
    np.testing.assert_allclose(padded.sizes, [*find_anchors(rna, profiles).sizes, 1])


@pytest.mark.parametrize("seed", range(3))
def test_genes_that_are_truly_equal_per_cell_decide_the_sizes(seed):
    rng = np.random.default_rng(seed)
    profiles = np.tile(rng.lognormal(4, 1, 600), (3, 1))
    profiles[:, :300] *= np.repeat(np.diag([1, 2, 9]), 100, axis=1)
    truth = rng.dirichlet([3, 1.5, 1], 24)
    bulk = ad.AnnData(truth @ profiles * rng.lognormal(0, 0.02, (24, 600)))
    bulk.obsm["truth"] = pd.DataFrame(truth, index=bulk.obs_names, columns=list("abc"))
    em.tl.iecp(bulk, n_types=3)
    assert em.tl.evaluate(bulk)["rmse"][0] < 0.01


def test_low_invariant_genes_decide_the_sizes_but_low_markers_do_not():
    rng = np.random.default_rng(0)
    profiles = rng.lognormal(3, 1, (2000, 1)) * rng.lognormal([0, 0, 0.6], 1, (2000, 3))
    sizes, proportions = profiles.sum(axis=0), np.full((5, 3), 1 / 3)

    def error(low):
        found = find_anchors(proportions, closure(np.vstack([profiles, np.tile(low, (400, 1))]), axis=0))
        return np.log(found.sizes / sizes).std()

    assert error([0.1, 0.1, 0.1]) < 0.03
    assert error([0.1, 1e-4, 1e-4]) < 0.3
