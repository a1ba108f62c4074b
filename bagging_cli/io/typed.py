"""Read and write Arrow tables, with the same results as for an equivalent CSV file."""

from abc import abstractmethod
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyarrow import types

from bagging_cli.arrays import AnyArray, BoolArray, IndexArray
from bagging_cli.errors import BaggingError, get_first_line, quote_text
from bagging_cli.io import pandas_metadata, values
from bagging_cli.io.arrow import from_numpy, take_rows, to_string_array
from bagging_cli.io.header import Header, deduplicate_names
from bagging_cli.io.table import Batch, Field, OutputColumns, Sink, Table
from bagging_cli.options import ReadOptions

# A heuristic: the cell count bounds the memory of a batch. The row limits amortize per-column calls
# on wide tables, and leave several batches for parallel work on narrow ones.
BATCH_CELL_COUNT, MAX_BATCH_ROWS, MIN_BATCH_ROWS = 1 << 19, 1 << 15, 64
# The offset-based type to which each view type is cast, by type id.
VIEW_CASTS = frozendict(
    {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
)
UNREADABLE_REMEDY = "To train without it, see `drop`. To copy it, write Parquet."


def get_batch_size(column_count: int) -> int:
    """Return the number of rows per batch for a table of `column_count` columns."""
    return min(max(BATCH_CELL_COUNT // max(column_count, 1), MIN_BATCH_ROWS), MAX_BATCH_ROWS)


class TypedTable(Table):
    """A table whose column types are declared by the Arrow `schema`."""

    def __init__(self, name: str, schema: Any, options: ReadOptions) -> None:
        self.name, self.options, self.header = name, options, Header(name, schema.names)
        self.pandas_metadata, self._fields = pandas_metadata.parse_metadata(schema), list(schema)
        self.content_indices: Sequence[int] = range(len(schema))  # all but keys and a range index
        dtypes = {
            index: values.get_value_type(field.type)
            for index, field in enumerate(self._fields)
            if not values.get_period_frequency(field)  # whose integers stand for text
        }
        self.numeric_indices = {i for i in dtypes if _is_numeric_type(dtypes[i])}
        self.duration_indices = {i for i in dtypes if types.is_duration(dtypes[i])}
        self.opaque_indices = {i for i in dtypes if _is_opaque_type(dtypes[i])}
        is_dictionary = list(map(types.is_dictionary, schema.types))
        self.categorical_indices = {i for i in self.numeric_indices if is_dictionary[i]}

    def is_text_column(self, column_index: int) -> bool:
        dtype = values.get_value_type(self._fields[column_index].type)
        return dtype in (pa.string(), pa.large_string())

    def get_arrow_fields(self, column_indices: Iterable[int]) -> list[Any]:
        return [self._fields[index] for index in column_indices]

    @abstractmethod
    def load_column(self, column_index: int, line_ids: IndexArray) -> Any:
        """Return the column at `column_index` for the rows `line_ids`, whose batch lacks it."""


class ArrowTable(TypedTable):
    """A table backed by any `frame` that implements the Arrow PyCapsule stream interface."""

    file_names, is_in_memory = ("the frame",), True

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        try:
            table = pa.RecordBatchReader.from_stream(frame).read_all()
            schema = pa.schema(map(replace_view_types, table.schema), table.schema.metadata)
            self._table = table.cast(schema)
        except pa.ArrowException as error:
            message = f"this {type(frame).__name__} is not a table: {get_first_line(error)}"
            raise BaggingError(message) from error
        super().__init__("the frame", self._table.schema, options)

    def load_column(self, column_index: int, line_ids: IndexArray) -> Any:
        return take_rows(self._table.column(column_index), line_ids).combine_chunks()

    def _iter_all_batches(self, column_indices: Collection[int] | None) -> Iterator[TypedBatch]:
        batch_size, row_count = get_batch_size(len(self.header)), len(self._table)
        for offset in range(0, row_count, batch_size):
            yield TypedBatch(self, {}, np.arange(offset, min(offset + batch_size, row_count)))


@dataclass(frozen=True)
class TypedBatch(Batch):
    """Some rows of `table`. `arrays` contains the columns that are loaded, by column index."""

    table: TypedTable
    arrays: dict[int, Any]
    lines: IndexArray

    def take(self, row_indices: IndexArray) -> TypedBatch:
        arrays = {index: take_rows(array, row_indices) for index, array in self.arrays.items()}
        return replace(self, arrays=arrays, lines=self.lines[row_indices])

    def get_arrays(self, column_indices: Sequence[int]) -> list[Any]:
        return [
            self.arrays[i] if i in self.arrays else self.table.load_column(i, self.lines)
            for i in column_indices
        ]

    def read_columns(
        self, indices: Sequence[int], limit: int | None = None, numeric_indices: Container[int] = ()
    ) -> list[Any]:
        columns, fields = [], self.table.get_arrow_fields(indices)
        for index, array, field in zip(indices, self.get_arrays(indices), fields, strict=True):
            try:
                array, is_numeric = array[:limit], index in numeric_indices
                columns.append(
                    values.to_numbers(array) if is_numeric else values.to_text(array, field)
                )
            except (pa.ArrowException, ValueError) as error:
                is_nested = types.is_nested(values.get_value_type(array.type))
                cause = "nested values" if is_nested else get_first_line(error)
                name = f"{quote_text(field.name)} in {self.table.name}"
                message = f"{name} cannot be read as numbers or text ({cause}). {UNREADABLE_REMEDY}"
                raise BaggingError(message) from error
        return columns

    def _iter_blank_masks(self) -> Iterator[BoolArray]:
        for index in sorted(self.table.content_indices, key=lambda i: i not in self.arrays):
            yield values.find_blank_values(*self.get_arrays([index]))


def replace_view_types(field: Any) -> Any:
    """Return `field` with each view type replaced by the equivalent offset-based type.

    The Arrow `take` function does not support view types.
    """
    dtype = field.type
    if types.is_dictionary(dtype):
        value_type = VIEW_CASTS.get(dtype.value_type.id, dtype.value_type)
        return field.with_type(pa.dictionary(dtype.index_type, value_type, dtype.ordered))
    old_children = [dtype.field(i) for i in range(dtype.num_fields)]
    children = list(map(replace_view_types, old_children))
    is_list_view = types.is_list_view(dtype) or types.is_large_list_view(dtype)
    if children == old_children and not is_list_view:
        return field.with_type(VIEW_CASTS.get(dtype.id, dtype))
    if types.is_map(dtype):
        return field.with_type(pa.map_(*children[0].type))
    if types.is_fixed_size_list(dtype):
        return field.with_type(pa.list_(children[0], dtype.list_size))
    return field.with_type(
        pa.struct(children) if types.is_struct(dtype) else pa.large_list(children[0])
    )


def _is_numeric_type(dtype: Any) -> bool:
    predicates = (types.is_integer, types.is_floating, types.is_decimal, types.is_duration)
    return any(predicate(dtype) for predicate in predicates)


def _is_opaque_type(dtype: Any) -> bool:
    return types.is_nested(dtype) or "binary" in str(dtype)


@dataclass(frozen=True)
class CopiedArrays:
    """The copied columns of one batch, as Arrow arrays of equal length."""

    arrays: list[Any]

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def max_bytes(self) -> int:
        """The size of the largest row in bytes, approximated by the mean row size."""
        return sum(array.nbytes // len(array) for array in self.arrays)


class ArrowSink(Sink):
    """A sink that collects Arrow record batches.

    Copied columns retain their source types. Columns from a CSV file have type string.
    """

    def open(self, table: Table, columns: OutputColumns) -> Self:
        """Build the output schema for `table` and `columns`, and return `self`."""
        all_indices, copied_indices = range(len(table.header)), columns.copied_indices
        self._copied_indices = all_indices if copied_indices is None else copied_indices
        copied_fields = self._get_copied_fields(table)
        added_fields, self._leading_count = columns.added_fields, len(columns.leading_fields)
        self._labels = list(map(_build_label_array, added_fields))
        reserved_names = [field.name for field in copied_fields]
        added_names = deduplicate_names([field.name for field in added_fields], reserved_names)
        fields = list(map(pa.field, added_names, map(_get_field_type, added_fields, self._labels)))
        fields[self._leading_count : self._leading_count] = copied_fields
        copied_names, has_added_fields = set(reserved_names), bool(added_fields)
        metadata = pandas_metadata.encode_metadata(
            table.pandas_metadata, copied_names, has_added_fields
        )
        self.schema = pa.schema(fields, metadata)
        self.record_batches: list[Any] = []
        return self

    def copy_cells(self, batch: Batch, is_reused: bool = False) -> CopiedArrays:
        return CopiedArrays(batch.get_arrays(self._copied_indices))

    def gather_cells(self, parts: Sequence[tuple[CopiedArrays, IndexArray]]) -> CopiedArrays:
        chunks = ([take_rows(array, indices) for array in cells.arrays] for cells, indices in parts)
        return CopiedArrays(list(map(pa.concat_arrays, zip(*chunks, strict=True))))

    def encode_rows(self, cells: Any, row_indices: IndexArray, columns: Sequence[AnyArray]) -> Any:
        arrays = list(map(_encode_column, columns, self._labels))
        copied_arrays = [take_rows(array, row_indices) for array in cells.arrays]
        arrays[self._leading_count : self._leading_count] = copied_arrays
        return pa.record_batch(arrays, self.schema)

    def write(self, chunks: Sequence[Any]) -> None:
        self.record_batches += chunks

    def to_table(self) -> Any:
        """Return the collected record batches as one Arrow table."""
        return pa.Table.from_batches(self.record_batches, self.schema)

    def _get_copied_fields(self, table: Table) -> list[Any]:
        return table.get_arrow_fields(self._copied_indices)


def _build_label_array(field: Field) -> Any:
    """Return the labels of `field` as an Arrow array of booleans, numbers or strings."""
    label_values = field.label_values
    is_text = not label_values or isinstance(label_values[0], str)
    return to_string_array(label_values) if is_text else from_numpy(np.array(label_values))


def _get_field_type(field: Field, label_array: Any) -> Any:
    """Return the Arrow type of the added column `field`, whose labels are in `label_array`."""
    if field.labels:
        return label_array.type
    return pa.string() if field.is_text else pa.float64()


def _encode_column(column_values: AnyArray, label_array: Any) -> Any:
    """Convert `column_values` to an Arrow array.

    If `label_array` is non-empty, `column_values` contains indices into `label_array`.
    """
    if len(label_array):
        return label_array.take(from_numpy(column_values, is_null=column_values < 0))
    if column_values.dtype == object:
        return to_string_array(column_values.tolist())
    return from_numpy(column_values, is_null=np.isnan(column_values))
