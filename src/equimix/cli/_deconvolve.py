# ruff: noqa: D301  (click marks unwrapped help with a real backspace)
"""The subcommands that fit with a reference."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import io, tl
from .._utils.messages import InputError, Parameter, Term
from . import _options as options
from ._command import Command, spell
from ._fitting import configure, fit
from ._options import INPUT, take

if TYPE_CHECKING:
    from anndata import AnnData


@click.command(cls=Command)
@options.bulk
@click.option(
    "-r",
    "--reference",
    type=options.REFERENCE,
    required=True,
    help="A name from `equimix references`, such as blood; or single cells, a saved reference or a signature.",
)
@options.labels
@click.option("--reference-layer", metavar="NAME", help="Where the cells' counts are: a layer, X or raw.")
@options.cell_size
@options.unit
@click.option("--coverage", metavar="LAYER", help="For sequenced methylation, the layer of read numbers.")
@click.option(
    "--known-proportions", type=INPUT, help="Measured proportions of some samples, which correct all: a table."
)
@options.named_values("--merge", "TYPE=LABEL", "Count a type under a coarser label of --known-proportions.")
@options.other
@click.option(
    "--method",
    default="gls",
    help="gls, nnls, rpc, nusvr, music, music2, instaprism, blade, scaden, dissect, or a trained network's .npz.",
)
@options.fitting
@click.option("--key", "key_added", default="deconv", help="The result's name in an h5ad.")
def deconvolve(
    *, reference: Path, reference_layer: str | None, known_proportions: Path | None, **settings: Any
) -> None:
    """Deconvolve with a reference.

    BULK is a table, an h5ad, or the files or folder of single samples.

    \b
    Examples:
      equimix deconvolve counts.tsv -r blood
      equimix deconvolve counts.tsv --reference cells.h5ad --donor donor -o result.csv --plot result.png
    """
    from . import _files as files

    sizes = settings["cell_size"]
    settings["cell_size"] = sizes if sizes.keys() - {"other"} else None
    building = take(settings, "cell_type", "donor", "condition", "cell_size")
    settings |= {"cell_size": {"other": sizes["other"]}} if "other" in sizes else {}

    def about_reference(part: str | Term) -> str | Term:
        """The command's own reading options are for the bulk."""
        if isinstance(part, Parameter) and part.name == "layer":
            return Parameter("reference_layer", part.value)
        if isinstance(part, Parameter) and part.name in (*settings["reading"], "scale"):
            return f"`equimix reference {spell(part)}`"
        return part

    def run(adata: AnnData, **keywords: Any) -> None:
        try:
            built = io.read_reference(reference, layer=reference_layer, **building)
        except InputError as error:
            raise InputError(*map(about_reference, error.parts)) from error
        tl.deconvolve(adata, built, known_proportions=files.read_truth(known_proportions), **keywords)

    fit(run, also_read={"reference": reference, "measured proportions": known_proportions}, **settings)


@click.command(cls=Command)
@options.bulk
@click.option("-r", "--reference", type=options.REFERENCE, required=True, help="A saved reference of single cells.")
@click.option("--method", default="scaden", help="scaden or dissect.")
@options.method_option
@options.bulk_reading
@options.outputs("The network: .npz.")
@options.seed
def train(
    *,
    bulk: Sequence[Path],
    reading: dict[str, Any],
    reference: Path,
    method: str,
    method_option: dict[str, str],
    outputs: Sequence[Path],
    **settings: Any,
) -> None:
    """Train a network once, for `deconvolve --method network.npz`.

    \b
    Example:
      equimix train counts.tsv --reference reference.h5ad -o network.npz
    """
    from . import _files as files

    files.check_outputs([(path, files.NETWORKS) for path in outputs], [*files.bulk_inputs(bulk, reading), reference])
    configured: Any = configure(method, method_option)
    network = tl.train(io.read_bulk(bulk, **reading), io.read_reference(reference), method=configured, **settings)
    files.write_all(dict.fromkeys(outputs, network.write))
    click.echo(repr(network))
