"""A network of format 1 opens whole. Never write the file again."""

from pathlib import Path

import numpy as np

import equimix as em


def test_every_field():
    network = em.io.read_network(Path(__file__).parent / "network-1" / "network.npz")
    assert (network.method, network.settings) == ("scaden", {"n_steps": 1})
    assert (network.cell_types, network.genes, network.levels.tolist()) == (["T/NK", "B"], list("abcdef"), [10] * 6)
    (first, biases), (second, offsets) = network.members[0]
    np.testing.assert_allclose(
        [first[0, 1], biases[3], second[3, 0], offsets[1]],
        [-0.13210486, -0.92172539, 0.21465912, -0.12961364],
        rtol=1e-6,
    )
