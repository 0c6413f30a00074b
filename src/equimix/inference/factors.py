"""Hidden factors: batches that nobody recorded, errors of the proportions, and types that the reference lacks."""

from __future__ import annotations

import numpy as np
from scipy import special

from .._stats.ica import skewness_ica
from .._stats.rank import marchenko_pastur_edge
from .._stats.regression import cauchy_regression
from .._utils.types import Floats
from .constants import DIFFERENTIAL as CONSTANTS
from .linear import LinearModel


def hidden_factors(model: LinearModel, values: Floats, proportions: Floats, other_parts: Floats | None) -> Floats:
    """Samples x factors: principal components of the residuals, completed along the tested directions.

    The residuals cannot show how a factor differs between groups. That comes from a robust regression of the genes'
    effects on their loadings, as in RUV-4 and CATE (Wang et al., 2017). Beyond chance, such a difference counts as the
    factor's only if it shows in most genes, and the factor varies alike and overlaps in both groups. Otherwise it is
    the response itself.
    """
    base, tested = model.without_contrast(), _tested_directions(model, proportions)
    axes, residuals = base.residuals(tested), base.residuals(values)
    freedom, effects = base.freedom - tested.shape[1], axes.T @ residuals
    residuals -= axes @ effects
    spreads = np.sqrt((residuals**2).sum(axis=0) / freedom)
    spreads += 0.1 * np.median(spreads) + 1e-12
    residuals /= spreads
    is_wide = len(residuals) <= residuals.shape[1]
    variances, vectors = np.linalg.eigh(residuals @ residuals.T if is_wide else residuals.T @ residuals)
    variances, vectors = variances[::-1], vectors[:, ::-1]
    noise = np.median(variances[: max(1, min(int(freedom), len(variances)))])
    edge = marchenko_pastur_edge(noise, min(residuals.shape) / max(residuals.shape))
    affordable = int(min(freedom, model.members.shape[0] - 2)) // CONSTANTS.freedom_per_factor
    count = min(int(np.sum(variances > edge + 1e-9)), affordable, CONSTANTS.max_factors)
    if count <= 0:
        return values[:, :0]
    variances = variances[:count]
    loadings = residuals.T @ vectors[:, :count] if is_wide else vectors[:, :count] * np.sqrt(variances)
    # The constant takes up what the size factors left of a shift of all genes.
    columns = np.column_stack([loadings, 1 / spreads])
    reliability = 1 - noise / variances  # noise in the loadings attenuates the regression
    differences = np.array([_differences(columns, row / spreads, reliability, freedom) for row in effects])

    scores, upper = (residuals @ loadings / variances)[: len(values)], model.contrast > model.contrast.mean()
    ratios = scores[upper].var(axis=0) / (scores[~upper].var(axis=0) + 1e-12)
    is_nuisance = (np.abs(np.log(ratios + 1e-12)) < np.log(CONSTANTS.max_variance_ratio)) & (
        np.abs(differences) < CONSTANTS.max_separation
    )
    if other_parts is not None:
        is_nuisance |= np.abs(np.corrcoef(other_parts, loadings.T * spreads)[0, 1:]) > CONSTANTS.other_correlation
    by_chance = -special.stdtrit(freedom, CONSTANTS.chance_level / count / 2) / np.sqrt(freedom)
    differences *= is_nuisance | (np.abs(differences) < by_chance)
    weights = loadings / variances / spreads[:, None]
    factors = values @ weights + tested @ (differences - effects @ weights)
    return np.asarray((factors - factors.mean(axis=0)) / factors.std(axis=0))


def _differences(columns: Floats, effects: Floats, reliability: Floats, freedom: float) -> Floats:
    """The factors' differences along one tested direction, without that of a gene programme.

    A batch moves most genes, so those that load little on it show the same difference as all. If they do not, and the
    difference is beyond chance (Hotelling's test), it lies in a minority of the genes and is the response.
    """
    differences, count = cauchy_regression(columns, effects)[:-1] / reliability, len(reliability)
    spare = freedom - count + 1
    if special.fdtrc(count, spare, differences @ differences * spare / count) > CONSTANTS.chance_level:
        return differences
    fitted = np.abs(columns[:, :-1] @ differences)
    genes = fitted <= np.quantile(fitted, CONSTANTS.central_genes)
    central = cauchy_regression(columns[genes], effects[genes])[:-1] / reliability
    lost = differences - central  # along it, other factors' differences do not dilute the comparison
    is_widespread = central @ lost > CONSTANTS.least_central_difference * differences @ lost
    return differences if is_widespread else central


def _tested_directions(model: LinearModel, proportions: Floats) -> Floats:
    """Samples x directions whose residuals are orthonormal: the contrast, and its products with the proportions."""
    contrast = model.contrast[:, None]
    tested = contrast / np.linalg.norm(model.without_contrast().residuals(contrast))
    if model.freedom < 4 * proportions.shape[1]:
        return np.asarray(tested)
    # Without these, the changes in one type would be taken for a factor.
    products = contrast * (proportions - proportions.mean(axis=0))
    products -= contrast * (model.estimator[-1] @ products)
    _, strengths, turn = np.linalg.svd(model.residuals(products), full_matrices=False)
    return np.hstack([tested, products @ turn[strengths > 1e-4].T / strengths[strengths > 1e-4]])


def missing_type(estimator: Floats, values: Floats) -> Floats | None:
    """The samples' weights that give a missing type's part in a gene, from those that give the factors' loadings.

    It is the mix of factors of most skewed loadings, scaled so that the genes that follow it most are all its own.
    """
    loadings = values.T @ estimator.T
    white, strengths, turn = np.linalg.svd(loadings - loadings.mean(axis=0), full_matrices=False)
    white *= np.sqrt(len(white))
    mixes = skewness_ica(white, n_free=10, limit=6)
    skews = np.mean(np.clip(white @ mixes, -6, 6) ** 3, axis=0)
    if skews.max() < CONSTANTS.missing_skewness:
        return None
    mix = turn.T @ (mixes[:, skews.argmax()] / strengths)
    return np.asarray(mix @ estimator / max(float(np.quantile(loadings @ mix, 0.995)), 1e-9))
