"""The default reference-free method: the simplex whose facets the genes lie on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._matrix import closure
from ..._messages import InputError, warn
from ..._types import Floats, Ints, Modality
from ...solvers import least_squares
from .base import FreeFit, FreeMethod, FreeProblem
from .minvol_cloud import Genes, Subspace, find_subspace, informative_genes, locate
from .minvol_rank import n_above_noise, noise_ceiling, steps
from .minvol_simplex import corner_doubt, near_corners, outermost, tighten

# Many genes are silent in a type, whereas few probes are wholly methylated or unmethylated.
_ABSENT = {"expression": 4.0, "methylation": 1.0}
# A component left out that is over half as strong as one kept has leaked into it.
_LEAST_STEP = 2.0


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
    has_draws: ClassVar[bool] = True
    takes_known_profiles: ClassVar[bool] = True

    def fit(self, problem: FreeProblem) -> FreeFit:
        genes = informative_genes(problem.x, problem.modality)
        if genes.n_independent < problem.n_types:
            raise InputError(
                f"Only {genes.n_independent} genes are measured in half of the samples, too few for "
                f"{problem.n_types} cell types. Give more genes, or ask for fewer types."
            )
        subspace = find_subspace(genes, problem.n_types)
        n_known = 0 if problem.known_profiles is None else problem.known_profiles.shape[1]
        n_found = n_above_noise(genes, subspace)
        if n_found < problem.n_types:
            subspace = find_subspace(genes, n_found)
        facets, doubt = _fit_simplex(genes, subspace, problem.known_profiles)
        amounts = _amounts(subspace.axes, facets)
        profiles, scales = _profiles(problem, amounts)
        shares = closure(amounts * scales)

        order = np.append(np.arange(n_known), n_known + np.argsort(-shares.mean(axis=0)[n_known:]))
        sources = order[_split_largest(shares.mean(axis=0)[order], problem.n_types)]
        copies = np.bincount(sources)[sources]
        draws = None
        if problem.n_draws:
            draws = closure(_draw_amounts(genes, subspace, facets, doubt, problem) * scales)[:, :, sources]
            splits = problem.rng.exponential(size=draws.shape)
            draws *= splits / (splits @ (sources[:, None] == sources))
        details = _report(genes, subspace, sources)
        return FreeFit(shares[:, sources] / copies, profiles[:, sources], draws, details)


def _fit_simplex(genes: Genes, subspace: Subspace, known: Floats | None) -> tuple[Floats, Floats]:
    size = subspace.axes.shape[1]
    if size == 1:
        return subspace.axes.mean(axis=0, keepdims=True), np.zeros((1, 1))
    spread = np.sqrt(subspace.variances)
    chosen = near_corners(subspace.positions, spread, outermost(subspace.positions, spread))
    points, covariances = locate(genes, subspace, chosen)
    start = outermost(points, np.sqrt(np.einsum("gii->g", covariances) / size))
    facets = tighten(points, covariances, start, absent=_ABSENT[genes.modality])
    if known is not None:
        facets = _pin_facets(facets, subspace, genes.ratios_of(known))
        facets = tighten(points, covariances, facets, absent=_ABSENT[genes.modality], n_fixed=known.shape[1])
    return facets, corner_doubt(points, covariances, facets)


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
        profiles = least_squares(amounts * totals[:, None], x.T)
        scales = np.maximum(closure(profiles.sum(axis=0)), 1e-9)
        profiles /= scales
    if problem.known_profiles is not None:
        for fitted, known in zip(profiles.T, problem.known_profiles.T, strict=False):
            given = ~np.isnan(known)
            factor = 1 if problem.modality == "methylation" else fitted[given].sum() / known[given].sum()
            fitted[given] = factor * known[given]
    return profiles, scales


def _split_largest(means: Floats, n_types: int) -> Ints:
    """The fitted component behind each type. Types that the data cannot separate hide in the largest ones."""
    sources = np.arange(len(means))
    while len(sources) < n_types:
        sources = np.append(sources, np.argmax(means / np.bincount(sources)))
    return sources


def _draw_amounts(genes: Genes, subspace: Subspace, facets: Floats, doubt: Floats, problem: FreeProblem) -> Floats:
    """Move the facets within their doubt, and the samples within the noise of the axes."""
    n_samples, size = subspace.axes.shape
    strengths = np.maximum(subspace.spectrum[:size], subspace.noise)
    independent = subspace.noise / strengths * (1 + subspace.noise / strengths) / genes.n_independent
    # Donor and batch effects do not average out over genes.
    structured = max(subspace.spectrum[size:].max(initial=0) - noise_ceiling(genes, subspace), 0)
    spread = np.sqrt(independent + structured / strengths / n_samples) / subspace.sample_weights[:, None]
    axes = subspace.axes + spread * problem.rng.standard_normal((problem.n_draws, n_samples, size))
    shifts = doubt * problem.rng.standard_normal((problem.n_draws, size, size))
    changes = np.eye(size) * (1 - shifts.sum(axis=1, keepdims=True)) + shifts
    return _amounts(axes, changes @ facets)


def _report(genes: Genes, subspace: Subspace, sources: Ints) -> dict[str, object]:
    """Warn of what the data cannot support, and return it for the record."""
    n_samples, size = subspace.axes.shape
    unresolved = np.flatnonzero(np.bincount(sources)[sources] > 1)
    step = steps(subspace)[size - 1] if n_samples > size else np.nan
    if len(unresolved):
        warn(
            f"The data show only {size} of the {len(sources)} cell types asked for. The types in columns "
            f"{', '.join(map(str, unresolved + 1))} (counting from 1) cannot be told apart: they are equal parts of "
            "a component, and only their sum is measured. Ask for fewer types, or add samples that differ more."
        )
    elif n_samples == size:
        warn("With as many cell types as samples, noise cannot be told from a cell type. Add samples if you can.")
    elif step < _LEAST_STEP and subspace.spectrum[size] > 1.5 * noise_ceiling(genes, subspace):
        warn(
            f"Other variation is nearly as strong as the weakest of the {size} cell types, so the proportions may "
            "follow donors, batches or further types. Check `tl.choose_n_types` and the types' markers."
        )
    return {"n_resolved": size, "unresolved_types": unresolved, "signal_to_noise": float(step)}
