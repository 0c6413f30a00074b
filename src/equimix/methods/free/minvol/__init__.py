"""The default reference-free method: a simplex where mixing explains the samples, and markers where it does not.

The simplex is that whose facets the genes lie on. With ``d`` a gene's depth inside a facet, in standard deviations, it
maximises ``sum(log(Phi(d) + absent * phi(d))) - pressure * log(volume)``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ...._utils.messages import InputError, warn
from ...._utils.modality import assay_of
from ...._utils.types import Bools, Floats, Modality
from ..base import FreeFit, FreeMethod, FreeProblem
from .batches import LEAST_GENES, ROUGHLY_NORMAL, without_batches
from .cloud import Genes, Subspace, find_subspace, informative_genes
from .corners import Corners
from .guided import Cohort, Course, fit_courses, marker_courses
from .modules import find_modules, look_like_types
from .presence import are_present, own_genes
from .rank import DECISIVE_STEP, has_rival, is_mixture, steps, supported_subspace, widened
from .samples import DistinctSamples

_MOST_TYPES = 30


@dataclass(frozen=True)
class Minvol(FreeMethod):
    """Find the cell types as the corners of the genes' simplex or, in a cohort that has none, by their markers.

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
        present = are_present(problem)
        present = np.append(present, np.ones(problem.n_types - len(present), dtype=bool))
        samples = DistinctSamples.of(problem)
        fit = _fit(_without_absent(replace(problem, x=samples.merge(problem.x)), present))
        fit = samples.spread(_in_order(fit, problem, present), problem)
        return replace(fit, details={**fit.details, "sample_groups": samples.groups})


def _without_absent(problem: FreeProblem, present: Bools) -> FreeProblem:
    if not present.any():
        raise InputError(
            "None of the named types is in these samples: their genes are not expressed. Check the tissue and species."
        )
    known, markers = problem.known_profiles, problem.markers
    if known is not None:
        known = known[:, present[: problem.n_known]] if present[: problem.n_known].any() else None
    if markers is not None:
        markers = [genes for genes, is_present in zip(markers, present, strict=False) if is_present] or None
    return replace(problem, n_types=int(present.sum()), known_profiles=known, markers=markers)


def _fit(problem: FreeProblem) -> FreeFit:
    genes = informative_genes(problem)
    if genes.n_independent < problem.n_types:
        raise InputError(
            f"Only {genes.n_independent} genes are measured in half of the samples, too few for "
            f"{problem.n_types} cell types. Give more genes, or ask for fewer types."
        )
    subspace = supported_subspace(genes, problem.n_types, max(1, problem.n_known))
    wide = widened(genes, subspace) if subspace.size == problem.n_types and has_rival(genes, subspace) else subspace
    cleared, space, n_batches = _less_batches(genes, subspace, wide)
    step = steps(space)[space.size - 1] if len(problem.x) > space.size else np.nan
    details: dict[str, Any] = {"n_components": space.size, "signal_to_noise": float(step), "n_batch_effects": n_batches}

    corners: Corners | None = (found := Corners.find(problem, cleared, space))
    can_use_markers = problem.markers is not None or genes.n_independent >= LEAST_GENES
    if problem.assay.has_genes and space.size > 1 and can_use_markers:
        corners = found if is_mixture(cleared, space) or look_like_types(cleared, found.shares) else None
    if corners is not None and problem.markers is not None:
        corners = corners.named_by(problem.markers)
    if corners is None:
        if problem.markers is None:
            warn(
                "The samples vary in more than their composition, so the types are sets of genes that behave like "
                "markers. Some may follow donors or a stimulus, and mean shares and bounds are rough. Give `markers=` "
                f"or a reference if you can. {_advice(genes, wide, problem.n_types)}"
            )
        fit = _fit_markers(problem, genes)
        return replace(
            fit, details=details | {"model": "markers", "n_batch_effects": 0, "n_components": problem.n_types}
        )
    if n_batches or has_rival(cleared, space):
        removed = f", and {n_batches} component(s) without markers were removed" if n_batches else ""
        advice = _advice(genes, space if n_batches else wide, problem.n_types)
        warn(f"The samples vary in more than their composition{removed}. {advice}")
    fit = corners.as_fit(problem)
    return replace(fit, details=fit.details | details | {"model": "simplex"})


def _advice(genes: Genes, wide: Subspace, n_types: int) -> str:
    """The number of types is blamed only if a greater one leads clearly down to noise."""
    if wide.size > n_types and is_mixture(genes, wide) and steps(wide)[wide.size - 1] > DECISIVE_STEP:
        return f"They hold {wide.size} components: if there are no batches or repeated donors, raise `n_types`."
    return "Name known causes, such as batch or sex, with `covariates=`."


def _less_batches(genes: Genes, subspace: Subspace, wide: Subspace) -> tuple[Genes, Subspace, int]:
    """Without the components that have no markers, but only if nothing but the types is left then."""
    if assay_of(genes.modality).has_genes and wide.size > subspace.size:
        cleared, n_batches = without_batches(genes, wide, subspace.size, ROUGHLY_NORMAL)
        if n_batches and is_mixture(cleared, space := find_subspace(cleared, subspace.size)):
            return cleared, space, n_batches
    return genes, subspace, 0


def _fit_markers(problem: FreeProblem, genes: Genes) -> FreeFit:
    cohort = Cohort.of(problem.x)
    lists = problem.markers or (own_genes(problem) if problem.n_known else [])
    courses = marker_courses(cohort, lists)
    if n_unnamed := problem.n_types - len(lists):
        taken = np.reshape([one.amounts for one in courses], (len(lists), len(problem.x))).T
        courses += [Course.of(cohort, module) for module in find_modules(cohort, genes, n_unnamed, taken)]
    return fit_courses(problem, cohort, genes, courses)


def _in_order(fit: FreeFit, problem: FreeProblem, present: Bools) -> FreeFit:
    """Named types first, the absent ones among them at zero; then the others by falling mean share."""
    assert fit.profiles is not None
    n_named = int(present[: problem.n_known + len(problem.markers or ())].sum())
    by_share = np.argsort(-fit.proportions.mean(axis=0)[n_named:], kind="stable")
    order = np.append(np.arange(n_named), n_named + by_share)

    def arranged(values: Floats, absent: float = 0) -> Floats:
        whole = np.full((*values.shape[:-1], len(present)), absent, dtype=values.dtype)
        whole[..., present] = values[..., order]
        return whole

    profiles, details = arranged(fit.profiles), dict(fit.details)
    if problem.known_profiles is not None:
        absent = np.flatnonzero(~present)
        profiles[:, absent] = np.nan_to_num(problem.known_profiles[:, absent])
    corners = pd.Series(arranged(details.pop("corner", np.arange(len(order))), -1))
    shared = [
        list(types + 1) for corner, types in corners.groupby(corners).groups.items() if corner >= 0 and len(types) > 1
    ]
    if shared:
        warn(
            f"The data show only {details['n_components']} of the {present.sum()} types asked for. Counting from 1, "
            + "; ".join(f"columns {', '.join(map(str, types))} are equal parts of one component" for types in shared)
            + ". Only their sum is measured: ask for fewer types, or add samples that differ more."
        )
    details |= {
        "unresolved_types": np.sort(np.concatenate([[], *shared])).astype(int) - 1,
        "absent_types": np.flatnonzero(~present),
    }
    return FreeFit(arranged(fit.proportions), profiles, None if fit.draws is None else arranged(fit.draws), details)
