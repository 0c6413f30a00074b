"""A paragraph for a paper's methods, from what a result has stored."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._adata.design import column_names
from .._adata.regroup import has_notable_other
from .._adata.store import Result
from .._utils.version import __version__
from ..pl._style import percent

if TYPE_CHECKING:
    from anndata import AnnData

_OWN = {
    "gls": "robust generalised least squares",
    "simplex": "minimum-volume factorisation",
    "markers": "a factor model of marker genes",
    "nnls": "non-negative least squares",
}
#: The name, citation and DOI of each method that follows another's publication.
_PUBLISHED = {
    "rpc": ("the robust regression of EpiDISH", "Teschendorff et al., 2017", "10.1186/s12859-017-1511-5"),
    "nusvr": ("the support vector regression of CIBERSORT", "Newman et al., 2015", "10.1038/nmeth.3337"),
    "music": ("MuSiC", "Wang et al., 2019", "10.1038/s41467-018-08023-x"),
    "music2": ("MuSiC2", "Fan et al., 2022", "10.1093/bib/bbac430"),
    "instaprism": ("InstaPrism", "Hu and Chikina, 2024", "10.1093/bioinformatics/btae440"),
    "blade": ("BLADE", "Andrade Barbosa et al., 2021", "10.1038/s41467-021-26328-2"),
    "scaden": ("Scaden", "Menden et al., 2020", "10.1126/sciadv.aba2619"),
    "dissect": ("DISSECT", "Khatri et al., 2024", "10.1186/s13059-024-03251-5"),
    "cam3": ("CAM3.0", "Wu et al., 2024, Bioinformatics", ""),
    "toast": ("TOAST", "Li and Wu, 2019", "10.1186/s13059-019-1778-0"),
    "prede": ("PREDE", "Qin et al., 2020", "10.1371/journal.pcbi.1008452"),
    "reffreeewas": ("RefFreeEWAS", "Houseman et al., 2016", "10.1186/s12859-016-1140-4"),
    "cdseq": ("CDSeq", "Kang et al., 2019", "10.1371/journal.pcbi.1007510"),
}


def describe_fit(adata: AnnData, result: Result, version: str) -> str:
    """How the proportions were estimated. What an older result did not store is left unsaid."""
    unit = {"rna": " (as fractions of RNA)", "cells": " (as fractions of cells)"}.get(result.unit or "", "")
    sentences = [
        f"The proportions of {len(result.cell_types)} cell types{unit} in {_count(adata.n_obs, 'sample')} were "
        f"estimated with equimix {version}, by {_model(result)}."
    ]
    sentences += _with_reference(adata, result) if result.function == "deconvolve" else _without(adata, result)
    if result.bounds is not None and result.params.get("interval"):
        sentences.append(f"Estimates are given with {percent(result.params['interval'])} intervals.")
    return " ".join(sentences)


def _model(result: Result) -> str:
    method = str(result.params["method"])
    if method == "minvol":  # it chooses one of two; before it did, there was only the first
        method = str(result.details.get("model", "simplex"))
    if method in _PUBLISHED:
        name, citation, doi = _PUBLISHED[method]
        return f"its implementation of {name} ({citation}{f'; doi:{doi}' if doi else ''})"
    return _OWN.get(method, f"the custom method {method!r}")


def _with_reference(adata: AnnData, result: Result) -> Iterator[str]:
    params, details, columns = result.params, result.details, result.assay.columns
    source, size = details.get("reference"), details.get("reference_size")
    about = ["was {name!r} ({citation}; licence: {licence})".format_map(source)] if source else []
    if size:
        # Cells without a donor column are stored as those of one donor.
        donors = f" from {size['n_donors']:,} donors" if size["n_donors"] > 1 else ""
        about.append(f"held {_count(size['n_cells'], 'cell')}{donors}")
    if about:
        yield f"The reference {' and '.join(about)}."
    if "n_genes" in details:
        markers = f", and {details['n_markers']:,} were used as markers" if "n_markers" in details else ""
        yield f"Of the samples' {adata.n_vars:,} {columns}, {details['n_genes']:,} were in the reference{markers}."
    if params.get("options", {}).get("trained_beforehand"):
        yield "The model was trained beforehand, and applied unchanged to these samples."
    if batch := params.get("batch"):
        levels = f" ({adata.obs[batch].nunique()} batches)" if batch in adata.obs else ""
        yield f"Batch effects of {batch!r}{levels} were estimated for each of the {columns}, and removed."
    if params.get("coverage"):
        yield "Each site's read coverage was given to the fit."
    if params.get("calibrated"):
        yield "The estimates were calibrated on samples with measured proportions."
    elif "calibrated" in params:
        yield "The estimates were not calibrated against measured proportions."
    if has_notable_other(result):
        yield (
            f"Content that the reference lacks was estimated at a median of {np.median(result.obs['unexplained']):.0%} "
            "per sample, and is counted as the type 'other' in figures and tests."
        )
    if "flagged" in result.obs:
        yield f"Quality control flagged {int(np.sum(result.obs['flagged'])):,} of {_count(adata.n_obs, 'sample')}."


def _without(adata: AnnData, result: Result) -> Iterator[str]:
    params, markers = result.params, result.details.get("markers")
    yield f"They were estimated from {adata.n_vars:,} {result.assay.columns}, without a reference."
    if isinstance(markers, pd.DataFrame):
        yield (
            f"Of {_count(len(markers), 'marker')} given for {_count(markers['cell_type'].nunique(), 'type')}, "
            f"{markers['measured'].sum():,} were measured and {markers['held'].sum():,} were supported by the data."
        )
        if n_built_in := result.details.get("n_built_in"):
            yield (
                f"For {_count(n_built_in, 'type')}, prior expression levels and proportions came from the built-in "
                "marker lists, which are model-labelled."
            )
    elif params.get("n_known"):
        yield f"Prior knowledge was given for {_count(params['n_known'], 'type')}."
    if len(covariates := list(params.get("covariates", ()))):
        yield f"The fit was adjusted for {_and(covariates)}."
    if params.get("equilibrate"):
        yield (
            "The types' profiles were equilibrated on consistently expressed genes, following IECP (Du, Yu, "
            "Herrington, Wang and Wang, Bioinformatics)."
        )
    if "naming" in result.details:
        yield "Components were named afterwards by their best match to known types."


def describe_comparison(
    result: Result, contrasts: Sequence[str], settings: Mapping[str, Any], *, has_genes: bool
) -> str:
    """How groups were compared. ``settings`` are the arguments of the test."""
    adjusted = column_names(settings.get("covariates"))
    adjusted += [batch] if (batch := result.params.get("batch")) and batch not in (settings["by"], *adjusted) else []
    anchor, subject = settings.get("relative_to"), settings.get("subject")
    quantity = "Each type's proportion" if anchor is None else f"Each type's ratio to {anchor}"
    question = (
        f"was tested for a trend with {settings['by']}"
        if list(contrasts) == [settings["by"]]
        else f"was compared by {settings['by']} ({'; '.join(contrasts)})"
    )
    sentences = [
        f"{quantity} {question} using equimix {__version__}, in a quasi-likelihood model with a log link and moderated "
        f"sandwich standard errors{f', adjusted for {_and(adjusted)}' if adjusted else ''}."
    ]
    if subject is not None:
        sentences.append(f"Samples with the same {subject} were modelled as correlated.")
    if settings.get("merge"):
        sentences.append(f"Some types were summed first, which left {_and(result.cell_types)}.")
    sentences.append(
        "The false discovery rate over the types was controlled at 0.05 by weighted q-values (Genovese, Roeder and "
        "Wasserman, 2006; doi:10.1093/biomet/93.3.509), and confidence intervals were widened to match."
    )
    if has_genes:
        sentences.append(
            f"Changes of {result.assay.columns} within types were tested by robust quasi-likelihood regression with "
            "moderated variances (Smyth, 2004; doi:10.2202/1544-6115.1027), adjusted "
            f"for {_and([*adjusted, 'the proportions', 'hidden factors'])}. They were assigned to types by their "
            "posterior probabilities, at a false discovery rate of 0.05."
        )
    return " ".join(sentences)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (int(number) != 1)}"


def _and(names: Sequence[object]) -> str:
    return " and ".join(filter(None, [", ".join(map(str, names[:-1])), str(names[-1])]))
