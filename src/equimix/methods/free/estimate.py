"""Run any reference-free method: the loop, intervals, and the types in their final order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._utils.matrix import Samples, closure
from ..._utils.parallel import serial_blas
from ..._utils.types import Bools, Floats
from ..unknown import Comparison, estimate_unknown
from .base import FreeMethod, FreeProblem
from .intervals import N_DRAWS, bounds
from .known import KnownProportions
from .loop import Outcome, Record, Rule, run_loop
from .rounds import Round, Selector, fit_round


@dataclass(frozen=True, eq=False)
class Estimate:
    """The round that the loop chose, and what is recorded of it."""

    method: FreeMethod
    state: Round
    ceg: Bools
    in_cells: bool
    unexplained: Floats
    details: dict[str, Any]
    bounds: tuple[Floats, Floats] | None = None


def estimate(
    method: FreeMethod, problem: FreeProblem, select: Selector, rule: Rule, interval: float | None
) -> Estimate:
    """Find proportions and profiles. Known types come first, and the others by falling mean proportion."""
    problem = replace(problem, n_draws=N_DRAWS if interval else 0)
    with serial_blas(problem.x.size):
        found = _summarise(method, problem, run_loop(method, problem, select, rule), rule)
        if interval is not None:
            found = replace(found, bounds=bounds(method, problem, select, found.state, interval))
    return found if method.ordered else _by_abundance(found, problem.n_known)


def estimate_profiles(proportions: Floats, problem: FreeProblem, rule: Rule) -> Estimate:
    """Find only the profiles, for proportions that are known: of cells, or without equilibration of RNA."""
    method = KnownProportions(proportions)
    with serial_blas(problem.x.size):
        rounds = [fit_round(method, problem, method.select_genes)]
        if rule.equilibrate and problem.assay.has_cell_size:
            rounds.append(fit_round(method, problem, method.select_genes, method.scale_factors(problem.x)))
    outcome = Outcome(rounds[-1], len(rounds) - 1, [Record.of(state, rule) for state in rounds], "known proportions")
    return _summarise(method, problem, outcome, rule)


def _summarise(method: FreeMethod, problem: FreeProblem, outcome: Outcome, rule: Rule) -> Estimate:
    state, history = outcome.state, pd.DataFrame(outcome.history).rename_axis("round").reset_index()
    history["chosen"] = history["round"] == outcome.number
    return Estimate(
        method,
        state,
        ceg=state.score > rule.threshold if state.anchors is None else state.anchors,
        in_cells=not problem.assay.has_cell_size or outcome.number > 0,
        unexplained=_unexplained(problem, state),
        details={**state.fit.details, "history": history, "stop": outcome.stop},
    )


def _unexplained(problem: FreeProblem, state: Round) -> Floats:
    """As with a reference, for which the estimated profiles stand."""
    profiles = np.nan_to_num(state.profiles.T)
    comparison = Comparison(Samples(problem.x), np.arange(problem.x.shape[1]), profiles, problem.assay)
    with serial_blas():
        return estimate_unknown(comparison, closure(state.proportions)).proportion


def _by_abundance(found: Estimate, n_known: int) -> Estimate:
    state, ends = found.state, found.bounds
    means = closure(state.proportions).mean(axis=0)
    order = np.append(np.arange(n_known), n_known + np.argsort(-means[n_known:], kind="stable"))
    state = replace(state, proportions=state.proportions[:, order], profiles=state.profiles[:, order])
    return replace(found, state=state, bounds=None if ends is None else (ends[0][:, order], ends[1][:, order]))
