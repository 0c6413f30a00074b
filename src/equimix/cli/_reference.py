# ruff: noqa: D301  (click marks unwrapped help with a real backspace)
"""The subcommands that build references, and list the ready ones."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import datasets, pl, pp
from .._utils.messages import InputError
from . import _options as options
from ._command import Command
from ._options import INPUT, given

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from ..reference import Reference


@click.command(cls=Command)
@click.argument("sources", type=options.REFERENCE, nargs=-1, required=True)
@options.labels
@click.option("--study", metavar="COLUMN", help="The cells' column of studies or assays.")
@click.option("--labels", type=INPUT, multiple=True, help="Barcodes and types: a table for each 10x folder, in order.")
@options.named_values("--merge", "TYPE=LABEL", "Rename a type; types of one label are pooled.")
@options.counts_layer
@options.cell_size
@click.option("--scale", metavar="NAME", help="For a signature: linear, or the logarithm to undo, such as log2.")
@options.table
@options.outputs("The reference: .h5ad.")
@options.plot
@options.seed
def reference(
    *,
    sources: Sequence[Path],
    labels: Sequence[Path],
    reading: dict[str, Any],
    merge: dict[str, str],
    outputs: Sequence[Path],
    plot: Path | None,
    **settings: Any,
) -> None:
    """Build a reference once, to use many times.

    A SOURCE is single cells (h5ad or zarr, which are streamed, a 10x folder, or a table) or a table of profiles,
    or a ready reference's name. Several are joined as studies.

    \b
    Example:
      equimix reference atlas.h5ad --cell-type cell_type --donor donor_id -o reference.h5ad
    """
    from ..io._reference import open_source
    from ..io._tenx import is_10x
    from ..pp._reference import Reference
    from . import _files as files

    files.check_outputs([*((path, files.H5AD) for path in outputs), (plot, files.FIGURES)], [*sources, *labels])
    unlabelled = [path for path in sources if len(sources) == 1 or is_10x(path)]
    if len(labels) > len(unlabelled):
        raise InputError(f"There are {len(labels)} tables of --labels for {len(unlabelled)} 10x folders or files.")
    tables, parts = dict(zip(unlabelled, labels, strict=False)), {}
    for path in sources:
        name = path.stem if [other.stem for other in sources].count(path.stem) == 1 else str(path)
        with open_source(path, labels=tables.get(path), **reading) as source:
            own = given(settings) if len(sources) == 1 else _for_source(source, given(settings))
            if isinstance(source, Reference) and own.keys() - {"rng"}:
                raise InputError(f"{path} is a finished reference. Give the cells or the table that it came from.")
            parts[name] = source if isinstance(source, Reference) else pp.reference(source, **own)
    built = Reference.concat(parts, labels=merge) if len(parts) > 1 else parts[name].merge_types(merge)
    files.write_all(dict.fromkeys(outputs, built.write), plot, lambda: pl.reference(built))
    click.echo(repr(built))


def _for_source(source: Reference | AnnData | pd.DataFrame, settings: dict[str, Any]) -> dict[str, Any]:
    """Among several sources, the columns and layer are for the cells and the scale for the tables."""
    import pandas as pd

    from ..reference import Reference

    if isinstance(source, Reference):
        return {}
    own = ("scale", "cell_size") if isinstance(source, pd.DataFrame) else settings.keys() - {"scale"}
    return {name: settings[name] for name in own if name in settings}


@click.command(cls=Command)
@click.argument("names", nargs=-1)
@click.option("--download", is_flag=True, help="Fetch them now, with the tables of gene ids, to work without network.")
@options.outputs("The table: .csv or .tsv.", required=False)
def references(*, names: Sequence[str], download: bool, outputs: Sequence[Path]) -> None:
    """List the ready references, or describe and download those NAMES.

    Downloads go to the folder in EQUIMIX_DATA, or else to your cache.

    \b
    Examples:
      equimix references
      equimix references blood pbmc --download
    """
    from .._utils.modality import assay_of
    from ..datasets._convert import Recipe, ready_names
    from ..datasets._downloads import download_folder
    from ..datasets._genes import GENE_FILES, gene_table
    from . import _files as files

    files.check_outputs([(path, files.TABLES) for path in outputs])
    recipes = [Recipe.named(name) for name in names or ready_names()]
    table = datasets.references().set_index("name").loc[[one.name for one in recipes]].reset_index()
    table["cell_types"] = table["cell_types"].str.join("; ")
    if download:
        for recipe in recipes:
            recipe.load()
        for species in sorted({one.species for one in recipes if assay_of(one.modality).has_genes}):
            for file in GENE_FILES[species]:
                gene_table(file)
    if outputs:
        files.deliver(table, outputs)
    elif download:
        click.echo(f"Ready in {download_folder()}: {', '.join(table['name'])}.")
    elif names:
        click.echo("\n\n".join("\n".join(f"{key}: {text}" for key, text in row.items()) for _, row in table.iterrows()))
    else:
        short = table.assign(types=[len(one.types) for one in recipes], MB=(table["size"] / 1e6).map("{:.2f}".format))
        files.show(short[["name", "species", "modality", "tissue", "types", "MB"]])
        click.echo("\n`equimix references NAME` gives the cell types, the licence and what to cite.")
