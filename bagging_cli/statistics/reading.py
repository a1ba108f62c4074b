"""Read the columns that `bootstrap` needs in full, and a sample of the others."""

from collections.abc import Collection, Set
from contextlib import closing
from functools import cached_property
from itertools import batched

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.columns.encoder import RawColumn
from bagging_cli.dataset.raw_columns import PROBE_ROW_COUNT, RawTable, read_raw_table
from bagging_cli.dataset.structure.candidates import MAX_UNUSED_ID_COUNT, select_unused_columns
from bagging_cli.dataset.structure.groups import MAX_EXACT_INTEGER
from bagging_cli.io.table import Table

# Structure is detected on at most this many evenly spaced runs of consecutive rows.
SAMPLE_RUN_COUNT, SAMPLE_RUN_LENGTH = 64, 4096
# These bound the columns that are probed for IDs and timestamps, and the cells that are then read.
MAX_PROBED_COLUMN_COUNT, MAX_CANDIDATE_CELL_COUNT = 256, 1 << 21
SEPARATOR_ROW_COUNT = 200  # the rows of all columns that are searched for a decimal separator


class ColumnSource:
    """The columns of the rereadable `table`.

    `raw_table` has those at `column_indices`. The cells of those at `text_indices` are text.
    """

    def __init__(self, table: Table, column_indices: Set[int], text_indices: Set[int]) -> None:
        self._table = table
        self.readable_indices = sorted(set(range(len(table.header))) - table.opaque_indices)
        # Counting rows requires some column.
        column_indices = column_indices or set(self.readable_indices[:1])
        self.raw_table = _read_columns(table, column_indices, text_indices)
        self.row_count = len(self.raw_table.origin.lines)
        is_separator_known = self.raw_table.separators or table.options.decimal
        if not is_separator_known and any(map(_can_be_ambiguous, self.raw_table.columns.values())):
            head = table.select_rows(np.arange(SEPARATOR_ROW_COUNT))
            separators = _read_columns(head, self.readable_indices).separators
            if "," in separators:
                text_indices = text_indices | (column_indices - table.numeric_indices)
                self.raw_table = _read_columns(table, column_indices, text_indices)
            self.raw_table.separators |= separators

    @cached_property
    def sample_indices(self) -> IndexArray | slice:
        if self.row_count <= SAMPLE_RUN_COUNT * SAMPLE_RUN_LENGTH:
            return slice(None)
        last_start = self.row_count - SAMPLE_RUN_LENGTH
        run_starts = np.arange(SAMPLE_RUN_COUNT) * last_start // (SAMPLE_RUN_COUNT - 1)
        return np.add.outer(run_starts, np.arange(SAMPLE_RUN_LENGTH)).ravel()

    @property
    def is_sampled(self) -> bool:
        return not isinstance(self.sample_indices, slice)

    def select_candidates(self, excluded_indices: Set[int]) -> list[int]:
        """Return the other columns whose first cells may be IDs or timestamps."""
        indices = [i for i in self.readable_indices if i not in excluded_indices]
        if not (indices := indices[:MAX_PROBED_COLUMN_COUNT]):
            return []
        with closing(self._table.iter_batches(indices)) as batches:  # type: ignore[type-var]
            first_cells = next(batches).read_columns(indices, PROBE_ROW_COUNT)
        candidate_indices: list[int] = []
        for probes in batched(
            zip(indices, first_cells, strict=True), MAX_UNUSED_ID_COUNT, strict=False
        ):
            if len(candidate_indices) < max(
                MAX_UNUSED_ID_COUNT, MAX_CANDIDATE_CELL_COUNT // self.row_count
            ):
                candidate_indices += select_unused_columns(dict(probes), self._table.options)
        return candidate_indices

    def read_sample(self, column_indices: Collection[int]) -> dict[int, RawColumn]:
        """Return the `sample_indices` of the columns at `column_indices`."""
        table, row_indices = self._table, self.sample_indices
        table = table if isinstance(row_indices, slice) else table.select_rows(row_indices)
        return _read_columns(table, column_indices).columns if column_indices else {}

    def read_column(self, column_index: int) -> RawColumn:
        return _read_columns(self._table, [column_index]).columns[column_index]


def _read_columns(
    table: Table, column_indices: Collection[int], text_indices: Collection[int] = ()
) -> RawTable:
    def is_text_required(column_index: int, values: FloatArray) -> bool:
        has_long_ids = column_index not in table.numeric_indices and _has_long_integers(values)
        return column_index in text_indices or has_long_ids

    return read_raw_table(table, sorted(column_indices), is_text_required)


def _has_long_integers(values: FloatArray) -> bool:
    return bool((np.abs(values) >= MAX_EXACT_INTEGER).any())


def _can_be_ambiguous(column: RawColumn) -> bool:
    """Return whether the values of `column` may depend on the decimal separator."""
    if isinstance(cells := column.cells, np.ndarray):
        return bool((cells > np.floor(cells)).any())
    return bool(column.numbers.is_ambiguous.any())
