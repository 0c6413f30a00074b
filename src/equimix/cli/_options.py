"""Options that several subcommands share. They are named as the functions' keywords are."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Any]


class _FileOrName(click.Path):
    """An input that may also be the name of a ready reference."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if Path(value).exists():
            return super().convert(value, param, ctx)
        from .._utils.messages import listing
        from ..datasets._convert import is_ready, ready_names

        if not is_ready(value):
            self.fail(f"{value!r} does not exist, and is no ready reference: {listing(ready_names(), 50)}.", param, ctx)
        return Path(value)


INPUT = click.Path(exists=True, path_type=Path)
REFERENCE = _FileOrName(path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
COUNT = click.IntRange(1)


def together(*decorators: Decorator) -> Decorator:
    """Several options as one, listed in this order."""

    def decorate(command: Callable[..., Any]) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def named_values(name: str, metavar: str, help_text: str, value_type: click.ParamType = click.STRING) -> Decorator:
    """A repeatable NAME=VALUE option, given to the command as a dict."""

    def as_dict(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
        if wrong := [pair for pair in pairs if "=" not in pair]:
            raise click.BadParameter(f"{wrong[0]!r} is not of the form {metavar}.")
        return {key: value_type(value, option, context) for key, _, value in (pair.partition("=") for pair in pairs)}

    return click.option(name, metavar=metavar, multiple=True, callback=as_dict, help=f"{help_text} May be repeated.")


def outputs(help_text: str, *, required: bool = True) -> Decorator:
    """The repeatable ``-o``."""
    help_text += " May be repeated." + ("" if required else "  [default: print the table]")
    return click.option("-o", "--output", "outputs", type=OUTPUT, multiple=True, required=required, help=help_text)


def _reading(name: str, **attributes: Any) -> Decorator:
    """An option for the reader of a file. The command gets all of them as one dict, ``reading``."""

    def gather(context: click.Context, option: click.Parameter, value: object) -> None:
        context.params.setdefault("reading", {})[option.name] = value

    return click.option(name, expose_value=False, callback=gather, **attributes)


def given(settings: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set."""
    return {
        name: value
        for name, value in settings.items()
        if value is not None and not (isinstance(value, dict) and not value)
    }


def take(settings: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove these options, and return those that were given."""
    return given({name: settings.pop(name) for name in names})


bulk = click.argument("bulk", type=INPUT, nargs=-1, required=True)
seed = click.option("--seed", "rng", type=click.IntRange(0), default=0, metavar="N", help="Seed for random numbers.")
plot = click.option("--plot", type=OUTPUT, help="Also draw a figure: .png, .pdf or .svg.")
modality = click.option(
    "--modality", type=click.Choice(["expression", "methylation"]), help="[default: by the genes' names]"
)
unit = click.option("--unit", type=click.Choice(["cells", "rna"]), default="cells", help="What the proportions are of.")
merge = named_values("--merge", "TYPE=LABEL", "Count an estimated type under the truth's label.")
cell_size = named_values("--cell-size", "TYPE=SIZE", "RNA per cell of a type, in any unit.", click.FLOAT)
covariates = click.option(
    "--covariate", "covariates", metavar="COLUMN", multiple=True, help="An annotation to adjust for. May be repeated."
)
counts_layer = click.option("--layer", metavar="NAME", help="Where the cells' counts are: a layer, X or raw.")
table = together(
    _reading("--genes-in", type=click.Choice(["rows", "columns"]), help="Where a table has its genes."),
    _reading("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark."),
    _reading("--sheet", metavar="NAME", help="The worksheet of a workbook, or the table in an R file."),
)
labels = together(
    click.option("--cell-type", metavar="COLUMN", help="The cells' column of types.  [default: cell_type]"),
    click.option("--donor", metavar="COLUMN", help="The cells' column of donors, if not donor or donor_id."),
    click.option("--condition", metavar="COLUMN", help="The cells' column of conditions."),
)
bulk_reading = together(
    click.option("--layer", metavar="NAME", help="The layer of an h5ad that holds the bulk's values."),
    click.option(
        "--scale", metavar="NAME", help="linear, or the logarithm to undo, such as log2 or log2p1; percent or mvalue."
    ),
    _reading("--samples", type=INPUT, help="A sample sheet."),
    table,
    _reading("--strand", type=click.Choice(["unstranded", "forward", "reverse"]), help="Which of STAR's counts."),
)
method_option = named_values("--method-option", "NAME=VALUE", "A setting of the method, such as max_iter=50.")
fitting = together(
    method_option,
    click.option("--interval", type=float, help="Add intervals of this coverage, such as 0.9."),
    modality,
    bulk_reading,
    outputs("The result: .h5ad with everything, or .csv or .tsv with the proportions.", required=False),
    click.option("--quality", type=OUTPUT, help="Also write each sample's fit and flag: .csv or .tsv."),
    click.option("--report", type=OUTPUT, help="Also write one page for a collaborator: .html."),
    plot,
    click.option("--groupby", metavar="COLUMN", help="Group the figure's samples by this annotation."),
    seed,
)
result = together(
    click.argument("result", type=INPUT),
    click.option("--key", metavar="NAME", help="Which result, if there are several."),
)
markers = click.option(
    "--markers",
    metavar="FILE|TISSUE",
    help="A table of types and genes, a GMT file, or blood, brain, pancreas or tumour.",
)
other = click.option(
    "--other", is_flag=True, help="In a table, give proportions of the whole sample, with the unexplained as other."
)
