"""Detect distribution drift in one column of new rows.

To limit false positives, a finding requires both a large effect size and statistical significance.
Each rule returns the text that follows the column name in the finding message, or an empty string
if no drift is detected.
"""

import math

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.checks.column_comparison import ColumnComparison
from bagging_cli.dataset.columns.number_format import DAY_SECONDS
from bagging_cli.dataset.columns.text import TextColumn
from bagging_cli.dataset.profiles import compute_shift, has_timestamps
from bagging_cli.errors import format_count, quote_text

# All of these are heuristics that bound the effect size.
# The distance between two distributions must exceed the expected variation by this amount and by
# this factor, since a new window sometimes exceeds the maximum of the training windows by chance.
MIN_DISTANCE_EXCESS, MIN_DISTANCE_RATIO = 0.2, 1.3
MIN_UNSEEN_EXCESS = 0.2  # the fraction of unseen levels, above the expected fraction
MIN_RESCALED_COUNT = 3  # values near 0 that indicate another unit
MIN_UNIT_RATIO = 100  # a change of magnitude that indicates another unit in any number of values
MAX_TIME_RATIO = 20  # a larger change in the magnitude of a time index indicates another unit
MAX_STUCK_RATIO = 1 / 5  # a stuck column's fraction of non-modal values, relative to training


def describe_drift(comparison: ColumnComparison) -> str:
    """Return the first message from the drift rules for the column type, or an empty string."""
    if comparison.column.levels:
        rules = [_describe_level_shift, _describe_new_levels, _describe_stuck_value]
    elif has_timestamps(comparison.column) and not comparison.profile.expected_range:
        rules = [_describe_reset_clock]
    elif not (comparison.summary.present_count and comparison.profile.edges):
        rules = []
    elif isinstance(comparison.column, TextColumn):
        rules = [_describe_text_shift]
    elif comparison.profile.is_monotonic:
        rules = [_describe_time_unit_change, _describe_stuck_value]
    else:
        rules = [_describe_numeric_shift, _describe_scaled_down_values, _describe_stuck_value]
    return next(filter(None, (rule(comparison) for rule in rules)), "")


def _is_period(comparison: ColumnComparison) -> bool:
    """Test whether the column was constant in a time series, as a year or a season can be."""
    profile = comparison.profile
    return bool(profile.windows) and len(profile.edges or comparison.column.levels) == 1


def _can_be_shifted(comparison: ColumnComparison) -> bool:
    """Return False if `_is_shifted` cannot hold, which is much faster to find out.

    Pooling bins never increases the distance between two histograms, but unseen levels can.
    """
    has_unseen_levels = bool(comparison.column.levels and comparison.unseen_count)
    return has_unseen_levels or round(comparison.summary.shift, 6) >= MIN_DISTANCE_EXCESS


def _is_shifted(comparison: ColumnComparison, distance: float, size: int, test_count: int) -> bool:
    """Test whether `distance` exceeds both the training variation and the sampling error bound.

    The sampling error bound is Hoeffding's bound for a sample of `size` values, with a union bound
    over `test_count` tests.
    """
    inverse_size = 1 / size + 1 / max(comparison.summary.train_size, 1)
    noise_bound = math.sqrt((comparison.critical_value + math.log(test_count)) * inverse_size / 2)
    variation = comparison.expected_variation.shift
    variation_bound = max(MIN_DISTANCE_RATIO * variation, variation + MIN_DISTANCE_EXCESS)
    return distance > max(noise_bound, variation_bound)


def _compute_shifted_cdfs(comparison: ColumnComparison) -> tuple[FloatArray, FloatArray] | None:
    """Return the training and new CDF by bin, or None if the distribution has not shifted."""
    if not _can_be_shifted(comparison):
        return None
    train_counts, new_counts = comparison.summary.histograms
    distance = compute_shift(new_counts, train_counts, False)
    if not _is_shifted(comparison, distance, comparison.summary.present_count, 2):
        return None
    train_cdf = np.cumsum(train_counts) / max(train_counts.sum(), 1)
    return train_cdf, np.cumsum(new_counts) / new_counts.sum()


def _describe_numeric_shift(comparison: ColumnComparison) -> str:
    """Describe a Kolmogorov-Smirnov shift by the bin edge at which the two CDFs differ most."""
    bin_edges = comparison.profile.edges
    if _is_period(comparison) or not (cdfs := _compute_shifted_cdfs(comparison)):
        return ""
    train_cdf, new_cdf = cdfs
    bin_index = int(np.abs(train_cdf - new_cdf)[:-1].argmax())
    direction = "up" if train_cdf[bin_index] > new_cdf[bin_index] else "down"
    interval = f"{'at most' if bin_index % 2 else 'below'} {bin_edges[bin_index // 2]:g}"
    rate_text = f"{new_cdf[bin_index]:.0%} of its values are {interval}"
    return f"has moved {direction}: {rate_text}, against {train_cdf[bin_index]:.0%} in training"


def _describe_text_shift(comparison: ColumnComparison) -> str:
    """Describe a shift in the number of vocabulary words per cell.

    Possible causes include a change of language or topic, and truncated or corrupted cells.
    """
    if not (cdfs := _compute_shifted_cdfs(comparison)):
        return ""
    direction = "fewer" if (cdfs[1] - cdfs[0]).sum() > 0 else "more"
    return f"has changed: its cells hold {direction} of the known words than in training"


def _describe_scaled_down_values(comparison: ColumnComparison) -> str:
    """Describe numeric values that are so close to 0 that they indicate a larger unit.

    `_describe_numeric_shift` does not detect this if most values are 0 or if the column has a large
    seasonal variation.
    """
    summary, profile = comparison.summary, comparison.profile
    small_count, nonzero_count = summary.near_zero_count, summary.present_count - summary.zero_count
    is_scaled_down = comparison.is_rate_higher(small_count, nonzero_count, 1, 100)
    is_scaled_down &= small_count >= max(MIN_RESCALED_COUNT, 0.9 * nonzero_count)
    if nonzero_count and len(profile.edges) > 1:  # any count suffices if every value is rescaled
        magnitude = max(abs(summary.minimum), abs(summary.maximum))
        is_scaled_down |= magnitude * MIN_UNIT_RATIO <= profile.min_magnitude
    if not is_scaled_down:
        return ""
    count_text = format_count(small_count, "value")
    return f"has {count_text} far smaller than in training, as if in another unit"


def _describe_reset_clock(comparison: ColumnComparison) -> str:
    """Describe timestamps that are all at the Unix epoch, for a profile without a date range."""
    summary = comparison.summary
    is_reset = -DAY_SECONDS < summary.minimum <= summary.maximum < DAY_SECONDS
    return "is 1970-01-01 in every row" if is_reset and summary.present_count > 1 else ""


def _describe_time_unit_change(comparison: ColumnComparison) -> str:
    """Describe a change in the magnitude of a time index by more than a factor of MAX_TIME_RATIO.

    Values outside the training range are expected for a time index and are not otherwise reported.
    """
    summary, bin_edges = comparison.summary, comparison.profile.edges
    train_magnitude = max(abs(bin_edges[0]), abs(bin_edges[-1]))
    magnitude = max(abs(summary.minimum), abs(summary.maximum))
    has_smaller_step = 0 < summary.median_step < comparison.profile.min_magnitude / MAX_TIME_RATIO
    lower_bound = (train_magnitude if has_smaller_step else bin_edges[0]) / MAX_TIME_RATIO
    if magnitude > MAX_TIME_RATIO * train_magnitude or magnitude < lower_bound:
        new_range = f"{summary.minimum:g} to {summary.maximum:g}"
        train_range = f"{bin_edges[0]:g} to {bin_edges[-1]:g}"
        return f"runs from {new_range}, and in training from {train_range}, as if in another unit"
    return ""


def _describe_stuck_value(comparison: ColumnComparison) -> str:
    """Describe a column that has become constant or nearly constant.

    The fraction of non-modal values must be at most MAX_STUCK_RATIO times that fraction in the
    training data. In a binary or sparse column, such a change affects too few values for the
    distribution shift rules to detect it.
    """
    summary, profile, levels = comparison.summary, comparison.profile, comparison.column.levels
    train_counts, new_counts = summary.histograms
    train_size, new_size = summary.train_size, summary.new_size
    mode_index = int((new_counts if profile.longest_runs else train_counts).argmax())
    if profile.longest_runs:
        max_run_length = profile.longest_runs[1 if summary.zero_count else 0]
        if summary.minimum != summary.maximum or summary.present_count <= 2 * max_run_length:
            return ""
    elif not (levels or mode_index % 2):  # the modal bin is an interval, not a single value
        return ""
    new_count, train_count = int(new_counts[mode_index]), int(train_counts[mode_index])
    if not (train_size and comparison.is_rate_higher(new_count, new_size, train_count, train_size)):
        return ""
    new_rate, train_rate = new_count / new_size, train_count / train_size
    if 1 - new_rate > (1 - train_rate) * MAX_STUCK_RATIO:
        return ""
    mode = summary.minimum if levels or new_count == new_size else profile.edges[mode_index // 2]
    mode_text = quote_text(levels[mode_index]) if levels else f"{mode:g}"
    return f"is {mode_text} in {new_rate:.0%} of the rows, against {train_rate:.0%} in training"


def _describe_level_shift(comparison: ColumnComparison) -> str:
    """Describe a shift in total variation distance. Infrequent levels are pooled in one bin."""
    if not _can_be_shifted(comparison):
        return ""
    level_codes = comparison.profile.find_frequent_levels(comparison.column)
    frequent_counts = comparison.summary.histograms[:, level_codes]
    pooled_counts = comparison.summary.histograms.sum(axis=1) - frequent_counts.sum(axis=1)
    # Unseen levels are pooled too, up to the number that the Good-Turing estimate expects.
    expected_count = comparison.singleton_count / comparison.profile.row_count
    expected_count *= comparison.summary.present_count
    pooled_counts[1] += min(comparison.unseen_count, round(expected_count))
    train_counts, new_counts = np.column_stack([frequent_counts, pooled_counts])
    size, distance = int(new_counts.sum()), compute_shift(new_counts, train_counts, True)
    test_count = 2 ** len(new_counts)  # one for each subset of the bins
    if not (size and len(level_codes) and _is_shifted(comparison, distance, size, test_count)):
        return ""
    train_fractions, new_fractions = train_counts / train_counts.sum(), new_counts / size
    i = int(np.abs(train_fractions - new_fractions)[:-1].argmax())
    level_text = quote_text(comparison.column.levels[level_codes[i]])
    rate_text = f"{new_fractions[i]:.0%} of them, against {train_fractions[i]:.0%} in training"
    return f"has another mix of values: {level_text} is {rate_text}"


def _describe_new_levels(comparison: ColumnComparison) -> str:
    """Describe an unseen-level fraction more than MIN_UNSEEN_EXCESS above its expected value."""
    train_size, known_count = comparison.summary.train_size, comparison.summary.new_size
    unseen_count = comparison.unseen_count
    if not (unseen_count and train_size) or _is_period(comparison):
        return ""
    new_size = known_count + unseen_count
    singleton_count = min(comparison.singleton_count, train_size)
    variation = comparison.expected_variation
    expected_fraction = max(singleton_count / train_size, variation.unseen_fraction)
    is_significant = comparison.is_rate_higher(unseen_count, new_size, singleton_count, train_size)
    if is_significant and unseen_count / new_size > expected_fraction + MIN_UNSEEN_EXCESS:
        return f"has another mix of values: {unseen_count / new_size:.0%} of them are new"
    return ""
