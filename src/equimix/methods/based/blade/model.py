"""BLADE's variational model: the evidence lower bound, its gradients, and its maximisation.

Arrays are types x samples x genes. A type's log expression in a sample is normal about a gene's own mean, whose mean
and precision have a normal-gamma prior from the reference and are integrated out. Proportions are Dirichlet, and the
log of the bulk is normal about the log of the mixture.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ...._utils.messages import progress, warn
from ...._utils.types import Floats
from .descent import descend

_NOISE_FLOOR = 0.1
_MAX_RUNS, _STEPS_PER_RUN = 100, 25


class Setting(NamedTuple):
    """The hyperparameters."""

    #: Of the Dirichlet prior on proportions.
    alpha: float
    #: The shape of the gamma prior on precisions.
    shape: float
    #: How many samples the reference's mean is worth.
    kappa: float
    #: The bulk's noise, as a multiple of each gene's spread over samples.
    noise: float


class Posterior(NamedTuple):
    """The variational parameters."""

    #: Types x samples x genes: the mean of log expression.
    nu: Floats
    #: Types x genes: its standard deviation.
    omega: Floats
    #: Types x samples: the Dirichlet parameters of the proportions.
    beta: Floats


@dataclass(frozen=True, eq=False)
class Model:
    """The bulk as samples x genes log(1 + value), and the reference's types x genes mean and spread on that scale."""

    logs: Floats
    mean: Floats
    spread: Floats
    setting: Setting
    #: Each gene's standard deviation in the whole cohort, where ``logs`` is a part of it.
    scatter: Floats | None = None

    @property
    def trust(self) -> float:
        """The weight of the reference in a gene's mean."""
        return self.setting.kappa / (self.setting.kappa + len(self.logs))

    @cached_property
    def noise_variance(self) -> Floats:
        return (
            self.setting.noise * (self.logs.std(axis=0) if self.scatter is None else self.scatter) + _NOISE_FLOOR
        ) ** 2

    def start(self) -> Posterior:
        """The reference's expression, and equal proportions."""
        n = len(self.logs)
        return Posterior(np.repeat(self.mean[:, None], n, axis=1), self.spread / 2, np.full((len(self.mean), n), 2.0))

    def bound(self, posterior: Posterior) -> tuple[float, Posterior]:
        """The lower bound on the log evidence, with every constant so that settings compare, and its gradient."""
        data, gradient = self.data_term(posterior)
        expression, d_nu, d_omega = self.expression_term(posterior)
        proportions, d_beta = self.proportion_term(posterior.beta)
        d_nu += gradient.nu
        return data + expression + proportions, Posterior(d_nu, gradient.omega + d_omega, gradient.beta + d_beta)

    def data_term(self, posterior: Posterior) -> tuple[float, Posterior]:
        """The expected log likelihood, from the mixture's mean and relative variance."""
        nu, omega, beta = posterior
        total = beta.sum(axis=0)
        proportions, slack = beta / total, (1 / (total + 1))[:, None]
        levels = np.exp(nu + (omega**2 / 2)[:, None])
        squares, inflation = levels**2, np.exp(omega**2)
        # The second moment is (1 - slack) mean^2 + sum_k squares (paired inflation - unpaired).
        unpaired = (1 - slack.T) * proportions**2
        paired = unpaired + slack.T * proportions
        factors = paired[:, :, None] * inflation[:, None] - unpaired[:, :, None]
        mean = np.einsum("kn,kng->ng", proportions, levels)
        excess = np.einsum("kng,kng->ng", factors, squares) / mean**2
        variance = excess - slack
        residual = self.logs - np.log(mean) + variance / 2
        noise = self.noise_variance
        value = -((variance + residual**2) / (2 * noise) + np.log(2 * np.pi * noise) / 2).sum()

        d_variance = -(1 + residual) / (2 * noise)
        d_mean = (residual / noise - 2 * d_variance * excess) / mean
        squares *= d_variance / mean**2
        levels *= d_mean
        d_unpaired, d_paired = -squares.sum(axis=2), (squares @ inflation[:, :, None])[:, :, 0]
        d_inflation = (paired[:, None] @ squares)[:, 0]
        d_proportions = (
            levels.sum(axis=2) + 2 * (1 - slack.T) * proportions * (d_unpaired + d_paired) + slack.T * d_paired
        )
        d_slack = (proportions * d_paired - proportions**2 * (d_unpaired + d_paired)).sum(axis=0) - d_variance.sum(
            axis=1
        )
        d_beta = (d_proportions - (proportions * d_proportions).sum(axis=0)) / total - d_slack / (total + 1) ** 2
        d_nu = 2 * factors * squares + proportions[:, :, None] * levels
        return float(value), Posterior(d_nu, omega * (d_nu.sum(axis=1) + 2 * inflation * d_inflation), d_beta)

    def expression_term(self, posterior: Posterior) -> tuple[float, Floats, Floats]:
        """The expected log prior of expression plus its entropy, and the gradients in ``nu`` and ``omega``."""
        n, omega, shape, trust = len(self.logs), posterior.omega, self.setting.shape, self.trust
        precision, deviations = self.precision(posterior)
        constant = np.log(trust) / 2 + special.gammaln(shape + n / 2) - special.gammaln(shape) + n / 2
        value = shape * np.log(shape * self.spread**2) + (shape + n / 2) * np.log(precision / (shape + n / 2))
        deviations *= -precision[:, None]
        d_omega = n / omega - precision * (n - 1 + trust) * omega
        return float((constant + value + n * np.log(omega)).sum()), deviations, d_omega

    def precision(self, posterior: Posterior) -> tuple[Floats, Floats]:
        """The expected precision of each type's genes, and each sample's deviation from their expected mean."""
        nu, omega, _ = posterior
        n, (_, shape, kappa, _) = len(self.logs), self.setting
        centre = self.trust * self.mean + (1 - self.trust) * nu.mean(axis=1)
        deviations = nu - centre[:, None]
        scatter = np.einsum("kng,kng->kg", deviations, deviations) + kappa * (centre - self.mean) ** 2
        return (shape + n / 2) / (shape * self.spread**2 + (scatter + (n - 1 + self.trust) * omega**2) / 2), deviations

    def proportion_term(self, beta: Floats) -> tuple[float, Floats]:
        """Minus the divergence of the proportions from their prior, and its gradient."""
        alpha, total = self.setting.alpha, beta.sum(axis=0)
        prior_total = alpha * len(beta)
        value = special.gammaln(prior_total) - special.gammaln(total)
        value += (special.gammaln(beta) - special.gammaln(alpha)).sum(axis=0)
        value += ((alpha - beta) * (special.digamma(beta) - special.digamma(total))).sum(axis=0)
        gradient = (alpha - beta) * special.zeta(2, beta) - (prior_total - total) * special.zeta(2, total)
        return float(value.sum()), gradient

    def maximise(
        self, posterior: Posterior, tol: float, *, fixed_proportions: bool = False, description: str | None = None
    ) -> tuple[float, Posterior]:
        """Climb until a run of L-BFGS gains less than ``tol`` for each bulk value. Return the bound and its place."""
        value = self.bound(posterior)[0]
        for _ in progress(range(_MAX_RUNS), description) if description else range(_MAX_RUNS):
            before, chart = value, _Chart.around(posterior, self, fixed_proportions)
            point, loss = descend(chart.loss, chart.size, _STEPS_PER_RUN)
            value, posterior = -loss, chart.locate(point)
            if value - before < tol * self.logs.size:
                break
        else:
            warn(f"BLADE had not converged after {_MAX_RUNS * _STEPS_PER_RUN:,} steps; its bound was still rising.")
        return value, posterior


@dataclass(frozen=True, eq=False)
class _Chart:
    """Coordinates around a point in which the bound has about unit curvature, and positive values need no limits.

    The mean of ``nu`` over samples and the total of ``beta`` are held far more loosely than their single entries, so
    they have scales of their own; the types' means of one gene trade off, so theirs is a matrix.
    """

    model: Model
    origin: Posterior
    nu_scale: Floats
    centre_scale: Floats
    omega_scale: Floats
    beta_scale: Floats
    total_scale: float

    @classmethod
    def around(cls, origin: Posterior, model: Model, fixed_proportions: bool) -> _Chart:
        nu, omega, beta = origin
        n, parts = len(model.logs), beta[:, :, None] * np.exp(nu + (omega**2 / 2)[:, None])
        parts /= parts.sum(axis=0)
        information = parts**2 / model.noise_variance
        precision = model.precision(origin)[0]
        by_gene = (parts / np.sqrt(model.noise_variance)).transpose(2, 0, 1)
        of_centre = by_gene @ by_gene.mT + n * model.trust * precision.T[:, :, None] * np.eye(len(nu))
        free = float(not fixed_proportions)
        return cls(
            model,
            origin,
            nu_scale=(precision[:, None] + information) ** -0.5,
            centre_scale=np.linalg.inv(np.linalg.cholesky(of_centre)),
            omega_scale=(2 * n + 2 * omega**4 * information.sum(axis=1)) ** -0.5,
            beta_scale=free * (information.sum(axis=2) + beta) ** -0.5,
            total_scale=free * (len(beta) / 2) ** -0.5,
        )

    @property
    def size(self) -> int:
        nu, omega, beta = self.origin
        return nu.size + 2 * omega.size + beta.size + beta.shape[1]

    def locate(self, point: Floats) -> Posterior:
        nu, omega, beta = self.origin
        entries, rest = point[: nu.size], point[nu.size :].astype(np.float64)
        centre, spread, proportions, total = np.split(rest, np.cumsum([omega.size, omega.size, beta.size]))
        moved = entries.reshape(nu.shape) * self.nu_scale
        moved += nu
        moved += np.einsum("kg,gkl->lg", centre.reshape(omega.shape), self.centre_scale)[:, None]
        return Posterior(
            moved,
            omega * np.exp(spread.reshape(omega.shape) * self.omega_scale),
            beta * np.exp(proportions.reshape(beta.shape) * self.beta_scale + total * self.total_scale),
        )

    def loss(self, point: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):  # a trial step may overflow; it is then rejected
            posterior = self.locate(point)
            value, (d_nu, d_omega, d_beta) = self.model.bound(posterior)
        if not np.isfinite(value):
            return np.inf, np.zeros_like(point)
        d_log_beta = d_beta * posterior.beta
        parts = (
            np.einsum("lg,gkl->kg", d_nu.sum(axis=1), self.centre_scale),
            d_omega * posterior.omega * self.omega_scale,
            d_log_beta * self.beta_scale,
            d_log_beta.sum(axis=0) * self.total_scale,
        )
        gradient = np.empty(self.size, np.float32)
        np.multiply(d_nu, self.nu_scale, out=gradient[: d_nu.size].reshape(d_nu.shape), casting="same_kind")
        gradient[d_nu.size :] = np.concatenate(parts, axis=None)
        return -value, np.negative(gradient, out=gradient)
