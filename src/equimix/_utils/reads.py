"""What values tell of the reads behind them."""

import numpy as np

from .types import Bools, Floats


def read_size(values: Floats) -> Floats:
    """Each sample's least positive value, as a column. If it was sequenced, that is one read, however it was scaled."""
    return np.where(values > 0, values, np.inf).min(axis=1, keepdims=True, initial=np.inf)


def molecule_size(values: Floats, most: float = 5) -> Floats:
    """What one sampled molecule adds to each sample's values, as a column; 0 for a sample without zeros.

    Gene lengths and PCR duplicates spread the values of single molecules, so the least value is too low. Where genes
    have none, about as many have one or two: this is the lower quartile of that many lowest positive values. Zeros may
    also stand for unmeasured genes, so it is at most ``most`` times the positive values' first percentile.
    """
    n_zeros = np.count_nonzero(values == 0, axis=1, keepdims=True)
    n_positive = values.shape[1] - n_zeros
    ranks = n_zeros + np.hstack([np.minimum(n_zeros, n_positive) // 4, n_positive // 100])
    found = np.take_along_axis(np.sort(values, axis=1), np.minimum(ranks, values.shape[1] - 1), axis=1)
    return np.where(n_zeros > 0, np.minimum(found[:, :1], most * found[:, 1:]), 0)


def are_counts(values: Floats, tolerance: float = 0) -> Bools:
    """Whether each sample's values are whole numbers, as a column."""
    return np.asarray((np.abs(values - np.rint(values)) <= tolerance).all(axis=1, keepdims=True))
