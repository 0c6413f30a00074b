"""Gene-wise factors for each library type, site or platform; and the signs of batches that nobody named."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..._stats.robust import MAD_TO_SD
from ..._utils.matrix import Samples, evenly_spaced, row_medians
from ..._utils.modality import EXPRESSION, Assay, assay_of
from ..._utils.types import Bools, Floats, Ints, Modality
from .base import BasedFit, BasedProblem
from .batch_model import estimate_effects


@dataclass(frozen=True, eq=False)
class BatchEffects:
    """Batches x the shared genes, on the link's scale; and the cohort's mean of those genes."""

    effects: Floats
    means: Floats

    @classmethod
    def learn(cls, problem: BasedProblem, codes: Ints, first: BasedFit) -> BatchEffects:
        """``codes`` are each sample's batch, and ``first`` a fit of ``gls`` that ignores them."""
        return cls(*estimate_effects(problem, codes, first))

    def removed(self, problem: BasedProblem, codes: Ints) -> BasedProblem:
        """The problem on samples without these effects."""
        corrected = _Corrected(problem.bulk, problem.bulk_genes, codes, self, problem.modality)
        return replace(problem, bulk=Samples(corrected, are_betas=problem.bulk.are_betas), uncorrected=problem.bulk)


@dataclass(frozen=True, eq=False)
class _Corrected:
    """A matrix whose rows are corrected as they are read."""

    samples: Samples
    genes: Ints
    codes: Ints
    batches: BatchEffects
    modality: Modality

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples.shape

    def __getitem__(self, rows: slice) -> Floats:
        values, effects = self.samples.read(rows), self.batches.effects[self.codes[rows]]
        values[:, self.genes] = assay_of(self.modality).without_effect(
            values[:, self.genes], effects, self.batches.means
        )
        return values


@dataclass(frozen=True)
class _ClearSplit:
    """When two groups of samples look technical."""

    least_size: int = 3
    #: They lie so many standard deviations apart on the first principal component of the residuals.
    gap: float = 10
    #: The split has so many times the variance of the first component within groups. Donors give several alike.
    eigenvalue_ratio: float = 2.5
    #: The typical gene differs by this fraction of what it does between platforms.
    effect: float = 1 / 3
    #: No proportion differs by more than so many standard deviations, each taken to be at least ``least_sd``.
    composition_gap: float = 4
    least_sd: float = 0.03


_SPLIT = _ClearSplit()
_MOST_SAMPLES = 500


def technical_groups(residuals: Floats, proportions: Floats, assay: Assay = EXPRESSION) -> Bools | None:
    """One side of a clear split of the samples that their composition does not explain, if there is one.

    ``residuals`` are samples x log ratios to the mixtures, in genes that all types express.
    """
    n_samples, least = len(residuals), _SPLIT.least_size
    if n_samples < 2 * least:
        return None
    centred = np.nan_to_num(residuals - row_medians(residuals.T).T)
    centred -= centred.mean(axis=0)
    scores = centred @ _first_component(centred)
    ranked, sizes = np.sort(scores), np.arange(1, n_samples)
    between = ranked.cumsum()[:-1] ** 2 / (sizes * (n_samples - sizes))
    side = scores > ranked[least - 1 + between[least - 1 : n_samples - least].argmax()]
    if side.all() or not side.any():
        return None

    def contrast(values: Floats) -> tuple[Floats, Floats]:
        """The difference of the groups' means, and the values less their group's."""
        means = np.stack([values[~side].mean(axis=0), values[side].mean(axis=0)])
        return means[1] - means[0], values - means[side.astype(np.intp)]

    (effects, within), (gap, along), (shifts, spread) = map(contrast, (centred, scores, proportions))
    is_clear = (
        gap > _SPLIT.gap * along.std(ddof=2)
        and MAD_TO_SD * np.median(np.abs(effects)) > _SPLIT.effect * assay.platform_sd
        and (np.abs(shifts) <= _SPLIT.composition_gap * np.hypot(spread.std(axis=0, ddof=2), _SPLIT.least_sd)).all()
        and side.var() * (effects @ effects) > _SPLIT.eigenvalue_ratio * np.sum(_first_component(within) ** 2)
    )
    return side if is_clear else None


def _first_component(centred: Floats) -> Floats:
    """The first principal axis, whose length is the standard deviation along it."""
    some = centred[evenly_spaced(len(centred), _MOST_SAMPLES)]
    return np.asarray(np.linalg.eigh(some @ some.T)[1][:, -1] @ some / np.sqrt(len(some)))
