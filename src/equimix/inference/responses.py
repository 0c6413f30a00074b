"""The genes as the test of expression reads them, with the mixture that each is expected to follow.

For expression, the offset of gene ``g`` in sample ``i`` is

    a log(m_ig) + log(1 - u_i + u_i B_g / m_ig),    m_ig = sum_k p_ik S_kg

where ``p`` are the known types' proportions among themselves and ``S`` their profiles, ``u`` is the proportion of
unknown content and ``B`` its profile, and ``a`` is the attenuation. Beta values have no offset.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._utils.matrix import closure, evenly_spaced, row_blocks
from .._utils.parallel import thread_map
from .._utils.types import Bools, Floats, Ints
from ..solvers import least_squares
from .constants import DIFFERENTIAL as CONSTANTS
from .linear import LinearModel
from .links import Link


@dataclass(frozen=True, eq=False)
class Responses:
    """Arrays are genes x samples, in single precision."""

    link: Link
    #: Expression over the size factor, or beta values. NaN is missing.
    values: Floats
    #: The value of one read, zero if there were none to count: for each sample, or for each value.
    read_values: Floats
    #: Samples x types: the known types' proportions of their signal.
    proportions: Floats
    #: Types x genes, of any common scale. Without them, each type gives a gene in its own proportion.
    profiles: Floats | None
    #: Fine x tested types, ``other`` last: which are summed.
    members: Floats
    #: The proportion of unknown content, if it is a type, and its profile on the scale of the others.
    other: Floats | None = None
    other_profile: Floats | None = None
    #: How much of the mixtures' variation the samples show. Errors of the proportions, and background, lower it.
    attenuation: float = 1
    #: Whether the known types' profiles too are estimated from these samples.
    are_estimated: bool = False
    #: The most by which the size factors can be off between groups, as a logarithm.
    size_error: float = 0
    #: The prior count, as expression.
    prior_value: float = 0

    @cached_property
    def levels(self) -> Floats:
        """Each gene's mean."""
        return np.concatenate([np.nanmean(self.values[genes], axis=1) for genes in row_blocks(*self.values.shape)])

    @cached_property
    def learning_genes(self) -> Ints:
        """The genes that teach what all share: a sample of them, without the least expressed third."""
        ranked = np.argsort(self.levels, kind="stable")
        ranked = ranked[0 if self.profiles is None else len(ranked) // 3 :]
        return ranked[evenly_spaced(len(ranked), CONSTANTS.n_learning_genes)]

    @cached_property
    def whole_proportions(self) -> Floats:
        """Samples x types, ``other`` last."""
        if self.other is None:
            return self.proportions
        return np.column_stack([self.proportions * (1 - self.other[:, None]), self.other])

    @property
    def is_other(self) -> Bools:
        """Which tested type holds the unknown content."""
        return np.asarray((self.members[-1] > 0) & (self.other is not None))

    def read(self, genes: Ints | slice) -> tuple[Floats, Floats]:
        """The values with their pseudocount, and the value of one read."""
        values = self.values[genes]
        if self.profiles is not None:
            values = values + (self.prior_value + CONSTANTS.least_pseudocount * self.levels[genes, None])
        return values, self.read_values[genes] if self.read_values.ndim == 2 else self.read_values

    def transformed(self, genes: Ints | slice) -> Floats:
        """The values on the link's scale less their offsets, with a gene's mean where one is missing."""
        values, read_values = self.read(genes)
        if self.profiles is not None:
            return self.link.transform(values + read_values / 2) - self.offsets(genes)
        return np.where(np.isnan(values), self.levels[genes, None], values)

    def known_mixtures(self, genes: Ints | slice) -> Floats:
        assert self.profiles is not None
        return np.asarray(self.profiles[:, genes].T @ self.proportions.T)

    def offsets(self, genes: Ints | slice) -> Floats:
        if self.profiles is None:
            return np.zeros((1, 1), np.float32)
        known = self.known_mixtures(genes)
        offsets = np.log(known) * self.attenuation
        if self.other is not None and self.other_profile is not None:
            offsets += np.log(1 - self.other + self.other * self.other_profile[genes, None] / known)
        return offsets

    def other_parts(self, genes: Ints | slice) -> Floats | None:
        """The unknown content's mean part in each gene, if its profile was estimated."""
        if self.other is None or self.other_profile is None:
            return None
        own = self.other * self.other_profile[genes, None]
        return np.asarray(np.mean(own / (own + (1 - self.other) * self.known_mixtures(genes)), axis=1))

    def parts(self, genes: slice) -> tuple[Ints, Floats]:
        """The tested types that give most of each gene, and genes x those types x samples: their parts in it."""
        proportions, n_genes = self.whole_proportions, len(self.values[genes])
        profiles = np.ones((n_genes, len(self.members)), np.float32)
        if self.profiles is not None:
            profiles[:, : len(self.profiles)] = self.profiles[:, genes].T
        if self.other_profile is not None:
            profiles[:, -1] = self.other_profile[genes]
        usual = closure(profiles * proportions.mean(axis=0)) @ self.members
        types = np.argsort(-usual, axis=1, kind="stable")[:, : CONSTANTS.n_types]
        chosen = self.members.T[types] * profiles[:, None]
        parts = (chosen.reshape(-1, len(self.members)) @ proportions.T).reshape(*types.shape, -1)
        parts /= (profiles @ proportions.T)[:, None]
        return types, parts


def with_profiles(responses: Responses, model: LinearModel) -> Responses:
    """The known types' profiles if none were given: non-negative least squares, once the design's effects are gone."""
    if not responses.are_estimated or responses.profiles is None:
        return responses
    proportions, n_types = responses.whole_proportions.astype(np.float64), len(responses.profiles)
    composition = responses.link.composition(proportions)
    estimator = model.adjusted_for(composition - composition.mean(axis=0), 1).estimator[proportions.shape[1] :]
    ridge = np.sqrt(CONSTANTS.profile_ridge) * (np.eye(proportions.shape[1]) - 1 / proportions.shape[1])

    def fit(genes: slice) -> Floats:
        effects = responses.transformed(genes) @ estimator.T @ (model.columns - model.columns.mean(axis=0)).T
        values = np.pad(responses.read(genes)[0] / np.exp(effects), [(0, 0), (0, len(ridge))])
        levels = least_squares(np.vstack([proportions, ridge]), values)
        return np.asarray(levels[:, :n_types] + CONSTANTS.background * levels.mean(axis=1, keepdims=True), np.float32)

    blocks = row_blocks(*responses.values.shape)
    return replace(responses, profiles=np.vstack(list(thread_map(fit, blocks, "Estimating profiles"))).T)


def with_other_profile(responses: Responses, model: LinearModel) -> Responses:
    """Each gene's level in the unknown content, from how the gene follows its proportion.

    The posterior mode of ``log B`` under a normal prior about the known mixture, by Gauss-Newton steps. It has a
    slope on the contrast, or a change in the unknown content would pass for a higher level there.
    """
    other, n_genes = responses.other, len(responses.values)
    if other is None or responses.profiles is None:
        return responses
    terms = np.column_stack([np.ones(len(other)), model.contrast]).astype(np.float32)
    prior_sd = np.array([CONSTANTS.other_sd, CONSTANTS.other_change_sd])

    def fit(genes: slice) -> Floats:
        known, values = responses.known_mixtures(genes).T, responses.transformed(genes).T
        usual, coefficients = known.mean(axis=0), np.zeros((known.shape[1], 2))
        for _ in range(5):
            ratios = other[:, None] * usual * np.exp(terms @ coefficients.T.astype(np.float32)) / known
            totals = 1 - other[:, None] + ratios
            residuals = model.residuals(values - np.log(totals)).T
            slopes = np.stack([model.residuals(ratios / totals * term[:, None]).T for term in terms.T], axis=1)
            precision = (np.vecdot(residuals, residuals) / model.freedom + 1e-9)[:, None] / prior_sd**2
            score = (slopes @ residuals[..., None])[..., 0] - precision * coefficients
            step = np.linalg.solve(slopes @ slopes.mT + precision[..., None] * np.eye(2), score[..., None])[..., 0]
            coefficients += np.clip(step, -1.5, 1.5)
        return np.asarray(usual * np.exp(coefficients[:, 0]), np.float32)

    blocks = row_blocks(n_genes, 4 * len(other))
    return replace(responses, other_profile=np.concatenate(list(thread_map(fit, blocks, "Profiling other"))))


def with_attenuation(responses: Responses, model: LinearModel) -> Responses:
    """The slope of the genes on their log mixtures, pooled over genes."""
    if responses.profiles is None:
        return responses
    genes = responses.learning_genes
    known, offsets = np.log(responses.known_mixtures(genes)), responses.offsets(genes)
    if responses.other is not None:
        known = (known - known.mean(axis=1, keepdims=True)) * (1 - responses.other) * np.exp(known - offsets)
    left, expected = model.residuals(responses.transformed(genes).T), model.residuals(known.T)
    weights = 1 / (left.var(axis=0) + np.median(left.var(axis=0)) + 1e-12)
    slope = np.vecdot(left.T, expected.T) @ weights / (np.vecdot(expected.T, expected.T) @ weights + 1e-9)
    return replace(responses, attenuation=float(np.clip(1 + slope, 0.1, 1)))
