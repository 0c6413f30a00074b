"""How many cell types bulk samples hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._adata.check import check_mask, find_modality
from .._adata.design import column_names
from .._utils.messages import InputError, Parameter, require_count
from .._utils.parallel import serial_blas
from .._utils.types import Bools, Floats, Modality, Scale, Seed
from ..methods.free.minvol.count import assess_counts
from ._iecp import as_free_method
from ._normalized import Normalized, load_annotations

if TYPE_CHECKING:
    from anndata import AnnData


def choose_n_types(
    adata: AnnData,
    candidates: Iterable[int] | None = None,
    *,
    method: Any = "minvol",
    modality: Modality | None = None,
    covariates: str | Iterable[str] | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mask_var: str | Bools | None = None,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Estimate the number of cell types in bulk samples, without a reference.

    Each cell type adds one principal component to the variation between samples. The recommended criterion,
    ``"signal_to_noise"``, is the eigenvalue ratio: the variance of the last component kept over that of the next. It
    chooses the gap after which only noise remains. If there is no such gap, as when donors differ as much as rare types
    do, or if the components may be donors or batches, a warning says so and several numbers are marked plausible.
    ``n_types="auto"`` in :func:`iecp` chooses alike.

    Parameters
    ----------
    adata
        Bulk samples x genes.
    candidates
        The numbers to consider, each below the number of samples. By default 2 to 12.
    method
        A reference-free method whose own criteria are added, such as ``"cam3"`` (minimum description length). This fits
        it for each candidate.
    modality
        ``"methylation"`` takes beta values. It is the default for CpG probes.
    covariates
        Columns of ``obs`` whose effects are removed first, as in :func:`iecp`.
    layer
        The layer to use instead of ``X``.
    scale
        The logarithm to undo, or ``"linear"``. By default, values that look log-scaled are refused.
    mask_var
        The genes to use, as a boolean array or the name of a ``var`` column.
    rng
        Seed for the methods' own criteria. The recommended one is deterministic.

    Returns
    -------
    A row for each criterion and candidate, the recommended criterion first. Nothing is written to ``adata``.

    ``criterion``, ``n_types``, ``value``
        For the methods' own criteria, the least value is best.
    ``chosen``
        The criterion's choice.
    ``plausible``
        The numbers that the criterion does not rule out. More than one means that the data do not decide.

    See Also
    --------
    equimix.pl.n_types : Plot this table.
    equimix.tl.iecp : Fit the chosen number of types.
    equimix.tl.markers : Check that each fitted type has a real cell type's markers.

    Examples
    --------
    >>> import anndata, equimix as em
    >>> rng = np.random.default_rng(0)
    >>> mixed = rng.dirichlet([3, 3, 3], size=20) @ rng.gamma(0.5, 500, size=(3, 1000))
    >>> table = em.tl.choose_n_types(anndata.AnnData(rng.poisson(mixed)))
    >>> table.loc[table["chosen"], "n_types"].item()
    3
    """
    engine = as_free_method(method)
    load_annotations(adata)
    modality = find_modality(adata.var, modality, scale)
    engine.require_modality(modality)
    counts = None if candidates is None else _check_candidates(candidates)
    problem = Normalized.read(
        adata,
        check_mask(adata, mask_var),
        modality,
        "total",
        layer=layer,
        scale=scale,
        covariates=column_names(covariates),
    ).problem(2)
    with serial_blas(problem.x.size):
        count = assess_counts(problem, counts)
        counts = count.candidates
        tables = [
            _rows("signal_to_noise", counts, count.signal_to_noise, count.chosen).assign(plausible=count.plausible)
        ]
        problem = replace(problem, n_types=max(counts), rng=np.random.default_rng(rng))
        for name, values in engine.n_types_criteria(problem, counts).items():
            tables.append(_rows(name, counts, values, counts[np.argmin(np.where(np.isnan(values), np.inf, values))]))
    return pd.concat(tables, ignore_index=True)


def _check_candidates(candidates: Iterable[int]) -> list[int]:
    counts = list(candidates) if isinstance(candidates, Iterable) else []
    if not counts:
        raise InputError(
            Parameter("candidates"), f" must list numbers of cell types, such as `range(2, 9)`, not {candidates!r}."
        )
    for count in counts:
        require_count(count, "candidates", least=2)
    return sorted({int(count) for count in counts})


def _rows(criterion: str, counts: list[int], values: Floats, chosen: int) -> pd.DataFrame:
    is_chosen = np.equal(counts, chosen)
    return pd.DataFrame(
        {"criterion": criterion, "n_types": counts, "value": values, "chosen": is_chosen, "plausible": is_chosen}
    )
