"""Bulk samples from any file, or from a file for each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import anndata as ad
import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from .._adata.check import looks_log_scaled
from .._adata.genes import are_probes
from .._utils.matrix import indicator
from .._utils.messages import InputError, Parameter, listing, logger, progress, require_choice, warn
from ._anndata import is_anndata, read_anndata
from ._formats import Strand, read_any
from ._names import Axis, date_damaged, gene_axis, sample_name
from ._numbers import Decimal
from ._r import is_r, read_r_table
from ._sheet import SampleSheet, typed, updated
from ._sites import read_sites, site_format
from ._table import Table
from ._text import PathLike, Text, existing, reading

_STAR_FILE = re.compile(r"(ReadsPerGene\.out\.tab|star_gene_counts\.tsv|\.genes\.results|^quant(\.genes)?\.sf)(\.gz)?$")
# Bismark writes several of these for a sample; the first kind that a folder has is read.
_SITE_FILES = (r"(?<!zero)\.cov", r"\.cov", r"\.bed(methyl)?", r"C(pG|X)_report\.txt", r"\.bedgraph", r"\.methylkit")
_TABLE_FILE = re.compile(r"^[^.~].*\.(txt|tsv|csv|tab|counts?|htseq|out)(\.gz)?$", re.IGNORECASE)


def read_bulk(
    path: PathLike | Iterable[PathLike],
    samples: PathLike | None = None,
    *,
    genes_in: Literal["rows", "columns"] | None = None,
    decimal: Literal[".", ","] | None = None,
    strand: Literal["unstranded", "forward", "reverse"] | None = None,
    sheet: str | None = None,
) -> ad.AnnData:
    r"""Read bulk samples as an AnnData of samples x genes.

    Reads h5ad, zarr, delimited text (gzipped too), xlsx, featureCounts, GCT, GEO series matrices, CIBERSORTx mixtures,
    R's .rds and .rda, and STAR, HTSeq, RSEM, salmon, Bismark or bedMethyl files of one sample each. :doc:`/files` gives
    the rules.

    Parameters
    ----------
    path
        A file; or a folder or list of files, whose samples are put together.
    samples
        A sample sheet: a table with a row for each sample or run, and a column that holds the samples' names.
    genes_in
        Where a table has its genes. By default it is inferred from the names; if they are ambiguous, an error says so.
    decimal
        The decimal mark. By default it is inferred from the numbers; if they are ambiguous, an error says so.
    strand
        Which of STAR's three columns to take. By default, the one that fits each library.
    sheet
        The worksheet or R object, if the file has several tables.

    Returns
    -------
    The values in ``X``, a table's annotation columns in ``var``, and the sample sheet in ``obs``.
    An h5ad or zarr comes back with everything in it. Sequenced methylation has its numbers of reads in
    ``layers["coverage"]``.

    See Also
    --------
    equimix.io.read_reference : Read single cells or profiles.
    equimix.tl.deconvolve : Estimate proportions from a reference.
    equimix.tl.iecp : Estimate proportions without one.

    Examples
    --------
    >>> import equimix as em, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "counts.csv")
    ...     _ = path.write_text("gene;Length;007;NA\nCD3E;1534;12,5;3\nLYZ;1490;0;840\n")
    ...     bulk = em.io.read_bulk(path)
    >>> bulk.to_df()
         CD3E    LYZ
    007  12.5    0.0
    NA    3.0  840.0
    """
    check_options(genes_in, decimal)
    require_choice(strand, (None, "unstranded", "forward", "reverse"), "strand")
    sample_sheet = None if samples is None else SampleSheet.of(samples)
    files = bulk_files(path, sample_sheet.path if sample_sheet else None)
    if len(files) == 1 and is_anndata(files[0]):
        adata = read_anndata(files[0])
    elif any(map(site_format, files)):
        adata = read_sites(files)
    else:
        tables = [
            _read_file(file, genes_in, decimal, strand, sheet, sample_sheet, is_one_of_many=len(files) > 1)
            for file in progress(files, "Reading")
        ]
        adata = _assemble(tables, files)
    if sample_sheet is not None:
        with reading(sample_sheet.path):
            for name, column in sample_sheet.describe(adata.obs_names).items():
                adata.obs[name] = (updated(adata.obs[name], column) if name in adata.obs else column).array
    return adata


def check_options(genes_in: Axis | None, decimal: Decimal | None) -> None:
    """Refuse a misspelled option before any reading."""
    require_choice(genes_in, (None, "rows", "columns"), "axis for the genes")
    require_choice(decimal, (None, ".", ","), "decimal mark")


def bulk_files(path: PathLike | Iterable[PathLike], sheet_path: Path | None = None) -> list[Path]:
    """The files that :func:`read_bulk` reads, those inside folders included."""
    given = [path] if isinstance(path, str | pd.DataFrame) or not isinstance(path, Iterable) else path
    files = []
    for place in map(existing, given):  # type: ignore[arg-type]
        if not place.is_dir() or is_anndata(place):
            files.append(place)
            continue
        # An aligner's folder also holds logs and junctions, and may have a folder for each sample.
        below = list(_files_below(place))
        found = [file for file in below if _STAR_FILE.search(file.name)]
        by_gene = {file.parent for file in found if file.name.startswith("quant.genes")}
        found = [file for file in found if not (file.name.startswith("quant.sf") and file.parent in by_gene)]
        for ending in _SITE_FILES:
            pattern = re.compile(rf"{ending}(\.gz)?$", re.IGNORECASE)
            named = [] if found else [file for file in below if pattern.search(file.name)]
            found = named if any(map(site_format, named)) else found
        found = found or [file for file in place.iterdir() if _TABLE_FILE.match(file.name) and file.is_file()]
        found = [file for file in found if sheet_path is None or not file.samefile(sheet_path)]
        if not found:
            raise InputError(
                f"The folder {place} holds no STAR, HTSeq or other count files. Give the files themselves."
            )
        files += sorted(found)
    if not files:
        raise InputError("The list of files is empty.")
    return files


def _files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Through the links that workflow managers make, except those that lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.glob("[!.]*"):
        if not path.exists():
            raise InputError(f"The link {path} leads nowhere. Restore what it pointed to, or remove it.")
        yield from _files_below(path, above | {real}) if path.is_dir() else [path]


def _read_file(
    path: Path,
    genes_in: Axis | None,
    decimal: Decimal | None,
    strand: Strand | None,
    sheet: str | None,
    sample_sheet: SampleSheet | None,
    *,
    is_one_of_many: bool,
) -> Table:
    with reading(path):
        if is_anndata(path):
            raise InputError("An AnnData cannot be read together with other files. Join them with `anndata.concat`.")
        table = (
            read_r_table(path, sheet) if is_r(path) else read_any(Text.of(path, sheet), decimal=decimal, strand=strand)
        )
        if genes_in is None and is_one_of_many and len(table.columns) == 1:
            genes_in = "rows"
        if genes_in is None and sample_sheet is not None:
            down, across = (
                sample_sheet.n_known(side.index.tolist()) / len(side) for side in (table.rows, table.columns)
            )
            if min(down, across) < 0.5 <= max(down, across):
                genes_in = "rows" if across > down else "columns"
        return combine_genes(oriented(table, genes_in), path)


def oriented(table: Table, genes_in: Axis | None) -> Table:
    """The table with its genes in rows."""
    if table.is_oriented:
        return table
    rows, columns = table.rows.index.tolist(), table.columns.index.tolist()
    genes_in = genes_in or gene_axis(rows, columns, table.corner)
    if genes_in is None and max(table.values.shape) >= max(5000, 10 * min(table.values.shape)):
        genes_in = "rows" if len(rows) > len(columns) else "columns"
        warn(f"No name is known as a gene's, so the {max(table.values.shape):,} {genes_in} were taken for the genes.")
    if genes_in is None:
        raise InputError(
            f"The names do not show whether the genes are the rows ({listing(rows, 3)}) or the columns "
            f"({listing(columns, 3)}). Say which with ",
            Parameter("genes_in", ...),
            " ('rows' or 'columns').",
        )
    return table if genes_in == "rows" else table.transposed()


def combine_genes(table: Table, path: Path) -> Table:
    """Sum the rows of each gene, and report names that have become dates."""
    genes = table.rows.index
    if damaged := date_damaged(genes.tolist()):
        warn(
            f"{path}: A spreadsheet has turned gene symbols into dates ({listing(sorted(damaged))}). They are kept as "
            "they are and will match no other table; export the original again, or use Ensembl ids."
        )
    if genes.is_unique:
        return table
    probe = table.values[:, :50].T
    probe = np.nan_to_num(probe.toarray() if hasattr(probe, "toarray") else probe)
    # Logarithms and beta values do not add up, and two symbols can become the same date.
    adds_up = probe.min() >= 0 and (probe.max() > 1 or not (probe % 1).any()) and not looks_log_scaled(probe)
    adds_up = adds_up and not are_probes(genes)
    apart = genes.isin(damaged) | (not adds_up)
    codes = pd.factorize(np.where(apart, -1 - np.arange(len(genes)), pd.factorize(genes)[0]))[0]
    first = np.unique(codes, return_index=True)[1]
    repeated = listing(genes[genes.duplicated() & ~genes.isin(damaged)].unique())
    if len(first) < len(genes):
        logger.warning("%s: The rows of each repeated gene (%s) were summed.", path, repeated)
    elif not adds_up:
        logger.warning("%s: These values do not add up, so repeated genes (%s) were numbered instead.", path, repeated)
    rows = table.rows.iloc[first]
    values = indicator(codes, len(first)) @ table.values if len(first) < len(genes) else table.values
    return replace(table, values=values, rows=rows.set_axis(make_index_unique(rows.index)))


def _assemble(tables: Sequence[Table], files: Sequence[Path]) -> ad.AnnData:
    genes = tables[0].rows.index
    for table, file in zip(tables, files, strict=True):
        if not table.rows.index.equals(genes):
            genes = genes[genes.isin(table.rows.index)]
            if 2 * len(genes) < max(len(table.rows), len(tables[0].rows)):
                raise InputError(
                    f"{file} has only {len(genes):,} genes in common with the files before it. It is cut short, "
                    "counted with another annotation or not a counts file; leave it out."
                )
    if (most := max(len(table.rows) for table in tables)) > len(genes):
        shortest = min(zip((len(table.rows) for table in tables), files, strict=True))[1]
        warn(f"The files list different genes ({shortest} the fewest); {len(genes):,} of {most:,} are in all and kept.")
    blocks = [
        table.values if table.rows.index.equals(genes) else table.values[table.rows.index.get_indexer(genes)]
        for table in tables
    ]
    obs = pd.concat([table.columns for table in tables]).fillna("")
    if len(obs) == len(files) > 1 and obs.index.nunique() == 1:  # every file heads its column alike, say "count"
        obs.index = pd.Index([sample_name(file.absolute()) for file in files], dtype=object)
    if not obs.index.is_unique:
        raise InputError(
            f"Several samples are named {listing(obs.index[obs.index.duplicated()].unique())}. Give each its own name. "
            "If these are cells headed by their type, the file is a reference."
        )
    if "strand" in obs and obs["strand"].nunique() > 1:
        warn(
            "The libraries differ in strandedness (see the samples' column 'strand'). To count all alike, pass ",
            Parameter("strand", ...),
            ".",
        )
    values = np.require(
        np.concatenate([block.T for block in blocks]) if len(blocks) > 1 else blocks[0].T, requirements=["C", "W"]
    )
    if (has_missing := np.isnan(values).any(axis=1)).any():
        first = int(has_missing.argmax())
        warn(
            f"Values are missing in the samples {listing(obs.index[has_missing])}; in the first, at "
            f"{listing(genes[np.isnan(values[first])])}. They were read as NaN."
        )
    return ad.AnnData(values, obs=typed(obs), var=typed(tables[0].rows.loc[genes]))
