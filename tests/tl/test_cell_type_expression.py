import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em

# The treated samples depart from the reference on purpose.
TYPES = ["A/1", "B", "C"]


@pytest.fixture(scope="module")
def study():
    """Only type B of the treated samples raises 30 genes fourfold, and the reference lacks the last 20 genes."""
    rng = np.random.default_rng(0)
    profiles = rng.lognormal(0, 0.8, (3, 500))
    treated = np.arange(60) % 2 == 1
    levels = np.repeat(profiles[None], 60, axis=0)
    levels[treated, 1, :30] *= 4
    levels *= 1e6 / levels.sum(axis=2, keepdims=True)
    shares = rng.dirichlet([2, 2, 2], 60)
    shares[0] = [0.5, 0.5, 0]
    bulk = ad.AnnData(rng.poisson(5 * np.einsum("nk,nkg->ng", shares, levels)).astype(float))
    bulk.var_names = [f"g{gene}" for gene in range(500)]
    bulk.obs["group"] = np.where(treated, "treated", "control")
    table = pd.DataFrame(profiles, index=TYPES, columns=bulk.var_names).iloc[:, :480]
    em.tl.deconvolve(bulk, table, cell_size=dict(zip(TYPES, (1, 3, 9), strict=True)))
    return bulk, table, levels


def test_a_response_goes_to_the_type_that_made_it(study):
    bulk, _, levels = study
    found = em.tl.cell_type_expression(bulk, groupby="group")
    assert found.obs_names.tolist() == [f"{group}: {name}" for group in ("control", "treated") for name in TYPES]
    change = np.log2(found.X[3:, :30] / found.X[:3, :30])
    np.testing.assert_allclose(np.median(change, axis=1), np.log2(levels[1, :, 0] / levels[0, :, 0]), atol=0.3)


def test_levels_are_per_million_of_the_type_whatever_its_share(study):
    bulk, _, levels = study
    found = em.tl.cell_type_expression(bulk)
    error = np.abs(np.log2(found.X / levels.reshape(180, 500)))
    assert np.nanmedian(error) < 0.15
    assert np.nanmedian(error[:, 480:]) < 0.25
    assert found.obs["too_rare"].iloc[:3].tolist() == [False, False, True]
    assert (np.isnan(found.X).all(axis=1) == found.obs["too_rare"]).all()


def test_a_choice_is_part_of_the_whole(study):
    bulk = study[0]
    whole = em.tl.cell_type_expression(bulk)
    part = em.tl.cell_type_expression(bulk, cell_types="B", genes=["g7", "g490", "g3"])
    np.testing.assert_allclose(part.X, whole[part.obs_names, part.var_names].X, rtol=1e-5)
    with pytest.raises(em.InputError, match="Did you mean 'g7'"):
        em.tl.cell_type_expression(bulk, genes="G7")


def test_works_on_one_sample_and_without_a_reference(study):
    bulk, table, levels = study
    one = em.tl.deconvolve(bulk[2:3], table, method="nnls", unit="rna", copy=True)
    assert np.nanmedian(np.abs(np.log2(em.tl.cell_type_expression(one).X / levels[2]))) < 0.15
    free = em.tl.iecp(bulk[::2], n_types=3, copy=True)
    found = em.tl.cell_type_expression(free, "iecp", groupby="group").X
    assert (np.corrcoef(found, levels[0])[:3, 3:].max(axis=0) > 0.97).all()


def test_methylation_stays_a_beta_value():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.beta(0.5, 0.5, (3, 200)), index=TYPES).rename(columns="cg{}".format)
    bulk = ad.AnnData(pd.DataFrame(rng.dirichlet([5] * 3, 8), index=list("abcdefgh"), columns=TYPES) @ table)
    bulk.X = bulk.X.copy()
    bulk.X[0, :5] = np.nan
    em.tl.deconvolve(bulk, table, modality="methylation")
    found = em.tl.cell_type_expression(bulk).X
    assert 0 <= found.min() <= found.max() <= 1
    assert np.abs(found - np.tile(table, (8, 1))).mean() < 0.02
