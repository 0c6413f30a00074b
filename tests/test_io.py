import gzip
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import equimix as em

pytestmark = pytest.mark.filterwarnings("error::equimix.EquimixWarning")

CLEAN = "gene,a,b,c\nCD3E,1200,3.5,0\nLYZ,7,2500.25,3\nACTB,15,0.125,9\n"
EXPECTED = pd.DataFrame([[1200, 7, 15], [3.5, 2500.25, 0.125], [0, 3, 9]], list("abc"), ["CD3E", "LYZ", "ACTB"])
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        data = text if isinstance(text, bytes) else text.encode()
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return write


def as_dict(adata):
    return adata.to_df().T.to_dict("list")


def assert_clean(adata):
    assert adata.to_df().to_dict() == EXPECTED.to_dict()
    assert adata.obs_names.tolist() == list("abc")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , "),
        GERMAN,
        GERMAN.replace("1200", "1.200").replace("2500", "2.500"),
        GERMAN.replace("1200", "1\u00a0200"),
        CLEAN.replace("1200", '"1,200"'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n,,,,\n\n"),
        "Counts, as of May\n\n" + CLEAN,
        "sep=;\nCounts;;;\nExported;today;;\n;;;\n" + GERMAN,
        "# made by a script, v1, v2, v3\n" + CLEAN,
        "#" + CLEAN,
        EXPECTED.T.reset_index(names="gene_id")
        .assign(symbol=["u", "", "v"])
        .iloc[:, [4, 0, 1, 2, 3]]
        .to_csv(index=False),
        ",control,,treated\n" + CLEAN,
        "group,x,x,y\n" + CLEAN,
        CLEAN.removeprefix("gene"),
        CLEAN.removeprefix("gene,"),
        GERMAN.removeprefix("gene;"),
        CLEAN + "Total,1222,2503.875,12\n",
        EXPECTED.to_csv(),
        EXPECTED.T.reset_index(names="gene").to_csv(),
        EXPECTED.T.assign(Length=900, entrez_id=5, Total=1, note="a; b").to_csv(),
        EXPECTED.T.reset_index(names="Symbol").iloc[:, [1, 2, 3, 0]].to_csv(index=False),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(write, text):
    assert_clean(em.io.read_bulk(write(text)))


def test_gzip_and_workbooks(write, tmp_path):
    assert_clean(em.io.read_bulk(write(CLEAN, "table.csv.gz")))
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        EXPECTED.T.to_excel(book, sheet_name="counts", startrow=2, startcol=1)
        (EXPECTED.T * 2).to_excel(book, sheet_name="doubled")
    assert_clean(em.io.read_bulk(path, sheet="counts"))
    with pytest.raises(em.InputError, match="'counts', 'doubled'"):
        em.io.read_bulk(path)


@pytest.mark.parametrize("corner", ["gene,", ",", ""])
@pytest.mark.parametrize("samples", [["NA", "007", "nan"], ["1", "2", "3"], ["007", "1e3", "None"]])
def test_names_stay_as_typed(write, corner, samples):
    adata = em.io.read_bulk(write(f"{corner}{','.join(samples)}\nNA,1,2,3\n007,4,5,6\nACTB,7,8,9\n"))
    assert adata.obs_names.tolist() == samples
    assert adata.var_names.tolist() == ["NA", "007", "ACTB"]


@given(
    st.lists(
        st.text("aZé中 ,;'\"$=/.7", min_size=1, max_size=6).map("s{}x".format), min_size=1, max_size=4, unique=True
    ),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), (";", "."), ("\t", ",")]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, samples, marks):
    table = pd.DataFrame(np.random.default_rng(0).gamma(1, 500, (4, len(samples))).round(2), columns=samples)
    path = tmp_path_factory.mktemp("table") / "table.csv"
    table.set_axis(["RPL3", "RPL4", "RPL5", "RPL6"]).to_csv(path, sep=marks[0], decimal=marks[1])
    assert as_dict(em.io.read_bulk(path)) == table.to_dict("list")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("gene,a,b\n", "no table of numbers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("gene;a;b\nCD3E;1.200;3\nLYZ;7;12\n", "'1.200'.*decimal="),
        ("gene\ta\tb\nCD3E\t1,200\t3\nLYZ\t7\t12\n", "'1,200'.*decimal="),
        ("gene;a;b\nCD3E;1.5;3\nLYZ;7;2,5\n", "mixed"),
        (CLEAN.replace("2500.25", "#DIV/0!"), "row 'LYZ', column 'b'"),
        (CLEAN.replace("2500.25", "2500,25"), "'LYZ' has more fields"),
        (CLEAN.replace("LYZ", '"LYZ'), "damaged"),
        (CLEAN.replace("gene,a,b,c", "gene,a,b"), "Name every column"),
        (CLEAN.replace("gene,a,b,c", "gene,a,,c"), "after 'a' has no name"),
        (CLEAN.replace("b,c", "a,c"), "Several samples are named 'a'"),
        (CLEAN.partition("\n")[2], "no names"),
        ("gene,x,y,z\n" + CLEAN, "Lines 1 and 2"),
        ("a,b\n1,2\n3,4\n", "No column names the rows"),
        (",a,b\nu,1,2\nv,3,4\n", "genes_in="),
        ("Name\tLength\tEffectiveLength\tTPM\tNumReads\nENST1\t9\t8\t7\t6\n", "pytximport"),
        ("#1.2\n3\t1\nName\tDescription\ta\nCD3E\tna\t1\n", "announces 3 genes"),
        ('!Series_title\t"x"\n!series_matrix_table_begin\nID_REF\tGSM1\n!series_matrix_table_end\n', "supplementary"),
        ('!Series_title\t"x"\n!series_matrix_table_begin\nID_REF\tGSM1\n1007_s_at\t3\n', "cut short"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_the_cause(write, text, cause):
    with pytest.raises(em.InputError, match=f"(?s){cause}"):
        em.io.read_bulk(write(text))


def test_faults_far_down_a_file_are_found(write):
    top = "gene;a;b\n" + "".join(f"RPL{row};1;2\n" for row in range(500))
    assert em.io.read_bulk(write(top + "LYZ;1,5;3\n")).X[0, -1] == 1.5
    for end, cause in [("LYZ;1.200;3\n", "decimal="), ("LYZ;1;2;3\n", "more fields"), ("LYZ;1;2;3;4;5\n", "fields")]:
        with pytest.raises(em.InputError, match=cause):
            em.io.read_bulk(write(top + end))
    cut = write(top, "cut.gz")
    cut.write_bytes(cut.read_bytes()[:-20])
    with pytest.raises(em.InputError, match="cut short"):
        em.io.read_bulk(cut)


@pytest.mark.parametrize("corner", ["sample", ""])
def test_numeric_sample_names_are_not_displaced_by_a_column_of_groups(write, corner):
    adata = em.io.read_bulk(write(f"{corner},group,CD3E,LYZ\n101,u,1,2\n102,u,3,4\n103,v,5,6\n"))
    assert as_dict(adata) == {"101": [1, 2], "102": [3, 4], "103": [5, 6]}
    assert adata.obs["group"].tolist() == ["u", "u", "v"]


def test_export_details_above_a_single_sample(write):
    assert as_dict(em.io.read_bulk(write("Year,2020\nReads,500\ngene,a\nCD3E,5\nLYZ,7\nACTB,9\n"))) == {"a": [5, 7, 9]}


def test_options_settle_what_is_ambiguous(write):
    path = write(";a;b\nu;1.200;3\nv;7;12\n")
    assert as_dict(em.io.read_bulk(path, genes_in="rows", decimal=",")) == {"a": [1200, 7], "b": [3, 12]}
    assert as_dict(em.io.read_bulk(path, genes_in="columns", decimal=".")) == {"u": [1.2, 3], "v": [7, 12]}
    by_sheet = em.io.read_bulk(path, write("id,group\nu,x\nv,y\n", "sheet.csv"), decimal=".")
    assert by_sheet.obs_names.tolist() == ["u", "v"]


def test_repeated_genes_are_summed_unless_they_do_not_add_up(write):
    assert as_dict(em.io.read_bulk(write("gene,a\nLYZ,1\nACTB,5\nLYZ,2\n"))) == {"a": [3, 5]}
    assert as_dict(em.io.read_bulk(write("probe,a\ncg1,0.75\ncg1,0.5\n"))) == {"a": [0.75, 0.5]}
    with pytest.warns(em.EquimixWarning, match="dates.*'1-Mar', '45537'"):
        adata = em.io.read_bulk(write("gene,a\n1-Mar,1\nACTB,5\n1-Mar,2\n45537,4\nSEPT2,1\n"))
    assert as_dict(adata) == {"a": [1, 5, 2, 4, 1]}


def test_gaps_are_reported_and_never_zero(write):
    with pytest.warns(em.EquimixWarning, match="samples 'b'.*'LYZ'"):
        assert np.isnan(em.io.read_bulk(write(CLEAN.replace("2500.25", ""))).X[1, 1])


def test_featurecounts(write):
    path = write(
        '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "g.gtf" "x/s1.bam"\n'
        "Geneid\tChr\tStart\tEnd\tStrand\tLength\tx/s1.sorted.bam\tx/s2_Aligned.sortedByCoord.out.bam\n"
        "u\t1\t11\t20\t+\t1735\t12\t3\nv\t2\t14\t29\t-\t1351\t5\t0\nw\t2;2\t1;9\t5;12\t-;-\t68\t1\t4\n"
    )
    adata = em.io.read_bulk(path, write("sample,group\ns2,y\ns1,x\n", "sheet.csv"))
    assert adata.X.tolist() == [[12, 5, 1], [3, 0, 4]]
    assert adata.var["Length"].tolist() == [1735, 1351, 68]
    assert adata.obs["group"].tolist() == ["x", "y"]


def test_gct_and_series_matrix(write):
    old = em.io.read_bulk(write("#1.2\n2\t2\nName\tDescription\t1\t2\nu\t5\t1\t2\nv\t6\t3\t4\n"))
    new = em.io.read_bulk(write("#1.3\n2\t2\t1\t1\nid\tsize\t1\t2\nage\tna\t30\t40\nu\t5\t1\t2\nv\t6\t3\t4\n"))
    geo = em.io.read_bulk(
        write(
            '!Series_title\t"A, B; C"\n\n!Sample_title\t"one"\t"two"\n'
            '!Sample_characteristics_ch1\t"age: 30"\t"m/f: f"\n!Sample_characteristics_ch1\t"m/f: m"\t"age: 40"\n'
            '!series_matrix_table_begin\n"ID_REF"\t"1"\t"2"\n"u"\t1\t2\n"v"\t3\t4\n!series_matrix_table_end\n'
        )
    )
    assert as_dict(old) == as_dict(new) == as_dict(geo) == {"1": [1, 3], "2": [2, 4]}
    assert new.obs["age"].tolist() == geo.obs["age"].tolist() == [30, 40]
    assert geo.obs["m|f"].tolist() == ["m", "f"]


def test_folders_of_star_gdc_and_htseq_files(write, tmp_path):
    star = "".join(f"N_{name}\t900\t900\t900\n" for name in ("unmapped", "multimapping", "noFeature", "ambiguous"))
    write(star + "u\t101\t1\t100\nv\t20\t0\t20\n", "star/007_ReadsPerGene.out.tab")
    write(star + "v\t9\t0\t8\nu\t51\t1\t50\n", "star/NA.ReadsPerGene.out.tab.gz")
    write("1\t2\t3\n", "star/007_SJ.out.tab")
    assert as_dict(em.io.read_bulk(tmp_path / "star")) == {"007": [100, 20], "NA": [50, 8]}
    assert as_dict(em.io.read_bulk(tmp_path / "star", strand="unstranded")) == {"007": [101, 20], "NA": [51, 9]}

    gdc = write(
        "# gene-model: GENCODE v36\ngene_id\tgene_name\tgene_type\tunstranded\tstranded_first\tstranded_second\t"
        "tpm_unstranded\tfpkm_unstranded\tfpkm_uq_unstranded\n"
        + star.replace("\t900\t900\t900", "\t\t\t900\t900\t900\t\t\t")
        + "u.1\tLYZ\tcoding\t10\t5\t5\t0.1\t0.2\t0.3\nv.2\tACTB\tcoding\t40\t19\t21\t1.5\t2.5\t3.5\n",
        "t.rna_seq.augmented_star_gene_counts.tsv",
    )
    assert as_dict(em.io.read_bulk(gdc)) == {"t": [10, 40]}
    assert em.io.read_bulk(gdc).var["gene_name"].tolist() == ["LYZ", "ACTB"]

    files = [write(f"1\t{n}\n29\t4\n__no_feature\t900\n", f"htseq/s{n}.counts.txt") for n in (2, 1)]
    sheet = write("sample,dose\ns1,0.5\ns2,2\n", "htseq/sheet.csv")
    assert as_dict(em.io.read_bulk(files)) == {"s2": [2, 4], "s1": [1, 4]}
    assert em.io.read_bulk(tmp_path / "htseq", sheet).obs["dose"].tolist() == [0.5, 2]


@pytest.mark.parametrize(
    "text",
    [
        "sample,group,rin,donor\nc,NA,9,03\na,x,7.5,01\nb,x,8,02\nd,y,1,04\n",
        "\ufeffMy samples;;;\r\n;;;\r\nsample;group;rin;donor\r\nz;y;1;09\r\nA;x;7,5;01\r\nB ;x;8;02\r\nC;NA;9;03\r\n",
        "group\trin\tdonor\na\tx\t7.5\t01\nb\tx\t8\t02\nc\tNA\t9\t03\n",
        "group,rin,donor,library\nx,7.5,01,a\nx,7.5,01,a\nx,8,02,b\nNA,9,03,c\n",
    ],
)
def test_sample_sheets(write, tmp_path, text):
    adata = em.io.read_bulk(write(CLEAN), write(text, "sheet.csv"))
    expected = {"group": ["x", "x", "NA"], "rin": [7.5, 8, 9], "donor": ["01", "02", "03"]}
    assert adata.obs[list(expected)].to_dict("list") == expected
    adata.write_h5ad(tmp_path / "saved.h5ad")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sample,group\nu,x\n", "No column holds"),
        ("sample,group\na,x\na,y\nb,x\nc,x\n", "'a' has two rows"),
        ("a,x\nb,x\nc,y\n", "no header"),
        ("sample,group\na,x\nb,x\n", "lacks 'c'"),
        ("sample,group\na,x\nb,X\nc,y\n", "spelled alike"),
    ],
)
def test_faulty_sample_sheets(write, text, cause):
    with pytest.raises((em.InputError, em.EquimixWarning), match=cause):
        em.io.read_bulk(write(CLEAN), write(text, "sheet.csv"))


@pytest.mark.parametrize("ending", ["h5ad", "zarr"])
def test_anndata_comes_back_whole_and_cells_are_streamed(tmp_path, ending):
    cells = em.datasets.cohort()[::10].copy()
    expected = em.pp.reference(cells, donor="donor")
    cells.layers["counts"] = sparse.csr_matrix(cells.X)
    cells.raw = cells.copy()
    cells.X = np.log1p(cells.layers["counts"].toarray())
    path = tmp_path / f"cells.{ending}"
    with warnings.catch_warnings(action="ignore"):
        getattr(cells, f"write_{ending}")(path)
    assert (em.io.read_bulk(path).layers["counts"] != cells.layers["counts"]).nnz == 0
    with em.io._anndata.open_cells(path) as opened:
        assert isinstance(opened.layers["counts"], ad.abc.CSRDataset)
        assert isinstance(opened.raw.X, ad.abc.CSRDataset)
    reference = em.io.read_reference(path, donor="donor", layer="counts")
    np.testing.assert_array_equal(reference.sums, expected.sums)
    reference.write(tmp_path / "reference.h5ad")
    assert em.io.read_reference(tmp_path / "reference.h5ad").profiles.equals(reference.profiles)
    with pytest.raises(em.InputError, match="finished reference"):
        em.io.read_reference(tmp_path / "reference.h5ad", donor="donor")


@pytest.mark.parametrize("header", ["B\tT\tB\tT", "B\tT\tB.1\tT.1"])
def test_signature_and_single_cell_tables(write, header):
    assert em.io.read_reference(write(GERMAN)).profiles.to_dict() == EXPECTED.to_dict()
    with pytest.warns(em.EquimixWarning):
        cells = em.io.read_reference(write(f"GeneSymbol\t{header}\nCD3E\t0\t8\t2\t6\nMS4A1\t7\t0\t9\t0\n"))
    assert cells.profiles.T.to_dict("list") == {"B": [1, 8], "T": [7, 0]}
    assert cells.n_cells.tolist() == [2, 2]
