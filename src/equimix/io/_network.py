"""Read a trained network."""

import json
from os import PathLike
from zipfile import BadZipFile

import numpy as np

from .._utils.messages import InputError
from ..methods.based.neural.network import FORMAT, Network


def read_network(path: str | PathLike[str]) -> Network:
    """Open a network that :meth:`equimix.methods.Network.write` saved. Nothing in the file is unpickled or run.

    Parameters
    ----------
    path
        The ``.npz`` file.

    Returns
    -------
    A ``method`` for :func:`equimix.tl.deconvolve`.

    Examples
    --------
    >>> import equimix as em
    >>> network = em.io.read_network("scaden.npz")  # doctest: +SKIP
    """
    try:
        with open(path, "rb") as file:
            saved = np.lib.npyio.NpzFile(file, allow_pickle=False)
            about = json.loads(saved["about"].item())
            if about.pop("format") > FORMAT:
                raise InputError(f"{path} was saved in a newer format. Upgrade equimix.")
            members = [
                [(saved[f"weights_{member}_{layer}"], saved[f"biases_{member}_{layer}"]) for layer in range(depth)]
                for member, depth in enumerate(about.pop("depths"))
            ]
            return Network(**about, levels=saved["levels"], members=members)
    except InputError:
        raise
    except (OSError, BadZipFile, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole network saved by equimix ({error}). Train and write it again."
        ) from error
