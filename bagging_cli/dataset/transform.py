"""Encode new rows with a model's schema, one batch at a time."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain, compress, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import count_by_column
from bagging_cli.dataset.columns import ENCODERS
from bagging_cli.dataset.columns.bare_numbers import parse_literal_columns
from bagging_cli.dataset.columns.category import CategoryEncoder
from bagging_cli.dataset.columns.cells import TextCells, split_text_blocks
from bagging_cli.dataset.columns.encoder import RawColumn
from bagging_cli.dataset.columns.number import NumberEncoder, resolve_separators
from bagging_cli.dataset.diagnostics import Diagnostics, TableDiagnostics
from bagging_cli.dataset.monitor import InputMonitor
from bagging_cli.dataset.schema import Schema
from bagging_cli.dataset.target import ClassEncoder, build_target_encoder
from bagging_cli.dataset.unlabeled import report_unlabeled_rows
from bagging_cli.errors import BaggingError, format_count, quote_text
from bagging_cli.execution import map_in_threads
from bagging_cli.io.blank_rows import drop_trailing_blank_rows
from bagging_cli.io.formats import Input
from bagging_cli.io.table import Batch, Table

log = logging.getLogger(__name__)

# These bound the head of a file, which is buffered to infer its formats before any output.
MAX_HEAD_ROW_COUNT = 10_000
MAX_HEAD_CELL_COUNT = 5_000_000


@dataclass(frozen=True)
class EncodedRows:
    """The feature matrix and the targets of one batch of rows."""

    feature_values: FloatArray  # (feature_count, row_count)
    targets: FloatArray  # NaN if unlabeled; negative for a class unseen in training
    row_indices: IndexArray | None  # of the encoded rows; None unless a blank row is omitted
    diagnostics: TableDiagnostics  # of each input, and then of the target
    unseen_classes: Sequence[str] = ()  # the labels of the codes -1, -2, and so on


@dataclass
class _Counts:
    """The counts that a transformer reports after the last row."""

    diagnostics: TableDiagnostics
    blank_row_count: int = 0
    extreme_counts: IndexArray | int = 0

    def add_counts(self, later_counts: _Counts) -> None:
        self.diagnostics.merge_batch(later_counts.diagnostics)
        self.blank_row_count += later_counts.blank_row_count
        self.extreme_counts = self.extreme_counts + later_counts.extreme_counts


@contextmanager
def open_new_rows(
    table_input: Input, schema: Schema, is_rereadable: bool = False
) -> Iterator[Table]:
    """Open `table_input` for a model of `schema`, whose incomplete inputs are optional keys.

    The table is split if it is to be read on a cluster.
    """
    optional_names = [column.name for column in schema.inputs if column.missing_count]
    with table_input.open(schema.input_names, is_rereadable, optional_names) as table:
        yield table.split() if table.runner.is_remote else table


class Transformer:
    """Finds a schema's columns in a table, infers their formats, and encodes each batch.

    `other_indices` lists the other columns that the caller expects to read. If the table's
    `keeps_all_rows` option is true, rows of blank cells are not encoded, and those at the end of a
    file are dropped.

    If the table is split, its parts are encoded in tasks, with the formats of the table's head.
    """

    _head: list[Batch]
    _batches: Iterator[Batch]

    def __init__(
        self,
        table: Table,
        schema: Schema,
        with_target: bool = False,
        monitor: InputMonitor | None = None,
        other_indices: Collection[int] = (),
    ) -> None:
        self.table, self.schema, self._monitor = table, schema, monitor
        na = (*schema.na, *table.options.na)
        date_format = table.options.date_format or schema.date_format
        self.options = options = replace(table.options, na=na, date_format=date_format)
        self._encoders = [ENCODERS[column.type](column, options) for column in schema.inputs]
        self._target_encoder = build_target_encoder(schema.target, options) if with_target else None
        self._encoders += filter(None, [self._target_encoder])
        self._columns = [encoder.column for encoder in self._encoders]
        self._is_category = np.array([isinstance(item, CategoryEncoder) for item in self._encoders])
        self.column_indices = self._find_columns()
        is_number = [isinstance(encoder, NumberEncoder) for encoder in self._encoders]
        self._typed_indices = table.numeric_indices & set(compress(self.column_indices, is_number))
        self.decimal_separator = "."  # the default for the file; a column can have its own
        self._head_size = min(MAX_HEAD_ROW_COUNT, MAX_HEAD_CELL_COUNT // len(table.header))
        self._read_indices = {*self.column_indices, *other_indices}
        self._start_pass(table)
        self._is_head_complete = self._read_head()  # whether the head contains all rows
        if self._head:
            self._resolve_formats()
        self._head_batch_count = sum(map(bool, self._head))
        if table.parts:  # the tasks read the head again
            self._head, self._batches = [], iter([])
        self._offsets = np.cumsum([0, *schema.feature_counts])  # the first feature of each input
        self._inputs_by_separator: dict[str, list[int]] = {}
        for i, encoder in enumerate(self._encoders[: len(schema.inputs)]):
            if isinstance(encoder, NumberEncoder):
                self._inputs_by_separator.setdefault(encoder.decimal_separator or ".", []).append(i)

    def _start_pass(self, table: Table) -> None:
        self.table, self._head = table, []
        self._counts = _Counts(TableDiagnostics(self._columns))
        self._batches = table.iter_batches(self._read_indices)
        if self.options.keeps_all_rows and not table.is_in_memory:
            self._batches = drop_trailing_blank_rows(self._batches, table)

    @property
    def diagnostics(self) -> list[Diagnostics]:
        """The missing and unknown cells so far, of each input and then of the target."""
        return list(self._counts.diagnostics)

    def replace_table(self, table: Table) -> Transformer:
        """Return a transformer with the same formats, for another view of the same table."""
        transformer = copy(self)
        transformer._start_pass(table)
        return transformer

    def map_parts[T](self, function: Callable[[Transformer], T], activity: str) -> Iterator[T]:
        """Apply `function` to a transformer of each part, and yield the results in order."""

        def process_part(table: Table) -> tuple[T, _Counts]:
            return function(transformer := self.replace_table(table)), transformer._counts

        for part_result, counts in self.table.map_parts(process_part, activity):
            self._counts.add_counts(counts)
            yield part_result

    def map_batches[T](
        self, function: Callable[[Batch, EncodedRows], T], activity: str = "Scoring"
    ) -> Iterator[T]:
        """Apply `function` to each encoded batch in parallel, and yield the results in order.

        `function` must have no side effects, since it may run in another process.
        """
        if self.table.parts:
            part_results = self.map_parts(lambda part: list(part.map_batches(function)), activity)
            yield from chain.from_iterable(part_results)
            return

        def process_batch(batch: Batch) -> tuple[T, _Counts]:
            encoded_rows = self._encode_batch(batch)
            values = encoded_rows.feature_values
            extreme_counts = (
                self._monitor.extreme_values.count_values(values) if self._monitor else 0
            )
            counts = _Counts(encoded_rows.diagnostics, len(batch) - values.shape[1], extreme_counts)
            return function(batch, encoded_rows), counts

        head = (self._head.pop(0) for _ in range(len(self._head)))  # frees each batch after use
        # An empty batch is a pause, at which the results so far must not wait for prefetching.
        runs = (run for has_rows, run in groupby(chain(head, self._batches), bool) if has_rows)
        for batch_result, counts in chain.from_iterable(
            map_in_threads(process_batch, run) for run in runs
        ):
            self._counts.add_counts(counts)
            yield batch_result

    def map_validated_batches[T](self, function: Callable[[Batch, EncodedRows], T]) -> Iterator[T]:
        """Yield the results of `map_batches(function)`, and report missing and unknown cells.

        Results are buffered until the initial batches used for format inference are validated. No
        result is yielded after a validation error.
        """
        pending_results: list[T] = []
        for batch_count, batch_result in enumerate(self.map_batches(function), 1):
            pending_results.append(batch_result)
            if batch_count >= self._head_batch_count:
                self.validate_cells(self._is_head_complete)
                yield from pending_results
                pending_results.clear()
        self.report_cells()

    def validate_cells(self, is_complete: bool) -> None:
        """Apply `Diagnostics.validate_cells` to the rows so far."""
        self._counts.diagnostics.validate_cells(self.options.strict, is_complete)

    def report_cells(self) -> None:
        """Validate and report the cells of all rows. Call this once, after the last row."""
        self.validate_cells(is_complete=True)
        if self._counts.blank_row_count:
            count_text = format_count(self._counts.blank_row_count, "row")
            log.warning(f"{count_text} of only blank cells in {self.table.name} got no prediction.")
        all_diagnostics, input_count = self.diagnostics, len(self.schema.inputs)
        target_name, is_strict = self.schema.target.name, self.options.strict
        if self._monitor:
            self._monitor.extreme_values.add_counts(self._counts.extreme_counts)
            self._monitor.report_cells(all_diagnostics[:input_count], is_strict)
        for diagnostics in all_diagnostics[input_count:]:
            diagnostics.report_unknown_values(is_strict, is_target=True)
            report_unlabeled_rows(diagnostics.missing_count, target_name, is_strict, Counter())

    def read_text_column(self, batch: Batch, column_index: int) -> RawColumn:
        """Return the cells of `batch` in a column that need not be an input."""
        cells = TextCells.from_strings(batch.read_columns([column_index])[0])
        return RawColumn("", cells, self.table.get_origin(batch.lines), self.options)

    def _find_columns(self) -> list[int]:
        """Return the column index of each encoder. Raise BaggingError on a duplicate index."""
        header, names = self.table.header, (encoder.column.name for encoder in self._encoders)
        column_indices = [header.require_column(name, "the model") for name in names]
        column_index, match_count = Counter(column_indices).most_common(1)[0]
        if match_count > 1:
            cause = f"{header.table_name} has one column {quote_text(header.names[column_index])}"
            requirement = "the model needs two, whose names differ only in case or padding"
            raise BaggingError(f"{cause} where {requirement}.")
        return column_indices

    def _read_head(self) -> bool:
        """Fill `_head` up to `_head_size` rows or a pause. Return whether the table ended first."""
        row_count = 0
        for batch in self._batches:
            row_count += len(batch)
            if row_count:
                self._head.append(batch)
                if row_count >= self._head_size or not len(batch):
                    return False
        return True

    def _resolve_formats(self) -> None:
        """Infer each column's format from the first `_head_size` rows, defaulting to the schema."""
        line_numbers = np.concatenate([batch.lines for batch in self._head])[: self._head_size]
        origin = self.table.get_origin(line_numbers)
        row_offsets = np.cumsum([0, *map(len, self._head)])
        encoders = list(compress(self._encoders, ~self._is_category))  # levels have no format
        column_indices = list(compress(self.column_indices, ~self._is_category))
        batch_columns = [
            batch.read_columns(column_indices, self._head_size - offset, self._typed_indices)
            for batch, offset in zip(self._head, row_offsets, strict=False)
            if len(batch)
        ]
        number_heads = []
        for encoder, (head_cells, *chunks) in zip(
            encoders, zip(*batch_columns, strict=True), strict=True
        ):
            if chunks:
                head_cells = _concatenate_chunks([head_cells, *chunks])
            encoder.resolve_format(head_cells, origin)
            if isinstance(encoder, NumberEncoder):
                number_heads.append((encoder, head_cells))
        # Another delimiter implies another program or locale, so the training default is dropped.
        delimiter = self.table.delimiter or self.schema.delimiter
        default = self.schema.decimal_separator if delimiter == self.schema.delimiter else None
        file_separator = resolve_separators(number_heads, origin, delimiter, default)
        fallback_separator = (self.table.delimiter and default) or "."
        self.decimal_separator = self.options.decimal or file_separator or fallback_separator

    def _encode_batch(self, batch: Batch) -> EncodedRows:
        row_indices = None
        if self.options.keeps_all_rows and (is_blank := batch.find_blank_rows()).any():
            batch = batch.take(row_indices := np.flatnonzero(~is_blank))
        feature_values = np.empty((len(self.schema.feature_specs), len(batch)))
        diagnostics, targets = TableDiagnostics(self._columns, len(batch)), np.empty(0)
        if not len(batch):
            return EncodedRows(feature_values, targets, row_indices, diagnostics)
        is_encoded = self._encode_literals(batch, feature_values, diagnostics)
        for i, raw_column in sorted(self._read_columns(batch, ~is_encoded), key=itemgetter(0)):
            encoding = (encoder := self._encoders[i]).encode_column(raw_column)
            diagnostics.count_cells(i, raw_column, encoding)
            if encoder is self._target_encoder:
                targets = encoding.values
                continue
            for j, values in enumerate(encoder.extract_features(encoding), self._offsets[i]):
                feature_values[j] = values
        target_encoder = self._target_encoder
        labels = (
            list(target_encoder.unseen_codes) if isinstance(target_encoder, ClassEncoder) else []
        )
        return EncodedRows(feature_values, targets, row_indices, diagnostics, labels)

    def _read_columns(self, batch: Batch, mask: BoolArray) -> Iterator[tuple[int, RawColumn]]:
        """Yield the index and the cells in `batch` of each encoder in `mask`."""
        origin = self.table.get_origin(batch.lines)
        indices = np.flatnonzero(mask & ~self._is_category).tolist()
        column_indices = [self.column_indices[i] for i in indices]
        columns = batch.read_columns(column_indices, numeric_indices=self._typed_indices)
        for i, cells in zip(indices, columns, strict=True):
            yield i, self._encoders[i].to_raw_column(cells, origin)
        for block in split_text_blocks(np.flatnonzero(self._is_category).tolist(), len(batch)):
            columns = batch.read_columns([self.column_indices[i] for i in block])
            for i, text in zip(block, TextCells.from_columns(columns), strict=True):
                yield i, RawColumn(self._columns[i].name, text, origin, self.options)

    def _encode_literals(
        self, batch: Batch, feature_values: FloatArray, diagnostics: TableDiagnostics
    ) -> BoolArray:
        """Parse the numeric inputs of `batch` into `feature_values`, bypassing their encoders.

        Return the mask of the encoders whose columns contain only finite literals and missing
        cells. The latter are counted in `diagnostics`.
        """
        is_encoded = np.zeros(len(self._encoders), bool)
        na, typed_indices = self.options.na, self._typed_indices
        for separator, input_indices in self._inputs_by_separator.items():
            indices = [self.column_indices[i] for i in input_indices]
            values, is_literal = parse_literal_columns(batch, indices, separator, na, typed_indices)
            feature_values[self._offsets[input_indices]] = values
            if not np.isfinite(values).all():
                is_literal &= ~np.isinf(values).any(axis=1)
                diagnostics.missing_counts[input_indices] = count_by_column(np.isnan(values))
            is_encoded[input_indices] = is_literal
        return is_encoded


def _concatenate_chunks(chunks: list[Any]) -> Any:
    """Concatenate the Arrow arrays `chunks`, as text if only some of them have numbers."""
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = [chunk.cast(pa.string()) for chunk in chunks]
    return pa.concat_arrays(chunks)
