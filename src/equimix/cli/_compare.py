"""The subcommand that tests between groups."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from .. import pl, tl
from . import _files as files
from ._files import FIGURES, TABLES, Writer
from ._results import read_stored


def compare(
    *,
    result: Path,
    samples: Path | None,
    abundance: Path | None,
    expression: Path | None,
    abundance_plot: Path | None,
    expression_plot: Path | None,
    relative_to: str | None,
    **options: Any,
) -> None:
    """Run :func:`equimix.tl.differential_abundance` and, if asked, :func:`equimix.tl.differential_expression`."""
    targets = [(abundance, TABLES), (expression, TABLES), (abundance_plot, FIGURES), (expression_plot, FIGURES)]
    files.check_outputs(targets, [result, samples])
    adata = read_stored(result, samples)
    shares = tl.differential_abundance(adata, relative_to=relative_to, **options)
    writers: dict[Path | None, Writer] = {
        abundance_plot: files.figure_writer(
            partial(pl.differential_abundance, adata, relative_to=relative_to, **options)
        ),
    }
    if expression or expression_plot:
        genes = tl.differential_expression(adata, **options)
        writers[expression] = files.table_writer(genes)
        for number, contrast in enumerate(genes["contrast"].unique(), start=1):
            path = expression_plot
            if path is not None and number > 1:
                targets.append((path := path.with_stem(f"{path.stem}-{number}"), FIGURES))
            writers[path] = files.figure_writer(partial(pl.differential_expression, genes, contrast=contrast))
        files.check_outputs(targets, [result, samples])
    files.deliver(shares, [abundance] if abundance else [], others=writers)
