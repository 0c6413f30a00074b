"""How many cell types the data hold, read from the spectrum of the genes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...._stats.rank import marchenko_pastur_edge
from ...._utils.matrix import evenly_spaced
from ...._utils.messages import Function, InputError, warn
from ...._utils.types import Bools, Floats
from ..base import FreeProblem
from .batches import without_batches
from .constants import PREPARATION, SIMPLEX
from .samples import DistinctSamples
from .subspace import Genes, Subspace, find_subspace, informative_genes


@dataclass(frozen=True, eq=False)
class TypeCount:
    """For each candidate, the weakest component kept over the strongest left out; and the choice among them."""

    candidates: list[int]
    signal_to_noise: Floats
    plausible: Bools
    chosen: int


def noise_edge(genes: Genes, subspace: Subspace) -> float:
    """The largest component that independent noise gives."""
    return marchenko_pastur_edge(subspace.noise, len(subspace.axes) / genes.n_independent)


def n_missed(genes: Genes, subspace: Subspace) -> int:
    """How many of the components left out are more than noise.

    Only those can be tested: the weights favour whatever was fitted, even if it is noise.
    """
    return int(np.sum(subspace.spectrum[subspace.size :] > noise_edge(genes, subspace)))


def excess(genes: Genes, subspace: Subspace) -> float:
    """What the strongest component left out has beyond independent noise."""
    return max(subspace.spectrum[subspace.size :].max(initial=0) - noise_edge(genes, subspace), 0)


def has_residual_component(genes: Genes, subspace: Subspace) -> bool:
    """Whether a component left out is more than noise, and strong enough to have leaked into those kept."""
    return PREPARATION.safe_ratio * excess(genes, subspace) > subspace.spectrum[subspace.size - 1]


def is_mixture(genes: Genes, subspace: Subspace) -> bool:
    """Whether the samples vary in this subspace and otherwise by noise. Few samples need a greater eigenvalue ratio."""
    freedom = len(subspace.axes) - subspace.size
    return not freedom or (
        not has_residual_component(genes, subspace)
        and eigenvalue_ratios(subspace)[subspace.size - 1] > 1 + PREPARATION.small_sample_ratio / freedom
    )


def eigenvalue_ratios(subspace: Subspace) -> Floats:
    """Each component over the next. Below half of the noise the spectrum is rounding, and counts as flat."""
    spectrum = np.maximum(subspace.spectrum, subspace.noise / 2)
    return spectrum[:-1] / spectrum[1:]


def supported_subspace(genes: Genes, most: int, least: int = 1) -> Subspace:
    """The subspace of ``most`` dimensions, less those that are only noise."""
    subspace = find_subspace(genes, most)
    while subspace.size > least:
        strength = subspace.spectrum[subspace.size - 1] / noise_edge(genes, subspace)
        freedom = len(subspace.axes) - subspace.size
        if strength > (PREPARATION.clear_ratio + PREPARATION.inflation / freedom if freedom else 1):
            break
        smaller = find_subspace(genes, subspace.size - 1)
        if strength > 1 and n_missed(genes, smaller):
            break
        subspace = smaller
    return subspace


def widened(genes: Genes, subspace: Subspace) -> Subspace:
    """The subspace with the strongest of the components that it missed."""
    most = min(
        subspace.size + PREPARATION.most_spare,
        max(subspace.size + 1, int(PREPARATION.most_signal_fraction * len(subspace.axes))),
    )
    return find_subspace(genes, subspace.size + n_missed(genes, find_subspace(genes, subspace.size, most)))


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
    reached_noise = not n_missed(genes, subspace) and subspace.size <= PREPARATION.most_signal_fraction * len(x)
    at_noise = (counts == subspace.size) & reached_noise
    clear = (ratios > PREPARATION.clear_ratio) & (counts <= subspace.size)

    # After a large gap, weak components are more likely technical replicates than types.
    has_large_gap = ratios.max() > PREPARATION.safe_ratio
    decisive = at_noise & (ratios > (2 * PREPARATION.clear_ratio if has_large_gap else PREPARATION.clear_ratio))
    if decisive.any() or has_large_gap:
        chosen = subspace.size if decisive.any() else int(counts[ratios.argmax()])
        n_batches = _n_batches(genes, subspace) if chosen == subspace.size else 0
        if n_batches:
            warn(
                f"The data do not decide the number of cell types: they hold {chosen} components, but {n_batches} "
                f"may be a batch effect, without markers. If the samples came in batches, ask for {chosen - n_batches}."
            )
        return TypeCount(candidates, ratios, (chosen - n_batches <= counts) & (counts <= chosen), chosen)
    chosen = int(counts[ratios.argmax()] if subspace.size > 1 else counts.min())
    plausible = clear | at_noise | (counts == chosen) if clear.any() else np.full(len(counts), True)
    if plausible.sum() == 1:
        plausible |= np.abs(counts - chosen) == 1
    warn(
        f"The data do not decide the number of cell types: {chosen} fits best, but no gap in the spectrum leads "
        f"down to noise. Compare the markers (",
        Function("tl.markers"),
        f") for {', '.join(map(str, counts[plausible]))} types.",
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
