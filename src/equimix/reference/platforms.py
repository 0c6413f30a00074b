"""Put several studies on one scale, and that scale as near to the bulk's as the studies reach.

A study's counts per cell are a type's profile times the study's depth times a factor for each gene. The types that
studies share show both. The joined reference is on their mean platform, and ``var`` keeps each study's log factors.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.matrix import closure, indicator
from .._utils.messages import Parameter, listing, warn
from .._utils.types import Bools, Floats, Ints
from ..solvers import least_squares
from ._file import LABELS
from ._reference import UNKNOWN, Reference
from .depth import GUESSED_SIZE, common_levels, linked

_PLATFORM = "platform: "
# The pseudocount that shrinks the factors of lowly expressed genes to 1, as a fraction of the mean gene's level.
_PSEUDOCOUNT = 0.02
# A type's profile in a study has the weight n / (n + this), where n is its number of cells.
_CELLS_AT_HALF_WEIGHT = 30
# Among cells, a table's row stands for this many, of which a few are kept.
_AS_CELLS, _KEPT = 300, 3


def join(studies: dict[str, Reference], *, are_betas: bool = False) -> Reference:
    """Join references that have the same genes, with donors of their own."""
    has_cells = any(one.cells is not None for one in studies.values())
    keeps_sizes = all(one.cell_size_given for one in studies.values())
    parts = [one if keeps_sizes else _per_cell(one) for one in studies.values()]
    is_sized = np.repeat([one.cell_size is not None for one in studies.values()], [len(one.sums) for one in parts])
    sources = np.repeat(np.arange(len(parts)), [len(one.sums) for one in parts])
    parts = [_as_cells(one) if has_cells and one.cells is None else one for one in parts]
    if not are_betas:
        # Each library of sorted bulk has a depth of its own.
        units = np.unique(np.where(is_sized, sources, len(parts) + np.arange(len(sources))), return_inverse=True)[1]
        parts = _on_one_scale(parts, list(studies), sources, units, is_sized)
    whole = _stacked(parts)
    if has_cells:
        return whole
    table = replace(whole, groups=whole.groups.assign(donor=pd.Categorical([UNKNOWN] * len(sources)))).merge_types({})
    if is_sized.any() and not keeps_sizes and not are_betas:
        table = replace(table, stated_signature=False)
        return replace(table, groups=table.groups.assign(cell_size=table.sums.sum(axis=1) / table.coverage))
    return table


def _per_cell(one: Reference) -> Reference:
    """With counts per cell in the ratios of the given sizes."""
    if not one.cell_size_given:
        return one
    rna = (one.groups["cell_size"] * one.groups["n_cells"]).to_numpy()
    factors = rna * one.coverage[one.type_codes] / one.sums.sum(axis=1)
    return replace(one._scaled(factors / np.median(factors)), groups=one.groups.drop(columns="cell_size"))


def _as_cells(table: Reference) -> Reference:
    rows = np.repeat(np.arange(len(table.sums)), _KEPT)
    groups = table.groups.assign(n_cells=_AS_CELLS, n_detected=_AS_CELLS * table.groups["n_detected"])
    cells = sparse.csr_array(table.sums[rows].astype(np.float32))
    return replace(table, sums=_AS_CELLS * table.sums, groups=groups, cells=cells, cell_groups=rows)


def _stacked(parts: list[Reference]) -> Reference:
    groups = pd.concat([one.groups.astype(dict.fromkeys(LABELS, object)) for one in parts], ignore_index=True)
    groups = groups.fillna({"size_variance": 0}).assign(
        **{name: pd.Categorical(groups[name], groups[name].unique()) for name in LABELS}
    )
    colors = {name: color for one in reversed(parts) for name, color in one.colors.items()}
    whole = Reference(np.vstack([one.sums for one in parts]), groups, parts[0].var, colors=colors)
    if parts[0].cells is None:
        return whole
    starts = np.cumsum([0, *(len(one.sums) for one in parts)])
    cell_groups = np.concatenate([one.cell_groups + start for one, start in zip(parts, starts, strict=False)])
    return replace(whole, cells=sparse.vstack([one.cells for one in parts], format="csr"), cell_groups=cell_groups)


def _on_one_scale(
    parts: list[Reference], names: list[str], sources: Ints, units: Ints, is_sized: np.ndarray
) -> list[Reference]:
    whole = _stacked(parts)
    # A pair is one type in one unit of depth.
    first, pairs = np.unique(units * len(whole.cell_types) + whole.type_codes, return_index=True, return_inverse=True)[
        1:
    ]
    unit, kind = units[first], whole.type_codes[first]
    members, n_cells = indicator(pairs, len(unit)), whole.groups["n_cells"].to_numpy()
    counts, n_in_pair = members @ whole.sums, members @ n_cells
    means, weights = counts / n_in_pair[:, None], n_in_pair / (n_in_pair + _CELLS_AT_HALF_WEIGHT)

    # Depths come from totals, in which gene factors average out.
    depths = _unit_effects(np.log(means.sum(axis=1)), unit, kind, weights)
    coverage = members @ (np.asarray(whole.groups.get("coverage", 1)) * n_cells) / n_in_pair
    coverage = _coverage_by_type(coverage, sources[first], kind, weights)[kind]
    sets = linked(unit, kind)
    main = np.bincount(sets, n_in_pair * is_sized[first] + 1e-3).argmax()
    levels = np.bincount(sets, weights * (common_levels(means, coverage) - depths)) / np.bincount(sets, weights)
    depths += levels[sets]
    depths -= np.average(depths, weights=n_in_pair * (sets == main) * (is_sized[first] + 1e-6))
    is_guessed = (sets != main) & is_sized.any() & (not whole.cell_size_given)
    if is_guessed.any():
        warn_of_guessed_sizes(np.array(whole.cell_types)[np.unique(kind[is_guessed])])

    factors = _gene_factors(means / np.exp(depths)[:, None], sources[first], kind, weights)
    var = parts[0].var.loc[:, ~_are_platforms(parts[0].var)]
    var = var.assign(
        **{
            _PLATFORM + name: np.log(row).astype(np.float32)
            for name, row in zip(names, factors, strict=True)
            if np.ptp(row)
        }
    )
    scaled = []
    for number, one in enumerate(parts):
        own = pairs[sources == number]
        groups = one.groups.assign(
            size_variance=np.maximum(one.groups.get("size_variance", 0), GUESSED_SIZE * is_guessed[own])
        )
        groups = groups.assign(coverage=coverage[own]) if "coverage" in groups else groups
        scaled.append(replace(one._scaled(np.exp(-depths[own]), 1 / factors[number]), groups=groups, var=var))
    return scaled


def _unit_effects(values: Floats, unit: Ints, kind: Ints, weights: Floats) -> Floats:
    """The effect of each value's unit, in a weighted least-squares fit of a unit's effect plus a type's."""
    design = np.hstack([np.eye(unit.max() + 1)[unit], np.eye(kind.max() + 1)[kind]]) * np.sqrt(weights)[:, None]
    return np.linalg.lstsq(design, values * np.sqrt(weights))[0][unit]


def _coverage_by_type(coverage: Floats, source: Ints, kind: Ints, weights: Floats) -> Floats:
    """Without the studies' effects, since one that had few genes loses little. Unlinked studies get the same mean."""
    logs, sets = np.log(coverage), linked(source, kind)
    logs -= _unit_effects(logs, source, kind, weights)
    logs -= (np.bincount(sets, weights * logs) / np.bincount(sets, weights))[sets]
    by_type = np.bincount(kind, weights * logs) / np.bincount(kind, weights)
    return np.exp(by_type - by_type.max())


def _gene_factors(means: Floats, source: Ints, kind: Ints, weights: Floats) -> Floats:
    """Studies x genes by proportional fitting, with a geometric mean of 1 over the studies that share a type."""
    factors, is_shared = np.ones((source.max() + 1, means.shape[1])), np.bincount(kind)[kind] > 1
    sharing = np.unique(source[is_shared])
    if not len(sharing):
        return factors
    by_type, by_study = (
        indicator(kind, kind.max() + 1) * weights,
        indicator(source, len(factors)) * (weights * is_shared),
    )
    prior = _PSEUDOCOUNT * (by_study @ means).mean(axis=1, keepdims=True) + 1e-12
    for _ in range(10):
        profiles = by_type @ means / (by_type @ factors[source])
        factors = (by_study @ means + prior) / (by_study @ profiles[kind] + prior)
        factors[sharing] /= np.exp(np.log(factors[sharing]).mean(axis=0))
    return factors


def warn_of_guessed_sizes(cell_types: np.ndarray) -> None:
    """Warn that depth and size could not be told apart."""
    warn(
        f"No type links the cells or samples of {listing(cell_types)} to the others, so their sequencing depth "
        "cannot be told from their cell size. Sizes were taken from the consistently expressed genes, and intervals "
        "are wider. Add a shared type, give ",
        Parameter("cell_size", ...),
        ", or ask for ",
        Parameter("unit", "rna"),
        ".",
    )


def _are_platforms(var: pd.DataFrame) -> Bools:
    return np.array([str(name).startswith(_PLATFORM) for name in var.columns], dtype=bool)


def has_platforms(reference: Reference) -> bool:
    """Whether it was joined from studies whose platforms could be compared."""
    return bool(_are_platforms(reference.var).sum() >= 2)


def on_platform_of(bulk: Floats, reference: Reference, genes: Ints) -> Reference:
    """A joined reference on the mix of its studies' platforms that best explains the bulk's mean in these genes."""
    columns = reference.var.loc[:, _are_platforms(reference.var)]
    factors, profiles = columns.to_numpy(np.float64), closure(reference.type_sums[:, genes]) * len(genes)
    # The genes that all types express show the platform whatever the composition is.
    common = np.flatnonzero(
        (profiles.min(axis=0) > 0.2 * profiles.max(axis=0)) & (profiles.mean(axis=0) > 0.1) & (bulk > 0)
    )
    if len(common) < 20:
        return reference
    residuals, own = np.log(bulk[common] / profiles[:, common].mean(axis=0)), factors[genes[common]]
    mix = least_squares(own - own.mean(axis=0), (residuals - residuals.mean())[None], "simplex")[0]
    chosen, own = factors @ mix, factors[genes]

    # Where the studies disagree about a gene, the bulk decides between them.
    profiles, bulk = closure(profiles * np.exp(chosen[genes])) * len(genes), bulk / bulk.mean()
    weights = 1 / (profiles.mean(axis=0) + bulk + _PSEUDOCOUNT)
    mixture = least_squares((profiles * weights).T, (bulk * weights)[None], "simplex")[0] @ profiles
    left = np.log((bulk + _PSEUDOCOUNT) / (mixture + _PSEUDOCOUNT))
    chosen[genes] = np.clip(chosen[genes] + left - np.median(left[common]), own.min(axis=1), own.max(axis=1))
    return reference._scaled(by_gene=np.exp(chosen))
