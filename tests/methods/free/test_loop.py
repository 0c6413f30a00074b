"""Parts of the IECP loop."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from equimix.methods.free import loop, rounds
from equimix.methods.free.base import FreeProblem
from equimix.methods.free.function import FreeFunction
from equimix.methods.free.selection import top


def test_a_cycle_ends_the_loop_but_not_inside_the_burn_in():
    profiles = np.array([[1.0, 1.0]] * 6 + [[1.0, 3.0]] * 8)
    shares = np.array([[0.2, 0.8], [0.7, 0.3], [0.5, 0.5]])
    for burn_in, n_rounds in ((0, 2), (3, 5)):
        answers = itertools.cycle([profiles, profiles / [1, 3]])
        method = FreeFunction(lambda x, _, answers=answers: (shares, next(answers).T))
        rule = loop.Rule("published", burn_in=burn_in)
        outcome = loop.run_loop(method, FreeProblem(shares @ profiles.T, 2), method.select_genes, rule)
        assert (outcome.stop, len(outcome.history) - 1, outcome.number) == (
            "cycle",
            n_rounds,
            n_rounds - 1 + bool(burn_in),
        )


@given(arrays(np.float64, 30, elements=st.integers(0, 9)), st.integers(1, 40))
def test_top_is_a_stable_sort(scores, count):
    assert_array_equal(top(scores, count), np.argsort(-scores, kind="stable")[:count])


def test_silent_genes_are_no_cegs():
    assert_allclose(rounds.ceg_scores(np.array([[0.0, 0], [2, 2], [0, 3]])), [0, 1, 0.5**0.5])
