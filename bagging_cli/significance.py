"""Critical values and normal-approximation statistics for the hypothesis tests."""

from typing import Any

import numpy as np

from bagging_cli.arrays import FloatArray

# Critical values of the standard normal distribution, with their tail probabilities.
Z_LENIENT = 1.64  # 5% one-sided
Z_STANDARD = 1.96  # 5% two-sided
Z_STRICT = 2.6  # 1% two-sided, 0.5% one-sided
Z_CONSERVATIVE = 3  # 0.13% one-sided, for a test that is repeated over many rows or columns


def compute_z_score(differences: FloatArray) -> float:
    """Return the z statistic of paired `differences` under the null hypothesis of a zero mean."""
    return float(differences.sum() / (np.sqrt((differences**2).sum()) or 1))


def compute_wilson_interval(proportion: Any, trial_count: Any, z: float = Z_STANDARD) -> FloatArray:
    """Return the lower and upper Wilson bound of `proportion`, in shape (2, *proportion.shape)."""
    correction = z**2 / trial_count
    center = proportion + correction / 2
    variance = np.maximum(proportion * (1 - proportion), 0)
    half_width = np.sqrt(correction * variance + correction**2 / 4)
    return (np.array([center - half_width, center + half_width]) / (1 + correction)).clip(0, 1)
