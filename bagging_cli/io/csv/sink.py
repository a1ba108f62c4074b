"""Write CSV by joining column segments into lines."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.io.arrow import ByteArray, Strings, from_numpy, get_string_buffers, to_string_array
from bagging_cli.io.csv.batch import CsvBatch
from bagging_cli.io.csv.joining import join_lines
from bagging_cli.io.header import deduplicate_names
from bagging_cli.io.table import Batch, OutputColumns, Sink, Table

# A spreadsheet may evaluate a cell that starts with one of these characters (OWASP's list). The
# same applies after a delimiter inside a cell, if the spreadsheet assumes that delimiter.
FORMULA_PATTERN = re.compile(
    r"(?:^|(?<=[,;\t\r\n]))(?=[ \"]*([=+\-@\uff1d\uff0b\uff0d\uff20][^,;\t\r\n]*))|^(?=[\t\r\n\0])"
)
# Matches signs alone, a number, or a sign before words without an operator, call or cell reference.
NON_FORMULA_PATTERN = re.compile(
    r"[=+\-@]+|[-+][\d.]+(e[-+]?\d+)?%?|[-+][\d.]+ \([\w ]*\)"
    r"|[-+@](?!\$?[a-z]{1,3}\$?\d)[\w .%]*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Segment:
    """A byte range of each output line: `text[starts[i] : ends[i]]` for row i.

    The offsets have type int32. Each range contains one unquoted cell or, if `is_csv` is true, CSV
    text that is already quoted and delimited.
    """

    text: ByteArray
    starts: AnyArray
    ends: AnyArray
    is_csv: bool = False

    def take(self, row_indices: IndexArray) -> Segment:
        return Segment(self.text, self.starts[row_indices], self.ends[row_indices], self.is_csv)


@dataclass(frozen=True)
class CopiedRows:
    """The copied columns of one batch, as segments with equal row counts."""

    segments: list[Segment]

    def __len__(self) -> int:
        return len(self.segments[0].starts)

    @property
    def max_bytes(self) -> int:
        """An upper bound on the total size of the segments of one row, in bytes."""
        return sum(int((segment.ends - segment.starts).max()) for segment in self.segments)


class CsvSink(Sink):
    """A sink that writes CSV to `file`. The delimiter is `table.delimiter`, or a comma if None."""

    def __init__(self, file: IO[bytes], table: Table, columns: OutputColumns) -> None:
        self._file, self._columns, self._delimiter = file, columns, table.delimiter or ","
        self._all_indices, self._is_streaming = range(len(table.header)), table.options.is_streaming
        label_sets = [field.labels for field in columns.added_fields]
        # The code -1 selects the final empty string.
        segments = {labels: _encode_texts([*labels, ""]) for labels in set(label_sets)}
        self._labels = [segments[labels] if labels else None for labels in label_sets]
        # The header is written with the first rows, so that an early error leaves a pipe empty.
        self._pending_chunks = [self._encode_header(table)] if columns.has_header else []

    def copy_cells(self, batch: Batch, is_reused: bool = False) -> CopiedRows:
        """Return the copied columns of `batch`. Unquoted CSV records are not split into cells."""
        indices = self._columns.copied_indices
        if indices is None and isinstance(batch, CsvBatch) and not batch.has_quotes:
            block_bytes = np.frombuffer(batch.block, np.uint8)
            if (batch.delimiter, batch.column_order) == (self._delimiter, self._all_indices):
                return CopiedRows([Segment(block_bytes, batch.starts, batch.ends, is_csv=True)])
        columns = batch.read_columns(self._all_indices if indices is None else indices)
        segments = list(map(_to_segment, columns))
        if not (is_reused and segments):
            return CopiedRows(segments)
        line_bytes, ends = join_lines(segments, ord(self._delimiter))
        starts = np.concatenate([[0], ends[:-1]]).astype(np.int32)
        return CopiedRows([Segment(line_bytes, starts, (ends - 1).astype(np.int32), is_csv=True)])

    def gather_cells(self, parts: Sequence[tuple[CopiedRows, IndexArray]]) -> CopiedRows:
        segments = [segment.take(indices) for cells, indices in parts for segment in cells.segments]
        if not segments:
            return CopiedRows([])
        text = np.concatenate([join_lines([part], ord(self._delimiter))[0] for part in segments])
        lengths = np.concatenate([segment.ends - segment.starts for segment in segments])
        ends = np.cumsum(lengths + 1, dtype=np.int32) - 1
        return CopiedRows([Segment(text, ends - lengths, ends, is_csv=True)])

    def encode_rows(self, cells: Any, row_indices: IndexArray, columns: Sequence[AnyArray]) -> Any:
        segments = list(map(self._encode_column, columns, self._labels, strict=True))
        offset = len(self._columns.leading_fields)
        segments[offset:offset] = [segment.take(row_indices) for segment in cells.segments]
        return join_lines(segments, ord(self._delimiter))[0].data

    def write(self, chunks: Sequence[memoryview]) -> None:
        self._file.writelines([*self._pending_chunks, *chunks])
        self._pending_chunks = []
        if self._is_streaming:
            self._file.flush()

    def _encode_column(self, column_values: AnyArray, labels: Segment | None) -> Segment:
        """Format the `column_values` of an added column as a segment.

        If `labels` is not None, `column_values` contains indices into `labels`.
        """
        if labels is not None:
            return labels.take(column_values)
        if column_values.dtype == object:
            return _encode_texts(column_values)
        return _format_numbers(column_values, self._columns.decimal_separator)

    def _encode_header(self, table: Table) -> memoryview:
        """Return the header line, with a numeric suffix on each duplicate added column name."""
        columns, cells, indices = self._columns, table.header.cells, self._columns.copied_indices
        copied_names = cells if indices is None else [cells[index] for index in indices]
        names = [escape_formulas(field.name) for field in columns.added_fields]
        names = deduplicate_names(names, map(str.strip, copied_names))
        names[len(columns.leading_fields) : len(columns.leading_fields)] = copied_names
        name_segment = _to_segment(to_string_array(names))
        segments = [name_segment.take(np.array([index])) for index in range(len(names))]
        return join_lines(segments, ord(self._delimiter))[0].data


def _to_segment(cells: Strings) -> Segment:
    offsets, utf8_bytes = get_string_buffers(cells)
    return Segment(utf8_bytes, offsets[:-1], offsets[1:])


def _encode_texts(texts: Iterable[str]) -> Segment:
    """Return a segment with one cell for each of the untrusted `texts`, with formulas escaped."""
    return _to_segment(to_string_array(list(map(escape_formulas, texts))))


def _format_numbers(numbers: FloatArray, decimal_separator: str) -> Segment:
    """Format each of `numbers` as the shortest text that round-trips, and NaN as an empty cell."""
    cells = from_numpy(numbers).cast(pa.string())
    if decimal_separator != ".":
        cells = pc.replace_substring(cells, ".", decimal_separator)
    offsets, utf8_bytes = get_string_buffers(cells)
    return Segment(utf8_bytes, offsets[:-1], np.where(np.isnan(numbers), offsets[:-1], offsets[1:]))


def escape_formulas(text: str) -> str:
    """Insert an apostrophe before each substring of `text` that could cause formula injection."""
    return FORMULA_PATTERN.sub(
        lambda match: "" if match[1] and NON_FORMULA_PATTERN.fullmatch(match[1]) else "'", text
    )
