"""Marker genes of common tissues."""

from importlib.resources import files
from typing import Literal

import pandas as pd

from .._utils.messages import require_choice

_OTHER_NAMES = {"pbmc": "blood", "islets": "pancreas", "tme": "tumour"}


def markers(tissue: str, *, species: Literal["human", "mouse"] = "human") -> dict[str, list[str]]:
    """Marker genes of a tissue's cell types, for ``markers=`` of :func:`equimix.tl.iecp`.

    The lists are model-labelled: a language model wrote them from common knowledge.

    Parameters
    ----------
    tissue
        ``"blood"`` (also for PBMC), ``"brain"``, ``"pancreas"``, or ``"tumour"``: the microenvironment of a carcinoma,
        with its epithelium.
    species
        Whose gene symbols.

    Returns
    -------
    A new mapping of cell type to symbols.

    Examples
    --------
    >>> import equimix as em
    >>> em.datasets.markers("blood")["B cells"][:3]
    ['MS4A1', 'CD79A', 'CD79B']
    """
    with files(__package__).joinpath("markers.tsv").open(encoding="utf-8") as handle:
        table = pd.read_csv(handle, sep="\t")
    name = str(tissue).strip().lower()
    name = _OTHER_NAMES.get(name, name).removesuffix(" microenvironment").replace("tumor", "tumour")
    require_choice(name, table["tissue"].unique(), "built-in marker list")
    require_choice(species, table["species"].unique(), "species")
    rows = table[(table["tissue"] == name) & (table["species"] == species)]
    return dict(zip(rows["cell_type"], rows["genes"].str.split(), strict=True))
