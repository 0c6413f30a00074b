"""The signature of ``nusvr``, in counts per million: choosing its genes, and moving it to the bulk's platform."""

from __future__ import annotations

import numpy as np
from scipy import sparse, special

from ...._utils.matrix import closure
from ...._utils.messages import InputError, Phrase, listing, warn
from ...._utils.types import Bools, Floats, Ints
from ....solvers import least_squares
from ..base import BasedProblem
from ..common import add_mixtures, cells_at_equal_totals, marker_excess, require_cells

_REPLICATES = 5
_FALSE_DISCOVERY_RATE = 0.01
_CELLS_PER_MIXTURE = 1000
_MIXTURES_PER_TYPE = 30


def build_signature(problem: BasedProblem, genes_per_type: tuple[int, int]) -> tuple[Floats, Ints]:
    """The types x genes signature of least condition number, and those genes' positions among the shared ones."""
    reference = problem.reference
    if reference.cells is None:
        profiles = 1e6 * closure(reference.type_sums)[:, problem.reference_genes]
        changes = np.log2(marker_excess(profiles))
        passed = changes > 0
    else:
        replicates = _replicates(problem)
        profiles = replicates.mean(axis=1)
        changes, passed = _compare_types(np.log2(1 + replicates))
    ranks = np.argsort(np.argsort(np.where(passed, -changes, np.inf), axis=1, kind="stable"), axis=1)
    best_rank = np.where(passed, ranks, np.inf).min(axis=0)

    fewest, most = genes_per_type
    genes = np.argsort(best_rank, kind="stable")
    sizes = np.unique(np.searchsorted(best_rank[genes], np.arange(fewest, most + 1)))
    if sizes[-1] <= len(profiles):
        raise InputError(
            f"Only {sizes[-1]} of the {len(genes):,} shared genes tell the {len(profiles)} types apart, too few for a "
            "signature. ",
            Phrase("Give your own with `em.methods.NuSVR(signature=...)`, or use", "Use"),
            " another method.",
        )
    if unmarked := [name for name, marks in zip(reference.cell_types, passed, strict=True) if not marks.any()]:
        warn(f"The signature has no marker gene for {listing(unmarked)}, so their proportions are poorly determined.")
    gram, conditioning = np.zeros((len(profiles),) * 2), []
    for added in np.split(genes, sizes)[:-1]:
        gram += profiles[:, added] @ profiles[:, added].T
        eigenvalues = np.linalg.eigvalsh(gram)
        conditioning.append(eigenvalues[0] / max(eigenvalues[-1], 1e-300))
    chosen = np.sort(genes[: sizes[np.argmax(conditioning)]])
    return profiles[:, chosen], chosen


def _replicates(problem: BasedProblem) -> Floats:
    """Types x replicates x shared genes: means of random halves of each type's cells."""
    reference = problem.reference
    cells, codes = cells_at_equal_totals(reference.cells, 1e6), reference.type_codes[reference.cell_groups]
    members = [np.flatnonzero(codes == code) for code in range(len(reference.cell_types))]
    halves = [problem.rng.permutation(rows)[: (len(rows) + 1) // 2] for rows in members for _ in range(_REPLICATES)]
    picked, starts = np.concatenate(halves), np.cumsum([0, *map(len, halves)])
    picks = sparse.csr_array((np.ones(len(picked), np.float32), picked, starts), (len(halves), len(codes)))
    sums = (picks @ cells).toarray().astype(np.float64)
    return 1e6 * closure(sums)[:, problem.reference_genes].reshape(len(members), _REPLICATES, -1)


def _compare_types(logs: Floats) -> tuple[Floats, Bools]:
    """Each type's log fold change over all the others, and whether it is a rise that passes Welch's test."""
    n_types, n_own, n_genes = logs.shape
    n_rest = n_own * (n_types - 1)
    logs = logs - logs.mean(axis=(0, 1))
    sums, squares = logs.sum(axis=1), (logs**2).sum(axis=1)
    own = np.maximum(squares - sums**2 / n_own, 1e-12) / (n_own * (n_own - 1))
    rest = np.maximum(squares.sum(axis=0) - squares - sums**2 / n_rest, 1e-12) / (n_rest * (n_rest - 1))
    changes = sums / n_own + sums / n_rest  # the centred values of the others add up to minus the type's own
    freedom = (own + rest) ** 2 / (own**2 / (n_own - 1) + rest**2 / (n_rest - 1))
    pvalues = 2 * special.stdtr(freedom, -np.abs(changes) / np.sqrt(own + rest))
    ordered = np.sort(pvalues, axis=1)
    discoveries = np.where(ordered < _FALSE_DISCOVERY_RATE * np.arange(1, n_genes + 1) / n_genes, ordered, -1)
    return changes, (pvalues <= discoveries.max(axis=1, keepdims=True)) & (changes > 0)


def adjust_signature(problem: BasedProblem, genes: Ints) -> Floats:
    """S-mode: move artificial mixtures to the bulk's batch, and regress a new signature from them."""
    cells, codes = require_cells(problem, "S-mode mixes single cells")
    n_samples, n_types = problem.bulk.shape[0], len(problem.reference.cell_types)
    if n_samples < 3:
        raise InputError(f"S-mode estimates a batch effect from at least 3 samples, and the bulk has {n_samples}.")
    typical = closure(
        problem.reference.type_sums.sum(axis=1)
    )  # the cells get equal totals, so these are proportions of RNA
    drawn = problem.rng.normal(typical, 2 * typical, (_MIXTURES_PER_TYPE * n_types, n_types))
    cells = cells_at_equal_totals(cells, 1e6 / _CELLS_PER_MIXTURE)[:, problem.reference_genes[genes]]
    mixtures, proportions = add_mixtures(cells, codes, closure(np.maximum(drawn, 0)), _CELLS_PER_MIXTURE, problem.rng)

    sums = np.zeros((2, len(genes)))
    for rows in problem.bulk.blocks():
        logs = np.log2(1 + 1e6 * closure(problem.shared_bulk(rows))[:, genes])
        sums += logs.sum(axis=0), (logs**2).sum(axis=0)
    mean, square = sums / n_samples
    moved = combat(np.log2(1 + mixtures.astype(np.float64)), mean, square - mean**2)
    return least_squares(proportions, np.maximum(2**moved - 1, 0).T).T


def combat(batch: Floats, mean: Floats, variance: Floats) -> Floats:
    """Parametric ComBat of samples x genes towards a batch that stays fixed, given by its means and variances."""
    moved = batch - batch.mean(axis=0) + mean
    varies = (variance > 1e-9) & (batch.var(axis=0) > 1e-9)
    if varies.sum() < 2:
        return moved
    spread, n = np.sqrt(variance[varies]), len(batch)
    scores = (batch[:, varies] - mean[varies]) / spread
    shifts, scales = scores.mean(axis=0), scores.var(axis=0, ddof=1)
    # Priors by the method of moments: normal for the shifts, inverse gamma for the scales.
    shape = 2 + scales.mean() ** 2 / scales.var(ddof=1)
    rate, information = scales.mean() * (shape - 1), n * shifts.var(ddof=1)
    scale = scales
    for _ in range(20):
        shift = (information * shifts + scale * shifts.mean()) / (information + scale)
        scale = (rate + ((n - 1) * scales + n * (shifts - shift) ** 2) / 2) / (n / 2 + shape - 1)
    moved[:, varies] = (scores - shift) / np.sqrt(scale) * spread + mean[varies]
    return moved
