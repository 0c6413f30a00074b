"""The errors that ``gls`` expects: between two platforms, and between the samples of one cohort."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...._utils.matrix import column_means
from ...._utils.modality import EXPRESSION
from ...._utils.types import Floats
from ...unknown.dilution import generic_profile
from ...unknown.profile import unknown_profile
from .constants import CONSTANTS
from .markers import Markers
from .signature import Signature
from .solver import ErrorModel


def independent_errors(markers: Markers) -> ErrorModel:
    """Equal, independent and heavy-tailed errors of logarithms."""
    signature = markers.signature
    components, no_axes = _with_background(signature.profiles), signature.axes[:0]
    n_types = len(signature.profiles)
    return ErrorModel(
        components, n_types, markers.pseudocount, CONSTANTS.platform_df, no_axes, signature.axis_types[:0], no_axes
    )


def between_platforms(independent: ErrorModel, signature: Signature, platform_variance: float) -> ErrorModel:
    """The independent errors and the types' own variation, with a prior that divides what similar types cannot."""
    kept = min(1, CONSTANTS.small_platform_variance / platform_variance) ** 2
    return replace(
        independent,
        components=_with_background(signature.profiles - (1 - kept) * signature.imputed),
        type_axes=signature.axes,
        axis_types=signature.axis_types,
        prior=CONSTANTS.dirichlet_count * min(1, CONSTANTS.few_types / independent.n_types) ** 2,
    )


def within_cohort(
    independent: ErrorModel,
    pilot: Floats,
    weights: Floats,
    odds: Floats,
    sample_weights: Floats,
    platform_variance: float,
) -> ErrorModel:
    """The errors of one sample, once each gene's mean ratio in the pilot is taken for the platform's factor.

    ``platform_variance`` is the variance of a gene's log ratio between the platforms.
    """
    expected = np.nan_to_num(column_means(independent.ratio(pilot, weights), sample_weights), nan=1)
    usual = weights.mean(axis=0, keepdims=True)
    counting = CONSTANTS.sample_variance * np.median(independent.mixture(weights) * expected) / expected
    usual_parts = usual.T.astype(np.float32) * independent.components / independent.mixture(usual)
    squares, products, usual_square = (
        independent.components**2,
        independent.components * usual_parts,
        (usual_parts**2).sum(axis=0),
    )
    unknown_level = _unknown_level(independent, pilot, weights, odds, platform_variance)

    def variance(weights: Floats, mixture: Floats, odds: Floats) -> Floats:
        # A gene's factor was learned from the types that give it in the cohort. It fails as far as others give it here.
        shift = (weights**2 @ squares / mixture - 2 * weights @ products) / mixture + usual_square
        total = counting / mixture + platform_variance * np.maximum(shift, 0)
        if odds.any():
            unknown = odds * weights[:, :-1].sum(axis=1, keepdims=True) * unknown_level
            total += CONSTANTS.unknown_variance * (unknown / (unknown + mixture)) ** 2
        return total

    return replace(independent, df=CONSTANTS.sample_df, expected=expected, variance=variance)


def _with_background(profiles: Floats) -> Floats:
    """A flat component stands for an array's background, and for the traces of a gene that the reference missed."""
    return np.vstack([profiles, np.ones(profiles.shape[1])], dtype=np.float32)


def _unknown_level(
    independent: ErrorModel, pilot: Floats, weights: Floats, odds: Floats, platform_variance: float
) -> Floats:
    """How much of each marker the unknown content may hold: a generic cell's level, plus what the pilot shows."""
    generic = generic_profile(independent.components[:-1], EXPRESSION) + CONSTANTS.unknown_pseudocounts * np.float32(
        independent.pseudocount
    )
    if not odds.any():
        return 2 * generic
    amounts = odds * weights[:, :-1].sum(axis=1, keepdims=True)
    found = unknown_profile(
        pilot + independent.pseudocount, independent.mixture(weights), amounts, generic, platform_variance
    )
    return (generic + found).astype(np.float32)
