"""MuSiC: least squares that trusts the genes on which donors agree."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..._utils.matrix import closure, indicator, row_blocks
from ..._utils.messages import Parameter, listing, require_count, warn
from ..._utils.parallel import thread_map
from ..._utils.types import Bools, Floats, Ints
from ...solvers import solve
from .base import BasedFit, BasedMethod, BasedProblem
from .common import require_positive, sample_names

if TYPE_CHECKING:
    from ...reference import Reference

# The floor of a gene's variance is absolute, so the total that samples are scaled to is part of the estimator.
_SAMPLE_TOTAL = 100
_VARIANCE_FLOOR = 1e-4
_CACHED_ENTRIES = 2**17


@dataclass(frozen=True, eq=False)
class Basis:
    """The reference as MuSiC sees it. Profiles are proportions of a type's RNA, and every donor counts equally."""

    #: Types x genes: the mean over donors, and the variance between them.
    means: Floats
    variances: Floats
    cell_size: Floats
    #: The bulk's column for each gene.
    bulk_genes: Ints

    def restrict(self, keep: Bools) -> Basis:
        """The same on fewer genes. Nothing is rescaled, so proportions and cell sizes keep their meaning."""
        means, variances = (values.compress(keep, axis=1) for values in (self.means, self.variances))
        return replace(self, means=means, variances=variances, bulk_genes=self.bulk_genes[keep])


@dataclass(frozen=True)
class Music(BasedMethod):
    """MuSiC: weighted non-negative least squares, with less weight on genes that vary between donors.

    Parameters
    ----------
    tol
        A sample has converged when its proportions of cells change by less than this in total.
    max_iter
        The maximum number of reweighting steps.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.methods.Music2 : For samples of another condition than the reference's.

    References
    ----------
    - MuSiC: Wang et al. 2019, *Nature Communications*. https://doi.org/10.1038/s41467-018-08023-x

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.Music(tol=0.001)
    Music(tol=0.001, max_iter=1000)
    """

    tol: float = 0.01
    max_iter: int = 1000

    def __post_init__(self) -> None:
        require_positive(self.tol, "tol")
        require_count(self.max_iter, "max_iter")

    def fit(self, problem: BasedProblem) -> BasedFit:
        basis = summarise(problem)

        def fit_block(rows: slice) -> tuple[Any, ...]:
            return self._fit_samples(problem.bulk.read(rows, basis.bulk_genes), basis)

        parts = zip(*thread_map(fit_block, problem.bulk.blocks(), "MuSiC"), strict=True)
        proportions, r_squared, variance, unconverged = map(np.concatenate, parts)
        names = sample_names(problem)
        if unconverged.any():
            warn(f"MuSiC had not converged in {listing(names[unconverged])}. Raise `max_iter` above {self.max_iter}.")
        details = {"r_squared": pd.Series(r_squared, index=names), "variance": pd.DataFrame(variance, index=names)}
        return BasedFit(proportions, basis.cell_size, details=details)

    def _fit_samples(self, bulk: Floats, basis: Basis) -> tuple[Any, ...]:
        """Proportions of RNA, R squared, the variance of the proportions of cells, and which samples still moved."""
        runs = row_blocks(len(bulk), basis.means.size, _CACHED_ENTRIES * len(basis.means))
        parts = zip(*(self._reweight(bulk[rows], basis) for rows in runs), strict=True)
        return tuple(map(np.concatenate, parts))

    def _reweight(self, bulk: Floats, basis: Basis) -> tuple[Any, ...]:
        means, seen = basis.means, bulk > 0
        bulk = np.where(seen, closure(bulk) * _SAMPLE_TOTAL, 0)
        weights = seen.astype(np.float64)
        grams = _weighted_grams(means, weights)
        amounts = solve(grams, bulk @ means.T)
        squares = (bulk - amounts @ means) ** 2
        active = np.arange(len(bulk))
        for round_ in range(self.max_iter):
            before, values = amounts[active], bulk[active]
            weights = seen[active] / (_VARIANCE_FLOOR + squares[active] + before**2 @ basis.variances)
            grams[active] = _weighted_grams(means, weights)
            amounts[active] = after = solve(grams[active], (weights * values) @ means.T, start=before)
            # The program feeds back the weighted residual, where its paper has the raw one.
            squares[active] = weights * (values - after @ means) ** 2
            moved = np.abs(closure(after / basis.cell_size) - closure(before / basis.cell_size)).sum(axis=1)
            active = active[(moved >= self.tol) | (round_ == 0)]
            if len(active) == 0:
                break

        n_seen = seen.sum(axis=1)

        def spread(values: Floats) -> Floats:
            return np.einsum("ng,ng->n", values, values) - values.sum(axis=1) ** 2 / n_seen

        with np.errstate(divide="ignore", invalid="ignore"):  # a sample that no type fits is reported by the caller
            r_squared = 1 - spread((bulk - amounts @ means) * seen) / spread(bulk)
            noise = squares.sum(axis=1) / n_seen / (amounts / basis.cell_size).sum(axis=1) ** 2
        inverse = np.diagonal(np.linalg.pinv(grams, hermitian=True), axis1=1, axis2=2)
        return amounts, r_squared, inverse / basis.cell_size**2 * noise[:, None], np.isin(np.arange(len(bulk)), active)


def _weighted_grams(means: Floats, weights: Floats) -> Floats:
    return np.stack([(means * row) @ means.T for row in weights])


def summarise(problem: BasedProblem) -> Basis:
    """Each type's mean and variance over its donors, on the shared genes that the reference expresses."""
    reference = problem.reference
    n_types, n_donors = len(reference.cell_types), len(reference.donors)
    pairs, pair_of_group = np.unique(reference.type_codes * n_donors + reference.donor_codes, return_inverse=True)
    totals = np.bincount(pair_of_group, reference.sums.sum(axis=1))
    sizes = totals / np.bincount(pair_of_group, reference.groups["n_cells"])
    expressed = reference.type_sums.sum(axis=0)[problem.reference_genes] > 0
    sums = indicator(pair_of_group, len(pairs)) @ reference.sums.take(problem.reference_genes[expressed], axis=1)

    counted = totals > 0
    profiles, type_of_pair = sums[counted] / totals[counted, None], pairs[counted] // n_donors
    donors, members = np.bincount(type_of_pair, minlength=n_types), indicator(type_of_pair, n_types)
    means = members @ profiles / donors[:, None]
    variances = members @ (profiles - means[type_of_pair]) ** 2 / np.maximum(donors - 1, 1)[:, None]
    _report_single_donors(reference, donors < 2)
    if reference.cell_size is None:
        cell_size: Floats = np.ones(n_types)
    else:
        cell_size = reference.cell_size if reference.cell_size_given else members @ sizes[counted] / donors
    return Basis(means, variances, cell_size, problem.bulk_genes[expressed])


def _report_single_donors(reference: Reference, single: Bools) -> None:
    if single.all():
        warn(
            "No type of the reference has two donors, so MuSiC runs without its donor term and weights genes by their "
            "residuals alone. If the cells come from several donors, pass ",
            Parameter("donor", ...),
            ".",
        )
    elif single.any():
        names = [name for name, alone in zip(reference.cell_types, single, strict=True) if alone]
        warn(f"The reference has {listing(names)} from one donor only. MuSiC keeps these types, without a donor term.")
