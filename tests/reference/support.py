import numpy as np
import pandas as pd

COLUMNS = {"cell_type": "cell_type", "donor": "donor", "condition": "condition"}


def assert_same(one, other):
    np.testing.assert_array_equal(one.sums, other.sums)
    pd.testing.assert_frame_equal(one.groups, other.groups, check_categorical=False, check_dtype=False)
    assert (one.cell_types, one.donors, one.colors) == (other.cell_types, other.donors, other.colors)
    assert list(one.var.index) == list(other.var.index)
    np.testing.assert_array_equal(one.cells.toarray(), other.cells.toarray())
    np.testing.assert_array_equal(one.cell_groups, other.cell_groups)
