"""Type aliases shared by the whole package."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
#: A dense, sparse, backed or dask matrix, as AnnData holds them.
Matrix: TypeAlias = Any
Seed: TypeAlias = int | np.random.Generator | None
Modality: TypeAlias = Literal["expression", "methylation"]
Unit: TypeAlias = Literal["cells", "rna"]
Scale: TypeAlias = Literal["linear", "log", "log1p", "log2", "log2p1", "log10", "log10p1", "percent", "mvalue"]
