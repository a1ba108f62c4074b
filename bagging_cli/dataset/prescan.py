"""Count the rows of a file and read its sampling design, without loading the entire table."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from bagging_cli.arrays import BoolArray, IndexArray
from bagging_cli.dataset import unlabeled
from bagging_cli.dataset.columns.bare_numbers import parse_literals
from bagging_cli.dataset.columns.cells import TextCells
from bagging_cli.dataset.columns.number_format import parse_numbers
from bagging_cli.dataset.dataset import Design
from bagging_cli.dataset.design import find_design_columns, is_label_column, read_design
from bagging_cli.dataset.raw_columns import RawTable, read_raw_table
from bagging_cli.io.arrow import Strings, filter_cells, to_numpy, to_string_array
from bagging_cli.io.table import Batch, Table, make_no_rows_error
from bagging_cli.options import SamplingOptions, Task

# The distinct numbers, and words, to collect from the target. It exceeds MAX_INTEGER_CLASS_COUNT,
# so `is_unlabeled` gives the same result as for the complete column.
TARGET_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class Prescan:
    """The row counts of a file.

    The row indices of a bag refer to the labeled rows, which are numbered consecutively.
    """

    file_row_count: int
    unlabeled_indices: IndexArray  # ascending indices in the file
    marker_counts: Counter[str]  # the row count of each missing-value marker in the target
    has_classes: bool = False  # a guess from the first distinct targets
    example_indices: tuple[int, ...] = ()  # of the first two labeled rows with distinct targets

    @property
    def row_count(self) -> int:
        """The number of labeled rows."""
        return self.file_row_count - len(self.unlabeled_indices)

    def to_file_indices(self, row_indices: IndexArray) -> IndexArray:
        """Convert `row_indices` among the labeled rows to indices in the file."""
        preceding_counts = self.unlabeled_indices - np.arange(len(self.unlabeled_indices))
        return row_indices + np.searchsorted(preceding_counts, row_indices, "right")


def prescan_table(table: Table, target_name: str | None, task: Task | None) -> Prescan:
    """Count the rows of `table`, and find the rows in which `target_name` is missing."""
    if target_name is None:
        prescan = Prescan(table.count_rows(), np.empty(0, np.int64), Counter())
    else:
        prescan = _prescan_target(table, table.header.require_column(target_name, "`target`"), task)
    if not prescan.file_row_count:
        raise make_no_rows_error(table)
    if target_name and not prescan.row_count:
        raise unlabeled.make_no_labels_error(table.name, target_name)
    return prescan


def prescan_design(table: Table, prescan: Prescan, sampling: SamplingOptions) -> Design:
    """Read the design columns specified in `sampling`, for the labeled rows of `prescan`."""
    if not (design_indices := find_design_columns(table.header, sampling)):
        return Design()
    raw_table = read_design_columns(table, design_indices)
    if len(prescan.unlabeled_indices):
        unlabeled_mask = np.isin(np.arange(prescan.file_row_count), prescan.unlabeled_indices)
        raw_table.filter_rows(~unlabeled_mask)
    return read_design(raw_table, design_indices)


def read_design_columns(table: Table, design_indices: dict[str, int]) -> RawTable:
    """Read the columns of `table` at `design_indices`, which is keyed by sampling option."""
    read_indices = sorted(set(design_indices.values()))
    return read_raw_table(table, read_indices, lambda i, _: is_label_column(i, design_indices))


def _prescan_target(table: Table, target_index: int, task: Task | None) -> Prescan:
    """Find the unlabeled rows of `table` in one pass.

    Only the potentially missing target cells and a bounded sample of the others are retained.
    """
    na = table.options.na

    def scan_batch(batch: Batch) -> tuple[Any, ...]:
        """Return the row count, the marker cells' indices and text, value samples and examples."""
        (cells,) = batch.read_columns([target_index])
        if (values := parse_literals(cells, ".", na)) is not None:
            is_marker = ~np.isfinite(values)
            numbers, words = filter_cells(cells, ~is_marker).unique(), to_string_array([])
        else:
            parsed_cells = parse_numbers(text_cells := TextCells.from_strings(cells), na)
            is_marker = parsed_cells.is_missing[text_cells.codes]
            numbers = filter_cells(text_cells.values, parsed_cells.is_parsed)
            words = filter_cells(text_cells.values, parsed_cells.is_unparsed)
        value_samples = [sample[:TARGET_SAMPLE_SIZE].to_pylist() for sample in (numbers, words)]
        marker_text = TextCells.from_strings(filter_cells(cells, is_marker))
        examples = _find_examples(cells, ~is_marker)
        return len(batch), np.flatnonzero(is_marker), marker_text, value_samples, examples

    row_count, marker_cells, examples = 0, [], dict[str, int]()
    numbers, words = set[str](), set[str]()
    batch_results = table.map_batches(scan_batch, [target_index], "Scanning")
    for batch_size, row_indices, text_cells, batch_samples, batch_examples in batch_results:
        for cell, row_index in batch_examples.items():
            examples.setdefault(cell, row_count + row_index)
        marker_cells.append((row_count + row_indices, text_cells))
        row_count += batch_size
        for sample, batch_sample in zip((numbers, words), batch_samples, strict=True):
            sample.update(batch_sample if len(sample) < TARGET_SAMPLE_SIZE else ())

    target_sample = unlabeled.parse_labels([*numbers, *words], na)
    unlabeled_indices, marker_counts = [np.empty(0, np.int64)], Counter[str]()
    for row_indices, text_cells in marker_cells:
        value_mask = unlabeled.is_unlabeled(parse_numbers(text_cells, na), target_sample, na, task)
        unlabeled_indices.append(row_indices[value_mask[text_cells.codes]])
        marker_counts += unlabeled.count_markers(text_cells, value_mask)
    target_name = table.header.names[target_index]
    unlabeled.reject_ambiguous_marker(target_name, target_sample, marker_counts, row_count, na)
    has_few_values = len(numbers) <= unlabeled.MAX_INTEGER_CLASS_COUNT
    has_classes = task == "classification" if task else has_few_values
    indices = np.concatenate(unlabeled_indices)
    return Prescan(row_count, indices, marker_counts, has_classes, tuple(examples.values())[:2])


def _find_examples(cells: Strings, row_mask: BoolArray) -> dict[str, int]:
    """Return the first two distinct `cells` in `row_mask`, each with its row index."""
    examples: dict[str, int] = {}
    while row_mask.any() and len(examples) < 2:
        cell = cells[row_index := int(row_mask.argmax())]
        examples[cell.as_py()] = row_index
        row_mask = row_mask & to_numpy(pc.not_equal(cells, cell))
    return examples
