"""The share of each sample that no known type accounts for, given the shares among the known ones.

Unknown content ``u`` dilutes the known types' markers to ``t = t0 * (1 - u)``. The level ``t0`` is about 1, as far as
the platforms agree. Where ``u`` varies, foreign genes ``z`` rise as ``t`` falls, and ``t = t0 - b z`` gives ``t0``.
Genes of a lineage that the reference lacks show ``u`` to be at least about so large.
The estimate is the posterior mean of the cohort's ``u`` under all three, with a prior that is partly on zero.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..._utils.matrix import closure, column_means
from ..._utils.types import Bools, Floats, Ints
from ..signal import Signal
from .dilution import MAD_TO_SD, Dilution, measure
from .landmarks import landmark_odds

_GRID = np.linspace(0, 0.995, 200)
# The prior chance that nothing is missing. Otherwise every share is equally likely.
_COMPLETE = 0.6
# With nothing missing, as a constant plus a multiple of the mismatch: the sd of log t0, and that of t between samples.
_LEVEL_SD, _SAMPLE_SD = (0.05, 0.25), (0.008, 0.05)
_LEVEL_TAILS = 10
# With fewer samples a slope shows nothing.
_LEAST_SAMPLES = 5
# A sample this many standard deviations below its cohort is believed on its own.
_OUTLYING = 3
# The sd of the log odds that landmarks give, and odds that any sample may show.
_LANDMARK_SD, _TRACE = 0.5, 0.1


@dataclass(frozen=True, eq=False)
class Unknown:
    """Each sample's unknown share of the signal, and how well that is known."""

    share: Floats
    #: The samples that are unlike their cohort, in more than their composition.
    outliers: Bools
    #: The posterior of the cohort's mean share on a grid, and the error of a sample's share beside that.
    posterior: Floats
    noise: float
    #: The log error between the platforms of a gene that all types express.
    mismatch: float

    def bounds(self, coverage: float) -> tuple[Floats, Floats]:
        """Each sample's lower and upper bound."""
        tails = np.array([1 - coverage, 1 + coverage]) / 2
        mean, ends = (
            self.posterior @ _GRID,
            _GRID[np.searchsorted(self.posterior.cumsum(), tails).clip(max=len(_GRID) - 1)],
        )
        below, above = np.hypot((ends - mean) / (1 - mean), ndtri(tails[1]) * self.noise)
        return np.maximum(self.share - (1 - self.share) * below, 0), np.minimum(
            self.share + (1 - self.share) * above, 1
        )


def estimate_unknown(signal: Signal, profiles: Floats, weights: Floats, landmarks: Ints | None = None) -> Unknown:
    """From types x features ``profiles`` and each sample's ``weights`` of them, which sum to 1."""
    gauges = measure(signal, profiles, weights)
    members, mismatch = ~gauges.outliers, min(gauges.mismatch, 1)
    known = gauges.known / _effect_of_composition(gauges.known, weights, members)
    level = known[members].mean()
    departure = known / level - 1
    level_sd, noise = (constant + multiple * mismatch for constant, multiple in (_LEVEL_SD, _SAMPLE_SD))
    if signal.assay.is_bounded:  # beta values have one scale on every platform
        level_sd = _LEVEL_SD[0]

    error = (np.log(level) - np.log1p(-_GRID)) / level_sd
    log_likelihood = -(_LEVEL_TAILS + 1) / 2 * np.log1p(error**2 / _LEVEL_TAILS)
    tracked, odds = np.zeros(len(known)), 0.0
    if members.sum() >= _LEAST_SAMPLES:
        foreign = _foreign_content(gauges, departure, members) - 1
        squares = foreign @ foreign + 1e-12
        odds = max(float(-departure[members] @ foreign / squares), 0)
        tracked[members] = -odds * foreign
        # The samples' own variation may follow these genes for other reasons, so it does not average out.
        variance = ((departure - tracked)[members].var(ddof=2) + members.sum() * noise**2) / squares
        # One-sided: to find no foreign genes does not show that nothing is missing.
        log_likelihood -= np.maximum(odds - _GRID / (1 - _GRID), 0) ** 2 / variance / 2
    marked = np.zeros(len(known)) if landmarks is None else landmark_odds(signal, profiles, landmarks)
    shortfall = np.log((marked[members].mean() + _TRACE) / (_GRID / (1 - _GRID) + _TRACE))
    log_likelihood -= (np.maximum(shortfall, 0) / _LANDMARK_SD) ** 2 / 2
    prior = np.append(_COMPLETE, np.full(len(_GRID) - 1, (1 - _COMPLETE) / (len(_GRID) - 1)))
    posterior = closure(prior * np.exp(log_likelihood - log_likelihood.max()))
    mean = float(posterior @ _GRID)

    # Differences between samples count as far as they exceed the usual noise, and as so much content can explain them.
    rest = departure - tracked
    spread = max(float(rest[members].std()), 1e-9)
    trust = (1 - posterior[0]) * max(1 - (noise / spread) ** 2, 0) * min(mean / (1 - mean) / spread, 1)
    usual = np.hypot(MAD_TO_SD * np.median(np.abs(rest[members] - np.median(rest[members]))), noise)
    departure = (
        tracked * min(mean * (1 + odds) / (odds + 1e-9), 1) + np.where(rest < -_OUTLYING * usual, 1, trust) * rest
    )
    share = np.maximum(1 - (1 - mean) * (1 + departure), np.maximum(gauges.least, marked / (1 + marked)))
    return Unknown(np.clip(share, 0, 1), gauges.outliers, posterior, float(usual), mismatch)


def _effect_of_composition(known: Floats, weights: Floats, members: Bools) -> Floats:
    """Each type's markers have a level of their own. The ridge lets that show only where shares vary very widely."""
    centred = weights - weights[members].mean(axis=0)
    gram = centred[members].T @ centred[members] + np.eye(weights.shape[1])
    return np.exp(centred @ np.linalg.solve(gram, centred[members].T @ np.log(known[members])))


def _foreign_content(gauges: Dilution, departure: Floats, members: Bools) -> Floats:
    """Each member's surplus over the mean surplus, in the genes that rise as markers fall among the other members."""
    surplus, fall = gauges.surplus[members], -departure[members]
    relative = np.nan_to_num(surplus / (column_means(surplus) + 1e-9) - 1)
    left_out = len(fall) / (len(fall) - 1)
    products = fall @ relative - left_out * fall[:, None] * relative
    squares = (relative**2).sum(axis=0) - left_out * relative**2
    explained = np.maximum(products, 0) ** 2 / (np.abs(squares * (fall @ fall - left_out * fall**2)[:, None]) + 1e-12)
    content = np.vecdot(relative + 1, closure(explained * (gauges.misfit - gauges.misfit.min())))
    return content / (content.mean() + 1e-12)
