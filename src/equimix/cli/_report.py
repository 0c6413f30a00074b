"""What a collaborator needs to judge a result: a table of each sample's quality, and one page with everything."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.metadata import version
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

from .. import pl
from .._adata.store import Result, read_result
from ..methods.based.diagnostics import MOST_UNEXPLAINED
from ._files import save_figure

_IECP = "IECP (Du, Yu, Herrington, Wang and Wang, Bioinformatics)"
_METHODS = {
    "gls": "robust generalised least squares",
    "minvol": "minimum-volume factorisation, or for cohorts a model of marker genes",
    "simplex": "minimum-volume factorisation",
    "markers": "a model of marker genes",
    "nnls": "non-negative least squares",
    "rpc": "the robust regression of EpiDISH (Teschendorff et al., 2017, BMC Bioinformatics)",
    "nusvr": "the regression of CIBERSORT (Newman et al., 2015, Nature Methods)",
    "music": "MuSiC (Wang et al., 2019, Nature Communications)",
    "music2": "MuSiC2 (Fan et al., 2022, Briefings in Bioinformatics)",
    "instaprism": "InstaPrism (Hu and Chikina, 2024, Bioinformatics)",
    "blade": "BLADE (Andrade Barbosa et al., 2021, Nature Communications)",
    "scaden": "Scaden (Menden et al., 2020, Science Advances)",
    "dissect": "DISSECT (Khatri et al., 2024, Genome Biology)",
    "cam3": "CAM3.0 (Wu et al., 2024, Bioinformatics)",
    "toast": "TOAST (Li and Wu, 2019, Genome Biology)",
    "prede": "PREDE (Qin et al., 2020, PLoS Computational Biology)",
    "reffreeewas": "RefFreeEWAS (Houseman et al., 2016, BMC Bioinformatics)",
    "cdseq": "CDSeq (Kang et al., 2019, PLoS Computational Biology)",
}
_CREDIT = " The reference was {name!r} ({citation}; licence: {licence})."
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 70em; margin: 2em auto; padding: 0 1em }
img { max-width: 100% } div { max-height: 32em; overflow: auto } table { border-collapse: collapse }
th, td { padding: .2em .8em; text-align: left; white-space: nowrap; border-bottom: 1px solid #ddd }
th { position: sticky; top: 0; background: #f3f3f3 }
"""


def quality_table(adata: ad.AnnData, key: str) -> pd.DataFrame:
    """A row for each sample: its fit, unexplained proportion and, with a reference, whether and why it is flagged."""
    result = read_result(adata, key)
    table = pd.DataFrame({"sample": adata.obs_names, **{name: np.asarray(one) for name, one in result.obs.items()}})
    if "flagged" in table:
        causes = {
            "much is unexplained": table["unexplained"] > MOST_UNEXPLAINED,
            "the fit is poor": table["fit"] < result.assay.least_agreement,
        }
        reasons = ["; ".join(np.array(list(causes))[row]) for row in np.column_stack(list(causes.values()))]
        table["reason"] = np.where(table["flagged"], [one or "unlike the other samples" for one in reasons], "")
    return table


def write_report(
    adata: ad.AnnData, key: str, path: Path, *, inputs: Mapping[str, Sequence[Path | None]], groupby: str | None
) -> None:
    """One HTML file without scripts or links. Input files appear by name only, since folders may say too much."""
    result, quality, image = read_result(adata, key), quality_table(adata, key), io.BytesIO()
    save_figure(lambda: pl.summary(adata, key, groupby=groupby), image)
    named = {role: ", ".join(path.name for path in paths if path) for role, paths in inputs.items()}
    settings = {name: str(value) for name, value in (named | dict(result.params)).items() if value is not None}
    settings = {name: text for name, text in settings.items() if text}
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Cell-type proportions</title>',
        f"<style>{_STYLE}</style><h1>Cell-type proportions</h1>",
        f'<img alt="Proportions and fit" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">',
        "<h2>What to trust</h2>",
        *_cautions(result, quality),
        "<h2>Proportions among these types, in percent</h2>" + _html(_percentages(result, adata.obs_names)),
        "<h2>Quality of each sample</h2>" + _html(quality),
        f"<h2>Methods</h2><p>{escape(_methods(result, adata))}</p>",
        "<h2>Inputs and settings</h2>" + _html(pd.DataFrame(settings.items(), columns=["setting", "value"])),
    ]
    path.write_text("\n".join(parts), encoding="utf-8")


def _html(table: pd.DataFrame) -> str:
    return f"<div>{table.to_html(index=False, border=0, float_format='{:.3f}'.format)}</div>"


def _percentages(result: Result, samples: pd.Index) -> pd.DataFrame:
    cells = np.char.mod("%.1f", 100 * result.proportions)
    if result.bounds is not None:
        cells = cells + np.char.mod(" (%.1f", 100 * result.bounds[0]) + np.char.mod("-%.1f)", 100 * result.bounds[1])
    return pd.DataFrame(cells, samples, result.cell_types).reset_index(names="sample", allow_duplicates=True)


def _cautions(result: Result, quality: pd.DataFrame) -> Iterator[str]:
    if "flagged" not in quality:
        yield "<p>No reference was used. Differences between samples are better known than a type's mean level.</p>"
        return
    flagged = quality.loc[quality["flagged"], ["sample", "reason", "fit", "unexplained"]]
    yield f"<p>Flagged samples, whose proportions should not be trusted: {len(flagged):,} of {len(quality):,}.</p>"
    if len(flagged):
        yield _html(flagged)
    if len(similar := pd.DataFrame(result.details.get("similar_types", ()))):
        yield "<p>These types are hard to tell apart; their sum is better known than either.</p>" + _html(similar)


def _methods(result: Result, adata: ad.AnnData) -> str:
    method, interval = str(result.params["method"]), result.params.get("interval")
    features = "probes" if result.params["modality"] == "methylation" else "genes"
    if result.function == "deconvolve":
        basis = f"against a reference that shares {result.details['n_genes']:,} of their {adata.n_vars:,} {features}"
    else:
        basis = f"from their {adata.n_vars:,} {features}, without a reference"
        basis += f", with equilibration after {_IECP}" * bool(result.params.get("equilibrate"))
    return (
        f"The proportions of {'RNA' if result.unit == 'rna' else 'cells'} of {len(result.cell_types)} types in "
        f"{adata.n_obs:,} samples were estimated {basis}. The method was {_METHODS.get(method, method)}, as "
        f"implemented in equimix {version('equimix')} on AnnData (Virshup et al., 2024)."
        + (_CREDIT.format_map(source) if (source := result.details.get("reference")) else "")
        + (f" Brackets give {interval:.0%} intervals." if interval else "")
    )
