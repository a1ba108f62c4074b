"""A batch of complete CSV records, whose cells are parsed on demand."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add

import numpy as np

from bagging_cli.allocator import require_headroom
from bagging_cli.arrays import BoolArray, IndexArray
from bagging_cli.io.arrow import OffsetArray, Strings, from_string_buffers
from bagging_cli.io.csv.cells import copy_text, find_boundaries, parse_short_decimals
from bagging_cli.io.table import Batch, ParsedNumbers


@dataclass
class CsvBatch(Batch):
    """A batch of CSV records, in which record i is `block[starts[i] : ends[i]]`.

    `starts` and `ends` are byte offsets with shape (row_count,).
    """

    delimiter: str
    column_order: Sequence[int]  # the field index in these records of each column of the table
    block: bytearray  # starts with a line break
    starts: OffsetArray
    ends: OffsetArray
    lines: IndexArray
    has_quotes: bool
    blank_mask: BoolArray

    def take(self, row_indices: IndexArray) -> CsvBatch:
        subset = replace(self, starts=self.starts[row_indices], ends=self.ends[row_indices])
        subset.lines, subset.blank_mask = self.lines[row_indices], self.blank_mask[row_indices]
        return subset._replace_records(subset._iter_records())

    def extend_records(self, suffixes: Iterable[bytes]) -> CsvBatch:
        """Return a batch in which each record is followed by its element of `suffixes`."""
        return self._replace_records(map(add, self._iter_records(), suffixes))

    def _iter_records(self) -> Iterator[bytearray]:
        return map(self.block.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))

    def _replace_records(self, new_records: Iterable[bytearray]) -> CsvBatch:
        records = list(new_records)
        lengths = np.fromiter(map(len, records), np.int32, len(records))
        block, ends = (
            bytearray(b"\n").join([b"", *records, b""]),
            np.cumsum(lengths + 1, dtype=np.int32),
        )
        return replace(self, block=block, starts=ends - lengths, ends=ends)

    def _iter_blank_masks(self) -> Iterator[BoolArray]:
        yield self.blank_mask

    def read_columns(
        self, indices: Sequence[int], limit: int | None = None, numeric_indices: Container[int] = ()
    ) -> list[Strings]:
        """Return the unquoted text of the columns at `indices`, for at most `limit` rows."""
        if not indices:
            return []
        boundaries, field_indices = self.boundaries[:limit].T, self._get_field_indices(indices)
        offsets = boundaries[field_indices].ravel(), boundaries[field_indices + 1].ravel()
        cells, row_count = self._copy_cells(*offsets), boundaries.shape[1]
        return [cells.slice(i * row_count, row_count) for i in range(len(indices))]

    def parse_numbers(
        self, indices: Sequence[int], decimal_separator: str, numeric_indices: Container[int]
    ) -> ParsedNumbers:
        numbers, unparsed_indices, *offsets = parse_short_decimals(
            self.block, self.boundaries, self._get_field_indices(indices), ord(decimal_separator)
        )
        return ParsedNumbers(numbers, unparsed_indices, self._copy_cells(*offsets))

    @cached_property
    def boundaries(self) -> OffsetArray:
        """The offsets of the cell boundaries, with shape (row_count, column_count + 1)."""
        require_headroom()
        delimiter, column_count = ord(self.delimiter), len(self.column_order)
        return find_boundaries(self.block, self.starts, self.ends, delimiter, column_count)

    def _get_field_indices(self, column_indices: Sequence[int]) -> IndexArray:
        return np.fromiter(map(self.column_order.__getitem__, column_indices), np.int64)

    def _copy_cells(self, left_offsets: OffsetArray, right_offsets: OffsetArray) -> Strings:
        """Return the unquoted cells between the boundaries `left_offsets` and `right_offsets`."""
        return from_string_buffers(*copy_text(self.block, left_offsets, right_offsets))
