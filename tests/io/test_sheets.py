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
