"""Line up references from several studies by gene and label, and join them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from .._adata.cells import one_spelling
from .._adata.check import find_modality
from .._adata.genes import match_genes, uninformed_types
from .._utils.messages import InputError, Phrase, listing, logger, require_choice, warn
from .._utils.modality import assay_of
from .._utils.storable import plain_name
from .._utils.types import Modality
from ..datasets._convert import Recipe
from ..datasets._genes import translate
from ..reference import Reference
from ..reference._reference import renaming
from ..reference.platforms import join


def concat(sources: Mapping[str, Reference | str], labels: Mapping[str, Any]) -> Reference:
    """See :meth:`equimix.Reference.concat`."""
    studies = {name: Recipe.named(one).load() if isinstance(one, str) else one for name, one in sources.items()}
    studies = _relabelled(studies, labels)
    modality = find_modality(next(iter(studies.values())).var, None)
    for name, one in _on_common_genes(studies, modality).items():
        donors = one.groups["donor"].cat.rename_categories([f"{name}: {donor}" for donor in one.donors])
        groups, whole = one.groups.assign(donor=donors), studies[name]
        if assay_of(modality).has_library_size:
            groups["coverage"] = (whole.coverage * one.type_sums.sum(axis=1) / whole.type_sums.sum(axis=1))[
                one.type_codes
            ]
        studies[name] = replace(one, groups=groups)
    return join(studies, are_betas=assay_of(modality).is_bounded)


def _relabelled(studies: dict[str, Reference], labels: Mapping[str, Any]) -> dict[str, Reference]:
    own = {name: mapping for name, mapping in labels.items() if isinstance(mapping, Mapping)}
    for name in own:
        require_choice(name, studies, "study")
    studies = {name: one.merge_types(own[name]) if name in own else one for name, one in studies.items()}
    every = list(dict.fromkeys(kind for one in studies.values() for kind in one.cell_types))
    new = renaming({old: new for old, new in labels.items() if old not in own}, every)
    spelling = one_spelling(list(dict.fromkeys(new.values())))
    studies = {
        name: one.merge_types({kind: spelling[new[kind]] for kind in one.cell_types}) for name, one in studies.items()
    }
    _warn_of_alike_labels([one.cell_types for one in studies.values()])
    return studies


def _warn_of_alike_labels(studies: list[list[str]]) -> None:
    """Such as "alpha" and "Alpha cells", unless some study tells the two apart."""
    by_stem = defaultdict(list)
    for label in dict.fromkeys(label for labels in studies for label in labels):
        by_stem[re.sub(r"-?cells?$|(?<=[a-z]{2})s$", "", plain_name(label))].append(label)
    pairs = (pair for labels in by_stem.values() for pair in combinations(labels, 2))
    if alike := [" and ".join(pair) for pair in pairs if not any({*pair} <= {*labels} for labels in studies)]:
        warn(
            f"Labels of different studies look like one type, and were kept apart: {listing(alike)}. If they are "
            "one, give them one name with ",
            Phrase("`labels=`", "--merge"),
            ".",
        )


def _on_common_genes(studies: dict[str, Reference], modality: Modality) -> dict[str, Reference]:
    """Under the first study's names. Its other namings may serve to match, and so may those of each study before."""
    names, parts = list(studies), list(studies.values())
    for number in range(1, len(parts)):
        match = match_genes(
            parts[0].var, parts[number].var, sides=(repr(names[0]), repr(names[number])), translate=translate
        )
        codes = np.arange(len(parts[number].var)) if match.reference_codes is None else match.reference_codes
        position = np.full(codes.max() + 1, -1)
        position[match.reference_genes] = np.arange(len(match.reference_genes))
        for earlier in range(number + 1):
            own = position[codes] if earlier == number else match.shared_position
            if short := uninformed_types(parts[earlier].type_sums, np.flatnonzero(own >= 0), modality):
                raise InputError(
                    f"{names[number]!r} shares only {len(match.reference_genes):,} genes with the studies before "
                    f"it, too few to tell {listing(parts[earlier].cell_types[row] for row in short)} apart."
                )
            parts[earlier] = parts[earlier]._sum_genes(own, average=assay_of(modality).is_bounded)
        parts[0] = replace(parts[0], var=_with_names_of(parts[0].var, parts[number].var, names[number]))
    logger.info("The studies share %d genes.", len(parts[0].var))
    return {name: replace(one, var=parts[0].var) for name, one in zip(names, parts, strict=True)}


def _with_names_of(var: pd.DataFrame, other: pd.DataFrame, study: str) -> pd.DataFrame:
    """With every further way in which a study names the genes, so that a bulk matches whichever study came first."""
    texts = {"name": other.index.to_series(), **dict(other.select_dtypes(exclude=["floating", "bool"]).items())}
    known = [var.index.astype(str).tolist(), *(column.astype(str).tolist() for _, column in var.items())]
    return var.assign(
        **{f"{name} in {study}": own.array for name, own in texts.items() if own.astype(str).tolist() not in known}
    )
