"""The bulk's scale, judged by the reference."""

import numpy as np
import pandas as pd
import pytest

import equimix as em
from tests.tables import as_bulk, dirichlet, rmse

GENES, TRUTH, RNG = [f"gene{number}" for number in range(2000)], dirichlet(12), np.random.default_rng(0)
PROFILES = pd.DataFrame(RNG.lognormal(0, 1.6, 2000) * RNG.lognormal(0, 0.7, (4, 2000)), list("abcd"), GENES)
PROFILES = PROFILES.div(PROFILES.mean(axis=1), axis=0)
VALUES = 50 * TRUTH @ PROFILES.to_numpy()
LOGS = np.log2(VALUES + 1)
QUANTILES = np.sort(LOGS, axis=1).mean(axis=0)[LOGS.argsort(axis=1).argsort(axis=1)]


def fit(values, **options):
    return em.tl.deconvolve(as_bulk(values, GENES), PROFILES, method="nnls", copy=True, **options)


@pytest.mark.parametrize(
    ("values", "scale", "message"),
    [
        (QUANTILES, None, "log-scaled"),
        (LOGS + 40, None, "12 of 12 samples.*log-scaled"),
        (LOGS / LOGS.max(), None, "12 of 12 samples.*log-scaled"),
        (np.vstack([LOGS[:2], VALUES[2:].round()]), None, "2 of 12 samples"),
        ((VALUES - VALUES.min(axis=0)) / np.ptp(VALUES, axis=0), None, "scaled gene by gene"),
        (np.log(VALUES), "log10", "span far more"),
        (np.log10(VALUES), "log2", "span far less"),
        (np.minimum(VALUES, 900).round(), "log2", "impossibly large.*`scale=` is wrong"),
    ],
)
def test_a_wrong_scale_is_named(values, scale, message):
    with pytest.raises(em.InputError, match=message):
        fit(values, scale=scale)


@pytest.mark.parametrize(
    "values",
    [
        QUANTILES,
        LOGS + 40,
        LOGS / LOGS.max(),
        np.vstack([LOGS[:2], VALUES[2:].round()]),
        (VALUES - VALUES.min(axis=0)) / np.ptp(VALUES, axis=0),
    ],
)
def test_a_wrong_scale_is_named_without_a_reference(values):
    with pytest.raises(em.InputError, match="log-scaled"):
        em.tl.iecp(as_bulk(values, [f"ENSG{number:011d}" for number in range(2000)]), 4)


@pytest.mark.parametrize(("values", "scale"), [(VALUES / VALUES.max(), None), (VALUES + 20, None), (LOGS, "log2p1")])
@pytest.mark.filterwarnings("ignore:A table of profiles does not say how much RNA")
def test_right_scales_pass(values, scale):
    assert rmse(fit(values, scale=scale), TRUTH) < 0.03


@pytest.mark.filterwarnings("ignore:A table of profiles does not say how much RNA")
def test_the_users_word_overrides_the_check():
    assert fit(LOGS + 40, scale="linear").uns["deconv"]["params"]["scale"] == "linear"
