"""The fast path for literals: numbers without grouping or affixes, and missing-value markers."""

from collections.abc import Container, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bagging_cli.arrays import BoolArray, FloatArray
from bagging_cli.dataset.columns import number_format as formats
from bagging_cli.dataset.columns.cells import is_digit
from bagging_cli.io import arrow
from bagging_cli.io.table import Batch
from bagging_cli.literals import INFINITY_PATTERN, build_magnitude_pattern


def parse_literal_columns(
    batch: Batch,
    column_indices: Sequence[int],
    separator: str,
    na: Sequence[str],
    typed_indices: Container[int],
) -> tuple[FloatArray, BoolArray]:
    """Parse the columns of `batch` at `column_indices` with the decimal `separator`.

    Return the values, of shape (column_count, row_count), and the mask of the columns that contain
    only literals. The values of the other columns are invalid. The columns at `typed_indices` have
    a numeric storage type.
    """
    is_literal = np.ones(len(column_indices), bool)
    if not column_indices:
        return np.empty((0, len(batch))), is_literal
    parse_result = batch.parse_numbers(column_indices, separator, typed_indices)
    values, pending_indices, pending_cells = parse_result
    if (numbers := parse_literals(pending_cells, separator, na)) is None:
        cell_columns = pending_indices // len(batch)
        is_literal[cell_columns[~_find_literals(pending_cells, separator, na)]] = False
        pending_indices = pending_indices[cell_mask := is_literal[cell_columns]]
        numbers = parse_literals(arrow.filter_cells(pending_cells, cell_mask), separator, na)
    assert numbers is not None
    values.put(pending_indices, numbers)
    return formats.replace_na_numbers(values, na), is_literal


def _find_literals(cells: arrow.Strings, separator: str, na: Sequence[str]) -> BoolArray:
    """Return the mask of the `cells` that `parse_literals` accepts."""
    is_marker = formats.is_missing_marker(pc.utf8_trim_whitespace(cells), na)
    is_number = arrow.match_pattern(cells, "[-+]?" + build_magnitude_pattern(separator))
    return np.where(_has_final_digit(cells), is_number, is_marker)


def _has_final_digit(cells: arrow.Strings) -> BoolArray:
    offsets, cell_bytes = arrow.get_string_buffers(cells)
    if not len(cell_bytes):
        return np.zeros(len(cells), bool)
    return is_digit(cell_bytes.take(offsets[1:] - 1)) & (offsets[1:] > offsets[:-1])


def parse_literals(cells: arrow.Strings, separator: str, na: Sequence[str]) -> FloatArray | None:
    """Parse `cells` with the decimal `separator`, or return None if any is not a literal."""
    if cells.type == pa.float64():
        return formats.replace_na_numbers(arrow.to_numpy(cells), na)
    is_number, values = _has_final_digit(cells), None
    if not is_number.all():
        distinct_markers = pc.utf8_trim_whitespace(arrow.filter_cells(cells, ~is_number).unique())
        if not formats.is_missing_marker(distinct_markers, na).all():
            return None
        values = np.full(len(cells), np.nan)
        if arrow.match_pattern(distinct_markers, INFINITY_PATTERN).any():
            marker_cells = pc.utf8_trim_whitespace(arrow.filter_cells(cells, ~is_number))
            values[~is_number] = formats.parse_infinities(marker_cells, na)
        cells = arrow.filter_cells(cells, is_number)
    if separator == ",":
        offsets, cell_bytes = arrow.get_string_buffers(cells)
        if (cell_bytes == ord(".")).any():
            return None
        cell_bytes = cell_bytes + (cell_bytes == ord(",")) * np.uint8(ord(".") - ord(","))
        cells = arrow.from_string_buffers(offsets, cell_bytes)
    try:
        numbers = formats.replace_na_numbers(arrow.to_numpy(cells.cast(pa.float64())), na)
    except pa.ArrowInvalid:
        return None
    if values is None:
        return numbers
    values[is_number] = numbers
    return values
