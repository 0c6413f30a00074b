"""A result's profiles, and the genes that set each type apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._adata.regroup import other_name
from .._adata.store import Result, read_result
from .._utils.matrix import closure
from .._utils.messages import InputError, Parameter, listing, require_choice, require_count
from .._utils.types import Bools, Floats
from ..methods.free.selection import between_quantiles

if TYPE_CHECKING:
    from anndata import AnnData

_LOW_SIGNAL = 0.01


def markers(
    adata: AnnData,
    key: str | None = None,
    *,
    n_genes: int | None = 50,
    n_top: int | None = None,
    min_score: float = 0.5,
    norm_quantiles: tuple[float, float] | None = None,
    other: bool = True,
) -> pd.DataFrame:
    """Rank each type's marker genes by the cosine-based one-sample test (COT).

    A gene belongs to the type that expresses it most, and scores 1 if no other type does. A methylation probe is a
    marker of the type in which it alone is methylated, or it alone unmethylated.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    n_genes
        The maximum number of markers for a type; ``None`` is no limit.
    n_top
        First keep only this many of the best genes over all types.
    min_score
        The minimum score, the cosine similarity to expression in one type only.
    norm_quantiles
        Consider the genes whose profiles' norm lies between these quantiles. By default the lowest genes, which
        together give 1% of the samples' signal, are left out: their profiles are mostly noise.
    other
        If the reference leaves over a tenth of any sample unexplained, list the genes of that content last, as
        ``other``. They show what the reference lacks.

    Returns
    -------
    A row for each marker, by type and falling score: ``cell_type``, ``gene``, ``score``, ``rank`` within the type and
    ``expression``, the type's profile value. Of equal scores the more highly expressed gene comes first.

    See Also
    --------
    equimix.pl.markers : Plot the markers as a heatmap.
    equimix.tl.name_types : Name components by known markers.
    equimix.datasets.markers : Known markers of common tissues.

    References
    ----------
    - COT: Lu et al. 2022, *Bioinformatics Advances*. https://doi.org/10.1093/bioadv/vbac037

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 30, cell_type="cell_type")
    >>> em.tl.iecp(bulk, n_types=5)
    >>> em.tl.markers(bulk, n_genes=3).shape
    (15, 5)
    """
    for name, count in (("n_genes", n_genes), ("n_top", n_top)):
        if count is not None:
            require_count(count, name)
    if not 0 <= min_score <= 1:
        raise InputError(Parameter("min_score"), f" is a cosine from 0 to 1, not {min_score!r}.")
    result = read_result(adata, key)
    stored = levels = stored_profiles(result)
    if result.assay.is_bounded:
        levels = np.where((_cosines(1 - stored) > _cosines(stored))[:, None], 1 - stored, stored)
    norms, scores = np.linalg.norm(levels, axis=1), _cosines(levels).round(12)
    wanted = _expressed(result, levels) if norm_quantiles is None else between_quantiles(norms, norm_quantiles)
    genes = np.flatnonzero(wanted & (scores >= min_score))
    genes = genes[np.lexsort((-norms[genes], -scores[genes]))][:n_top]
    types = levels[genes].argmax(axis=1)
    table = pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(types, pd.Index(result.cell_types)),
            "gene": adata.var_names[genes],
            "score": scores[genes],
            "rank": pd.Series(types).groupby(types).cumcount() + 1,
            "expression": stored[genes, types],
        }
    )
    if other and np.isfinite(result.var.get("other", np.nan)).any():
        name, unknown = other_name(result.cell_types), _of_other(result, adata.var_names, min_score)
        table = pd.concat([table, unknown.assign(cell_type=name)], ignore_index=True)
        table["cell_type"] = pd.Categorical(table["cell_type"], [*result.cell_types, name])
    return table[table["rank"] <= (n_genes or len(table))].sort_values(["cell_type", "rank"], ignore_index=True)


def _expressed(result: Result, levels: Floats) -> Bools:
    """A reference's profiles were measured, so there a rare type's genes count as much as a common one's."""
    weights = result.proportions.mean(axis=0) if result.function == "iecp" else 1 / np.nansum(levels, axis=0)
    signal = np.nan_to_num(levels) @ weights
    if result.assay.is_bounded:
        return signal > 0
    ranked = np.sort(signal)
    return (signal > 0) & (signal >= ranked[np.searchsorted(ranked.cumsum(), _LOW_SIGNAL * ranked.sum())])


def _of_other(result: Result, genes: pd.Index, min_score: float) -> pd.DataFrame:
    """The genes that the unknown content has above every known type. A lowly expressed one needs a larger lead."""
    known, other = stored_profiles(result), result.var["other"].astype(np.float64)
    if result.assay.is_bounded:
        scores = np.abs(other[:, None] - known).min(axis=1)
    else:
        known = known / np.nansum(known, axis=0) * np.nansum(other)
        scores = other / np.sqrt(other**2 + (known**2).sum(axis=1) + np.nanmean(other) ** 2)
        scores *= other > known.max(axis=1)
    chosen = np.flatnonzero(scores >= max(min_score, 1e-9))
    chosen = chosen[np.argsort(-scores[chosen], kind="stable")]
    ranks = np.arange(1, len(chosen) + 1)
    return pd.DataFrame({"gene": genes[chosen], "score": scores[chosen], "rank": ranks, "expression": other[chosen]})


def profiles(adata: AnnData, key: str | None = None, *, gene_length: str | None = None) -> pd.DataFrame:
    """Get a result's profiles as a table that can serve as a reference, optionally corrected for gene length.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    gene_length
        A column of ``var`` with the genes' effective lengths, for a fit to read counts. The profiles are then
        transcripts per million.

    Returns
    -------
    Cell types x genes, under the types' true names.

    See Also
    --------
    equimix.pp.reference : Use the table as a reference for other samples.
    equimix.tl.cell_type_expression : Each type's expression in each sample or group.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 30, cell_type="cell_type")
    >>> bulk.var["length"] = 1000 + np.arange(bulk.n_vars)
    >>> em.tl.iecp(bulk, n_types=5)
    >>> round(em.tl.profiles(bulk, gene_length="length").loc["component_1"].sum())
    1000000
    """
    result = read_result(adata, key)
    values = stored_profiles(result)
    if gene_length is not None:
        require_choice(gene_length, adata.var.columns, "`var` column")
        if not result.assay.has_genes:
            raise InputError("Beta values do not depend on length. Leave ", Parameter("gene_length"), " out.")
        lengths = pd.to_numeric(adata.var[gene_length], errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if (faulty := ~(np.isfinite(lengths) & (lengths > 0))).any():
            raise InputError(f"`var[{gene_length!r}]` has no positive length for {listing(adata.var_names[faulty])}.")
        values = np.where(np.isnan(values), np.nan, 1e6 * closure(np.nan_to_num(values) / lengths[:, None], axis=0))
    return pd.DataFrame(values.T, index=result.cell_types, columns=adata.var_names.copy())


def stored_profiles(result: Result) -> Floats:
    """Genes x types."""
    if result.profiles is None:
        raise InputError("The result has no profiles in `varm` (`anndata.concat` drops them). Deconvolve again.")
    return result.profiles


def _cosines(levels: Floats) -> Floats:
    """Each gene's cosine to the nearest axis; zero for a silent or unknown gene."""
    norms = np.linalg.norm(levels, axis=1)
    return np.divide(levels.max(axis=1), norms, out=np.zeros(len(norms)), where=norms > 0)
