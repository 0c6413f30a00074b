"""The default with a reference: shallow samples, library types, a trained model, and the spread between samples."""

import anndata as ad
import cases as data
import numpy as np
import pandas as pd
from common import main, measure, read, show

import equimix as em

SEQUENCED = ("kang_ctrl", "kang_stim", "pancreas_mismatch", "velmeshev", "hoek_pbmc3k", "monaco_hao", "newman_blood")


def depth() -> None:
    rows = {}
    for case in map(data.scorer_case, SEQUENCED):
        for reads in (3_000, 30_000):
            counts = case.bulk.to_df().copy()
            counts[:] = np.random.default_rng(0).poisson(data.per_million(counts) * reads / 1e6)
            rows[case.name, reads] = {
                name: case.rmse(case.shares(case.run(data.as_bulk(counts), method=name)))
                for name in ("gls", "instaprism")
            }
    show("RMSE at so many reads a sample", pd.DataFrame(rows).T.eval("ratio = gls / instaprism"))


def batches() -> None:
    """Half of a cohort gets the gene-wise factors measured between total-RNA and polyA libraries of the same RNA."""
    lines, rows = read("data/mix_gse64098_celllines"), {}
    intact = lines[~lines.obs["degraded"]]
    means = data.per_million(intact.to_df()).groupby(intact.obs["library"], observed=True).mean() + 1
    for case in map(data.scorer_case, ("sdy420_pbmc3k", "monaco_hao", "kang_stim", "pancreas_mismatch", "retina")):
        factors = (means.loc["TotalRNA"] / means.loc["mRNA"]).reindex(case.bulk.var_names).fillna(1).clip(1 / 32, 32)
        varying, before = case.truth[case.truth.var().idxmax()].to_numpy(), case.shares(case.run())
        splits = {"alternating": np.arange(len(varying)) % 2 == 1, "by composition": varying > np.median(varying)}
        for title, second in splits.items():
            bulk = ad.AnnData(case.bulk.to_df() * np.where(second[:, None], factors, 1))
            bulk.obs["library"] = np.where(second, "total", "polyA")
            moves = {
                "unnamed": case.shares(case.run(bulk)) - before,
                "with batch=": case.shares(case.run(bulk, batch="library")) - before,
            }
            rows[case.name, title] = {
                name: np.abs(move[second].mean(axis=0) - move[~second].mean(axis=0)).max()
                for name, move in moves.items()
            }
    show("The largest shift of a type between the two library types", pd.DataFrame(rows).T)


def trained() -> None:
    rows = {}
    for case in (case for case in data.scorer_cases() if case.bulk.n_obs >= 15):
        reference, later = case.reference(), np.arange(case.bulk.n_obs) % 3 == 0
        model = em.tl.train(case.bulk[~later].copy(), reference, method="gls", modality=case.modality)
        one, options = case.bulk[:1].copy(), {"unit": case.unit, "modality": case.modality, "method": model}
        alone = measure(lambda: em.tl.deconvolve(one, reference, interval=0.9, **options), repeats=5)  # noqa: B023
        many = data.as_bulk(pd.concat([case.bulk.to_df()] * 10))
        together = measure(lambda: em.tl.deconvolve(many, reference, interval=0.9, **options))  # noqa: B023
        rows[case.name] = {
            "rmse, trained": case.rmse(case.shares(case.run(method=model)), later),
            "rmse, whole cohort": case.rmse(case.shares(case.run()), later),
            "ms, alone": 1e3 * alone.wall_s,
            "ms a sample, together": 1e3 * together.wall_s / many.n_obs,
        }
    show("A model trained on two thirds of a cohort, on the last third", pd.DataFrame(rows).T)


def slopes() -> None:
    rows = {}
    for case in data.scorer_cases():
        found, truth = (table - table.mean(axis=0) for table in (case.shares(case.run()), case.truth.to_numpy()))
        rows[case.name] = {"slope": np.vdot(found, truth) / np.vdot(found, found)}
    show("The slope of truth on estimate between samples", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main(depth, batches, trained, slopes)
