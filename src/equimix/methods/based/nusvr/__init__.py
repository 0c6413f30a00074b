"""The procedure published as CIBERSORT: nu-support-vector regression on a signature of marker genes.

For a standardised sample ``y`` and signature ``S`` it minimises
``|w|^2 / 2 + nu G epsilon + sum(max(|y - S w - b| - epsilon, 0))``. The proportions are the positive part of ``w``.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...._utils.matrix import closure, row_blocks
from ...._utils.messages import InputError, listing, progress, require_count
from ...._utils.metrics import row_correlation
from ...._utils.parallel import thread_map
from ...._utils.types import Floats, Ints
from ..base import BasedFit, BasedMethod, BasedProblem
from ..common import by_name, sample_names
from .signature import adjust_signature, build_signature

_NUS = np.array([0.25, 0.5, 0.75])
_ENTRIES_PER_TASK = 2**14


@dataclass(frozen=True, eq=False)
class NuSVR(BasedMethod):
    """Support-vector regression as published for CIBERSORT and CIBERSORTx. This is not the CIBERSORTx program.

    Parameters
    ----------
    signature
        Your own cell types x genes signature, used as it is, with the reference's types and gene names. By default
        one is built from the reference, unless that is a table of markers, or small enough to be one.
    genes_per_type
        The range in which the number of marker genes a type is chosen.
    permutations
        The number of random samples behind ``obs[key + "_pvalue"]``; with 0 there is none.
    s_mode
        Correct the signature for the difference of platform between cells and bulk. It needs three samples, and pulls
        the cohort's mean composition towards the reference's.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.methods.GLS : The default method.

    References
    ----------
    - CIBERSORT: Newman et al. 2015, *Nature Methods*. https://doi.org/10.1038/nmeth.3337
    - CIBERSORTx: Newman et al. 2019, *Nature Biotechnology*. https://doi.org/10.1038/s41587-019-0114-2
    - ComBat, for ``s_mode``: Johnson, Li and Rabinovic 2007, *Biostatistics*.
      https://doi.org/10.1093/biostatistics/kxj037

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.NuSVR(permutations=100, s_mode=True).name
    'nusvr'
    """

    signature: pd.DataFrame | None = None
    genes_per_type: tuple[int, int] = (300, 500)
    permutations: int = 0
    s_mode: bool = False

    def __post_init__(self) -> None:
        if not (self.signature is None or isinstance(self.signature, pd.DataFrame)):
            raise InputError("`signature` must be a DataFrame of cell types x genes.")
        if np.shape(self.genes_per_type) != (2,):
            raise InputError(f"`genes_per_type` must be a range such as (300, 500), not {self.genes_per_type!r}.")
        require_count(self.genes_per_type[0], "genes_per_type[0]")
        require_count(self.genes_per_type[1], "genes_per_type[1]", least=self.genes_per_type[0])
        require_count(self.permutations, "permutations", least=0)

    def options(self) -> dict[str, Any]:
        return super().options() | {"signature": None if self.signature is None else "given"}

    def fit(self, problem: BasedProblem) -> BasedFit:
        signature, genes = self._signature(problem)
        if self.s_mode:
            signature = adjust_signature(problem, genes)
        design = _standardise(signature, axis=None)
        blocks = progress(problem.bulk.blocks(), "Support-vector regression")
        fits = [_regress(design, problem.bulk.read(rows, problem.bulk_genes[genes])) for rows in blocks]
        proportions, quality = map(np.vstack, zip(*fits, strict=True))
        if (
            problem.reference.is_signature
        ):  # these are its rows' coefficients, and the caller takes proportions of its genes
            proportions *= problem.reference.type_sums.sum(axis=1)
        names = problem.reference.var.index[problem.reference_genes[genes]]
        details = {
            "signature": pd.DataFrame(signature.T, index=names),
            "regression": pd.DataFrame(quality, index=sample_names(problem), columns=["nu", "rmse", "r"]),
        }
        obs = {"pvalue": self._pvalues(problem, design, quality[:, 2])} if self.permutations else {}
        return BasedFit(proportions, obs=obs, details=details)

    def _signature(self, problem: BasedProblem) -> tuple[Floats, Ints]:
        """Types x genes, and those genes' positions among the shared ones."""
        reference = problem.reference
        if self.signature is not None:
            return _align(self.signature, reference.cell_types, reference.var.index[problem.reference_genes])
        is_small = reference.cells is None and len(reference.var) <= self.genes_per_type[1] * len(reference.cell_types)
        if is_small or reference.is_signature:
            signature = reference.type_sums
            if reference.cell_size_given and not reference.is_signature:  # rows per cell would be converted twice
                signature = 1e6 * closure(signature)
            return signature[:, problem.reference_genes], np.arange(len(problem.reference_genes))
        return build_signature(problem, self.genes_per_type)

    def _pvalues(self, problem: BasedProblem, design: Floats, correlations: Floats) -> Floats:
        """How often values drawn at random from the whole bulk are fitted as well."""
        shape, (n_samples, n_genes) = (self.permutations, design.shape[1]), problem.bulk.shape
        samples = by_name(problem)[problem.rng.integers(n_samples, size=shape)]
        ranks, drawn = problem.rng.integers(n_genes, size=shape), np.empty(shape)
        for rows in problem.bulk.blocks():
            inside = (samples >= rows.start) & (samples < rows.stop)
            drawn[inside] = np.sort(problem.bulk.read(rows))[samples[inside] - rows.start, ranks[inside]]
        blocks = progress(row_blocks(*shape, 2**18), "Permutations")
        null = np.sort(np.concatenate([_regress(design, drawn[rows])[1][:, 2] for rows in blocks]))
        return (1 + len(null) - np.searchsorted(null, correlations)) / (1 + len(null))


def _align(signature: pd.DataFrame, cell_types: list[str], genes: pd.Index) -> tuple[Floats, Ints]:
    """A user's signature in the order of the reference's types and of the shared genes."""
    signature = signature.rename(index=str, columns=str)
    if sorted(signature.index) != sorted(cell_types):
        raise InputError(
            f"The signature must have a row for each of the reference's types, {listing(cell_types)}, but has "
            f"{listing(signature.index)}. If those are genes, pass `signature.T`."
        )
    table = signature.loc[cell_types].T.apply(pd.to_numeric, errors="coerce")
    if not (np.isfinite(table) & (table >= 0)).all(axis=None):
        raise InputError("The signature must hold non-negative numbers on the linear scale, without missing values.")
    table = table.groupby(level=0).sum()
    shared = np.flatnonzero(genes.isin(table.index))
    if len(shared) <= len(cell_types):
        raise InputError(
            f"Only {len(shared)} of the signature's genes ({listing(table.index, 3)}) are in both bulk and reference "
            f"({listing(genes, 3)}). Name them as the reference does."
        )
    return table.loc[genes[shared]].to_numpy(np.float64).T, shared


def _standardise(values: Floats, axis: int | None) -> Floats:
    centred = values - values.mean(axis=axis, keepdims=True)
    spread = values.std(axis=axis, ddof=1, keepdims=True)
    return np.divide(centred, spread, out=np.zeros_like(centred), where=spread > 0)


def _regress(design: Floats, bulk: Floats) -> tuple[Floats, Floats]:
    """Each sample's proportions, and the nu, RMSE and r of its best fit. No positive coefficient gives zeros."""
    from .solver import fit_nusvr

    targets = _standardise(bulk, axis=1)
    tasks = row_blocks(len(targets), design.shape[1], _ENTRIES_PER_TASK)
    coefficients = np.vstack(list(thread_map(lambda rows: fit_nusvr(design, targets[rows], _NUS), tasks)))
    coefficients = np.maximum(coefficients, 0) * (np.ptp(bulk, axis=1) > 0)[:, None, None]
    found = coefficients.sum(axis=2) > 0
    proportions = closure(coefficients) * found[:, :, None]
    errors = np.sqrt(((proportions @ design - targets[:, None]) ** 2).mean(axis=2))
    samples, best = np.arange(len(bulk)), np.where(found, errors, np.inf).argmin(axis=1)
    proportions = proportions[samples, best]
    correlations = row_correlation(proportions @ design, targets)
    return proportions, np.column_stack([_NUS[best], errors[samples, best], correlations])
