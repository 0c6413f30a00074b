"""Sequenced methylation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import equimix as em

pytestmark = pytest.mark.filterwarnings("error::equimix.EquimixWarning")

SITES = [("chr1", 10469, 2, 6), ("chr1", 10484, 5, 0), ("chrX", 2001, 35_000, 35_000)]
BED = "{c}\t{before}\t{at}\t%s\t{n}\t+\t{before}\t{at}\t255,0,0\t{n}"
MODKIT = f"{BED % 'h'} 0.00 0 {{u}} {{m}} 0 0 0 0\n{BED % 'm'} {{p:.2f}} {{m}} {{u}} 0 0 0 0 0"
BISMARK = "{c}\t{at}\t{at}\t{p}\t{m}\t{u}"


def lines(row, sites=SITES):
    fields = ({"c": c, "at": at, "before": at - 1, "after": at + 1, "m": m, "u": u} for c, at, m, u in sites)
    return "".join(
        row.format(**one, n=(n := one["m"] + one["u"]), p=100 * one["m"] / max(n, 1)) + "\n" for one in fields
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s1_R1_val_1_bismark_bt2_pe.deduplicated.bismark.cov.gz", lines(BISMARK)),
        ("s1.bismark.zero.cov", lines("{c}\t{before}\t{at}\t{p}\t{m}\t{u}")),
        ("s1.CpG_report.merged_CpG_evidence.cov", lines("{c}\t{at}\t{after}\t{p}\t{m}\t{u}")),
        ("s1.CX_report.txt", lines("{c}\t{at}\t+\t{m}\t{u}\tCG\tCGA\n{c}\t{after}\t+\t1\t1\tCHH\tCAA")),
        ("s1_CpG.bedGraph", 'track type="bedGraph"\n' + lines("{c}\t{before}\t{at}\t{p:.0f}\t{m}\t{u}")),
        ("s1.tsv", lines('"{c}"\t{at:e}\t{at:e}\t{p}\t{m}\t{u}')),
        ("s1.bed", lines(BED % "." + "\t{p}")),
        ("s1.bedmethyl.gz", lines(MODKIT)),
        (
            "s1.txt",
            "chrBase\tchr\tbase\tstrand\tcoverage\tfreqC\tfreqT\n" + lines("{c}.{at}\t{c}\t{at}\tF\t{n}\t{p}\t0"),
        ),
        ("s1.cov", "\ufeff" + lines(BISMARK).replace("\n", "\r\n") + "\r\n"),
    ],
)
def test_every_format_gives_the_same_sites(write, name, text):
    bulk = em.io.read_bulk(write(text, name))
    assert (bulk.obs_names.tolist(), bulk.var_names.tolist()) == (["s1"], ["chr1:10469", "chr1:10484", "chrX:2001"])
    assert (bulk.X.tolist(), bulk.layers["coverage"].tolist()) == ([[0.25, 1, 0.5]], [[8, 5, 70_000]])


@given(st.lists(st.dictionaries(st.integers(1000, 1012), st.integers(0, 4), min_size=1), min_size=1, max_size=5))
def test_samples_with_different_sites_equal_an_outer_join(tmp_path_factory, samples):
    folder = tmp_path_factory.mktemp("sites")
    for number, sites in enumerate(samples):
        (folder / f"s{number}.cov").write_text(lines(BISMARK, [("1", at, m, 4 - m) for at, m in sites.items()]))
    bulk, expected = em.io.read_bulk(folder), pd.DataFrame(samples).sort_index(axis=1)
    assert bulk.var_names.tolist() == [f"1:{at}" for at in expected]
    np.testing.assert_array_equal(bulk.X, expected / 4)
    np.testing.assert_array_equal(bulk.layers["coverage"], 4 * expected.notna())


def test_from_bismarks_folders_to_proportions(write, tmp_path):
    rng = np.random.default_rng(0)
    profiles = rng.beta(0.4, 0.4, (2, 300))
    for name, first in {"pure/t": 1, "pure/b": 0, "mixed/s1": 0.3}.items():
        methylated = rng.binomial(40, first * profiles[0] + (1 - first) * profiles[1])
        write(lines(BISMARK, [("chr2", 5000 + at, m, 40 - m) for at, m in enumerate(methylated)]), f"{name}.cov.gz")
        write("track type=bedGraph\nchr2\t4999\t5000\t50\n", f"{name}.bedGraph.gz")
        write("Bismark report\n", f"{name}_splitting_report.txt")
    reference = em.pp.reference(em.io.read_bulk(tmp_path / "pure", write("id,cell_type\nt,T\nb,B\n", "sheet.csv")))
    bulk = em.io.read_bulk(tmp_path / "mixed")
    em.tl.deconvolve(bulk, reference, coverage="coverage", method="nnls")
    assert bulk.obsm["deconv"]["T"].item() == pytest.approx(0.3, abs=0.03)
    bulk.write_h5ad(tmp_path / "saved.h5ad")


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([lines(BISMARK) + "chrX\t2"], "cut short"),
        ([lines(BISMARK), "gene,a\nLYZ,1\n"], "cannot be read together"),
        ([lines(BISMARK), lines(BISMARK, [("chr1", at, 1, 1) for at in range(1, 200)])], "genome build"),
        ([lines(BISMARK).replace("\t", ",")], "with tabs"),
        (["chr,pos,s1_meth,s1_cov\nchr1,1000,3,10\nchr1,1002,1,12\n"], "'s1_cov' hold numbers of reads"),
        (["track type=bedGraph\nchr1\t1\t2\t50\n"], "no numbers of reads"),
    ],
)
def test_faulty_files(write, texts, cause):
    with pytest.raises((em.InputError, em.EquimixWarning), match=cause):
        em.io.read_bulk([write(text, f"s{number}.cov") for number, text in enumerate(texts)])


def test_one_samples_file_is_no_reference(write):
    with pytest.raises(em.InputError, match="Bismark"):
        em.io.read_reference(write(lines(BISMARK)))


@pytest.mark.parametrize(
    ("header", "row", "name"),
    [
        ("chr,pos", "chr1,{0}", "chr1:{0}"),
        ("chr,pos", "chr1,{0:e}", "chr1:{0}"),
        ("#CHROM,Position,strand", "1,{0},+", "1:{0}"),
        (",seqnames,start,end,gene", "{2},chr1,{0},{0},LYZ", "chr1:{0}"),
        ("chr,start,end", "chr1,{0},{1}", "chr1:{0}-{1}"),
        ("CHR,MAPINFO,IlmnID", "1,{0},cg0000{0}", "cg0000{0}"),
        ("chr,start,end,gene", "chr1,{0},{1},RPL{2}", "RPL{2}"),
    ],
)
def test_tables_by_chromosome_and_position(write, header, row, name):
    fields = [(1000 + 2 * number, 2000 + number, number) for number in range(3)]
    bulk = em.io.read_bulk(write(f"{header},a,b\n" + "".join(f"{row.format(*one)},0.1,0.7\n" for one in fields)))
    assert bulk.var_names.tolist() == [name.format(*one) for one in fields]
    assert bulk.X.tolist() == [[0.1] * 3, [0.7] * 3]


def test_repeated_sites_are_never_summed(write):
    assert em.io.read_bulk(write("chr,pos,a\n1,1000,1.02\n1,1000,0.5\n1,1002,0\n")).X.tolist() == [[1.02, 0.5, 0]]


@pytest.mark.parametrize(("value", "samples"), [(0.001, ["a"]), (0.6, ["a", "a_P"])])
def test_a_bare_p_is_a_p_value_only_if_it_is_small(write, value, samples):
    assert (
        em.io.read_bulk(write(f"ID_REF,a,a_P\ncg00000001,0.5,{value}\ncg00000002,0.1,0\n")).obs_names.tolist()
        == samples
    )
