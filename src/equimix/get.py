"""Results in the shapes that other packages expect."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy

import pandas as pd
from anndata import AnnData

from ._adata.cells import in_memory
from ._adata.regroup import merged, with_other
from ._adata.store import read_result, resolve_key

__all__ = ["proportions"]


def proportions(
    adata: AnnData,
    key: str | None = None,
    *,
    other: bool = False,
    merge: Mapping[str, str | Iterable[str]] | None = None,
) -> AnnData:
    """Get a result as an AnnData of samples x cell types, for scanpy's plots and for pertpy.

    Parameters
    ----------
    adata
        Bulk samples, after :func:`equimix.tl.deconvolve` or :func:`equimix.tl.iecp`.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    other
        Give proportions of the whole sample: scale the types by one minus the unexplained fraction, and add that as
        ``other``.
    merge
        Types to sum, as ``{"T": ["CD4 T", "CD8 T"]}`` or ``{"CD4 T": "T", "CD8 T": "T"}``. A sum's interval allows
        for the errors that cancel in it.

    Returns
    -------
    A new object with the proportions in ``X``, the types' true names as ``var_names``, the unit in ``uns["unit"]``
    and, if there are intervals, the layers ``"lower"`` and ``"upper"``. It has copies of what scanpy's plots need:
    ``obs`` with its colours, the other entries of ``obsm``, ``obsp``, and ``uns["spatial"]`` and ``uns["neighbors"]``.

    See Also
    --------
    equimix.pl.proportions : Plot them.
    equimix.tl.differential_abundance : Compare them between groups.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, cell_type="cell_type", donor="donor")
    >>> proportions = em.get.proportions(bulk)
    >>> set(proportions.var_names) == set(cells.obs["cell_type"])
    True
    >>> em.get.proportions(bulk, other=True, merge={"rest": ["type_3", "type_4", "type_5"]}).var_names.tolist()
    ['type_1', 'type_2', 'rest', 'other']
    """
    key = resolve_key(adata, key)
    result = read_result(adata, key)
    result = merged(result, merge) if merge else result
    result = with_other(result) if other else result
    obs = in_memory(adata.obs).copy()
    for_plots = [*(f"{name}_colors" for name in obs), "spatial", "neighbors"]
    own = (key, f"{key}_lower", f"{key}_upper")
    return AnnData(
        result.proportions,
        obs=obs,
        obsm={name: deepcopy(entry) for name, entry in adata.obsm.items() if name not in own},
        obsp={name: entry.copy() for name, entry in adata.obsp.items()},
        var=pd.DataFrame(index=result.cell_types),
        layers=dict(zip(("lower", "upper"), result.bounds or (), strict=False)),
        uns={"unit": result.unit, **{name: deepcopy(adata.uns[name]) for name in for_plots if name in adata.uns}},
    )
