"""The format-independent interfaces: a `Table` yields batches of rows, and a `Sink` writes rows."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.errors import BaggingError, OptionError, quote_text
from bagging_cli.execution import map_in_threads
from bagging_cli.io.arrow import Strings, to_numpy, to_string_array
from bagging_cli.io.header import Header
from bagging_cli.literals import NUMBER_PATTERN
from bagging_cli.options import ReadOptions
from bagging_cli.tasks.runner import Stage, TaskRunner
lazy from bagging_cli.io.pandas_metadata import Metadata

# An entry of `lines` has the line number in this many low bits, and the file index above them.
LINE_BITS = 40
BOOLEAN_PATTERN = "(?i)true|false"
# Numbers with a leading zero or more than 18 digits do not match: conversion would lose digits.
INTEGER_PATTERN = r"(?!0\d)[-+]?[0-9]{1,18}"
FLOAT_PATTERN = rf"(?a)(?!0\d|.*\d{{19}}){NUMBER_PATTERN}"
LABEL_PARSERS: tuple[tuple[str, Callable[[str], Any]], ...] = (
    (BOOLEAN_PATTERN, lambda label: label.lower() == "true"),
    (INTEGER_PATTERN, int),
    (FLOAT_PATTERN, float),
)


@dataclass(frozen=True)
class Origin:
    """The file and line number of each row of a table, for use in messages."""

    table_name: str
    lines: IndexArray  # shape (row_count,); see LINE_BITS
    file_names: Sequence[str]
    unit: str = "line"

    def __getitem__(self, row_indices: AnyArray | slice) -> Origin:
        return replace(self, lines=self.lines[row_indices])

    def get_line_number(self, row_index: int) -> int:
        """Return the line number of the row at `row_index` within its file."""
        return int(self.lines[row_index]) % (1 << LINE_BITS)

    def format_location(self, row_index: int) -> str:
        """Return the location of the row at `row_index`, such as "sales.csv line 7"."""
        file_name = self.file_names[self.lines[row_index] >> LINE_BITS]
        return f"{file_name} {self.unit} {self.get_line_number(row_index)}"

    def describe_cell(self, column_name: str, row_index: int, value: str) -> str:
        """Return a clause stating that the row at `row_index` has `value` in `column_name`."""
        location = self.format_location(row_index)
        return f"{location} has {quote_text(value)} in {quote_text(column_name)}"


class ParsedNumbers(NamedTuple):
    """The cells that a table reader parses as numbers, and the text of the unparsed cells."""

    values: FloatArray  # shape (column_count, row_count)
    unparsed_indices: AnyArray  # flat indices into `values`
    unparsed_cells: Strings  # one for each of `unparsed_indices`


class Batch(ABC):
    """A sequence of table rows. `lines` contains their line numbers, encoded as in `Origin`."""

    lines: IndexArray

    def __len__(self) -> int:
        return len(self.lines)

    @abstractmethod
    def take(self, row_indices: IndexArray) -> Batch:
        """Return a batch of the rows at `row_indices`."""

    @abstractmethod
    def read_columns(
        self, indices: Sequence[int], limit: int | None = None, numeric_indices: Container[int] = ()
    ) -> list[Any]:
        """Return the columns at `indices` as Arrow arrays.

        Only the first `limit` rows are read, unless `limit` is None. A column has type float64 if
        its index is in `numeric_indices` and it contains only numbers, and type string otherwise.
        """

    def find_blank_rows(self) -> BoolArray:
        """Return the mask of the rows whose cells are all blank, disregarding partition keys."""
        is_blank = np.ones(len(self), bool)
        for cell_mask in self._iter_blank_masks():
            if not (is_blank := is_blank & cell_mask).any():
                break
        return is_blank

    @abstractmethod
    def _iter_blank_masks(self) -> Iterator[BoolArray]:
        """Yield masks whose conjunction is the result of `find_blank_rows`, the cheapest first."""

    def get_arrays(self, column_indices: Sequence[int]) -> list[Any]:
        """Return the columns at `column_indices` with the types of `Table.get_arrow_fields`."""
        return self.read_columns(column_indices)

    def parse_numbers(
        self, indices: Sequence[int], decimal_separator: str, numeric_indices: Container[int]
    ) -> ParsedNumbers:
        """Parse the columns at `indices` as numbers in a single call.

        A single call avoids the per-column overhead, which dominates on wide tables.
        `numeric_indices` contains the indices of the columns that have a numeric type in the
        source.
        """
        number_matrix, texts = np.zeros((len(indices), len(self))), {}
        for i, cells in enumerate(self.read_columns(indices, None, numeric_indices)):
            if cells.type == pa.float64():
                number_matrix[i] = to_numpy(cells)
            else:
                texts[i] = cells
        flat_indices = np.add.outer(np.fromiter(texts, np.intp) * len(self), np.arange(len(self)))
        unparsed_cells = pa.concat_arrays([to_string_array([]), *texts.values()])
        return ParsedNumbers(number_matrix, flat_indices.ravel(), unparsed_cells)


@dataclass(frozen=True)
class TablePart:
    """Consecutive rows of one file, which a task reads independently of the other parts."""

    file_index: int
    row_count: int
    span: range | None = None  # the byte offsets or the row groups; None for the whole file
    line_number: int = 1  # at which a byte range starts
    ends_file: bool = True
    index: int = 0  # among the parts of the table
    row_offset: int = 0  # the index in the table of the first row


class Table(ABC):
    """An open input of any format, which is read as a sequence of batches.

    A table that `can_reopen` can be pickled after `split`, and its parts read in other processes.
    """

    name: str
    file_names: Sequence[str]
    header: Header
    options: ReadOptions
    delimiter: str | None = None  # of a text format; evidence for the decimal separator
    numeric_indices: Set[int] = frozenset()  # columns stored as numbers, not as text
    categorical_indices: Set[int] = frozenset()  # columns declared as categorical
    duration_indices: Set[int] = frozenset()  # numeric columns that are read as days
    opaque_indices: Set[int] = frozenset()  # columns that may not be readable as text
    pandas_metadata: Metadata | None = None  # from which pandas restores index and dtypes
    suffix = ".csv"  # of the bag files sampled from this table
    location_unit = "row"  # what `Batch.lines` counts, for use in messages
    is_in_memory = False
    can_reopen = False
    part_bytes = 32 << 20  # the size at which a file is cut; it bounds the memory of a task
    runner = TaskRunner()  # runs the tasks of `map_parts`
    parts: Sequence[TablePart] = ()  # empty unless the table is a result of `split`
    part: TablePart | None = None  # set if the table is a view of that part only
    _selected_rows: IndexArray | None = None

    def get_origin(self, line_ids: IndexArray) -> Origin:
        """Return the origin of the rows whose `Batch.lines` entries are `line_ids`."""
        return Origin(self.name, line_ids, self.file_names, self.location_unit)

    @abstractmethod
    def _iter_all_batches(self, column_indices: Collection[int] | None) -> Iterator[Batch]:
        """Yield the batches of `part` or of the table, ignoring any row selection."""

    @property
    def _file_indices(self) -> Sequence[int]:
        return [self.part.file_index] if self.part else range(len(self.file_names))

    def estimate_max_cell_count(self) -> int:
        """Return an upper estimate of the number of cells, without a pass over the input.

        For a file, the estimate is also at least the number of bytes of text.
        """
        return self.count_rows() * len(self.header)

    def _list_parts(self) -> Iterable[TablePart]:
        """Return the parts in row order, without their `index` and `row_offset`."""
        file_indices = range(len(self.file_names))
        stage = Stage(type(self)._split_file, self, file_indices, "Indexing file")
        return chain.from_iterable(self.runner.run_stages(stage))

    def _split_file(self, file_index: int) -> list[TablePart]:
        batches = self.select_part(TablePart(file_index, 0))._iter_all_batches(())
        return [TablePart(file_index, sum(map(len, batches)))]

    def split(self, runner: TaskRunner | None = None) -> Self:
        """Return a view with `parts`, which depend only on the input. It uses `runner` if given."""
        table_view, row_offset, parts = copy.copy(self), 0, list[TablePart]()
        table_view.runner = runner or self.runner
        if table_view.runner.is_remote and not self.can_reopen:
            raise OptionError(f"`scheduler` needs files that workers can open, got {self.name}.")
        for part in table_view._list_parts():
            parts.append(replace(part, index=len(parts), row_offset=row_offset))
            row_offset += part.row_count
        table_view.parts = parts
        return table_view

    def select_part(self, part: TablePart) -> Self:
        table_view = copy.copy(self)
        table_view.parts, table_view.part = (), part
        return table_view

    def map_parts[T](self, function: Callable[[Self], T], activity: str) -> Iterator[T]:
        """Apply `function` to a view of each of `parts` in a task, and yield the results in order.

        `function` is sent to each worker once.
        """
        stage = Stage(_apply_to_part, (self, function), self.parts, f"{activity} partition")
        return self.runner.run_stages(stage)

    def map_batches[T](
        self, function: Callable[[Batch], T], column_indices: Collection[int], activity: str
    ) -> Iterator[T]:
        """Yield `function(batch)` for each result of `iter_batches`, computed in parallel."""
        if not self.parts:
            return map_in_threads(function, self.iter_batches(column_indices))

        def process_part(table: Table) -> list[T]:
            return list(map(function, table.iter_batches(column_indices)))

        return chain.from_iterable(self.map_parts(process_part, activity))

    def is_text_column(self, column_index: int) -> bool:
        """Return whether the column at `column_index` has a declared string type.

        The result is always False for a CSV file, which does not declare types.
        """
        return False

    def get_arrow_fields(self, column_indices: Iterable[int]) -> list[Any]:
        """Return the Arrow field of each column in `column_indices`."""
        return [pa.field(self.header.names[index], pa.string()) for index in column_indices]

    def count_rows(self) -> int:
        """Return the number of selected rows, which may require a pass over the input."""
        if self._selected_rows is not None:
            return len(self._selected_rows)
        if self.parts:
            return sum(part.row_count for part in self.parts)
        return sum(map(len, self.iter_batches(())))

    def select_rows(self, row_indices: IndexArray) -> Self:
        """Return a view of the rows at `row_indices`, which must be in ascending order.

        The indices refer to the whole table, even in a view of a `part`.
        """
        table_view = copy.copy(self)
        table_view._selected_rows = row_indices
        return table_view

    def iter_batches(self, column_indices: Collection[int] | None = None) -> Iterator[Batch]:
        """Yield the selected rows in order, as non-empty batches.

        `column_indices` lists the columns that the caller expects to read, or is None for all. A
        columnar format loads any other column on demand, which is slower. If `options.is_streaming`
        is true, an empty batch indicates that the next one must wait for more input.
        """
        start, row_subset = self.part.row_offset if self.part else 0, self._selected_rows
        for batch in self._iter_all_batches(column_indices):
            end = start + len(batch)
            if row_subset is None:
                yield batch
            elif len(row_indices := row_subset[slice(*np.searchsorted(row_subset, [start, end]))]):
                yield batch if len(row_indices) == len(batch) else batch.take(row_indices - start)
            start = end
        if self.part and start != self.part.row_offset + self.part.row_count:
            file_name = self.file_names[self.part.file_index]
            raise BaggingError(f"{file_name} changed while it was being read.")


def _apply_to_part(shared: tuple[Table, Callable[[Table], Any]], part: TablePart) -> Any:
    table, function = shared
    return function(table.select_part(part))


@dataclass(frozen=True)
class Field:
    """The description of a column that is added to the output.

    If `labels` is non-empty, the column values are indices into `labels`, and -1 denotes a missing
    value. Otherwise, the values are strings if `is_text` is true, and floats if it is false, where
    NaN denotes a missing value.
    """

    name: str
    labels: tuple[str, ...] = ()
    is_text: bool = False  # with `labels`: they stay strings even if they parse as numbers

    @property
    def label_values(self) -> list[Any]:
        """The labels as booleans, numbers or strings, for typed output formats."""
        return list(self.labels) if self.is_text else convert_labels(self.labels)

    def build_missing_values(self, row_count: int) -> AnyArray:
        """Return `row_count` missing values of this column."""
        if self.labels:
            return np.full(row_count, -1)
        return np.full(row_count, "", object) if self.is_text else np.full(row_count, np.nan)


@dataclass(frozen=True)
class OutputColumns:
    """The output column order: leading fields, copied input columns and trailing fields."""

    copied_indices: list[int] | None = None  # None selects all input columns
    leading_fields: Sequence[Field] = ()
    trailing_fields: Sequence[Field] = ()
    decimal_separator: str = "."
    has_header: bool = True

    @property
    def added_fields(self) -> list[Field]:
        """The leading fields, followed by the trailing fields."""
        return [*self.leading_fields, *self.trailing_fields]


class Sink(Protocol):
    """A writer of input rows with added columns. All methods except `write` are thread-safe."""

    def __getstate__(self) -> dict[str, Any]:
        """Omit the output, so that a worker can call every method except `write`."""
        return vars(self) | {"_file": None, "writer": None}

    def copy_cells(self, batch: Any, is_reused: bool = False) -> Any:
        """Return the cells of `batch` in the representation that `encode_rows` accepts.

        If `is_reused` is true, the result is picklable, supports `len` and has a `max_bytes`
        attribute.
        """

    def gather_cells(self, parts: Sequence[tuple[Any, IndexArray]]) -> Any:
        """Concatenate the rows of `parts`, which are pairs of reusable cells and row indices."""

    def encode_rows(self, cells: Any, row_indices: IndexArray, columns: Sequence[AnyArray]) -> Any:
        """Encode the rows of `cells` at `row_indices` as a chunk for `write`.

        `columns` contains one array of shape (len(row_indices),) for each added field.
        """

    def write(self, chunks: Sequence[Any]) -> None:
        """Write `chunks`. At least one call is required, because the first writes the header."""


type Destination = Callable[[Table, OutputColumns], Sink]


def convert_labels(labels: Sequence[str]) -> list[Any]:
    """Convert `labels` to booleans, integers or floats.

    Return the original strings if no single type can represent all `labels`, or if the converted
    values are not unique.
    """
    for pattern, parse_label in LABEL_PARSERS:
        if all(re.fullmatch(pattern, label) for label in labels):
            parsed_labels = list(map(parse_label, labels))
            return parsed_labels if len(set(parsed_labels)) == len(parsed_labels) else list(labels)
    return list(labels)


def make_no_rows_error(table: Table) -> BaggingError:
    """Return the error for a `table` that has no data rows."""
    return BaggingError(f"{table.name} has a header but no rows.")
