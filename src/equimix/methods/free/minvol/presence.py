"""Which of the types that a user names are in the samples at all."""

from dataclasses import replace

import numpy as np

from ...._utils.matrix import closure
from ...._utils.types import Bools, Floats, Ints
from ..base import FreeProblem
from ..selection import moments, top
from .cloud import informative_genes
from .corners import Corners
from .rank import is_mixture, supported_subspace

_N_OWN_GENES = 25
# The samples have less than this of a known profile's own genes if it is absent; but another platform can do that too,
# so where no simplex shows the types, it takes the second figure.
_FAINT, _MISSING = 0.1, 0.002
# Below this standard deviation of its share, a known methylation profile counts as absent.
_LEAST_VARIATION = 0.005
# A list is silent below this part of the mean expressed gene, or of the median list.
_SILENT = 0.02
_GENOME_WIDE = 5000


def own_genes(problem: FreeProblem) -> list[Ints]:
    """For each known expression profile, the bright genes that it has most of, against the samples and the others."""
    assert problem.known_profiles is not None
    known, means = np.nan_to_num(problem.known_profiles), problem.x.mean(axis=0)
    lists = []
    for number, own in enumerate(known.T):
        rivals = np.column_stack([means, np.delete(known, number, axis=1)]).max(axis=1)
        lists.append(
            top(own / (rivals + 0.2 * means.mean()), min(_N_OWN_GENES, max(1, int(np.count_nonzero(own)) // 10)))
        )
    return lists


def are_present(problem: FreeProblem) -> Bools:
    """For each type with a known profile or with markers."""
    if problem.markers is not None:
        return _are_expressed(problem.x.mean(axis=0), problem.markers)
    if problem.known_profiles is None:
        return np.zeros(0, dtype=bool)
    if problem.assay.is_bounded:
        return np.array([_varies(problem.x, known) for known in problem.known_profiles.T])
    means = problem.x.mean(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = means[:, None] / problem.known_profiles
    levels = np.array([np.median(own[genes]) for own, genes in zip(ratios.T, own_genes(problem), strict=True)])
    if levels.min() > _FAINT:
        return levels > _FAINT
    blind = replace(problem, known_profiles=None)
    genes = informative_genes(blind)
    subspace = supported_subspace(genes, problem.n_types)
    if is_mixture(genes, subspace):
        return (levels > _FAINT) | _have_corners(problem.known_profiles, Corners.find(blind, genes, subspace))
    return levels > _MISSING * np.minimum(np.nanmedian(ratios[means > np.median(means)], axis=0), 1)


def _have_corners(known: Floats, corners: Corners) -> Bools:
    """Whether each profile has the purest markers of some corner. The data choose those, so no platform can."""
    covered = ~np.isnan(known).any(axis=1)
    found, known = closure(corners.profiles[covered], axis=0), closure(known[covered], axis=0)
    leads = found / (found.sum(axis=1, keepdims=True) + found.mean())
    purest = [(top(lead, _N_OWN_GENES), own) for lead, own in zip(leads.T, found.T, strict=True)]
    return (
        np.max([np.median(known[genes] / (own[genes, None] + 1e-300), axis=0) for genes, own in purest], axis=0) > 0.3
    )


def _are_expressed(means: Floats, markers: list[Ints]) -> Bools:
    expressed = means[means > 0]
    background = np.quantile(expressed, 0.05) if len(expressed) > _GENOME_WIDE else 0  # of an array
    levels = np.array([np.quantile(means[genes], 0.6) - background if len(genes) else 0 for genes in markers])
    return levels > _SILENT * max(expressed.mean(), np.median(levels))


def _varies(betas: Floats, known: Floats) -> bool:
    """Other types have a background at a type's own probes, so only their variation shows it."""
    gaps = np.nan_to_num(known - moments(betas)[0])
    probes = top(np.abs(gaps), _N_OWN_GENES)
    changes = np.nan_to_num(betas[:, probes] - moments(betas[:, probes])[0])
    return bool(np.std(changes @ gaps[probes]) > _LEAST_VARIATION * gaps[probes] @ gaps[probes])
