"""What each subcommand does: check the outputs, read, call one function, write."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import click
import numpy as np
import pandas as pd

from .. import io, pl, pp, sim, tl
from .._adata.store import read_result, result_keys
from .._adata.truth import truth_in
from .._utils.atomic import require_storable
from .._utils.messages import InputError, listing, require_choice
from .._utils.storable import storable_table
from ..io._anndata import is_anndata, read_anndata
from ..io._bulk import bulk_files
from ..io._reference import open_source
from ..methods.base import Method, find_method
from ..reference import Reference
from . import _files as files
from ._compare import compare
from ._demo import demo
from ._files import FIGURES, H5AD, NETWORKS, TABLES
from ._report import quality_table, write_report
from ._results import marker_file

__all__ = ["benchmark", "compare", "deconvolve", "demo", "evaluate", "iecp", "reference", "simulate", "train"]

_TABLE_OPTIONS = ("genes_in", "decimal", "sheet")
_AS_JSON = {"True": "true", "False": "false", "None": "null"}
_LABEL_OPTIONS = ("cell_type", "donor", "condition")


def _take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove these options, and return those that were given."""
    return _given({name: options.pop(name) for name in names})


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in options.items()
        if value is not None and not (isinstance(value, dict) and not value)
    }


def iecp(*, equilibrate: str, markers: str | None, n_types: int | str | None, **options: Any) -> None:
    """Run :func:`equimix.tl.iecp`."""
    if n_types is None and markers is None:
        raise click.UsageError("Give --n-types, or --markers.")
    path = marker_file(markers)
    options |= {"equilibrate": {"yes": True, "no": False}.get(equilibrate, equilibrate), "n_types": n_types or "auto"}
    _fit(tl.iecp, also_read={"marker file": path}, markers=io.read_markers(path) if path else markers, **options)


def deconvolve(*, reference: Path, reference_layer: str | None, known_proportions: Path | None, **options: Any) -> None:
    """Run :func:`equimix.tl.deconvolve`."""
    sizes = options["cell_size"]
    options["cell_size"] = sizes if sizes.keys() - {"other"} else None
    building = _take(options, *_LABEL_OPTIONS, "cell_size")
    options |= {"cell_size": {"other": sizes["other"]}} if "other" in sizes else {}

    def run(adata: ad.AnnData, **settings: Any) -> None:
        try:
            built = io.read_reference(reference, layer=reference_layer, **building)
        except InputError as error:  # this command's options of those names are for the bulk
            message = str(error).replace("`layer=", "`reference_layer=")
            for name in (*_TABLE_OPTIONS, "scale"):
                message = message.replace(f"`{name}=", f"`equimix reference --{name.replace('_', '-')}=")
            raise InputError(message) from error
        tl.deconvolve(adata, built, known_proportions=_read_truth(known_proportions), **settings)

    _fit(run, also_read={"reference": reference, "measured shares": known_proportions}, **options)


def _fit(
    run: Callable[..., object],
    *,
    bulk: Sequence[Path],
    outputs: Sequence[Path],
    plot: Path | None,
    groupby: str | None,
    method: str,
    method_option: dict[str, str],
    quality: Path | None,
    report: Path | None,
    also_read: dict[str, Path | None],
    other: bool = False,
    **options: Any,
) -> None:
    read = bulk_files(bulk, options["samples"])
    kept = read.pop() if len(read) == 1 and is_anndata(read[0]) else None
    targets = [*((path, H5AD + TABLES) for path in outputs), (plot, FIGURES), (quality, TABLES), (report, (".html",))]
    also_read["sample sheet"] = options["samples"]
    files.check_outputs(targets, [*read, *also_read.values()], kept)
    configured = _configure(method, method_option)
    adata = io.read_bulk(bulk, **_take(options, "samples", "strand", *_TABLE_OPTIONS))
    if any(map(files.is_h5ad, outputs)):
        require_storable(adata)
    if groupby is not None:
        if plot is None and report is None:
            raise InputError("--groupby is for the figure. Add --plot, or leave it out.")
        from ..pl._style import groups_of

        groups_of(adata, groupby)
    run(adata, method=configured, **options)
    key = options["key_added"]
    inputs = {"bulk": bulk, **{role: [path] for role, path in also_read.items()}}
    others: dict[Path | None, files.Writer] = {
        plot: files.figure_writer(lambda: pl.summary(adata, key, groupby=groupby)),
        quality: lambda path: files.table_writer(quality_table(adata, key))(path),
        report: partial(write_report, adata, key, inputs=inputs, groupby=groupby),
    }
    files.deliver(files.proportions_table(adata, key, other=other), outputs, adata, others)


def train(
    *,
    bulk: Sequence[Path],
    reference: Path,
    method: str,
    method_option: dict[str, str],
    outputs: Sequence[Path],
    **options: Any,
) -> None:
    """Run :func:`equimix.tl.train`."""
    read = [*bulk_files(bulk, options["samples"]), options["samples"], reference]
    files.check_outputs([(path, NETWORKS) for path in outputs], read)
    configured: Any = _configure(method, method_option)
    adata = io.read_bulk(bulk, **_take(options, "samples", "strand", *_TABLE_OPTIONS))
    network = tl.train(adata, io.read_reference(reference), method=configured, **options)
    files.write_all(dict.fromkeys(outputs, network.write))
    click.echo(repr(network))


def _configure(name: str, settings: dict[str, str]) -> Method:
    if name.lower().endswith(NETWORKS):
        if settings:
            raise InputError("A trained network's settings are fixed. Leave out --method-option.")
        return io.read_network(name)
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


@contextmanager
def _unfinished(path: Path, options: dict[str, Any]) -> Iterator[ad.AnnData | pd.DataFrame]:
    with open_source(path, **_take(options, *_TABLE_OPTIONS)) as source:
        if isinstance(source, Reference):
            raise InputError(f"{path} is a finished reference. Give the single cells or the table that it came from.")
        yield source


def reference(
    *,
    sources: Sequence[Path],
    labels: Sequence[Path],
    merge: dict[str, str],
    outputs: Sequence[Path],
    plot: Path | None,
    **options: Any,
) -> None:
    """Run :func:`equimix.pp.reference` on each source, and join them."""
    files.check_outputs([*((path, H5AD) for path in outputs), (plot, FIGURES)], [*sources, *labels])
    unlabelled = [path for path in sources if len(sources) == 1 or not is_anndata(path) and path.is_dir()]
    if len(labels) > len(unlabelled):
        raise InputError(f"There are {len(labels)} tables of --labels for {len(unlabelled)} 10x folders.")
    tables, reading, parts = dict(zip(unlabelled, labels, strict=False)), _take(options, *_TABLE_OPTIONS), {}
    for path in sources:
        name = path.stem if [other.stem for other in sources].count(path.stem) == 1 else str(path)
        with open_source(path, labels=tables.get(path), **reading) as source:
            own = _given(options) if len(sources) == 1 else _for_source(source, _given(options))
            if isinstance(source, Reference) and own.keys() - {"rng"}:
                raise InputError(f"{path} is a finished reference. Give the cells or the table that it came from.")
            parts[name] = source if isinstance(source, Reference) else pp.reference(source, **own)
    built = Reference.concat(parts, labels=merge) if len(parts) > 1 else parts[name].merge_types(merge)
    files.write_all(dict.fromkeys(outputs, built.write), plot, lambda: pl.reference(built))
    click.echo(repr(built))


def _for_source(source: Reference | ad.AnnData | pd.DataFrame, options: dict[str, Any]) -> dict[str, Any]:
    """Among several sources, the columns and layer are for the cells and the scale for the tables."""
    if isinstance(source, Reference):
        return {}
    own = ("scale", "cell_size") if isinstance(source, pd.DataFrame) else options.keys() - {"scale"}
    return {name: options[name] for name in own if name in options}


def simulate(*, source: Path, outputs: Sequence[Path], truth: Path | None, by: Sequence[str], **options: Any) -> None:
    """Run :func:`equimix.sim.mixtures`, or :func:`equimix.sim.pseudobulk`."""
    files.check_outputs([*((path, H5AD + TABLES) for path in outputs), (truth, TABLES)], [source])
    if truth is None and not any(map(files.is_h5ad, outputs)):
        raise InputError("A table of samples cannot hold their true shares. Add --truth, or write an .h5ad.")
    with _unfinished(source, options) as cells:
        if by:
            summing = _take(options, "cell_type", "layer")
            if unused := [f"--{name.replace('_', '-')}" for name in _given(options) if name != "rng"]:
                raise InputError(f"--by sums all cells of each group, so it cannot go with {listing(unused)}.")
            adata = sim.pseudobulk(cells, by=list(by), **summing)
        else:
            adata = sim.mixtures(cells, **_given(options))
    writers = {path: files.h5ad_writer(adata) if files.is_h5ad(path) else files.bulk_writer(adata) for path in outputs}
    if truth is not None:
        writers[truth] = files.table_writer(files.proportions_table(adata, "truth"))
    files.write_all(writers)


def _read_truth(path: Path | None, unit: str | None = None) -> pd.DataFrame | None:
    if path is None:
        return None
    if not is_anndata(path):
        return files.read_proportions(path)
    simulated = read_anndata(path)
    if "truth" not in simulated.obsm:
        raise InputError(f"{path} holds no true shares. Give a simulation, or a samples x types table.")
    return simulated.obsm[truth_in(unit, simulated)]


def evaluate(
    *, result: Path, truth: Path | None, key: Sequence[str], outputs: Sequence[Path], plot: Path | None, **options: Any
) -> None:
    """Run :func:`equimix.tl.evaluate`."""
    files.check_outputs([*((path, TABLES) for path in outputs), (plot, FIGURES)], [result, truth])
    if is_anndata(result):
        adata = read_anndata(result)
    else:
        estimate = files.read_proportions(result)
        if not np.isfinite(estimate.to_numpy()).all() or estimate.to_numpy().max() > 1 + 1e-6:
            raise InputError(f"{result} must hold an estimate from 0 to 1 for every sample and type.")
        key = key or ["estimate"]
        tables = {"estimate": storable_table(estimate.to_numpy(), estimate.index, estimate.columns)}
        adata = ad.AnnData(obs=estimate[[]], obsm=tables)
    keys = list(key or result_keys(adata))
    units = {read_result(adata, name).unit for name in keys}
    if len(units) > 1 and truth is not None and is_anndata(truth):
        raise InputError(f"The results ({listing(keys)}) differ in unit, and so in their truth. Choose with --key.")
    known = _read_truth(truth, next(iter(units), None))
    if plot is not None and len(keys) > 1:
        raise InputError(f"The figure shows one result, and there are several ({listing(keys)}). Choose with --key.")
    scores = tl.evaluate(adata, keys, truth=known, **options)
    figure = files.figure_writer(lambda: pl.accuracy(adata, keys[0], truth=known, merge=options["merge"]))
    files.deliver(scores, outputs, others={plot: figure})


def benchmark(
    *, cells: Path, bulk: Path | None, truth: Path | None, outputs: Sequence[Path], plot: Path | None, **options: Any
) -> None:
    """Run :func:`equimix.tl.benchmark`."""
    read = [cells, truth, *(bulk_files(bulk) if bulk else ())]
    files.check_outputs([*((path, TABLES) for path in outputs), (plot, FIGURES)], read)
    if bulk is not None:
        options |= {"bulk": io.read_bulk(bulk), "truth": _read_truth(truth, options["unit"])}
    elif truth is not None:
        raise InputError("--truth is for real samples. Add --bulk, or leave it out.")
    with open_source(cells) as source:
        table = tl.benchmark(source, **_given(options))
    files.write_all(dict.fromkeys(outputs, files.table_writer(table)), plot, lambda: pl.benchmark(table))
    files.show(
        table.groupby(["method", "matching"], observed=True, sort=False)[["rmse", "r", "ccc"]].median().reset_index()
    )
    if table["estimate"].isna().all():
        raise InputError(f"Every fit failed, the first with: {table['failure'].iloc[0]}")
