"""Read the columns of one Parquet partition, in batches of bounded size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bagging_cli.errors import get_first_line, translate_errors
from bagging_cli.io import pandas_metadata, typed
from bagging_cli.io.arrow import from_numpy, take_rows, to_numpy
from bagging_cli.io.filesystems import is_uri, open_input_file
from bagging_cli.io.header import Header, validate_column_count
from bagging_cli.io.partitions import Partition
from bagging_cli.io.signatures import identify_format, make_mixed_format_error
from bagging_cli.io.streams import SIGNATURE_BYTES, translate_read_errors

# The read buffer of each column, so that a large row group is not loaded at once.
READ_BUFFER_BYTES = 1 << 20
# The approximate limit on the size of a decoded batch.
MAX_BATCH_BYTES = 16 << 20
# The rows that are decoded to measure the size of values, which a dictionary page hides.
PROBE_ROW_COUNT = 32
# An INTERVAL has three uint32 fields: months, which count 30 days as in SQL, days and milliseconds.
INTERVAL_FIELD_MILLISECONDS = (30 * 86_400_000, 86_400_000, 1)


class ParquetFile:
    """The columns of `partition`: the stored ones, a pandas range index, and the partition keys.

    `key_values` maps the name of each key to an Arrow array with one element.
    """

    def __init__(self, partition: Partition, key_values: dict[str, Any]) -> None:
        self._partition, self.name = partition, partition.name
        with self._open_reader() as reader:
            schema, metadata = reader.schema_arrow, reader.metadata
            validate_column_count(len(schema), self.name)
            groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
            leaves = reader.schema
            self._interval_names = {
                leaf.path for leaf in leaves if leaf.converted_type == "INTERVAL"
            }
        self.group_offsets = list(accumulate((group.num_rows for group in groups), initial=0))
        self.byte_count = sum(group.total_byte_size for group in groups)  # when decompressed
        self.row_count, self._stored_names = self.group_offsets[-1], schema.names
        self.fields = [
            field.with_type(pa.duration("ms")) if field.name in self._interval_names else field
            for field in map(typed.replace_view_types, schema)
        ]
        self.stored_count = len(self.fields)
        self.pandas_metadata = pandas_metadata.parse_metadata(schema)
        self.range_index = pandas_metadata.find_range_index(self.pandas_metadata, self.row_count)
        if self.range_index:
            self.fields.append(pa.field(self.range_index.field_name, pa.int64()))
        stored_header = Header(self.name, self._stored_names)
        self._key_values = {}
        for name, value in key_values.items():
            if stored_header.find_column(name) is None:
                self._key_values[len(self.fields)] = value
                self.fields.append(pa.field(name, value.type))
        self.header = Header(self.name, [field.name for field in self.fields])

    @cached_property
    def null_names(self) -> set[str]:
        """The names of the flat columns whose statistics prove that they contain only nulls."""
        names = set(self._stored_names)
        with self._open_reader() as reader:
            for group in map(reader.metadata.row_group, range(reader.num_row_groups)):
                chunks = map(group.column, range(group.num_columns))
                names &= {chunk.path_in_schema for chunk in chunks if _is_null_chunk(chunk)}
        return names

    def iter_arrays(
        self, column_indices: Sequence[int], group_indices: range | None = None
    ) -> Iterator[tuple[range, list[Any]]]:
        """Yield the row indices of each batch, and the arrays of the columns at `column_indices`.

        Only the row groups at `group_indices` are read, unless it is None.
        """
        names = [self._stored_names[i] for i in column_indices if i < self.stored_count]
        has_unique_names = len(set(self._stored_names)) == self.stored_count
        offset = self.group_offsets[group_indices[0]] if group_indices else 0
        with self._open_reader() as reader:
            batch_size = _compute_batch_size(reader, names)
            selection = group_indices and list(group_indices), names if has_unique_names else None
            for batch in reader.iter_batches(batch_size, *selection, use_threads=False):
                row_range = range(offset, offset := offset + len(batch))
                arrays = [
                    self._get_array(batch, self._stored_names[i] if has_unique_names else i)
                    if i < self.stored_count
                    else self._build_array(i, row_range)
                    for i in column_indices
                ]
                yield row_range, arrays
            end = self.group_offsets[group_indices[-1] + 1] if group_indices else self.row_count
            if offset != end:  # Arrow stops at the end of the shortest column
                raise ValueError(f"a column ends at row {offset:,} instead of {end:,}.")

    def _get_array(self, batch: Any, column: str | int) -> Any:
        """Return the validated `column` of the record `batch`, with intervals as durations."""
        array = batch.column(column)
        array.validate(full=not pa.types.is_time(array.type))  # DuckDB allows the time 24:00:00
        if column not in self._interval_names:
            return array
        fields = np.frombuffer(array.buffers()[1], "<u4", 3 * len(array), 12 * array.offset)
        milliseconds = fields.reshape(-1, 3) @ np.array(INTERVAL_FIELD_MILLISECONDS)
        return from_numpy(milliseconds, to_numpy(array.is_null())).view(pa.duration("ms"))

    def _build_array(self, column_index: int, row_range: range) -> Any:
        """Return the values in `row_range` of a key or of the range index."""
        if column_index in self._key_values:
            return take_rows(self._key_values[column_index], np.zeros(len(row_range), np.intp))
        assert self.range_index
        values = self.range_index.values[row_range.start : row_range.stop]
        return from_numpy(np.arange(values.start, values.stop, values.step))

    @contextmanager
    def _open_reader(self) -> Iterator[Any]:
        """Yield a reader of the unchanged file, and convert any error to a BaggingError."""
        path = self._partition.location
        open_file = open_input_file if is_uri(path) else pa.OSFile
        with translate_read_errors(self.name), open_file(path) as file:
            if identify_format(file.read(SIGNATURE_BYTES), self.name) != "parquet":
                raise make_mixed_format_error(self.name, "parquet")
            self._require_unchanged(file)
            with translate_errors(self._describe_error):
                yield pq.ParquetFile(
                    file,
                    buffer_size=READ_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262
                )
            self._require_unchanged(file)

    def _require_unchanged(self, file: Any) -> None:
        if isinstance(file, pa.OSFile):
            self._partition.version.require_unchanged(file.fileno(), self.name)

    def _describe_error(self, error: Exception) -> str:
        is_unsupported = isinstance(error, pa.ArrowNotImplementedError)
        cause = (
            "has a type that Arrow cannot read"
            if is_unsupported
            else "is a truncated or damaged Parquet file"
        )
        return f"{self.name} {cause}: {get_first_line(error)}"


def _is_null_chunk(chunk: Any) -> bool:
    return chunk.num_values == (chunk.statistics.null_count if chunk.statistics else 0)


def _compute_batch_size(reader: Any, names: list[str]) -> int:
    """Return a row count for which the columns `names` take at most about MAX_BATCH_BYTES."""
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    row_sizes = [group.total_byte_size // group.num_rows for group in groups if group.num_rows > 1]
    variable_names = {
        field.name for field in reader.schema_arrow if not pa.types.is_primitive(field.type)
    }
    if probed_names := list(variable_names.intersection(names)):
        probes = reader.iter_batches(PROBE_ROW_COUNT, columns=probed_names, use_threads=False)
        if probe := next(probes, None):
            arrays = (
                array.indices if isinstance(array, pa.DictionaryArray) else array
                for array in probe.columns
            )
            row_sizes.append(sum(array.nbytes for array in arrays) // len(probe))
    return min(typed.get_batch_size(len(names)), MAX_BATCH_BYTES // max([1, *row_sizes]) + 1)
