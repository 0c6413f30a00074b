import gc
import weakref

import numpy as np

from equimix._utils.remembered import remembered


class Owner:
    pass


def test_an_array_that_was_changed_in_place_is_a_new_argument():
    total, owner, values = remembered(lambda _, values: [values.sum()]), Owner(), np.arange(4)
    first = total(owner, values)
    assert total(owner, values.copy()) is first
    assert total(Owner(), values) is not first
    values[0] = 10
    assert total(owner, values) == [16]


def test_a_result_is_freed_with_its_owner():
    make, owner = remembered(lambda _: Owner()), Owner()
    result = weakref.ref(make(owner))
    assert result() is not None
    del owner
    gc.collect()
    assert result() is None
