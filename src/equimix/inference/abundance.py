"""Test each type's log share against a design."""

import numpy as np
from scipy import special
from scipy.stats import false_discovery_control

from .._utils.matrix import closure
from .._utils.types import Floats
from .design import Design

# Shares are tested as log(share + mean share): estimates can be zero, and a logarithm would make much of small errors.
# A change of expression moves a type's estimate on that scale by about this much, however many samples there are.
_BIAS = 0.01
# The least share that a fold change is worked out from, as a part of the type's mean.
_LEAST = 0.01


def compare_shares(shares: Floats, design: Design, contrast: int) -> dict[str, Floats]:
    """Each column's log2 fold change with its 95% bounds, p-value and q-value."""
    means = shares.mean(axis=0)
    logs = np.log1p(shares / np.maximum(means, 1e-300))
    adjustment, column = design.for_contrast(contrast)
    values, direction = adjustment(logs), adjustment(column)[:, 0]
    squares, freedom = direction @ direction, adjustment.freedom - 1
    effects = direction @ values / squares
    errors = np.sqrt(((values - np.outer(direction, effects)) ** 2).sum(axis=0) / freedom / squares + _BIAS**2)
    reach, pvalues = special.stdtrit(freedom, 0.975) * errors, 2 * special.stdtr(freedom, -np.abs(effects) / errors)
    # The two groups' middle, or the samples' if the contrast is a number.
    rows = (design.contrasts == column).all(axis=1) | (column[:, 0] != 0)
    middle = logs[rows].mean(axis=0) + effects * (np.unique(column).mean() - column[rows].mean())

    def fold_change(effects: Floats) -> Floats:
        before, after = (np.maximum(np.expm1(middle + effects * end), _LEAST) for end in (-0.5, 0.5))
        return design.per_unit * np.log2(after / before)

    # Common types are estimated best, so they get more of the error rate (Genovese, Roeder and Wasserman, 2006).
    weights = len(means) * closure(np.sqrt(means)) + 1e-300
    return {
        "log2_fold_change": fold_change(effects),
        "lower": fold_change(effects - reach),
        "upper": fold_change(effects + reach),
        "pvalue": pvalues,
        "qvalue": np.maximum(false_discovery_control(np.minimum(pvalues / weights, 1)), pvalues),
    }
