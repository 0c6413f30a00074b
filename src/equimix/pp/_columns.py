"""The usual names of single cells' annotations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anndata import AnnData

# The second of each is CELLxGENE's.
_USUAL = {"donor": ("donor", "donor_id"), "condition": ("condition", "disease")}


def find_column(cells: AnnData, role: str, column: str | None) -> str | None:
    """The column as given or, for ``"auto"``, the usual one of the donor or condition if the cells have it."""
    return next((name for name in _USUAL[role] if name in cells.obs.columns), None) if column == "auto" else column


def chosen(options: Mapping[str, Any]) -> list[str]:
    """The options of :func:`equimix.pp.reference` that a user set, and that only single cells or a table can take."""
    return [name for name, value in options.items() if value is not None and (name != "donor" or value != "auto")]
