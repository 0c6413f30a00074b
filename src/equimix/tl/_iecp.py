"""Reference-free deconvolution: check, normalise, run the IECP loop, write."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd

from .._adata.check import check_bulk, check_interval, check_mask, check_n_types
from .._adata.store import Result, check_target, write_result
from .._utils.matrix import Samples, closure, require_memory
from .._utils.messages import InputError, listing, require_choice, require_count
from .._utils.parallel import serial_blas
from .._utils.storable import storable_names
from .._utils.types import Bools, Floats, Ints, Modality, Scale, Seed
from ..methods.base import find_method
from ..methods.free.base import FreeMethod, FreeProblem
from ..methods.free.function import FreeFunction
from ..methods.free.intervals import N_DRAWS, bounds
from ..methods.free.known import KnownProportions
from ..methods.free.loop import Outcome, PublishedRule, Record, run_loop
from ..methods.free.minvol.rank import count_types
from ..methods.free.rounds import Round, Selector, ceg_scores, fit_profiles, fit_round
from ..methods.free.selection import most_variable
from ..pp._normalize import Normalization, normalized
from ._known import component_names, on_scale_of, read_known_profiles, read_known_proportions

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
        and the share of its signal that lies above that.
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
    require_choice(equilibrate, (True, False, "published"), "`equilibrate`")
    require_choice(normalize, (*get_args(Normalization), None), "normalisation")
    if not (isinstance(n_types, str) and n_types == "auto"):
        require_count(n_types, "n_types", least=2)
    rule = PublishedRule(threshold, max_rounds, burn_in, choose)
    if equilibrate != "published" and rule != PublishedRule():
        raise InputError("`threshold`, `max_rounds`, `burn_in` and `choose` need `equilibrate='published'`.")
    chosen = as_free_method(method)
    chosen.require_modality(modality)
    mask = check_mask(adata, mask_var)

    names: list[str] = []
    colors: dict[str, str] = {}
    known = None
    if known_proportions is not None:
        unused = [interval, known_profiles, select_genes]
        if chosen.name != "minvol" or equilibrate == "published" or any(option is not None for option in unused):
            raise InputError(
                "With `known_proportions` only profiles are estimated. Leave out `method`, `interval`, "
                "`known_profiles`, `select_genes` and `equilibrate='published'`."
            )
        table = read_known_proportions(adata, known_proportions, n_types)
        chosen, names, n_types = KnownProportions(table.to_numpy()), list(table.columns), table.shape[1]
    elif known_profiles is not None:
        if not chosen.takes_known_profiles:
            raise InputError(f"The method {chosen.name!r} takes no `known_profiles`; 'minvol' and 'prede' do.")
        names, known, colors = read_known_profiles(adata, known_profiles, mask, modality)
    storable_names(names)
    select = _selector(select_genes, chosen)

    samples = check_bulk(adata, layer=layer, scale=scale, modality=modality)
    check_n_types(2 if n_types == "auto" else n_types, adata.n_obs, int(mask.sum()))
    x, depth = _prepared(adata, samples, mask, modality, normalize)
    with serial_blas(x.size):
        count = max(count_types(x, modality), len(names)) if n_types == "auto" else int(n_types)
        if count < len(names):
            raise InputError(f"`n_types` is {count}, but it includes the {len(names)} known types. Raise it.")
        if known is not None and modality == "expression":
            known = on_scale_of(x, known, as_given=normalize is None and not chosen.scale_free)
        problem = FreeProblem(x, count, modality, known, N_DRAWS if interval else 0, np.random.default_rng(rng))

        if isinstance(chosen, KnownProportions):
            outcome = _from_known_proportions(chosen, problem, rule, in_cells=bool(equilibrate))
        else:
            outcome = run_loop(chosen, problem, select, equilibrate, rule)
        state = outcome.state
        order = np.arange(count) if chosen.ordered else _by_abundance(state.proportions, len(names))
        ends = None if interval is None else bounds(chosen, problem, select, state, interval)
        profiles, ceg = _for_all_genes(samples, mask, depth, problem, state, rule)
    history = pd.DataFrame(outcome.history).rename_axis("round").reset_index()
    settings: dict[str, object] = {"n_types": count, "n_known": len(names), "equilibrate": equilibrate}
    settings |= {"modality": modality, "normalize": normalize}
    settings |= {"interval": interval, "select_genes": select_genes, "layer": layer, "scale": scale, "rng": rng}
    in_cells = modality == "methylation" or outcome.number > 0
    result = Result(
        function="iecp",
        cell_types=[*names, *component_names(count - len(names), taken=names)],
        proportions=closure(state.proportions)[:, order],
        unit="cells" if in_cells else "rna" if normalize or chosen.scale_free else None,
        profiles=profiles[:, order],
        bounds=None if ends is None else (ends[0][:, order], ends[1][:, order]),
        obs={"scale": state.scale, "fit": state.quality.fit, "unexplained": state.quality.unexplained},
        var={"ceg": ceg, "ceg_score": ceg_scores(profiles)},
        colors=colors,
        params={"method": chosen.name, "options": chosen.options(), **settings, **asdict(rule)},
        details={
            **state.fit.details,
            "history": history.assign(chosen=history["round"] == outcome.number),
            "stop": outcome.stop,
        },
    )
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
        raise InputError(f"`select_genes` must return positions among the {n_genes:,} genes, or a mask of them.")

    return select


def _prepared(
    adata: AnnData, samples: Samples, mask: Bools, modality: Modality, normalize: Normalization | None
) -> tuple[Floats, Floats]:
    """The normalised values of the chosen genes, and the factor by which that divided each sample's total."""
    require_memory(24 * adata.n_obs * mask.sum(), "Deconvolving these samples", "Choose fewer genes with `mask_var=`.")
    x = samples.read(genes=None if mask.all() else np.flatnonzero(mask))
    if (empty := ~(np.fmax.reduce(x, axis=1) > 0)).any():
        raise InputError(f"The samples {listing(adata.obs_names[empty])} are empty in the genes of `mask_var`.")
    if normalize is None or (modality == "methylation" and normalize == "total"):
        return x, np.ones(len(x))
    totals = x.sum(axis=1)
    if np.isnan(totals).any():
        raise InputError("Quantile normalisation needs complete data. Remove the probes with gaps, or leave it out.")
    return normalized(x, normalize), totals / totals.mean()


def _from_known_proportions(
    method: KnownProportions, problem: FreeProblem, rule: PublishedRule, *, in_cells: bool
) -> Outcome:
    rounds = [fit_round(method, problem, method.select_genes)]
    if in_cells and problem.modality == "expression":
        rounds.append(fit_round(method, problem, method.select_genes, method.scale_factors(problem.x)))
    return Outcome(rounds[-1], len(rounds) - 1, [Record.of(state, rule) for state in rounds], "known proportions")


def _by_abundance(proportions: Floats, n_known: int) -> Ints:
    means = closure(proportions).mean(axis=0)
    return np.append(np.arange(n_known), n_known + np.argsort(-means[n_known:], kind="stable"))


def _for_all_genes(
    samples: Samples, mask: Bools, depth: Floats, problem: FreeProblem, state: Round, rule: PublishedRule
) -> tuple[Floats, Bools]:
    """The profiles and CEG flags, with the genes that the mask left out. Too rarely measured probes get NaN."""

    def measured(profiles: Floats, x: Floats) -> Floats:
        if problem.modality == "expression":
            return profiles
        return np.where((np.isnan(x).sum(axis=0) > len(x) - problem.n_types)[:, None], np.nan, profiles)

    profiles, ceg = np.empty((len(mask), problem.n_types)), np.zeros(len(mask), dtype=bool)
    profiles[mask] = measured(state.profiles, problem.x)
    ceg[mask] = state.score > rule.threshold if state.anchors is None else state.anchors
    if not mask.all():
        rest = samples.read(genes=np.flatnonzero(~mask))
        if problem.modality == "expression":
            rest /= (depth * state.scale)[:, None]
        profiles[~mask] = measured(fit_profiles(replace(problem, x=rest, known_profiles=None), state.proportions), rest)
    return profiles, ceg
