"""The test of expression within types, as stages that each run once for a contrast."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.stats import false_discovery_control

from .._utils.types import Bools, Floats
from .constants import DIFFERENTIAL as CONSTANTS
from .constants import LEVEL
from .design import Design
from .evidence import Evidence, gather
from .nuisance import learn_nuisance
from .posterior import Posterior, posterior_of
from .responses import Responses, with_attenuation, with_other_profile, with_profiles

VERDICTS = ("changed", "changed in another type", "changed, type unknown", "no evidence")


def compare_expression(responses: Responses, is_known: Bools, design: Design, contrast: int) -> dict[str, np.ndarray]:
    """The columns of the table, with genes, types and verdicts as numbers. ``is_known`` marks genes with profiles."""
    model = design.model(contrast)
    responses = replace(responses, prior_value=_prior_value(responses, design))
    responses = with_profiles(responses, model)
    responses = with_other_profile(responses, model)
    responses = with_attenuation(responses, model)
    nuisance = learn_nuisance(responses, model, design.groups)
    evidence = gather(responses, nuisance)
    part_sd = CONSTANTS.estimated_part_sd if responses.are_estimated else CONSTANTS.part_sd
    posterior = posterior_of(evidence, is_known, responses.link, part_sd)
    # The part of the unknown content is estimated from the samples, so it needs no profile.
    is_other = responses.is_other & (responses.members.sum(axis=0) == 1)
    has_part = is_known[:, None] | is_other[evidence.types]
    return _table(evidence, posterior, has_part, responses.link.effect, design.per_unit)


def _prior_value(responses: Responses, design: Design) -> float:
    """The expression of the prior count in the group with the fewest reads. It keeps a ratio to no reads finite."""
    if responses.profiles is None:
        return 0
    reads = np.bincount(design.groups, 1 / (responses.read_values.astype(np.float64) + 1e-30))
    return float(CONSTANTS.prior_count / reads.min())


def _table(
    evidence: Evidence, posterior: Posterior, has_part: Bools, effect: str, per_unit: float
) -> dict[str, np.ndarray]:
    gene_qvalues = false_discovery_control(evidence.pvalue)
    is_first = np.arange(evidence.parts.shape[1]) == 0
    genes, slots = np.nonzero(((evidence.parts >= CONSTANTS.least_part) | is_first) & (evidence.types >= 0))
    has_part = has_part[genes, slots]

    def rows(values: Floats) -> Floats:
        return np.where(has_part, values[genes, slots], np.nan).astype(np.float32)

    # The posterior trusts its prior. So some gene must pass a test that needs none, and each must come near it.
    least = np.maximum(gene_qvalues[genes] / CONSTANTS.leeway, gene_qvalues.min())
    local = np.where(has_part, np.maximum(1 - posterior.probability[genes, slots], least), 1)
    order, qvalues = np.lexsort((evidence.pvalue[genes], local)), np.empty(len(local))
    qvalues[order] = local[order].cumsum() / np.arange(1, len(order) + 1)
    qvalues = np.where(has_part, np.maximum(qvalues, least), 1)
    is_called = qvalues < LEVEL
    is_placed = np.bincount(genes, is_called)[genes] > 0
    lower, upper, opposite = rows(posterior.lower), rows(posterior.upper), rows(posterior.opposite)
    table = {
        "cell_type": evidence.types[genes, slots],
        "gene": genes,
        "part": rows(evidence.parts),
        effect: per_unit * rows(posterior.mean),
        # The interval of a change that is not called holds zero too.
        "lower": per_unit * np.where(is_called, lower, np.minimum(lower, np.minimum(opposite, 0))),
        "upper": per_unit * np.where(is_called, upper, np.maximum(upper, np.maximum(opposite, 0))),
        "probability": np.where(has_part, 1 - local, np.nan).astype(np.float32),
        "qvalue": qvalues,
        "gene_pvalue": evidence.pvalue[genes],
        "gene_qvalue": gene_qvalues[genes],
        "verdict": np.select([is_called, is_placed, gene_qvalues[genes] < LEVEL], [0, 1, 2], 3).astype(np.int8),
    }
    order = np.lexsort((table["gene_pvalue"], qvalues))
    return {name: table.pop(name)[order] for name in list(table)}
