"""Which of a reference's types can be told apart."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from .. import io
from .._adata.check import find_modality
from .._utils.matrix import Samples, closure, indicator
from .._utils.messages import Function, InputError, listing, warn
from .._utils.modality import assay_of
from .._utils.parallel import thread_map
from .._utils.types import Floats, Ints, Modality, Seed
from ..methods.based.base import BasedMethod, BasedProblem
from ..methods.based.diagnostics import TWINS, similarity
from ..methods.based.estimate import estimate
from ..reference import Reference
from ._deconvolve import as_based_method
from ._matched import check_reference

_FOLDS = 4


def separability(
    reference: Reference | str,
    *,
    method: str | BasedMethod = "gls",
    modality: Modality | None = None,
    max_spillover: float = 0.2,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Test which cell types of a reference can be told apart, without bulk samples.

    Pure samples of each type are deconvolved with a reference that has not seen them: held-out donors where the type
    has several, else held-out cells, and for a table its own profiles with noise. Real bulk is harder, so take the
    spill-over as a lower bound.

    Parameters
    ----------
    reference
        From :func:`equimix.pp.reference`.
    method, modality
        As in :func:`equimix.tl.deconvolve`.
    max_spillover
        Advise merging two types when either loses more than this proportion to the other. In a table, types with a
        similarity above 0.95 are to be merged too.
    rng
        Seed or generator.

    Returns
    -------
    A row for each ordered pair: ``cell_type``; ``other``; their ``similarity``, the correlation of log profiles (or
    beta values) over the 2,000 genes that differ most between types; ``spillover``, the proportion of a pure sample of
    ``cell_type`` that is given to ``other`` (or kept, where they are the same); and ``merge``, the advice to pass the
    pair to :meth:`equimix.Reference.merge_types`.

    See Also
    --------
    equimix.pl.reference : Plot this table.
    equimix.Reference.merge_types : Merge the types that cannot be told apart.

    Examples
    --------
    >>> import equimix as em
    >>> pairs = em.tl.separability(em.pp.reference(em.datasets.cohort(), donor="donor"))
    >>> pairs.columns.tolist()
    ['cell_type', 'other', 'similarity', 'spillover', 'merge']
    """
    reference = io.read_reference(reference) if isinstance(reference, str) else reference
    if not isinstance(reference, Reference):
        raise InputError(
            f"Expected a Reference, not {type(reference).__name__}. Build one with ", Function("pp.reference"), "."
        )
    chosen = as_based_method(method)
    chosen.require_modality(modality := find_modality(reference.var, modality))
    check_reference(reference, modality)
    generator, names = np.random.default_rng(rng), reference.cell_types
    genes = np.arange(len(reference.var))
    donor_folds = generator.permutation(len(reference.donors)) % _FOLDS

    def trial(job: tuple[int, np.random.Generator]) -> Floats:
        fold, stream = job
        if reference.cells is None:
            training, pure = reference, _perturbed(reference, modality, stream)
        else:
            training, pure = _held_out(reference, donor_folds, fold)
        proportions, present = np.zeros((len(names), len(names))), pure.any(axis=1)
        if present.any():
            problem = BasedProblem(
                Samples(pure[present]), training, genes, genes, modality=modality, unit="rna", rng=stream
            )
            proportions[present] = estimate(chosen, problem).shares
        return proportions

    spillover = np.sum(list(thread_map(trial, list(enumerate(generator.spawn(_FOLDS))))), axis=0)
    tested = spillover.sum(axis=1) > 0
    if not tested.all():
        warn(f"{listing(np.array(names)[~tested])} cannot be tested with one cell; add cells, or merge them.")
    spillover = np.where(tested[:, None], closure(spillover), np.nan)
    alike = similarity(reference.type_sums, assay_of(modality))
    merge = np.fmax(spillover, spillover.T) > max_spillover
    if reference.cells is None:
        merge |= alike > TWINS  # a table cannot show whether a small difference is only its own noise
    np.fill_diagonal(merge, False)
    return pd.DataFrame(
        {
            "cell_type": np.repeat(names, len(names)),
            "other": np.tile(names, len(names)),
            "similarity": alike.ravel(),
            "spillover": spillover.ravel(),
            "merge": merge.ravel(),
        }
    )


def _perturbed(reference: Reference, modality: Modality, rng: np.random.Generator) -> Floats:
    """A table has no replicates, so its profiles get about as much noise as two platforms differ by."""
    assay = assay_of(modality)
    return assay.with_noise(reference.type_sums, rng.normal(0, assay.platform_sd, reference.type_sums.shape))


def _held_out(reference: Reference, donor_folds: Ints, fold: int) -> tuple[Reference, Floats]:
    """A reference, and each type's sum of the cells that it has not seen."""
    n_types, type_codes = len(reference.cell_types), reference.type_codes
    group_folds = donor_folds[reference.donor_codes]
    is_split = np.array([len(set(group_folds[type_codes == code])) > 1 for code in range(n_types)])[type_codes]
    is_out = is_split & (group_folds == fold)
    pure = indicator(np.where(is_out, type_codes, -1), n_types) @ reference.sums
    kept = np.flatnonzero(~is_out)
    training = reference._take(kept)
    if is_split.all():
        return training, pure
    # Types that cannot spare a donor give every fourth cell instead, but never a group's only one.
    cell_groups = training.cell_groups
    assert cell_groups is not None
    rank = pd.Series(cell_groups).groupby(cell_groups).cumcount().to_numpy()
    is_cell_out = ~is_split[kept][cell_groups] & (rank % _FOLDS == fold) & (np.bincount(cell_groups)[cell_groups] > 1)
    taken = indicator(np.where(is_cell_out, cell_groups, -1), len(kept))
    sums = (taken @ training.cells).toarray()
    pure += indicator(training.type_codes, n_types) @ sums
    groups = training.groups.copy()
    groups["n_cells"] -= taken.sum(axis=1).astype(np.int64)
    groups["n_detected"] -= (taken @ np.diff(training.cells.indptr)).astype(np.int64)
    cells, cell_groups = training.cells[~is_cell_out], cell_groups[~is_cell_out]
    sums = np.maximum(training.sums - sums, 0)
    return replace(training, sums=sums, groups=groups, cells=cells, cell_groups=cell_groups), pure
