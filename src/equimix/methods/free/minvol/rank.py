"""How many cell types the data hold, read from the spectrum of the gene cloud."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...._utils.matrix import evenly_spaced
from ...._utils.messages import InputError, warn
from ...._utils.modality import assay_of
from ...._utils.types import Bools, Floats
from ..base import FreeProblem
from .batches import CLOSELY_NORMAL, without_batches
from .cloud import Genes, Subspace, find_subspace, informative_genes
from .samples import DistinctSamples

_MOST_TYPES = 12
_MOST_SPARE = 8
_LEAST_GENES, _ENOUGH_VALUES = 4000, 4_000_000
# A few components left over are too few to show that they are all alike, as noise is.
_MOST_SHARE_OF_SAMPLES = 0.6
#: A component left out does little harm once the weakest one kept has this many times its variance.
SAFE_STEP = 20.0
# Smaller steps than this occur among donor and batch effects too.
_CLEAR_STEP = 1.4
DECISIVE_STEP = 2 * _CLEAR_STEP


@dataclass(frozen=True, eq=False)
class TypeCount:
    """For each candidate, the weakest component kept over the strongest left out; and the choice among them."""

    candidates: list[int]
    signal_to_noise: Floats
    plausible: Bools
    chosen: int


def noise_ceiling(genes: Genes, subspace: Subspace) -> float:
    """The largest component that independent noise gives (Marchenko and Pastur), with a tenth to spare."""
    return 1.1 * subspace.noise * (1 + np.sqrt(len(subspace.axes) / genes.n_independent)) ** 2


def n_missed(genes: Genes, subspace: Subspace) -> int:
    """How many of the components left out are more than noise.

    Only those can be tested: the weights favour whatever was fitted, even if it is noise.
    """
    return int(np.sum(subspace.spectrum[subspace.size :] > noise_ceiling(genes, subspace)))


def excess(genes: Genes, subspace: Subspace) -> float:
    """What the strongest component left out has beyond independent noise."""
    return max(subspace.spectrum[subspace.size :].max(initial=0) - noise_ceiling(genes, subspace), 0)


def has_rival(genes: Genes, subspace: Subspace) -> bool:
    """Whether a component left out is more than noise, and strong enough to have leaked into those kept."""
    return SAFE_STEP * excess(genes, subspace) > subspace.spectrum[subspace.size - 1]


def is_mixture(genes: Genes, subspace: Subspace) -> bool:
    """Whether the samples vary in this subspace and otherwise by noise. Few samples need a greater step."""
    freedom = len(subspace.axes) - subspace.size
    return not freedom or (not has_rival(genes, subspace) and steps(subspace)[subspace.size - 1] > 1 + 6 / freedom)


def steps(subspace: Subspace) -> Floats:
    """Each component over the next. Below half of the noise the spectrum is rounding, and counts as flat."""
    spectrum = np.maximum(subspace.spectrum, subspace.noise / 2)
    return spectrum[:-1] / spectrum[1:]


def supported_subspace(genes: Genes, most: int, least: int = 1) -> Subspace:
    """The subspace of ``most`` dimensions, less those that are only noise."""
    subspace = find_subspace(genes, most)
    while subspace.size > least:
        strength = subspace.spectrum[subspace.size - 1] / noise_ceiling(genes, subspace)
        freedom = len(subspace.axes) - subspace.size
        # Fitting inflates a component of noise, the more so the fewer samples are to spare.
        if strength > (1.4 + 4 / freedom if freedom else 1):
            break
        smaller = find_subspace(genes, subspace.size - 1)
        if strength > 1 and n_missed(genes, smaller):
            break
        subspace = smaller
    return subspace


def widened(genes: Genes, subspace: Subspace) -> Subspace:
    """The subspace with the strongest of the components that it missed."""
    most = min(subspace.size + _MOST_SPARE, max(subspace.size + 1, int(_MOST_SHARE_OF_SAMPLES * len(subspace.axes))))
    return find_subspace(genes, subspace.size + n_missed(genes, find_subspace(genes, subspace.size, most)))


def assess_counts(problem: FreeProblem, candidates: Sequence[int] | None = None) -> TypeCount:
    """Choose the step in the spectrum that leads down to noise, and warn if the data leave a doubt."""
    x = DistinctSamples.of(problem).merge(problem.x)
    most = min(x.shape) - 1
    candidates = list(range(2, min(_MOST_TYPES, most) + 1) if candidates is None else candidates)
    if not candidates or max(candidates) > most:
        raise InputError(
            f"Choosing the number of types needs more samples and genes than types, and there are {x.shape[0]} "
            f"samples and {x.shape[1]} genes. State the number, or try fewer types."
        )
    genes, counts = _enough(informative_genes(replace(problem, x=x))), np.array(candidates)
    largest = max(candidates)
    subspace = find_subspace(genes, 1, largest + 1)
    all_steps = steps(subspace)
    while subspace.size < largest and n_missed(genes, subspace):
        subspace = find_subspace(genes, subspace.size + 1, largest + 1)
        all_steps[subspace.size - 1 :] = steps(subspace)[subspace.size - 1 :]
    step = all_steps[counts - 1]
    reached_noise = not n_missed(genes, subspace) and subspace.size <= _MOST_SHARE_OF_SAMPLES * len(x)
    at_noise = (counts == subspace.size) & reached_noise
    clear = (step > _CLEAR_STEP) & (counts <= subspace.size)

    # After a great step, faint components are more likely technical replicates than types.
    has_great_step = step.max() > SAFE_STEP
    decisive = at_noise & (step > (DECISIVE_STEP if has_great_step else _CLEAR_STEP))
    if decisive.any() or has_great_step:
        chosen = subspace.size if decisive.any() else int(counts[step.argmax()])
        n_batches = _n_batches(genes, subspace) if chosen == subspace.size else 0
        if n_batches:
            warn(
                f"The data do not decide the number of cell types: they hold {chosen} components, but {n_batches} "
                f"may be a batch effect, without markers. If the samples came in batches, ask for {chosen - n_batches}."
            )
        return TypeCount(candidates, step, (chosen - n_batches <= counts) & (counts <= chosen), chosen)
    chosen = int(counts[step.argmax()] if subspace.size > 1 else counts.min())
    plausible = clear | at_noise | (counts == chosen) if clear.any() else np.full(len(counts), True)
    if plausible.sum() == 1:
        plausible |= np.abs(counts - chosen) == 1
    warn(
        f"The data do not decide the number of cell types: {chosen} fits best, but no step in the spectrum leads "
        f"down to noise. Compare the markers (`tl.markers`) for {', '.join(map(str, counts[plausible]))} types."
    )
    return TypeCount(candidates, step, plausible, chosen)


def _enough(genes: Genes) -> Genes:
    """Many samples show a component on fewer genes. These are spread over all levels."""
    most, n_copies = max(_LEAST_GENES, _ENOUGH_VALUES // len(genes.ratios)), len(genes.means) // genes.n_independent
    if genes.n_independent <= most:
        return genes
    chosen = np.sort(np.argsort(genes.means[: genes.n_independent])[evenly_spaced(genes.n_independent, most)])
    copies = np.concatenate([chosen + copy * genes.n_independent for copy in range(n_copies)])
    return Genes(genes.ratios.take(copies, axis=1), genes.means[copies], genes.columns[chosen], genes.modality)


def _n_batches(genes: Genes, subspace: Subspace) -> int:
    # A component that barely clears the noise takes the noise's normal shape, whatever it is.
    is_strong = subspace.spectrum[subspace.size - 1] > 3 * noise_ceiling(genes, subspace)
    return (
        without_batches(genes, subspace, 2, CLOSELY_NORMAL)[1]
        if assay_of(genes.modality).has_genes and is_strong
        else 0
    )
