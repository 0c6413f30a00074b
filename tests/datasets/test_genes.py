"""Gene ids and old symbols, with small tables of genes from a publisher on loopback."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rdata

import equimix as em
from equimix._adata.genes import locate_genes, match_genes
from equimix.datasets._genes import gene_table, translate
from tests.tables import as_bulk, dirichlet, table

OLD = {"FAM26F": "CALHM6", "SEPT2": "SEPTIN2", "SEPT6": "SEPTIN6"}
HUMAN = [*OLD.values(), *(f"GENE{number}" for number in range(3, 200))]
NAMES = {
    species: {
        "symbol": symbols,
        "Ensembl": [f"{prefix}{number:011}" for number in range(200)],
        "versioned": [f"{prefix}{number:011}.{number % 9}" for number in range(200)],
        "Entrez": [str(first + 17 * number) for number in range(200)],
    }
    for species, symbols, prefix, first in [
        ("human", HUMAN, "ENSG", 1),
        ("mouse", [name.capitalize() for name in HUMAN], "ENSMUSG", 11_000),
    ]
}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    tables = {
        f"{species}_genes": pd.DataFrame(
            {"ensgene": own["Ensembl"], "entrez": np.int32(own["Entrez"]), "symbol": own["symbol"]}
        ).assign(chr="1", biotype="protein_coding")
        for species, own in NAMES.items()
    }
    pairs = [*OLD.items(), ("SEPT2", "SEPTIN6"), ("GENE4", "GENE5"), *zip(HUMAN, HUMAN, strict=True)]
    tables["human_aliases"] = pd.DataFrame(pairs, columns=["Symbol", "Approved.Symbol"])
    path, files = tmp_path_factory.mktemp("genes") / "table.rda", {}
    for name, one in tables.items():
        rdata.write_rda(path, {name: one})
        files[name] = path.read_bytes()
    return files


@pytest.fixture(autouse=True)
def _tables(publisher, published):
    for name, content in published.items():
        publisher.publish(name, f"{name}.rda", content)


def pairs(ours, theirs):
    """Each of our columns' column among theirs, or -1."""
    match = match_genes(pd.DataFrame(index=ours), pd.DataFrame(index=theirs), translate=translate)
    return np.where(match.shared_position >= 0, match.reference_genes[match.shared_position], -1).tolist()


@pytest.mark.parametrize("species", NAMES)
@pytest.mark.parametrize(
    ("ours", "theirs"), [("versioned", "symbol"), ("symbol", "Ensembl"), ("Entrez", "symbol"), ("Ensembl", "Entrez")]
)
def test_ids_are_translated_and_counted(species, ours, theirs, caplog):
    assert pairs(NAMES[species][ours], NAMES[species][theirs][:149:-1]) == [-1] * 150 + list(range(50))[::-1]
    assert "50 of the reference's 50 genes match" in caplog.text


@pytest.mark.parametrize("kind", ["symbol", "versioned", "Entrez"])
def test_names_that_match_cause_no_download(publisher, kind):
    names = NAMES["human"][kind]
    assert pairs(names[:120], names[80:])[80:] == list(range(40))
    assert publisher.requests == []


def test_other_species_and_row_numbers_are_not_matched(publisher):
    for ours, theirs in [
        (NAMES["human"]["Ensembl"], NAMES["mouse"]["Ensembl"]),
        (list(map(str, range(1, 201))), HUMAN),
    ]:
        with pytest.raises(em.InputError, match="None of the bulk's"):
            pairs(ours, theirs)
    assert publisher.requests == []
    with pytest.raises(em.InputError, match="different species"):
        pairs(NAMES["mouse"]["Ensembl"], HUMAN)
    with pytest.raises(em.InputError, match="None of the bulk's"):
        pairs(NAMES["mouse"]["Entrez"][:50], HUMAN)


def test_old_symbols_match_where_they_can_mean_one_gene():
    ids, rest = NAMES["human"]["Ensembl"], HUMAN[3:]
    assert pairs([*OLD, *rest], ids) == list(range(200))
    assert pairs([*OLD, *rest], HUMAN) == list(range(200))
    assert pairs(["FAM26F", "SEPT2", *rest], HUMAN)[:2] == [0, -1]
    assert pairs(["FAM26F", "CALHM6", *rest], HUMAN)[:2] == [-1, 0]
    assert pairs(["FAM26F", "SEPT2", *rest], ["CALHM6", "SEPT2", "SEPT6", *rest])[:2] == [0, 1]
    assert pairs(["GENE4", *HUMAN[6:]], HUMAN[5:])[0] == -1  # a current symbol is never an old one


def test_markers_are_found_under_any_naming():
    for kind in ("versioned", "Entrez"):
        var = pd.DataFrame(index=NAMES["human"][kind])
        assert locate_genes(var, ["GENE7", "FAM26F", "NONE"], translate).tolist() == [7, 0, -1]
    assert locate_genes(pd.DataFrame(index=HUMAN), NAMES["human"]["Entrez"][50:52], translate).tolist() == [50, 51]


def test_without_network_the_error_names_the_file_and_the_folder(publisher, folder):
    publisher.fault = "gone"
    with pytest.raises(em.InputError, match=f"Ensembl ids.*http://127.0.0.1:.*/human_genes.rda.*{folder.name}"):
        pairs(NAMES["human"]["Ensembl"], HUMAN)


def test_a_damaged_cache_is_made_again():
    expected = gene_table("human_genes")
    (path,) = Path("cache/converted").iterdir()
    whole = path.read_bytes()
    for damaged in (whole[:500], whole[:100] + bytes(200) + whole[300:]):
        path.write_bytes(damaged)
        assert gene_table("human_genes").to_dict() == expected.to_dict()


def test_a_fit_with_ids_equals_that_with_symbols():
    profiles = table(n_genes=200).set_axis(HUMAN, axis=1)
    values = dirichlet(8) @ profiles.to_numpy() * np.random.default_rng(0).lognormal(0, 0.2, (8, 200))
    by_symbol, by_id = (
        em.tl.deconvolve(as_bulk(values, NAMES["human"][kind]), profiles, unit="rna", copy=True)
        for kind in ("symbol", "versioned")
    )
    pd.testing.assert_frame_equal(by_id.obsm["deconv"], by_symbol.obsm["deconv"])
    assert "Ensembl ids as symbols" in by_id.uns["deconv"]["matched_on"]


def test_sites_match_in_any_spelling(publisher):
    theirs = ["chr1:10469", "chrX:2000", "chr2:1000-2000", "chr2:1000"]
    assert pairs(["X:2000", "chr1.10469.10469", "2:1000-2000", "chr2_1000", "3:500"], theirs) == [1, 0, 2, 3, -1]
    assert publisher.requests == []


def test_a_repeated_match_follows_changed_names_and_shares_no_array():
    var, reference = pd.DataFrame({"symbol": HUMAN}, NAMES["human"]["Ensembl"]), pd.DataFrame(index=HUMAN)
    first = match_genes(var, reference)
    expected = first.bulk_genes.copy()
    first.bulk_genes[:] = 0
    np.testing.assert_array_equal(match_genes(var, reference).bulk_genes, expected)
    var.iloc[:, 0] = HUMAN[::-1]
    np.testing.assert_array_equal(match_genes(var, reference).bulk_genes, 199 - expected)
