"""The informative genes, each over its mean, and the weighted principal components that mixing spans."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ...._stats.moderation import moderate
from ...._utils.matrix import row_blocks
from ...._utils.messages import InputError
from ...._utils.modality import Assay
from ...._utils.types import Bools, Floats, Ints
from ..base import FreeProblem
from .constants import PREPARATION, SIMPLEX


@dataclass(frozen=True, eq=False)
class Genes:
    """The informative genes. A methylation probe counts twice: its methylated and its unmethylated fraction."""

    #: Samples x genes, each gene divided by its mean.
    ratios: Floats
    means: Floats
    #: Their columns in the data, without the second copy of the probes.
    columns: Ints
    assay: Assay
    _first_axes: dict[int, tuple[Floats, Floats]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def first_weights(self) -> tuple[Floats, Floats]:
        return _first_weights(self.ratios)

    def first_axes(self, size: int) -> tuple[Floats, Floats]:
        """The leading components under the first weights, which every search for a subspace starts from."""
        if size not in self._first_axes:
            weights, variances = self.first_weights
            self._first_axes[size] = _leading(self.ratios, weights, 1 / variances, size, None)
        return self._first_axes[size]

    @property
    def n_independent(self) -> int:
        return len(self.columns)

    def ratios_of(self, profiles: Floats) -> Floats:
        """Profiles over all columns of the data, put on the scale of ``ratios``; genes x types."""
        return self.assay.channels(profiles[self.columns], axis=0) / self.means[:, None]


@dataclass(frozen=True, eq=False)
class Subspace:
    """``ratios`` is about ``axes @ positions.T``."""

    #: Samples x dimensions, orthonormal once multiplied by ``sample_weights``.
    axes: Floats
    positions: Floats
    #: Each gene's noise variance, and the mean-variance trend at its level.
    variances: Floats
    trend: Floats
    #: One over each sample's relative noise.
    sample_weights: Floats
    #: Falling variances of the leading components, more of them than dimensions where the samples allow.
    spectrum: Floats
    #: The mean variance of the components left out.
    noise: float

    @property
    def size(self) -> int:
        return self.axes.shape[1]


def informative_genes(problem: FreeProblem) -> Genes:
    """Drop the genes that are too lowly expressed, or the probes that vary too little, to carry information."""
    allowed = np.ones(problem.x.shape[1], dtype=bool) if problem.sex_linked is None else ~problem.sex_linked
    genes = (_probes if problem.assay.is_bounded else _expressed)(problem.x, allowed, problem.assay)
    if genes.n_independent == 0:
        raise InputError("No gene is measured in half of the samples. Remove the samples that are nearly empty.")
    return genes


def _expressed(x: Floats, allowed: Bools, assay: Assay) -> Genes:
    totals = x.sum(axis=1)
    means = (1 / totals) @ x / len(x)
    usable = allowed & (2 * np.count_nonzero(x, axis=0) >= len(x))
    # A small panel has been chosen already, and has no genes to spare.
    if usable.sum() > PREPARATION.panel_size:
        usable &= means >= np.quantile(means[usable], PREPARATION.low_fraction) * (1 - 1e-9)
    columns = np.flatnonzero(usable)
    ratios = x.take(columns, axis=1)
    ratios /= totals[:, None]
    ratios /= means[columns]
    return Genes(ratios, means[columns], columns, assay)


def _probes(x: Floats, allowed: Bools, assay: Assay) -> Genes:
    spread = np.empty(x.shape[1])
    for block in row_blocks(x.shape[1], len(x)):
        seen = ~np.isnan(x[:, block])
        counts = np.maximum(seen.sum(axis=0), 1)
        values = np.where(seen, x[:, block], 0)
        means = values.sum(axis=0) / counts
        usable = allowed[block] & (2 * counts >= len(x)) & (np.abs(means - 0.5) < 0.5 - PREPARATION.least_beta)
        spread[block] = np.where(usable, (values**2).sum(axis=0) / counts - means**2, -1)
    least = np.sort(spread)[-min(PREPARATION.most_probes, len(spread))]
    columns = np.flatnonzero((spread >= least) & (spread > -1))
    betas = _imputed(x.take(columns, axis=1))
    ratios = np.hstack([betas, 1 - betas])
    means = ratios.mean(axis=0)
    ratios /= means
    return Genes(ratios, means, columns, assay)


def _imputed(betas: Floats) -> Floats:
    """Predict each missing value from the probe's values in other samples, by ridge regression on leading axes."""
    missing = np.isnan(betas)
    if not missing.any():
        return betas
    means = np.nanmean(betas, axis=0)
    centred, size = np.where(missing, 0, betas - means), min(PREPARATION.imputation_rank, max(1, len(betas) // 2))
    axes = None
    for _ in range(PREPARATION.imputation_iterations):
        spectrum, axes = _leading(centred, np.ones(len(betas)), np.ones(len(means)), size + 1, axes)
        # Weak axes are shrunk away, so that noise is not copied into the missing values.
        shrinkage = 1 - spectrum[-1] / np.maximum(spectrum, np.finfo(float).tiny)
        centred[missing] = ((axes * shrinkage) @ (axes.T @ centred))[missing]
        shift = centred.mean(axis=0)
        centred -= shift
        means += shift
    return np.where(missing, np.clip(centred + means, 0, 1), betas)


def find_subspace(genes: Genes, size: int, n_components: int = 0) -> Subspace:
    """Principal components, weighted in turn by the noise that they leave in each gene and in each sample.

    Without the samples' weights, a shallow library gets a component of its own before a weak cell type does.
    """
    ratios = genes.ratios
    n_samples, n_genes = ratios.shape
    freedom = n_samples - size
    # Edges are lowered a hair, so that rounding cannot move a gene that lies on one.
    n_bins = min(PREPARATION.trend_bins, n_genes // PREPARATION.genes_per_bin + 1)
    edges = np.quantile(genes.means, np.linspace(0, 1, n_bins, endpoint=False)) * (1 - 1e-9)
    codes = np.searchsorted(edges, genes.means)
    bins = [np.flatnonzero(codes == code) for code in np.flatnonzero(np.bincount(codes))]
    (weights, variances), (spectrum, block) = genes.first_weights, genes.first_axes(max(size + 1, n_components))
    for round_ in range(PREPARATION.n_reweightings + 1):
        if round_:
            spectrum, block = _leading(ratios, weights, 1 / variances, len(spectrum), block)
        axes = block[:, :size]
        positions = ratios.T @ (axes * weights[:, None])
        left_in_samples = weights**2 * np.einsum("ng,ng,g->n", ratios, ratios, 1 / variances)
        left_in_samples = np.maximum(left_in_samples - axes**2 @ spectrum[:size], 0) / n_genes
        if freedom == 0:
            variances = trend = np.full(n_genes, PREPARATION.assumed_variance)
            break
        left = np.einsum("ng,ng,n->g", ratios, ratios, weights**2) - (positions**2).sum(axis=1)
        own = np.maximum(left / freedom, PREPARATION.least_variance)
        trend = np.empty(n_genes)
        for members in bins:
            trend[members] = np.partition(own[members], len(members) // 2)[len(members) // 2]
        trend /= (1 - 2 / (9 * freedom)) ** 3  # the median of a chi-squared
        variances = moderate(own, freedom, trend, PREPARATION.prior_freedom)
        if round_ < PREPARATION.n_reweightings:
            damping, leverage = PREPARATION.weight_damping, (axes**2).sum(axis=1)
            typical = left_in_samples.sum() / freedom + PREPARATION.start_variance
            weights = weights * np.sqrt((1 + damping - leverage) / (damping + left_in_samples / typical))
            weights /= np.sqrt(np.mean(weights**2))
    noise = max(left_in_samples.sum() / max(freedom, 1), PREPARATION.least_noise)
    return Subspace(axes / weights[:, None], positions, variances, trend, weights, spectrum / n_genes, noise)


def _first_weights(ratios: Floats) -> tuple[Floats, Floats]:
    """Sample weights and gene variances to start from.

    A failed sample must start low: once it has a component of its own, it leaves no residual to give it away.
    """
    n_samples = len(ratios)
    precisions = 1 / (np.einsum("ng,ng->g", ratios, ratios) / n_samples - 1 + PREPARATION.start_variance)
    deviations = np.einsum("ng,ng,g->n", ratios, ratios, precisions) - 2 * ratios @ precisions + precisions.sum()
    deviations = np.maximum(deviations, 0) + PREPARATION.start_variance
    squares = np.minimum(1, PREPARATION.start_distance * np.median(deviations) / deviations) ** 2
    squares /= squares.mean()
    variances = np.einsum("ng,ng,n->g", ratios, ratios, squares) / n_samples - (squares @ ratios / n_samples) ** 2
    return np.sqrt(squares), variances + PREPARATION.start_variance


def _leading(
    values: Floats, row_weights: Floats, column_precisions: Floats, size: int, start: Floats | None
) -> tuple[Floats, Floats]:
    """The largest eigenvalues of the rows' weighted cross-product, and their vectors."""
    if len(values) <= max(PREPARATION.most_samples_exact, 2 * size):
        gram = (values * column_precisions) @ values.T * np.outer(row_weights, row_weights)
        spectrum, vectors = np.linalg.eigh(gram)
        return np.maximum(spectrum[::-1][:size], 0), vectors[:, ::-1][:, :size]

    def multiply(block: Floats) -> Floats:
        return (((block.T * row_weights) @ values * column_precisions) @ values.T * row_weights).T

    # At 1,000 samples the whole fit took 1.5 times as long with SciPy's lobpcg, 1.9 with eigsh and 2.3 with
    # scikit-learn's randomized_svd, which needs a weighted copy and takes no start.
    # The start is made of the columns themselves, so that it does not depend on the order of rows or columns.
    phases = np.outer(np.log(column_precisions) + values.max(axis=0), 1 + np.arange(2 * size))
    block = values @ np.cos(10 * phases)
    if start is not None:
        block[:, :size] = start
    for _ in range(4 if start is None else 2):
        basis = np.linalg.qr(block)[0]
        block = multiply(basis)
    spectrum, rotation = np.linalg.eigh(basis.T @ block)
    return np.maximum(spectrum[::-1][:size], 0), basis @ rotation[:, ::-1][:, :size]


def locate(genes: Genes, subspace: Subspace, chosen: Ints) -> tuple[Floats, Floats]:
    """The chosen genes' positions, scaled to a mean ratio of 1, and each one's covariance.

    Expression noise grows with the value, so the samples in which a marker is low place it best.
    """
    axes, positions = subspace.axes, subspace.positions[chosen]
    n_samples, size = axes.shape
    variances = subspace.variances[chosen]
    covariances = np.broadcast_to(np.eye(size), (len(chosen), size, size))
    if genes.assay.has_library_size and n_samples > size:
        ratios, trend = genes.ratios[:, chosen].T, subspace.trend[chosen]
        products = (axes[:, :, None] * axes[:, None, :]).reshape(n_samples, -1)
        # What a gene has beyond the noise of the quietest genes is taken as counting noise.
        counting = (1 - subspace.trend.min() / trend)[:, None]
        for _ in range(2):
            fitted = np.maximum(positions @ axes.T, 0)
            weights = subspace.sample_weights**2 / (
                counting * fitted + (1 - counting) * fitted**2 + SIMPLEX.baseline_variance
            )
            covariances = np.linalg.inv((weights @ products).reshape(-1, size, size))
            positions = np.einsum("gij,gj->gi", covariances, (weights * ratios) @ axes)
        left = (weights * (ratios - positions @ axes.T) ** 2).sum(axis=1)
        variances = moderate(left / (n_samples - size), n_samples - size, trend, PREPARATION.prior_freedom)
    level = np.maximum(positions @ axes.mean(axis=0), SIMPLEX.least_level)
    return positions / level[:, None], covariances * (variances / level**2)[:, None, None]
