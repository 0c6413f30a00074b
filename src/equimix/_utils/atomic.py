"""Replace a file in one step, or not at all."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from .messages import InputError

if TYPE_CHECKING:
    from anndata import AnnData


def require_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a path where no file can be written; return the file that it leads to, through any link."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it exists and is not a file. Give a file's name.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: it or its folder is read-only. Choose another place.")
    return target


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, whose file replaces ``path`` only if the block succeeds."""
    target = require_writable(path)
    # Beside the target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".equimix-", dir=target.parent) as folder:
        scratch = Path(folder, Path(path).name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


def save_h5ad(adata: AnnData, path: Path) -> None:
    """Write an h5ad by way of memory. HDF5 crashes the process on a full disk, where this raises ``OSError``."""
    path.write_bytes(_h5ad_image(adata))


def require_storable(adata: AnnData) -> None:
    """Refuse, before any work, annotations that an h5ad cannot hold."""
    from anndata import AnnData

    _h5ad_image(AnnData(obs=adata.obs, var=adata.var, uns=adata.uns))


def _h5ad_image(adata: AnnData) -> bytes:
    import anndata
    import h5py

    image = io.BytesIO()
    # Nullable strings come only from inputs that had them, so whatever read those reads this.
    with h5py.File(image, "w") as file, anndata.settings.override(allow_write_nullable_strings=True):
        try:
            anndata.io.write_elem(file, "/", adata)
        except (TypeError, ValueError, NotImplementedError) as error:
            cause = " ".join([str(error), *getattr(error, "__notes__", ())])
            raise InputError(f"An h5ad cannot hold these data: {cause}. Convert or remove that entry.") from error
        if adata.raw is None:  # as `write_h5ad` leaves it; older readers fail on an empty entry
            file.pop("raw", None)
    return image.getvalue()
