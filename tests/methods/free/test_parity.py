"""The published reference-free methods against the original programs' outputs."""

import json
from functools import partial
from itertools import combinations, islice

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

import equimix as em
from equimix._adata.store import Result, write_result
from equimix._utils.matrix import closure
from equimix._utils.metrics import match_columns
from equimix.methods.free import alternating, cdseq, loop, reffreeewas, rounds, toast
from equimix.methods.free.base import FreeFit, FreeProblem
from equimix.methods.free.cam3 import search as cam3_search
from equimix.methods.free.function import FreeFunction
from equimix.methods.free.selection import moments, top

assert_close = partial(assert_allclose, rtol=1e-6, atol=1e-8)


class Golden:
    def __init__(self, folder):
        self.folder = folder

    def table(self, name):
        return pd.read_csv(self.folder / f"{name}.csv.gz", index_col=0)

    def __getitem__(self, name):
        return self.table(name).to_numpy(float)

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def golden(shared):
    return Golden(shared / "golden" / "free")


@pytest.fixture(scope="module")
def counts(golden):
    return np.ascontiguousarray(golden["iecp/X"].T)


@pytest.fixture(scope="module")
def x(counts):
    return counts / counts.max()


@pytest.mark.parametrize(
    ("case", "threshold", "burn_in"), [("reffree", 0.95, 1), ("unscaled", 0.98, 0), ("nnls", 0.95, 1)]
)
def test_every_round_of_the_loop(golden, counts, x, case, threshold, burn_in):
    method = em.methods.RefFreeEWAS(n_genes=600, bounded=True)
    if case == "nnls":
        truth = golden["iecp/S_true"]
        method = FreeFunction(lambda x, _: [(found := nnls(truth, sample)[0]) / found.sum() for sample in x])
    problem, trace = FreeProblem(counts if case == "unscaled" else x, 5), golden.json(f"iecp/{case}_trace")
    n_rounds = trace["round"][-1]
    first = rounds.fit_round(method, problem, method.select_genes)
    states = [first, *islice(loop.published_rounds(method, problem, method.select_genes, first, threshold), n_rounds)]

    assert_close(np.vstack([state.proportions for state in states]), golden[f"iecp/{case}_A_by_round"][:, 1:])
    assert_array_equal(np.transpose([state.score > threshold for state in states]), golden[f"iecp/{case}_ceg_mask"])
    assert_close([state.scale for state in states[1:]], golden[f"iecp/{case}_scale_factors"])
    squares = [state.error**2 * np.sum((problem.x / state.scale[:, None]) ** 2) for state in states[1:]]
    assert_close(squares, trace["error_on_consistent_scale"][1:])
    most = trace["max_ceg_round"]
    assert_close(states[most].profiles / trace["max_of_equilibrated"][most], golden[f"iecp/{case}_S_chosen"])

    errors = [state.error for state in states]
    for choose, expected in (("ceg", most), ("error", burn_in + 1 + np.argmin(errors[burn_in + 1 :]))):
        rule = loop.Rule("published", threshold, n_rounds, burn_in, choose)
        outcome = loop.run_loop(method, problem, method.select_genes, rule)
        assert outcome.number == expected
        assert [record.n_ceg for record in outcome.history] == trace["ceg_count"][: len(outcome.history)]
    assert outcome.stop == ("fixed point" if case == "reffree" else "round limit")


def test_tl_iecp_with_the_published_settings(golden, x):
    bulk, method = ad.AnnData(x), em.methods.RefFreeEWAS(n_genes=600, bounded=True)
    em.tl.iecp(bulk, 5, method=method, equilibrate="published", normalize=None, threshold=0.95, burn_in=1)
    expected = golden.table("iecp/reffree_A_by_round").query("round == 3").to_numpy()[:, 1:]
    expected = expected / expected.sum(axis=1, keepdims=True)
    assert_close(bulk.obsm["iecp"], expected[:, np.argsort(-expected.mean(axis=0))])
    assert_close(bulk.obs["iecp_scale"], golden["iecp/reffree_scale_factors"][2])
    assert_array_equal(bulk.var["iecp_ceg"], golden["iecp/reffree_ceg_mask"][:, 2])


def test_cluster_starts(golden, x):
    labels = golden.table("reffreeewas/init_labels")
    for linkage, column in (("legacy_ward", "ward.D"), ("ward", "ward.D2"), ("complete", "complete")):
        expected = pd.DataFrame(x).groupby(labels[column].to_numpy()).mean().T
        assert_close(alternating.cluster_start(x, 5, linkage), expected)


@pytest.mark.parametrize("n_iter", [1, 10])
def test_reffreeewas(golden, x, n_iter):
    fit = em.methods.RefFreeEWAS(n_iter=n_iter, bounded=True).fit(FreeProblem(x, 5))
    assert_close(fit.proportions, golden[f"reffreeewas/iter{n_iter}_A"])
    assert_close(fit.profiles, golden[f"reffreeewas/iter{n_iter}_S"])


def test_reffreeewas_criteria(golden, x):
    chosen = x[:, top(moments(x)[1], 300)]
    resamples = golden["reffreeewas/bootstrap_indices"].astype(int).T - 1
    found = [reffreeewas.deviances(chosen, n_types, resamples, 10, "box") for n_types in range(1, 8)]
    assert_close(np.transpose(found), golden["reffreeewas/deviance"][1:])
    expected = golden.json("reffreeewas/dimension")
    for name, values in reffreeewas.information_criteria(x, range(11)).items():
        assert_close(values, expected[name])


@pytest.fixture(scope="module")
def prede_problem(golden, counts):
    genes = golden.table("iecp/X").index.get_indexer(golden.json("prede/features")["cv_200"])
    return lambda n_known: FreeProblem(
        counts, 5, known_profiles=golden["prede/S_true"][:, :n_known] if n_known else None
    ).on_genes(genes)


@pytest.mark.parametrize(
    ("case", "n_known", "options"),
    [("free", 0, {}), ("partial", 3, {"max_iter": 50, "tol": 1e-5}), ("full_reference", 5, {})],
)
def test_prede(golden, prede_problem, case, n_known, options):
    fit = em.methods.Prede(**options).fit(prede_problem(n_known))
    assert_close(fit.proportions, golden[f"prede/{case}_A"])
    if n_known < 5:
        assert_close(fit.profiles, golden[f"prede/{case}_S"], atol=1e-6)


def test_prede_selector_and_aic(golden, counts, prede_problem):
    chosen = golden.table("iecp/X").index[em.methods.Prede(n_genes=200).select_genes(counts)]
    assert list(chosen) == golden.json("prede/features")["cv_200_on_max_scaled"]
    expected = golden.json("prede/aic")
    assert_close(em.methods.Prede().n_types_criteria(prede_problem(3), expected["K"])["aic"], expected["aic"])


@pytest.mark.parametrize("clip", [False, True])
def test_toast_statistics(golden, x, clip):
    statistics = toast.contrasts(x, golden["toast/A_true"], clip_negative=clip)[0]
    assert_close(statistics.T, golden["toast/t_bounded" if clip else "toast/t_unbounded"])


def test_toast(golden, counts):
    method, problem = em.methods.Toast(n_markers=300, max_iter=10, bounded=True), FreeProblem(counts, 5)
    steps, trace = list(islice(method.steps(problem), 11)), golden.json("toast/trace")
    assert_close(np.vstack([step.proportions for step in steps]), golden["toast/A_by_iteration"][:, 1:])
    assert_close([step.rmse for step in steps], trace["rmse"])
    fit = method.fit(problem)
    assert_close(fit.proportions, golden["toast/A"])
    assert len(fit.details["rmse_by_iteration"]) < 11


CAM3_CASES = {
    "vignette": {},
    "merged": {"radius": 0.997, "n_centres": 12, "min_size": 3},
    "exact": {"radius": 0.997, "n_centres": 12, "min_size": 3, "fast": False},
    "rat": {"n_dimensions": 3, "norm_quantiles": (0.3, 0.95), "radius": 0.995, "n_centres": 50, "merge_above": 0.95},
}


@pytest.mark.parametrize("case", CAM3_CASES)
def test_cam3(golden, x, case):
    x, n_types = (golden["cam3/rat_X"].T, 3) if case == "rat" else (x, 5)
    method, expected = em.methods.Cam3(**CAM3_CASES[case]), golden.json(f"cam3/{case}_search")
    scatter = method.scatter(x, n_types)
    assert_array_equal(scatter.clusters, golden[f"cam3/{case}_clusters"][:, 0])
    assert list(map(str, scatter.names)) == list(golden.table(f"cam3/{case}_centres"))
    assert_close(np.abs(scatter.centres.T), np.abs(golden[f"cam3/{case}_centres"]))

    search = cam3_search.CornerSearch(scatter.centres, (scatter.projection @ x[:, scatter.genes]).T, fast=method.fast)
    assert set(scatter.names[list(search.best_pair())]) == set(expected["start_pair"])
    backward, forward = search.backward(), search.forward()
    for row in expected["by_K"]:
        sets = forward[row["K"]], backward[row["K"]]
        assert [set(scatter.names[list(found)]) for found in sets] == [set(row["forward"]), set(row["backward"])]
        assert_close([search.cost(found) for found in sets], row["cost_forward_backward"])
    lengths = method.n_types_criteria(FreeProblem(x, n_types), [row["K"] for row in expected["by_K"]])["mdl"]
    assert_close(lengths, [row["mdl"] for row in expected["by_K"]])

    fit, proportions = method.fit(FreeProblem(x, n_types)), golden[f"cam3/{case}_A_K{n_types}"]
    order = match_columns(proportions, fit.proportions)[1]
    assert_close(fit.proportions[:, order], proportions)
    assert_close(fit.profiles[:, order], golden[f"cam3/{case}_S_K{n_types}"])


def stored(proportions, profiles, genes, names):
    bulk = ad.AnnData(np.ones((len(proportions), len(genes))), var=pd.DataFrame(index=genes))
    obs, params = {"scale": np.ones(len(proportions))}, {"modality": "expression", "n_known": len(names)}
    return write_result(
        bulk, "iecp", Result("iecp", names, proportions, "rna", profiles, obs=obs, params=params), copy=True
    )


def test_cot(golden):
    profiles, expected = golden.table("cot/S_true"), golden.json("cot/markers")
    bulk, cosines = (
        stored(golden["cot/A_true"], profiles.to_numpy(), profiles.index, list(profiles)),
        golden.table("cot/cosines"),
    )
    assert_close(rounds.ceg_scores(profiles.to_numpy()), cosines["ceg_cosine"])
    for case, options in (("all", {"min_score": 0.6}), ("profile_only", {"n_top": 300})):
        table = em.tl.markers(bulk, n_genes=None, norm_quantiles=(0.05, 1), **options)
        assert_close(table["score"], cosines["marker_cosine"][table["gene"]])
        # The original loses the types that have one marker.
        lists = [set(genes) for _, genes in table.groupby("cell_type", observed=True)["gene"] if len(genes) > 1]
        assert lists == [set(genes) for genes in expected[case] if genes]


def test_cdseq_conversions(golden):
    reference, expected = golden.table("cdseq/reference").T, golden.table("cdseq/reference_A")
    names = [f"k{place}" for place in golden.json("cdseq/choices")["reference_assignment"]]
    bulk = stored(golden["cdseq/iter100_A"], golden["cdseq/iter100_S"], reference.columns, names)
    bulk.var["length"] = golden["cdseq/gene_length"][:, 0]
    em.tl.name_types(bulk, em.pp.reference(reference, cell_size=reference.sum(axis=1)), use_cell_size=True)
    assert_close(bulk.obsm["iecp"], expected)
    rpkm = golden["cdseq/reference_S"]
    assert_close(em.tl.profiles(bulk, gene_length="length").T, 1e6 * rpkm / rpkm.sum(axis=0))


@pytest.mark.slow
def test_the_original_cdseq_chain_looks_like_one_of_ours(golden, monkeypatch):
    reads, truth = np.ceil(golden["cdseq/counts"].T / 50), golden["cdseq/A_true_rna"]
    states, split = [], cdseq._split
    monkeypatch.setattr(cdseq, "_split", lambda *args: states.append(split(*args)) or states[-1])

    def last_state(seed):
        """What the original returns, rather than a mean."""
        em.methods.CDSeq().fit(FreeProblem(reads, 6, rng=np.random.default_rng(seed)))
        by_gene, by_sample = states[-1]
        return FreeFit(closure(by_sample + 5), by_gene + 0.5)

    fits = [last_state(seed) for seed in range(4)]
    ours, theirs = [fit.proportions for fit in fits], golden["cdseq/plain_A"]

    def distance(one, other):
        return np.sqrt(np.mean((one - other[:, match_columns(one, other)[1]]) ** 2))

    def gain(proportions, profiles):
        """In log likelihood, over one profile for all samples."""
        return np.sum(
            reads * np.log(proportions @ (profiles / profiles.sum(axis=0)).T * reads.sum() / reads.sum(axis=0))
        )

    among_ours = [distance(one, other) for one, other in combinations(ours, 2)]
    assert np.mean([distance(theirs, chain) for chain in ours]) < 1.25 * max(among_ours)
    assert np.mean([distance(truth, chain) for chain in ours]) < 1.05 * distance(truth, theirs)
    assert_allclose(
        [gain(fit.proportions, fit.profiles) for fit in fits], gain(theirs, golden["cdseq/plain_S"]), rtol=0.1
    )
