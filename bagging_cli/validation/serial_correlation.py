"""Test a series of scores for serial correlation, and measure how far that correlation reaches."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray
from bagging_cli.dataset.structure.duplicates import factorize_values
from bagging_cli.dataset.structure.timestamps import MIN_SORTED_FRACTION
from bagging_cli.significance import Z_CONSERVATIVE, Z_STANDARD, Z_STRICT, compute_z_score

MIN_SERIES_LENGTH = 20  # the autocorrelation of a shorter series is too noisy to test
# The remaining constants are heuristics.
MIN_RELATIVE_COVARIANCE = 0.025  # adds 5% to the variance of a mean
SCALE_FACTOR = 4  # each test sums this many terms of the previous one, to find slower changes
TREND_WINDOW_SIZE = 50  # a trend is a parabola on each window of about this many terms
MIN_DETRENDED_LENGTH = 200  # on fewer sums, the residual curvature of a trend is significant
MAX_VARIANCE_FACTOR = 2  # a larger one means a trend, for which the extrapolation fails
MAX_RUNS_PER_VALUE = 1.1  # in a sort key; this allows for a few rows out of order


class CorrelationRange(NamedTuple):
    """The `correlation` between the sums of adjacent runs of `run_length` terms."""

    run_length: int = 0
    correlation: float = 0

    def compute_variance_factor(self, block_length: float) -> float:
        """Return the factor by which independent blocks underestimate the variance of a mean.

        It extrapolates the covariance between blocks as if the sums of the runs were AR(1).
        """
        excess = 2 * self.correlation / (1 - self.correlation**2) * self.run_length / block_length
        return min(1 + excess, MAX_VARIANCE_FACTOR)


def has_serial_correlation(
    scores: FloatArray, step_ids: AnyArray | None, ignores_trend: bool
) -> bool:
    """Return whether the centered `scores` of adjacent time steps are correlated at any scale.

    `step_ids` has the rank of each row's timestamp, or is None for the row order. Sorting a table
    by any correlated column gives its rows a trend, which does not count if `ignores_trend`.
    """
    sums, sizes = scores, np.ones(len(scores))
    if step_ids is not None:
        sums, sizes = np.bincount(step_ids, scores), np.bincount(step_ids) * 1.0
    min_product_sum = MIN_RELATIVE_COVARIANCE * np.square(scores).sum()
    # Detrending biases the test against a correlation, so that chance exceeds either limit rarely.
    min_length, z_limit = MIN_SERIES_LENGTH, Z_STANDARD if ignores_trend else Z_CONSERVATIVE
    while len(sums) >= min_length:
        residuals = _remove_trend(sums / sizes) * sizes if ignores_trend else sums
        products = residuals[1:] * residuals[:-1]
        if products.sum() > min_product_sum and compute_z_score(products) > z_limit:
            return True
        sums, sizes = _sum_runs(sums, SCALE_FACTOR), _sum_runs(sizes, SCALE_FACTOR)
        min_length = MIN_DETRENDED_LENGTH if ignores_trend else MIN_SERIES_LENGTH
        z_limit = Z_CONSERVATIVE
    return False


def measure_correlation_range(series: FloatArray) -> CorrelationRange:
    """Find the longest runs, of a power of 2 terms, whose adjacent sums are correlated.

    `series` is centered in place.
    """
    correlation_range, run_length = CorrelationRange(), 1
    while len(series) >= MIN_SERIES_LENGTH:
        series -= series.mean()
        correlation = float((series[1:] * series[:-1]).sum() / (np.square(series).sum() or 1))
        if correlation > Z_STRICT / len(series) ** 0.5:
            correlation_range = CorrelationRange(run_length, correlation)
        series, run_length = _sum_runs(series, 2), 2 * run_length
    return correlation_range


def find_sort_runs(columns: Iterable[AnyArray], row_count: int) -> AnyArray:
    """Number the runs of rows that agree in each of `columns` by which the table is sorted.

    A column is a sort key if its equal values are adjacent, within the runs of the previous keys.
    """
    run_starts = np.zeros(row_count, bool)
    candidates = [(_find_changes(values), values) for values in columns]
    for changes, values in sorted(candidates, key=lambda item: np.count_nonzero(item[0])):
        if (run_count := 1 + np.count_nonzero(changes | run_starts)) > row_count / 2:
            continue
        pair_codes = np.cumsum(run_starts) * row_count + factorize_values(values)
        if run_count <= MAX_RUNS_PER_VALUE * (factorize_values(pair_codes).max() + 1):
            run_starts |= changes
    return np.cumsum(run_starts)


def is_sorted_within_runs(values: FloatArray, run_ids: AnyArray) -> bool:
    """Return whether `values` change, and nearly always in one direction, within their runs."""
    is_finite = np.isfinite(values)
    values, is_same_run = values[is_finite], np.diff(run_ids[is_finite]) == 0
    rise_count = np.count_nonzero(is_same_run & (values[1:] > values[:-1]))
    fall_count = np.count_nonzero(is_same_run & (values[1:] < values[:-1]))
    return bool(max(rise_count, fall_count) > MIN_SORTED_FRACTION * (rise_count + fall_count))


def _find_changes(values: AnyArray) -> BoolArray:
    """Return the mask of the `values` that differ from their predecessor. NaN equals NaN."""
    is_present = values == values
    return np.append(False, (values[1:] != values[:-1]) & (is_present[1:] | is_present[:-1]))


def _sum_runs(series: FloatArray, run_length: int) -> FloatArray:
    """Return the sum of each complete run of `run_length` terms."""
    end = len(series) - len(series) % run_length
    return reduce(np.add, (series[offset:end:run_length] for offset in range(run_length)))


def _remove_trend(series: FloatArray) -> FloatArray:
    """Return the residuals of a least-squares parabola on each window of `series`."""
    window_count = max(1, len(series) // TREND_WINDOW_SIZE)
    window_size, long_count = divmod(len(series), window_count)
    long_windows, short_windows = np.split(series, [long_count * (window_size + 1)])
    residuals = []
    for windows in (
        long_windows.reshape(-1, window_size + 1),
        short_windows.reshape(-1, window_size),
    ):
        positions = np.linspace(-1, 1, windows.shape[1])
        for basis in np.ones_like(positions), positions, positions**2 - np.mean(positions**2):
            windows = windows - np.outer((windows * basis).sum(axis=1), basis / (basis**2).sum())
        residuals.append(windows.ravel())
    return np.concatenate(residuals)
