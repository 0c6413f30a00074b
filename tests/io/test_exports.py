"""Exports whose extra columns, rows or links must not pass for data."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest

import equimix as em
from equimix._adata.truth import read_truth
from equimix.cli._files import read_proportions

GENES = pd.Index(["NKG7", "GNLY", "B2M", "A2M"], name="gene")
COUNTS = pd.DataFrame({"a": [5, 1200, 33, 0], "b": [8, 40, 2100, 7]}, GENES)


def assert_counts(bulk, expected=COUNTS):
    np.testing.assert_array_equal(bulk.X, expected.T)
    assert (list(bulk.obs_names), list(bulk.var_names)) == (list(expected), list(expected.index))


@pytest.mark.parametrize(
    "headings",
    [
        ["Transcript start (bp)", "Transcript end (bp)"],
        ["start", "end", "width"],
        ["txStart", "entrezgene_id", "HGNC ID"],
        ["Detection Pval", "Detection Pval"],
        ["a_pval", "b Pval", "a.detP", "P-value (b)", "aDetectionPValue"],
        ["AveExpr", "t", "B", "adj.P.Val"],
        ["a.Detection", "a.BEAD_STDERR", "a.Avg_NBEADS"],
    ],
)
def test_numeric_annotation_is_set_aside_and_named(tmp_path, caplog, headings):
    extra = pd.DataFrame(np.arange(4 * len(headings)).reshape(4, -1), COUNTS.index, headings)
    pd.concat([COUNTS[["a"]], extra, COUNTS[["b"]]], axis=1).to_csv(tmp_path / "counts.csv")
    bulk = em.io.read_bulk(tmp_path / "counts.csv")
    assert_counts(bulk)
    assert bulk.var.shape[1] == len(headings)
    assert f"{headings[0]!r}" in caplog.text


def test_linked_salmon_folders_are_read_and_a_dead_link_is_named(tmp_path):
    (results := tmp_path / "results").mkdir()
    for sample, counts in COUNTS.items():
        (tmp_path / sample).mkdir()
        table = pd.DataFrame({"Name": COUNTS.index, "Length": 900, "TPM": 1.5, "NumReads": counts.to_numpy()})
        for name in ("quant.sf", "quant.genes.sf"):
            table.to_csv(tmp_path / sample / name, sep="\t", index=False)
        (results / sample).symlink_to(tmp_path / sample)
    (results / "circle").symlink_to(results)
    assert_counts(em.io.read_bulk(results))
    (results / "c").symlink_to(tmp_path / "gone")
    with pytest.raises(em.InputError, match="leads nowhere"):
        em.io.read_bulk(results)


def test_a_long_table_is_refused(tmp_path):
    COUNTS.reset_index().melt("gene", var_name="sample", value_name="count").to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(em.InputError, match="long table"):
        em.io.read_bulk(tmp_path / "long.csv")


@pytest.mark.parametrize(
    ("text", "genes"),
    [
        ("g1\t\t3\t5\ng2\tB2M\t1\t9\n__no_feature\t\t\t70\n", ["g1", "g2"]),
        ("N_unmapped\t1\t1\t1\nN_noFeature\t1\t1\t1\n567\t5\t2\t3\n568\t9\t5\t4\n", ["567", "568"]),
        (
            f"# Program:featureCounts {'x' * 200_000}\nGeneid\tChr\tStart\tEnd\ta\ng1\t1\t1\t2\t5\ng2\t1\t3\t4\t9\n",
            ["g1", "g2"],
        ),
    ],
    ids=["HTSeq with attributes", "STAR with numeric ids", "a long featureCounts command"],
)
def test_counting_programs(tmp_path, text, genes):
    (tmp_path / "a.txt").write_text(text)
    assert_counts(em.io.read_bulk(tmp_path / "a.txt"), pd.DataFrame({"a": [5, 9]}, genes))


def test_text_in_a_workbook_does_not_vouch_for_its_points(tmp_path):
    COUNTS.map(lambda count: f"{count:,}".replace(",", ".")).to_excel(tmp_path / "counts.xlsx")
    with pytest.raises(em.InputError, match="`decimal=`"):
        em.io.read_bulk(tmp_path / "counts.xlsx")
    assert_counts(em.io.read_bulk(tmp_path / "counts.xlsx", decimal=","))


def test_a_series_matrix_keeps_channels_and_repeats(tmp_path):
    about = [("ch1", "drug: x", "drug: y"), ("ch1", "drug: z", ""), ("ch2", "drug: none", "drug: none")]
    lines = ["!Series_title\tt", *(f"!Sample_characteristics_{channel}\t{a}\t{b}" for channel, a, b in about)]
    body = ["!series_matrix_table_begin", COUNTS.to_csv(sep="\t") + "!series_matrix_table_end"]
    (tmp_path / "series.txt").write_text("\n".join(lines + body))
    obs = em.io.read_bulk(tmp_path / "series.txt").obs
    assert obs.to_dict("list") == {"drug": ["x; z", "y"], "drug_ch2": ["none", "none"]}


@pytest.mark.filterwarnings("ignore:No `donor` column was given")
def test_factor_codes_get_their_levels_or_a_warning(tmp_path):
    cells = ad.AnnData(np.tile(COUNTS.T.to_numpy(), (2, 1)), obs={"Cell Type": np.int32([0, 1, 0, 1])})
    with pytest.warns(em.EquimixWarning, match="bare integers"):
        em.pp.reference(cells)
    with pytest.raises(em.InputError, match="transposed"):
        em.pp.reference(cells.T, cell_type="Cell Type")
    cells.write_h5ad(tmp_path / "cells.h5ad")
    with h5py.File(tmp_path / "cells.h5ad", "a") as file:
        file["obs/__categories/Cell Type"] = np.array(["NK", "B"], h5py.string_dtype())
        del file.attrs["encoding-type"]
    assert em.io.read_reference(tmp_path / "cells.h5ad").cell_types == ["NK", "B"]


def test_samples_and_types_that_only_resemble_statistics_are_kept(tmp_path):
    names = ["Pvalb", "P1_adj", "Adj_P1", "FDR_01", "Pearson_2", "T", "B", "chronic", "start"]
    pd.DataFrame(1, GENES, names).to_csv(tmp_path / "counts.csv")
    assert em.io.read_bulk(tmp_path / "counts.csv").obs_names.tolist() == names


def test_cibersorts_statistics_are_no_cell_types(tmp_path):
    table = pd.DataFrame(0.5, ["a", "b"], ["T", "B", "P.value", "Pearson Correlation", "RMSE_CIBERSORT"])
    table.to_csv(tmp_path / "results.txt", sep="\t", index_label="Input Sample")
    assert list(read_proportions(tmp_path / "results.txt")) == ["T", "B"]
    assert list(read_truth(ad.AnnData(COUNTS.T), table)) == ["T", "B"]
