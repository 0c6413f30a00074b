"""A trained network, without JAX: its arithmetic, its genes and its file."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import softmax

import equimix as em
from equimix.cli import main
from tests.methods.based.support import run, shares


@pytest.fixture
def network(reference):
    rng, genes = np.random.default_rng(0), reference.var.index[:100:2].tolist()
    layers = [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in ((50, 8), (8, 4))]
    return em.methods.Network("scaden", {"n_steps": 1}, reference.cell_types[::-1], genes, np.full(50, 20.0), [layers])


def by_hand(network, values):
    logs = np.log2(1 + 1000 * values / values.sum(axis=1, keepdims=True))
    (first, bias), (second, offset) = network.members[0]
    hidden = ((logs - logs.min(axis=1, keepdims=True)) / np.ptp(logs, axis=1, keepdims=True) @ first + bias).clip(0)
    return softmax(hidden @ second + offset, axis=1)[:, ::-1]


def test_a_file_gives_the_perceptrons_shares_in_any_order_of_genes(network, bulk, reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network.write("net.npz")
    expected = by_hand(network, bulk[:, network.genes].X.toarray().astype(float))
    np.testing.assert_allclose(shares(bulk[:, ::-1], reference, em.io.read_network("net.npz")), expected, atol=1e-6)
    bulk.write_h5ad("bulk.h5ad")
    reference.write("reference.h5ad")
    CliRunner().invoke(main, "deconvolve bulk.h5ad -r reference.h5ad --method net.npz --unit rna -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col=0), expected, atol=1e-6)


def test_a_few_missing_genes_get_their_usual_level_and_many_are_refused(network, bulk, reference):
    values = bulk[:, network.genes].X.toarray().astype(float)
    values[:, 0] = values[:, 1:].mean(axis=1)
    with pytest.warns(em.EquimixWarning, match="lack 1 of the network's 50"):
        np.testing.assert_allclose(shares(bulk[:, 1:], reference, network), by_hand(network, values), atol=1e-6)
    with pytest.raises(em.InputError, match="Train a network for these samples"):
        run(bulk[:, 20:], reference, network)


def test_what_a_trained_network_cannot_do_is_refused(network, bulk, reference):
    with pytest.raises(em.InputError, match="differ in the types"):
        run(bulk, reference.merge_types({reference.cell_types[0]: "new"}), network)
    with pytest.raises(em.InputError, match="interval"):
        run(bulk, reference, network, interval=0.9)
    with pytest.raises(em.InputError, match="Only 'gls', 'scaden' and 'dissect'"):
        em.tl.train(bulk, reference, method="nnls")


def test_a_damaged_or_pickled_file_is_refused(network, tmp_path):
    network.write(path := tmp_path / "net.npz")
    np.savez(tmp_path / "pickled.npz", about=np.array([{}], dtype=object))
    path.write_bytes(path.read_bytes()[:-100])
    for name in ("net.npz", "pickled.npz", "absent.npz"):
        with pytest.raises(em.InputError, match="not a whole network"):
            em.io.read_network(tmp_path / name)
