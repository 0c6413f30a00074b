"""Find a sample's cells in a table of labels whose barcodes were renamed when samples were merged."""

from __future__ import annotations

import re
from collections import Counter

import pandas as pd

from .._utils.messages import InputError, listing, logger
from ._sheet import SampleSheet

_BARCODE = re.compile(r"(.*?)([ACGT]{8,})(.*)")


def as_labelled(barcodes: pd.Index, sheet: SampleSheet, source: str) -> pd.Index:
    """The barcodes as the sheet spells them. ``source``, the cells' path, may name their sample."""
    parts = [_BARCODE.fullmatch(barcode) for barcode in barcodes]
    if len({part and (part[1], part[3]) for part in parts}) > 1 or not parts[0]:
        bare = barcodes.str.removesuffix("-1")  # Seurat and scanpy often drop Cell Ranger's "-1"
        return bare if sheet.n_known(list(bare)) > sheet.n_known(list(barcodes)) else barcodes
    sequences = [part[2] for part in parts if part]
    wanted = set(sequences)
    columns = {place for row in sheet.rows[:200] for place, cell in enumerate(row) if _BARCODE.fullmatch(cell)}
    # By column, prefix and suffix: how many barcodes the sheet has, and how many of those are of these cells.
    listed: Counter[tuple[int, str, str]] = Counter()
    found: Counter[tuple[int, str, str]] = Counter()
    for column in sorted(columns):
        for part in (_BARCODE.fullmatch(row[column]) for row in sheet.rows if column < len(row)):
            if part:
                listed[column, part[1], part[3]] += 1
                found[column, part[1], part[3]] += part[2] in wanted
    # Samples have a few barcodes in common by chance.
    fitting = [form for form in found if 2 * found[form] > min(listed[form], len(wanted))]
    # A column of bare barcodes may stand beside the renamed ones, and mixes the samples.
    renamed = max(fitting, key=lambda form: sum(other[0] == form[0] for other in listed), default=(0,))[0]
    forms = [form[1:] for form in fitting if form[0] == renamed]
    if len(forms) > 1:
        words = set(re.split(r"[/\\]", source))
        forms = [form for form in forms if form[0].strip("_-.:#") in words - {""}] or forms
    if len(forms) > 1:
        raise InputError(
            f"The labels of several samples fit these cells ({listing(map('…'.join, forms))}). Keep this sample's rows."
        )
    if not forms:
        raise InputError(
            f"Few or none of the barcodes are those of the cells ({listing(barcodes, 3)}). Give this sample's labels."
        )
    prefix, suffix = forms[0]
    spelled = pd.Index([prefix + sequence + suffix for sequence in sequences], dtype=object)
    if spelled[0] != barcodes[0]:
        logger.info("The labels name the cell %s as %s.", barcodes[0], spelled[0])
    return spelled
