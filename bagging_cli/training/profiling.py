"""Profile the training columns: their histograms, variation over time and relations."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset import profiles
from bagging_cli.dataset.column_tasks import count_by_column, map_blocks, map_columns
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.joint_profile import JointProfile
from bagging_cli.dataset.profiles import BinLayout, Profile, Variation
from bagging_cli.dataset.structure.duplicates import RowHashArray, TableHashes, hash_rows
from bagging_cli.dataset.structure.timestamps import is_monotonic
from bagging_cli.dataset.training import TrainingTable
from bagging_cli.sampling import draw_subset
from bagging_cli.training.relations import find_linear_relations, find_order_relations

SAMPLE_SIZE, QUANTILE_COUNT = 5000, 20  # bound the cost and the size of a numeric histogram
MAX_WINDOW_COUNT = 5000  # bounds the cost of the shortest windows
MIN_WINDOW_SIZE, MIN_WINDOW_COUNT = 8, 3  # heuristics: smaller values give no usable variation
# Heuristics: a time series is cut into this many periods, and its extremes can move by this
# multiple of their largest change between consecutive periods.
PERIOD_COUNT, MAX_TREND_RATIO = 6, 1.5
RELATION_SAMPLE_SIZE, MAX_RELATED_COLUMN_COUNT = 2000, 64  # bound the search for relations


def profile_table(
    table: TrainingTable, hashes: TableHashes, input_row_count: int, seed: int
) -> list[Profile]:
    """Return a profile for each input column of `table`, a sample of `input_row_count` rows."""
    columns = [(column, bounds.start) for column, bounds in table.schema.iter_feature_slices()]
    time_columns = {
        column.name for column in table.candidates.time_columns if column.source != "cycle"
    }
    time_columns.update(table.candidates.row_number_names)
    timestamps = table.candidates.time_column.values if table.candidates.time_column else None
    time_order = None
    if timestamps is not None:  # hashes break ties, so the file's row order has no effect
        time_order = _sort_rows(timestamps, hashes.rows)

    def complete_profile(item: tuple[tuple[Column, int], Profile]) -> Profile:
        """Add the statistics that depend on the time order and on the unlabeled rows."""
        (column, feature_index), profile = item
        values = table.feature_values[feature_index]
        series = None if time_order is None else values.take(time_order)
        is_time = series is not None and not column.levels and is_monotonic(series)
        if profile.edges:
            if is_time or (isinstance(column, NumberColumn) and column.name in time_columns):
                profile = replace(profile, is_monotonic=True, min_magnitude=_find_step(values))
            if series is not None:
                profile = replace(profile, expected_range=_extend_range(profile, series))
        elif profiles.has_timestamps(column):
            profile = replace(profile, is_monotonic=is_time, expected_range=_compute_range(values))
        if (unlabeled_values := table.unlabeled_values.get(column.name)) is not None:
            codes, train_counts = _assign_bins(np.append(values, unlabeled_values), column, profile)
            bin_counts = np.bincount(codes, minlength=len(train_counts) + 1)
            unseen_count = np.count_nonzero(unlabeled_values % 1 > 0) if column.levels else 0
            variation = _measure_variation(bin_counts[None], train_counts, column)
            unseen_fraction = _round_fraction(unseen_count / len(codes))
            variation = replace(variation, unseen_fraction=unseen_fraction)
            profile = replace(profile, file_variation=variation)
            if value_range := profile.expected_range or profile.edges:
                file_values = np.append(unlabeled_values, value_range)
                profile = replace(profile, expected_range=_compute_range(file_values))
        if series is None:
            return profile
        return _add_windows(profile, column, series, input_row_count / len(series))

    sample_indices = draw_subset(seed, len(table), SAMPLE_SIZE)
    histograms = map_blocks(partial(_profile_block, table, sample_indices), columns, len(table))
    return map_columns(complete_profile, list(zip(columns, histograms, strict=True)), len(table))


def profile_rows(
    table: TrainingTable, table_hashes: TableHashes, column_profiles: Sequence[Profile], seed: int
) -> JointProfile:
    """Count the repeated rows of `table`, and find the relations between its columns."""
    hashes = table_hashes.features.copy()
    if table.unlabeled_values:  # the training file itself must pass the check
        hashes = np.append(hashes, hash_rows(table.unlabeled_values.values()))
    hashes.sort()
    repeat_count = int(np.count_nonzero(hashes[1:] == hashes[:-1]))
    sample_indices = draw_subset(seed, len(table), RELATION_SAMPLE_SIZE)
    numbers, dates = dict[str, FloatArray](), dict[str, FloatArray]()
    for (column, slice_), profile in zip(
        table.schema.iter_feature_slices(), column_profiles, strict=True
    ):
        is_number = isinstance(column, NumberColumn) and not profile.is_monotonic
        sample = numbers if is_number else dates
        if (is_number or profiles.has_timestamps(column)) and len(
            sample
        ) < MAX_RELATED_COLUMN_COUNT:
            sample[column.name] = table.feature_values[slice_.start, sample_indices]
    is_time_series = any(profile.windows for profile in column_profiles)
    relations = [
        *find_order_relations(dates),
        *find_order_relations(numbers),
        *find_linear_relations(numbers, is_time_series),
    ]
    return JointProfile(len(hashes), repeat_count, relations)


def _compute_range(values: FloatArray) -> tuple[float, float]:
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))


def _extend_range(profile: Profile, series: FloatArray) -> tuple[float, float]:
    """Return the range of `profile`, extended to the values that the end of `series` can reach."""
    minimum, maximum = profile.edges[0], profile.edges[-1]
    if len(series := series[~np.isnan(series)]) < PERIOD_COUNT:
        return minimum, maximum
    periods = series[len(series) % PERIOD_COUNT :].reshape(PERIOD_COUNT, -1)
    minima, maxima = periods.min(axis=1), periods.max(axis=1)
    with np.errstate(over="ignore"):
        minimum = min(minimum, minima[-1] - MAX_TREND_RATIO * np.abs(np.diff(minima)).max())
        maximum = max(maximum, maxima[-1] + MAX_TREND_RATIO * np.abs(np.diff(maxima)).max())
    return max(float(minimum), -sys.float_info.max), min(float(maximum), sys.float_info.max)


def _profile_block(
    table: TrainingTable, sample_indices: IndexArray, items: Sequence[tuple[Column, int]]
) -> list[Profile]:
    """Return a profile with the histogram of each (column, feature index) pair in `items`.

    Levels are counted in all rows, and numbers in the rows at `sample_indices`.
    """
    results = dict.fromkeys((index for _, index in items), Profile(len(table)))
    if categories := {index: column for column, index in items if column.levels}:
        layout = BinLayout(list(categories.values()), [()] * len(categories))
        counts = layout.count_values(table.feature_values[list(categories)]).tolist()
        for index, bounds in zip(categories, layout.iter_slices(), strict=True):
            results[index] = Profile(len(table), counts[bounds])
    if numbers := {index: column for column, index in items if profiles.has_histogram(column)}:
        values = table.feature_values[list(numbers)]
        sample = np.sort(values.take(sample_indices, axis=1))
        layout = BinLayout(list(numbers.values()), edges := _select_edges(values, sample))
        counts, magnitudes = layout.count_values(sample).tolist(), _find_min_magnitudes(sample)
        for i, (index, bounds) in enumerate(zip(numbers, layout.iter_slices(), strict=True)):
            results[index] = Profile(len(table), counts[bounds], edges[i], False, magnitudes[i])
    return list(results.values())


def _select_edges(values: FloatArray, sorted_sample: FloatArray) -> list[list[float]]:
    """Return the distinct extremes of each row of `values` and quantiles of `sorted_sample`."""
    sample_sizes = count_by_column(sorted_sample == sorted_sample)[:, None]
    ranks = np.maximum(sample_sizes // QUANTILE_COUNT, 1) * np.arange(1, 2 * QUANTILE_COUNT)
    quantiles = np.take_along_axis(sorted_sample, np.where(ranks < sample_sizes, ranks, 0), 1)
    minima, maxima = (extreme.reduce(values, 1, keepdims=True) for extreme in (np.fmin, np.fmax))
    # Adding 0 turns -0 into 0, since the order in which they sort depends on the processor.
    edges = np.hstack([minima, np.where(ranks < sample_sizes, quantiles, maxima), maxima]) + 0.0
    is_distinct = np.insert(edges[:, 1:] > edges[:, :-1], 0, True, axis=1)
    distinct_edges, edge_ends = edges[is_distinct].tolist(), count_by_column(is_distinct).cumsum()
    return [distinct_edges[start:end] for start, end in pairwise([0, *edge_ends.tolist()])]


def _find_min_magnitudes(sample: FloatArray) -> list[float]:
    """Return the first percentile of the nonzero magnitudes in each row of `sample`, or 0."""
    magnitudes = np.sort(np.abs(sample))
    zero_counts, nonzero_counts = count_by_column(magnitudes == 0), count_by_column(magnitudes > 0)
    ranks = np.where(nonzero_counts, zero_counts + nonzero_counts // 100, 0)
    return np.nan_to_num(magnitudes[np.arange(len(ranks)), ranks]).tolist()


def _find_step(values: FloatArray) -> float:
    """Return the median difference between consecutive distinct `values`, or 0."""
    steps = np.diff(np.sort(values))
    steps = steps[steps > 0]
    return float(np.partition(steps, len(steps) // 2)[len(steps) // 2]) if len(steps) else 0.0


def _sort_rows(timestamps: FloatArray, hashes: RowHashArray) -> IndexArray:
    """Return the row indices in the order of `timestamps`, and then of `hashes`."""
    row_indices = np.argsort(hashes)  # rows with equal hashes have equal values, in any order
    return row_indices[np.argsort(timestamps[row_indices], kind="stable")]


def _assign_bins(values: FloatArray, column: Column, profile: Profile) -> tuple[IndexArray, ...]:
    """Return the bin index of each of `values`, and the training counts in shape (bin_count,).

    A missing value has index bin_count. Infrequent and unseen levels are pooled in the last bin.
    """
    counts = np.array(profile.counts, np.int64)
    if column.levels:
        top_levels = profile.find_frequent_levels(column)
        is_blank = profiles.find_missing_levels(column)
        level_bins = np.where(is_blank, len(top_levels) + 1, len(top_levels))
        level_bins[top_levels] = np.arange(len(top_levels))
        is_known = values == np.floor(values)
        level_codes = np.where(is_known, values, 0).astype(np.intp)
        bin_indices = np.where(is_known, level_bins[level_codes], len(top_levels))
        counts = np.append(counts[top_levels], counts[~is_blank].sum() - counts[top_levels].sum())
    elif profile.edges:
        edge_indices = np.searchsorted(profile.edges, values)
        bin_indices = 2 * edge_indices + (np.append(profile.edges, np.nan)[edge_indices] == values)
    else:
        bin_indices, counts = np.zeros(len(values), np.intp), np.ones(1, np.int64)
    return np.where(np.isnan(values), len(counts), bin_indices), counts


def _measure_variation(counts: IndexArray, train_counts: IndexArray, column: Column) -> Variation:
    """Return the maximum distribution shift and missing fraction over all windows.

    `counts` has shape (window_count, bin_count + 1). The shift is relative to `train_counts`.
    """
    distance = profiles.compute_shift(counts[:, :-1], train_counts, bool(column.levels)).max()
    missing_rate = (counts[:, -1] / counts.sum(axis=1)).max()
    return Variation(int(counts[0].sum()), _round_fraction(distance), _round_fraction(missing_rate))


def _add_windows(profile: Profile, column: Column, series: FloatArray, stride: float) -> Profile:
    """Return `profile` with its variation over windows of doubling size, and its run lengths.

    `series` is sorted by time, and each value represents `stride` input rows.
    """
    bin_indices, train_counts = _assign_bins(series, column, profile)
    window_size = max(MIN_WINDOW_SIZE, len(series) // MAX_WINDOW_COUNT)
    window_count, bin_count, windows = len(series) // window_size, len(train_counts) + 1, []
    bin_indices = bin_indices[len(bin_indices) % window_size :]
    flat_indices = np.arange(window_count).repeat(window_size) * bin_count + bin_indices
    counts = np.bincount(flat_indices, minlength=window_count * bin_count).reshape(-1, bin_count)
    is_new_level = _flag_new_levels(series) if column.levels else np.zeros(len(series), bool)
    while len(counts) >= MIN_WINDOW_COUNT:
        variation = _measure_variation(counts, train_counts, column)
        # Leave-one-out correction: unlike these windows, a new window is not part of the profile.
        distance = _round_fraction(variation.shift * len(counts) / (len(counts) - 1))
        is_new_by_window = is_new_level[-len(counts) * window_size :].reshape(-1, window_size)
        new_rate = _round_fraction(is_new_by_window.mean(1).max())
        input_size = round(window_size * stride)
        windows.append(Variation(input_size, distance, variation.missing_fraction, new_rate))
        counts = counts[len(counts) % 2 :].reshape(-1, 2, bin_count).sum(axis=1)
        window_size *= 2
    run_lengths = _measure_runs(series, stride) if windows else None
    return replace(profile, windows=windows, longest_runs=run_lengths)


def _flag_new_levels(level_codes: FloatArray) -> BoolArray:
    """Return a mask of the rows whose level is absent from the first third of `level_codes`."""
    codes = level_codes.astype(np.intp)
    return np.bincount(codes[: len(codes) // 3], minlength=codes.max() + 1)[codes] == 0


def _measure_runs(series: FloatArray, stride: float) -> tuple[int, int]:
    """Return the maximum run length in `series` of any value and of 0, multiplied by `stride`."""
    series = series[~np.isnan(series)]
    run_starts = np.flatnonzero(series != np.append(np.nan, series[:-1]))
    run_sizes = np.diff(run_starts, append=len(series)) * stride
    return round(run_sizes.max(initial=0)), round(run_sizes[series[run_starts] == 0].max(initial=0))


def _round_fraction(fraction: float) -> float:
    return round(float(fraction), 3)
