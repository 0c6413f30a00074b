"""The samples' size factors. A fit stores them, since the genes that they rest on may be cut away afterwards."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._adata.regroup import has_notable_other, unknown_rna
from .._adata.store import Result
from .._utils.matrix import Samples, closure, evenly_spaced
from .._utils.messages import InputError, warn
from .._utils.parallel import thread_map
from .._utils.types import Floats
from ..inference.normalization import size_factors

# The median is over this many of the better expressed genes, which are chosen in that many samples.
_N_GENES, _N_SAMPLES = 1000, 50
# With this fraction of the genes left, they give the sizes as well as all did.
_NEARLY_ALL = 0.8
# Sizes from some genes differ from those from all by less than this, as a standard deviation of logarithms.
_LEAST_DEPARTURE = 0.15
# If most genes of a panel move by more than this logarithm, they have changed: no median of all genes errs so much.
_STORED_ERROR = 0.1


def with_size_factors(result: Result, samples: Samples) -> Result:
    """The result with what the tests between groups must know of the samples and genes as they were fitted."""
    details = {**result.details, "n_samples": samples.shape[0]}
    if result.profiles is None or not result.assay.has_library_size:
        return replace(result, details=details)
    profiles = np.fmax(result.profiles.T, 0, order="C")
    totals = profiles.sum(axis=1)
    proportions = closure(result.proportions * result.details.get("cell_size", totals))
    profiles /= np.maximum(totals, 1e-300)[:, None]
    other = unknown_rna(result) if has_notable_other(result) else None
    sizes, _, n_expressed = _estimate(samples, proportions, profiles, other)
    details |= {"n_expressed": n_expressed} | ({"profile_totals": totals} if "cell_size" in details else {})
    return replace(result, obs={**result.obs, "size_factor": sizes}, details=details)


def read_size_factors(
    result: Result, samples: Samples, proportions: Floats, profiles: Floats, other: Floats | None
) -> tuple[Floats, float]:
    """The size factors of the values as they are now, and the most by which they can be off between groups."""
    sizes, totals, n_expressed = _estimate(samples, proportions, profiles, other)
    completeness = n_expressed / result.details.get("n_expressed", max(1, n_expressed))
    if "size_factor" not in result.obs:
        if 2 * samples.shape[1] < result.details.get("n_genes", 0):
            warn(
                "Most genes were removed after the fit, and this result has no size factors. If many of the rest "
                "change one way, the others will seem to change the other way. Deconvolve all genes again."
            )
        return sizes, np.inf
    if completeness > _NEARLY_ALL:
        return sizes, np.inf
    stored = result.obs["size_factor"].astype(np.float64)
    # Values normalised since then have equal totals, or sizes more alike than they are like the stored ones.
    spread, departure = np.std(np.log(sizes)), np.std(np.log(sizes / stored))
    if np.ptp(totals) < 1e-4 * totals.mean() or departure > max(2 * spread, _LEAST_DEPARTURE):
        raise InputError(
            "Genes were removed after the fit and the samples were rescaled, so their sizes are lost. Put back the "
            "values that were fitted, or test all genes and keep the rows that you want."
        )
    return stored, _STORED_ERROR


def _estimate(
    samples: Samples, proportions: Floats, profiles: Floats, other: Floats | None
) -> tuple[Floats, Floats, int]:
    """The size factors, the totals whose scale they have, and how many genes half of the samples express."""
    some = samples.read(slice(0, samples.shape[0], -(-samples.shape[0] // _N_SAMPLES)))
    expressed = np.flatnonzero(2 * np.count_nonzero(some, axis=0) >= len(some))
    genes = expressed if len(expressed) else np.flatnonzero(some.any(axis=0))
    genes = genes[np.argsort((1 / some.sum(axis=1) @ some)[genes])[len(genes) // 2 :]]
    genes = genes[evenly_spaced(len(genes), _N_GENES)]

    def read(rows: slice) -> Floats:
        values = samples.read(rows)
        return np.column_stack([values.take(genes, axis=1), values.sum(axis=1)])

    table = np.vstack(list(thread_map(read, samples.blocks())))
    totals, own = table[:, -1], profiles[:, genes]
    mixtures = proportions @ (own + 0.02 * own.mean(axis=0) + ~own.any(axis=0))
    return totals * size_factors(table[:, :-1] / totals[:, None], mixtures, other), totals, len(expressed)
