"""Empirical Bayes estimates of profiles that rest on few counts."""

import numpy as np

from ...._utils.matrix import closure, evenly_spaced
from ...._utils.types import Floats, Ints
from ....solvers import solve
from .constants import CONSTANTS

_FOLDS = 2 ** np.arange(*CONSTANTS.fold_grid, dtype=np.float32)


def denoised(profiles: Floats, variance: Floats, one_count: Floats, genes: Ints) -> Floats:
    """The posterior means of types x genes ``profiles``, on ``genes``. ``one_count`` is each type's value of a count.

    A type with few cells has many false markers, a count or two that its relatives lack, and noise makes similar types
    look more distinct than they are. The prior is the mixture of other types that resembles it most, times a fold
    change whose distribution is learned from all genes.
    """
    n_types, level = len(profiles), profiles.mean(axis=0)
    gram = (profiles / (level + CONSTANTS.pseudocount)) @ profiles.T
    learning = np.argsort(level + profiles.max(axis=0) / np.pi)[evenly_spaced(len(level), CONSTANTS.n_markers)]
    columns = np.concatenate([learning, genes])
    profiles, variance = profiles[:, columns], variance[:, columns]
    means = profiles.copy()
    for code, profile in enumerate(profiles):
        others = np.arange(n_types) != code
        similarity = closure(solve(gram[np.ix_(others, others)], gram[None, code, others])[0])
        expected = similarity @ profiles[others] + similarity**2 @ one_count[others] / 2
        # Counts come in bursts, so they are worth fewer independent ones.
        burst = np.maximum(variance[code] / np.maximum(profile, 1e-30), one_count[code])
        counts = profile / burst
        folds = _posterior_folds(counts, expected / burst, len(learning))
        means[code] -= (profile - expected * folds) / (1 + counts / CONSTANTS.many_counts)
    return means[:, len(learning) :]


def _posterior_folds(counts: Floats, expected: Floats, n_learning: int) -> Floats:
    """The mean fold of each Poisson count over its expectation, under the prior that the first ones make likeliest."""
    logs = np.outer(np.log(_FOLDS), counts.astype(np.float32)) - np.outer(_FOLDS, expected.astype(np.float32))
    likelihood = np.exp(np.maximum(logs - logs.max(axis=0), -30))
    own, prior = np.ascontiguousarray(likelihood[:, :n_learning]), np.ones_like(_FOLDS)
    for _ in range(CONSTANTS.prior_steps):
        prior = prior * (own @ (1 / (prior @ own))) / n_learning + 1e-6
    return np.asarray((prior * _FOLDS) @ likelihood / (prior @ likelihood))
