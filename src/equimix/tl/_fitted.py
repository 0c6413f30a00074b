"""The samples that a result was fitted to, on the scale of its profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import variation

from .._adata.check import by_rows, check_bulk, looks_log_scaled, probe, select_matrix
from .._adata.store import Result
from .._utils.matrix import Samples, closure
from .._utils.messages import InputError, Parameter
from .._utils.reads import are_counts
from .._utils.types import Floats
from ..inference.expression import Mixtures
from ._markers import stored_profiles

if TYPE_CHECKING:
    from anndata import AnnData


class Fitted:
    """Puts the samples and the profiles of a result on one scale."""

    def __init__(self, adata: AnnData, result: Result) -> None:
        layer, scale, self.assay = result.params.get("layer"), result.params.get("scale"), result.assay
        self.samples = check_bulk(adata, layer=layer, scale=scale or "linear", modality=self.assay.name)
        coverage = result.params.get("coverage")
        self.coverage = None if coverage is None else Samples(by_rows(select_matrix(adata, coverage)), np.nan_to_num)
        self.profiles = stored_profiles(result).T
        # Profiles found without a reference are per unit of proportion, so their totals are the cell sizes.
        self.totals = result.details.get("profile_totals", self.assay.totals(np.nan_to_num(self.profiles)))
        self.shares = closure(result.proportions * result.details.get("cell_size", self.totals))
        if self.assay.has_library_size:
            self._refuse_logarithms(adata, layer, scale)

    def _refuse_logarithms(self, adata: AnnData, layer: str | None, scale: str | None) -> None:
        """``scale='linear'`` was said of the values at the fit, so it holds only while they span as the profiles do."""
        values = probe(self.samples)
        if not looks_log_scaled(values, marked=layer is None and scale is None and "log1p" in adata.uns):
            return
        known = np.isfinite(self.profiles).all(axis=0)
        found, expected = values.mean(axis=0)[known], self.shares.mean(axis=0) @ closure(self.profiles[:, known])
        if scale != "linear" or variation(found) < variation(expected) / 3:
            raise InputError(
                f"{'`X`' if layer is None else f'The layer {layer!r}'} looks log-scaled, unlike the values that the "
                "result was fitted to. Put those back, or keep them in a layer and fit again with ",
                Parameter("layer", ...),
                ".",
            )

    def relative_profiles(self) -> Floats:
        """Each profile over its total at the fit; zero where it is unknown."""
        return np.asarray(np.nan_to_num(self.profiles) / np.maximum(self.totals, 1e-300)[:, None])

    def read_values(self, rows: slice) -> tuple[Floats, Floats | None]:
        """The values on the linear scale, and the reads behind each if the fit had those. One without is missing."""
        values, reads = self.samples.read(rows), None if self.coverage is None else self.coverage.read(rows)
        return values if reads is None else np.where(reads > 0, values, np.nan), reads

    def read(self, rows: slice) -> Mixtures:
        values = self.read_values(rows)[0]
        if not self.assay.has_library_size:
            return Mixtures(values, self.shares[rows], np.zeros((len(values), 1)), floor=0.01)
        factor = 1e6 / values.sum(axis=1, keepdims=True)
        return Mixtures(
            values * factor, self.shares[rows], factor * are_counts(values), floor=1e6 / values.shape[1] / 100
        )

    def profiles_like(self, mixtures: Mixtures) -> Floats:
        """Each profile with the total that the samples have over the genes that it covers."""
        if not self.assay.has_library_size:
            return self.profiles
        known = np.isfinite(self.profiles).all(axis=0)
        totals = np.maximum(self.profiles[:, known].sum(axis=1, keepdims=True), 1e-300)
        return self.profiles / totals * mixtures.values[:, known].sum(axis=1).mean()
