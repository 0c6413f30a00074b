"""``gls`` for expression: its stages in order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from ...._stats.outliers import UsualResiduals
from ...._utils.matrix import closure
from ...._utils.messages import listing, warn
from ...._utils.parallel import thread_map
from ...._utils.types import Bools, Floats, Ints
from ....reference.depth import cell_sizes
from ...bounds import around
from ...unknown import Unknown, UnknownModel, estimate_unknown
from ..base import BasedFit, BasedProblem
from ..common import sample_names
from .adjust import CompositionPrior, type_scales
from .cohort import (
    Platform,
    fit_mean,
    independent_errors,
    learn_platform,
    log_ratios,
    refit_pilot,
    screen_samples,
    with_unknown,
)
from .constants import CONSTANTS
from .intervals import Errors, fit_variance
from .markers import choose_signature
from .solver import Observed, blocks


@dataclass(frozen=True, eq=False)
class Fits:
    """The last regression of every sample."""

    #: Samples x types, without the background; and the variance of their closure by the fit's curvature alone.
    weights: Floats
    fit_variance: Floats
    outliers: Bools
    unknown: Unknown
    #: The RNA per cell, unless it is the reference's own.
    sizes: Floats | None
    #: With an interval: the variance of each proportion in the result's unit, and their covariance summed over samples.
    variance: Floats | None
    covariance: Floats | None


@dataclass(frozen=True, eq=False)
class ExpressionModel:
    """All that a cohort teaches. Given this, a sample's result depends on no other sample."""

    #: The markers, as positions among the shared genes, and their mean in the cohort.
    genes: Ints
    usual: Floats
    #: What turns weights into proportions of the signal.
    to_signal: Floats
    platform: Platform
    unknown: UnknownModel
    scales: Floats
    prior: CompositionPrior | None

    @classmethod
    def learn(cls, problem: BasedProblem) -> tuple[ExpressionModel, BasedFit]:
        """The model, and the fit of the samples that taught it."""
        signature = choose_signature(problem)
        samples, to_signal = observe(problem, problem.signal.take(signature.genes)), 1 / signature.shared_part
        independent = independent_errors(signature.profiles)
        weights, dispersion = screen_samples(samples, independent)
        residuals = UsualResiduals.of(ratios := log_ratios(samples, independent, weights))
        members = ~residuals.outliers(ratios)
        unknown = estimate_unknown(problem.comparison, problem.among_stable(weights[:, :-1] * to_signal))
        samples, attenuation = with_unknown(samples, unknown.proportion), unknown.model.evidence.attenuation
        pilot = refit_pilot(signature, samples[members], weights[members], dispersion[members])
        platform = learn_platform(signature, pilot, fit_mean(signature, pilot, attenuation), residuals)

        usual = pilot.samples.values.mean(axis=0)
        self = cls(signature.genes, usual, to_signal, platform, unknown.model, np.ones(len(to_signal)), None)
        fits = self._regress(problem, samples, weights, ~members, unknown)
        beyond = problem.beyond_all_types(unknown, fits.weights * to_signal).proportion
        scales = type_scales(fits.weights[members], beyond[members], pilot.platform_variance)
        prior = CompositionPrior.learn(closure(fits.weights[members] * scales), fits.fit_variance[members], attenuation)
        self = replace(self, scales=scales, prior=prior)
        return self, self._finish(problem, fits)

    def apply(self, problem: BasedProblem, markers: Floats, level_genes: Floats) -> BasedFit:
        """Fit later samples, given on ``genes`` and on the genes of the model of unknown content."""
        samples, platform = observe(problem, markers), self.platform
        weights = screen_samples(samples, platform.independent)[0]
        outliers = platform.residuals.outliers(log_ratios(samples, platform.independent, weights))
        unknown = self.unknown.of_values(level_genes, problem.among_stable(weights[:, :-1] * self.to_signal))
        samples = with_unknown(samples, unknown.proportion)
        return self._finish(problem, self._regress(problem, samples, weights, outliers, unknown))

    def _regress(
        self, problem: BasedProblem, samples: Observed, weights: Floats, outliers: Bools, unknown: Unknown
    ) -> Fits:
        sizes, size_variance = self._sizes(problem)
        is_table, factors = problem.reference.cells is None, self.to_signal / problem.cell_size(sizes)
        errors = Errors.of(self.platform.mean, factors, size_variance, is_table=is_table)

        def fit_block(rows: slice) -> tuple[Floats, ...]:
            found = self.platform.regress(samples[rows], weights[rows], outliers[rows])
            covariance = np.zeros((1, 0, 0)) if problem.interval is None else errors.covariance(found)
            variance = np.einsum("nii->ni", covariance).copy()
            return found.weights[:, :-1], fit_variance(found), found.moved, variance, covariance.sum(axis=0)

        parts, covariance = [], np.zeros(1)
        for *by_sample, summed in thread_map(fit_block, blocks(samples, self.platform.within), "Deconvolving"):
            parts.append(by_sample)
            covariance = covariance + summed
        found, own_variance, moved, variance = map(np.concatenate, zip(*parts, strict=True))
        if (unconverged := moved > CONSTANTS.unconverged).any():
            warn(
                f"The fit had not converged in {listing(sample_names(problem)[unconverged])}, so their proportions may "
                "be a few points off. Check those samples, or merge types that are very alike."
            )
        if problem.interval is None:
            return Fits(found, own_variance, outliers, unknown, sizes, None, None)
        return Fits(found, own_variance, outliers, unknown, sizes, variance, covariance)

    def _finish(self, problem: BasedProblem, fits: Fits) -> BasedFit:
        # A sample that is all background has no composition, and is reported as unexplained.
        proportions, members = closure(fits.weights * self.scales), ~fits.outliers
        if self.prior is not None:
            proportions[members] = self.prior.shrunk(proportions[members], fits.fit_variance[members])
        proportions, sizes, bounds = closure(proportions * self.to_signal), fits.sizes, None
        details: dict[str, Any] = {"n_markers": len(self.genes)}
        if problem.interval is not None and fits.variance is not None:
            margin = ndtri((1 + problem.interval) / 2) * np.sqrt(np.maximum(fits.variance, 0))
            bounds = around(in_unit := closure(proportions / problem.cell_size(sizes)), margin)
            details["comparison_error"] = self._comparison_error(in_unit, proportions, fits.fit_variance)
        return BasedFit(
            proportions,
            sizes,
            bounds,
            details=details,
            covariance=fits.covariance,
            unknown=fits.unknown,
            outliers=fits.outliers,
        )

    def _comparison_error(self, in_unit: Floats, signal: Floats, fit_variance: Floats) -> Floats:
        """Each type's typical standard error against the other samples, without what all samples have in common."""
        variance = CONSTANTS.inflation * fit_variance
        variance = variance if self.prior is None else self.prior.noise(signal, variance)
        mean, before = in_unit.mean(axis=0), signal.mean(axis=0)
        noise = np.sqrt(np.median(variance, axis=0)) * (mean * (1 - mean) + 1e-3) / (before * (1 - before) + 1e-3)
        return np.asarray(np.hypot(noise, CONSTANTS.difference_error * in_unit.std(axis=0)))

    def _sizes(self, problem: BasedProblem) -> tuple[Floats | None, Floats | float]:
        """The RNA per cell, unless it is the reference's own, and the variance of its logarithm between donors.

        Counts per cell are exact on the cells' own platform. On another they move towards the lineage's usual size.
        """
        reference = problem.reference
        if reference.cells is None or problem.result_unit == "rna":
            return None, 0
        sizes, variance = cell_sizes(reference)
        if problem.lineages is not None and (known := problem.lineages.usual_sizes > 0).any():
            differences = np.log(problem.lineages.usual_sizes[known] / sizes[known])
            distance = (self.unknown.evidence.attenuation / CONSTANTS.same_platform) ** 2
            sizes[known] *= np.exp(distance / (1 + distance) * (differences - np.median(differences)))
        return None if reference.cell_size_given else sizes, variance + reference.size_variance


def observe(problem: BasedProblem, markers: Floats) -> Observed:
    """The samples on their markers, before any unknown content is known."""
    read = problem.signal.survey.read[:, None].astype(np.float32)
    return Observed(markers, read, np.zeros_like(read))
