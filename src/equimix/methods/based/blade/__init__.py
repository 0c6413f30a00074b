"""BLADE: a log-normal model of each type's expression in each sample, fitted by variational inference.

It maximises ``E_q[log p(bulk, expression, proportions)] - E_q[log q]``, where
``log(bulk) ~ Normal(log(proportions @ exp(expression)), noise)``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from ...._utils.matrix import closure, indicator, require_memory
from ...._utils.messages import InputError, Phrase, listing, require_count, warn
from ...._utils.parallel import n_threads, thread_map
from ...._utils.types import Floats, Ints
from ..base import BasedFit, BasedMethod, BasedProblem
from ..common import by_name, require_positive, sample_names, top_markers
from .model import Model, Setting

_TOTAL = 1e4
# The spread of log expression between samples that is assumed on top of what the reference's donors show.
_LEAST_SPREAD = 0.25
# A larger cohort is fitted in batches: jointly, the steps needed grow with it and the accuracy does not.
_SEARCHED_SAMPLES, _BATCH = 30, 128
_SEARCH_TOL, _FINAL_TOL = 1e-2, 1e-4
_BYTES_PER_VARIABLE, _BYTES_PER_RESULT = 250, 32


@dataclass(frozen=True)
class Blade(BasedMethod):
    """BLADE: Bayesian log-normal deconvolution, which also estimates each type's expression in each sample.

    Each hyperparameter is one value or several. All combinations are fitted; the one with the highest evidence lower
    bound is kept.

    Parameters
    ----------
    genes_per_type
        How many marker genes of each type are fitted; ``None`` fits all shared genes.
    genes
        Further genes, named as in the reference, whose expression is wanted. They do not change the proportions.
    alpha
        The concentration of the Dirichlet prior on proportions.
    shape
        The shape of the prior on a gene's precision: how firmly the reference's variance is trusted.
    kappa
        How many samples the reference's mean is worth.
    noise
        The bulk's noise, as a multiple of each gene's standard deviation over samples.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.tl.cell_type_expression : Each type's expression in each sample, after any method.

    References
    ----------
    - BLADE: Andrade Barbosa et al. 2021, *Nature Communications*. https://doi.org/10.1038/s41467-021-26328-2
    - The optimiser, compact L-BFGS: Byrd, Nocedal and Schnabel 1994, *Mathematical Programming*.
      https://doi.org/10.1007/BF01582063

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.Blade(alpha=1, shape=1, kappa=1, noise=(0.3, 1)).name
    'blade'
    """

    genes_per_type: int | None = 30
    genes: str | Sequence[str] = ()
    alpha: float | Sequence[float] = (1, 10)
    shape: float | Sequence[float] = (0.1, 1, 5)
    kappa: float | Sequence[float] = (1, 0.5, 0.1)
    noise: float | Sequence[float] = (1, 0.5, 0.3)

    def __post_init__(self) -> None:
        if self.genes_per_type is not None:
            require_count(self.genes_per_type, "genes_per_type")
        for name in Setting._fields:
            for value in np.ravel(getattr(self, name)).tolist() or [None]:
                require_positive(value, name)

    def fit(self, problem: BasedProblem) -> BasedFit:
        reference = problem.reference
        profiles, names = reference.type_sums[:, problem.reference_genes], reference.var.index[problem.reference_genes]
        wanted = np.ravel(self.genes).tolist()
        if unknown := [name for name in wanted if name not in reference.var.index]:
            raise InputError(f"The reference has no genes {listing(unknown)}; its own are like {listing(names, 3)}.")
        if missing := [name for name in wanted if name not in names]:
            warn(
                f"BLADE gives no expression for {listing(missing)}, which the bulk lacks",
                Phrase(" or `mask_var` leaves out"),
                ".",
            )
        markers = top_markers(profiles, self.genes_per_type)
        others = np.setdiff1d(np.flatnonzero(names.isin(wanted)), markers)
        n_samples, n_variables = problem.bulk.shape[0], len(profiles) * (len(markers) + len(others))
        size = _BYTES_PER_VARIABLE * min(n_samples, _BATCH * n_threads()) + _BYTES_PER_RESULT * n_samples
        require_memory(size * n_variables, "BLADE", "Fit fewer genes, or use the default method.")

        grid = product(*(np.ravel(getattr(self, name)) for name in Setting._fields))
        settings = [Setting(*map(float, values)) for values in grid]
        model, details = _model(problem, markers, settings[0]), {}
        if len(settings) > 1:
            bounds = _search(model, settings, by_name(problem))
            model = replace(model, setting=settings[int(np.argmax(bounds))])
            details["search"] = pd.DataFrame(settings).assign(bound=bounds)
        model = _with_scatter(model)
        extra = _with_scatter(_model(problem, others, model.setting)) if len(others) else None
        order, n_batches = by_name(problem), -(-len(model.logs) // _BATCH)
        batches = [order[first::n_batches] for first in range(n_batches)]
        fits = zip(*thread_map(partial(_fit_batch, model, extra), batches, "BLADE"), strict=True)
        beta, logs = (np.concatenate(parts, axis=1)[:, np.argsort(np.concatenate(batches))] for parts in fits)

        expression = {
            "values": np.maximum(np.expm1(logs), 0).transpose(1, 2, 0).astype(np.float32),
            "samples": sample_names(problem),
            "genes": names[np.concatenate([markers, others])],
        }
        # Profiles were scaled over the shared genes, so the proportions are of the RNA in those.
        proportions = closure(beta.T) * reference.type_sums.sum(axis=1) / profiles.sum(axis=1)
        return BasedFit(proportions, details={**details, "setting": model.setting._asdict(), "expression": expression})


def _model(problem: BasedProblem, genes: Ints, setting: Setting) -> Model:
    """Bulk and reference on one scale, log(1 + counts per 10,000 of the shared genes)."""
    reference = problem.reference
    bulk = np.vstack([closure(problem.shared_bulk(rows)).take(genes, axis=1) for rows in problem.bulk.blocks()])
    sums = reference.sums[:, problem.reference_genes]
    members = indicator(reference.type_codes, len(reference.cell_types))
    mean = np.log1p(_TOTAL * closure(members @ sums).take(genes, axis=1))
    deviations = np.log1p(_TOTAL * closure(sums)[:, genes]) - mean[reference.type_codes]
    counts = sums.sum(axis=1, keepdims=True)
    variance = members @ (counts * deviations**2) / (members @ counts)
    return Model(np.log1p(_TOTAL * bulk), mean, np.sqrt(_LEAST_SPREAD**2 + variance), setting)


def _with_scatter(model: Model) -> Model:
    return replace(model, scatter=model.logs.std(axis=0))


def _fit_batch(model: Model, extra: Model | None, rows: Ints) -> tuple[Floats, Floats]:
    """These samples' Dirichlet parameters, and their log expression of the markers and any ``extra`` genes."""
    description = "BLADE" if len(rows) == len(model.logs) else None
    model = replace(model, logs=model.logs[rows])
    logs, _, beta = model.maximise(model.start(), _FINAL_TOL, description=description)[1]
    if extra is not None:  # given the proportions, genes are independent
        extra = replace(extra, logs=extra.logs[rows])
        logs = np.dstack(
            [logs, extra.maximise(extra.start()._replace(beta=beta), _FINAL_TOL, fixed_proportions=True)[1].nu]
        )
    return beta, logs


def _search(model: Model, settings: list[Setting], order: Ints) -> list[float]:
    """Each setting's bound, on samples spread over the cohort and from one start."""
    model = replace(model, logs=model.logs[order[:: -(-len(order) // _SEARCHED_SAMPLES)]])
    start = model.maximise(model.start(), _SEARCH_TOL)[1]

    def bound(setting: Setting) -> float:
        return replace(model, setting=setting).maximise(start, _SEARCH_TOL)[0]

    return list(thread_map(bound, settings, "BLADE's hyperparameters"))
