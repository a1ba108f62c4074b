"""Write Parquet files in row groups of bounded size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from bagging_cli.errors import BaggingError, get_first_line
from bagging_cli.io import typed
from bagging_cli.io.table import Destination, OutputColumns, Table

# Output is buffered up to this size and then written as one row group, which bounds memory use.
ROW_GROUP_BYTES = 32 << 20


class ParquetSink(typed.ArrowSink):
    """A sink that writes to `file` in row groups of about ROW_GROUP_BYTES."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._buffered_bytes = file, 0
        self.writer: Any = None

    def open(self, table: Table, columns: OutputColumns) -> Self:
        super().open(table, columns)
        # Floats rarely repeat, so dictionary encoding would only cost time.
        names = [field.name for field in self.schema if not pa.types.is_floating(field.type)]
        try:
            self.writer = pq.ParquetWriter(self._file, self.schema, use_dictionary=names)
        except pa.ArrowNotImplementedError as error:
            reason = get_first_line(error)
            raise BaggingError(f"a column cannot be written as Parquet: {reason}") from error
        return self

    def write(self, chunks: Sequence[Any]) -> None:
        super().write(chunks)
        self._buffered_bytes += sum(chunk.nbytes for chunk in chunks)
        if self._buffered_bytes >= ROW_GROUP_BYTES:
            self.write_row_group()

    def write_row_group(self) -> None:
        """Write the buffered record batches, if any, and clear the buffer."""
        if self.record_batches:
            self.writer.write_table(self.to_table())
        self.record_batches, self._buffered_bytes = [], 0


@contextmanager
def open_parquet_writer(file: IO[bytes]) -> Iterator[Destination]:
    """Yield a destination that writes Parquet to `file`, and write the footer on exit."""
    sink = ParquetSink(file)
    try:
        yield sink.open
        sink.write_row_group()
        sink.writer.close()
    finally:
        if sink.writer:
            # An unclosed writer would try to write again when it is garbage-collected.
            with suppress(OSError, pa.ArrowException):
                sink.writer.close()
