"""Categorical columns, each encoded as one feature: the index of the value in the levels."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Annotated

import numpy as np
import pyarrow.compute as pc

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.columns import encoder as base
from bagging_cli.dataset.columns.cells import ParsedCells, TextCells
from bagging_cli.dataset.columns.encoder import Column, FeatureSpec, FileHints, RawColumn
from bagging_cli.dataset.columns.identifiers import detect_text_id
from bagging_cli.dataset.columns.number_format import is_missing_marker
from bagging_cli.errors import format_count, format_list, quote_text, report_anomaly
from bagging_cli.io.arrow import Strings, to_numpy, to_string_array
from bagging_cli.io.header import FULLWIDTH_TO_ASCII, normalize_text
from bagging_cli.literals import MISSING_TOKENS
from bagging_cli.options import ReadOptions
from bagging_cli.records import Key

# A comma before exactly three digits is excluded, since it may be a thousands separator.
DECIMAL_PATTERN = re.compile(r"([-+]?\d+)(?:\.(\d+)|,(\d\d?|\d{4,}))")
CACHE_SIZE = 4096  # the columns of a wide table mostly repeat the same levels
BOOLEAN_LITERALS = ("true", "false")
BLANK_TOKENS = frozenset(["", *MISSING_TOKENS])
BOOLEAN_VALUES = frozendict({"1": 1, "0": 0}, true=1, false=0, t=1, f=0, yes=1, no=0)


@dataclass(frozen=True)
class CategoryColumn(Column):
    """A categorical column, whose `levels` are in the order of `get_sort_key`."""

    type = "category"
    levels: Annotated[list[str], Key("levels")] = field(default_factory=list)
    # Whether an unseen level is encoded between its neighbors in sort order, instead of as NaN.
    # Training sets it only if that order predicts the target; see `flag_ordered_categories`.
    interpolates_unseen: Annotated[bool, Key("orders_unseen")] = True

    def is_valid(self) -> bool:
        return bool(self.levels)


@lru_cache(CACHE_SIZE)
def canonicalize_value(value: str) -> str:
    """Return the canonical form of `value`, which is equal for equivalent spellings.

    For example, "1" is equivalent to "1.0", and "TRUE" to "true". "01" is distinct from "1", and
    "1.1" from "1.10".
    """
    is_ascii = value.isascii()
    value = value.strip() if is_ascii else normalize_text(value).translate(FULLWIDTH_TO_ASCII)
    if match := DECIMAL_PATTERN.fullmatch(value):
        fraction_digits = match[2] or match[3]
        value = f"{match[1]}.{fraction_digits}" if fraction_digits.strip("0") else match[1]
    if value == "-0":  # the result of rounding a small negative number
        return "0"
    return value.lower() if value.lower() in BOOLEAN_LITERALS else value


@lru_cache(CACHE_SIZE)
def get_sort_key(value: str) -> tuple[int, float, str, str]:
    """Return the sort key of `value`.

    Numbers are sorted numerically and precede other strings, which are sorted case-insensitively
    with letter case as the tiebreaker.
    """
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", value):
        return 0, float(value), "", value
    return 1, 0, value.casefold(), value


def infer_levels(text: TextCells, na: Sequence[str] = ()) -> tuple[list[str], IndexArray]:
    """Return the sorted levels of `text` and the level code of each row.

    Each level is represented by its most frequent spelling.
    """
    levels, level_codes = _merge_values(text, na)
    return levels, np.array(level_codes).take(text.codes)


def _merge_values(text: TextCells, na: Sequence[str]) -> tuple[list[str], list[int]]:
    """Return the sorted levels of `text` and the level code of each distinct value."""
    cell_values = ["" if value in na else value for value in text.list_values()]
    value_keys = list(map(canonicalize_value, cell_values))
    has_booleans = not set(BOOLEAN_LITERALS).isdisjoint(value_keys)
    if has_booleans and set(value_keys) <= {*BOOLEAN_LITERALS, "1", "0", "", *MISSING_TOKENS}:
        value_keys = [{"1": "true", "0": "false"}.get(key, key) for key in value_keys]
    level_by_key: dict[str, str] = {}
    for value_index in np.argsort(-text.counts, kind="stable").tolist():
        level_by_key.setdefault(value_keys[value_index], cell_values[value_index])
    code_by_key = {key: code for code, key in enumerate(sorted(level_by_key, key=get_sort_key))}
    return [level_by_key[key] for key in code_by_key], [code_by_key[key] for key in value_keys]


def report_similar_levels(levels: Sequence[str], column_name: str, is_strict: bool) -> None:
    """Log a warning if any `levels` differ only in letter case or a trailing period.

    Raise BaggingError instead if `is_strict`.
    """
    levels_by_key = defaultdict(list)
    for level in filter(None, levels):
        levels_by_key[level.casefold().removesuffix(".")].append(level)
    if collisions := [group for group in levels_by_key.values() if len(group) > 1]:
        examples = [" and ".join(map(quote_text, group[:3])) for group in collisions]
        examples_text = format_list(examples, 3)
        error_text = "has distinct levels that differ only in case or a final period"
        report_anomaly(f"{quote_text(column_name)} {error_text}: {examples_text}.", is_strict)


class Vocabulary:
    """Maps values to the codes of training levels.

    Exact, canonical and case-insensitive matches are attempted, in that order.
    """

    def __init__(self, levels: Sequence[str], na: Sequence[str], has_labels: bool) -> None:
        self._levels, self._na = levels, na
        self._exact_codes = {level: code for code, level in enumerate(levels)}
        # Programs rewrite missing values on saving: R writes NA, and pandas an empty string.
        missing_levels = self._exact_codes.keys() & BLANK_TOKENS
        if len(missing_levels) == 1 and not has_labels:
            missing_code = self._exact_codes[missing_levels.pop()]
            self._exact_codes |= dict.fromkeys(BLANK_TOKENS, missing_code)

    @cached_property
    def _canonical_codes(self) -> dict[str, int]:
        return {canonicalize_value(level): code for code, level in enumerate(self._levels)}

    @cached_property
    def _caseless_codes(self) -> dict[str, float]:
        """The codes by case-folded canonical form, with NaN where two levels collide."""
        code_by_key: dict[str, float] = {}
        for key, code in self._canonical_codes.items():
            code_by_key[key.casefold()] = np.nan if key.casefold() in code_by_key else code
        # A boolean column accepts every literal in BOOLEAN_VALUES.
        level_keys = [key for key in code_by_key if key and key.upper() not in MISSING_TOKENS]
        bit_codes = {BOOLEAN_VALUES.get(key): code_by_key[key] for key in level_keys}
        if None in bit_codes or len(bit_codes) != len(level_keys) or {"t", "f"} >= set(level_keys):
            return code_by_key
        aliases = {word: bit_codes[bit] for word, bit in BOOLEAN_VALUES.items() if bit in bit_codes}
        return aliases | code_by_key

    @cached_property
    def _sort_keys(self) -> list[tuple[int, float, str, str]]:
        return list(map(get_sort_key, self._canonical_codes))

    def interpolate_code(self, value: str) -> float:
        """Return the midpoint of the codes of the two levels adjacent to `value` in sort order."""
        return bisect(self._sort_keys, get_sort_key(canonicalize_value(value))) - 0.5

    def find_code(self, value: str) -> float:
        """Return the code of the level that matches `value`, or NaN if there is none."""
        if value in self._na:
            value = ""
        if value in self._exact_codes:
            return self._exact_codes[value]
        if (key := canonicalize_value(value)) in self._canonical_codes:
            return self._canonical_codes[key]
        return self._caseless_codes.get(key.casefold(), np.nan)


class CategoryEncoder(base.Encoder[CategoryColumn]):
    """Encodes each cell as the code of its level."""

    has_labels = False

    def __init__(self, column: CategoryColumn, options: ReadOptions) -> None:
        super().__init__(column, options)
        self._vocabulary = Vocabulary(column.levels, options.na, self.has_labels)

    @classmethod
    def infer_column(cls, raw_column: RawColumn, hints: FileHints) -> Column:
        id_column = detect_text_id(raw_column) if hints.can_be_id else None
        return id_column or infer_category(raw_column)

    @staticmethod
    def get_feature_specs(column: CategoryColumn) -> list[FeatureSpec]:
        return [FeatureSpec(column, "categorical", len(column.levels))]

    def encode_column(self, raw_column: RawColumn) -> base.Encoding:
        text, values = raw_column.text, raw_column.text.list_values()
        level_codes = self.find_codes(values)
        is_missing = text.map_values(_is_blank, tuple(self.options.na))
        is_unseen = np.isnan(level_codes) & ~is_missing
        if self.column.interpolates_unseen and np.count_nonzero(is_unseen):
            # A member treats these like levels absent from its bag. Markers such as NULL stay NaN.
            for i in np.flatnonzero(is_unseen & ~text.map_values(is_missing_marker, ())).tolist():
                level_codes[i] = self._vocabulary.interpolate_code(values[i])
        missing_count = text.count_rows(is_missing) if np.count_nonzero(is_missing) else 0
        return base.Encoding(level_codes.take(text.codes), is_unseen, missing_count)

    def find_codes(self, values: Sequence[str]) -> FloatArray:
        """Return the code of each of `values`, or NaN for an unseen level."""
        return np.fromiter(map(self._vocabulary.find_code, values), float, len(values))

    def is_missing(self, values: FloatArray) -> BoolArray:
        levels = self.column.levels
        return values == levels.index("") if "" in levels else np.isnan(values)


def _is_blank(values: Strings, na: Sequence[str]) -> BoolArray:
    return to_numpy(pc.is_in(values, to_string_array(["", *na])))


def infer_category(column: RawColumn, reason: str = "") -> CategoryColumn:
    """Infer the levels and the missing count of `column`."""
    levels, level_codes = _merge_values(column.text, column.options.na)
    report_similar_levels(levels, column.name, column.options.strict)
    missing_count = 0
    if "" in levels:
        missing_count = column.text.count_rows(np.equal(level_codes, levels.index("")))
    return CategoryColumn(column.name, missing_count, reason, levels, interpolates_unseen=False)


def infer_mixed_category(column: RawColumn, cells: ParsedCells, type_name: str) -> Column | None:
    """Infer a `CategoryColumn` for a `column` that mixes `type_name` values with other text.

    The `reason` of the result describes the unparsed cells. Return None if
    `cells.unparsed_fraction` is at least 0.5, in which case no `reason` is required.
    """
    if cells.unparsed_fraction >= 0.5:
        return None
    count_text = format_count(column.text.count_rows(cells.is_unparsed), "word")
    example = quote_text(column.text.find_first_cell(cells.is_unparsed)[1])
    return infer_category(column, f"{count_text} such as {example} among {type_name}")
