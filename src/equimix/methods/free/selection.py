"""Rank genes for a fit."""

import numpy as np

from ..._utils.matrix import row_blocks
from ..._utils.messages import InputError, Parameter
from ..._utils.types import Bools, Floats, Ints


def top(scores: Floats, count: int) -> Ints:
    """Where the largest scores are, in falling order; of equal ones the first wins."""
    candidates = np.arange(len(scores))
    if count < len(scores):
        candidates = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return candidates[np.argsort(-scores[candidates], kind="stable")[:count]]


def moments(x: Floats) -> tuple[Floats, Floats]:
    """Each gene's mean and variance over the samples that have it; zero where they are too few."""
    means, variances = np.empty((2, x.shape[1]))
    for block in row_blocks(x.shape[1], len(x), 2**17):
        values = x[:, block]
        missing = np.isnan(values)
        has_missing = missing.any()
        counts = len(x) - missing.sum(axis=0) if has_missing else len(x)
        means[block] = (np.where(missing, 0, values) if has_missing else values).sum(axis=0) / np.maximum(counts, 1)
        offsets = values - means[block]
        if has_missing:
            offsets[missing] = 0
        variances[block] = np.einsum("ng,ng->g", offsets, offsets) / np.maximum(counts - 1, 1)
    return means, variances


def most_variable(x: Floats, count: int | None) -> Ints | None:
    """The genes of greatest variance, or ``None`` if that means all."""
    return None if count is None or count >= x.shape[1] else np.sort(top(moments(x)[1], count))


def between_quantiles(norms: Floats, quantiles: tuple[float, float]) -> Bools:
    """The genes whose norm lies between two quantiles, inclusive, of those that are not zero."""
    if np.shape(quantiles) != (2,) or not 0 <= quantiles[0] < quantiles[1] <= 1:
        raise InputError(
            Parameter("norm_quantiles"), f" must be a lower and a higher fraction, such as (0.05, 1), not {quantiles}."
        )
    low, high = np.quantile(norms[norms > 0], quantiles) if (norms > 0).any() else (1, 0)
    return (norms >= low) & (norms <= high)
