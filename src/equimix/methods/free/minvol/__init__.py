"""The default reference-free method: the simplex where mixing explains the samples, and markers where it does not."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from ...._utils.messages import Parameter, warn
from ...._utils.types import Modality
from ..base import FreeFit, FreeProblem
from .base import PreparedMethod
from .constants import SIMPLEX
from .corners import Corners
from .markers import Markers
from .rank import is_mixture
from .simplex import Components
from .subspace import Genes


@dataclass(frozen=True)
class Minvol(PreparedMethod):
    """Run :class:`Simplex` where it fits the samples, and :class:`Markers` where it does not.

    The default of :func:`equimix.tl.iecp`; ``uns[key]["model"]`` says which ran. The simplex fits if the samples vary
    in as many ways as there are types and otherwise by noise, and each list of markers has a corner of its own. Without
    markers it is enough that the other variation is batches, or that the corners look like cell types. It has no
    settings, and draws random numbers only for intervals.

    See Also
    --------
    equimix.tl.iecp : Runs this method.
    equimix.methods.Simplex : Minimum-volume factorisation.
    equimix.methods.Markers : A factor model of marker genes.

    Examples
    --------
    >>> import numpy as np
    >>> from equimix.methods.free.base import FreeProblem
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.dirichlet([6, 3], size=12)
    >>> profiles = rng.dirichlet(np.full(500, 0.3), size=2)
    >>> fit = Minvol().fit(FreeProblem(truth @ profiles, n_types=2))
    >>> fit.details["model"], bool(np.abs(fit.proportions - truth).max() < 0.01)
    ('simplex', True)
    """

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def fit_prepared(self, problem: FreeProblem, genes: Genes) -> FreeFit:
        if len(problem.x) <= problem.n_types and problem.markers is not None:
            return Markers().fit_prepared(problem, genes)
        components = Components.of(problem, genes)
        if corners := _simplex(problem, components):
            return components.report(corners, problem)
        if problem.markers is None:
            warn(
                "The samples vary in more than their composition, so the types are sets of genes that behave like "
                "markers. Some may follow donors or a stimulus, and mean proportions and intervals are rough. Give ",
                Parameter("markers", ...),
                " or a reference if you can. ",
                components.advice,
            )
        fit = Markers().fit_prepared(problem, genes)
        return replace(fit, details=fit.details | {"signal_to_noise": components.signal_to_noise})


def _markers_apply(problem: FreeProblem, components: Components) -> bool:
    """Markers need expression that varies and, unless they are given, enough genes to be found among."""
    can_be_had = problem.markers is not None or components.genes.n_independent >= SIMPLEX.least_genes
    return problem.assay.has_genes and components.subspace.size > 1 and can_be_had


def _simplex(problem: FreeProblem, components: Components) -> Corners | None:
    """Its corners, if it fits. A disturbed one is better than markers that must be found, but not than given ones."""
    genes, subspace = components.genes, components.subspace
    is_clean = not _markers_apply(problem, components) or is_mixture(genes, subspace)
    if problem.markers is not None:
        return (
            Corners.find(problem, genes, subspace).named_by(problem.markers)
            if is_clean and not components.n_batches
            else None
        )
    corners = Corners.find(problem, genes, subspace)
    return corners if is_clean or corners.look_like_types else None
