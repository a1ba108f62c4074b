"""Date columns, encoded as four features, and time-of-day columns, encoded as one feature."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.columns import date_format as formats
from bagging_cli.dataset.columns import encoder as base
from bagging_cli.dataset.columns.category import infer_mixed_category
from bagging_cli.dataset.columns.cells import ParsedCells, TextCells
from bagging_cli.dataset.columns.date_format import DATE_PARTS, TIME_PARTS
from bagging_cli.dataset.columns.encoder import Column, FeatureSpec, FileHints, RawColumn
from bagging_cli.dataset.columns.number_format import DAY_SECONDS
from bagging_cli.errors import BaggingError, report_anomaly
from bagging_cli.io.arrow import filter_cells, from_numpy
from bagging_cli.io.table import Origin
from bagging_cli.options import ReadOptions
from bagging_cli.records import Key

# These bound the values that are examined, and thus the cost, of each inference step.
DETECTION_SAMPLE_SIZE = 200
ZONE_SAMPLE_SIZE = 200
YEAR_SAMPLE_SIZE = 2000
CENTURY_SECONDS = 36_525 * DAY_SECONDS
MAX_CENTURY_MIDPOINT = 2040  # a heuristic: two-digit years are centered before this year


@dataclass(frozen=True)
class DateColumn(Column):
    """A column of dates or times of day, with one feature for each of `parts`."""

    type = "date"
    date_order: Annotated[str | None, Key("spelling")] = None  # of day and month, if determined
    parts: Annotated[list[str], Key("parts")] = field(default_factory=list)
    first_year: Annotated[int, Key("first_year")] = 1969  # of the century of two-digit years
    # The most frequent UTC offset in seconds; "none" for naive timestamps; None if not recorded.
    utc_offset: Annotated[int | Literal["none"] | None, Key("zone")] = None

    def is_valid(self) -> bool:
        return (
            tuple(self.parts) in (DATE_PARTS, TIME_PARTS)
            and self.date_order in (None, formats.DAY_FIRST, formats.MONTH_FIRST)
            and 0 < self.first_year < 10_000
            and (not isinstance(self.utc_offset, int) or abs(self.utc_offset) < 10 * DAY_SECONDS)
        )


class DateEncoder(base.Encoder[DateColumn]):
    """Encodes each cell as seconds since the Unix epoch or midnight, and extracts date parts."""

    def __init__(self, column: DateColumn, options: ReadOptions) -> None:
        super().__init__(column, options)
        self._date_order, self._parts = column.date_order, tuple(column.parts)
        self._has_zone_mismatch = False  # either training or the new file is naive, but not both

    @classmethod
    def infer_column(cls, raw_column: RawColumn, hints: FileHints) -> Column | None:
        for part_names, cells in _iter_parses(raw_column):
            if cells.unparsed_fraction < base.MAX_UNPARSED_FRACTION:
                return _infer_date(raw_column, cells, list(part_names))
            if column := infer_mixed_category(raw_column, cells, "dates"):
                return column
        return None

    @staticmethod
    def get_feature_specs(column: DateColumn) -> list[FeatureSpec]:
        return [FeatureSpec(column, "date_part")] * len(column.parts)

    def resolve_format(self, head_cells: Any, origin: Origin) -> None:
        raw_column = self.to_raw_column(head_cells, origin)
        cells = _parse_column(raw_column, self._parts)
        option_order = formats.get_date_order(self.options.date_format)
        self._date_order = cells.resolve_format(option_order, self.column.date_order)
        training_offset, file_offset = self.column.utc_offset, _infer_utc_offset(cells)
        was_naive, is_naive = training_offset == "none", file_offset == "none"
        if training_offset is None or not cells.is_parsed.any() or was_naive == is_naive:
            return
        if utc_offset := file_offset if was_naive else training_offset:  # 0 needs no conversion
            self._has_zone_mismatch = True
            assumption = "had no zone, so its local time is used"
            if not was_naive:
                assumption = f"had a zone, so UTC{int(utc_offset) / 3600:+g} is assumed"
            location = raw_column.locate_cell(cells.is_parsed)
            report_anomaly(f"{location}. Training {assumption}.", self.options.strict)

    def encode_column(self, raw_column: RawColumn) -> base.Encoding:
        cells = _parse_column(raw_column, self._parts)
        seconds = cells.to_floats(self._date_order, raw_column.name, raw_column.origin)
        if self._has_zone_mismatch:
            utc_offsets = formats.parse_utc_offsets(raw_column.text.values)[raw_column.text.codes]
            if isinstance(self.column.utc_offset, int):
                utc_offsets = np.where(np.isnan(utc_offsets), -float(self.column.utc_offset), 0.0)
            seconds = seconds + np.nan_to_num(utc_offsets)
        if self._parts == TIME_PARTS:
            return base.Encoding(seconds % DAY_SECONDS, cells.is_unparsed)
        timestamps = _shift_century(seconds, raw_column, self.column.first_year)
        return base.Encoding(timestamps, cells.is_unparsed)

    def extract_features(self, encoding: base.Encoding) -> list[FloatArray]:
        return [_extract_part(encoding.values, part) for part in self._parts]


def read_timestamps(column: RawColumn) -> FloatArray | None:
    """Return `column` as Unix timestamps in seconds, or None if it is not a date column."""
    for part_names, cells in _iter_parses(column):
        if part_names == DATE_PARTS and cells.unparsed_fraction < base.MAX_UNPARSED_FRACTION:
            date_order = cells.resolve_format(formats.get_date_order(column.options.date_format))
            timestamps = cells.to_floats(date_order, column.name, column.origin)
            return _shift_century(timestamps, column, _infer_first_year(timestamps, column))
    return None


def _iter_parses(column: RawColumn) -> Iterator[tuple[tuple[str, ...], ParsedCells]]:
    """Yield the part names and parsed cells of `column`, as dates and then as times of day.

    A type is skipped if it matches none of the first DETECTION_SAMPLE_SIZE distinct values.
    """
    if not column.is_text:
        return
    text, date_format = column.text, column.options.date_format
    head_indices = np.arange(min(text.value_count, DETECTION_SAMPLE_SIZE))
    is_candidate = (
        column.numbers.unparsed_fraction >= 0.5
        and text.map_values(formats.is_timestamp_like, indices=head_indices).any()
    )
    if not (is_candidate or date_format):
        return
    head_cells = text.values[:DETECTION_SAMPLE_SIZE]
    if is_candidate or formats.has_format_match(head_cells, date_format):
        sample_cells, na = TextCells.from_strings(head_cells), column.options.na
        for part_names in (DATE_PARTS, TIME_PARTS):
            if part_names in column.timestamp_cache or (
                formats.parse_timestamps(sample_cells, part_names, na, date_format).is_parsed.any()
            ):
                yield part_names, _parse_column(column, part_names)


def _parse_column(column: RawColumn, part_names: tuple[str, ...]) -> ParsedCells:
    """Parse `column` as dates or times of day, according to `part_names`, and cache the result."""
    if part_names not in (cache := column.timestamp_cache):
        na, date_format = column.options.na, column.options.date_format
        cache[part_names] = formats.parse_timestamps(column.text, part_names, na, date_format)
    return cache[part_names]


def _infer_date(column: RawColumn, cells: ParsedCells, parts: list[str]) -> DateColumn:
    """Infer the day-month order, the century and the UTC offset of the parsed `cells`."""
    date_format = column.options.date_format
    parsed_values = filter_cells(column.text.values, cells.is_parsed)
    if not date_format and formats.can_be_year_first(parsed_values):
        error_text = f"{column.locate_cell(cells.is_parsed)}, where the year may come first or last"
        raise BaggingError(f"{error_text}. Specify it with `date_format`, such as %y-%m-%d.")
    date_order = cells.resolve_format(formats.get_date_order(date_format))
    timestamps = cells.to_floats(date_order, column.name, column.origin)
    column.report_unparsed_cells(cells, "a date")
    missing_count = int(np.isnan(timestamps).sum())
    first_year, utc_offset = _infer_first_year(timestamps, column), _infer_utc_offset(cells)
    return DateColumn(column.name, missing_count, "", date_order, parts, first_year, utc_offset)


def _infer_utc_offset(cells: ParsedCells) -> int | Literal["none"]:
    """Return the most frequent UTC offset of `cells` in seconds.

    Return "none" if at least half of the sampled values are timezone-naive.
    """
    value_indices = np.flatnonzero(cells.is_parsed)
    sample_indices = value_indices[:: 1 + len(value_indices) // ZONE_SAMPLE_SIZE]
    utc_offsets = formats.parse_utc_offsets(cells.text.values.take(from_numpy(sample_indices)))
    offsets, offset_counts = np.unique(utc_offsets[~np.isnan(utc_offsets)], return_counts=True)
    is_timezone_aware = 2 * offset_counts.sum() > len(utc_offsets)
    return int(offsets[offset_counts.argmax()]) if is_timezone_aware else "none"


def _extract_years(timestamps: FloatArray) -> IndexArray:
    return np.nan_to_num(timestamps).astype("M8[s]").astype("M8[Y]").astype(np.int64) + 1970


def _infer_first_year(timestamps: FloatArray, column: RawColumn) -> int:
    """Return the start of a 100-year window in which the column's years are contiguous."""
    row_indices = np.flatnonzero(~np.isnan(timestamps))
    row_indices = row_indices[:: 1 + len(row_indices) // YEAR_SAMPLE_SIZE]
    years, value_codes = _extract_years(timestamps[row_indices]), column.text.codes[row_indices]
    is_two_digit = formats.has_two_digit_year(column.text.values.take(from_numpy(value_codes)))
    if not is_two_digit.all():
        return max(int(np.median(years[~is_two_digit])) - 50, 1)
    two_digit_years = np.unique(years % 100)
    year_gaps = np.diff(two_digit_years, append=two_digit_years[0] + 100)
    pivot_year = int(two_digit_years[year_gaps.argmax()] + (year_gaps.max() + 1) // 2)
    return MAX_CENTURY_MIDPOINT - 150 + (pivot_year - MAX_CENTURY_MIDPOINT + 150) % 100


def _shift_century(timestamps: FloatArray, column: RawColumn, first_year: int) -> FloatArray:
    """Shift `timestamps` with two-digit years into the 100-year window starting at `first_year`."""
    time_range = np.array([np.fmin.reduce(timestamps), np.fmax.reduce(timestamps)])
    min_year, max_year = _extract_years(time_range)
    if first_year <= min_year and max_year < first_year + 100:
        return timestamps
    is_two_digit = formats.has_two_digit_year(column.text.values)[column.text.codes]
    century_offsets = (_extract_years(timestamps) - first_year) // 100
    return timestamps - is_two_digit * century_offsets * CENTURY_SECONDS


def _extract_part(timestamps: FloatArray, part_name: str) -> FloatArray:
    """Return the feature named `part_name`, one of DATE_PARTS or TIME_PARTS, of `timestamps`."""
    if part_name in ("elapsed", "time"):
        return timestamps
    epoch_days = np.floor(timestamps / DAY_SECONDS)
    if part_name == "hour":
        return (timestamps - epoch_days * DAY_SECONDS) / 3600
    if part_name == "weekday":
        return (epoch_days + 3) % 7  # 1970-01-01 was a Thursday
    months = np.nan_to_num(epoch_days).astype("M8[D]").astype("M8[M]").astype(np.int64) % 12 + 1
    return np.where(np.isnan(epoch_days), np.nan, months)
