"""The default with a reference: shallow samples, library types, a trained model, and the spread between samples."""

from functools import cache
from itertools import product

import anndata as ad
import cases as data
import numpy as np
import pandas as pd
import rdata
from common import SHARED, main, measure, read, show
from scipy.special import logit

import equimix as em

SEQUENCED = ("kang_ctrl", "kang_stim", "pancreas_mismatch", "velmeshev", "hoek_pbmc3k", "monaco_hao", "newman_blood")
BATCHED = (
    *("sdy420_pbmc3k", "monaco_hao", "newman_iris", "kang_stim", "pancreas_mismatch", "retina", "velmeshev"),
    *("pdac_in_vitro", "salas_twelve", "pdac_methylation"),
)
TUMOURS = ("monaco_spiked", "colon_tcga")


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


def library_effects(case: data.Case) -> dict[str, np.ndarray]:
    """Gene-wise log factors or, for methylation, log odds ratios."""
    rng, genes = np.random.default_rng(0), case.bulk.var_names
    noise = rng.normal(size=len(genes))
    if case.modality == "methylation":
        level = logit(case.bulk.to_df().mean().clip(0.02, 0.98).to_numpy())
        return {"none": 0 * noise, "systematic": -0.2 * level + 0.1 * noise, "large": 0.3 + 0.5 * noise}
    lines = read("data/mix_gse64098_celllines")
    intact = lines[~lines.obs["degraded"]]
    means = data.per_million(intact.to_df()).groupby(intact.obs["library"], observed=True).mean() + 1
    measured = np.log((means.loc["TotalRNA"] / means.loc["mRNA"]).reindex(genes).fillna(1).clip(1 / 32, 32))
    length = gene_lengths().reindex(genes)
    length = ((length - length.median()) / length.std()).fillna(0).clip(-2.5, 2.5).to_numpy()
    return {
        "none": 0 * noise,
        "measured": measured.to_numpy(),
        "systematic": 0.4 * length + 0.15 * noise,
        "large": 0.3 * length + 0.8 * noise,
    }


@cache
def gene_lengths() -> pd.Series:
    """The logarithm of each human gene's span."""
    table = rdata.read_rda(SHARED / "catalogue" / "files" / "grch38.rda")["grch38"]
    return np.log((table["end"] - table["start"]).astype(float)).groupby(table["symbol"].to_numpy()).max()


def batches() -> None:
    """Part of a cohort gets gene-wise factors: total RNA's against polyA's, some that follow length, or large ones."""
    rows = {}
    for case in (*map(data.scorer_case, BATCHED), *(data.scorer_case(name, "unknown") for name in TUMOURS)):
        values, reference, is_tumour = case.bulk.to_df(), case.reference(), "other" in case.truth

        def fit(bulk: ad.AnnData, batch: str | None = None) -> np.ndarray:
            options = {"unit": case.unit, "modality": case.modality, "batch": batch}  # noqa: B023
            return case.shares(em.tl.deconvolve(bulk, reference, copy=True, **options))  # noqa: B023

        before, drawn = fit(case.bulk), np.random.default_rng(0).permutation(len(values))
        varying = case.truth["other" if is_tumour else case.truth.var().idxmax()].rank(method="first").to_numpy()
        splits = {
            ("random half", 0): drawn < len(drawn) // 2,
            ("random half", 1): drawn >= len(drawn) // 2,
            ("random sixth", 0): drawn < max(3, len(drawn) // 6),
            ("by composition", 0): varying > len(drawn) // 2,
            ("by composition", 1): varying <= len(drawn) // 2,
        }
        for (effect, logs), (split, second) in product(library_effects(case).items(), splits.items()):
            changed = values * np.where(second[:, None], np.exp(logs), 1)
            bulk = ad.AnnData(changed / (changed + 1 - values) if case.modality == "methylation" else changed)
            bulk.obs["library"] = np.where(second, "second", "first")
            moves = {"unnamed": fit(bulk) - before, "with batch=": fit(bulk, "library") - before}
            rows[case.name, effect, *split] = {
                name: np.abs(move[second].mean(axis=0) - move[~second].mean(axis=0)).max()
                for name, move in moves.items()
            }
    table = pd.DataFrame(rows).T
    show("The largest shift of a type between the two batches, by design", table.groupby(level=[1, 2]).mean())
    show("The same by study, where there is an effect", table.drop(index="none", level=1).groupby(level=0).mean())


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
