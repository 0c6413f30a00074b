"""The constants of the tests between groups."""

from dataclasses import dataclass

#: The false discovery rate at which verdicts are given, and one minus the coverage of intervals.
LEVEL = 0.05


@dataclass(frozen=True)
class Abundance:
    """Of the test of proportions."""

    #: Each proportion gains this many times its mean, over the number of samples. It keeps a ratio to zero finite.
    pseudocount: float = 0.5
    #: A change of expression moves a type's estimated log proportion by about this much, in a cohort of any size.
    bias_sd: float = 0.03
    #: The most degrees of freedom that a type's variance borrows from the other types'.
    max_prior_freedom: float = 4
    #: The degrees of freedom with which the sandwich is shrunk to the working variance, and a group's to all groups'.
    ratio_prior_freedom: float = 6
    group_prior_freedom: float = 4
    #: Fisher scoring ends when no log mean moves by this much.
    tolerance: float = 1e-8
    max_steps: int = 50


@dataclass(frozen=True)
class Differential:
    """Of the test of expression, in the order of its stages."""

    #: What all genes share is learned from this many.
    n_learning_genes: int = 2000
    #: Expression gains this many reads in the group that has fewest, and this fraction of the gene's mean.
    prior_count: float = 1
    least_pseudocount: float = 0.002
    #: No type is taken to lack a gene altogether: it has this fraction of the types' mean.
    background: float = 0.02
    #: The pull of estimated profiles towards equal levels, which makes them unique with few samples.
    profile_ridge: float = 0.003
    #: The prior standard deviation of a gene's log level in the unknown content, about that in the known types.
    other_sd: float = 3
    #: The same of its change with the contrast.
    other_change_sd: float = 1

    #: A sample has its group's median variance or, if that is more, its own over this factor. Weights that follow
    #: the samples more closely would fit the noise.
    variance_margin: float = 1.5
    #: No sample's variance is below this fraction of the median one.
    least_variance: float = 0.25
    #: The unknown content's profile is less well known than a type's, so its covariates have this much wider a prior.
    other_widening: float = 3
    #: There is at most one hidden factor for this many degrees of freedom, and at most that many.
    freedom_per_factor: int = 5
    max_factors: int = 10
    #: A factor's difference between groups is chance unless it is significant at this level, over all factors.
    chance_level: float = 0.01
    #: A difference beyond chance is a gene programme's, and no batch's, unless this fraction of the genes, those that
    #: follow it least, show that fraction of it.
    central_genes: float = 0.7
    least_central_difference: float = 0.5
    #: A factor that varies alike in both groups, within this ratio of variances, and whose groups overlap, being less
    #: than that far apart in units of its norm within them, is a nuisance all the same.
    max_variance_ratio: float = 3
    max_separation: float = 1.25
    #: So is one whose loadings have this correlation with the unknown content's parts: it is the error of ``other``.
    other_correlation: float = 0.3
    #: A factor is a missing type if its loadings have this skewness, as markers give them.
    missing_skewness: float = 1

    #: A value beyond this many standard deviations has its variance raised by the square of the excess.
    outlier_limit: float = 3
    #: Fisher scoring ends when a step moves the fit by this sum of squares, in units of the variance.
    tolerance: float = 0.2
    max_steps: int = 6
    #: The empirical null may be wider than the theoretical one by this many of the standard deviations that
    #: correlation between genes gives its variance. More than that is a widespread change.
    null_deviations: float = 3

    #: A change is sought in this many types, those that give most of the gene; in several at once, among that many.
    n_types: int = 8
    n_joint: int = 4
    #: The posterior takes a variance on ``d`` degrees of freedom as known, so it is raised by ``d / (d - this)``.
    lost_freedom: float = 4
    #: The error of a part's log odds, if profiles are given and if they are estimated from the samples.
    part_sd: float = 0.4
    estimated_part_sd: float = 1
    #: The relative error of the slope with a part.
    slope_sd: float = 0.15
    #: A change in a type with a smaller part of a gene could only be claimed from the prior.
    least_part: float = 0.02
    #: A type's q-value is at least the gene's over this factor.
    leeway: float = 4


ABUNDANCE, DIFFERENTIAL = Abundance(), Differential()
