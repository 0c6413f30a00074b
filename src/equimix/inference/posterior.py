"""In which types a gene changed: an empirical Bayes posterior over types and sizes.

A change of ``b`` in types that give a part ``f`` of a gene moves its logarithm by ``log(1 + f (2^b - 1))``, or its beta
value by ``f b``. So it is largest in the samples that hold most of those types. The hypotheses are no change, and a
change in one, two, three or all types. How common each is, and each size of change, is learned from all genes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special

from .._utils.matrix import closure, evenly_spaced, row_blocks
from .._utils.parallel import thread_map
from .._utils.types import Bools, Floats, Ints
from .constants import DIFFERENTIAL as CONSTANTS
from .constants import LEVEL
from .evidence import Evidence
from .links import Link


@dataclass(frozen=True, eq=False)
class Posterior:
    """Genes x the evidence's types."""

    #: The probability of a change in the likelier direction: one minus the local false sign rate (Stephens, 2017).
    probability: Floats
    #: Given such a change, its mean and 95% credible interval.
    mean: Floats
    lower: Floats
    upper: Floats
    #: The far end of the interval in the other direction; zero if that has under 2.5% of a change's probability.
    opposite: Floats


def posterior_of(evidence: Evidence, is_known: Bools, link: Link, part_sd: float) -> Posterior:
    """The posterior of each gene's change in each type. The prior is from the genes whose parts are known."""
    model = _Hypotheses.of(evidence.parts.shape[1], link, part_sd)
    unchanged, prior = model.learn_prior(
        evidence if is_known.all() or not is_known.any() else evidence[np.flatnonzero(is_known)]
    )
    sizes, n_sizes = link.sizes, len(link.sizes)

    def summarise(genes: slice) -> Floats:
        likelihood, null = model.likelihood(evidence[genes])
        joint = likelihood * prior[model.kinds]
        joint /= (joint.sum(axis=(1, 2)) + unchanged * null)[:, None, None]
        by_type = model.members.T @ joint + 1e-30
        down, up = by_type[..., n_sizes - 1 :: -1], by_type[..., n_sizes:]
        is_up = up.sum(axis=2, keepdims=True) > down.sum(axis=2, keepdims=True)
        likelier, contrary, signs = np.where(is_up, up, down), np.where(is_up, down, up), 2 * is_up[..., 0] - 1
        probability, (near, far) = likelier.sum(axis=2), _interval(likelier, sizes)
        is_two_sided = contrary.sum(axis=2) > LEVEL / 2 * by_type.sum(axis=2)
        opposite = np.where(is_two_sided, -signs * _interval(contrary, sizes)[1], 0)
        ends = np.sort([signs * near, signs * far], axis=0)
        return np.stack([np.minimum(probability, 1), signs * (likelier @ sizes) / probability, *ends, opposite])

    blocks = row_blocks(len(evidence.effect), 4 * len(model.members) * len(model.sizes))
    return Posterior(*np.hstack(list(thread_map(summarise, blocks, "Placing changes"))))


def _interval(masses: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The central interval of the log-normal law with these moments. A size stands for all up to its neighbours."""
    logs, totals = np.log(sizes), masses.sum(axis=-1)
    mean = masses @ logs / totals
    half_width = special.ndtri(1 - LEVEL / 2) * np.sqrt(
        masses @ (logs**2 + np.gradient(logs) ** 2 / 12) / totals - mean**2
    )
    return np.exp(mean - half_width), np.exp(mean + half_width)


@dataclass(frozen=True, eq=False)
class _Hypotheses:
    #: Hypotheses x types, the last with all of them; and each one's kind: 0 to 2 for one to three types, 3 for all.
    members: Floats
    kinds: Ints
    link: Link
    #: The error of a part's log odds.
    part_sd: float

    @classmethod
    def of(cls, n_types: int, link: Link, part_sd: float) -> _Hypotheses:
        joint = [
            some
            for count in (2, 3)
            if count < n_types
            for some in combinations(range(min(CONSTANTS.n_joint, n_types)), count)
        ]
        sets = [*((one,) for one in range(n_types)), *joint]
        members = np.array([[one in some for one in range(n_types)] for some in sets] + [[True] * n_types], np.float32)
        return cls(members, np.array([len(some) - 1 for some in sets] + [3]), link, part_sd)

    @cached_property
    def sizes(self) -> Floats:
        return np.append(-self.link.sizes[::-1], self.link.sizes).astype(np.float32)

    def likelihood(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """Genes x hypotheses x sizes, weighted within each kind; and that of no change, on the same scale."""
        members, sizes = self.members, self.sizes
        parts = np.minimum(evidence.effective_parts @ members.T, 1).astype(np.float32)[..., None]
        # The parts of all known types add up to a constant, so their information is rounding error of either sign.
        information = np.maximum((evidence.information @ members.T * members.T).sum(axis=1), 0)[..., None]
        score = (evidence.score @ members.T).astype(np.float32)[..., None]
        parts[:, -1], information[:, -1], score[:, -1] = 1, 0, 0
        moves, slopes, by_size = self.link.response(parts, sizes)
        effect, noise = (values.astype(np.float32)[:, None, None] for values in (evidence.effect, evidence.error**2))
        # The part is uncertain, and a size stands for all those between its neighbours.
        variance = noise + (self.part_sd * parts * (1 - parts) * slopes) ** 2 + (by_size * np.gradient(sizes)) ** 2 / 12
        slope_variance = (CONSTANTS.slope_sd**2 + (self.part_sd * (1 - 2 * parts)) ** 2) * slopes**2
        widening = 1 + slope_variance * information
        logs = (2 * slopes * score - slopes**2 * information + slope_variance * score**2) / widening
        logs = (logs - (effect - moves) ** 2 / variance - np.log(variance * widening)) / 2
        null = -(special.ndtri(evidence.pvalue / 2)[:, None, None] ** 2 + np.log(noise)) / 2
        top = np.maximum(logs.max(axis=(1, 2), keepdims=True), null)
        return np.exp(logs - top) * self._weights(evidence.parts)[..., None], np.exp(null - top).ravel()

    def _weights(self, parts: Floats) -> Floats:
        weights = np.exp(np.log(self.link.propensity(parts)) @ self.members.T * (self.kinds < 3))
        return (weights / (weights @ (self.kinds[:, None] == self.kinds))).astype(np.float32)

    def learn_prior(self, evidence: Evidence) -> tuple[float, Floats]:
        """The probability of no change, and of kinds x sizes: by EM on the most changed genes and some others."""
        half = CONSTANTS.n_learning_genes // 2
        best, rest = np.split(np.argsort(evidence.pvalue, kind="stable"), [half])
        sample = rest[evenly_spaced(len(rest), half)]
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
            # A sharp peak of sizes would favour whichever kind of change happens to fall on the grid.
            sizes = np.convolve(expected.sum(axis=0), [0.25, 0.5, 0.25], "same") + 0.2
            prior = np.outer(closure(expected.sum(axis=1) + 2 * possible), closure(sizes))
        return 1 - changed, changed * prior
