"""Standard statistical tools, each written once: robust scales, outliers, rank, ICA, variance moderation."""
