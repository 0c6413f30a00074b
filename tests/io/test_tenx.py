"""Cell Ranger's files, and the labels that go with them."""

from itertools import product

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import equimix as em

pytestmark = pytest.mark.filterwarnings("ignore:No `donor` column was given")

SEQUENCES = ["".join(letters) + "ACGTACGT" for letters in product("ACGT", repeat=3)]
OWN, OTHER = SEQUENCES[:32], SEQUENCES[30:]
FEATURES = {
    "id": ["g1", "g2", "g3", "a1"],
    "name": ["LYZ", "TBCE", "TBCE", "CD3"],
    "feature_type": ["Gene Expression"] * 3 + ["Antibody Capture"],
}
COUNTS = sparse.csc_matrix(np.random.default_rng(0).poisson(20, (4, 32)))


@pytest.fixture(params=["folder", "h5"])
def cells(request, tmp_path):
    barcodes = [f"{sequence}-1" for sequence in OWN]
    if request.param == "folder":
        (path := tmp_path / "cells").mkdir()
        pd.DataFrame(FEATURES).to_csv(path / "features.tsv.gz", sep="\t", header=False, index=False)
        (path / "barcodes.tsv").write_text("\n".join(barcodes))
        io.mmwrite(path / "matrix.mtx", COUNTS)
        return path
    with h5py.File(path := tmp_path / "cells.h5", "w") as file:
        file.update({f"matrix/{name}": getattr(COUNTS, name) for name in ("data", "indices", "indptr", "shape")})
        file.update({f"matrix/features/{name}": np.array(values, "S") for name, values in FEATURES.items()})
        file["matrix/barcodes"] = np.array(barcodes, "S")
    return path


def labels(write, own, other=None, others=OTHER):
    rows = [f"{other.format(sequence)},other\n" for sequence in others if other]
    rows += [f"{own.format(sequence)},{'TB'[number % 2]}\n" for number, sequence in enumerate(OWN)]
    return write(",cell_type\n" + "".join(rows), "labels.csv")


@pytest.mark.parametrize(
    "forms", [["{}-1"], ["{}"], ["{}.1"], ["b_{}-1", "a_{}-1"], ["{}-1_2", "{}-1_1"], ["{}-2", "{}-1"]], ids=str
)
def test_cells_get_their_own_samples_labels(cells, write, forms):
    reference = em.io.read_reference(cells, labels=labels(write, *forms))
    assert sorted(reference.cell_types) == ["B", "T"]
    assert reference.var["gene_symbol"].to_dict() == {"g1": "LYZ", "g2": "TBCE", "g3": "TBCE"}
    np.testing.assert_allclose(reference.profiles.loc["T"], COUNTS.toarray()[:3, ::2].mean(axis=1))


def test_labels_that_fit_two_samples_or_none_are_refused(cells, write):
    with pytest.raises(em.InputError, match="several samples"):
        em.io.read_reference(cells, labels=labels(write, "a_{}", "b_{}", OWN))
    with pytest.raises(em.InputError, match="this sample's labels"):
        em.io.read_reference(cells, labels=write("barcode,cell_type\n" + "".join(f"{one},T\n" for one in OTHER)))


def test_labels_are_asked_for_before_the_matrix_is_read(write):
    with pytest.raises(em.InputError, match="`labels=`"):
        em.io.read_reference(write("not a matrix", "cells/matrix.mtx").parent)
    with pytest.raises(em.InputError, match="no file absent.csv"):
        em.io.read_reference(write("not a matrix", "cells.h5"), labels="absent.csv")
