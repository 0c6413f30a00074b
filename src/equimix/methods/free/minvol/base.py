"""The stages before and after the simplex or the marker model."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from itertools import compress
from typing import ClassVar

import numpy as np
import pandas as pd

from ...._utils.messages import Function, InputError, Parameter, warn
from ...._utils.types import Bools, Floats
from ..base import FreeFit, FreeMethod, FreeProblem
from .constants import PREPARATION
from .presence import are_present
from .samples import DistinctSamples
from .subspace import Genes, informative_genes


class PreparedMethod(FreeMethod):
    """A model that sees only the types that are present, the distinct samples and the informative genes."""

    scale_free: ClassVar[bool] = True
    ordered: ClassVar[bool] = True
    takes_known_profiles: ClassVar[bool] = True
    takes_markers: ClassVar[bool] = True

    @abstractmethod
    def fit_prepared(self, problem: FreeProblem, genes: Genes) -> FreeFit:
        """The model itself."""

    def fit(self, problem: FreeProblem) -> FreeFit:
        if problem.n_types > PREPARATION.most_types:
            raise InputError(
                f"The method {self.name!r} finds at most {PREPARATION.most_types} cell types. Lower ",
                Parameter("n_types"),
                ", or use ",
                Function("tl.deconvolve"),
                " with a reference.",
            )
        present = are_present(problem)
        present = np.append(present, np.ones(problem.n_types - len(present), dtype=bool))
        samples = DistinctSamples.of(problem)
        # Markers tell what an unusual sample holds, and it cannot take a component from them.
        fitted = samples if problem.markers is None else samples.with_outliers()
        prepared = _without_absent(replace(problem, x=fitted.merge(problem.x)), present)
        fit = self.fit_prepared(prepared, _enough_genes(prepared))
        fit = fitted.spread(_in_order(fit, problem, present), problem)
        return replace(fit, details={**fit.details, "sample_groups": samples.groups})


def _enough_genes(problem: FreeProblem) -> Genes:
    genes = informative_genes(problem)
    if genes.n_independent < problem.n_types:
        raise InputError(
            f"Only {genes.n_independent} genes are measured in half of the samples, too few for "
            f"{problem.n_types} cell types. Give more genes, or ask for fewer types."
        )
    return genes


def _without_absent(problem: FreeProblem, present: Bools) -> FreeProblem:
    if not present.any():
        raise InputError(
            "None of the named types is in these samples: their genes are not expressed. Check the tissue and species."
        )
    known = problem.known_profiles
    if known is not None:
        known = known[:, present[: problem.n_known]] if present[: problem.n_known].any() else None
    markers = list(compress(problem.markers or (), present)) or None
    lineages = list(compress(problem.lineages or (), present)) or None
    return replace(problem, n_types=int(present.sum()), known_profiles=known, markers=markers, lineages=lineages)


def _in_order(fit: FreeFit, problem: FreeProblem, present: Bools) -> FreeFit:
    """Named types first, the absent ones among them at zero; then the others by falling mean proportion."""
    assert fit.profiles is not None
    n_named = int(present[: problem.n_known + len(problem.markers or ())].sum())
    by_mean = np.argsort(-fit.proportions.mean(axis=0)[n_named:], kind="stable")
    order = np.append(np.arange(n_named), n_named + by_mean)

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
    draws, sizes = (None if values is None else arranged(values) for values in (fit.draws, fit.sizes))
    return FreeFit(arranged(fit.proportions), profiles, draws, details, sizes)
