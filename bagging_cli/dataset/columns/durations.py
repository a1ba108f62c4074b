"""Parse durations such as "2h 50m", "PT2H50M" and "1 days 02:50:00" as a number of days."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.io.arrow import Strings, filter_cells, match_pattern, to_numpy

DURATION_UNIT = "day"
# The seconds of each unit, as `units.py` normalizes its name.
UNIT_SECONDS = frozendict(
    {"week": 7 * 86_400, "ms": 0.001}
    | dict.fromkeys(["d", "day"], 86_400)
    | dict.fromkeys(["h", "hr", "hour"], 3600)
    | dict.fromkeys(["m", "min", "minute"], 60)
    | dict.fromkeys(["s", "sec", "second"], 1)
)
NUMBER = r"\d+(?:\.\d+)?"
# Each pattern has the groups sign, day, hour, minute and second.
HMS_PATTERN = (
    r"(?:(?P<day>-?\d+) days?,? \+?|(?P<sign>-?))"
    r"(?P<hour>\d+):(?P<minute>[0-5]\d):(?P<second>[0-5]\d(?:\.\d+)?)"
)
WORD_PATTERN = (
    rf"(?i)(?P<sign>-?)(?:(?P<day>{NUMBER}) ?d(?:ays?)?,? ?)?"
    rf"(?:(?P<hour>{NUMBER}) ?h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:(?P<minute>{NUMBER}) ?m(?:in(?:ute)?s?)?,? ?)?"
    rf"(?:(?P<second>{NUMBER}) ?s(?:ec(?:ond)?s?)?)?"
)
ISO_PATTERN = (
    rf"(?P<sign>-?)P(?:(?P<day>{NUMBER})D)?"
    rf"(?:T(?:(?P<hour>{NUMBER})H)?(?:(?P<minute>{NUMBER})M)?(?:(?P<second>{NUMBER})S)?)?"
)
# A cheap pattern that excludes other text, and numbers with one unit, before the slow extraction.
DURATION_PREFILTER = (
    r"-?(?:P[T\d][\d.DTHMS]+|\d+:\d\d:[\d.]+"
    r"|\d[\d.]* ?[DHMdhm][A-Za-z]*,? ?\+?\d.*)"
)
# A time of day, which is a duration only in a column that has other durations.
TIME_OF_DAY_PATTERN = r"(?:[01]?\d|2[0-4]):.*"


def fill_durations(
    values: dict[str, FloatArray],
    units: AnyArray,
    cells: Strings,
    row_counts: IndexArray,
    column_unit: str | None,
) -> None:
    """If `cells` are durations, write their days to `values`, and DURATION_UNIT to `units`.

    On entry, `values` and `units` describe the numbers with one unit. `row_counts` has the row
    count of each cell. `column_unit` is the unit that the column must have, or None to infer it.
    """
    if column_unit not in (None, DURATION_UNIT):
        return
    unit_seconds = np.zeros(len(cells))
    has_unit = units.astype(bool)
    unit_seconds[has_unit] = [UNIT_SECONDS.get(unit, 0) for unit in units[has_unit]]
    days = _parse_compound_durations(cells)
    has_one_unit, is_compound = unit_seconds > 0, ~np.isnan(days)
    if column_unit is None:
        is_duration = has_one_unit | is_compound
        is_other_number = ~np.isnan(np.fmax(*values.values())) & ~is_duration
        is_majority = row_counts[is_duration].sum() > row_counts[is_other_number].sum()
        # A column with one unit keeps it, and "m" is no evidence, since it can mean meters.
        has_mixed_units = len(set(unit_seconds[has_one_unit & (units != "m")].tolist())) > 1
        is_time_of_day = match_pattern(filter_cells(cells, is_compound), TIME_OF_DAY_PATTERN)
        if not (is_majority and (has_mixed_units or not is_time_of_day.all())):
            return
    is_converted = has_one_unit & (unit_seconds != UNIT_SECONDS["day"])
    for numbers in values.values():
        seconds = numbers[is_converted] * unit_seconds[is_converted]
        numbers[is_converted] = seconds / UNIT_SECONDS["day"]
        numbers[is_compound] = days[is_compound]
    units[has_one_unit | is_compound] = DURATION_UNIT


def _parse_compound_durations(cells: Strings) -> FloatArray:
    """Return the days of each of `cells` that has several fields or is in ISO 8601, or else NaN."""
    days = np.full(len(cells), np.nan)
    indices = np.flatnonzero(is_candidate := match_pattern(cells, DURATION_PREFILTER))
    cells = filter_cells(cells, is_candidate)
    for pattern in (HMS_PATTERN, WORD_PATTERN, ISO_PATTERN) if len(indices) else ():
        matches = pc.extract_regex(cells, f"^(?:{pattern})$")
        is_match = to_numpy(matches.is_valid())
        fields = filter_cells(matches, is_match)
        day, hour, minute, second = (
            to_numpy(pc.utf8_lpad(fields.field(name), 1, "0").cast(pa.float64()))
            for name in ("day", "hour", "minute", "second")
        )
        signs = np.where(match_pattern(fields.field("sign"), "-"), -1, 1)
        seconds = ((day * 24 + hour) * 60 + minute) * 60 + second
        days[indices[is_match]] = signs * seconds / UNIT_SECONDS["day"]
    return days
