"""Alternating least squares from clustered samples, which RefFreeEWAS, TOAST and PREDE share."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy.cluster import hierarchy

from ..._utils.matrix import indicator, require_memory
from ..._utils.types import Floats
from ...solvers import Constraint, least_squares
from .selection import moments


def cluster_start(x: Floats, n_groups: int, linkage: Literal["ward", "legacy_ward", "complete"]) -> Floats:
    """Genes x groups: the means of hierarchical clusters of the samples, in order of first appearance."""
    require_memory(24 * len(x) ** 2, f"Clustering {len(x):,} samples", "Use the default method, which does not.")
    means = x.mean(axis=0)
    if np.isnan(means).any():
        means = moments(x)[0]
        x = np.where(np.isnan(x), means, x)
    centred = x - means
    products = centred @ centred.T
    lengths = products.diagonal()
    squares = np.maximum(lengths[:, None] + lengths - 2 * products, 0)[~np.tri(len(x), dtype=bool)]
    distances = squares ** (0.25 if linkage == "legacy_ward" else 0.5)
    merges = hierarchy.linkage(distances, "complete" if linkage == "complete" else "ward")
    # Undo the last merges rather than cut at a height, which gives too few groups where samples repeat.
    groups = np.arange(2 * len(x) - 1)
    for step, (left, right) in reversed(list(enumerate(merges[: len(x) - n_groups, :2].astype(int).tolist()))):
        groups[left] = groups[right] = groups[len(x) + step]
    _, first, codes = np.unique(groups[: len(x)], return_index=True, return_inverse=True)
    return (indicator(codes, n_groups) @ x / np.bincount(codes)[:, None])[first.argsort()].T


def alternate(
    x: Floats, profiles: Floats, on_proportions: Constraint, on_profiles: Constraint, known: Floats | None = None
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the proportions and the profiles after each iteration, without end. ``known`` ones come first, fixed."""
    n_known = 0 if known is None else known.shape[1]
    proportions, found = None, None
    if known is not None:
        profiles = np.hstack([known, profiles])
    while True:
        proportions = least_squares(profiles, x, on_proportions, start=proportions)
        if known is None:
            profiles = found = least_squares(proportions, x.T, on_profiles, start=found)
        elif n_known < profiles.shape[1]:
            rest = x - proportions[:, :n_known] @ known.T
            found = least_squares(proportions[:, n_known:], rest.T, on_profiles, start=found)
            profiles = np.hstack([known, found])
        yield proportions, profiles
