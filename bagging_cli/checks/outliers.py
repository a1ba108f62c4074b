"""Detect target outliers that would dominate the squared error."""

import math
import re

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.checks.findings import MAX_REPORTED_LINES, Finding
from bagging_cli.dataset.training import TrainingTable
from bagging_cli.errors import format_count, quote_text

# All of these are heuristics. A distance is the absolute deviation of a target from the median.
MIN_GAP_RATIO = 10  # of an outlier's distance to the next smaller distance
MIN_TAIL_SIZE, MAX_TAIL_SIZE = 3, 30  # the distances below a gap that estimate the tail index
CRITICAL_VALUE = 8  # a Pareto tail has a significant gap with probability exp(-CRITICAL_VALUE)
MAX_OUTLIER_VALUES, MAX_OUTLIER_FRACTION = 25, 0.1  # more outliers are a second population
MIN_LOSS_FRACTION = 0.5  # of the squared error, above which outliers dominate the fit
# A sentinel must repeat and be separated from targets with enough distinct values to be continuous.
MIN_SENTINEL_COUNT, MIN_SENTINEL_GAP_RATIO, MIN_DISTINCT_COUNT = 3, 4, 30
MAX_NEGATIVE_FRACTION = 0.1  # of the other targets, for a negative integer to be a sentinel
SENTINEL_PATTERN = re.compile(r"-?99+(\.9+)?")


def find_outliers(table: TrainingTable) -> list[Finding]:
    """Return a finding for sentinel target values or for outlying target values.

    Outliers are separated from the other targets by a gap in absolute deviation from the median.
    Because targets are often heavy-tailed, the gap is tested against a Pareto distribution fitted
    to the next smaller deviations.
    """
    if table.schema.target.is_classification:
        return []
    distances = np.abs(table.targets - np.median(table.targets))
    if len(row_indices := _find_sentinel_rows(table.targets, distances)):
        return [_make_finding(table, row_indices.tolist())]
    descending_distances = np.unique(distances[distances > 0])[::-1]
    log_distances = np.log(descending_distances[: MAX_OUTLIER_VALUES + MAX_TAIL_SIZE + 1])
    for rank in reversed(range(min(MAX_OUTLIER_VALUES, len(log_distances) - MIN_TAIL_SIZE - 1))):
        tail = log_distances[rank + 1 :][: MAX_TAIL_SIZE + 1]
        hill_estimate = float(np.mean(tail[:-1] - tail[-1]))
        gap_bound = hill_estimate * (len(tail) - 1) * math.expm1(CRITICAL_VALUE / (len(tail) - 1))
        if log_distances[rank] - tail[0] < max(math.log(MIN_GAP_RATIO), gap_bound):
            continue
        row_indices = np.flatnonzero(distances > math.exp((log_distances[rank] + tail[0]) / 2))
        is_dominant = (distances[row_indices] ** 2).sum() / (distances**2).sum() > MIN_LOSS_FRACTION
        if is_dominant and len(row_indices) <= max(1, MAX_OUTLIER_FRACTION * len(table)):
            return [_make_finding(table, row_indices.tolist())]
    return []


def _find_sentinel_rows(targets: FloatArray, distances: FloatArray) -> IndexArray:
    """Return the indices of `targets` that equal a missing-value sentinel such as -200 or 9999."""
    sentinel = targets[distances.argmax()]
    is_sentinel = targets == sentinel
    inliers = targets[~is_sentinel]
    if is_sentinel.sum() < MIN_SENTINEL_COUNT or len(np.unique(inliers)) < MIN_DISTINCT_COUNT:
        return np.empty(0, np.intp)
    has_rare_sign = sentinel < 0 and np.mean(inliers < 0) < MAX_NEGATIVE_FRACTION
    matches_pattern = bool(SENTINEL_PATTERN.fullmatch(f"{sentinel:g}"))
    has_gap = distances.max() > MIN_SENTINEL_GAP_RATIO * distances[~is_sentinel].max()
    can_be_sentinel = matches_pattern or (has_rare_sign and sentinel % 1 == 0)
    return np.flatnonzero(is_sentinel & can_be_sentinel & has_gap)


def _make_finding(table: TrainingTable, row_indices: list[int]) -> Finding:
    """Build the finding for the outlier rows at `row_indices`."""
    target_name, inliers = table.schema.target.name, np.delete(table.targets, row_indices)
    first_index, other_count = row_indices[0], len(row_indices) - 1
    suffix = f", as would {format_count(other_count, 'more row')}" if other_count else ""
    location, target_value = table.origin.format_location(first_index), table.targets[first_index]
    message = (
        f"{location} has {target_value:.15g} in {quote_text(target_name)}, where the rest run from "
        f"{inliers.min():g} to {inliers.max():g}. It would dominate the fit{suffix}. Mend it or, "
        "if it means no value, name it with `na`."
    )
    line_numbers = list(map(table.origin.get_line_number, row_indices[:MAX_REPORTED_LINES]))
    return Finding("outlier", target_name, message, line_numbers)
