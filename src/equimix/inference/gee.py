"""Generalised estimating equations (Liang and Zeger, 1986) for many responses at once.

On the scale of the link, the working residual ``e`` of a response has the working covariance

    S = diag(1 / w) + z z' within each subject

and a scoring step solves ``M step = X' S^-1 e - L b``, where ``M = X' S^-1 X + L`` and ``L`` holds the squared
penalties. The tested coefficient is a sum over subjects, ``sum_s c_s' e_s``. Their scatter gives its variance whether
or not ``S`` is right (the sandwich estimator), with Bell and McCaffrey's (2002) allowance for leverage.

Arrays are responses x samples.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._stats.moderation import moderate
from .._utils.types import Floats
from .linear import LinearModel


class Variance(NamedTuple):
    """What is known of the variance of each response's tested coefficient, which is ``unit`` times a scale."""

    unit: Floats
    #: The scale if the working covariance is right, and its degrees of freedom.
    pooled: Floats
    pooled_freedom: Floats
    #: The sandwich's scale over ``pooled``, and its degrees of freedom by Satterthwaite's approximation.
    ratio: Floats
    ratio_freedom: Floats

    def moderated(
        self, prior: Floats | float, prior_freedom: float, ratio_prior_freedom: float
    ) -> tuple[Floats, Floats]:
        """The scale and its degrees of freedom, with ``pooled`` shrunk towards a prior, and ``ratio`` towards 1."""
        scale = moderate(self.pooled, self.pooled_freedom, prior, prior_freedom)
        scale = scale * moderate(self.ratio, self.ratio_freedom, 1, ratio_prior_freedom)
        of_ratio = 1 / (self.ratio_freedom + ratio_prior_freedom) - 1 / (self.pooled_freedom + ratio_prior_freedom)
        return scale + 1e-20, 1 / (1 / (self.pooled_freedom + prior_freedom) + np.maximum(of_ratio, 0))


@dataclass(frozen=True, eq=False)
class Layout:
    """A model's columns, arranged so that sums over samples are matrix products for all responses."""

    model: LinearModel
    dtype: type = np.float64

    @cached_property
    def columns(self) -> Floats:
        return self.model.columns.astype(self.dtype)

    @cached_property
    def triangle(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(self.columns.shape[1])

    @cached_property
    def pairs(self) -> Floats:
        """Samples x the product of each pair of columns."""
        return self.columns[:, self.triangle[0]] * self.columns[:, self.triangle[1]]

    @cached_property
    def pair_of(self) -> np.ndarray:
        """Columns x columns: the place of each pair in ``pairs``."""
        places = np.empty((self.columns.shape[1],) * 2, np.intp)
        places[self.triangle] = places.T[self.triangle] = np.arange(len(self.triangle[0]))
        return places

    @cached_property
    def _members(self) -> sparse.csr_array:
        return self.model.members.astype(self.dtype)

    @cached_property
    def _columns_of_members(self) -> sparse.csr_array:
        repeated = sparse.kron(self._members, np.ones((self.columns.shape[1], 1), self.dtype), "csr")
        repeated.data *= self.columns[repeated.indices, repeated.tocoo().row % self.columns.shape[1]]
        return repeated

    def sums(self, values: Floats) -> Floats:
        """Sums over each subject's samples, which lie along the last axis."""
        if self.model.subjects is None:
            return values
        return np.asarray(self._members @ values.reshape(-1, values.shape[-1]).T).T.reshape(*values.shape[:-1], -1)

    def column_sums(self, values: Floats) -> Floats:
        """Responses x subjects x columns: the same of the values times each column."""
        sums = np.ascontiguousarray((self._columns_of_members @ values.T).T)
        return sums.reshape(len(values), -1, self.columns.shape[1])


class Equations:
    """The normal equations of some responses, given the variances of their values. An infinite one is missing."""

    def __init__(self, layout: Layout, biological: Floats, technical: Floats | float = 0) -> None:
        """Only the ``biological`` variance is correlated within subjects."""
        self.layout, correlation = layout, layout.model.correlation
        self.weights = 1 / (biological * (1 - correlation) + technical)
        information = (self.weights @ layout.pairs)[:, layout.pair_of].astype(np.float64)
        if layout.model.subjects is not None:  # by Woodbury's identity, S^-1 = diag(w) - u u' within a subject
            self._loadings = np.sqrt(correlation * biological)
            products = self.weights * self._loadings
            self._shared = products / np.sqrt(1 + layout.sums(products * self._loadings))[:, layout.model.subjects]
            sums = layout.column_sums(self._shared)
            information -= sums.mT @ sums
        diagonal = np.einsum("gpp->gp", information)
        # The ridge, at the rounding error, is for a covariate's level whose samples are all missing.
        diagonal += layout.model.penalties**2 + np.finfo(layout.dtype).eps * (diagonal + 1e-3)
        self.information = information

    def weigh(self, values: Floats) -> Floats:
        """``S^-1`` times values that are responses x anything x samples."""
        weighted = self.weights[:, None] * values
        if (subjects := self.layout.model.subjects) is not None:
            weighted -= self._shared[:, None] * self.layout.sums(self._shared[:, None] * values)[..., subjects]
        return weighted

    def step(self, residuals: Floats, coefficients: Floats) -> Floats:
        """The change of the coefficients by one step of Fisher scoring."""
        score = self.weigh(residuals[:, None])[:, 0] @ self.layout.columns
        score = score - coefficients * self.layout.model.penalties**2
        return np.linalg.solve(self.information, score[..., None])[..., 0].astype(self.layout.dtype)

    @cached_property
    def inverse(self) -> Floats:
        return np.linalg.inv(self.information).astype(self.layout.dtype)

    @cached_property
    def influence(self) -> Floats:
        """``c``: the weight of each working residual in the tested coefficient."""
        # The constant gives a direction to the samples that have no influence, which still tell the pooled scale.
        return self.weigh((self.inverse[:, -1] @ self.layout.columns.T + 1e-12)[:, None])[:, 0]

    def variance(self, residuals: Floats, coefficients: Floats) -> Variance:
        """From the working residuals at the solution."""
        layout, influence, tiny = self.layout, self.influence, np.finfo(self.layout.dtype).tiny
        # Each subject's term of the coefficient: its working variance, and the fraction of that which the fit absorbs.
        expected = layout.sums(influence**2 / (self.weights + tiny))
        if layout.model.subjects is None:
            rows, columns = layout.triangle
            twice: Floats = np.where(rows == columns, 1, 2).astype(layout.dtype)
            leverage = self.weights * (self.inverse[:, rows, columns] * twice @ layout.pairs.T)
        else:
            expected += layout.sums(influence * self._loadings) ** 2
            sums = layout.column_sums(influence)
            leverage = np.vecdot(sums @ self.inverse, sums) / (expected + tiny)
        kept, squares = np.maximum(1 - leverage, 1e-3), layout.sums(influence * residuals) ** 2
        freedom = np.sum(kept, axis=1, where=expected > 0, dtype=np.float64) + 1e-3
        pooled = np.sum(squares / (expected + tiny), axis=1, dtype=np.float64) / freedom + 1e-20
        total = expected.sum(axis=1, keepdims=True) + tiny
        sandwich = np.sum(squares / total / kept, axis=1)
        satterthwaite = 1 / (np.sum((expected / total) ** 2 / kept, axis=1) + 1e-9)
        unit = self.inverse[:, -1, -1].astype(np.float64)
        # Random coefficients are shrunk at the expense of the residuals, so their squares count too.
        penalty = np.sum((coefficients * layout.model.penalties) ** 2, axis=1)
        inflation = 1 + penalty / (np.vecdot(residuals, self.weigh(residuals[:, None])[:, 0]) + 1e-20)
        return Variance(
            unit, pooled * inflation, np.asarray(freedom), sandwich / pooled, np.minimum(satterthwaite, freedom)
        )

    def added(self, terms: Floats, residuals: Floats) -> tuple[Floats, Floats, Floats]:
        """A score test of further terms, responses x terms x samples.

        It gives each term's own coefficient of the tested column, and their information and score given all columns.
        """
        weighted = self.weigh(terms)
        crossed = (weighted.reshape(-1, terms.shape[-1]) @ self.layout.columns).reshape(*terms.shape[:2], -1)
        coefficients = crossed @ self.inverse
        information = weighted @ terms.mT - coefficients @ crossed.mT
        return coefficients[..., -1], information, (weighted @ residuals[..., None])[..., 0]
