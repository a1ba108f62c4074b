"""The resampling designs: rows, groups and blocks of time, within strata and segments."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.records import Key
from bagging_cli.statistics.cells import RowIndices
from bagging_cli.statistics.labels import Segments
from bagging_cli.statistics.resampling import IdArray, Resampler
from bagging_cli.validation.serial_correlation import (
    MAX_VARIANCE_FACTOR,
    CorrelationRange,
    measure_correlation_range,
)

MIN_BLOCK_COUNT = 10  # with fewer, the width of an interval varies too much
# A heuristic: blocks are this many times as long as the longest correlated runs.
BLOCK_LENGTH_FACTOR = 8


@dataclass(frozen=True)
class DesignSummary:
    """What a design draws: `count` of a `unit`. A `column` of None stands for the row order."""

    unit: Annotated[Literal["row", "group", "block"], Key("unit")]
    count: Annotated[int, Key("count")]
    column: Annotated[str | None, Key("column")] = None
    detected: Annotated[bool, Key("detected")] = False


class SegmentSample(NamedTuple):
    """The rows of a segment, their units, and the resampler that draws those units."""

    row_indices: RowIndices
    unit_ids: IdArray
    resampler: Resampler


@dataclass(frozen=True)
class Design:
    """The unit of each row, or None if each row is a unit."""

    summary: DesignSummary
    unit_ids: IdArray | None = None
    has_fixed_row_count: bool = False  # see `Resampler`
    variance_factor: float = 1  # restores the covariance between blocks

    @property
    def has_trend(self) -> bool:
        """Whether even the longest blocks are too correlated for `variance_factor` to correct."""
        return self.variance_factor >= MAX_VARIANCE_FACTOR

    def is_nested(self, codes: AnyArray) -> bool:
        """Return whether all rows of each unit have equal `codes`."""
        return self.unit_ids is None or is_constant_within(self.unit_ids, codes)

    def iter_segments(
        self, segments: Segments, strata: AnyArray | None, seed: int
    ) -> Iterator[SegmentSample]:
        """Yield each segment. The units must be nested in `strata`.

        If units span segments, all segments share their draws, which preserves their covariance.
        Otherwise each segment is drawn by itself.
        """
        shared_resampler = None
        if not self.is_nested(segments.codes):
            shared_resampler = self._build_resampler(slice(None), strata, seed, 0)
        for index in range(len(segments.labels)):
            row_indices = (
                np.flatnonzero(segments.codes == index) if segments.labels[1:] else slice(None)
            )
            if shared_resampler:
                yield SegmentSample(
                    row_indices, shared_resampler.unit_ids[row_indices], shared_resampler
                )
            else:
                resampler = self._build_resampler(row_indices, strata, seed, index)
                yield SegmentSample(row_indices, resampler.unit_ids, resampler)

    def _build_resampler(
        self, row_indices: RowIndices, strata: AnyArray | None, seed: int, substream: int
    ) -> Resampler:
        unit_ids = None if self.unit_ids is None else self.unit_ids[row_indices]
        unit_count = self.summary.count
        if not isinstance(row_indices, slice):
            unit_ids = None if unit_ids is None else _renumber_ids(unit_ids)
            unit_count = len(row_indices) if unit_ids is None else int(unit_ids.max()) + 1
        unit_strata = np.zeros(unit_count, np.uint8 if strata is None else strata.dtype)
        if strata is not None:
            unit_strata[slice(None) if unit_ids is None else unit_ids] = strata[row_indices]
        return Resampler(unit_ids, unit_strata, seed, substream, self.has_fixed_row_count)


def is_constant_within(unit_ids: AnyArray, codes: AnyArray) -> bool:
    unit_codes = np.zeros(unit_ids.max() + 1, codes.dtype)
    unit_codes[unit_ids] = codes
    return bool((unit_codes[unit_ids] == codes).all())


def build_group_design(group_ids: IdArray, column_name: str, is_detected: bool) -> Design:
    summary = DesignSummary("group", int(group_ids.max()) + 1, column_name, is_detected)
    return Design(summary, group_ids)


def build_block_design(
    step_ids: AnyArray,
    segments: Segments,
    score_arrays: Iterable[FloatArray],
    column_name: str | None,
    is_detected: bool,
) -> Design:
    """Divide time into blocks that are long enough to contain the correlation of `score_arrays`.

    `step_ids` has the rank of each row's timestamp. If each segment is one period, such as before
    and after a change, each is divided by itself.
    """
    step_count = int(step_ids.max()) + 1

    def sum_steps(scores: FloatArray) -> AnyArray:
        return np.bincount(step_ids, scores)

    ranges = map(measure_correlation_range, map(sum_steps, score_arrays))
    run_length = (longest_range := max(ranges, default=CorrelationRange())).run_length
    # The cube root is the optimal rate for correlation that is too weak to be measured.
    block_length = max(BLOCK_LENGTH_FACTOR * run_length, round(step_count ** (1 / 3)))
    period_lengths = _measure_periods(step_ids, step_count, segments)
    block_sizes = np.concatenate([_split_period(n, block_length) for n in period_lengths])
    block_ids = np.repeat(np.arange(len(block_sizes), dtype=np.int32), block_sizes)
    return Design(
        DesignSummary("block", len(block_sizes), column_name, is_detected),
        block_ids[step_ids],
        has_fixed_row_count=step_count == len(step_ids),
        variance_factor=longest_range.compute_variance_factor(float(block_sizes.mean())),
    )


def _measure_periods(step_ids: AnyArray, step_count: int, segments: Segments) -> list[int]:
    """Return the step count of each segment if they follow one another, or else `step_count`."""
    step_codes = np.zeros(step_count, segments.codes.dtype)
    step_codes[step_ids] = segments.codes
    period_ends = np.append(np.flatnonzero(np.diff(step_codes)) + 1, step_count)
    if len(period_ends) > len(segments.labels) or (step_codes[step_ids] != segments.codes).any():
        return [step_count]
    return np.diff(period_ends, prepend=0).tolist()


def _split_period(step_count: int, block_length: int) -> AnyArray:
    """Return the step count of each block. The counts differ by at most 1."""
    block_count = min(step_count, max(MIN_BLOCK_COUNT, step_count // block_length))
    return np.diff(np.arange(block_count + 1) * step_count // block_count)


def _renumber_ids(unit_ids: IdArray) -> IdArray:
    return (np.cumsum(np.bincount(unit_ids) > 0, dtype=np.int32) - 1)[unit_ids]
