"""Cell Ranger's matrix, as a folder or as an .h5 file."""

from __future__ import annotations

import warnings
from pathlib import Path

import anndata as ad
import pandas as pd
from scipy import io, sparse

from .._utils.messages import InputError
from ._anndata import is_anndata


def is_10x(path: Path) -> bool:
    """Whether the path may be Cell Ranger's, which holds no cell types."""
    return not is_anndata(path) and (path.is_dir() or path.suffix.lower() == ".h5")


def read_10x(path: Path) -> ad.AnnData:
    """Cells x genes by id, with their symbols. Antibodies and guides are left out."""
    return _read_folder(path) if path.is_dir() else _read_h5(path)


def _read_h5(path: Path) -> ad.AnnData:
    import scanpy

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Variable names are not unique")  # scanpy indexes by symbol
            cells = getattr(scanpy, "io", scanpy).read_10x_h5(path)  # newer releases have moved it
    except (MemoryError, OSError):
        raise
    except Exception as error:  # scanpy raises a bare one
        raise InputError(
            f"This is not Cell Ranger's matrix of one genome ({error}). If it is an AnnData, end its name in .h5ad."
        ) from error
    cells.var = pd.DataFrame({"gene_symbol": cells.var_names}, index=cells.var["gene_ids"].to_numpy())
    return cells


def _read_folder(folder: Path) -> ad.AnnData:
    """The files may have a prefix."""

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
        counts = sparse.csr_matrix(io.mmread(only("matrix.mtx"), spmatrix=False).T)
        cells = ad.AnnData(
            counts, obs=barcodes[[]], var=features.iloc[:, :1].set_axis(["gene_symbol"][: features.shape[1]], axis=1)
        )
    except ValueError as error:
        raise InputError(f"The matrix is damaged, or does not go with the features and barcodes: {error}") from None
    return cells[:, features[2] == "Gene Expression"].copy() if 2 in features else cells
