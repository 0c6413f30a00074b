import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import equimix as em
from equimix.solvers import _active_set, least_squares, solve

CONSTRAINTS = ["nonnegative", "box", "simplex", "capped"]


def design_of(kind, size, rng):
    design = rng.gamma(1, size=(3 if kind == "wide" else 20, size))
    if kind == "collinear":
        design[:, -1] = design[:, 0] + 1e-5 * rng.normal(size=20)
    elif kind == "duplicate":
        design[:, -1] = design[:, 0]
    elif kind == "empty column":
        design[:, 0] = 0
    elif kind == "unevenly scaled":
        design *= 10.0 ** rng.uniform(-3, 3, size)
    return design


def scipy_answer(design, target, constraint):
    if constraint == "box":
        return optimize.lsq_linear(design, target, bounds=(0, 1), method="bvls", tol=1e-14).x
    free = optimize.nnls(design, target)[0]
    if constraint == "nonnegative" or (constraint == "capped" and free.sum() <= 1):
        return free
    # The point of a convex hull nearest the origin is an NNLS problem (Lawson and Hanson, chapter 23).
    shifted = design - target[:, None]
    weights = optimize.nnls(np.vstack([shifted, np.ones(design.shape[1])]), np.r_[np.zeros(len(target)), 1])[0]
    return weights / weights.sum()


@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("kind", ["well-posed", "collinear", "duplicate", "empty column", "wide", "unevenly scaled"])
@settings(max_examples=12)
@given(size=st.integers(1, 9), seed=st.integers(0, 10**6), warm=st.booleans())
def test_reaches_scipys_minimum(constraint, kind, size, seed, warm):
    rng = np.random.default_rng(seed)
    design = design_of(kind, size, rng)
    targets = rng.normal(0.2, 0.6, (6, size)) @ design.T + rng.normal(0, 0.1, (6, len(design)))
    targets[0], targets[1] = 0, design[:, -1]
    answers = least_squares(design, targets, constraint, start=rng.normal(0.3, 1, (6, size)) if warm else None)

    assert (answers >= 0).all()
    assert constraint != "box" or (answers <= 1).all()
    assert constraint != "capped" or (answers.sum(axis=1) <= 1 + 1e-12).all()
    assert constraint != "simplex" or np.allclose(answers.sum(axis=1), 1, atol=1e-12)
    for target, ours in zip(targets, answers, strict=True):
        theirs = scipy_answer(design, target, constraint)
        ours_loss, their_loss = (np.sum((design @ z - target) ** 2) for z in (ours, theirs))
        assert ours_loss <= their_loss + 1e-9 * (1 + target @ target)
        if kind == "well-posed":
            np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_missing_values_are_left_out_of_their_own_problem(constraint):
    rng = np.random.default_rng(0)
    design, targets = rng.gamma(1, size=(12, 3)), rng.gamma(1, size=(8, 12))
    targets[rng.random(targets.shape) < 0.15] = np.nan
    expected = [scipy_answer(design[~np.isnan(row)], row[~np.isnan(row)], constraint) for row in targets]
    np.testing.assert_allclose(least_squares(design, targets, constraint), expected, atol=1e-9)


def test_threads_and_scale_do_not_change_the_answer():
    rng = np.random.default_rng(0)
    design = rng.gamma(1, size=(10, 5))
    gram, linear = design.T @ design, rng.normal(1, 1, (40_000, 10)) @ design
    with em.limit_threads(1):
        alone = solve(gram, linear)
    with em.limit_threads(3):
        np.testing.assert_array_equal(solve(gram, linear), alone)
    for factor in (1e-30, 1e30):
        np.testing.assert_allclose(solve(gram * factor, linear * factor), alone, atol=1e-9)


def test_nan_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        solve(np.eye(2), np.array([[np.nan, 1.0]]))


@pytest.mark.parametrize("sum_rule", [0, 1, 2])
@pytest.mark.parametrize("kind", ["well-posed", "collinear", "duplicate", "empty column", "wide", "unevenly scaled"])
def test_interpreted_and_compiled_answers_are_the_same(kind, sum_rule):
    rng = np.random.default_rng(0)
    design = design_of(kind, 6, rng)
    grams, linear = (design.T @ design)[None], rng.normal(1, 2, (20, len(design))) @ design
    interpreted, compiled = np.zeros((2, *linear.shape))
    assert _active_set._interpreted(grams, linear, interpreted, np.inf, sum_rule) == 0
    assert _active_set._compiled()(grams, linear, compiled, np.inf, sum_rule) == 0
    np.testing.assert_array_equal(interpreted, compiled)


def test_numba_is_loaded_only_for_much_work():
    program = """
import sys, numpy as np
from equimix.solvers import solve
for n_problems in (12, 100_000):
    solve(np.eye(8), np.ones((n_problems, 8)))
    print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]


def test_pairs_of_unknowns_agree_with_scipy():
    rng = np.random.default_rng(0)
    designs, targets = rng.normal(size=(300, 6, 2)) * 10.0 ** rng.uniform(-3, 3, (300, 1, 2)), rng.normal(size=(300, 6))
    found = solve(designs.transpose(0, 2, 1) @ designs, np.einsum("nok,no->nk", designs, targets))
    expected = [optimize.nnls(*pair)[0] for pair in zip(designs, targets, strict=True)]
    assert len(np.unique(found > 0, axis=0)) == 4
    np.testing.assert_allclose(found, expected, rtol=1e-9)
