"""Choose the constants of ``gls`` and of unknown content with one study left out at a time: see ``left_out``."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cases as data
import numpy as np
import pandas as pd
from common import SHARED, main
from left_out import leave_out
from ready import CASES as READY
from tumours import PURITIES, cohorts

import equimix as em
from equimix._utils.matrix import closure
from equimix.methods import GLS
from equimix.methods.based.base import BasedProblem
from equimix.methods.based.estimate import Estimate, estimate
from equimix.methods.based.gls.constants import CONSTANTS as OF_GLS
from equimix.methods.unknown import estimate_unknown
from equimix.methods.unknown.constants import CONSTANTS as OF_UNKNOWN
from equimix.tl._matched import Matched
from equimix.tl._other import unexplained_in_unit

REGRESSION = {
    "n_markers": [1000, 4000],
    "marker_pseudocount": [0.001, 0.01],
    "donor_weight_cells": [1e-9, 50],
    "cells_per_type": [100],
    "n_axes": [10, 40],
    "many_counts": [1e-6, 50],
    "pseudocount": [0.003, 0.03],
    "few_reads": [1, 5],
    "platform_df": [3, 10],
    "sample_df": [10, 100],
    "sample_variance": [0.01, 0.05],
    "small_platform_variance": [0.1, 99],
    "cohort_axes": [1, 6],
    "dirichlet_count": [0, 12],
    "few_types": [99],
    "dirichlet_offset": [0.003, 0.03],
    "tempering": [0, 1],
    "unknown_variance": [0, 1],
    "residual_skew": [0, 10],
    "same_platform": [1e-6, 0.3, 1e6],
    "type_scale_sd": [1e-6, 0.2],
    "donor_error": [0, 0.7],
    "most_noise": [0.4, 1],
    "least_signal": [0.01],
    "probe_df": [5, 1e6],
    "contrast_variance": [0, 0.5],
}
UNKNOWN = {
    "pseudocount": [0.01, 0.05],
    "marker_pseudocount": [0.04, 0.2],
    "least_score": [0],
    "n_markers": [50, 200],
    "n_common": [300, 1000],
    "type_effect_sd": [1e-3, 0.6],
    "unanimous": [0.15],
    "differing": [0.05, 0.15],
    "level_quantiles": [(0.5, 0.5), (0.75, 0.75)],
    "level_markers": [100, 500],
    "level_sd": [0.03, 0.15],
    "level_df": [(4, 4)],
    "level_skew": [1],
    "signature_level_sd": [0.3, 1.5],
    "n_unknown_markers": [30, 100],
    "marker_moderation": [0, 0.25],
    "least_excess": [1, 2],
    "artefact_sd": [0, 0.3],
    "bound_sd": [0.03, 0.1],
    "upper_bound_fails": [0.03, 1],
    "listed_fractions": [(0, 1)],
    "lineage_sd": [0.25, 0.7],
    "df": [2, 30],
    "complete": [0.3, 0.7],
    "spreads": [(0.03, 0.35)],
    "contamination": [0.01, 0.1],
    "noise": [(0.1,)],
    "leak": [0.005, 0.05],
    "effective_samples": [3, 10],
    "huber_width": [0.01, 1],
}
# Cases are named for their samples. These names are of one study.
_STUDIES = {"pancreas": "segerstolpe", "islets": "segerstolpe", "brain": "velmeshev", "3": "lines", "6": "lines"}


@dataclass(frozen=True)
class Regression:
    """Scores the known types, given the true unknown proportion."""

    case: data.Case

    @property
    def study(self) -> str:
        first = re.split("[ _+]", self.case.name)[0]
        return _STUDIES.get(first, first)

    @cached_property
    def problem(self) -> BasedProblem:
        case = self.case
        matched = Matched.of(case.bulk, case.reference(), case.modality, layer=None, scale=None, mask_var=None)
        return replace(matched.problem, unit=case.unit)

    def scores(self) -> dict[str, float]:
        known = self.case.truth.drop(columns="other", errors="ignore")
        labels = [self.case.merge.get(name, name) for name in self.problem.reference.cell_types]
        found = (
            pd.DataFrame(estimate(GLS(), replace(self.problem, signatures={})).proportions.T).groupby(labels).sum().T
        )
        found = closure(found[known.columns].to_numpy()) * known.sum(axis=1).to_numpy()[:, None]
        varying = known.loc[:, known.std() > 1e-9]
        r = varying.corrwith(pd.DataFrame(found, known.index, known.columns)[varying.columns]).fillna(0).mean()
        rmse = np.log(max(np.sqrt(np.mean((found - known.to_numpy()) ** 2)), 0.005))
        return {"loss": rmse - r, "rmse": rmse, "r": r}


class UnknownContent(Regression):
    """Scores the unknown proportion, given the known types' fit, by its mean absolute error."""

    @cached_property
    def fit(self) -> Estimate:
        return estimate(GLS(), self.problem)

    def scores(self) -> dict[str, float]:
        problem, shares = self.problem, self.fit.shares
        unknown = problem.beyond_all_types(estimate_unknown(problem.comparison, problem.among_stable(shares)), shares)
        found = unexplained_in_unit(problem, self.fit, unknown, None)["unexplained"]
        truth = np.asarray(self.case.truth.get("other", 0))
        error = np.mean(np.abs(found - truth))
        return {"loss": error, "incomplete" if truth.max() > 1e-6 else "complete": error}


def tumours() -> Iterator[data.Case]:
    """One cohort of each design from each atlas; the design of single samples has the usual one's."""
    atlases = sorted((SHARED / "data").glob("pure_atlas_*.h5ad"))
    for design in sorted(set(PURITIES) - {"alone"}):
        for atlas, one in zip(atlases, cohorts(design, atlases, SHARED / "cases/based/monaco_pbmc3k", 0), strict=False):
            study = "monaco" if design.startswith("real") else atlas.stem.split("_")[-1]
            yield data.Case(
                "tumour", f"{study} {design} {atlas.stem}", data.as_bulk(one.bulk), one.truth, one.reference, "rna"
            )


def ready() -> Iterator[data.Case]:
    """Ready references of expression, on the cases of whose types they lack none."""
    for name, cases in READY.items():
        for case in map(data.scorer_case, cases):
            if case.modality == "expression" and (name, case.name) != ("tumour", "pdac_in_vitro"):
                yield replace(case, name=f"{case.name} with {name}", source=em.datasets.reference(name), unit="rna")


def incomplete() -> Iterator[data.Case]:
    yield from (*data.scorer_unknown_cases(), *data.further_unknown_cases(), *tumours())


def regression() -> None:
    cases = (*data.scorer_cases(), *data.further_cases(), *data.shallow_cases(), *incomplete())
    several = (case for case in cases if len(case.truth.columns.difference(["other"])) > 1)
    leave_out("gls", [Regression(case) for case in several], [OF_GLS], REGRESSION)


def unknown() -> None:
    cases = (*data.scorer_cases(), *data.real_blood(), *ready(), *incomplete())
    leave_out("Unknown content", [UnknownContent(case) for case in cases], [OF_UNKNOWN], UNKNOWN)


if __name__ == "__main__":
    main(regression, unknown)
