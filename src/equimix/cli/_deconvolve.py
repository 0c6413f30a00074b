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

_COHORT = options.together(
    click.option("--batch", metavar="COLUMN", help="The samples' column of library types, sites or platforms."),
    options.unit,
    click.option("--coverage", metavar="LAYER", help="For sequenced methylation, the layer of read numbers."),
    click.option(
        "--known-proportions", type=INPUT, help="Measured proportions of some samples, which correct all: a table."
    ),
    options.named_values("--merge", "TYPE=LABEL", "Count a type under a coarser label of --known-proportions."),
)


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
@_COHORT
@options.other
@click.option(
    "--method",
    default="gls",
    help="gls, nnls, rpc, nusvr, music, music2, instaprism, blade, scaden, dissect, or a trained model's .npz.",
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
    from .._adata.regroup import other_name
    from . import _files as files

    sizes = settings["cell_size"]
    settings["cell_size"] = sizes if sizes.keys() - {"other", "unexplained"} else None
    building = take(settings, "cell_type", "donor", "condition", "cell_size")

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
        name, measured = other_name(built.cell_types), files.read_truth(known_proportions)
        own = {name: sizes[name]} if name in sizes else None if "cell_size" in building else sizes or None
        tl.deconvolve(adata, built, known_proportions=measured, cell_size=own, **keywords)

    fit(run, also_read={"reference": reference, "measured proportions": known_proportions}, **settings)


@click.command(cls=Command)
@options.bulk
@click.option("-r", "--reference", type=options.REFERENCE, required=True, help="A saved or a ready reference.")
@click.option("--method", default="scaden", help="gls, scaden or dissect.")
@options.method_option
@_COHORT
@options.modality
@options.bulk_reading
@options.outputs("The model: .npz.")
@options.seed
def train(
    *,
    bulk: Sequence[Path],
    reading: dict[str, Any],
    reference: Path,
    method: str,
    method_option: dict[str, str],
    outputs: Sequence[Path],
    known_proportions: Path | None,
    **settings: Any,
) -> None:
    """Learn from a cohort once, for `deconvolve --method model.npz` on later samples.

    \b
    Example:
      equimix train counts.tsv --reference reference.h5ad --method gls -o model.npz
    """
    from . import _files as files

    inputs = [*files.bulk_inputs(bulk, reading), reference, *filter(None, [known_proportions])]
    files.check_outputs([(path, files.NETWORKS) for path in outputs], inputs)
    settings |= {"method": configure(method, method_option), "known_proportions": files.read_truth(known_proportions)}
    model = tl.train(io.read_bulk(bulk, **reading), io.read_reference(reference), **settings)
    files.write_all(dict.fromkeys(outputs, model.write))
    click.echo(repr(model))
