"""Each type's expression in each sample or group of samples."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.store import read_result
from .._utils.matrix import indicator, require_memory, row_blocks
from .._utils.messages import InputError, Parameter, require_choice, warn
from .._utils.parallel import thread_map
from .._utils.types import Floats, Ints
from ..inference.expression import ExpressionModel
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
    type's proportion. They are estimates from the whole cohort, shrunk towards the profiles: a type's samples are not
    independent replicates, and a change that the data cannot place is spread over all types.

    Parameters
    ----------
    adata
        Samples that hold a result, with the values that it was fitted to.
    key
        Which result; it may be left out if there is only one.
    cell_types, genes
        Which to return; by default all, the genes that a reference lacks included.
    groupby
        A column of ``obs``. Return a profile for each group and type: the samples' mean, weighted by its proportion.
    min_share
        A type that gives less than this proportion of a sample's (or group's) RNA is too rare to estimate there.

    Returns
    -------
    An AnnData of genes with a row for each sample (or group) and type. ``obs`` has ``sample`` and the samples'
    annotations (or the group's column), ``cell_type``, ``proportion`` and ``too_rare``. Rows that are too rare are NaN.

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
    types = _positions(cell_types, pd.Index(result.cell_types), "cell type")
    columns = _positions(genes, adata.var_names, "gene")
    codes, rows = _rows(adata, groupby)
    choose = "Choose ", Parameter("cell_types", ...), " or ", Parameter("genes", ...)
    fix = choose, ", or use ", Parameter("groupby", ...), "."
    require_memory(8 * len(rows) * len(types) * len(columns), "This table", fix)
    reader = Fitted(adata, result)
    learning = reader.read(slice(0, adata.n_obs, -(-adata.n_obs // _LEARNING_SAMPLES)))
    model = ExpressionModel.learn(learning, reader.profiles_like(learning), columns)

    members = indicator(codes, len(rows)).tocsc()
    weights = reader.shares[:, types] + 1e-12
    group_weights = members @ weights
    values = np.zeros((len(rows), len(types), len(columns)), dtype=np.float32)
    blocks = row_blocks(adata.n_obs, max(adata.n_vars, len(result.cell_types) * len(columns)))

    def predict(block: slice) -> Floats:
        return model.predict(reader.read(block))[:, types]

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
    names = [result.cell_types[position] for position in types]
    obs = rows.iloc[np.repeat(np.arange(len(rows)), len(types))].assign(
        cell_type=pd.Categorical(names * len(rows), categories=names),
        proportion=(members @ result.proportions[:, types] / sizes).ravel(),
        too_rare=too_rare.ravel(),
    )
    obs.index = pd.Index([f"{row}: {name}" for row in rows.index for name in names])
    unit = reader.assay.profile_unit
    return AnnData(values.reshape(len(obs), -1), obs=obs, var=adata.var.iloc[columns].copy(), uns={"unit": unit})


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
