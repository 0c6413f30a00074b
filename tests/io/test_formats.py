"""The files of particular programs."""

import warnings

import anndata as ad
import numpy as np
import pytest
from scipy import sparse

import equimix as em
from tests.io.support import EXPECTED, GERMAN, as_dict

pytestmark = pytest.mark.filterwarnings("error::equimix.EquimixWarning")


def test_featurecounts(write):
    path = write(
        '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "g.gtf" "x/s1.bam"\n'
        "Geneid\tChr\tStart\tEnd\tStrand\tLength\tx/s1.sorted.bam\tx/s2_Aligned.sortedByCoord.out.bam\n"
        "u\t1\t11\t20\t+\t1735\t12\t3\nv\t2\t14\t29\t-\t1351\t5\t0\nw\t2;2\t1;9\t5;12\t-;-\t68\t1\t4\n"
    )
    adata = em.io.read_bulk(path, write("sample,group\ns2,y\ns1,x\n", "sheet.csv"))
    assert adata.X.tolist() == [[12, 5, 1], [3, 0, 4]]
    assert adata.var["Length"].tolist() == [1735, 1351, 68]
    assert adata.obs["group"].tolist() == ["x", "y"]


def test_gct_and_series_matrix(write):
    old = em.io.read_bulk(write("#1.2\n2\t2\nName\tDescription\t1\t2\nu\t5\t1\t2\nv\t6\t3\t4\n"))
    new = em.io.read_bulk(write("#1.3\n2\t2\t1\t1\nid\tsize\t1\t2\nage\tna\t30\t40\nu\t5\t1\t2\nv\t6\t3\t4\n"))
    geo = em.io.read_bulk(
        write(
            '!Series_title\t"A, B; C"\n\n!Sample_title\t"one"\t"two"\n'
            '!Sample_characteristics_ch1\t"age: 30"\t"m/f: f"\n!Sample_characteristics_ch1\t"m/f: m"\t"age: 40"\n'
            '!series_matrix_table_begin\n"ID_REF"\t"1"\t"2"\n"u"\t1\t2\n"v"\t3\t4\n!series_matrix_table_end\n'
        )
    )
    assert as_dict(old) == as_dict(new) == as_dict(geo) == {"1": [1, 3], "2": [2, 4]}
    assert new.obs["age"].tolist() == geo.obs["age"].tolist() == [30, 40]
    assert geo.obs["m|f"].tolist() == ["m", "f"]


def test_folders_of_star_gdc_and_htseq_files(write, tmp_path):
    star = "".join(f"N_{name}\t900\t900\t900\n" for name in ("unmapped", "multimapping", "noFeature", "ambiguous"))
    write(star + "u\t101\t1\t100\nv\t20\t0\t20\n", "star/007_ReadsPerGene.out.tab")
    write(star + "v\t9\t0\t8\nu\t51\t1\t50\n", "star/NA.ReadsPerGene.out.tab.gz")
    write("1\t2\t3\n", "star/007_SJ.out.tab")
    assert as_dict(em.io.read_bulk(tmp_path / "star")) == {"007": [100, 20], "NA": [50, 8]}
    assert as_dict(em.io.read_bulk(tmp_path / "star", strand="unstranded")) == {"007": [101, 20], "NA": [51, 9]}

    gdc = write(
        "# gene-model: GENCODE v36\ngene_id\tgene_name\tgene_type\tunstranded\tstranded_first\tstranded_second\t"
        "tpm_unstranded\tfpkm_unstranded\tfpkm_uq_unstranded\n"
        + star.replace("\t900\t900\t900", "\t\t\t900\t900\t900\t\t\t")
        + "u.1\tLYZ\tcoding\t10\t5\t5\t0.1\t0.2\t0.3\nv.2\tACTB\tcoding\t40\t19\t21\t1.5\t2.5\t3.5\n",
        "t.rna_seq.augmented_star_gene_counts.tsv",
    )
    assert as_dict(em.io.read_bulk(gdc)) == {"t": [10, 40]}
    assert em.io.read_bulk(gdc).var["gene_name"].tolist() == ["LYZ", "ACTB"]

    files = [write(f"1\t{n}\n29\t4\n__no_feature\t900\n", f"htseq/s{n}.counts.txt") for n in (2, 1)]
    sheet = write("sample,dose\ns1,0.5\ns2,2\n", "htseq/sheet.csv")
    assert as_dict(em.io.read_bulk(files)) == {"s2": [2, 4], "s1": [1, 4]}
    assert em.io.read_bulk(tmp_path / "htseq", sheet).obs["dose"].tolist() == [0.5, 2]


@pytest.mark.parametrize("ending", ["h5ad", "zarr"])
def test_anndata_comes_back_whole_and_cells_are_streamed(tmp_path, ending):
    cells = em.datasets.cohort()[::10].copy()
    expected = em.pp.reference(cells, donor="donor")
    cells.layers["counts"] = sparse.csr_matrix(cells.X)
    cells.raw = cells.copy()
    cells.X = np.log1p(cells.layers["counts"].toarray())
    path = tmp_path / f"cells.{ending}"
    with warnings.catch_warnings(action="ignore"):
        getattr(cells, f"write_{ending}")(path)
    assert (em.io.read_bulk(path).layers["counts"] != cells.layers["counts"]).nnz == 0
    with em.io._anndata.open_cells(path) as opened:
        assert isinstance(opened.layers["counts"], ad.abc.CSRDataset)
        assert isinstance(opened.raw.X, ad.abc.CSRDataset)
    reference = em.io.read_reference(path, donor="donor", layer="counts")
    np.testing.assert_array_equal(reference.sums, expected.sums)
    reference.write(tmp_path / "reference.h5ad")
    assert em.io.read_reference(tmp_path / "reference.h5ad").profiles.equals(reference.profiles)
    with pytest.raises(em.InputError, match="finished reference"):
        em.io.read_reference(tmp_path / "reference.h5ad", donor="donor")


@pytest.mark.parametrize("header", ["B\tT\tB\tT", "B\tT\tB.1\tT.1"])
def test_signature_and_single_cell_tables(write, header):
    assert em.io.read_reference(write(GERMAN)).profiles.to_dict() == EXPECTED.to_dict()
    with pytest.warns(em.EquimixWarning):
        cells = em.io.read_reference(write(f"GeneSymbol\t{header}\nCD3E\t0\t8\t2\t6\nMS4A1\t7\t0\t9\t0\n"))
    assert cells.profiles.T.to_dict("list") == {"B": [1, 8], "T": [7, 0]}
    assert cells.n_cells.tolist() == [2, 2]
