"""Each type's expression in each sample, given the types' shares and typical profiles.

A type's log expression is its profile's, plus a response to a few factors that vary between samples (such as disease),
plus a remainder. A gene's responses are partly common to all types and partly each type's own; the second part can be
learned because the types' shares differ between samples.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._matrix import row_blocks
from .._parallel import thread_map
from .._types import Floats, Ints

_MAX_FACTORS = 3
_FACTOR_GENES = 2000
_STEPS = 4
# Prior standard deviations on the natural log scale.
_COMMON_SD = 2.0  # of a change in all types alike, such as the platform's
_PROFILE_SD = 0.5  # of one type's departure from its profile
_LEAST_SD = 0.1  # of anything
# No type is taken to lack a gene altogether, or it could never switch it on.
_PROFILE_FLOOR = 0.02


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Some samples: values on the profiles' scale (NaN if missing), and each type's share of the signal."""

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
class Factors:
    """The leading axes along which samples stray from their mixtures."""

    genes: Ints
    profiles: Floats
    centre: Floats
    loadings: Floats

    @classmethod
    def learn(cls, mixtures: Mixtures, profiles: Floats) -> Factors:
        level = np.nan_to_num(mixtures.values).mean(axis=0) * np.isfinite(profiles).all(axis=0)
        genes = np.flatnonzero((level > 0) & (level >= np.sort(level)[-_FACTOR_GENES:][0]))
        residual = np.nan_to_num(mixtures.log_ratio(mixtures.shares @ profiles[:, genes], genes))
        centre = residual.mean(axis=0)
        _, strength, axes = np.linalg.svd(residual - centre, full_matrices=False)
        n_factors = min(_MAX_FACTORS, len(residual) // 4, int((strength > 1.5 * np.median(strength) + 1e-6).sum()))
        loadings = axes[:n_factors].T * np.sqrt(len(residual)) / strength[:n_factors]
        return cls(genes, profiles[:, genes], centre, loadings)

    def design(self, mixtures: Mixtures) -> Floats:
        """Samples x terms: a constant, then each factor with unit variance."""
        residual = np.nan_to_num(mixtures.log_ratio(mixtures.shares @ self.profiles, self.genes))
        return np.column_stack([np.ones(len(residual)), (residual - self.centre) @ self.loadings])


@dataclass(frozen=True, eq=False)
class ExpressionModel:
    """For some genes: each type's log expression as a linear function of the factors."""

    genes: Ints
    factors: Factors
    #: Genes x types x terms.
    coefficients: Floats
    #: Each gene's variance between samples beyond the factors and counting.
    variance: Floats

    @classmethod
    def learn(cls, mixtures: Mixtures, profiles: Floats, genes: Ints) -> ExpressionModel:
        """``profiles`` is types x all genes, NaN where unknown."""
        factors = Factors.learn(mixtures, profiles)
        design = factors.design(mixtures)
        blocks = row_blocks(len(genes), max(len(design), len(profiles) * design.shape[1]) * len(profiles) * 4)
        fits = thread_map(lambda block: _fit_genes(mixtures, profiles, design, genes[block]), blocks, "Fitting genes")
        coefficients, variance = zip(*fits, strict=True)
        return cls(genes, factors, np.concatenate(coefficients), np.concatenate(variance))

    def predict(self, mixtures: Mixtures) -> Floats:
        """Samples x types x genes."""
        levels = np.exp(np.tensordot(self.factors.design(mixtures), self.coefficients.T, axes=1))
        parts = levels * mixtures.shares[:, :, None]
        mixture = parts.sum(axis=1)
        parts /= mixture[:, None]
        # What is left, less its counting noise, is taken as half common and half each type's own.
        left = np.nan_to_num(mixtures.log_ratio(mixture, self.genes))
        left *= self.variance / (self.variance + mixtures.counting_variance(mixture))
        return levels * np.exp((1 + parts) * (left / (1 + (parts**2).sum(axis=1)))[:, None])


def _fit_genes(mixtures: Mixtures, profiles: Floats, design: Floats, genes: Ints) -> tuple[Floats, Floats]:
    """Gauss-Newton on the log scale, from the fit in which all types respond alike."""
    (n_samples, n_terms), n_types = design.shape, len(profiles)
    prior = np.nan_to_num(profiles[:, genes])
    is_unknown = ~prior.any(axis=0)
    prior[:, is_unknown] = np.nan_to_num(mixtures.values[:, genes[is_unknown]]).mean(axis=0)
    prior += _PROFILE_FLOOR * (prior.mean(axis=0) + mixtures.floor)

    mixture = mixtures.shares @ prior
    residual = mixtures.log_ratio(mixture, genes)
    seen, residual = ~np.isnan(residual), np.nan_to_num(residual)
    common = np.linalg.lstsq(design, residual)[0]
    counting = mixtures.counting_variance(mixture * np.exp(design @ common))
    scatter = ((residual - design @ common) ** 2).sum(axis=0) / max(1, n_samples - n_terms)
    variance = np.maximum(scatter - counting.mean(axis=0), _LEAST_SD**2)
    weight = np.sqrt(seen / (variance + counting)).T

    # A gene that responds strongly on the whole may well respond differently in each type.
    own_sd = _LEAST_SD + 0.5 * np.abs(common.T)
    own_sd[:, 0] = np.where(is_unknown, _COMMON_SD, _PROFILE_SD)
    pooling = (_COMMON_SD**2 / (own_sd**2 + n_types * _COMMON_SD**2))[:, :, None, None]
    by_term = (np.eye(n_types) - pooling) / own_sd[:, :, None, None] ** 2
    precision = np.einsum("gtkl,ts->gktls", by_term, np.eye(n_terms)).reshape(len(genes), n_types * n_terms, -1)

    change = np.repeat(common.T[:, None, :], n_types, axis=1)
    for _ in range(_STEPS):
        parts = np.exp(change @ design.T) * prior.T[:, :, None] * mixtures.shares.T
        mixture = parts.sum(axis=1).T
        parts *= (weight / (mixture + mixtures.floor + mixtures.read_value).T)[:, None]
        jacobian = (parts[:, :, None, :] * design.T).reshape(len(genes), -1, n_samples)
        misfit = weight * np.nan_to_num(mixtures.log_ratio(mixture, genes)).T
        pull = jacobian @ misfit[:, :, None] - precision @ change.reshape(len(genes), -1, 1)
        step = np.linalg.solve(jacobian @ jacobian.transpose(0, 2, 1) + precision, pull)
        change += (step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True))).reshape(change.shape)
    change[:, :, 0] += np.log(prior.T)
    return change, variance
