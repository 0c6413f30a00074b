"""CDSeq (Kang et al. 2019).

It gives the posterior mean of ``reads[i] ~ Multinomial(shares[i] @ profiles)``, with ``shares[i] ~ Dirichlet(alpha)``
and each profile ``~ Dirichlet(beta)``.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...._utils.matrix import closure, row_blocks
from ...._utils.messages import InputError, progress, require_count
from ...._utils.parallel import thread_map
from ...._utils.types import Floats, Ints
from ..base import FreeFit, FreeMethod, FreeProblem
from ..selection import most_variable

# The chain starts at this many reads a gene and sample, where it moves freely, and deepens in steps.
_FIRST_DEPTH = 5
_N_DEPTHS = 20
_AVERAGED_SHARE = 0.1
_EM_STEPS = 30
_COUNTS_PER_TASK = 2**15


@dataclass(frozen=True, kw_only=True)
class CDSeq(FreeMethod):
    """Latent Dirichlet allocation of reads to cell types, by Gibbs sampling (Kang et al. 2019).

    Parameters
    ----------
    alpha, beta
        The Dirichlet priors' concentrations, for a sample's proportions and for a type's profile.
    n_iter
        The number of sweeps. The estimate is the mean of the last tenth.
    n_reads
        Scale the fitted genes to this many reads in the average sample. ``None`` takes the values as counts.
    n_genes
        Fit this many of the most variable genes; ``None`` fits all.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 20, cell_type="cell_type")
    >>> em.tl.iecp(bulk, 5, method=em.methods.CDSeq(n_iter=50))
    >>> bulk.obsm["iecp"].shape
    (20, 5)
    """

    alpha: float = 5.0
    beta: float = 0.5
    n_iter: int = 700
    n_reads: int | None = None
    n_genes: int | None = 2000

    scale_free: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.n_iter, "n_iter")
        for name in ("n_reads", "n_genes"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), name)
        if not (0 < self.alpha < np.inf and 0 < self.beta < np.inf):
            raise InputError(f"`alpha` and `beta` must be above zero, not {self.alpha!r} and {self.beta!r}.")

    def select_genes(self, x: Floats) -> Ints | None:
        return most_variable(x * (1 / x.sum(axis=1, keepdims=True)), self.n_genes)

    def extend_profiles(self, x: Floats, amounts: Floats) -> Floats:
        # The prior shrinks the shares, from which least squares would extrapolate to zeros. A few steps of EM do not.
        profiles = np.tile(x.sum(axis=0) / amounts.sum(), (amounts.shape[1], 1))
        for _ in range(_EM_STEPS):
            profiles *= closure(amounts, axis=0).T @ (x / np.maximum(amounts @ profiles, np.finfo(float).tiny))
        return profiles.T

    def fit(self, problem: FreeProblem) -> FreeFit:
        rng, total = problem.rng, problem.x.sum() / len(problem.x)
        reads = np.rint(problem.x * (1 if self.n_reads is None else self.n_reads / total))
        if self.n_reads is None and np.abs(reads - problem.x).sum() > 0.3 * problem.x.sum():
            raise InputError(
                f"CDSeq models read counts, but these values are too small for that (a sample's sum to {total:.3g}). "
                "Give counts, or state a depth with `method=equimix.methods.CDSeq(n_reads=100000)`."
            )
        reads = np.ascontiguousarray(reads.T, dtype=np.int64)
        (n_genes, n_samples), n_averaged = reads.shape, int(np.ceil(_AVERAGED_SHARE * self.n_iter))
        depths = np.geomspace(min(1, _FIRST_DEPTH / reads.mean()), 1, _N_DEPTHS)
        steps = np.arange(self.n_iter) * _N_DEPTHS // max(1, self.n_iter - n_averaged)
        schedule = depths[np.minimum(steps, _N_DEPTHS - 1)] if self.n_iter > _N_DEPTHS else np.ones(self.n_iter)

        shares, profiles = np.ones((n_samples, problem.n_types)), np.ones((n_genes, problem.n_types))
        mean_shares, mean_profiles = np.zeros_like(shares), np.zeros_like(profiles)
        for sweep, depth in enumerate(progress(schedule, "CDSeq")):
            if sweep == 0 or depth != schedule[sweep - 1]:
                thinned = reads if depth == 1 else rng.binomial(reads, depth)
            by_gene, by_sample = _split(thinned, shares, profiles, rng)
            shares = rng.standard_gamma(by_sample + self.alpha) + np.finfo(float).tiny
            profiles = rng.standard_gamma(by_gene + self.beta) + np.finfo(float).tiny
            # The original leaves the fraction of beta out of each type's total. That favours types of equal size, and
            # its accuracy at low depth rests on it.
            totals = by_sample.sum(axis=0) + n_genes * self.beta
            profiles *= totals / np.maximum(totals - n_genes * (self.beta % 1), 1) / (np.ones(n_genes) @ profiles)
            if sweep >= self.n_iter - n_averaged:
                mean_shares += by_sample + self.alpha
                mean_profiles += by_gene + self.beta
        return FreeFit(closure(mean_shares), closure(mean_profiles, axis=0) * total)


def _split(reads: Ints, shares: Floats, profiles: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw every read's type; count them by gene and type, and by sample and type."""
    from .split import split_reads

    blocks, by_gene = row_blocks(len(reads), len(shares), _COUNTS_PER_TASK), np.zeros_like(profiles)

    def split_block(task: tuple[slice, int]) -> Floats:
        (genes, seed), by_sample = task, np.zeros_like(shares)
        split_reads(reads[genes], shares, profiles[genes], by_gene[genes], by_sample, seed)
        return by_sample

    tasks = list(zip(blocks, rng.integers(2**63, size=len(blocks)).tolist(), strict=True))
    return by_gene, np.sum(list(thread_map(split_block, tasks)), axis=0)
