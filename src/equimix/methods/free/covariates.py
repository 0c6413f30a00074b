"""Remove the effects of known nuisance from the samples, but not the composition that goes with it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._utils.matrix import evenly_spaced, row_blocks
from ..._utils.modality import assay_of
from ..._utils.types import Floats, Modality
from .selection import moments

_MOST_SAMPLES, _MOST_AXES = 300, 20
# An axis with this many times the variance of the median spare one is no noise.
_CLEAR = 2
# What is added to a gene before its logarithm, as a part of its mean.
_PSEUDOCOUNT = 0.1


def without_covariates(x: Floats, basis: Floats, n_types: int, modality: Modality) -> Floats:
    """Adjust ``x`` in place for the centred, orthonormal columns of ``basis``.

    Batches may differ in composition. The part of a covariate's effect on the genes that runs along the ways in which
    samples differ otherwise is taken for that, and stays. The rest is shrunk by empirical Bayes, as in ComBat, so that
    a covariate without an effect changes little.
    """
    means, assay = moments(x)[0], assay_of(modality)
    totals = assay.totals(x)[:, None]
    blocks = row_blocks(x.shape[1], len(x))

    def additive(block: slice) -> Floats:
        values = assay.link(x[:, block] * (totals.mean() / totals), _PSEUDOCOUNT * means[block] + 1e-300)
        return np.nan_to_num(values - moments(values)[0])

    effects: Floats = np.hstack([basis.T @ additive(block) for block in blocks])
    rows = np.argsort(basis @ np.ones(basis.shape[1]), kind="stable")[evenly_spaced(len(x), _MOST_SAMPLES)]
    rest = np.hstack([additive(block)[rows] for block in blocks]) - basis[rows] @ effects
    variances = (rest**2).sum(axis=0) / max(1, len(rest) - 1 - basis.shape[1])
    if variances.max() > 1e-20:
        weights = (variances > 0) / (variances + np.median(variances[variances > 0]))
        is_high = assay.is_bounded | (means >= np.median(means[means > 0]))
        if assay.has_library_size:
            effects -= np.median(effects[:, is_high], axis=1, keepdims=True)
        axes = _Axes.of(rest, weights * is_high, n_types - 1)
        # Whether a covariate acts at all is judged beyond every clear axis, since donors may come before the types.
        beyond = effects - axes.projection(effects, None)
        prior = np.maximum((beyond**2 - variances) @ weights / weights.sum(), 0)[:, None]
        effects = (effects - axes.projection(effects, n_types - 1)) * prior / (prior + variances + 1e-300)
    for block in blocks:
        x[:, block] = assay.without_effect(x[:, block], basis @ effects[:, block], means[block])
    return np.multiply(x, totals / assay.totals(x)[:, None], out=x)


@dataclass(frozen=True, eq=False)
class _Axes:
    """The principal axes of the variation that the covariates leave: those of the types, and any that are no noise."""

    #: Axes x genes, centred, since a batch that raises a few abundant genes lowers all others alike.
    loadings: Floats
    weights: Floats
    #: Each axis's variance less that of noise, which would flatten a regression on it.
    signal: Floats

    @classmethod
    def of(cls, rest: Floats, weights: Floats, least: int) -> _Axes:
        rest = rest - np.average(rest, axis=1, weights=weights, keepdims=True)
        spectrum, vectors = np.linalg.eigh((rest * weights) @ rest.T)
        spectrum = spectrum[spectrum > 1e-9 * spectrum[-1]][::-1]
        noise = float(np.median(spectrum[least:])) if len(spectrum) > least else 0
        size = max(min(least, len(spectrum)), int(np.sum(spectrum[:_MOST_AXES] > _CLEAR * noise)))
        return cls(vectors[:, ::-1][:, :size].T @ rest, weights, np.maximum(spectrum[:size] - noise, noise))

    def projection(self, effects: Floats, size: int | None) -> Floats:
        """The part of the effects that runs along the first axes, or along all."""
        return ((effects * self.weights) @ self.loadings[:size].T / self.signal[:size]) @ self.loadings[:size]
