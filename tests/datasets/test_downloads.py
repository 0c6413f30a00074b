"""Ready references from a publisher on loopback: downloading, caching, and using them by name."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pooch
import pytest

import equimix as em
from equimix.datasets import _convert
from equimix.datasets._downloads import catalogue
from tests.cli.test_commands import run
from tests.tables import as_bulk, dirichlet, table

TYPES = {"B cells": "type0", "Monocytes": "type1", "Neutrophils": "type2", "NK cells": "type3"}
SIZES = np.array([1, 2.5, 0.4, 1])


@pytest.fixture(autouse=True)
def toy(publisher, monkeypatch):
    """Whole profiles, whose published totals mean nothing."""
    publisher.publish("toy", "toy.txt", (table().T * [1, 7, 3, 20]).to_csv(sep="\t").encode())
    monkeypatch.setitem(catalogue()["references"], "toy", {"tissue": "toy", "file": "toy", "types": TYPES})


def test_a_file_is_downloaded_once_and_converted_once(publisher, folder, monkeypatch):
    first = em.datasets.reference("toy")
    monkeypatch.setattr(_convert, "_published", None)
    again = em.datasets.reference("Toy")
    assert (publisher.requests, os.listdir(folder)) == (["/toy.txt"], ["toy.txt"])
    assert isinstance(again, em.Reference)
    assert again.source == first.source == {"name": "toy", "citation": "Doe <b>2020</b>", "licence": "CC0"}
    pd.testing.assert_frame_equal(again.profiles, first.profiles)
    Path("plain").touch()
    assert (folder / "toy.txt").stat().st_mode == Path("plain").stat().st_mode  # so that colleagues can read it


@pytest.mark.parametrize("fault", ["gone", "cut", "changed", "refused"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(publisher, folder, fault):
    publisher.fault = fault
    if fault == "refused":
        publisher.shutdown()
        publisher.server_close()
    with pytest.raises(em.InputError) as caught:
        em.datasets.reference("toy")
    assert f"from {catalogue()['files']['toy']['url']} and put it in {folder}," in str(caught.value)
    assert os.listdir(folder) == []
    (folder / "toy.txt").write_bytes(publisher.files["/toy.txt"])
    assert em.datasets.reference("toy").cell_types == list(TYPES)


def test_an_interrupted_download_leaves_nothing(folder, monkeypatch):
    def interrupted(_, url, path, *__):
        Path(path).write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        em.datasets.reference("toy")
    assert os.listdir(folder) == []


def test_damaged_files_are_made_again(publisher, folder):
    expected = em.datasets.reference("toy").profiles
    for path in (folder / "toy.txt", *Path("cache/converted").iterdir()):
        path.write_bytes(path.read_bytes()[:999])
    pd.testing.assert_frame_equal(em.datasets.reference("toy").profiles, expected)
    assert len(publisher.requests) == 2


def test_jobs_share_a_folder(folder):
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(em.datasets.reference, ["toy"] * 6))
    assert all(one.profiles.equals(found[0].profiles) for one in found)
    assert (os.listdir(folder), len(os.listdir("cache/converted"))) == (["toy.txt"], 1)


def test_a_full_folder_is_only_read_and_a_cache_is_not_needed(publisher, folder):
    folder.mkdir()
    (folder / "toy.txt").write_bytes(publisher.files["/toy.txt"])
    Path("cache").touch()
    before = folder.stat().st_mtime_ns
    assert em.datasets.reference("toy").cell_types == list(TYPES)
    assert (publisher.requests, folder.stat().st_mtime_ns) == ([], before)


def test_the_command_lists_without_network_and_downloads_ahead(publisher, folder, monkeypatch):
    assert {"blood", "pbmc", "tumour", "brain", "pancreas", "blood_methylation"} <= {*run("references").stdout.split()}
    assert "licence: CC0" in run("references toy").stdout
    assert publisher.requests == []
    assert "Did you mean 'blood'" in run("references blod", 1).stderr
    monkeypatch.setattr("equimix.datasets._genes.gene_table", (tables := []).append)
    assert str(folder) in run("references toy --download").stdout
    assert (os.listdir(folder), tables) == (["toy.txt"], ["human_genes", "human_aliases"])


def test_a_file_wins_over_a_name_and_a_folder_of_samples_does_not():
    Path("toy").mkdir()
    assert em.io.read_reference("toy").cell_types == list(TYPES)
    Path("toy").rmdir()
    table(3).T.to_csv("toy")
    assert em.io.read_reference("toy").cell_types == ["type0", "type1", "type2"]


def test_a_name_gives_cells_and_is_credited():
    truth = dirichlet(12)
    bulk = as_bulk((truth * SIZES) @ table().to_numpy(), table().columns)
    bulk.to_df().T.add_prefix("s").to_csv("counts.tsv", sep="\t")
    run("deconvolve counts.tsv -r toy -o result.h5ad --report report.html")
    result = ad.read_h5ad("result.h5ad")
    np.testing.assert_allclose(result.obsm["deconv"], truth, atol=0.01)
    assert result.uns["deconv"]["reference"] == em.datasets.reference("toy").source
    assert "(Doe &lt;b&gt;2020&lt;/b&gt;; licence: CC0)" in Path("report.html").read_text()
    em.tl.deconvolve(bulk, "toy")
    np.testing.assert_allclose(bulk.obsm["deconv"], result.obsm["deconv"], atol=1e-4)
    assert "no ready reference: 'blood'" in run("deconvolve counts.tsv -r tyo", 2).stderr


def test_a_signature_scaled_per_cell_gives_cells_and_rna_whatever_is_left_out(publisher, monkeypatch):
    per_cell = (table() * SIZES[:, None]).iloc[:, ::3]
    publisher.publish("toy", "toy.txt", per_cell.T.to_csv(sep="\t").encode())
    monkeypatch.setitem(catalogue()["references"]["toy"], "scale", "signature per cell")
    em.datasets.reference("toy").subset(hide="NK cells").write("saved.h5ad")
    reference, cells = em.io.read_reference("saved.h5ad"), dirichlet(12, 3)
    bulk, rna = as_bulk(cells @ per_cell[:3].to_numpy(), per_cell.columns), cells * SIZES[:3]
    for unit, truth in (("cells", cells), ("rna", rna / rna.sum(axis=1, keepdims=True))):
        em.tl.deconvolve(bulk, reference, unit=unit, method="nnls")
        np.testing.assert_allclose(bulk.obsm["deconv"], truth, atol=1e-4)
