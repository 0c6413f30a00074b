"""The genes and probes that tell a donor's sex."""

import re

import numpy as np
import pandas as pd

from .._utils.modality import assay_of
from .._utils.types import Bools, Modality
from .genes import locate_genes

_SYMBOLS = (
    "XIST TSIX RPS4Y1 RPS4Y2 DDX3Y KDM5D UTY EIF1AY EIF2S3Y USP9Y ZFY TXLNGY NLGN4Y PRKY TMSB4Y TTTY10 TTTY14 TTTY15 "
    "BCORP1 ANOS2P GYG2P1 LINC00278 PCDH11Y TBL1Y CYORF15A CYORF15B JARID1D"
)
# Human XIST, RPS4Y1, DDX3Y, KDM5D, UTY, EIF1AY, USP9Y, ZFY and TXLNGY; mouse Xist, Ddx3y, Eif2s3y, Kdm5d and Uty.
_IDS = [
    *(f"ENSG{number:011}" for number in (229807, 129824, 67048, 12817, 183878, 198692, 114374, 67646, 131002)),
    *(f"ENSMUSG{number:011}" for number in (86503, 69045, 69049, 56673, 68457)),
]


def sex_linked(var: pd.DataFrame, modality: Modality) -> Bools:
    """Those on Y, and for methylation on X, by a column of chromosomes; and the well-known ones by name."""
    linked = np.zeros(len(var), dtype=bool)
    assay = assay_of(modality)
    chromosomes = [prefix + name for prefix in ("", "chr") for name in assay.sex_chromosomes]
    for name, column in var.items():
        if re.fullmatch(r"chr(om(osome)?)?(.?name)?|seqnames?|cpg_chrm", str(name).lower()):
            linked |= column.astype(str).str.lower().str.split(";").str[0].isin(chromosomes).to_numpy()
    if assay.has_genes:
        columns = locate_genes(var, [*_SYMBOLS.split(), *_IDS])
        linked[columns[columns >= 0]] = True
    return linked
