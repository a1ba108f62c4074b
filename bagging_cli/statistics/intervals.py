"""Confidence intervals from bootstrap replicates (percentile and BCa), and from other intervals."""

import math
lazy from statistics import NormalDist

import numpy as np

from bagging_cli.arrays import FloatArray

MIN_DEGREES_OF_FREEDOM = 4  # `compute_t_quantile` is inaccurate below this

type BoundedValue = tuple[float, float, float]  # an estimate, its lower bound and its upper bound


def compute_percentile_interval(replicates: FloatArray, level: float) -> tuple[float, float]:
    """Return the bounds of the central fraction `level` of the finite `replicates`."""
    low, high = np.quantile(replicates, [(1 - level) / 2, (1 + level) / 2]).tolist()
    return low, high


def compute_bca_interval(
    replicates: FloatArray, level: float, value: float, influences: FloatArray
) -> tuple[float, float]:
    """Return the bias-corrected and accelerated interval of the estimate `value`.

    `replicates` must be finite, and their range must contain `value`. `influences` has the centered
    jackknife influence of each unit.
    """
    normal, influences = NormalDist(), _normalize_influences(influences)
    bias = normal.inv_cdf(float(np.mean(replicates < value) + np.mean(replicates <= value)) / 2)
    acceleration = float((influences * influences * influences).sum()) / 6
    z_scores = bias + normal.inv_cdf((1 - level) / 2) * np.array([1, -1])
    # At the pole of the correction, the bound has reached the extreme replicate.
    z_scores = bias + z_scores / np.maximum(1 - acceleration * z_scores, np.finfo(float).eps)
    low, high = np.quantile(replicates, list(map(normal.cdf, z_scores))).tolist()
    return low, high


def subtract_intervals(first: BoundedValue, second: BoundedValue) -> tuple[float, float]:
    """Return the bounds of the difference of two independent estimates, by Newcombe's method."""
    (x, x_low, x_high), (y, y_low, y_high) = first, second
    return x - y - math.hypot(x - x_low, y_high - y), x - y + math.hypot(x_high - x, y - y_low)


def divide_intervals(first: BoundedValue, second: BoundedValue) -> tuple[float, float]:
    """Return the bounds of the ratio of two independent, nonnegative estimates.

    These are the ratios r at which a bound of `first - r * second` by Newcombe's method is 0.
    """

    def compute_lower_bound(numerator: BoundedValue, denominator: BoundedValue) -> float:
        (x, x_low, _), (y, _, y_high) = numerator, denominator
        x_term, y_term = x_low * (2 * x - x_low), y_high * (2 * y - y_high)
        root = math.sqrt(max((x * y) ** 2 - x_term * y_term, 0))
        return x_term / (x * y + root) if x_term > 0 else 0.0

    inverse_bound = compute_lower_bound(second, first)
    return compute_lower_bound(first, second), 1 / inverse_bound if inverse_bound else math.inf


def expand_level(
    level: float, error_factor: float, degrees_of_freedom: int, influences: FloatArray
) -> float:
    """Return the nominal level at which an interval from few units has the coverage `level`.

    The bootstrap underestimates the standard error by `error_factor`, and ignores its uncertainty.
    As in the expanded percentile interval, a quantile of Student's t corrects both. If a few
    `influences` dominate, Satterthwaite's approximation lowers the `degrees_of_freedom`.
    """
    squares = np.square(_normalize_influences(influences))
    squares_variance = float(np.square(squares).sum()) - 1 / (np.count_nonzero(squares) or 1)
    degrees = min(degrees_of_freedom, 2 / squares_variance if squares_variance > 0 else math.inf)
    t_score = compute_t_quantile((1 - level) / 2, max(degrees, MIN_DEGREES_OF_FREEDOM))
    tail_probability = NormalDist().cdf(t_score * error_factor)
    return 1 - 2 * max(tail_probability, float(np.finfo(float).eps))


def compute_t_quantile(probability: float, degrees_of_freedom: float) -> float:
    """Return a quantile of Student's t, by its Cornish-Fisher expansion. SciPy imports slowly."""
    z = NormalDist().inv_cdf(probability)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / degrees_of_freedom**power for power, term in enumerate(terms))


def _normalize_influences(influences: FloatArray) -> FloatArray:
    """Scale `influences` to a sum of squares of 1, unless all are 0."""
    influences = influences / (np.abs(influences).max(initial=0) or 1)
    return influences / (math.sqrt(np.square(influences).sum()) or 1)
