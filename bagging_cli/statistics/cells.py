"""Convert the cells that a statistic uses to numbers, by the rules of `train`."""

import logging

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.category import BOOLEAN_VALUES, Vocabulary, infer_levels
from bagging_cli.dataset.columns.encoder import MAX_UNPARSED_FRACTION, RawColumn
from bagging_cli.dataset.columns.number import infer_training_scale, read_training_numbers
from bagging_cli.dataset.raw_columns import RawTable
from bagging_cli.errors import BaggingError, format_list, quote_text
from bagging_cli.io.arrow import filter_cells
from bagging_cli.literals import MISSING_TOKENS
from bagging_cli.statistics.expressions import CellNode, ColumnMatch, ColumnNumbers, TextMatch

log = logging.getLogger(__name__)

type RowIndices = IndexArray | slice  # a slice selects all rows without a copy


class CellReader:
    """Evaluates the leaves of expressions on the rows of `table`."""

    def __init__(self, table: RawTable) -> None:
        self._columns, self._hints = table.columns, table.get_hints()
        self._values_by_node: dict[CellNode, FloatArray] = {}

    def read_values(self, node: CellNode, row_indices: RowIndices) -> FloatArray:
        """Return the value of `node` at `row_indices`, or NaN where a cell is missing."""
        if node not in self._values_by_node:
            self._values_by_node[node] = self._compute_values(node)
        return self._values_by_node[node][row_indices].astype(float, copy=False)

    def _compute_values(self, node: CellNode) -> FloatArray:
        column = self._columns[node.column_index]
        match node:
            case TextMatch(_, ""):
                return _to_indicator(find_missing_rows(column))
            case TextMatch(_, text):
                return _match_text(column, text)
            case ColumnMatch(column_index, other_index):
                return self._match_columns(column_index, other_index)
        return self._read_numbers(column)

    def _read_numbers(self, column: RawColumn) -> FloatArray:
        if not column.is_text:
            return column.cells  # type: ignore[return-value]
        if (flags := _parse_flags(column)) is not None:
            return flags[column.text.codes]
        if not is_numeric(column):
            location = column.locate_cell(column.numbers.is_unparsed)
            remedy = "Compare text with ==, or name a missing-value marker with `na`."
            raise BaggingError(f"{location}, where `stat` needs a number. {remedy}")
        values = read_training_numbers(column, self._hints)[0]
        infer_training_scale(column, values)  # rejects a mix of percents and fractions
        column.report_unparsed_cells(column.numbers, "a number")
        return values

    def _match_columns(self, *column_indices: int) -> FloatArray:
        left, right = columns = [self._columns[i] for i in column_indices]
        if all(column.is_text for column in columns) and not all(map(is_numeric, columns)):
            levels, codes = infer_levels(left.text, left.options.na)
            vocabulary = Vocabulary(levels, left.options.na, has_labels=True)
            other_codes = np.array(list(map(vocabulary.find_code, right.text.values.to_pylist())))
            is_missing = find_missing_rows(left) | find_missing_rows(right)
            return _to_indicator(codes == other_codes[right.text.codes], is_missing)
        x, y = (self.read_values(ColumnNumbers(i), slice(None)) for i in column_indices)
        return _to_indicator(x == y, np.isnan(x) | np.isnan(y))


def is_numeric(column: RawColumn) -> bool:
    """Return whether few enough cells of `column` are words for it to be a column of numbers."""
    if not column.is_text or not column.numbers.is_unparsed.any():
        return True
    return column.numbers.unparsed_fraction < MAX_UNPARSED_FRACTION


def find_missing_rows(column: RawColumn) -> BoolArray:
    """Return the mask of the missing cells. Among words, a marker such as "none" is a level."""
    if is_numeric(column):
        return column.missing_mask
    markers = ("", *MISSING_TOKENS, *column.options.na)
    is_missing = column.numbers.is_missing.copy()
    candidates = filter_cells(column.text.values, is_missing).to_pylist()
    is_missing[is_missing] = [value in markers for value in candidates]
    return is_missing[column.text.codes]


def _to_indicator(row_mask: BoolArray, is_missing: BoolArray | bool = False) -> FloatArray:
    return np.where(is_missing, np.float16("nan"), row_mask)  # read_values converts it to float64


def _match_text(column: RawColumn, text: str) -> FloatArray:
    """Return the indicator of the cells that are the level `text`, even if it is a marker."""
    levels, codes = infer_levels(column.text, column.options.na)
    code = Vocabulary(levels, column.options.na, has_labels=True).find_code(text)
    if np.isnan(code):
        absence_text = f"no cell of {quote_text(column.name)} is {quote_text(text)}"
        log.warning(f"{absence_text}. It has {format_list(map(quote_text, levels))}.")
    is_match = codes == code
    return _to_indicator(is_match, find_missing_rows(column) & ~is_match)


def _parse_flags(column: RawColumn) -> FloatArray | None:
    """Return 0, 1 or NaN for each distinct value, or None unless they are words such as yes."""
    cells = column.numbers
    if not cells.is_unparsed.any():
        return None
    words = filter_cells(column.text.values, ~cells.is_missing).to_pylist()
    flags = np.full(len(cells.is_missing), np.nan)
    flags[~cells.is_missing] = [BOOLEAN_VALUES.get(word.lower(), np.nan) for word in words]
    return None if np.isnan(flags[~cells.is_missing]).any() else flags
