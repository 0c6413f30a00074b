"""The tests that a report shows. The command runs them without a report too, so no plots are loaded here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import tl
from .._adata.design import column_names
from .._utils.messages import recorded_warnings, warnings_so_far

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


@dataclass(frozen=True, eq=False)
class Comparison:
    """The tests between groups, with their arguments and warnings."""

    settings: Mapping[str, Any]
    abundance: pd.DataFrame
    genes: pd.DataFrame | None
    warnings: list[str]

    @classmethod
    def run(cls, adata: AnnData, settings: Mapping[str, Any], expression: bool) -> Comparison:
        """``settings`` are the arguments of :func:`equimix.tl.differential_abundance`."""
        settings = {**settings, "covariates": column_names(settings["covariates"])}  # they may be an iterator
        of_genes = {name: value for name, value in settings.items() if name != "relative_to"}
        with recorded_warnings():
            abundance = tl.differential_abundance(adata, **settings)
            genes = tl.differential_expression(adata, **of_genes) if expression else None
            return cls(settings, abundance, genes, warnings_so_far())
