"""The errors that ``gls`` expects: between two platforms, and between the samples of one cohort."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...._utils.matrix import column_means
from ...._utils.modality import EXPRESSION
from ...._utils.types import Floats
from ...unknown.dilution import generic_profile
from ...unknown.profile import unknown_profile
from .markers import Markers
from .signature import Signature
from .solver import ErrorModel

# Student's degrees of freedom of a gene's error between platforms, and between samples.
_PLATFORM_TAILS, _SAMPLE_TAILS = 5, 30
# The prior's pseudo-count, and the number of types above which it fades: a long list names types that are absent.
_PRIOR, _FEW_TYPES = 6, 6
# The squared relative error between samples of the median marker. It falls with a gene's level, as counting noise does.
_SAMPLE_VARIANCE = 0.02
# The squared relative error of a gene that comes wholly from unknown content.
_UNKNOWN_VARIANCE = 10
# Up to this mismatch the reference's few counts are the main error, and what denoising guessed is believed in full.
_SMALL_MISMATCH = 0.2


def plain_model(markers: Markers) -> ErrorModel:
    """Equal, independent and heavy-tailed errors of logarithms."""
    signature = markers.signature
    components, no_axes = _with_background(signature.profiles), signature.axes[:0]
    n_types = len(signature.profiles)
    return ErrorModel(components, n_types, markers.floor, _PLATFORM_TAILS, no_axes, signature.axis_types[:0], no_axes)


def between_platforms(plain: ErrorModel, signature: Signature, mismatch: float) -> ErrorModel:
    """The plain errors and the types' own variation, with a prior that divides what similar types cannot."""
    believed = min(1, _SMALL_MISMATCH / mismatch) ** 2
    return replace(
        plain,
        components=_with_background(signature.profiles - (1 - believed) * signature.guessed),
        type_axes=signature.axes,
        axis_types=signature.axis_types,
        prior=_PRIOR * min(1, _FEW_TYPES / plain.n_types) ** 2,
    )


def within_cohort(
    plain: ErrorModel, pilot: Floats, weights: Floats, odds: Floats, say: Floats, mismatch: float
) -> ErrorModel:
    """The errors of one sample, once each gene's mean ratio in the pilot is taken for the platform's factor.

    ``mismatch`` is the variance of a gene's log ratio between the platforms.
    """
    expected = np.nan_to_num(column_means(plain.ratio(pilot, weights), say), nan=1)
    usual = weights.mean(axis=0, keepdims=True)
    counting = _SAMPLE_VARIANCE * np.median(plain.mixture(weights) * expected) / expected
    usual_parts = usual.T.astype(np.float32) * plain.components / plain.mixture(usual)
    squares, products, usual_square = plain.components**2, plain.components * usual_parts, (usual_parts**2).sum(axis=0)
    foreign = _foreign_level(plain, pilot, weights, odds, mismatch)

    def variance(weights: Floats, mixture: Floats, odds: Floats) -> Floats:
        # A gene's factor was learned from the types that give it in the cohort. It fails as far as others give it here.
        shift = (weights**2 @ squares / mixture - 2 * weights @ products) / mixture + usual_square
        total = counting / mixture + mismatch * np.maximum(shift, 0)
        if odds.any():
            unknown = odds * weights[:, :-1].sum(axis=1, keepdims=True) * foreign
            total += _UNKNOWN_VARIANCE * (unknown / (unknown + mixture)) ** 2
        return total

    return replace(plain, tails=_SAMPLE_TAILS, expected=expected, variance=variance)


def _with_background(profiles: Floats) -> Floats:
    """A flat component stands for an array's background, and for the traces of a gene that the reference missed."""
    return np.vstack([profiles, np.ones(profiles.shape[1])], dtype=np.float32)


def _foreign_level(plain: ErrorModel, pilot: Floats, weights: Floats, odds: Floats, mismatch: float) -> Floats:
    """How much of each marker the unknown content may hold: a generic cell's level, plus what the pilot shows."""
    generic = generic_profile(plain.components[:-1], EXPRESSION) + 3 * np.float32(plain.floor)
    if not odds.any():
        return 2 * generic
    amounts = odds * weights[:, :-1].sum(axis=1, keepdims=True)
    found = unknown_profile(pilot + plain.floor, plain.mixture(weights), amounts, generic, mismatch)
    return (generic + found).astype(np.float32)
