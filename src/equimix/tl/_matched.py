"""Bulk samples and a reference, checked and lined up gene by gene."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import io, pp
from .._adata.check import MAX_TYPES, by_rows, check_bulk, check_mask, probe, select_matrix
from .._adata.genes import GeneMatch, locate_genes, match_genes, naming_advice, uninformed_types
from .._adata.spread import check_spread
from .._utils.matrix import Samples, require_memory
from .._utils.messages import Function, InputError, Parameter, Phrase, listing, warn
from .._utils.modality import Assay, assay_of
from .._utils.parallel import thread_map
from .._utils.reads import are_counts
from .._utils.remembered import remembered
from .._utils.storable import storable_names
from .._utils.types import Bools, Floats, Ints, Modality, Scale
from ..datasets._genes import translate
from ..methods.based.base import BasedProblem
from ..methods.lineages import LineageGenes, lineage_table
from ..pp._columns import chosen
from ..reference import Reference
from ..reference.platforms import has_platforms, on_platform_of

if TYPE_CHECKING:
    from anndata import AnnData

_HELD_VALUES, _FEW_GENES = 2**26, 500


@dataclass(frozen=True, eq=False)
class Matched:
    """A problem, and the way back from its genes to the bulk's columns."""

    problem: BasedProblem
    match: GeneMatch
    #: The problem's genes, as positions among the shared ones.
    fitted: Ints

    @classmethod
    def of(
        cls,
        adata: AnnData,
        reference: Reference,
        modality: Modality,
        *,
        layer: str | None,
        scale: Scale | None,
        mask_var: str | Bools | None,
        coverage: str | None = None,
    ) -> Matched:
        mask = check_mask(adata, mask_var)
        check_reference(reference, modality)
        # Names come before values: a transposed table would otherwise be reported as empty samples.
        match = match_genes(
            adata.var, reference.var, samples=adata.obs_names, cell_types=reference.cell_types, translate=translate
        )
        bulk = replace(check_bulk(adata, layer=layer, scale=scale, modality=modality), gene_codes=match.bulk_codes)
        if match.reference_codes is not None:
            reference = _summed(reference, match.reference_codes, reference.var.index, assay_of(modality))
        fitted = np.flatnonzero(np.bincount(match.shared_position[mask & (match.shared_position >= 0)]))
        names, codes = adata.var_names, match.bulk_codes
        names = names if codes is None else names[np.unique(codes, return_index=True)[1]]
        genes = match.bulk_genes[fitted], match.reference_genes[fitted]
        problem = BasedProblem(bulk, reference, *genes, obs=adata.obs, modality=modality, bulk_names=names)
        if not problem.assay.has_library_size:
            problem = _on_shared_probes(problem, _read_coverage(adata, coverage, match))
        elif coverage is not None:
            raise InputError(Parameter("coverage"), " is for sequenced methylation. Leave it out.")
        else:
            unmasked, lineage_genes = (match.bulk_genes, match.reference_genes), _lineage_genes(match, reference)
            problem = replace(problem, unmasked=unmasked, lineage_genes=lineage_genes)
            check_spread(bulk, genes[0], reference, genes[1], adata.obs_names, scale)
            if has_platforms(reference):
                reference = on_platform_of(problem.signal.survey.mean, reference, genes[1])
                problem = replace(problem, reference=reference)
        _check_overlap(problem, adata, match)
        return cls(problem, match, fitted)

    def profiles(self) -> Floats:
        """The reference's, as the bulk's columns x types."""
        return self.match.to_bulk_columns(_by_gene(self.problem.reference, self.match.reference_genes))

    def on_bulk_genes(self, values: Floats) -> Floats:
        """Spread a value for each fitted gene over the bulk's columns, with NaN for the others."""
        shared = np.full(len(self.match.bulk_genes), np.nan)
        shared[self.fitted] = values
        return self.match.to_bulk_columns(shared)


def as_reference(source: Reference | AnnData | pd.DataFrame | str | PathLike[str], **options: Any) -> Reference:
    """A finished or named reference as it is, or one built with these options."""
    if isinstance(source, str | PathLike):
        return io.read_reference(source, **options)
    if not isinstance(source, Reference):
        return pp.reference(source, **options)
    if given := chosen(options):
        raise InputError(
            f"{listing(given)} cannot change a finished Reference. Pass them to ", Function("pp.reference"), " instead."
        )
    return source


def check_reference(reference: Reference, modality: Modality) -> None:
    """Refuse a reference that no method can use."""
    n_types = len(storable_names(reference.cell_types))
    if n_types < 2:
        raise InputError(f"The reference has only the type {listing(reference.cell_types)}; at least two are needed.")
    if n_types > MAX_TYPES:
        raise InputError(
            f"The reference has {n_types:,} cell types and the limit is {MAX_TYPES}. Merge types; or, if these are "
            f"genes ({listing(reference.cell_types[:3])}), transpose the table to cell types x genes."
        )
    if assay_of(modality).is_bounded and (reference.cells is not None or reference.type_sums.max() > 1):
        raise InputError("For methylation the reference must be a cell types x probes table of beta values (0 to 1).")


@remembered
def _summed(reference: Reference, codes: Ints, _names: pd.Index, assay: Assay) -> Reference:
    """``_names`` are its genes, so that renaming them is noticed."""
    return reference._sum_genes(codes, average=assay.is_bounded)


@remembered
def _uninformed(reference: Reference, genes: Ints, assay: Assay) -> dict[int, tuple[int, int]]:
    return uninformed_types(reference.type_sums, genes, assay.name)


@remembered
def _by_gene(reference: Reference, genes: Ints) -> Floats:
    return reference.type_sums.T[genes] / reference.n_cells


def _lineage_genes(match: GeneMatch, reference: Reference) -> LineageGenes:
    """By symbol or Ensembl id on either side. A gene that only one side names so is found through the match."""
    table = lineage_table()
    names = [table[naming].tolist() for naming in ("gene", "human", "mouse")]
    bulk, own = (np.max([locate_genes(side, one) for one in names], axis=0) for side in match.namings)
    bulk, own = (
        columns if codes is None else np.where(columns >= 0, codes[columns], -1)
        for columns, codes in ((bulk, match.bulk_codes), (own, match.reference_codes))
    )
    # The last place is for the genes that are at -1.
    to_bulk, to_reference = np.full(len(reference.var) + 1, -1), np.full(len(match.shared_position) + 1, -1)
    to_bulk[match.reference_genes], to_reference[match.bulk_genes] = match.bulk_genes, match.reference_genes
    return LineageGenes(np.where(bulk >= 0, bulk, to_bulk[own]), np.where(own >= 0, own, to_reference[bulk]))


def _read_coverage(adata: AnnData, layer: str | None, match: GeneMatch) -> Samples | None:
    if layer is None:
        return None
    reads = Samples(by_rows(select_matrix(adata, layer)), np.nan_to_num, match.bulk_codes)
    if not (are_counts(some := probe(reads)).all() and some.min() >= 0):
        raise InputError(f"The layer {layer!r} must hold each value's number of reads, as whole numbers.")
    return reads


def _on_shared_probes(problem: BasedProblem, reads: Samples | None) -> BasedProblem:
    """Beta values need no totals, so a large file is read once. A value without a read is missing."""
    n_samples, n_probes = problem.bulk.shape[0], len(problem.bulk_genes)
    if reads is None and n_samples * n_probes > _HELD_VALUES:
        return problem
    require_memory(
        16 * n_samples * n_probes,
        "Weighing by coverage",
        ("Give fewer sites", Phrase(" (in Python: `mask_var=`)"), "."),
    )

    def held(samples: Samples) -> Floats:
        values = np.empty((n_samples, n_probes))
        list(
            thread_map(
                lambda rows: np.copyto(values[rows], samples.read(rows, problem.bulk_genes)),
                samples.blocks(),
                "Reading",
            )
        )
        return values

    betas, coverage = held(problem.bulk), None if reads is None else held(reads)
    if coverage is not None:
        betas[coverage == 0] = np.nan
    bulk, names = (
        Samples(betas, are_betas=True),
        None if problem.bulk_names is None else problem.bulk_names[problem.bulk_genes],
    )
    return replace(problem, bulk=bulk, bulk_genes=np.arange(n_probes), coverage=coverage, bulk_names=names)


def _check_overlap(problem: BasedProblem, adata: AnnData, match: GeneMatch) -> None:
    """Every sample needs values among the shared genes, and every type genes that set it apart."""

    def coverage(rows: slice) -> tuple[Bools, Bools]:
        seen = problem.shared_bulk(rows) > 0
        return np.asarray(seen.any(axis=1)), np.asarray(seen.any(axis=0))

    by_sample, by_gene = zip(*thread_map(coverage, problem.bulk.blocks()), strict=True)
    reference, n_shared = problem.reference, len(problem.bulk_genes)
    # A gene that the bulk measures as zero is evidence too, unless nearly all are: then the table was padded.
    measured = np.any(by_gene, axis=0)
    kept = problem.reference_genes if measured.mean() > 0.05 else problem.reference_genes[measured]
    short = _uninformed(reference, kept, problem.assay)
    if short or len(kept) < len(reference.cell_types):
        losses = [f"{reference.cell_types[row]} ({left} of {total:,})" for row, (left, total) in short.items()]
        raise InputError(
            f"Only {len(kept):,} of the bulk's {adata.n_vars:,} genes and the reference's {len(reference.var):,} can "
            f"be used, matching on {match.matched_on}. Too few of the genes that set a type apart are left for "
            f"{listing(losses or reference.cell_types)}. {naming_advice(adata.var, reference.var)}"
        )
    if n_shared < min(_FEW_GENES, len(reference.var) / 2):
        warn(
            f"Only {n_shared:,} of the reference's {len(reference.var):,} genes or probes can be used, so the "
            f"proportions are less certain. {naming_advice(adata.var, reference.var)}"
        )
    empty = ~np.concatenate(by_sample)
    if empty.any():
        raise InputError(
            f"The samples {listing(adata.obs_names[empty])} are zero in all {n_shared:,} genes shared with the "
            "reference. Remove them."
        )
