"""Read one or more CSV files or worksheets with the same column names as one table."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import repeat

from bagging_cli.io.csv.batch import CsvBatch
from bagging_cli.io.csv.file import CsvFile
from bagging_cli.io.csv.rewriting import quote_cell
from bagging_cli.io.header import Header
from bagging_cli.io.sources import StreamSource
from bagging_cli.io.streams import InputStream
from bagging_cli.io.table import LINE_BITS, Table, TablePart
from bagging_cli.options import ReadOptions
from bagging_cli.progress import report_progress


class CsvTable(Table):
    """The concatenation of the CSV files of `source`, in the column order of the first file.

    The partition keys that the first file lacks are the last columns. The expected column `names`
    are used to identify the header row.
    """

    location_unit = "line"

    def __init__(
        self, name: str, source: StreamSource, options: ReadOptions, names: Sequence[str]
    ) -> None:
        self.name, self.options, self._source = name, options, source
        self.file_names = [partition.name for partition in source.partitions]
        self.can_reopen = source.can_reopen
        self._expected_names = [names]  # for the first file, and then for the others
        self._visited_indices: set[int] = set()
        with self._open_partition(0) as first_file:  # whose stream stays open
            self._unread_files = {0: first_file}
        self._file_header, self.delimiter = first_file.header, first_file.delimiter
        self._expected_names.append(self._file_header.names)
        keys, header = source.partitions[0].keys, self._file_header
        self._key_names = [key for key in keys if header.find_column(key) is None]
        cells = [*header.cells, *self._key_names]
        self.header = Header(header.table_name, cells, header.hint) if self._key_names else header

    def _open_file(self, stream: InputStream, names: Sequence[str], is_verbose: bool) -> CsvFile:
        return CsvFile(stream, stream.name, self.options, names, is_verbose)

    @contextmanager
    def _open_partition(self, partition_index: int) -> Iterator[CsvFile]:
        """Start a pass over the partition at `partition_index`. Only the first pass is logged."""
        is_verbose = partition_index not in self._visited_indices
        self._visited_indices.add(partition_index)
        with self._source.open_stream(partition_index, is_private=bool(self.part)) as stream:
            yield self._open_file(stream, self._expected_names[partition_index > 0], is_verbose)

    def estimate_max_cell_count(self) -> int:
        return self._source.estimate_max_bytes()

    def _list_parts(self) -> list[TablePart]:
        self._unread_files.clear()
        parts = list(super()._list_parts())
        self._visited_indices.update(self._file_indices)
        return parts

    def _split_file(self, file_index: int) -> list[TablePart]:
        with self.select_part(TablePart(file_index, 0))._open_partition(file_index) as file:
            return file.split(file_index, self.part_bytes)

    def _iter_all_batches(self, column_indices: Collection[int] | None) -> Iterator[CsvBatch]:
        for index in self._file_indices:
            partition = self._source.partitions[index]
            with ExitStack() as stack:
                file = self._unread_files.pop(index, None)
                file = file or stack.enter_context(self._open_partition(index))
                column_order = file.header.align_columns(self._file_header)
                key_cells = [
                    partition.keys[name].encode(errors="replace") for name in self._key_names
                ]
                suffix = b"".join(file.delimiter.encode() + quote_cell(cell) for cell in key_cells)
                if suffix:
                    column_order = [*column_order, *range(len(column_order), len(self.header))]
                for batch in file.iter_batches(self.part):
                    if not self.part:
                        report_progress("Reading", file.get_progress())
                    if suffix:
                        batch = replace(batch.extend_records(repeat(suffix)), has_quotes=True)
                    line_ids = batch.lines + (index << LINE_BITS)
                    yield replace(batch, column_order=column_order, lines=line_ids)
