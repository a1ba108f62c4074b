"""Identify the rows without a target value, consistently for training, sampling and scoring."""

from collections import Counter
from collections.abc import Sequence

import pyarrow.compute as pc

from bagging_cli.arrays import BoolArray
from bagging_cli.dataset.columns.category import BOOLEAN_VALUES
from bagging_cli.dataset.columns.cells import ParsedCells, TextCells
from bagging_cli.dataset.columns.number_format import parse_numbers
from bagging_cli.errors import BaggingError, format_count, format_list, quote_text, report_anomaly
from bagging_cli.io.arrow import filter_cells, to_numpy, to_string_array
from bagging_cli.literals import MISSING_TOKENS
from bagging_cli.options import Task

MAX_INTEGER_CLASS_COUNT = 20  # a heuristic: more distinct numbers make a regression target
# The missing-value markers that are also plausible labels: North America, Namibia, not applicable.
AMBIGUOUS_MARKERS = ("NA", "N/A", "n/a", "null")
# Heuristics: a marker in this many rows, and this fraction of them, is as frequent as a class.
MIN_CLASS_ROW_COUNT, MIN_CLASS_FRACTION = 10, 0.1


def is_unlabeled(
    cells: ParsedCells, target_cells: ParsedCells, na: Sequence[str], task: Task | None
) -> BoolArray:
    """Return the mask of the distinct values of `cells` that denote a missing target.

    `target_cells` contains the distinct values of the complete column. Markers such as "-" and
    "None" are missing values if the target column is numeric, and class labels otherwise.
    """
    is_na = to_numpy(pc.is_in(cells.text.values, to_string_array(["", *(na or MISSING_TOKENS)])))
    number_count, has_words = int(target_cells.is_parsed.sum()), target_cells.is_unparsed.any()
    if task is None and number_count > MAX_INTEGER_CLASS_COUNT:
        is_numeric = not has_words
    else:
        is_numeric = task == "regression" or (number_count > 1 and not has_words and not na)
    return is_na | cells.is_missing if is_numeric else is_na


def parse_labels(labels: Sequence[str], na: Sequence[str]) -> ParsedCells:
    """Parse the strings `labels` as numbers, with the additional missing-value markers `na`."""
    return parse_numbers(TextCells.from_strings(to_string_array(labels)), na)


def count_markers(text_cells: TextCells, value_mask: BoolArray) -> Counter[str]:
    """Return the row count of each value selected by `value_mask`, keyed by its display text."""
    marker_counts = Counter[str]()
    markers = filter_cells(text_cells.values, value_mask).to_pylist()
    for marker, row_count in zip(markers, text_cells.counts[value_mask], strict=True):
        marker_counts[quote_text(marker) if marker else "blank"] += int(row_count)
    return marker_counts


def reject_ambiguous_marker(
    target_name: str,
    target_cells: ParsedCells,
    marker_counts: Counter[str],
    row_count: int,
    na: Sequence[str],
) -> None:
    """Raise BaggingError if a frequent marker in a text target may be either a class or missing.

    `target_cells` contains the distinct values of the column, and `marker_counts` is the result of
    `count_markers` for its `row_count` rows. `na` settles the question, and so does a target of
    numbers or booleans.
    """
    min_count = max(MIN_CLASS_ROW_COUNT, MIN_CLASS_FRACTION * row_count)
    markers = [text for text in AMBIGUOUS_MARKERS if marker_counts[quote_text(text)] >= min_count]
    if na or not markers or target_cells.is_parsed.sum() > MAX_INTEGER_CLASS_COUNT:
        return
    words = filter_cells(target_cells.text.values, target_cells.is_unparsed).to_pylist()
    if not {word.casefold() for word in words} <= {*BOOLEAN_VALUES, "y", "n"}:
        marker_text = quote_text(markers[0])
        raise BaggingError(
            f"the target {quote_text(target_name)} is {marker_text} in "
            f"{marker_counts[marker_text]:,} of {row_count:,} rows, which may be a class or a "
            f"missing value. Pass `na={markers[0]!r}` to leave those rows out, or `na=''` to keep "
            "the class."
        )


def make_no_labels_error(table_name: str, target_name: str) -> BaggingError:
    """Return the error for the table `table_name`, in which every row is unlabeled."""
    return BaggingError(f"no row of {table_name} has a value for {quote_text(target_name)}.")


def report_unlabeled_rows(
    row_count: int, target_name: str, is_strict: bool, marker_counts: Counter[str]
) -> None:
    """Log a warning that `target_name` is missing in `row_count` rows, unless `row_count` is 0.

    Raise BaggingError instead if `is_strict`.
    """
    if row_count:
        details = format_list(f"{count:,} {text}" for text, count in marker_counts.most_common())
        reason = f"no value for {quote_text(target_name)}" + (f" ({details})" if details else "")
        count_text = format_count(row_count, "unlabelled row")
        report_anomaly(f"{count_text} left out: {reason}.", is_strict)
