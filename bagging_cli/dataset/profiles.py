"""Summary statistics of each training column, used by `check` to detect distribution shift."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise, starmap
from operator import attrgetter, lt
from typing import Annotated, Any

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.bin_counting import count_bins
from bagging_cli.dataset.columns.category import BLANK_TOKENS
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.columns.date_format import DATE_PARTS
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.columns.text import TextColumn
from bagging_cli.records import Key

MAX_COMPARED_LEVEL_COUNT = 12  # a heuristic: rarer levels are pooled into one bin
MAX_STORED_COUNT = 2**40  # a larger count in a bundle indicates corruption


@dataclass(frozen=True)
class Variation:
    """The largest deviations from a profile, as fractions, in `row_count` training rows."""

    row_count: Annotated[int, Key("rows")] = 0
    shift: Annotated[float, Key("shift")] = 0.0  # see `compute_shift`
    missing_fraction: Annotated[float, Key("missing")] = 0.0
    # The fraction of rows whose level is absent from the first third of the rows.
    unseen_fraction: Annotated[float, Key("new")] = 0.0


@dataclass(frozen=True)
class Profile:
    """The training distribution of one column.

    `counts` contains the row count of each level or histogram bin, and is empty for a date column.
    """

    row_count: Annotated[int, Key("rows")]
    counts: Annotated[list[int], Key("counts")] = field(default_factory=list)
    # The bin edges, from the minimum to the maximum.
    edges: Annotated[list[float], Key("edges")] = field(default_factory=list)
    is_monotonic: Annotated[bool, Key("is_clock")] = False
    # The 1st percentile of the nonzero magnitudes, or the median step of a monotonic column.
    min_magnitude: Annotated[float, Key("smallest")] = 0.0
    # The deviation of the complete file, including its unlabeled rows.
    file_variation: Annotated[Variation | None, Key("with_unlabelled")] = None
    # The deviations in windows of consecutive rows, by ascending window size.
    windows: Annotated[list[Variation], Key("windows")] = field(default_factory=list)
    # The length of the longest run of one value, and of zeros.
    longest_runs: Annotated[tuple[int, int] | None, Key("runs")] = None
    # The range of the values, extended by the unlabeled rows and by the trend of a time series.
    # For a number, None stands for the range of `edges`.
    expected_range: Annotated[tuple[float, float] | None, Key("range")] = None

    def estimate_variation(self, row_count: int) -> Variation:
        """Return the maximum deviations in training windows of approximately `row_count` rows."""
        windows = [window for window in self.windows if window.row_count <= row_count]
        variations = [*(windows[-1:] or self.windows[:1]), self.file_variation or Variation()]
        deviations = map(attrgetter("shift", "missing_fraction", "unseen_fraction"), variations)
        return Variation(row_count, *map(max, zip(*deviations, strict=True)))

    def find_frequent_levels(self, column: Column) -> IndexArray:
        """Return the codes of the most frequent non-missing levels with at least 1% of the rows."""
        level_counts = np.where(find_missing_levels(column), 0, self.counts)
        level_codes = np.argsort(-level_counts, kind="stable")[:MAX_COMPARED_LEVEL_COUNT]
        return level_codes[level_counts[level_codes] >= max(0.01 * level_counts.sum(), 1)]

    def is_valid_for(self, column: Column) -> bool:
        """Return whether this profile, as loaded from a bundle, is consistent with `column`."""
        is_binned = has_histogram(column)
        variations = filter(None, [*self.windows, self.file_variation])
        statistics = [value for variation in variations for value in vars(variation).values()]
        statistics += self.longest_runs or ()
        minimum, maximum = self.expected_range or (0, 0)
        return (
            len(self.counts) == (2 * len(self.edges) + 1 if is_binned else len(column.levels))
            and bool(self.edges) == is_binned
            and all(map(lt, self.edges, self.edges[1:]))
            and all(map(math.isfinite, [*self.edges, self.min_magnitude, minimum, maximum]))
            and minimum <= maximum
            and all(0 <= value < MAX_STORED_COUNT for value in statistics)
            and 0 <= column.missing_count <= self.row_count < MAX_STORED_COUNT
            and self.row_count > 0
            and 0 <= min(self.counts, default=0) <= max(self.counts, default=0) <= self.row_count
        )


def has_histogram(column: Column) -> bool:
    """Return whether the profile of `column` has bin edges. Text is binned by its word count."""
    return isinstance(column, (NumberColumn, TextColumn))


def has_timestamps(column: Column) -> bool:
    """Return whether the first feature of `column` is a Unix time."""
    return isinstance(column, DateColumn) and tuple(column.parts) == DATE_PARTS


def find_missing_levels(column: Column) -> BoolArray:
    """Return the mask of the levels of `column` that denote a missing value."""
    return np.fromiter(map(BLANK_TOKENS.__contains__, column.levels), bool)


class BinLayout:
    """The bins of several columns, whose histograms are concatenated in one array.

    A column with n > 0 `edges` has 2 * n + 1 bins: each edge is a bin of its own, and the other
    bins are the open intervals that the edges delimit. A category has a bin for each level.
    """

    def __init__(self, columns: Sequence[Column], edges: Sequence[Sequence[float]]) -> None:
        edge_counts = np.fromiter(map(len, edges), np.int64)
        level_counts = np.array([len(column.levels) for column in columns], np.int64)
        self.bin_counts = np.where(edge_counts, 2 * edge_counts + 1, level_counts)
        self._edges = np.fromiter(chain.from_iterable(edges), float)
        self._edge_offsets = np.cumulative_sum(edge_counts, include_initial=True)
        self._bin_offsets = np.cumulative_sum(self.bin_counts, include_initial=True)

    def count_values(self, values: FloatArray) -> IndexArray:
        """Return the histograms of `values`, which has shape (column_count, row_count).

        Missing values are not counted, nor are unseen levels, which have fractional codes.
        """
        values = np.ascontiguousarray(values)
        return count_bins(values, self._edges, self._edge_offsets, self._bin_offsets)

    def iter_slices(self) -> Iterator[slice]:
        """Return the slice of each column's bins."""
        return starmap(slice, pairwise(self._bin_offsets.tolist()))


def compute_shift(bin_counts: Any, training_counts: Any, is_categorical: bool) -> Any:
    """Return the distance between each histogram in `bin_counts` and `training_counts`.

    `bin_counts` has shape (..., bin_count). The metric is the total variation distance if
    `is_categorical`, and the Kolmogorov-Smirnov statistic otherwise.
    """
    bin_fractions = bin_counts / np.maximum(bin_counts.sum(-1, keepdims=True), 1)
    deltas = bin_fractions - training_counts / max(training_counts.sum(), 1)
    shift = np.abs(deltas).sum(-1) / 2 if is_categorical else np.abs(deltas.cumsum(-1)).max(-1)
    return np.where(bin_counts.any(-1), shift, 0)
