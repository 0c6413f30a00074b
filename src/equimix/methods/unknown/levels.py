"""Stage 1: each sample's level ``t`` of the known types' markers, which unknown content dilutes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..._stats.ridge import random_effects
from ..._stats.robust import robust_sd
from ..._utils.matrix import evenly_spaced, row_medians
from ..._utils.reads import molecule_size
from ..._utils.types import Floats, Ints
from .comparison import Comparison, log
from .constants import CONSTANTS

_MOST_PROBES = 1500


@dataclass(frozen=True, eq=False)
class MarkerLevels:
    """Expression: ``log t`` is the median log ratio to the mixture in a sample's markers, less that in common genes.

    Both medians are taken after each gene's own effect in the cohort is removed, as in Tukey's median polish.
    """

    #: The bulk's columns, the markers' first; and types x those genes.
    columns: Ints
    profiles: Floats
    #: A generic cell's level of each marker, plus the markers' pseudocount; and how many of them mark one sample.
    background: Floats
    n_markers: int
    #: Each gene's usual log ratio, and each type's effect on ``log t``.
    gene_effects: Floats
    type_effects: Floats

    @classmethod
    def learn(cls, comparison: Comparison, values: Floats, weights: Floats, common: Ints | None) -> MarkerLevels:
        """From a few samples on all their genes. Without ``common`` genes, the bulk's highly expressed ones serve."""
        profiles, background = comparison.profiles, comparison.generic + np.float32(CONSTANTS.marker_pseudocount)
        n_markers = int(
            np.median([n_specific(row, CONSTANTS.n_markers) for row in weights[::8] @ profiles / background])
        )
        scores = np.vstack([profiles, weights.mean(axis=0) @ profiles]) / background
        markers = np.unique(best(scores, n_markers))
        columns: Ints
        if common is None:
            ranked = np.argsort(-np.log(values / values.mean(axis=1, keepdims=True) + 0.1).mean(axis=0), kind="stable")
            columns = ranked[evenly_spaced(1 + len(ranked) // 4, CONSTANTS.n_common)]
            expected = np.tile(np.mean(values[:, columns] / values.mean(axis=1, keepdims=True), 0), (len(profiles), 1))
        else:
            columns, expected = comparison.genes[common], profiles[:, common]
        columns, profiles = np.append(comparison.genes[markers], columns), np.hstack([profiles[:, markers], expected])
        self = cls(
            columns, profiles, background[markers], n_markers, np.zeros_like(profiles[0]), np.zeros(len(profiles))
        )
        values = values[:, columns]
        self = self._polished(values, weights)._polished(values, weights)
        residuals, levels, _ = self.residuals(values, weights)
        is_used = ~np.isnan(residuals[:, : len(markers)]).all(axis=0)
        # Where little of a sample is known, its composition is an effect of its level and not a cause.
        precision = np.minimum(np.exp(levels - np.median(levels)), 1) ** 2
        prior = (CONSTANTS.type_effect_sd * robust_sd(self.gene_effects[: len(markers)][is_used])) ** 2
        type_effects = random_effects(weights.astype(np.float64), levels, prior + 1e-12, precision)
        type_effects += np.log(np.mean(np.exp(levels - weights @ type_effects)))
        return replace(self, type_effects=type_effects)

    def _polished(self, values: Floats, weights: Floats) -> MarkerLevels:
        effects = np.nan_to_num(row_medians(self.residuals(values, weights)[0].T)[:, 0])
        return replace(self, gene_effects=self.gene_effects + effects)

    def residuals(self, values: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Each gene's log ratio beyond its sample's level (NaN if it is not used), ``log t``, and the library size."""
        mixture, split = weights @ self.profiles, len(self.background)
        common = values[:, split:]
        size = common.mean(axis=1, keepdims=True) / mixture[:, split:].mean(axis=1, keepdims=True) + 1e-30
        read = np.minimum(molecule_size(values), size * 1e3) / size
        for _ in range(2):  # the pseudocount needs the scale, and a mean is not robust
            ratios = log(common / size + read) - log(mixture[:, split:] + read) - self.gene_effects[split:]
            size = size * np.exp(shift := row_medians(ratios))
        scores = mixture[:, :split] / self.background
        is_own = scores >= np.partition(scores, -self.n_markers, axis=1)[:, -self.n_markers, None]
        marked = log(values[:, :split] / size + read) - log(mixture[:, :split] + read) - self.gene_effects[:split]
        marked[~is_own] = np.nan
        levels = row_medians(marked)
        return np.hstack([marked - levels, ratios - shift]), levels[:, 0] - weights @ self.type_effects, size

    def measure(self, values: Floats, weights: Floats) -> Floats:
        """``t`` of samples x ``columns``. The cohort's mean is 1."""
        return np.exp(self.residuals(values, weights)[1])


@dataclass(frozen=True, eq=False)
class UnanimousLevels:
    """Methylation: what is left of a mark that all known types have, at the probes where unknown cells lack it.

    Beta values have a fixed scale, so they fall there by the unknown proportion. On the arcsine scale counting noise is
    symmetric, and lowers some probes as far as it raises others: only the fall beyond that counts.
    """

    columns: Ints
    #: 1 where the mark is the absence of methylation, else 0; and types x probes: the fraction of DNA with the mark.
    flipped: Floats
    profiles: Floats
    mean: float = 1

    @classmethod
    def learn(cls, comparison: Comparison, values: Floats) -> UnanimousLevels:
        """From a few samples on the shared probes."""
        marks, n_probes = comparison.assay.channels(comparison.profiles), len(comparison.genes)
        lowest = np.where(np.tile(np.isnan(values).all(axis=0), 2), -1, marks.min(axis=0))
        count = max(int(np.sum(lowest > 1 - CONSTANTS.unanimous)), 1 + int(np.sum(lowest >= 0)) // 10)
        chosen = np.argsort(-lowest, kind="stable")[evenly_spaced(count, _MOST_PROBES)]
        return cls(comparison.genes[chosen % n_probes], (chosen >= n_probes).astype(np.float32), marks[:, chosen])

    def measure(self, values: Floats, weights: Floats) -> Floats:
        """``t`` of samples x ``columns``, over ``mean``."""
        mixture = np.arcsin(np.sqrt(np.clip(weights @ self.profiles, CONSTANTS.marker_pseudocount, 1)))
        errors = np.sort(np.arcsin(np.sqrt(np.clip(np.abs(self.flipped - values), 0, 1))) - mixture, axis=1)
        last = np.count_nonzero(errors == errors, axis=1, keepdims=True) - 1
        quantiles = CONSTANTS.differing, 1 - CONSTANTS.differing
        low, high = (np.take_along_axis(errors, (quantile * last).astype(int), axis=1) for quantile in quantiles)
        usual, noise = row_medians(mixture), high
        for _ in range(3):  # some of the rise is the unknown content's own
            level = (np.sin(np.maximum(usual + low + noise, 0)) / np.sin(usual)) ** 2
            noise = np.maximum(high + usual - np.arccos(np.cos(usual) * np.sqrt(np.minimum(level, 1))), 0)
        return np.maximum(np.nan_to_num(level[:, 0], nan=1), 1e-3) / self.mean


def best(scores: Floats, count: int) -> Ints:
    """The positions of the highest scores, along the last axis."""
    return np.argpartition(-scores, count - 1, axis=-1)[..., :count]


def n_specific(scores: Floats, most: int) -> int:
    """How many markers to take: those that are specific, but no fewer than a fifth of ``most``."""
    return min(max(int(np.sum(scores > CONSTANTS.least_score)), most // 5), most, 1 + len(scores) // 8)


def common_genes(comparison: Comparison) -> Ints | None:
    """The highly expressed genes that are most nearly equal in all types. A signature has none."""
    if comparison.is_signature:
        return None
    profiles = comparison.profiles
    return best(evenness(profiles) * is_expressed(profiles), min(CONSTANTS.n_common, 1 + profiles.shape[1] // 5))


def evenness(profiles: Floats) -> Floats:
    """Each gene's lowest level over its highest."""
    return np.asarray(profiles.min(axis=0) / (profiles.max(axis=0) + CONSTANTS.marker_pseudocount))


def is_expressed(profiles: Floats) -> np.ndarray:
    """The upper half of the genes."""
    return np.asarray((level := profiles.mean(axis=0)) >= np.median(level))
