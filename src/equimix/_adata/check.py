"""The one check that bulk data pass before any fitting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.matrix import Samples, evenly_spaced
from .._utils.messages import Function, InputError, Parameter, Part, Phrase, listing, require_choice, warn
from .._utils.modality import Assay, assay_of
from .._utils.parallel import thread_map
from .._utils.reads import are_counts, read_size
from .._utils.types import Bools, Floats, Ints, Matrix, Modality, Scale
from .betas import OVERSHOOT, require_beta_scale
from .genes import are_probes, look_like_genes

if TYPE_CHECKING:
    from anndata import AnnData

MAX_SAMPLES = 1_000_000
MAX_GENES = 30_000_000
MAX_TYPES = 500

_LOGARITHMS = {
    "log": (np.e, 0.0),
    "log1p": (np.e, 1.0),
    "log2": (2.0, 0.0),
    "log2p1": (2.0, 1.0),
    "log10": (10.0, 0.0),
    "log10p1": (10.0, 1.0),
}
_OF_BETAS: dict[str, Callable[[Floats], Floats]] = {"percent": lambda x: x / 100, "mvalue": lambda x: 1 / (1 + 2**-x)}
# A log2 of 30 is a billion reads, and hardly a library has no gene above 10^2.5 or e^2.5.
_LEAST_LOG_MAXIMUM, LARGEST_LOG = 2.5, 30.0
_PROBED_SAMPLES, _PROBED_SITES, _LARGEST_UNDONE = 50, 20_000, 1e12
_MOST_REORDERED = 2**22


def check_bulk(
    adata: AnnData, *, layer: str | None = None, scale: Scale | None = None, modality: Modality = "expression"
) -> Samples:
    """Return the samples on the linear scale, or refuse them with the cause and the fix.

    ``scale=None`` refuses values that look log-scaled; anything else is the user's word for what they are.
    Methylation values may be NaN, and are clipped to 0 and 1 if they overshoot a little.
    """
    require_anndata(adata)
    assay = assay_of(modality)
    _check_shape(adata)
    if scale is not None:
        require_choice(scale, get_args(Scale), "scale")
    if scale in (_LOGARITHMS if assay.is_bounded else _OF_BETAS):
        raise InputError(
            Parameter("scale", scale), f" is not for {modality}. Beta values may be 'percent' or 'mvalue'."
        )
    undo = partial(_unlog, *_LOGARITHMS[scale]) if scale in _LOGARITHMS else _OF_BETAS.get(scale or "linear")
    samples = Samples(by_rows(select_matrix(adata, layer)), undo, are_betas=assay.is_bounded)
    if assay.is_bounded:
        require_beta_scale(probe(Samples(samples.matrix), evenly_spaced(adata.n_vars, _PROBED_SITES)), scale)
    samples = _check_values(samples, adata, assay, scale)
    if scale is None and not assay.is_bounded:
        some = probe(samples)
        if looks_log_scaled(some, marked=layer is None and "log1p" in adata.uns):
            raise InputError(
                f"The values look log-scaled (the largest is about {some.max():.3g}), but cell types add up on the "
                f"linear scale. ",
                _linear_layer_hint(adata, layer),
                "State the logarithm to undo with ",
                Parameter("scale", ...),
                f" ({listing(_LOGARITHMS, most=6)}; 'p1' means that 1 was added first), or pass ",
                Parameter("scale", "linear"),
                " if the values are not logarithms.",
            )
    return samples


def _unlog(base: float, offset: float, values: Floats) -> Floats:
    return base**values - offset


def find_modality(var: pd.DataFrame, modality: Modality | None, scale: Scale | None = None) -> Modality:
    """As stated; otherwise methylation for CpG probes or sites, and for the scales of beta values."""
    if modality is not None:
        return assay_of(modality).name
    return "methylation" if scale in _OF_BETAS or are_probes(var.index) else "expression"


def require_anndata(adata: object) -> None:
    """Refuse anything else, saying how to get one."""
    from anndata import AnnData

    if not isinstance(adata, AnnData):
        raise InputError(
            f"Expected an AnnData of samples x genes, not {type(adata).__name__}. Read a file with "
            "`equimix.io.read_bulk(path)`, or wrap a samples x genes DataFrame with `anndata.AnnData(table)`."
        )


def select_matrix(adata: AnnData, layer: str | None) -> Matrix:
    """``X`` or a layer, as it is held."""
    if layer is not None:
        require_choice(layer, _layer_names(adata), "layer")
        return adata.layers[layer]
    if adata.X is None:
        raise InputError(
            "`X` is empty. Name the values with ",
            Parameter("layer", ...),
            f"; the layers are: {listing(_layer_names(adata))}.",
        )
    return adata.X


def check_mask(adata: AnnData, mask_var: str | Bools | None) -> Bools:
    """The genes chosen by a boolean array or the name of a boolean ``var`` column; all if ``None``."""
    if mask_var is None:
        return np.ones(adata.n_vars, dtype=bool)
    if isinstance(mask_var, str):
        require_choice(mask_var, adata.var.columns, "`var` column")
    chosen: Any = adata.var[mask_var] if isinstance(mask_var, str) else mask_var
    if isinstance(chosen, pd.Series) and not chosen.index.equals(adata.var_names):
        raise InputError(
            Parameter("mask_var"), " is indexed by other genes, or in another order, than `adata.var_names`."
        )
    mask = np.asarray(chosen)
    if mask.dtype != bool or mask.shape != (adata.n_vars,) or not mask.any():
        raise InputError(
            Parameter("mask_var"), f" must hold True or False for each of the {adata.n_vars:,} genes, and some True."
        )
    return mask


def check_n_types(n_types: int, n_samples: int, n_genes: int) -> None:
    """Refuse a number of types that samples without a reference cannot determine."""
    if n_samples == 1:
        raise InputError(
            "One sample cannot be deconvolved without a reference: the types are found from differences between "
            "samples. Add samples, or use ",
            Function("tl.deconvolve"),
            " with a reference.",
        )
    for count, what in ((n_samples, "samples"), (n_genes, "genes")):
        if n_types > count:
            raise InputError(
                f"{n_types} cell types cannot be found from {count} {what}. Lower ",
                Parameter("n_types"),
                f", add {what}, or use ",
                Function("tl.deconvolve"),
                " with a reference.",
            )
    if n_types > MAX_TYPES:
        raise InputError(Parameter("n_types"), f" is {n_types:,}; the limit is {MAX_TYPES}.")


def check_interval(interval: float | None) -> None:
    """Refuse a coverage that is not a probability."""
    if interval is not None and not (isinstance(interval, float | np.floating) and 0 < interval < 1):
        raise InputError(
            Parameter("interval"), f" is the coverage as a number between 0 and 1, such as 0.9, not {interval!r}."
        )


def looks_log_scaled(values: Floats, *, marked: bool = False) -> bool:
    """Judge non-negative samples x genes values. ``marked`` says that scanpy recorded a ``log1p`` of them.

    Small values alone prove nothing: fractions, beta values and a few genes' TPM are small and linear.
    """
    largest, totals = values.max(initial=0), values.sum(axis=1)
    if largest > LARGEST_LOG or are_counts(values).all():
        return False
    if marked or (
        len(values) > 2 and largest > 1 and are_equal(np.expm1(values).sum(axis=1)) and not are_equal(totals)
    ):
        return True
    # Quantile normalisation makes the totals of logarithms equal too, but then also their largest values.
    is_totalled = len(values) > 2 and are_equal(totals) and np.ptp(values.max(axis=1)) > 0.01 * largest
    if largest < _LEAST_LOG_MAXIMUM or _are_scaled_counts(values) or is_totalled:
        return False
    values = values[:, values.any(axis=0)]
    if values.shape[1] < 50 or _is_cut_off(values.mean(axis=0)) or _is_cut_off(values.max(axis=0)):
        return False
    # On the linear scale the top genes are some 4 to 12 times the high ones, and vary that much more too.
    level, variation = rises(values)
    return level < 3.5 if np.isnan(variation) else level < 6 and variation < level**0.85


def rises(values: Floats) -> tuple[float, float]:
    """The top genes' mean and standard deviation over those of the high ones; NaN where samples do not differ."""
    n_genes, means, spread = values.shape[1], values.mean(axis=0), values.std(axis=0)
    ranked = np.argsort(means)
    high, top = ranked[int(0.7 * n_genes) : int(0.9 * n_genes)], ranked[int(0.95 * n_genes) :]
    usual = np.median(spread[high]) if len(values) > 2 else 0
    variation = np.median(spread[top]) / usual if usual > 1e-9 else np.nan
    return float(np.median(means[top]) / np.median(means[high])), float(variation)


def _are_scaled_counts(values: Floats) -> bool:
    """Whether each sample's values are whole multiples of its smallest, as counts per million are."""
    return bool(are_counts(values / read_size(values), 0.01).all())


def _is_cut_off(levels: Floats) -> bool:
    """Whether the genes end at a ceiling, as a subset of low genes does. Logarithms thin out at a steady rate."""
    low, middle, high = np.quantile(levels, [0.85, 0.97, 1])
    return bool(high - middle <= (middle - low) / 2)


def are_equal(totals: Floats) -> bool:
    """Whether totals differ by no more than the rounding of normalised values."""
    return bool(np.ptp(totals) <= 1e-4 * totals.max())


def _layer_names(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def by_rows(matrix: Matrix) -> Matrix:
    """A matrix whose runs of rows are cheap to read. A large dense one is not worth the memory of a copy."""
    if isinstance(matrix, np.ndarray) and matrix.size <= _MOST_REORDERED:
        matrix = np.ascontiguousarray(matrix)
    if getattr(matrix, "format", None) == "csc":
        matrix = sparse.csr_array(matrix if sparse.issparse(matrix) else matrix.to_memory())
    if matrix.dtype.kind not in "fiub":
        raise InputError(
            f"The values are not numbers (their type is {matrix.dtype}). Move annotation columns to `obs` or `var`, "
            "or read the file with ",
            Function("io.read_bulk"),
            ".",
        )
    return matrix


def _check_shape(adata: AnnData) -> None:
    n_samples, n_genes = adata.shape
    if not (0 < n_samples <= MAX_SAMPLES and 0 < n_genes <= MAX_GENES):
        raise InputError(
            f"The data have {n_samples:,} samples and {n_genes:,} genes; equimix takes 1 to {MAX_SAMPLES:,} samples "
            f"and 1 to {MAX_GENES:,} genes."
        )
    if look_like_genes(adata.obs_names) and not look_like_genes(adata.var_names) and n_samples > n_genes:
        raise InputError(
            f"The table looks transposed: its {n_samples:,} rows are named like genes "
            f"({listing(adata.obs_names[:3])}) and it has {n_genes:,} columns. Transpose it to samples x genes",
            Phrase(" (in Python: `adata.T`)"),
            ".",
        )


def _check_values(samples: Samples, adata: AnnData, assay: Assay, scale: Scale | None) -> Samples:
    """The samples, with any beta values that overshoot clipped."""
    stated_log = scale in _LOGARITHMS

    def extremes(rows: slice) -> Floats:
        values = samples.read(rows)
        has_missing = np.isnan(values).any(axis=1)
        return np.column_stack([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1), has_missing])

    def refuse(faulty: Bools, is_fault: Any, fault: str, fix: Part) -> None:
        if faulty.any():
            first = int(faulty.argmax())
            genes = adata.var_names[is_fault(samples.read(slice(first, first + 1))[0])]
            raise InputError(
                f"There are {fault} in {faulty.sum():,} of {len(faulty):,} samples "
                f"({listing(adata.obs_names[faulty])}); in the first, at {listing(genes)}. ",
                fix,
            )

    least, most, has_missing = np.concatenate(list(thread_map(extremes, samples.blocks(), "Checking"))).T
    wrong_log = ("They appear on undoing the logarithm, so ", Parameter("scale", ...), " is wrong for these data.")
    fix: Part
    if not assay.allows_missing:
        fix = "Remove those genes or samples, or set the values to 0 if they stand for no reads."
        refuse(has_missing > 0, np.isnan, "missing values (NaN)", fix)
    fix = wrong_log if stated_log else "Remove those genes, or repair the step that divided by zero or took its log."
    refuse(np.isinf(least) | np.isinf(most), np.isinf, "infinite values", fix)
    if stated_log:
        refuse(most > _LARGEST_UNDONE, lambda values: values > _LARGEST_UNDONE, "impossibly large values", wrong_log)
    if assay.is_bounded:
        fix = "Most values are on the right scale, so correct these or set them to NaN."
        is_far = (least < -OVERSHOOT) | (most > 1 + OVERSHOOT)
        refuse(is_far, lambda values: np.abs(values - 0.5) > 0.5 + OVERSHOOT, "values far outside 0 to 1", fix)
        if scale == "percent" and (is_fraction := (most > 0) & (most <= (1 + OVERSHOOT) / 100)).any():
            raise InputError(
                f"The samples {listing(adata.obs_names[is_fraction])} are beta values among percentages. "
                "Put all on one scale."
            )
        if (overshoots := (least < 0) | (most > 1)).any():
            warn(
                f"{overshoots.sum():,} of {len(most):,} samples have beta values just outside 0 to 1 (from "
                f"{np.nanmin(least):.3g} to {np.nanmax(most):.3g}), as batch correction leaves them. They were clipped."
            )
            samples, least = replace(samples, undo=partial(_clipped, samples.undo)), np.maximum(least, 0)
    fix = (
        "Scaled, centred or batch-corrected values cannot be deconvolved: use the counts or TPM (",
        Parameter("layer", ...),
        "). If they are logarithms, state which with ",
        Parameter("scale", ...),
        ".",
    )
    refuse(least < 0, lambda values: values < 0, "negative values", wrong_log if stated_log else fix)
    empty = ~(most > 0)
    if empty.any():
        raise InputError(
            f"{empty.sum():,} of {len(empty):,} samples are empty ({listing(adata.obs_names[empty])}). Remove them",
            Phrase(" (in Python: `scanpy.pp.filter_cells(adata, min_genes=1)`)"),
            ".",
        )
    return samples


def _clipped(undo: Callable[[Floats], Floats] | None, values: Floats) -> Floats:
    return np.clip(values if undo is None else undo(values), 0, 1)


def probe(samples: Samples, genes: Ints | None = None) -> Floats:
    """Evenly spaced samples: enough to judge the scale."""
    n_samples = samples.shape[0]
    return samples.read(slice(0, n_samples, -(-n_samples // _PROBED_SAMPLES)), genes)


def _linear_layer_hint(adata: AnnData, layer: str | None) -> Part:
    for name in _layer_names(adata):
        if name != layer and adata.layers[name].dtype.kind in "fiu":
            some = probe(Samples(adata.layers[name]))
            if some.min() >= 0 and not looks_log_scaled(some):
                return (f"The layer {name!r} looks linear: pass ", Parameter("layer", name), " to use it. ")
    return ""
