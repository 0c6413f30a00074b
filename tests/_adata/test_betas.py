"""Methylation values against their stated scale."""

import numpy as np
import pytest

import equimix as em
from equimix._adata.check import check_bulk
from tests.tables import as_bulk

BETAS = np.random.default_rng(0).beta(0.5, 0.5, (4, 200)).clip(0.001, 0.999)
SCALES = {None: BETAS, "percent": 100 * BETAS, "mvalue": np.log2(BETAS / (1 - BETAS))}


def read(values, scale=None):
    bulk = as_bulk(values, [f"cg{number:08}" for number in range(200)])
    return check_bulk(bulk, scale=scale, modality="methylation").read()


@pytest.mark.parametrize("stated", SCALES)
@pytest.mark.parametrize("true", SCALES)
def test_only_the_true_scale_is_accepted_and_the_advice_leads_to_it(true, stated):
    if stated == true:
        np.testing.assert_allclose(read(SCALES[true], stated), BETAS)
    else:
        with pytest.raises(em.InputError, match=f"pass `scale='{true}'`" if true else "Leave out"):
            read(SCALES[true], stated)


@pytest.mark.parametrize(("scale", "factor"), [(None, 1), ("percent", 100)])
def test_small_overshoots_are_clipped(scale, factor):
    values = BETAS.copy()
    values[1, :3] = 1.02, -0.04, np.nan
    with pytest.warns(em.EquimixWarning, match="1 of 4 samples.*clipped"):
        np.testing.assert_allclose(read(factor * values, scale), values.clip(0, 1))


@pytest.mark.parametrize(
    ("values", "scale", "cause"),
    [
        (np.where(BETAS[0, 0] == BETAS, 7, BETAS), None, "set them to NaN"),
        (np.where(BETAS[0, 0] == BETAS, 7, BETAS), "percent", "Leave out"),
        ((BETAS - 0.5) / 3, None, "centred"),
        (BETAS * [[100], [100], [1], [100]], "percent", "'2' are beta values"),
        (5000 * BETAS, "percent", "intensities"),
    ],
)
def test_what_no_scale_explains_is_refused(values, scale, cause):
    with pytest.raises(em.InputError, match=cause):
        read(values, scale)
