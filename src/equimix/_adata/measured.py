"""Proportions that were measured for some samples, lined up with a reference's types."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._utils.messages import Function, InputError, Parameter, listing, warn
from .._utils.storable import plain_name
from .._utils.types import Floats
from ..methods.based.calibration import Measured
from ..reference import renaming
from .truth import are_small_percentages, read_truth

if TYPE_CHECKING:
    from anndata import AnnData

# Rounding lets measured proportions add up to a little more than everything.
_MOST_TOTAL = 1.05
_FILLERS = {"cell", "cells"}


def read_measured(
    adata: AnnData,
    source: str | pd.DataFrame | None,
    cell_types: list[str],
    merge: Mapping[str, str | Iterable[str]] | None,
) -> Measured | None:
    """The measured values. A sample's are rescaled to 1 if they cover every type, and else are of the whole sample."""
    if source is None:
        if merge:
            raise InputError(
                Parameter("merge"),
                " describes ",
                Parameter("known_proportions"),
                ". To sum types of the result, use ",
                Function("get.proportions"),
                ".",
            )
        return None
    table = read_truth(adata, source, partial=True)
    if isinstance(source, pd.DataFrame) and len(absent := source.index.astype(str).difference(adata.obs_names)):
        warn(Parameter("known_proportions"), f" lists {listing(absent)}, which are not among the samples.")
    members = _members(list(table.columns), renaming(merge or {}, cell_types))
    values, members = table.to_numpy()[:, members.any(axis=1)], members[members.any(axis=1)]
    seen, totals = ~np.isnan(values), np.nansum(values, axis=1)
    is_whole = (seen @ members).all(axis=1)
    if (faulty := np.where(is_whole, totals == 0, totals > _MOST_TOTAL)).any() or not seen.any():
        raise InputError(
            f"The known proportions of {listing(table.index[faulty])} are all zero, or add up to more than 1 although "
            "some types are not measured. Give each as a proportion of all cells."
        )
    samples, columns = np.nonzero(seen)
    proportions = values[seen] / np.where(is_whole, totals, 1)[samples]
    return Measured(samples, members[columns].astype(np.float64), proportions)


def as_fractions(measured: Measured, estimate: Floats) -> Measured:
    """Percentages of rare types look like fractions. Only the estimate, samples x types, tells them apart."""
    if not are_small_percentages(measured.proportions, np.vecdot(measured.members, estimate[measured.samples])):
        return measured
    warn(
        Parameter("known_proportions"),
        f" (mean {measured.proportions.mean():.2g}) are over ten times the estimate, and were taken for percentages. "
        "If they are fractions, multiply them by 100.",
    )
    return replace(measured, proportions=measured.proportions / 100)


def _members(labels: list[str], names: dict[str, str]) -> np.ndarray:
    """Labels x types: a label stands for the type of its name, or else for those whose names have all of its words."""
    members = np.array([[plain_name(label) == plain_name(name) for name in names.values()] for label in labels])
    is_free, types = ~members.any(axis=0), np.array(list(names))
    guessed = {}
    for row in np.flatnonzero(~members.any(axis=1)):
        members[row] = np.logical_and(is_free, [_is_kind_of(name, labels[row]) for name in names.values()])
        if members[row].any():
            guessed[labels[row]] = types[members[row]]
    fix = ("Say which types each measured label covers with ", Parameter("merge", ...), ".")
    if not members.any():
        raise InputError(
            Parameter("known_proportions"), f" has {listing(labels)}, but the reference has {listing(names)}. ", fix
        )
    if (twice := members.sum(axis=0) > 1).any():
        raise InputError(
            "Several columns of ", Parameter("known_proportions"), f" count {listing(types[twice])}. ", fix
        )
    if guessed:
        sums = "; ".join(f"{label!r} for {listing(parts, 10)}" for label, parts in guessed.items())
        warn(
            "In ",
            Parameter("known_proportions"),
            f", the names suggest {sums}. If that is wrong, use ",
            Parameter("merge", ...),
            ".",
        )
    if unused := [label for label, row in zip(labels, members, strict=True) if not row.any()]:
        warn(f"The reference has no type for the measured {listing(unused)}, which is not used. ", fix)
    return members


def _is_kind_of(name: str, label: str) -> bool:
    """Whether the name has each word of the label, or a word that a longer one abbreviates: 'Mono' for 'Monocytes'."""
    own, wanted = (set(re.findall(r"[^\W\d_]+|\d+", text.casefold())) - _FILLERS for text in (name, label))
    return bool(wanted) and all(
        word in own or (len(word) > 2 and any(o.startswith(word) for o in own)) for word in wanted
    )
