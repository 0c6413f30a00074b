"""CAM3.0, convex analysis of mixtures (Wang et al. 2016).

Among the centres of clusters of genes, it seeks the corners ``A`` that minimise ``|x - A S|^2`` over ``S >= 0``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...._utils.matrix import closure, require_memory
from ...._utils.messages import InputError, Parameter, require_count
from ...._utils.types import Floats, Ints
from ....solvers import least_squares
from ..base import FreeFit, FreeMethod, FreeProblem
from ..selection import between_quantiles
from .clusters import corner_candidates, cover, projection
from .search import Corners, CornerSearch

_MOST_HALVINGS = 16


@dataclass(frozen=True, eq=False)
class Scatter:
    """The genes that CAM3.0 works on, and the cluster centres that may be corners."""

    #: Their columns in the data, and each one's cluster (-1 for none).
    genes: Ints
    clusters: Ints
    #: Dimensions x samples.
    projection: Floats
    #: Centres x dimensions, and the cluster that each is named after.
    centres: Floats
    names: Ints
    radius: float


@dataclass(frozen=True, kw_only=True)
class Cam3(FreeMethod):
    """CAM3.0: find marker genes as the corners of the genes' scatter, and estimate the proportions from them.

    Parameters
    ----------
    n_dimensions
        The dimensions to project the genes to; at least the number of types are used.
    norm_quantiles
        Use the genes whose norm lies between these quantiles.
    radius
        The cosine from which two genes are neighbours. It is tightened if it leaves fewer centres than types.
    min_size
        The fewest neighbours of a gene, and the fewest genes of a cluster.
    n_centres, merge_above
        While there are more centres than this, merge those whose cosine is above that.
    fast
        Choose which centre to add or drop by an approximation, instead of trying each.

    See Also
    --------
    equimix.tl.iecp : Runs this method.
    equimix.methods.Simplex : Our model of the same geometry.

    References
    ----------
    - CAM: Wang et al. 2016, *Scientific Reports*. https://doi.org/10.1038/srep18909
    - CAM3.0: Wu et al. 2024, *Bioinformatics*.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 20, cell_type="cell_type")
    >>> em.tl.iecp(bulk, 5, method=em.methods.Cam3(min_size=3))
    >>> bulk.obsm["iecp"].shape
    (20, 5)
    """

    n_dimensions: int = 10
    norm_quantiles: tuple[float, float] = (0.3, 0.99)
    radius: float = 0.99
    min_size: int = 5
    n_centres: int = 30
    merge_above: float = 0.98
    fast: bool = True

    def __post_init__(self) -> None:
        for name, least in (("n_dimensions", 2), ("min_size", 1), ("n_centres", 2)):
            require_count(getattr(self, name), name, least)
        if not (0 < self.radius < 1 and 0 < self.merge_above <= 1):
            raise InputError("`radius` and `merge_above` are cosines between 0 and 1, such as 0.99 and 0.98.")
        between_quantiles(np.ones(1), self.norm_quantiles)

    def fit(self, problem: FreeProblem) -> FreeFit:
        amounts, details = self._estimates(problem.x, [problem.n_types])[0]
        return FreeFit(closure(amounts), least_squares(amounts, problem.x.T), details=details)

    def n_types_criteria(self, problem: FreeProblem, candidates: Sequence[int]) -> dict[str, Floats]:
        return {"mdl": np.array([details["mdl"] for _, details in self._estimates(problem.x, candidates)])}

    def scatter(self, x: Floats, n_types: int) -> Scatter:
        """Filter, project and cluster the genes, finely enough for this many corners."""
        require_memory(24 * len(x) ** 2, f"CAM3.0 on {len(x):,} samples", "Use the default method.")
        genes = np.flatnonzero(between_quantiles(np.sqrt(np.einsum("ng,ng->g", x, x)), self.norm_quantiles))
        if len(genes) >= n_types * self.min_size:
            values = x.take(genes, axis=1)
            axes = projection(values, max(self.n_dimensions, n_types))
            points = (axes @ values / (axes[0] @ values)).T
            # Clean data need a tighter radius to fall into enough clusters, and noisy data a wider one to form any.
            for halvings in (*range(_MOST_HALVINGS), -1, -2, -3) if len(axes) > 1 else ():
                radius = 1 - (1 - self.radius) / 2**halvings
                labels = cover(points, radius, self.min_size)
                centres, names = corner_candidates(points, labels, max(self.n_centres, n_types), self.merge_above)
                if len(centres) >= n_types:
                    return Scatter(genes[labels != 0], labels[labels != 0], axes, centres, names, radius)
        raise InputError(
            f"CAM3.0 finds fewer than {n_types} corners among the {len(genes):,} genes that it keeps. Lower ",
            Parameter("n_types"),
            ", lower `min_size` or `radius` among its settings, or use the default method.",
        )

    def _estimates(self, x: Floats, counts: Sequence[int]) -> list[tuple[Floats, dict[str, float]]]:
        """For each number of types, the amounts of the search whose set has the shorter description."""
        scatter = self.scatter(x, max(2, *counts))
        values = x.take(scatter.genes, axis=1).T
        search = CornerSearch(scatter.centres, values @ scatter.projection.T, fast=self.fast)
        searches, estimates = (search.backward(), search.forward()), []
        for count in counts:
            amounts = [_amounts(scatter, found[count]) for found in searches if count in found]
            lengths = [_description_length(values, candidate) for candidate in amounts]
            estimates.append((amounts[int(np.argmin(lengths))], {"mdl": min(lengths), "radius": scatter.radius}))
        return estimates


def _amounts(scatter: Scatter, corners: Corners) -> Floats:
    """The corners' patterns across samples, scaled so that each sample's sum to about 1."""
    patterns = (scatter.centres[sorted(corners)] @ scatter.projection).T
    weights = least_squares(patterns, np.ones((1, len(patterns))))[0]
    return np.maximum(patterns * np.where(weights < 1e-10, 0.01 / np.linalg.norm(patterns, axis=0), weights), 0)


def _description_length(values: Floats, amounts: Floats) -> float:
    (n_genes, n_samples), n_types = values.shape, amounts.shape[1]
    error = max(np.mean((values - least_squares(amounts, values) @ amounts.T) ** 2), np.finfo(float).tiny)
    model = (n_types - 1) * n_samples * np.log(n_genes) + n_types * n_genes * np.log(n_samples)
    return float(values.size * np.log(error) + model) / 2
