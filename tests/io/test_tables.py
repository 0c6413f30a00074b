"""Tables as people save them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import equimix as em
from tests.io.support import CLEAN, EXPECTED, GERMAN, as_dict

pytestmark = pytest.mark.filterwarnings("error::equimix.EquimixWarning")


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
