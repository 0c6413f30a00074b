"""What ``gls`` learns from the reference: profiles, marker genes and axes of variation."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, sparse

from ...._utils.matrix import evenly_spaced, indicator
from ...._utils.types import Bools, Floats, Ints
from .constants import CONSTANTS
from .denoise import denoised

if TYPE_CHECKING:
    from ....reference import Reference


@dataclass(frozen=True, eq=False)
class Signature:
    """The reference on its marker genes, in units of the mean shared gene."""

    #: Positions among the shared genes.
    genes: Ints
    profiles: Floats
    #: What denoising added to them: values from related types, whose errors all samples would share.
    imputed: Floats
    #: The part of each type's signal that the shared genes hold.
    shared_part: Floats
    #: Axes x genes, and the type that varies along each.
    axes: Floats
    axis_types: Ints
    #: What one count is worth in the median type's profile; 0 for a table.
    one_count: float = 0


def _table_signature(profiles: Floats, measured: Bools, shared_part: Floats, read: float = 0) -> Signature:
    """The signature of profiles that come without cells."""
    genes = _markers(profiles, 0, measured, read)
    chosen, no_axes = profiles[:, genes], np.zeros((0, len(genes)), np.float32)
    return Signature(genes, chosen, np.zeros_like(chosen), shared_part, no_axes, np.zeros(0, np.intp))


def expression_signature(reference: Reference, shared: Ints, measured: Bools, read: float) -> Signature:
    """The signature among the ``shared`` genes that the bulk has ``measured``. One of its reads is worth ``read``."""
    n_types, n_genes = len(reference.cell_types), len(shared)
    totals, n_cells = reference._totals, reference.groups["n_cells"].to_numpy()
    members = indicator(reference.type_codes, n_types)
    weight = (totals > 0) * n_cells / (n_cells + CONSTANTS.donor_weight_cells)
    weight /= (members @ weight)[reference.type_codes]
    profiles = ((members * (weight / np.maximum(totals, 1e-300))) @ reference.sums)[:, shared]
    shared_part = np.maximum(profiles.sum(axis=1), 1e-300)
    profiles *= n_genes / shared_part[:, None]
    if reference.cells is None:
        return _table_signature(profiles, measured, shared_part, read)

    to_units = n_genes / (shared_part[reference.type_codes] * np.maximum(totals, 1e-300))
    cells = [_cells_of(reference, code, to_units * n_cells)[:, shared] for code in range(n_types)]
    one_count = n_genes / shared_part / (members @ totals)
    cell_variance = np.array([_variance(*pair) for pair in zip(cells, profiles, strict=True)])
    variance = np.maximum(cell_variance / reference.n_cells[:, None], profiles * one_count[:, None])
    genes = _markers(profiles, variance, measured, read)
    smooth, profiles = denoised(profiles, variance, one_count, genes), profiles[:, genes]

    # An axis matters as far as it shows in a mixture, so each gene counts relative to its level in all types.
    level, n_axes = profiles.mean(axis=0) + CONSTANTS.pseudocount, max(1, CONSTANTS.n_axes // n_types)
    axes = []
    for code, profile in enumerate(profiles):
        own, groups = cells[code], np.flatnonzero((reference.type_codes == code) & (totals > 0))
        of_cells = own[:, genes].toarray().astype(np.float32)
        of_cells -= np.outer((own.sum(axis=1) / n_genes).astype(np.float32), profile.astype(np.float32))
        of_donors = reference.sums[np.ix_(groups, shared[genes])] * to_units[groups, None] - profile
        of_donors *= np.sqrt(weight[groups, None])
        cell_axes = leading_axes(of_cells, n_axes, level) / np.sqrt(own.shape[0])
        donor_axes = leading_axes(of_donors, n_axes, level)
        axes.append(np.vstack([cell_axes, donor_axes]))
    axis_types = np.repeat(np.arange(n_types), [len(own) for own in axes])
    all_axes = np.vstack(axes, dtype=np.float32)
    imputed = np.maximum(smooth - profiles, 0)
    return Signature(genes, smooth, imputed, shared_part, all_axes, axis_types, float(np.median(one_count)))


def leading_axes(deviations: Floats, most: int, spread: Floats | float = 1) -> Floats:
    """At most so many rows whose cross-product best matches that of ``deviations``, with genes scaled by ``spread``."""
    size = len(deviations)
    if size < 2:
        return deviations[:0]
    scaled = np.divide(deviations, spread, dtype=np.float32)
    return linalg.eigh(scaled @ scaled.T, subset_by_index=(max(1, size - most), size - 1))[1].T @ deviations


def _cells_of(reference: Reference, code: int, group_factors: Floats) -> Any:
    """A bounded, evenly spread choice of one type's cells, each multiplied by its group's factor."""
    assert reference.cell_groups is not None
    rows = np.flatnonzero(reference.type_codes[reference.cell_groups] == code)
    # By their content, so that the order of the cells does not matter.
    rows = rows[np.lexsort((reference.cells[rows].sum(axis=1), np.diff(reference.cells.indptr)[rows]))]
    rows = rows[evenly_spaced(len(rows), CONSTANTS.cells_per_type)]
    cells = reference.cells[rows]
    factors = np.repeat(group_factors[reference.cell_groups[rows]], np.diff(cells.indptr))
    return sparse.csr_array((cells.data * factors, cells.indices, cells.indptr), cells.shape)


def _variance(cells: Any, profile: Floats) -> Floats:
    """Each gene's mean squared distance from the profile, once that is scaled to the cell's own total."""
    depth = cells.sum(axis=1) / len(profile)
    squares = np.bincount(cells.indices, cells.data**2, len(profile))
    return (squares - 2 * profile * (depth @ cells) + profile**2 * (depth @ depth)) / len(depth)


def _markers(profiles: Floats, variance: Floats | float, measured: Bools, read: float) -> Ints:
    """Each type's most specific genes, in an order and with ties that do not depend on the input's order."""
    level = profiles.mean(axis=0)
    candidates = np.flatnonzero(measured & (level > 0))
    score = (profiles - level) / np.sqrt((level + CONSTANTS.marker_pseudocount + read) ** 2 + variance / len(profiles))
    score = score[:, candidates].astype(np.float32)  # rounding error must not break a tie
    wanted = min(len(candidates), CONSTANTS.n_markers)
    ranked = -np.sort(-score, axis=1)

    def among_best(rank: int) -> Bools:
        return np.asarray((score >= ranked[:, rank, None]).any(axis=0))

    chosen = np.flatnonzero(among_best(bisect_left(range(wanted), wanted, key=lambda rank: among_best(rank).sum())))
    return candidates[chosen[np.lexsort(score[:, chosen])]]
