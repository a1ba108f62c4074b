"""Summarize the columns of new rows for comparison with their training profiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.checks.findings import MAX_REPORTED_LINES
from bagging_cli.dataset.column_tasks import count_by_column
from bagging_cli.dataset.diagnostics import Diagnostics
from bagging_cli.dataset.extreme_values import compute_limits
from bagging_cli.dataset.profiles import BinLayout, Profile, Variation, find_missing_levels
from bagging_cli.dataset.reference import ColumnReference
from bagging_cli.dataset.schema import Schema
from bagging_cli.io.table import LINE_BITS


class ColumnSummary(NamedTuple):
    """The statistics of one column of new rows."""

    # The training and the new counts, in shape (2, bin_count), with 0 for the missing levels.
    histograms: IndexArray
    train_size: int  # the sum of the training histogram
    new_size: int  # the sum of the new histogram
    binned_count: int  # `new_size` plus the rows with a missing level
    shift: float  # `compute_shift` of the histograms, up to rounding errors
    present_count: int  # non-missing values
    out_of_range_count: int  # values outside the expected range
    near_zero_count: int  # nonzero values up to a third of training's lowest typical magnitude
    zero_count: int
    minimum: float
    maximum: float
    median_step: float  # between consecutive distinct values of a time index
    out_of_range_lines: IndexArray


@dataclass
class TableSummary:
    """The statistics of all columns that can be accumulated over batches."""

    bin_counts: IndexArray  # in the `BinLayout` of the profiles
    counts: IndexArray  # (4, column_count): from `present_count` to `zero_count` of `ColumnSummary`
    minima: FloatArray
    maxima: FloatArray
    median_steps: FloatArray
    # (2, cell_count): the column index and line number of the first cells outside each range
    out_of_range_cells: IndexArray

    def add_batch(self, other: TableSummary) -> None:
        """Merge `other`, the summary of the next batch of rows, into this summary in place."""
        is_needed = self.counts[1, other.out_of_range_cells[0]] < MAX_REPORTED_LINES
        new_cells = other.out_of_range_cells[:, is_needed]
        self.out_of_range_cells = np.hstack([self.out_of_range_cells, new_cells])
        self.bin_counts += other.bin_counts
        self.counts += other.counts
        self.minima = np.fmin(self.minima, other.minima)
        self.maxima = np.fmax(self.maxima, other.maxima)
        self.median_steps = np.where(self.median_steps, self.median_steps, other.median_steps)


class TableSummarizer:
    """Summarizes the inputs of `schema`, in the bins and the ranges of their `profiles`."""

    def __init__(self, schema: Schema, profiles: Sequence[Profile]) -> None:
        self._columns, self._profiles = schema.inputs, profiles
        self._feature_indices = np.cumsum([0, *schema.feature_counts[:-1]])
        self._layout = BinLayout(schema.inputs, [profile.edges for profile in profiles])
        # Nothing compares true with NaN, so a column without edges gets counts of 0.
        limits = [
            (*compute_limits(column, profile)[:2], profile.min_magnitude / 3, 0)
            if profile.edges
            else (np.nan,) * 4
            for column, profile in zip(schema.inputs, profiles, strict=True)
        ]
        self._limits = np.array(limits).T[..., None]
        self._time_indices = [
            i for i, profile in enumerate(profiles) if profile.is_monotonic and profile.edges
        ]

    def summarize_batch(self, feature_values: FloatArray, line_ids: IndexArray) -> TableSummary:
        """Summarize one batch. The low LINE_BITS bits of `line_ids` are its line numbers."""
        values = feature_values
        if len(values) > len(self._feature_indices):
            values = values[self._feature_indices]
        lower_limits, upper_limits, near_zero_limits, zeros = self._limits
        is_outside = (values < lower_limits) | (values > upper_limits)
        is_near_zero = (values >= -near_zero_limits) & (values <= near_zero_limits)
        masks = values == values, is_outside, is_near_zero, values == zeros
        counts = np.array(list(map(count_by_column, masks)))
        counts[2] -= counts[3]
        minima, maxima = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        median_steps = np.zeros(len(values))
        for i in self._time_indices:
            if minima[i] < maxima[i]:
                median_steps[i] = np.nanmedian(np.diff(np.unique(values[i])))
        column_indices, row_indices = np.divmod(np.flatnonzero(is_outside), values.shape[1])
        ranks = np.arange(len(row_indices)) - (counts[1].cumsum() - counts[1])[column_indices]
        cells = np.array([column_indices, line_ids[row_indices] % (1 << LINE_BITS)])
        bin_counts, cells = self._layout.count_values(values), cells[:, ranks < MAX_REPORTED_LINES]
        return TableSummary(bin_counts, counts, minima, maxima, median_steps, cells)

    def split_summary(self, summary: TableSummary) -> Iterator[ColumnSummary]:
        """Return the statistics of each column in `summary`, which covers all rows."""
        column_count, slices = len(self._columns), list(self._layout.iter_slices())
        train_counts = chain.from_iterable(profile.counts for profile in self._profiles)
        histograms = np.array([np.fromiter(train_counts, np.int64), summary.bin_counts])
        for column, bounds in zip(self._columns, slices, strict=True):
            if column.levels:
                histograms[:, bounds] *= ~find_missing_levels(column)
        column_ids = np.arange(column_count).repeat(self._layout.bin_counts)
        sizes = [
            np.bincount(column_ids, row, column_count) for row in (*histograms, summary.bin_counts)
        ]
        column_indices, line_numbers = summary.out_of_range_cells
        line_numbers = line_numbers[np.argsort(column_indices, kind="stable")]
        line_offsets = np.bincount(column_indices, minlength=column_count).cumsum().tolist()
        return map(
            ColumnSummary,
            (histograms[:, bounds] for bounds in slices),
            *np.array(sizes, np.int64).tolist(),
            self._compute_shifts(histograms, np.array(sizes[:2]), column_ids).tolist(),
            *summary.counts.tolist(),
            *np.array([summary.minima, summary.maxima, summary.median_steps]).tolist(),
            (line_numbers[i:j][:MAX_REPORTED_LINES] for i, j in pairwise([0, *line_offsets])),
        )

    def _compute_shifts(
        self, histograms: IndexArray, sizes: FloatArray, column_ids: IndexArray
    ) -> FloatArray:
        """Return the shift of each column, or 1 if one of its `histograms` is empty.

        `sizes` has the sums of the histograms, and `column_ids` the column of each bin.
        """
        has_rows = sizes.all(axis=0)
        train_fractions, new_fractions = histograms * (has_rows / sizes.clip(1))[:, column_ids]
        # The differences of each column sum to 0, so one cumulative sum serves all columns.
        differences, distances = new_fractions - train_fractions, np.zeros(len(has_rows))
        np.maximum.at(distances, column_ids, np.abs(differences.cumsum()))
        variations = np.bincount(column_ids, np.abs(differences), len(has_rows)) / 2
        is_category = [bool(column.levels) for column in self._columns]
        return np.where(has_rows, np.where(is_category, variations, distances), 1)


@dataclass(frozen=True)
class ColumnComparison(ColumnReference):
    """One column's training profile and its statistics in the new rows."""

    summary: ColumnSummary
    diagnostics: Diagnostics

    @cached_property
    def expected_variation(self) -> Variation:
        """The largest variation in a training window of about `diagnostics.row_count` rows."""
        return self.profile.estimate_variation(self.diagnostics.row_count)

    @property
    def unseen_count(self) -> int:
        """The number of non-missing values of a category that match no training level."""
        return self.summary.present_count - self.summary.binned_count
