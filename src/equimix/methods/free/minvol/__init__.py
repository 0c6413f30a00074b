"""The default reference-free method: the simplex whose facets the genes lie on.

With ``d`` a gene's depth inside a facet, in standard deviations, it maximises
``sum(log(Phi(d) + absent * phi(d))) - pressure * log(volume)``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist

from ...._utils.matrix import closure
from ...._utils.messages import InputError, warn
from ...._utils.types import Floats, Modality
from ....solvers import least_squares, solve
from ..base import FreeFit, FreeMethod, FreeProblem
from .batches import ROUGHLY_NORMAL, without_batches
from .cloud import Genes, Subspace, find_subspace, informative_genes, locate
from .rank import SAFE_STEP, n_missed, noise_ceiling, steps, supported_subspace, widened
from .simplex import corner_doubt, near_corners, outermost, tighten

_MOST_TYPES = 30
# Many genes are silent in a type, whereas few probes are wholly methylated or unmethylated.
_ABSENT = {"expression": 5.0, "methylation": 1.5}
# How far from pure the purest of them may be without the data showing it.
_IMPURITY = {"expression": 0.005, "methylation": 0.02}
# Two types that share samples less than this look like two batches of one.
_MOST_OVERLAP = 0.1


@dataclass(frozen=True)
class Minvol(FreeMethod):
    """Find the cell types as the corners of the smallest simplex that holds the genes, up to their noise.

    The default of :func:`equimix.tl.iecp`. It has no settings and draws no random numbers but for intervals.

    Examples
    --------
    >>> from equimix.methods.free.base import FreeProblem
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.dirichlet([6, 3], size=12)
    >>> profiles = rng.dirichlet(np.full(500, 0.3), size=2)
    >>> fit = Minvol().fit(FreeProblem(truth @ profiles, n_types=2))
    >>> bool(np.abs(fit.proportions - truth).max() < 0.01)
    True
    """

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")
    scale_free: ClassVar[bool] = True
    ordered: ClassVar[bool] = True
    takes_known_profiles: ClassVar[bool] = True

    def fit(self, problem: FreeProblem) -> FreeFit:
        if problem.n_types > _MOST_TYPES:
            raise InputError(
                f"The default method finds at most {_MOST_TYPES} cell types, not {problem.n_types}. Lower `n_types`, "
                "or use `tl.deconvolve` with a reference."
            )
        genes = informative_genes(problem.x, problem.modality)
        if genes.n_independent < problem.n_types:
            raise InputError(
                f"Only {genes.n_independent} genes are measured in half of the samples, too few for "
                f"{problem.n_types} cell types. Give more genes, or ask for fewer types."
            )
        subspace = supported_subspace(genes, problem.n_types, max(1, problem.n_known))
        n_batches = 0
        if problem.modality == "expression" and subspace.size == problem.n_types and _has_rival(genes, subspace):
            genes, n_batches = without_batches(genes, widened(genes, subspace), problem.n_types, ROUGHLY_NORMAL)
            subspace = find_subspace(genes, problem.n_types) if n_batches else subspace
        solution = _solve(problem, genes, subspace)
        shares = solution.shares @ solution.membership
        n_known = problem.n_known
        order = np.append(np.arange(n_known), n_known + np.argsort(-shares.mean(axis=0)[n_known:], kind="stable"))
        solution = replace(solution, membership=solution.membership[:, order])
        draws = _draw_shares(solution, genes, problem) if problem.n_draws else None
        details = _report(solution, genes, n_batches)
        return FreeFit(shares[:, order], _type_profiles(solution), draws, details)


@dataclass(frozen=True, eq=False)
class _Solution:
    """A simplex, and the types made of its corners: one each, unless the data hold more or fewer corners."""

    subspace: Subspace
    facets: Floats
    doubt: Floats
    #: Samples x corners, genes x corners, and the factors that turn amounts into those shares.
    shares: Floats
    profiles: Floats
    scales: Floats
    #: Corners x types, rows summing to 1.
    membership: Floats


def _solve(problem: FreeProblem, genes: Genes, subspace: Subspace) -> _Solution:
    n_types = problem.n_types
    plain = _fit_corners(problem, genes, subspace)
    if plain.subspace.size < n_types:
        return _split(plain, n_types)
    if problem.known_profiles is not None:
        return plain
    # Two batches of one type can differ by more than a rare type shows, and then take its corner.
    solution, most = _join_batches(plain), min(2 * n_types, len(problem.x) - 2, genes.n_independent)
    while solution.membership.shape[1] < n_types and solution.subspace.size < most:
        if not n_missed(genes, solution.subspace):
            break
        solution = _join_batches(_fit_corners(problem, genes, find_subspace(genes, solution.subspace.size + 1)))
    return solution if solution.membership.shape[1] == n_types else plain


def _excess(genes: Genes, subspace: Subspace) -> float:
    """What the strongest component left out has beyond independent noise."""
    return max(subspace.spectrum[subspace.size :].max(initial=0) - noise_ceiling(genes, subspace), 0)


def _has_rival(genes: Genes, subspace: Subspace) -> bool:
    """Whether a component left out is more than noise, and strong enough to have leaked into those kept."""
    return SAFE_STEP * _excess(genes, subspace) > subspace.spectrum[subspace.size - 1]


def _fit_corners(problem: FreeProblem, genes: Genes, subspace: Subspace) -> _Solution:
    facets, doubt = _fit_simplex(genes, subspace, problem.known_profiles)
    amounts = _amounts(subspace.axes, facets)
    profiles, scales = _profiles(problem, amounts)
    return _Solution(subspace, facets, doubt, closure(amounts * scales), profiles, scales, np.eye(len(facets)))


def _split(solution: _Solution, n_types: int) -> _Solution:
    """Types that the data cannot separate most likely hide in the largest corners: divide those equally."""
    means = solution.shares.mean(axis=0)
    corners = np.arange(len(means))
    while len(corners) < n_types:
        corners = np.append(corners, np.argmax(means / np.bincount(corners)))
    return replace(solution, membership=closure(solution.membership[:, corners]))


def _join_batches(solution: _Solution) -> _Solution:
    """Join the two likest types for as long as each sample holds one or the other, mixed with the rest."""
    while solution.membership.shape[1] > 2:
        roots = np.sqrt(np.nan_to_num(_type_profiles(solution))).T
        pairs = np.transpose(np.triu_indices(len(roots), 1))
        kept, dropped = pairs[pdist(roots).argmin()]
        pair = (solution.shares @ solution.membership)[:, [kept, dropped]]
        together = pair.min(axis=1).sum() / pair.max(axis=1).sum()
        mixed_in = np.mean(np.abs(pair.sum(axis=1) - 0.5) < 0.4)
        if together > _MOST_OVERLAP or mixed_in < 0.75:
            break
        membership = solution.membership.copy()
        membership[:, kept] += membership[:, dropped]
        solution = replace(solution, membership=np.delete(membership, dropped, axis=1))
    return solution


def _type_profiles(solution: _Solution) -> Floats:
    return solution.profiles @ closure(solution.shares.mean(axis=0)[:, None] * solution.membership, axis=0)


def _fit_simplex(genes: Genes, subspace: Subspace, known: Floats | None) -> tuple[Floats, Floats]:
    size = subspace.size
    if size == 1:
        return subspace.axes.mean(axis=0, keepdims=True), np.zeros((1, 1))
    spread = np.sqrt(subspace.variances)
    chosen = near_corners(subspace.positions, spread, outermost(subspace.positions, spread))
    points, covariances = locate(genes, subspace, chosen)
    improve = partial(tighten, points, covariances, axes=subspace.axes, absent=_ABSENT[genes.modality])
    facets = improve(outermost(points, np.sqrt(np.einsum("gii->g", covariances) / size)))
    if known is not None:
        facets = improve(_pin_facets(facets, subspace, genes.ratios_of(known)), n_fixed=known.shape[1])
    return facets, corner_doubt(points, covariances, facets, _IMPURITY[genes.modality])


def _pin_facets(facets: Floats, subspace: Subspace, known: Floats) -> Floats:
    """Put first, in place of the likest ones, the facets that give the genes their known coordinates."""
    n_known = known.shape[1]
    usable = np.isfinite(known).all(axis=1)
    positions, known, variances = subspace.positions[usable], known[usable], subspace.variances[usable]
    weights = 1 / (variances + 0.01)
    # Noise in the positions would flatten a plain regression.
    gram = (positions.T * weights) @ positions - weights @ variances * np.eye(len(facets))
    pinned = np.linalg.solve(gram, (positions.T * weights) @ known).T
    likeness = np.corrcoef(pinned @ positions.T, facets @ positions.T)[:n_known, n_known:]
    replaced = linear_sum_assignment(np.nan_to_num(likeness), maximize=True)[1]
    centre = positions.mean(axis=0)
    pinned *= (facets[replaced] @ centre / (pinned @ centre))[:, None]
    others = np.delete(facets, replaced, axis=0)
    return np.vstack([pinned, others + (facets[replaced] - pinned).sum(axis=0) / max(1, len(others))])


def _amounts(axes: Floats, facets: Floats) -> Floats:
    """Samples x types: each type's share over its mean share."""
    return np.maximum(axes @ np.linalg.inv(facets), 0)


def _profiles(problem: FreeProblem, amounts: Floats) -> tuple[Floats, Floats]:
    """Genes x types profiles, and the factors that turn the amounts into shares."""
    x = problem.x
    if problem.modality == "methylation":
        scales = np.maximum(least_squares(amounts, np.ones((1, len(x))))[0], 1e-3)
        profiles = least_squares(closure(amounts * scales), x.T, "box")
    else:
        totals = x.sum(axis=1) / x.sum(axis=1).mean()
        profiles = solve(amounts.T @ amounts, x.T @ (amounts / totals[:, None]))
        scales = np.maximum(closure(profiles.sum(axis=0)), 1e-9)
        profiles /= scales
    if problem.known_profiles is not None:
        for fitted, known in zip(profiles.T, problem.known_profiles.T, strict=False):
            given = ~np.isnan(known)
            factor = 1 if problem.modality == "methylation" else fitted[given].sum() / known[given].sum()
            fitted[given] = factor * known[given]
    return profiles, scales


def _draw_shares(solution: _Solution, genes: Genes, problem: FreeProblem) -> Floats:
    """Move the facets within their doubt and the samples within their noise, and divide shared corners at random."""
    subspace, rng = solution.subspace, problem.rng
    n_samples, size = subspace.axes.shape
    strengths = np.maximum(subspace.spectrum[:size], subspace.noise)
    independent = subspace.noise / strengths * (1 + subspace.noise / strengths) / genes.n_independent
    # Donor and batch effects do not average out over genes.
    structured = _excess(genes, subspace) / strengths / n_samples
    corners = np.linalg.inv(solution.facets)
    spread = np.sqrt((independent + structured) @ corners**2) / subspace.sample_weights[:, None]
    # All samples share a draw's numbers: each one's interval is the same for it, and free of their order.
    amounts = subspace.axes @ corners + spread * rng.standard_normal((problem.n_draws, 1, size))
    shifts = solution.doubt * rng.standard_normal((problem.n_draws, size, size))
    changes = np.eye(size) * (1 - shifts.sum(axis=1, keepdims=True)) + shifts
    parts = closure(solution.membership * rng.exponential(size=(problem.n_draws, *solution.membership.shape)))
    # The scales are the barycentric coordinates of the samples' totals, and move with the facets.
    scales = np.maximum(changes @ solution.scales, solution.scales / 10)
    return closure(_amounts(amounts, changes) * scales[:, None, :]) @ parts


def _report(solution: _Solution, genes: Genes, n_batches: int) -> dict[str, object]:
    """Warn of what the data cannot support, and return it for the record."""
    n_samples, size = solution.subspace.axes.shape
    n_types = solution.membership.shape[1]
    unresolved = np.flatnonzero(solution.membership.max(axis=0) < 1)
    if len(unresolved):
        warn(
            f"The data show only {size} of the {n_types} cell types asked for. The types in columns "
            f"{', '.join(map(str, unresolved + 1))} (counting from 1) cannot be told apart: they are equal parts of "
            "a component, and only their sum is measured. Ask for fewer types, or add samples that differ more."
        )
    elif n_samples == size:
        warn("With as many cell types as samples, noise cannot be told from a cell type. Add samples if you can.")
    elif size > n_types:
        warn(
            f"{size} components were joined into {n_types} cell types, because some are alike and never share a "
            f"sample, as batches of one type are. Ask for {size} types to see them apart."
        )
    elif n_batches or _has_rival(genes, solution.subspace):
        removed = f" (components removed as batch effects: {n_batches})" if n_batches else ""
        warn(
            f"The samples vary in more ways than {n_types} cell types explain{removed}, so the proportions may follow "
            "donors, batches or further types. Check `tl.choose_n_types` and `tl.markers`, or use a reference."
        )
    step = steps(solution.subspace)[size - 1] if n_samples > size else np.nan
    return {
        "n_components": size,
        "unresolved_types": unresolved,
        "signal_to_noise": float(step),
        "n_batch_effects": n_batches,
    }
