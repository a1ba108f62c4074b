"""Read the sampling design of a split table, one part in each task."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.columns.number_format import get_unique_separator
from bagging_cli.dataset.dataset import Design
from bagging_cli.dataset.design import find_design_columns, index_labels, read_design
from bagging_cli.dataset.labels import LabelIndex
from bagging_cli.dataset.prescan import Prescan, read_design_columns
from bagging_cli.dataset.raw_columns import RawTable
from bagging_cli.io.table import Table, TablePart
from bagging_cli.options import SamplingOptions
from bagging_cli.tasks.runner import Stage


@dataclass(frozen=True)
class PartDesigns:
    """Reads the design of the labeled rows of any part, with codes that hold for the whole table.

    `column_indices` and `label_indexes` are keyed by sampling option.
    """

    table: Table
    scan: Prescan
    column_indices: dict[str, int]
    label_indexes: dict[str, LabelIndex] = field(default_factory=dict)
    decimal_separator: Any = None  # of the weights, if the table's cells determine it

    @classmethod
    def from_table(cls, table: Table, scan: Prescan, sampling: SamplingOptions) -> PartDesigns:
        """Collect the labels of the columns that `sampling` names, in one pass over `table`."""
        designs = cls(table, scan, find_design_columns(table.header, sampling))
        if not designs.column_indices:
            return designs
        stage = Stage(cls._index_part, designs, designs.list_parts(), "Labeling partition")
        label_indexes, separators = dict[str, LabelIndex](), set[str]()
        for part_indexes, part_separators in table.runner.run_stages(stage):
            separators |= part_separators
            for option, index in part_indexes.items():
                previous = label_indexes.get(option)
                label_indexes[option] = index if previous is None else previous.merge(index)
        separator = get_unique_separator(separators)
        return replace(designs, label_indexes=label_indexes, decimal_separator=separator)

    @property
    def stratum_count(self) -> int:
        strata_index = self.label_indexes.get("stratify", self.label_indexes.get("balance"))
        return 1 if strata_index is None else len(strata_index)

    def list_parts(self) -> list[TablePart]:
        """Return the parts that have a labeled row."""
        return [part for part in self.table.parts if self.count_labeled_rows(part)]

    def count_labeled_rows(self, part: TablePart) -> int:
        return part.row_count - len(self._list_unlabeled_rows(part))

    def list_labeled_rows(self, part: TablePart) -> IndexArray:
        """Return the offsets within `part` of its labeled rows."""
        return np.delete(np.arange(part.row_count), self._list_unlabeled_rows(part))

    def read_design(self, part: TablePart) -> Design:
        """Return the design of the labeled rows of `part`, of which there is at least one."""
        if not self.column_indices:
            return Design()
        return read_design(self._read_columns(part), self.column_indices, self.label_indexes)

    def map_designs[T](self, function: Callable[[Design, int], T]) -> Iterator[T]:
        """Yield `function(design, labeled_row_count)` for each of `list_parts`, in order."""
        parts = self.list_parts()
        if not self.column_indices:
            return (function(Design(), self.count_labeled_rows(part)) for part in parts)

        def process_part(designs: PartDesigns, part: TablePart) -> T:
            return function(designs.read_design(part), designs.count_labeled_rows(part))

        return self.table.runner.run_stages(Stage(process_part, self, parts, "Weighting partition"))

    def _list_unlabeled_rows(self, part: TablePart) -> IndexArray:
        indices, start = self.scan.unlabeled_indices, part.row_offset
        return indices[slice(*indices.searchsorted([start, start + part.row_count]))] - start

    def _read_columns(self, part: TablePart) -> RawTable:
        row_indices = part.row_offset + self.list_labeled_rows(part)
        table = self.table.select_rows(row_indices).select_part(part)
        separator = table.options.decimal or self.decimal_separator
        table.options = replace(table.options, decimal=separator)
        return read_design_columns(table, self.column_indices)

    def _index_part(self, part: TablePart) -> tuple[dict[str, LabelIndex], set[str]]:
        raw_table = self._read_columns(part)
        return index_labels(raw_table, self.column_indices), raw_table.separators
