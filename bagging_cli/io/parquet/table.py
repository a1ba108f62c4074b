"""Read one or more Parquet partitions as one table. Only the columns in use must agree."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from bagging_cli.arrays import IndexArray
from bagging_cli.errors import BaggingError, get_first_line, quote_text
from bagging_cli.io import pandas_metadata
from bagging_cli.io.arrow import from_numpy, take_rows, to_string_array
from bagging_cli.io.parquet.file import ParquetFile
from bagging_cli.io.partitions import Partition
from bagging_cli.io.table import INTEGER_PATTERN, LINE_BITS, TablePart
from bagging_cli.io.typed import TypedBatch, TypedTable
from bagging_cli.io.values import to_numbers
from bagging_cli.options import ReadOptions


class ParquetTable(TypedTable):
    """The concatenation of `partitions`, whose columns are matched by name.

    A column that some file lacks, or whose types have no common type, raises BaggingError only when
    it is read.
    """

    suffix, can_reopen = ".parquet", True

    def __init__(self, name: str, partitions: Sequence[Partition], options: ReadOptions) -> None:
        self._files = files = list(map(ParquetFile, partitions, _convert_keys(partitions)))
        self.file_names = [file.name for file in files]
        self._source_indices = _match_columns(files)
        self._errors: dict[int, str] = {}
        fields = [self._unify_column(i, name) for i in range(len(self._source_indices))]
        super().__init__(name, pa.schema(fields), options)
        self.opaque_indices = {*self.opaque_indices, *self._errors}
        self.content_indices = [
            index
            for index, source_indices in enumerate(self._source_indices)
            if index not in self._errors and source_indices[0] < files[0].stored_count
        ]
        self.pandas_metadata = pandas_metadata.merge_metadata(
            [file.pandas_metadata for file in files], files[0].range_index
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_read_cached_groups"}

    def estimate_max_cell_count(self) -> int:
        return max(super().estimate_max_cell_count(), sum(file.byte_count for file in self._files))

    def count_rows(self) -> int:
        if self._selected_rows is None:
            return sum(file.row_count for file in self._files)
        return len(self._selected_rows)

    def _list_parts(self) -> Iterator[TablePart]:
        """Yield runs of row groups, of at least `part_bytes` at 8 bytes a cell or a whole file."""
        min_row_count = self.part_bytes / (8 * len(self.header))
        for file_index, file in enumerate(self._files):
            offsets, start = file.group_offsets, 0
            for end in range(1, len(offsets) - 1):
                if (row_count := offsets[end] - offsets[start]) >= min_row_count:
                    yield TablePart(file_index, row_count, range(start, end), ends_file=False)
                    start = end
            last_span = range(start, len(offsets) - 1) or None
            yield TablePart(file_index, file.row_count - offsets[start], last_span)

    def load_column(self, column_index: int, line_ids: IndexArray) -> Any:
        if column_index in self._errors:
            raise BaggingError(self._errors[column_index])
        file_index, row_indices = int(line_ids[0]) >> LINE_BITS, line_ids % (1 << LINE_BITS) - 1
        offsets = self._files[file_index].group_offsets
        first, last = np.searchsorted(offsets, [row_indices.min(), row_indices.max()], "right") - 1
        array = self._read_cached_groups(file_index, column_index, range(first, last + 1))
        return take_rows(array, row_indices - offsets[first]).combine_chunks()

    @cached_property
    def _read_cached_groups(self) -> Callable[[int, int, range], Any]:
        return lru_cache(maxsize=4)(self._read_groups)

    def _read_groups(self, file_index: int, column_index: int, group_indices: range) -> Any:
        """Return one column of some row groups of a file, as a chunked array."""
        batches = self._iter_arrays(file_index, [column_index], group_indices)
        return pa.chunked_array([array for _, (array,) in batches])

    def _iter_all_batches(self, column_indices: Collection[int] | None) -> Iterator[TypedBatch]:
        all_indices = range(len(self.header)) if column_indices is None else column_indices
        indices = sorted(set(all_indices) - self._errors.keys())
        group_indices = self.part.span if self.part else None
        for file_index in self._file_indices:
            for row_range, arrays in self._iter_arrays(file_index, indices, group_indices):
                line_ids = (
                    np.arange(row_range.start, row_range.stop) + (file_index << LINE_BITS) + 1
                )
                if row_range:
                    yield TypedBatch(self, dict(zip(indices, arrays, strict=True)), line_ids)

    def _iter_arrays(
        self, file_index: int, column_indices: list[int], group_indices: range | None = None
    ) -> Iterator[tuple[range, list[Any]]]:
        """Yield the results of `ParquetFile.iter_arrays`, cast to the types of the table."""
        file, fields = self._files[file_index], self.get_arrow_fields(column_indices)
        source_indices = [self._source_indices[index][file_index] for index in column_indices]
        for row_range, arrays in file.iter_arrays(source_indices, group_indices):
            yield (
                row_range,
                [_cast_array(*pair, file.name) for pair in zip(arrays, fields, strict=True)],
            )

    def _unify_column(self, column_index: int, table_name: str) -> Any:
        """Return the field of the column at `column_index`, and record any error in `_errors`."""
        sources = list(zip(self._files, self._source_indices[column_index], strict=True))
        file_fields = [(file, file.fields[index]) for file, index in sources if index >= 0]
        first_file, field = file_fields[0]
        if incomplete_file := next((file for file, index in sources if index < 0), None):
            cause = f"{incomplete_file.name} has no column {quote_text(field.name)}"
            self._errors[column_index] = f"{cause}, which {first_file.name} has."
            return field
        unified_field = _unify_fields([field for _, field in file_fields])
        if unified_field is None:  # pandas stores a column of missing values as floats
            fields = [field for file, field in file_fields if field.name not in file.null_names]
            unified_field = _unify_fields(
                [other.with_nullable(True) for other in fields or [field]]
            )
            if unified_field is None:
                type_names = " and ".join(dict.fromkeys(str(field.type) for field in fields))
                subject = f"the columns {quote_text(field.name)} of {table_name}"
                self._errors[column_index] = f"{subject} differ in type: {type_names}."
                return field
        field, dtype = unified_field.with_name(field.name), unified_field.type
        has_one_group = len(sources) == 1 and len(first_file.group_offsets) <= 2
        # Each row group has its own dictionary, and their union can overflow a narrow index.
        if types.is_dictionary(dtype) and dtype.index_type.bit_width < 32 and not has_one_group:
            return field.with_type(pa.dictionary(pa.int32(), dtype.value_type, dtype.ordered))
        return field


def _convert_keys(partitions: Sequence[Partition]) -> list[dict[str, Any]]:
    """Return the keys of each partition as arrays of one integer, or else of one string."""
    columns = {}
    for name in partitions[0].keys:
        cells = [partition.keys[name] for partition in partitions]
        indices = from_numpy(np.arange(len(cells)), is_null=np.array([not cell for cell in cells]))
        is_integer = all(
            re.fullmatch(INTEGER_PATTERN, cell) and cell[0] != "+" for cell in cells if cell
        )
        columns[name] = (
            to_string_array(cells).take(indices).cast(pa.int64() if is_integer else pa.string())
        )
    return [{name: columns[name][i : i + 1] for name in columns} for i in range(len(partitions))]


def _match_columns(files: Sequence[ParquetFile]) -> list[list[int]]:
    """Return, for each column of the table, its index in each of `files`, or -1 if it is absent.

    The columns are in order of first occurrence. A range index that holds no information in any
    file is omitted.
    """
    columns: list[list[int]] = []
    matched_indices: list[set[int]] = [set() for _ in files]
    for file_index, file in enumerate(files):
        is_trivial_index = bool(file.range_index and file.range_index.is_default)
        for index, name in enumerate(file.header.names):
            if index in matched_indices[file_index] or (
                is_trivial_index and index == file.stored_count
            ):
                continue
            columns.append([])
            for other_file, other_indices in zip(files, matched_indices, strict=True):
                match = other_file.header.find_column(name)
                columns[-1].append(-1 if match is None else match)
                other_indices.add(columns[-1][-1])
    return columns


def _unify_fields(fields: list[Any]) -> Any:
    """Return a field to which all `fields` convert without loss, or None if there is none."""
    if all(field.equals(fields[0], check_metadata=True) for field in fields):
        return fields[0]
    dtypes = list(dict.fromkeys(field.type for field in fields))
    if len(dtypes) == 1:
        return pa.field("", dtypes[0])
    dtypes = [dtype.value_type if types.is_dictionary(dtype) else dtype for dtype in dtypes]
    if len({dtype.tz for dtype in dtypes if types.is_timestamp(dtype)}) > 1:
        dtypes = [
            pa.timestamp(dtype.unit, "UTC") if getattr(dtype, "tz", None) else dtype
            for dtype in dtypes
        ]
    if any(map(types.is_decimal, dtypes)) and any(map(types.is_floating, dtypes)):
        return None
    try:
        schemas = [pa.schema([("", dtype)]) for dtype in dtypes]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        return None


def _cast_array(array: Any, field: Any, file_name: str) -> Any:
    """Cast `array` to the type of `field`.

    float32 is converted to float64 via its decimal representation, for consistency with CSV input.
    """
    if array.type == (dtype := field.type):
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), dtype)
    try:
        return (
            to_numbers(array)
            if (array.type, dtype) == (pa.float32(), pa.float64())
            else array.cast(dtype)
        )
    except pa.ArrowException as error:
        cause = f"{quote_text(field.name)} in {file_name} cannot be converted to {dtype}"
        raise BaggingError(
            f"{cause}, the type that the files share: {get_first_line(error)}"
        ) from error
