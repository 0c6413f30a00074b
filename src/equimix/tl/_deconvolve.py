"""Reference-based deconvolution: check, match genes, fit, convert the unit, write."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from .. import pp
from .._adata.check import MAX_TYPES, check_bulk, check_interval, check_mask
from .._adata.genes import GeneMatch, match_genes, naming_advice, uninformed_types
from .._adata.store import Result, check_target, write_result
from .._utils.messages import InputError, listing, require_choice, warn
from .._utils.parallel import thread_map
from .._utils.storable import storable_names
from .._utils.types import Bools, Modality, Scale, Seed, Unit
from ..methods.base import find_method
from ..methods.based.base import BasedMethod, BasedProblem
from ..methods.based.diagnostics import diagnose
from ..methods.based.estimate import estimate
from ..methods.based.function import BasedFunction
from ..reference import Reference

if TYPE_CHECKING:
    from anndata import AnnData


def deconvolve(
    adata: AnnData,
    reference: Reference | AnnData | pd.DataFrame,
    *,
    method: str | BasedMethod | Callable[[pd.DataFrame, pd.DataFrame], Any] = "gls",
    unit: Unit = "cells",
    modality: Modality = "expression",
    interval: float | None = None,
    cell_type: str | None = None,
    donor: str | None = None,
    condition: str | None = None,
    cell_size: Mapping[str, float] | pd.Series | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mask_var: str | Bools | None = None,
    key_added: str = "deconv",
    copy: bool = False,
    rng: Seed = 0,
) -> AnnData | None:
    """Estimate the cell types' proportions in bulk samples from a reference.

    Parameters
    ----------
    adata
        Bulk samples x genes: counts, TPM or linear array values, or beta values.
    reference
        A :class:`~equimix.Reference`, or the single cells or cell types x genes table to build one from.
    method
        ``"gls"``, ``"nnls"``, ``"nusvr"``, ``"music"``, ``"music2"``, ``"instaprism"``, ``"blade"``, ``"scaden"`` or
        ``"dissect"``; a configured method from :mod:`equimix.methods`; or a function ``f(bulk, profiles)``. That gets
        two DataFrames over the shared genes, samples and types in rows, each expression profile summing to 1, and
        returns samples x types shares of RNA.
    unit
        Shares of ``"cells"`` or of ``"rna"``. A table of profiles without ``cell_size`` can give only the second.
    modality
        ``"methylation"`` takes beta values, which may have gaps, and a table of profiles.
    interval
        The coverage of bounds on each proportion, such as 0.9. All methods but ``"gls"`` are refitted 20 times for it.
    cell_type, donor, condition, cell_size
        Passed to :func:`equimix.pp.reference`, unless ``reference`` is one already.
    layer
        The layer that holds the values; ``None`` is ``X``.
    scale
        ``"linear"``, or the logarithm to undo: ``"log"``, ``"log2"`` or ``"log10"``, or ``"log1p"``, ``"log2p1"`` or
        ``"log10p1"`` if 1 was added first. By default values that look log-scaled are refused.
    mask_var
        Fit only these genes: a boolean array, or the name of such a column of ``var``.
    key_added
        The key of the result. An earlier result under it is replaced.
    copy
        Return a copy instead of writing to ``adata``.
    rng
        Seed or generator for the methods that draw numbers.

    Returns
    -------
    ``None``, or the copy. With ``key`` for ``key_added``, it writes:

    ``obsm[key]``
        Proportions, samples x cell types, rows summing to 1.
    ``obsm[key + "_lower"]``, ``obsm[key + "_upper"]``
        Their bounds, with ``interval``.
    ``varm[key]``
        The reference's profiles, genes x cell types: mean counts per cell, or the table's values. NaN for the genes
        that it lacks.
    ``obs[key + "_fit"]``, ``obs[key + "_unexplained"]``, ``obs[key + "_flagged"]``
        How well each sample is reconstructed, the share of it that no type explains, and whether to distrust it.
    ``var[key + "_misfit"]``
        How badly the reference explains each gene.
    ``uns[key]``
        ``unit``, ``params``, ``n_genes`` fitted and the ``cell_size`` that shares of RNA were divided by.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.mixtures(cells, 10, cell_type="cell_type", donor="donor")
    >>> em.tl.deconvolve(bulk, cells, cell_type="cell_type", donor="donor", interval=0.9)
    >>> bool((bulk.obsm["deconv_lower"] <= bulk.obsm["deconv"]).all(axis=None))
    True
    """
    check_target(adata, key_added, "deconvolve", copy=copy)
    require_choice(unit, get_args(Unit), "unit")
    check_interval(interval)
    chosen = as_based_method(method)
    chosen.require_modality(modality)
    mask = check_mask(adata, mask_var)
    columns = {"cell_type": cell_type, "donor": donor, "condition": condition, "cell_size": cell_size}
    reference = _as_reference(reference, {name: value for name, value in columns.items() if value is not None})
    check_reference(reference, modality)
    # Names come before values: a transposed table would otherwise be reported as empty samples.
    match = match_genes(adata.var, reference.var, samples=adata.obs_names, cell_types=reference.cell_types)
    bulk = check_bulk(adata, layer=layer, scale=scale, modality=modality)

    if modality == "methylation" and not (match.bulk_codes is None and match.reference_codes is None):
        raise InputError("Some probe names repeat, and beta values cannot be summed. Average or remove the repeats.")
    if match.reference_codes is not None:
        reference = reference._sum_genes(match.reference_codes)
    fitted = np.unique(match.shared_position[mask & (match.shared_position >= 0)])
    unit = _possible_unit(unit, modality, reference)
    problem = BasedProblem(
        bulk=replace(bulk, gene_codes=match.bulk_codes),
        reference=reference,
        bulk_genes=match.bulk_genes[fitted],
        reference_genes=match.reference_genes[fitted],
        obs=adata.obs,
        modality=modality,
        unit=unit,
        interval=interval,
        rng=np.random.default_rng(rng),
    )
    _check_overlap(problem, adata, match)

    found = estimate(chosen, problem)
    diagnosis = diagnose(problem, found.shares)
    if diagnosis.flagged.any():
        warn(
            f"The reference explains {diagnosis.flagged.sum():,} of {adata.n_obs:,} samples poorly "
            f"({listing(adata.obs_names[diagnosis.flagged])}): they may be of another tissue, or rich in a type that "
            f"it lacks. Do not trust their proportions. See `obs['{key_added}_unexplained']` and `pl.fit`."
        )
    misfit = np.full(len(match.bulk_genes), np.nan)
    misfit[fitted] = diagnosis.misfit
    settings = {"modality": modality, "interval": interval, "layer": layer, "scale": scale, "rng": rng}
    result = Result(
        function="deconvolve",
        cell_types=reference.cell_types,
        proportions=found.proportions,
        unit=unit,
        profiles=match.to_bulk_columns(reference.profiles.to_numpy().T[match.reference_genes]),
        bounds=found.bounds,
        obs={"fit": diagnosis.fit, "unexplained": diagnosis.unexplained, "flagged": diagnosis.flagged, **found.fit.obs},
        var={"misfit": match.to_bulk_columns(misfit)},
        colors=reference.colors,
        params={"method": chosen.name, "options": chosen.options(), **settings},
        details={**found.fit.details, "cell_size": found.cell_size, "n_genes": len(fitted)},
    )
    return write_result(adata, key_added, result, copy=copy)


def as_based_method(method: object) -> BasedMethod:
    """A configured method from whatever ``method=`` takes."""
    if callable(method) and not isinstance(method, type):
        return BasedFunction(method)
    return find_method(method, BasedMethod)


def _as_reference(source: Reference | AnnData | pd.DataFrame, options: dict[str, Any]) -> Reference:
    if not isinstance(source, Reference):
        return pp.reference(source, **options)
    if options:
        raise InputError(f"{listing(options)} cannot change a finished Reference. Pass them to `pp.reference` instead.")
    return source


def check_reference(reference: Reference, modality: Modality) -> None:
    n_types = len(storable_names(reference.cell_types))
    if n_types < 2:
        raise InputError(f"The reference has only the type {listing(reference.cell_types)}; at least two are needed.")
    if n_types > MAX_TYPES:
        raise InputError(
            f"The reference has {n_types:,} cell types and the limit is {MAX_TYPES}. Merge types; or, if these are "
            f"genes ({listing(reference.cell_types[:3])}), transpose the table to cell types x genes."
        )
    if modality == "methylation" and (reference.cells is not None or reference.type_sums.max() > 1):
        raise InputError("For methylation the reference must be a cell types x probes table of beta values (0 to 1).")


def _possible_unit(unit: Unit, modality: Modality, reference: Reference) -> Unit:
    if modality == "methylation":  # every cell gives the same amount of DNA
        return "cells"
    if unit == "cells" and reference.cell_size is None:
        warn(
            "A table of profiles does not say how much RNA a cell holds, so the result is a share of RNA, not of "
            "cells. Give `cell_size=` with the table to get cells, or pass `unit='rna'`."
        )
        return "rna"
    return unit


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
    short = uninformed_types(reference.type_sums, kept, problem.modality)
    if short or len(kept) < len(reference.cell_types):
        losses = [f"{reference.cell_types[row]} ({left} of {total:,})" for row, (left, total) in short.items()]
        raise InputError(
            f"Only {len(kept):,} of the bulk's {adata.n_vars:,} genes and the reference's {len(reference.var):,} can "
            f"be used, matching on {match.matched_on}. Too few of the genes that set a type apart are left for "
            f"{listing(losses or reference.cell_types)}. {naming_advice(adata.var, reference.var)}"
        )
    empty = ~np.concatenate(by_sample)
    if empty.any():
        raise InputError(
            f"The samples {listing(adata.obs_names[empty])} are zero in all {n_shared:,} genes shared with the "
            "reference. Remove them."
        )
