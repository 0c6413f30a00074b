"""Find out which method and which reference suit a tissue."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from .._adata.check import check_bulk
from .._adata.genes import match_genes
from .._adata.store import read_result
from .._adata.truth import merge_truth, pair_with_truth, read_truth, truth_in
from .._utils import metrics
from .._utils.messages import (
    EquimixWarning,
    InputError,
    Parameter,
    Phrase,
    listing,
    progress,
    require_choice,
    require_count,
    warn,
)
from .._utils.storable import storable_name
from .._utils.types import Scale, Seed, Unit
from ..datasets._genes import translate
from ..methods.based.base import BasedMethod
from ..methods.based.music2 import Music2
from ..pp._columns import find_column
from ..reference import Reference, renaming
from ..sim._split_donors import ALL, Cohort, Plan
from ._deconvolve import as_based_method, deconvolve

if TYPE_CHECKING:
    from anndata import AnnData

_COLUMNS = [
    *("repeat", "method", "reference", "matching", "condition", "sample", "donor", "cell_type"),
    *("truth", "estimate", "error", "rmse", "r", "ccc", "seconds", "failure", "warnings"),
]
# Two points always correlate perfectly.
_LEAST_CORRELATED = 3


def benchmark(
    cells: AnnData | Reference,
    *,
    cell_type: str | None = None,
    donor: str | None = "auto",
    condition: str | None = None,
    methods: Any = "gls",
    bulk: AnnData | None = None,
    truth: str | pd.DataFrame | None = None,
    merge: Mapping[str, str | Iterable[str]] | None = None,
    n_repeats: int = 10,
    n_reference: int | None = None,
    n_test: int | None = None,
    unit: Unit = "cells",
    layer: str | None = None,
    scale: Scale | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Compare methods and references on held-out donors, or on real bulk samples of known composition.

    With a ``condition``, each repeat makes the references of :func:`equimix.sim.split_donors` and deconvolves the test
    donors' pseudo-bulk with each. Without one it is cross-validation by donor. A reference is *matched* if its donors
    have the sample's condition.

    Parameters
    ----------
    cells
        Single cells, or a reference made from them.
    cell_type, donor, condition, layer
        As in :func:`equimix.pp.reference`.
    methods
        Anything that :func:`deconvolve` takes as ``method``, a list of such, or a dict that gives each a label.
    bulk
        Real samples to deconvolve instead of pseudo-bulk. Without a ``condition``, all cells form one reference. If
        ``bulk.obs`` has the ``condition`` column, the references count as matched or mismatched. If it has the
        ``donor`` column, no sample is scored against its own donor's cells; without a ``condition`` this needs
        cross-validation, so pass the cells rather than a :class:`~equimix.Reference`.
    truth
        The measured proportions of ``bulk``, as in :func:`evaluate`; by default its ``obsm["truth"]``, or
        ``obsm["truth_rna"]`` if it has that and ``unit="rna"``.
    merge
        Types to add up under a coarser label before scoring, such as ``{"CD4 T": "T", "CD8 T": "T"}``.
    n_repeats
        The number of splits, or of folds (at most one a donor).
    n_reference, n_test
        Donors of each condition in a split, as in :func:`equimix.sim.split_donors`.
    unit
        Compare proportions of ``"cells"`` or of ``"rna"``.
    scale
        The scale of ``bulk``, as in :func:`deconvolve`.
    n_jobs
        Fits to run at once, through joblib. By default one, on all cores; ``joblib.parallel_config`` also applies.
    rng
        Seed.

    Returns
    -------
    A row for each ``repeat``, ``method``, ``reference``, ``sample`` and ``cell_type``, with:

    ``matching``, ``condition``, ``donor``
        ``"matched"``, ``"mismatched"`` or else the reference's name; and the sample's condition and donor.
    ``truth``, ``estimate``, ``error``
        Fractions; the error is the estimate minus the truth.
    ``rmse``
        The sample's root mean squared error, over types.
    ``r``, ``ccc``
        The type's Pearson and concordance correlations with the truth, over the samples of that condition (in
        cross-validation, over all folds), if there are at least three.
    ``seconds``, ``failure``, ``warnings``
        The fit's run time, error message and warnings. If it failed, its estimates are NaN and the other fits are
        unaffected.

    See Also
    --------
    equimix.pl.benchmark : Plot this table.
    equimix.tl.evaluate : Score results that you already have.
    equimix.sim.split_donors : Make one split of the donors.

    References
    ----------
    - The design of matched and mismatched references: Zhao, Vestal and Moore, "Evaluating reference-mixture matching in
      cell-type deconvolution with single-cell RNA-seq references".
    - The concordance correlation coefficient: Lin 1989, *Biometrics*. https://doi.org/10.2307/2532051

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> table = em.tl.benchmark(cells, donor="donor", condition="condition", methods=["nnls"], n_repeats=2)
    >>> sorted(table.groupby("matching")["rmse"].median().index)
    ['combined full', 'combined small', 'matched', 'mismatched']
    """
    import joblib

    chosen = _labelled(methods)
    require_choice(unit, get_args(Unit), "unit")
    require_count(n_repeats, "n_repeats")
    if n_jobs not in (None, -1):
        require_count(n_jobs, "n_jobs")
    if bulk is None and not (truth is None and scale is None):
        raise InputError(
            Parameter("truth"),
            " and ",
            Parameter("scale"),
            " describe real samples: pass those as ",
            Parameter("bulk", ...),
            ".",
        )
    if bulk is not None:
        check_bulk(bulk, scale=scale)
        known = read_truth(bulk, truth_in(unit, bulk) if truth is None else truth)

    cohort = Cohort.of(cells, cell_type=cell_type, donor=donor, condition=condition, layer=layer)
    if condition is not None and not cohort.has_conditions:
        raise InputError(
            f"All cells have one {condition!r}. Leave out ", Parameter("condition", ...), " to cross-validate by donor."
        )
    labels = renaming(merge or {}, cohort.reference.cell_types)
    generator, column = np.random.default_rng(rng), condition or "condition"
    if bulk is None:
        test = _Test.of_donors(cohort, unit, labels)
    else:
        match_genes(
            bulk.var,
            cohort.reference.var,
            samples=bulk.obs_names,
            cell_types=cohort.reference.cell_types,
            translate=translate,
        )
        donors = cohort.columns.get("donor") or find_column(bulk, "donor", "auto") or "donor"
        test = _Test.of_bulk(bulk, merge_truth(known, labels), donors, column)
    is_seen = test.origin["donor"].isin(cohort.samples["donor"].astype(str)) & (len(cohort.reference.donors) > 1)
    if bulk is not None and is_seen.any() and isinstance(cells, Reference) and not cohort.has_conditions:
        warn(
            f"A finished reference is scored whole, and it holds the donors of {is_seen.sum()} bulk samples, which "
            "flatters it. Pass the cells and ",
            Parameter("donor", ...),
            " to hold each sample's donor out.",
        )
        is_seen[:] = False
    plans = _plans(cohort, n_repeats, n_reference, n_test, generator, uses_all=not (bulk is None or is_seen.any()))
    if bulk is not None:
        plans = _of_unseen_donors(plans, cohort, test.origin["donor"].where(is_seen))
    seeds = generator.integers(2**32, size=len(plans)).tolist()

    def jobs() -> Iterator[Any]:
        for repeat, (members, tested) in enumerate(plans):
            part = test.take(tested)
            for name, samples in members.items():
                reference = cohort.reference_of(samples)
                for label, method in chosen.items():
                    method = _with_control(method, reference, part.obs, column)
                    options = {"method": method, "unit": unit, "scale": scale or "linear", "rng": seeds[repeat]}
                    about = {"repeat": repeat, "method": label, "reference": name}
                    yield joblib.delayed(_fit)(part, reference, options, labels, about)

    n_fits = len(chosen) * sum(len(members) for members, _ in plans)
    with warnings.catch_warnings():  # fits on threads would otherwise leave each other's filters behind
        fits = list(progress(joblib.Parallel(n_jobs, return_as="generator")(jobs()), "Benchmark", n_fits))
    _report(fits)
    table = pd.concat(fits, ignore_index=True)
    conditions = cohort.samples["condition"].cat.categories
    comparable = table["reference"].isin(conditions) & table["condition"].isin(conditions) & cohort.has_conditions
    same = table["reference"] == table["condition"]
    table["matching"] = table["reference"].mask(comparable, np.where(same, "matched", "mismatched"))
    together = ["method", "reference", "condition", *(["repeat"] if cohort.has_conditions else [])]
    return _with_correlations(table, together, test.truth.shape[1])[_COLUMNS]


def _labelled(methods: Any) -> dict[str, BasedMethod]:
    if isinstance(methods, Mapping):
        chosen = {str(label): as_based_method(method) for label, method in methods.items()}
    else:
        several = isinstance(methods, Iterable) and not isinstance(methods, str)
        configured = [as_based_method(method) for method in (methods if several else [methods])]
        names = pd.Index([method.name for method in configured])
        if not names.is_unique:
            raise InputError(
                f"Several methods are called {listing(names[names.duplicated()].unique())}. ",
                Phrase("Label them with a dict: `methods={'one': ..., 'other': ...}`.", "Name each once."),
            )
        chosen = dict(zip(names, configured, strict=True))
    if not chosen:
        raise InputError(Parameter("methods"), " is empty; name at least one.")
    return chosen


def _plans(
    cohort: Cohort,
    n_repeats: int,
    n_reference: int | None,
    n_test: int | None,
    rng: np.random.Generator,
    *,
    uses_all: bool,
) -> list[Plan]:
    if cohort.has_conditions:
        return [cohort.plan(n_reference, n_test, rng) for _ in range(n_repeats)]
    if not (n_reference is None and n_test is None):
        raise InputError(
            Parameter("n_reference"),
            " and ",
            Parameter("n_test"),
            " need a ",
            Parameter("condition"),
            ". Without one, every donor is used.",
        )
    if uses_all:
        return [({ALL: np.arange(len(cohort.samples))}, np.empty(0, dtype=np.intp))]
    require_count(n_repeats, "n_repeats", least=2)
    return cohort.folds(n_repeats, rng)


def _of_unseen_donors(plans: list[Plan], cohort: Cohort, donors: pd.Series) -> list[Plan]:
    """Each plan with the bulk samples whose donors are in none of its references. Among folds, a sample counts once."""
    fair: list[Plan] = []
    is_left = np.ones(len(donors), dtype=bool)
    for members, _ in plans:
        used = cohort.samples["donor"].astype(str).iloc[np.concatenate(list(members.values()))]
        rows = np.flatnonzero(~donors.isin(used).to_numpy() & is_left)
        is_left[rows] = cohort.has_conditions
        fair += [(members, rows)] * bool(len(rows))
    if not fair:
        raise InputError(
            "Every bulk sample's donor is in the references. Lower ",
            Parameter("n_reference"),
            ", or add other samples.",
        )
    return fair


@dataclass(frozen=True, eq=False)
class _Test:
    """Samples to deconvolve, and what is known of them, in a form that is cheap to send to a worker."""

    values: Any
    obs: pd.DataFrame
    var: pd.DataFrame
    truth: pd.DataFrame
    #: Each sample's ``donor`` and ``condition``, as text.
    origin: pd.DataFrame

    @classmethod
    def of_donors(cls, cohort: Cohort, unit: Unit, labels: dict[str, str]) -> _Test:
        bulk = cohort.bulk
        truth = bulk.obsm["truth" if unit == "cells" else "truth_rna"].set_axis(list(labels), axis=1)
        origin = cohort.samples.astype(str)
        origin = origin if cohort.has_conditions else origin.assign(condition=ALL)
        return cls(bulk.X, bulk.obs, bulk.var, truth.T.groupby(labels, sort=False).sum().T, origin)

    @classmethod
    def of_bulk(cls, bulk: AnnData, truth: pd.DataFrame, donor: str, condition: str) -> _Test:
        def labels(column: str, otherwise: str) -> Any:
            given = bulk.obs.get(column, pd.Series(otherwise, bulk.obs_names)).astype(object)
            return given.where(given.notna(), otherwise).astype(str).to_numpy()

        origin = pd.DataFrame({"donor": labels(donor, ""), "condition": labels(condition, ALL)})
        return cls(bulk.to_memory().X, bulk.obs, bulk.var, truth, origin)

    def take(self, rows: Any) -> _Test:
        return _Test(self.values[rows], self.obs.iloc[rows], self.var, self.truth.iloc[rows], self.origin.iloc[rows])


def _with_control(method: BasedMethod, reference: Reference, obs: pd.DataFrame, column: str) -> BasedMethod:
    """MuSiC2 takes the reference's own condition for the control, which changes from fit to fit."""
    if not isinstance(method, Music2) or column not in obs:
        return method
    is_fixed = method.control is not None and len(reference.conditions) > 1
    return replace(method, condition=column, control=method.control if is_fixed else reference.conditions[0])


def _fit(
    test: _Test, reference: Reference, options: dict[str, Any], labels: dict[str, str], about: dict[str, Any]
) -> pd.DataFrame:
    """The rows of one method with one reference."""
    from anndata import AnnData

    samples, truth, failure = AnnData(test.values, obs=test.obs.copy(), var=test.var.copy()), test.truth, ""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", EquimixWarning)
        start = time.perf_counter()
        try:
            deconvolve(samples, reference, **options)
            estimate = pair_with_truth(truth, read_result(samples, "deconv"), labels)[0].to_numpy()
        except Exception as error:  # noqa: BLE001  (a user's method may raise anything)
            estimate, failure = np.full(truth.shape, np.nan), f"{type(error).__name__}: {error}"
        seconds = time.perf_counter() - start
    known, n_types = truth.to_numpy(), truth.shape[1]
    true_names = {storable_name(name): name for name in labels.values()}
    by_sample = {"sample": truth.index, **test.origin, "rmse": metrics.by_column(known.T, estimate.T)["rmse"]}
    return pd.DataFrame(
        {
            **about,
            **{name: np.repeat(np.asarray(values), n_types) for name, values in by_sample.items()},
            "cell_type": [true_names.get(name, name) for name in truth.columns] * len(truth),
            "truth": known.ravel(),
            "estimate": estimate.ravel(),
            "error": (estimate - known).ravel(),
            "seconds": seconds,
            "failure": failure,
            "warnings": " ".join(dict.fromkeys(str(warning.message) for warning in caught)),
        }
    )


def _report(fits: list[pd.DataFrame]) -> None:
    """One warning for all failures and one for all warnings, in place of one a fit."""
    firsts = pd.concat([fit.iloc[:1] for fit in fits])
    for column, verb in (("failure", "failed"), ("warnings", "gave warnings")):
        if len(some := firsts[firsts[column] != ""]):
            warn(
                f"{len(some)} of {len(fits)} fits {verb} ({listing(some['method'].unique(), 10)}); see the column "
                f"{column!r}. The first: {some[column].iloc[0]}"
            )


def _with_correlations(table: pd.DataFrame, together: list[str], n_types: int) -> pd.DataFrame:
    """Add each type's r and CCC over the samples that belong ``together``."""
    truth, estimate = (table[name].to_numpy() for name in ("truth", "estimate"))
    scores = {name: np.full(len(table), np.nan) for name in ("r", "ccc")}
    for rows in table[table["failure"] == ""].groupby(together).groups.values():
        grid = np.reshape(rows.to_numpy(), (-1, n_types))
        found = metrics.by_column(truth[grid], estimate[grid])
        is_enough = np.isfinite(truth[grid]).sum(axis=0) >= _LEAST_CORRELATED
        for name, values in scores.items():
            values[grid] = np.where(is_enough, found[name], np.nan)
    return table.assign(**scores)
