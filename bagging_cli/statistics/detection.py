"""Find the repeated entities and the serial correlation that an interval must allow for."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.dataset.columns.encoder import RawColumn
from bagging_cli.dataset.structure import timestamps
from bagging_cli.dataset.structure.timestamps import TimeColumn
from bagging_cli.errors import BaggingError
from bagging_cli.statistics import designs
from bagging_cli.statistics.cells import RowIndices
from bagging_cli.statistics.designs import Design
from bagging_cli.statistics.labels import Segments, read_keys
from bagging_cli.statistics.reading import ColumnSource
from bagging_cli.statistics.statistic import Statistic
from bagging_cli.validation import serial_correlation
from bagging_cli.validation.clustering import encode_groups, measure_clustering

RANK_GRID_SIZE = 256  # scores are ranks among this many quantiles
CHUNK_SIZE = 1 << 20  # rows; bounds the temporary arrays of scoring
# In a large table that is sorted by time, the row order replaces timestamps that are mostly this
# distinct. Reading millions of distinct texts would take most of the time and memory.
MIN_DISTINCT_FRACTION = 1 / 16


class GroupFinding(NamedTuple):
    """The design for detected entities, or else the category with the most correlated rows."""

    design: Design | None = None
    category_name: str | None = None


class StructureDetector:
    """Tests the inputs of `statistics` for dependence, on a sample of the rows of `source`.

    Differences between `segments` or `strata` are no dependence. The columns at `excluded_indices`
    have another role.
    """

    def __init__(
        self,
        source: ColumnSource,
        statistics: Sequence[Statistic],
        segments: Segments,
        strata: AnyArray | None,
        excluded_indices: set[int],
    ) -> None:
        self._source, self._statistics, self._segments = source, statistics, segments
        self._strata, self._excluded_indices = strata, excluded_indices

    def detect_groups(self) -> GroupFinding:
        """Find the entities with the largest design effect. Column names play no part."""
        date_indices = {i for i, column in self._time_columns.items() if column.source == "date"}
        clusterings = {}
        for i, column in self._candidates.items():
            if i not in date_indices and self._scores:
                keys, is_numeric = _read_candidate_keys(column)
                if clustering := measure_clustering(keys, is_numeric, self._scores):
                    clusterings[i] = *clustering, column.name
        if not clusterings:
            return GroupFinding()
        column_index = max(clusterings, key=clusterings.__getitem__)
        is_entity, _, name = clusterings[column_index]
        if not is_entity:
            return GroupFinding(category_name=name)
        group_ids = encode_groups(read_keys(self._read_all_rows(column_index)))
        return GroupFinding(designs.build_group_design(group_ids, name, is_detected=True))

    def detect_blocks(self) -> Design | None:
        """Find serial correlation in a date, in a counter, or else in the row order."""
        indices_by_name = {column.name: i for i, column in self._time_columns.items()}
        for column in timestamps.rank_time_columns(self._time_columns.values()):
            if self._has_time_effect(indices_by_name[column.name], column):
                return self._build_blocks(indices_by_name[column.name], column, is_detected=True)
        if not self._has_order_effect(None, None):
            return None
        return self._divide_steps(self._get_row_ranks(), None, is_detected=True)

    def build_blocks(self, column_index: int) -> Design:
        """Return the design for the time column at `column_index`, which an option names."""
        raw_column = self._source.read_sample([column_index])[column_index]
        column = timestamps.parse_time_column(raw_column, self._source.raw_table.get_hints())
        return self._build_blocks(column_index, column, is_detected=False)

    @cached_property
    def _candidates(self) -> dict[int, RawColumn]:
        return self._source.read_sample(self._source.select_candidates(self._excluded_indices))

    @cached_property
    def _time_columns(self) -> dict[int, TimeColumn]:
        time_columns = {}
        for column_index, column in self._candidates.items():
            with suppress(BaggingError):  # the statistics do not need this column
                if time_column := timestamps.detect_time_column(column):
                    time_columns[column_index] = time_column
        return time_columns

    @cached_property
    def _scores(self) -> list[FloatArray]:
        return list(self._iter_scores(self._source.sample_indices))

    def _iter_inputs(self, row_indices: RowIndices) -> Iterator[FloatArray]:
        return (
            values
            for statistic in self._statistics
            for values in statistic.iter_inputs(row_indices)
        )

    def _iter_scores(self, row_indices: RowIndices) -> Iterator[FloatArray]:
        """Yield the ranks of each input, centered within each segment and each stratum."""
        code_arrays = [
            codes[row_indices]
            for codes in (self._segments.codes, self._strata)
            if codes is not None
        ]
        return (_compute_scores(values, *code_arrays) for values in self._iter_inputs(row_indices))

    def _has_time_effect(self, column_index: int, column: TimeColumn) -> bool:
        step_ids = _rank_timestamps(column.values)
        if step_ids.max() + 1 < designs.MIN_BLOCK_COUNT or not self._scores:
            return False
        if column.source != "date":
            return self._has_order_effect(column_index, step_ids)
        return measure_clustering(column.values, False, self._scores) is not None or any(
            serial_correlation.has_serial_correlation(scores, step_ids, ignores_trend=False)
            for scores in self._scores
        )

    def _has_order_effect(self, column_index: int | None, step_ids: AnyArray | None) -> bool:
        """Test an order that may be the result of sorting, beyond what sorting would explain."""

        def is_correlated(scores: FloatArray) -> bool:
            return serial_correlation.has_serial_correlation(scores, step_ids, ignores_trend=True)

        if not any(map(is_correlated, self._scores)):
            return False
        row_indices = self._source.sample_indices
        columns = [
            read_keys(column)[row_indices] for column in self._source.raw_table.columns.values()
        ]
        columns += [read_keys(c) for i, c in self._candidates.items() if i != column_index]
        run_ids = serial_correlation.find_sort_runs(columns, len(self._scores[0]))
        cell_ids = _combine_codes(run_ids, self._segments.codes[row_indices])
        return any(
            not serial_correlation.is_sorted_within_runs(values, run_ids)
            and is_correlated(_compute_scores(values, cell_ids))
            for values in self._iter_inputs(row_indices)
        )

    def _read_all_rows(self, column_index: int) -> RawColumn:
        if self._source.is_sampled:
            return self._source.read_column(column_index)
        return self._candidates[column_index]

    def _get_row_ranks(self) -> AnyArray:
        return np.arange(self._source.row_count, dtype=np.int32)

    def _build_blocks(self, column_index: int, column: TimeColumn, is_detected: bool) -> Design:
        """Return the design for a time column, of which `column` has the sample."""
        if self._source.is_sampled:
            is_distinct = np.mean(np.diff(column.values) != 0) > MIN_DISTINCT_FRACTION
            if is_distinct and timestamps.is_monotonic(column.values):
                return self._divide_steps(self._get_row_ranks(), column.name, is_detected)
            hints = self._source.raw_table.get_hints()
            column = timestamps.parse_time_column(self._source.read_column(column_index), hints)
        step_ids = _rank_timestamps(column.values)
        if step_ids.max() + 1 < designs.MIN_BLOCK_COUNT:  # blocks must then divide equal timestamps
            step_ids[np.argsort(step_ids, kind="stable")] = self._get_row_ranks()
        return self._divide_steps(step_ids, column.name, is_detected)

    def _divide_steps(self, step_ids: AnyArray, name: str | None, is_detected: bool) -> Design:
        score_arrays = self._iter_scores(slice(None))
        return designs.build_block_design(step_ids, self._segments, score_arrays, name, is_detected)


def _read_candidate_keys(column: RawColumn) -> tuple[FloatArray, bool]:
    """Return the keys of `column`, and whether they are its values as numbers."""
    numbers = column.take_numbers(slice(None))
    return (read_keys(column), False) if numbers is None else (numbers, True)


def _compute_scores(values: FloatArray, *code_arrays: AnyArray) -> FloatArray:
    """Return the approximate ranks of `values`, centered within equal codes of each array.

    Ranks limit the influence of outliers. A missing value has the score 0.
    """
    finite_values = values[is_finite := np.isfinite(values)]
    grid = finite_values[:: 1 + len(finite_values) // RANK_GRID_SIZE]
    grid = np.sort(np.append(grid, finite_values.min(initial=np.inf)))  # a rare minimum has rank 0
    del finite_values
    scores = np.empty(len(values))
    chunks = [slice(start, start + CHUNK_SIZE) for start in range(0, len(values), CHUNK_SIZE)]
    for chunk in chunks:
        scores[chunk] = grid.searchsorted(values[chunk]) * is_finite[chunk]
    for codes in code_arrays:
        code_count = int(codes.max()) + 1
        sums, counts = (
            sum(np.bincount(codes[chunk], terms[chunk], code_count) for chunk in chunks)
            for terms in (scores, is_finite)
        )
        means = sums / np.maximum(counts, 1)
        for chunk in chunks:
            scores[chunk] -= means[codes[chunk]] * is_finite[chunk]
    return scores


def _combine_codes(codes: AnyArray, other_codes: AnyArray) -> AnyArray:
    return np.unique(codes * (int(other_codes.max()) + 1) + other_codes, return_inverse=True)[1]


def _rank_timestamps(values: FloatArray) -> AnyArray:
    """Return the rank of each of `values` among the distinct ones. NaN is the last."""
    return np.unique(values).searchsorted(values).astype(np.int32)
