"""The linear mixed model that all responses share, up to each one's scale.

    y = X b + e,    Var(e_i) = s^2 v_i,    Cor(e_i, e_j) = rho for two samples of one subject

A column of ``X`` with a penalty ``l`` has a random coefficient, of standard deviation ``s / l``. The model is fitted by
least squares on whitened rows, with one more row for each penalty.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, sparse

from .._utils.matrix import indicator
from .._utils.types import Floats, Ints

#: The largest correlation within subjects. Nearer to 1, single precision cannot hold the normal equations.
_MAX_CORRELATION = 0.99


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Responses are samples x anything. The last column is the one that is tested."""

    columns: Floats
    penalties: Floats
    #: Each sample's relative variance, ``v``.
    variances: Floats
    subjects: Ints | None = None
    correlation: float = 0.0

    @property
    def contrast(self) -> Floats:
        return self.columns[:, -1]

    @cached_property
    def members(self) -> sparse.csr_array:
        """Subjects x samples. Without subjects, each sample is one."""
        codes = np.arange(len(self.columns)) if self.subjects is None else self.subjects
        return indicator(codes, codes.max() + 1)

    def adjusted_for(self, columns: Floats, penalty: float = 0) -> LinearModel:
        """The model with these columns before its own."""
        penalties = np.append(np.full(columns.shape[1], penalty), self.penalties)
        return replace(self, columns=np.hstack([columns, self.columns]), penalties=penalties)

    def without_contrast(self) -> LinearModel:
        return replace(self, columns=self.columns[:, :-1], penalties=self.penalties[:-1])

    def whiten(self, values: Floats) -> Floats:
        """Values whose errors are independent and equal."""
        values = values / np.sqrt(self.variances)[:, None]
        if self.correlation == 0:
            return values
        sizes, within = self.members.sum(axis=1), 1 - self.correlation
        removed = (1 - np.sqrt(within / (within + sizes * self.correlation))) / sizes
        return np.asarray(values - self.members.T @ (removed[:, None] * (self.members @ values))) / np.sqrt(within)

    @cached_property
    def _svd(self) -> tuple[Floats, Floats, Floats]:
        rows = np.vstack([self.whiten(self.columns), np.diag(self.penalties)[self.penalties > 0]])
        left, strengths, right = np.linalg.svd(rows, full_matrices=False)
        kept = strengths > 1e-9 * strengths[0]
        return left[:, kept], strengths[kept], right[kept]

    @cached_property
    def estimator(self) -> Floats:
        """Columns x samples: the matrix that turns responses into coefficients."""
        _, strengths, right = self._svd
        scale, precise = np.sqrt(self.variances)[:, None], self.whiten(self.columns)
        return right.T / strengths**2 @ right @ (self.whiten(precise * scale) / scale).T

    @property
    def freedom(self) -> float:
        """The number of samples less the trace of the hat matrix."""
        return float(len(self.columns) - np.sum(self._svd[0][: len(self.columns)] ** 2))

    @property
    def satterthwaite_freedom(self) -> float:
        """The degrees of freedom of the chi-squared law that the residual sum of squares is nearest to."""
        basis = self._svd[0][: len(self.columns)]
        return float(self.freedom**2 / (2 * self.freedom - len(basis) + np.sum((basis.T @ basis) ** 2)))

    def residuals(self, values: Floats) -> Floats:
        """Whitened residuals, followed by the penalties' rows."""
        basis, white = self._svd[0], self.whiten(values)
        residuals = basis @ -(basis[: len(white)].T @ white)
        residuals[: len(white)] += white
        return residuals

    @cached_property
    def leverages(self) -> Floats:
        """The fraction of each sample's variance that the fit absorbs."""
        _, strengths, right = self._svd
        return np.minimum(np.sum((self.columns @ right.T / strengths) ** 2, axis=1) / self.variances, 1 - 1e-6)

    def relative_squares(self, values: Floats) -> Floats:
        """Each squared residual over its expectation for ``s = 1``."""
        squares = (values - self.columns @ (self.estimator @ values)) ** 2
        return np.asarray((squares + 1e-12) / (self.variances * (1 - self.leverages))[:, None])

    def with_correlation(self, values: Floats) -> LinearModel:
        """The model with the REML estimate of one correlation for all responses, like limma's consensus."""
        if self.subjects is None:
            return self
        sizes, freedom = self.members.sum(axis=1), len(values) - np.count_nonzero(self.penalties == 0)

        def deviance(log_within: float) -> float:
            model = replace(self, correlation=-np.expm1(log_within))
            squares = np.sum(model.residuals(values) ** 2, axis=0) + 1e-12
            determinant = np.sum((sizes - 1) * log_within + np.log1p((sizes - 1) * model.correlation))
            return float(freedom * np.log(squares).mean() + determinant + 2 * np.log(model._svd[1]).sum())

        best = optimize.minimize_scalar(deviance, bounds=(np.log1p(-_MAX_CORRELATION), 0), options={"xatol": 0.01})
        return replace(self, correlation=float(-np.expm1(best.x)))
