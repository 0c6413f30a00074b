"""Train a network once, to apply it many times."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._adata.check import require_anndata
from .._utils.messages import Function, InputError
from .._utils.types import Bools, Scale, Seed
from ..methods.base import find_method
from ..methods.based.base import BasedMethod
from ..methods.based.neural.base import Neural
from ._matched import Matched, as_reference

if TYPE_CHECKING:
    from anndata import AnnData

    from ..methods import Dissect, Network, Scaden
    from ..reference import Reference


def train(
    adata: AnnData,
    reference: Reference | str,
    *,
    method: str | Scaden | Dissect = "scaden",
    layer: str | None = None,
    scale: Scale | None = None,
    mask_var: str | Bools | None = None,
    rng: Seed = 0,
) -> Network:
    """Train Scaden or DISSECT, to save it and to apply it to later samples. It needs the ``deep`` extra.

    Parameters
    ----------
    adata
        Bulk samples of the tissue and platform to come. They decide the genes, and DISSECT learns from them too.
    reference
        A :class:`~equimix.Reference` of single cells.
    method
        ``"scaden"`` or ``"dissect"``, or either configured.
    layer, scale, mask_var, rng
        As in :func:`deconvolve`.

    Returns
    -------
    A ``method`` for :func:`deconvolve`. Nothing is written to ``adata``.

    Examples
    --------
    >>> import equimix as em
    >>> network = em.tl.train(bulk, reference, method="dissect")  # doctest: +SKIP
    >>> em.tl.deconvolve(new_bulk, reference, method=network)  # doctest: +SKIP
    """
    require_anndata(adata)
    chosen = find_method(method, BasedMethod)
    if not isinstance(chosen, Neural):
        raise InputError(
            f"Only 'scaden' and 'dissect' are trained, not {chosen.name!r}. Pass it to ", Function("tl.deconvolve"), "."
        )
    matched = Matched.of(adata, as_reference(reference), "expression", layer=layer, scale=scale, mask_var=mask_var)
    return chosen.train(replace(matched.problem, rng=np.random.default_rng(rng)))
