"""The proportion ``u`` of each sample that none of the known types accounts for.

Unknown content dilutes the known types' markers against the genes that all cells express:

    t[i] = t0 * (1 - u[i] + leak * u[i]) * exp(error[i]),    u[i] ~ Normal(mean, spread), censored at 0 and 1

``t0`` is one number for the cohort. The errors are Student's. With the probability ``complete`` every ``u`` is 0.
The stages are: measure ``t`` (``levels``); gather the prior of ``t0`` (``evidence``); sum over ``t0``, the noise, the
mean and the spread (``posterior``). The estimate minimises the expected Huber loss.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._stats.outliers import residual_outliers
from ..._utils.matrix import Samples, closure, evenly_spaced
from ..._utils.parallel import thread_map
from ..._utils.types import Floats, Ints
from .comparison import Comparison
from .constants import CONSTANTS
from .evidence import Evidence, expression_evidence, methylation_evidence
from .levels import MarkerLevels, UnanimousLevels, common_genes
from .posterior import Posterior

__all__ = ["Comparison", "Unknown", "UnknownModel", "estimate_unknown"]


@dataclass(frozen=True, eq=False)
class UnknownModel:
    """What a cohort teaches. Given this, a sample's ``u`` depends on no other sample."""

    levels: MarkerLevels | UnanimousLevels
    posterior: Posterior
    evidence: Evidence
    #: What turns proportions into weights of the levels' profiles.
    totals: Floats

    @classmethod
    def learn(cls, comparison: Comparison, proportions: Floats) -> UnknownModel:
        """``proportions`` are of the RNA or DNA, among the known types."""
        rows = pilot_rows(proportions, CONSTANTS.pilot_samples)
        values, weights = comparison.read(rows), closure(proportions[rows] * comparison.totals).astype(np.float32)
        if comparison.assay.is_bounded:
            marks = UnanimousLevels.learn(comparison, values)
            order = np.argsort(comparison.genes)
            levels = marks.measure(values[:, order[np.searchsorted(comparison.genes[order], marks.columns)]], weights)
            evidence = methylation_evidence(comparison, values, weights, mean := float(levels.mean()))
            return cls(replace(marks, mean=mean), Posterior.of(levels / mean, evidence), evidence, comparison.totals)
        common = common_genes(comparison)
        markers = MarkerLevels.learn(comparison, values, weights, common)
        residuals, logs, sizes = markers.residuals(values[:, markers.columns], weights)
        if (outliers := residual_outliers(residuals[:, len(markers.background) :])).any():
            values, weights = values[~outliers], weights[~outliers]
            markers = MarkerLevels.learn(comparison, values, weights, common)
            residuals, logs, sizes = markers.residuals(values[:, markers.columns], weights)
        evidence = expression_evidence(comparison, values / sizes, weights, np.exp(logs), common)
        return cls(markers, Posterior.of(np.exp(logs), evidence), evidence, comparison.totals)

    @cached_property
    def mean(self) -> float:
        """The unknown proportion of the cohort's mean sample."""
        return float(self.posterior.estimate(np.ones(1))[0])

    def of_samples(self, samples: Samples, proportions: Floats) -> Unknown:
        """The unknown content of the samples whose columns this was learned from."""

        def measure(rows: slice) -> Floats:
            return self._measure(samples.read(rows, self.levels.columns), proportions[rows])

        return self._of_levels(np.concatenate(list(thread_map(measure, samples.blocks()))))

    def of_values(self, values: Floats, proportions: Floats) -> Unknown:
        """The same of samples x ``levels.columns``."""
        return self._of_levels(self._measure(values, proportions))

    def _measure(self, values: Floats, proportions: Floats) -> Floats:
        return self.levels.measure(values.astype(np.float32), closure(proportions * self.totals).astype(np.float32))

    def _of_levels(self, levels: Floats) -> Unknown:
        return Unknown(self.posterior.estimate(levels), levels, self)


@dataclass(frozen=True, eq=False)
class Unknown:
    """Each sample's unknown proportion of the signal, and its markers' level ``t``."""

    proportion: Floats
    levels: Floats
    model: UnknownModel
    #: The part of each sample's known signal that is from the types whose markers were measured.
    measured: Floats | float = 1

    def given(self, measured: Floats) -> Unknown:
        """The same, where further known types take some of what the measured ones leave."""
        return replace(self, proportion=_beyond(self.proportion, measured), measured=measured)

    def interval(self, coverage: float) -> Floats:
        """The lower and the upper end of each sample's central credible interval, which holds the estimate."""
        ends = self.model.posterior.quantiles(self.levels, np.array([1 - coverage, 1 + coverage]) / 2)
        lower, upper = _beyond(ends, self.measured)
        return np.array([np.minimum(lower, self.proportion), np.maximum(upper, self.proportion)])


def _beyond(unknown: Floats, measured: Floats | float) -> Floats:
    return np.maximum(1 - (1 - unknown) / np.maximum(measured, 1e-9), 0)


def estimate_unknown(comparison: Comparison, proportions: Floats) -> Unknown:
    """Learn from these samples, and apply that to them."""
    return UnknownModel.learn(comparison, proportions).of_samples(comparison.samples, proportions)


def pilot_rows(proportions: Floats, most: int) -> Ints:
    """Samples spread evenly along the most variable type's proportion, so that their order does not matter."""
    order = np.argsort(proportions[:, proportions.var(axis=0).argmax()], kind="stable")
    return order[evenly_spaced(len(order), most)]
