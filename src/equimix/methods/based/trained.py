"""``gls`` with what one cohort taught it, for later samples."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..._utils.archive import write_archive
from ..._utils.messages import InputError, Parameter, listing, warn
from ..._utils.parallel import thread_map
from ..._utils.remembered import remembered
from ..._utils.types import Floats, Ints, Modality, Unit
from .base import BasedFit, BasedMethod, BasedProblem
from .batches import BatchEffects
from .calibration import Calibration
from .common import gene_labels
from .gls.betas import MethylationModel
from .gls.expression import ExpressionModel

FORMAT = 1
_MOST_MISSING = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class TrainedGLS(BasedMethod):
    """The default method with a training cohort's platform effect, from :func:`equimix.tl.train`.

    As the ``method`` of :func:`equimix.tl.deconvolve`, with the reference that it learned from, it gives each sample an
    estimate that does not depend on the samples beside it. A sample that is unlike the cohort is flagged.

    See Also
    --------
    equimix.tl.train : Train one.
    equimix.methods.GLS : The same method, fitted to each cohort anew.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk, reference = em.sim.mixtures(cells, 21), em.pp.reference(cells, donor="donor")
    >>> model = em.tl.train(bulk[:20], reference, method="gls")
    >>> em.tl.deconvolve(bulk[20:], reference, method=model, copy=True).obsm["deconv"].shape
    (1, 5)
    """

    modality: Modality
    cell_types: list[str]
    #: Simpson's index of each type's profile, by which the reference is recognised in any order of its genes.
    simpson: Floats
    #: The cohort's shared genes as the reference names them, then others that the model needs, as the bulk did.
    genes: list[str]
    n_shared: int
    #: The positions in ``genes`` of those that the model of unknown content reads, and their mean in the cohort.
    level_genes: Ints
    level_means: Floats
    model: ExpressionModel | MethylationModel
    batch_names: list[str]
    batches: BatchEffects | None = None
    calibration: Calibration | None = None
    #: The unit in which it was calibrated.
    unit: Unit = "cells"

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    @classmethod
    def of(cls, model: ExpressionModel | MethylationModel, problem: BasedProblem) -> TrainedGLS:
        """With the names of the genes, which later samples may have in another order."""
        assert problem.bulk_names is not None
        columns, reference = model.unknown.levels.columns, problem.reference
        others = np.setdiff1d(columns, problem.bulk_genes)
        genes = [*gene_labels(problem), *problem.bulk_names[others]]
        positions = pd.Index(np.append(problem.bulk_genes, others)).get_indexer(columns)
        scale, blocks = problem.signal.survey.scale[:, None], problem.bulk.blocks()
        means = np.sum([np.nansum(problem.bulk.read(rows, columns) / scale[rows], axis=0) for rows in blocks], axis=0)
        means /= len(scale)
        simpson, n_shared = _simpson(reference.type_sums), len(problem.bulk_genes)
        return cls(problem.modality, reference.cell_types, simpson, genes, n_shared, positions, means, model, [])

    @cached_property
    def _shared_genes(self) -> pd.Index:
        return pd.Index(self.genes[: self.n_shared], dtype=object)

    @remembered
    def _positions_in(self, labels: pd.Index) -> Ints:
        return labels.get_indexer(self._shared_genes)

    @property
    def name(self) -> str:
        return "gls"

    def options(self) -> dict[str, Any]:
        return {"trained_beforehand": True}

    def __repr__(self) -> str:
        extras = [f", batches {listing(self.batch_names)}"] * bool(self.batch_names)
        extras += [", calibrated"] * (self.calibration is not None)
        return f"gls trained for {len(self.cell_types)} cell types on {self.n_shared:,} genes{''.join(extras)}"

    def without_batches(self, problem: BasedProblem, labels: pd.Series | None) -> BasedProblem:
        """The problem without the effects of its samples' batches, which the cohort must have had."""
        if self.batches is None or labels is None:
            if self.batches is None and labels is None:
                return problem
            had = f"the batches {listing(self.batch_names)}" if self.batch_names else "no batches"
            raise InputError(f"The model was trained with {had}. Give ", Parameter("batch", ...), " just if it was.")
        if ((codes := pd.Index(self.batch_names).get_indexer(pd.Index(labels))) < 0).any():
            raise InputError(
                f"The model knows the batches {listing(self.batch_names)}, not {listing(labels[codes < 0].unique())}. "
                "Train it again, with samples of those."
            )
        shared = self._shared_genes.get_indexer(gene_labels(problem))
        effects = np.where(shared >= 0, self.batches.effects[:, shared], 0)
        return BatchEffects(effects, self.batches.means[shared]).removed(problem, codes)

    def fit(self, problem: BasedProblem) -> BasedFit:
        self._check(problem)
        assert problem.bulk_names is not None
        shared = self._positions_in(gene_labels(problem))
        columns = np.where(shared >= 0, problem.bulk_genes[shared], -1)
        if others := self.genes[self.n_shared :]:
            first = pd.Series(np.arange(len(problem.bulk_names)), problem.bulk_names)
            columns = np.append(columns, first[~first.index.duplicated()].reindex(others, fill_value=-1))
        if isinstance(self.model, MethylationModel):
            unmeasured = np.full(len(self.level_genes), np.nan)
            return self.model.apply(problem, _read(problem, columns[self.level_genes], unmeasured, 1))
        needed = np.append(self.model.genes, self.level_genes)
        self._tell_missing(needed, columns)
        usual = np.append(self.model.usual, self.level_means)
        values = _read(problem, columns[needed], usual, problem.signal.survey.scale[:, None])
        return self.model.apply(problem, *np.split(values, [len(self.model.genes)], axis=1))

    def _check(self, problem: BasedProblem) -> None:
        reference = problem.reference
        if problem.modality != self.modality:
            raise InputError(f"The model was trained on {self.modality} data, and these are {problem.modality}.")
        if reference.cell_types != self.cell_types or not np.allclose(
            _simpson(reference.type_sums), self.simpson, rtol=0.01, atol=0
        ):
            raise InputError(
                f"The model was trained with another reference, of the types {listing(self.cell_types)}. Use that one."
            )
        if self.calibration is not None and problem.assay.unit(problem.unit) != self.unit:
            raise InputError("The model was calibrated with ", Parameter("unit", self.unit), ". Use that.")

    def _tell_missing(self, needed: Ints, columns: Ints) -> None:
        if len(missing := np.unique(needed[columns[needed] < 0])):
            needed, names = np.unique(needed), listing(self.genes[position] for position in missing)
            lack = f"The samples lack {len(missing):,} of the model's {len(needed):,} genes ({names})."
            if len(missing) > _MOST_MISSING * len(needed):
                raise InputError(f"{lack} Train a model for these samples.")
            warn(f"{lack} Those are taken to be as in the samples that it was trained on.")

    def write(self, path: str | PathLike[str]) -> None:
        """Save as NumPy's ``.npz``: arrays of numbers, and one JSON text. It holds no sample's own values.

        Examples
        --------
        >>> model.write("model.npz")  # doctest: +SKIP
        """
        write_archive(path, self, {"kind": "gls", "format": FORMAT})


def _simpson(profiles: Floats) -> Floats:
    return np.asarray(np.einsum("tg,tg->t", profiles, profiles) / profiles.sum(axis=1) ** 2)


def _read(problem: BasedProblem, columns: Ints, usual: Floats, scale: Floats | float) -> Floats:
    """The samples on these columns, over their scale, with the usual value for a column of -1."""
    scales = np.broadcast_to(scale, (problem.bulk.shape[0], 1))

    def read(rows: slice) -> Floats:
        values = problem.bulk.read(rows, np.maximum(columns, 0)) / scales[rows]
        return np.where(columns >= 0, values, usual).astype(np.float32)

    return np.vstack(list(thread_map(read, problem.bulk.blocks())))
