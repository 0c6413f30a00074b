"""What a user knows beforehand of a reference-free problem, checked and lined up with the samples."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import io, pp
from .._adata.genes import match_genes, naming_advice
from .._adata.markers import Markers, marker_lists
from .._adata.truth import read_truth
from .._utils.messages import Function, InputError, Parameter, listing, require_count, warn
from .._utils.modality import assay_of
from .._utils.parallel import serial_blas
from .._utils.storable import storable_names
from .._utils.types import Bools, Floats, Ints, Modality
from ..datasets._genes import translate
from ..methods.free.base import FreeMethod, FreeProblem
from ..methods.free.minvol.constants import MARKERS
from ..methods.free.minvol.count import assess_counts
from ..methods.free.minvol.presence import are_present
from ..methods.free.minvol.scores import held_markers
from ._marker_lists import built_in_lists, locate_markers, recognise
from ._normalized import Normalized

if TYPE_CHECKING:
    from anndata import AnnData

    from ..reference import Reference

_LEAST_GENES = 20
# Measured proportions are rounded, and leave out debris.
_SUM_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class Known:
    """The number of types, if it is stated, and the profiles, proportions or markers of those that have names."""

    n_types: int | None
    names: list[str] = field(default_factory=list)
    colors: dict[str, str] = field(default_factory=dict)
    #: Masked genes x named types.
    profiles: Floats | None = None
    proportions: Floats | None = None
    #: A row for each marker: ``cell_type``, ``gene`` and its ``column`` among the masked genes, or -1.
    markers: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        storable_names(self.names)
        if self.n_types is not None and self.n_types < len(self.names):
            raise InputError(
                Parameter("n_types"),
                f" is {self.n_types}, but it includes the {len(self.names)} known types. Raise it.",
            )

    @classmethod
    def of_profiles(
        cls,
        adata: AnnData,
        source: pd.DataFrame | Reference | str | None,
        n_types: int | str,
        method: FreeMethod,
        mask: Bools,
        modality: Modality,
    ) -> Known:
        if source is None:
            return cls(_stated(n_types))
        if not method.takes_known_profiles:
            raise InputError(
                f"The method {method.name!r} takes no ", Parameter("known_profiles"), "; the default and 'prede' do."
            )
        reference, profiles = _read_profiles(adata, source, mask, modality)
        return cls(_stated(n_types), reference.cell_types, reference.colors, profiles)

    @classmethod
    def of_proportions(cls, adata: AnnData, source: str | pd.DataFrame, n_types: int | str) -> Known:
        table = _read_proportions(adata, source, _stated(n_types))
        return cls(table.shape[1], list(table.columns), proportions=table.to_numpy())

    @classmethod
    def of_markers(
        cls, adata: AnnData, source: str | Markers, n_types: int | str, mask: Bools, modality: Modality
    ) -> Known:
        if not assay_of(modality).has_genes:
            raise InputError(
                "Markers are genes that a type expresses. For methylation give ", Parameter("known_profiles"), "."
            )
        lists = built_in_lists(source, adata.var) if isinstance(source, str) else marker_lists(source)
        table = pd.DataFrame([(name, gene) for name in lists for gene in lists[name]], columns=["cell_type", "gene"])
        columns = locate_markers(adata.var, table["gene"].tolist())
        table["column"] = np.where((columns >= 0) & mask[columns], mask.cumsum()[columns] - 1, -1)
        if (table["column"] < 0).all():
            advice = naming_advice(adata.var, table.set_index("gene"), ("the bulk", "the marker list"))
            raise InputError(f"None of the {len(table):,} markers is among the bulk's genes. {advice}")
        if len(lists) < 2 and _stated(n_types) is None:
            raise InputError(
                "Proportions need at least two types. Give more markers, or ",
                Parameter("n_types", ...),
                " for unnamed ones.",
            )
        return cls(_stated(n_types) or len(lists), list(lists), markers=table)

    @property
    def are_all_marked(self) -> bool:
        """Whether every type has markers, so that none has to be found from differences between samples."""
        return self.markers is not None and self.n_types == len(self.names)

    def problem(self, bulk: Normalized, method: FreeMethod, rng: np.random.Generator) -> FreeProblem:
        """Put known profiles on the samples' scale, and count the types if that is left open."""
        profiles, markers, lineages = self.profiles, None, None
        if profiles is not None and assay_of(bulk.modality).has_library_size:
            profiles = _on_scale_of(bulk.x, profiles, as_given=bulk.normalization is None and not method.scale_free)
        if self.markers is not None:
            found = self.markers[self.markers["column"] >= 0]
            found = found[bulk.x[:, found["column"]].any(axis=0)]
            markers = [found.loc[found["cell_type"] == name, "column"].unique() for name in self.names]
            lineages = recognise(found, self.names)
        problem = replace(
            bulk.problem(self.n_types or 2), known_profiles=profiles, markers=markers, lineages=lineages, rng=rng
        )
        if self.n_types is not None:
            return problem
        with serial_blas(bulk.x.size):
            problem = replace(problem, n_types=assess_counts(problem).chosen)
            return replace(problem, n_types=max(problem.n_types + int(np.sum(~are_present(problem))), len(self.names)))

    def marker_report(self, problem: FreeProblem, absent: Ints) -> dict[str, object]:
        """Which markers were measured and which held, with a warning of the types that none vouches for."""
        if self.markers is None:
            return {}
        held = dict(zip(self.names, held_markers(problem), strict=True))
        held |= {self.names[number]: [] for number in absent}
        table = self.markers.assign(
            measured=self.markers["column"] >= 0,
            held=[column in held[name] for name, _, column in self.markers.itertuples(index=False)],
        )
        unsupported = [name for number, name in enumerate(self.names) if number not in absent and len(held[name]) == 0]
        if len(problem.x) < MARKERS.least_samples:
            lists = zip(self.names, problem.lineages or (), strict=True)
            if rough := [name for number, (name, lineage) in enumerate(lists) if not lineage and number not in absent]:
                warn(
                    f"The usual levels of the markers of {listing(rough)} are unknown, so with so few samples "
                    "their proportions are poorly determined. Add samples."
                )
        elif unsupported:
            warn(
                f"The markers of {listing(unsupported)} do not vary together, so their proportions are unreliable. "
                "Give more specific markers, or leave out types that the samples lack."
            )
        return {"markers": table.drop(columns="column"), "n_built_in": sum(map(bool, problem.lineages or ()))}


def _stated(n_types: int | str) -> int | None:
    if isinstance(n_types, str) and n_types == "auto":
        return None
    require_count(n_types, "n_types", least=2)
    return int(n_types)


def component_names(number: int, taken: Collection[str] = ()) -> list[str]:
    """Names for types that have none."""
    return list(islice((name for place in count(1) if (name := f"component_{place}") not in taken), number))


def profiles_on_genes(adata: AnnData, source: pd.DataFrame | Reference | str) -> tuple[Reference, Floats]:
    """The reference, and its profiles as ``adata``'s genes x types: NaN where it lacks a gene or the name repeats."""
    from ..reference import Reference

    source = io.read_reference(source) if isinstance(source, str) else source
    if not isinstance(source, pd.DataFrame | Reference):
        raise InputError(
            "Profiles must be a cell types x genes DataFrame or a Reference (see ",
            Function("pp.reference"),
            f"), not {type(source).__name__}.",
        )
    var, types = (source.T.iloc[:, :0], source.index) if isinstance(source, pd.DataFrame) else (source.var, ())
    if len(types):  # names come before values: a transposed table would otherwise be reported as too many types
        match_genes(adata.var, var, samples=adata.obs_names, cell_types=types, translate=translate)
    reference = pp.reference(source) if isinstance(source, pd.DataFrame) else source
    match = match_genes(
        adata.var, reference.var, samples=adata.obs_names, cell_types=reference.cell_types, translate=translate
    )
    summed = reference if match.reference_codes is None else reference._sum_genes(match.reference_codes)
    profiles = match.to_bulk_columns(summed.profiles.to_numpy().T[match.reference_genes])
    if match.bulk_codes is not None:
        profiles[np.bincount(match.bulk_codes)[match.bulk_codes] > 1] = np.nan
    return reference, profiles


def _read_profiles(
    adata: AnnData, source: pd.DataFrame | Reference | str, mask: Bools, modality: Modality
) -> tuple[Reference, Floats]:
    """The known types, and their profiles over the masked genes."""
    reference, profiles = profiles_on_genes(adata, source)
    profiles = profiles[mask]
    if assay_of(modality).is_bounded and (reference.cells is not None or (profiles > 1).any()):
        raise InputError(
            "For methylation ",
            Parameter("known_profiles"),
            " must be a cell types x probes table of beta values (0 to 1).",
        )
    n_expressed = (profiles > 0).sum(axis=0)
    if (short := n_expressed < min(_LEAST_GENES, len(profiles) / 4)).any():
        raise InputError(
            f"The known profiles of {listing(np.array(reference.cell_types)[short])} have values in only "
            f"{n_expressed[short].max()} of the {len(profiles):,} genes. {naming_advice(adata.var, reference.var)}"
        )
    return reference, profiles


def _on_scale_of(x: Floats, known: Floats, *, as_given: bool) -> Floats:
    """Give each known expression profile the samples' mean total over the genes that it covers."""
    covered = ~np.isnan(known).any(axis=1)
    ratios = known[covered].sum(axis=0) / x.mean(axis=0)[covered].sum()
    if not as_given:
        return known / ratios
    if ratios.min() < 0.05 or ratios.max() > 20:
        raise InputError(
            "With ",
            Parameter("normalize", None),
            " the known profiles must be on the samples' scale, but their totals are "
            f"{ratios.min():.2g} to {ratios.max():.2g} times the samples'. Rescale them, or use ",
            Parameter("normalize", "total"),
            ".",
        )
    return known


def _read_proportions(adata: AnnData, source: str | pd.DataFrame, n_types: int | None) -> pd.DataFrame:
    """A row for every sample that sums to 1, in columns that determine the profiles."""
    table = read_truth(adata, source)
    if n_types not in (None, table.shape[1]):
        raise InputError(
            Parameter("n_types"),
            f" is {n_types}, but ",
            Parameter("known_proportions"),
            f" has {table.shape[1]} types. Leave it out.",
        )
    if (missing := table.isna().any(axis=1)).any():
        raise InputError(
            Parameter("known_proportions"), f" lacks values for {listing(table.index[missing])}. Remove those samples."
        )
    totals = table.sum(axis=1)
    if (off := (totals - 1).abs() > _SUM_TOLERANCE).any():
        raise InputError(
            f"The known proportions of {listing(table.index[off])} do not sum to 1 (the first to "
            f"{totals[off].iloc[0]:.2f}). Add a column for all other cells, or remove types that overlap."
        )
    if np.linalg.matrix_rank(table.to_numpy(), rtol=1e-6) < table.shape[1]:
        raise InputError(
            f"The {len(table)} samples' proportions do not determine {table.shape[1]} profiles: some types are absent, "
            "or always in the same ratio. Merge those types, or add samples."
        )
    return table.div(totals, axis=0)
