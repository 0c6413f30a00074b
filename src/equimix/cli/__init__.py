"""The ``equimix`` command. Each subcommand reads its files, calls the function of its name, and writes.

Subcommands import what loads NumPy or pandas only when they run, so that help is instant.
"""

import click

from ._compare import compare
from ._deconvolve import deconvolve, train
from ._demo import demo
from ._iecp import choose_n_types, iecp, markers, name
from ._reference import reference, references
from ._results import expression, proportions
from ._simulate import benchmark, evaluate, simulate

__all__ = ["main"]


@click.group(
    commands=[
        *(deconvolve, train, reference, references),
        *(iecp, choose_n_types, name, markers),
        *(proportions, expression, compare),
        *(simulate, evaluate, benchmark, demo),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="equimix")
def main() -> None:
    """Estimate which cell types bulk samples are made of, with or without a single-cell reference."""
