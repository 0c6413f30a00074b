# ruff: noqa: D301  (click marks unwrapped help with a real backspace)
"""The subcommands' arguments. Their work is in ``_work``, which loads only when one runs, so that help is instant."""

from typing import Any

import click

from . import _options as options
from ._command import Command
from ._options import COUNT, INPUT, OUTPUT


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110})
@click.version_option(package_name="equimix")
def main() -> None:
    """Estimate which cell types bulk samples are made of, with or without a single-cell reference."""


def _load_work() -> Any:
    from . import _work

    return _work


def _load_results() -> Any:
    from . import _results

    return _results


def _count_or_auto(context: click.Context, option: click.Parameter, value: str | None) -> int | str | None:
    return value if value in ("auto", None) else COUNT(value, option, context)


@main.command(cls=Command)
@click.argument("bulk", type=INPUT, nargs=-1, required=True)
@click.option("--n-types", metavar="N|auto", callback=_count_or_auto, help="How many cell types, named ones included.")
@options.markers
@options.covariates
@click.option("--method", default="minvol", help="minvol, cam3, toast, prede, reffreeewas or cdseq.")
@click.option(
    "--equilibrate",
    type=click.Choice(["yes", "no", "published"]),
    default="yes",
    help="Turn shares of RNA into shares of cells: by our rule, not at all, or by the paper's rule.",
)
@options.fitting
@click.option("--key", "key_added", default="iecp", help="The result's name in an h5ad.")
def iecp(**given: Any) -> None:
    """Deconvolve without a reference.

    BULK is a table, an h5ad, or the files or folder of single samples.

    \b
    Examples:
      equimix iecp counts.tsv --markers blood
      equimix iecp counts.tsv --n-types 5 -o result.h5ad
    """
    _load_work().iecp(**given)


@main.command(cls=Command)
@click.argument("bulk", type=INPUT, nargs=-1, required=True)
@click.option("-r", "--reference", type=INPUT, required=True, help="Single cells, a saved reference or a signature.")
@options.labels
@click.option("--reference-layer", metavar="NAME", help="Where the cells' counts are: a layer, X or raw.")
@options.cell_size
@options.unit
@click.option("--coverage", metavar="LAYER", help="For sequenced methylation, the layer of read numbers.")
@click.option("--known-proportions", type=INPUT, help="Measured shares of some samples, which correct all: a table.")
@options.named_values("--merge", "TYPE=LABEL", "Count a type under a coarser label of --known-proportions.")
@options.other
@click.option(
    "--method",
    default="gls",
    help="gls, nnls, rpc, nusvr, music, music2, instaprism, blade, scaden, dissect, or a trained network's .npz.",
)
@options.fitting
@click.option("--key", "key_added", default="deconv", help="The result's name in an h5ad.")
def deconvolve(**given: Any) -> None:
    """Deconvolve with a reference.

    BULK is a table, an h5ad, or the files or folder of single samples.

    \b
    Example:
      equimix deconvolve counts.tsv --reference cells.h5ad --donor donor -o result.csv --plot result.png
    """
    _load_work().deconvolve(**given)


@main.command(cls=Command)
@click.argument("bulk", type=INPUT, nargs=-1, required=True)
@click.option("-r", "--reference", type=INPUT, required=True, help="A saved reference of single cells.")
@click.option("--method", default="scaden", help="scaden or dissect.")
@options.method_option
@options.bulk_reading
@options.outputs("The network: .npz.")
@options.seed
def train(**given: Any) -> None:
    """Train a network once, for `deconvolve --method network.npz`.

    \b
    Example:
      equimix train counts.tsv --reference reference.h5ad -o network.npz
    """
    _load_work().train(**given)


@main.command(cls=Command)
@click.argument("bulk", type=INPUT, nargs=-1, required=True)
@click.option("--most", type=click.IntRange(2), metavar="N", help="The largest number to consider.  [default: 12]")
@options.covariates
@options.modality
@options.bulk_reading
@options.outputs("The criterion for each number: .csv or .tsv.", required=False)
@options.plot
def choose_n_types(**given: Any) -> None:
    """Judge how many cell types the samples are mixed from.

    \b
    Example:
      equimix choose-n-types counts.tsv --plot n_types.png
    """
    _load_results().choose_n_types(**given)


@main.command(cls=Command)
@options.result
@options.markers
@click.option("-r", "--reference", type=INPUT, help="A saved reference or a signature.")
@options.named_values("--rename", "COMPONENT=NAME", "Your own decision.")
@options.outputs("The named result: .h5ad, or .csv or .tsv with the proportions.", required=False)
def name(**given: Any) -> None:
    """Name the components that iecp found.

    \b
    Example:
      equimix name result.h5ad --markers blood -o result.h5ad
    """
    _load_results().name(**given)


@main.command(cls=Command)
@options.result
@click.option("--n-genes", type=COUNT, default=50, metavar="N", help="The most markers of a type.")
@click.option("--min-score", type=float, default=0.5, help="The least specificity, up to 1.")
@options.outputs("The markers: .csv or .tsv.", required=False)
def markers(**given: Any) -> None:
    """List each type's marker genes, and those of unexplained content.

    \b
    Example:
      equimix markers result.h5ad --n-genes 10
    """
    _load_results().markers(**given)


@main.command(cls=Command)
@options.result
@options.named_values("--merge", "TYPE=LABEL", "Add up the types of one label.")
@options.other
@options.outputs("The proportions: .csv or .tsv.", required=False)
def proportions(**given: Any) -> None:
    """Write a result's proportions, with types merged if asked.

    \b
    Example:
      equimix proportions result.h5ad --merge "CD4 T=T" --merge "CD8 T=T" -o coarse.csv
    """
    _load_results().proportions(**given)


@main.command(cls=Command)
@options.result
@click.option("--cell-type", "cell_types", metavar="TYPE", multiple=True, help="May be repeated.  [default: all]")
@click.option("--gene", "genes", metavar="GENE", multiple=True, help="May be repeated.  [default: all]")
@click.option("--groupby", metavar="COLUMN", help="Give a profile for each group instead of each sample.")
@options.outputs("A row for each sample and type: .h5ad, .csv or .tsv.")
def expression(**given: Any) -> None:
    """Estimate each type's expression in each sample.

    \b
    Example:
      equimix expression result.h5ad --groupby condition -o expression.csv
    """
    _load_results().expression(**given)


@main.command(cls=Command)
@options.result
@click.option("--by", metavar="COLUMN", required=True, help="The samples' groups, or a number.")
@click.option("--control", metavar="GROUP", help="What the other groups are compared with.  [default: the first]")
@options.covariates
@click.option("--subject", metavar="COLUMN", help="Which samples are of one person or animal.")
@click.option("--relative-to", metavar="TYPE", help="Test the shares as ratios to this type.")
@click.option("--samples", type=INPUT, help="A sample sheet, if the result lacks those columns.")
@click.option("--abundance", type=OUTPUT, help="Write the test of the shares: .csv or .tsv.  [default: print it]")
@click.option("--expression", type=OUTPUT, help="Write the test of the genes in each type: .csv or .tsv.")
@click.option("--abundance-plot", type=OUTPUT, help="Draw the shares by group: .png, .pdf or .svg.")
@click.option("--expression-plot", type=OUTPUT, help="Draw volcano plots; further contrasts get numbered files.")
def compare(**given: Any) -> None:
    """Test what differs between groups: shares, and genes within a type.

    RESULT is an h5ad from deconvolve or iecp.

    \b
    Example:
      equimix compare result.h5ad --by condition --control healthy --covariate age --expression genes.csv
    """
    _load_work().compare(**given)


@main.command(cls=Command)
@click.argument("sources", type=INPUT, nargs=-1, required=True)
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
def reference(**given: Any) -> None:
    """Build a reference once, to use many times.

    A SOURCE is single cells (h5ad or zarr, which are streamed, a 10x folder, or a table) or a table of profiles.
    Several are joined as studies.

    \b
    Example:
      equimix reference atlas.h5ad --cell-type cell_type --donor donor_id -o reference.h5ad
    """
    _load_work().reference(**given)


@main.command(cls=Command)
@click.argument("source", type=INPUT)
@options.labels
@options.counts_layer
@click.option("--by", metavar="COLUMN", multiple=True, help="Sum all cells of each group instead of drawing mixtures.")
@click.option("--n-samples", type=COUNT, metavar="N", help="How many mixtures.  [default: 30]")
@click.option(
    "--composition",
    type=click.Choice(["dirichlet", "even", "sparse", "pure", "mirror"]),
    help="How shares are drawn.  [default: dirichlet]",
)
@click.option("--n-cells", type=COUNT, metavar="N", help="Cells in a mixture.  [default: 500]")
@click.option("--depth", type=COUNT, metavar="N", help="Reads in a mixture.  [default: all of its cells']")
@click.option("--noise", type=float, help="For a signature: the standard deviation of noise.")
@click.option("--modality", type=click.Choice(["expression", "methylation"]), help="For a signature.")
@options.table
@options.outputs("The samples: .h5ad with their truth, or .csv or .tsv with genes in rows.")
@click.option("--truth", type=OUTPUT, help="Also write the true shares of cells: .csv or .tsv.")
@options.seed
def simulate(**given: Any) -> None:
    """Make bulk samples of known composition.

    SOURCE is single cells or a signature table.

    \b
    Example:
      equimix simulate cells.h5ad --n-samples 50 -o mixtures.h5ad
    """
    _load_work().simulate(**given)


@main.command(cls=Command)
@click.argument("result", type=INPUT)
@click.option("--truth", type=INPUT, help="A samples x types table, or a simulation's h5ad.  [default: RESULT's own]")
@click.option("--key", metavar="NAME", multiple=True, help="Which results of an h5ad.  [default: all]")
@click.option("--by", type=click.Choice(["result", "cell_type", "sample", "entry"]), default="result")
@options.merge
@click.option("-o", "--output", "outputs", type=OUTPUT, multiple=True, help="Write .csv or .tsv instead of printing.")
@options.plot
def evaluate(**given: Any) -> None:
    """Score results against known proportions.

    RESULT is an h5ad, or a table of proportions with a row for each sample.

    \b
    Example:
      equimix evaluate result.csv --truth flow.csv --by cell_type
    """
    _load_work().evaluate(**given)


@main.command(cls=Command)
@click.argument("cells", type=INPUT)
@options.labels
@options.counts_layer
@click.option("--method", "methods", multiple=True, default=["gls"], help="A method to try. May be repeated.")
@click.option("--n-repeats", type=COUNT, default=10, metavar="N", help="How many splits of the donors.")
@click.option("--n-reference", type=COUNT, metavar="N", help="Donors in a reference.")
@click.option("--n-test", type=COUNT, metavar="N", help="Test donors of each condition.")
@click.option("--bulk", type=INPUT, help="Score these real samples instead of held-out donors.")
@click.option("--truth", type=INPUT, help="Their measured proportions: a samples x types table.")
@click.option("--scale", metavar="NAME", help="Their scale: linear, or the logarithm to undo, such as log2.")
@options.merge
@options.unit
@options.outputs("Every estimate and metric: .csv or .tsv.")
@options.plot
@options.seed
def benchmark(**given: Any) -> None:
    """Compare methods and references on held-out donors.

    CELLS is single cells, or a reference that was built with donors.

    \b
    Example:
      equimix benchmark cells.h5ad --donor donor --method gls --method music -o scores.csv --plot scores.png
    """
    _load_work().benchmark(**given)


@main.command(cls=Command)
@click.option("-o", "--output", type=OUTPUT, default="equimix-demo.h5ad", help="The mixtures and results.")
@click.option("--plot", type=OUTPUT, default="equimix-demo.png", help="The figure.")
@options.seed
def demo(**given: Any) -> None:
    """Mix two groups from real blood cells, deconvolve them, and compare them."""
    _load_work().demo(**given)
