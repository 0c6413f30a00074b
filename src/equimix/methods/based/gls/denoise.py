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
    change whose distribution is learned from all genes of about the same level.
    """
    n_types, level = len(profiles), profiles.mean(axis=0)
    gram = (profiles / (level + CONSTANTS.similarity_pseudocount)) @ profiles.T
    learning = np.argsort(level + profiles.max(axis=0) / np.pi)[evenly_spaced(len(level), CONSTANTS.prior_genes)]
    columns = np.concatenate([learning, genes])
    profiles, variance, is_learning = (
        profiles[:, columns],
        variance[:, columns],
        np.arange(len(columns)) < len(learning),
    )
    means = profiles.copy()
    for code, profile in enumerate(profiles):
        others = np.arange(n_types) != code
        similarity = closure(
            solve(gram[np.ix_(others, others)], gram[None, code, others])[0] + CONSTANTS.least_similarity
        )
        expected = similarity @ profiles[others] + similarity**2 @ one_count[others] / 2
        # Counts come in bursts, so they are worth fewer independent ones.
        burst = np.maximum(variance[code] / np.maximum(profile, 1e-30), one_count[code])
        counts = profile / burst
        strata = np.searchsorted(
            np.quantile(expected[is_learning], np.arange(1, CONSTANTS.prior_strata) / CONSTANTS.prior_strata), expected
        )
        folds = _posterior_folds(counts, expected / burst, strata, is_learning)
        means[code] -= (profile - expected * folds) / (1 + counts / CONSTANTS.many_counts)
    return means[:, len(learning) :]


def _posterior_folds(counts: Floats, expected: Floats, strata: Ints, is_learning: np.ndarray) -> Floats:
    """The mean fold of each Poisson count over its expectation, under its stratum's prior of greatest likelihood."""
    logs = np.outer(counts.astype(np.float32), np.log(_FOLDS)) - np.outer(expected.astype(np.float32), _FOLDS)
    likelihood, folds = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -30)), np.empty(len(counts))
    for stratum in np.unique(strata):
        members = strata == stratum
        own, prior = likelihood[members & is_learning], np.ones_like(_FOLDS)
        for _ in range(CONSTANTS.prior_steps if len(own) else 0):
            prior = prior * ((1 / (own @ prior)) @ own) / len(own) + 1e-6
        folds[members] = (likelihood @ (prior * _FOLDS) / (likelihood @ prior))[members]
    return folds
