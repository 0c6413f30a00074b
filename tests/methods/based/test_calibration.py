import numpy as np
import pandas as pd
import pytest

import equimix as em
from tests.tables import dirichlet, fit, on_another_platform, table

PROFILES = table().set_axis(["CD4 T", "CD8 T", "B", "Mono"])
TRUTH = pd.DataFrame(dirichlet(30) * 0.6 + 0.1, columns=PROFILES.index).rename(index=str)
# The cells' sizes differ, which the table does not say.
VALUES = on_another_platform((TRUTH * [1, 1, 0.5, 3]).to_numpy() @ PROFILES.to_numpy(), spread=0.3)


def calibrated(known, **options):
    return fit(VALUES, PROFILES, unit="cells", known_proportions=known, interval=0.9, **options)


def error(result):
    return np.sqrt(np.mean((result.obsm["deconv"] - TRUTH)[3:].to_numpy() ** 2))


def with_t_summed(shares):
    return shares[["B", "Mono"]].assign(T=shares["CD4 T"] + shares["CD8 T"])


@pytest.mark.parametrize(
    ("known", "most"),
    [
        (TRUTH[:3], 0.3),
        (100 * TRUTH[:3], 0.3),
        (0.8 * TRUTH[:3], 0.3),
        (with_t_summed(TRUTH[:3]), 0.3),
        (TRUTH[["Mono"]][:3], 0.5),
        (TRUTH.where(np.arange(120).reshape(30, 4) < 11), 0.3),
    ],
    ids=["shares", "percent", "short of one", "coarser", "one type", "gaps"],
)
def test_three_measured_samples_correct_the_rest(known, most):
    assert error(calibrated(known)) < most * error(calibrated(None))


def test_the_intervals_narrow_and_cover():
    before, after = calibrated(None).obsm, calibrated(TRUTH[:3]).obsm
    widths = [(found["deconv_upper"] - found["deconv_lower"]).mean(axis=None) for found in (before, after)]
    assert widths[1] < 0.6 * widths[0]
    assert ((after["deconv_lower"] <= TRUTH) & (after["deconv_upper"] >= TRUTH)).mean(axis=None) > 0.85


def test_merge_names_the_types_behind_a_label():
    known = with_t_summed(TRUTH[:3])
    named = calibrated(known.rename(columns={"T": "CD3+"}), merge={"CD3+": ["CD4 T", "CD8 T"]})
    with pytest.warns(em.EquimixWarning, match="the names suggest 'T' for 'CD4 T'"):
        guessed = calibrated(known)
    pd.testing.assert_frame_equal(named.obsm["deconv"], guessed.obsm["deconv"])
    assert named.uns["deconv"]["unit"] == "cells"


@pytest.mark.parametrize(
    ("known", "options", "message"),
    [
        (TRUTH[:3].set_axis(list("wxyz"), axis=1), {}, "but the reference has"),
        (0 * TRUTH[:3], {}, "zero"),
        (-TRUTH[:3], {}, "fractions"),
        (None, {"merge": {"T": ["CD4 T", "CD8 T"]}}, "get.proportions"),
    ],
)
def test_unusable_measurements_are_refused(known, options, message):
    with pytest.raises(em.InputError, match=message):
        calibrated(known, **options)
