"""What each gene says of a contrast: how far it moves, and how that goes with each type's part in it.

    link(E[y_ig]) = offset_ig + x_i' b_g,    Var = s_g^2 v_i + counting noise

is fitted by robust quasi-likelihood. The variance of the tested coefficient is moderated over genes.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from scipy import special

from .._stats.moderation import fit_prior, prior_freedom_of
from .._stats.regression import cauchy_regression
from .._utils.matrix import row_blocks
from .._utils.parallel import thread_map
from .._utils.types import Floats, Ints
from .constants import DIFFERENTIAL as CONSTANTS
from .gee import Equations, Layout, Variance
from .nuisance import Nuisance
from .responses import Responses

# The standard deviation of a normal variable over its mean absolute deviation.
_MEAN_DEVIATION_TO_SD = 1.25


@dataclass(frozen=True, eq=False)
class Evidence:
    """A row for each gene."""

    effect: Floats
    error: Floats
    pvalue: Floats
    #: The types that give most of the gene, by falling part. -1 is one that shows only as a hidden factor.
    types: Ints
    #: Their parts in the average sample, and in the samples that decide the effect.
    parts: Floats
    effective_parts: Floats
    #: Of the contrast times each part's variation between samples: the information matrix, and the score.
    information: Floats
    score: Floats

    def __getitem__(self, genes: Ints | slice) -> Evidence:
        return Evidence(*(getattr(self, field.name)[genes] for field in fields(self)))


def gather(responses: Responses, nuisance: Nuisance) -> Evidence:
    """Fit and test every gene."""
    layout, missing_type = Layout(nuisance.model, np.float32), nuisance.missing_type

    def fit(genes: slice) -> tuple[np.ndarray, ...]:
        transformed = responses.transformed(genes)
        coefficients, residuals, equations, counting = fit_genes(responses, genes, transformed, layout)
        types, parts = responses.parts(genes)
        usual = parts.mean(axis=2)
        parts -= usual[..., None]
        parts *= layout.columns[:, -1]
        shift, information, score = equations.added(parts, residuals)
        missing = np.zeros(len(types)) if missing_type is None else np.clip(transformed @ missing_type, 0, 0.95)
        counted = np.sum(equations.influence**2 * counting, axis=1)
        variance = equations.variance(residuals, coefficients)
        return coefficients[:, -1], counted, types, usual, usual + shift, missing, information, score, *variance

    n_samples, n_columns = layout.columns.shape
    width = max(n_samples * (8 if nuisance.model.subjects is None else 8 + n_columns), 4 * n_columns**2)
    results = zip(*thread_map(fit, row_blocks(len(responses.values), width), "Testing genes"), strict=True)
    effects, counted, types, parts, effective, missing, information, score, *rest = map(np.concatenate, results)

    variance = Variance(*rest)
    scale, freedom = _moderated(variance, responses.levels)
    scale = np.maximum(scale, counted / variance.unit)  # no gene varies less than counting makes it
    other_parts = None if responses.other_profile is None else np.sum(effective * responses.is_other[types], axis=1)
    effects = _centred(effects, np.sqrt(scale * variance.unit), other_parts, responses.size_error)
    scale *= _null_variance(_pvalues(effects, scale * variance.unit, freedom), nuisance.gene_correlation)
    pvalues = _pvalues(effects, scale * variance.unit, freedom)

    # A change in one type is itself part of what the fit left.
    explained = (score**2 / (np.einsum("gkk->gk", information) + 1e-12)).max(axis=1)
    scale *= np.maximum(1 - explained / variance.pooled / np.maximum(variance.pooled_freedom, freedom), 0.25)
    scale /= np.maximum(1 - CONSTANTS.lost_freedom / freedom, 0.25)
    known = (1 - missing)[:, None]
    slope = responses.attenuation * known
    information *= (slope**2 / scale[:, None])[..., None]
    score, parts, effective = score * slope / scale[:, None], parts * known, np.clip(effective, 0, 1) * known
    if missing_type is not None:  # one more type, whose variation between samples is not known
        types = np.pad(types, [(0, 0), (0, 1)], constant_values=-1)
        parts, effective = np.column_stack([parts, missing]), np.column_stack([effective, missing])
        information, score = np.pad(information, [(0, 0), (0, 1), (0, 1)]), np.pad(score, [(0, 0), (0, 1)])
    return Evidence(effects, np.sqrt(scale * variance.unit), pvalues, types, parts, effective, information, score)


def fit_genes(
    responses: Responses, genes: slice, transformed: Floats, layout: Layout
) -> tuple[Floats, Floats, Equations, Floats]:
    """Fisher scoring from least squares: the coefficients, working residuals, last equations and counting variances."""
    link, model, (values, read_values) = responses.link, layout.model, responses.read(genes)
    variances, offsets, is_seen = model.variances.astype(np.float32), responses.offsets(genes), ~np.isnan(values)
    coefficients, values = transformed @ model.estimator.T.astype(np.float32), np.nan_to_num(values)
    n_seen = is_seen.sum(axis=1, keepdims=True, dtype=np.float32)
    # Residuals are studentised, or an outlier of high leverage would draw the fit to itself unnoticed.
    shrinkage = np.sqrt(np.maximum(1 - model.leverages, 0.05)).astype(np.float32)
    for number in range(CONSTANTS.max_steps):
        means = link.inverse(coefficients @ layout.columns.T + offsets)
        residuals, counting = link.residuals(values, means) * is_seen, link.counting_variance(means, read_values)
        distances = np.abs(link.symmetric(residuals)) / shrinkage
        if number == 0:
            biological = _dispersions(distances, variances, counting, is_seen) * variances
        total = biological + counting
        distances /= np.sqrt(total)
        spread = _MEAN_DEVIATION_TO_SD * distances.sum(axis=1, keepdims=True) / n_seen + 1e-10
        outlying = total * (np.maximum(distances / (CONSTANTS.outlier_limit * spread), 1) ** 2 - 1)
        # With a mean weight of about 1, the pooled scale is the gene's variance.
        unit = np.sum(is_seen / total, axis=1, keepdims=True) / n_seen
        equations = Equations(layout, biological * unit, np.where(is_seen, (counting + outlying) * unit, np.inf))
        step = equations.step(residuals, coefficients)
        moves = step @ layout.columns.T
        coefficients += step / np.maximum(np.abs(moves).max(axis=1, keepdims=True), 1)
        if number and np.quantile(np.sum(moves**2 / total, axis=1), 0.99) < CONSTANTS.tolerance:
            break
    return coefficients, residuals - moves, equations, counting


def _dispersions(distances: Floats, variances: Floats, counting: Floats, is_seen: np.ndarray) -> Floats:
    """Each gene's biological variance by weighted moments, as a column. It only decides how much depth matters."""
    weights = is_seen / (variances + counting / (distances.mean(axis=1, keepdims=True) ** 2 + 1e-12)) ** 2
    observed, counted = np.vecdot(weights, distances**2), np.vecdot(weights, counting)
    return np.asarray(np.maximum(observed - counted, 0.2 * counted) / (weights @ variances + 1e-30) + 1e-10)[:, None]


def _moderated(variance: Variance, levels: Floats) -> tuple[Floats, Floats]:
    """Each gene's scale and its degrees of freedom. How far the sandwich is believed depends on how much it varies."""
    prior, prior_freedom = fit_prior(variance.pooled, variance.pooled_freedom, levels)
    # The sandwich is made of the same residuals as the pooled scale, so their ratio varies less than it does.
    by_chance = special.polygamma(1, variance.ratio_freedom / 2) - special.polygamma(1, variance.pooled_freedom / 2)
    excess = float(np.var(np.log(variance.ratio + 1e-3)) - by_chance.mean())
    return variance.moderated(prior, prior_freedom, prior_freedom_of(excess))


def _centred(effects: Floats, errors: Floats, other_parts: Floats | None, size_error: float) -> Floats:
    """Less the effect that most genes have, if the size factors can be off by so much: one-way changes bias them.

    Such changes in the unknown content add to its proportion, so that its genes have a common effect of their own.
    """
    columns = np.ones((len(effects), 1)) if other_parts is None else np.column_stack([other_parts, 1 - other_parts])
    common = columns @ cauchy_regression(columns / errors[:, None], effects / errors)
    return effects - common if np.abs(common).mean() < size_error else effects


def _pvalues(effects: Floats, variances: Floats, freedom: Floats) -> Floats:
    return np.asarray(np.maximum(2 * special.stdtr(freedom, -np.abs(effects) / np.sqrt(variances)), 1e-300))


def _null_variance(pvalues: Floats, gene_correlation: float) -> float:
    """The variance of the empirical null (Efron, 2004): of the normal law that fits the z-scores within 2 of zero.

    Correlated genes err together, so that it differs from 1 by chance, with a standard deviation of ``sqrt(2)`` times
    their root mean square correlation.
    """
    scores, deviations = special.ndtri(pvalues / 2), np.linspace(1, 3, 100)
    central, ends = scores[scores > -2], np.sqrt(2) / deviations
    truncated = deviations**2 * (1 - 2 / np.sqrt(np.pi) * ends * np.exp(-(ends**2)) / special.erf(ends))
    fitted = np.interp(central @ central / max(1, len(central)), truncated, deviations) ** 2
    return float(min(fitted, 1 + CONSTANTS.null_deviations * np.sqrt(2) * gene_correlation))
