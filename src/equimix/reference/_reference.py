"""The reference as arrays, which know nothing of how cells and tables are read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.matrix import closure, indicator
from .._utils.messages import InputError, listing, require_choice, warn
from .._utils.types import Floats, Ints
from ._file import LABELS, write_fields

#: The donor or condition of cells for which none was given.
UNKNOWN = "unknown"
#: The column of ``var`` behind ``Reference.replicate_variance``.
REPLICATE_VARIANCE = "replicate_variance"
# A gene is common if the median type has this fraction of its top level. Signatures have under 5% such genes, whole
# profiles 40% or more.
_MARKER_FOLD, _FEW_COMMON = 0.2, 0.15


@dataclass(frozen=True, eq=False, repr=False)
class Reference:
    """What the methods need to know of the cell types. Users hold its subclass, :class:`equimix.Reference`.

    A *group* is the cells of one type from one donor in one condition. A table of profiles has one group a type.
    """

    #: Groups x genes: summed counts as float64, or a table's values.
    sums: Floats
    #: A row for each group: categorical ``cell_type``, ``donor`` and ``condition``, ``n_cells``, ``n_detected`` (genes
    #: detected, summed over cells) and, if the user gave sizes, ``cell_size``. Where sizes had to be guessed,
    #: ``size_variance``; in joined studies of expression, ``coverage``.
    groups: pd.DataFrame
    #: The genes and their annotations.
    var: pd.DataFrame
    #: A bounded sample of single cells, as float32 CSR counts; ``None`` for a table.
    cells: Any = None
    #: Each sampled cell's row of ``groups``.
    cell_groups: Ints | None = None
    #: The colour of each type, where the single cells had one.
    colors: dict[str, str] = field(default_factory=dict)
    #: For a ready reference, its ``name``, ``citation`` and ``licence``.
    source: dict[str, str] = field(default_factory=dict)
    #: Whether a table is a signature, where that is known and need not be judged from its values.
    stated_signature: bool | None = None

    @property
    def cell_types(self) -> list[str]:
        """The types, in the order of every result."""
        return self.groups["cell_type"].cat.categories.tolist()

    @property
    def donors(self) -> list[str]:
        """The donors; ``["unknown"]`` if none were given."""
        return self.groups["donor"].cat.categories.tolist()

    @property
    def conditions(self) -> list[str]:
        """The conditions; ``["unknown"]`` if none were given."""
        return self.groups["condition"].cat.categories.tolist()

    @cached_property
    def type_codes(self) -> Ints:
        """Each group's position in ``cell_types``."""
        return self.groups["cell_type"].cat.codes.to_numpy(np.intp)

    @cached_property
    def donor_codes(self) -> Ints:
        """Each group's position in ``donors``."""
        return self.groups["donor"].cat.codes.to_numpy(np.intp)

    @cached_property
    def condition_codes(self) -> Ints:
        """Each group's position in ``conditions``."""
        return self.groups["condition"].cat.codes.to_numpy(np.intp)

    @cached_property
    def type_sums(self) -> Floats:
        """Types x genes: counts pooled over donors, or a table's values."""
        return indicator(self.type_codes, len(self.cell_types)) @ self.sums

    @cached_property
    def _totals(self) -> Floats:
        return self.sums.sum(axis=1)

    @cached_property
    def n_cells(self) -> Ints:
        """The number of cells of each type; 1 for a table."""
        return np.bincount(self.type_codes, self.groups["n_cells"]).astype(np.int64)

    @property
    def profiles(self) -> pd.DataFrame:
        """Types x genes: mean counts per cell, or a table's values."""
        return pd.DataFrame(self.type_sums / self.n_cells[:, None], index=self.cell_types, columns=self.var.index)

    @property
    def cell_size_given(self) -> bool:
        """Whether ``cell_size`` came from the user."""
        return "cell_size" in self.groups

    @cached_property
    def cell_size(self) -> Floats | None:
        """RNA per cell of each type: the user's, else mean total counts. ``None`` for a table without sizes."""
        if self.cell_size_given:
            return np.bincount(self.type_codes, self.groups["cell_size"] * self.groups["n_cells"]) / self.n_cells
        return None if self.cells is None else self.type_sums.sum(axis=1) / self.n_cells

    @cached_property
    def size_variance(self) -> Floats:
        """For each type, the variance of its log ``cell_size`` that comes from guessing it across studies."""
        weighted = self.groups.get("size_variance", 0) * self.groups["n_cells"]
        return np.bincount(self.type_codes, weighted) / self.n_cells

    @cached_property
    def coverage(self) -> Floats:
        """For each type, how much signal one unit of its RNA gives in the reference's genes, up to a common factor.

        It is the same for whole profiles. Proportions of the signal, divided by it, are proportions of RNA.
        """
        if "coverage" in self.groups:
            return np.bincount(self.type_codes, self.groups["coverage"] * self.groups["n_cells"]) / self.n_cells
        return self.type_sums.sum(axis=1) if self.is_signature else np.ones(len(self.cell_types))

    @property
    def replicate_variance(self) -> Floats:
        """For each methylation probe, its variance between sorted samples of one type; 0 without replicates."""
        return np.asarray(self.var.get(REPLICATE_VARIANCE, np.zeros(len(self.var))), dtype=np.float64)

    @cached_property
    def is_signature(self) -> bool:
        """Whether this is a table of marker genes, whose rows are used as they are rather than scaled to equal totals.

        Few of its genes are expressed in most types. Sizes that follow the totals say that the rows are per cell.
        """
        if self.cells is not None:
            return False
        if self.stated_signature is not None:
            return self.stated_signature
        totals = self.type_sums.sum(axis=1)
        if self.cell_size is not None and np.ptp(np.log(self.cell_size / totals)) < 1e-3:
            return False
        ranked = np.sort(closure(self.type_sums[:, self.type_sums.any(axis=0)]), axis=0)
        return bool(np.mean(ranked[(len(ranked) - 1) // 2] > _MARKER_FOLD * ranked[-1]) < _FEW_COMMON)

    def __repr__(self) -> str:
        table = pd.DataFrame(index=self.cell_types)
        title = f"Reference of {len(table)} cell types x {len(self.var):,} genes, from "
        if self.cells is None:
            title += "a table of profiles"
        else:
            title += f"{self.n_cells.sum():,} cells ({self.cells.shape[0]:,} kept)"
            table["cells"] = self.n_cells
            table["donors"] = self._donors_per_type()
        if self.cell_size is not None:
            table["cell size"] = self.cell_size
        lines = [title]
        if self.source:
            lines.append("{name}: {citation}. Licence: {licence}".format_map(self.source))
        for what, names in (("donors", self.donors), ("conditions", self.conditions)):
            if names != [UNKNOWN]:
                lines.append(f"{what}: {listing(names)}")
        lines.append(table.to_string(float_format="{:,.5g}".format) if table.size else listing(table.index, most=60))
        return "\n".join(lines)

    def subset(
        self,
        *,
        donors: Iterable[object] | str | None = None,
        conditions: Iterable[object] | str | None = None,
        cell_types: Iterable[object] | str | None = None,
        hide: Iterable[object] | str = (),
    ) -> Self:
        """Keep only these donors, conditions and types. Nothing of the others' expression remains.

        Parameters
        ----------
        donors, conditions, cell_types
            One name or several. ``None`` keeps all.
        hide
            Types to leave out, to see how a method copes with content that its reference lacks.

        Returns
        -------
        A new reference. A type that has no cells left is named in a warning.
        """
        hidden = known_names(hide, self.cell_types, "cell type")
        types = self.cell_types if cell_types is None else known_names(cell_types, self.cell_types, "cell type")
        types = [name for name in types if name not in hidden]
        keep = self.groups["cell_type"].isin(types)
        if donors is not None:
            keep &= self.groups["donor"].isin(known_names(donors, self.donors, "donor"))
        if conditions is not None:
            keep &= self.groups["condition"].isin(known_names(conditions, self.conditions, "condition"))
        if not keep.any():
            raise InputError("No cell has that combination of donor, condition and type. See `reference.groups`.")
        part = self._take(np.flatnonzero(keep))
        if lost := [name for name in types if name not in part.cell_types]:
            warn(f"The subset has no cells of {listing(lost)}, so their proportion will be given to other types.")
        # Fewer types have more genes in common, which must not change what the rows mean.
        return replace(part, stated_signature=self.is_signature)

    def merge_types(self, mapping: Mapping[str, str | Iterable[str]]) -> Self:
        """Rename types, pooling the cells of those that get one name. A table's profiles are averaged.

        Parameters
        ----------
        mapping
            ``{"CD4": "T", "CD8": "T"}`` or ``{"T": ["CD4", "CD8"]}``. Types that are not mentioned stay.

        Returns
        -------
        A new reference.
        """
        new_names = renaming(mapping, self.cell_types)
        codes, names = pd.factorize(np.array([new_names[name] for name in self.cell_types], dtype=object))
        groups = self.groups.assign(cell_type=pd.Categorical.from_codes(codes[self.type_codes], pd.Index(names)))
        averaged = groups.columns.intersection(["cell_size", "size_variance", "coverage"])
        groups[averaged] = groups[averaged].mul(groups["n_cells"], axis=0)
        pools = groups.groupby(LABELS, observed=True)
        pool_of_group, groups = pools.ngroup().to_numpy(), pools.sum().reset_index()
        groups[averaged] = groups[averaged].div(groups["n_cells"], axis=0)
        sums = indicator(pool_of_group, len(groups)) @ self.sums
        if self.cells is None:
            sums /= groups["n_cells"].to_numpy()[:, None]
            groups = groups.assign(n_cells=1, n_detected=np.count_nonzero(sums, axis=1))
        return replace(
            self,
            sums=sums,
            groups=groups,
            cell_groups=None if self.cell_groups is None else pool_of_group[self.cell_groups],
            colors={new_names[name]: color for name, color in reversed(self.colors.items())},
            stated_signature=self.is_signature if len(names) < len(codes) else self.stated_signature,
        )

    def write(self, path: str | PathLike[str]) -> None:
        """Save as a plain h5ad file, which :func:`equimix.io.read_reference` opens.

        Parameters
        ----------
        path
            The file. One that exists is replaced only once the new one is complete.
        """
        write_fields(path, **self._fields())

    def _fields(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def _donors_per_type(self) -> Ints:
        return np.bincount(np.unique([self.type_codes, self.donor_codes], axis=1)[0])

    def _take(self, rows: Ints) -> Self:
        """These groups, which may repeat, with their sampled cells."""
        groups = self.groups.iloc[rows].reset_index(drop=True)
        groups = groups.assign(**{column: groups[column].cat.remove_unused_categories() for column in LABELS})
        colors = {name: color for name, color in self.colors.items() if name in groups["cell_type"].cat.categories}
        part = replace(self, sums=self.sums[rows], groups=groups, colors=colors)
        if self.cell_groups is None:
            return part
        members = indicator(self.cell_groups, len(self.groups))[rows]
        cell_groups = np.repeat(np.arange(len(rows)), np.diff(members.indptr))
        return replace(part, cells=self.cells[members.indices], cell_groups=cell_groups)

    def _sum_genes(self, codes: Ints, *, average: bool = False) -> Self:
        """Sum the genes that share a code (0, 1, ...), under the first one's name. Negative codes are left out."""
        merger = indicator(codes, int(codes.max()) + 1)
        return replace(
            self,
            sums=np.ascontiguousarray(self.sums @ merger.T / (merger.sum(axis=1) if average else 1)),
            var=self.var.iloc[merger.indices[merger.indptr[:-1]]],
            cells=None if self.cells is None else sparse.csr_array(self.cells @ merger.T.astype(np.float32)),
        )

    def _scaled(self, by_group: Floats | None = None, by_gene: Floats | None = None) -> Self:
        """With the counts, and the kept cells, multiplied by these factors."""
        by_group = np.ones(len(self.sums)) if by_group is None else by_group
        by_gene, cells = np.ones(len(self.var)) if by_gene is None else by_gene, self.cells
        if cells is not None:
            factors = np.repeat(by_group[self.cell_groups], np.diff(cells.indptr)) * by_gene[cells.indices]
            cells = sparse.csr_array(
                ((cells.data * factors).astype(np.float32), cells.indices, cells.indptr), cells.shape
            )
        return replace(self, sums=self.sums * by_group[:, None] * by_gene, cells=cells)

    def _resample(self, rng: np.random.Generator) -> Self:
        """A bootstrap draw with every type in it: of donors if there are several, else of cells. A table has none."""
        if self.cells is None:
            return self
        return self._resample_donors(rng) if len(self.donors) > 1 else self._resample_cells(rng)

    def _resample_donors(self, rng: np.random.Generator) -> Self:
        n_donors = len(self.donors)
        draws = [np.flatnonzero(self.donor_codes == donor) for donor in rng.integers(n_donors, size=n_donors)]
        for code in np.setdiff1d(self.type_codes, self.type_codes[np.concatenate(draws)]):
            draws.append(rng.choice(np.flatnonzero(self.type_codes == code), size=1))
        drawn = self._take(np.concatenate(draws))
        codes = np.repeat(np.arange(len(draws)), [len(rows) for rows in draws])
        donors = pd.Categorical.from_codes(codes, pd.Index([f"draw {number}" for number in range(len(draws))]))
        return replace(drawn, groups=drawn.groups.assign(donor=donors))

    def _resample_cells(self, rng: np.random.Generator) -> Self:
        assert self.cell_groups is not None
        members = indicator(self.cell_groups, len(self.groups))
        n_kept = np.diff(members.indptr)
        picks = members.indices[members.indptr[self.cell_groups] + rng.integers(n_kept[self.cell_groups])]
        # A sum of n cells varies sqrt(n / m) times as much as the sum of the m that were kept.
        spread = np.sqrt(self.groups["n_cells"].to_numpy() / n_kept)[self.cell_groups]
        change = members * ((np.bincount(picks, minlength=len(picks)) - 1) * spread)
        sums = np.maximum(self.sums + (change.tocsr() @ self.cells).toarray(), 0)
        return replace(self, sums=sums, cells=self.cells[picks])


def known_names(names: object, known: list[str], what: str) -> list[str]:
    """One name or several as strings, refusing any that is not known."""
    given = [str(name) for name in (names if isinstance(names, Iterable) and not isinstance(names, str) else [names])]
    for name in given:
        require_choice(name, known, what)
    return given


def renaming(mapping: Mapping[str, str | Iterable[str]], cell_types: list[str]) -> dict[str, str]:
    """Every type's new name, from a mapping of old name to new, or of new name to a list of old ones."""
    new_names: dict[str, str] = {}
    for key, value in mapping.items():
        olds, new = (key, value) if isinstance(value, str) else (value, str(key))
        for old in known_names(olds, cell_types, "cell type"):
            if new_names.setdefault(old, new) != new:
                raise InputError(f"The type {old!r} is put in both {new_names[old]!r} and {new!r}. Choose one.")
    return {name: new_names.get(name, name) for name in cell_types}
