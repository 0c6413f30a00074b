"""Headings of columns, as all kinds of table have them."""

import re

_P_VALUE = r"(adj|det|detection)? ?[pq] ?val(ue)?s?|p ?adj|det ?p|detection( ?p| score)?|poobah"
# Programs put a sample's name or their own beside these words. But Pvalb is a cell type, and FDR 1 a relative.
_STATISTIC = re.compile(
    rf"(.* )?({_P_VALUE}|correlation|rmse|r ?squared|absolute score)\d*( .*)?|.*(detection ?p?|detp|p ?value|pval) ?\d*"
    r"|(\D* )?fdr|(pearson|spearman)( r| rho)?|(row|grand)? ?(total|sum|mean|average|median)s?"
)


def plain_heading(name: object) -> str:
    """A heading without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name).lower())


def is_statistic(name: str) -> bool:
    """Whether the column holds p-values, measures of fit or totals, and so is neither a sample nor a cell type."""
    return bool(_STATISTIC.fullmatch(re.sub(r"[\W_]+", " ", name.lower()).strip()))
