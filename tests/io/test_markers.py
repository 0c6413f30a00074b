import pandas as pd
import pytest

import equimix as em

LISTS = {"T cell": ["CD3E", "CD2"], "B": ["MS4A1", "CD19"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.csv", "cell_type,gene\nT cell,CD3E\nT cell,CD2\nB,MS4A1\nB,CD19\n"),
        ("reversed.tsv", "Symbol\tCell Type\nCD3E\tT cell\nCD2\tT cell\n\nMS4A1\tB\nCD19\tB\n"),
        ("bare.csv", "CD3E;T cell\nCD2;T cell\nMS4A1;B\nCD19;B\n"),
        ("titled.csv", "Our markers\n\ntype,marker,note\nT cell, CD3E ,\nT cell,CD2,sure\nB,MS4A1\nB,CD19,\n"),
        ("lists.csv", 'type,genes\nT cell,"CD3E, CD2"\nB,MS4A1;CD19\n'),
        ("sets.gmt", "T cell\tna\tCD3E\tCD2\t\n\nB\t\tMS4A1\tCD19\n"),
        (
            "seurat.txt",
            "avg_log2FC\tcluster\tgene\nCD3E\t3\tT cell\tCD3E\nCD2\t2\tT cell\tCD2\nLYZ\t-2\tT cell\tLYZ\n"
            "MS4A1\t4\tB\tMS4A1\nCD19\t1\tB\tCD19\n",
        ),
    ],
)
def test_forms_of_one_list(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert em.io.read_markers(tmp_path / name) == LISTS


def test_a_workbook(tmp_path):
    pd.Series(LISTS, name="gene").explode().rename_axis("type").to_excel(tmp_path / "markers.xlsx")
    assert em.io.read_markers(tmp_path / "markers.xlsx") == LISTS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("wide.csv", "T,B,NK\nCD3E,CD19,NCR1\nCD2,MS4A1,GNLY\n", "'cell_type'"),
        ("even.csv", "T,CD3E\nB,CD19\n", "'cell_type'"),
        ("long.csv", "type,gene\nT,CD3E\nT,CD2\nB,CD19,MS4A1\n", "more fields"),
        ("short.gmt", "T\tCD3E\n", "Line 1 has no genes"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(em.InputError, match=message):
        em.io.read_markers(tmp_path / name)


def test_types_that_differ_in_case_are_one(tmp_path):
    (tmp_path / "markers.csv").write_text("type,gene\nMono,LYZ\nMONO,CD14\nNK,GNLY\n")
    with pytest.warns(em.EquimixWarning, match="were joined"):
        assert em.io.read_markers(tmp_path / "markers.csv") == {"Mono": ["LYZ", "CD14"], "NK": ["GNLY"]}


def test_dots_and_full_width_letters_make_no_new_type_but_numbered_clusters_stay_apart(tmp_path):
    rows = "type,gene\nNK,GNLY\nNK.,NCR1\n\uff2e\uff2b,NKG7\nc1.1,LYZ\nc11,CD3E\nc1_1,CD14\n"
    (tmp_path / "markers.csv").write_text(rows, encoding="utf-8")
    with pytest.warns(em.EquimixWarning, match="were joined"):
        found = em.io.read_markers(tmp_path / "markers.csv")
    assert found == {"NK": ["GNLY", "NCR1", "NKG7"], "c1.1": ["LYZ", "CD14"], "c11": ["CD3E"]}
