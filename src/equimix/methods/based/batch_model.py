"""The mixed model that separates a batch's gene-wise effects from its composition.

The model is ComBat's, with the composition as a covariate that is itself measured with error. On the link's scale,

    link(y[i, g]) = link(x[i] @ profiles[:, g]) + a[g] + x[i] @ slopes[:, g] + effect[b, g] + e[i, g]

for sample ``i`` of batch ``b``. The composition ``x``, unknown content included, comes from a fit that ignores the
batches; for expression, each batch's unknown content is then refitted on all genes. The ``slopes`` are what the
reference gets wrong about each type, and are learned within batches. The effects have the variance ``t[b]^2``, which
is estimated by moments, and are replaced by their best linear unbiased predictions.

Effects that move a type's markers together have already gone into ``x``. So a batch's difference from the cohort is

    mean(x[b]) - mean(x) = sampling + real + bias

The first has the covariance of ``x`` within batches, times ``1 / n[b] - 1 / n``. The second has that of a Dirichlet
distribution, whose spread is integrated out. The third has ``t[b]^2`` times the covariance of a regression on the
markers. The posterior mean of the bias is added to the effects. Both parts vanish with ``t[b]``, so a batch without an
effect is left as it is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space
from scipy.special import softmax

from ..._utils.matrix import closure, column_means, indicator
from ..._utils.modality import Assay
from ..._utils.parallel import thread_map
from ..._utils.types import Bools, Floats, Ints
from ..unknown.comparison import generic_profile
from .base import BasedFit, BasedProblem


@dataclass(frozen=True)
class _Constants:
    #: Added to a proportion, or to a value in units of the mean gene. Genes with ten times as much are expressed.
    pseudocount: float = 0.01
    #: The ridge penalty on the slopes: a gene's variance between samples over the prior variance of its slopes.
    ridge: float = 0.002
    #: A batch's effects bias a composition as they would a regression on so many markers of each type.
    markers_per_type: int = 50
    #: The real difference of a proportion ``p`` has the standard deviation ``spread * sqrt(p * (1 - p))``. The spread
    #: is log-uniform from this value, which is as good as no difference, to 1.
    least_spread: float = 0.01


_CONSTANTS = _Constants()


def estimate_effects(problem: BasedProblem, codes: Ints, first: BasedFit) -> tuple[Floats, Floats]:
    """Batches x the shared genes, on the link's scale; and the cohort's mean of those genes."""
    batches = _Batches.of(problem, codes, first)
    within = _Within.of(problem, codes, batches)
    residuals, noise = _residuals(batches, within)
    if batches.assay.has_library_size:
        batches, residuals = _refit_unknown(batches, within, residuals)
    variances = np.maximum((residuals**2 - noise)[:, batches.expressed].mean(axis=1, keepdims=True), 0)
    bias = _bias(batches, within, variances[:, 0])
    effects = residuals * variances / (variances + noise + 1e-12) + bias @ within.slopes
    effects += batches.mixtures(batches.composition) - batches.mixtures(batches.composition - bias)
    effects, pooled = effects - batches.weights @ effects, batches.weights @ batches.means
    # Removal has no pseudocount, and is on the odds for beta values. Make up for what it would miss or overdo.
    link, corrected = batches.assay.link, batches.assay.without_effect(batches.means, effects, pooled)
    return (2 * effects - link(batches.means, batches.offsets) + link(corrected, batches.offsets), pooled)


@dataclass(frozen=True, eq=False)
class _Batches:
    """Each batch's mean sample. Values are in units of the mean gene, or beta values."""

    assay: Assay
    sizes: Ints
    #: Batches x genes. Where a batch has no value, the mean is that of the others.
    means: Floats
    is_measured: Bools
    #: A column: the pseudocount, plus one read in the batch.
    offsets: Floats
    #: Types x genes and batches x types. The unknown content is the last type, with the profile of a generic cell.
    profiles: Floats
    composition: Floats
    #: Samples x types: each composition less its batch's.
    deviations: Floats

    @classmethod
    def of(cls, problem: BasedProblem, codes: Ints, first: BasedFit) -> _Batches:
        assert first.unknown is not None
        sizes, shared = np.bincount(codes), problem.shared_profiles()
        sums, counts = np.zeros((2, len(sizes), shared.shape[1]))
        for rows in problem.bulk.blocks():
            values, members = _scaled(problem.shared_bulk(rows), problem.assay), indicator(codes[rows], len(sizes))
            sums += members @ np.nan_to_num(values)
            counts += members @ (values == values).astype(np.float64)
        if not problem.assay.allows_missing:  # tables of several platforms are joined with zeros
            counts *= sums > 0
        means = sums / np.where(counts > 0, counts, np.nan)
        means = np.where(counts > 0, means, np.nan_to_num(column_means(means, closure(sizes * 1.0))))
        offsets = _CONSTANTS.pseudocount + np.median(problem.signal.survey.read) / sizes[:, None]

        profiles = _scaled(shared, problem.assay)
        profiles = np.vstack([profiles, generic_profile(profiles, problem.assay)])
        unknown = problem.beyond_all_types(first.unknown, first.shares).proportion[:, None]
        samples = np.hstack([closure(first.shares * problem.assay.totals(shared)) * (1 - unknown), unknown])
        composition = indicator(codes, len(sizes)) @ samples / sizes[:, None]
        return cls(
            problem.assay, sizes, means, counts > 0, offsets, profiles, composition, samples - composition[codes]
        )

    @property
    def weights(self) -> Floats:
        return self.sizes / self.sizes.sum()

    @property
    def differences(self) -> Floats:
        """Of each batch's composition from the cohort's."""
        return self.composition - self.weights @ self.composition

    @property
    def sampling(self) -> Floats:
        """The variance of a batch's mean less the cohort's, for samples of variance 1."""
        return 1 / self.sizes - 1 / self.sizes.sum()

    @property
    def expressed(self) -> Bools:
        return self.assay.is_bounded | (self.weights @ self.means > 10 * _CONSTANTS.pseudocount)

    def mixtures(self, composition: Floats) -> Floats:
        """On the link's scale, one for each batch."""
        return self.assay.link(np.maximum(composition, 0) @ self.profiles, self.offsets)

    def centred(self, rows: Floats) -> Floats:
        """Rows on the link's scale, without what a library size explains."""
        return rows - self.assay.has_library_size * np.median(rows[:, self.expressed], axis=1, keepdims=True)

    def derivative(self, values: Floats) -> Floats:
        """Of the link, at each batch's values."""
        return np.ones_like(values) if self.assay.is_bounded else 1 / (values + self.offsets)


def _scaled(values: Floats, assay: Assay) -> Floats:
    return assay.normalize(values) * (values.shape[1] if assay.has_library_size else 1)


@dataclass(frozen=True, eq=False)
class _Within:
    """The ridge regression, within batches, of each gene's error on the composition."""

    #: Types x genes; and types x types, their posterior covariance in a gene of variance 1.
    slopes: Floats
    covariance: Floats
    #: Each gene's residual variance.
    variances: Floats

    @classmethod
    def of(cls, problem: BasedProblem, codes: Ints, batches: _Batches) -> _Within:
        at_means, at_mixtures = map(batches.derivative, (batches.means, batches.composition @ batches.profiles))

        def moments(rows: slice) -> Floats:
            own, deviations = codes[rows], batches.deviations[rows]
            errors = (_scaled(problem.shared_bulk(rows), problem.assay) - batches.means[own]) * at_means[own]
            errors = np.nan_to_num(errors - deviations @ batches.profiles * at_mixtures[own]) * batches.is_measured[own]
            return np.vstack([deviations.T @ errors, (errors**2).sum(axis=0)])

        sums = sum(thread_map(moments, problem.bulk.blocks()), np.zeros(1))
        gram = batches.deviations.T @ batches.deviations
        covariance = np.linalg.inv(gram + _CONSTANTS.ridge * np.eye(len(gram)))
        slopes = covariance @ sums[:-1]
        squares = np.maximum(sums[-1] - (slopes * sums[:-1]).sum(axis=0), 0)
        return cls(slopes, covariance, squares / max(len(codes) - len(batches.sizes), 1))


def _residuals(batches: _Batches, within: _Within) -> tuple[Floats, Floats]:
    """Batches x genes: what composition leaves of each mean, and the variance that has without any batch effect."""
    differences = batches.differences
    residuals = batches.assay.link(batches.means, batches.offsets) - batches.mixtures(batches.composition)
    residuals = np.where(batches.is_measured, residuals - differences @ within.slopes, np.nan)
    centred = batches.centred(np.nan_to_num(residuals - column_means(residuals, batches.weights)))
    extrapolation = np.vecdot(differences @ within.covariance, differences)
    return centred, np.outer(batches.sampling + extrapolation, within.variances)


def _design(batches: _Batches, within: _Within) -> Floats:
    """Types x genes: the derivative of the model by each proportion, at the cohort's mean."""
    mixtures = np.tile(batches.weights @ batches.composition @ batches.profiles, (len(batches.sizes), 1))
    return batches.profiles * (batches.weights @ batches.derivative(mixtures)) + within.slopes


def _refit_unknown(batches: _Batches, within: _Within, residuals: Floats) -> tuple[_Batches, Floats]:
    """One least-squares step in each batch's unknown content.

    The first fit compares markers with housekeeping genes, which a library type moves. Here all genes count.
    """
    direction = np.eye(len(batches.profiles))[-1] - batches.weights @ batches.composition
    response, expressed = batches.centred(direction[None] @ _design(batches, within))[0], batches.expressed
    steps = residuals @ (response * expressed) / (response**2 @ expressed + 1e-9)
    moved = replace(batches, composition=batches.composition + np.outer(steps, direction))
    return moved, residuals - np.outer(steps, response)


def _bias(batches: _Batches, within: _Within, variances: Floats) -> Floats:
    """Batches x types: the posterior mean of what effects of these variances have added to the composition."""
    contrasts = null_space(np.ones((1, len(batches.profiles))))  # compositions sum to 1
    mean = closure(batches.weights @ batches.composition + _CONSTANTS.pseudocount)
    dirichlet = contrasts.T @ (np.diag(mean) - np.outer(mean, mean)) @ contrasts
    deviations = batches.deviations @ contrasts
    usual = deviations.T @ deviations / max(len(deviations) - len(batches.sizes), 1)
    of_effects = _marker_covariance(batches, within, contrasts)
    spreads = np.geomspace(_CONSTANTS.least_spread, 1, 20)[:, None, None]

    def posterior_mean(difference: Floats, variance: float, sampling: float, weight: float) -> Floats:
        totals = sampling * usual + ((1 - weight) * spreads) ** 2 * dirichlet + variance * of_effects
        totals += 1e-12 * np.eye(len(usual))  # a single batch differs from nothing
        solved = np.linalg.solve(totals, difference)
        probabilities = softmax(-(solved @ difference + np.linalg.slogdet(totals)[1]) / 2)
        return np.asarray(variance * of_effects @ (probabilities @ solved))

    found = map(posterior_mean, batches.differences @ contrasts, variances, batches.sampling, batches.weights)
    return np.array(list(found)) @ contrasts.T


def _marker_covariance(batches: _Batches, within: _Within, contrasts: Floats) -> Floats:
    """That of a regression on the genes of highest leverage, if their errors have variance 1."""
    design = batches.centred(contrasts.T @ _design(batches, within))[:, batches.expressed]

    def inverse_gram(columns: Floats) -> Floats:
        return np.linalg.inv(columns @ columns.T + 1e-6 * np.eye(len(columns)))

    leverage = (inverse_gram(design) @ design * design).sum(axis=0)
    markers = np.argsort(leverage)[-_CONSTANTS.markers_per_type * len(design) :]
    return inverse_gram(design[:, markers])
