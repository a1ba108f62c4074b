"""Read one or more JSON Lines files as one table."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from bagging_cli import progress
from bagging_cli.errors import BaggingError, get_first_line, quote_text, report_anomaly
from bagging_cli.io.arrow import filter_cells, match_pattern
from bagging_cli.io.header import Header, find_absent_names, validate_column_count
from bagging_cli.io.jsonl.batch import JsonBatch, Record, read_tokens
from bagging_cli.io.sources import StreamSource
from bagging_cli.io.streams import BYTE_ORDER_MARK, iter_line_blocks, require_utf8
from bagging_cli.io.table import LINE_BITS, Table
from bagging_cli.options import ReadOptions

BLOCK_BYTES = 1 << 21
# A heuristic: the blocks of a pipe that are buffered to find its keys and their types.
SCANNED_BLOCK_COUNT = 8
# A column has the first type whose pattern matches all its values. Longer integers stay text.
TOKEN_PATTERNS = frozendict(
    {pa.int64(): r"-?\d{1,18}", pa.float64(): r"-?\d{1,18}([.eE].*)?", pa.bool_(): "true|false"}
)
SYNTAX_HINT = "JSON Lines has one complete object on each line."
# Python's json module writes these by default, although JSON does not allow them.
NON_FINITE_TOKENS = frozendict({b"NaN": b"null", b"Infinity": b"1e999"})
WORD_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|\w+')  # a string, or a word outside strings
RECORD_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])


class JsonTable(Table):
    """The objects of the files of `source`. The columns are their keys, in order of occurrence.

    A first pass finds the keys and their types. It covers only the start of a pipe.
    """

    location_unit, suffix = "line", ".jsonl"

    def __init__(
        self,
        name: str,
        source: StreamSource,
        options: ReadOptions,
        optional_names: Sequence[str] = (),
    ) -> None:
        self.name, self.options, self._source = name, options, source
        self.file_names = [partition.name for partition in source.partitions]
        self._candidate_types: dict[str, list[Any] | None] = {}  # None if all values are null
        self._string_keys: set[str] = set()
        self.can_reopen, self._scanned_row_count = source.can_reopen, 0
        self._unread_batches: dict[int, Iterator[JsonBatch]] = {}
        for partition_index in range(len(source.partitions)):
            self._scan_partition(partition_index)
        if not self._candidate_types:
            raise BaggingError(f"{name} is empty.")
        absent_names = find_absent_names(optional_names, self._candidate_types)
        self._candidate_types |= dict.fromkeys(absent_names)
        self.header = Header(name, list(self._candidate_types))
        self._types = [(dtypes or [pa.string()])[0] for dtypes in self._candidate_types.values()]
        number_types = pa.int64(), pa.float64()
        self.numeric_indices = {i for i, dtype in enumerate(self._types) if dtype in number_types}

    def is_text_column(self, column_index: int) -> bool:
        return self.header.cells[column_index] in self._string_keys

    def get_arrow_fields(self, column_indices: Iterable[int]) -> list[Any]:
        return [pa.field(self.header.names[i], self._types[i]) for i in column_indices]

    def _iter_all_batches(self, column_indices: Collection[int] | None) -> Iterator[JsonBatch]:
        for index in self._file_indices:
            yield from self._unread_batches.pop(index, None) or self._read_partition(index)

    def estimate_max_cell_count(self) -> int:
        return max(self._scanned_row_count * len(self.header), self._source.estimate_max_bytes())

    def _scan_partition(self, partition_index: int) -> None:
        """Record the keys of a partition. Keep the batches of a pipe in `_unread_batches`."""
        with self._source.open_stream(partition_index) as stream:
            can_rewind = stream.can_rewind
        batches, head = self._read_partition(partition_index), []
        for batch in batches:
            if batch.lines.tolist() == [1] and _is_document(batch.records[0]):
                raise BaggingError(
                    f"{self.name} is a JSON document, and not JSON Lines. {SYNTAX_HINT}"
                )
            self._record_types(batch.records)
            self._scanned_row_count += len(batch)
            if not can_rewind:
                head.append(batch)
                if len(head) == SCANNED_BLOCK_COUNT or (len(head[0]) and not len(batch)):
                    break
        if not can_rewind:
            self._unread_batches[partition_index] = chain(head, map(self._report_new_keys, batches))

    def _record_types(self, records: list[Record]) -> None:
        keys = dict.fromkeys(chain.from_iterable(records))
        validate_column_count(len(keys | self._candidate_types), self.name)
        for key in keys:
            tokens, dtypes = read_tokens(records, key), self._candidate_types.setdefault(key, None)
            if len(tokens := filter_cells(tokens, ~match_pattern(tokens, "null"))):
                self._candidate_types[key] = [
                    dtype
                    for dtype in (TOKEN_PATTERNS if dtypes is None else dtypes)
                    if match_pattern(tokens, TOKEN_PATTERNS[dtype]).all()
                ]
                if tokens[0].as_py().startswith('"'):
                    self._string_keys.add(key)

    def _report_new_keys(self, batch: JsonBatch) -> JsonBatch:
        """Report each key of `batch` that the scan did not reach, once, and return `batch`."""
        for key in sorted(set().union(*batch.records) - self._candidate_types.keys()):
            self._candidate_types[key] = None
            line_ids = batch.lines[[key in record for record in batch.records]]
            location = self.get_origin(line_ids).format_location(0)
            cause = f"{location} has the key {quote_text(key)}, which the first lines lack"
            report_anomaly(f"{cause}, so only JSON Lines output contains it.", self.options.strict)
        return batch

    def _read_partition(self, partition_index: int) -> Iterator[JsonBatch]:
        """Yield a batch for each block with objects, and an empty batch for each pause."""
        partition, line_number = self._source.partitions[partition_index], 1
        keys = {
            name: msgspec.Raw(msgspec.json.encode(cell or None))
            for name, cell in partition.keys.items()
        }
        with self._source.open_stream(partition_index, is_private=bool(self.part)) as stream:
            for content, _, is_paused in iter_line_blocks(stream, BLOCK_BYTES, stream.name):
                require_utf8(content, stream.name, line_number, self.options.encoding)
                lines = bytes(content).removeprefix(BYTE_ORDER_MARK).splitlines()
                numbered_lines = {
                    i: line for i, line in enumerate(lines, line_number) if line.strip()
                }
                records = [_parse_line(*item, stream.name) for item in numbered_lines.items()]
                records = [record | keys | record for record in records] if keys else records
                line_ids = np.fromiter(numbered_lines, np.int64) + (partition_index << LINE_BITS)
                line_number += len(lines)
                if not self.part:
                    progress.report_progress("Reading", stream.get_progress())
                if len(batch := JsonBatch(self, records, line_ids, keys)):
                    yield batch
                if is_paused:
                    yield batch.take(np.arange(0))


def _is_document(record: Record) -> bool:
    """Return whether all values of `record` are containers, as when one object holds a table."""
    return bool(record) and all(bytes(value)[:1] in b"[{" for value in record.values())


def _parse_line(line_number: int, line: bytes, file_name: str) -> Record:
    try:
        return RECORD_DECODER.decode(line)
    except (msgspec.MsgspecError, RecursionError) as error:
        valid_line = WORD_PATTERN.sub(lambda match: NON_FINITE_TOKENS.get(match[0], match[0]), line)
        if valid_line != line:
            return _parse_line(line_number, valid_line, file_name)
        cause = f"{file_name} line {line_number} is not a JSON object ({get_first_line(error)})"
        raise BaggingError(f"{cause}. {SYNTAX_HINT}") from error
