"""Rescale the SHAP values of an additive score to those of a function of that score."""

from collections.abc import Callable

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.losses import MAX_LOG_OUTPUT

MIN_SECANT_WIDTH = 1e-6  # A shorter secant would be dominated by rounding error.


def invert_log_link(scores: FloatArray) -> FloatArray:
    """Return exp(`scores`), bounded so that it is positive and its square is finite."""
    return np.exp(scores.clip(-MAX_LOG_OUTPUT, MAX_LOG_OUTPUT))


def compute_secant_slopes(
    function: Callable[[FloatArray], FloatArray], scores: FloatArray, baseline: FloatArray
) -> FloatArray:
    """Return the slope of `function` between each of `scores` and each of `baseline`.

    The result has shape (row_count, background_row_count). Multiplied by it, the SHAP values of the
    score sum to the change of `function`.
    """
    midpoints, deltas = (scores[:, None] + baseline) / 2, scores[:, None] - baseline
    half_widths = np.maximum(np.abs(deltas), MIN_SECANT_WIDTH) / 2
    rises = function(midpoints + half_widths) - function(midpoints - half_widths)
    return rises / (2 * half_widths)
