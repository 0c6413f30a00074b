"""BLADE: a log-normal model of each type's expression in each sample, fitted by variational inference.

It maximises ``E_q[log p(bulk, expression, shares)] - E_q[log q]``, where
``log(bulk) ~ Normal(log(shares @ exp(expression)), noise)``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from ...._utils.matrix import closure, indicator, require_memory
from ...._utils.messages import InputError, listing, require_count, warn
from ...._utils.parallel import thread_map
from ...._utils.types import Ints
from ..base import BasedFit, BasedMethod, BasedProblem
from ..common import by_name, require_positive, sample_names, top_markers
from .model import Model, Setting

_TOTAL = 1e4
# The spread of log expression between samples that is assumed on top of what the reference's donors show.
_LEAST_SPREAD = 0.25
_SEARCHED_SAMPLES = 30
_SEARCH_TOL, _FINAL_TOL = 1e-2, 1e-4
_BYTES_PER_VARIABLE = 250


@dataclass(frozen=True)
class Blade(BasedMethod):
    """BLADE: Bayesian log-normal deconvolution, which also estimates each type's expression in each sample.

    Each hyperparameter is one value or several. All combinations are fitted; the highest bound on the evidence wins.

    Parameters
    ----------
    genes_per_type
        How many marker genes of each type are fitted; ``None`` fits all shared genes.
    genes
        Further genes, named as in the reference, whose expression is wanted. They do not change the shares.
    alpha
        The concentration of the Dirichlet prior on shares.
    shape
        The shape of the prior on a gene's precision: how firmly the reference's spread is believed.
    kappa
        How many samples the reference's mean is worth.
    noise
        The bulk's noise, as a multiple of each gene's standard deviation over samples.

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
            warn(f"BLADE gives no expression for {listing(missing)}, which the bulk lacks or `mask_var` leaves out.")
        markers = top_markers(profiles, self.genes_per_type)
        others = np.setdiff1d(np.flatnonzero(names.isin(wanted)), markers)
        n_variables = problem.bulk.shape[0] * len(profiles) * max(len(markers), len(others))
        fix = "Fit fewer genes, or the samples in batches, or use the default method."
        require_memory(_BYTES_PER_VARIABLE * n_variables, "BLADE, which fits all samples jointly,", fix)

        grid = product(*(np.ravel(getattr(self, name)) for name in Setting._fields))
        settings = [Setting(*map(float, values)) for values in grid]
        model, details = _model(problem, markers, settings[0]), {}
        if len(settings) > 1:
            bounds = _search(model, settings, by_name(problem))
            model = replace(model, setting=settings[int(np.argmax(bounds))])
            details["search"] = pd.DataFrame(settings).assign(bound=bounds)
        posterior = model.maximise(model.start(), _FINAL_TOL, description="BLADE")[1]
        logs = posterior.nu
        if len(others):  # given the shares, genes are independent
            extra = _model(problem, others, model.setting)
            start = extra.start()._replace(beta=posterior.beta)
            logs = np.dstack([logs, extra.maximise(start, _FINAL_TOL, fixed_shares=True)[1].nu])

        expression = {
            "values": np.maximum(np.expm1(logs), 0).transpose(1, 2, 0).astype(np.float32),
            "samples": sample_names(problem),
            "genes": names[np.concatenate([markers, others])],
        }
        # Profiles were scaled over the shared genes, so the shares are of the RNA in those.
        shares = closure(posterior.beta.T) * reference.type_sums.sum(axis=1) / profiles.sum(axis=1)
        return BasedFit(shares, details={**details, "setting": model.setting._asdict(), "expression": expression})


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


def _search(model: Model, settings: list[Setting], order: Ints) -> list[float]:
    """Each setting's bound, on samples spread over the cohort and from one start."""
    model = replace(model, logs=model.logs[order[:: -(-len(order) // _SEARCHED_SAMPLES)]])
    start = model.maximise(model.start(), _SEARCH_TOL)[1]

    def bound(setting: Setting) -> float:
        return replace(model, setting=setting).maximise(start, _SEARCH_TOL)[0]

    return list(thread_map(bound, settings, "BLADE's hyperparameters"))
