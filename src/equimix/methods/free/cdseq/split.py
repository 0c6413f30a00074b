"""The step of CDSeq's sampler that assigns reads to types, compiled.

The draws are written out because numba's own binomial takes time in proportion to its mean.
"""

import math

import numpy as np

from ...._utils.parallel import kernel
from ...._utils.types import Floats, Ints

# Up to this many reads of a gene in a sample, drawing each is faster than a binomial draw for each type.
_FEW_READS = 48


@kernel
def split_reads(
    reads: Ints, proportions: Floats, profiles: Floats, by_gene: Floats, by_sample: Floats, seed: int
) -> None:
    """Split genes x samples reads among the types, adding to the genes x types and samples x types counts."""
    state, n_types = np.uint64(seed), proportions.shape[1]
    edges = np.empty(n_types)
    for gene in range(reads.shape[0]):
        for sample in range(reads.shape[1]):
            left, total = reads[gene, sample], 0.0
            if left == 0:
                continue
            for k in range(n_types):
                total += proportions[sample, k] * profiles[gene, k]
                edges[k] = total
            last = n_types - 1
            while left > _FEW_READS and last > 0:
                taken, state = _binomial(left, 1 - edges[last - 1] / edges[last], state)
                by_gene[gene, last] += taken
                by_sample[sample, last] += taken
                left, last = left - taken, last - 1
            if last == 0:
                by_gene[gene, 0] += left
                by_sample[sample, 0] += left
                continue
            for _ in range(left):
                die, state = _uniform(state)
                place, k = die * edges[last], 0
                for other in range(last):
                    k += place >= edges[other]
                by_gene[gene, k] += 1
                by_sample[sample, k] += 1


@kernel
def _binomial(n: int, probability: float, state: np.uint64) -> tuple[int, np.uint64]:
    """An exact draw in bounded time: by inversion for a small mean, else by transformed rejection (BTRS)."""
    p = min(probability, 1 - probability)
    odds, k = p / (1 - p), 0
    if not n * p >= 10:
        u, state = _uniform(state)
        mass = math.exp(n * math.log1p(-p))
        while u > mass > 0:
            u, k = u - mass, k + 1
            mass *= odds * (n - k + 1) / k
        k = min(k, n)
    else:
        spread = math.sqrt(n * p * (1 - p))
        b = 1.15 + 2.53 * spread
        a = -0.0873 + 0.0248 * b + 0.01 * p
        while True:
            u, state = _uniform(state)
            v, state = _uniform(state)
            margin = 0.5 - abs(u - 0.5) + 1e-16
            place = (2 * a / margin + b) * (u - 0.5) + n * p + 0.5
            if not 0 <= place < n + 1:
                continue
            k, mode = int(place), int((n + 1) * p)
            if margin >= 0.07 and v <= 0.92 - 4.2 / b:
                break
            log_ratio = math.lgamma(mode + 1) + math.lgamma(n - mode + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
            if math.log(v * (2.83 + 5.1 / b) * spread / (a / margin**2 + b)) <= log_ratio + (k - mode) * math.log(odds):
                break
    return (k if probability <= 0.5 else n - k), state


@kernel
def _uniform(state: np.uint64) -> tuple[float, np.uint64]:
    """SplitMix64: a number from 0 to 1, and the next state."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53, state
