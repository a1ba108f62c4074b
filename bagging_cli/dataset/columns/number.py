"""Numeric columns, each encoded as one feature: the parsed value."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray
from bagging_cli.dataset.column_tasks import count_by_column, map_blocks, split_blocks
from bagging_cli.dataset.columns import encoder as base
from bagging_cli.dataset.columns import number_format as formats
from bagging_cli.dataset.columns import percents
from bagging_cli.dataset.columns.bare_numbers import parse_literals
from bagging_cli.dataset.columns.category import BOOLEAN_VALUES, infer_mixed_category
from bagging_cli.dataset.columns.cells import TextCells, split_text_blocks
from bagging_cli.dataset.columns.encoder import (
    Column,
    FeatureSpec,
    FileHints,
    NumberSummary,
    RawColumn,
)
from bagging_cli.dataset.columns.identifiers import is_numeric_id
from bagging_cli.dataset.columns.units import is_currency
from bagging_cli.errors import BaggingError, escape_unprintable
from bagging_cli.io.arrow import get_string_buffers, match_pattern, to_numpy
from bagging_cli.io.table import Origin
from bagging_cli.options import ReadOptions
from bagging_cli.records import Key

# A heuristic: with at most this many distinct numbers, numbers and words are levels of a category.
MAX_NUMERIC_LEVEL_COUNT = 10
FLOAT_MAX = sys.float_info.max

# Each encoder, with an Arrow array of the first cells of its column.
type ColumnHeads = Sequence[tuple[NumberEncoder, Any]]


@dataclass(frozen=True)
class NumberColumn(Column):
    """A numeric column. `unit_name` is its unit or currency, such as kg or $."""

    type = "number"
    decimal_separator: Annotated[str | None, Key("spelling")] = None  # None if undetermined
    scale: Annotated[percents.Scale, Key("unit")] = None
    unit_name: Annotated[str, Key("unit_name")] = ""
    # The finite replacements of -inf and inf. If None, infinities become NaN.
    infinity_values: Annotated[tuple[float, float] | None, Key("extremes")] = None
    # The other units in the training data. Their cells are missing values, and not errors.
    other_units: Annotated[list[str], Key("other_units")] = field(default_factory=list)

    def is_valid(self) -> bool:
        is_finite = all(map(math.isfinite, self.infinity_values or ()))
        return is_finite and self.decimal_separator in (None, ".", ",")


class NumberEncoder(base.Encoder[NumberColumn]):
    """Encodes each cell as a finite float or NaN, in the unit and scale of training."""

    def __init__(self, column: NumberColumn, options: ReadOptions) -> None:
        super().__init__(column, options)
        self.decimal_separator, self.unit_name = column.decimal_separator, column.unit_name

    @classmethod
    def infer_column(cls, raw_column: RawColumn, hints: FileHints) -> Column | None:
        if raw_column.is_text:
            cells = raw_column.numbers
            has_few_numbers = cells.is_parsed.sum() <= MAX_NUMERIC_LEVEL_COUNT
            is_label = cells.unit and cells.is_unparsed.any() and has_few_numbers
            if is_label or formats.has_long_integers(cells) or can_be_lists(raw_column, hints):
                return None
            is_mixed = has_few_numbers or cells.unparsed_fraction >= base.MAX_UNPARSED_FRACTION
            if is_mixed and cells.unparsed_fraction > 0:
                return infer_mixed_category(raw_column, cells, "numbers")
        return _infer_number(raw_column, hints)

    @staticmethod
    def get_feature_specs(column: NumberColumn) -> list[FeatureSpec]:
        return [FeatureSpec(column, "numeric")]

    def resolve_separator(
        self, column: RawColumn, delimiter: str, file_separator: str | None, is_same_dialect: bool
    ) -> str | None:
        """Return the decimal separator of `column`, or None if it is undetermined.

        The training separator is used as a fallback only if `is_same_dialect`. Raise BaggingError
        if a cell remains ambiguous.
        """
        cells, option_separator, scale = column.numbers, self.options.decimal, self.column.scale
        if not self.unit_name and is_currency(cells.unit):  # adding a currency changes no value
            self.unit_name = cells.unit
        training_separator = self.column.decimal_separator if is_same_dialect else None
        fallback_separators = option_separator, file_separator, training_separator
        separator = formats.resolve_separator(cells, delimiter, *fallback_separators)
        if scale == "thousands" and separator == "." and "." not in cells.detected_formats:
            has_ambiguous_point = cells.is_ambiguous & match_pattern(column.text.values, r".*\..*")
            separator = option_separator if has_ambiguous_point.any() else separator
        values = cells.to_floats(separator, column.name, column.origin)
        percents.validate_scale(column.name, scale, column.text, values, column.origin)
        return separator

    def to_raw_column(self, cells: Any, origin: Origin) -> RawColumn:
        numbers = parse_literals(cells, self.decimal_separator or ".", self.options.na)
        cells = TextCells.from_strings(cells) if numbers is None else numbers
        return RawColumn(self.column.name, cells, origin, self.options, self.unit_name)

    def encode_column(self, raw_column: RawColumn) -> base.Encoding:
        if isinstance(raw_column.cells, np.ndarray):
            return base.Encoding(self._replace_infinities(raw_column.cells))
        cells, text = raw_column.numbers, raw_column.text
        is_unparsed = cells.is_unparsed
        if raw_column.expected_unit is not None and cells.other_units is not None:
            is_unparsed = is_unparsed & ~self._find_tolerated_units(raw_column, cells.other_units)
        values = cells.to_floats(self.decimal_separator, raw_column.name, raw_column.origin)
        if self.column.scale == "fraction":
            values = values / np.where(percents.is_percent(text), 100, 1)[text.codes]
        elif self.column.scale == "small":
            percents.validate_scale(raw_column.name, "small", text, values, raw_column.origin)
        elif self.column.scale == "flag" and is_unparsed.any():
            tokens = text.values.to_pylist()
            flags = np.array([BOOLEAN_VALUES.get(token.lower(), np.nan) for token in tokens])
            values, is_unparsed = np.fmax(values, flags[text.codes]), is_unparsed & np.isnan(flags)
        values = self._replace_infinities(_restore_infinities(raw_column, values))
        return base.Encoding(values, is_unparsed)

    def _find_tolerated_units(self, raw_column: RawColumn, other_units: AnyArray) -> BoolArray:
        """Return the mask of the `other_units` that training had, and reject any others."""
        is_tolerated = np.isin(other_units, self.column.other_units)
        if (is_new_unit := other_units.astype(bool) & ~is_tolerated).any():
            unit = escape_unprintable(self.unit_name)
            requirement = f"in {unit}" if self.unit_name else "without a unit"
            location = raw_column.locate_cell(is_new_unit)
            remedy = "Convert them, since units are not converted automatically."
            raise BaggingError(f"{location}, where the model needs numbers {requirement}. {remedy}")
        return is_tolerated

    def _replace_infinities(self, values: FloatArray) -> FloatArray:
        if not (is_infinite := np.isinf(values)).any():
            return values
        minimum, maximum = self.column.infinity_values or (np.nan, np.nan)
        return np.where(is_infinite, np.where(values > 0, maximum, minimum), values)


def _infer_number(column: RawColumn, hints: FileHints) -> Column:
    """Infer a `NumberColumn`, or an `IgnoredColumn` if `column` is empty or an identifier."""
    values, separator = read_training_numbers(column, hints)
    unit = get_unit_name(column)
    if column.is_text:
        expected_type = f"a number in {escape_unprintable(unit)}" if unit else "a number"
        column.report_unparsed_cells(column.numbers, expected_type)
    values = _restore_infinities(column, values)
    missing_count, minimum, maximum, scale = (
        column.number_summary or _summarize_numbers(values[None])[0]
    )
    if not minimum <= maximum:
        return base.IgnoredColumn(column.name, len(values), base.IgnoreReason.EMPTY)
    if hints.can_be_id and hints.has_id_name and is_numeric_id(_remove_infinities(values)):
        return base.IgnoredColumn(column.name, missing_count, base.IgnoreReason.ID)
    margin = min(maximum - minimum or max(abs(maximum), 1), FLOAT_MAX)
    infinity_values = max(minimum - margin, -FLOAT_MAX), min(maximum + margin, FLOAT_MAX)
    if column.is_text:
        scale = _detect_percents(column, _remove_infinities(values)) or scale
    units = column.numbers.other_units if column.is_text else None
    other_units = [] if units is None else sorted(set(units) - {""})
    number_format = separator, scale, unit, infinity_values, other_units
    return NumberColumn(column.name, missing_count, "", *number_format)


def can_be_lists(column: RawColumn, hints: FileHints) -> bool:
    """Return whether the cells of `column`, such as "1,3", may be comma-separated lists.

    Only comma-delimited files are considered, because they rarely contain decimal commas.
    """
    is_candidate = column.is_text and hints.delimiter == "," and not column.options.decimal
    return is_candidate and formats.can_be_multiple_choice(column.numbers)


def add_number_summaries(columns: Sequence[RawColumn], row_count: int) -> None:
    """Set the `number_summary` of the `columns` of floats, which is faster than one at a time."""
    columns = [column for column in columns if not column.is_text]
    arrays = [column.cells for column in columns]
    summaries = map_blocks(lambda block: _summarize_numbers(np.array(block)), arrays, row_count)
    for column, summary in zip(columns, summaries, strict=True):
        column.number_summary = summary


def _summarize_numbers(values: FloatArray) -> list[NumberSummary]:
    """Summarize each column in `values`, which has shape (column_count, row_count)."""
    missing_counts = count_by_column(np.isnan(values)).tolist()
    values = _remove_infinities(values)
    minima, maxima = (extreme.reduce(values, axis=1).tolist() for extreme in (np.fmin, np.fmax))
    return list(map(NumberSummary, missing_counts, minima, maxima, percents.infer_scales(values)))


def _remove_infinities(values: FloatArray) -> FloatArray:
    return (
        np.where(is_infinite, np.nan, values) if (is_infinite := np.isinf(values)).any() else values
    )


def _restore_infinities(column: RawColumn, values: FloatArray) -> FloatArray:
    """Restore the infinities in `values`, which `parse_numbers` treats as missing-value markers."""
    if not (column.is_text and column.numbers.is_missing.any()):
        return values
    infinities = formats.parse_infinities(column.text.values, column.options.na)
    return np.where(np.isnan(values), infinities[column.text.codes], values)


def get_unit_name(column: RawColumn) -> str:
    return column.numbers.unit if column.is_text else column.expected_unit or ""


def read_training_numbers(column: RawColumn, hints: FileHints) -> tuple[FloatArray, str | None]:
    """Return the values of `column` in shape (row_count,), and its decimal separator or None."""
    if isinstance(column.cells, np.ndarray):
        return column.cells, column.options.decimal or hints.decimal_separator
    fallback_separators = column.options.decimal, hints.decimal_separator
    separator = formats.resolve_separator(column.numbers, hints.delimiter, *fallback_separators)
    return column.numbers.to_floats(separator, column.name, column.origin), separator


def infer_training_scale(column: RawColumn, values: FloatArray) -> percents.Scale:
    """Infer the scale of `column` from its % signs and its parsed `values`."""
    return _detect_percents(column, values) or percents.infer_scales(values[None])[0]


def _detect_percents(column: RawColumn, values: FloatArray) -> percents.Scale:
    """Return "percent" if `column` has % signs, after validating its `values`, or else None."""
    if not (column.is_text and percents.is_percent(column.text).any()):
        return None
    percents.validate_scale(column.name, "percent", column.text, values, column.origin)
    return "percent"


def resolve_separators(
    column_heads: ColumnHeads, origin: Origin, delimiter: str, default_separator: str | None
) -> str | None:
    """Set the decimal separator of each encoder in `column_heads` from its first cells.

    Return the separator detected in the file, or None. `default_separator` is the decimal separator
    of the training file, or None if the new file has a different delimiter.
    """
    text_heads = [(encoder, cells) for encoder, cells in column_heads if cells.type == pa.string()]
    can_have_commas = (
        delimiter == ";"
        or default_separator == ","
        or any(encoder.options.decimal == "," for encoder, _ in text_heads)
        or _find_heads(text_heads, lambda _, cells: _has_byte(cells, ","))
    )
    suspect_encoders = set() if can_have_commas else _find_misparsed_heads(text_heads)
    heads = [head for head in text_heads if can_have_commas or head[0] in suspect_encoders]
    columns = {}
    for block in split_text_blocks(heads, len(origin.lines)):
        encoders, head_cells = zip(*block, strict=True)
        for encoder, text in zip(encoders, TextCells.from_columns(head_cells), strict=True):
            columns[encoder] = RawColumn(encoder.column.name, text, origin, encoder.options)
    separators = formats.detect_separators(column.numbers for column in columns.values())
    file_separator = formats.get_unique_separator(separators)
    is_same_dialect = bool(default_separator)
    for encoder, cells in column_heads:
        separator = None
        if head := columns.get(encoder):
            separator = encoder.resolve_separator(head, delimiter, file_separator, is_same_dialect)
        elif encoder.column.scale == "percent" and percents.can_be_fractions(to_numpy(cells)):
            text = TextCells.from_strings(cells.cast(pa.string()))
            percents.validate_scale(encoder.column.name, "percent", text, to_numpy(cells), origin)
        fallback_separator = encoder.options.decimal or file_separator or default_separator or "."
        encoder.decimal_separator = separator or fallback_separator
    return file_separator


def _find_misparsed_heads(heads: ColumnHeads) -> set[NumberEncoder]:
    """Return the encoders whose `heads`, which have no commas, the fast path may misparse."""
    integer_heads = [head for head in heads if head[0].column.scale == "thousands"]
    return (
        {encoder for encoder, _ in heads if encoder.column.scale == "percent"}
        | _find_heads(integer_heads, lambda _, cells: _has_byte(cells, "."))
        | _find_heads(heads, lambda na, cells: parse_literals(cells, ".", na) is None)
    )


def _find_heads(heads: ColumnHeads, has_match: Callable[..., bool]) -> set[NumberEncoder]:
    """Return the encoders in `heads` for which `has_match(na, cells)` finds a matching cell.

    A block of columns is tested at once, and its columns only if it has a match.
    """
    encoders = set[NumberEncoder]()
    for block in split_blocks(heads, len(heads[0][1])) if heads else ():
        na = block[0][0].options.na
        if has_match(na, pa.concat_arrays([cells for _, cells in block])):
            encoders.update(encoder for encoder, cells in block if has_match(na, cells))
    return encoders


def _has_byte(cells: Any, character: str) -> bool:
    return ord(character) in get_string_buffers(cells)[1]
