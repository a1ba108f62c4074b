"""Detect identifier columns. They are ignored, since they leak the row order of a sorted file."""

import re

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.encoder import IgnoredColumn, IgnoreReason, RawColumn
from bagging_cli.errors import report_anomaly
from bagging_cli.io.arrow import match_pattern

MIN_DISTINCT_FRACTION = 0.9  # a heuristic: an identifier has more distinct values per row
MIN_QUANTITY_FRACTION = 0.9  # a heuristic: quantities match QUANTITY_PATTERN more often
MIN_ID_ROW_COUNT = 20  # fewer text cells can all be distinct by chance
# Distinct integers can be keys or measurements, and only their name breaks that tie.
ID_NAME_PATTERN = re.compile(
    r"(?i:(.*[\W_])?(ids?|idx|[pu]id|[gu]uid|serial)|.+[\W_](no\.?|nr\.?|key)|ids?[\W_].*"
    r"|unnamed: ?\d+|#|)|.*[a-z](Ids?|IDs?|No)"
)
PANDAS_INDEX_PATTERN = re.compile(r"__index_level_\d+__")
QUANTITY_PATTERN = (
    r"(?:[A-Z]{3} )?[-+]?\d[\d.,]*(?: ?[^-\d\s.,][^-\d]{0,11}\d?)?"  # USD 26.98, 12.5 m2
    r'|="[-+]?\d*[.,]\d+"|(?:\d+ days?,? )?\d+(?::\d\d){1,2}(?:\.\d+)?'  # ="26.98", 26:58:00
)


def has_id_name(column_name: str) -> bool:
    """Return whether `column_name` is empty or is a conventional name of an identifier."""
    return bool(ID_NAME_PATTERN.fullmatch(column_name.strip()))


def is_numeric_id(values: FloatArray) -> bool:
    """Return whether the non-NaN `values` are integers, over MIN_DISTINCT_FRACTION distinct."""
    values = values[~np.isnan(values)]
    if not (values == np.floor(values)).all():
        return False
    values.sort()
    distinct_count = 1 + int(np.count_nonzero(values[1:] != values[:-1]))
    return distinct_count > MIN_DISTINCT_FRACTION * len(values)


def is_nearly_unique(column: RawColumn) -> bool:
    """Return whether over MIN_DISTINCT_FRACTION of the non-missing cells of `column` are distinct.

    The result is False if there are fewer than MIN_ID_ROW_COUNT non-missing cells.
    """
    is_present = ~column.numbers.is_missing
    row_count, distinct_count = column.text.count_rows(is_present), int(is_present.sum())
    return row_count >= MIN_ID_ROW_COUNT and distinct_count > MIN_DISTINCT_FRACTION * row_count


def detect_text_id(column: RawColumn) -> IgnoredColumn | None:
    """Return an `IgnoredColumn` if `column` is nearly unique, and None otherwise.

    Report an anomaly if the cells are numbers with units rather than identifiers.
    """
    if not is_nearly_unique(column):
        return None
    missing_count = column.text.count_rows(column.numbers.is_missing)
    is_quantity = match_pattern(column.text.values, QUANTITY_PATTERN) & column.numbers.is_unparsed
    min_match_count = MIN_QUANTITY_FRACTION * column.numbers.is_unparsed.sum()
    if has_id_name(column.name) or is_quantity.sum() <= min_match_count:
        return IgnoredColumn(column.name, missing_count, IgnoreReason.ID)
    remedy = "the column is ignored. To use it, convert it to numbers in one unit"
    report_anomaly(f"{column.locate_cell(is_quantity)}: {remedy}.", column.options.strict)
    return IgnoredColumn(column.name, missing_count, IgnoreReason.MIXED_UNITS)
