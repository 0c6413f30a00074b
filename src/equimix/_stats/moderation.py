"""Empirical Bayes moderation of variances (Smyth, 2004), as in limma's ``squeezeVar``.

A variance ``s^2`` on ``d`` degrees of freedom has a scaled inverse chi-squared prior with scale ``s0^2`` and ``d0``
degrees of freedom. Its posterior is ``(d s^2 + d0 s0^2) / (d + d0)``, on ``d + d0`` degrees of freedom.
"""

import numpy as np
from scipy import special

from .._utils.types import Floats

#: The prior degrees of freedom that are tried. The cap keeps a gene of unusual variance from being overruled.
_PRIOR_FREEDOM = np.geomspace(20, 0.2, 50)
#: The trend is a polynomial in the rank of the level: of one degree for this many genes, and of at most that degree.
_GENES_PER_DEGREE, _MAX_DEGREE = 50, 4


def moderate(
    variances: Floats | float, freedom: Floats | float, prior: Floats | float, prior_freedom: Floats | float
) -> Floats:
    """The posterior variances, given the prior."""
    return np.asarray((freedom * variances + prior_freedom * prior) / (freedom + prior_freedom))


def prior_freedom_of(excess: float) -> float:
    """The prior's degrees of freedom, from how much more the log variances vary than by chance."""
    return float(np.interp(excess, special.polygamma(1, _PRIOR_FREEDOM / 2), _PRIOR_FREEDOM))


def fit_prior(variances: Floats, freedom: Floats, levels: Floats) -> tuple[Floats, float]:
    """Each gene's prior variance, as a trend in its level, and the prior's degrees of freedom; by moments of logs."""
    from scipy.stats import rankdata

    logs = np.log(variances + 1e-12) - special.digamma(freedom / 2) + np.log(freedom / 2)
    ranks = rankdata(levels) / len(levels)
    degree = min(_MAX_DEGREE, (len(np.unique(ranks)) - 1) // _GENES_PER_DEGREE)
    trend = np.polynomial.Legendre.fit(ranks, logs, degree, domain=(0, 1))(ranks)
    excess = np.var(logs - trend) - special.polygamma(1, freedom.mean() / 2)
    prior_freedom = prior_freedom_of(excess)
    return np.exp(trend + special.digamma(prior_freedom / 2) - np.log(prior_freedom / 2)), prior_freedom
