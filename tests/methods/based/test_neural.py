"""Scaden and DISSECT."""

import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from click.testing import CliRunner

import equimix as em
from equimix import InputError
from equimix.cli import main
from equimix.methods import Dissect, Scaden
from tests.methods.based.support import rmse, run, shares


@pytest.mark.parametrize("method", ["scaden", "dissect"])
def test_without_the_extra_the_message_says_what_to_install(method, bulk, reference, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=r"pip install 'equimix\[deep\]'"):
        run(bulk, reference, method)


@pytest.mark.extras
@pytest.mark.parametrize(
    "method",
    [
        Scaden.fast(n_steps=120, learning_rate=5e-4, batch_size=32, n_mixtures=600),
        Dissect.fast(n_steps=150, learning_rate=3e-4, n_mixtures=600),
    ],
    ids=["scaden", "dissect"],
)
def test_networks_learn_whatever_the_depth_and_order(method, bulk, reference):
    pytest.importorskip("optax")
    truth, found = bulk.obsm["truth_rna"], shares(bulk, reference, method)
    assert rmse(found, truth) < 0.4 * rmse(truth * 0 + 0.25, truth)
    deeper = bulk[::-1].copy()
    deeper.X = deeper.X * 1024
    brief = replace(method, n_steps=5)
    np.testing.assert_allclose(shares(deeper, reference, brief).iloc[::-1], shares(bulk, reference, brief), atol=1e-6)
    assert rmse(*(shares(bulk[:1], reference, brief, rng=seed) for seed in (0, 1))) > 1e-4
    with pytest.raises(InputError, match="not a table of profiles"):
        run(bulk, reference.profiles, method)


@pytest.mark.extras
def test_consistency_loss_depends_on_every_real_sample():
    jax = pytest.importorskip("jax")
    from equimix.methods.based.neural import training as nn

    rng = np.random.default_rng(0)
    network, labels = nn.new_network([20, 16, 3], rng), rng.dirichlet([1] * 3, 6)
    gradient = jax.jit(jax.grad(nn.consistent_loss, 3))(
        network, rng.random((6, 20)), labels, rng.random((4, 20)), 0.5, 1.0
    )
    assert (np.abs(gradient).sum(axis=1) > 0).all()
    assert set(np.concatenate(list(islice(nn.batches(10, 4, rng), 10)))) == set(range(10))


@pytest.mark.extras
@pytest.mark.parametrize("kind", [Scaden, Dissect])
def test_a_saved_network_gives_what_training_anew_does(kind, bulk, reference, tmp_path, monkeypatch):
    pytest.importorskip("optax")
    monkeypatch.chdir(tmp_path)
    expected = shares(bulk, reference, kind(n_steps=10, n_mixtures=200))
    bulk.write_h5ad("bulk.h5ad")
    reference.write("reference.h5ad")
    line = f"train bulk.h5ad -r reference.h5ad --method {kind.__name__} -o net.npz"
    done = CliRunner().invoke(main, line + " --method-option n_steps=10 --method-option n_mixtures=200")
    assert done.exit_code == 0, done.output
    np.testing.assert_allclose(shares(bulk[3:5], reference, em.io.read_network("net.npz")), expected[3:5], atol=1e-6)
