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
    """Test whether each cell type's proportion differs between groups, or changes with a numeric trait.

    The model is a quasi-likelihood regression with a log link and moderated sandwich standard errors. Proportions sum
    to 1, so a rise in one type lowers all others; ``relative_to`` tests ratios, which it does not change. If over a
    tenth of any sample is unexplained, ``other`` is a type and the proportions are of the whole sample.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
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
    relative_to
        Test each other type's ratio to this one, which you take to be unchanged.

    Returns
    -------
    A row for each contrast and type. Nothing is written to ``adata``.

    ``cell_type``, ``contrast``, ``mean_share``
        The contrast is ``"case vs control"``, or the name of a numeric trait. The last is the type's mean proportion.
    ``log2_fold_change``, ``lower``, ``upper``
        The log2 ratio of the mean proportions, and its confidence interval. That covers at least 95%, and is widened
        for the number of types so that it excludes zero exactly when ``qvalue`` is below 0.05.
    ``pvalue``, ``qvalue``
        The q-value is adjusted for the false discovery rate over the contrast's types.

    See Also
    --------
    equimix.pl.differential_abundance : Plot the proportions and fold changes.
    equimix.pl.trends : Plot proportions against a numeric trait.
    equimix.tl.differential_expression : Test for changes of expression within cell types.
    equimix.io.write_report : Write the test and its methods paragraph as a page.

    References
    ----------
    - Weighted q-values: Genovese, Roeder and Wasserman 2006, *Biometrika*. https://doi.org/10.1093/biomet/93.3.509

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
