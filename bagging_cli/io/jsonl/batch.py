"""A batch of JSON objects, whose values are kept as their original text."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bagging_cli.arrays import BoolArray, IndexArray
from bagging_cli.errors import BaggingError, get_first_line, quote_text
from bagging_cli.io.arrow import (
    Strings,
    filter_cells,
    from_numpy,
    from_string_buffers,
    match_pattern,
    to_string_array,
)
from bagging_cli.io.table import Batch, Table
from bagging_cli.io.values import fill_nulls, to_numbers

NULL = msgspec.Raw(b"null")

type Record = dict[str, msgspec.Raw]


@dataclass(frozen=True)
class JsonBatch(Batch):
    """The `records` of some rows of `table`. An absent key is a null."""

    table: Table
    records: list[Record]
    lines: IndexArray
    key_names: Container[str] = ()  # the partition keys, which have been added to `records`

    def take(self, row_indices: IndexArray) -> JsonBatch:
        records = [self.records[index] for index in row_indices.tolist()]
        return replace(self, records=records, lines=self.lines[row_indices])

    def read_columns(
        self, indices: Sequence[int], limit: int | None = None, numeric_indices: Container[int] = ()
    ) -> list[Any]:
        columns = []
        for index in indices:
            cells = _decode_tokens(
                read_tokens(self.records[:limit], self.table.header.cells[index])
            )
            if index in numeric_indices:
                with suppress(pa.ArrowInvalid):  # a pipe can bring text after its first lines
                    cells = to_numbers(cells.cast(pa.float64()))
            elif self.table.options.decimal == "," and index in self.table.numeric_indices:
                cells = pc.replace_substring(cells, ".", ",")
            columns.append(fill_nulls(cells))
        return columns

    def get_arrays(self, column_indices: Sequence[int]) -> list[Any]:
        arrays = []
        for index, field in zip(
            column_indices, self.table.get_arrow_fields(column_indices), strict=True
        ):
            tokens = read_tokens(self.records, self.table.header.cells[index])
            try:
                arrays.append(_decode_tokens(tokens).cast(field.type))
            except pa.ArrowInvalid as error:
                cause = f"{quote_text(field.name)} in {self.table.name} changes its type"
                remedy = "Name a file instead of a pipe, or write CSV or JSON Lines."
                raise BaggingError(f"{cause} ({get_first_line(error)}). {remedy}") from error
        return arrays

    def _iter_blank_masks(self) -> Iterator[BoolArray]:
        for key in self.table.header.cells:
            if key not in self.key_names:
                yield match_pattern(read_tokens(self.records, key), 'null|" *"')


def read_tokens(records: Sequence[Record], key: str) -> Strings:
    """Return the JSON text of the value of `key` in each of `records`."""
    tokens = [record.get(key, NULL) for record in records]
    offsets = np.zeros(len(tokens) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, tokens), np.int32, len(tokens)), out=offsets[1:])
    return from_string_buffers(offsets, b"".join(tokens))


def _decode_tokens(tokens: Strings) -> Strings:
    """Decode the strings and nulls among `tokens`. Any other value keeps its JSON text."""
    is_string = match_pattern(tokens, '".*')
    cells = pc.if_else(
        from_numpy(match_pattern(tokens, "null")), pa.nulls(1, pa.string())[0], tokens
    )
    if not is_string.any():
        return cells
    texts = msgspec.json.decode(f"[{','.join(filter_cells(tokens, is_string).to_pylist())}]")
    return pc.replace_with_mask(cells, from_numpy(is_string), to_string_array(texts))
