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
        ("weights.gmt", "T cell\t\tCD3E,1.0\tCD2,-.5\nB\t\tMS4A1:1e-3\tCD19,2\n"),
        ("columns.csv", "Our markers\nT cell,B\nCD3E,MS4A1\nCD2,CD19\n"),
        ("pandas.csv", ",T cell,B\n0,CD3E,MS4A1\n1,CD2,CD19\n"),
        ("r.txt", "T cell\tB\n1\tCD3E\tMS4A1\n2\tCD2\tCD19\n3\tNA\tNA\n"),
        ("repeat.csv", "T cell,B\nCD3E,MS4A1\nCD3E,CD19\nCD2,\n"),
        ("german.csv", "Zelltyp,Gen\nT cell,CD3E\nT cell,CD2\nB,MS4A1\nB,CD19\n"),
        ("rows.csv", "T cell,CD3E,CD2\nB,MS4A1,CD19\n"),
        ("headed_rows.csv", "Cell type,Marker 1,Marker 2\nT cell,CD3E,CD2\nB,MS4A1,CD19\n"),
        ("hash.csv", "#type,gene\nT cell,CD3E\nT cell,CD2\n#T cell,LYZ\nB,MS4A1\nB,CD19\nFrom our lab\n"),
        ("error.csv", "ratio,type,gene\n1,T cell,CD3E\n#DIV/0!,T cell,CD2\n#N/A,B,MS4A1\n2,B,CD19\n"),
        ("vague.csv", "cluster,name,cell_type,hgnc_symbol\n1,a,T cell,CD3E;CD2\n1,b,B,MS4A1;CD19\n"),
        (
            "cellmarker.tsv",
            "cellType\tcellName\tcellMarker\tgeneSymbol\nNormal cell\tT cell\tCD3, LFA-2\t[CD3E, CD2]\n"
            "Normal cell\tB\tCD20\tMS4A1\nNormal cell\tB\tB220\tNA\nCancer cell\tB\tB4\tCD19\n",
        ),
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
        ("unknown.csv", "lid,thing,why\nT,CD3E,a\nT,CD2,b\nB,CD19,c\n", "'cell_type'"),
        ("even.csv", "tom,dick\nharry,sally\n", "'cell_type'"),
        ("error.csv", "gene,type\nCD3E,T\n#NAME?,T\nCD19,B\n", "#NAME"),
        ("fold.csv", "logFC,gene,type\n2,CD3E,T\n#DIV/0!,CD2,T\n3,CD19,B\n", "#DIV/0!"),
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


@pytest.mark.parametrize("statistics", [["auc", "logFC", "padj"], ["t"], ["P.Value", "logFC"], ["avg_log2FC"]])
def test_a_ranking_in_the_genes_order_gives_the_best(tmp_path, statistics):
    own = {"T": range(100, 125), "B": range(150, 175)}
    table = pd.DataFrame([(f"G{n}", group, n in own[group]) for group in own for n in range(200)])
    effect = table.pop(2) + 0.01
    table.columns = ["feature", "group"]
    for name in statistics:
        table[name] = 10 ** (-9 * effect) if name in ("padj", "P.Value") else effect
    table.to_csv(tmp_path / "ranking.csv", index=False)
    assert em.io.read_markers(tmp_path / "ranking.csv") == {name: [f"G{n}" for n in own[name]] for name in own}


def test_scanpys_table_of_names_gives_each_clusters_first_genes(tmp_path):
    genes = [f"G{number}" for number in range(300)]
    pd.DataFrame({"0": genes, "1": genes[::-1]}).to_csv(tmp_path / "names.csv")
    assert em.io.read_markers(tmp_path / "names.csv") == {"0": genes[:25], "1": genes[:-26:-1]}


def test_columns_of_unequal_length_with_types_spelled_like_genes(tmp_path):
    (tmp_path / "markers.csv").write_text("CD4,CD8\nIL7R,CD8A\nCD40LG,CD8B\nMAL,\n")
    assert em.io.read_markers(tmp_path / "markers.csv") == {"CD4": ["IL7R", "CD40LG", "MAL"], "CD8": ["CD8A", "CD8B"]}


def test_two_bare_columns_with_types_spelled_like_genes(tmp_path):
    (tmp_path / "markers.csv").write_text("CD4,IL7R\nCD4,CD40LG\nCD8,CD8A\nCD8,CD8B\n")
    assert em.io.read_markers(tmp_path / "markers.csv") == {"CD4": ["IL7R", "CD40LG"], "CD8": ["CD8A", "CD8B"]}
