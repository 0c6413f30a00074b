"""Bulk samples as the reference-free methods take them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

import numpy as np
import pandas as pd

from .._adata.check import check_bulk, check_n_types, require_anndata
from .._adata.design import read_covariates
from .._adata.sex import sex_linked
from .._adata.spread import check_own_spread
from .._utils.matrix import Samples, require_memory
from .._utils.messages import InputError, Parameter, Phrase, listing, require_choice
from .._utils.modality import assay_of
from .._utils.types import Bools, Floats, Modality, Scale
from ..methods.free.base import FreeProblem
from ..methods.free.covariates import without_covariates
from ..methods.free.rounds import Round, fit_profiles
from ..pp._normalize import Normalization, normalized

if TYPE_CHECKING:
    from anndata import AnnData


def load_annotations(adata: AnnData) -> None:
    """Read ``obs`` and ``var`` of a lazily read object, in place. Its matrices stay on disk."""
    require_anndata(adata)
    for name in ("obs", "var"):
        if not isinstance(table := getattr(adata, name), pd.DataFrame):
            setattr(adata, name, table.to_memory())


@dataclass(frozen=True, eq=False)
class Normalized:
    """The normalised values of the masked genes, and the way back from those to all genes."""

    x: Floats
    modality: Modality
    normalization: Normalization | None
    samples: Samples
    mask: Bools
    #: The factor by which normalising divided each sample's total.
    depth: Floats
    sex_linked: Bools

    @classmethod
    def read(
        cls,
        adata: AnnData,
        mask: Bools,
        modality: Modality,
        normalization: Normalization | None,
        *,
        layer: str | None,
        scale: Scale | None,
        n_types: int = 2,
        is_marked: bool = False,
        covariates: Sequence[str] = (),
    ) -> Normalized:
        require_choice(normalization, (*get_args(Normalization), None), "normalisation")
        samples, assay = check_bulk(adata, layer=layer, scale=scale, modality=modality), assay_of(modality)
        if not is_marked:
            check_n_types(n_types, adata.n_obs, int(mask.sum()))
        if scale is None and assay.has_library_size:
            check_own_spread(samples, adata)
        require_memory(
            24 * adata.n_obs * mask.sum(),
            "Fitting these samples",
            ("Give fewer genes", Phrase(" (in Python: `mask_var=`)"), "."),
        )
        x, depth = samples.read(genes=None if mask.all() else np.flatnonzero(mask)), np.ones(adata.n_obs)
        if (empty := ~(np.fmax.reduce(x, axis=1) > 0)).any():
            raise InputError(
                f"The samples {listing(adata.obs_names[empty])} are empty in the genes of ", Parameter("mask_var"), "."
            )
        if normalization is not None and (assay.has_library_size or normalization != "total"):
            totals = x.sum(axis=1)
            if np.isnan(totals).any():
                raise InputError(
                    "Quantile normalisation needs complete data. Remove the incomplete probes, or leave it out."
                )
            x, depth = normalized(x, normalization), totals / totals.mean()
        if covariates:
            x = without_covariates(
                x, read_covariates(adata, covariates, 3 if is_marked else n_types + 1), n_types, modality
            )
        return cls(x, modality, normalization, samples, mask, depth, sex_linked(adata.var, modality)[mask])

    def problem(self, n_types: int) -> FreeProblem:
        """With nothing known beforehand."""
        return FreeProblem(self.x, n_types, self.modality, sex_linked=self.sex_linked)

    def all_profiles(self, state: Round) -> Floats:
        """The round's profiles, with those of the genes that the mask left out. Too rarely measured probes get NaN."""
        n_types = state.profiles.shape[1]

        def measured(profiles: Floats, x: Floats) -> Floats:
            if not assay_of(self.modality).allows_missing:
                return profiles
            return np.where((np.isnan(x).sum(axis=0) > len(x) - n_types)[:, None], np.nan, profiles)

        profiles = np.empty((len(self.mask), n_types))
        profiles[self.mask] = measured(state.profiles, self.x)
        if not self.mask.all():
            rest = self.samples.read(genes=np.flatnonzero(~self.mask))
            if assay_of(self.modality).has_library_size:
                rest /= (self.depth * state.scale)[:, None]
            fitted = fit_profiles(FreeProblem(rest, n_types, self.modality), state.proportions)
            profiles[~self.mask] = measured(fitted, rest)
        return profiles

    def all_flags(self, flags: Bools) -> Bools:
        """Flags of the masked genes, with False for the others."""
        spread = np.zeros(len(self.mask), dtype=bool)
        spread[self.mask] = flags
        return spread
