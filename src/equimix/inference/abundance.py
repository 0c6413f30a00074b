"""The test of proportions: a quasi-likelihood model of each type's mean, with a log link.

    log E[p_ik] = x_i' b_k,    Var(p_ik) = s_k^2 v_group(i) E[p_ik]

That is the variance of a Dirichlet variable whose precision depends on the group. It is only the working variance: the
standard error is a moderated sandwich estimate, and samples of one subject are correlated.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special
from scipy.stats import false_discovery_control

from .._stats.moderation import fit_prior, moderate
from .._utils.matrix import closure, indicator
from .._utils.types import Bools, Floats, Ints
from .constants import ABUNDANCE as CONSTANTS
from .constants import LEVEL
from .design import Design
from .gee import Equations, Layout, Variance
from .linear import LinearModel


def compare_proportions(proportions: Floats, design: Design, contrast: int) -> dict[str, Floats]:
    """Each column's log2 fold change with its confidence interval, p-value and q-value."""
    means = proportions.mean(axis=0)
    values = proportions / np.maximum(means, 1e-300) + CONSTANTS.pseudocount / len(proportions)
    model = design.model(contrast)
    if (varies := np.ptp(values, axis=0) > 1e-9).any():
        _, residuals, equations = _fit(values[:, varies], model)
        model = _with_covariance(model, (residuals * np.sqrt(equations.weights)).T, design.groups)
    coefficients, residuals, equations = _fit(values, model)
    effects, variance = coefficients[:, -1], equations.variance(residuals, coefficients)
    prior, prior_freedom = _prior(variance, means, varies)
    scale, freedom = variance.moderated(prior, prior_freedom, CONSTANTS.ratio_prior_freedom)
    errors = np.sqrt(variance.unit * scale + CONSTANTS.bias_sd**2)
    freedom = np.minimum(freedom * (errors**2 / (variance.unit * scale)) ** 2, 1e6)  # by Satterthwaite's rule
    pvalues = 2 * special.stdtr(freedom, -np.abs(effects) / errors)
    qvalues, levels = _weighted_fdr(pvalues, len(means) * closure(np.sqrt(means)) + 1e-6)
    half_width, unit = -special.stdtrit(freedom, levels / 2) * errors, design.per_unit / np.log(2)
    return {
        "log2_fold_change": unit * effects,
        "lower": unit * (effects - half_width),
        "upper": unit * (effects + half_width),
        "pvalue": pvalues,
        "qvalue": qvalues,
    }


def _fit(values: Floats, model: LinearModel) -> tuple[Floats, Floats, Equations]:
    """Fisher scoring: the coefficients, the working residuals, and the last equations."""
    layout, coefficients = Layout(model), (model.estimator @ np.log((values + 1) / 2)).T
    for _ in range(CONSTANTS.max_steps):
        means = np.exp(np.clip(coefficients @ layout.columns.T, -15, 15))
        equations, residuals = Equations(layout, model.variances / means), values.T / means - 1
        step = equations.step(residuals, coefficients)
        largest = np.abs(step @ layout.columns.T).max(axis=1, keepdims=True)
        coefficients += step / np.maximum(largest, 1)
        if largest.max() < CONSTANTS.tolerance:
            break
    return coefficients, residuals, equations


def _with_covariance(model: LinearModel, pearson: Floats, groups: Ints) -> LinearModel:
    """The model with the groups' variances and the subjects' correlation, each pooled over the types."""
    squares, members = model.relative_squares(pearson), indicator(groups, groups.max() + 1)
    sizes = members.sum(axis=1)
    by_group = members @ squares / sizes[:, None]
    ratios = (by_group / by_group.mean(axis=0)).mean(axis=1)
    variances = moderate(ratios, (sizes - 1) * max(1, pearson.shape[1] - 1), 1, CONSTANTS.group_prior_freedom)
    return replace(model, variances=variances[groups]).with_correlation(pearson)


def _prior(variance: Variance, means: Floats, varies: Bools) -> tuple[Floats, float]:
    """Each type's prior scale, if all have one precision, and its degrees of freedom."""
    prior = np.zeros(len(means))
    if np.count_nonzero(varies) < 3:
        return prior, 0
    common, freedom = fit_prior((variance.pooled * means)[varies], variance.pooled_freedom[varies], prior[varies])
    prior[varies] = common / means[varies]
    return prior, min(freedom, CONSTANTS.max_prior_freedom)


def _weighted_fdr(pvalues: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The q-values, and the error rate of each interval at which it excludes zero just if its type is called.

    Common types are estimated best, so they get more of the error rate (Genovese, Roeder and Wasserman, 2006). The
    intervals control the false coverage rate (Benjamini and Yekutieli, 2005).
    """
    qvalues = false_discovery_control(np.minimum(pvalues / weights, 1))
    called = max(1, int(np.sum(qvalues < LEVEL))) / len(pvalues)
    return np.maximum(qvalues, pvalues), LEVEL * np.minimum(weights * called, 1)
