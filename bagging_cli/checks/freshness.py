"""Detect a stale input, by its latest timestamp and by the modification time of its files."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from bagging_cli.checks.column_comparison import ColumnComparison
from bagging_cli.checks.findings import Finding
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.columns.number_format import DAY_SECONDS
from bagging_cli.dataset.profiles import has_timestamps
from bagging_cli.dataset.structure.timestamps import UNIX_TIME_RANGE, UNIX_TIME_UNITS
from bagging_cli.errors import OptionError, quote_text
from bagging_cli.io.partitions import list_partitions

COMPACT_DATE_PATTERN = re.compile(r"((?:19|20)\d{6})((?:\d\d){0,3})")


def check_age(
    comparisons: Sequence[ColumnComparison], paths: Sequence[str], max_age_seconds: float
) -> Iterator[Finding]:
    """Yield a finding if the latest row, or else the latest of `paths`, is too old.

    Raise OptionError if the model has no time column and `paths` has no file.
    """
    ages: dict[str | None, float] = {}
    if column_age := _find_latest_row(comparisons):
        ages.update([column_age])
    file_paths = [partition.path for partition in list_partitions(paths)]
    if modification_times := [os.path.getmtime(path) for path in file_paths if _is_stored(path)]:
        ages[None] = time.time() - max(modification_times)
    if not ages:
        raise OptionError("`max_age` needs a file as input, or a model with a date column.")
    for name, age in ages.items():
        if age > max_age_seconds:
            subject = "The input file" if name is None else f"The latest {quote_text(name)}"
            limit_text = f"`max_age` allows {_format_duration(max_age_seconds)}"
            yield Finding("stale", name, f"{subject} is {_format_duration(age)} old; {limit_text}.")
            return


def _is_stored(path: str) -> bool:
    return path != "-" and os.path.isfile(path)


def _find_latest_row(comparisons: Sequence[ColumnComparison]) -> tuple[str, float] | None:
    """Return the name of the time column and the age of its latest value in seconds, if any.

    The time column is the one that ordered the training rows. A bundle that records no date ranges
    names none, and then it is the date column with the latest value.
    """
    candidates = []
    for comparison in (item for item in comparisons if item.summary.present_count):
        is_attribute = comparison.profile.expected_range and not comparison.profile.is_monotonic
        if not is_attribute and (timestamp := _read_latest_time(comparison)) is not None:
            candidates.append((comparison.profile.is_monotonic, timestamp, comparison.column.name))
    if not candidates:
        return None
    _, timestamp, name = max(candidates)
    return name, time.time() - timestamp


def _read_latest_time(comparison: ColumnComparison) -> float | None:
    """Return the column's largest new value as a Unix time, or None if it does not hold times."""
    column, profile = comparison.column, comparison.profile
    value, is_naive = float(comparison.summary.maximum), True
    if isinstance(column, DateColumn) and has_timestamps(column):
        is_naive = column.utc_offset == "none"
    elif not (profile.is_monotonic and profile.edges):
        return None
    elif None not in (compact_dates := [*map(_parse_compact_date, [*profile.edges, value])]):
        value = compact_dates[-1] or 0
    else:
        start, end = UNIX_TIME_RANGE
        units = (unit for unit in UNIX_TIME_UNITS if start <= profile.edges[0] / unit <= end)
        return next((value / unit for unit in units), None)
    if value % DAY_SECONDS == 0:  # a date without a time lasts until the end of the day
        value += DAY_SECONDS
    return value - time.localtime().tm_gmtoff if is_naive else value


def _parse_compact_date(number: float) -> float | None:
    """Parse `number` as YYYYMMDD, with optional hh, mm and ss. Return its Unix time, or None."""
    if match := COMPACT_DATE_PATTERN.fullmatch(f"{number:.0f}"):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{match[1]}T{match[2] or '00'}Z").timestamp()
    return None


def _format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which it has at least one."""
    units = [("d", DAY_SECONDS), ("h", 3600), ("m", 60)]
    unit, size = next(((unit, size) for unit, size in units if seconds >= size), ("s", 1))
    return f"{round(seconds / size, 1):g}{unit}"
