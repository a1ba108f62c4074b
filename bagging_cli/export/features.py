"""Build the features of each input column, like the encoders in `dataset/columns/`."""

import math
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bagging_cli.dataset.columns.category import (
    BOOLEAN_VALUES,
    CategoryColumn,
    CategoryEncoder,
    canonicalize_value,
    get_sort_key,
)
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.columns.number_format import DAY_SECONDS
from bagging_cli.export import graph
from bagging_cli.export.graph import Node, rank_number, replace_infinities, where
from bagging_cli.io.arrow import to_string_array
from bagging_cli.io.table import Origin
from bagging_cli.literals import MISSING_TOKENS
from bagging_cli.options import ReadOptions

type Codes = dict[str, float]

NO_MATCH = -1.0  # differs from every level code, and from every midpoint of two
MAX_SORT_KEY_LENGTH = 100  # bounds the size of the regular expressions that order text in ONNX
# The Gregorian calendar repeats every 400 years. One such era began on 0000-03-01.
ERA_DAY_COUNT, EPOCH_DAY_INDEX = 146_097, 719_468


def build_features(column: Column, na: Sequence[str]) -> list[Node]:
    """Return the features of the input `column`. `na` has the missing-value markers of training."""
    value = Node(graph.Input(column), width=1)
    match column:
        case NumberColumn():
            return [_build_number(column, value, na)]
        case DateColumn():
            seconds = replace_infinities(value)
            return [_build_date_part(seconds, part_name) for part_name in column.parts]
    assert isinstance(column, CategoryColumn)
    return [_build_level_code(column, value, na)]


def _build_number(column: NumberColumn, value: Node, na: Sequence[str]) -> Node:
    for marker in na:
        with suppress(ValueError):
            value = where(value == float(marker), np.nan, value)
    minimum, maximum = column.infinity_values or (np.nan, np.nan)
    replacement = where(value == np.inf, maximum, where(value == -np.inf, minimum, np.nan))
    return replace_infinities(value, replacement)


def _build_date_part(seconds: Node, part_name: str) -> Node:
    match part_name:
        case "elapsed":
            return seconds
        case "time":
            return _compute_remainder(seconds, DAY_SECONDS)
        case "hour":
            return _compute_remainder(seconds, DAY_SECONDS) / 3600
        case "weekday":
            return _compute_remainder(_divide_floor(seconds, DAY_SECONDS) + 3, 7)
    return _compute_month(_divide_floor(seconds, DAY_SECONDS))


def _compute_month(epoch_days: Node) -> Node:
    """Return the month from 1 to 12. Years start in March here, so that a leap day is last."""
    day = _compute_remainder(epoch_days + EPOCH_DAY_INDEX, ERA_DAY_COUNT)
    leap_day_count = _divide_floor(day, 1460) - _divide_floor(day, 36_524)
    year = _divide_floor(day - leap_day_count - _divide_floor(day, ERA_DAY_COUNT - 1), 365)
    day_of_year = day - (365 * year + _divide_floor(year, 4) - _divide_floor(year, 100))
    return _compute_remainder(_divide_floor(5 * day_of_year + 2, 153) + 2, 12) + 1


def _divide_floor(dividend: Node, divisor: float) -> Node:
    return Node(np.floor, dividend / divisor)


def _compute_remainder(dividend: Node, divisor: float) -> Node:
    return dividend - _divide_floor(dividend, divisor) * divisor


def _build_level_code(column: CategoryColumn, text: Node, na: Sequence[str]) -> Node:
    """Look up `text`, and then its lowercase form, among the known forms of the levels."""
    exact_codes, caseless_codes = _encode_known_texts(column, na)
    lowercase_text = Node(graph.Lowercase(), text)
    if column.interpolates_unseen:
        unseen_code = _interpolate_code(column, lowercase_text)
        level_code = _map_text(lowercase_text, caseless_codes, unseen_code)
    else:
        known_codes = {key: code for key, code in caseless_codes.items() if not math.isnan(code)}
        level_code = Node(graph.MapText(known_codes or {"": np.nan}, np.nan), lowercase_text)
    return _map_text(text, exact_codes, level_code) if exact_codes else level_code


def _map_text(text: Node, codes: Codes, default: Node) -> Node:
    level_code = Node(graph.MapText(codes, NO_MATCH), text)
    return where(level_code == NO_MATCH, default, level_code)


def _encode_known_texts(column: CategoryColumn, na: Sequence[str]) -> tuple[Codes, Codes]:
    """Return the codes that `predict` gives to the common forms of levels and missing values.

    The second result is keyed by lowercase text. The first has the texts that need an exact
    match: those with another code, and those that an engine may not convert to lowercase.
    """
    known_texts = {"", "none", *MISSING_TOKENS, *BOOLEAN_VALUES, *na, *column.levels}
    known_texts |= set(map(canonicalize_value, known_texts))
    known_texts |= {f"{text}.0" for text in known_texts if text.removeprefix("-").isdecimal()}
    known_texts |= {unicodedata.normalize("NFD", text) for text in known_texts}
    variants = {*(text.lower(), text.upper(), text.title()) for text in known_texts} - known_texts
    texts = [*sorted(known_texts), *sorted(variants)]
    encoder = CategoryEncoder(column, ReadOptions(na=tuple(na)))
    raw_column = encoder.to_raw_column(to_string_array(texts), Origin("", np.arange(0), ()))
    codes = dict(zip(texts, encoder.encode_column(raw_column).values.tolist(), strict=True))
    # The variants are last and so take precedence. None of them has an exact match in `predict`.
    caseless_codes = {text.lower(): code for text, code in codes.items()}
    exact_codes = {
        text: code
        for text, code in codes.items()
        if not (text.isascii() and repr(code) == repr(caseless_codes[text.lower()]))
    }
    return exact_codes, caseless_codes


def _interpolate_code(column: CategoryColumn, lowercase_text: Node) -> Node:
    """Return the midpoint of the codes of the levels before and after the text in sort order."""
    sort_keys = sorted(get_sort_key(canonicalize_value(level)) for level in column.levels)
    numbers = [number for is_word, number, _, _ in sort_keys if not is_word]
    words = [word[:MAX_SORT_KEY_LENGTH] for is_word, _, word, _ in sort_keys if is_word]
    number = Node(graph.ParseDecimal(), lowercase_text)
    word_rank = len(numbers) + (Node(graph.RankText(words), lowercase_text) if words else 0)
    return where(Node(np.isnan, number), word_rank, rank_number(numbers, number)) - 0.5
