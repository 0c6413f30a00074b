"""Each sample's own expression of its unknown content, such as a patient's malignant cells.

For each gene, with ``m`` the known types' mixture over its mean in the cohort,

    y[i] = (1 - u[i]) * m[i] * k * exp(e[i]) + u[i] * k * exp(r + f[i])

``e`` and ``f`` are normal: the patient's known and unknown cells differ from the cohort's. ``k`` has its prior from the
reference, and ``r`` from how specific the gene is there. Both are summed over a grid, and so is the split of ``y[i]``.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._utils.matrix import closure, row_blocks
from ..._utils.modality import EXPRESSION
from ..._utils.parallel import thread_map
from ..._utils.types import Floats, Ints
from .comparison import generic_profile
from .constants import CONSTANTS

#: The grids of ``r``, and of the log odds that a read is from the unknown cells.
_RATIOS, _SPLITS = np.arange(-6, 6.1, 0.75, dtype=np.float32), np.arange(-7, 6.1, 1, dtype=np.float32)
#: In counts per million.
_PSEUDOCOUNT = np.float32(0.3)


@dataclass(frozen=True, eq=False)
class UnknownExpression:
    """The posterior means and variances of each gene's ``log k`` and ``log k + r``."""

    #: Types x genes, with the cohort's mean mixture at 1.
    profiles: Floats
    known: Floats
    known_variance: Floats
    unknown: Floats
    unknown_variance: Floats

    @classmethod
    def learn(cls, values: Floats, proportions: Floats, unknown: Floats, profiles: Floats) -> UnknownExpression:
        """From counts per million, proportions of the known RNA, and profiles that are NaN where they are unknown."""
        unknown, is_shared = _inside(unknown), np.asarray(np.isfinite(profiles).all(axis=0))
        usual, mean = closure(1 - unknown[:, 0]) @ proportions, values.mean(axis=0) + _PSEUDOCOUNT
        profiles = np.nan_to_num(profiles)
        expected = (1 - unknown.mean()) * usual @ profiles + unknown.mean() * generic_profile(profiles, EXPRESSION)
        high = is_shared & (expected >= np.median(expected[is_shared])) & (expected > 0)
        profiles = (profiles * np.median(mean[high] / expected[high]) + _PSEUDOCOUNT).astype(np.float32)
        mixture = usual.astype(np.float32) @ profiles
        specificity, profiles = np.log(generic_profile(profiles, EXPRESSION) / mixture), profiles / mixture

        def fit(genes: slice) -> Floats:
            known = (1 - unknown) * (proportions.astype(np.float32) @ profiles[:, genes])
            logs = np.log(values[:, genes] + _PSEUDOCOUNT, dtype=np.float32)
            scales, evidence = np.stack([_given_ratio(logs, known, unknown * np.exp(r)) for r in _RATIOS], axis=1)
            ratios = _RATIOS[:, None] - CONSTANTS.specificity_slope * specificity[genes]
            evidence -= (ratios / CONSTANTS.ratio_sd) ** 2 / 2
            evidence -= is_shared[genes] * (scales - np.log(mixture[genes])) ** 2 / CONSTANTS.profile_variance / 2
            posterior = closure(np.exp(evidence - evidence.max(axis=0)), axis=0)
            return np.vstack([_moments(posterior, scales), _moments(posterior, scales + _RATIOS[:, None])])

        blocks = row_blocks(values.shape[1], len(values), 2**16)
        return cls(profiles, *np.hstack(list(thread_map(fit, blocks, "Fitting genes"))).astype(np.float32))

    @property
    def profile(self) -> Floats:
        """The cohort's, in counts per million."""
        return 1e6 * closure(np.maximum(np.exp(self.unknown) - _PSEUDOCOUNT, 0))

    def predict(self, values: Floats, proportions: Floats, unknown: Floats, genes: Ints) -> Floats:
        """Samples x these genes, in counts per million of the unknown content."""
        unknown, logs = _inside(unknown), np.log(values + _PSEUDOCOUNT, dtype=np.float32)
        whole = logs - np.log(unknown)
        as_known = logs - np.log((1 - unknown) * (proportions.astype(np.float32) @ self.profiles)) - self.known
        own, others = CONSTANTS.patient_variance + self.unknown_variance, CONSTANTS.known_variance + self.known_variance
        parts = -np.logaddexp(0, -_SPLITS)[:, None, None]
        scores = (whole - self.unknown + parts) ** 2 / own + (as_known + parts - _SPLITS[:, None, None]) ** 2 / others
        posterior = np.exp((scores.min(axis=0) - scores) / 2)
        found = np.exp(whole + np.tensordot(parts.ravel(), posterior, 1) / posterior.sum(axis=0))
        return 1e6 * closure(np.maximum(found - _PSEUDOCOUNT, 0))[:, genes]


def _inside(unknown: Floats) -> Floats:
    return np.clip(unknown, 0.01, 0.99).astype(np.float32)[:, None]


def _given_ratio(logs: Floats, known: Floats, unknown: Floats) -> Floats:
    """Each gene's best ``log k``, and its log likelihood once that and the scale of its variance are integrated out."""
    total = known + unknown
    part, prior_df = unknown / total, CONSTANTS.df
    variance = (
        CONSTANTS.known_variance * (1 - part) ** 2 + CONSTANTS.patient_variance * part**2 + CONSTANTS.noise_variance
    )
    residuals, weights = logs - np.log(total), 1 / variance
    scale = (weights * residuals).sum(axis=0) / weights.sum(axis=0)
    squares = (weights * (residuals - scale) ** 2).sum(axis=0)
    deviance = np.log(variance).sum(axis=0) + np.log(weights.sum(axis=0))
    return np.stack([scale, -(deviance + (len(logs) - 1 + prior_df) * np.log(squares + prior_df)) / 2])


def _moments(posterior: Floats, values: Floats) -> Floats:
    mean = (posterior * values).sum(axis=0)
    return np.stack([mean, (posterior * (values - mean) ** 2).sum(axis=0)])
