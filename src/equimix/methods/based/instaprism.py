"""InstaPrism: a multinomial mixture of cell states, fitted by a fixed number of EM steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ..._utils.matrix import closure, indicator
from ..._utils.messages import InputError, listing, require_choice, require_count, warn
from ..._utils.parallel import kernel, thread_map
from ..._utils.types import Floats, Ints
from .base import BasedFit, BasedMethod, BasedProblem
from .common import sample_names

States = Literal["cell_type", "donor", "condition"]

_PROFILE_PSEUDOCOUNT = 1e-8
# A gene is an outlier if it takes more than this proportion of a sample, in more than this proportion of the samples.
_OUTLIER_FRACTION, _OUTLIER_SAMPLES = 0.01, 0.1
_UNCONVERGED = 0.01
# A step works on tiles of this many genes, whose profiles stay in the processor's first cache.
_TILE = 512


@dataclass(frozen=True, eq=False)
class _States:
    """States x genes profiles that sum to 1, and the type of each."""

    profiles: Floats
    types: Ints


@dataclass(frozen=True)
class InstaPrism(BasedMethod):
    """InstaPrism: the deterministic form of BayesPrism's model, in which each read comes from one cell state.

    Parameters
    ----------
    states
        Fit one profile a type, or one for each ``"donor"`` or ``"condition"`` within a type, and add their proportions.
    update
        Replace the profiles by the expression that the first fit gives each type in this cohort, and fit again:
        ``True`` for all types, or the names of some. It can increase the error.
    malignant
        A type whose updated profile is each sample's own. It needs ``update``.
    n_iter
        The number of EM steps; by default 100, or twice the number of states if that is more. Stopping early shrinks
        towards equal proportions and is part of the method.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.methods.GLS : The default method.

    References
    ----------
    - InstaPrism: Hu and Chikina 2024, *Bioinformatics*. https://doi.org/10.1093/bioinformatics/btae440
    - BayesPrism: Chu et al. 2022, *Nature Cancer*. https://doi.org/10.1038/s43018-022-00356-3

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.InstaPrism(states="donor", update=True).name
    'instaprism'
    """

    states: States = "cell_type"
    update: bool | str | Sequence[str] = False
    malignant: str | None = None
    n_iter: int | None = None

    def __post_init__(self) -> None:
        require_choice(self.states, get_args(States), "kind of `states`")
        if self.n_iter is not None:
            require_count(self.n_iter, "n_iter")
        if self.malignant is not None and self.update is False:
            raise InputError("`malignant` acts only in the update of the reference. Pass `update=True` with it.")

    def fit(self, problem: BasedProblem) -> BasedFit:
        updated, malignant = self._updated_types(problem.reference.cell_types)
        states, genes, fitted_proportion = self._prepare(problem)
        weights, moved = _fit_cohort(problem, genes, states, self.n_iter or max(100, 2 * len(states.types)))
        if len(updated):
            first, states = states, _update(problem, genes, states, weights, updated, malignant)
            own = None if malignant is None else (first, weights, malignant)
            weights, moved = _fit_cohort(problem, genes, states, self.n_iter or 100, own)
        if len(moving := sample_names(problem)[moved > _UNCONVERGED]):
            warn(f"InstaPrism had not converged in {listing(moving)}. Raise `n_iter`.")
        proportions = weights @ indicator(states.types, len(fitted_proportion)).T
        if problem.reference.is_signature:  # the outliers can be most of one type's markers
            return BasedFit(closure(proportions / fitted_proportion))
        # The proportions are of the reads in the fitted genes, so a cell's size must be counted over the same genes.
        sizes = problem.reference.cell_size
        return BasedFit(proportions, None if sizes is None else sizes * fitted_proportion)

    def _updated_types(self, cell_types: list[str]) -> tuple[Ints, int | None]:
        names = (cell_types if self.update else []) if isinstance(self.update, bool) else np.ravel(self.update).tolist()
        names = names if self.malignant is None else [*names, self.malignant]
        for name in names:
            require_choice(name, cell_types, "cell type")
        malignant = None if self.malignant is None else cell_types.index(self.malignant)
        return np.flatnonzero([name in names for name in cell_types]), malignant

    def _prepare(self, problem: BasedProblem) -> tuple[_States, Ints, Floats]:
        """The states, the bulk's genes to fit, and the proportion of each type's RNA that those genes hold."""
        reference = problem.reference
        labels = np.column_stack([reference.type_codes, reference.groups[self.states].cat.codes])
        labels, state_of_group = np.unique(labels, axis=0, return_inverse=True)
        sums = indicator(state_of_group.ravel(), len(labels)) @ reference.sums
        counted, expressed = sums.any(axis=1), sums.any(axis=0)
        profiles = closure(sums[counted])
        has_zero = np.count_nonzero(profiles, axis=1) < expressed.sum()
        profiles[has_zero] = profiles[has_zero] * (1 - expressed.sum() * _PROFILE_PSEUDOCOUNT) + _PROFILE_PSEUDOCOUNT

        def count_outliers(rows: slice) -> Ints:
            bulk = problem.bulk.read(rows)
            return (bulk > _OUTLIER_FRACTION * bulk.sum(axis=1, keepdims=True)).sum(axis=0)

        times = np.sum(list(thread_map(count_outliers, problem.bulk.blocks())), axis=0)
        outlier = times[problem.bulk_genes] / problem.bulk.shape[0] > _OUTLIER_SAMPLES
        keep = expressed[problem.reference_genes] & ~outlier
        genes = problem.reference_genes[keep]
        fitted_proportion = reference.type_sums.take(genes, axis=1).sum(axis=1) / reference.type_sums.sum(axis=1)
        if not fitted_proportion.all():
            names = [
                name
                for name, proportion in zip(reference.cell_types, fitted_proportion, strict=True)
                if proportion == 0
            ]
            raise InputError(
                f"InstaPrism leaves out genes that hold over 1% of a sample, here {outlier.sum():,} of {len(keep):,}, "
                f"and then no gene of {listing(names)} is left. Give it more genes, or use another method."
            )
        states = _States(closure(profiles.take(genes, axis=1)), labels[counted, 0])
        return states, problem.bulk_genes[keep], fitted_proportion


def _fit_cohort(
    problem: BasedProblem, genes: Ints, states: _States, n_steps: int, own: tuple[_States, Floats, int] | None = None
) -> tuple[Floats, Floats]:
    """Samples x states weights, and how far a type moved in each sample's last step.

    ``own`` is an earlier fit and a type: the last state's profile is then that type's expression in each sample.
    """

    def runs(rows: slice) -> Iterator[tuple[Floats, Floats]]:
        bulk = problem.bulk.read(rows, genes)
        if own is None:
            yield bulk, states.profiles
            return
        first, weights, code = own
        expected = weights[rows][:, first.types == code] @ first.profiles[first.types == code]
        for sample, profile in zip(bulk, closure(expected * bulk / (weights[rows] @ first.profiles)), strict=True):
            yield sample[None], np.vstack([states.profiles[:-1], profile])

    def fit_block(rows: slice) -> Floats:
        return np.hstack([_em_steps(bulk, profiles, n_steps) for bulk, profiles in runs(rows)])

    before, weights = np.hstack(list(thread_map(fit_block, problem.bulk.blocks(), "InstaPrism")))
    moves = (weights - before) @ indicator(states.types, len(problem.reference.cell_types)).T
    return weights, np.abs(moves).max(axis=1)


def _em_steps(bulk: Floats, profiles: Floats, n_steps: int) -> Floats:
    """The weights before and after the last step, from equal ones."""
    n_states, seen = len(profiles), np.flatnonzero(bulk.any(axis=0))
    # The kernel takes pairs of samples, and five states plus pairs. What is added has no weight.
    samples = np.zeros((len(bulk) + len(bulk) % 2, len(seen)))
    levels = np.zeros((max(5, n_states + 1 - n_states % 2), len(seen)))
    # With rows that sum to 1, every step keeps the weights' sum at 1.
    samples[: len(bulk)] = closure(bulk.take(seen, axis=1))
    samples[len(bulk) :] = samples[0]
    levels[:n_states] = profiles.take(seen, axis=1) + profiles[profiles > 0].min()
    levels /= levels[0].copy()  # a gene's scale cancels, so the first state needs no multiplication
    weights = np.zeros((2, len(samples), len(levels)))
    weights[1, :, :n_states] = 1 / n_states
    _iterate(samples, levels, weights[0], weights[1], n_steps)
    return weights[:, : len(bulk), :n_states]


@kernel(fastmath={"reassoc", "contract"})
def _iterate(bulk: Floats, levels: Floats, before: Floats, weights: Floats, n_steps: int) -> None:
    """``weights *= bulk / (weights @ levels) @ levels.T``, where ``levels[0]`` is 1.

    One pass does it all for two samples and five states, in registers. Further states add a pass before and after.
    BLAS is several times slower, since its products with so few states wait on memory.
    """
    one, two, gains = np.empty(_TILE), np.empty(_TILE), np.empty_like(weights)
    for _ in range(n_steps):
        gains[:] = 0
        for start in range(0, bulk.shape[1], _TILE):
            size = min(_TILE, bulk.shape[1] - start)
            for i in range(0, len(bulk), 2):
                u, v = weights[i], weights[i + 1]
                one[:], two[:] = u[0], v[0]
                for k in range(5, len(levels), 2):
                    a, b = levels[k, start:], levels[k + 1, start:]
                    a1, b1, a2, b2 = u[k], u[k + 1], v[k], v[k + 1]
                    for g in range(size):
                        one[g] += a1 * a[g] + b1 * b[g]
                        two[g] += a2 * a[g] + b2 * b[g]

                a, b, c, d = levels[1, start:], levels[2, start:], levels[3, start:], levels[4, start:]
                a1, b1, c1, d1, a2, b2, c2, d2 = u[1], u[2], u[3], u[4], v[1], v[2], v[3], v[4]
                first, second = bulk[i, start:], bulk[i + 1, start:]
                p0 = p1 = p2 = p3 = p4 = q0 = q1 = q2 = q3 = q4 = 0.0
                for g in range(size):
                    ag, bg, cg, dg = a[g], b[g], c[g], d[g]
                    x = one[g] + a1 * ag + b1 * bg + c1 * cg + d1 * dg
                    y = two[g] + a2 * ag + b2 * bg + c2 * cg + d2 * dg
                    inverse = 1 / (x * y)  # one division for both
                    x, y = first[g] * y * inverse, second[g] * x * inverse
                    one[g], two[g] = x, y
                    p0, p1, p2, p3, p4 = p0 + x, p1 + ag * x, p2 + bg * x, p3 + cg * x, p4 + dg * x
                    q0, q1, q2, q3, q4 = q0 + y, q1 + ag * y, q2 + bg * y, q3 + cg * y, q4 + dg * y
                for k, (p, q) in enumerate(((p0, q0), (p1, q1), (p2, q2), (p3, q3), (p4, q4))):
                    gains[i, k] += p
                    gains[i + 1, k] += q

                for k in range(5, len(levels), 2):
                    a, b = levels[k, start:], levels[k + 1, start:]
                    p0 = p1 = q0 = q1 = 0.0
                    for g in range(size):
                        p0, p1 = p0 + a[g] * one[g], p1 + b[g] * one[g]
                        q0, q1 = q0 + a[g] * two[g], q1 + b[g] * two[g]
                    gains[i, k], gains[i, k + 1] = gains[i, k] + p0, gains[i, k + 1] + p1
                    gains[i + 1, k], gains[i + 1, k + 1] = gains[i + 1, k] + q0, gains[i + 1, k + 1] + q1
        for i in range(len(weights)):
            for k in range(len(levels)):
                before[i, k], weights[i, k] = weights[i, k], weights[i, k] * gains[i, k]


def _update(
    problem: BasedProblem, genes: Ints, states: _States, weights: Floats, updated: Ints, malignant: int | None
) -> _States:
    """Give each updated type one state, the reads that it got in the whole cohort. The malignant type comes last."""

    def pool(rows: slice) -> Floats:
        return weights[rows].T @ (problem.bulk.read(rows, genes) / (weights[rows] @ states.profiles))

    reads = states.profiles * sum(thread_map(pool, problem.bulk.blocks()))
    pooled = closure(indicator(states.types, len(problem.reference.cell_types)) @ reads)
    updated = updated[np.argsort(updated == malignant, kind="stable")]
    kept = ~np.isin(states.types, updated)
    return _States(np.vstack([states.profiles[kept], pooled[updated]]), np.concatenate([states.types[kept], updated]))
