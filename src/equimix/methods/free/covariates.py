"""Remove the effects of known nuisance from the samples, but not the composition that goes with it."""

import numpy as np

from ..._utils.matrix import evenly_spaced, row_blocks
from ..._utils.types import Floats, Modality
from .selection import moments

_MOST_SAMPLES = 300
# What is added to a gene before its logarithm, as a part of its mean.
_FLOOR = 0.1


def without_covariates(x: Floats, basis: Floats, n_types: int, modality: Modality) -> Floats:
    """Adjust ``x`` in place for the centred, orthonormal columns of ``basis``.

    Batches may differ in composition. The part of a covariate's effect on the genes that runs along the ways in which
    samples differ otherwise is taken for that, and stays.
    """
    means, is_expression = moments(x)[0], modality == "expression"
    totals = x.sum(axis=1, keepdims=True)
    blocks = row_blocks(x.shape[1], len(x))

    def additive(block: slice) -> Floats:
        values = x[:, block]
        if is_expression:
            values = np.log(values * (totals.mean() / totals) + _FLOOR * means[block] + 1e-300)
        return np.nan_to_num(values - moments(values)[0])

    effects = np.hstack([basis.T @ additive(block) for block in blocks])
    rows = np.argsort(basis @ np.ones(basis.shape[1]), kind="stable")[evenly_spaced(len(x), _MOST_SAMPLES)]
    rest = np.hstack([additive(block)[rows] for block in blocks]) - basis[rows] @ effects
    effects -= _along_leading_axes(effects, rest, means if is_expression else None, n_types - 1)
    for block in blocks:
        change = basis @ effects[:, block]
        if is_expression:
            x[:, block] *= np.exp(-change)
        else:  # on the odds, since a batch cannot move a beta value of 0 or 1
            changed = x[:, block] * np.exp(-change / (means[block] * (1 - means[block]) + 0.01))
            x[:, block] = changed / (changed + 1 - x[:, block])
    return np.multiply(x, totals / x.sum(axis=1, keepdims=True), out=x) if is_expression else x


def _along_leading_axes(effects: Floats, rest: Floats, levels: Floats | None, size: int) -> Floats:
    """The regression of the effects on the genes' loadings, less the noise of those, which would flatten it."""
    variances = rest.var(axis=0)
    weights = (variances > 0) / (variances + np.median(variances[variances > 0]))
    if levels is not None:
        weights *= levels >= np.median(levels[levels > 0])
    spectrum, axes = np.linalg.eigh((rest * weights) @ rest.T)
    spectrum, loadings = spectrum[::-1], axes[:, ::-1][:, :size].T @ rest
    left = spectrum[size:][spectrum[size:] > 1e-9 * spectrum[0]]
    noise = np.median(left) if len(left) else 0
    signal = np.maximum(spectrum[:size] - noise, noise + 1e-9 * spectrum[0])
    return ((effects * weights) @ loadings.T / signal) @ loadings
