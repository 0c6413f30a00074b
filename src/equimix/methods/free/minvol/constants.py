"""Every constant of the simplex, of the marker model, and of the stages that come before both.

A *ratio* is a gene's value over its mean in the cohort. Numbers that only guard against dividing by zero, or against
rounding, stay in the code.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PreparationConstants:
    """The stages that both models start with, and the choice of the number of types."""

    #: The facets of more types take too long to fit.
    most_types: int = 30

    # Absent types.
    #: How many specific genes stand for a known profile, and for a corner.
    n_specific_genes: int = 25
    #: Added to the denominator of their fold change, as a fraction of the mean gene.
    specific_pseudocount: float = 0.2
    #: A known profile is present if the samples have this fraction of its level of those genes.
    present_level: float = 0.1
    #: Another platform can lower that level too, so without a simplex a profile is absent only below this one.
    absent_level: float = 0.002
    #: A profile belongs to a corner if it has this fraction of the corner's level of the corner's specific genes.
    corner_level: float = 0.3
    #: A known methylation profile is absent if the standard deviation of its proportion is below this.
    least_variation: float = 0.005
    #: A list of markers is silent if this quantile of its genes' means...
    list_quantile: float = 0.6
    #: ...is below this fraction of the mean expressed gene, or of the median list.
    silent_level: float = 0.02
    #: A silent list still counts if its genes correlate more than each of this many lists of equally low genes.
    n_null_lists: int = 40
    #: An array's background is this quantile of the genes' means, in tables of more genes than `genome_wide`.
    background_quantile: float = 0.05
    genome_wide: int = 5000

    # Technical replicates and outlier samples.
    #: Samples are compared on this many of the most highly expressed genes, or most variable probes.
    n_distance_genes: int = 2000
    #: Added to a gene's median before samples are divided by it, as a fraction of its mean.
    distance_pseudocount: float = 0.1
    #: Comparing all pairs is quadratic, and among more samples than this a few hardly count.
    most_compared: int = 2000
    #: A sample is regressed on at most this many others.
    most_predictors: int = 100
    #: Replicates' squared distances to each other are this many times less than to any other sample.
    replicate_ratio: float = 3
    #: The other samples explain at most this many times as much of replicates' differences as they would of noise.
    replicate_explained: float = 3
    most_replicates: int = 16
    #: An outlier is this many times as far from the centre as the median sample...
    outlier_factor: float = 2
    #: ...and at least this far in its median gene: about 1.7-fold, or 0.12 in a beta value.
    outlier_distance: float = 0.25
    #: The other samples explain less than this fraction of an outlier, or of the differences of replicates.
    most_explained: float = 0.5

    # Informative genes.
    #: This fraction of the genes, the most lowly expressed, is left out, unless there are at most `panel_size`.
    low_fraction: float = 0.2
    panel_size: int = 500
    #: The most variable probes that are kept.
    most_probes: int = 10_000
    #: Nearer to 0 or 1 than this, a probe's mean is mostly the array's background.
    least_beta: float = 0.02
    #: Missing values are imputed from this many principal components, in this many iterations.
    imputation_rank: int = 20
    imputation_iterations: int = 20

    # Weighted principal components.
    #: How often the weights of genes and samples are estimated anew.
    n_reweightings: int = 3
    #: The mean-variance trend has at most this many bins, of at least this many genes.
    trend_bins: int = 20
    genes_per_bin: int = 50
    #: The prior degrees of freedom with which a gene's variance is moderated towards the trend.
    prior_freedom: float = 4
    #: The variance of a ratio is at least this, below which it is rounding...
    least_variance: float = 1e-8
    #: ...and is taken to be this if there are as many types as samples, which leaves no residuals.
    assumed_variance: float = 0.05**2
    #: Added to the variances that the first weights are made from, so that constant genes do not dominate.
    start_variance: float = 1e-3
    #: A sample starts with less weight once its squared distance from the mean is this many times the median one.
    start_distance: float = 2
    #: Added to a sample's residual variance and to one less its leverage, lest its weight grow without bound.
    weight_damping: float = 0.1
    #: A gene divided by its own variance leaves about 1 in a component of noise. Less than this means no noise at all.
    least_noise: float = 0.5
    #: Above this many samples the components come from subspace iteration, whose cost is linear.
    most_samples_exact: int = 300

    # The number of components. An eigenvalue ratio is one component's variance over the next one's.
    #: A component left out does little harm once the weakest one kept has this many times its variance.
    safe_ratio: float = 20
    #: Eigenvalue ratios below this occur among donor and batch effects too. Twice as much is decisive.
    clear_ratio: float = 1.4
    #: A mixture needs an eigenvalue ratio of ``1 + small_sample_ratio / residual degrees of freedom``.
    small_sample_ratio: float = 6
    #: Fitting inflates a component of noise to ``clear_ratio + inflation / degrees of freedom`` times the edge.
    inflation: float = 4
    #: At most this many components are examined beyond those of the types.
    most_spare: int = 8
    #: Components of noise are recognised by being alike, so at most this fraction of all can be signal.
    most_signal_fraction: float = 0.6
    #: The largest number of types that is considered unasked.
    most_candidates: int = 12
    #: The number of types is judged on at least this many genes, and on no more than make this many values.
    least_counting_genes: int = 4000
    most_counting_values: int = 4_000_000
    #: A component nearer to the noise than this many times the edge has normal loadings, whatever it is.
    strong_component: float = 3
    #: A component is lacking in a sample below this fraction of its mean. If it is in over this fraction of the
    #: samples, on average, the components may be donors.
    lacking: float = 0.1


@dataclass(frozen=True)
class SimplexConstants:
    """The constants of :class:`~equimix.methods.Simplex`."""

    # Unknown batches.
    #: Bounds on the Jarque-Bera statistic per gene, ``skewness^2 + excess kurtosis^2 / 4``. A spare component is
    #: removed if it is roughly normal; one that may be a cell type is questioned only if it is closely so.
    roughly_normal: float = 0.15
    closely_normal: float = 0.02
    #: With fewer genes, the sampling error of that statistic is as large.
    least_genes: int = 500
    #: Noise is normal too, so shape is judged on this fraction of the genes, those with the lowest trend variance...
    quiet_fraction: float = 0.6
    #: ...less those with this many times the trend's variance. Markers have more than the trend, and must stay in.
    outlier_variance: float = 10
    #: The robust scatter matrix weighs a gene by ``1 / (Mahalanobis distance^2 + scatter_offset)``.
    scatter_offset: float = 0.3
    scatter_iterations: int = 8
    #: A batch lowers a gene to no less than this fraction.
    least_batch_factor: float = 0.2

    # The genes near the corners.
    genes_per_corner: int = 100
    #: Successive projection discounts a gene's distance by this many standard deviations...
    discount: float = 2
    #: ...and passes over genes within this fraction of the largest distance, which would give a flat simplex.
    least_distance: float = 0.05
    #: The least standard deviation of a gene's position when genes are ranked.
    least_deviation: float = 0.01
    #: The largest correction for selection bias, in standard deviations. Genes that tie would make it infinite.
    most_selection_bias: float = 3
    #: The variance of a ratio whose expected value is 0, relative to that of one whose expected value is 1.
    baseline_variance: float = 0.05
    #: The least mean ratio that a gene's position is divided by.
    least_level: float = 0.1

    # The facets.
    #: How many genes lie on a facet for each that lies within a standard deviation inside it. Many genes are silent in
    #: a type, whereas few probes are wholly methylated or unmethylated.
    spike_of_genes: float = 8
    spike_of_probes: float = 1.5
    #: The weight of the log volume, as a fraction of the number of genes at one corner.
    volume_penalty: float = 0.1
    #: The loss is linear beyond this many standard deviations outside a facet, as Huber's is.
    huber_threshold: float = 3
    #: The least noise in barycentric units: first wide, to smooth away local optima, then narrow.
    smoothing: tuple[float, float] = (0.03, 0.005)
    #: The optimiser's unit step in barycentric units.
    step: float = 0.02
    #: Added to a gene's variance when a known profile is regressed on the genes' positions.
    platform_variance: float = 0.01
    #: A list of markers belongs to a corner that gives this fraction of its expression.
    least_marker_fraction: float = 0.5

    # Intervals.
    #: A facet's standard error is this fraction of the noise and depth of the `n_purest` genes at a corner...
    facet_error: float = 0.2
    n_purest: int = 10
    #: ...and at least the impurity that the purest genes, or probes, can have without the data showing it.
    impurity_of_genes: float = 0.005
    impurity_of_probes: float = 0.035
    #: A draw leaves a type at least this fraction of its mean proportion.
    least_drawn_scale: float = 0.1

    #: The least mean skewness of the genes' loadings on corners that count as cell types despite other variation.
    least_skewness: float = 0.25


@dataclass(frozen=True)
class MarkerConstants:
    """The constants of :class:`~equimix.methods.Markers`."""

    # Size factors.
    #: The median of ratios is taken over this many genes of the more highly expressed half...
    n_scaling_genes: int = 2000
    #: ...and is at least this fraction of the sample's total.
    least_size: float = 0.1

    # The mean-variance trend: a running median over one in `trend_windows` of the genes.
    trend_windows: int = 15
    #: The trend and the regression of genes on the scores use this many genes, spread over all levels.
    n_genes: int = 3000

    # Finding markers.
    most_samples: int = 300
    #: The number of independent components, and of markers taken from each.
    n_components: int = 20
    n_markers: int = 50
    #: Added to a ratio before its logarithm.
    pseudocount: float = 0.03
    #: The weight of the trend in the moderated variance by which a gene is standardised.
    trend_weight: float = 0.25
    #: A gene is ranked by its log loading plus this times its log level: low genes load highly by chance.
    level_rank: float = 0.12
    #: A component's merit is its skewness, plus `coherence_merit` times the log standard deviation of its markers'
    #: standardised mean, less `overlap_penalty` times its squared correlation with each type so far. That keeps its
    #: sign, since types exclude each other.
    coherence_merit: float = 1
    overlap_penalty: float = 1.3
    #: Components whose loadings correlate more than this are one.
    same_component: float = 0.6
    #: The steps of ICA. Types exclude each other, so their loadings are not quite orthogonal; but more free steps would
    #: merge them.
    symmetric_steps: int = 40
    free_steps: int = 2

    # Scores.
    #: The weight of the trend in a marker's moderated residual variance.
    moderation: float = 2 / 3
    n_iterations: int = 4
    #: The least score, relative to the type's mean.
    least_score: float = 1e-3
    #: A marker has `held` if it correlates this well with the others of its list.
    least_correlation: float = 0.3
    #: Fewer samples than this say nothing of how genes vary together.
    least_samples: int = 4

    # Mean proportions. Errors are standard deviations of logarithms.
    #: The ridge of the regression of genes on the standardised scores.
    ridge: float = 0.02
    #: The log mean coefficient rises with the log proportion at this slope, with this error. Its variance is
    #: ``1 + types / (samples - types)`` times as large in a small cohort.
    coefficient_slope: float = 0.45
    coefficient_error: float = 0.35
    #: The error of a list's median level as a measure of its proportion, if its genes' usual levels are unknown, and
    #: if they are known; and the error that each gene adds.
    level_error: float = 1.0
    known_level_error: float = 0.3
    gene_error: float = 2.0
    #: The errors of the coefficient and the level are this many times as large for markers that were found blind.
    blind_inflation: float = 1.5
    #: The spread of types' proportions around equal ones, and around those that are usual in their tissue.
    prior_spread: float = 1.0
    usual_spread: float = 0.7
    #: The degrees of freedom of these priors and errors, but for those of known levels, and the steps of EM.
    freedom: float = 4
    n_steps: int = 10

    # Profiles.
    #: The prior mean of the fraction of a marker that comes from its own type, beyond that type's proportion.
    prior_purity: float = 0.8
    #: The prior variance of the fraction of a gene that comes from a type of mean proportion ``m`` is
    #: ``(m * (1 - m) + prior_offset) / prior_precision``.
    prior_precision: float = 10
    prior_offset: float = 0.05

    # Intervals.
    #: The error of a log score over its standard deviation, on cohorts.
    score_error: float = 0.8


PREPARATION, SIMPLEX, MARKERS = PreparationConstants(), SimplexConstants(), MarkerConstants()
