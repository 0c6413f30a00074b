"""Regression that follows the majority of the observations."""

import numpy as np

from .._utils.types import Floats


def cauchy_regression(columns: Floats, response: Floats) -> Floats:
    """The coefficients under Cauchy weights whose scale is three median residuals, by reweighting from zero."""
    coefficients = np.zeros(columns.shape[1])
    for _ in range(10):
        residuals = response - columns @ coefficients
        weighted = columns.T / (1 + (residuals / (3 * np.median(np.abs(residuals)) + 1e-12)) ** 2)
        coefficients = np.linalg.lstsq(weighted @ columns, weighted @ response)[0]
    return coefficients
