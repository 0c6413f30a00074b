"""CDSeq (Kang et al. 2019).

It gives the posterior mean of ``reads[i] ~ Multinomial(p[i] @ profiles)``, with proportions ``p[i] ~ Dirichlet(alpha)``
and each profile ``~ Dirichlet(beta)``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...._utils.matrix import closure, row_blocks
from ...._utils.messages import InputError, Phrase, progress, require_count
from ...._utils.parallel import thread_map
from ...._utils.types import Floats, Ints
from ..base import FreeFit, FreeMethod, FreeProblem
from ..selection import most_variable

# The chain starts at this many reads a gene and sample, where the priors are felt, and deepens in steps.
_FIRST_DEPTH = 5
_N_DEPTHS = 20
_SAMPLED_FRACTION = 0.1
_LEAST = 1e-100
_EM_STEPS = 30
_COUNTS_PER_TASK = 2**15


@dataclass(frozen=True, kw_only=True)
class CDSeq(FreeMethod):
    """CDSeq: latent Dirichlet allocation of reads to cell types, by Gibbs sampling.

    Parameters
    ----------
    alpha, beta
        The Dirichlet priors' concentrations, for a sample's proportions and for a type's profile.
    n_iter
        The number of sweeps. The last tenth are sampled and averaged; those before are variational steps.
    n_reads
        Scale the fitted genes to this many reads in the average sample. ``None`` takes the values as counts.
    n_genes
        Fit this many of the most variable genes; ``None`` fits all.

    See Also
    --------
    equimix.tl.iecp : Runs this method.
    equimix.tl.name_types : Convert to proportions of cells by a reference's cell sizes.

    References
    ----------
    - CDSeq: Kang et al. 2019, *PLoS Computational Biology*. https://doi.org/10.1371/journal.pcbi.1007510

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
        # The prior shrinks the proportions, from which least squares would extrapolate to zeros. EM does not.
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
                "Give counts",
                Phrase(", or state a depth with `method=equimix.methods.CDSeq(n_reads=100000)`"),
                ".",
            )
        reads = np.ascontiguousarray(reads.T, dtype=np.int64)
        n_sampled = int(np.ceil(_SAMPLED_FRACTION * self.n_iter))
        proportions, profiles = self._warm_up(reads, problem.n_types, self.n_iter - n_sampled, rng)
        mean_proportions, mean_profiles = np.zeros_like(proportions), np.zeros_like(profiles)
        for _ in progress(range(n_sampled), "CDSeq"):
            by_gene, by_sample = _split(reads, proportions, profiles, rng)
            proportions, profiles = self._given(by_gene, by_sample, rng.standard_gamma)
            mean_proportions += by_sample + self.alpha
            mean_profiles += by_gene + self.beta
        return FreeFit(closure(mean_proportions), closure(mean_profiles, axis=0) * total)

    def _warm_up(self, reads: Ints, n_types: int, n_sweeps: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """From a random split, follow the chain's drift: each draw is replaced by its typical value."""
        depths = np.geomspace(min(1, _FIRST_DEPTH / reads.mean()), 1, _N_DEPTHS)
        first = _split(
            rng.binomial(reads, depths[0]), np.ones((reads.shape[1], n_types)), np.ones((len(reads), n_types)), rng
        )
        proportions, profiles = self._given(*first, rng.standard_gamma)
        counts = reads.astype(np.float64)
        for sweep in progress(range(n_sweeps), "CDSeq, warming up"):
            depth, ratio = depths[sweep * _N_DEPTHS // n_sweeps], profiles @ proportions.T
            np.divide(counts, ratio, out=ratio)
            by_gene, by_sample = profiles * (ratio @ (depth * proportions)), depth * proportions * (ratio.T @ profiles)
            proportions, profiles = self._given(by_gene, by_sample, _typical_gamma)
        return proportions, profiles

    def _given(self, by_gene: Floats, by_sample: Floats, gamma: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """Proportions and profiles from their Dirichlet distributions, given the reads of each type."""
        proportions, profiles = gamma(by_sample + self.alpha) + _LEAST, gamma(by_gene + self.beta) + _LEAST
        # The original leaves the fraction of beta out of each type's total. That favours types of equal size, and
        # its accuracy at low depth rests on it.
        n_genes = len(profiles)
        totals = by_sample.sum(axis=0) + n_genes * self.beta
        profiles *= totals / np.maximum(totals - n_genes * (self.beta % 1), 1) / (np.ones(n_genes) @ profiles)
        return proportions, profiles


def _typical_gamma(shapes: Floats) -> Floats:
    """Close to the geometric mean of a gamma draw, ``exp(digamma(shape))``, at a tenth of the cost."""
    return shapes * shapes / (shapes + 0.5)


def _split(reads: Ints, proportions: Floats, profiles: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw every read's type; count them by gene and type, and by sample and type."""
    from .split import split_reads

    blocks, by_gene = row_blocks(len(reads), len(proportions), _COUNTS_PER_TASK), np.zeros_like(profiles)

    def split_block(task: tuple[slice, int]) -> Floats:
        (genes, seed), by_sample = task, np.zeros_like(proportions)
        split_reads(reads[genes], proportions, profiles[genes], by_gene[genes], by_sample, seed)
        return by_sample

    tasks = list(zip(blocks, rng.integers(2**63, size=len(blocks)).tolist(), strict=True))
    return by_gene, np.sum(list(thread_map(split_block, tasks)), axis=0)
