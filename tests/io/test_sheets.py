"""Sample sheets."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import equimix as em
from tests.io.support import CLEAN

pytestmark = pytest.mark.filterwarnings("error::equimix.EquimixWarning")


@pytest.mark.parametrize(
    "text",
    [
        "sample,group,rin,donor\nc,NA,9,03\na,x,7.5,01\nb,x,8,02\nd,y,1,04\n",
        "\ufeffMy samples;;;\r\n;;;\r\nsample;group;rin;donor\r\nz;y;1;09\r\nA;x;7,5;01\r\nB ;x;8;02\r\nC;NA;9;03\r\n",
        "sample,fastq_1,group,rin,donor\na,1.fq,x,7.5,01\na,2.fq,x,,01\nb,3.fq,x,8,02\nc,4.fq,NA,9,03\n",
        "Run,Bases,Name,group,rin,donor\nSRR1,5,a,x,7.5,01\nSRR2,6,b,x,8,02\nSRR3,7,c,NA,9,03\nSRR4,8,a,x,7.5,01\n",
        "[Header],,,,\nA,b,c,d,e\n[BCLConvert_Data]\nLane,Sample_ID,group,rin,donor\n1,a,x,7.5,01\n2,a,x,7.5,01\n"
        "1,b,x,8,02\n1,c,NA,9,03\n[Cloud_Data]\nProject,Sample_ID\np,a\n",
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
        ("sample,lane,group\na,1,x\na,2,y\nb,1,x\nc,1,x\n", "'group' differ between the runs"),
        ("a,x\nb,x\nc,y\n", "no header"),
        ("sample,group\na,x\nb,x\n", "lacks 'c'"),
        ("sample,group\na,x\nb,X\nc,y\n", "spelled alike"),
    ],
)
def test_faulty_sample_sheets(write, text, cause):
    with pytest.raises((em.InputError, em.EquimixWarning), match=cause):
        em.io.read_bulk(write(CLEAN), write(text, "sheet.csv"))


@pytest.mark.parametrize(
    ("existing", "cells", "expected"),
    [
        ([1, 2, 3], ["1", ""], [1, 2, 3]),
        ([np.nan, 2.5, 3], ["7", ""], [7, 2.5, 3]),
        (pd.array([None, 2, None], "Int64"), ["7", ""], [7, 2, np.nan]),
        (pd.Categorical([None, "y", "x"], ["y", "x"]), ["z", "y"], ["z", "y", "x"]),
        (pd.Categorical([None, 2, 3]), ["1", "2"], ["1", "2", "3"]),
        ([True, False, True], ["", ""], [True, False, True]),
    ],
)
def test_a_sheet_keeps_the_values_that_it_does_not_give(tmp_path, existing, cells, expected):
    ad.AnnData(np.ones((3, 2)), obs=pd.DataFrame({"v": existing}, list("abc"))).write_h5ad(tmp_path / "bulk.h5ad")
    pd.DataFrame({"sample": ["a", "b"], "v": cells, "site": "here"}).to_csv(tmp_path / "sheet.csv", index=False)
    with pytest.warns(em.EquimixWarning, match="lacks 'c'"):
        bulk = em.io.read_bulk(tmp_path / "bulk.h5ad", tmp_path / "sheet.csv")
    np.testing.assert_equal(bulk.obs["v"].tolist(), expected)


@pytest.mark.parametrize("prefix", ["", "X", "GSM1_"])
@pytest.mark.parametrize("columns", ["Sentrix_ID,Sentrix_Position", "Slide,Array", "Basename"])
def test_infinium_sheets(write, prefix, columns):
    betas = write(f",{prefix}209990000001_R01C01,{prefix}209990000002_R01C01\ncg00000001,0.1,0.2\ncg00000002,0.5,1\n")
    array = "20999000000{},R01C01" if "," in columns else "idat/20999000000{}_R01C01"
    rows = f"[Header]\nDate,today\n[Data]\nSample_Name,{columns}\np2,{array.format(2)}\np1,{array.format(1)}\n"
    assert em.io.read_bulk(betas, write(rows, "sheet.csv")).obs["Sample_Name"].tolist() == ["p1", "p2"]
