"""Marker genes of common tissues."""

from functools import cache
from importlib.resources import files
from typing import Literal

import pandas as pd

from .._utils.messages import require_choice

_OTHER_NAMES = {"pbmc": "blood", "islets": "pancreas", "tme": "tumour"}


def markers(tissue: str, *, species: Literal["human", "mouse"] = "human") -> dict[str, list[str]]:
    """Marker genes of a tissue's cell types, for ``markers=`` of :func:`equimix.tl.iecp`.

    The lists are model-labelled: a language model wrote them from common knowledge. Their genes match Ensembl ids
    without a download, and come with their usual expression levels, which still apply if you edit the lists.

    Parameters
    ----------
    tissue
        ``"blood"`` (also for PBMC), ``"brain"``, ``"pancreas"``, or ``"tumour"``: the microenvironment of a carcinoma,
        with its epithelium.
    species
        The species of the gene symbols.

    Returns
    -------
    A new mapping of cell type to symbols.

    See Also
    --------
    equimix.io.read_markers : Read your own lists.
    equimix.tl.iecp : Estimate proportions from marker genes.

    Examples
    --------
    >>> import equimix as em
    >>> em.datasets.markers("blood")["B cells"][:3]
    ['MS4A1', 'CD79A', 'CD79B']
    """
    table = marker_table()
    name = str(tissue).strip().lower()
    name = _OTHER_NAMES.get(name, name).removesuffix(" microenvironment").replace("tumor", "tumour")
    require_choice(name, table["tissue"].unique(), "built-in marker list")
    require_choice(species, table["species"].unique(), "species")
    rows = table[(table["tissue"] == name) & (table["species"] == species)]
    return {str(kind): genes.tolist() for kind, genes in rows.groupby("cell_type", sort=False)["gene"]}


@cache
def marker_table() -> pd.DataFrame:
    """A row for each built-in marker, with its type's columns. Not to be changed.

    ``cpm`` is the gene's usual level in its type, in counts per million, and is missing where that is unknown or other
    types give most of the gene. ``usual_proportion`` is missing for a type that has none, such as neutrophils in what
    may be whole blood or PBMC. The manual's page on markers gives the sources.
    """

    def read(name: str) -> pd.DataFrame:
        with files(__package__).joinpath(name).open(encoding="utf-8") as handle:
            return pd.read_csv(handle, sep="\t")

    return read("markers.tsv").merge(read("marker_types.tsv"), how="left")
