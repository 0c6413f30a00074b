"""Remove batch effects from the gene cloud without being told the batches.

A batch shifts every gene by a sum of many small causes, so the genes' loadings on it are normal. A cell type has
markers, and its loadings are skewed or heavy-tailed. Variance cannot tell the two apart, but shape can.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from .cloud import Genes, Subspace

#: Bounds on squared skewness plus a quarter of the squared excess kurtosis (Jarque and Bera). A spare direction is
#: removed if it is roughly normal; one that may be a cell type is doubted only if it is closely so.
ROUGHLY_NORMAL = 0.15
CLOSELY_NORMAL = 0.02
#: With fewer genes, chance alone moves that statistic by as much.
LEAST_GENES = 500


def without_batches(genes: Genes, wide: Subspace, n_types: int, most_shape: float) -> tuple[Genes, int]:
    """The genes less the normal directions of a subspace that is wider than the types need, and how many those are."""
    # Noise is normal too, so only the quieter genes show a direction's own shape. Markers are noisier than their
    # brightness suggests and must stay in; wild genes must not.
    quiet = (wide.trend <= np.quantile(wide.trend, 0.6)) & (wide.variances < 10 * wide.trend)
    if quiet.sum() < LEAST_GENES:
        return genes, 0
    varying = wide.axes - wide.axes.mean(axis=0)
    basis = np.linalg.svd(varying, full_matrices=False)[0][:, :-1]
    loadings = wide.positions @ (varying.T @ basis)
    sample = loadings[quiet] - loadings[quiet].mean(axis=0)
    # Invariant coordinates: directions ordered by how far the covariance exceeds that of the cloud's core.
    core = covariance = sample.T @ sample / len(sample)
    for _ in range(8):
        weights = 1 / ((sample @ np.linalg.inv(core) * sample).sum(axis=1) + 0.3)
        core = (sample.T * weights) @ sample / weights.sum()
    directions = eigh(covariance, core)[1]
    scores = sample @ directions
    scores /= scores.std(axis=0)
    shape = np.mean(scores**3, axis=0) ** 2 + (np.mean(scores**4, axis=0) - 3) ** 2 / 4
    spare = np.argsort(shape)[: wide.size - n_types]
    batches = spare[shape[spare] < most_shape]
    if len(batches) == 0:
        return genes, 0
    effects = basis @ np.linalg.inv(directions)[batches].T @ (loadings @ directions[:, batches]).T
    # The effect multiplies, so subtracting it would leave its product with the proportions.
    ratios = np.divide(genes.ratios, np.maximum(1 + effects, 0.2, out=effects), out=effects)
    means = ratios.mean(axis=0)
    ratios /= means
    return replace(genes, ratios=ratios, means=genes.means * means), len(batches)
