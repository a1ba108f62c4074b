"""Detect rows that aggregate other rows, such as the subtotals of a spreadsheet or pivot table."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.io.arrow import Strings, filter_cells, match_pattern, to_numpy
from bagging_cli.io.csv.batch import CsvBatch
from bagging_cli.literals import NUMBER_PATTERN

LABELS = "total sum average mean gesamt ergebnis totaal Итог Итого 合计 小计 总计 合計 小計".split()
PREFIX_PATTERN, SUFFIX_PATTERN = "(grand|sub|sous|zwischen)?-?", "(?:s|me|e|ergebnis)?"
LABEL_PATTERN = rf"(?i)\s*(.* )?{PREFIX_PATTERN}({'|'.join(LABELS)}){SUFFIX_PATTERN}([ :].*)?"
WORD_END_PATTERN = f"{SUFFIX_PATTERN}(?![a-z_])".encode()
# A heuristic: the bytes at the start and at the end of a batch that are searched for LABELS.
HEAD_SEARCH_BYTES, TAIL_SEARCH_BYTES = 1 << 17, 1 << 13
# A heuristic that bounds the cost: the leading columns that are searched for labels, and summed.
MAX_LABEL_COLUMNS, MAX_SUMMED_COLUMNS = 5, 30
# A heuristic: a label in a larger fraction of the rows is an ordinary value.
MAX_LABELED_FRACTION = 0.5
# A heuristic: unless this fraction of the labeled rows are aggregates, the label is a value.
MIN_VERIFIED_FRACTION = 0.8
# The largest errors from rounding to two decimals, and to about three significant digits.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 0.005, 0.005


def find_total_rows(batch: CsvBatch) -> IndexArray:
    """Return the indices of the rows of `batch` that have a cell matching LABEL_PATTERN.

    Only the first MAX_LABEL_COLUMNS columns are searched.
    """
    columns = batch.read_columns(range(min(len(batch.column_order), MAX_LABEL_COLUMNS)))
    label_masks = [match_pattern(cells, LABEL_PATTERN) for cells in columns]
    return np.flatnonzero(np.any(label_masks, axis=0))


def has_totals(batch: CsvBatch) -> bool:
    """Return whether `batch` has rows that are labeled as totals and aggregate adjacent rows."""
    block_view = memoryview(batch.block)[: batch.ends[-1]]
    tail_view, labels = block_view[HEAD_SEARCH_BYTES:][-TAIL_SEARCH_BYTES:], map(str.encode, LABELS)
    sample = b"".join([block_view[:HEAD_SEARCH_BYTES], tail_view]).lower()
    # For nearly all files, this substring search avoids parsing the cells.
    if not any(word in sample and re.search(word + WORD_END_PATTERN, sample) for word in labels):
        return False
    total_indices = find_total_rows(batch)
    if not 0 < len(total_indices) <= MAX_LABELED_FRACTION * len(batch):
        return False
    columns = batch.read_columns(range(min(len(batch.column_order), MAX_SUMMED_COLUMNS)))
    for decimal_separator in ".,":
        number_matrix = np.array([_parse_numbers(cells, decimal_separator) for cells in columns]).T
        if _verify_totals(number_matrix, total_indices).mean() >= MIN_VERIFIED_FRACTION:
            return True
    return False


def _parse_numbers(cells: Strings, decimal_separator: str) -> FloatArray:
    """Parse `cells` as numbers, ignoring currency symbols and grouping separators.

    The result is NaN for each cell that cannot be parsed.
    """
    cells = pc.replace_substring_regex(cells, rf"[^-(\d{decimal_separator}\pL]", "")
    cells = pc.replace_substring(pc.replace_substring(cells, "(", "-"), decimal_separator, ".")
    numbers, is_number = np.full(len(cells), np.nan), match_pattern(cells, NUMBER_PATTERN)
    if is_number.any():
        numbers[is_number] = to_numpy(filter_cells(cells, is_number).cast(pa.float64()))
    return numbers


def _is_rounded_mean(numbers: FloatArray, range_means: FloatArray) -> BoolArray:
    """Return a mask of the `numbers` that equal `range_means` within a rounding tolerance.

    The tolerance allows for rounding to two decimal places or to about three significant digits.
    """
    half_unit = np.select([numbers == numbers.round(), numbers == numbers.round(1)], [0.5, 0.05], 0)
    tolerance = np.minimum(half_unit, RELATIVE_TOLERANCE * np.abs(numbers)).clip(ABSOLUTE_TOLERANCE)
    return np.abs(range_means - numbers) <= tolerance


def _verify_totals(number_matrix: FloatArray, total_indices: IndexArray) -> BoolArray:
    """Return whether each of the first 200 rows in `total_indices` aggregates a range of rows.

    `number_matrix` has shape (row_count, column_count). At least half of the nonzero values in the
    row must equal the column sums or means of one range of data rows. The candidate ranges are the
    rows since any preceding total row, the rows until the next total row, and all rows.
    """
    is_data_cell = ~np.isnan(number_matrix)
    is_data_cell[total_indices] = False
    prefix_sums, prefix_counts = (
        np.vstack([np.zeros(number_matrix.shape[1]), np.cumsum(addends, axis=0)])
        for addends in (np.where(is_data_cell, number_matrix, 0), is_data_cell)
    )
    boundaries, is_verified = np.array([0, *total_indices, len(number_matrix)]), []
    for i, row_index in enumerate(total_indices[:200], 1):
        start_rows, row = np.append(boundaries[:i], [row_index, 0]), number_matrix[row_index]
        end_rows = np.append(np.full(i, row_index), [boundaries[i + 1], len(number_matrix)])
        range_sums = prefix_sums[end_rows] - prefix_sums[start_rows]
        cell_counts = prefix_counts[end_rows] - prefix_counts[start_rows]
        tolerance = ABSOLUTE_TOLERANCE * np.where(row % 1 > 0, cell_counts + 1, 1)
        is_mean = _is_rounded_mean(row, range_sums / cell_counts.clip(1))
        is_match = (np.abs(range_sums - row) <= tolerance) | is_mean
        match_counts = np.count_nonzero(is_match & (cell_counts > 0) & (row != 0), axis=1)
        min_match_count = max(np.count_nonzero(np.abs(row) > 0) / 2, 1)
        # A range of one row is weak evidence, unless it matches in several columns.
        is_conclusive = (cell_counts.max(axis=1) > 1) | (match_counts > 1)
        is_verified.append(((match_counts >= min_match_count) & is_conclusive).any())
    return np.array(is_verified)
