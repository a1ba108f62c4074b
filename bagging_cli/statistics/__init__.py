"""The bootstrap of a statistic: expressions, resampling and confidence intervals."""
