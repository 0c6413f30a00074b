"""Read a trained model."""

import json
from os import PathLike
from zipfile import BadZipFile

import numpy as np

from .._stats.outliers import UsualResiduals
from .._utils.archive import decoded
from .._utils.messages import InputError
from ..methods.based import batches, calibration, trained
from ..methods.based.gls import adjust, betas, cohort, errors, expression, solver
from ..methods.based.neural import network
from ..methods.based.neural.network import Network
from ..methods.based.trained import TrainedGLS
from ..methods.unknown import UnknownModel, evidence, levels, posterior

#: What a trained ``gls`` is made of. Their names and fields are its file's format.
_PARTS = (
    TrainedGLS,
    *(expression.ExpressionModel, cohort.Platform, errors.ErrorModel, errors.WithinCohort, solver.Solution),
    *(adjust.CompositionPrior, UsualResiduals, betas.MethylationModel, batches.BatchEffects, calibration.Calibration),
    *(UnknownModel, levels.MarkerLevels, levels.UnanimousLevels, posterior.Posterior, evidence.Evidence),
)


def read_model(path: str | PathLike[str]) -> TrainedGLS | Network:
    """Open a saved model of :func:`equimix.tl.train`. Nothing in the file is unpickled or run.

    Parameters
    ----------
    path
        The ``.npz`` file.

    Returns
    -------
    A ``method`` for :func:`equimix.tl.deconvolve`.

    See Also
    --------
    equimix.tl.train : Train a model.

    Examples
    --------
    >>> import equimix as em
    >>> model = em.io.read_model("model.npz")  # doctest: +SKIP
    """
    try:
        with open(path, "rb") as file:
            saved = np.lib.npyio.NpzFile(file, allow_pickle=False)
            about = json.loads(saved["about"].item())
            is_gls = about.get("kind") == "gls"
            if about.pop("format") > (trained.FORMAT if is_gls else network.FORMAT):
                raise InputError(f"{path} was saved in a newer format. Upgrade equimix.")
            if is_gls:
                model: TrainedGLS = decoded(about["content"], saved, _PARTS)
                return model
            members = [
                [(saved[f"weights_{member}_{layer}"], saved[f"biases_{member}_{layer}"]) for layer in range(depth)]
                for member, depth in enumerate(about.pop("depths"))
            ]
            return Network(**about, levels=saved["levels"], members=members)
    except InputError:
        raise
    except (OSError, BadZipFile, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole network or model saved by equimix ({error}). Train and write it again."
        ) from error


def read_network(path: str | PathLike[str]) -> Network:
    """Open a network that :meth:`equimix.methods.Network.write` saved. Nothing in the file is unpickled or run.

    Parameters
    ----------
    path
        The ``.npz`` file.

    Returns
    -------
    A ``method`` for :func:`equimix.tl.deconvolve`.

    See Also
    --------
    equimix.io.read_model : Open any trained model.
    equimix.tl.train : Train a network.

    Examples
    --------
    >>> import equimix as em
    >>> network = em.io.read_network("scaden.npz")  # doctest: +SKIP
    """
    model = read_model(path)
    if not isinstance(model, Network):
        raise InputError(f"{path} holds a trained gls, not a network. Open it with `io.read_model`.")
    return model
