"""Remove batch effects from the genes without being told the batches.

A batch shifts every gene by a sum of many small causes, so the genes' loadings on it are normal. A cell type has
markers, and its loadings are skewed or heavy-tailed. Variance cannot tell the two apart, but shape can.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from .constants import SIMPLEX
from .subspace import Genes, Subspace


def without_batches(genes: Genes, wide: Subspace, n_types: int, most_jarque_bera: float) -> tuple[Genes, int]:
    """The genes less the normal directions of a subspace that is wider than the types need, and how many those are."""
    quiet = wide.trend <= np.quantile(wide.trend, SIMPLEX.quiet_fraction)
    quiet &= wide.variances < SIMPLEX.outlier_variance * wide.trend
    if quiet.sum() < SIMPLEX.least_genes:
        return genes, 0
    varying = wide.axes - wide.axes.mean(axis=0)
    basis = np.linalg.svd(varying, full_matrices=False)[0][:, :-1]
    loadings = wide.positions @ (varying.T @ basis)
    sample = loadings[quiet] - loadings[quiet].mean(axis=0)
    # Invariant coordinate selection: the generalised eigenvectors of the covariance and a robust scatter matrix.
    scatter = covariance = sample.T @ sample / len(sample)
    for _ in range(SIMPLEX.scatter_iterations):
        weights = 1 / ((sample @ np.linalg.inv(scatter) * sample).sum(axis=1) + SIMPLEX.scatter_offset)
        scatter = (sample.T * weights) @ sample / weights.sum()
    directions = eigh(covariance, scatter)[1]
    scores = sample @ directions
    scores /= scores.std(axis=0)
    jarque_bera = np.mean(scores**3, axis=0) ** 2 + (np.mean(scores**4, axis=0) - 3) ** 2 / 4
    spare = np.argsort(jarque_bera)[: wide.size - n_types]
    batches = spare[jarque_bera[spare] < most_jarque_bera]
    if len(batches) == 0:
        return genes, 0
    effects = basis @ np.linalg.inv(directions)[batches].T @ (loadings @ directions[:, batches]).T
    # The effect multiplies, so subtracting it would leave its product with the proportions.
    ratios = np.divide(genes.ratios, np.maximum(1 + effects, SIMPLEX.least_batch_factor, out=effects), out=effects)
    means = ratios.mean(axis=0)
    ratios /= means
    return replace(genes, ratios=ratios, means=genes.means * means), len(batches)
