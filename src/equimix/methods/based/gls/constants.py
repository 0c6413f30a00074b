"""Every constant of ``gls``. Expression is in units of the mean shared gene."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The constants, by the stage that uses them."""

    # --- The signature ---
    #: The number of marker genes.
    n_markers: int = 2000
    #: Added to a gene's level in the denominator of its marker score, since fold changes below it are noise.
    marker_pseudocount: float = 0.003
    #: A donor with n cells of a type has the weight n / (n + this) in the type's profile.
    donor_weight_cells: float = 3
    #: The most cells of a type from which its covariance is estimated.
    cells_per_type: int = 300
    #: The number of principal axes between cells, and again between donors, that the types have together.
    n_axes: int = 20

    # --- Empirical Bayes shrinkage of the profiles ---
    #: The grid of log2 fold changes on which the prior is estimated: start, stop, step.
    fold_grid: tuple[float, float, float] = (-7, 10.5, 0.5)
    #: The prior is estimated by so many EM steps, on as many genes as there are markers.
    prior_steps: int = 20
    #: Shrinkage halves at this many counts. The grid is too coarse for genes with more, and they need none.
    many_counts: float = 10

    # --- The errors ---
    #: Added to sample and mixture before their ratio is taken.
    pseudocount: float = 0.01
    #: Below this many expected reads, a gene's error between platforms is a relative difference and not a log ratio,
    #: and it says nothing about the dispersion.
    few_reads: float = 3
    #: Where few genes have more, the dispersion is moderated with so many degrees of freedom towards
    #: ``platform_variance``, or within a cohort towards ``sample_variance``.
    dispersion_df: float = 5
    platform_variance: float = 0.5
    #: Student's degrees of freedom of a gene's error between platforms, and between the samples of a cohort.
    platform_df: float = 5
    sample_df: float = 30
    #: The median marker's squared relative error between samples. It falls in proportion to a gene's level.
    sample_variance: float = 0.02
    #: Up to this platform variance, few counts are the reference's main error and its shrunken profiles are used in
    #: full. Above it, what shrinkage added fades with the square of the ratio.
    small_platform_variance: float = 0.2
    #: The number of principal axes of the cohort's residuals, such as a batch, along which its mean may err too.
    cohort_axes: int = 3
    #: The pseudocount of the Dirichlet prior on the cohort's mean. Above ``few_types`` types it falls with the square
    #: of their number, since a long list names types that are absent.
    dirichlet_count: float = 6
    few_types: int = 6
    #: The prior is on each proportion plus this, so that a proportion can still be zero.
    dirichlet_offset: float = 0.01
    #: The cohort's mean weights are raised to the power 1 / (1 + this * attenuation^2).
    tempering: float = 2
    #: The most samples from which the platform effect is estimated.
    pilot_samples: int = 256

    # --- Unknown content ---
    #: The fit allows for the unknown proportion between this and 1 less this.
    least_unknown: float = 0.1
    #: The squared relative error of a gene that comes wholly from unknown content.
    unknown_variance: float = 4
    #: Unknown content only adds, so a positive squared residual counts 1 + this * odds times in Student's weight.
    residual_skew: float = 5

    # --- RNA per cell ---
    #: At this attenuation a type's log size is halfway from the counted one to its lineage's usual one.
    same_platform: float = 0.18

    # --- The cohort's compositions ---
    #: With fewer samples, stages 7 and 8 are left out.
    least_samples: int = 5
    #: The prior standard deviation of a type's log scale; it falls below ``small_platform_variance``.
    type_scale_sd: float = 0.1
    #: A donor's cells depart from the profiles. That gives a proportion p the standard deviation
    #: this * attenuation * sqrt(p (1 - p)), but at most ``most_noise`` of the variance seen between the samples.
    donor_error: float = 0.45
    most_noise: float = 0.2
    #: At least this fraction of the variance seen between the samples is real.
    least_signal: float = 0.2

    # --- The solver ---
    #: A sample has converged once no proportion moves by more than this. One that still moves by ``unconverged``
    #: after ``max_steps`` draws a warning.
    tolerance: float = 0.003
    max_steps: int = 30
    unconverged: float = 0.02
    #: Keeps the weights finite where a sample is fitted exactly.
    least_dispersion: float = 1e-5
    #: Lifts the curvature above float32's rounding, so that types with one profile do not make it singular.
    ridge: float = 2e-6

    # --- Intervals ---
    #: Genes err together in more ways than the axes describe, so the variances that the curvature of the cohort's and
    #: of a sample's fit give are multiplied by this.
    inflation: float = 3.5
    #: The fraction of the platform variance that all markers of a type have in common, and that never averages out.
    marker_correlation: float = 0.3
    #: A table hides how its profiles were scaled. That adds this times the platform's standard deviation to the
    #: variance of each type's log scale.
    table_scale_error: float = 0.5
    #: A type errs as if its weight were larger by this fraction of the mean type's, so that an absent one can err too.
    spillover: float = 0.2
    #: A difference between two samples errs by this fraction of the type's usual one, beyond the fits' own errors.
    difference_error: float = 0.4

    # --- Methylation ---
    #: Student's degrees of freedom of a probe's error, and the number of reweighting steps.
    probe_df: float = 20
    probe_steps: int = 8
    #: The prior's variance of a probe's error, the number of probes that it is worth, and the least variance.
    probe_variance: float = 0.05**2
    probe_prior_df: float = 3
    least_probe_variance: float = 1e-4
    #: A profile's error grows with the probe's contrast: its variance is this times the probe's between the types.
    contrast_variance: float = 0.15
    #: Added to beta * (1 - beta) in the variance of one read, which the first step takes to be ``read_variance``.
    least_read_variance: float = 0.01
    read_variance: float = 1 / 8
    #: With counted reads, the robust scale of the errors is at least this fraction of their expected variance.
    least_counted_scale: float = 0.5
    #: The prior precision of a proportion, which cannot be off by more than 1 however few probes there are.
    proportion_precision: float = 8
    #: Residuals that all samples share show that the profiles are off. They add to the variance of a proportion p:
    #: (this * their root mean square)^2 * (4 p (1 - p) + spillover).
    shared_error: float = 1.15


CONSTANTS = Constants()
