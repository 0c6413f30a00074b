"""Ready references, from their publishers."""

import pandas as pd

from ..pp._reference import Reference
from ._convert import Recipe, ready_names


def references() -> pd.DataFrame:
    """List the ready references. It needs no network.

    Returns
    -------
    A row for each: ``name``, ``species``, ``tissue``, ``modality``, ``cell_types`` (a list), the download's ``size`` in
    bytes, ``licence`` and ``citation``. :doc:`/ready-references` says which were checked against a truth.

    See Also
    --------
    equimix.datasets.reference : Download one.

    Examples
    --------
    >>> import equimix as em
    >>> em.datasets.references().set_index("name").loc["blood", ["species", "modality"]].tolist()
    ['human', 'expression']
    """
    return pd.DataFrame(
        {
            "name": one.name,
            "species": one.species,
            "tissue": one.tissue,
            "modality": one.modality,
            "cell_types": list(one.types),
            "size": one.source.bytes,
            "licence": one.source.licence,
            "citation": one.source.citation,
        }
        for one in map(Recipe.named, ready_names())
    )


def reference(name: str) -> Reference:
    """A ready reference, downloaded from its publisher on first use.

    The file goes to the folder that ``EQUIMIX_DATA`` names, or else to the user's cache, and its sha256 is checked. A
    folder that already holds it needs no network and may be read-only.

    Parameters
    ----------
    name
        ``"blood"``, ``"pbmc"``, ``"tumour"``, ``"brain"``, ``"pancreas"``, ``"blood_methylation"``, or another of
        :func:`references`. The name alone also serves as the reference of :func:`equimix.tl.deconvolve`.

    Returns
    -------
    The reference. Its ``source`` has the ``name``, ``citation`` and ``licence``, which results record.

    See Also
    --------
    equimix.datasets.references : List the ready references, with their citations.
    equimix.pp.reference : Build a reference from your own cells.

    Examples
    --------
    >>> import equimix as em
    >>> blood = em.datasets.reference("blood")  # doctest: +SKIP
    >>> em.tl.deconvolve(bulk, blood.subset(hide="Plasma cells"))  # doctest: +SKIP
    """
    return Reference(**Recipe.named(name).load()._fields())
