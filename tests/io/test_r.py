"""Files that R itself wrote, with r/write.R."""

from pathlib import Path

import numpy as np
import pytest

import equimix as em
from tests.io.support import EXPECTED, as_dict

FOLDER = Path(__file__).parent / "r"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["matrix.rds", "transposed.rds", "frame.rds", "tibble.rds", "sparse.rds", "workspace.RData"]
)
def test_matrices_and_data_frames(name, tmp_path):
    bulk = em.io.read_bulk(FOLDER / name)
    assert bulk.to_df().to_dict() == EXPECTED.to_dict()
    assert em.io.read_reference(FOLDER / name).profiles.to_dict() == EXPECTED.to_dict()
    bulk.write_h5ad(tmp_path / "saved.h5ad")


def test_one_of_several_tables_is_chosen_by_name():
    with pytest.raises(em.InputError, match=r"'txi\$abundance', 'txi\$counts'.*`sheet=`"):
        em.io.read_bulk(FOLDER / "several.rda")
    assert em.io.read_bulk(FOLDER / "several.rda", sheet="txi$counts").to_df().to_dict() == EXPECTED.to_dict()


def test_missing_integers_and_sites():
    with pytest.warns(em.EquimixWarning, match="missing"):
        np.testing.assert_array_equal(em.io.read_bulk(FOLDER / "integers.rds").X, [[1, np.nan], [3, 4]])
    sites = em.io.read_bulk(FOLDER / "sites.rds")
    assert (sites.var_names.tolist(), as_dict(sites)) == (["chr1:100000", "chr1:200000"], {"a": [0.1, 0.2]})


@pytest.mark.filterwarnings("ignore:No `donor` column was given")
def test_cells_by_heading_or_with_labels(write):
    assert em.io.read_reference(FOLDER / "cells.rds").cell_types == ["T", "B"]
    labels = write("barcode,cell_type\na,T\nb,B\nc,T\n")
    assert em.io.read_reference(FOLDER / "sparse.rds", labels=labels).n_cells.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("unnamed.rds", "colnames"),
        ("repeated.rds", "several columns named 'a'"),
        ("experiment.rds", "class 'SummarizedExperiment'.*saveRDS"),
        ("promise.rda", "cannot be read.*saveRDS"),
    ],
)
def test_other_objects_are_refused_with_the_way_to_export_them(name, cause):
    with pytest.raises(em.InputError, match=cause):
        em.io.read_bulk(FOLDER / name)


def test_a_file_that_is_cut_short_or_text(write):
    for content in ((FOLDER / "matrix.rds").read_bytes()[:-30], "gene,a\nLYZ,1\n"):
        with pytest.raises(em.InputError, match="damaged"):
            em.io.read_bulk(write(content, "broken.rds"))
