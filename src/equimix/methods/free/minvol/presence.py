"""Which of the types that a user names are in the samples at all."""

from dataclasses import replace

import numpy as np

from ...._utils.matrix import closure
from ...._utils.types import Bools, Floats, Ints
from ..base import FreeProblem
from ..selection import moments, top
from .constants import MARKERS, PREPARATION
from .corners import Corners
from .rank import is_mixture, supported_subspace
from .scores import Cohort
from .subspace import informative_genes


def specific_genes(problem: FreeProblem) -> list[Ints]:
    """For each known expression profile, the genes of largest fold change over the samples and the other profiles."""
    assert problem.known_profiles is not None
    known, means = np.nan_to_num(problem.known_profiles), problem.x.mean(axis=0)
    lists = []
    for number, own in enumerate(known.T):
        others = np.column_stack([means, np.delete(known, number, axis=1)]).max(axis=1)
        lists.append(
            top(
                own / (others + PREPARATION.specific_pseudocount * means.mean()),
                min(PREPARATION.n_specific_genes, max(1, int(np.count_nonzero(own)) // 10)),
            )
        )
    return lists


def are_present(problem: FreeProblem) -> Bools:
    """For each type with a known profile or with markers."""
    if problem.markers is not None:
        return _are_marked(problem, problem.markers)
    if problem.known_profiles is None:
        return np.zeros(0, dtype=bool)
    if problem.assay.is_bounded:
        return np.array([_varies(problem.x, known) for known in problem.known_profiles.T])
    means = problem.x.mean(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = means[:, None] / problem.known_profiles
    levels = np.array([np.median(own[genes]) for own, genes in zip(ratios.T, specific_genes(problem), strict=True)])
    if levels.min() > PREPARATION.present_level:
        return levels > PREPARATION.present_level
    blind = replace(problem, known_profiles=None)
    genes = informative_genes(blind)
    subspace = supported_subspace(genes, problem.n_types)
    if is_mixture(genes, subspace):
        return (levels > PREPARATION.present_level) | _have_corners(
            problem.known_profiles, Corners.find(blind, genes, subspace)
        )
    return levels > PREPARATION.absent_level * np.minimum(np.nanmedian(ratios[means > np.median(means)], axis=0), 1)


def _have_corners(known: Floats, corners: Corners) -> Bools:
    """Whether each profile has the purest markers of some corner. The data choose those, so no platform can."""
    covered = ~np.isnan(known).any(axis=1)
    found, known = closure(corners.profiles[covered], axis=0), closure(known[covered], axis=0)
    purities = found / (found.sum(axis=1, keepdims=True) + found.mean())
    purest = [(top(purity, PREPARATION.n_specific_genes), own) for purity, own in zip(purities.T, found.T, strict=True)]
    return (
        np.max([np.median(known[genes] / (own[genes, None] + 1e-300), axis=0) for genes, own in purest], axis=0)
        > PREPARATION.corner_level
    )


def _are_marked(problem: FreeProblem, markers: list[Ints]) -> Bools:
    """Low markers still measure a rare type if their usual levels are known, or if they vary together."""
    present = _are_expressed(problem.x.mean(axis=0), markers)
    if present.any() and not present.all():
        cohort, lineages = Cohort.of(problem.x), problem.lineages or [None] * len(markers)
        for number in np.flatnonzero(~present):
            present[number] = lineages[number] is not None or _vary_together(cohort, markers[number])
    return present


def _vary_together(cohort: Cohort, genes: Ints) -> bool:
    """Whether the genes correlate more than any of the lists of their neighbours in level, which share a background."""
    if len(genes) < 2 or len(cohort.x) < MARKERS.least_samples:
        return False

    def correlation(columns: Ints) -> float:
        units = np.sqrt(cohort.ratios(columns))
        units = (units - units.mean(axis=0)) / (units.std(axis=0) + 1e-12)
        return float((units.sum(axis=1).var() / len(columns) - 1) / (len(columns) - 1))

    others = np.setdiff1d(np.flatnonzero(cohort.means), genes)
    others = others[np.argsort(cohort.means[others], kind="stable")]
    places = np.searchsorted(cohort.means[others], cohort.means[genes]) + np.arange(len(genes))
    shifts = len(genes) * (np.arange(PREPARATION.n_null_lists) - PREPARATION.n_null_lists // 2)
    places = np.clip(places, -shifts[0], None)
    null = [correlation(others.take(places + shift, mode="wrap")) for shift in shifts]
    return correlation(genes) > max(MARKERS.least_correlation**2, *null)


def _are_expressed(means: Floats, markers: list[Ints]) -> Bools:
    expressed = means[means > 0]
    background = (
        np.quantile(expressed, PREPARATION.background_quantile) if len(expressed) > PREPARATION.genome_wide else 0
    )
    levels = np.array(
        [np.quantile(means[genes], PREPARATION.list_quantile) - background if len(genes) else 0 for genes in markers]
    )
    return levels > PREPARATION.silent_level * max(expressed.mean(), np.median(levels))


def _varies(betas: Floats, known: Floats) -> bool:
    """Other types have a background at a type's own probes, so only their variation shows it."""
    differences = np.nan_to_num(known - moments(betas)[0])
    probes = top(np.abs(differences), PREPARATION.n_specific_genes)
    changes = np.nan_to_num(betas[:, probes] - moments(betas[:, probes])[0])
    return bool(
        np.std(changes @ differences[probes]) > PREPARATION.least_variation * differences[probes] @ differences[probes]
    )
