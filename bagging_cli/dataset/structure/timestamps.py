"""Find the columns that may order the rows in time: dates, and numbers that increase."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.date import read_timestamps
from bagging_cli.dataset.columns.encoder import FileHints, RawColumn
from bagging_cli.dataset.columns.number import read_training_numbers
from bagging_cli.dataset.columns.number_format import YEAR_SECONDS
from bagging_cli.errors import BaggingError, quote_text

TimeSource = Literal["option", "date", "counter", "cycle", "row_number"]

UNIX_TIME_RANGE = (1e9, 2.5e9)  # 2001 to 2049, in seconds
UNIX_TIME_UNITS = (1, 1e3, 1e6, 1e9)  # per second
COMPACT_DATE_UNITS = (1, 1e2, 1e4, 1e6, 1e8)  # per month, from YYYYMM to YYYYMMDDhhmmss
COMPACT_MONTH_RANGE = (1900_01, 2100_13)
YEARS, MONTHS = frozenset(range(1900, 2101)), frozenset(range(1, 13))
PROBE_ROW_COUNT = 16
# The remaining constants are heuristics.
MIN_DATE_COUNT, MIN_COUNTER_VALUE_COUNT = 3, 8  # the distinct values that a time column needs
MIN_PRESENT_FRACTION = 0.9  # of the rows, which must have a timestamp
MIN_SORTED_FRACTION = 0.85  # a sorted date column has this fraction of same-sign steps
# Recording ends abruptly, whereas the density of a measurement decays toward its maximum. The last
# TAIL_FRACTION of the range of a period counter has at least MIN_TAIL_ROW_FRACTION of the rows.
TAIL_FRACTION, MIN_TAIL_ROW_FRACTION = 0.2, 0.1
# A period counter has this fraction of equal steps. Any other counter must increase at a steady
# rate: its Kolmogorov-Smirnov distance from a uniform distribution is at most the second value.
MIN_REGULAR_FRACTION, MAX_UNIFORM_DISTANCE = 0.9, 0.1
MIN_ROWS_PER_MONTH = 4  # a faster cycle numbers the rows of each entity
# An unsorted date is an attribute, such as a date of birth, if its interdecile range exceeds this.
# Otherwise its values cannot distinguish an attribute from an event, and its name breaks the tie.
MAX_UNSORTED_YEAR_COUNT = 25
ATTRIBUTE_NAME_PATTERN = re.compile(r"birth|born|(^|[\W_])dob($|[\W_])|expir", re.IGNORECASE)


@dataclass(frozen=True)
class TimeColumn:
    """The timestamps of the column named `name`."""

    name: str
    values: FloatArray  # shape (row_count,), in any unit, with NaN for a missing value
    source: TimeSource
    is_sorted: bool = True
    median_seconds: float = 0  # the median Unix time of a date


def parse_time_column(raw_column: RawColumn, hints: FileHints) -> TimeColumn:
    """Parse `raw_column`, specified by the `time` option, as dates or otherwise as numbers."""
    values = read_timestamps(raw_column)
    if values is None and not (raw_column.is_text and raw_column.numbers.unparsed_fraction >= 0.5):
        values = read_training_numbers(raw_column, hints)[0]
        values = np.where(np.isinf(values), np.nan, values)
    if values is None or not np.fmin.reduce(values) < np.fmax.reduce(values):
        requirement = "a column with at least 2 distinct dates or numbers"
        raise BaggingError(f"`time` must be {requirement}, got {quote_text(raw_column.name)}.")
    return TimeColumn(raw_column.name, values, "option")


def rank_time_columns(columns: Iterable[TimeColumn]) -> list[TimeColumn]:
    """Return `columns` in descending order of priority.

    Sources are in the order of `TimeSource`. Among dates, a sorted one has
    priority, and then the latest.
    """

    def compute_priority(column: TimeColumn) -> tuple[int, bool, float]:
        return -get_args(TimeSource).index(column.source), column.is_sorted, column.median_seconds

    return sorted(columns, key=compute_priority, reverse=True)


def detect_time_column(raw_column: RawColumn) -> TimeColumn | None:
    """Return `raw_column` as a `TimeColumn`, or None if its values cannot be times of recording."""
    if raw_column.is_text and (seconds := read_timestamps(raw_column)) is not None:
        return _build_date_column(raw_column.name, seconds, seconds)
    row_count = len(raw_column.cells)
    probe_values = raw_column.take_numbers(slice(0, row_count, 1 + row_count // PROBE_ROW_COUNT))
    # Most columns are rejected on a few values, for which lists are faster than arrays.
    probes = [] if probe_values is None else list(filter(math.isfinite, probe_values.tolist()))
    if not (sorted_probes := sorted(probes)) or sorted_probes[0] == sorted_probes[-1]:
        return None
    has_years, has_months = YEARS.issuperset(probes), MONTHS.issuperset(probes)
    is_sorted = sorted_probes in (probes, probes[::-1])
    if not (is_sorted or has_years or has_months or sorted_probes[0] >= COMPACT_MONTH_RANGE[0]):
        return None
    values = raw_column.take_numbers(slice(None))
    if values is None or np.isinf(values).any():
        return None
    if (seconds := _convert_to_seconds(values)) is not None:
        return _build_date_column(raw_column.name, values, seconds)
    # The years of a panel are sorted only within each entity.
    if (is_monotonic(values) or (has_years and _is_mostly_sorted(values))) and _is_counter(values):
        return TimeColumn(raw_column.name, values, "counter")
    if has_months and (month_counts := _count_months(values)) is not None:
        return TimeColumn(raw_column.name, month_counts, "cycle")
    return None


def _count_months(values: FloatArray) -> FloatArray | None:
    """Return the months elapsed since the first row, if `values` cycle through the calendar."""
    steps = np.diff(values, prepend=values[0])
    if (change_count := np.count_nonzero(steps)) > len(values) / MIN_ROWS_PER_MONTH:
        return None
    is_cycle = np.isin(steps, (0, 1, 1 - len(MONTHS))).all()
    has_enough_months = change_count + 1 >= MIN_COUNTER_VALUE_COUNT
    return np.cumsum(steps != 0) * 1.0 if is_cycle and has_enough_months else None


def _is_mostly_sorted(values: FloatArray) -> bool:
    """Return whether MIN_SORTED_FRACTION of the nonzero steps of `values` have the same sign."""
    signs = np.sign(np.diff(values[~np.isnan(values)]))
    return bool(abs(signs.sum()) >= (2 * MIN_SORTED_FRACTION - 1) * np.abs(signs).sum())


def _build_date_column(name: str, values: FloatArray, seconds: FloatArray) -> TimeColumn | None:
    """Return a `TimeColumn` of `values`, or None if the dates are too few or are attributes."""
    seconds = seconds[~np.isnan(seconds)]
    if len(seconds) < MIN_PRESENT_FRACTION * len(values):
        return None
    is_sorted, sorted_seconds = _is_mostly_sorted(seconds), np.sort(seconds)
    if np.count_nonzero(np.diff(sorted_seconds)) + 1 < MIN_DATE_COUNT:
        return None
    p10, median, p90 = sorted_seconds[len(seconds) * np.array([1, 5, 9]) // 10]
    is_attribute = p90 - p10 > MAX_UNSORTED_YEAR_COUNT * YEAR_SECONDS
    if not is_sorted and (is_attribute or ATTRIBUTE_NAME_PATTERN.search(name)):
        return None
    return TimeColumn(name, values, "date", is_sorted, float(median))


def _convert_to_seconds(values: FloatArray) -> FloatArray | None:
    """Return `values` as approximate Unix times if all are compact dates or Unix times."""
    minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)
    if not minimum >= COMPACT_MONTH_RANGE[0]:
        return None
    for unit in COMPACT_DATE_UNITS:
        if COMPACT_MONTH_RANGE[0] <= minimum / unit and maximum / unit < COMPACT_MONTH_RANGE[1]:
            years, months = np.divmod(values // unit, 100)
            days = values // (unit / 100) % 100 if unit > 1 else 1
            if not ((months < 1) | (months > 12) | (days < 1) | (days > 31)).any():
                return (years - 1970 + (months - 1 + days / 31) / 12) * YEAR_SECONDS
    for unit in UNIX_TIME_UNITS:
        if UNIX_TIME_RANGE[0] <= minimum / unit and maximum / unit <= UNIX_TIME_RANGE[1]:
            return values / unit
    return None


def _is_counter(values: FloatArray) -> bool:
    """Return whether `values` have the distribution of recording times."""
    sorted_values = np.sort(values[np.isfinite(values)]) / 2  # halved to keep differences finite
    steps = np.diff(np.unique(sorted_values))
    if (
        len(sorted_values) < MIN_PRESENT_FRACTION * len(values)
        or len(steps) + 1 < MIN_COUNTER_VALUE_COUNT
    ):
        return False
    positions = (sorted_values - sorted_values[0]) / (sorted_values[-1] - sorted_values[0])
    if np.mean(steps == steps.min()) >= MIN_REGULAR_FRACTION:
        return bool(np.mean(positions >= 1 - TAIL_FRACTION) >= MIN_TAIL_ROW_FRACTION)
    distances = np.abs(positions - np.linspace(0, 1, len(positions)))
    return bool(distances.max() <= MAX_UNIFORM_DISTANCE)


def is_monotonic(values: FloatArray) -> bool:
    """Return whether the non-NaN `values` are sorted in either direction and not constant."""
    present_values = values[~np.isnan(values)]
    has_increase = (present_values[1:] > present_values[:-1]).any()
    return bool(has_increase != (present_values[1:] < present_values[:-1]).any())
