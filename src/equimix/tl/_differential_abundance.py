"""Which cell types' proportions differ between groups of samples."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._adata.design import read_design
from .._utils.messages import InputError, Parameter, require_choice
from ..inference.abundance import compare_proportions
from ._compared import Merge, as_tested, read_compared

if TYPE_CHECKING:
    from anndata import AnnData

# As a part of its mean. A ratio to less would outweigh all other samples.
_LEAST_ANCHOR = 0.05


def differential_abundance(
    adata: AnnData,
    by: str,
    *,
    control: object = None,
    covariates: str | Iterable[str] | None = None,
    subject: str | None = None,
    key: str | pd.DataFrame | None = None,
    merge: Merge | None = None,
    relative_to: str | None = None,
) -> pd.DataFrame:
    """Test whether each cell type's proportion differs between groups, or goes with a number.

    Proportions sum to 1, so a rise in one type lowers all others. ``relative_to`` tells the two apart. If
    over a tenth of any sample is unexplained, ``other`` is a type and the proportions are of the whole sample.

    Parameters
    ----------
    adata
        Samples that hold a result.
    by
        A column of ``obs``: two or more groups, or numbers. The effect of a number is for one unit of it.
    control
        The group that each other is compared with; by default the first category.
    covariates
        Columns of ``obs`` to adjust for. Numbers count as a trend, so store a batch as text or categories. The
        ``batch`` of the fit is always adjusted for.
    subject
        A column of ``obs`` that says which samples are of one person or animal. It is a random effect, which
        serves pairs, repeated visits and any mixture of them.
    key
        Which result; it may be left out if there is only one. Or your own proportions: a samples x types table, or its
        name in ``obsm``.
    merge
        Types to test as their sum, as ``{"T": ["CD4 T", "CD8 T"]}`` or ``{"CD4 T": "T", "CD8 T": "T"}``.
    relative_to
        Test each other type's ratio to this one, which you take to be unchanged.

    Returns
    -------
    A row for each contrast and type. Nothing is written to ``adata``.

    ``cell_type``, ``contrast``, ``mean_share``
        The contrast is ``"case vs control"``, or the name of a column of numbers.
    ``log2_fold_change``, ``lower``, ``upper``
        The log2 ratio of the mean proportions, and its confidence interval. That covers at least 95%, and is widened
        for the number of types so that it excludes zero just if ``qvalue`` is below 0.05.
    ``pvalue``, ``qvalue``
        The second is a false discovery rate over the contrast's types.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, donor="donor")
    >>> em.tl.differential_abundance(bulk, "condition", control="healthy")["contrast"].unique().tolist()
    ['disease vs healthy']
    """
    result = as_tested(read_compared(adata, key), merge)
    design = read_design(adata, by, control, covariates, subject, result.params.get("batch"))
    proportions, names = result.proportions, np.array(result.cell_types)
    tested, is_tested = proportions, names != relative_to
    if relative_to is not None:
        require_choice(relative_to, result.cell_types, "cell type")
        anchor = proportions[:, ~is_tested]
        if not (anchor > _LEAST_ANCHOR * anchor.mean()).all():
            raise InputError(
                f"Some samples hardly hold {relative_to!r}. Choose a common type for ", Parameter("relative_to"), "."
            )
        tested = proportions[:, is_tested] / anchor
    about = {"cell_type": names[is_tested], "contrast": "", "mean_share": proportions.mean(axis=0)[is_tested]}
    tables = [
        pd.DataFrame(about | compare_proportions(tested, design, number)).assign(contrast=contrast)
        for number, contrast in enumerate(design.names)
    ]
    return pd.concat(tables, ignore_index=True)
