"""Find the values of new rows that lie far outside the range that training suggests.

A distance beyond that range is measured in tail lengths. The tail length of each side is the span
of its outermost 5 to 10% of the training values, so a heavy tail gets a wide margin and a hard
bound gets a narrow one.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.columns.number_format import DAY_SECONDS, YEAR_SECONDS
from bagging_cli.dataset.profiles import Profile
from bagging_cli.dataset.reference import PRIOR_COUNT, ColumnReference
from bagging_cli.dataset.schema import Schema
from bagging_cli.errors import format_count

# All of these are heuristics. A column is reported if, for some tier, the values beyond DISTANCES
# are significantly many and at least MIN_FRACTIONS of all values.
DISTANCES = np.array([0.25, 3, 30, 300])
MIN_FRACTIONS = np.array([0.25, 0.001, 0.001, 0.001])
FAR_TIER_INDEX = 1  # a value below a column's floor counts as at least this far out
CONSTANT_TAIL_RATIO = 4  # the tail length of a constant column, relative to its magnitude
MIN_DATE_MARGIN = 10 * YEAR_SECONDS  # dates can move by this, or by the span of the training dates
# A column that starts at this multiple of its span is never negative. A counter never restarts.
MIN_OFFSET_RATIO = 10


class Limits(NamedTuple):
    """The expected range of a column, and the tail length on each side."""

    minimum: float = -math.inf
    maximum: float = math.inf
    lower_tail: float = 0.0
    upper_tail: float = 0.0
    floor: float = -math.inf  # such as 0 for an amount; a lower value is extreme at any distance
    hard_floor: float = -math.inf  # a lower value is beyond all DISTANCES


def compute_limits(column: Column, profile: Profile) -> Limits:
    """Return the limits for new values of `column`. They are infinite if any value can occur."""
    if isinstance(column, DateColumn) and profile.expected_range:
        start, end = profile.expected_range
        margin = max(end - start, MIN_DATE_MARGIN)
        floor = DAY_SECONDS if start > YEAR_SECONDS else -math.inf  # a reset clock reads 1970
        return Limits(start - margin, end + margin, YEAR_SECONDS, YEAR_SECONDS, floor)
    if not isinstance(column, NumberColumn):
        return Limits()
    edges = profile.edges
    width = edges[-1] - edges[0]
    if profile.is_monotonic:
        return Limits(edges[0] / 2) if edges[0] > MIN_OFFSET_RATIO * width else Limits()
    # A bundle without an expected range does not record how fast its time series moved.
    margin = width if profile.windows else 0
    minimum, maximum = profile.expected_range or (edges[0] - margin, edges[-1] + margin)
    if not width:
        tail = CONSTANT_TAIL_RATIO * max(abs(edges[0]), 1)
        return Limits(minimum, maximum, tail, tail)
    # The edge next to an extreme can be a single row away from it.
    step = 2 if len(edges) > 10 else 1
    floor = min(minimum, 0) if edges[0] >= 0 else -math.inf
    tails = edges[step] - edges[0], edges[-1] - edges[-1 - step]
    hard_floor = floor if edges[0] > MIN_OFFSET_RATIO * width else -math.inf
    return Limits(minimum, maximum, *tails, floor, hard_floor)


class ExtremeValueCounter:
    """Counts the values of each input of `schema` that lie beyond each of DISTANCES."""

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, schema: Schema, profiles: Mapping[str, Profile]) -> None:
        self._feature_indices = np.cumsum([0, *schema.feature_counts[:-1]])
        limits = [compute_limits(column, profiles[column.name]) for column in schema.inputs]
        minima, maxima, lower_tails, upper_tails, floors, hard_floors = np.array(limits).T[
            ..., None
        ]
        # The bounds and the counts have shape (input_count, tier_count).
        self._lower_bounds = np.maximum(minima - lower_tails * DISTANCES, hard_floors)
        self._upper_bounds = maxima + upper_tails * DISTANCES
        floor_tiers = self._lower_bounds[:, : FAR_TIER_INDEX + 1]
        np.maximum(floor_tiers, floors, out=floor_tiers)
        self._counts = np.zeros(self._lower_bounds.shape, np.int64)

    def add_counts(self, counts: IndexArray | int) -> None:
        """Add a result of `count_values`, or a sum of them."""
        self._counts += counts

    def count_values(self, feature_values: FloatArray) -> IndexArray:
        """Return the counts for one batch, without recording them."""
        minima = np.fmin.reduce(feature_values, axis=1, initial=np.inf)[self._feature_indices]
        maxima = np.fmax.reduce(feature_values, axis=1, initial=-np.inf)[self._feature_indices]
        is_outside = (minima < self._lower_bounds[:, 0]) | (maxima > self._upper_bounds[:, 0])
        indices = np.flatnonzero(is_outside)
        values = feature_values[self._feature_indices[indices], None]
        lower_bounds, upper_bounds = self._lower_bounds[indices], self._upper_bounds[indices]
        is_extreme = (values < lower_bounds[..., None]) | (values > upper_bounds[..., None])
        counts = np.zeros_like(self._counts)
        counts[indices] = np.count_nonzero(is_extreme, axis=2)
        return counts

    def get_far_count(self, index: int) -> int:
        """Return how many values of the input at `index` are several tail lengths outside."""
        return int(self._counts[index, FAR_TIER_INDEX])

    def describe_column(self, index: int, reference: ColumnReference, value_count: int) -> str:
        """Describe the extreme values among the `value_count` values of the input at `index`.

        Return an empty string if they are too few, or could be due to chance.
        """
        if not (counts := self._counts[index])[0]:
            return ""
        column, profile = reference.column, reference.profile
        # A Pareto tail of index 1 is heavier than that of nearly any real column. Under it, the
        # number of new values beyond a distance has about a geometric distribution.
        train_size = max(profile.row_count - column.missing_count, 1)
        evidence = counts * np.log1p(train_size * (1 + DISTANCES) / value_count)
        is_reported = evidence > reference.critical_value
        # A small training table can miss the whole tail of a sparse column, short of the last tier.
        missed_fractions = np.where(DISTANCES[-1] > DISTANCES, PRIOR_COUNT / train_size, 0)
        is_reported &= counts >= np.maximum(MIN_FRACTIONS, missed_fractions) * value_count
        if not is_reported.any():
            return ""
        if isinstance(column, DateColumn):
            minimum, maximum = map(format_date, profile.expected_range or ())
        else:
            minimum, maximum = f"{profile.edges[0]:g}", f"{profile.edges[-1]:g}"
        count_text = format_count(int(counts[is_reported.argmax()]), "value")
        return f"has {count_text} far outside the training range, {minimum} to {maximum}"


def format_date(timestamp: float) -> str:
    """Format the Unix time `timestamp` as an ISO 8601 date."""
    return str(np.datetime64(int(np.clip(timestamp, -(2**62), 2**62)), "s").astype("M8[D]"))
