"""Bulk samples of chosen composition, from single cells or from profiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import pandas as pd

from .. import io, pp
from .._adata.cells import find_counts, group_cells, read_origin, read_types, require_cells, type_colors
from .._utils.matrix import closure, indicator, require_memory, row_blocks
from .._utils.messages import InputError, Parameter, Phrase, listing, require_choice
from .._utils.modality import assay_of
from .._utils.types import Floats, Ints, Modality, Seed
from ..pp._columns import find_column
from ..reference import UNKNOWN, Reference, known_names, mixing
from ._bulk import shared_annotations, simulated_bulk
from ._compositions import Design, per_sample, read_design

if TYPE_CHECKING:
    from anndata import AnnData

_MOST_CELLS = 10**7
_MOST_READS = 10**12


def mixtures(
    source: AnnData | pd.DataFrame | Reference | str,
    n_samples: int | None = None,
    *,
    cell_type: str = "cell_type",
    donor: str | None = "auto",
    condition: str | None = "auto",
    composition: Literal["dirichlet", "even", "sparse", "pure", "mirror"] | pd.DataFrame | Mapping[str, float] = (
        "dirichlet"
    ),
    concentration: float | None = None,
    n_cells: int | Sequence[int] | None = None,
    depth: int | Sequence[int] | None = None,
    noise: float = 0.0,
    modality: Modality = "expression",
    hide: str | Sequence[str] = (),
    layer: str | None = None,
    rng: Seed = 0,
) -> AnnData:
    """Simulate bulk samples of known composition.

    From single cells, each mixture adds up cells of one donor in one condition, drawn with replacement. A type that
    the donor lacks gets a proportion of 0. From a table of profiles, each mixture is a weighted sum of the rows.

    Parameters
    ----------
    source
        Single cells, in memory or on disk, or a cell types x genes table, which may have been through
        :func:`equimix.pp.reference` to get its ``scale`` or ``cell_size``.
    n_samples
        How many mixtures; by default 30, or one for each row of a given ``composition``.
    cell_type, donor, condition
        ``obs`` columns. ``"auto"`` takes ``donor`` or ``donor_id``, and ``condition`` or ``disease``, if they exist.
        ``None`` pools the cells, which makes deconvolution look easier than it is.
    composition
        ``"dirichlet"``; ``"even"``; ``"sparse"`` (Dirichlet on a random subset of types); ``"pure"`` (each type in
        turn); ``"mirror"`` (cells drawn at the donor's own frequencies); a samples x types table; or one dict of
        proportions for all samples. A given composition goes to a donor that has all its types.
    concentration
        Of the Dirichlet distribution; higher is more even. By default 1 for cells and 3 for a table.
    n_cells
        Cells in a mixture, for all samples or for each: 500 by default. A table is by default mixed exactly.
    depth
        Reads to draw from each mixture. By default cells keep all their counts, and a table's values stay fractional.
    noise
        For a table. Expression: the standard deviation of a log-normal factor on each profile value in each sample.
        Methylation: that of normal noise on the mixed beta values, which stay within 0 and 1.
    modality
        ``"methylation"`` takes a table of beta values.
    hide
        Types that are mixed in but left out of the truth, to go with ``Reference.subset(hide=...)``.
    layer
        Where the counts are, as in :func:`equimix.pp.reference`.
    rng
        Seed.

    Returns
    -------
    Samples x genes, with:

    ``obsm["truth"]``, ``obsm["truth_rna"]``
        Each type's realised proportion of the cells, and of the counts. With ``hide``, among the other types.
    ``obs``
        ``n_cells`` and the annotations of each mixture's donor. With ``hide``, the proportions ``hidden`` and
        ``hidden_rna``.

    See Also
    --------
    equimix.sim.pseudobulk : Sum each donor's cells, in their real proportions.
    equimix.tl.evaluate : Score a result against the truth.

    Examples
    --------
    >>> import equimix as em
    >>> bulk = em.sim.mixtures(em.datasets.cohort(), 3, donor="donor", n_cells=200, depth=50_000)
    >>> bulk.X.sum(axis=1).tolist(), bulk.obsm["truth"].shape
    ([50000.0, 50000.0, 50000.0], (3, 5))
    """
    require_choice(modality, get_args(Modality), "modality")
    source = io.read_reference(source) if isinstance(source, str) else source
    is_table, generator = isinstance(source, pd.DataFrame | Reference), np.random.default_rng(rng)
    concentration = (3.0 if is_table else 1.0) if concentration is None else concentration
    if not (isinstance(concentration, Real) and 0 < concentration < np.inf):
        raise InputError(Parameter("concentration"), f" must be a positive number, not {concentration!r}.")
    if not (isinstance(noise, Real) and 0 <= noise <= 10):
        raise InputError(Parameter("noise"), f" is a standard deviation from 0 to 10, such as 0.2, not {noise!r}.")
    if is_table:
        if layer is not None or not {donor, condition} <= {"auto", None}:
            raise InputError(
                Parameter("donor"),
                ", ",
                Parameter("condition"),
                " and ",
                Parameter("layer"),
                " can be used only with single cells in an AnnData.",
            )
        profiles = _profiles_per_cell(source, modality)
        _check_table(profiles, modality, composition, depth)
        cell_types, colors = list(profiles.index), {}
    else:
        require_cells(source)
        if noise or assay_of(modality).is_bounded:
            raise InputError(
                Parameter("noise"), " and methylation are for a table of profiles. Single cells bring their own noise."
            )
        types, counts = read_types(source, cell_type), find_counts(source, layer)
        cell_types, colors = list(types.categories), type_colors(source, cell_type)
        n_cells = 500 if n_cells is None else n_cells

    hidden = known_names(hide, cell_types, "cell type")
    if set(hidden) == set(cell_types):
        raise InputError(Parameter("hide"), " names every cell type; leave at least one.")
    design = read_design(composition, n_samples, cell_types)
    n_genes = len(profiles.columns) if is_table else len(counts.var)
    job, fix = f"Making {design.n_samples:,} mixtures", "Make them in several smaller calls."
    require_memory(design.n_samples * ((8 if is_table else 4) * n_genes + 64 * len(cell_types) + 200), job, fix)
    depths = None if depth is None else per_sample(depth, design.n_samples, "depth", _MOST_READS)
    totals = None if n_cells is None else per_sample(n_cells, design.n_samples, "n_cells", _MOST_CELLS)
    obs = pd.DataFrame(index=design.sample_names())

    if is_table:
        proportions = _compositions(design, len(cell_types), concentration, generator)
        amounts = proportions if totals is None else mixing.cell_numbers(proportions, totals)
        values, rna = _mix_profiles(profiles.to_numpy(), closure(amounts), noise, modality, generator)
        var = pd.DataFrame(index=profiles.columns)
    else:
        assert totals is not None
        require_memory(32 * np.minimum(totals, len(types)).sum(), job, fix)
        cell_pools = _pools(source, {"donor": donor, "condition": condition}, types)
        stock = (indicator(cell_pools, cell_pools.max() + 1) @ indicator(types.codes, len(cell_types)).T).toarray()
        amounts, sample_pools = _plan(design, stock, totals, concentration, cell_types, generator)
        picks = mixing.pick_cells(amounts, types.codes, generator, cell_pools=cell_pools, sample_pools=sample_pools)
        is_picked = np.bincount(picks.indices, minlength=len(types)) > 0
        cell_totals = counts.tally(np.where(is_picked, types.codes, -1), len(cell_types)).totals
        rna = (picks @ (indicator(types.codes, len(cell_types)) * cell_totals).T).toarray()
        values, var = mixing.add_cells(picks, counts.matrix, sample_pools), counts.var
        obs = shared_annotations(source, cell_pools).iloc[sample_pools].set_axis(obs.index)
        if depths is None:
            np.rint(values, out=values)  # estimated or decontaminated counts are fractional
    if (empty := ~rna.any(axis=1)).any():
        raise InputError(f"The cells of {listing(obs.index[empty])} have no counts. Filter out empty cells.")
    if depths is not None:
        values = values.astype(np.float64, copy=False) if depths.max() > 2**24 else values
        mixing.draw_reads(values, depths, generator)
    if totals is not None:
        obs = obs.assign(n_cells=totals)
    return simulated_bulk(values, obs, var, cell_types=cell_types, cells=amounts, rna=rna, colors=colors, hidden=hidden)


def _profiles_per_cell(source: pd.DataFrame | Reference, modality: Modality) -> pd.DataFrame:
    reference = source if isinstance(source, Reference) else pp.reference(source)
    if reference.cells is not None:
        raise InputError("Mix the single cells that this reference was made from, or its `.profiles`.")
    profiles = reference.profiles
    if reference.cell_size is None or not assay_of(modality).has_cell_size:
        return profiles
    sizes = reference.cell_size / reference.cell_size.mean()
    totals = profiles.sum(axis=1)
    # A signature's genes hold a different part of each type's RNA.
    return profiles.mul(sizes * reference.coverage / reference.coverage.mean() * totals.mean() / totals, axis=0)


def _check_table(profiles: pd.DataFrame, modality: Modality, composition: object, depth: object) -> None:
    if isinstance(composition, str) and composition == "mirror":
        raise InputError(
            "A table of profiles has no composition to mirror. Give the proportions as ",
            Parameter("composition", ...),
            ".",
        )
    if profiles.to_numpy().max() > assay_of(modality).maximum:
        raise InputError("For methylation the table must hold beta values (0 to 1). Divide percentages by 100.")
    if depth is not None and not assay_of(modality).has_library_size:
        raise InputError("Beta values have no read ", Parameter("depth"), ". Use ", Parameter("noise"), " instead.")


def _compositions(
    design: Design, n_types: int, concentration: float, rng: np.random.Generator, available: np.ndarray | None = None
) -> Floats:
    if design.given is not None:
        return np.broadcast_to(design.given, (design.n_samples, n_types))
    return mixing.draw_compositions(design.kind, design.n_samples, n_types, rng, concentration, available)


def _mix_profiles(
    profiles: Floats, proportions: Floats, noise: float, modality: Modality, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The mixtures, and the signal that each type gives to each."""
    values = proportions @ profiles
    if not (assay := assay_of(modality)).has_cell_size:
        return (assay.with_noise(values, rng.normal(0, noise, values.shape)) if noise else values), proportions
    rna = proportions * profiles.sum(axis=1)
    for rows in row_blocks(len(proportions), profiles.size) if noise else ():
        factors = rng.lognormal(-(noise**2) / 2, noise, (rows.stop - rows.start, *profiles.shape))
        parts = proportions[rows, :, None] * profiles * factors
        values[rows], rna[rows] = parts.sum(axis=1), parts.sum(axis=2)
    return values, rna


def _pools(cells: AnnData, columns: dict[str, str | None], types: pd.Categorical) -> Ints:
    """Each labelled cell's combination of donor and condition."""
    labels = {}
    for role, column in columns.items():
        origin = read_origin(cells, find_column(cells, role, column), UNKNOWN)
        labels[role] = pd.Categorical.from_codes(np.where(types.codes < 0, -1, origin.codes), dtype=origin.dtype)
    return group_cells(labels)[0]


def _plan(
    design: Design, stock: Floats, totals: Ints, concentration: float, cell_types: list[str], rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Each mixture's cell numbers and pool, given the pools x types numbers of cells in ``stock``."""
    if design.given is not None or design.kind == "pure":
        numbers = mixing.cell_numbers(_compositions(design, len(cell_types), concentration, rng), totals)
        pools = mixing.choose_pools(stock > 0, numbers > 0, rng)
        if (unmet := pools < 0).any():
            wanted = numbers[unmet][0] > 0
            lacking = wanted & (stock[(stock[:, wanted] > 0).sum(axis=1).argmax()] == 0)
            raise InputError(
                f"No donor has, in one condition, all the types of {listing(design.sample_names()[unmet])}; for the "
                f"first, the closest lacks {listing(np.array(cell_types)[lacking])}. Change the composition, or pool "
                "the cells with ",
                Phrase("`donor=None, condition=None`", "a file without donor and condition columns"),
                ".",
            )
        return numbers, pools
    pools = np.resize(rng.permutation(len(stock)), design.n_samples)
    if design.kind == "mirror":
        return rng.multinomial(totals, closure(stock[pools])), pools
    proportions = _compositions(design, len(cell_types), concentration, rng, stock[pools] > 0)
    return mixing.cell_numbers(proportions, totals), pools
