"""The marker model: cell types as sets of genes that rise and fall together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._utils.matrix import closure
from ..base import FreeFit, FreeProblem
from .base import PreparedMethod
from .constants import MARKERS
from .discovery import find_markers
from .presence import specific_genes
from .scores import Cohort, Score, marker_scores, mean_proportions, ridge_profiles
from .subspace import Genes


@dataclass(frozen=True)
class Markers(PreparedMethod):
    """Follow each cell type by its marker genes. For cohorts that vary in more than their composition.

    With ``r[n, g]`` gene ``g`` of sample ``n`` over its mean, and ``a[n, k]`` a type's proportion over its mean, a
    pure marker of type ``k`` has ``r[n, g] = a[n, k] + noise``. The stages:

    1. **Size factors**, by the median of ratios.
    2. **Markers** are the user's, or a known profile's specific genes, or the genes that load most on the independent
       components of ``log(r)`` with most skewness.
    3. **Scores.** ``a[n, k] = 1 + sqrt(attenuation[k]) * sum_g w[g] * (r[n, g] - 1)``, with weights that sum to 1 and
       fall with a marker's residual variance. The attenuation is an upper quantile of the markers' slopes on the score.
    4. **Mean proportions.** With ``b[g, k] >= 0`` from the ridge regression of ``r[:, g]`` on the scores,
       ``m[k] = mean_g(b[g, k]) / attenuation[k]^2 * level[k]^level_power``. The proportions are ``a * m``, closed.
    5. **Profiles.** Non-negative ridge regression of all genes on the proportions, towards equal expression.

    The constants are explained in ``equimix.methods.free.minvol.constants.MarkerConstants``.

    See Also
    --------
    Simplex : For samples that differ only in their composition.
    Minvol : Chooses between the two.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(n_types=3), 30)
    >>> em.tl.iecp(bulk, n_types=3, method="markers")
    >>> bulk.uns["iecp"]["model"]
    'markers'
    """

    def fit_prepared(self, problem: FreeProblem, genes: Genes) -> FreeFit:
        cohort = Cohort.of(problem.x)
        scores = _scores(problem, cohort, genes)
        amounts = np.column_stack([1 + (one.amounts - 1) * one.attenuation**0.5 for one in scores])
        amounts = np.maximum(amounts, MARKERS.least_score)
        amounts /= amounts.mean(axis=0)
        cells = closure(amounts * mean_proportions(cohort, genes, scores))
        profiles = ridge_profiles(cohort, cells, scores)
        totals = profiles.sum(axis=0)
        proportions, draws = closure(cells * totals), None
        if problem.n_draws:
            spread = np.hypot(MARKERS.mean_error, MARKERS.score_error * np.log(amounts).std(axis=0))
            draws = closure(proportions * problem.rng.lognormal(0, spread, (problem.n_draws, 1, len(scores))))
        details = {"n_components": problem.n_types, "n_batch_effects": 0, "model": "markers"}
        return FreeFit(proportions, profiles / totals * problem.x.sum(axis=1).mean(), draws, details)


def _scores(problem: FreeProblem, cohort: Cohort, genes: Genes) -> list[Score]:
    """Those of the named types, then those of markers found for the others."""
    lists = problem.markers or (specific_genes(problem) if problem.n_known else [])
    scores = marker_scores(cohort, lists)
    if n_unnamed := problem.n_types - len(lists):
        taken = np.reshape([one.amounts for one in scores], (len(lists), len(problem.x))).T
        scores += [Score.of(cohort, found) for found in find_markers(cohort, genes, n_unnamed, taken)]
    return scores
