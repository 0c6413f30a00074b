"""Bounds on proportions. They are normal on the arcsine scale, where errors depend little on the proportion."""

from typing import TypeAlias

import numpy as np

from .._utils.types import Floats

Bounds: TypeAlias = tuple[Floats, Floats]


def to_angle(proportions: Floats) -> Floats:
    """From 0 for a proportion of 0 to a right angle for a proportion of 1."""
    return np.arcsin(np.sqrt(proportions))


def to_share(angles: Floats) -> Floats:
    """The inverse; angles beyond either end give 0 or 1."""
    return np.sin(np.clip(angles, 0, np.pi / 2)) ** 2


def around(proportions: Floats, margin: Floats) -> Bounds:
    """Bounds about this far to either side, leaning away from 0 and 1."""
    # Near 0 and 1 the scale is too steep for its slope to serve; the second term keeps the margin as it is there.
    half_width = margin / np.sqrt(np.maximum(4 * proportions * (1 - proportions), margin) + 1e-300)
    centre = to_angle(np.clip(proportions, 0, 1))
    return np.minimum(to_share(centre - half_width), proportions), np.maximum(
        to_share(centre + half_width), proportions
    )


def margin_of(proportions: Floats, bounds: Bounds) -> Floats:
    """The inverse of :func:`around`, from the side that 0 or 1 has not cut short."""
    lower, centre, upper = (to_angle(np.clip(values, 0, 1)) for values in (bounds[0], proportions, bounds[1]))
    half_width = np.maximum(upper - centre, centre - lower)
    return np.maximum(2 * half_width * np.sqrt(np.abs(proportions * (1 - proportions))), half_width**2)


def to_correlation(covariance: Floats) -> Floats:
    """Types x types; a type without error is correlated with none."""
    spread = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    return np.clip(covariance / spread / spread[:, None], -1, 1)


def of_sums(proportions: Floats, bounds: Bounds, members: Floats, correlation: Floats | None) -> Bounds:
    """Bounds on ``proportions @ members``, where that says which types (rows) make each group.

    Similar types err in opposite directions, so their sum is known better than they are. Without the ``correlation`` of
    the errors, the result is only what the parts' bounds allow.
    """
    sums, (lower, upper), rest = proportions @ members, bounds, 1 - members
    least, most = np.maximum(lower @ members, 1 - upper @ rest), np.minimum(upper @ members, 1 - lower @ rest)
    if correlation is not None:
        margins = margin_of(proportions, bounds)

        def variance(groups: Floats) -> Floats:
            return np.column_stack([np.vecdot(margins * group @ correlation, margins * group) for group in groups.T])

        # A sum errs exactly as much as the other types together.
        ends = around(sums, np.sqrt(np.maximum(np.minimum(variance(members), variance(rest)), 0)))
        least, most = np.maximum(least, ends[0]), np.minimum(most, ends[1])
    is_single = members.sum(axis=0) == 1
    return (
        np.where(is_single, lower @ members, np.clip(least, 0, sums)),
        np.where(is_single, upper @ members, np.clip(most, sums, None)),
    )


def of_products(first: Floats, first_bounds: Bounds, second: Floats, second_bounds: Bounds) -> Bounds:
    """Bounds on the product of two proportions whose errors are independent."""
    below, above = (
        np.hypot((one - first) * second, (other - second) * first)
        for one, other in zip(first_bounds, second_bounds, strict=True)
    )
    return np.maximum(first * second - below, 0), np.minimum(first * second + above, 1)
