"""Dictionary-encoded text cells, and their values under two candidate number or date formats."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import split_blocks
from bagging_cli.errors import BaggingError
from bagging_cli.io.arrow import Strings, filter_cells, from_numpy, get_string_buffers, to_numpy
from bagging_cli.io.table import Origin

MAX_STRING_ARRAY_BYTES = 2**31 - 1  # a larger Arrow string array needs 64-bit offsets
# Columns share a dictionary if they have at most this many distinct values on average. Compiling a
# regular expression takes about as long as matching so many values.
MAX_SHARED_VALUE_COUNT = 1000
TEXT_BLOCK_CELL_COUNT = 1 << 16  # the cells of a batch that are dictionary-encoded in one call


def is_digit(character_codes: NDArray[np.uint8]) -> BoolArray:
    return character_codes - np.uint8(ord("0")) < 10


def has_digits(cells: Strings) -> bool:
    return bool(is_digit(get_string_buffers(cells)[1]).any())


def split_text_blocks[Item](items: Sequence[Item], batch_size: int) -> list[Sequence[Item]]:
    """Split `items`, one for each text column, into blocks for `encode_text_block`."""
    return split_blocks(items, batch_size, TEXT_BLOCK_CELL_COUNT)


def encode_text_block(columns: Sequence[Strings]) -> Any:
    """Return the equally long `columns` as a chunk for `TextCells.from_chunks`."""
    return pa.concat_arrays(columns).dictionary_encode()


def _renumber_codes(code_matrix: AnyArray) -> Iterator[tuple[AnyArray, IndexArray]]:
    """Number the codes in each row of `code_matrix` by first occurrence, starting at 0.

    Yield the new codes of each row, and the original code of each new one.
    """
    # Arrow numbers keys by first occurrence, so each row gets a contiguous range of numbers.
    keys = code_matrix + (np.arange(len(code_matrix))[:, None] << 32)
    encoded_keys = from_numpy(keys.ravel()).dictionary_encode()
    numbers = to_numpy(encoded_keys.indices).reshape(keys.shape)
    original_codes = to_numpy(encoded_keys.dictionary) & 0xFFFFFFFF
    bounds = pairwise([*numbers[:, 0].tolist(), len(original_codes)])
    for codes, (start, end) in zip(numbers - numbers[:, :1], bounds, strict=True):
        yield codes, original_codes[start:end]


def _to_objects(values: Strings) -> AnyArray:
    return np.array(values.to_pylist(), object)


@dataclass(frozen=True)
class TextCells:
    """A dictionary-encoded column: its distinct values, trimmed, and a code for each row.

    Parsers operate on `values`, so each distinct value is parsed once. A `value_mask` parameter has
    shape (value_count,).

    Several columns can share one `dictionary`, so that `map_values` processes all of them at once.
    """

    dictionary: Strings
    codes: NDArray[np.int32]
    # The index in `dictionary` of each value, or None if the dictionary is not shared.
    dictionary_indices: IndexArray | None = None
    shared_results: dict[Hashable, AnyArray] = field(default_factory=dict)  # of `map_values`

    @classmethod
    def from_strings(cls, cells: Strings) -> TextCells:
        return cls.from_chunks([cells.dictionary_encode()])[0]

    @classmethod
    def from_columns(cls, columns: Sequence[Strings]) -> list[TextCells]:
        return cls.from_chunks([encode_text_block(columns)], len(columns))

    @classmethod
    def from_chunks(cls, chunks: Sequence[Any], column_count: int = 1) -> list[TextCells]:
        """Return the columns in the Arrow dictionary arrays `chunks`.

        Each chunk has consecutive rows of `column_count` columns, in column-major order.
        """
        if sum(chunk.dictionary.nbytes for chunk in chunks) > MAX_STRING_ARRAY_BYTES:
            chunks = [chunk.cast(pa.dictionary(pa.int32(), pa.large_string())) for chunk in chunks]
        array = chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks).combine_chunks()
        dictionary, codes = pc.utf8_trim_whitespace(array.dictionary), to_numpy(array.indices)
        if column_count == 1:
            return [cls(dictionary, codes)]
        chunk_codes = np.split(codes, np.cumsum([len(chunk) for chunk in chunks[:-1]], dtype=int))
        code_matrix = np.hstack([codes.reshape(column_count, -1) for codes in chunk_codes])
        shared_results: dict[Hashable, AnyArray] = {}
        columns = [
            cls(dictionary, column_codes, indices, shared_results)
            for block in split_blocks(range(column_count), code_matrix.shape[1])
            for column_codes, indices in _renumber_codes(code_matrix[block[0] : block[-1] + 1])
        ]
        if len(dictionary) <= MAX_SHARED_VALUE_COUNT * column_count:
            return columns
        return [cls(column.values, column.codes) for column in columns]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row_mask: AnyArray) -> TextCells:
        value_mask = self.find_values(row_mask)
        codes = (np.cumsum(value_mask, dtype=np.int32) - 1)[self.codes[row_mask]]
        if self.dictionary_indices is None:
            return TextCells(filter_cells(self.dictionary, value_mask), codes)
        return replace(self, codes=codes, dictionary_indices=self.dictionary_indices[value_mask])

    @cached_property
    def values(self) -> Strings:
        """The distinct values, in order of first occurrence."""
        indices = self.dictionary_indices
        return self.dictionary if indices is None else self.dictionary.take(from_numpy(indices))

    @property
    def value_count(self) -> int:
        return len(self.dictionary if self.dictionary_indices is None else self.dictionary_indices)

    def map_values(
        self, function: Callable[..., AnyArray], *arguments: Hashable, indices: Any = None
    ) -> AnyArray:
        """Return `function(values, *arguments)`, whose last axis has one element for each value.

        If `indices` is not None, only the values at these indices are included. An element must not
        depend on the other values, since `function` is called only once for a shared dictionary.
        """
        if (dictionary_indices := self.dictionary_indices) is None:
            values = self.values if indices is None else self.values.take(from_numpy(indices))
            return function(values, *arguments)
        if (key := (function, *arguments)) not in self.shared_results:
            self.shared_results[key] = function(self.dictionary, *arguments)
        dictionary_indices = dictionary_indices if indices is None else dictionary_indices[indices]
        return self.shared_results[key].take(dictionary_indices, axis=-1)

    def list_values(self) -> list[str]:
        return self.map_values(_to_objects).tolist()

    def find_values(self, row_mask: AnyArray) -> BoolArray:
        """Return the mask of the values that occur in the rows of `row_mask`."""
        return np.bincount(self.codes[row_mask], minlength=self.value_count) > 0

    @cached_property
    def counts(self) -> IndexArray:
        """The row count of each value."""
        return np.bincount(self.codes, minlength=self.value_count)

    def count_rows(self, value_mask: BoolArray) -> int:
        """Count the rows whose value is in `value_mask`."""
        return int(self.counts.dot(value_mask))

    def find_first_cell(self, value_mask: BoolArray) -> tuple[int, str]:
        """Return the index and text of the first row whose value is in `value_mask`."""
        row_index = int(value_mask[self.codes].argmax())
        return row_index, self.get_cell(row_index)

    def get_cell(self, row_index: int) -> str:
        return str(self.values[self.codes[row_index]].as_py())


@dataclass(frozen=True)
class ParsedCells:
    """A column of numbers or dates, parsed under each of two candidate formats.

    A format is a decimal separator or a day-month order. Arrays have shape (value_count,).
    """

    text: TextCells
    is_missing: BoolArray
    values: dict[str, FloatArray]  # by format; NaN where the text does not match the format
    ambiguity: str  # what the formats differ in, for error messages
    option_hint: str  # the option that selects a format, for error messages
    unit: str = ""
    other_units: AnyArray | None = None  # of the values that are unparsed for their unit; else ""

    def __getitem__(self, row_mask: AnyArray) -> ParsedCells:
        value_mask = self.text.find_values(row_mask)
        values = {name: numbers[value_mask] for name, numbers in self.values.items()}
        other_units = None if self.other_units is None else self.other_units[value_mask]
        subset = replace(self, text=self.text[row_mask], is_missing=self.is_missing[value_mask])
        return replace(subset, values=values, other_units=other_units)

    @property
    def has_other_unit(self) -> BoolArray | None:
        """The mask of the values that are unparsed for their unit, or None if there are none."""
        return None if self.other_units is None else self.other_units.astype(bool)

    @cached_property
    def is_parsed(self) -> BoolArray:
        """The mask of the distinct values that match at least one format."""
        return ~np.isnan(np.fmax(*self.values.values()))

    @cached_property
    def is_unparsed(self) -> BoolArray:
        """The mask of the values that match neither format and are not missing-value markers."""
        return ~(self.is_parsed | self.is_missing)

    @property
    def is_ambiguous(self) -> BoolArray:
        """The mask of the distinct values that parse to different floats in the two formats."""
        first_values, second_values = self.values.values()
        return (first_values < second_values) | (first_values > second_values)

    @cached_property
    def unparsed_fraction(self) -> float:
        """The fraction of non-missing rows that are unparsed, or 1 if no row is parsed."""
        unparsed_count, parsed_count = map(self.text.count_rows, (self.is_unparsed, self.is_parsed))
        return unparsed_count / (unparsed_count + parsed_count) if parsed_count else 1.0

    def find_conflicts(self, cell_format: str) -> BoolArray:
        """Return the mask of the values that match the other format but not `cell_format`."""
        return self.is_parsed & np.isnan(self.values[cell_format])

    @cached_property
    def detected_formats(self) -> set[str]:
        """The formats that are the only match of at least one value."""
        format_pairs = zip(self.values, reversed(self.values), strict=True)
        return {name for name, other_name in format_pairs if self.find_conflicts(other_name).any()}

    def resolve_format(self, *fallback_formats: str | None) -> str | None:
        """Return the detected format with the fewest conflicting rows.

        If no format is detected, return the first non-empty element of `fallback_formats`, or None.
        """
        if not self.detected_formats:
            return next(filter(None, fallback_formats), None)
        return min(self.values, key=lambda name: self.text.count_rows(self.find_conflicts(name)))

    def to_floats(self, cell_format: str | None, column_name: str, origin: Origin) -> FloatArray:
        """Return the values parsed with `cell_format`, as an array of shape (row_count,).

        Raise BaggingError if a cell conflicts with `cell_format`, or if `cell_format` is None and a
        cell is ambiguous.
        """
        error_mask = self.find_conflicts(cell_format) if cell_format else self.is_ambiguous
        if error_mask.any():
            location = origin.describe_cell(column_name, *self.text.find_first_cell(error_mask))
            if cell_format:
                error_text = f"which disagrees with other cells about {self.ambiguity}"
                remedy = f"Use one format for all cells, or see {self.option_hint}."
            else:
                error_text = f"and no cell in the file determines {self.ambiguity}"
                remedy = f"Specify it with {self.option_hint}."
            raise BaggingError(f"{location}, {error_text}. {remedy}")
        values = self.values[cell_format] if cell_format else np.fmax(*self.values.values())
        return values[self.text.codes]
