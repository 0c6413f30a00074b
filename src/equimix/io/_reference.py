"""References from saved references, single cells and tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from .. import datasets, pp
from .._adata.genes import are_probes
from .._utils.messages import InputError, Parameter, listing, require_choice, warn
from .._utils.types import Scale
from ..datasets._convert import is_ready
from ..pp._columns import chosen
from ..pp._reference import Reference
from ..reference import is_saved_reference, read_fields
from ._anndata import is_anndata, open_cells, read_anndata
from ._barcodes import as_labelled
from ._bulk import check_options, combine_genes, oriented
from ._formats import read_any
from ._names import Axis
from ._numbers import Decimal
from ._r import is_r, read_r_table
from ._sheet import SampleSheet, typed
from ._table import Table
from ._tenx import is_10x, read_10x
from ._text import PathLike, Text, existing, reading


def read_reference(
    path: PathLike,
    *,
    cell_type: str | None = None,
    donor: str | None = "auto",
    condition: str | None = None,
    cell_size: Mapping[str, float] | pd.Series | None = None,
    study: str | None = None,
    labels: PathLike | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    genes_in: Literal["rows", "columns"] | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
) -> Reference:
    r"""Read a saved reference, or build one from a file of single cells or of profiles.

    Single cells in h5ad or zarr are streamed, so the file may be larger than memory. A table has a column for each
    type (a signature), or for each cell, headed by its type (as CIBERSORTx takes them). :doc:`/files` gives the rules.

    Parameters
    ----------
    path
        The file, or Cell Ranger's folder or .h5. A table may be a matrix or data frame in R's .rds or .rda.
        Where there is no such file, the name of a ready reference.
    cell_type, donor, condition, cell_size, study, layer, scale
        Passed to :func:`equimix.pp.reference`.
    labels
        A table with a column of the cells' barcodes, and their types and donors. Cell Ranger's files need one.
    genes_in, decimal, sheet
        How to read a table, as in :func:`read_bulk`.

    Returns
    -------
    The reference.

    See Also
    --------
    equimix.pp.reference : Build a reference from data in memory.
    equimix.Reference.write : Save a reference.
    equimix.datasets.references : List the ready references.

    Examples
    --------
    >>> import equimix as em, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "signature.csv")
    ...     _ = path.write_text("gene,T cell,Monocyte\nCD3E,90,1\nLYZ,2,800\nACTB,300,350\n")
    ...     em.io.read_reference(path).cell_types
    ['T cell', 'Monocyte']
    """
    check_options(genes_in, decimal)
    given = {"cell_type": cell_type, "donor": donor, "condition": condition, "cell_size": cell_size, "layer": layer}
    given |= {"study": study, "scale": scale}
    with open_source(path, genes_in=genes_in, decimal=decimal, sheet=sheet, labels=labels) as source:
        if not isinstance(source, Reference):
            return pp.reference(source, **given)  # type: ignore[arg-type]
    if options := chosen(given):
        named = tuple((", " * bool(place), Parameter(name)) for place, name in enumerate(options))
        raise InputError(f"{path} is a finished reference, which ", named, " cannot change. Leave them out.")
    return source


@contextmanager
def open_source(
    path: PathLike,
    *,
    genes_in: Axis | None = None,
    decimal: Decimal | None = None,
    sheet: str | None = None,
    labels: PathLike | None = None,
) -> Iterator[Reference | ad.AnnData | pd.DataFrame]:
    """What the file holds: a finished reference, single cells, or a types x genes table."""
    # A folder of samples is often named after its tissue, so only one that holds a reference wins over the name.
    if is_ready(path) and labels is None and not (Path(path).is_file() or is_anndata(Path(path))):
        yield datasets.reference(str(path))
        return
    if isinstance(path, str) and path.isidentifier() and not Path(path).exists():
        require_choice(path, datasets.references()["name"], "file or ready reference")
    path = existing(path)
    if is_10x(path) and labels is None:
        raise InputError(
            f"{path} holds no cell types. Give a table of barcodes and types with ", Parameter("labels", ...), "."
        )
    label_sheet = None if labels is None else SampleSheet.of(labels)
    if is_anndata(path):
        with open_cells(path) as cells:
            yield (
                Reference(**read_fields(read_anndata(path)))
                if is_saved_reference(cells)
                else _labelled(cells, label_sheet, path)
            )
        return
    with reading(path):
        if is_10x(path):
            source = read_10x(path)
        else:
            table = (
                read_r_table(path, sheet, as_sparse=True)
                if is_r(path)
                else read_any(Text.of(path, sheet), decimal=decimal, as_sparse=True)
            )
            table = combine_genes(oriented(table, genes_in), path)
            source = (
                _by_heading(table)
                if label_sheet is None
                else ad.AnnData(sparse.csr_matrix(table.values.T), obs=table.columns[[]], var=typed(table.rows))
            )
    yield _labelled(source, label_sheet, path)


def _labelled(source: ad.AnnData, sheet: SampleSheet | None, path: Path) -> ad.AnnData:
    if sheet is None:
        return source
    with reading(sheet.path):
        table = sheet.describe(as_labelled(source.obs_names, sheet, str(path.absolute())))
    for name, column in table.items():
        source.obs[name] = column.array
    return source


def _by_heading(table: Table) -> ad.AnnData | pd.DataFrame:
    """Profiles or cells, from columns that are headed by their type."""
    labels, values = _without_numbering(table.columns.index.tolist()), sparse.csr_matrix(table.values.T)
    if len(set(labels)) == len(labels) or are_probes(table.rows.index):
        return pd.DataFrame(values.toarray(), index=labels, columns=table.rows.index)
    if 2 * len(set(labels)) > len(labels):
        repeated = [name for name, count in Counter(labels).items() if count > 1]
        raise InputError(
            f"The types {listing(repeated)} come twice, but most do not, so this is neither a signature nor a table of "
            "single cells. Give each type one column."
        )
    obs = pd.DataFrame({"cell_type": pd.Categorical(labels, list(dict.fromkeys(labels)))})
    return ad.AnnData(values, obs=obs.set_axis(np.arange(len(obs)).astype(str)), var=typed(table.rows))


def _without_numbering(labels: list[str]) -> list[str]:
    """Undo what R and pandas do to a repeated heading: B, B.1, B.2."""
    seen: Counter[str] = Counter()
    plain = []
    for label in labels:
        stem, _, number = label.rpartition(".")
        plain.append(stem if seen[stem] and number == str(seen[stem]) else label)
        seen[plain[-1]] += 1
    if plain == labels or 2 * len(seen) > len(labels):
        return labels
    warn(f"Headings such as {listing(sorted({*labels} - {*plain}), 2)} were taken for numbered cells of one type.")
    return plain
