"""Find lists of likely markers in a cohort that varies in more than its composition.

Donors, batches and stimuli move genes up and down alike, whereas a cell type has genes that rise with it and none that
fall as steeply. So the genes' loadings on it are skewed, and the directions of most skew are the candidates.
"""

from __future__ import annotations

import numpy as np

from ...._stats.ica import skewness_ica
from ...._stats.moderation import moderate
from ...._utils.matrix import evenly_spaced
from ...._utils.types import Floats, Ints
from .constants import MARKERS
from .scores import Cohort, running_median
from .subspace import Genes


def find_markers(cohort: Cohort, genes: Genes, count: int, taken: Floats) -> list[Ints]:
    """The columns of ``count`` lists. ``taken`` are samples x types amounts that need no list."""
    rows = np.argsort(cohort.sizes / cohort.x.sum(axis=1))[evenly_spaced(len(cohort.x), MARKERS.most_samples)]
    columns = genes.columns[np.argsort(genes.means)]
    logs, levels = np.log(cohort.ratios(columns, rows) + MARKERS.pseudocount), cohort.means[columns]
    variances = logs.var(axis=0) + 1e-12
    trend = running_median(variances)
    units = (logs - logs.mean(axis=0)) / np.sqrt(
        moderate(variances, 1 - MARKERS.trend_weight, trend, MARKERS.trend_weight)
    )

    n_components = max(min(MARKERS.n_components, len(rows) - 1), count + taken.shape[1])
    loadings = _skewed_loadings(units / np.sqrt(trend), n_components)
    loadings = np.hstack([loadings, -loadings])  # two types that trade places are the ends of one component
    ranks = loadings * levels[:, None] ** MARKERS.level_rank
    size = min(MARKERS.n_markers, max(1, len(columns) // (4 * count)))
    lists = np.argpartition(-ranks, size - 1, axis=0)[:size].T
    scores = np.column_stack([units[:, lists].mean(axis=2), np.log(taken[rows] + MARKERS.pseudocount)])
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.nan_to_num(np.corrcoef(scores.T))[:, : len(lists)]
    overlap = correlations * np.abs(correlations)
    likeness = loadings.T @ loadings / len(loadings)

    merit = np.mean(loadings**3, axis=0)
    merit += MARKERS.coherence_merit * np.log(scores[:, : len(lists)].std(axis=0) + 1e-9)
    merit -= MARKERS.overlap_penalty * overlap[len(lists) :].sum(axis=0)
    chosen = []
    for _ in range(count):
        chosen.append(best := merit.argmax())
        # Directions that have run to the same peak are one candidate.
        merit -= MARKERS.overlap_penalty * overlap[best] + 10 * (likeness[best] > MARKERS.same_component)
        merit[best] = -np.inf
    return list(columns[lists[chosen]])


def _skewed_loadings(values: Floats, size: int) -> Floats:
    """Genes x directions, of variance 1 and positive skew, among the leading components of samples x genes."""
    values = values - values.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(values @ values.T / values.shape[1])
    white = values.T @ (axes[:, -size:] / np.sqrt(np.maximum(variances[-size:], 0) + 1e-9))
    return white @ skewness_ica(white, n_symmetric=MARKERS.symmetric_steps, n_free=MARKERS.free_steps)
