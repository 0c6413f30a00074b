# ruff: noqa: D301  (click marks unwrapped help with a real backspace)
"""The subcommands that take proportions or expression out of a stored result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import tl
from . import _options as options
from ._command import Command

if TYPE_CHECKING:
    pass


@click.command(cls=Command)
@options.result
@options.named_values("--merge", "TYPE=LABEL", "Add up the types of one label.")
@options.other
@options.outputs("The proportions: .csv or .tsv.", required=False)
def proportions(*, result: Path, outputs: Sequence[Path], **settings: Any) -> None:
    """Write a result's proportions, with types merged if asked.

    \b
    Example:
      equimix proportions result.h5ad --merge "CD4 T=T" --merge "CD8 T=T" -o coarse.csv
    """
    from . import _files as files

    files.check_outputs([(path, files.TABLES) for path in outputs], [result])
    files.deliver(files.proportions_table(files.read_stored(result), **settings), outputs)


@click.command(cls=Command)
@options.result
@click.option("--cell-type", "cell_types", metavar="TYPE", multiple=True, help="May be repeated.  [default: all]")
@click.option("--gene", "genes", metavar="GENE", multiple=True, help="May be repeated.  [default: all]")
@click.option("--groupby", metavar="COLUMN", help="Give a profile for each group instead of each sample.")
@options.outputs("A row for each sample and type: .h5ad, .csv or .tsv.")
def expression(
    *, result: Path, cell_types: Sequence[str], genes: Sequence[str], outputs: Sequence[Path], **settings: Any
) -> None:
    """Estimate each type's expression in each sample.

    \b
    Example:
      equimix expression result.h5ad --groupby condition -o expression.csv
    """
    import pandas as pd

    from . import _files as files

    files.check_outputs([(path, files.H5AD + files.TABLES) for path in outputs], [result])
    adata = files.read_stored(result)
    found = tl.cell_type_expression(adata, cell_types=cell_types or None, genes=genes or None, **settings)
    labels = found.obs[[settings["groupby"] or "sample", "cell_type"]]
    files.deliver(pd.concat([labels, found.to_df()], axis=1), outputs, found)
