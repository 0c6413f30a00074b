"""The contract of a reference-based method: arrays in, arrays out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._utils.matrix import Samples, closure, row_medians
from ..._utils.modality import Assay, assay_of
from ..._utils.remembered import remembered
from ..._utils.types import Bools, Floats, Ints, Modality, Unit
from ...reference import Reference
from ..base import Method
from ..lineages import LineageGenes, Lineages, are_malignant
from ..signal import Signal
from ..unknown import Comparison, Unknown

if TYPE_CHECKING:
    import pandas as pd

# A table gets sizes by lineage if this fraction of its types is of a lineage that has one.
_MOSTLY = 0.6


@dataclass(frozen=True, eq=False)
class BasedProblem:
    """What a reference-based method is given.

    Bulk and reference keep all their genes, because some methods take totals before matching. Gene
    ``bulk_genes[i]`` of the one is gene ``reference_genes[i]`` of the other; duplicates are already summed.

    See Also
    --------
    equimix.methods.BasedMethod : How to write a method.
    """

    bulk: Samples
    reference: Reference
    bulk_genes: Ints
    reference_genes: Ints
    #: The bulk samples' annotations.
    obs: pd.DataFrame | None = None
    modality: Modality = "expression"
    #: The unit that the user asked for. It matters only to ``BasedFit.bounds``.
    unit: Unit = "cells"
    #: The coverage wanted of ``BasedFit.bounds``. A method that gives none is resampled.
    interval: float | None = None
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    #: For sequenced methylation, samples x shared probes: the reads behind each value.
    coverage: Floats | None = None
    #: ``bulk_genes`` and ``reference_genes`` before ``mask_var``, which says nothing about unknown cells.
    unmasked: tuple[Ints, Ints] | None = None
    #: Where the genes that mark the broad lineages are.
    lineage_genes: LineageGenes | None = None
    #: The names of the bulk's genes.
    bulk_names: pd.Index | None = None
    #: The samples before their batches' effects were removed, if they were.
    uncorrected: Samples | None = None
    #: What ``gls`` has made of the reference. A corrected problem shares it with the first, whose markers it has.
    signatures: dict[tuple[object, ...], Any] = field(default_factory=dict, repr=False)

    @property
    def assay(self) -> Assay:
        """What is particular to the modality."""
        return assay_of(self.modality)

    @property
    def result_unit(self) -> Unit:
        """The unit that can be had. Every cell holds the same DNA, and a table may not say how much RNA."""
        return self.assay.unit("rna" if self.known_sizes is None else self.unit)

    @cached_property
    def known_sizes(self) -> Floats | None:
        """The reference's RNA per cell or, for a table that has none, what is usual for its types' lineages."""
        if self.reference.cell_size is not None or self.lineages is None:
            return self.reference.cell_size
        usual = self.lineages.usual_sizes
        if np.mean(usual > 0) < _MOSTLY:
            return None
        return np.where(usual > 0, usual, np.nanmedian(usual))

    def cell_size(self, own: Floats | None = None) -> Floats:
        """What proportions of the signal are divided by to give ``result_unit``. ``own`` are a method's own sizes."""
        reference, sizes = self.reference, np.ones(len(self.reference.cell_types))
        if not self.assay.has_cell_size:
            return sizes
        if self.result_unit == "cells":
            sizes = np.asarray(self.known_sizes if own is None or reference.cell_size is None else own)
            if reference.cells is not None and not reference.cell_size_given:
                return sizes  # counted in the same genes as the signal
        return sizes * reference.coverage

    @cached_property
    def signal(self) -> Signal:
        """The bulk on the shared genes, as features. Of sequenced sites, the better covered half."""
        if self.coverage is None:
            return Signal(self.bulk, self.bulk_genes, self.assay, self.uncorrected)
        is_deep = self.coverage >= row_medians(np.where(self.coverage > 0, self.coverage, np.nan))
        deep = Samples(np.where(is_deep, self.shared_bulk(), np.nan), are_betas=True)
        return Signal(deep, np.arange(len(self.bulk_genes)), self.assay)

    @cached_property
    def lineages(self) -> Lineages | None:
        """Which broad lineage each type is of, if the genes tell."""
        if self.lineage_genes is None:
            return None
        return _lineages(self.reference, self.lineage_genes.bulk, self.lineage_genes.reference)

    @cached_property
    def comparison(self) -> Comparison:
        """What the model of unknown content is given."""
        if not self.assay.has_genes:
            return Comparison(self.signal.samples, self.signal.genes, self.shared_profiles(), self.assay)
        reference, (genes, own) = self.reference, self.unmasked or (self.bulk_genes, self.reference_genes)
        profiles = reference.type_sums.take(own, axis=1)  # unlike indexing, this keeps each type's genes together
        signal = self.signal if len(genes) == len(self.bulk_genes) else replace(self.signal, genes=genes)
        if not (measured := signal.survey.measured(profiles)).all():
            genes, profiles = genes[measured], profiles.compress(measured, axis=1)
        profiles = profiles * (reference.coverage / reference.type_sums.sum(axis=1))[:, None]
        columns = None if self.lineage_genes is None else self.lineage_genes.bulk
        types = self.stable_types
        lineages = None if self.lineages is None else Lineages(self.lineages.levels[types])
        return Comparison(self.bulk, genes, profiles[types], self.assay, reference.is_signature, columns, lineages)

    @cached_property
    def stable_types(self) -> Bools:
        """The types that unknown content is measured against: all but other patients' malignant cells."""
        stable = ~are_malignant(self.reference.cell_types)
        return stable if self.assay.has_genes and stable.sum() > 1 else np.ones_like(stable)

    def among_stable(self, shares: Floats) -> Floats:
        """Proportions of RNA or DNA among ``stable_types``."""
        return closure(self.as_rna(shares)[:, self.stable_types])

    def beyond_all_types(self, unknown: Unknown, shares: Floats) -> Unknown:
        """The content beyond ``stable_types``, less what the other types take of it."""
        return unknown if self.stable_types.all() else unknown.given(self.as_rna(shares) @ self.stable_types)

    def as_rna(self, shares: Floats) -> Floats:
        """Proportions of the signal in the reference's genes, as proportions of all RNA, or of DNA."""
        return closure(shares / self.reference.coverage if self.assay.has_genes else shares)

    def shared_profiles(self) -> Floats:
        """Types x the shared genes: fractions of each type's RNA in all the reference's genes, or beta values."""
        return self.assay.normalize(self.reference.type_sums).take(self.reference_genes, axis=1)

    def shared_bulk(self, rows: slice = slice(None)) -> Floats:
        """These samples x the shared genes."""
        return self.bulk.read(rows, self.bulk_genes)


@remembered
def _lineages(reference: Reference, in_bulk: Ints, in_reference: Ints) -> Lineages | None:
    return Lineages.of(reference.type_sums, LineageGenes(in_bulk, in_reference), is_signature=reference.is_signature)


@dataclass(frozen=True, eq=False)
class BasedFit:
    """What a reference-based method returns. Types are in the reference's order.

    See Also
    --------
    equimix.methods.BasedMethod : How to write a method.
    """

    #: Samples x types: proportions of the signal (RNA, or DNA for methylation). The caller closes the rows.
    shares: Floats
    #: The signal per cell that turns ``shares`` into proportions of cells, up to a factor. ``None`` takes the
    #: reference's. It must follow the user's sizes where ``reference.cell_size_given``, and is ignored if the reference
    #: has none.
    cell_size: Floats | None = None
    #: Lower and upper bounds, samples x types, already in ``BasedProblem.result_unit``.
    bounds: tuple[Floats, Floats] | None = None
    #: Values for each sample, stored as ``obs[f"{key}_{name}"]``.
    obs: dict[str, Any] = field(default_factory=dict)
    #: Stored under ``uns[key]``. Refer to types by position.
    details: dict[str, Any] = field(default_factory=dict)
    #: With ``bounds``, types x types: the covariance of the errors, up to a factor. It bounds sums of types.
    covariance: Floats | None = None
    #: The unknown content, if the fit allowed for it. Otherwise it is estimated from ``shares``.
    unknown: Unknown | None = None
    #: The samples that the fit found unlike their cohort. Otherwise they are found from ``shares``.
    outliers: Bools | None = None


class BasedMethod(Method, ABC):
    """The base of the methods of :func:`equimix.tl.deconvolve`. Subclass it as a frozen dataclass of settings.

    See Also
    --------
    equimix.methods.BasedProblem : What ``fit`` is given.
    equimix.methods.BasedFit : What it returns.

    Examples
    --------
    >>> import equimix as em
    >>> class Plain(em.methods.BasedMethod):
    ...     def fit(self, problem):
    ...         profiles = problem.reference.profiles.to_numpy()[:, problem.reference_genes]
    ...         cells, squares, *_ = np.linalg.lstsq(profiles.T, problem.shared_bulk().T)
    ...         return em.methods.BasedFit(cells.T.clip(0) * profiles.sum(axis=1), obs={"squares": squares})
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.mixtures(cells, 10)
    >>> em.tl.deconvolve(bulk, cells, donor="donor", method=Plain())
    >>> "deconv_squares" in bulk.obs
    True
    """

    @abstractmethod
    def fit(self, problem: BasedProblem) -> BasedFit:
        """Estimate each type's proportion of each sample."""
