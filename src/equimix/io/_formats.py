"""The layouts of particular programs and repositories."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from .._adata.genes import are_probes
from .._utils.messages import Function, InputError, listing, logger
from ._layout import Layout, find_layout
from ._names import heads_genes, heads_names, heads_samples, sample_name
from ._numbers import Decimal
from ._sites import site_format
from ._table import Table, read_table
from ._text import Text

Strand: TypeAlias = Literal["unstranded", "forward", "reverse"]

_STRANDS = ("unstranded", "forward", "reverse")
_READS = re.compile(r"(.*[ ._-])?(cov|coverage|depth|reads|total)([ ._-].*|\d*)", re.IGNORECASE)
_MOST_ATTRIBUTES = 8
_GDC_STRANDS = ["unstranded", "stranded_first", "stranded_second"]


def read_any(text: Text, *, decimal: Decimal | None, strand: Strand | None = None, as_sparse: bool = False) -> Table:
    """Read a table in whichever layout it has."""
    with text.open() as handle:
        opening = handle.readline(100).lstrip('"')
    if opening.startswith(("!Series_", "!Sample_")):
        return _read_series_matrix(text, decimal)
    if re.match(r"#1\.[23]\b", opening):
        return _read_gct(text, decimal)
    if text.worksheet is None and (sites := site_format(text.path)):
        raise InputError(
            f"This is one sample's {sites[0].name} file. Read such files with ",
            Function("io.read_bulk"),
            " and a sheet of their cell types, and pass the result to ",
            Function("pp.reference"),
            ".",
        )
    if opening.startswith("track type=") or ".bedgraph" in map(str.lower, text.path.suffixes):
        raise InputError("A bedGraph of four columns has no numbers of reads. Give Bismark's .cov or a bedMethyl file.")
    layout = _htseq_with_attributes(text) or find_layout(text)
    if {"NumReads", "est_counts", "IsoPct"} & {*layout.header} and ".genes.sf" not in text.path.name:
        raise InputError(
            "These are estimates by transcript (salmon, kallisto or RSEM). Sum them to genes with pytximport, whose "
            "AnnData equimix takes as it is."
        )
    if layout.header[0] == "Status" and any(cells[0] == "Assigned" for _, cells in text.glimpse()):
        raise InputError(
            "This is featureCounts' summary. The counts are in the file of the same name without .summary."
        )
    table = read_table(text, layout, decimal, as_sparse=as_sparse)
    refuse_other_shapes(table)
    names = table.columns.index.tolist()
    if names[:3] == _GDC_STRANDS or (not table.has_header and len(names) == 3 and "N_noFeature" in table.summaries):
        return _choose_strand(table, text.path, strand)
    for counts in ("expected_count", "NumReads"):
        if counts in names:
            return _one_sample(table, text.path, names.index(counts))
    if not table.has_header:
        if len(names) > 1 and re.fullmatch(r"chr\w+", table.rows.index[0]):
            raise InputError(
                "The rows are places in the genome, but not as a Bismark or bedMethyl file has them, with tabs and "
                "plain numbers. Give the program's own file, or add a header: 'chr', 'pos' and the samples' names."
            )
        if len(names) > 1:
            raise InputError(
                f"The columns have no names: the first row, {table.rows.index[0]!r}, holds numbers. Add a header; if "
                "this is one, write 'gene' in its first cell."
            )
        return _one_sample(table, text.path, 0)
    is_featurecounts = {"Chr", "Start", "End"} <= {*layout.header}
    if len(table.rows.columns) and not (is_featurecounts or layout.locus):
        logger.warning("%s: The columns %s were set aside as annotation.", text.path, listing(table.rows, most=20))
    return replace(table, is_oriented=is_featurecounts or table.is_oriented)


def _htseq_with_attributes(text: Text) -> Layout | None:
    """Only HTSeq's own counters, at the file's end, show that the columns before the last are no samples."""
    first = next(text.rows(), (0, [""]))[1]
    if heads_names(first[0]) or not (2 < len(first) <= _MOST_ATTRIBUTES and first[-1].isdecimal()):
        return None
    counter = next((cells for _, cells in text.rows() if cells[0] == "__no_feature"), [])
    if len(counter) != len(first) or any(counter[1:-1]):
        return None
    return Layout([""] * len(first), 0, 0, [len(first) - 1], has_header=False)


def refuse_other_shapes(table: Table) -> None:
    """Refuse tables whose columns are not one for each sample."""
    reads = [name for name in table.columns.index if _READS.fullmatch(name)]
    if (
        len(table.columns) / 3 <= len(reads) <= len(table.columns) / 2
        and are_probes(table.rows.index)
        and (table.values[:1000] > 2).sum()
    ):
        raise InputError(
            f"The columns {listing(reads)} hold numbers of reads. Keep one column of beta values for each sample (from "
            "methylKit: percMethylation), or give each sample's Bismark or bedMethyl file, whose reads are kept."
        )
    labels = {table.corner: table.rows.index, **dict(table.rows.items())}
    genes = [name for name, column in labels.items() if heads_genes(name) and 2 * column.nunique() <= len(column)]
    samples = [name for name, column in labels.items() if heads_samples(name) and 2 * column.nunique() <= len(column)]
    if genes and samples and labels[genes[0]].nunique() * labels[samples[0]].nunique() <= 2 * len(table.rows):
        raise InputError(
            f"This is a long table, with a row for each {samples[0]!r} and {genes[0]!r}. Pivot it to a column for each "
            "sample, or give the samples' own files."
        )


def _one_sample(table: Table, path: Path, column: int, **about: str) -> Table:
    columns = pd.DataFrame(about, index=pd.Index([sample_name(path.absolute())], dtype=object))
    return replace(table, values=table.values[:, [column]], columns=columns, is_oriented=True)


def _choose_strand(table: Table, path: Path, strand: Strand | None) -> Table:
    """STAR counts every library three ways. A stranded one has nearly all of its reads on one strand."""
    if strand is None:
        forward, reverse = np.asarray(table.values[:, 1:3].sum(axis=0)).ravel()
        strand = "forward" if forward > 4 * reverse else "reverse" if reverse > 4 * forward else "unstranded"
        logger.info("%s: Using the %s counts.", path, strand)
    return _one_sample(table, path, _STRANDS.index(strand), strand=strand)


def _read_gct(text: Text, decimal: Decimal | None) -> Table:
    opening = list(islice(text.rows(), 3))
    if len(opening) < 3 or len(opening[1][1]) not in (2, 4) or not all(map(str.isdecimal, opening[1][1])):
        raise InputError("A GCT file has the table's size on its second line, and the header on its third.")
    n_genes, n_samples, n_gene_fields, n_sample_fields = [*map(int, opening[1][1]), 1, 0][:4]
    (_, header), *fields = rows = list(islice(text.rows(), 2, 3 + n_sample_fields))
    first = 1 + n_gene_fields
    if len(header) != first + n_samples:
        raise InputError(f"The third line of this GCT file must be its header, of {first + n_samples:,} fields.")
    table = read_table(text, Layout(header, rows[-1][0], 0, list(range(first, len(header)))), decimal)
    if not 0 <= n_genes - len(table.rows) <= len(table.summaries):
        raise InputError(
            f"The second line announces {n_genes:,} genes, but there are {len(table.rows):,}. "
            "Fetch the file again if it was cut short, or correct that line."
        )
    about = {cells[0]: (cells[first:] + [""] * n_samples)[:n_samples] for _, cells in fields}
    return replace(table, columns=pd.DataFrame(about, index=table.columns.index), is_oriented=True)


def _read_series_matrix(text: Text, decimal: Decimal | None) -> Table:
    about: dict[str, dict[int, str]] = {}
    rows = text.rows()
    for _, (label, *cells) in rows:
        if label == "!series_matrix_table_begin":
            break
        for sample, cell in enumerate(cells):
            if label.startswith("!Sample_characteristics") and cell:  # samples need not list theirs in the same order
                name, colon, value = cell.partition(":")
                name = (name.strip() if colon else "characteristics") + ("_ch2" if label.endswith("_ch2") else "")
                values, value = about.setdefault(name, {}), (value or cell).strip()
                values[sample] = f"{values[sample]}; {value}" if sample in values else value
            elif label in ("!Sample_title", "!Sample_source_name_ch1", "!Sample_organism_ch1", "!Sample_platform_id"):
                about.setdefault(label.removeprefix("!Sample_").removesuffix("_ch1"), {})[sample] = cell
    opening = list(islice(rows, 2))
    if len(opening) < 2 or opening[1][1][0] == "!series_matrix_table_end":
        raise InputError(
            "This series matrix describes the samples but holds no values, as is usual for sequencing. Read the counts "
            "from the series' supplementary files."
        )
    line, header = opening[0]
    table = read_table(text, Layout(header, line, 0, list(range(1, len(header)))), decimal)
    if "!series_matrix_table_end" not in table.summaries:
        raise InputError("The file is cut short: it lacks the line !series_matrix_table_end. Fetch it again.")
    columns = {name: [cells.get(sample, "") for sample in range(len(table.columns))] for name, cells in about.items()}
    return replace(table, columns=pd.DataFrame(columns, index=table.columns.index), is_oriented=True)
