"""What the test of expression learns from many genes at once, and then holds fixed for each.

These are the covariates that it adds unasked (the proportions and hidden factors), each sample's variance, and the
correlation within subjects.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._utils.types import Floats, Ints
from .constants import DIFFERENTIAL as CONSTANTS
from .factors import hidden_factors, missing_type
from .linear import LinearModel
from .responses import Responses


class Nuisance(NamedTuple):
    """All but a gene's own coefficients and scale."""

    model: LinearModel
    #: If a hidden factor is a missing type, the samples' weights that give its part in a gene.
    missing_type: Floats | None
    #: The root mean square correlation between the genes' residuals.
    gene_correlation: float


def learn_nuisance(responses: Responses, model: LinearModel, groups: Ints) -> Nuisance:
    """Add the covariates, and estimate the errors' covariance again after each kind."""
    genes = responses.learning_genes
    values = responses.transformed(genes).T.astype(np.float64)

    def with_covariance(model: LinearModel) -> LinearModel:
        return _with_variances(model, values, groups).with_correlation(values)

    model = with_covariance(_with_composition(with_covariance(model), responses, values))
    factors = hidden_factors(model, values, responses.whole_proportions, responses.other_parts(genes))
    missing = None
    if n_factors := factors.shape[1]:
        model = with_covariance(model.adjusted_for(factors))
        if responses.profiles is not None and responses.other is None:
            missing = missing_type(model.estimator[:n_factors], values)
    return Nuisance(_without_counting(model, responses, values), missing, _rms_correlation(model, values))


def _with_composition(model: LinearModel, responses: Responses, values: Floats) -> LinearModel:
    """The proportions as random effects that take at most half of the degrees of freedom, which may be few."""
    link, freedom = responses.link, model.freedom
    noise = np.sqrt(np.median(np.sum(model.residuals(values) ** 2, axis=0)) / freedom)
    columns = link.composition(responses.proportions.astype(np.float64))
    if (other := responses.other) is not None:
        both = link.composition(np.column_stack([other, 1 - other]).astype(np.float64))
        columns = np.hstack([columns, CONSTANTS.other_widening * np.column_stack([both, other])])
    columns, penalty = columns - columns.mean(axis=0), (noise + 1e-6) / link.composition_sd
    while (wider := model.adjusted_for(columns, penalty)).freedom < freedom / 2:
        penalty *= 1.25
    return wider


def _with_variances(model: LinearModel, values: Floats, groups: Ints) -> LinearModel:
    """Each sample's relative variance, in the manner of limma's array weights (Ritchie et al., 2006)."""
    for _ in range(3):
        squares = model.relative_squares(values)
        # The cap keeps a few outlying values from speaking for a sample.
        own = model.variances * np.minimum(squares / _moderated_scales(squares), 10).mean(axis=1)
        usual = pd.Series(own).groupby(groups).transform("median").to_numpy()
        model = _with_relative(model, np.maximum(own / CONSTANTS.variance_margin, usual))
    return model


def _without_counting(model: LinearModel, responses: Responses, values: Floats) -> LinearModel:
    """The variances less the part that is due to counting, which each gene adds for itself."""
    genes, squares = responses.learning_genes, model.relative_squares(values)
    counting = responses.link.counting_variance(responses.levels[genes, None], responses.read(genes)[1])
    weights = 1 / _moderated_scales(squares)
    counted = weights @ counting / (weights @ squares.mean(axis=0))
    return _with_relative(model, np.maximum(model.variances - counted, 0.2 * model.variances))


def _moderated_scales(squares: Floats) -> Floats:
    """Each gene's variance, raised so that no gene that happens to fit well outweighs the others."""
    scales = squares.mean(axis=0)
    return np.asarray(scales + 0.5 * np.median(scales))


def _with_relative(model: LinearModel, variances: Floats) -> LinearModel:
    return replace(model, variances=np.maximum(variances / np.median(variances), CONSTANTS.least_variance))


def _rms_correlation(model: LinearModel, values: Floats) -> float:
    """Beyond what sampling gives independent genes (Efron, 2010)."""
    residuals, n_genes = model.residuals(values), values.shape[1]
    residuals /= np.linalg.norm(residuals, axis=0) + 1e-300
    products = residuals @ residuals.T if len(residuals) <= n_genes else residuals.T @ residuals
    squares = (np.vdot(products, products) - n_genes) / (n_genes * (n_genes - 1))
    by_chance = 1 / model.satterthwaite_freedom
    return float(np.sqrt(max(0, squares - by_chance) / max(1 - by_chance, 0.1)))
