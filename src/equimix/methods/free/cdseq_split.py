"""The step of CDSeq's sampler that assigns reads to types, compiled."""

import numpy as np

from ..._parallel import kernel
from ..._types import Floats, Ints

# Up to this many reads of a gene in a sample, drawing each is faster than a binomial draw for each type.
_FEW_READS = 192


@kernel
def split_reads(reads: Ints, shares: Floats, profiles: Floats, by_gene: Floats, by_sample: Floats, seed: int) -> None:
    """Split genes x samples reads among the types, adding to the genes x types and samples x types counts."""
    np.random.seed(seed)  # noqa: NPY002  (numba's generator, which is private to the thread)
    state = np.uint64(np.random.randint(2**62))  # noqa: NPY002
    n_types, dice = shares.shape[1], np.empty(_FEW_READS)
    for gene in range(reads.shape[0]):
        for sample in range(reads.shape[1]):
            left = count = reads[gene, sample]
            if count == 0:
                continue
            total = 0.0
            for k in range(n_types):
                total += shares[sample, k] * profiles[gene, k]
            if count <= _FEW_READS:
                for read in range(count):
                    state += np.uint64(0x9E3779B97F4A7C15)
                    dice[read] = _uniform(state) * total
            edge = 0.0
            for k in range(n_types - 1):
                weight = shares[sample, k] * profiles[gene, k]
                if count <= _FEW_READS:
                    beyond = 0
                    for read in range(count):
                        beyond += dice[read] >= edge + weight
                    taken = left - beyond
                else:
                    taken = np.random.binomial(left, min(1.0, weight / max(total - edge, 1e-300)))  # noqa: NPY002
                edge += weight
                left -= taken
                by_gene[gene, k] += taken
                by_sample[sample, k] += taken
            by_gene[gene, n_types - 1] += left
            by_sample[sample, n_types - 1] += left


@kernel(inline="always")
def _uniform(counter: np.uint64) -> float:
    """SplitMix64: a number from 0 to 1 for each value of the counter."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(11)) * 2.0**-53
