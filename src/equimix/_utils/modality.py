"""All that differs between expression and methylation, in one object each.

Code asks its :class:`Assay` for a transformation or for a property of the data, and never for the modality's name.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import numpy as np

from .matrix import closure
from .messages import require_choice
from .types import Bools, Floats, Modality, Unit


class Assay(ABC):
    """How one kind of measurement is normalised, transformed and disturbed."""

    name: ClassVar[Modality]
    #: What the columns are called.
    columns: ClassVar[str]
    #: The unit of a cell type's own values.
    profile_unit: ClassVar[str]
    #: Whether a sample has an arbitrary total, so that only the ratios of its values mean anything.
    has_library_size: ClassVar[bool]
    #: Whether types differ in their signal per cell. If not, proportions of the signal are proportions of cells.
    has_cell_size: ClassVar[bool]
    #: Whether values are fractions: at most 1, as telling when low as when high, and averaged rather than summed.
    is_bounded: ClassVar[bool]
    allows_missing: ClassVar[bool]
    #: Whether columns are genes, so that marker lists and other knowledge of genes apply.
    has_genes: ClassVar[bool]
    maximum: ClassVar[float]
    #: How much two platforms usually differ, as a standard deviation on the link's scale.
    platform_sd: ClassVar[float]
    #: No platform makes a sample correlate less than this with a mixture of its own cell types.
    least_agreement: ClassVar[float]
    #: The constraints of a least-squares fit of profiles, and of one of proportions.
    profile_constraint: ClassVar[Literal["nonnegative", "box"]]
    proportion_constraint: ClassVar[Literal["nonnegative", "simplex"]]
    #: The chromosomes whose values depend on the donor's sex.
    sex_chromosomes: ClassVar[tuple[str, ...]]

    def unit(self, wanted: Unit) -> Unit:
        """The unit that a result has when the user asks for this one."""
        return wanted if self.has_cell_size else "cells"

    def features(self, values: Floats) -> Floats:
        """The channels of samples or profiles x genes, scaled to a mean of 1."""
        return self.channels(self.normalize(values)) * (values.shape[1] if self.has_library_size else 2)

    @abstractmethod
    def totals(self, values: Floats, axis: int = -1) -> Floats:
        """The library sizes of samples or profiles whose genes lie along ``axis``."""

    @abstractmethod
    def normalize(self, values: Floats, axis: int = -1) -> Floats:
        """Values over their library sizes."""

    @abstractmethod
    def channels(self, values: Floats, axis: int = -1) -> Floats:
        """The non-negative signals behind the values, each of which a type can be marked by."""

    @abstractmethod
    def link(self, values: Floats, pseudocount: Floats | float) -> Floats:
        """Values on the scale on which batch and platform effects add."""

    @abstractmethod
    def without_effect(self, values: Floats, effect: Floats, means: Floats) -> Floats:
        """Values less an effect on the link's scale. ``means`` are the columns' over the cohort."""

    @abstractmethod
    def with_noise(self, values: Floats, noise: Floats) -> Floats:
        """Values plus noise on the link's scale."""

    @abstractmethod
    def stabilize(self, values: Floats) -> Floats:
        """Values on a scale on which their variance depends little on their mean."""

    @abstractmethod
    def distinguishes(self, profiles: Floats, others: Floats) -> Bools:
        """Where normalised profiles differ enough from those of the other types to tell them apart."""


class Expression(Assay):
    """Counts, TPM or array intensities: relative, non-negative, and with multiplicative errors."""

    name, columns, profile_unit = "expression", "genes", "counts per million of the type's RNA"
    has_library_size = has_cell_size = has_genes = True
    is_bounded = allows_missing = False
    maximum, profile_constraint, proportion_constraint = np.inf, "nonnegative", "nonnegative"
    platform_sd, least_agreement, sex_chromosomes = 0.7, 0.3, ("y",)

    def totals(self, values: Floats, axis: int = -1) -> Floats:
        return np.asarray(values.sum(axis=axis))

    def normalize(self, values: Floats, axis: int = -1) -> Floats:
        return closure(values, axis)

    def channels(self, values: Floats, axis: int = -1) -> Floats:
        return values

    def link(self, values: Floats, pseudocount: Floats | float) -> Floats:
        return np.log(values + pseudocount)

    def without_effect(self, values: Floats, effect: Floats, means: Floats) -> Floats:
        return values * np.exp(-effect)

    def with_noise(self, values: Floats, noise: Floats) -> Floats:
        return values * np.exp(noise)

    def stabilize(self, values: Floats) -> Floats:
        return np.sqrt(values)

    def distinguishes(self, profiles: Floats, others: Floats) -> Bools:
        return (profiles > 1.5 * others) & (profiles > 0.1 * profiles.mean())


class Methylation(Assay):
    """Beta values: fractions on one scale on every platform, with additive errors and missing values."""

    name, columns, profile_unit = "methylation", "probes", "beta value"
    has_library_size = has_cell_size = has_genes = False
    is_bounded = allows_missing = True
    maximum, profile_constraint, proportion_constraint = 1.0, "box", "simplex"
    platform_sd, least_agreement, sex_chromosomes = 0.05, 0.7, ("x", "y")

    def totals(self, values: Floats, axis: int = -1) -> Floats:
        return np.ones(np.delete(values.shape, axis))

    def normalize(self, values: Floats, axis: int = -1) -> Floats:
        return values

    def channels(self, values: Floats, axis: int = -1) -> Floats:
        return np.concatenate([values, 1 - values], axis=axis)

    def link(self, values: Floats, pseudocount: Floats | float) -> Floats:
        return values

    def without_effect(self, values: Floats, effect: Floats, means: Floats) -> Floats:
        # On the odds, since a batch cannot move a beta value of 0 or 1.
        changed = values * np.exp(-effect / (means * (1 - means) + 0.01))
        return changed / (changed + 1 - values)

    def with_noise(self, values: Floats, noise: Floats) -> Floats:
        return np.clip(values + noise, 0, 1)

    def stabilize(self, values: Floats) -> Floats:
        return values

    def distinguishes(self, profiles: Floats, others: Floats) -> Bools:
        return np.abs(profiles - others) > 0.1


EXPRESSION, METHYLATION = Expression(), Methylation()
_BY_NAME: dict[str, Assay] = {assay.name: assay for assay in (EXPRESSION, METHYLATION)}


def assay_of(modality: str) -> Assay:
    """The object behind a name that a user gave or a result stored."""
    require_choice(modality, _BY_NAME, "modality")
    return _BY_NAME[modality]
