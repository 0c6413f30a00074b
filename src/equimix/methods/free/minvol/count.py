"""How many cell types the samples hold, and whether the data decide it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...._utils.matrix import evenly_spaced
from ...._utils.messages import Function, InputError, warn
from ...._utils.types import Bools, Floats
from ..base import FreeProblem
from .batches import without_batches
from .constants import PREPARATION, SIMPLEX
from .corners import Corners
from .rank import eigenvalue_ratios, n_missed, noise_edge
from .samples import DistinctSamples
from .subspace import Genes, Subspace, find_subspace, informative_genes


@dataclass(frozen=True, eq=False)
class TypeCount:
    """For each candidate, the weakest component kept over the strongest left out; and the choice among them."""

    candidates: list[int]
    signal_to_noise: Floats
    plausible: Bools
    chosen: int


def assess_counts(problem: FreeProblem, candidates: Sequence[int] | None = None) -> TypeCount:
    """Choose the gap in the spectrum that leads down to noise, and warn if the data do not decide."""
    x = DistinctSamples.of(problem).merge(problem.x)
    most = min(x.shape) - 1
    candidates = list(range(2, min(PREPARATION.most_candidates, most) + 1) if candidates is None else candidates)
    if not candidates or max(candidates) > most:
        raise InputError(
            f"Choosing the number of types needs more samples and genes than types, and there are {x.shape[0]} "
            f"samples and {x.shape[1]} genes. State the number, or try fewer types."
        )
    genes, counts = _enough(informative_genes(replace(problem, x=x))), np.array(candidates)
    largest = max(candidates)
    subspace = find_subspace(genes, 1, largest + 1)
    all_ratios = eigenvalue_ratios(subspace)
    while subspace.size < largest and n_missed(genes, subspace):
        subspace = find_subspace(genes, subspace.size + 1, largest + 1)
        all_ratios[subspace.size - 1 :] = eigenvalue_ratios(subspace)[subspace.size - 1 :]
    ratios = all_ratios[counts - 1]
    size, chosen = subspace.size, int(counts[ratios.argmax()] if subspace.size > 1 else counts.min())
    reached_noise = not n_missed(genes, subspace) and size <= PREPARATION.most_signal_fraction * len(x)
    # After a large gap, weak components are more likely technical than types, and need a clearer gap of their own.
    needed = PREPARATION.clear_ratio * (2 if ratios.max() > PREPARATION.safe_ratio else 1)
    if not (reached_noise and size in candidates and all_ratios[size - 1] > needed):
        # A gap also decides if it dwarfs all that lies between it and the noise.
        remainder = max(subspace.spectrum[chosen] / noise_edge(genes, subspace), 1)
        if ratios.max() > PREPARATION.safe_ratio * remainder:
            return TypeCount(candidates, ratios, counts == chosen, chosen)
        plausible = (counts <= size) | (not reached_noise) | (size <= counts.min())
        cause = f"{chosen} fits best, but no gap between principal components separates signal from noise"
    elif n_batches := _n_batches(genes, subspace):
        chosen, plausible = size, (size - n_batches <= counts) & (counts <= size)
        cause = f"they hold {size} components, but {n_batches} may be a batch effect, without markers"
    elif (
        genes.assay.has_genes
        and Corners.find(replace(problem, x=x, n_types=size, known_profiles=None), genes, subspace).are_exclusive
    ):
        chosen, plausible = size, counts <= size
        cause = f"they hold {size} components, but many samples lack some, as they would lack another donor's"
    else:
        return TypeCount(candidates, ratios, counts == size, size)
    if plausible.sum() > 1 or len(counts) == 1:
        warn(
            f"The data do not decide the number of cell types: {cause}. Compare the markers (",
            Function("tl.markers"),
            f") for {counts[plausible].min()} to {counts[plausible].max()} types.",
        )
    return TypeCount(candidates, ratios, plausible, chosen)


def _enough(genes: Genes) -> Genes:
    """Many samples show a component on fewer genes. These are spread over all levels."""
    most, n_copies = (
        max(PREPARATION.least_counting_genes, PREPARATION.most_counting_values // len(genes.ratios)),
        len(genes.means) // genes.n_independent,
    )
    if genes.n_independent <= most:
        return genes
    chosen = np.sort(np.argsort(genes.means[: genes.n_independent])[evenly_spaced(genes.n_independent, most)])
    copies = np.concatenate([chosen + copy * genes.n_independent for copy in range(n_copies)])
    return Genes(genes.ratios.take(copies, axis=1), genes.means[copies], genes.columns[chosen], genes.assay)


def _n_batches(genes: Genes, subspace: Subspace) -> int:
    is_strong = subspace.spectrum[subspace.size - 1] > PREPARATION.strong_component * noise_edge(genes, subspace)
    return without_batches(genes, subspace, 2, SIMPLEX.closely_normal)[1] if genes.assay.has_genes and is_strong else 0
