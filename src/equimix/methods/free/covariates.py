"""Remove the effects of known nuisance from the samples, but not the composition that goes with it."""

import numpy as np

from ..._utils.matrix import evenly_spaced, row_blocks
from ..._utils.modality import assay_of
from ..._utils.types import Floats, Modality
from .selection import moments

_MOST_SAMPLES = 300
# What is added to a gene before its logarithm, as a part of its mean.
_PSEUDOCOUNT = 0.1


def without_covariates(x: Floats, basis: Floats, n_types: int, modality: Modality) -> Floats:
    """Adjust ``x`` in place for the centred, orthonormal columns of ``basis``.

    Batches may differ in composition. The part of a covariate's effect on the genes that runs along the ways in which
    samples differ otherwise is taken for that, and stays.
    """
    means, assay = moments(x)[0], assay_of(modality)
    totals = assay.totals(x)[:, None]
    blocks = row_blocks(x.shape[1], len(x))

    def additive(block: slice) -> Floats:
        values = assay.link(x[:, block] * (totals.mean() / totals), _PSEUDOCOUNT * means[block] + 1e-300)
        return np.nan_to_num(values - moments(values)[0])

    effects = np.hstack([basis.T @ additive(block) for block in blocks])
    rows = np.argsort(basis @ np.ones(basis.shape[1]), kind="stable")[evenly_spaced(len(x), _MOST_SAMPLES)]
    rest = np.hstack([additive(block)[rows] for block in blocks]) - basis[rows] @ effects
    effects -= _along_leading_axes(effects, rest, None if assay.is_bounded else means, n_types - 1)
    for block in blocks:
        x[:, block] = assay.without_effect(x[:, block], basis @ effects[:, block], means[block])
    return np.multiply(x, totals / assay.totals(x)[:, None], out=x)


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
