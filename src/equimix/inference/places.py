"""In which types a gene changed.

A change of ``b`` in types that give a part ``f`` of a gene moves its logarithm by ``log(1 + f (2^b - 1))``, or its beta
value by ``f b``. So it is largest in the samples that hold most of those types. The hypotheses are no change, and a
change in one, two, three or all types. How common each is, and each size of change, is learned from all genes.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from .._utils.matrix import closure, evenly_spaced, row_blocks
from .._utils.parallel import thread_map
from .._utils.types import Bools, Floats
from .evidence import Evidence

_LOG2_SIZES = np.array([0.25, 0.4, 0.6, 0.85, 1.15, 1.5, 2, 2.7, 3.6, 5, 7, 9.5])
_BETA_SIZES = np.array([0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.32, 0.45, 0.65])
# Two or three types change together only among this many that give most of the gene.
_N_JOINT = 4
# A type with this part of a gene is half as likely to change it as one that gives all of it.
_EXPRESSING = 0.1
# The errors of a part's log odds, and of the slope with it.
_PART_ERROR, _SLOPE_ERROR = 0.25, 0.15
_N_LEARNING_GENES = 2000


@dataclass(frozen=True, eq=False)
class Places:
    """Genes x the evidence's types: the chance of a change, and its mean and standard deviation if there is one."""

    chance: Floats
    mean: Floats
    spread: Floats


def locate(evidence: Evidence, is_known: Bools, *, is_methylation: bool) -> Places:
    """The posterior of each gene's change in each type. The prior is from the genes whose parts are known."""
    model = _Hypotheses.of(evidence.parts.shape[1], is_methylation=is_methylation)
    unchanged, prior = model.learn_prior(
        evidence if is_known.all() or not is_known.any() else evidence[np.flatnonzero(is_known)]
    )
    steps = np.gradient(model.sizes)

    def posterior(genes: slice) -> Floats:
        likelihood, null = model.likelihood(evidence[genes])
        joint = likelihood * prior[model.kinds]
        joint /= (joint.sum(axis=(1, 2)) + unchanged * null)[:, None, None]
        by_type = model.members.T @ joint + 1e-30
        sizes = closure(by_type)
        mean = sizes @ model.sizes
        return np.stack([by_type.sum(axis=2), mean, np.sqrt(sizes @ (model.sizes**2 + steps**2 / 12) - mean**2)])

    blocks = row_blocks(len(evidence.effect), 4 * len(model.members) * len(model.sizes))
    return Places(*np.hstack(list(thread_map(posterior, blocks, "Placing changes"))))


@dataclass(frozen=True, eq=False)
class _Hypotheses:
    #: Hypotheses x places, the last with all of them; and each one's kind: 0 to 2 for one to three types, 3 for all.
    members: Floats
    kinds: np.ndarray
    sizes: Floats
    is_methylation: bool

    @classmethod
    def of(cls, n_places: int, *, is_methylation: bool) -> _Hypotheses:
        joint = [
            set(some)
            for count in (2, 3)
            if count < n_places
            for some in combinations(range(min(_N_JOINT, n_places)), count)
        ]
        sets = [*({place} for place in range(n_places)), *joint]
        members = np.array(
            [[place in some for place in range(n_places)] for some in sets] + [[True] * n_places], np.float32
        )
        sizes = _BETA_SIZES if is_methylation else _LOG2_SIZES
        kinds = np.array([len(some) - 1 for some in sets] + [3])
        return cls(members, kinds, np.append(-sizes[::-1], sizes), is_methylation)

    def likelihood(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """Genes x hypotheses x sizes, weighted within each kind; and that of no change, on the same scale."""
        members, sizes, steps = self.members, self.sizes.astype(np.float32), np.gradient(self.sizes).astype(np.float32)
        parts = (evidence.parts @ members.T).astype(np.float32)[..., None]
        # The parts of all known types add up to a constant, so their sum of squares is rounding error of either sign.
        gram = np.maximum((evidence.gram @ members.T * members.T).sum(axis=1), 0)[..., None]
        products = (evidence.products @ members.T).astype(np.float32)[..., None]
        parts[:, -1], gram[:, -1], products[:, -1] = 1, 0, 0
        moves: Floats
        slopes: Floats
        if self.is_methylation:
            moves, slopes, gaps = parts * sizes, sizes, parts * steps
        else:
            factors = 1 + parts * (2**sizes - 1)
            moves, slopes, gaps = np.log(factors), (2**sizes - 1) / factors, parts * 2**sizes / factors * (0.7 * steps)
        effect, noise = (values.astype(np.float32)[:, None, None] for values in (evidence.effect, evidence.error**2))
        variance = noise + (_PART_ERROR * parts * (1 - parts) * slopes) ** 2 + gaps**2 / 12
        doubt = (_SLOPE_ERROR * slopes) ** 2
        widening = 1 + doubt * gram
        logs = (2 * slopes * products - slopes**2 * gram + doubt * products**2) / widening
        logs = (logs - (effect - moves) ** 2 / variance - np.log(variance * widening)) / 2
        null = -(special.ndtri(evidence.pvalue / 2)[:, None, None] ** 2 + np.log(noise)) / 2
        top = np.maximum(logs.max(axis=(1, 2), keepdims=True), null)
        return np.exp(logs - top) * self._weights(evidence.parts)[..., None], np.exp(null - top).ravel()

    def _weights(self, parts: Floats) -> Floats:
        """Any type can change its methylation, but a gene's expression mostly changes where there is some."""
        able = np.ones_like(parts) if self.is_methylation else 1 - 0.98 / (1 + (parts / _EXPRESSING) ** 4)
        weights = np.exp(np.log(able) @ self.members.T * (self.kinds < 3))
        return (weights / (weights @ (self.kinds[:, None] == self.kinds))).astype(np.float32)

    def learn_prior(self, evidence: Evidence) -> tuple[float, Floats]:
        """The chance of no change, and kinds x sizes, from the most changed genes and a weighted sample of the rest."""
        best, rest = np.split(np.argsort(evidence.pvalue, kind="stable"), [_N_LEARNING_GENES // 2])
        sample = rest[evenly_spaced(len(rest), _N_LEARNING_GENES // 2)]
        counts = np.append(np.ones(len(best)), np.full(len(sample), len(rest) / max(1, len(sample))))
        likelihood, null = self.likelihood(evidence[np.append(best, sample)])
        by_kind = ((self.kinds == np.arange(4)[:, None]) @ likelihood).reshape(len(null), -1).astype(np.float64)
        possible = np.isin(np.arange(4), self.kinds)
        changed, prior = 0.1, np.outer(closure(possible * 1.0), np.full(len(self.sizes), 1 / len(self.sizes)))
        for _ in range(60):
            total = changed * by_kind @ prior.ravel() + (1 - changed) * null + 1e-300
            expected = changed * prior * ((counts / total) @ by_kind).reshape(prior.shape)
            # A few imagined genes keep every kind and size possible.
            changed = (expected.sum() + 0.1) / (counts.sum() + 10)
            prior = np.outer(closure(expected.sum(axis=1) + 2 * possible), closure(expected.sum(axis=0) + 0.2))
        return 1 - changed, changed * prior
