"""Each type's expression in each sample or group of samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.regroup import has_notable_other, other_name, unknown_rna, with_other
from .._adata.store import Result, read_result
from .._utils.matrix import indicator, require_memory, row_blocks
from .._utils.messages import InputError, Parameter, require_choice, warn
from .._utils.parallel import thread_map
from .._utils.types import Floats, Ints
from ..inference.expression import ExpressionModel
from ..methods.unknown.expression import UnknownExpression
from ._fitted import Fitted

# The responses are learned from at most this many samples, so that time stays linear.
_LEARNING_SAMPLES = 300


def cell_type_expression(
    adata: AnnData,
    key: str | None = None,
    *,
    cell_types: str | Sequence[str] | None = None,
    genes: str | Sequence[str] | None = None,
    groupby: str | None = None,
    min_share: float = 0.02,
) -> AnnData:
    """Estimate each cell type's expression in each sample, after any method.

    Values are counts per million of the type's own RNA (beta values for methylation), so they do not move with the
    type's proportion. They are shrunk towards the types' mean profiles, using the whole cohort, so they are not
    independent replicates. A change that cannot be assigned to one type is spread over all.

    Parameters
    ----------
    adata
        Bulk samples with a result, and with the values that it was fitted to.
    key
        The ``key_added`` of the result. It may be left out if there is only one.
    cell_types, genes
        Which to return; by default all, including genes that the reference lacks. ``"other"`` is the content that the
        reference lacks, such as each patient's malignant cells. It is among the types if it is over a tenth of any
        sample, and proportions are then of the whole sample.
    groupby
        A column of ``obs``. Return a profile for each group and type: the samples' mean, weighted by its proportion.
    min_share
        A type that gives less than this proportion of a sample's (or group's) RNA is too rare to estimate there.

    Returns
    -------
    An AnnData of genes with a row for each sample (or group) and type. ``obs`` has ``sample`` and the samples'
    annotations (or the group's column), ``cell_type``, ``proportion`` and ``too_rare``. Rows that are too rare are NaN.

    See Also
    --------
    equimix.tl.differential_expression : Test for changes within cell types. Do not run tests on these estimates.
    equimix.tl.profiles : One profile for each type, over the whole cohort.

    Examples
    --------
    >>> import equimix as em
    >>> cells = em.datasets.cohort()
    >>> bulk = em.sim.pseudobulk(cells, cell_type="cell_type", by="donor")
    >>> em.tl.deconvolve(bulk, cells, cell_type="cell_type", donor="donor")
    >>> expression = em.tl.cell_type_expression(bulk, groupby="condition", genes=bulk.var_names[:3])
    >>> expression.obs.columns.tolist(), expression.n_vars
    (['condition', 'cell_type', 'proportion', 'too_rare'], 3)
    """
    result = read_result(adata, key)
    if not 0 <= min_share < 1:
        raise InputError(Parameter("min_share"), f" must be a fraction from 0 to 1, not {min_share!r}.")
    wanted = [] if cell_types is None else np.ravel(cell_types).tolist()
    whole = with_other(result) if has_notable_other(result) or other_name(result.cell_types) in wanted else result
    types = _positions(cell_types, pd.Index(whole.cell_types), "cell type")
    columns = _positions(genes, adata.var_names, "gene")
    codes, rows = _rows(adata, groupby)
    choose = "Choose ", Parameter("cell_types", ...), " or ", Parameter("genes", ...)
    fix = choose, ", or use ", Parameter("groupby", ...), "."
    require_memory(8 * len(rows) * len(types) * len(columns), "This table", fix)
    reader = Fitted(adata, result)
    shares, predict = _predictor(reader, None if whole is result else unknown_rna(result), result, types, columns)

    members = indicator(codes, len(rows)).tocsc()
    weights = shares[:, types] + 1e-12
    group_weights = members @ weights
    values = np.zeros((len(rows), len(types), len(columns)), dtype=np.float32)
    blocks = row_blocks(
        adata.n_obs, max(adata.n_vars, len(whole.cell_types) * len(columns), 4 * adata.n_vars * (whole is not result))
    )

    if groupby is None:
        list(thread_map(lambda block: np.copyto(values[block], predict(block)), blocks, "Splitting samples"))
    else:
        for sample, level in enumerate(chain.from_iterable(thread_map(predict, blocks, "Splitting samples"))):
            if codes[sample] >= 0:
                values[codes[sample]] += level * (weights[sample] / group_weights[codes[sample]])[:, None]
    np.minimum(values, reader.assay.maximum, out=values)

    sizes = members.sum(axis=1)[:, None]
    too_rare = group_weights / sizes < min_share
    values[too_rare] = np.nan
    names = [whole.cell_types[position] for position in types]
    obs = rows.iloc[np.repeat(np.arange(len(rows)), len(types))].assign(
        cell_type=pd.Categorical(names * len(rows), categories=names),
        proportion=(members @ whole.proportions[:, types] / sizes).ravel(),
        too_rare=too_rare.ravel(),
    )
    obs.index = pd.Index([f"{row}: {name}" for row in rows.index for name in names])
    unit = reader.assay.profile_unit
    return AnnData(values.reshape(len(obs), -1), obs=obs, var=adata.var.iloc[columns].copy(), uns={"unit": unit})


def _predictor(
    reader: Fitted, unknown: Floats | None, result: Result, types: Ints, genes: Ints
) -> tuple[Floats, Callable[[slice], Floats]]:
    """Each type's proportion of the signal, and a function that gives some samples x ``types`` x ``genes``."""
    rows = slice(0, len(reader.shares), -(-len(reader.shares) // _LEARNING_SAMPLES))
    learning, n_known = reader.read(rows), len(result.cell_types)
    profiles, shares, other = reader.profiles_like(learning), reader.shares, None
    if unknown is not None:
        shares = np.column_stack([shares * (1 - unknown[:, None]), unknown])
        if reader.assay.has_library_size:
            other = UnknownExpression.learn(learning.values, learning.shares, unknown[rows], profiles)
        own = result.var.get("other", np.full(profiles.shape[1], np.nan)) if other is None else other.profile
        profiles = np.vstack([profiles, np.where(np.isnan(profiles).any(axis=0), np.nan, own)])
    needs_model = other is None or (types < n_known).any()
    model = ExpressionModel.learn(replace(learning, shares=shares[rows]), profiles, genes) if needs_model else None

    def predict(block: slice) -> Floats:
        mixtures = reader.read(block)
        found = np.empty((len(mixtures.values), len(types), len(genes)), np.float32)
        if model is not None:
            found = model.predict(replace(mixtures, shares=shares[block]))[:, types]
        if other is not None and n_known in types:
            found[:, types == n_known] = other.predict(mixtures.values, mixtures.shares, shares[block, -1], genes)[
                :, None
            ]
        return found

    return shares, predict


def _positions(wanted: str | Sequence[str] | None, names: pd.Index, what: str) -> Ints:
    if wanted is None:
        return np.arange(len(names))
    chosen = pd.Index([wanted] if isinstance(wanted, str) else list(wanted)).unique()
    if chosen.empty:
        raise InputError(f"No {what} was chosen.")
    for name in chosen[~chosen.isin(names)]:
        require_choice(name, names, what)
    return names.get_indexer_for(chosen)


def _rows(adata: AnnData, groupby: str | None) -> tuple[Ints, pd.DataFrame]:
    """Each sample's row of the output (-1 for none), and the rows' annotations."""
    if groupby is None:
        obs = adata.obs.copy()
        return np.arange(adata.n_obs), obs if "sample" in obs else obs.assign(sample=adata.obs_names)
    require_choice(groupby, adata.obs.columns, "`obs` column")
    groups = pd.Categorical(adata.obs[groupby]).remove_unused_categories()
    if groups.isna().any():
        warn(f"{groups.isna().sum():,} samples have no {groupby!r} and are in no group.")
    return groups.codes, pd.DataFrame({groupby: groups.categories}, index=groups.categories.astype(str))
