"""Write the rows of each bag, and optionally its out-of-bag rows.

A first pass counts the rows and a second copies them, so the table is never loaded into memory.
"""

import logging
import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np

from bagging_cli.arrays import AnyArray, IndexArray
from bagging_cli.dataset.prescan import prescan_design, prescan_table
from bagging_cli.dataset.unlabeled import report_unlabeled_rows
from bagging_cli.errors import BaggingError, OptionValueError
from bagging_cli.execution import map_in_threads
from bagging_cli.io.formats import Input, open_writer
from bagging_cli.io.output_directory import BagDirectory
from bagging_cli.io.streams import create_spool
from bagging_cli.io.table import Destination, Field, OutputColumns, Sink, Table
from bagging_cli.options import SamplingOptions
from bagging_cli.progress import track_progress
from bagging_cli.sampling import Sampler

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 22  # The target size of an encoded chunk; it bounds memory if rows repeat often.
# A heuristic: if all bags together draw less than this fraction of the rows, it is faster to copy
# only the drawn rows.
MAX_SPARSE_FRACTION = 1 / 8


@dataclass(frozen=True)
class RowSet:
    """A multiset of table rows: `row_indices` with multiplicities `draw_counts`.

    If `draw_counts` is None, the set is the complement of `row_indices`, and every multiplicity is
    1.
    """

    row_indices: IndexArray
    draw_counts: AnyArray | None

    def get_counts(self, query_indices: IndexArray) -> IndexArray:
        """Return the multiplicity of each row in `query_indices`.

        `query_indices` must be ascending, and include all `row_indices` within its range.
        """
        start, stop = query_indices[0], query_indices[-1] + 1
        overlap_slice = slice(*np.searchsorted(self.row_indices, [start, stop]))
        row_indices, has_gaps = self.row_indices[overlap_slice], stop - start > len(query_indices)
        offsets = np.searchsorted(query_indices, row_indices) if has_gaps else row_indices - start
        multiplicities = np.full(len(query_indices), int(self.draw_counts is None))
        multiplicities[offsets] = 0 if self.draw_counts is None else self.draw_counts[overlap_slice]
        return multiplicities


@dataclass(frozen=True)
class SampleRequest:
    """The options of one invocation of `sample`."""

    options: SamplingOptions
    target_name: str | None = None  # Rows with a missing value in this column are excluded.
    include_oob: bool = False  # Whether to write the out-of-bag rows of each bag as well.
    log_seed: bool = False

    def __post_init__(self) -> None:
        if self.options.bags == "auto":
            raise OptionValueError("bags", "auto", "an integer for sample, which fits no members")


def generate_seed() -> int:
    """Return a 32-bit seed from the operating system's entropy source."""
    return int.from_bytes(os.urandom(4))


def write_bags(
    table_input: Input, request: SampleRequest, destination: Destination | BagDirectory
) -> None:
    """Draw bags from `table_input` and write them to `destination`.

    If `destination` is a BagDirectory, one file is written per row set. Otherwise, an output with
    multiple row sets has a leading "bag" column, and a "role" column if `request.include_oob` is
    True.
    """
    column_names = [request.target_name] if request.target_name else []
    with table_input.open(column_names, is_rereadable=True) as table, ExitStack() as stack:
        writer, has_header = _BagWriter(table, request, stack), table.options.header
        if request.log_seed:
            log.info(f"To reproduce this sample: `seed={request.options.seed}`")
        row_sets = track_progress(writer.draw_row_sets(), "Sampling", writer.set_count)
        if isinstance(destination, BagDirectory):
            layout = OutputColumns(has_header=has_header)
            for bag_index, row_set in row_sets:
                prefix = "oob" if row_set.draw_counts is None else "bag"
                with (
                    destination.open(prefix, bag_index + 1, table.suffix) as file,
                    open_writer(file, table.suffix) as open_sink,
                ):
                    writer.write_rows(open_sink(table, layout), row_set, [])
            return
        bag_labels = tuple(str(i + 1) for i in range(writer.bag_count))
        fields = [Field("bag", bag_labels), Field("role", ("in", "out"))]
        fields = fields[: 2 if request.include_oob else 1 if writer.bag_count > 1 else 0]
        sink = destination(table, OutputColumns(leading_fields=fields, has_header=has_header))
        for bag_index, row_set in row_sets:
            label_codes = [bag_index, int(row_set.draw_counts is None)]
            writer.write_rows(sink, row_set, label_codes[: len(fields)])


class _BagWriter:
    """Draws the row sets that `request` specifies, and copies their rows from `table` to a sink."""

    def __init__(self, table: Table, request: SampleRequest, stack: ExitStack) -> None:
        options, target_name = request.options, request.target_name
        self._table, self._include_oob, self._stack = table, request.include_oob, stack
        self.bag_count = int(options.bags)
        self.set_count = self.bag_count * (1 + request.include_oob)
        self._scan = scan = prescan_table(table, target_name, None)
        unlabeled_count, is_strict = len(scan.unlabeled_indices), table.options.strict
        report_unlabeled_rows(unlabeled_count, target_name or "", is_strict, scan.marker_counts)
        self._sampler = Sampler(options, scan.row_count, prescan_design(table, scan, options))
        self._subset_indices: IndexArray | None = None  # The rows to copy; None copies all.
        is_sparse = self.bag_count * self._sampler.draw_count < MAX_SPARSE_FRACTION * scan.row_count
        if is_sparse and not request.include_oob and not options.group:
            bag_row_indices = [row_set.row_indices for _, row_set in self.draw_row_sets()]
            self._subset_indices = np.unique(np.concatenate(bag_row_indices))
        self._spool_file: IO[bytes] | None = None

    def draw_row_sets(self) -> Iterator[tuple[int, RowSet]]:
        """Yield (bag_index, row_set) for each bag and then, if requested, its out-of-bag rows."""
        for bag_index in range(self.bag_count):
            row_indices, draw_counts = self._sampler.draw_sparse_bag(bag_index)
            row_indices = self._scan.to_file_indices(row_indices)
            yield bag_index, RowSet(row_indices, draw_counts)
            if self._include_oob:
                excluded_indices = np.sort(np.append(row_indices, self._scan.unlabeled_indices))
                yield bag_index, RowSet(excluded_indices, None)

    def write_rows(self, sink: Sink, row_set: RowSet, label_codes: list[int]) -> None:
        """Write `row_set` to `sink`, with a constant leading column for each of `label_codes`."""

        file_row_count, subset_indices = self._scan.file_row_count, self._subset_indices

        def iterate_chunks() -> Iterator[tuple[Any, IndexArray]]:
            row_count = 0
            for batch_copy in self._copy_batches(sink):
                row_indices = np.arange(row_count, row_count + len(batch_copy))
                row_count += len(batch_copy)
                if row_count > file_row_count:
                    break
                row_indices = row_indices if subset_indices is None else subset_indices[row_indices]
                for indices in _repeat_rows(row_set.get_counts(row_indices), batch_copy.max_bytes):
                    yield batch_copy, indices
            expected_count = file_row_count if subset_indices is None else len(subset_indices)
            if row_count != expected_count:
                raise BaggingError(f"{self._table.name} changed while it was being read.")

        def encode_chunk(chunk: tuple[Any, IndexArray]) -> Any:
            batch_copy, row_indices = chunk
            label_columns = [np.full(len(row_indices), code) for code in label_codes]
            return sink.encode_rows(batch_copy, row_indices, label_columns)

        for encoded_chunk in map_in_threads(encode_chunk, iterate_chunks()):
            sink.write([encoded_chunk])
        sink.write([])

    def _copy_batches(self, sink: Sink) -> Iterator[Any]:
        """Yield the result of `sink.copy_cells` for each batch of the table.

        The table is parsed once. If there are multiple row sets, subsequent calls read the cached
        copies from a temporary file.
        """
        if spool_file := self._spool_file:
            spool_file.seek(0)
            while (batch_copy := pickle.load(spool_file)) is not None:
                yield batch_copy
            return
        row_indices = self._subset_indices
        table = self._table if row_indices is None else self._table.select_rows(row_indices)
        spool_file = self._stack.enter_context(create_spool()) if self.set_count > 1 else None
        copy_batch = partial(sink.copy_cells, is_reused=True)
        for batch_copy in map_in_threads(copy_batch, table.iter_batches()):
            if spool_file:
                pickle.dump(batch_copy, spool_file, 5)
            yield batch_copy
        if spool_file:
            pickle.dump(None, spool_file)
        self._spool_file = spool_file


def _repeat_rows(repeat_counts: IndexArray, max_row_bytes: int) -> Iterator[IndexArray]:
    """Yield chunks of row indices in which each index i occurs `repeat_counts[i]` times in total.

    The chunk size is the maximum of `CHUNK_BYTES // (max_row_bytes + 1)`, `len(repeat_counts) //
    16` and 1.
    """
    end_offsets = np.cumsum(repeat_counts)
    chunk_size = max(CHUNK_BYTES // (max_row_bytes + 1), len(repeat_counts) // 16, 1)
    for start in range(0, end_offsets[-1], chunk_size):
        chunk_counts = np.diff(end_offsets.clip(start, start + chunk_size), prepend=start)
        yield np.repeat(np.arange(len(repeat_counts)), chunk_counts)
