"""What must hold for the defaults and the numerical kernels on any input. No outside data are needed."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import equimix as em
from equimix._utils.matrix import closure, indicator
from equimix._utils.metrics import match_columns
from equimix.methods.based.blade.descent import descend
from equimix.methods.based.instaprism import _em_steps
from equimix.reference import mixing
from equimix.reference.tally import tally
from tests.tables import as_bulk, fit, on_another_platform, table

SEEDS = st.integers(0, 10**6)


def mixed(seed, n_types, n_samples, concentration=1):
    rng, profiles = np.random.default_rng(seed), table(n_types, seed=seed)
    truth = rng.dirichlet(np.full(n_types, concentration), n_samples)
    return rng, profiles, truth, truth @ profiles.to_numpy()


@settings(max_examples=15)
@given(SEEDS, st.integers(2, 7), st.integers(1, 12))
def test_gls_ignores_the_order_of_samples_genes_and_types_and_each_samples_total(seed, n_types, n_samples):
    rng, profiles, _, values = mixed(seed, n_types, n_samples)
    values = on_another_platform(values)
    rows, genes, types = (rng.permutation(size) for size in (*values.shape, n_types))
    moved = values[np.ix_(rows, genes)] * 10 ** rng.uniform(-1, 3, (n_samples, 1))
    expected = fit(values, profiles).obsm["deconv"].to_numpy()[np.ix_(rows, types)]
    np.testing.assert_allclose(fit(moved, profiles.iloc[types, genes]).obsm["deconv"], expected, atol=2e-3)


@settings(max_examples=15)
@given(SEEDS, st.integers(2, 7), st.integers(1, 8), st.sampled_from([2000, 10**7]), st.sampled_from([0, 0.5, 3]))
def test_gls_gives_shares_inside_their_bounds_at_any_depth_and_mismatch(seed, n_types, n_samples, depth, spread):
    rng, profiles, _, values = mixed(seed, n_types, n_samples, 0.3)
    bulk = fit(rng.poisson(depth * closure(on_another_platform(values, spread))), profiles, interval=0.9)
    lower, shares, upper = (bulk.obsm[f"deconv{end}"].to_numpy() for end in ("_lower", "", "_upper"))
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert ((lower >= 0) & (lower <= shares) & (shares <= upper) & (upper <= 1)).all()
    assert bulk.obs["deconv_unexplained"].between(0, 1).all()


@settings(max_examples=15)
@given(SEEDS, st.integers(3, 7), st.floats(0.05, 0.5))
def test_gls_finds_more_of_a_type_that_was_added(seed, n_types, added):
    _, profiles, truth, _ = mixed(seed, n_types, 6, 3)
    richer = (1 - added) * truth + added * np.eye(n_types)[0]
    found = fit(on_another_platform(np.vstack([truth, richer]) @ profiles.to_numpy()), profiles).obsm["deconv"]
    before, after = np.split(found["type0"].to_numpy(), 2)
    assert (after > before).all()


@settings(max_examples=10)
@given(SEEDS, st.integers(2, 6), st.booleans())
def test_minvol_recovers_mixtures_in_any_order_and_at_any_totals(seed, n_types, has_markers):
    rng, profiles, truth, values = mixed(seed, n_types, 30)
    values *= rng.lognormal(0, 0.05, values.shape)
    markers = {name: profiles.columns[code::20][:10] for code, name in enumerate(profiles.index)}
    options = {"markers": markers if has_markers else None, "equilibrate": False, "copy": True}
    found = em.tl.iecp(as_bulk(values, profiles.columns), n_types, **options).obsm["iecp"].to_numpy()
    order = np.arange(n_types) if has_markers else match_columns(truth, found)[1]
    assert np.sqrt(np.mean((found[:, order] - truth) ** 2)) < 0.03
    rows, genes = map(rng.permutation, values.shape)
    moved = as_bulk(values[np.ix_(rows, genes)] * rng.uniform(0.1, 10, (30, 1)), profiles.columns[genes])
    np.testing.assert_allclose(em.tl.iecp(moved, n_types, **options).obsm["iecp"], found[rows], atol=1e-4)


@given(SEEDS, st.integers(1, 7), st.integers(1, 9), st.sampled_from([3, 512, 1100]))
def test_instaprisms_kernel_takes_the_steps_of_the_formula(seed, n_samples, n_states, n_genes):
    rng = np.random.default_rng(seed)
    bulk, profiles = (
        rng.poisson(0.7, (n_samples, n_genes)) + np.eye(1, n_genes),
        closure(rng.random((n_states, n_genes))),
    )
    levels, weights = profiles + profiles.min(), np.full((n_samples, n_states), 1 / n_states)
    for _ in range(5):
        before, weights = weights, weights * (closure(bulk) / (weights @ levels) @ levels.T)
    np.testing.assert_allclose(_em_steps(bulk, profiles, 5), [before, weights], rtol=1e-12)


@given(SEEDS, st.integers(1, 40))
def test_descent_reaches_the_minimum_of_a_quadratic(seed, size):
    rng = np.random.default_rng(seed)
    root, best = rng.normal(size=(size, size)), rng.normal(0, 5, size)
    curvature = root @ root.T / size + 0.1 * np.eye(size)

    def loss(point):
        gradient = curvature @ (point - best)
        return gradient @ (point - best) / 2, gradient.astype(np.float32)

    np.testing.assert_allclose(descend(loss, size, 60)[0], best, atol=1e-3)


@given(SEEDS, st.sampled_from([1, 300, 2**29, 0.37]), st.sampled_from([np.float32, np.float64, np.int64]))
def test_group_sums_are_exact_for_counts_of_any_size_and_for_fractions(seed, unit, dtype):
    rng = np.random.default_rng(seed)
    cells, codes = (unit * rng.poisson(rng.gamma(0.3, 10, 30), (400, 30))).astype(dtype), rng.integers(-1, 3, 400)
    found = tally(sparse.csr_array(cells), codes, 3, np.arange(2))
    np.testing.assert_allclose(found.sums, indicator(codes, 3) @ cells.astype(float), rtol=1e-13)


@settings(max_examples=15)
@given(SEEDS, st.sampled_from([1, 20, 300]), st.sampled_from([3, 200, 40_000]), st.booleans())
def test_mixtures_are_the_product_of_picks_and_cells(seed, n_samples, n_cells, by_column):
    rng = np.random.default_rng(seed)
    cells, pools = rng.poisson(0.5, (60, 37)), rng.integers(2, size=n_samples)
    numbers, codes = rng.multinomial(n_cells, [0.5, 0.5], n_samples), np.arange(60)
    picks = mixing.pick_cells(numbers, codes % 2, rng, cell_pools=codes // 30, sample_pools=pools)
    matrix = (sparse.csc_array if by_column else sparse.csr_array)(cells)
    np.testing.assert_array_equal(mixing.add_cells(picks, matrix, pools), picks @ cells)
