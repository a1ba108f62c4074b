"""Count and report the missing cells, unseen levels and unparsed values in new rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from bagging_cli.arrays import BoolArray
from bagging_cli.dataset.columns.encoder import Column, Encoding, RawColumn
from bagging_cli.errors import BaggingError, format_count, format_list, quote_text, report_anomaly

MAX_UNKNOWN_VALUE_COUNT = 1000  # bounds the memory of each column's `unknown_values`


@dataclass
class Diagnostics:
    """The cell counts of one column. An unknown value is an unseen level or unparsed text."""

    column: Column
    row_count: int = 0
    missing_count: int = 0
    unknown_count: int = 0
    unknown_values: Counter[str] = field(default_factory=Counter)  # the row count of each value
    unknown_location: str = ""  # the location of the first unknown cell

    @classmethod
    def from_unknown_values(cls, column: Column, cells: RawColumn, mask: BoolArray) -> Diagnostics:
        """Count the `cells` whose values are in `mask`, as unknown."""
        diagnostics = cls(column, unknown_count=cells.text.count_rows(mask))
        diagnostics.unknown_location = cells.locate_cell(mask)
        values = compress(cells.text.list_values(), mask.tolist())
        for value, row_count in zip(values, cells.text.counts[mask].tolist(), strict=True):
            diagnostics.unknown_values[value] += row_count
        return diagnostics

    def merge_unknown_values(self, batch_diagnostics: Diagnostics) -> None:
        """Add the unknown cells in `batch_diagnostics`, from a subsequent batch."""
        self.unknown_count += batch_diagnostics.unknown_count
        self.unknown_location = self.unknown_location or batch_diagnostics.unknown_location
        for value, row_count in batch_diagnostics.unknown_values.items():
            if value in self.unknown_values or len(self.unknown_values) < MAX_UNKNOWN_VALUE_COUNT:
                self.unknown_values[value] += row_count

    @property
    def has_type_mismatch(self) -> bool:
        """Whether most non-missing cells of a number or date column are unparsed."""
        present_count = self.row_count - self.missing_count
        return not self.column.levels and 2 * self.unknown_count > present_count

    @property
    def unknown_summary(self) -> str:
        """The three most frequent unknown values with their counts, formatted for a message."""
        items = self.unknown_values.most_common()
        labels = (f"{quote_text(value)} ({format_count(count, 'time')})" for value, count in items)
        return format_list(labels, 3)

    def validate_cells(self, is_strict: bool, is_complete: bool) -> None:
        """Raise BaggingError on a type mismatch or, if `is_strict`, on any unknown value.

        Until all rows are counted (`is_complete`), as many unknown cells are allowed as training
        had missing ones, since a sorted training file can start with them.
        """
        if self.has_type_mismatch and (
            is_complete or self.unknown_count > self.column.missing_count
        ):
            type_name = self.column.type
            error_text = f"The model needs {type_name}s there, but most cells are not {type_name}s."
            remedy = "Check the file's columns, or specify missing values with `na`."
            raise BaggingError(f"{self.unknown_location}. {error_text} {remedy}")
        if is_strict:
            self.report_unknown_values(is_strict)

    def report_unknown_values(self, is_strict: bool, is_target: bool = False) -> None:
        """Log a warning about any unknown values, or raise BaggingError if `is_strict`."""
        if self.unknown_count:
            report_anomaly(self.describe_unknown_values(is_strict, is_target), is_strict)

    def describe_unknown_values(self, is_strict: bool = False, is_target: bool = False) -> str:
        """Return a message with the first unknown cell, and the most frequent unknown values."""
        cause = "training never saw" if self.column.levels else f"is not a {self.column.type}"
        suffix = " counted as wrong" if is_target else " taken as missing"
        if is_strict or (self.column.levels and not is_target):
            suffix = ""
        count_text = f"{format_count(self.unknown_count, 'such cell')}{suffix}"
        return f"{self.unknown_location}, which {cause}; {count_text}: {self.unknown_summary}."


class TableDiagnostics:
    """The cell counts of `columns` in `row_count` rows. Iteration yields each one's `Diagnostics`.

    Only a column with unknown cells has an object of its own, so wide batches merge quickly.
    """

    def __init__(self, columns: Sequence[Column], row_count: int = 0) -> None:
        self._columns, self._row_count = columns, row_count
        self.missing_counts = np.zeros(len(columns), np.int64)
        self._unknown_cells: dict[int, Diagnostics] = {}  # by column index

    def __iter__(self) -> Iterator[Diagnostics]:
        return map(self._build_diagnostics, range(len(self._columns)))

    def _build_diagnostics(self, index: int) -> Diagnostics:
        row_count, missing_count = self._row_count, int(self.missing_counts[index])
        if diagnostics := self._unknown_cells.get(index):
            return replace(diagnostics, row_count=row_count, missing_count=missing_count)
        return Diagnostics(self._columns[index], row_count, missing_count)

    def count_cells(self, index: int, raw_column: RawColumn, encoding: Encoding) -> None:
        """Count the missing and unknown cells in `encoding`, of the `raw_column` at `index`."""
        unknown_count, mask = 0, encoding.unknown_mask
        if mask is not None and np.count_nonzero(mask):
            diagnostics = Diagnostics.from_unknown_values(self._columns[index], raw_column, mask)
            self._unknown_cells[index], unknown_count = diagnostics, diagnostics.unknown_count
        if (missing_count := encoding.missing_count) is None:
            missing_count = int(np.count_nonzero(np.isnan(encoding.values))) - unknown_count
        self.missing_counts[index] = missing_count

    def merge_batch(self, batch_diagnostics: TableDiagnostics) -> None:
        """Add the counts in `batch_diagnostics`, from a subsequent batch, to this instance."""
        self._row_count += batch_diagnostics._row_count
        self.missing_counts += batch_diagnostics.missing_counts
        for index, diagnostics in batch_diagnostics._unknown_cells.items():
            total = self._unknown_cells.setdefault(index, Diagnostics(diagnostics.column))
            total.merge_unknown_values(diagnostics)

    def validate_cells(self, is_strict: bool, is_complete: bool) -> None:
        """Apply `Diagnostics.validate_cells` to each column that has unknown cells."""
        for index in sorted(self._unknown_cells):
            self._build_diagnostics(index).validate_cells(is_strict, is_complete)
