"""What values tell of the reads behind them."""

import numpy as np

from .types import Bools, Floats


def read_size(values: Floats) -> Floats:
    """Each sample's least positive value, as a column. If it was sequenced, that is one read, however it was scaled."""
    return np.where(values > 0, values, np.inf).min(axis=1, keepdims=True, initial=np.inf)


def are_counts(values: Floats, tolerance: float = 0) -> Bools:
    """Whether each sample's values are whole numbers, as a column."""
    return np.asarray((np.abs(values - np.rint(values)) <= tolerance).all(axis=1, keepdims=True))
