"""Samples beside the known types' profiles."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._utils.matrix import Samples
from ..._utils.metrics import row_correlation
from ..._utils.modality import Assay
from ..._utils.types import Floats, Ints
from ..lineages import Lineages
from .constants import CONSTANTS

#: In units of the mean gene: the level at which a gene counts half in a correlation.
_EXPRESSED = 0.5


@dataclass(frozen=True, eq=False)
class Comparison:
    """What the model of unknown content is given."""

    #: With all their genes, also those that the reference lacks.
    samples: Samples
    #: The shared genes' columns, and types x those genes for equal amounts of each type's signal.
    genes: Ints
    unscaled_profiles: Floats
    assay: Assay
    is_signature: bool = False
    #: The columns of the genes of ``lineages.tsv``, and the types' lineages.
    lineage_columns: Ints | None = None
    lineages: Lineages | None = None

    @cached_property
    def totals(self) -> Floats:
        """What each row is divided by."""
        totals = self.assay.totals(self.unscaled_profiles) + 1e-300
        return np.full_like(totals, totals.mean()) if self.is_signature else totals

    @cached_property
    def profiles(self) -> Floats:
        """In units of the mean shared gene, or beta values. A signature's rows keep their ratios."""
        unit = len(self.genes) if self.assay.has_library_size else 1
        return (self.unscaled_profiles * (unit / self.totals[:, None])).astype(np.float32)

    @cached_property
    def generic(self) -> Floats:
        return generic_profile(self.profiles, self.assay)

    def read(self, rows: Ints) -> Floats:
        """A few samples on all their genes, or on the shared probes."""
        columns = None if self.assay.has_genes else self.genes
        return np.vstack([self.samples.read(slice(row, row + 1), columns).astype(np.float32) for row in rows])


def generic_profile(profiles: Floats, assay: Assay) -> Floats:
    """What to expect of an unknown cell: that it marks no known type, but has what most of them have."""
    return np.sort(profiles, axis=0)[(len(profiles) - 1) // (2 if assay.is_bounded else 3)]


def log(values: Floats) -> Floats:
    """The logarithm, after the pseudocount."""
    return np.log(values + np.float32(CONSTANTS.pseudocount))


def agreement(samples: Floats, mixture: Floats, assay: Assay) -> Floats:
    """Each sample's correlation with its mixture: of beta values, or of logarithms in units of the mean gene.

    Genes count as far as either side expresses them. The bulk's zeros do not, since they may be unmeasured.
    """
    if assay.is_bounded:
        return row_correlation(np.nan_to_num(samples), mixture, (samples == samples) + np.float32(1e-9))
    both = samples + mixture
    return row_correlation(log(samples), log(mixture), (samples > 0) * both / (both + _EXPRESSED) + np.float32(1e-9))
