"""Read complete columns from a table: as floats if all cells are literals, otherwise as text."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa

from bagging_cli.allocator import release_unused_memory
from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import map_columns
from bagging_cli.dataset.columns import number_format as formats
from bagging_cli.dataset.columns.bare_numbers import parse_literal_columns
from bagging_cli.dataset.columns.cells import TextCells, encode_text_block, split_text_blocks
from bagging_cli.dataset.columns.date_format import has_format_match
from bagging_cli.dataset.columns.durations import DURATION_UNIT
from bagging_cli.dataset.columns.encoder import FileHints, RawColumn
from bagging_cli.dataset.structure.candidates import select_unused_columns
from bagging_cli.errors import BaggingError
from bagging_cli.execution import map_in_threads
from bagging_cli.io.table import Batch, Origin, Table, make_no_rows_error

# The head selects the columns to parse as literals. It is small because it is parsed repeatedly.
HEAD_CELL_COUNT = 5_000
MIN_HEAD_ROW_COUNT = 50
PROBE_ROW_COUNT = 20  # the rows read to test an optional column for group ids or timestamps
RELEASE_INTERVAL_CELLS = 1 << 22  # bounds the freed memory that the allocator retains
SEPARATOR_PROBE_COUNT = 20  # the columns that usually suffice to detect a decimal point
# Float columns are assembled in this many blocks, of which each thread holds one in two copies.
FLOAT_BLOCK_COUNT = 32
MAX_ROW_COUNT = 500_000_000  # keeps row indices within 32 bits

# Given a column's index and first values, returns whether the text of its cells must be kept.
type TextPredicate = Callable[[int, FloatArray], bool]
type CellsByIndex = dict[int, TextCells | FloatArray]


@dataclass
class RawTable:
    """The raw columns of a table by column index, and the decimal separators detected in them."""

    origin: Origin
    delimiter: str
    separators: set[str]
    columns: dict[int, RawColumn] = field(default_factory=dict)

    def add_columns(self, columns: dict[int, RawColumn]) -> None:
        """Store `columns` by index, and add their decimal separators to `separators`."""
        self.columns |= columns
        text_columns = [column for column in columns.values() if column.is_text]
        row_count = len(self.origin.lines)
        self.separators.update(*map_columns(_detect_column_separators, text_columns, row_count))

    def filter_rows(self, row_mask: BoolArray) -> None:
        """Remove the rows where `row_mask` is False, one column at a time to limit peak memory."""
        self.origin = self.origin[row_mask]

        def filter_column(column_index: int) -> None:
            self.columns[column_index] = self.columns[column_index].take(row_mask, self.origin)

        map_columns(filter_column, list(self.columns), len(row_mask))
        self.add_columns(self.columns)

    def get_hints(self, can_be_id: bool = False, has_id_name: bool = False) -> FileHints:
        separator = formats.get_unique_separator(self.separators)
        return FileHints(self.delimiter, separator, can_be_id, has_id_name)


def _detect_column_separators(column: RawColumn) -> set[str]:
    return formats.detect_separators([column.numbers])


def read_raw_table(
    table: Table,
    column_indices: Sequence[int],
    is_text_required: TextPredicate,
    optional_indices: Sequence[int] = (),
) -> RawTable:
    """Read the columns of `table` at `column_indices`.

    A column in `optional_indices` is also read if it may be a group or time column.
    """
    options, names, na = table.options, table.header.names, table.options.na
    batches = table.iter_batches([*column_indices, *optional_indices])
    if (first_batch := next(batches, None)) is None:
        raise make_no_rows_error(table)
    head_size = max(MIN_HEAD_ROW_COUNT, HEAD_CELL_COUNT // len(column_indices))
    head = first_batch.take(np.arange(min(len(first_batch), head_size)))
    # A `date_format` can match integers, so numeric columns are then parsed as text.
    typed_indices = () if options.date_format else table.numeric_indices
    head_values = _parse_head(head, column_indices, ".", na, typed_indices)
    separators = _detect_separators(head, column_indices, head_values, typed_indices, na)
    separator = options.decimal or formats.get_unique_separator(separators) or "."
    if separator != ".":
        head_values = _parse_head(head, column_indices, separator, na, table.numeric_indices)
    ambiguous_indices = _find_ambiguous_columns(table, head, head_values, separators)
    literal_indices = [
        i
        for i, values in head_values.items()
        if not (i in ambiguous_indices or is_text_required(i, values))
    ]
    probe_cells = first_batch.read_columns(optional_indices, PROBE_ROW_COUNT)
    probes = dict(zip(optional_indices, probe_cells, strict=True))
    column_indices = [*column_indices, *select_unused_columns(probes, options)]

    batches, batch_size = chain([first_batch], batches), len(first_batch)
    text_blocks = split_text_blocks(sorted(set(column_indices) - set(literal_indices)), batch_size)
    columns, line_numbers = _read_cells(table, batches, text_blocks, literal_indices, separator)
    if len(line_numbers) > MAX_ROW_COUNT:
        raise BaggingError(f"{table.name} has more than the limit of {MAX_ROW_COUNT:,} rows.")
    raw_table = RawTable(table.get_origin(line_numbers), table.delimiter or ",", separators)

    def store_columns(columns: CellsByIndex) -> None:
        units, origin = dict.fromkeys(table.duration_indices, DURATION_UNIT), raw_table.origin
        raw_table.add_columns(
            {i: RawColumn(names[i], columns[i], origin, options, units.get(i)) for i in columns}
        )

    def reread_columns(text_indices: list[int]) -> None:
        """Read the columns at `text_indices` as text, which the first pass did not retain."""
        if text_indices:
            new_batches = table.iter_batches(text_indices)
            blocks = split_text_blocks(sorted(text_indices), batch_size)
            columns, new_line_numbers = _read_cells(table, new_batches, blocks, [], separator)
            if not np.array_equal(line_numbers, new_line_numbers):
                raise BaggingError(f"{table.name} changed while it was being read.")
            store_columns(columns)

    store_columns(columns)
    reread_columns([i for i in column_indices if i not in raw_table.columns])
    if not options.decimal and _is_separator_uncertain(raw_table, separator):
        float_indices = [i for i in column_indices if not raw_table.columns[i].is_text]
        reread_columns([i for i in float_indices if i not in table.numeric_indices])
    return raw_table


def _parse_head(
    batch: Batch,
    column_indices: Sequence[int],
    separator: str,
    na: Sequence[str],
    typed_indices: Container[int],
) -> dict[int, FloatArray]:
    """Parse the columns of `batch` at `column_indices`, and return the values by column index.

    A column that contains a non-literal cell is omitted.
    """
    values, is_literal = parse_literal_columns(batch, column_indices, separator, na, typed_indices)
    return dict(compress(zip(column_indices, values, strict=True), is_literal))


def _detect_separators(
    batch: Batch,
    column_indices: Sequence[int],
    point_values: dict[int, FloatArray],
    typed_indices: Container[int],
    na: Sequence[str],
) -> set[str]:
    """Return the decimal separators detected in the literal columns of `batch`.

    `point_values` contains the columns that are valid with a decimal point. The columns are
    concatenated to amortize the per-call overhead of `parse_numbers`.
    """

    def detect_in_columns(indices: list[int]) -> set[str]:
        if not indices:
            return set()
        text_cells = TextCells.from_strings(pa.concat_arrays(batch.read_columns(indices)))
        return formats.detect_separators([formats.parse_numbers(text_cells, na)])

    typed_values = np.array([values for i, values in point_values.items() if i in typed_indices])
    separators = {"."} if (typed_values > np.floor(typed_values)).any() else set()
    other_indices = [i for i in column_indices if i not in point_values]
    point_indices = [i for i in point_values if i not in typed_indices]
    comma_indices = list(_parse_head(batch, other_indices, ",", na, typed_indices))
    separators |= detect_in_columns(point_indices[:SEPARATOR_PROBE_COUNT] + comma_indices)
    if "." not in separators:
        separators |= detect_in_columns(point_indices[SEPARATOR_PROBE_COUNT:])
    return separators


def _find_ambiguous_columns(
    table: Table, batch: Batch, head_values: dict[int, FloatArray], separators: set[str]
) -> set[int]:
    """Return the indices of the columns in `head_values` that require text parsing.

    Their cells may be dates, category levels or integers with thousands separators.
    """
    values = np.reshape(list(head_values.values()), (-1, len(batch)))
    is_ambiguous = np.isnan(values).all(axis=1)  # NA can be a level
    if not (separators or table.options.decimal):
        # 8.400 in a column with 950 can have a thousands separator.
        has_large_integer = ((values == np.floor(values)) & (values >= 100)).any(axis=1)
        is_ambiguous |= has_large_integer & (values > np.floor(values)).any(axis=1)
    indices = set(compress(head_values, is_ambiguous)).difference(table.numeric_indices)
    if date_format := table.options.date_format:
        columns = zip(head_values, batch.read_columns(list(head_values)), strict=True)
        indices.update(i for i, cells in columns if has_format_match(cells, date_format))
    return indices


def _is_separator_uncertain(table: RawTable, assumed_separator: str) -> bool:
    """Return whether `assumed_separator` may be the incorrect decimal separator for `table`."""
    if table.separators:
        return table.separators != {assumed_separator}
    parsed_columns = (column.numbers for column in table.columns.values() if column.is_text)
    return table.delimiter == ";" or any(cells.is_ambiguous.any() for cells in parsed_columns)


def _read_cells(
    table: Table,
    batches: Iterable[Batch],
    text_blocks: Sequence[Sequence[int]],
    literal_indices: list[int],
    separator: str,
) -> tuple[CellsByIndex, IndexArray]:
    """Return the cells of the columns by index, and the line number of each row.

    The columns at each of `text_blocks` are dictionary-encoded together. A column in
    `literal_indices` is parsed to floats, or omitted if any cell is not a literal. `batches` is a
    pending pass over `table`, which is unused if the table is split.
    """
    na, typed_indices = table.options.na, table.numeric_indices
    block_size = max(-(-len(literal_indices) // FLOAT_BLOCK_COUNT), 1)
    float_offsets = range(0, len(literal_indices), block_size)

    def convert_batch(batch: Batch) -> tuple[Any, ...]:
        values, is_literal = parse_literal_columns(
            batch, literal_indices, separator, na, typed_indices
        )
        chunks = [encode_text_block(batch.read_columns(indices)) for indices in text_blocks]
        chunks += [values[offset : offset + block_size].copy() for offset in float_offsets]
        return batch.lines, is_literal, chunks

    if table.parts:
        column_indices = [*literal_indices, *chain(*text_blocks)]
        batch_results = table.map_batches(convert_batch, column_indices, "Reading")
    else:
        batch_results = map_in_threads(convert_batch, batches)
    blocks = [*text_blocks, *(literal_indices[i : i + block_size] for i in float_offsets)]
    chunks_by_block: list[list[Any]] = [[] for _ in blocks]
    line_buffer, literal_mask = bytearray(), np.ones(len(literal_indices), bool)
    for line_numbers, is_literal, new_chunks in batch_results:
        line_buffer += line_numbers.data
        literal_mask &= is_literal
        for chunks, chunk in zip(chunks_by_block, new_chunks, strict=True):
            chunks.append(chunk)
    line_numbers = np.frombuffer(line_buffer, np.int64)

    def join_chunks(block_index: int) -> CellsByIndex:
        indices, chunks = blocks[block_index], chunks_by_block[block_index]
        is_text = block_index < len(text_blocks)
        cells = TextCells.from_chunks(chunks, len(indices)) if is_text else np.hstack(chunks)
        chunks.clear()
        if (block_index + 1) % release_interval == 0:
            release_unused_memory()
        return dict(zip(indices, cells, strict=True))

    block_cell_count = len(line_numbers) * max(map(len, blocks), default=1)
    release_interval = max(RELEASE_INTERVAL_CELLS // max(block_cell_count, 1), 1)
    columns: CellsByIndex = {}
    for block_columns in map_columns(join_chunks, range(len(blocks)), block_cell_count):
        columns |= block_columns
    for column_index in compress(literal_indices, ~literal_mask):
        del columns[column_index]
    release_unused_memory()
    return columns, line_numbers
