"""Which genes differ between groups of samples within each cell type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._adata.design import read_design
from .._utils.matrix import require_memory
from .._utils.messages import Parameter, listing, warn
from .._utils.parallel import serial_blas
from ..inference.differential import VERDICTS, compare_expression
from ._compared import Merge, read_compared
from ._responses import read_responses

if TYPE_CHECKING:
    from anndata import AnnData


def differential_expression(
    adata: AnnData,
    by: str,
    *,
    control: object = None,
    covariates: str | Iterable[str] | None = None,
    subject: str | None = None,
    key: str | pd.DataFrame | None = None,
    merge: Merge | None = None,
) -> pd.DataFrame:
    """Test which genes, or methylation probes, change within each cell type, beyond any change in the proportions.

    A gene is tested in up to eight types, those that contribute most and at least 2% of its bulk expression. Genes must
    be detected in half of the samples, and probes measured in four fifths. If over a tenth of any sample is
    unexplained, ``other`` is a type.

    Parameters
    ----------
    adata
        Bulk samples with a result, and with the linear values that it was fitted to.
    by
        A column of ``obs``: two or more groups, or a numeric trait, whose effect is per unit.
    control
        The group that each other is compared with; by default the first category.
    covariates
        Columns of ``obs`` to adjust for. Numbers count as a trend, so store a batch as text or categories. The
        ``batch`` of the fit is always adjusted for.
    subject
        A column of ``obs`` that says which samples are of one person or animal. Their correlation is modelled, for
        paired samples, repeated visits or a mixture of both.
    key
        The ``key_added`` of the result. It may be left out if there is only one. Or your own proportions: a samples x
        types table, or its name in ``obsm``.
    merge
        Types to test as their sum, as ``{"T": ["CD4 T", "CD8 T"]}`` or ``{"CD4 T": "T", "CD8 T": "T"}``.

    Returns
    -------
    A row for each contrast, gene and tested type, by contrast and rising ``qvalue``. Nothing is written to ``adata``.

    ``cell_type``, ``gene``, ``contrast``, ``part``
        ``part`` is the fraction of the gene's bulk expression that comes from the type, in the average sample; NaN if
        the reference lacks the gene.
    ``log2_fold_change``, ``lower``, ``upper``
        The change, if there is one in this type, and its 95% credible interval, which is extended to zero unless the
        verdict is ``"changed"``. Methylation has a ``beta_difference`` instead.
    ``probability``, ``qvalue``
        The posterior probability of a change in this type and direction, and a false discovery rate over the
        contrast's whole table.
    ``gene_pvalue``, ``gene_qvalue``
        The test of whether the gene changed in any type.
    ``verdict``
        At a false discovery rate of 0.05: ``"changed"``, ``"changed in another type"``, ``"changed, type unknown"`` or
        ``"no evidence"``.

    See Also
    --------
    equimix.pl.differential_expression : Volcano plots of this table.
    equimix.tl.differential_abundance : Test for changes in the proportions.
    equimix.tl.cell_type_expression : Estimate each type's expression in each sample or group.

    References
    ----------
    - Moderated variances: Smyth 2004, *Statistical Applications in Genetics and Molecular Biology*.
      https://doi.org/10.2202/1544-6115.1027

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
    result = read_compared(adata, key)
    design = read_design(adata, by, control, covariates, subject, result.params.get("batch"))
    require_memory(
        adata.n_vars * (12 * adata.n_obs + 1500 * len(design.names)), "This test", "Test fewer genes at a time."
    )
    tables = []
    with serial_blas():
        responses, cell_types, genes, is_known = read_responses(adata, result, merge)
        for number in range(len(design.names)):
            table = pd.DataFrame(compare_expression(responses, is_known, design, number), copy=False)
            table.insert(2, "contrast", pd.Categorical.from_codes(np.full(len(table), number), pd.Index(design.names)))
            tables.append(table)
    table = table if len(tables) == 1 else pd.concat(tables, ignore_index=True)
    if untested := np.delete(cell_types, table["cell_type"].unique()).tolist():
        warn(
            f"{listing(untested)} give too little of any gene to be tested. Pool them by ",
            Parameter("merge", ...),
            ".",
        )
    table["cell_type"] = pd.Categorical.from_codes(table["cell_type"], pd.Index(cell_types))
    table["verdict"] = pd.Categorical.from_codes(table["verdict"], pd.Index(VERDICTS))
    table["gene"] = adata.var_names[genes[table["gene"]]]
    return table
