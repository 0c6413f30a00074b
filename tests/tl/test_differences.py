"""The tests between groups, against statsmodels and planted changes."""

from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import statsmodels.api as sm
import statsmodels.formula.api as smf
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import equimix as em
from equimix._utils.matrix import closure
from equimix.cli import main
from equimix.inference import abundance
from tests.tables import as_bulk, table

PROFILES = table(4, n_genes=1500)
TESTS = pytest.mark.parametrize("test", [em.tl.differential_abundance, em.tl.differential_expression])
# Markers of type1, genes of all types, and genes that the reference lacks.
OWN, COMMON, LACKING = np.arange(1, 200, 20), np.arange(10, 600, 20), np.arange(1470, 1500)


def study(n_samples=40, *, shift=1, change=0, dose=None, subject_sd=0, seed=0):
    """Every second sample is a case, paired with the one before; its type0 is shifted, and some genes are changed."""
    rng, case = np.random.default_rng(seed), np.arange(n_samples) % 2
    dose = case if dose is None else dose
    own = np.repeat(rng.lognormal(0, subject_sd, (n_samples // 2, 1504)), 2, axis=0)
    truth = closure(
        rng.gamma([12, 9, 6, 4], size=(n_samples, 4)) * own[:, :4] * np.array([shift, 1.0, 1, 1]) ** dose[:, None]
    )
    changes = np.zeros(PROFILES.shape)
    changes[1, OWN], changes[:, COMMON], changes[:, LACKING] = change, -change, change
    levels = PROFILES.to_numpy() * 2.0 ** (dose[:, None, None] * changes) * rng.lognormal(0, 0.15, (n_samples, 4, 1500))
    bulk = as_bulk(rng.poisson(5 * np.einsum("nk,nkg->ng", truth, levels) * own[:, 4:]), PROFILES.columns)
    bulk.obs = bulk.obs.assign(
        group=np.where(case, "case", "control"),
        dose=dose,
        subject=[f"p{row // 2}" for row in range(n_samples)],
        age=rng.normal(50, 10, n_samples),
        batch=rng.choice(["a", "b"], n_samples),
    )
    em.tl.deconvolve(bulk, PROFILES.iloc[:, :1470], unit="rna")
    return bulk


def rows_of(found, genes, cell_type):
    return found[found["gene"].isin(PROFILES.columns[genes]) & (found["cell_type"] == cell_type)]


@pytest.mark.parametrize(("by", "formula"), [("dose", "dose"), ("age", "age + batch")])
def test_abundance_agrees_with_statsmodels(by, formula, monkeypatch):
    """Without its small-sample devices, it is a quasi-Poisson model with a sandwich variance."""
    plain = {"bias_sd": 0, "pseudocount": 1e-9, "max_prior_freedom": 0, "ratio_prior_freedom": 0}
    monkeypatch.setattr(abundance, "CONSTANTS", replace(abundance.CONSTANTS, **plain))
    bulk = study(shift=1.5)
    found = em.tl.differential_abundance(bulk, by, covariates=formula.split(" + ")[1:])
    for (_, proportions), row in zip(bulk.obsm["deconv"].items(), found.itertuples(), strict=True):
        fit = smf.glm(f"y ~ {formula}", bulk.obs.assign(y=proportions), family=sm.families.Poisson()).fit(tol=1e-12)
        assert row.log2_fold_change == pytest.approx(fit.params[by] / np.log(2), rel=1e-5)
        white = sm.OLS(fit.resid_pearson, fit.model.exog * np.sqrt(fit.mu)[:, None]).fit(cov_type="HC2")
        statistic = abs(fit.params[by]) / white.bse.iloc[-1]
        assert 2 * stats.t.sf(statistic, 38.01) <= row.pvalue <= 2 * stats.t.sf(statistic, 5)


def test_a_rise_lowers_the_other_types_unless_shares_are_relative():
    bulk = study(200, shift=2)
    plain = em.tl.differential_abundance(bulk, "group", control="control").set_index("cell_type")
    means = bulk.obsm["deconv"].groupby(bulk.obs["group"]).mean()
    np.testing.assert_allclose(plain["log2_fold_change"], np.log2(means.loc["case"] / means.loc["control"]), atol=0.03)
    assert (plain["qvalue"] < 0.05).all()
    assert set(plain["contrast"]) == {"case vs control"}
    relative = em.tl.differential_abundance(bulk, "group", control="control", relative_to="type2").set_index(
        "cell_type"
    )
    assert list(relative.index[relative["qvalue"] < 0.05]) == ["type0"]
    assert relative.loc["type0", "lower"] < 1 < relative.loc["type0", "upper"]


def test_changes_are_found_placed_and_sized():
    found = em.tl.differential_expression(study(shift=1.6, change=1), "group", control="control", covariates="batch")
    for genes, cell_type, truth in ((OWN, "type1", 1), (COMMON, "type0", -1)):
        rows = rows_of(found, genes, cell_type)
        assert (rows["verdict"] == "changed").mean() > 0.85
        assert rows["log2_fold_change"].median() == pytest.approx(truth, abs=0.15)
        assert ((rows["lower"] < truth) & (truth < rows["upper"])).mean() > 0.8
    n_right = sum(rows_of(found, OWN, "type1")["qvalue"] < 0.05) + sum(
        found["gene"].isin(PROFILES.columns[COMMON]) & (found["qvalue"] < 0.05)
    )
    assert n_right > 0.9 * sum(found["qvalue"] < 0.05)
    lacking = found[found["gene"].isin(PROFILES.columns[LACKING])]
    assert (lacking["verdict"] == "changed, type unknown").mean() > 0.8
    assert lacking["log2_fold_change"].isna().all()
    assert found["qvalue"].is_monotonic_increasing


@pytest.mark.parametrize("n_samples", [10, 40])
def test_a_change_of_shares_is_no_change_of_expression(n_samples):
    least = [
        em.tl.differential_expression(study(n_samples, shift=2, seed=seed), "group")["qvalue"].min()
        for seed in range(5)
    ]
    assert np.sum(np.less(least, 0.05)) <= 1


def test_pairs_gain_power_and_repeats_gain_none():
    bulk = study(20, change=0.7, subject_sd=0.6)
    plain, paired = (em.tl.differential_expression(bulk, "group", subject=name) for name in (None, "subject"))
    assert sum(paired["qvalue"] < 0.05) > 40 + 3 * sum(plain["qvalue"] < 0.05)
    bulk = study(20)
    bulk.obs["person"] = bulk.obs_names
    rows = np.repeat(np.arange(20), 3)
    repeated = ad.AnnData(bulk.X[rows], bulk.obs.iloc[rows].reset_index(drop=True).rename(str), bulk.var[[]])
    own = bulk.obsm["deconv"].iloc[rows].set_axis(repeated.obs_names)
    for test, column in ((em.tl.differential_abundance, "pvalue"), (em.tl.differential_expression, "gene_pvalue")):
        once, thrice, naive = (
            np.median(stats.chi2.isf(found[column], 1))
            for found in (
                test(bulk, "group", key=bulk.obsm["deconv"]),
                test(repeated, "group", key=own, subject="person"),
                test(repeated, "group", key=own),
            )
        )
        assert thrice == pytest.approx(once, rel=0.15)
        assert naive > 2 * once


def test_three_groups_and_numbers():
    bulk = study(60, change=0.6, dose=np.arange(60) % 3)
    bulk.obs["stage"] = pd.Categorical.from_codes(bulk.obs["dose"], ["none", "mild", "severe"])
    staged = rows_of(em.tl.differential_expression(bulk, "stage"), OWN, "type1").groupby("contrast", observed=True)
    assert staged["log2_fold_change"].median().to_dict() == pytest.approx(
        {"mild vs none": 0.6, "severe vs none": 1.2}, abs=0.15
    )
    bulk.obs["mg"] = 10 * bulk.obs["dose"]
    assert rows_of(em.tl.differential_expression(bulk, "mg"), OWN, "type1")[
        "log2_fold_change"
    ].median() == pytest.approx(0.06, abs=0.015)


@pytest.mark.filterwarnings("ignore:The samples vary in more than their composition")
def test_after_a_fit_without_a_reference():
    bulk = study(60, shift=1.8, change=1)
    em.tl.iecp(
        bulk, markers={name: list(PROFILES.columns[600 + kind : 1000 : 20]) for kind, name in enumerate(PROFILES.index)}
    )
    options = {"control": "control", "key": "iecp"}
    assert em.tl.differential_abundance(bulk, "group", **options)["qvalue"].idxmin() == 0
    assert (
        rows_of(em.tl.differential_expression(bulk, "group", **options), OWN, "type1")["qvalue"] < 0.05
    ).mean() > 0.8


def test_methylation_with_gaps():
    rng, case = np.random.default_rng(0), np.arange(80) % 2
    profiles = pd.DataFrame(rng.uniform(0.1, 0.6, (3, 1000)), list("abc"), [f"cg{probe}" for probe in range(1000)])
    truth = closure(rng.gamma([5, 4, 3], size=(80, 3)) * np.where(case[:, None], [1.5, 1, 1], 1))
    values = truth @ profiles.to_numpy() + rng.normal(0, 0.015, (80, 1000))
    values[:, -40:] += 0.3 * (case * truth[:, 1])[:, None]
    bulk = as_bulk(np.where(rng.random(values.shape) < 0.03, np.nan, values), profiles.columns)
    bulk.obs["case"] = case.astype(bool)
    em.tl.deconvolve(bulk, profiles.iloc[:, :300], modality="methylation")
    called = em.tl.differential_expression(bulk, "case").query("qvalue < 0.05")
    right = called[(called["cell_type"] == "b") & called["gene"].isin(profiles.columns[-40:])]
    assert len(right) >= max(38, 0.88 * len(called))
    assert right["beta_difference"].median() == pytest.approx(0.3, abs=0.05)


@TESTS
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "group", "covariates": ["age", "site"]}, "'group' cannot be told from that of 'site'"),
        ({"by": "lonely"}, "'x' has only one sample"),
        ({"by": "group", "subject": "site"}, "only one 'site'"),
        ({"by": "group", "covariates": "gappy"}, "'gappy' has no value for '3'"),
        ({"by": "gappy"}, "'gappy' has no value"),
        ({"by": "same"}, "same in all samples"),
        ({"by": "group", "control": "Control"}, "Did you mean 'control'"),
        (
            {"by": "group", "covariates": ["subject", "age", "batch", "square"]},
            "degrees of freedom after 'group', 'subject'",
        ),
        ({"by": "grop"}, "Did you mean 'group'"),
    ],
)
def test_designs_that_cannot_be_estimated_are_refused(test, options, message):
    bulk = study(10)
    obs = bulk.obs
    bulk.obs = obs.assign(
        site=obs["group"] + " site",
        lonely=["x", *"aaaabbbbb"],
        gappy=obs["age"].mask(obs.index == "3"),
        same=1,
        square=obs["age"] ** 2,
    )
    with pytest.raises(em.InputError, match=message):
        test(bulk, **options)


@pytest.mark.parametrize("scale", [None, "linear"])
@pytest.mark.parametrize("by_scanpy", [True, False])
def test_values_that_were_logged_after_the_fit_are_refused(scale, by_scanpy):
    bulk = study(10)
    em.tl.deconvolve(bulk, PROFILES, scale=scale, unit="rna")
    if by_scanpy:
        sc.pp.normalize_total(bulk)
        sc.pp.log1p(bulk)
    else:
        bulk.X = np.log2(bulk.X + 1)
    for call in (lambda: em.tl.differential_expression(bulk, "group"), lambda: em.tl.cell_type_expression(bulk)):
        with pytest.raises(em.InputError, match="log-scaled, unlike"):
            call()


@given(st.integers(0, 99), st.integers(4, 12), st.sampled_from([0.3, 3]))
def test_any_shares_give_ordered_bounds_and_opposite_effects_when_the_control_is_swapped(
    seed, n_samples, concentration
):
    bulk = as_bulk(np.ones((n_samples, 1)), ["gene"])
    shares = np.random.default_rng(seed).dirichlet([concentration] * 3, n_samples)
    bulk.obsm["deconv"] = pd.DataFrame(shares, bulk.obs_names, list("abc")).assign(absent=0.0)
    bulk.obs["group"] = np.resize(["x", "y"], n_samples)
    one, other = (em.tl.differential_abundance(bulk, "group", control=name) for name in "xy")
    assert ((one["lower"] <= one["log2_fold_change"]) & (one["log2_fold_change"] <= one["upper"])).all()
    assert ((one["pvalue"] <= one["qvalue"]) & (one["qvalue"] <= 1)).all()
    assert (one["qvalue"] < 0.05).equals(one["lower"] * one["upper"] > 0)
    np.testing.assert_allclose(one["log2_fold_change"], -other["log2_fold_change"], atol=1e-9)


@pytest.mark.filterwarnings("ignore:The reference explains . of 77 samples poorly")
def test_beta_cells_fall_with_hba1c(shared):
    bulk, pure = (
        sc.read_h5ad(shared / "data" / f"{name}.h5ad") for name in ("bulk_fadista_islets", "pure_baron_pancreas")
    )
    profiles = pure.to_df().set_axis(pure.obs["cell_type"].astype(str))
    em.tl.deconvolve(bulk, profiles.loc[["alpha", "beta", "delta", "gamma", "acinar", "ductal"]], unit="rna")
    found = em.tl.differential_abundance(bulk[bulk.obs["hba1c"].notna()], "hba1c", covariates=["age", "gender"])
    beta = found.set_index("cell_type").loc["beta"]
    assert beta["upper"] < 0
    assert beta["qvalue"] < 0.01


def test_plots_and_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bulk = study(30, shift=1.5, change=1, dose=np.arange(30) % 3)
    bulk.write_h5ad("result.h5ad")
    pd.DataFrame({"sample": bulk.obs_names, "stage": np.resize(["none", "$mild$", "=bad"], 30)}).to_csv(
        "sheet.csv", index=False
    )
    line = "compare result.h5ad --samples sheet.csv --by stage --control none --covariate age --expression genes.tsv"
    done = CliRunner().invoke(main, [*line.split(), "--abundance-plot", "a.png", "--expression-plot", "e.png"])
    assert "=bad vs none" in done.stdout
    assert {path.name for path in tmp_path.glob("*.png")} == {"a.png", "e.png", "e-2.png"}
    again = CliRunner().invoke(main, [*line.split(), "--expression-plot", "e.png"])
    assert "e-2.png: it exists, and was not named" in again.output
    genes = pd.read_csv("genes.tsv", sep="\t")
    assert set(genes["contrast"]) == {"$mild$ vs none", "'=bad vs none"}
    called_in = list(PROFILES.index[:2])
    genes["verdict"] = np.where(genes["cell_type"].isin(called_in), "changed", "no evidence")
    figure = em.pl.differential_expression(genes, contrast="$mild$ vs none")
    assert [ax.get_title().split()[0] for ax in figure.axes] == called_in
    assert (
        not em.pl.differential_expression(genes.assign(verdict="no evidence"), contrast="$mild$ vs none").axes[0].texts
    )
    shares = em.tl.differential_abundance(bulk, "dose")
    np.testing.assert_allclose(
        em.pl.differential_abundance(shares).axes[0].collections[1].get_offsets()[:, 0], shares["log2_fold_change"]
    )


@pytest.mark.parametrize("slip", ["Control", "CONTROL.", "con trol"])
def test_a_likely_slip_is_refused_with_both_spellings(slip):
    bulk = study(10)
    clean = em.tl.differential_abundance(bulk, "group")
    bulk.obs.loc["0", "group"] = " control "
    pd.testing.assert_frame_equal(em.tl.differential_abundance(bulk, "group", control="case"), clean)
    bulk.obs.loc["0", "group"] = slip
    with pytest.raises(em.InputError, match=f"{slip!r} and 'control' differ only"):
        em.tl.differential_abundance(bulk, "group")


@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["wt/wt", "Wt/wt", "null"], [".5 mg", "5 mg", "none"], ["1.5 h", "15 h", "1 5 h"]]
)
def test_different_labels_stay_apart(labels):
    bulk = study(12)
    bulk.obs["group"] = np.resize(labels, 12)
    assert em.tl.differential_abundance(bulk, "group")["contrast"].nunique() == 2


@pytest.mark.parametrize("blank", ["", " ", "NA", "nan", None])
def test_the_error_for_a_missing_label_says_how_to_leave_the_sample_out(blank):
    adata = study(12)
    adata.obs.loc["0", "group"] = blank
    with pytest.raises(em.InputError, match="'group' has no value for '0'") as caught:
        em.tl.differential_abundance(adata, "group")
    kept = eval(str(caught.value).split("`")[1], {"adata": adata})
    pd.testing.assert_frame_equal(*(em.tl.differential_abundance(one, "group") for one in (kept, adata[1:])))


def test_the_command_drops_missing_values_merges_and_takes_own_proportions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bulk = study(12)
    bulk.write_h5ad("result.h5ad")
    bulk.obsm["deconv"].set_axis(list("abcd"), axis=1).to_csv("own.csv")
    sheet = pd.DataFrame({"status": ["NA", *bulk.obs["group"][1:]], "years": [*bulk.obs["age"][:-1], "NA"]})
    sheet.rename_axis("sample").to_csv("sheet.csv")
    line = "compare result.h5ad --samples sheet.csv --by status --covariate years --abundance found.csv"
    assert "--drop-missing" in CliRunner().invoke(main, line).output
    done = CliRunner().invoke(main, line + " --drop-missing --proportions own.csv --merge a=ab --merge b=ab")
    assert "2 of 12 samples have a missing value" in done.output
    expected = em.tl.differential_abundance(bulk[1:-1], "group", covariates="age", merge={"ab": ["type0", "type1"]})
    assert pd.read_csv("found.csv")["cell_type"].tolist() == ["ab", "c", "d"]
    np.testing.assert_allclose(pd.read_csv("found.csv")["pvalue"], expected["pvalue"], rtol=1e-3)


def test_merged_types_are_tested_as_their_sum():
    bulk, merge = study(change=1), {"both": ["type1", "type2"]}
    summed = em.get.proportions(bulk, merge=merge).to_df()
    pd.testing.assert_frame_equal(
        *(
            em.tl.differential_abundance(bulk, "group", **options)
            for options in ({"merge": merge}, {"key": 100 * summed})
        )
    )
    found = em.tl.differential_expression(bulk, "group", merge=merge)
    assert list(found["cell_type"].cat.categories) == ["type0", "both", "type3"]
    assert (rows_of(found, OWN, "both")["verdict"] == "changed").mean() > 0.85


@pytest.mark.parametrize("columns", [slice(None), slice(0, 3)], ids=["all types", "one left out"])
def test_own_proportions_need_no_fit(columns):
    fitted = study(60, change=1)
    bulk, own = ad.AnnData(fitted.to_df(), obs=fitted.obs[["group"]]), fitted.obsm["deconv"].iloc[::-1, columns]
    found = em.tl.differential_expression(bulk, "group", key=own)
    assert (rows_of(found, OWN, "type1")["verdict"] == "changed").mean() > 0.8
    assert found.query("verdict == 'changed'")["gene"].isin(PROFILES.columns[np.r_[OWN, COMMON, LACKING]]).mean() > 0.9
    with pytest.raises(em.InputError, match="proportions of '59' are missing"):
        em.tl.differential_abundance(bulk, "group", key=own[1:])


def test_an_interval_excludes_zero_just_if_the_change_is_called():
    found = em.tl.differential_expression(study(16, change=0.6), "group").dropna()
    is_called = found["verdict"] == "changed"
    assert is_called.equals(found["qvalue"] < 0.05)
    assert is_called.equals(found["lower"] * found["upper"] > 0)
    assert is_called[found["probability"] > 0.95].all()
    assert found["log2_fold_change"].between(found["lower"], found["upper"]).all()


def test_reordered_and_dropped_columns_keep_their_cell_sizes():
    bulk = study(20)
    em.tl.deconvolve(bulk, PROFILES, cell_size=dict(zip(PROFILES.index, [1, 5, 0.3, 1], strict=True)))

    def parts():
        found = em.tl.differential_expression(bulk, "group").astype({"cell_type": str})
        return found.groupby("cell_type")["part"].mean()

    before = parts()
    bulk.obsm["deconv"] = bulk.obsm["deconv"].iloc[:, ::-1]
    pd.testing.assert_series_equal(parts(), before, atol=1e-3)
    bulk.obsm["deconv"] = bulk.obsm["deconv"].drop(columns="type3")
    assert list(parts().index) == ["other", "type0", "type1", "type2"]


@TESTS
@pytest.mark.parametrize("uns_merge", [None, "first"])
def test_fits_that_were_joined_are_noticed(test, uns_merge):
    fits = [study(12, seed=seed) for seed in (0, 1)]
    with pytest.warns(em.EquimixWarning, match="joined from several objects"):
        test(ad.concat(fits, index_unique="-", uns_merge=uns_merge), "group")
    for one in fits:
        em.tl.iecp(one, 4)
    with pytest.raises(em.InputError, match="of one fit are not those of another"):
        test(ad.concat(fits, index_unique="-", uns_merge=uns_merge), "group", key="iecp")


@TESTS
def test_the_batch_of_the_fit_is_adjusted_for(test):
    bulk = study(20)
    expected = test(bulk, "group", covariates="batch")
    bulk.uns["deconv"]["params"]["batch"] = "batch"
    pd.testing.assert_frame_equal(test(bulk, "group"), expected)
    bulk.obs["batch"] = bulk.obs["group"]
    with pytest.raises(em.InputError, match="The fit took 'batch' as its batch"):
        test(bulk, "group")


def test_a_large_cohort_of_three_types_gets_finite_changes():
    cells = em.datasets.cohort(6, cells_per_donor=600, n_genes=1500, n_types=3)
    bulk = em.sim.mixtures(cells, 500)
    bulk.obs["group"] = np.resize(["a", "b"], 500)
    bulk.X[1::2, :60] *= 4
    em.tl.deconvolve(bulk, cells, donor="donor")
    found = em.tl.differential_expression(bulk, "group")
    assert np.isfinite(found[["log2_fold_change", "lower", "upper", "qvalue"]]).all(axis=None)
    planted = found[found["gene"].isin(bulk.var_names[:60]) & (found["part"] > 0.3)]
    assert planted["log2_fold_change"].median() == pytest.approx(2, abs=0.5)
