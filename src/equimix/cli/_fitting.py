"""What ``deconvolve`` and ``iecp`` do around their fit."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import io, pl
from .._utils.messages import InputError, require_choice

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from ..methods.base import Method

_AS_JSON = {"True": "true", "False": "false", "None": "null"}


def fit(
    run: Callable[..., object],
    *,
    bulk: Sequence[Path],
    reading: dict[str, Any],
    outputs: Sequence[Path],
    plot: Path | None,
    groupby: str | None,
    method: str,
    method_option: dict[str, str],
    quality: Path | None,
    report: Path | None,
    also_read: dict[str, Path | None],
    other: bool = False,
    **settings: Any,
) -> None:
    """Check the outputs, read the samples, ``run`` the function on them, and write what was asked for."""
    from .._utils.atomic import require_storable
    from ..io._anndata import is_anndata
    from ..io._bulk import bulk_files
    from . import _files as files

    read = bulk_files(bulk, reading["samples"])
    kept = read.pop() if len(read) == 1 and is_anndata(read[0]) else None
    targets = [
        *((path, files.H5AD + files.TABLES) for path in outputs),
        (plot, files.FIGURES),
        (quality, files.TABLES),
        (report, (".html",)),
    ]
    also_read["sample sheet"] = reading["samples"]
    files.check_outputs(targets, [*read, *also_read.values()], kept)
    configured = configure(method, method_option)
    adata = io.read_bulk(bulk, **reading)
    if any(map(files.is_h5ad, outputs)):
        require_storable(adata)
    if groupby is not None:
        if plot is None and report is None:
            raise InputError("--groupby is for the figure. Add --plot or --report, or leave it out.")
        from ..pl._style import groups_of

        groups_of(adata, groupby)
    run(adata, method=configured, **settings)
    key = settings["key_added"]
    inputs = {"bulk": bulk, **{role: [path] for role, path in also_read.items()}}
    others: dict[Path | None, files.Writer] = {
        plot: files.figure_writer(lambda: pl.summary(adata, key, groupby=groupby)),
        quality: partial(_write_quality, adata, key),
        report: report_writer(adata, key, inputs=inputs, groupby=groupby),
    }
    files.deliver(files.proportions_table(adata, key, other=other), outputs, adata, others)


def _write_quality(adata: AnnData, key: str, path: Path) -> None:
    from ..io._report_tables import quality_table
    from ._files import table_writer

    table_writer(quality_table(adata, key))(path)


def report_writer(adata: AnnData, key: str | pd.DataFrame | None, **content: Any) -> Callable[[Path], None]:
    """Make the page, and load the plots for it, only when it is written."""

    def write(path: Path) -> None:
        import matplotlib.pyplot as plt

        from ..io._report import report_page

        plt.switch_backend("agg")  # a cluster has no display
        path.write_text(report_page(adata, key, **content), encoding="utf-8")

    return write


def configure(name: str, settings: dict[str, str]) -> Method:
    """The method that ``--method`` and ``--method-option`` describe."""
    from ..methods.base import Method, find_method
    from ._files import NETWORKS

    if name.lower().endswith(NETWORKS):
        if settings:
            raise InputError("A trained model's settings are fixed. Leave out --method-option.")
        return io.read_model(name)
    method: Any = find_method(name, Method)
    defaults, values = method.options(), {}
    for setting, text in settings.items():
        require_choice(setting, defaults, f"setting of {method.name}")
        try:
            values[setting] = text if isinstance(defaults[setting], str) else json.loads(_AS_JSON.get(text, text))
        except json.JSONDecodeError:
            if isinstance(defaults[setting], int | float):
                raise InputError(
                    f"The setting {setting} takes a value like {defaults[setting]}, not {text!r}."
                ) from None
            values[setting] = text
    return replace(method, **values) if values else method
