"""The simplex: cell types as the corners of the genes' convex hull."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ...._utils.messages import InputError, Parameter, Part, warn
from ...._utils.types import Modality
from ..base import FreeFit, FreeProblem
from .base import PreparedMethod
from .batches import without_batches
from .constants import PREPARATION, SIMPLEX
from .corners import Corners
from .rank import eigenvalue_ratios, has_residual_component, is_mixture, supported_subspace, widened
from .subspace import Genes, Subspace, find_subspace


@dataclass(frozen=True)
class Simplex(PreparedMethod):
    """Find the cell types as the corners of the genes' simplex. For samples that differ only in their composition.

    With ``r[n, g]`` gene ``g`` of sample ``n`` over its mean, and ``a[n, k]`` a type's proportion over its mean::

        r[n, g] = sum_k a[n, k] * b[g, k] + noise,    b[g, k] >= 0,    sum_k b[g, k] = 1

    So the genes lie in a simplex, and a gene that a type lacks lies on the facet opposite that type. The stages:

    1. **Subspace.** Principal components of ``r``, weighted by each gene's and each sample's residual variance.
       Components below the Marchenko-Pastur edge are dropped.
    2. **Batches.** Further components whose loadings are normal are removed, if only the types remain then.
    3. **Positions.** The genes nearest each corner are placed by weighted least squares, and corrected for their
       selection by Tweedie's formula.
    4. **Facets.** With ``d[g, k] = b[g, k] / sd(b[g, k])``, and ``Phi`` and ``phi`` the normal distribution and
       density, they maximise::

           sum_gk log(Phi(d[g, k]) + spike * phi(d[g, k])) - volume_penalty * log(volume)

    5. **Profiles.** Non-negative least squares of all genes on ``a``. Their totals are the mean proportions.

    The constants are explained in ``equimix.methods.free.minvol.constants.SimplexConstants``.

    See Also
    --------
    equimix.tl.iecp : Runs this method.
    equimix.methods.Markers : For cohorts that vary in more than their composition.
    equimix.methods.Minvol : Chooses between the two.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(n_types=3), 30, donor=None, condition=None)
    >>> em.tl.iecp(bulk, n_types=3, method="simplex")
    >>> bulk.uns["iecp"]["model"]
    'simplex'
    """

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def fit_prepared(self, problem: FreeProblem, genes: Genes) -> FreeFit:
        if len(problem.x) < problem.n_types:
            raise InputError(
                f"A simplex of {problem.n_types} types needs as many samples. Add some, or use ",
                Parameter("method", "markers"),
                ".",
            )
        components = Components.of(problem, genes)
        corners = Corners.find(problem, components.genes, components.subspace).named_by(problem.markers)
        if corners is None:
            raise InputError(
                "Not every list of markers has a corner of the simplex to itself. Use ",
                Parameter("method", "markers"),
                ", or give lists that overlap less.",
            )
        return components.report(corners, problem)


@dataclass(frozen=True, eq=False)
class Components:
    """The first two stages: the types' subspace and the genes, without the unknown batches."""

    genes: Genes
    subspace: Subspace
    n_batches: int
    #: The number of components, if more than were asked for lead clearly down to noise.
    n_suggested: int | None

    @classmethod
    def of(cls, problem: FreeProblem, genes: Genes) -> Components:
        subspace = wide = supported_subspace(genes, problem.n_types, max(1, problem.n_known))
        if subspace.size == problem.n_types and has_residual_component(genes, subspace):
            wide = widened(genes, subspace)
        if wide.size == subspace.size:
            return cls(genes, subspace, 0, None)
        if genes.assay.has_genes:
            cleared, n_batches = without_batches(genes, wide, subspace.size, SIMPLEX.roughly_normal)
            if n_batches and is_mixture(cleared, remaining := find_subspace(cleared, subspace.size)):
                return cls(cleared, remaining, n_batches, None)
        is_clear = is_mixture(genes, wide) and eigenvalue_ratios(wide)[wide.size - 1] > 2 * PREPARATION.clear_ratio
        return cls(genes, subspace, 0, wide.size if is_clear else None)

    @property
    def signal_to_noise(self) -> float:
        """The variance of the last component kept over that of the next."""
        size = self.subspace.size
        return float(eigenvalue_ratios(self.subspace)[size - 1]) if len(self.subspace.axes) > size else np.nan

    @property
    def advice(self) -> Part:
        """What to do about variation that is not composition."""
        if self.n_suggested is None:
            return "Name known causes, such as batch or sex, with ", Parameter("covariates", ...), "."
        count = f"They hold {self.n_suggested} components: if there are no batches or repeated donors, raise "
        return count, Parameter("n_types"), "."

    def report(self, corners: Corners, problem: FreeProblem) -> FreeFit:
        """The corners as a fit, with a warning if other variation may have leaked into them."""
        if self.n_batches or has_residual_component(self.genes, self.subspace):
            removed = f", and {self.n_batches} component(s) without markers were removed" if self.n_batches else ""
            warn(f"The samples vary in more than their composition{removed}. ", self.advice)
        fit = corners.as_fit(problem)
        details = {"n_components": self.subspace.size, "signal_to_noise": self.signal_to_noise}
        return replace(fit, details=fit.details | details | {"n_batch_effects": self.n_batches, "model": "simplex"})
