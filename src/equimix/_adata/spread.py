"""Judge the bulk's scale by the reference: on the linear scale, both span about as many orders of magnitude."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._utils.matrix import Samples, closure, evenly_spaced
from .._utils.messages import InputError, listing
from .._utils.parallel import thread_map
from .._utils.types import Floats, Ints, Scale

if TYPE_CHECKING:
    import pandas as pd

# On the evaluation data a sample's span is from 0.73 times the narrowest profile's to 1.14 times the widest's.
# That of their logarithms is at most 0.42 times the narrowest.
_NARROW, _WIDE = 0.45, 1.7
_LEAST_GENES, _MOST_GENES = 100, 3000


def check_spread(bulk: Samples, genes: Ints, profiles: Floats, names: pd.Index, scale: Scale | None) -> None:
    """Refuse samples that span too little to be linear, or too much for the logarithm that was stated."""
    if scale == "linear" or len(genes) < _LEAST_GENES:
        return
    level = closure(profiles).mean(axis=0)
    some = np.argsort(level)[evenly_spaced(len(genes), _MOST_GENES)]
    usual = _spans(np.vstack([profiles[:, some], level[some]]))

    def spans(rows: slice) -> Floats:
        values = bulk.read(rows, genes[some])
        return np.where((values % 1).any(axis=1), _spans(values), np.nan)  # counts are linear, however shallow

    found = np.concatenate(list(thread_map(spans, bulk.blocks())))
    is_narrow, is_wide = found < _NARROW * np.fmin.reduce(usual), found > _WIDE * np.fmax.reduce(usual)
    if scale is not None and (is_narrow | is_wide).mean() > 0.5:
        raise InputError(
            f"With `scale={scale!r}` undone, the genes span far {'less' if is_narrow.any() else 'more'} than the "
            "reference's do, so that is not their logarithm. State the right base, or give the linear values."
        )
    if scale is None and is_narrow.any():
        raise InputError(
            f"In {is_narrow.sum():,} of {len(found):,} samples ({listing(names[is_narrow])}) the top genes are only "
            f"{np.exp(np.median(found[is_narrow])):.1f} times the middling ones, against "
            f"{np.exp(np.nanmedian(usual)):.0f} in the reference. They look log-scaled, or scaled gene by gene. Use "
            "counts or TPM, state the logarithm of all samples with `scale=`, or pass `scale='linear'` if they are so."
        )


def _spans(values: Floats) -> Floats:
    """Each row's log ratio of the 99th to the 70th percentile of its positive values; NaN if there are few."""
    ranked, n_positive = np.sort(values, axis=1), np.count_nonzero(values, axis=1)
    places = values.shape[1] - 1 - (np.outer(n_positive, [0.3, 0.01])).astype(int)
    low, high = np.take_along_axis(ranked, places, axis=1).T
    return np.log(np.divide(high, low, out=np.full(len(low), np.nan), where=n_positive >= _LEAST_GENES))
