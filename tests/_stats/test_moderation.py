import numpy as np
import pytest
from scipy import stats

from equimix._stats.moderation import fit_prior, moderate


@pytest.mark.parametrize("prior_freedom", [3, 10])
def test_the_prior_is_recovered_and_moderated_statistics_follow_students_law(prior_freedom):
    rng, freedom = np.random.default_rng(0), np.full(20_000, 4.0)
    levels = rng.random(20_000)
    trend = np.exp(-2 * levels)
    true = trend * prior_freedom / rng.chisquare(prior_freedom, 20_000)
    variances = true * rng.chisquare(freedom) / freedom
    prior, found = fit_prior(variances, freedom, levels)
    assert found == pytest.approx(prior_freedom, rel=0.1)
    assert np.abs(np.log(prior / trend)).mean() < 0.03
    statistics = rng.normal(0, np.sqrt(true)) / np.sqrt(moderate(variances, freedom, prior, found))
    assert stats.kstest(statistics, stats.t(4 + found).cdf).pvalue > 0.01
