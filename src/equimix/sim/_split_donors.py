"""The donor split of the reference-matching study."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from .. import pp
from .._adata.cells import group_cells, read_labels
from .._utils.matrix import indicator
from .._utils.messages import Function, InputError, Parameter, listing, require_count, warn
from .._utils.types import Ints, Seed
from ..pp._columns import chosen, find_column
from ..reference import UNKNOWN, Reference
from ._bulk import sample_names, shared_annotations, simulated_bulk

if TYPE_CHECKING:
    from anndata import AnnData

#: The samples of each reference, and the test samples, as rows of ``Cohort.samples``.
Plan: TypeAlias = tuple[dict[str, Ints], Ints]

SMALL, FULL, ALL = "combined small", "combined full", "all"
_PAPER_REFERENCE, _PAPER_TEST = 20, 40
# Each reference gets only its own donors' part of the cells that are kept.
_CELLS_KEPT = 60_000
_ATTEMPTS = 200


class Split(NamedTuple):
    """References by name, and pseudo-bulk samples of donors that are in none of them."""

    references: dict[str, Reference]
    test: AnnData


def split_donors(
    cells: AnnData | Reference,
    *,
    cell_type: str | None = None,
    donor: str | None = "auto",
    condition: str | None = None,
    n_reference: int | None = None,
    n_test: int | None = None,
    layer: str | None = None,
    rng: Seed = 0,
) -> Split:
    """Split the donors at random into references and test samples.

    A donor who was sampled in several conditions is on one side with all of them.

    Parameters
    ----------
    cells
        Single cells, or a reference made from them with donors, which saves reading them again for every split.
    cell_type, donor, condition, layer
        As in :func:`equimix.pp.reference`.
    n_reference
        Donors in each condition's reference. By default half of the smallest condition, and at most 20.
    n_test
        Test donors of each condition. By default all the others, and at most 40.
    rng
        Seed.

    Returns
    -------
    A named tuple:

    ``references``
        A :class:`~equimix.Reference` under each condition's name; ``"combined full"``, which unites them; and
        ``"combined small"``, which has as many donors as one of them, taken evenly from each. Without conditions there
        is one, ``"all"``.
    ``test``
        A pseudo-bulk sample for each test donor and condition, as :func:`pseudobulk` makes them.

    See Also
    --------
    equimix.tl.benchmark : Repeat the split, and score methods on it.
    equimix.sim.pseudobulk : Make the bulk samples alone.

    References
    ----------
    - The design of matched and mismatched references: Zhao, Vestal and Moore, "Evaluating reference-mixture matching in
      cell-type deconvolution with single-cell RNA-seq references".

    Examples
    --------
    >>> import equimix as em
    >>> references, test = em.sim.split_donors(em.datasets.cohort(), donor="donor", condition="condition")
    >>> {name: len(reference.donors) for name, reference in references.items()}, test.n_obs
    ({'healthy': 3, 'disease': 3, 'combined small': 3, 'combined full': 6}, 6)
    """
    cohort = Cohort.of(cells, cell_type=cell_type, donor=donor, condition=condition, layer=layer)
    members, test = cohort.plan(n_reference, n_test, np.random.default_rng(rng))
    references = {name: cohort.reference_of(samples) for name, samples in members.items()}
    for name, reference in references.items():
        if lost := [label for label in cohort.reference.cell_types if label not in reference.cell_types]:
            warn(f"The donors of the reference {name!r} have no cells of {listing(lost)}.")
    return Split(references, cohort.bulk[test].copy())


@dataclass(frozen=True, eq=False)
class Cohort:
    """Cells summed once, from which any number of splits is cut. A *sample* is one donor in one condition."""

    reference: Reference
    #: The single cells, if they are at hand, and their ``obs`` columns of donor and condition.
    cells: AnnData | None
    columns: dict[str, str]

    @classmethod
    def of(cls, source: AnnData | Reference, **options: str | None) -> Cohort:
        """From cells and the options of ``pp.reference``, or from a finished reference."""
        if isinstance(source, Reference):
            if given := chosen(options):
                raise InputError(
                    f"{listing(given)} cannot change a finished Reference. Pass them to ", Function("pp.reference"), "."
                )
            return cls(source, None, {})
        reference = pp.reference(source, max_cells=_CELLS_KEPT, **options)  # type: ignore[arg-type]
        columns = {"donor": find_column(source, "donor", options["donor"]), "condition": options["condition"]}
        return cls(reference, source, {role: column for role, column in columns.items() if column is not None})

    @cached_property
    def _grouping(self) -> tuple[Ints, pd.DataFrame]:
        labels = {role: self.reference.groups[role].array for role in ("donor", "condition")}
        for role, column in labels.items():
            if UNKNOWN in column.categories and len(column.categories) > 1:
                warn(f"The cells of unknown {role} could belong on either side of a split, and are left out.")
                labels[role] = column.remove_categories(UNKNOWN)
        return group_cells(labels)

    @property
    def samples(self) -> pd.DataFrame:
        """Each sample's donor and condition."""
        return self._grouping[1]

    @property
    def has_conditions(self) -> bool:
        return self.samples["condition"].nunique() > 1

    @cached_property
    def bulk(self) -> AnnData:
        """Every sample as pseudo-bulk."""
        reference, samples = self.reference, self.samples
        members = indicator(self._grouping[0], len(samples))
        types = indicator(reference.type_codes, len(reference.cell_types)).T
        numbers = ((members * reference.groups["n_cells"].to_numpy()) @ types).toarray()
        rna = ((members * reference.sums.sum(axis=1)) @ types).toarray()
        labels = samples if self.has_conditions else samples[["donor"]]
        obs = labels if self.cells is None else shared_annotations(self.cells, self._sample_of_cells())
        names = sample_names(samples[["donor"]] if samples["donor"].is_unique else samples)
        obs = obs.assign(n_cells=numbers.sum(axis=1).astype(np.int64)).set_axis(names)
        values = members @ reference.sums
        return simulated_bulk(
            values, obs, reference.var, cell_types=reference.cell_types, cells=numbers, rna=rna, colors=reference.colors
        )

    def _sample_of_cells(self) -> Ints:
        codes, found = group_cells({role: read_labels(self.cells, column) for role, column in self.columns.items()})
        known = pd.MultiIndex.from_frame(self.samples[list(self.columns)].astype(str))
        return np.append(known.get_indexer(pd.MultiIndex.from_frame(found.astype(str))), -1)[codes]

    def reference_of(self, samples: Ints) -> Reference:
        """The reference that these samples alone would give."""
        return self.reference._take(np.flatnonzero(np.isin(self._grouping[0], samples)))

    def folds(self, n_folds: int, rng: np.random.Generator) -> list[Plan]:
        """Cross-validation: every donor is tested once, against all donors outside their fold."""
        self._require_donors()
        donors = self.samples["donor"].cat.codes.to_numpy()
        fold_of = (rng.permutation(int(donors.max()) + 1) % n_folds)[donors]
        return [
            ({ALL: np.flatnonzero(fold_of != fold)}, np.flatnonzero(fold_of == fold)) for fold in np.unique(fold_of)
        ]

    def plan(self, n_reference: int | None, n_test: int | None, rng: np.random.Generator) -> Plan:
        """One random split of the paper's design."""
        self._require_donors()
        sizes = self.samples["condition"].value_counts(sort=False)
        fewest = int(sizes.min())
        if n_reference is None:
            n_reference = min(_PAPER_REFERENCE, max(fewest // 2, min(2, fewest - 1), 1))
        require_count(n_reference, "n_reference")
        least_tested = 1 if n_test is None else n_test
        require_count(least_tested, "n_test")
        donors, conditions = (self.samples[role].cat.codes.to_numpy() for role in ("donor", "condition"))
        # Where only some donors have several conditions, an unlucky draw uses up another condition's test donors.
        for _ in range(_ATTEMPTS if n_reference + least_tested <= fewest else 0):
            order = np.argsort(rng.permutation(int(donors.max()) + 1)[donors], kind="stable")
            queues = [order[conditions[order] == code] for code in range(len(sizes))]
            chosen = _take_from_each(queues, [n_reference] * len(queues), donors, reuse=True)
            spent = donors[np.concatenate(chosen)]
            tested = [queue[~np.isin(donors[queue], spent)][: n_test or _PAPER_TEST] for queue in queues]
            if min(map(len, tested)) >= least_tested:
                break
        else:
            have = ", ".join(f"{name!r} has {size}" for name, size in sizes.items())
            raise InputError(
                f"Each condition needs {n_reference} reference and {least_tested} other test donors, but "
                f"{have if len(sizes) > 1 else f'there are {fewest}'}. Lower ",
                Parameter("n_reference"),
                " or ",
                Parameter("n_test"),
                ", or leave out a condition that has too few.",
            )
        test = np.sort(np.concatenate(tested))
        if len(sizes) == 1:
            return {ALL: chosen[0]}, test
        quotas = np.maximum(1, (n_reference + rng.permutation(len(sizes))) // len(sizes))
        small = np.concatenate(_take_from_each(chosen, quotas.tolist(), donors, reuse=False))
        return {**dict(zip(sizes.index, chosen, strict=True)), SMALL: small, FULL: np.concatenate(chosen)}, test

    def _require_donors(self) -> None:
        if self.samples["donor"].nunique() < 2:
            raise InputError(
                "Holding donors out needs single cells from at least two, and ",
                Parameter("donor", ...),
                " to name their `obs` column. With one donor, ",
                Function("sim.mixtures"),
                " still gives test samples, though they flatter every method.",
            )


def _take_from_each(queues: list[Ints], quotas: list[int], donors: Ints, *, reuse: bool) -> list[Ints]:
    """The first samples of each queue, preferring or avoiding the donors that earlier queues gave."""
    taken: list[Ints] = []
    is_taken = np.zeros(int(donors.max()) + 1, dtype=bool)
    for queue, quota in zip(queues, quotas, strict=True):
        taken.append(queue[np.argsort(is_taken[donors[queue]] != reuse, kind="stable")][:quota])
        is_taken[donors[taken[-1]]] = True
    return taken
