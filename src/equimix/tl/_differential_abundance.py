"""Which cell types' proportions differ between groups of samples."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._adata.design import read_design
from .._adata.store import read_result
from .._utils.messages import InputError, Parameter, require_choice
from ..inference.abundance import compare_shares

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
    key: str | None = None,
    relative_to: str | None = None,
) -> pd.DataFrame:
    """Test whether each cell type's proportion differs between groups, or goes with a number.

    Proportions sum to 1, so a rise in one type lowers all others. ``relative_to`` tells the two apart.

    Parameters
    ----------
    adata
        Samples that hold a result.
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
    relative_to
        Test each other type's ratio to this one, which you take to be unchanged.

    Returns
    -------
    A row for each contrast and type. Nothing is written to ``adata``.

    ``cell_type``, ``contrast``, ``mean_share``
        The contrast is ``"case vs control"``, or the name of a column of numbers.
    ``log2_fold_change``, ``lower``, ``upper``
        The effect and its 95% interval.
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
    result = read_result(adata, key)
    design = read_design(adata, by, control, covariates, subject)
    shares, names = result.proportions, np.array(result.cell_types)
    if not (shares >= 0).all():
        raise InputError("The proportions have missing or negative values. Remove those samples, or deconvolve again.")
    tested, is_tested = shares, names != relative_to
    if relative_to is not None:
        require_choice(relative_to, result.cell_types, "cell type")
        anchor = shares[:, ~is_tested]
        if not (anchor > _LEAST_ANCHOR * anchor.mean()).all():
            raise InputError(
                f"Some samples hardly hold {relative_to!r}. Choose a common type for ", Parameter("relative_to"), "."
            )
        tested = shares[:, is_tested] / anchor
    about = {"cell_type": names[is_tested], "contrast": "", "mean_share": shares.mean(axis=0)[is_tested]}
    tables = [
        pd.DataFrame(about | compare_shares(tested, design, number)).assign(contrast=contrast)
        for number, contrast in enumerate(design.names)
    ]
    return pd.concat(tables, ignore_index=True)
