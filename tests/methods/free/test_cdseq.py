"""CDSeq."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from scipy.special import gammaln

import equimix as em
from equimix._utils.matrix import closure
from equimix._utils.messages import InputError
from equimix.methods.free import cdseq
from equimix.methods.free.base import FreeProblem
from tests.planted import mixtures


@pytest.fixture
def bulk():
    return mixtures()[0]


@pytest.mark.parametrize("n_reads", [3, 60, 400, 10**6])
def test_cdseq_splits_reads_multinomially(n_reads):
    chances = np.array([0.3, 0.01, 0.09, 0.6])
    reads, profiles = np.full((20_000, 1), n_reads), np.tile(chances, (20_000, 1))
    drawn, by_sample = cdseq._split(reads, np.ones((1, 4)), profiles, np.random.default_rng(0))
    assert_array_equal(drawn.sum(axis=1), n_reads)
    assert_array_equal(drawn.sum(axis=0), by_sample[0])
    jitter = np.random.default_rng(1).random(20_000)
    for counts, chance in zip(drawn.T, chances, strict=True):
        law = stats.binom(n_reads, chance)
        assert stats.kstest(law.cdf(counts) - jitter * law.pmf(counts), "uniform").pvalue > 0.001


def test_cdseq_samples_the_enumerated_posterior(monkeypatch):
    reads, states, split = np.array([[4, 1], [0, 3]]), [], cdseq._split
    weights, gaps = [], []
    for first in itertools.product(*(range(count + 1) for count in reads.ravel())):
        parts = np.stack([np.reshape(first, (2, 2)), reads - np.reshape(first, (2, 2))])
        log_weight = gammaln(parts.sum(axis=2) + 0.7).sum() + gammaln(parts.sum(axis=1) + 1).sum()
        weights.append(np.exp(log_weight - gammaln(parts.sum(axis=(1, 2)) + 2).sum() - gammaln(parts + 1).sum()))
        gaps.append(abs(parts[0, 0].sum() / 5 - parts[0, 1].sum() / 3))
    monkeypatch.setattr(cdseq, "_split", lambda *args: states.append(split(*args)) or states[-1])
    monkeypatch.setattr(cdseq, "_SAMPLED_FRACTION", 1)
    em.methods.CDSeq(alpha=0.7, beta=1, n_iter=6000).fit(FreeProblem(reads.astype(float), 2))
    sampled = np.mean([abs(by_sample[0, 0] / 5 - by_sample[1, 0] / 3) for _, by_sample in states])
    assert sampled == pytest.approx(np.average(gaps, weights=weights), abs=0.02)


def test_cdseq_on_some_genes_gives_no_shared_gene_to_one_type(bulk):
    em.tl.iecp(bulk, 3, method=em.methods.CDSeq(alpha=200, n_iter=100, n_reads=1000, n_genes=300))
    assert (bulk.varm["iecp"] > 0).all(axis=None)
    assert bulk.var["iecp_ceg_score"][300:].median() > 0.95


def test_cdseq_refuses_fractions(bulk):
    bulk.X = closure(bulk.X)
    with pytest.raises(InputError, match="n_reads"):
        em.tl.iecp(bulk, 3, method="cdseq")
