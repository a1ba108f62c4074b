"""Read the column of the `by` option, and assign each scored row to a segment."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.columns import infer_column
from bagging_cli.dataset.columns.category import infer_levels
from bagging_cli.dataset.columns.date import DateColumn, DateEncoder
from bagging_cli.dataset.columns.encoder import FileHints, RawColumn
from bagging_cli.dataset.columns.number import read_training_numbers
from bagging_cli.dataset.raw_columns import read_raw_table
from bagging_cli.dataset.schema import Schema
from bagging_cli.io.table import Table

MAX_UNBINNED_VALUE_COUNT = 12  # Each month or rating is a segment of its own.
BIN_COUNT = 5  # More numbers or dates are cut at their quintiles.


class Segmentation(NamedTuple):
    """The label of each segment, which is None for missing cells, and each row's segment index."""

    labels: list[str | None]
    codes: IndexArray


def read_segments(
    table: Table, column_name: str, lines: IndexArray, schema: Schema
) -> Segmentation:
    """Segment the rows of `table` at `lines` by the column `column_name`.

    Numbers and dates are binned, unless the column is a category in `schema` or in a typed table.
    """
    header = table.header
    column_index = header.require_column(column_name, "`by`")
    raw_table = read_raw_table(table, [column_index], lambda *_: True)
    raw_table.filter_rows(np.isin(raw_table.origin.lines, lines))
    column = raw_table.columns[column_index]
    category_names = [column.name for column in schema.inputs if column.levels]
    category_names += [schema.target.name] if schema.target.is_classification else []
    values = None
    if column_index not in {*table.categorical_indices, *map(header.find_column, category_names)}:
        values = _read_ordered_values(column, raw_table.get_hints())
    if values is None:
        levels, codes = infer_levels(column.text, [*schema.na, *column.options.na])
        labels = [level or None for level in levels]
    else:
        labels, codes = _bin_values(values, column)
    return Segmentation(labels, codes[np.searchsorted(raw_table.origin.lines, lines)])


def _read_ordered_values(column: RawColumn, hints: FileHints) -> FloatArray | None:
    """Return `column` as numbers or timestamps, or None if training would infer another type."""
    inferred_column = infer_column(column, hints, None)
    if isinstance(inferred_column, DateColumn):
        return DateEncoder(inferred_column, column.options).encode_column(column).values
    return read_training_numbers(column, hints)[0] if inferred_column.type == "number" else None


def _bin_values(values: FloatArray, column: RawColumn) -> Segmentation:
    """Cut `values` into ranges, each labeled with its lowest and highest cell in `column`."""
    sort_order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    sorted_values = values[sort_order]
    edges = np.unique(sorted_values)
    if len(edges) > MAX_UNBINNED_VALUE_COUNT:
        quantiles = sorted_values[np.arange(1, BIN_COUNT + 1) * len(sort_order) // BIN_COUNT - 1]
        # A value that fills a whole bin, such as 0, ends the previous bin too.
        tied_values = quantiles[1:][quantiles[1:] == quantiles[:-1]]
        preceding_values = edges[(np.searchsorted(edges, tied_values) - 1).clip(0)]
        edges = np.union1d(quantiles, preceding_values)
    ends = np.searchsorted(sorted_values, edges, "right")
    labels: list[str | None] = []
    for start, end in pairwise([0, *ends.tolist()]):
        first_cell, last_cell = (column.text.get_cell(sort_order[i]) for i in (start, end - 1))
        is_range = sorted_values[start] < sorted_values[end - 1]
        labels.append(f"{first_cell} to {last_cell}" if is_range else first_cell)
    return Segmentation([*labels, None], np.searchsorted(edges, values))  # NaN sorts last
