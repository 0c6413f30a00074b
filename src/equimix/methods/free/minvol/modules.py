"""Find lists of likely markers in a cohort that varies in more than its composition.

Donors, batches and stimuli move genes up and down alike, whereas a cell type has genes that rise with it and none that
fall as steeply. So the genes' loadings on it are skewed, and the directions of most skew are the candidates.
"""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter

from ...._utils.matrix import evenly_spaced
from ...._utils.types import Floats, Ints
from .cloud import Genes
from .guided import Cohort

_MOST_SAMPLES, _N_DIRECTIONS, _N_MARKERS = 300, 20, 50
# What is added to a ratio before its logarithm.
_FLOOR = 0.07
# Powers: of the noise of equally bright genes in a gene's weight, and of brightness and variability in a marker's rank.
_QUIET, _BRIGHT, _VARIABLE = 0.25, 0.12, 0.2
# A candidate's merit is its skew, plus this times its markers' log level, less this times its squared correlation with
# each type so far.
_LEVEL, _OVERLAP = 0.2, 1.3
# Without it, directions of little skew wander, and rounding errors decide where they end.
_INERTIA = 0.1
_SCARCE, _LEAST_SKEW = 0.1, 0.25


def find_modules(cohort: Cohort, genes: Genes, count: int, taken: Floats) -> list[Ints]:
    """The columns of ``count`` lists. ``taken`` are samples x types amounts that need no list."""
    rows = np.argsort(cohort.sizes / cohort.x.sum(axis=1))[evenly_spaced(len(cohort.x), _MOST_SAMPLES)]
    columns = genes.columns[np.argsort(genes.means)]
    logs, levels = np.log(cohort.ratios(columns, rows) + _FLOOR), cohort.means[columns]
    spreads = logs.std(axis=0) + 1e-6
    usual = median_filter(spreads, max(len(spreads) // 15, 5), mode="reflect")
    units = (logs - logs.mean(axis=0)) / spreads

    loadings = _skewed_loadings(units / usual**_QUIET, max(min(_N_DIRECTIONS, len(rows) - 1), count + taken.shape[1]))
    ranks = loadings * (levels**_BRIGHT * (spreads / usual) ** _VARIABLE)[:, None]
    size = min(_N_MARKERS, max(1, len(columns) // (4 * count)))
    lists = np.argpartition(-ranks, size - 1, axis=0)[:size].T
    courses = np.column_stack([units[:, lists].mean(axis=2), np.log(taken[rows] + _FLOOR)])
    with np.errstate(invalid="ignore", divide="ignore"):
        overlap = np.maximum(np.nan_to_num(np.corrcoef(courses.T)), 0)[:, : len(lists)] ** 2
    likeness = loadings.T @ loadings / len(loadings)

    merit = np.mean(loadings**3, axis=0) + _LEVEL * np.log(levels[lists]).mean(axis=1)
    merit -= _OVERLAP * overlap[len(lists) :].sum(axis=0)
    chosen = []
    for _ in range(count):
        chosen.append(best := merit.argmax())
        # Directions that have run to the same peak are one candidate.
        merit -= _OVERLAP * overlap[best] + 10 * (likeness[best] > 0.6)
        merit[best] = -np.inf
    return list(columns[lists[chosen]])


def look_like_types(genes: Genes, shares: Floats) -> bool:
    """Whether components have skewed loadings, and share the samples rather than own some, as donors would."""
    amounts = shares / (shares.mean(axis=0) + 1e-12)
    if np.mean(amounts < _SCARCE) > _SCARCE:
        return False
    rows = np.argsort(shares[:, 0])[evenly_spaced(len(shares), _MOST_SAMPLES)]
    logs, courses = np.log(genes.ratios[rows] + _FLOOR), np.log(amounts[rows] + _FLOOR)
    loadings = np.linalg.pinv(courses - courses.mean(axis=0), rtol=0.01) @ logs / (logs.std(axis=0) + 1e-6)
    loadings -= loadings.mean(axis=1, keepdims=True)
    return bool(np.mean((loadings / (loadings.std(axis=1, keepdims=True) + 1e-12)) ** 3) > _LEAST_SKEW)


def _skewed_loadings(values: Floats, size: int) -> Floats:
    """Genes x directions, of variance 1 and positive skew, among the leading components of samples x genes."""
    values = values - values.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(values @ values.T / values.shape[1])
    white = values.T @ (axes[:, -size:] / np.sqrt(np.maximum(variances[-size:], 0) + 1e-9))
    turn = np.diag(np.sign(np.sum(white**3, axis=0)))
    for _ in range(40):
        left, _, right = np.linalg.svd(white.T @ (white @ turn) ** 2 / len(white) + _INERTIA * turn)
        turn = left @ right
    # Types exclude each other, so their loadings are not quite orthogonal. More free steps would merge them.
    for _ in range(2):
        turn = white.T @ (white @ turn) ** 2
        turn /= np.linalg.norm(turn, axis=0) + 1e-300
    return white @ turn
