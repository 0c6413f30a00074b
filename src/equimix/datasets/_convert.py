"""From a publisher's table to a reference, as ``catalogue.toml`` prescribes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from .._utils.messages import require_choice
from .._utils.modality import assay_of
from .._utils.types import Modality
from ..io._r import is_r, read_r
from ..pp._table import from_table
from ..reference import Reference, read_fields
from ._downloads import Source, catalogue


@dataclass(frozen=True)
class Recipe:
    """One ready reference."""

    name: str
    tissue: str
    file: str
    #: Each type's name, with the publisher's columns whose mean is its profile.
    types: dict[str, str | list[str]]
    species: str = "human"
    modality: Modality = "expression"
    #: The keys that lead to the genes x types table in an R file.
    inside: list[str | int] = field(default_factory=list)
    #: What the values are: whole "profiles" of any totals, their "log2", a "signature per cell", or "beta".
    scale: str = "profiles"
    #: For a signature that its authors scaled to RNA per cell, factors for the types that they left too large.
    corrections: dict[str, float] = field(default_factory=dict)
    #: Whether R's ``make.names`` has turned the hyphens in gene symbols into dots.
    dotted_genes: bool = False

    @classmethod
    def named(cls, name: str) -> Recipe:
        recipes, key = catalogue()["references"], standard_name(name)
        require_choice(key, recipes, "ready reference")
        return cls(key, **recipes[key])

    @property
    def source(self) -> Source:
        return Source.named(self.file)

    @property
    def cell_size(self) -> pd.Series | None:
        """RNA per cell of each type, relative to a resting lymphocyte."""
        if not assay_of(self.modality).has_cell_size:
            return None
        sizes = {name: one["size"] for one in catalogue()["lineages"].values() for name in one["types"]}
        return pd.Series({name: sizes[name] for name in self.types}, dtype=float)

    def load(self) -> Reference:
        """Download, convert and cache as needed."""
        from anndata import read_h5ad

        recipe = self, None if self.cell_size is None else self.cell_size.tolist()
        return self.source.converted(
            f"{self.name}.h5ad",
            recipe,
            self._convert,
            Reference.write,
            lambda path: Reference(**read_fields(read_h5ad(path))),
        )

    def _convert(self, path: Path) -> Reference:
        table, sizes = _published(path, self.inside).astype(np.float64), self.cell_size
        if self.scale == "log2":  # with a pseudocount, at which the unexpressed genes lie
            table = 2**table - 2 ** table.min(axis=None)
        if self.scale in ("profiles", "log2"):
            table = 1e6 * table / table.sum()
        columns = {name: [own] if isinstance(own, str) else own for name, own in self.types.items()}
        profiles = pd.DataFrame({name: table[own].mean(axis=1) for name, own in columns.items()}).T
        is_signature = self.scale == "signature per cell"
        if is_signature and sizes is not None:
            # Per unit of RNA, so that dividing the fit by the sizes gives the authors' cells back.
            profiles = profiles.mul([self.corrections.get(name, 1) / sizes[name] for name in self.types], axis=0)
        genes = pd.Index(table.index.astype(str).tolist())
        genes = genes.str.replace(".", "-") if self.dotted_genes else genes
        built = from_table(profiles.set_axis(genes, axis=1), pd.DataFrame(index=genes), sizes, "linear")
        about = {"name": self.name, "citation": self.source.citation, "licence": self.source.licence}
        return replace(built, source=about, stated_signature=is_signature)


def _published(path: Path, inside: list[str | int]) -> pd.DataFrame:
    """Genes x types."""
    if not is_r(path):
        return pd.read_csv(path, sep="\t", index_col=0)
    found = read_r(path)
    for key in inside:
        found = found[key]
    if isinstance(found, pd.DataFrame):
        return found
    # InstaPrism's object: a profile for each state, and each type's states. A recipe may name either.
    states = vars(found)["phi.cs"]
    return states.assign(**{name: states[list(own)].mean(axis=1) for name, own in found.map.items()})


def standard_name(name: object) -> str:
    """A reference's name, whatever the letter case and spelling."""
    return str(name).strip().lower().replace("-", "_").replace("tumor", "tumour")


def ready_names() -> list[str]:
    """The names of the ready references."""
    return list(catalogue()["references"])


def is_ready(name: object) -> bool:
    """Whether this is the name of a ready reference."""
    return standard_name(name) in ready_names()
