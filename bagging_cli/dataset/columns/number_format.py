"""Parse numbers and missing-value markers, and infer the decimal separator."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.cells import ParsedCells, TextCells, has_digits
from bagging_cli.dataset.columns.durations import DURATION_PREFILTER, UNIT_SECONDS, fill_durations
from bagging_cli.dataset.columns.units import CURRENCY_PATTERN, is_currency, split_affixes
from bagging_cli.io import arrow
from bagging_cli.io.arrow import Strings, filter_cells, match_pattern, to_numpy
from bagging_cli.io.header import FULLWIDTH_TO_ASCII
from bagging_cli.literals import INFINITY_PATTERN, MISSING_MARKER_PATTERN, build_magnitude_pattern

SIGN_PATTERN = r"[-+\x{2212}]?"
SPACES = r" \x{a0}\x{202f}\x{2009}"
# Integers with thousands separators, in a number with a decimal point or a decimal comma.
POINT_GROUPING = rf"[1-9]\d{{0,2}}(?:(?:,\d\d)*(?:,\d{{3}})+|(?:[{SPACES}'\x{{2019}}]\d{{3}})+)"
COMMA_GROUPING = rf"[1-9]\d{{0,2}}(?:[.{SPACES}'\x{{2019}}]\d{{3}})+"
LIST_PATTERN = r"\d+(?:, ?\d+){2,}|\d+(?:, \d+)+"
MULTIPLE_CHOICE_PATTERN = r"\d\d?(?:,[1-9]\d?)?"
# A cheap pattern that excludes dates and most text before the slow search for a unit.
QUANTITY_PREFILTER = (
    rf"\W?(?:{CURRENCY_PATTERN})?\W*[\d-][\d.,'\x{{2019}}{SPACES}]*"
    rf"(?:[eE]{SIGN_PATTERN}\d+)?(?:\D+[23]?\W*)?"
)
PREFILTER_SAMPLE_SIZE = 200  # units are parsed only if one of this many first values passes
# A heuristic: if a smaller fraction of the cells with a comma are lists, they could be typos.
MIN_LIST_FRACTION = 0.05
# By decimal separator, the bytes of numbers that Arrow casts without any rewriting.
PLAIN_BYTES = frozendict({".": b"0123456789.", ",": b"0123456789"})
MAX_EXACT_DIGITS = 15  # a float64 cannot represent every longer integer
DAY_SECONDS = UNIT_SECONDS["day"]
YEAR_SECONDS = 365.25 * DAY_SECONDS


def build_number_pattern(separator: str) -> str:
    """Return the regular expression of a number with the decimal `separator`."""
    grouping_pattern = POINT_GROUPING if separator == "." else COMMA_GROUPING
    unsigned_pattern = build_magnitude_pattern(separator, rf"\d+|{grouping_pattern}", SIGN_PATTERN)
    unsigned_pattern += f"(?:[{SPACES}]*%)?"
    return rf"{SIGN_PATTERN}{unsigned_pattern}|\({unsigned_pattern}\)|{unsigned_pattern}-"


def is_missing_marker(values: Strings, na: Sequence[str]) -> BoolArray:
    """Return the mask of the `values` that match MISSING_MARKER_PATTERN or are in `na`."""
    is_marker = match_pattern(values, MISSING_MARKER_PATTERN)
    return is_marker | to_numpy(pc.is_in(values, arrow.to_string_array(na))) if na else is_marker


def parse_infinities(values: Strings, na: Sequence[str]) -> FloatArray:
    """Return -inf or inf for each of `values` that denotes an infinity, and NaN for the others."""
    infinities = np.where(match_pattern(values, "-.*"), -np.inf, np.inf)
    is_infinite = match_pattern(values, INFINITY_PATTERN)
    return replace_na_numbers(np.where(is_infinite, infinities, np.nan), na)


def parse_numbers(text: TextCells, na: Sequence[str], unit: str | None = None) -> ParsedCells:
    """Parse `text` as numbers, once for each decimal separator.

    Cells with a unit other than `unit` are marked as unparsed. If `unit` is None, it is inferred
    from the most frequent unit.
    """
    is_missing = text.map_values(is_missing_marker, tuple(na))
    number_matrix = np.where(is_missing, np.nan, text.map_values(_parse_unitless_numbers))
    values, units = {".": number_matrix[0], ",": number_matrix[1]}, None
    pending_indices = (np.isnan(np.fmax(*values.values())) & ~is_missing).nonzero()[0]
    head_indices = pending_indices[:PREFILTER_SAMPLE_SIZE]
    if (
        len(head_indices)
        and text.map_values(_is_quantity_like, indices=head_indices).any()
        and has_digits(cells := _to_half_width(text.values))
    ):
        units = np.full(len(is_missing), "", object)
        _fill_quantities(values, units, pending_indices, arrow.take_rows(cells, pending_indices))
        fill_durations(values, units, cells, text.counts, unit)
    if (is_na := _is_na_number(number_matrix, na) | np.isinf(number_matrix)).any():
        number_matrix[is_na], is_missing = np.nan, is_missing | is_na.any(axis=0)
    column = ParsedCells(text, is_missing, values, "the decimal separator", "`decimal`")
    if len(pending_indices) and _has_lists(column):
        return replace(column, values={key: np.full(len(is_missing), np.nan) for key in values})
    return _restrict_unit(column, units, unit) if units is not None and units.any() else column


def _parse_unitless_numbers(cells: Strings) -> FloatArray:
    """Return `cells` under a decimal point and a decimal comma, in shape (2, cell_count)."""
    number_matrix = np.full((2, len(cells)), np.nan)
    cells = _to_half_width(cells)
    if has_digits(cells) and (is_candidate := ~_has_leading_letter(cells)).any():
        values = dict(zip(".,", number_matrix, strict=True))
        _fill_numbers(values, np.flatnonzero(is_candidate), filter_cells(cells, is_candidate))
    return number_matrix


def _is_quantity_like(cells: Strings) -> BoolArray:
    return match_pattern(_to_half_width(cells), f"{QUANTITY_PREFILTER}|{DURATION_PREFILTER}")


def _has_leading_letter(cells: Strings) -> BoolArray:
    """Return the mask of the `cells` whose first byte is an ASCII letter.

    Comparing bytes avoids compiling a regular expression for each column.
    """
    byte_offsets, cell_bytes = arrow.get_string_buffers(cells)
    return (cell_bytes.take(byte_offsets[:-1], mode="clip") | 32) - np.uint8(ord("a")) < 26


def _fill_numbers(values: dict[str, FloatArray], indices: IndexArray, cells: Strings) -> None:
    """Parse `cells` under each decimal separator, and write matches to `values` at `indices`."""
    for separator, numbers in values.items():
        if (is_match := match_pattern(cells, build_number_pattern(separator))).any():
            numbers[indices[is_match]] = _parse_floats(filter_cells(cells, is_match), separator)


def _fill_quantities(
    values: dict[str, FloatArray], units: AnyArray, value_indices: IndexArray, cells: Strings
) -> None:
    """Parse numbers with a currency, unit, scale or trailing commas.

    The results for `cells` are written to `values` and `units` at `value_indices`.
    """
    if not (is_candidate := match_pattern(cells, QUANTITY_PREFILTER)).any():
        return
    cells, value_indices = filter_cells(cells, is_candidate), value_indices[is_candidate]
    cells = pc.replace_substring_regex(cells, rf"[{SPACES}]", " ")
    cells = pc.replace_substring_regex(cells, r"(\d),{2,}$|([.,]\d+),$", r"\1\2")
    is_match, affixes = split_affixes(cells)

    _fill_numbers(values, value_indices[is_match], affixes.numbers)
    for numbers in values.values():
        numbers[value_indices[is_match]] *= affixes.scales
    units[value_indices[is_match]] = affixes.units


def _has_lists(column: ParsedCells) -> bool:
    """Return whether `column` contains comma-separated lists, such as "1,2,4".

    In such a column, "1,3" is a list rather than a decimal number.
    """
    text = column.text
    list_count = text.count_rows(text.map_values(_is_list) & column.is_unparsed)
    comma_count = list_count and text.count_rows(match_pattern(text.values, ".*,.*"))
    return list_count > 0 and list_count >= MIN_LIST_FRACTION * comma_count


def _is_list(cells: Strings) -> BoolArray:
    has_comma = ord(",") in arrow.get_string_buffers(cells)[1]
    return match_pattern(cells, LIST_PATTERN) if has_comma else np.zeros(len(cells), bool)


def _restrict_unit(column: ParsedCells, units: AnyArray, unit: str | None) -> ParsedCells:
    """Mark the values whose `units` differ from `unit` as unparsed. Unitless values are kept.

    If `unit` is None, the most frequent unit is used. If most rows are unitless, only a currency
    is accepted as the column's unit.
    """
    has_unit, text = units.astype(bool) & column.is_parsed, column.text
    if unit is None and has_unit.any():
        unit_counts = Counter[str]()
        for name, row_count in zip(units[has_unit], text.counts[has_unit].tolist(), strict=True):
            unit_counts[name] += row_count
        unit = min(unit_counts, key=lambda name: (-unit_counts[name], name))
        is_majority = 2 * unit_counts.total() >= text.count_rows(column.is_parsed)
        unit = unit if is_majority or is_currency(unit) else ""
    is_mismatch = has_unit & (units != unit)
    values = {key: np.where(is_mismatch, np.nan, numbers) for key, numbers in column.values.items()}
    other_units = np.where(is_mismatch, units, "") if is_mismatch.any() else None
    return replace(column, values=values, unit=unit or "", other_units=other_units)


def has_long_integers(column: ParsedCells) -> bool:
    """Return whether most parsed cells are integers with more than MAX_EXACT_DIGITS digits."""
    if not np.fmax.reduce(column.values["."], initial=0) >= 10**MAX_EXACT_DIGITS:
        return False
    is_long_integer = match_pattern(column.text.values, rf"\d{{{MAX_EXACT_DIGITS + 1},}}")
    return 2 * column.text.count_rows(is_long_integer) > column.text.count_rows(column.is_parsed)


def can_be_multiple_choice(column: ParsedCells) -> bool:
    """Return whether the cells of `column` may be multiple-choice responses, such as "1,3".

    Each pair must be ascending, and at least half of the distinct second elements must also occur
    alone or as a first element.
    """
    if "," not in column.detected_formats:
        return False
    cells = filter_cells(column.text.values, column.is_parsed)
    if not match_pattern(cells, MULTIPLE_CHOICE_PATTERN).all():
        return False
    code_lists = [list(map(int, cell.split(","))) for cell in cells.to_pylist()]
    code_pairs = [codes for codes in code_lists if len(codes) == 2]
    first_codes, second_codes = {codes[0] for codes in code_lists}, {pair[1] for pair in code_pairs}
    has_overlap = 2 * len(second_codes & first_codes) >= len(second_codes) > 1
    return has_overlap and all(pair[0] < pair[1] for pair in code_pairs)


def _can_have_thousands_separator(column: ParsedCells) -> bool:
    """Return whether `column` has both an ambiguous cell and an integer of magnitude 100 or more.

    Fixed-precision formatting of 8.4 as "8.400" would also format 950 as "950.000", so "950"
    indicates that "8.400" contains a thousands separator.
    """
    is_integer = column.is_parsed & ~match_pattern(column.text.values, ".*[.,].*")
    return bool(column.is_ambiguous.any() and (np.abs(column.values["."][is_integer]) >= 100).any())


def _to_half_width(cells: Strings) -> Strings:
    # 0xEF is the first UTF-8 byte of every full-width form.
    if 0xEF not in arrow.get_string_buffers(cells)[1]:
        return cells
    return arrow.to_string_array([cell.translate(FULLWIDTH_TO_ASCII) for cell in cells.to_pylist()])


def _parse_floats(cells: Strings, separator: str) -> FloatArray:
    """Convert `cells` that match the number pattern of the decimal `separator` to floats."""
    if not arrow.get_string_buffers(cells)[1].tobytes().translate(None, PLAIN_BYTES[separator]):
        return to_numpy(cells.cast(pa.float64()))
    rules = (r"[(\x{2212}]", "-"), (rf"[^-0-9eE{separator}]", ""), (",", "."), ("^(.*)-$", r"-\1")
    for pattern, replacement in rules:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return to_numpy(cells.cast(pa.float64()))


def _is_na_number(numbers: FloatArray, na: Sequence[str]) -> BoolArray:
    is_na = np.zeros(numbers.shape, bool)
    for marker in na:
        with suppress(ValueError):
            is_na |= numbers == float(marker)  # the marker -999 also matches -999.0
    return is_na


def replace_na_numbers(numbers: FloatArray, na: Sequence[str]) -> FloatArray:
    """Return `numbers` with NaN for those that equal a numeric marker in `na`."""
    return np.where(_is_na_number(numbers, na), np.nan, numbers) if na else numbers


def detect_separators(columns: Iterable[ParsedCells]) -> set[str]:
    """Return the decimal separators that are detected in the mostly numeric `columns`."""
    numeric_columns = (column for column in columns if column.unparsed_fraction < 0.5)
    return set().union(*(column.detected_formats for column in numeric_columns))


def resolve_separator(
    column: ParsedCells,
    delimiter: str,
    option_separator: str | None,
    file_separator: str | None,
    training_separator: str | None = None,
) -> str | None:
    """Return the decimal separator that the cells of `column` determine.

    The fallbacks are `option_separator`, `file_separator` and `training_separator`, in that order.
    """
    ambiguous_cells = filter_cells(column.text.values, column.is_ambiguous)
    has_points = len(ambiguous_cells) and not match_pattern(ambiguous_cells, ".*,.*").any()
    if has_points and delimiter == file_separator == ",":  # the file may have lists such as "1,2"
        return column.resolve_format(option_separator, training_separator)
    # By default 1.234 has a decimal point, unless the delimiter or other cells suggest commas.
    implies_point = has_points and delimiter != ";" and not _can_have_thousands_separator(column)
    fallbacks = option_separator, file_separator, training_separator, "." if implies_point else None
    return column.resolve_format(*fallbacks)


def get_unique_separator(separators: set[str]) -> str | None:
    """Return the element of `separators` if there is exactly one, and None otherwise."""
    return next(iter(separators)) if len(separators) == 1 else None
