"""Stages 1 to 5 of ``gls``: what a cohort teaches about its platform. Each takes the last one's result."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...._stats.outliers import UsualResiduals
from ...._utils.matrix import by_rows, evenly_spaced, row_medians
from ...._utils.modality import EXPRESSION
from ...._utils.types import Bools, Floats
from ...unknown.comparison import generic_profile
from ...unknown.profile import unknown_profile
from .constants import CONSTANTS
from .errors import ErrorModel, WithinCohort
from .signature import Signature, leading_axes
from .solver import Observed, Solution, regress, regress_all


@dataclass(frozen=True, eq=False)
class Pilot:
    """The samples from which the platform effect is estimated, and their weights so far."""

    samples: Observed
    weights: Floats
    #: The variance of a gene's log ratio between the platforms.
    platform_variance: float


@dataclass(frozen=True, eq=False)
class Platform:
    """What the last regression needs."""

    #: The errors of a sample alone, of an outlier, and of a member of the cohort.
    independent: ErrorModel
    between: ErrorModel
    within: WithinCohort
    residuals: UsualResiduals
    #: The fit of the mean sample, and the factors that take a sample's first weights to its scale.
    mean: Solution
    rescaling: Floats

    def regress(self, samples: Observed, first_weights: Floats, outliers: Bools) -> Solution:
        """Stage 6: regress each sample against its cohort. An outlier is fitted as if it had come alone."""
        found = regress(samples, self.within, first_weights * self.rescaling)
        if outliers.any():
            found[outliers] = regress(samples[outliers], self.between, first_weights[outliers])
        return found


def independent_errors(profiles: Floats) -> ErrorModel:
    """Equal, independent and heavy-tailed errors of logarithms.

    A flat component stands for an array's background, and for the traces of a gene that the reference missed.
    """
    components = np.vstack([profiles, np.ones(profiles.shape[1])], dtype=np.float32)
    return ErrorModel(
        components,
        CONSTANTS.pseudocount,
        CONSTANTS.platform_df,
        CONSTANTS.platform_variance,
        type_axes=components[:0],
        axis_types=np.zeros(0, np.intp),
        ratio_axes=components[:0],
        prior=0,
    )


def screen_samples(samples: Observed, model: ErrorModel) -> tuple[Floats, Floats]:
    """Stage 1: regress each sample alone, from equal proportions. Its weights, and its dispersion."""
    equal = np.append(np.ones(model.n_types), 0)[None] / model.n_types

    def level(values: Floats, read: Floats) -> Floats:
        return row_medians((values + model.pseudocount + read) / (model.mixture(equal) + read))

    return regress_all(samples, model, equal * by_rows(level, samples.values, samples.read))


def with_unknown(samples: Observed, unknown: Floats) -> Observed:
    """Stage 2: take in each sample's unknown proportion, which the model of unknown content finds from its weights."""
    odds = np.maximum(unknown - CONSTANTS.least_unknown, 0) / (1 - np.minimum(unknown, 1 - CONSTANTS.least_unknown))
    return replace(samples, odds=odds[:, None].astype(np.float32))


def log_ratios(samples: Observed, model: ErrorModel, weights: Floats) -> Floats:
    """Of samples to their mixtures, with a few reads added to both."""
    return by_rows(
        lambda y, read, w: model.log_ratios(y, model.mixture(w), read), samples.values, samples.read, weights
    )


def refit_pilot(signature: Signature, samples: Observed, weights: Floats, dispersion: Floats) -> Pilot:
    """Stage 3: refit some samples against each other. They lie evenly along the dispersions, whatever their order."""
    rows = np.argsort(dispersion)[evenly_spaced(len(samples), CONSTANTS.pilot_samples)]
    pilot = Pilot(samples[rows], weights[rows], float(np.median(dispersion[rows])))
    return replace(pilot, weights=regress_all(pilot.samples, _within_cohort(signature, pilot), pilot.weights)[0])


def fit_mean(signature: Signature, pilot: Pilot, attenuation: float) -> Solution:
    """Stage 4: regress the mean sample, with errors along the types' axes and along those of the pilot's residuals.

    The markers of one type also err together, the more so the further the platforms are apart. Under a log-normal prior
    that raises the weights to a power below 1.
    """
    samples, n_samples = pilot.samples, len(pilot.samples)
    residuals = log_ratios(samples, independent_errors(signature.profiles), pilot.weights)
    axes = leading_axes(residuals - residuals.mean(axis=0), CONSTANTS.cohort_axes) / np.float32(np.sqrt(n_samples))
    model = replace(_between_platforms(signature, pilot), ratio_axes=axes)
    values, read, odds = (part.mean(axis=0, keepdims=True) for part in (samples.values, samples.read, samples.odds))
    found = regress(Observed(values, read / n_samples, odds), model, pilot.weights.mean(axis=0, keepdims=True))
    types = found.weights[0, :-1]
    tempered = types ** (1 / (1 + CONSTANTS.tempering * attenuation**2))
    types[:] = tempered * types.sum() / (tempered.sum() + 1e-300)
    return found


def learn_platform(signature: Signature, pilot: Pilot, mean: Solution, residuals: UsualResiduals) -> Platform:
    """Stage 5: scale each type's weights to the mean sample's. What then remains of each gene is its factor ``a``."""
    offset = CONSTANTS.dirichlet_offset * mean.weights.sum()
    rescaling = (mean.weights + offset) / (pilot.weights.mean(axis=0) + offset)
    within = _within_cohort(signature, replace(pilot, weights=pilot.weights * rescaling))
    within = replace(within, type_axes=signature.axes, axis_types=signature.axis_types)
    between = _between_platforms(signature, pilot)
    return Platform(independent_errors(signature.profiles), between, within, residuals, mean, rescaling)


def _within_cohort(signature: Signature, pilot: Pilot) -> WithinCohort:
    """A gene's factor is the precision-weighted mean of its ratios, shrunk towards 1 where it has few reads."""
    # Ratios are not logged within a cohort, so one to a gene that a small reference missed would be huge.
    plain = replace(independent_errors(signature.profiles), pseudocount=CONSTANTS.pseudocount + signature.one_count)
    samples, mixtures, usual = pilot.samples, plain.mixture(pilot.weights), pilot.weights.mean(axis=0)
    ratios = (samples.values + np.float32(plain.pseudocount)) / mixtures
    precision = 1 / (1 + samples.read / mixtures / CONSTANTS.sample_variance)
    prior = CONSTANTS.sample_variance / CONSTANTS.platform_variance * (1 - precision.mean(axis=0))
    factors = ((precision * ratios).sum(axis=0) + prior) / (precision.sum(axis=0) + prior)
    levels = plain.mixture(usual) * factors
    return WithinCohort(
        **vars(replace(plain, df=CONSTANTS.sample_df, dispersion=1.0)),
        factors=factors,
        gene_variance=CONSTANTS.sample_variance * np.median(levels) / levels,
        usual=usual,
        platform_variance=pilot.platform_variance,
        unknown_level=_unknown_level(plain, pilot, mixtures),
    )


def _unknown_level(plain: ErrorModel, pilot: Pilot, mixtures: Floats) -> Floats:
    """How much of each marker the unknown content may hold: a generic cell's level, plus what the pilot shows."""
    generic = generic_profile(plain.components[:-1], EXPRESSION) + np.float32(plain.pseudocount)
    if not pilot.samples.odds.any():
        return 2 * generic
    amounts = pilot.samples.odds * pilot.weights[:, :-1].sum(axis=1, keepdims=True)
    found = unknown_profile(
        pilot.samples.values + plain.pseudocount, mixtures, amounts, generic, pilot.platform_variance
    )
    return (generic + found).astype(np.float32)


def _between_platforms(signature: Signature, pilot: Pilot) -> ErrorModel:
    """The independent errors and the types' own variation, with a prior that divides what similar types cannot."""
    kept = min(1, CONSTANTS.small_platform_variance / pilot.platform_variance) ** 2
    return replace(
        independent_errors(signature.profiles - (1 - kept) * signature.imputed),
        type_axes=signature.axes,
        axis_types=signature.axis_types,
        prior=CONSTANTS.dirichlet_count * min(1, CONSTANTS.few_types / len(signature.profiles)) ** 2,
    )
