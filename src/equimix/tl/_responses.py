"""The samples of a result, read for the test of expression."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from .._adata.regroup import has_notable_other, other_name, unknown_rna
from .._adata.store import Result
from .._utils.matrix import row_blocks
from .._utils.messages import InputError
from .._utils.parallel import thread_map
from .._utils.reads import are_counts, molecule_size
from .._utils.types import Bools, Floats, Ints
from ..inference.constants import DIFFERENTIAL
from ..inference.links import Identity, Log
from ..inference.responses import Responses
from ..reference import renaming
from ._compared import Merge
from ._fitted import Fitted
from ._sizes import read_size_factors

if TYPE_CHECKING:
    from anndata import AnnData

_LEAST_GENES, _MOST_MISSING = 20, 0.2
# Proportions that add up to less than this in some sample leave the rest to `other`.
_LEAST_TOTAL = 0.9


class Tested(NamedTuple):
    """The genes that can be tested."""

    responses: Responses
    cell_types: list[str]
    #: Their columns in the data, and whether each has a profile.
    genes: Ints
    is_known: Bools


def read_responses(adata: AnnData, result: Result, merge: Merge | None) -> Tested:
    """Read all samples once."""
    are_estimated = result.profiles is None
    if are_estimated:  # equal profiles stand in until they are
        result = replace(result, profiles=np.ones((adata.n_vars, len(result.cell_types))), details={})
    fitted = Fitted(adata, result)
    names, other = _with_remainder(result)
    codes, cell_types = pd.factorize(np.array(list(renaming(merge or {}, names).values()), dtype=object))
    members = np.eye(len(cell_types), dtype=np.float32)[codes]
    mixing: dict[str, Any] = {
        "proportions": fitted.shares.astype(np.float32),
        "members": members,
        "other": other,
        "are_estimated": are_estimated and fitted.assay.has_library_size,
    }
    values = np.empty(adata.shape[::-1], np.float32)
    read_values = np.zeros(adata.n_obs if fitted.coverage is None else values.shape, np.float32)

    def read(rows: slice) -> None:
        block, reads = fitted.read_values(rows)
        values[:, rows] = block.T
        if reads is not None:
            read_values[:, rows] = 1 / np.maximum(reads.T, 1)

    list(thread_map(read, fitted.samples.blocks(), "Reading"))
    if not fitted.assay.has_library_size:
        genes = _testable(values, np.isnan(values).mean(axis=1) <= _MOST_MISSING)
        read_values = read_values if fitted.coverage is None else read_values[genes]
        responses = Responses(Identity(), values[genes], read_values, profiles=None, **mixing)
        return Tested(responses, list(cell_types), genes, np.ones(len(genes), bool))

    genes = _testable(values, 2 * np.count_nonzero(values, axis=1) >= adata.n_obs)
    profiles = fitted.relative_profiles()
    sizes, size_error = read_size_factors(result, fitted.samples, fitted.shares, profiles, other)
    scale = (1e6 / sizes).astype(np.float32)
    values = values if len(genes) == adata.n_vars else values[genes]
    read_values = _molecule_sizes(values)
    values *= scale
    profiles = 1e6 * profiles[:, genes]
    is_known = np.asarray(profiles.any(axis=0))
    profiles += DIFFERENTIAL.background * profiles.mean(axis=0) + ~is_known
    responses = Responses(
        Log(), values, read_values * scale, profiles=profiles.astype(np.float32), size_error=size_error, **mixing
    )
    return Tested(responses, list(cell_types), genes, is_known)


def _molecule_sizes(values: Floats) -> Floats:
    """The scale of each sample's counting noise, from the tested genes x samples.

    Only their zeros are due to sampling: genes that no sample expresses would make a deep library look shallow.
    """

    def estimate(samples: slice) -> Floats:
        block = np.ascontiguousarray(values[:, samples].T)
        return np.maximum(molecule_size(block, np.inf), are_counts(block))[:, 0]

    return np.concatenate(list(thread_map(estimate, row_blocks(*values.T.shape))), dtype=np.float32)


def _with_remainder(result: Result) -> tuple[list[str], Floats | None]:
    """The types' names and the proportion of ``other``, which includes any types that the table has lost or lacks."""
    totals, is_unknown = np.minimum(result.proportions.sum(axis=1), 1), has_notable_other(result)
    if not is_unknown and totals.min() > _LEAST_TOTAL:
        return result.cell_types, None
    other = 1 - totals * (1 - (unknown_rna(result) if is_unknown else 0))
    return [*result.cell_types, other_name(result.cell_types)], np.clip(other, 1e-3, 1 - 1e-3).astype(np.float32)


def _testable(values: Floats, has_enough: Bools) -> Ints:
    genes = np.flatnonzero(has_enough & (np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)))
    if len(genes) < _LEAST_GENES:
        raise InputError(
            f"Only {len(genes)} genes have enough values to test, and the test learns from all. Give more."
        )
    return genes
