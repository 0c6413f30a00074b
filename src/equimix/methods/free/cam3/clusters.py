"""CAM3.0's preparation: project the genes, cluster them by direction, and keep the clusters on the hull."""

from __future__ import annotations

import numpy as np

from ...._utils.matrix import indicator
from ...._utils.parallel import thread_map
from ...._utils.types import Floats, Ints
from ....solvers import solve

# Rows of a block of cosines are counted in one byte, and the block fits in the cache.
_TILE_ROWS, _TILE_COLUMNS = 128, 512
_GENES_PER_TASK = 4096


def projection(x: Floats, n_dimensions: int) -> Floats:
    """Dimensions x samples, orthonormal: the mean, then as many of the leading components as exceed rounding."""
    centred = x - x.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=0)
    values, vectors = np.linalg.eigh(centred @ centred.T)
    # Data pass through float32 files, so nothing below that precision is signal.
    rank = np.count_nonzero(values > np.finfo(np.float32).eps ** 2 * np.vdot(x, x))
    return np.vstack([np.full(len(x), len(x) ** -0.5), vectors.T[::-1][: min(rank, n_dimensions - 1)]])


def cover(points: Floats, radius: float, min_size: int) -> Ints:
    """Cluster by cosine, greedily. Clusters count from 1, leftovers are -1, and points with few neighbours 0."""
    directions = points / np.linalg.norm(points, axis=1, keepdims=True)
    counts = _count_neighbours(directions, directions, radius)
    labels = np.where(counts >= min_size, -1, 0)
    left, members = np.flatnonzero(labels), np.flatnonzero(labels == 0)
    while len(left):
        counts[left] -= _count_neighbours(directions[left], directions[members], radius)
        seed = left[counts[left].argmax()]
        near = (directions[left] @ directions[seed] >= radius) | (left == seed)
        if counts[seed] < min_size:
            break
        members, left = left[near], left[~near]
        labels[members] = max(labels.max(), 0) + 1
    return labels


def _count_neighbours(points: Floats, others: Floats, radius: float) -> Ints:
    """For each point, how many of the others lie within the cosine; the matrix of cosines is never held."""

    def count(first: int) -> Ints:
        chosen = np.ascontiguousarray(points[first : first + _GENES_PER_TASK].T)
        counts = np.zeros(chosen.shape[1], dtype=np.int64)
        width = _TILE_COLUMNS * _TILE_ROWS // max(1, min(len(others), _TILE_ROWS))
        for column in range(0, len(counts), width):
            tile, tile_counts = chosen[:, column : column + width], counts[column : column + width]
            for row in range(0, len(others), _TILE_ROWS):
                near = others[row : row + _TILE_ROWS] @ tile >= radius
                tile_counts += np.add.reduce(near.view(np.uint8), axis=0, dtype=np.uint8)
        return counts

    apply = thread_map if len(others) > _GENES_PER_TASK else map
    return np.concatenate(list(apply(count, range(0, len(points), _GENES_PER_TASK))))


def outside_the_others(centres: Floats) -> Floats:
    """What is left of each centre after its best non-negative combination of the others."""
    gram = centres @ centres.T
    # So strong a push against a centre's own weight keeps that at zero.
    barred = gram - 4 * gram.max() * np.eye(len(gram))
    return centres - solve(gram, barred, start=np.zeros_like(gram)) @ centres


def corner_candidates(points: Floats, labels: Ints, n_centres: int, merge_above: float) -> tuple[Floats, Ints]:
    """The cluster centres that are vertices of their hull, merged down towards ``n_centres``, and their labels.

    The members of merged clusters are relabelled in place.
    """
    members = indicator(labels - 1, max(labels.max(), 0))
    sizes = members.sum(axis=1)
    centres = members @ points / sizes[:, None]
    names = np.arange(len(centres))
    if len(centres) > 1:
        names = names[np.linalg.norm(outside_the_others(centres), axis=1) > 1e-7 * np.linalg.norm(centres, axis=1)]
    while len(names) > n_centres:
        directions = centres[names] / np.linalg.norm(centres[names], axis=1, keepdims=True)
        cosines = np.triu(directions @ directions.T, 1)
        if cosines.max() <= merge_above:
            break
        places = list(divmod(int(cosines.argmax()), len(names)))
        pair = names[places]
        centres[pair[1]], sizes[pair[1]] = np.average(centres[pair], axis=0, weights=sizes[pair]), sizes[pair].sum()
        labels[labels == pair[0] + 1] = pair[1] + 1
        names = np.append(np.delete(names, places), pair[1])
    return centres[names], names + 1
