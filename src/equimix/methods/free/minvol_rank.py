"""How many cell types the data hold, read from the spectrum of the gene cloud."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._messages import InputError, warn
from ..._types import Bools, Floats, Modality
from .minvol_cloud import Genes, Subspace, find_subspace, informative_genes

_MOST_TYPES = 12
# A step in the spectrum that decides by itself; smaller ones occur among donor and batch effects too.
_CLEAR_STEP = 1.5


@dataclass(frozen=True, eq=False)
class TypeCount:
    """For each candidate: the weakest component kept over the strongest left out, in units of a clear step."""

    candidates: list[int]
    signal_to_noise: Floats
    plausible: Bools
    chosen: int


def chance_step(genes: Genes, subspace: Subspace) -> float:
    """How far the last component fitted can stand above the next when both are noise."""
    n_samples, size = subspace.axes.shape
    return 1.05 + 2 / (n_samples - size + 2) + 1 / np.sqrt(genes.n_independent / min(n_samples, 30))


def noise_ceiling(genes: Genes, subspace: Subspace) -> float:
    """The largest component that independent noise gives (Marchenko and Pastur)."""
    return subspace.noise * (1 + np.sqrt(len(subspace.axes) / genes.n_independent)) ** 2


def n_above_noise(genes: Genes, subspace: Subspace) -> int:
    """How many of the fitted components stand out from independent noise."""
    n_samples, size = subspace.axes.shape
    least = noise_ceiling(genes, subspace) * (1.1 + 2 / (n_samples - size + 2))
    return max(1, int(np.sum(subspace.spectrum[:size] > least)))


def steps(subspace: Subspace) -> Floats:
    """Each component over the next. Below half of the noise the spectrum is rounding, and counts as flat."""
    spectrum = np.maximum(subspace.spectrum, subspace.noise / 2)
    return spectrum[:-1] / spectrum[1:]


def assess_counts(x: Floats, modality: Modality, candidates: Sequence[int] | None = None) -> TypeCount:
    """Choose the last clear step in the spectrum, and warn if the data leave a doubt."""
    most = min(x.shape) - 1
    candidates = list(range(2, min(_MOST_TYPES, most) + 1) if candidates is None else candidates)
    if not candidates or max(candidates) > most:
        raise InputError(
            f"Choosing the number of types needs more samples and genes than types, and there are {x.shape[0]} "
            f"samples and {x.shape[1]} genes. State the number, or try fewer types."
        )
    genes = informative_genes(x, modality)
    counts = np.array(candidates)
    # The weights depend on the number of components, so choose again with the weights of the last choice.
    chosen, tried = int(counts[0]), set()
    while chosen not in tried:
        tried.add(chosen)
        subspace = find_subspace(genes, chosen, counts.max() + 1)
        step, chance = steps(subspace)[counts - 1], chance_step(genes, subspace)
        needed = max(_CLEAR_STEP, chance)
        chosen = int(counts[step > needed][-1] if (step > needed).any() else counts[step.argmax()])
    plausible = (counts == chosen) | ((counts > chosen) & (step > chance))
    if step.max() <= needed:
        plausible[:] = True
    # A later step that is smaller than an earlier one may be a weak type, or a batch.
    plausible |= step > step[counts == chosen]
    if plausible.sum() > 1 or step.max() <= needed:
        warn(
            f"The data do not decide the number of cell types: {chosen} fits best, but any of "
            f"{', '.join(map(str, counts[plausible]))} is possible. Compare their markers with `tl.markers`."
        )
    return TypeCount(candidates, step / needed, plausible, chosen)


def count_types(x: Floats, modality: Modality) -> int:
    """The recommended number of types."""
    return assess_counts(x, modality).chosen
