"""Learn from a cohort once, to apply that to later samples."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

import numpy as np

from .._adata.check import find_modality, require_anndata
from .._adata.measured import as_fractions, read_measured
from .._utils.matrix import closure
from .._utils.messages import Function, InputError, Parameter, require_choice
from .._utils.parallel import serial_blas
from .._utils.types import Bools, Modality, Scale, Seed, Unit
from ..methods.base import find_method
from ..methods.based.base import BasedMethod
from ..methods.based.calibration import Calibration
from ..methods.based.gls import GLS, learn
from ..methods.based.neural.base import Neural
from ..methods.based.trained import TrainedGLS
from ._batches import learn_batches, read_batches
from ._matched import Matched, as_reference

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from ..methods import Dissect, Network, Scaden
    from ..reference import Reference


def train(
    adata: AnnData,
    reference: Reference | AnnData | pd.DataFrame | str,
    *,
    method: str | GLS | Scaden | Dissect = "scaden",
    batch: str | None = None,
    known_proportions: str | pd.DataFrame | None = None,
    merge: Mapping[str, str | Iterable[str]] | None = None,
    unit: Unit = "cells",
    modality: Modality | None = None,
    coverage: str | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mask_var: str | Bools | None = None,
    rng: Seed = 0,
) -> TrainedGLS | Network:
    """Fit a model to a cohort once, so that a later sample's estimate does not depend on the samples beside it.

    Parameters
    ----------
    adata
        Training samples, of the same tissue and platform as the later ones. For ``"gls"``, twenty or more that span the
        usual compositions.
    reference
        As in :func:`deconvolve`. The networks need single cells.
    method
        ``"gls"``, or one of the networks ``"scaden"`` and ``"dissect"``, which need the ``deep`` extra.
    batch, known_proportions, merge, unit
        As in :func:`deconvolve`, for ``"gls"``: the model keeps the batch effects, and the calibration.
    modality, coverage, layer, scale, mask_var, rng
        As in :func:`deconvolve`.

    Returns
    -------
    A ``method`` for :func:`deconvolve`. Its ``write`` saves it for :func:`equimix.io.read_model`. Nothing is written
    to ``adata``.

    See Also
    --------
    equimix.io.read_model : Open a saved model.
    equimix.methods.TrainedGLS : The model for ``"gls"``.
    equimix.methods.Network : The model for ``"scaden"`` and ``"dissect"``.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk, reference = em.sim.mixtures(cells, 21), em.pp.reference(cells, donor="donor")
    >>> model = em.tl.train(bulk[:20], reference, method="gls")
    >>> patient = em.tl.deconvolve(bulk[20:], reference, method=model, interval=0.9, copy=True)
    """
    require_anndata(adata)
    require_choice(unit, get_args(Unit), "unit")
    chosen = find_method(method, BasedMethod)
    if not isinstance(chosen, GLS | Neural):
        raise InputError(
            f"Only 'gls', 'scaden' and 'dissect' are trained, not {chosen.name!r}. Pass it to ",
            Function("tl.deconvolve"),
            ".",
        )
    if isinstance(chosen, Neural) and not (batch is None and known_proportions is None):
        raise InputError("Only 'gls' keeps ", Parameter("batch"), " and ", Parameter("known_proportions"), ".")
    modality = find_modality(adata.var, modality, scale)
    chosen.require_modality(modality)
    labels, reference = read_batches(adata, batch), as_reference(reference)
    measured = read_measured(adata, known_proportions, reference.cell_types, merge)
    matched = Matched.of(adata, reference, modality, layer=layer, scale=scale, mask_var=mask_var, coverage=coverage)
    problem = replace(matched.problem, unit=unit, rng=np.random.default_rng(rng))
    if isinstance(chosen, Neural):
        return chosen.train(problem)

    problem, names, effects = (problem, [], None) if labels is None else learn_batches(problem, labels)
    with serial_blas():
        model, fit = learn(problem)
    trained = replace(TrainedGLS.of(model, problem), batch_names=names, batches=effects)
    if measured is None:
        return trained
    proportions = closure(fit.shares / problem.cell_size(fit.cell_size))
    calibration = Calibration.learn(proportions, as_fractions(measured, proportions))
    return replace(trained, calibration=calibration, unit=problem.assay.unit(unit))
