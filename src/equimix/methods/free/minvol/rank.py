"""Which principal components of the genes stand above noise."""

from __future__ import annotations

import numpy as np

from ...._stats.rank import marchenko_pastur_edge
from ...._utils.types import Floats
from .constants import PREPARATION
from .subspace import Genes, Subspace, find_subspace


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
