"""What is known about the broad lineages: their marker genes, how highly those are expressed, and their RNA per cell.

``lineages.tsv`` is model-labelled. A gene's ``level`` is its expression in pure cells of its lineage over that of the
median housekeeping gene: the median of public profiles from droplets, bulk sequencing and arrays. That of the
melanocytes' genes is assumed.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
import pandas as pd

from .._utils.matrix import row_medians
from .._utils.types import Bools, Floats, Ints

HOUSEKEEPING = "housekeeping"
#: RNA per cell, relative to a lymphocyte's. The other lineages vary too much to have one value.
RNA_PER_CELL = {"T": 1.0, "NK": 1.0, "B": 1.0, "plasma": 3.0, "mononuclear phagocyte": 2.5, "neutrophil": 0.3}
#: A scale, or a type's lineage, needs this many measured genes.
LEAST_GENES = 3
#: A profile is of a lineage if it has the lineage's genes at this fraction of their usual level.
_OF_LINEAGE = 0.2
#: A reference that has this fraction of the housekeeping genes lacks a gene of the bulk only if no type expresses it.
_GENOME_WIDE = 0.7
_MALIGNANT = re.compile(r"malignan|tumou?r|cancer|carcinoma|neoplas", re.IGNORECASE)
_BESIDE_THEM = re.compile(
    r"non.?(mal|tum|can|neo)|associ|infiltr|fibro|macro|endoth|immun|stroma|lymph|\bT\b", re.IGNORECASE
)


def are_malignant(cell_types: list[str]) -> Bools:
    """By name, since no list of genes tells malignant cells from their normal kin."""
    return np.array([bool(_MALIGNANT.search(name)) and not _BESIDE_THEM.search(name) for name in cell_types])


@cache
def lineage_table() -> pd.DataFrame:
    """A row for each gene: ``lineage``, ``gene``, ``level``, and the Ensembl ids ``human`` and ``mouse``."""
    with files(__package__).joinpath("lineages.tsv").open(encoding="utf-8") as file:
        return pd.read_csv(file, sep="\t", keep_default_na=False)


@cache
def lineage_rows() -> dict[str, Ints]:
    """The table's rows for each lineage, and for the housekeeping genes."""
    return {str(name): rows for name, rows in lineage_table().groupby("lineage", sort=False).indices.items()}


def lineage_names() -> list[str]:
    """In the order of the table."""
    return [name for name in lineage_rows() if name != HOUSEKEEPING]


@dataclass(frozen=True, eq=False)
class LineageGenes:
    """Where each gene of the table is among the bulk's columns and among the reference's, or -1."""

    bulk: Ints
    reference: Ints


def on_lineage_genes(values: Floats, columns: Ints) -> Floats:
    """Samples or profiles x the table's genes, NaN for those that are not measured."""
    return np.where(columns >= 0, values[:, columns], np.nan)


def relative_levels(values: Floats) -> Floats | None:
    """Samples or profiles x the table's genes, each as a fraction of its usual level; ``None`` without a scale."""
    housekeeping = values[:, lineage_rows()[HOUSEKEEPING]]
    if np.count_nonzero(housekeeping[0] >= 0) < LEAST_GENES or not ((unit := row_medians(housekeeping)) > 0).all():
        return None
    return np.asarray(values / unit / lineage_table()["level"].to_numpy())


def by_lineage(levels: Floats, average: Callable[[Floats], Floats] = row_medians, least: int = 1) -> Floats:
    """Samples or profiles x ``lineage_names()``: the average of each one's genes, NaN if too few are measured."""
    rows = [own[levels[0, own] >= 0] for own in map(lineage_rows().__getitem__, lineage_names())]
    missing = np.full((len(levels), 1), np.nan)
    return np.hstack([average(levels[:, own]) if len(own) >= least else missing for own in rows])


def _mean_without_highest(values: Floats) -> Floats:
    return np.asarray((values.sum(axis=1) - values.max(axis=1))[:, None] / (values.shape[1] - 1))


@dataclass(frozen=True, eq=False)
class Lineages:
    """Which lineage each of a reference's types is of, by its genes and not by its name."""

    #: Types x the table's genes, as fractions of their usual levels.
    levels: Floats

    @classmethod
    def of(cls, profiles: Floats, genes: LineageGenes, *, is_signature: bool) -> Lineages | None:
        """A signature has no housekeeping genes, but each of its genes has its usual level in the type it marks."""
        values = on_lineage_genes(profiles, genes.reference)
        if is_signature:
            return cls(values / (values.max(axis=0) + 1e-300))
        if (levels := relative_levels(values)) is None:
            return None
        is_genome_wide = np.mean(genes.reference[lineage_rows()[HOUSEKEEPING]] >= 0) > _GENOME_WIDE
        return cls(np.where(is_genome_wide & (genes.reference < 0) & (genes.bulk >= 0), 0, levels))

    @cached_property
    def content(self) -> Floats:
        """Types x lineages: about 1 if the type is of the lineage, about 0 if not, and NaN if the genes do not tell."""
        return by_lineage(self.levels)

    @property
    def expressed(self) -> Bools:
        """For each gene, whether some type has it as a cell of its lineage would."""
        return np.asarray(self.levels.max(axis=0) >= _OF_LINEAGE)

    @property
    def lacking(self) -> Bools:
        """For each lineage, whether no type is of it."""
        return np.asarray(self.content.max(axis=0) < _OF_LINEAGE)

    @cached_property
    def usual_sizes(self) -> Floats:
        """Each type's RNA per cell; NaN if it is of no lineage that has a usual size."""
        # A mean, since a subtype has only some of its lineage's genes. Any cell may have one of them.
        levels, sizes = (
            np.minimum(self.levels, 1),
            np.array([RNA_PER_CELL.get(name, np.nan) for name in lineage_names()]),
        )
        means = np.nan_to_num(by_lineage(levels, lambda own: own.mean(axis=1, keepdims=True), LEAST_GENES))
        trimmed = by_lineage(levels, _mean_without_highest, LEAST_GENES)
        best = means.argmax(axis=1)
        return np.where(trimmed[np.arange(len(best)), best] >= _OF_LINEAGE, sizes[best], np.nan)
