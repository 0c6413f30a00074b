"""Cell Ranger's folder of a matrix, its features and its barcodes."""

from __future__ import annotations

from pathlib import Path

import anndata as ad
import pandas as pd
from scipy import io, sparse

from .._utils.messages import InputError


def read_10x(folder: Path) -> ad.AnnData:
    """Cells x genes by id, with their symbols. Antibodies and guides are left out. The files may have a prefix."""

    def only(*names: str) -> Path:
        found = [path for path in folder.iterdir() if path.name.removesuffix(".gz").endswith(names)]
        if len(found) != 1:
            raise InputError(f"A 10x folder holds one {names[0]}, and this has {len(found)}. Give one sample's folder.")
        return found[0]

    features, barcodes = (
        pd.read_csv(only(*names), sep="\t", header=None, index_col=0, dtype=str, keep_default_na=False).rename_axis(
            None
        )
        for names in (("features.tsv", "genes.tsv"), ("barcodes.tsv",))
    )
    try:
        counts = sparse.csr_matrix(io.mmread(only("matrix.mtx")).T)
        cells = ad.AnnData(
            counts, obs=barcodes[[]], var=features.iloc[:, :1].set_axis(["gene_symbol"][: features.shape[1]], axis=1)
        )
    except ValueError as error:
        raise InputError(f"The matrix is damaged, or does not go with the features and barcodes: {error}") from None
    return cells[:, features[2] == "Gene Expression"].copy() if 2 in features else cells
