"""The trials and the values with which ``left_out`` chooses the constants of the reference-free models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import anndata as ad
import cases as data
import numpy as np
import pandas as pd
from common import SHARED, read
from score import accuracy, marker_lists
from tumours import cohort as tumour_cohort

from equimix._utils.matrix import closure
from equimix.methods.free.minvol.constants import MARKERS, PREPARATION, SIMPLEX
from equimix.methods.free.minvol.markers import Markers, Mixing
from equimix.methods.free.minvol.scores import Cohort
from equimix.methods.free.minvol.subspace import informative_genes
from equimix.tl._known import Known
from equimix.tl._normalized import Normalized

CLASSES = MARKERS, SIMPLEX, PREPARATION
WITH_MARKERS = {
    "moderation": [0.01, 0.99],
    "ridge": [0.001],
    "coefficient_error": [0.25, 0.5, 99],
    "level_error": [0.7, 1.5, 99],
    "known_level_error": [0, 0.6, 99],
    "gene_error": [1, 3],
    "freedom": [1e9],
    "prior_spread": [0.7, 3],
    "usual_spread": [0.5, 1.5, 99],
}
BLIND = {
    "n_components": [10],
    "n_markers": [25, 100],
    "pseudocount": [0.01, 0.1],
    "trend_weight": [0.001, 0.5],
    "level_rank": [0, 0.25],
    "coherence_merit": [0, 2],
    "overlap_penalty": [0, 3],
    "same_component": [2],
    "free_steps": [0],
    "blind_inflation": [1, 2],
}
MIXTURES = {
    "low_fraction": [0],
    "n_reweightings": [0, 1],
    "prior_freedom": [0.01],
    "start_distance": [1e9],
    "roughly_normal": [0],
    "genes_per_corner": [50, 200],
    "discount": [0],
    "most_selection_bias": [1e-9],
    "least_deviation": [0],
    "baseline_variance": [0.5],
    "spike_of_genes": [0, 20],
    "spike_of_probes": [0, 8],
    "volume_penalty": [0, 0.3],
    "huber_threshold": [7],
    "smoothing": [(0.005, 0.005)],
}
_STUDIES = {"pancreas": "segerstolpe", "gse73721": "iecp", "lines": "gse220605"}


@dataclass(frozen=True)
class Trial:
    """Samples of one study with their truth, and a fit under the present constants."""

    name: str
    truth: pd.DataFrame
    fit: Callable[[], np.ndarray]
    is_blind: bool

    @property
    def study(self) -> str:
        first = self.name.removeprefix("sc_").removeprefix("pure_").replace(",", "_").split("_")[0]
        return _STUDIES.get(first, first)

    def scores(self) -> dict[str, float]:
        """The log of the RMSE over that of equal proportions, and r."""
        found = accuracy(
            self.truth, pd.DataFrame(self.fit(), self.truth.index, self.truth.columns), match=self.is_blind
        )
        equal = np.sqrt(np.mean((self.truth.to_numpy() - 1 / self.truth.shape[1]) ** 2))
        rmse = np.log(max(found["rmse"], 0.005) / equal)
        return {"loss": rmse - found["r"], "rmse": rmse, "r": found["r"]}


def further_cohorts() -> Iterator[data.Cohort]:
    """Sorted cells, mixtures in vitro and tumours, with markers from other studies."""
    for name in (
        "gedit_in_vitro",
        "pdac_in_vitro",
        "vanderbilt_xing",
        "petitprez_sorted",
        "leucegene_sorted",
        "rat_brain",
    ):
        bulk, cells = read(f"cases/based/{name}/bulk"), read(f"cases/based/{name}/reference").copy()
        cells.obs["cell_type"] = cells.obs.get("scored_as", cells.obs["cell_type"])
        truth = bulk.obsm["truth"].loc[:, lambda table: table.std() > 0]
        yield data.Cohort(
            "further",
            name,
            bulk,
            truth,
            marker_lists(cells[cells.obs["cell_type"].isin(truth.columns)], bulk.var_names),
        )
    for seed, (source, other) in enumerate(permutations(map(read, ["data/pure_atlas_lung", "data/pure_atlas_breast"]))):
        one = tumour_cohort("usual", source, other, SHARED, seed)
        truth = one.truth.rename(columns={"other": "malignant"})
        yield data.Cohort(
            "further", f"atlas_{seed}", ad.AnnData(one.bulk), truth, marker_lists(other, one.bulk.columns)
        )


def marker_trial(cohort: data.Cohort, *, is_blind: bool) -> Trial:
    """The marker model without its profiles, which do not change the proportions of cells."""
    bulk, n_types = cohort.bulk, cohort.truth.shape[1]
    mask, lists = np.ones(bulk.n_vars, dtype=bool), {name: cohort.markers[name] for name in cohort.truth}
    known = Known(n_types) if is_blind else Known.of_markers(bulk, lists, n_types, mask, "expression")
    samples = Normalized.read(bulk, mask, "expression", "total", layer=None, scale="linear")
    problem = known.problem(samples, Markers(), np.random.default_rng(0))
    prepared, genes = Cohort.of(problem.x), replace(informative_genes(problem), ratios=None)

    def fit() -> np.ndarray:
        mixing = Mixing.of(problem, prepared, genes)
        return closure(mixing.proportions / mixing.sizes)

    return Trial(cohort.name, cohort.truth, fit, is_blind)
