"""The IECP loop: fit, find the consistently expressed genes (CEGs), equilibrate the samples on them, and repeat."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple

import numpy as np

from ..._utils.messages import InputError, Parameter, progress, require_choice, require_count, warn
from ..._utils.types import Bools, Floats
from .anchors import Anchors, find_anchors
from .base import FreeMethod, FreeProblem
from .rounds import Round, Selector, fit_profiles, fit_round, judge
from .selection import moments

# The total of fewer genes follows their own noise.
_LEAST_CEGS = 5


@dataclass(frozen=True)
class Rule:
    """How to equilibrate: not at all (``False``), by our rule (``True``), or by the paper's with its settings."""

    equilibrate: bool | Literal["published"] = True
    threshold: float = 0.98
    max_rounds: int = 20
    burn_in: int = 0
    choose: Literal["ceg", "error"] = "ceg"

    def __post_init__(self) -> None:
        if not (isinstance(self.threshold, float | np.floating) and 0 < self.threshold < 1):
            raise InputError(
                Parameter("threshold"), f" is a cosine between 0 and 1, such as 0.98, not {self.threshold!r}."
            )
        require_count(self.burn_in, "burn_in", least=0)
        require_count(self.max_rounds, "max_rounds", least=self.burn_in + 1)
        require_choice(self.choose, ("ceg", "error"), "way to choose a round")
        require_choice(self.equilibrate, (True, False, "published"), "rule of equilibration")
        is_changed = any(getattr(self, setting.name) != setting.default for setting in fields(self)[1:])
        if is_changed and self.equilibrate != "published":
            raise InputError(
                Parameter("threshold"),
                ", ",
                Parameter("max_rounds"),
                ", ",
                Parameter("burn_in"),
                " and ",
                Parameter("choose"),
                " need ",
                Parameter("equilibrate", "published"),
                ".",
            )


class Record(NamedTuple):
    """A round's line in the history."""

    n_ceg: int
    error: float

    @classmethod
    def of(cls, state: Round, rule: Rule) -> Record:
        return cls(int(np.count_nonzero(state.score > rule.threshold)), state.error)


@dataclass(frozen=True, eq=False)
class Outcome:
    """The chosen round, its number, every round's record, and why the loop ended."""

    state: Round
    number: int
    history: list[Record]
    stop: str


def run_loop(method: FreeMethod, problem: FreeProblem, select: Selector, rule: Rule) -> Outcome:
    """Fit, and equilibrate as the rule says."""
    first = fit_round(method, problem, select)
    if rule.equilibrate == "published":
        return _choose_round(method, problem, select, first, rule)
    history = [Record.of(first, rule)]
    # Every cell holds the same amount of DNA, so beta values mix in proportions of cells already.
    if not rule.equilibrate or not problem.assay.has_cell_size:
        return Outcome(first, 0, history, "not equilibrated")
    anchors = anchors_of(first)
    state = replace(first.reweighted(first.totals / anchors.sizes), anchors=anchors.ceg)
    return Outcome(state, 1, [Record(int(anchors.ceg.sum()), one.error) for one in (first, state)], "one step")


def anchors_of(state: Round) -> Anchors:
    """Our rule's cell sizes, which apply to the round's proportions of RNA."""
    rna = state.reweighted(state.totals)
    return find_anchors(rna.proportions, rna.profiles, state.fit.sizes)


def published_rounds(
    method: FreeMethod, problem: FreeProblem, select: Selector, first: Round, threshold: float
) -> Iterator[Round]:
    """Rounds 1, 2, ... of the paper's rule, for as long as there are CEGs to equilibrate on."""
    state = first
    while (scale := _scale_factors(problem.x, ceg := state.score > threshold)) is not None:
        if method.scale_free:
            # Rescaling samples cannot move this fit, so give the types equal CEG totals instead.
            totals = first.profiles[ceg].sum(axis=0)
            state = first.reweighted(np.where(totals > 0, totals, totals.mean()))
        else:
            if problem.assay.is_bounded:
                scale = scale * max(1, (np.nanmax(problem.x, axis=1) / scale).max())
            state = fit_round(method, _with_known_equilibrated(problem, ceg, scale), select, scale)
        yield replace(state, anchors=ceg)


def _choose_round(method: FreeMethod, problem: FreeProblem, select: Selector, first: Round, rule: Rule) -> Outcome:
    def merit(record: Record) -> float:
        return record.n_ceg if rule.choose == "ceg" else -record.error

    best, chosen, history, stop = first, 0, [Record.of(first, rule)], "too few CEGs"
    # A round is a function of the CEG set before it. One from the burn-in may recur, to make a round that counts.
    used: list[bytes] = []
    rounds = published_rounds(method, problem, select, first, rule.threshold)
    for number, state in enumerate(progress(rounds, "Equilibrating", rule.max_rounds), start=1):
        history.append(Record.of(state, rule))
        if number <= rule.burn_in:
            continue
        if chosen == 0 or merit(history[-1]) > merit(history[chosen]):
            best, chosen = state, number
        used.append(np.packbits(state.anchors).tobytes())
        if (found := np.packbits(state.score > rule.threshold).tobytes()) in used:
            stop = "fixed point" if found == used[-1] else "cycle"
            break
        if number == rule.max_rounds:
            stop = "round limit"
            warn(
                f"The CEGs had not converged after {number} rounds; the best so far is kept. Raise ",
                Parameter("max_rounds"),
                ".",
            )
            break
    if chosen == 0:
        warn(
            f"Too few genes are consistently expressed to equilibrate on ({history[-1].n_ceg} score above "
            f"{rule.threshold}), so the result is the factorisation alone. Lower ",
            Parameter("threshold"),
            ", or use ",
            Parameter("equilibrate", True),
            ".",
        )
    elif problem.assay.is_bounded:  # profiles of rescaled samples are not beta values
        profiles = fit_profiles(problem, best.proportions)
        quality = judge(problem.x, best.proportions, profiles, problem.modality)
        best = replace(best, profiles=profiles, quality=quality)
    return Outcome(best, chosen, history, stop)


def _scale_factors(x: Floats, ceg: Bools) -> Floats | None:
    """Each sample's CEG total over the mean total, or ``None`` if the CEGs do not give every sample one."""
    if np.count_nonzero(ceg) < _LEAST_CEGS:
        return None
    totals = x @ ceg.astype(np.float64)
    if np.isnan(totals).any():
        values = x[:, ceg]
        totals = np.nansum(values, axis=1) / np.maximum(~np.isnan(values) @ moments(values)[0], np.finfo(float).tiny)
    return totals / totals.mean() if totals.all() else None


def _with_known_equilibrated(problem: FreeProblem, ceg: Bools, scale: Floats) -> FreeProblem:
    """A known profile is a pure sample, so it gets the samples' CEG total too."""
    known = problem.known_profiles
    if known is None or not problem.assay.has_cell_size:
        return problem
    shared = ceg & ~np.isnan(known).any(axis=1)
    totals, wanted = known[shared].sum(axis=0), (problem.x @ shared.astype(np.float64) / scale).mean()
    return replace(problem, known_profiles=known * wanted / totals) if totals.all() else problem
