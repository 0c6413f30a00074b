import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial, stats

import equimix as em
from equimix._adata.store import Result, write_result

TYPES = ["B", "CD4", "CD8", "NK"]


def scored(function="deconvolve", order=(0, 1, 2, 3), names=TYPES):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(4), 12)
    estimate = 0.8 * truth + 0.2 * rng.dirichlet([4, 1, 1, 1], 12)
    bulk = ad.AnnData(np.ones((12, 1)))
    bulk.obsm["truth"] = pd.DataFrame(truth, index=bulk.obs_names, columns=TYPES)
    write_result(bulk, "fit", Result(function, list(names), estimate[:, list(order)], "cells"))
    return bulk, truth, estimate


def test_metrics_agree_with_scipy():
    bulk, truth, estimate = scored()
    ours, equal = em.tl.evaluate(bulk).to_dict("records")
    r = stats.pearsonr(truth, estimate).statistic
    shift = (truth.mean(0) - estimate.mean(0)) / np.sqrt(truth.std(0) * estimate.std(0))
    ratio = truth.std(0) / estimate.std(0)
    cosines = [1 - spatial.distance.cosine(*pair) for pair in zip(truth.T, estimate.T, strict=True)]
    assert ours == pytest.approx(
        {
            "result": "fit",
            "unit": "cells",
            "rmse": np.sqrt(np.mean((truth - estimate) ** 2)),
            "r": r.mean(),
            "sample_r": stats.pearsonr(truth, estimate, axis=1).statistic.mean(),
            "ccc": np.mean(r * 2 / (ratio + 1 / ratio + shift**2)),
            "angle": np.degrees(np.arccos(cosines)).mean(),
            "sample_rmse": np.median(np.sqrt(np.mean((truth - estimate) ** 2, axis=1))),
        }
    )
    assert (equal["result"], equal["r"]) == ("equal shares", 0)
    assert equal["rmse"] == pytest.approx(truth.std())
    entries = em.tl.evaluate(bulk, by="entry").query("result == 'fit'")
    np.testing.assert_allclose(entries["percent_error"], (100 * (estimate / truth - 1)).ravel())
    np.testing.assert_allclose(em.tl.evaluate(bulk, by="cell_type")["error"][:4], (estimate - truth).mean(0))
    assert em.tl.evaluate(bulk, by="sample")["rmse"][:12].median() == pytest.approx(ours["sample_rmse"])


@given(st.permutations(range(4)))
@pytest.mark.filterwarnings("ignore:The truth has no .* paired by correlation")
def test_unnamed_components_are_paired(order):
    table = em.tl.evaluate(scored("iecp", order, "wxyz")[0], by="cell_type")
    assert table["paired_with"][:4].tolist() == ["wxyz"[order.index(place)] for place in range(4)]
    np.testing.assert_allclose(table["rmse"], em.tl.evaluate(scored()[0], by="cell_type")["rmse"])


def test_truth_as_people_record_it():
    bulk, truth, estimate = scored()
    measured = pd.DataFrame({"b ": truth[:, 0], "T": truth[:, 1] + truth[:, 2]}, index=bulk.obs_names) * 100
    measured.iloc[0, 0] = np.nan
    with pytest.warns(em.EquimixWarning, match="nothing for 'NK'"):
        table = em.tl.evaluate(bulk, truth=measured[::-1], merge={"CD4": "T", "CD8": "T"}, by="cell_type")
    error = estimate - truth
    np.testing.assert_allclose(table["error"][:2], [error[1:, 0].mean(), error[:, 1:3].sum(axis=1).mean()])


def test_named_types_are_never_paired_by_correlation():
    with pytest.raises(em.InputError, match="merge="):
        em.tl.evaluate(scored(names="wxyz")[0])
    with pytest.raises(em.InputError, match="Transpose"):
        em.tl.evaluate((bulk := scored()[0]), truth=bulk.obsm["truth"].T)
