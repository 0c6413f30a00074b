"""Sequenced methylation: a file for each sample, with a row for each cytosine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

from .._utils.matrix import require_memory
from .._utils.messages import InputError, listing, warn
from .._utils.parallel import thread_map
from .._utils.types import Ints
from ._names import is_summary, sample_name
from ._text import Text, reading

# A site's key is its chromosome's number above its position.
_POSITION_BITS = 40
# Parsing a file takes about as much memory as ten finished samples.
_MOST_THREADS = 3


@dataclass(frozen=True)
class SiteFormat:
    """A program's layout: the pattern of a row, with single spaces and # for a number, and which columns hold what."""

    name: str
    row: str
    #: The first columns' meanings, with a dash for each that is not needed.
    fields: str

    @property
    def columns(self) -> dict[int, str]:
        return {column: role for column, role in enumerate(self.fields.split()) if role != "-"}


_NUMBER = r"[\d.]+([eE][-+]?\d+)?"
_BED = r"\S+ # # \S+ \S+ [-+.] # # \S+ # #"
_FORMATS = (
    SiteFormat("Bismark coverage", r"\S+ # # # # #", "chrom start end - methylated unmethylated"),
    SiteFormat("Bismark report", r"\S+ # [-+] # # C[GH]\w* \w+", "chrom start - methylated unmethylated kind"),
    SiteFormat("bedMethyl", _BED + r"( #){7}", "chrom start end kind - - - - - reads - methylated"),
    SiteFormat("bedMethyl", _BED + r"( \S+){0,3}", "chrom start end - - - - - - reads percent"),
    SiteFormat("methylKit", r"\S+[.:]\d+ \S+ # [FR+-] # # #", "- chrom start - reads percent"),
)
# Other modifications and contexts have rows of their own.
_METHYLATED_CPG = re.compile(r"m(,.*)?|C|CG")
_PREAMBLE = re.compile(r"#|track\b|browser\b|chr(om(osome)?|Base)?\s|\s*$", re.IGNORECASE)
_TYPES = {"chrom": object, "kind": object, "start": np.int64, "end": np.int64, "percent": np.float32}


def site_format(path: Path) -> tuple[SiteFormat, int] | None:
    """The file's format and its number of lines above the data, if it lists cytosines."""
    if path.is_dir():
        return None
    with reading(path), Text(path).open(errors="replace") as handle:
        lines = [
            " ".join(line.replace('"', "").split()) for line in islice(iter(lambda: handle.readline(1000), ""), 50)
        ]
    n_above = next((number for number, line in enumerate(lines) if not _PREAMBLE.match(line)), len(lines))
    rows = [line for line in lines[n_above:] if line]
    found = next(
        (one for one in _FORMATS if rows and re.fullmatch(one.row.replace("#", _NUMBER), rows[0], re.ASCII)), None
    )
    if found is _FORMATS[0] and not _is_percentage_of_counts(rows[0]):
        return None  # any table of five samples has this pattern
    return None if found is None else (found, n_above)


def _is_percentage_of_counts(row: str) -> bool:
    start, end, percent, methylated, unmethylated = pd.to_numeric(row.split()[1:], errors="coerce")
    reads = methylated + unmethylated
    return bool(start > 0 and 0 <= end - start <= 2 and abs(percent * reads - 100 * methylated) <= reads)


def read_sites(files: Sequence[Path]) -> ad.AnnData:
    """Beta values in ``X`` and reads in ``layers["coverage"]``, at every site that some sample has."""
    names = pd.Index([sample_name(file.absolute()) for file in files], dtype=object)
    if not names.is_unique:
        raise InputError(
            f"Several files are of the sample {listing(names[names.duplicated()].unique())}. Give one a sample."
        )
    if others := [file for file in files if site_format(file) is None]:
        raise InputError(
            f"{listing(others)} cannot be read together with files of methylation by site. Leave them out."
        )

    chromosomes: dict[str, tuple[int, str]] = {}
    keys = pd.Index([], dtype=np.int64)
    betas, coverage = _GrowingRows(np.float32, np.nan), _GrowingRows(np.uint16, 0)
    for file, (chrom, position, beta, reads) in zip(
        files, thread_map(_read_file, files, "Reading", most=_MOST_THREADS), strict=True
    ):
        numbers = [
            chromosomes.setdefault(name.removeprefix("chr"), (len(chromosomes), name))[0] for name in chrom.categories
        ]
        own = np.array(numbers, dtype=np.int64)[chrom.codes] << _POSITION_BITS | position
        columns = keys.get_indexer(own)
        if (is_new := columns < 0).any():
            codes, added = pd.factorize(own[is_new])
            columns[is_new], keys = len(keys) + codes, keys.append(pd.Index(added))
            require_memory(
                6 * len(files) * len(keys),
                f"Holding {len(keys):,} sites of {len(files)} samples",
                "Keep only the reference's sites in the files.",
            )
        # A site may have a row for each strand.
        methylated, total = (np.bincount(columns, values, len(keys)) for values in (beta * reads, reads))
        with np.errstate(invalid="ignore"):
            betas.append(methylated / total)
        coverage.append(total)
        if file != files[0] and is_new.sum() > 100 * (1 + np.count_nonzero(~is_new)):
            warn(f"{file} has hardly a site in common with the files before it. Is it of another genome build?")

    order = np.argsort(keys.to_numpy())
    numbers, positions = np.divmod(keys.to_numpy()[order], 2**_POSITION_BITS)
    chrom = pd.Categorical.from_codes(numbers, pd.Index([name for _, name in chromosomes.values()]))
    var = pd.DataFrame({"chromosome": chrom}, index=pd.Index(list(map("{}:{}".format, chrom, positions)), dtype=object))
    return ad.AnnData(
        betas.matrix(order), obs=pd.DataFrame(index=names), var=var, layers={"coverage": coverage.matrix(order)}
    )


def _read_file(path: Path) -> tuple[pd.Categorical, Ints, np.ndarray, Ints]:
    """Each site's chromosome, position from 1, beta value and number of reads."""
    layout, n_above = site_format(path)  # type: ignore[misc]
    with reading(path):
        try:
            table = pd.read_csv(
                path,
                sep=r"\s+",  # older modkit puts spaces between its own columns
                header=None,
                skiprows=n_above,
                usecols=list(layout.columns),
                dtype={column: _TYPES.get(role, np.int32) for column, role in layout.columns.items()},
                na_filter=False,
                encoding="utf-8-sig",
            ).rename(columns=layout.columns)
        except ValueError as error:
            raise InputError(f"This {layout.name} file is damaged or cut short: {error}. Fetch it again.") from error
        table = table.astype({role: "category" for role in ("chrom", "kind") if role in table})
        table = table[~table["chrom"].isin(list(filter(is_summary, table["chrom"].cat.categories)))]
        if "kind" in table:
            table = table[table["kind"].isin(list(filter(_METHYLATED_CPG.fullmatch, table["kind"].cat.categories)))]
        reads = table["reads"] if "reads" in table else table["methylated"] + table["unmethylated"]
        beta = table["percent"] / 100 if "percent" in table else table["methylated"] / reads.clip(lower=1)
        if not (reads.any() and reads.min() >= 0 and beta.between(0, 1).all()):
            raise InputError(f"This {layout.name} file has no reads of 5mC, or numbers that cannot be counts of reads.")
    position = table["start"]
    # BED counts from 0 and ends after the C. Bismark counts from 1 and ends on it, or for merged strands on the G.
    if "end" in table and "merged_CpG_evidence" not in path.name:
        position = position + (table["end"] > position)
    return table["chrom"].array.remove_unused_categories(), position.to_numpy(), beta.to_numpy(), reads.to_numpy()


class _GrowingRows:
    """Rows that lengthen as sites are found. Their one buffer becomes the matrix, so nothing is held twice."""

    def __init__(self, dtype: type, fill: float) -> None:
        self._buffer: np.ndarray = np.empty(0, dtype)
        self._fill, self._ends = fill, [0]

    def append(self, row: np.ndarray) -> None:
        if self._buffer.dtype == np.uint16 and row.max() > np.iinfo(np.uint16).max:
            self._buffer = self._buffer.astype(np.uint32)
        self._ends.append(self._ends[-1] + len(row))
        self._buffer.resize(self._ends[-1], refcheck=False)
        self._buffer[self._ends[-2] :] = row

    def matrix(self, order: Ints) -> np.ndarray:
        """The rows at full length, with their columns in this order."""
        n_rows = len(self._ends) - 1
        self._buffer.resize(n_rows * len(order), refcheck=False)
        matrix = self._buffer.reshape(n_rows, -1)
        for number in reversed(range(n_rows)):  # each moves towards the end, over rows that have moved already
            row = self._buffer[self._ends[number] : self._ends[number + 1]]
            matrix[number] = np.pad(row, (0, len(order) - len(row)), constant_values=self._fill)[order]
        return matrix
