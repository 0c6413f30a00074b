"""Small steps that several of the published methods share."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..._utils.matrix import closure
from ..._utils.messages import InputError, Parameter
from ..._utils.remembered import remembered
from ..._utils.types import Floats, Ints
from ...reference import Reference
from .base import BasedProblem


def require_positive(value: object, what: str) -> None:
    """Refuse anything but a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(Parameter(what), f" must be a positive number, not {value!r}.")


def require_cells(problem: BasedProblem, reason: str) -> tuple[Any, Ints]:
    """The reference's sampled cells and their types. ``reason`` says why a table of profiles will not do."""
    reference = problem.reference
    if reference.cells is None:
        raise InputError(
            f"{reason}, so it needs a reference made from single cells, not a table of profiles. The default method, "
            "'instaprism', 'music', 'nusvr' and 'nnls' work with a table."
        )
    return reference.cells, reference.type_codes[reference.cell_groups]


def sample_names(problem: BasedProblem) -> pd.Index:
    """The bulk samples' names, or their positions."""
    return pd.RangeIndex(problem.bulk.shape[0]) if problem.obs is None else problem.obs.index


def gene_labels(problem: BasedProblem) -> pd.Index:
    """The shared genes as the reference names them, with a number on a name's repeats."""
    return _labels(problem.reference, problem.reference.var.index, problem.reference_genes)


@remembered
def _labels(_reference: Reference, names: pd.Index, genes: Ints) -> pd.Index:
    names = names.astype(str)
    if not names.is_unique:
        repeats = names.to_series().groupby(level=0, sort=False).cumcount()
        names = pd.Index([f"{name}#{repeat}" if repeat else name for name, repeat in repeats.items()])
    return names[genes]


def by_name(problem: BasedProblem) -> Ints:
    """The samples in the order of their names. Drawing from this makes a result independent of the order of rows."""
    return np.argsort(sample_names(problem).to_numpy(), kind="stable")


def marker_excess(profiles: Floats) -> Floats:
    """Types x genes: the ratio of each type's level to the highest among the other types."""
    levels = closure(profiles)
    levels += 0.1 / levels.shape[1]  # a tenth of the mean level, so that a few chance counts make no marker
    second, first = np.partition(levels, -2, axis=0)[-2:]
    return levels / np.where(levels == first, second, first)


def top_markers(profiles: Floats, per_type: int | None) -> Ints:
    """The union, in order, of each type's best markers; with ``None``, all genes."""
    return np.unique(np.argsort(-marker_excess(profiles), axis=1, kind="stable")[:, :per_type])


def cells_at_equal_totals(cells: Any, total: float) -> sparse.csr_array:
    """A copy of CSR counts in which every cell that has any adds up to ``total``."""
    totals = np.asarray(cells.sum(axis=1)).ravel()
    factors = np.divide(total, totals, out=np.zeros_like(totals), where=totals > 0)
    values = cells.data * np.repeat(factors, np.diff(cells.indptr))
    return sparse.csr_array((values, cells.indices.copy(), cells.indptr.copy()), cells.shape)


def add_mixtures(
    cells: Any, type_codes: Ints, compositions: Floats, n_cells: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Sums of ``n_cells`` random cells for each composition, and the proportions of cells that they really hold."""
    from ...reference import mixing

    numbers = mixing.cell_numbers(compositions, n_cells)
    return mixing.add_cells(mixing.pick_cells(numbers, type_codes, rng), cells), numbers / n_cells
