"""Correct all samples' proportions from a few whose composition was measured.

The true proportions are ``p + offsets(p) @ a + sharpening(p) * g + noise``: each type has an offset on the
square-root scale, and all are raised to one power. ``a`` and ``g`` have normal priors, and the noise's size is
integrated out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ..._utils.matrix import closure, row_blocks
from ..._utils.types import Bools, Floats, Ints
from ..bounds import around, margin_of, to_correlation
from .estimate import Estimate

# The prior's standard deviations of an offset and of the sharpening.
_OFFSET_SD, _SHARPENING_SD = 0.12, 0.4
# Added to a proportion, so that a type estimated at zero can move and can err.
_PSEUDOCOUNT = 0.01
# The noise's standard deviation, over sqrt(p (1 - p)): these are equally likely.
_NOISE = 0.01 * 2 ** np.arange(0, 5.5, 0.5)


@dataclass(frozen=True, eq=False)
class Measured:
    """One entry for each measured value: its sample, which types it counts (values x types), and their proportion."""

    samples: Ints
    members: Floats
    proportions: Floats


@dataclass(frozen=True, eq=False)
class Calibration:
    """The posterior of the terms, the variance of the noise, and the types that were measured only in a sum."""

    mean: Floats
    covariance: Floats
    noise: float
    is_unmeasured: Bools

    @classmethod
    def learn(cls, proportions: Floats, measured: Measured) -> Calibration:
        is_unmeasured = ~measured.members[measured.members.sum(axis=1) == 1].any(axis=0)
        return cls(*_posterior(proportions, measured), is_unmeasured)


def calibrate(found: Estimate, calibration: Calibration, coverage: float | None) -> Estimate:
    """The estimate in the unit of the measurements, with bounds that are theirs for the types that were measured."""
    before, mean, covariance, noise = found.proportions, calibration.mean, calibration.covariance, calibration.noise
    after, variance, summed = np.empty_like(before), np.empty_like(before), np.zeros((before.shape[1],) * 2)
    for rows in row_blocks(len(before), before.shape[1] ** 2):
        effects = _effects(before[rows])
        after[rows] = proportions = closure(np.maximum(before[rows] + effects @ mean, 0))
        errors = (
            effects @ covariance @ effects.transpose(0, 2, 1) - noise * proportions[:, :, None] * proportions[:, None]
        )
        np.einsum("nii->ni", errors)[:] += noise * (proportions + 2 * _PSEUDOCOUNT)
        variance[rows] = np.einsum("nii->ni", errors)
        summed += errors.sum(axis=0)
    sizes = found.cell_size * (before.mean(axis=0) + _PSEUDOCOUNT) / (after.mean(axis=0) + _PSEUDOCOUNT)
    if coverage is None or found.bounds is None:
        return replace(found, proportions=after, cell_size=sizes)
    margin = ndtri((1 + coverage) / 2) * np.sqrt(variance)
    # Measuring a sum of types says nothing of how it divides.
    margin = np.maximum(margin, calibration.is_unmeasured * margin_of(before, found.bounds))
    return replace(
        found, proportions=after, cell_size=sizes, bounds=around(after, margin), correlation=to_correlation(summed)
    )


def _effects(proportions: Floats) -> Floats:
    """Samples x types x terms: what one standard deviation of each term does to the proportions."""
    roots, logs = np.sqrt(proportions + _PSEUDOCOUNT), np.log(proportions + _PSEUDOCOUNT)
    offsets = roots[:, :, None] * (np.eye(proportions.shape[1]) - closure(roots)[:, None])
    sharpening = proportions * (logs - np.vecdot(proportions, logs)[:, None])
    return np.dstack([_OFFSET_SD * offsets, _SHARPENING_SD * sharpening])


def _posterior(proportions: Floats, measured: Measured) -> tuple[Floats, Floats, float]:
    """The terms' mean and covariance, and the variance of the noise."""
    estimated = np.vecdot(proportions[measured.samples], measured.members)
    middle = (estimated + measured.proportions) / 2
    weights = 1 / np.sqrt(middle * (1 - middle) + 2 * _PSEUDOCOUNT)
    blocks = row_blocks(len(estimated), proportions.shape[1] ** 2)
    design = np.vstack(
        [(measured.members[rows, None] @ _effects(proportions[measured.samples[rows]]))[:, 0] for rows in blocks]
    )
    design, errors = design * weights[:, None], (measured.proportions - estimated) * weights

    strengths, axes = np.linalg.eigh(design.T @ design)
    along, variances = axes.T @ design.T @ errors, _NOISE[:, None] ** 2
    means = along / (strengths + variances)
    squares = (errors @ errors - means @ along) / _NOISE**2
    evidence = -(squares + np.log1p(strengths / variances).sum(axis=1)) / 2 - len(errors) * np.log(_NOISE)
    posterior = closure(np.exp(evidence - evidence.max()))
    covariance = axes * (posterior @ (variances / (strengths + variances))) @ axes.T
    return axes @ (posterior @ means), covariance, float(posterior @ _NOISE**2)
