"""Which genes differ between groups of samples within each cell type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from .._adata.design import read_design
from .._adata.store import Result, read_result
from .._utils.matrix import require_memory
from .._utils.messages import InputError, listing, warn
from .._utils.parallel import serial_blas, thread_map
from .._utils.types import Bools, Floats, Ints
from ..inference.evidence import Evidence, gather
from ..inference.places import Places, locate
from ..inference.responses import Responses
from ._fitted import Fitted

if TYPE_CHECKING:
    from anndata import AnnData

# A change in a type with a smaller part of a gene could only be claimed from the prior.
_LEAST_PART = 0.02
_LEAST_GENES, _MOST_MISSING = 20, 0.2
_SIGNIFICANT = 0.05
# The posterior trusts its prior. So some gene must pass a test that needs none, and each must come within this factor.
_LEEWAY = 4
# No type is taken to lack a gene altogether: it has this part of the types' mean.
_BACKGROUND = 0.02
VERDICTS = ("changed", "changed in another type", "changed, type unknown", "no evidence")


def differential_expression(
    adata: AnnData,
    by: str,
    *,
    control: object = None,
    covariates: str | Iterable[str] | None = None,
    subject: str | None = None,
    key: str | None = None,
) -> pd.DataFrame:
    """Test which genes, or methylation probes, change within each cell type, beyond any change in the proportions.

    A type is tested for the genes of which it gives at least 2%, if it is among the eight that give most. Genes need
    values in half of the samples, and probes in four fifths.

    Parameters
    ----------
    adata
        Samples that hold a result, with the linear values that it was fitted to.
    by
        A column of ``obs``: two or more groups, or numbers. The effect of a number is for one unit of it.
    control
        The group that each other is compared with; by default the first category.
    covariates
        Columns of ``obs`` to adjust for. Numbers count as a trend, so store a batch as text or categories.
    subject
        A column of ``obs`` that says which samples are of one person or animal. If most subjects have samples in
        several groups, they are compared within subjects. Otherwise a subject's samples of one group count as one.
    key
        Which result; it may be left out if there is only one.

    Returns
    -------
    A row for each contrast, gene and tested type, by contrast and rising ``qvalue``. Nothing is written to ``adata``.

    ``cell_type``, ``gene``, ``contrast``, ``part``
        The last is the type's part of the gene in the average sample; NaN if the reference lacks the gene.
    ``log2_fold_change``, ``lower``, ``upper``
        The change, if there is one in this type, and its 95% interval. Methylation has a ``beta_difference`` instead.
    ``probability``, ``qvalue``
        The posterior probability of a change in this type, and a false discovery rate over the contrast's whole table.
    ``gene_pvalue``, ``gene_qvalue``
        The evidence that the gene changed in any type.
    ``verdict``
        At a rate of 0.05: ``"changed"``, ``"changed in another type"``, ``"changed, type unknown"`` or
        ``"no evidence"``.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort(24)
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor")
    >>> table = em.tl.differential_expression(bulk, "condition", control="healthy")
    >>> table["verdict"].iloc[0]
    'changed'
    """
    result = read_result(adata, key)
    design = read_design(adata, by, control, covariates, subject)
    require_memory(
        adata.n_vars * (8 * adata.n_obs + 1500 * len(design.names)), "This test", "Test fewer genes at a time."
    )
    responses, genes, is_known = _read(adata, result)
    tables = []
    with serial_blas():
        for number in range(len(design.names)):
            evidence = gather(responses, *design.for_contrast(number))
            places = locate(evidence, is_known, is_methylation=responses.is_methylation)
            table = _table(evidence, places, is_known, design.per_unit, is_methylation=responses.is_methylation)
            table.insert(2, "contrast", pd.Categorical.from_codes(np.full(len(table), number), pd.Index(design.names)))
            tables.append(table)
    return _named(
        table if len(tables) == 1 else pd.concat(tables, ignore_index=True), result.cell_types, adata.var_names[genes]
    )


def _read(adata: AnnData, result: Result) -> tuple[Responses, Ints, Bools]:
    """The genes that can be tested, their columns, and which of them have profiles."""
    fitted, values = Fitted(adata, result), np.empty(adata.shape, np.float32)

    def read(rows: slice) -> None:
        values[rows] = fitted.read(rows).values

    list(thread_map(read, fitted.samples.blocks(), "Reading"))
    if fitted.assay.is_bounded:
        enough = np.isnan(values).mean(axis=0) <= _MOST_MISSING
    else:
        enough = 2 * np.count_nonzero(values, axis=0) >= len(values)
    genes = np.flatnonzero(enough & (np.fmax.reduce(values) > np.fmin.reduce(values)))
    if len(genes) < _LEAST_GENES:
        raise InputError(
            f"Only {len(genes)} genes have enough values to test, and the test learns from all. Give more."
        )
    first = fitted.read(slice(0, 1))
    if fitted.assay.is_bounded:
        profiles, is_known = np.ones((len(result.cell_types), len(genes))), np.ones(len(genes), dtype=bool)
    else:
        profiles = np.nan_to_num(fitted.profiles_like(first)[:, genes])
        is_known = profiles.any(axis=0)
        profiles += _BACKGROUND * profiles.mean(axis=0) + first.floor * ~is_known
    values = values if len(genes) == adata.n_vars else values[:, genes]
    return Responses(values, fitted.shares, profiles, first.floor, fitted.assay.is_bounded), genes, is_known


def _table(
    evidence: Evidence, places: Places, is_known: Bools, per_unit: float, *, is_methylation: bool
) -> pd.DataFrame:
    """With genes and types as numbers."""
    gene_qvalues = false_discovery_control(evidence.pvalue)
    is_first = np.arange(evidence.parts.shape[1]) == 0
    genes, slots = np.nonzero(((evidence.parts >= _LEAST_PART) | is_first) & (evidence.types >= 0))

    def placed(values: Floats) -> Floats:
        return np.where(is_known[genes], values[genes, slots], np.nan).astype(np.float32)

    probability, mean, half_width = (
        placed(places.chance),
        per_unit * placed(places.mean),
        1.96 * per_unit * placed(places.spread),
    )
    order = np.argsort(local_fdr := 1 - np.minimum(places.chance[genes, slots], 1) * is_known[genes], kind="stable")
    qvalues = np.empty(len(order))
    qvalues[order] = local_fdr[order].cumsum() / np.arange(1, len(order) + 1)
    qvalues = np.where(
        is_known[genes], np.maximum(qvalues, np.maximum(gene_qvalues[genes] / _LEEWAY, gene_qvalues.min())), 1
    )
    is_called = qvalues < _SIGNIFICANT
    has_place = np.bincount(genes, is_called)[genes] > 0
    table = {
        "cell_type": evidence.types[genes, slots],
        "gene": genes,
        "part": placed(evidence.parts),
        "beta_difference" if is_methylation else "log2_fold_change": mean,
        "lower": mean - half_width,
        "upper": mean + half_width,
        "probability": probability,
        "qvalue": qvalues,
        "gene_pvalue": evidence.pvalue[genes],
        "gene_qvalue": gene_qvalues[genes],
        "verdict": np.select([is_called, has_place, gene_qvalues[genes] < _SIGNIFICANT], [0, 1, 2], 3).astype(np.int8),
    }
    order = np.lexsort((table["gene_pvalue"], qvalues))
    return pd.DataFrame({name: table.pop(name)[order] for name in list(table)}, copy=False)


def _named(table: pd.DataFrame, cell_types: list[str], genes: pd.Index) -> pd.DataFrame:
    if untested := np.delete(cell_types, table["cell_type"].unique()).tolist():
        warn(f"{listing(untested)} give too little of any gene to be tested.")
    table["cell_type"] = pd.Categorical.from_codes(table["cell_type"], pd.Index(cell_types))
    table["verdict"] = pd.Categorical.from_codes(table["verdict"], pd.Index(VERDICTS))
    table["gene"] = genes[table["gene"]]
    return table
