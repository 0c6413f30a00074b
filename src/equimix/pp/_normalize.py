"""Put samples on a common scale."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np

from .._adata.check import check_bulk, require_anndata
from .._utils.matrix import require_memory
from .._utils.messages import InputError, Parameter, require_choice
from .._utils.storable import storable_name
from .._utils.types import Floats, Scale

if TYPE_CHECKING:
    from anndata import AnnData

Normalization: TypeAlias = Literal["total", "quantile"]
_OWN_LAYERS = "equimix_layers"


def normalize(
    adata: AnnData,
    method: Normalization = "total",
    *,
    layer: str | None = None,
    scale: Scale | None = None,
    key_added: str = "normalized",
    copy: bool = False,
) -> AnnData | None:
    """Normalise bulk samples into a layer, on the linear scale.

    :func:`equimix.tl.iecp` does this by itself; call it to see or use the values that are fitted.

    Parameters
    ----------
    adata
        Bulk samples x genes.
    method
        ``"total"`` scales every sample to the mean total. ``"quantile"`` gives every sample the mean distribution of
        values; genes that tie in a sample stay tied.
    layer, scale
        Where the values are and which logarithm to undo, as in :func:`equimix.tl.iecp`.
    key_added
        The layer to write. One that this function did not write is refused.
    copy
        Return a copy instead of writing to ``adata``.

    Returns
    -------
    ``None``, or the copy. It writes ``layers[key_added]``, dense and float64, and lists its name in
    ``uns["equimix_layers"]``.

    See Also
    --------
    equimix.tl.iecp : Normalises as its first step.

    Examples
    --------
    >>> import anndata, equimix as em
    >>> bulk = anndata.AnnData(np.array([[10, 30], [60, 20]]))
    >>> em.pp.normalize(bulk)
    >>> bulk.layers["normalized"]
    array([[15., 45.],
           [45., 15.]])
    """
    require_anndata(adata)
    require_choice(method, get_args(Normalization), "normalisation")
    if not isinstance(key_added, str) or storable_name(key_added) != key_added or key_added == layer:
        raise InputError(
            Parameter("key_added"), f" must be plain text without a slash, and not the input layer: not {key_added!r}."
        )
    own = [str(name) for name in adata.uns.get(_OWN_LAYERS, ())]
    if key_added in adata.layers and key_added not in own:
        raise InputError(
            f"The layer {key_added!r} holds other data. Choose another ",
            Parameter("key_added"),
            ", or delete the layer.",
        )
    if adata.isbacked and adata.is_view and not copy:
        raise InputError(
            "A slice of a backed AnnData cannot take a layer. Pass ",
            Parameter("copy", True),
            ", or `adata.to_memory()`.",
        )
    require_memory(8 * adata.n_obs * adata.n_vars, "The normalised layer", "Normalise fewer samples or genes.")
    values = normalized(check_bulk(adata, layer=layer, scale=scale).read(), method)
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    adata.layers[key_added] = values
    adata.uns[_OWN_LAYERS] = sorted({*own, key_added})
    return adata if copy else None


def normalized(x: Floats, method: Normalization) -> Floats:
    """Normalise complete samples x genes values in place, and return them."""
    if method == "total":
        totals = x.sum(axis=1, keepdims=True)
        x *= totals.mean() / totals
        return x
    quantiles = sum(np.sort(sample) for sample in x) / len(x)
    for sample in x:
        _, levels, counts = np.unique(sample, return_inverse=True, return_counts=True)
        sample[:] = (np.add.reduceat(quantiles, counts.cumsum() - counts) / counts)[levels]
    return x
