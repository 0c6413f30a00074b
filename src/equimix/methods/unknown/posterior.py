"""Stage 3: the posterior of ``t0`` and of each sample's ``u``, by summing over grids."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr

from ..._utils.matrix import closure
from ..._utils.types import Floats, Ints
from .constants import CONSTANTS, Constants
from .evidence import Evidence, log_student

#: ``log t`` and ``log t0`` lie on one lattice, so that the likelihood is one table in their difference.
_STEP, _T0, _RATIO = 0.025, np.arange(-8, 160), np.arange(-280, 80)
#: The cells of ``u``: exactly 0, intervals that narrow towards 1, and exactly 1.
_EDGES = np.concatenate([[0], np.linspace(0, 0.9, 45, endpoint=False), np.linspace(0.9, 1, 11), [1]])
_CENTRES = (_EDGES[:-1] + _EDGES[1:]) / 2
_MEANS = (np.arange(20) + 0.5) / 20
_NEGLIGIBLE = 1e-4


@cache
def _priors(constants: Constants) -> tuple[Floats, Floats]:
    """Each prior's probability of each cell, and its own. The first is that of a complete reference."""
    means, spreads = (grid.reshape(-1, 1) for grid in np.meshgrid(_MEANS, constants.spreads))
    below = ndtr((_EDGES[1:-1] - means) / (spreads * (1 - means) + 0.008))
    cells = np.vstack([np.eye(1, len(_EDGES) - 1), np.diff(below, prepend=0, append=1)])
    anything = closure(np.diff(_EDGES) + (np.diff(_EDGES) == 0) / 3)
    probabilities = np.append(constants.complete, np.full(len(means), (1 - constants.complete) / len(means)))
    return cells + constants.contamination * (anything - cells), probabilities


@cache
def _likelihood(constants: Constants) -> tuple[Floats, Floats]:
    """Of ``log(t / t0)``: noise levels x ratios x cells, and the log of that summed over each prior."""
    expected = 1 - _CENTRES + constants.leak * _CENTRES
    # The leak is as uncertain as it is large.
    scales = np.hypot(np.reshape(constants.noise, (-1, 1, 1)), constants.leak * _CENTRES / expected)
    by_cell = np.exp(log_student((_STEP * _RATIO[:, None] - np.log(expected)) / scales, constants.df)) / scales
    return by_cell.astype(np.float32), np.log(by_cell @ _priors(constants)[0].T).astype(np.float32)


def _ratios(knots: Ints, t0: Ints) -> Ints:
    """``t0`` x knots: positions in the table of the likelihood."""
    return np.clip(knots - t0[:, None] - _RATIO[0], 0, len(_RATIO) - 1)


def _on_lattice(levels: Floats) -> tuple[Ints, Ints, Floats]:
    """The lattice points around these ``t``; and for each, the lower of its two and the weight of the upper."""
    places = np.log(levels.astype(np.float64)) / _STEP
    lower = np.floor(places).astype(np.intp)
    knots = np.union1d(lower, lower + 1)
    return knots, np.searchsorted(knots, lower), places - lower


@dataclass(frozen=True, eq=False)
class Posterior:
    """The pairs of ``t0`` and noise level that have any weight, and for each the cohort's distribution of ``u``."""

    t0: Ints
    noise: Ints
    weights: Floats
    cells: Floats

    @classmethod
    def of(cls, levels: Floats, evidence: Evidence) -> Posterior:
        """From the samples' ``t``."""
        (priors, probabilities), (knots, lower, upper) = _priors(CONSTANTS), _on_lattice(levels)
        counts = np.bincount(lower, 1 - upper, len(knots)) + np.bincount(lower + 1, upper, len(knots))
        counts = counts * min(1, CONSTANTS.effective_samples / len(levels))
        histograms = np.zeros((len(_T0), len(_RATIO)), np.float32)
        np.add.at(histograms, (np.arange(len(_T0))[:, None], _ratios(knots, _T0)), counts)
        logs = histograms @ _likelihood(CONSTANTS)[1] + np.log(probabilities) + evidence.log_prior(_STEP * _T0)[:, None]
        joint = np.exp(logs - logs.max())
        weights = joint.sum(axis=2) / joint.sum()
        noise, t0 = np.nonzero(weights > _NEGLIGIBLE)
        return cls(_T0[t0], noise, closure(weights[noise, t0]), closure(joint[noise, t0]) @ priors)

    def estimate(self, levels: Floats) -> Floats:
        """The ``u`` of least expected Huber loss for these ``t``: smooth as a mean, and robust as a median."""
        pull = np.clip(_CENTRES[:, None] - _CENTRES, -CONSTANTS.huber_width, CONSTANTS.huber_width)
        return self._summarised(levels, lambda mass: np.interp([0], pull @ mass, _CENTRES))[0]

    def quantiles(self, levels: Floats, probabilities: Floats) -> Floats:
        """Probabilities x samples: the quantiles of ``u`` for these ``t``."""
        return self._summarised(levels, lambda mass: np.interp(probabilities, np.append(0, mass.cumsum()), _EDGES))

    def _summarised(self, levels: Floats, summary: Callable[[Floats], Floats]) -> Floats:
        """A function of the cells' probabilities, found on the lattice and interpolated."""
        knots, lower, upper = _on_lattice(levels)
        joint = _likelihood(CONSTANTS)[0][self.noise[:, None], _ratios(knots, self.t0)] * self.cells[:, None].astype(
            np.float32
        )
        mass = np.einsum("pk,pkc->kc", self.weights[:, None] / joint.sum(axis=2), joint)
        table = np.column_stack([summary(row) for row in mass])
        return table[:, lower] * (1 - upper) + table[:, lower + 1] * upper
