"""Judge the bulk's scale by its span: linear samples cover about as many orders of magnitude as profiles do."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._utils.matrix import Samples, evenly_spaced
from .._utils.messages import InputError, Parameter, listing
from .._utils.parallel import thread_map
from .._utils.reads import are_counts
from .._utils.remembered import remembered
from .._utils.types import Bools, Floats, Ints, Scale
from .check import probe, rises
from .genes import look_like_genes

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from ..reference import Reference

# On the evaluation data a sample's span is from 0.73 times the narrowest profile's to 1.14 times the widest's.
# That of their logarithms is at most 0.42 times the narrowest.
_NARROW, _WIDE = 0.45, 1.7
_LEAST_GENES, _MOST_GENES = 100, 3000
# The least span of a real transcriptome, and the genes that make one. Its top genes vary over three times as much as
# its high ones, and their logarithms at most 1.33 times, however they are shifted or squeezed.
_REAL_SPAN, _TRANSCRIPTOME, _LEVEL_VARIATION = 2.2, 1000, 1.4


def check_spread(
    bulk: Samples, genes: Ints, reference: Reference, reference_genes: Ints, names: pd.Index, scale: Scale | None
) -> None:
    """Refuse samples that span too little to be linear, or too much for the logarithm that was stated."""
    if scale == "linear" or len(genes) < _LEAST_GENES:
        return
    some, usual = _usual_spans(reference, reference_genes)
    found, is_fractional = _spans_of(bulk, genes[some])
    is_narrow = is_fractional & (found < _NARROW * np.fmin.reduce(usual))
    is_wide = is_fractional & (found > _WIDE * np.fmax.reduce(usual))
    if scale is not None and (is_narrow | is_wide).mean() > 0.5:
        raise InputError(
            "With ",
            Parameter("scale", scale),
            f" undone, the genes span far {'less' if is_narrow.any() else 'more'} than the reference's do, so that is "
            "not their logarithm. State the right base, or give the linear values.",
        )
    if scale is None:
        _refuse_narrow(is_narrow, found, float(np.nanmedian(usual)), names)


@remembered
def _usual_spans(reference: Reference, genes: Ints) -> tuple[Ints, Floats]:
    """Some of the genes, evenly along their level, and the span in them of each profile and of their mean."""
    profiles = reference.type_sums.take(genes, axis=1)
    level = 1 / np.maximum(profiles.sum(axis=1), 1e-300) @ profiles
    some = np.argsort(level)[evenly_spaced(len(genes), _MOST_GENES)]
    return some, _spans(np.vstack([profiles[:, some], level[some]]))


def check_own_spread(bulk: Samples, adata: AnnData) -> None:
    """Without a reference, refuse samples that span far less than their cohort or than any transcriptome."""
    some = probe(bulk)
    expressed = np.flatnonzero(some.any(axis=0))
    if len(expressed) < _TRANSCRIPTOME:
        return
    genes = expressed[np.argsort(some.mean(axis=0)[expressed])[evenly_spaced(len(expressed), _MOST_GENES)]]
    found, is_fractional = _spans_of(bulk, genes)
    usual = float(np.quantile(np.nan_to_num(found), 0.75))
    if usual < _REAL_SPAN and rises(some[:, genes])[1] < _LEVEL_VARIATION and look_like_genes(adata.var_names):
        usual = _REAL_SPAN
    _refuse_narrow(is_fractional & (found < _NARROW * min(usual, _REAL_SPAN)), found, usual, adata.obs_names)


def _refuse_narrow(is_narrow: Bools, spans: Floats, usual: float, names: pd.Index) -> None:
    if is_narrow.any():
        raise InputError(
            f"In {is_narrow.sum():,} of {len(spans):,} samples ({listing(names[is_narrow])}) the top genes are only "
            f"{np.exp(np.median(spans[is_narrow])):.1f} times the middling ones, where about {np.exp(usual):.0f} is "
            "expected. They look log-scaled, or scaled gene by gene. Use counts or TPM, state the logarithm of all "
            "samples with ",
            Parameter("scale", ...),
            ", or pass ",
            Parameter("scale", "linear"),
            " if they are so.",
        )


def _spans_of(bulk: Samples, genes: Ints) -> tuple[Floats, Bools]:
    """Each sample's span, and whether it has fractions: counts are linear, however shallow."""

    def spans(rows: slice) -> Floats:
        values = bulk.read(rows, genes)
        return np.vstack([_spans(values), ~are_counts(values)[:, 0]])

    found, is_fractional = np.hstack(list(thread_map(spans, bulk.blocks())))
    return found, is_fractional > 0


def _spans(values: Floats) -> Floats:
    """Each row's log ratio of the 99th to the 70th percentile of its positive values; NaN if there are few."""
    ranked, n_positive = np.sort(values, axis=1), np.count_nonzero(values, axis=1)
    ranks = values.shape[1] - 1 - (np.outer(n_positive, [0.3, 0.01])).astype(int)
    low, high = np.take_along_axis(ranked, ranks, axis=1).T
    return np.log(np.divide(high, low, out=np.full(len(low), np.nan), where=n_positive >= _LEAST_GENES))
