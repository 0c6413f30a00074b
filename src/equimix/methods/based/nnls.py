"""Non-negative least squares, the baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._utils.parallel import thread_map
from ..._utils.types import Floats, Modality
from ...solvers import least_squares
from .base import BasedFit, BasedMethod, BasedProblem


@dataclass(frozen=True)
class NNLS(BasedMethod):
    """Unweighted non-negative least squares on all shared genes.

    Beta values are fitted with proportions that sum to 1, on the probes that each sample has.

    See Also
    --------
    equimix.tl.deconvolve : Runs this method.
    equimix.methods.GLS : The default method.
    equimix.methods.RPC : A robust alternative.

    References
    ----------
    - Constrained projection, for methylation: Houseman et al. 2012, *BMC Bioinformatics*.
      https://doi.org/10.1186/1471-2105-13-86

    Examples
    --------
    >>> import equimix as em
    >>> em.methods.NNLS().name
    'nnls'
    """

    modalities: ClassVar[tuple[Modality, ...]] = ("expression", "methylation")

    def fit(self, problem: BasedProblem) -> BasedFit:
        design, constraint = problem.shared_profiles().T, problem.assay.proportion_constraint

        def fit_block(rows: slice) -> Floats:
            return least_squares(design, problem.shared_bulk(rows), constraint)

        return BasedFit(np.vstack(list(thread_map(fit_block, problem.bulk.blocks(), "NNLS"))))
