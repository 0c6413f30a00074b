"""The contract of a reference-free method: arrays in, arrays out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from ..._utils.modality import Assay, assay_of
from ..._utils.types import Bools, Floats, Ints, Modality
from ...solvers import least_squares
from ..base import Method


@dataclass(frozen=True, eq=False)
class Lineage:
    """What is known beforehand of a common cell type."""

    #: The columns of some of its markers, and their usual levels in it in counts per million; NaN where
    #: a marker's level says nothing of the type's proportion.
    genes: Ints
    levels: Floats
    #: Relative to the tissue's other types.
    rna_per_cell: float
    #: Of the tissue's cells; NaN if there is none.
    usual_proportion: float


@dataclass(frozen=True, eq=False)
class FreeProblem:
    """What a reference-free method is given.

    See Also
    --------
    equimix.methods.FreeMethod : How to write a method.
    """

    #: Samples x genes, float64, linear, and not to be changed. NaN marks a missing methylation probe.
    x: Floats
    n_types: int
    modality: Modality = "expression"
    #: Genes x known types, on the scale of ``x``, NaN where unknown. They come first and count towards ``n_types``.
    known_profiles: Floats | None = None
    #: How many draws to return in ``FreeFit.draws``. A method that gives none is resampled.
    n_draws: int = 0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    #: The columns of each named type's markers. These types come first too.
    markers: list[Ints] | None = None
    #: The genes that tell a donor's sex, which is no cell type.
    sex_linked: Bools | None = None
    #: For each list of markers, the common type that it stands for, if any.
    lineages: list[Lineage | None] | None = None

    @property
    def assay(self) -> Assay:
        """What is particular to the modality."""
        return assay_of(self.modality)

    @property
    def n_known(self) -> int:
        """The number of known profiles."""
        return 0 if self.known_profiles is None else self.known_profiles.shape[1]

    def on_genes(self, genes: Ints | None) -> FreeProblem:
        """The same problem on these columns; ``None`` stands for all."""
        if genes is None:
            return self
        known = None if self.known_profiles is None else self.known_profiles[genes]
        sex_linked = None if self.sex_linked is None else self.sex_linked[genes]
        return replace(self, x=self.x.take(genes, axis=1), known_profiles=known, sex_linked=sex_linked)


@dataclass(frozen=True, eq=False)
class FreeFit:
    """What a reference-free method returns: ``x`` is about ``proportions @ profiles.T``.

    See Also
    --------
    equimix.methods.FreeMethod : How to write a method.
    """

    #: Samples x types, as the method defines them; rows need not sum to 1.
    proportions: Floats
    #: Genes x types, if the method estimates them.
    profiles: Floats | None = None
    #: Draws x samples x types: other proportions of the signal that the data would support, for intervals.
    draws: Floats | None = None
    #: Stored under ``uns[key]``. Refer to types by position.
    details: dict[str, Any] = field(default_factory=dict)
    #: RNA per cell of each type, if the method knows it. Equilibration then has nothing to estimate.
    sizes: Floats | None = None


class FreeMethod(Method, ABC):
    """The base of the methods of :func:`equimix.tl.iecp`. Subclass it as a frozen dataclass of settings.

    See Also
    --------
    equimix.methods.FreeProblem : What ``fit`` is given.
    equimix.methods.FreeFit : What it returns.

    Examples
    --------
    >>> import equimix as em
    >>> class Nearest(em.methods.FreeMethod):
    ...     def fit(self, problem):
    ...         likeness = np.corrcoef(problem.x)[:, : problem.n_types] ** 50
    ...         return em.methods.FreeFit(likeness / likeness.sum(axis=1, keepdims=True))
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 10)
    >>> em.tl.iecp(bulk, 3, method=Nearest())
    >>> bulk.uns["iecp"]["params"]["method"]
    'nearest'
    """

    #: Rescaling samples only rescales the fit's columns, so the rounds of equilibration need no refit.
    scale_free: ClassVar[bool] = False
    #: The types come in a canonical order already, which the details refer to.
    ordered: ClassVar[bool] = False
    takes_known_profiles: ClassVar[bool] = False
    takes_markers: ClassVar[bool] = False

    @abstractmethod
    def fit(self, problem: FreeProblem) -> FreeFit:
        """Factorise the samples."""

    def select_genes(self, x: Floats) -> Ints | None:
        """The genes to fit in a round of the loop, or ``None`` for all."""
        return None

    def extend_profiles(self, x: Floats, amounts: Floats) -> Floats:
        """Genes x types profiles for all genes, after a ``scale_free`` fit to some."""
        return least_squares(amounts, x.T)

    def n_types_criteria(self, problem: FreeProblem, candidates: Sequence[int]) -> dict[str, Floats]:
        """The method's own criteria for the number of types, by name: a value for each candidate, least is best."""
        return {}
