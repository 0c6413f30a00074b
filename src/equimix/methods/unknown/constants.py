"""Every constant of the model of unknown content. Expression is in units of the mean shared gene."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The constants, by the stage that uses them."""

    #: The most samples that the model is learned from.
    pilot_samples: int = 64

    # --- The markers' level t ---
    #: Added to sample and mixture before their ratio is taken.
    pseudocount: float = 0.02
    #: A marker's score is its level over this plus its level in a generic cell, so that lowly expressed genes lose.
    marker_pseudocount: float = 0.08
    #: A gene with a lower score is no marker.
    least_score: float = 3
    #: The number of markers of each sample, and of common genes; at most an eighth and a fifth of all genes.
    n_markers: int = 100
    n_common: int = 500
    #: Each type's markers have a level of their own on another platform. Its prior standard deviation is this
    #: fraction of that between single markers.
    type_effect_sd: float = 0.3
    #: Methylation: a probe is unanimous if all types are within this of 0 or of 1, and unknown cells are taken to
    #: differ at this fraction of such probes.
    unanimous: float = 0.25
    differing: float = 0.08

    # --- The prior of t0 ---
    #: The cohort's mean sample is compared with its mixture by the mean log ratio between these quantiles, on so
    #: many markers.
    #: Another platform loses markers more often than it gains them, so the median is too low.
    level_quantiles: tuple[float, float] = (0.5, 0.95)
    level_markers: int = 300
    #: That estimate of log t0 has an error of the scale ``level_sd`` + the platform's attenuation. Unknown cells
    #: that express some markers hide themselves, so where it is too low it has the first of these degrees of freedom,
    #: and ``level_skew`` times the scale.
    level_sd: float = 0.07
    level_df: tuple[float, float] = (2, 8)
    level_skew: float = 1.2
    #: The same with a signature, whose listed genes stand in for common ones; and with one that has none.
    signature_level_sd: float = 0.5
    vague_level_sd: float = 1.5
    #: Methylation has one scale on every platform. Its error is this plus the probes' scatter between samples.
    methylation_level_sd: float = 0.02
    #: The number of the unknown content's own markers, and the fewest samples from which they are chosen.
    n_unknown_markers: int = 60
    least_samples: int = 5
    #: Their variance is moderated by this times that of t. A gene that known cells express too can follow t closely,
    #: but it varies little.
    marker_moderation: float = 0.1
    #: A gene of the reference can be one if the bulk exceeds the mixture by so many standard deviations.
    least_excess: float = 1.5
    #: The standard deviation of the part of t that follows such genes for other reasons. It is multiplied by the
    #: root sum of squares of the attenuation, and of the markers' platform error times the spread of the compositions.
    #: A signature does not tell whether a gene beyond it marks a known type, so it has all of this.
    artefact_sd: float = 0.18
    #: The least error of the two bounds on log t0 that those markers give, and the probability that the upper is wrong.
    bound_sd: float = 0.05
    upper_bound_fails: float = 0.3
    #: The listed lineages that the reference lacks are as likely to make up any of these fractions of the unknown
    #: content. Their estimate has this log error, after this is added.
    listed_fractions: tuple[float, ...] = (0, 0.3, 1)
    lineage_sd: float = 0.4
    lineage_pseudocount: float = 0.02
    #: Student's degrees of freedom of the errors of the bounds, of the lineages and of each sample's t.
    df: float = 4

    # --- The prior of u, and the likelihood of t ---
    #: The probability that the reference is complete.
    complete: float = 0.5
    #: Otherwise u is normal, censored at 0 and 1, with any mean and one of these standard deviations of 1 - u over
    #: its mean.
    spreads: tuple[float, ...] = (0.03, 0.15, 0.35, 0.7)
    #: The probability that a sample has any u, whatever its cohort.
    contamination: float = 0.03
    #: The standard deviation of log t is one of these.
    noise: tuple[float, ...] = (0.025, 0.05, 0.1, 0.17)
    #: Unknown cells express the known types' markers at about this level.
    leak: float = 0.025
    #: The prior's family is only roughly right, so the samples together tell t0 as much as this many would.
    effective_samples: float = 5
    #: The estimate's loss is quadratic up to this error, and linear beyond.
    huber_width: float = 0.06

    # --- Each sample's expression of its unknown content ---
    #: The variance of a gene's log level between patients' unknown cells, between their known ones, and of its noise.
    patient_variance: float = 0.5
    known_variance: float = 0.12
    noise_variance: float = 0.03
    #: The prior variance of a gene's log level against the reference's.
    profile_variance: float = 1.5
    #: A gene's log ratio of unknown to known cells is normal about this times that of a generic cell to the mixture,
    #: with this standard deviation.
    specificity_slope: float = 0.7
    ratio_sd: float = 1.2


CONSTANTS = Constants()
