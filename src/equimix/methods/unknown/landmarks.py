"""A gauge of unknown content that needs no common platform: genes that only one lineage has, and the reference lacks.

A lineage's level is the median of its genes over that of the housekeeping genes, within one sample.
"""

import numpy as np

from ..._utils.matrix import row_medians
from ..._utils.types import Floats, Ints
from ..signal import Signal

_HOUSEKEEPING = (
    "ARF1 CALM2 CDC42 CFL1 EIF1 EIF4G2 GDI2 HNRNPA2B1 HNRNPC HNRNPK "
    "MYL6 PCBP1 RAB7A RAC1 RHOA SRP14 TPM3 UBB YWHAB YWHAZ"
)
# The lineages that references most often lack, each with about its level in a sample that is half made of it.
_LINEAGES = {
    "epithelium": ("CDH1 CLDN4 CLDN7 DSP ELF3 EPCAM KRT8 KRT18 KRT19 SPINT1", 0.6),
    "melanocytes": ("DCT GPR143 MLANA PAX3 PMEL S100B SLC45A2 SOX10 TYR TYRP1", 0.6),
    "endothelium": ("CD34 CDH5 CLDN5 EGFL7 ENG ESAM FLT1 KDR PLVAP VWF", 0.6),
    "fibroblasts": ("CALD1 COL1A1 COL1A2 COL3A1 COL5A2 COL6A3 DCN FBN1 LUM MMP2", 3),
    "neutrophils": ("ALPL AQP9 CSF3R CXCR1 CXCR2 FCGR3B FPR1 MME MMP25 PROK2", 1),
}
_GROUPS = [genes.split() for genes in (_HOUSEKEEPING, *(genes for genes, _ in _LINEAGES.values()))]
LANDMARKS = [gene for group in _GROUPS for gene in group]
_LEAST_IN_BULK, _LEAST_JUDGED, _GENOME_WIDE = 4, 2, 10_000
# A lineage is lacking if the bulk has this many times more of its genes than any pure type does.
_LACKING = 3


def landmark_odds(signal: Signal, profiles: Floats, places: Ints) -> Floats:
    """Each sample's odds of lineages that the reference lacks. ``places`` finds ``LANDMARKS`` in the bulk, or is -1."""
    odds = np.zeros(signal.samples.shape[0])
    housekeeping, *lineages = (genes[genes >= 0] for genes in np.split(places, np.cumsum(list(map(len, _GROUPS[:-1])))))
    lacking = [
        (genes, half)
        for genes, (_, half) in zip(lineages, _LINEAGES.values(), strict=True)
        if _lacks(signal, profiles, genes)
    ]
    if len(housekeeping) < _LEAST_IN_BULK or not lacking:
        return odds
    for rows in signal.samples.blocks():
        values = signal.samples.read(rows)
        background = np.quantile(values, 0.25, axis=1, keepdims=True)  # of an array
        level = sum(np.maximum(row_medians(values[:, genes]) - background, 0) / half for genes, half in lacking)
        unit = row_medians(values[:, housekeeping]) - background
        odds[rows] = np.divide(level, unit, out=np.zeros_like(unit), where=unit > 0)[:, 0]
    return odds


def _lacks(signal: Signal, profiles: Floats, genes: Ints) -> bool:
    """Genes that are not in the reference were not expressed, if it is genome-wide. Otherwise they say nothing."""
    shared = np.flatnonzero(np.isin(signal.genes, genes))
    n_judged = len(genes) if len(signal.genes) >= _GENOME_WIDE else len(shared)
    n_held = np.sum(signal.survey.mean[shared] <= _LACKING * profiles[:, shared].max(axis=0))
    return bool(len(genes) >= _LEAST_IN_BULK and n_judged >= _LEAST_JUDGED and n_held < n_judged / 2)
