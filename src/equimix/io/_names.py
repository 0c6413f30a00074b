"""What the names in a table give away: which columns annotate, which rows summarise, and where the genes are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from .._utils.headings import is_statistic, plain_heading

Axis: TypeAlias = Literal["rows", "columns"]

_GENE_HEADING = re.compile(
    r"(ncbi|hugo|hgnc|mgi|ensembl|entrez|external|official)?(gene|probe"
    r"|probeset|feature|transcript|target|tracking|cpg)"
    r"s?(stable)?(id|name|symbol)?s?(version)?|(hugo|hgnc|mgi)?symbols?|(ensembl|entrez|ilmn)(id)?|idref"
)
_SAMPLE_HEADING = re.compile(r"(sample|patient|subject|library|run|mixture|celltype)s?(id|name)?s?")
_OTHER_HEADING = re.compile(r"(row)?(id|name)s?|index|x|unnamed0|")
_ANNOTATION = re.compile(
    r"(gene|exon|transcript|eff|effective|feature)?(length|width)(bp|kb)?|seqnames?|strand"
    r"|(gene)?(chr|chrom|chromosome)(scaffold)?(name)?|.*entrez.*|(hgnc|mgi|omim|tax|taxon)id|genegccontent|percentgc"
    r"|(gene|chrom|tx|transcript|cds)(start|end|stop)(position|pos|bp)?|(start|end|stop)(position|pos|bp)|tss"
    r"|.*(avgnbeads|beadstderr|beadstdev|arraystdev|narrays|minsignal|maxsignal)"
    r"|(gene)?(description|biotype|type)|gccontent"
    r"|basemean|log2foldchange|logfc|logcpm|lfcse|aveexpr|foldchange"
)
_CHROMOSOME = re.compile(r"(cpg)?(chr|chrm|chrom|chromosome)(name)?|seqnames?|contig")
_POSITION = re.compile(r"(chrom|cpg)?(start|beg)(position|pos)?|pos|position|mapinfo|coordinate")
_END = re.compile(r"(chrom|cpg)?(end|stop)(position|pos)?")
_LOCUS = (_CHROMOSOME, _POSITION, _END)
#: Headings that may be a sample's or a cell type's, unless a column of the first kind stands beside them.
_BESIDE = {
    rf"{_CHROMOSOME.pattern}|genechr.*|chromosome.*|width|strand": "|".join(one.pattern for one in _LOCUS),
    r"aveexpr": r"t|B|F",
    r"logcpm": r"F|LR",
    r"lfcse": r"stat",
    r".*beta": r".*(signal[ab]|methylated(signal)?|intensity)",
}
_SUMMARY = re.compile(
    r"N_(unmapped|multimapping|noFeature|ambiguous)|(__)?(no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique)|(grand |column )?(totals?|sum)( counts| reads)?:?|!series_matrix_table_end",
    re.IGNORECASE,
)
# Not CD or IL numbers, nor famous targets such as TP53: people name samples and cell types after those.
_GENE = re.compile(
    r"ENS[A-Z]*[GT]\d{6}|cg\d{8}|\d+_(\w_)?at$|ILMN_\d|A_\d\d_P\d|[NX][MR]_\d|FBgn\d|WBGene\d|AT\dG\d{5}"
    r"|Y[A-P][LR]\d{3}[WC]|gene[ _.-]?\d+$|(M?RP[LS]\d+\w?|Z(NF|FP)\d+|SLC\d+A\d+|CD(3[DEG]|8[AB]|79[AB])"
    r"|TMEM\d+\w?|C\d+orf\d+|LINC\d+|LOC\d{5,}|HLA-\w+|MT-\w+|KRT\d+"
    r"|COL\d+A\d|S100A\d+|ABC[A-G]\d+|NDUF\w+|GZM[ABHKM]|MS4A\d+\w?|FCGR\d\w?|A1BG|A1CF|A2M|ACTB|GAPDH"
    r"|B2M|MALAT1|PTPRC|NKG7|GNLY|LYZ|TSPAN6|DPM1|EPCAM|PECAM1|GFAP|AQP4|SNAP25|XKR4|GNAI3)$",
    re.IGNORECASE,
)
_SAMPLE = re.compile(
    r"GSM\d|[SED]R[RXS]\d{5}|TCGA[-.]|GTEX[-.]|.*\.bam$|(sample|patient|donor|subject|mix|mixture|bulk)[ _.-]?(\d|\w$)",
    re.IGNORECASE,
)
_MONTH = "jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sept?|o[ck]t|nov|de[cz]"
_DATE = re.compile(
    rf"\d\d?[-./ ]+({_MONTH})([-./ ]\d+)?|({_MONTH})[-/ ]\d\d"
    r"|\d{4}-\d\d-\d\d( 00:00:00)?|\d\d?[./]\d\d?[./]\d{2,4}",
    re.IGNORECASE,
)
_FILE_ENDING = re.compile(
    r"([._-]?ReadsPerGene\.out\.tab|\.rna_seq\.augmented_star_gene_counts\.tsv|\.genes\.results"
    r"|([._-](htseq|featurecounts))?([._-]counts?)?(\.(txt|tsv|csv|tab|out|xlsx))?)(\.gz)?$",
    re.IGNORECASE,
)
_ALIGNMENT_ENDING = re.compile(r"([._]?Aligned\.\w*\.?out|[._](markdup|dedup|sorted|sort))*\.(bam|sam|cram)$", re.I)
_SITES_ENDING = re.compile(
    r"(_R?1_val_1|_val_1|_trimmed)?(_bismark\w*)?(\.(deduplicated|sorted|bismark|zero|CpG_report|merged_CpG_evidence))*"
    r"(\.(bedGraph\.gz\.bismark\.zero\.cov|cov|bed|bedmethyl|CpG_report\.txt|CX_report\.txt)|(_CpG)?\.(bedGraph|methylKit))+(\.gz)?$",
    re.IGNORECASE,
)


def sample_name(path: Path) -> str:
    """A sample's name from that of its counts or alignment file, or of the folder if the file has only a stock name."""
    name = _FILE_ENDING.sub("", _SITES_ENDING.sub("", _ALIGNMENT_ENDING.sub("", path.name)), count=1)
    return (
        path.parent.name or name
        if name.lower() in ("", "counts", "accepted_hits", "quant.sf", "quant.genes.sf", "abundance", "abundance.h5")
        else name
    )


def heads_genes(name: str) -> bool:
    """Whether this is a usual heading for gene names or ids."""
    return bool(_GENE_HEADING.fullmatch(plain_heading(name)))


def heads_samples(name: str) -> bool:
    """Whether this is a usual heading for the names of samples or cell types."""
    return bool(_SAMPLE_HEADING.fullmatch(plain_heading(name)))


def heads_names(name: str) -> bool:
    """Whether this is a usual heading, or the usual lack of one, for the column that names the rows."""
    return heads_genes(name) or heads_samples(name) or bool(_OTHER_HEADING.fullmatch(plain_heading(name)))


def annotation_columns(header: Sequence[str]) -> list[bool]:
    """Which columns are known not to be data, even if they hold numbers."""
    plain = [plain_heading(name) for name in header]
    patterns = [_ANNOTATION, _GENE_HEADING]
    patterns += [re.compile(then) for given, then in _BESIDE.items() if any(map(re.compile(given).fullmatch, plain))]
    return [
        is_statistic(given) or any(pattern.fullmatch(name) or pattern.fullmatch(given) for pattern in patterns)
        for given, name in zip(header, plain, strict=True)
    ]


def locus_columns(header: Sequence[str]) -> list[int]:
    """The columns of chromosome, position and, if there is one, end; none unless the first two are there."""
    plain = [plain_heading(name) for name in header]
    found = [next((place for place, name in enumerate(plain) if pattern.fullmatch(name)), None) for pattern in _LOCUS]
    return [] if None in found[:2] else [place for place in found if place is not None]


def is_summary(name: str) -> bool:
    """Whether the row counts reads that belong to no gene, or adds up the others."""
    return bool(_SUMMARY.fullmatch(name))


def date_damaged(genes: Sequence[str]) -> set[str]:
    """Symbols such as MARCH1 and SEPT2 that a spreadsheet has made into dates, or into their serial numbers."""
    numbers = [name for name in genes if name.isdecimal()]
    serials = {name for name in numbers if 36_000 < int(name) < 55_000} if 2 * len(numbers) < len(genes) else set()
    return serials | set(filter(_DATE.fullmatch, genes))


def gene_axis(rows: Sequence[str], columns: Sequence[str], corner: str) -> Axis | None:
    """Where the genes are, by the names and then by the first column's heading; ``None`` if neither tells."""
    for pattern, verdicts in ((_GENE, ("rows", "columns")), (_SAMPLE, ("columns", "rows"))):
        down, across = (len(set(filter(pattern.match, names[:50_000]))) for names in (rows, columns))
        if max(down, across) > 3 * min(down, across):
            return "rows" if verdicts[down < across] == "rows" else "columns"
    # A corner cell may as well head the row that it stands in, so it must not go against a telling shape.
    if heads_genes(corner) or plain_heading(corner) == "name":
        return None if len(columns) > max(1000, len(rows)) else "rows"
    if heads_samples(corner):
        return None if len(rows) > max(1000, len(columns)) else "columns"
    return None
