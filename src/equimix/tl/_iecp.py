"""Reference-free deconvolution: check, normalise, run the IECP loop, write."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .._adata.check import check_interval, check_mask
from .._adata.store import Result, check_target, write_result
from .._utils.matrix import closure
from .._utils.messages import InputError, require_count
from .._utils.types import Bools, Floats, Ints, Modality, Scale, Seed
from ..methods.base import find_method
from ..methods.free.base import FreeMethod
from ..methods.free.estimate import Estimate, estimate, estimate_profiles
from ..methods.free.function import FreeFunction
from ..methods.free.loop import Rule
from ..methods.free.rounds import Selector, ceg_scores
from ..methods.free.selection import most_variable
from ..pp._normalize import Normalization
from ._known import Known, component_names
from ._normalized import Normalized

if TYPE_CHECKING:
    from anndata import AnnData

    from ..reference import Reference


def iecp(
    adata: AnnData,
    n_types: int | Literal["auto"] = "auto",
    *,
    method: str | FreeMethod | Callable[[Floats, int], Any] = "minvol",
    equilibrate: bool | Literal["published"] = True,
    modality: Modality = "expression",
    normalize: Normalization | None = "total",
    interval: float | None = None,
    known_profiles: pd.DataFrame | Reference | None = None,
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

    A back end factorises the samples, which gives shares of RNA. Equilibration on the consistently expressed genes
    (CEGs) turns them into shares of cells.

    Parameters
    ----------
    adata
        Bulk samples x genes: counts, TPM or linear array values, or beta values.
    n_types
        The number of cell types, known ones included. ``"auto"`` takes that of :func:`equimix.tl.choose_n_types`.
    method
        ``"minvol"``, ``"cam3"``, ``"toast"``, ``"prede"``, ``"reffreeewas"`` or ``"cdseq"``; a configured method from
        :mod:`equimix.methods`; or a function ``f(x, n_types)``. That gets a samples x genes array and returns samples x
        types proportions, or a tuple of them and types x genes profiles.
    equilibrate
        ``True`` is our rule, ``"published"`` the paper's, and ``False`` the back end alone. Our rule leaves
        methylation as it is.
    modality
        ``"methylation"`` takes beta values, which may have gaps.
    normalize
        What to do first, as in :func:`equimix.pp.normalize`. Beta values are never scaled to equal totals.
    interval
        The coverage of bounds on each proportion, such as 0.9. All methods but ``"minvol"`` are refitted 20 times.
    known_profiles
        Some of the types, as a types x genes table or a :class:`~equimix.Reference`; for ``"minvol"`` and ``"prede"``.
    known_proportions
        All of the proportions, as a samples x types table or its key in ``obsm``: only the profiles are then
        estimated. They count as shares of cells, or of RNA with ``equilibrate=False``.
    select_genes
        The genes to fit in each round, instead of the method's own choice: how many of the most variable, or a
        function that gets the round's samples x genes array and returns positions or a boolean mask.
    threshold, max_rounds, burn_in, choose
        For ``equilibrate="published"``: the cosine above which a gene is a CEG; the most rounds; how many of the first
        cannot be chosen; and whether to choose the round with most CEGs or with least error.
    layer
        The layer that holds the values; ``None`` is ``X``.
    scale
        ``"linear"``, or the logarithm to undo: ``"log"``, ``"log2"`` or ``"log10"``, or ``"log1p"``, ``"log2p1"`` or
        ``"log10p1"`` if 1 was added first. By default values that look log-scaled are refused.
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
        Their bounds, with ``interval``.
    ``varm[key]``
        Profiles, all genes x types, in the unit of the normalised samples: those, divided by ``obs[key + "_scale"]``,
        are about ``obsm[key] @ varm[key].T``. For methylation they are beta values.
    ``var[key + "_ceg"]``, ``var[key + "_ceg_score"]``
        The genes that anchored the chosen round (without equilibration, those that score above ``threshold``), and
        every gene's cosine to equal expression in all types.
    ``obs[key + "_scale"]``, ``obs[key + "_fit"]``, ``obs[key + "_unexplained"]``
        Each sample's equilibration factor, its correlation with its reconstruction (for expression, of square roots)
        and the share of it that is none of the types, as in :func:`deconvolve`.
    ``uns[key]``
        ``unit``, ``params``, ``history`` (``round``, ``n_ceg``, ``error`` and ``chosen`` for each round), ``stop``
        (why the loop ended) and the method's own details.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 30, cell_type="cell_type")
    >>> em.tl.iecp(bulk, n_types=5)
    >>> bulk.obsm["iecp"].shape
    (30, 5)

    Any factorisation can be the back end:

    >>> from sklearn.decomposition import NMF
    >>> def nmf(x, n_types):
    ...     model = NMF(n_types, max_iter=5000, random_state=0)
    ...     return model.fit_transform(x), model.components_
    >>> em.tl.iecp(bulk, n_types=5, method=nmf, key_added="nmf")
    """
    check_target(adata, key_added, "iecp", copy=copy)
    check_interval(interval)
    rule = Rule(equilibrate, threshold, max_rounds, burn_in, choose)
    chosen = as_free_method(method)
    chosen.require_modality(modality)
    select = _selector(select_genes, chosen)
    mask = check_mask(adata, mask_var)
    if known_proportions is None:
        known = Known.of_profiles(adata, known_profiles, n_types, chosen, mask, modality)
    else:
        _refuse_options(chosen, rule, interval, known_profiles, select_genes)
        known = Known.of_proportions(adata, known_proportions, n_types)

    bulk = Normalized.read(adata, mask, modality, normalize, layer=layer, scale=scale, n_types=known.n_types or 2)
    problem = known.problem(bulk, chosen, np.random.default_rng(rng))
    if known.proportions is None:
        found = estimate(chosen, problem, select, rule, interval)
    else:
        found = estimate_profiles(known.proportions, problem, rule)

    settings: dict[str, Any] = {
        "n_types": problem.n_types,
        "n_known": len(known.names),
        "modality": modality,
        "normalize": normalize,
    }
    settings |= {"interval": interval, "select_genes": select_genes, "layer": layer, "scale": scale, "rng": rng}
    return write_result(adata, key_added, _as_result(bulk, known, found, settings | asdict(rule)), copy=copy)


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
        raise InputError(f"`select_genes` must return positions among the {n_genes:,} genes, or a mask of them.")

    return select


def _refuse_options(method: FreeMethod, rule: Rule, *others: object) -> None:
    if method.name != "minvol" or rule.equilibrate == "published" or any(option is not None for option in others):
        raise InputError(
            "With `known_proportions` only profiles are estimated. Leave out `method`, `interval`, "
            "`known_profiles`, `select_genes` and `equilibrate='published'`."
        )


def _as_result(bulk: Normalized, known: Known, found: Estimate, settings: dict[str, Any]) -> Result:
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
        details=found.details,
    )
