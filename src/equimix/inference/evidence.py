"""What each gene says of a contrast: how far it moves, and how that goes with each type's part in it."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from scipy import stats

from .._stats.moderation import fit_prior, moderate
from .._utils.matrix import row_blocks
from .._utils.parallel import thread_map
from .._utils.types import Floats, Ints
from .design import Adjustment
from .nuisance import with_nuisance
from .responses import Responses

#: A change is sought in this many types, those that give most of the gene.
N_PLACES = 8


@dataclass(frozen=True, eq=False)
class Evidence:
    """A row for each gene. Sums of squares and products are over the noise's variance."""

    effect: Floats
    error: Floats
    pvalue: Floats
    #: The types that give most of the gene, by falling part, and those parts. -1 is one that the reference lacks.
    types: Ints
    parts: Floats
    #: Of the contrast times each part's variation between samples: the Gram matrix, and the products with the response.
    gram: Floats
    products: Floats

    def __getitem__(self, genes: Ints | slice) -> Evidence:
        return Evidence(*(getattr(self, field.name)[genes] for field in fields(self)))


def gather(responses: Responses, adjustment: Adjustment, contrast: Floats) -> Evidence:
    """Regress every gene on the column ``contrast``."""
    (n_samples, n_genes), levels = responses.values.shape, np.nanmean(responses.values, axis=0)
    responses = responses.calibrated(adjustment.fixed(adjustment(contrast)))
    adjustment, gauge = with_nuisance(adjustment, responses, contrast)
    direction = adjustment(contrast)[:, 0]
    squares, n_places = direction @ direction, min(N_PLACES, responses.shares.shape[1])

    def regress(genes: slice) -> tuple[np.ndarray, ...]:
        values, mixture, n_gaps = responses.read(genes)
        other = np.zeros(len(n_gaps)) if gauge is None else np.clip(gauge @ values, 0, 0.95)
        values, parts = adjustment(values), responses.parts(genes) * (1 - other[:, None])
        effects = direction @ values / squares
        values -= np.outer(direction, effects)
        types = np.argsort(-parts, axis=1, kind="stable")[:, :n_places]
        own = (
            responses.shares[:, types]
            * np.take_along_axis(responses.profiles[:, genes].T, types, 1)
            / mixture[..., None]
        )
        own *= responses.fidelity * (1 - other)[:, None]
        slopes = adjustment(((own - own.mean(axis=0)) * contrast[..., None]).reshape(n_samples, -1))
        slopes -= np.outer(direction, direction @ slopes / squares)
        slopes = slopes.reshape(len(values), -1, n_places).transpose(1, 2, 0)
        parts = np.take_along_axis(parts, types, 1)
        if gauge is not None:  # one more place, whose variation between samples is not known
            slopes = np.pad(slopes, [(0, 0), (0, 1), (0, 0)])
            types, parts = np.pad(types, [(0, 0), (0, 1)], constant_values=-1), np.column_stack([parts, other])
        gram, products = slopes @ slopes.mT, (slopes @ values.T[..., None])[..., 0]
        freedom = np.maximum(adjustment.freedom - 1 - n_gaps, 0.5)
        return effects, (values**2).sum(axis=0) / freedom, freedom, types, parts, gram.astype(np.float32), products

    blocks = row_blocks(n_genes, n_samples * n_places)
    results = zip(*thread_map(regress, blocks, "Testing genes"), strict=True)
    effects, variances, freedom, types, parts, gram, products = map(np.concatenate, results)
    prior, prior_freedom = fit_prior(variances, freedom, levels)
    variances, freedom = moderate(variances, freedom, prior, prior_freedom) + 1e-12, freedom + prior_freedom
    pvalues = np.maximum(2 * stats.t.sf(np.abs(effects) * np.sqrt(squares / variances), freedom), 1e-300)
    # A change in one type is itself part of what the regression left, and a small sample's variance is in doubt.
    explained = (products**2 / (np.einsum("gkk->gk", gram) + 1e-12)).max(axis=1)
    variances = np.maximum(variances - explained / freedom, variances / 4) / np.maximum(1 - 4 / freedom, 0.25)
    gram /= variances[:, None, None]
    return Evidence(effects, np.sqrt(variances / squares), pvalues, types, parts, gram, products / variances[:, None])
