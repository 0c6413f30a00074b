"""The marker model: cell types as sets of genes that rise and fall together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._utils.matrix import closure
from ...._utils.messages import Function, InputError, Parameter
from ...._utils.types import Floats
from ..base import FreeFit, FreeProblem, Lineage
from .base import PreparedMethod
from .constants import MARKERS
from .discovery import find_markers
from .levels import log_mean_proportions, rna_per_cell
from .presence import specific_genes
from .scores import Cohort, Score, marker_scores, ridge_profiles
from .subspace import Genes


@dataclass(frozen=True)
class Markers(PreparedMethod):
    """Follow each cell type by its marker genes. For cohorts that vary in more than their composition.

    With ``r[n, g]`` gene ``g`` of sample ``n`` over its mean, and ``a[n, k]`` a type's proportion over its mean, a
    pure marker of type ``k`` has ``r[n, g] = a[n, k] + noise``. The stages:

    1. **Size factors**, by the median of ratios.
    2. **Markers** are the user's, or a known profile's specific genes, or the genes that load most on the independent
       components of ``log(r)`` with most skewness.
    3. **Scores.** ``a[n, k]`` is the mean of the markers' ``r[n, g]``, weighted by their moderated residual variances.
    4. **Mean proportions.** Their logarithms ``t[k]`` are the posterior mean under a normal prior and these
       measurements, each with a constant ``c`` of its own and a normal error::

           log(mean_g(R2[g] * b[g, k]) / attenuation[k]) = slope * t[k] + c1 + error
           median_g(log(mean[g] / usual level[g]))        = t[k] + c2 + error
           median_g(log(mean[g]))                         = t[k] + c3 + error

       In the first, ``b[g] >= 0`` are the coefficients of any gene on the scores, and the attenuation is the mean
       square of the markers' slopes. The second is over a type's built-in markers and the third over its others. The
       prior is centred on the tissue's usual proportions for built-in types, and on equal ones otherwise. The
       proportions are ``a * exp(t)``, scaled to sum to 1.
    5. **Profiles.** Non-negative ridge regression of all genes on the proportions, towards equal expression.

    The constants are explained in ``equimix.methods.free.minvol.constants.MarkerConstants``.

    See Also
    --------
    equimix.tl.iecp : Runs this method.
    equimix.methods.Simplex : For samples that differ only in their composition.
    equimix.methods.Minvol : Chooses between the two.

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
        mixing = Mixing.of(problem, cohort, genes)
        profiles = ridge_profiles(cohort, mixing.proportions, mixing.scores)
        totals = profiles.sum(axis=0)
        proportions, draws = closure(mixing.proportions * totals), None
        if problem.n_draws:
            errors = problem.rng.multivariate_normal(np.zeros(len(totals)), mixing.covariance, (problem.n_draws, 1))
            draws = closure(proportions * np.exp(errors))
        details = {"n_components": problem.n_types, "n_batch_effects": 0, "model": "markers"}
        profiles *= problem.x.sum(axis=1).mean() / totals
        return FreeFit(proportions, profiles, draws, details, sizes=totals * mixing.sizes)


@dataclass(frozen=True, eq=False)
class Mixing:
    """Stages 2 to 4: the proportions of the samples after their size factors."""

    scores: list[Score]
    proportions: Floats
    #: Of the errors of a sample's log proportions.
    covariance: Floats
    #: RNA per cell, as far as it is known.
    sizes: Floats

    @classmethod
    def of(cls, problem: FreeProblem, cohort: Cohort, genes: Genes) -> Mixing:
        lineages = [*(problem.lineages or ()), *[None] * problem.n_types][: problem.n_types]
        _require_evidence(len(problem.x), lineages)
        scores = _scores(problem, cohort, genes)
        amounts = np.maximum(np.column_stack([one.amounts for one in scores]), MARKERS.least_score)
        amounts /= amounts.mean(axis=0)
        n_named = len(problem.markers or ()) + problem.n_known
        log_means, covariance = log_mean_proportions(cohort, genes.columns, scores, lineages, n_named)
        covariance += np.diag(MARKERS.score_error * np.log(amounts).std(axis=0)) ** 2
        return cls(scores, closure(amounts * np.exp(log_means - log_means.max())), covariance, rna_per_cell(lineages))


def _require_evidence(n_samples: int, lineages: list[Lineage | None]) -> None:
    needed = min(MARKERS.least_samples, len(lineages))
    if n_samples < needed and 2 * sum(map(bool, lineages)) <= len(lineages):
        raise InputError(
            f"These markers' usual levels are unknown, so they need at least {needed} samples, not {n_samples}. "
            "Add samples, give a built-in list such as ",
            Parameter("markers", "blood"),
            ", or use ",
            Function("tl.deconvolve"),
            " with a reference.",
        )


def _scores(problem: FreeProblem, cohort: Cohort, genes: Genes) -> list[Score]:
    """Those of the named types, then those of markers found for the others."""
    lists = problem.markers or (specific_genes(problem) if problem.n_known else [])
    scores = marker_scores(cohort, lists)
    if n_unnamed := problem.n_types - len(lists):
        taken = np.reshape([one.amounts for one in scores], (len(lists), len(problem.x))).T
        scores += [Score.of(cohort, found) for found in find_markers(cohort, genes, n_unnamed, taken)]
    return scores
