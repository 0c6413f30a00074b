"""Reference-free deconvolution: check, normalise, run the IECP loop, write."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .._adata.check import check_interval, check_mask, find_modality
from .._adata.design import column_names
from .._adata.markers import Markers
from .._adata.store import Result, check_target, write_result
from .._utils.matrix import closure
from .._utils.messages import InputError, Parameter, listing, recorded_warnings, require_count, warn
from .._utils.types import Bools, Floats, Ints, Modality, Scale, Seed
from ..methods.base import find_method
from ..methods.free.base import FreeMethod, FreeProblem
from ..methods.free.estimate import Estimate, estimate, estimate_profiles
from ..methods.free.function import FreeFunction
from ..methods.free.loop import Rule
from ..methods.free.minvol import Minvol
from ..methods.free.rounds import Selector, ceg_scores
from ..methods.free.selection import most_variable
from ..pp._normalize import Normalization
from ._known import Known, component_names
from ._normalized import Normalized, load_annotations
from ._sizes import with_size_factors

if TYPE_CHECKING:
    from anndata import AnnData

    from ..reference import Reference


@recorded_warnings()
def iecp(
    adata: AnnData,
    n_types: int | Literal["auto"] = "auto",
    *,
    markers: str | Markers | None = None,
    covariates: str | Iterable[str] | None = None,
    method: str | FreeMethod | Callable[[Floats, int], Any] = "minvol",
    equilibrate: bool | Literal["published"] = True,
    modality: Modality | None = None,
    normalize: Normalization | None = "total",
    interval: float | None = None,
    known_profiles: pd.DataFrame | Reference | str | None = None,
    known_proportions: str | pd.DataFrame | None = None,
    select_genes: int | Callable[[Floats], Any] | None = None,
    threshold: float = 0.98,
    max_rounds: int = 20,
    burn_in: int = 0,
    choose: Literal["ceg", "error"] = "ceg",
    layer: str | None = None,
    scale: Scale | None = None,
    mask_var: str | Bools | None = None,
    key_added: str = "iecp",
    copy: bool = False,
    rng: Seed = 0,
) -> AnnData | None:
    """Estimate cell types' proportions and profiles from bulk samples alone.

    ``method`` factorises the expression matrix, which gives proportions of RNA. Cell types differ in their RNA per
    cell, so *equilibration* then rescales the profiles until the consistently expressed genes (CEGs) are equal in all
    types. That gives proportions of cells.

    Parameters
    ----------
    adata
        Bulk samples x genes: counts, TPM or linear array values, or beta values.
    n_types
        The number of cell types, known ones included. ``"auto"`` takes the number of marker lists, or else that of
        :func:`equimix.tl.choose_n_types`.
    markers
        Genes that name the types: a mapping such as ``{"T": ["CD3E", "CD2"]}``, a tissue of
        :func:`equimix.datasets.markers`, a table of types and genes, or scanpy's ``rank_genes_groups``. Lists may be
        short, overlap or hold wrong genes. A type whose genes are not expressed gets zero. The built-in lists
        know their genes' usual levels, and work from one sample up.
    covariates
        Columns of ``obs``, such as batch or sex, whose effects on the genes are removed first. Differences in
        composition between their groups are kept. Numbers count as a trend, so store a batch as text or categories.
    method
        ``"minvol"``, which chooses between our ``"simplex"`` and ``"markers"``, or either of those; the published
        ``"cam3"``, ``"toast"``, ``"prede"``, ``"reffreeewas"`` or ``"cdseq"``; a configured method from
        :mod:`equimix.methods`; or a function ``f(x, n_types)``. That gets a samples x genes array and returns samples x
        types proportions, or a tuple of them and types x genes profiles.
    equilibrate
        ``True`` is our rule, ``"published"`` the paper's, and ``False`` the factorisation alone. Our rule leaves
        methylation as it is.
    modality
        ``"methylation"`` takes beta values, which may be missing. It is the default for CpG probes.
    normalize
        The normalisation, as in :func:`equimix.pp.normalize`. Beta values are never scaled to equal totals.
    interval
        The level of an interval for each proportion, such as 0.9 for 90%. The published methods are refitted 20 times.
    known_profiles
        Some of the types, as a types x genes table or a :class:`~equimix.Reference`; for our methods and ``"prede"``.
    known_proportions
        All of the proportions, as a samples x types table or its key in ``obsm``: only the profiles are then
        estimated. They count as proportions of cells, or of RNA with ``equilibrate=False``.
    select_genes
        The genes to fit in each round, instead of the method's own choice: how many of the most variable, or a
        function that gets the round's samples x genes array and returns positions or a boolean mask.
    threshold, max_rounds, burn_in, choose
        For ``equilibrate="published"``: the cosine similarity above which a gene is a CEG; the maximum number of
        rounds; how many initial rounds cannot be chosen; and whether to choose the round with most CEGs or with least
        error.
    layer
        The layer that holds the values; ``None`` is ``X``.
    scale
        ``"linear"``, or the logarithm to undo: ``"log"``, ``"log2"`` or ``"log10"``, or ``"log1p"``, ``"log2p1"`` or
        ``"log10p1"`` if 1 was added first. By default values that look log-scaled are refused. Methylation
        may be ``"percent"`` or ``"mvalue"``.
    mask_var
        Normalise and fit on only these genes: a boolean array, or the name of such a column of ``var``.
    key_added
        The key of the result. An earlier result under it is replaced.
    copy
        Return a copy instead of writing to ``adata``.
    rng
        Seed or generator for intervals and ``"cdseq"``.

    Returns
    -------
    ``None``, or the copy. With ``key`` for ``key_added``, it writes:

    ``obsm[key]``
        Proportions, samples x types, rows summing to 1. Known types come first, then ``component_1`` and so on.
    ``obsm[key + "_lower"]``, ``obsm[key + "_upper"]``
        The limits of their intervals, with ``interval``.
    ``varm[key]``
        Profiles, all genes x types, in the unit of the normalised samples: those, divided by ``obs[key + "_scale"]``,
        are about ``obsm[key] @ varm[key].T``. For methylation they are beta values.
    ``var[key + "_ceg"]``, ``var[key + "_ceg_score"]``
        The CEGs of the chosen round (without equilibration, those that score above ``threshold``), and every gene's
        cosine similarity to equal expression in all types.
    ``obs[key + "_scale"]``, ``obs[key + "_fit"]``, ``obs[key + "_unexplained"]``
        Each sample's equilibration factor, its correlation with its reconstruction (for expression, of square roots)
        and the proportion of it that is none of the types, as in :func:`deconvolve`.
    ``obs[key + "_size_factor"]``
        As in :func:`deconvolve`.
    ``uns[key]``
        ``unit``, ``params``, ``history`` (``round``, ``n_ceg``, ``error`` and ``chosen`` for each round), ``stop`` (why
        the loop ended) and the method's own details, such as the ``model`` that ran. With ``markers``, the table
        ``markers`` says of each whether it was ``measured`` and ``held`` (supported by the data, and so used).

    See Also
    --------
    equimix.tl.deconvolve : Estimate proportions from a reference.
    equimix.tl.choose_n_types : Estimate the number of cell types.
    equimix.tl.markers : List each fitted type's marker genes.
    equimix.tl.name_types : Name the fitted types.
    equimix.methods.Minvol : The default method. Each published method's class cites its paper.

    References
    ----------
    - IECP: Du, Yu, Herrington, Wang and Wang, "IECP: iterative equilibration of cell-type expression profiles improves
      accuracy of reference-free deconvolution", *Bioinformatics*.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 30, cell_type="cell_type")
    >>> em.tl.iecp(bulk, n_types=5)
    >>> bulk.obsm["iecp"].shape
    (30, 5)

    Any factorisation can be the method:

    >>> from sklearn.decomposition import NMF
    >>> def nmf(x, n_types):
    ...     model = NMF(n_types, max_iter=5000, random_state=0)
    ...     return model.fit_transform(x), model.components_
    >>> em.tl.iecp(bulk, n_types=5, method=nmf, key_added="nmf")
    """
    load_annotations(adata)
    check_target(adata, key_added, "iecp", copy=copy)
    check_interval(interval)
    rule = Rule(equilibrate, threshold, max_rounds, burn_in, choose)
    chosen = as_free_method(method)
    modality = find_modality(adata.var, modality, scale)
    chosen.require_modality(modality)
    select = _selector(select_genes, chosen)
    mask = check_mask(adata, mask_var)
    if markers is not None:
        _refuse_given(
            "markers",
            "the types are those of the lists, found by the default method or one of its two models",
            method=not chosen.takes_markers,
            known_profiles=known_profiles is not None,
            known_proportions=known_proportions is not None,
            select_genes=select_genes is not None,
        )
        known = Known.of_markers(adata, markers, n_types, mask, modality)
    elif known_proportions is None:
        known = Known.of_profiles(adata, known_profiles, n_types, chosen, mask, modality)
    else:
        _refuse_given(
            "known_proportions",
            "only profiles are estimated",
            method=chosen != Minvol(),
            equilibrate=equilibrate == "published",
            interval=interval is not None,
            known_profiles=known_profiles is not None,
            select_genes=select_genes is not None,
        )
        known = Known.of_proportions(adata, known_proportions, n_types)

    nuisance = column_names(covariates)
    bulk = Normalized.read(
        adata,
        mask,
        modality,
        normalize,
        layer=layer,
        scale=scale,
        n_types=known.n_types or 2,
        is_marked=known.are_all_marked,
        covariates=nuisance,
    )
    problem = known.problem(bulk, chosen, np.random.default_rng(rng))
    if known.proportions is None:
        found = estimate(chosen, problem, select, rule, interval)
    else:
        found = estimate_profiles(known.proportions, problem, rule)

    _tell_exceptions(found, known, adata.obs_names)

    settings: dict[str, Any] = {"n_types": problem.n_types, "n_known": len(known.names), "covariates": nuisance}
    settings |= {"modality": modality, "normalize": normalize, "interval": interval, "select_genes": select_genes}
    settings |= {"layer": layer, "scale": scale, "rng": rng} | asdict(rule)
    result = with_size_factors(_as_result(bulk, known, problem, found, settings), bulk.samples)
    return write_result(adata, key_added, result, copy=copy)


def as_free_method(method: object) -> FreeMethod:
    """A configured method from whatever ``method=`` takes."""
    if callable(method) and not isinstance(method, type):
        return FreeFunction(method)
    return find_method(method, FreeMethod)


def _selector(select_genes: int | Callable[[Floats], Any] | None, method: FreeMethod) -> Selector:
    if select_genes is None:
        return method.select_genes
    if not callable(select_genes):
        require_count(select_genes, "select_genes")
        return lambda x: most_variable(x, select_genes)

    def select(x: Floats) -> Ints:
        answer, n_genes = np.asarray(select_genes(x.copy())), x.shape[1]
        if answer.dtype == bool and answer.shape == (n_genes,):
            return np.flatnonzero(answer)
        if answer.dtype.kind in "iu" and answer.ndim == 1 and ((answer >= 0) & (answer < n_genes)).all():
            return answer
        raise InputError(
            Parameter("select_genes"), f" must return positions among the {n_genes:,} genes, or a mask of them."
        )

    return select


def _refuse_given(cause: str, why: str, **is_given: bool) -> None:
    """Name the first of the options that cannot go with another."""
    for name in filter(is_given.get, is_given):
        raise InputError("With ", Parameter(cause), f" {why}. Leave out ", Parameter(name), ".")


def _tell_exceptions(found: Estimate, known: Known, samples: pd.Index) -> None:
    if len(absent := found.details.get("absent_types", ())):
        warn(
            f"The proportion of {listing(np.array(known.names)[absent], most=20)} is zero: the genes that mark it "
            "are not measured or not expressed. Check their names if you expected it."
        )
    if (outliers := found.details.get("sample_groups", np.zeros(1)) < 0).any():
        warn(
            f"The samples {listing(samples[outliers])} are unlike all others. If they hold cells of other types, their "
            "proportions mean little. Check their tissue and quality."
        )


def _as_result(
    bulk: Normalized, known: Known, problem: FreeProblem, found: Estimate, settings: dict[str, Any]
) -> Result:
    state, n_types = found.state, found.state.proportions.shape[1]
    profiles = bulk.all_profiles(state)
    is_rna = bulk.normalization is not None or found.method.scale_free
    return Result(
        function="iecp",
        cell_types=[*known.names, *component_names(n_types - len(known.names), taken=known.names)],
        proportions=closure(state.proportions),
        unit="cells" if found.in_cells else "rna" if is_rna else None,
        profiles=profiles,
        bounds=found.bounds,
        obs={"scale": state.scale, "fit": state.quality.fit, "unexplained": found.unexplained},
        var={"ceg": bulk.all_flags(found.ceg), "ceg_score": ceg_scores(profiles)},
        colors=known.colors,
        params={"method": found.method.name, "options": found.method.options(), **settings},
        details=found.details | known.marker_report(problem, found.details.get("absent_types", ())),
    )
