"""The defaults on every case of the evaluation data, the lost ones included."""

import runpy

import numpy as np
import pandas as pd
import pytest

import equimix as em


@pytest.fixture(scope="module")
def scorer(shared):
    return runpy.run_path(str(shared / "score.py"))


# The most that the RMSE may be: over the closest peer's on average, and over a single case's best peer's.
@pytest.mark.parametrize(
    ("kind", "on_average", "at_worst"),
    [("based", 0.6, 1.7), ("unknown", 0.6, 3), ("free", 0.5, 3.3), ("markers", 0.7, 2.1), ("cohorts", 0.8, 2)],
)
def test_against_the_original_programs(shared, scorer, kind, on_average, at_worst):
    cases = scorer["problems"](shared / "cases", kind)
    ours = pd.DataFrame.from_dict({name: scorer["score"](case) for name, case in cases}, orient="index")
    peers = pd.read_csv(shared / "cases" / "peers.csv").query("kind == @kind")
    table = scorer["ratios"](ours, peers)
    assert table.loc[table["cases"] >= len(ours) / 2, "rmse_ratio"].max() < on_average
    assert (ours["rmse"] / peers.groupby("case")["rmse"].min().clip(lower=0.03)).max() < at_worst


def test_complete_references_leave_little_unexplained(shared, scorer, monkeypatch):
    found, deconvolve = {}, em.tl.deconvolve
    for name, case in scorer["problems"](shared / "cases", "based"):

        def keep_quality(bulk, *arguments, name=name, **options):
            deconvolve(bulk, *arguments, **options)
            found[name] = bulk.obs[["deconv_unexplained", "deconv_flagged"]].mean()

        monkeypatch.setattr(em.tl, "deconvolve", keep_quality)
        scorer["estimate"](case)
    unexplained, flagged = np.array(list(found.values())).T
    assert unexplained.mean() < 0.07
    assert flagged.mean() < 0.05
    assert unexplained.max() <= 0.1
