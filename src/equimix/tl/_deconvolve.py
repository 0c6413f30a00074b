"""Reference-based deconvolution: check, match genes, fit, convert the unit, write."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from .._adata.check import check_interval, find_modality
from .._adata.measured import as_fractions, read_measured
from .._adata.store import Result, check_target, write_result
from .._utils.messages import Parameter, Phrase, listing, recorded_warnings, require_choice, warn
from .._utils.types import Bools, Floats, Modality, Scale, Seed, Unit
from ..methods.base import find_method
from ..methods.based.base import BasedMethod
from ..methods.based.calibration import Calibration, calibrate
from ..methods.based.diagnostics import Diagnosis, diagnose, similar_types
from ..methods.based.estimate import Estimate, estimate
from ..methods.based.function import BasedFunction
from ..methods.based.trained import TrainedGLS
from ..reference import Reference
from ._batches import learn_batches, read_batches, warn_of_groups
from ._matched import Matched, as_reference
from ._other import check_other_size, size_of_other, sizes_of_known, unexplained_in_unit
from ._sizes import with_size_factors

if TYPE_CHECKING:
    from anndata import AnnData


@recorded_warnings()
def deconvolve(
    adata: AnnData,
    reference: Reference | AnnData | pd.DataFrame | str,
    *,
    method: str | BasedMethod | Callable[[pd.DataFrame, pd.DataFrame], Any] = "gls",
    unit: Unit = "cells",
    modality: Modality | None = None,
    batch: str | None = None,
    coverage: str | None = None,
    interval: float | None = None,
    known_proportions: str | pd.DataFrame | None = None,
    merge: Mapping[str, str | Iterable[str]] | None = None,
    cell_type: str | None = None,
    donor: str | None = "auto",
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
        A :class:`~equimix.Reference`, or the single cells or cell types x genes table to build one from. Text is
        a file, or else the name of a ready reference, such as ``"blood"`` (see :func:`equimix.datasets.references`).
    method
        ``"gls"``, ``"nnls"``, ``"rpc"``, ``"nusvr"``, ``"music"``, ``"music2"``, ``"instaprism"``, ``"blade"``,
        ``"scaden"`` or ``"dissect"``; a configured method from :mod:`equimix.methods`; a model from
        :func:`train`; or a function
        ``f(bulk, profiles)``. That gets two DataFrames over the shared genes, samples and types in rows, each
        expression profile summing to 1, and returns samples x types proportions of RNA.
    unit
        Proportions of ``"cells"`` or of ``"rna"``. A table of profiles without ``cell_size`` gives cells only
        if its genes show its types to be blood cells, whose usual RNA per cell is known.
    modality
        ``"methylation"`` takes beta values, which may be missing, and a table of profiles. It is the default for CpG
        probes, and ``"expression"`` otherwise.
    batch
        A column of ``obs`` with each sample's library type, site or platform. Gene-wise batch effects are removed, and
        differences in composition between batches are kept. The tests between groups adjust for it.
    coverage
        For sequenced methylation, the layer with each value's number of reads. The default method uses it as weights.
    interval
        The level of an interval for each proportion, such as 0.9 for 90%. All methods but ``"gls"`` are refitted 20
        times for it.
    known_proportions
        Measured proportions of some samples, such as from flow cytometry, to calibrate all samples on: a samples x
        types table or its key in ``obsm``, with NaN where nothing was measured. It may have fewer or coarser types.
    merge
        The reference's types behind a coarser label of ``known_proportions``, as ``{"T": ["CD4 T", "CD8 T"]}``. By
        default they are those whose names contain the label. The result keeps the fine types.
    cell_type, donor, condition, cell_size
        Passed to :func:`equimix.pp.reference`, unless ``reference`` is one already. ``cell_size["other"]``, which may
        stand alone, is the size of the unknown cells in the unit of the others'. By default they are of average size,
        or of their lineage's if they are blood cells. Beside a type named ``other``, the key is ``"unexplained"``.
    layer
        The layer that holds the values; ``None`` is ``X``.
    scale
        ``"linear"``, or the logarithm to undo: ``"log"``, ``"log2"`` or ``"log10"``, or ``"log1p"``, ``"log2p1"`` or
        ``"log10p1"`` if 1 was added first. By default values that look log-scaled are refused. Methylation
        may be ``"percent"`` or ``"mvalue"``.
    mask_var
        Fit only these genes: a boolean array, or the name of such a column of ``var``.
    key_added
        The key of the result. An earlier result under it is replaced.
    copy
        Return a copy instead of writing to ``adata``.
    rng
        Seed or generator for the methods that use random numbers.

    Returns
    -------
    ``None``, or the copy. With ``key`` for ``key_added``, it writes:

    ``obsm[key]``
        Proportions, samples x cell types, among the reference's types: rows sum to 1.
    ``obsm[key + "_lower"]``, ``obsm[key + "_upper"]``
        The limits of their intervals, with ``interval``.
    ``varm[key]``
        The reference's profiles, genes x cell types: mean counts per cell, or the table's values. NaN for the genes
        that it lacks.
    ``obs[key + "_fit"]``, ``obs[key + "_unexplained"]``, ``obs[key + "_flagged"]``
        Each sample's agreement with its fitted values, its estimated proportion of cell types that the reference lacks,
        and whether it failed quality control. With ``interval``, ``_unexplained_lower`` and ``_unexplained_upper`` too;
        and ``_unexplained_rna`` where the unknown cells have a size of their own.
    ``obs[key + "_size_factor"]``
        For expression, the median-of-ratios size factor, which the test of expression uses if genes are removed later.
    ``var[key + "_misfit"]``, ``var[key + "_other"]``
        Each gene's lack of fit, and the expression profile of the content that the reference lacks.
    ``uns[key]``
        ``unit``, ``params``, ``n_genes`` fitted, the ``cell_size`` that proportions of RNA were divided by, the pairs
        of ``similar_types`` and, with ``interval``, the types' ``error_correlation``. ``matched_on`` says which
        gene names were matched, and ``reference`` has a ready reference's ``name``, ``citation`` and ``licence``.

    See Also
    --------
    equimix.tl.iecp : Estimate proportions without a reference.
    equimix.pp.reference : Build a reference from single cells once, to reuse it.
    equimix.methods.GLS : The default method. Each published method's class cites its paper.
    equimix.pl.summary : Plot the proportions and the quality of the fit.
    equimix.tl.differential_abundance : Compare the proportions between groups.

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
    modality = find_modality(adata.var, modality, scale)
    chosen.require_modality(modality)
    labels, sizes = read_batches(adata, batch), sizes_of_known(cell_size)
    reference = as_reference(reference, cell_type=cell_type, donor=donor, condition=condition, cell_size=sizes)
    other_size = size_of_other(cell_size, reference.cell_types)
    measured = read_measured(adata, known_proportions, reference.cell_types, merge)

    matched = Matched.of(adata, reference, modality, layer=layer, scale=scale, mask_var=mask_var, coverage=coverage)
    problem = replace(matched.problem, unit=unit, interval=interval, rng=np.random.default_rng(rng))
    check_other_size(problem, other_size)
    calibration = None
    if isinstance(chosen, TrainedGLS):
        problem, calibration = chosen.without_batches(problem, labels), chosen.calibration
    elif labels is not None:
        problem = learn_batches(problem, labels)[0]
    found = estimate(chosen, problem)
    diagnosis = diagnose(problem, found)
    unexplained = unexplained_in_unit(problem, found, diagnosis.unknown, other_size)
    if measured is not None:
        calibration = Calibration.learn(found.proportions, as_fractions(measured, found.proportions))
    if calibration is not None:
        found = replace(calibrate(found, calibration, interval), unit=problem.assay.unit(unit))

    settings: dict[str, Any] = {"modality": modality, "interval": interval, "layer": layer, "scale": scale, "rng": rng}
    settings |= {"method": chosen.name, "options": chosen.options(), "calibrated": calibration is not None}
    settings |= {name: value for name, value in (("coverage", coverage), ("batch", batch)) if value is not None}
    result = _as_result(matched, found, diagnosis, unexplained, settings)
    _tell_limits(result, unit, diagnosis.flags, adata.obs_names)
    if diagnosis.groups is not None and not isinstance(chosen, TrainedGLS):
        warn_of_groups(diagnosis.groups, adata.obs)
    result = with_size_factors(result, replace(matched.problem.bulk, gene_codes=None))
    return write_result(adata, key_added, result, copy=copy)


def as_based_method(method: object) -> BasedMethod:
    """A configured method from whatever ``method=`` takes."""
    if callable(method) and not isinstance(method, type):
        return BasedFunction(method)
    return find_method(method, BasedMethod)


def _as_result(
    matched: Matched, found: Estimate, diagnosis: Diagnosis, unexplained: dict[str, Floats], settings: dict[str, Any]
) -> Result:
    problem, other = matched.problem, diagnosis.other_profile
    reference = problem.reference
    if problem.assay.has_library_size and np.isfinite(other).any():  # as a cell of the profiles' mean size
        other = other * (reference.type_sums[:, problem.reference_genes].sum(axis=1) / reference.n_cells).mean()
    similar = similar_types(reference, problem.reference_genes, problem.assay)
    details = {
        "cell_size": found.cell_size,
        "n_genes": len(matched.fitted),
        "similar_types": np.array(reference.cell_types)[similar],
    }
    details["matched_on"] = matched.match.matched_on
    if reference.cells is not None:
        details["reference_size"] = {"n_cells": int(reference.n_cells.sum()), "n_donors": len(reference.donors)}
    if reference.source:
        details["reference"] = dict(reference.source)
    if found.correlation is not None:
        details["error_correlation"] = found.correlation
    return Result(
        function="deconvolve",
        cell_types=reference.cell_types,
        proportions=found.proportions,
        unit=found.unit,
        profiles=matched.profiles(),
        bounds=found.bounds,
        obs={
            "fit": diagnosis.fit,
            **unexplained,
            "flagged": np.any(list(diagnosis.flags.values()), axis=0),
            **found.fit.obs,
        },
        var={"misfit": matched.on_bulk_genes(diagnosis.misfit), "other": matched.on_bulk_genes(other)},
        colors=reference.colors,
        params=settings,
        details={**found.fit.details, **details},
    )


def _tell_limits(result: Result, unit: Unit, flags: Mapping[str, Bools], samples: pd.Index) -> None:
    if (unit, result.unit) == ("cells", "rna"):
        warn(
            "A table of profiles does not say how much RNA a cell holds, so the result is a proportion of RNA, not of "
            "cells. Give ",
            Parameter("cell_size", ...),
            " with the table to get cells, or pass ",
            Parameter("unit", "rna"),
            ".",
        )
    if len(similar := result.details["similar_types"]):
        warn(
            f"Some types are too alike to tell apart well: {listing(map(' and '.join, similar))}. Each pair's sum is "
            "more reliable than either: report or test that, with ",
            Phrase("`merge=` of `get.proportions` and the tests", "`equimix compare --merge`"),
            ".",
        )
    if (flagged := result.obs["flagged"]).any():
        reasons = "; ".join(
            f"those that {reason} ({listing(samples[own])})" for reason, own in flags.items() if own.any()
        )
        warn(
            f"The reference explains {flagged.sum():,} of {len(samples):,} samples poorly, so their proportions are "
            f"unreliable: {reasons}. Check their tissue, quality and scale, or leave them out."
        )
