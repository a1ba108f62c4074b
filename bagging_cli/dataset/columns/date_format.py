"""Parse dates and times of day in their common formats. All timestamps are in UTC."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.cells import ParsedCells, TextCells
from bagging_cli.dataset.columns.number_format import DAY_SECONDS, is_missing_marker
from bagging_cli.errors import OptionValueError
from bagging_cli.io.arrow import Strings, filter_cells, match_pattern, to_numpy

DAY_FIRST, MONTH_FIRST = "day first", "month first"
MONTH_NAMES = (
    "january february march april may june july august september october november december"
).split()

WEEKDAY_PATTERN = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
MONTH_PATTERN = (
    rf"(?P<name>{'|'.join(name[:3] for name in MONTH_NAMES)})"
    rf"(?:{'|'.join(name[3:] for name in MONTH_NAMES)}|t)?\.?"
)
DAY_PATTERN = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
YEAR_PATTERN = r"(?P<year>\d{4}|\d\d)"
TIME_PATTERN = (
    r"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?P<fraction>[.,]\d+)?)?)?"
    r"[ \x{202f}]?(?:(?P<meridiem>[ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:(?P<zone_hour>[-+]\d\d?):?(?P<zone_minute>\d\d)?)?"
)
DATE_PATTERNS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    r"(?P<left>\d\d?)[-/](?P<right>\d\d?)[-/]" + YEAR_PATTERN,
    r"(?P<left>\d\d?)\. ?(?P<right>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<left>\d\d)\.(?P<right>\d\d)\.(?P<year>\d\d)",  # 1.2.10 is a version
    rf"{DAY_PATTERN}[-./ ]*{MONTH_PATTERN}[-,/ ]*{YEAR_PATTERN}",
    rf"{MONTH_PATTERN}[-/ ]{DAY_PATTERN},?[-/ ]{YEAR_PATTERN}",
    rf"(?P<year>\d{{4}})[-/ ]{MONTH_PATTERN}[-/ ]{DAY_PATTERN}",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
)
# Months and quarters, which are parsed as their first day.
PERIOD_PATTERNS = (
    r"(?P<year>(?:1[89]|20)\d\d)[- ]?q(?P<quarter>[1-4])",
    r"q(?P<quarter>[1-4])[- /](?P<year>\d{4})",
    r"(?P<year>(?:1[89]|20)\d\d)m(?P<month>\d\d)",
    r"(?P<year>(?:1[89]|20)\d\d)[-/](?P<month>\d\d)",
    MONTH_PATTERN + r"[- ](?P<year>\d{4})",
)
TIME_SUFFIX = rf"(?:(?:t|,? +){TIME_PATTERN})?"
DATETIME_PATTERNS = tuple(WEEKDAY_PATTERN + date + TIME_SUFFIX for date in DATE_PATTERNS)
ZONE_PATTERN = (
    r".*\d:\d\d[\d:.,]* ?(?:[ap]m ?)?"
    r"(?:z|utc|gmt|(?:utc|gmt)?(?P<zone_hour>[-+]\d\d?):?(?P<zone_minute>\d\d)?)"
)
# Cheap patterns that exclude most other text before the full patterns are tried.
TIME_PREFILTER = r"(?i)\d\d?(:\d\d.*|\.\d\d\.\d\d|(\.\d\d)? ?[ap]\.?m\.?)"
DATE_PREFILTER = r"(?i).*\d.*[-/.: 年a-z].*\d.*|[a-z.]+[- ]\d{4}|\d{8}|\d\d? ?[ap].*"
DATE_PREFIX_PATTERN = (
    r"(?i)\s*(\d{4}[-/.年]\d\d?\b|\d{4}年|\d+[-/.] ?\w+[-/.] ?\d|.*[a-z]{3}.*\d{4}).*"
)

# The features of a date, and of a time of day. Bundles store these names.
DATE_PARTS = ("elapsed", "month", "weekday", "hour")
TIME_PARTS = ("time",)


def get_date_order(date_format: str | None) -> str | None:
    """Return DAY_FIRST or MONTH_FIRST if `date_format` starts with the day or the month."""
    return {"%d": DAY_FIRST, "%m": MONTH_FIRST}.get((date_format or "")[:2])


def is_timestamp_like(cells: Strings) -> BoolArray:
    """Return the mask of the `cells` that match DATE_PREFILTER or TIME_PREFILTER."""
    return match_pattern(cells, f"{DATE_PREFILTER}|{TIME_PREFILTER}")


def parse_timestamps(
    text: TextCells, part_names: Sequence[str], na: Sequence[str], date_format: str | None
) -> ParsedCells:
    """Parse `text` as times of day if `part_names` is TIME_PARTS, and as dates otherwise."""
    return _parse_times(text, na) if "time" in part_names else _parse_dates(text, na, date_format)


def _parse_dates(text_cells: TextCells, na: Sequence[str], date_format: str | None) -> ParsedCells:
    """Parse `text_cells` as seconds since 1970, under both day-month orders."""
    is_missing = is_missing_marker(text_cells.values, na)
    values = {order: np.full(len(is_missing), np.nan) for order in (DAY_FIRST, MONTH_FIRST)}
    is_pending = ~is_missing & match_pattern(text_cells.values, DATE_PREFILTER)
    seconds = _parse_iso(filter_cells(text_cells.values, is_pending)) if is_pending.any() else None
    if seconds is not None:
        values[DAY_FIRST][is_pending] = values[MONTH_FIRST][is_pending] = seconds
        is_pending[:] = False
    for pattern in DATETIME_PATTERNS + PERIOD_PATTERNS:
        if is_pending.any():
            match_indices, fields = _extract_fields(text_cells.values, is_pending, pattern)
            for order, seconds in values.items():
                seconds[match_indices] = _to_days(fields, order) * DAY_SECONDS + _to_seconds(fields)
            is_pending[match_indices] = False
    if date_format:
        seconds = _parse_with_format(text_cells.values, date_format)
        is_match = ~np.isnan(seconds) & ~is_missing
        if get_date_order(date_format):  # the built-in patterns remain evidence of the order
            is_match &= np.isnan(np.fmax(*values.values()))
        values[DAY_FIRST][is_match] = values[MONTH_FIRST][is_match] = seconds[is_match]
    ambiguity = "whether the day or the month comes first"
    return ParsedCells(text_cells, is_missing, values, ambiguity, "`date_format`, such as %d/%m/%Y")


def _parse_times(text_cells: TextCells, na: Sequence[str]) -> ParsedCells:
    """Parse `text_cells` as seconds since midnight."""
    is_missing = is_missing_marker(text_cells.values, na)
    seconds = np.full(len(is_missing), np.nan)
    if (is_candidate := match_pattern(text_cells.values, TIME_PREFILTER) & ~is_missing).any():
        match_indices, fields = _extract_fields(text_cells.values, is_candidate, TIME_PATTERN)
        seconds[match_indices] = _to_seconds(fields) % DAY_SECONDS
    return ParsedCells(text_cells, is_missing, {DAY_FIRST: seconds, MONTH_FIRST: seconds}, "", "")


def parse_utc_offsets(cells: Strings) -> FloatArray:
    """Return the UTC offset of each of `cells` in seconds, or NaN for a naive timestamp."""
    utc_offsets = np.full(len(cells), np.nan)
    match_indices, fields = _extract_fields(cells, np.ones(len(cells), bool), ZONE_PATTERN)
    hours, minutes = (np.nan_to_num(fields[name]) for name in ("zone_hour", "zone_minute"))
    utc_offsets[match_indices] = hours * 3600 + np.copysign(minutes, hours) * 60
    return utc_offsets


def has_two_digit_year(cells: Strings) -> BoolArray:
    return ~match_pattern(cells, r"(?:.*[^\d.,+]|\d\d?\.\d\d?\.|[^:]*,)?\d{4}.*")


def can_be_year_first(cells: Strings) -> bool:
    """Return whether `cells` such as "21-03-01" may be in year-month-day order.

    The number of distinct values in the last field must exceed both 7 and the number in the first
    field.
    """
    if not match_pattern(cells, r"\d\d[-/.](0\d|1[012])[-/.](0[1-9]|[12]\d|3[01])([ T].*)?").all():
        return False
    distinct_counts = [len(pc.utf8_slice_codeunits(cells, i, i + 2).unique()) for i in (0, 6)]
    return distinct_counts[1] > max(distinct_counts[0], 7)


def _parse_with_format(cells: Strings, date_format: str) -> FloatArray:
    """Parse `cells` with the strptime `date_format` as seconds since 1970, or NaN on a mismatch."""
    # pandas parses these words as the current time, whatever the format.
    date_strings = ["" if text.lower() in ("now", "today") else text for text in cells.to_pylist()]
    try:
        timestamps = pd.to_datetime(date_strings, format=date_format, errors="coerce", utc=True)
    except Exception as error:  # an invalid format can also raise a regular expression error
        requirement = f"a strptime format ({error})"
        raise OptionValueError("date_format", date_format, requirement) from error
    epoch_offsets = timestamps.tz_localize(None).to_numpy("M8[us]") - np.datetime64(0, "us")
    return epoch_offsets / np.timedelta64(1, "s")


def has_format_match(cells: Strings, date_format: str | None) -> bool:
    """Return whether `date_format` is set and matches at least one of `cells`."""
    return bool(date_format and not np.isnan(_parse_with_format(cells, date_format)).all())


def _parse_iso(cells: Strings) -> FloatArray | None:
    """Parse `cells` as ISO 8601 timestamps with an Arrow cast, and return Unix time in seconds.

    Return None if any cell is not a valid timestamp with a resolution of seconds.
    """
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(pa.timestamp("s", zone))  # a failing cast is slow, so try one cell first
            return to_numpy(cells.cast(pa.timestamp("s", zone)).cast(pa.int64())).astype(float)
    return None


def _extract_fields(cells: Strings, cell_mask: BoolArray, pattern: str) -> tuple[IndexArray, Any]:
    """Match the `cells` in `cell_mask` against `pattern`.

    Return the indices of the matches, and a dict with a float array for each named group. An
    unmatched optional group is NaN.
    """
    matches = pc.extract_regex(pc.utf8_lower(filter_cells(cells, cell_mask)), f"^{pattern}$")
    match_indices = np.flatnonzero(cell_mask)[to_numpy(matches.is_valid())]
    fields = {}
    for field, group in zip(matches.type, matches.drop_null().flatten(), strict=True):
        group_cells = TextCells.from_strings(group)
        field_values = [_parse_field(field.name, value) for value in group_cells.values.to_pylist()]
        fields[field.name] = np.array(field_values, float)[group_cells.codes]
    return match_indices, fields


def _parse_field(field_name: str, field_text: str) -> float:
    """Convert the `field_text` of the regular expression group `field_name` to a number."""
    if not field_text:
        return np.nan
    if field_name == "name":
        return [month[:3] for month in MONTH_NAMES].index(field_text) + 1
    if field_name == "meridiem":
        return 12 * (field_text == "p")
    if field_name == "year" and len(field_text) == 2:
        return int(field_text) + (1900 if int(field_text) >= 69 else 2000)  # the POSIX pivot year
    return float(field_text.replace(",", "."))


def _to_days(fields: dict[str, Any], date_order: str) -> FloatArray:
    """Convert date `fields` to days since 1970 under `date_order`, or NaN if invalid."""
    month, day = fields.get("month", fields.get("name", 1)), fields.get("day", 1)
    if "quarter" in fields:
        month = 3 * fields["quarter"] - 2
    if "left" in fields:
        day, month = (fields["left"], fields["right"])[:: 1 if date_order == DAY_FIRST else -1]
    months = ((fields["year"] - 1970) * 12 + month - 1).astype("M8[M]")
    start_day, end = np.array([months, months + np.timedelta64(1, "M")], "M8[D]").astype(np.int64)
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start_day)
    return np.where(is_valid, start_day + day - 1, np.nan)


def _to_seconds(fields: dict[str, Any]) -> Any:
    """Convert the time components in `fields` to seconds since midnight UTC.

    The result is 0 if the time is absent, and NaN if the time is invalid.
    """
    if "hour" not in fields:
        return 0.0
    hour, minute, second = (np.nan_to_num(fields[name]) for name in ("hour", "minute", "second"))
    zone_hour, zone_minute = (np.nan_to_num(fields[name]) for name in ("zone_hour", "zone_minute"))
    is_valid = (hour * 60 + minute <= 24 * 60) & (minute < 60) & (second <= 60)
    hour = np.where(np.isnan(fields["meridiem"]), hour, hour % 12 + fields["meridiem"])
    utc_minutes = (hour - zone_hour) * 60 + minute - np.copysign(zone_minute, zone_hour)
    return np.where(is_valid, utc_minutes * 60 + second + np.nan_to_num(fields["fraction"]), np.nan)
