"""Each type's expression in each sample, given the types' proportions and typical profiles.

A type's log expression is its profile's, plus a response to a few factors that vary between samples (such as disease),
plus a remainder. A gene's responses are partly common to all types and partly each type's own; the second part can be
learned because the types' proportions differ between samples.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._utils.matrix import row_blocks
from .._utils.parallel import serial_blas, thread_map
from .._utils.types import Bools, Floats, Ints

_MAX_FACTORS = 6
_MAX_COEFFICIENTS = 120  # of one gene; they cost their cube
_FACTOR_GENES = 2000
_FACTOR_STEPS = 8
_COMMON_TYPE = 0.05  # only a type with this mean proportion can have a factor of its own
_CLEARLY_BETTER = 0.03  # and only if it leaves this much less: errors of the proportions can decide a near tie
# A gene's fit ends once no coefficient moves by more than this.
_STEPS, _TOLERANCE = 4, 0.1
# Prior standard deviations on the natural log scale.
_COMMON_SD = 2.0  # of a change in all types alike, such as the platform's
_PROFILE_SD = 0.5  # of one type's departure from its profile
_LEAST_SD = 0.1  # of anything
# No type is taken to lack a gene altogether, or it could never switch it on.
_PROFILE_PSEUDOCOUNT = 0.3


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Some samples: values on the profiles' scale (NaN if missing), and each type's proportion of the signal."""

    values: Floats
    shares: Floats
    #: The value of one read in each sample, as a column; zero where the values are not counts.
    read_value: Floats
    #: Added before taking logarithms.
    floor: float

    def log_ratio(self, mixture: Floats, genes: Ints | slice) -> Floats:
        offset = self.floor + self.read_value
        return np.log((self.values[:, genes] + offset) / (mixture + offset))

    def counting_variance(self, mixture: Floats) -> Floats:
        return self.read_value / (mixture + self.floor + self.read_value)


@dataclass(frozen=True, eq=False)
class Factor:
    """An axis along which samples deviate from their mixtures: ``centre + score * part * loading``.

    It acts in all types or in one ``cell_type``, where ``part`` is its part in each gene. Without that
    distinction the scores of a response in one type would follow the type's proportion, and hide where it comes from.
    """

    cell_type: int | None
    centre: Floats
    loading: Floats

    @classmethod
    def learn(cls, residual: Floats, part: Floats, cell_type: int | None, scores: Floats) -> Factor:
        """Alternating least squares from these scores, with every sum as a matrix product."""
        products, squares, mean_residual, n = part * residual, part * part, residual.mean(axis=0), len(residual)
        for step in range(_FACTOR_STEPS):
            mean_term = scores @ part / n
            spread = scores**2 @ squares - n * mean_term**2 + 1e-3 * np.mean(scores**2)
            loading = (scores @ products - n * mean_term * mean_residual) / spread
            # Scores and centre trade off slowly, so start where a score of zero is the profile itself.
            centre = (mean_residual - mean_term * loading) * (step > 1)
            scores = (products @ loading - part @ (centre * loading)) / (
                squares @ loading**2 + 1e-3 * loading @ loading
            )
        return cls(cell_type, centre, loading)

    def remove(self, residual: Floats, part: Floats) -> tuple[Floats, Floats]:
        """Each sample's score, and the residual without this factor."""
        pattern, centred = part * self.loading, residual - self.centre
        # The ridge keeps the score small in a sample that hardly has the type.
        scores = (centred * pattern).sum(axis=1) / ((pattern**2).sum(axis=1) + 1e-3 * self.loading @ self.loading)
        return scores, centred - scores[:, None] * pattern


def _attempt(
    residual: Floats, part: Callable[[int | None], Floats], scores: Floats, cell_type: int | None
) -> tuple[Factor, float]:
    """A factor in this type, and the squares that it leaves."""
    factor = Factor.learn(residual, own := part(cell_type), cell_type, scores)
    left = factor.remove(residual, own)[1]
    return factor, float(np.vdot(left, left))


@dataclass(frozen=True, eq=False)
class Factors:
    """The leading factors, found one after another on the most highly expressed genes."""

    genes: Ints
    profiles: Floats
    factors: tuple[Factor, ...] = ()
    #: The mean and standard deviation of each factor's scores.
    standard: tuple[Floats, Floats] = (np.zeros(0), np.zeros(0))

    @classmethod
    def learn(cls, mixtures: Mixtures, profiles: Floats) -> Factors:
        level = np.nan_to_num(mixtures.values).mean(axis=0) * np.isfinite(profiles).all(axis=0)
        genes = np.flatnonzero((level > 0) & (level >= np.sort(level)[-_FACTOR_GENES:][0]))
        self = cls(genes, profiles[:, genes])
        residual, part = self._residuals(mixtures)
        factors, all_scores = [], []
        for _ in range(min(_MAX_FACTORS, len(residual) // 4, _MAX_COEFFICIENTS // len(profiles))):
            centred = residual - residual.mean(axis=0)
            variance, axes = np.linalg.eigh(centred @ centred.T)
            if variance[-1] < 2 * np.median(variance) + 1e-9:  # only noise is left
                break
            candidates = [None, *np.flatnonzero(mixtures.shares.mean(axis=0) > _COMMON_TYPE).tolist()]
            tried, left = map(
                list, zip(*thread_map(partial(_attempt, residual, part, axes[:, -1]), candidates), strict=True)
            )
            left[0] *= 1 - _CLEARLY_BETTER
            factor = tried[np.argmin(left)]
            scores, residual = factor.remove(residual, part(factor.cell_type))
            factors.append(factor)
            all_scores.append(scores)
        table = np.reshape(all_scores, (len(factors), len(residual)))
        return replace(self, factors=tuple(factors), standard=(table.mean(axis=1), table.std(axis=1)))

    def design(self, mixtures: Mixtures) -> Floats:
        """Samples x terms: a constant, then each factor with unit variance."""
        residual, part = self._residuals(mixtures)
        design = np.ones((len(residual), 1 + len(self.factors)))
        for term, factor in enumerate(self.factors, start=1):
            design[:, term], residual = factor.remove(residual, part(factor.cell_type))
        design[:, 1:] = (design[:, 1:] - self.standard[0]) / self.standard[1]
        return design

    def _residuals(self, mixtures: Mixtures) -> tuple[Floats, Callable[[int | None], Floats]]:
        """The log residuals, and a function that gives a type's part in each of them (all types': 1)."""
        mixture = mixtures.shares @ self.profiles

        def part(cell_type: int | None) -> Floats:
            if cell_type is None:
                return np.ones_like(mixture)
            return np.outer(mixtures.shares[:, cell_type], self.profiles[cell_type]) / (mixture + mixtures.floor)

        return np.nan_to_num(mixtures.log_ratio(mixture, self.genes)), part


@dataclass(frozen=True, eq=False)
class ExpressionModel:
    """For some genes: each type's log expression as a linear function of the factors."""

    genes: Ints
    factors: Factors
    #: Terms x types x genes, as float32.
    coefficients: Floats
    #: Each gene's variance between samples beyond the factors and counting.
    variance: Floats

    @classmethod
    @serial_blas()
    def learn(cls, mixtures: Mixtures, profiles: Floats, genes: Ints) -> ExpressionModel:
        """``profiles`` is types x all genes, NaN where unknown."""
        factors = Factors.learn(mixtures, profiles)
        design = factors.design(mixtures)
        blocks = row_blocks(len(genes), max(len(design), len(profiles) * design.shape[1]) * len(profiles) * 4)
        fit = partial(_fit_genes, mixtures, profiles, factors, design)
        fits = thread_map(fit, [genes[block] for block in blocks], "Fitting genes")
        coefficients, variance = zip(*fits, strict=True)
        return cls(genes, factors, np.ascontiguousarray(np.concatenate(coefficients).T), np.concatenate(variance))

    def predict(self, mixtures: Mixtures) -> Floats:
        """Samples x types x genes."""
        levels = np.exp(np.tensordot(self.factors.design(mixtures).astype(np.float32), self.coefficients, axes=1))
        parts = levels * mixtures.shares[:, :, None].astype(np.float32)
        mixture = parts.sum(axis=1)
        parts /= mixture[:, None]
        # What is left, less its counting noise, is taken as half common and half each type's own.
        left = np.nan_to_num(mixtures.log_ratio(mixture, self.genes))
        left *= self.variance / (self.variance + mixtures.counting_variance(mixture))
        left /= 1 + np.einsum("nkg,nkg->ng", parts, parts)
        parts += 1
        parts *= left.astype(np.float32)[:, None]
        levels *= np.exp(parts, out=parts)
        return levels


def _prior_precision(common: Floats, is_unknown: Bools, factors: Factors, n_types: int) -> Floats:
    """Genes x terms x types x types, given each gene's coefficients if all types respond alike."""
    # A gene that responds strongly on the whole may well respond differently in each type.
    own_sd = np.repeat(_LEAST_SD + 0.25 * np.abs(common)[:, :, None], n_types, axis=2)
    own_sd[:, 0] = np.where(is_unknown, _COMMON_SD, _PROFILE_SD)[:, None]
    common_sd = np.full(common.shape[1], _COMMON_SD)
    for term, factor in enumerate(factors.factors, start=1):
        if factor.cell_type is not None:
            own_sd[:, term] = common_sd[term] = _LEAST_SD
            own_sd[:, term, factor.cell_type] = _COMMON_SD
    own = own_sd**-2  # the inverse of a diagonal plus a constant, by Sherman and Morrison
    shared = own[..., None] * (own / (common_sd**-2 + own.sum(axis=2))[..., None])[:, :, None]
    return own[..., None] * np.eye(n_types) - shared


def _fit_genes(
    mixtures: Mixtures, profiles: Floats, factors: Factors, design: Floats, genes: Ints
) -> tuple[Floats, Floats]:
    """Gauss-Newton on the log scale, from the fit in which all types respond alike."""
    (n_samples, n_terms), n_types = design.shape, len(profiles)
    prior = np.nan_to_num(profiles[:, genes])
    is_unknown = prior.max(axis=0) == 0
    level = np.nan_to_num(mixtures.values[:, genes]).mean(axis=0)
    prior[:, is_unknown] = level[is_unknown]
    # What the profiles leave unexplained may come from any type.
    excess = np.maximum(level - mixtures.shares.mean(axis=0) @ prior, 0)
    prior += _PROFILE_PSEUDOCOUNT * (excess + 0.1 * level + mixtures.floor)

    mixture = mixtures.shares @ prior
    residual = mixtures.log_ratio(mixture, genes)
    seen, residual = ~np.isnan(residual), np.nan_to_num(residual)
    common = np.linalg.lstsq(design, residual)[0]
    counting = mixtures.counting_variance(mixture * np.exp(design @ common))
    scatter = ((residual - design @ common) ** 2).sum(axis=0) / max(1, n_samples - n_terms)
    variance = np.maximum(scatter - counting.mean(axis=0), _LEAST_SD**2)
    weight = np.sqrt(seen / (variance + counting)).T

    precision = _prior_precision(common.T, is_unknown, factors, n_types)
    offset = mixtures.floor + mixtures.read_value.T
    logs = np.log(np.nan_to_num(mixtures.values[:, genes]).T + offset)
    weight, offset, logs, design, prior, shares = (
        np.ascontiguousarray(values, np.float32)
        for values in (weight, offset, logs, design, prior.T, mixtures.shares.T)
    )
    change, active = np.repeat(common.T[:, :, None], n_types, axis=2), np.arange(len(genes))
    for _ in range(_STEPS):
        parts = np.exp(change[active].mT.astype(np.float32) @ design.T) * prior[active, :, None] * shares
        mixture = parts.sum(axis=1) + offset
        parts *= (weight[active] / mixture)[:, None]
        jacobian = (parts[:, None] * design.T[:, None].copy()).reshape(len(active), -1, n_samples)
        curvature = (jacobian @ jacobian.mT).astype(np.float64)
        np.einsum("gtktl->gtkl", curvature.reshape(-1, n_terms, n_types, n_terms, n_types))[:] += precision[active]
        descent = jacobian @ (weight[active] * (logs[active] - np.log(mixture)))[:, :, None]
        step = np.linalg.solve(
            curvature, descent - (precision[active] @ change[active, ..., None]).reshape(descent.shape)
        )
        largest = np.abs(step).max(axis=1, keepdims=True)
        change[active] += (step / np.maximum(1, largest)).reshape(-1, n_terms, n_types)
        if not len(active := active[largest.ravel() > _TOLERANCE]):
            break
    change[:, 0] += np.log(prior)
    return change.mT.astype(np.float32), variance
