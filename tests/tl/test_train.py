import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import equimix as em
from equimix.cli import main
from tests.tables import as_bulk, dirichlet, on_another_platform, rmse, table

pytestmark = pytest.mark.filterwarnings("error::equimix.EquimixWarning")
PROFILES, TRUTH = table(5, n_genes=2000), dirichlet(40)
KNOWN, UNKNOWN = PROFILES.iloc[:4], np.random.default_rng(0).uniform(0.2, 0.7, (40, 1))
VALUES = on_another_platform(np.hstack([TRUTH * (1 - UNKNOWN), UNKNOWN]) @ PROFILES.to_numpy(), 0.4)


@pytest.fixture
def bulk():
    return as_bulk(VALUES.copy(), PROFILES.columns)


def apply(bulk, model, reference=KNOWN, **options):
    return em.tl.deconvolve(bulk, reference, method=model, unit="rna", interval=0.9, copy=True, **options)


def assert_same(first, second, atol=1e-4):
    for key in ("deconv", "deconv_lower", "deconv_upper"):
        np.testing.assert_allclose(first.obsm[key], second.obsm[key], atol=atol)
    columns = [f"deconv_{name}" for name in ("unexplained", "unexplained_lower", "unexplained_upper", "flagged")]
    np.testing.assert_allclose(first.obs[columns].astype(float), second.obs[columns].astype(float), atol=atol)


@pytest.mark.parametrize("reference", [KNOWN, KNOWN.loc[:, np.arange(2000) % 20 < 4]], ids=["profiles", "signature"])
def test_a_sample_has_one_answer_alone_in_company_and_from_a_file(bulk, reference, tmp_path):
    model = em.tl.train(bulk[:30].copy(), reference, method="gls")
    model.write(tmp_path / "model.npz")
    together = apply(bulk, model, reference)
    assert_same(together[:30], apply(bulk[:30], "gls", reference))
    assert_same(together[-1:], apply(bulk[-1:, ::-1], em.io.read_model(tmp_path / "model.npz"), reference))
    assert rmse(together[30:], TRUTH[30:]) < 0.05


def test_a_sample_from_another_platform_is_flagged(bulk):
    model, foreign = em.tl.train(bulk, KNOWN, method="gls"), bulk[:2].copy()
    foreign.X[1] *= np.random.default_rng(1).lognormal(0, 0.7, 2000)
    with pytest.warns(em.EquimixWarning, match=r"are unlike the rest of their cohort \('1'\)") as caught:
        assert apply(foreign, model).obs["deconv_flagged"].tolist() == [False, True]
    assert caught[0].filename == __file__


def test_calibration_and_batches_are_kept(bulk, tmp_path):
    measured = pd.DataFrame(TRUTH * [2, 1, 1, 1], bulk.obs_names, KNOWN.index)[:6]
    measured, bulk.obs["site"] = measured.div(measured.sum(axis=1), axis=0), ["a", "b"] * 20
    bulk.X[1::2] *= np.random.default_rng(1).lognormal(0, 0.5, 2000)
    options = {"batch": "site", "known_proportions": measured}
    em.tl.train(bulk, KNOWN, method="gls", unit="rna", **options).write(tmp_path / "model.npz")
    model = em.io.read_model(tmp_path / "model.npz")
    assert_same(apply(bulk[-1:], model, batch="site"), apply(bulk, "gls", **options)[-1:])
    with pytest.raises(em.InputError, match="trained with the batches 'a', 'b'"):
        apply(bulk, model)
    bulk.obs["site"] = "c"
    with pytest.raises(em.InputError, match="not 'c'"):
        apply(bulk, model, batch="site")


def test_methylation(tmp_path):
    rng = np.random.default_rng(0)
    betas = pd.DataFrame(rng.beta(0.4, 0.4, (4, 500)), list("abcd"), [f"cg{i:08}" for i in range(500)])
    bulk = as_bulk(np.clip(TRUTH @ betas.to_numpy() + rng.normal(0, 0.02, (40, 500)), 0, 1), betas.columns)
    em.tl.train(bulk, betas, method="gls").write(tmp_path / "model.npz")
    alone = apply(bulk[:1], em.io.read_model(tmp_path / "model.npz"), betas)
    assert alone.uns["deconv"]["params"]["modality"] == "methylation"
    assert_same(alone, apply(bulk, "gls", betas)[:1])


def test_a_few_missing_genes_get_their_usual_level_and_the_rest_is_refused(bulk, tmp_path):
    model = em.tl.train(bulk, KNOWN, method="gls")
    with pytest.warns(em.EquimixWarning, match="lack 20 of"):
        assert_same(apply(bulk[:, 20:], model), apply(bulk, model), atol=0.03)
    with pytest.raises(em.InputError, match="Train a model for these samples"):
        apply(bulk[:, 600:], model)
    with pytest.raises(em.InputError, match="another reference"):
        apply(bulk, model, table(4, n_genes=2000, seed=1))
    model.write(path := tmp_path / "model.npz")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(em.InputError, match="not a whole"):
        em.io.read_model(path)


def test_the_command_trains_and_applies(bulk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bulk.obs["site"] = ["a", "b"] * 20
    bulk.write_h5ad("bulk.h5ad")
    em.pp.reference(KNOWN).write("reference.h5ad")
    common = "bulk.h5ad -r reference.h5ad --batch site --unit rna"
    for line in (f"train {common} --method gls -o model.npz", f"deconvolve {common} --method model.npz -o out.csv"):
        outcome = CliRunner().invoke(main, line)
        assert outcome.exit_code == 0, outcome.output
    expected = apply(bulk, "gls", batch="site").obsm["deconv"]
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col=0), expected, atol=1e-4)


@pytest.mark.parametrize("repeats", [0, 50], ids=["unique genes", "repeated genes"])
def test_a_reference_that_is_used_again_keeps_nothing_of_earlier_calls(bulk, repeats):
    profiles = pd.concat([KNOWN, KNOWN.iloc[:, :repeats]], axis=1)
    reference = em.pp.reference(profiles)
    model = em.tl.train(bulk, reference, method="gls")
    for samples, method in [(bulk[:1], model), (bulk[1:2, ::-1], model), (bulk[:6, 500:], "gls"), (bulk[2:3], model)]:
        again, fresh = (apply(samples, method, used) for used in (reference, em.pp.reference(profiles)))
        assert_same(again, fresh, atol=0)
        pd.testing.assert_frame_equal(again.varm["deconv"], fresh.varm["deconv"])
        pd.testing.assert_frame_equal(again.var, fresh.var)
        again.varm["deconv"].iloc[:] = again.uns["deconv"]["cell_size"][:] = 0
