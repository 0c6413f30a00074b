"""Give names to the components of a reference-free result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from .._adata.genes import match_genes, naming_advice
from .._adata.markers import marker_lists
from .._adata.store import Result, check_target, read_result, resolve_key, write_result
from .._utils.matrix import closure
from .._utils.messages import Function, InputError, Parameter, Phrase, listing, require_choice, warn
from .._utils.storable import storable_names
from .._utils.types import Floats
from ..datasets._genes import translate
from ._known import component_names, profiles_on_genes
from ._marker_lists import built_in_ids
from ._markers import stored_profiles

if TYPE_CHECKING:
    from anndata import AnnData

    from ..reference import Reference

_LEAST_GENES = 20
# On real cohorts, a best match that led the next by less than this was sometimes wrong.
_LEAST_LEAD = 0.1


def name_types(
    adata: AnnData,
    source: Mapping[str, str | Iterable[str]] | Reference | pd.DataFrame | str,
    *,
    key: str | None = None,
    min_score: float = 0.3,
    use_cell_size: bool = False,
    copy: bool = False,
) -> AnnData | None:
    """Name the components of a reference-free result, in every stored field at once.

    Each name goes to at most one component, and only if it is clearly that component's best match. The others, and the
    types that were known beforehand, keep the names that they have.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`~equimix.tl.iecp`.
    source
        Marker genes by type, as ``{"T cell": ["CD3D", "CD3E"]}``; a :class:`~equimix.Reference`, a ready one's
        name or a types x genes table; or your own decision, as ``{"component_1": "T cell"}``.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    min_score
        The minimum score for a name. For markers it is their specificity to the component, from 0 (that of an average
        gene) to 1 (expressed nowhere else). For a reference it is the correlation of the two profiles' deviations from
        the other types.
    use_cell_size
        Also turn the proportions into those of cells by the reference's cell sizes, as CDSeq does, in place of
        equilibration. Every component must then find a name, which need not be its best match.
    copy
        Return a copy instead of writing to ``adata``.

    Returns
    -------
    ``None``, or the copy. The columns of ``obsm[key]``, its intervals and ``varm[key]`` are renamed, and
    ``uns[key]["naming"]`` lists each component's ``best_match`` and its ``score``.

    See Also
    --------
    equimix.tl.markers : List each component's marker genes, to name it yourself.
    equimix.tl.iecp : With ``markers``, the types are named as they are fitted.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort(n_types=3, donor_effect=0.05, disease_effect=0)
    >>> bulk = em.sim.mixtures(cells, 30, cell_type="cell_type")
    >>> em.tl.iecp(bulk, n_types=3)
    >>> em.tl.name_types(bulk, em.pp.reference(cells, donor="donor"))
    >>> sorted(bulk.obsm["iecp"])
    ['type_1', 'type_2', 'type_3']
    """
    key = resolve_key(adata, key)
    result = read_result(adata, key)
    if result.function != "iecp":
        raise InputError(
            f"{key!r} is not a whole result of ", Function("tl.iecp"), ", so it has no components to name."
        )
    check_target(adata, key, "iecp", copy=copy)
    if not 0 <= min_score <= 1:
        raise InputError(Parameter("min_score"), f" must be from 0 to 1, not {min_score!r}.")
    reference, old_names, details = None, result.cell_types, dict(result.details)
    if isinstance(source, Mapping) and _is_decision(source, old_names, adata.var_names):
        for name in source:
            require_choice(name, old_names, "component")
        names = [str(source.get(name, name)) for name in old_names]
    else:
        if isinstance(source, Mapping):
            scores = _marker_scores(adata, result, source)
        else:
            reference, known = profiles_on_genes(adata, source)
            scores = pd.DataFrame(_likeness(adata, result, reference, known), columns=reference.cell_types)
        names = _assign(scores, old_names, int(result.params.get("n_known", 0)), min_score, only_best=not use_cell_size)
        details["naming"] = pd.DataFrame({"best_match": scores.idxmax(axis=1), "score": scores.max(axis=1)})
    if len(set(names)) < len(names):
        raise InputError(f"Two components would have the same name ({listing(names, most=20)}). Give each its own.")
    storable_names(names)
    colors = {new: result.colors[old] for old, new in zip(old_names, names, strict=True) if old in result.colors}
    colors |= {} if reference is None else reference.colors
    result = replace(result, cell_types=names, colors=colors, details=details)
    return write_result(adata, key, _in_cells(result, reference) if use_cell_size else result, copy=copy)


def _is_decision(source: Mapping[str, object], components: list[str], genes: pd.Index) -> bool:
    """Whether a mapping renames components, rather than giving each type a single marker."""
    is_name = [isinstance(value, str) and value not in genes for value in source.values()]
    return all(is_name) and any(name in components for name in source)


def _marker_scores(adata: AnnData, result: Result, source: Mapping[str, str | Iterable[str]]) -> pd.DataFrame:
    lists = marker_lists(source)
    pairs = pd.Series(lists, dtype=object).explode().dropna()
    codes, genes = pd.factorize(pairs.to_numpy())
    ids = built_in_ids(adata.var, genes.tolist())
    match = match_genes(adata.var, pd.DataFrame(index=ids or genes), translate=None if ids else translate)
    summed = codes if match.reference_codes is None else match.reference_codes[codes]

    levels: Floats
    profiles = np.nan_to_num(stored_profiles(result))
    if result.assay.is_bounded:
        levels = (profiles - np.median(profiles, axis=1, keepdims=True)) ** 2
    else:
        levels = closure(profiles, axis=0)
    fractions, seen = closure(levels), levels.any(axis=1)
    usual, scores = fractions[seen].mean(axis=0), {}
    for name in lists:
        positions = np.flatnonzero(np.isin(match.reference_genes, summed[pairs.index == name]))
        if (rows := seen & np.isin(match.shared_position, positions)).any():
            scores[name] = (fractions[rows].mean(axis=0) - usual) / np.maximum(1 - usual, 1e-9)
    if not scores:
        raise InputError(f"None of the markers ({listing(genes)}) is expressed in these samples.")
    if absent := [name for name in lists if name not in scores]:
        warn(f"No marker of {listing(absent)} is among the expressed genes, so no component can get that name.")
    return pd.DataFrame(scores)


def _likeness(adata: AnnData, result: Result, reference: Reference, known: Floats) -> Floats:
    """Components x types. Each side is taken relative to its own mean profile, which cancels the platform."""
    found = stored_profiles(result)
    shared = np.isfinite(found).all(axis=1) & np.isfinite(known).all(axis=1) & found.any(axis=1) & known.any(axis=1)
    if shared.sum() < _LEAST_GENES:
        advice = naming_advice(adata.var, reference.var)
        raise InputError(f"Only {shared.sum()} expressed genes are shared with the reference. {advice}")
    found, known = found[shared], known[shared]
    if result.assay.has_library_size:
        # The pseudocount keeps lowly expressed genes, whose ratios are noise, from deciding.
        sides = [closure(side, axis=0) for side in (found, known)]
        found, known = (np.log(side + np.median(side.mean(axis=1))) for side in sides)
    known = known - (known if known.shape[1] > 1 else found).mean(axis=1, keepdims=True)
    found = found - found.mean(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(np.corrcoef(found.T, known.T)[: found.shape[1], found.shape[1] :])


def _assign(
    scores: pd.DataFrame, old_names: list[str], n_known: int, min_score: float, *, only_best: bool
) -> list[str]:
    values = scores.to_numpy()
    second_best = np.sort(np.column_stack([values, np.full(len(values), -np.inf)]), axis=1)[:, -2:-1]
    allowed = (values >= min_score) & ((values >= second_best + _LEAST_LEAD) | (not only_best))
    allowed &= (np.arange(len(values)) >= n_known)[:, None] & ~scores.columns.isin(old_names[:n_known])
    rows, columns = linear_sum_assignment(np.where(allowed, values + 1, 0), maximize=True)
    given = {
        row: str(scores.columns[column]) for row, column in zip(rows, columns, strict=True) if allowed[row, column]
    }
    # A name from an earlier call may have moved to a better match.
    spare = iter(component_names(len(old_names), taken=[*old_names, *given.values()]))
    names = [
        given[row] if row in given else next(spare) if name in given.values() else name
        for row, name in enumerate(old_names)
    ]
    if unnamed := [name for row, name in enumerate(names) if row not in given and name.startswith("component_")]:
        warn(f"No name fits {listing(unnamed)} well enough. Look at their genes with ", Function("tl.markers"), ".")
    return names


def _in_cells(result: Result, reference: Reference | None) -> Result:
    """Replace the cell sizes that the profiles' totals stand for with the reference's."""
    if reference is None or reference.cell_size is None or not result.assay.has_cell_size:
        raise InputError(
            Parameter("use_cell_size"),
            " needs expression data and a Reference with cell sizes.",
            Phrase(" If a table's totals are RNA per cell, pass `pp.reference(table, cell_size=table.sum(axis=1))`."),
        )
    if unmatched := [name for name in result.cell_types if name not in reference.cell_types]:
        raise InputError(
            f"The reference has no cell size for {listing(unmatched)}. Leave ", Parameter("use_cell_size"), " out."
        )
    profiles, before = stored_profiles(result), result.proportions
    sizes = reference.cell_size[[reference.cell_types.index(name) for name in result.cell_types]]
    weights = np.nansum(profiles, axis=0) / sizes
    cells = before @ weights
    scale = result.obs["scale"] * cells
    bounds = None
    if result.bounds is not None:
        # The odds of a type change by its weight over the mean weight of the other types.
        others = (np.maximum(before, 1e-12) * weights) @ (1 - np.eye(len(sizes))) / np.maximum(1 - before, 1e-12)
        lower, upper = (end * weights / (end * weights + (1 - end) * others) for end in result.bounds)
        after = closure(before * weights)
        bounds = np.minimum(lower, after), np.maximum(upper, after)
    return replace(
        result,
        proportions=closure(before * weights),
        unit="cells",
        profiles=profiles * (scale.mean() / weights),
        bounds=bounds,
        obs={**result.obs, "scale": scale / scale.mean()},
    )
