"""Write rows as JSON Lines, by encoding each column and joining the texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from bagging_cli.arrays import AnyArray, IndexArray
from bagging_cli.errors import get_first_line, quote_text, translate_errors
from bagging_cli.io.arrow import Strings, from_numpy, get_string_buffers, to_string_array
from bagging_cli.io.header import deduplicate_names
from bagging_cli.io.jsonl.batch import JsonBatch
from bagging_cli.io.table import Batch, OutputColumns, Sink, Table
from bagging_cli.io.values import decode_array, find_blank_values

ENCODER = msgspec.json.Encoder(decimal_format="number")
VERBATIM_BYTES = bytes(range(0x20, 0x7F)).translate(None, b'"\\')  # need no escape or validation


@dataclass(frozen=True)
class CopiedRecords:
    """The copied columns of one batch. A row's text has `,"key":value` for each of its members."""

    member_texts: Strings

    def __len__(self) -> int:
        return len(self.member_texts)

    @property
    def max_bytes(self) -> int:
        """The size of the largest row in bytes."""
        return int(np.diff(get_string_buffers(self.member_texts)[0]).max())


class JsonSink(Sink):
    """A sink that writes an object for each row to `file`. The cells of a CSV file are strings."""

    def __init__(self, file: IO[bytes], table: Table, columns: OutputColumns) -> None:
        self._file, self._table, self._columns = file, table, columns
        indices = columns.copied_indices
        self._copied_indices = range(len(table.header)) if indices is None else indices
        self._copied_names = [table.header.names[index] for index in self._copied_indices]
        added_names = [field.name for field in columns.added_fields]
        self._added_names = deduplicate_names(added_names, self._copied_names)
        # The code -1 selects the final None.
        self._labels = [
            _encode_values([*field.label_values, None]) for field in columns.added_fields
        ]

    def copy_cells(self, batch: Batch, is_reused: bool = False) -> CopiedRecords:
        if isinstance(batch, JsonBatch):
            objects = _encode_values(self._select_members(batch.records))
            member_texts = pc.binary_replace_slice(
                pc.utf8_slice_codeunits(objects, 0, -1), 0, 1, ","
            )
            return CopiedRecords(pc.ascii_rtrim(member_texts, ","))  # An empty object has no comma.
        columns = (self._encode_cells(batch, index) for index in self._copied_indices)
        empty_texts = pa.repeat(_to_scalar(""), len(batch))
        return CopiedRecords(_join_texts([empty_texts, *_add_keys(self._copied_names, columns)]))

    def gather_cells(self, parts: Sequence[tuple[CopiedRecords, IndexArray]]) -> CopiedRecords:
        texts = [cells.member_texts.take(from_numpy(indices)) for cells, indices in parts]
        return CopiedRecords(pa.concat_arrays(texts))

    def encode_rows(self, cells: Any, row_indices: IndexArray, columns: Sequence[AnyArray]) -> Any:
        values = [
            labels.take(from_numpy(column % len(labels)))
            if len(labels) > 1
            else _encode_values(column.tolist())
            for column, labels in zip(columns, self._labels, strict=True)
        ]
        texts = _add_keys(self._added_names, values)
        copied_texts = cells.member_texts.take(from_numpy(row_indices))
        texts.insert(2 * len(self._columns.leading_fields), copied_texts)
        objects = pc.binary_replace_slice(_join_texts(texts), 0, 1, "{")
        offsets, utf8_bytes = get_string_buffers(_join_texts([objects, _to_scalar("}\n")]))
        return utf8_bytes[: offsets[-1]].data

    def write(self, chunks: Sequence[memoryview]) -> None:
        self._file.writelines(chunks)
        if self._table.options.is_streaming:
            self._file.flush()

    def _select_members(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the copied members of `records`, without any that an added column replaces."""
        if self._columns.copied_indices is not None:
            keys = [self._table.header.cells[index] for index in self._copied_indices]
            records = [{key: row[key] for key in keys if key in row} for row in records]
        for name in self._added_names:
            if any(name in row for row in records):
                records = [{key: row[key] for key in row if key != name} for row in records]
        return records

    def _encode_cells(self, batch: Batch, column_index: int) -> Strings:
        """Encode a column as the values that JSON has a type for, or else as its CSV text."""
        array = decode_array(*batch.get_arrays([column_index]))
        if array.type == pa.string() and not array.null_count:
            offsets, utf8_bytes = get_string_buffers(array)
            if not utf8_bytes[offsets[0] : offsets[-1]].tobytes().translate(None, VERBATIM_BYTES):
                quote = _to_scalar('"')
                return _join_texts([quote, array.cast(pa.large_string()), quote])
        if types.is_nested(array.type) or array.type in (
            pa.bool_(),
            pa.string(),
            pa.large_string(),
        ):
            subject = f"{quote_text(self._table.header.names[column_index])} in {self._table.name}"
            with translate_errors(
                lambda error: f"{subject} cannot be written as JSON: {get_first_line(error)}"
            ):
                return _encode_values(array.to_pylist())
        cells = batch.read_columns([column_index])[0].to_pylist()
        is_numeric = column_index in self._table.numeric_indices
        values = [
            None if is_blank else msgspec.Raw(cell) if is_numeric and cell[-1].isdigit() else cell
            for cell, is_blank in zip(cells, find_blank_values(array).tolist(), strict=True)
        ]
        return _encode_values(values)


def _encode_values(values: list[Any]) -> Strings:
    """Return the JSON text of each of `values`, as large strings."""
    text = ENCODER.encode_lines(values)
    buffers = map(pa.py_buffer, (np.array([0, len(text)], np.int64), text))
    return pc.split_pattern(pa.LargeStringArray.from_buffers(1, *buffers), "\n").values[:-1]


def _add_keys(names: Sequence[str], columns: Iterable[Strings]) -> list[Any]:
    """Return `columns`, each preceded by a scalar with a comma, its key and a colon."""
    prefixes = (_to_scalar(f",{ENCODER.encode(name).decode()}:") for name in names)
    return list(chain.from_iterable(zip(prefixes, columns, strict=True)))


def _join_texts(texts: Sequence[Any]) -> Strings:
    return pc.binary_join_element_wise(*texts, _to_scalar(""))


def _to_scalar(text: str) -> Any:
    return to_string_array([text]).cast(pa.large_string())[0]
