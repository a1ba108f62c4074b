"""Block bootstrap confidence intervals.

Rows are summed into blocks and the blocks are resampled, so that the cost of resampling does not
depend on the row count.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.records import Key
from bagging_cli.sampling import Stream, draw_permutation, draw_resample_counts, make_rng
from bagging_cli.significance import compute_wilson_interval
from bagging_cli.statistics.intervals import compute_percentile_interval

MAX_BLOCK_COUNT = 1000  # Bounds the size of the resampling matrix.
RESAMPLE_COUNT = 1000  # Bootstrap resamples per interval; 25 lie beyond each bound.
# A heuristic: time-ordered rows are resampled in this many contiguous periods, each long enough to
# contain the autocorrelation of the errors.
PERIOD_COUNT = 12
CONFIDENCE_LEVEL = 0.95  # The nominal coverage of every reported interval.

type Sums = dict[str, FloatArray]


class Blocks:
    """A random partition of rows into blocks. Rows with equal `group_ids` are in the same block.

    The number of rows (or groups) per block differs by at most 1 between blocks.
    """

    def __init__(
        self, row_count: int, group_ids: IndexArray | None = None, max_count: int = MAX_BLOCK_COUNT
    ) -> None:
        group_codes = None if group_ids is None else np.unique(group_ids, return_inverse=True)[1]
        group_count = row_count if group_codes is None else int(group_codes.max()) + 1
        self.block_count = min(group_count, max_count)
        block_ids = np.zeros(group_count, np.int64)
        if max_count > 1:
            rng = make_rng(0, Stream.SHUFFLE)
            block_ids = draw_permutation(rng, group_count) % self.block_count
        self._block_ids = block_ids if group_codes is None else block_ids[group_codes]

    def sum_rows(self, row_terms: AnyArray | None) -> FloatArray:
        """Return the per-block sums of `row_terms`, or the block sizes if `row_terms` is None."""
        return np.bincount(self._block_ids, row_terms, self.block_count).astype(float)

    def count_codes(
        self, codes: AnyArray, code_count: int, row_terms: AnyArray | None = None
    ) -> FloatArray:
        """Sum `row_terms` for each block and each value of `codes`. None counts the rows.

        The result has shape (block_count, code_count).
        """
        cell_indices = self._block_ids * code_count + codes
        cell_counts = np.bincount(cell_indices, row_terms, self.block_count * code_count)
        return cell_counts.reshape(self.block_count, code_count).astype(float)

    @staticmethod
    def sum_blocks(sums_by_name: Sums) -> Sums:
        """Sum each array in `sums_by_name` over its first axis, which has length block_count."""
        return {name: block_sums.sum(axis=0) for name, block_sums in sums_by_name.items()}

    def resample_sums(self, sums_by_name: Sums) -> Sums:
        """Return the sum of each array in `sums_by_name` over the blocks of each resample.

        Input arrays have shape (block_count, ...), and output arrays have shape (RESAMPLE_COUNT,
        ...).
        """
        return {name: self._draw_counts @ block_sums for name, block_sums in sums_by_name.items()}

    @cached_property
    def _draw_counts(self) -> FloatArray:
        """The draw count of each block per resample, of shape (RESAMPLE_COUNT, block_count)."""
        rng = make_rng(0, Stream.RESAMPLE)
        return draw_resample_counts(rng, np.array([self.block_count]), RESAMPLE_COUNT)


def assign_resampling_groups(
    group_ids: IndexArray | None, timestamps: FloatArray | None
) -> IndexArray | None:
    """Return each row's time period, or `group_ids` if `timestamps` is None.

    Errors are autocorrelated in time, so contiguous periods are resampled instead of rows.
    """
    if timestamps is None:
        return group_ids
    time_ranks = np.argsort(np.argsort(timestamps, kind="stable"))
    return time_ranks * min(PERIOD_COUNT, len(timestamps)) // len(timestamps)


def to_finite_float(value: Any) -> float | None:
    """Convert `value` to a float, or to None if it is None, NaN or infinite."""
    return float(value) if value is not None and math.isfinite(value) else None


def compute_interval(replicates: FloatArray) -> tuple[float | None, float | None]:
    """Return the percentile interval of the finite bootstrap `replicates`, or (None, None)."""
    if not len(finite_values := replicates[np.isfinite(replicates)]):
        return None, None
    return compute_percentile_interval(finite_values, CONFIDENCE_LEVEL)


@dataclass(frozen=True)
class Estimate:
    """A metric's value, its confidence bounds, and its value for a constant predictor."""

    value: Annotated[float | None, Key("value")]
    low: Annotated[float | None, Key("low")]
    high: Annotated[float | None, Key("high")]
    baseline: Annotated[float | None, Key("baseline")]

    @classmethod
    def from_bootstrap(
        cls, statistic: Any, replicates: Any, baseline: Any, trial_count: float | None
    ) -> Estimate:
        """Build the estimate of `statistic` from its bootstrap `replicates`.

        If `statistic` is a proportion, `trial_count` is its denominator. The interval is then
        extended to contain the Wilson interval, because the bootstrap interval has zero width for a
        proportion of 0 or 1.
        """
        value, baseline = to_finite_float(statistic), to_finite_float(baseline)
        lower_bound, upper_bound = compute_interval(replicates)
        if value is None or lower_bound is None or upper_bound is None:
            return cls(value, None, None, baseline)
        if trial_count is not None:
            wilson_low, wilson_high = compute_wilson_interval(value, trial_count).tolist()
            lower_bound, upper_bound = min(lower_bound, wilson_low), max(upper_bound, wilson_high)
        return cls(value, min(lower_bound, value), max(upper_bound, value), baseline)
