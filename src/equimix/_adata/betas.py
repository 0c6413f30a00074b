"""Hold methylation values against the scale that the user stated."""

from __future__ import annotations

import numpy as np

from .._utils.messages import InputError, Parameter
from .._utils.types import Floats, Scale

#: How far beyond 0 and 1 a linear batch correction may leave a beta value.
OVERSHOOT = 0.25
# Fractions of the values: those that may be faulty without saying anything of the scale, and those that may overshoot.
_FEW, _MOST_OVERSHOOTING = 0.05, 0.25
# Log2 odds of a million to one, which no assay can measure.
_LARGEST_M_VALUE = 20


def require_beta_scale(stored: Floats, scale: Scale | None) -> None:
    """Refuse a scale that most of these values contradict, and name the one that they have."""
    values = stored[np.isfinite(stored)]
    if not len(values):
        return
    span = f"The values run from {values.min():.3g} to {values.max():.3g}"
    if (values > 100 * (1 + OVERSHOOT)).mean() > _FEW:
        raise InputError(f"{span}, as intensities or reads do. Give beta values: methylated over total signal.")
    below, above = (values < -OVERSHOOT).mean(), (values > 1 + OVERSHOOT).mean()
    fitting: dict[str, str]
    if below + above <= _FEW:
        if ((values < 0) | (values > 1)).mean() > _MOST_OVERSHOOTING:
            raise InputError(
                "Over a quarter of the values lie just outside 0 to 1, as centred values or residuals do. Give the "
                "beta values themselves."
            )
        fitting = {"linear": "beta values"}
    elif (values > _LARGEST_M_VALUE).mean() > _FEW:
        fitting = {"percent": "percentages"}
    else:
        fitting = {"mvalue": "M-values"} | ({} if below > _FEW else {"percent": "percentages"})
    if (scale or "linear") in fitting:
        return
    name, kind = next(iter(fitting.items()))
    if name == "linear":
        raise InputError(f"{span}, and nearly all are beta values already. Leave out ", Parameter("scale", scale), ".")
    raise InputError(
        f"{span}, outside 0 to 1. Methylation is fitted as beta values. If these are {kind}, pass ",
        Parameter("scale", name),
        ".",
    )
