"""The accuracy measures of both papers, on samples x types arrays. A NaN in the truth is left out."""

import numpy as np

from .types import Bools, Floats, Ints


def _mean(values: Floats, axis: int | None = 0) -> Floats:
    """A NaN-skipping mean that is quietly NaN where there is nothing to average."""
    seen = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(seen, values, 0).sum(axis=axis) / seen.sum(axis=axis)


def by_column(truth: Floats, estimate: Floats) -> dict[str, Floats]:
    """Each column's RMSE, Pearson r, Lin's CCC, angle in degrees, and mean error and percent error.

    A constant estimate has r = 0; against a constant truth r is undefined.
    """
    estimate = np.where(np.isnan(truth), np.nan, estimate)
    error = estimate - truth
    true_offset, offset = truth - _mean(truth), estimate - _mean(estimate)
    true_variance, variance, covariance = _mean(true_offset**2), _mean(offset**2), _mean(true_offset * offset)
    with np.errstate(invalid="ignore", divide="ignore"):
        r = np.where(variance > 1e-24, covariance / np.sqrt(true_variance * variance), 0)
        cosine = _mean(truth * estimate) / np.sqrt(_mean(truth**2) * _mean(estimate**2))
        cosine[np.isnan(cosine) & (_mean(truth) > 0)] = 0  # a type that was missed altogether
        return {
            "rmse": np.sqrt(_mean(error**2)),
            "r": np.where(true_variance > 1e-24, r, np.nan),
            "ccc": 2 * covariance / (true_variance + variance + _mean(error) ** 2),
            "angle": np.degrees(np.arccos(np.clip(cosine, -1, 1))),
            "error": _mean(error),
            "percent_error": _mean(percent_error(truth, estimate)),
        }


def row_correlation(first: Floats, second: Floats, weights: Floats | Bools | None = None) -> Floats:
    """Pearson's r of each pair of rows, optionally weighted; 0 where one is constant."""
    first, second = (rows - np.average(rows, axis=1, weights=weights, keepdims=True) for rows in (first, second))
    if weights is not None:
        root = np.sqrt(weights, dtype=first.dtype)
        first *= root
        second *= root
    spread = np.sqrt(np.vecdot(first, first)) * np.sqrt(np.vecdot(second, second))
    return np.clip(np.divide(np.vecdot(first, second), spread, out=np.zeros_like(spread), where=spread > 0), -1, 1)


def percent_error(truth: Floats, estimate: Floats) -> Floats:
    """The error as a percentage of the truth; NaN where that is zero."""
    return 100 * (estimate - truth) / np.where(truth > 0, truth, np.nan)


def overall(truth: Floats, estimate: Floats) -> dict[str, float]:
    """RMSE over all entries, means over types and samples of the rest, and the median per-sample RMSE."""
    types, samples = by_column(truth, estimate), by_column(truth.T, estimate.T)
    return {
        "rmse": float(np.sqrt(_mean((estimate - truth) ** 2, axis=None))),
        "r": float(_mean(types["r"])),
        "sample_r": float(_mean(samples["r"])),
        "ccc": float(_mean(types["ccc"])),
        "angle": float(_mean(types["angle"])),
        "sample_rmse": float(np.nanmedian(samples["rmse"])),
    }


def match_columns(truth: Floats, estimate: Floats) -> tuple[Ints, Ints]:
    """Pair true with estimated columns for the greatest summed correlation; the error breaks ties."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    scores = [by_column(np.broadcast_to(column[:, None], estimate.shape), estimate) for column in truth.T]
    cost = np.nan_to_num([1e-6 * score["rmse"] - np.nan_to_num(score["r"]) for score in scores])
    return linear_sum_assignment(cost.reshape(truth.shape[1], estimate.shape[1]))
