"""MuSiC2: MuSiC without the genes that a condition changes within a cell type."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._utils.matrix import closure
from ..._utils.messages import InputError, Phrase, listing, progress, require_choice, require_count, warn
from ..._utils.parallel import thread_map
from ..._utils.types import Bools, Floats, Ints
from ...solvers import solve
from .base import BasedFit, BasedMethod, BasedProblem
from .common import by_name, require_positive, sample_names
from .music import Basis, Music, summarise

_LEAST_MEAN_COUNT = 20
_LEAST_GROUP = 3
# A slight pull towards equal expression in all types makes a fit to fewer samples than types unique.
_RIDGE = 0.01
# A type with a smaller proportion is rare: fewer of its genes are flagged, and its change is judged in absolute terms.
_RARE = 0.1
_FLAGGED_QUANTILE, _FLAGGED_QUANTILE_RARE, _SILENT_QUANTILE = 0.95, 0.99, 0.05
_CONVERGED_RELATIVE, _CONVERGED_ABSOLUTE = 0.05, 0.01


@dataclass(frozen=True)
class Music2(BasedMethod):
    """MuSiC2: refit the samples of another condition than the reference's, without the genes that it changes.

    Parameters
    ----------
    condition
        The column of the bulk's ``obs`` that holds the conditions. Each is compared with the control on its own.
    control
        The condition that the reference matches. By default, the only one that bulk and reference share.
    n_resamples
        How many random halves of each condition the test for changed genes rests on.
    fold_change
        The minimum fold change within a type for which a gene is removed.
    max_iter
        The maximum number of rounds of removing genes and refitting.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.methods.Music : The fit that it repeats.

    References
    ----------
    - MuSiC2: Fan et al. 2022, *Briefings in Bioinformatics*. https://doi.org/10.1093/bib/bbac430

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.Music2(condition="disease", control="healthy").name
    'music2'
    """

    condition: str = "condition"
    control: str | None = None
    n_resamples: int = 50
    fold_change: float = 3.0
    max_iter: int = 200

    def __post_init__(self) -> None:
        require_count(self.n_resamples, "n_resamples", least=2)
        require_positive(self.fold_change, "fold_change")
        require_count(self.max_iter, "max_iter")

    def fit(self, problem: BasedProblem) -> BasedFit:
        groups, control = self._groups(problem)
        basis = summarise(problem)
        everyone = np.arange(problem.bulk.shape[0])
        proportions = _music(problem, basis, everyone)
        controls = groups.pop(control)
        too_few = [name for name, cases in groups.items() if min(len(cases), len(controls)) < _LEAST_GROUP]
        if too_few:
            warn(
                f"MuSiC2 needs {_LEAST_GROUP} samples of a condition and of the control to find changed genes, so the "
                f"samples of {listing(too_few)} were fitted by plain MuSiC."
            )
        names = problem.reference.var.index[problem.reference_genes]
        removed = {}
        if compared := [name for name in groups if name not in too_few]:
            cohort = _Cohort.read(problem, basis)
            baseline = cohort.log_expression(self._halves(controls, problem), proportions)
            for name in compared:
                flagged = self._refit(cohort, baseline, controls, groups[name], proportions)
                removed[name] = names[np.isin(problem.bulk_genes, basis.bulk_genes[flagged])]
        return BasedFit(proportions, basis.cell_size, details={"control": control, "removed_genes": removed})

    def _groups(self, problem: BasedProblem) -> tuple[dict[str, Ints], str]:
        """The samples of each condition, and the control's name."""
        obs = pd.DataFrame() if problem.obs is None else problem.obs
        if self.condition not in obs:
            raise InputError(
                f"MuSiC2 compares conditions, but the bulk's `obs` has no column {self.condition!r} (it has "
                f"{listing(obs.columns)}). Pass ",
                _settings("..."),
                ", or use 'music'.",
            )
        if (missing := obs[self.condition].isna().to_numpy()).any():
            raise InputError(f"The samples {listing(obs.index[missing])} have no {self.condition!r}. Fill it in.")
        order = by_name(problem)
        labels = obs[self.condition].astype(str).to_numpy()[order]
        groups = {name: order[labels == name] for name in sorted(set(labels))}
        known = problem.reference.conditions
        if self.control is not None:
            if str(self.control) not in known:
                require_choice(str(self.control), groups, f"sample with the {self.condition}")
            return {str(self.control): order[:0]} | groups, str(self.control)
        shared = [name for name in groups if name in known or len(groups) == 1]
        if len(shared) != 1:
            raise InputError(
                f"Say which of {listing(groups)} the reference matches: ", _settings(repr(self.condition)), "."
            )
        return groups, shared[0]

    def _halves(self, samples: Ints, problem: BasedProblem) -> Ints:
        return problem.rng.permuted(np.tile(samples, (self.n_resamples, 1)), axis=1)[:, : round(len(samples) / 2)]

    def _refit(self, cohort: _Cohort, baseline: Floats, controls: Ints, cases: Ints, proportions: Floats) -> Bools:
        """Update the cases' rows of ``proportions`` until they converge, and return the genes removed last."""
        problem, basis = cohort.problem, cohort.basis
        # The same halves serve every round, so that a sample stops because it has converged and not by chance.
        halves, active, changed = self._halves(cases, problem), np.sort(cases), None
        flagged = np.zeros(len(basis.bulk_genes), dtype=bool)
        mean_proportions = closure(proportions)
        for round_ in progress(range(self.max_iter), "MuSiC2"):
            # The test sees the mean of the rounds so far; with the last alone, two sets of genes can alternate forever.
            mean_proportions += (closure(proportions) - mean_proportions) / (round_ + 1)
            cells = closure(proportions / basis.cell_size)
            rare = cells[np.concatenate([controls, cases])].mean(axis=0) < _RARE
            changed = cohort.log_expression(halves, mean_proportions, changed)
            flagged[cohort.candidates] = changed_genes(baseline, changed, rare, self.fold_change)
            proportions[active] = _music(problem, basis.restrict(~flagged), active)
            before, after = cells[active], closure(proportions[active] / basis.cell_size)
            allowed = np.where(before > _RARE, _CONVERGED_RELATIVE * before, _CONVERGED_ABSOLUTE)
            active = active[(np.abs(after - before) >= allowed).any(axis=1)]
            if len(active) <= 1:
                return flagged
        warn(
            f"MuSiC2 had not converged in {listing(sample_names(problem)[active])}. "
            f"Raise `max_iter` above {self.max_iter}."
        )
        return flagged


@dataclass(frozen=True, eq=False)
class _Cohort:
    """The bulk at one depth, on the genes that are expressed enough to be tested."""

    problem: BasedProblem
    basis: Basis
    candidates: Bools
    scales: Floats

    @classmethod
    def read(cls, problem: BasedProblem, basis: Basis) -> _Cohort:
        def tally(rows: slice) -> tuple[Floats, Floats]:
            bulk = problem.bulk.read(rows, basis.bulk_genes)
            return bulk.sum(axis=1), closure(bulk).sum(axis=0)

        by_sample, by_gene = zip(*thread_map(tally, problem.bulk.blocks()), strict=True)
        totals = np.concatenate(by_sample)
        # Values far below counts, such as proportions, would leave no gene above the absolute threshold.
        depth = max(np.median(totals), 1e6)
        candidates = np.sum(by_gene, axis=0) * depth / len(totals) >= _LEAST_MEAN_COUNT
        return cls(problem, basis, candidates, np.divide(depth, totals, out=np.zeros_like(totals), where=totals > 0))

    def log_expression(self, halves: Ints, proportions: Floats, start: Floats | None = None) -> Floats:
        """Halves x candidates x types: log(1 + expression), regressed on the proportions of cells in each half."""
        designs = np.zeros((len(halves), *proportions.shape))
        np.put_along_axis(designs, halves[:, :, None], closure(proportions / self.basis.cell_size)[halves], axis=1)
        genes = self.basis.bulk_genes[self.candidates]

        def project(rows: slice) -> Floats:
            return (self.problem.bulk.read(rows, genes) * self.scales[rows, None]).T @ designs[:, rows]

        linear = sum(thread_map(project, self.problem.bulk.blocks()), np.zeros(()))
        starts = [None] * len(halves) if start is None else np.expm1(start)
        grams, n_types = designs.mT @ designs, proportions.shape[1]
        grams += _RIDGE * np.trace(grams.mean(axis=0)) / n_types * (np.eye(n_types) - 1 / n_types)
        fits = [solve(gram, terms, start=guess) for gram, terms, guess in zip(grams, linear, starts, strict=True)]
        return np.log1p(fits)


def _settings(condition: str) -> Phrase:
    """How a user names the column of conditions and the control."""
    options = "--method-option condition=" + condition.strip("'") + " --method-option control=..."
    return Phrase(f"`em.methods.Music2(condition={condition}, control=...)`", options)


def changed_genes(control: Floats, case: Floats, rare: Bools, fold_change: float) -> Bools:
    """The genes whose change, over resamples x genes x types of log expression, is large and steady in some type."""
    change = case - control
    size, spread = np.abs(change.mean(axis=0)), change.std(axis=0, ddof=1)
    steadiness = size / np.maximum(spread, 1e-12)
    levels = np.stack([np.expm1(logs).mean(axis=0) for logs in (control, case)])
    expressed = (levels > np.quantile(levels, _SILENT_QUANTILE, axis=1, keepdims=True)).max(axis=0)
    flagged = np.zeros(len(size), dtype=bool)
    for code in np.flatnonzero(expressed.any(axis=0)):
        tested, statistic = expressed[:, code], steadiness[:, code]
        cut = np.quantile(statistic[tested], _FLAGGED_QUANTILE_RARE if rare[code] else _FLAGGED_QUANTILE)
        flagged |= tested & (statistic >= cut) & (size[:, code] >= np.log(fold_change))
    return flagged


def _music(problem: BasedProblem, basis: Basis, samples: Ints) -> Floats:
    """MuSiC's proportions of RNA for these samples, which are in rising order."""

    def fit_block(rows: slice) -> Floats:
        wanted = samples[(samples >= rows.start) & (samples < rows.stop)] - rows.start
        if len(wanted) == 0:
            return np.empty((0, len(basis.means)))
        return Music()._fit_samples(problem.bulk.read(rows, basis.bulk_genes)[wanted], basis)[0]

    return np.vstack(list(thread_map(fit_block, problem.bulk.blocks())))
