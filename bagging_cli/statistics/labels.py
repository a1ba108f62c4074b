"""Read the columns that label rows: segments, strata and groups."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.dataset.columns.category import Vocabulary, infer_levels, report_similar_levels
from bagging_cli.dataset.columns.encoder import RawColumn
from bagging_cli.dataset.structure.duplicates import factorize_values
from bagging_cli.errors import BaggingError, format_list, quote_text
from bagging_cli.io.arrow import to_numpy, to_string_array
from bagging_cli.sampling import MAX_STRATA_PER_UNIT
from bagging_cli.statistics.cells import find_missing_rows
from bagging_cli.statistics.resampling import IdArray

MAX_SEGMENT_COUNT = 1000  # bounds the run time and the length of a report


class Segments(NamedTuple):
    """The label of each segment, the segment of each row, and the index of the baseline segment."""

    labels: list[str | None]
    codes: AnyArray
    baseline_index: int | None = None

    @classmethod
    def from_row_count(cls, row_count: int) -> Segments:
        """Return one unlabeled segment with all rows."""
        return cls([None], np.zeros(row_count, np.int16))

    @classmethod
    def from_column(cls, column: RawColumn, baseline: str | None) -> Segments:
        name, na = quote_text(column.name), column.options.na
        if (value_count := len(column.text.values)) > MAX_SEGMENT_COUNT:
            requirement = f"a column of at most {MAX_SEGMENT_COUNT:,} distinct values"
            raise BaggingError(f"`by` needs {requirement}, but {name} has {value_count:,}.")
        labels, codes = infer_levels(column.text, na)
        report_similar_levels(labels, column.name, column.options.strict)
        if baseline is None:
            return cls([*labels], codes.astype(np.int16))
        if np.isnan(baseline_index := Vocabulary(labels, na, has_labels=True).find_code(baseline)):
            cause = f"{name} has no value {quote_text(baseline)}, which `baseline` needs"
            raise BaggingError(f"{cause}. It has {format_list(map(quote_text, labels), 8)}.")
        return cls([*labels], codes.astype(np.int16), int(baseline_index))


def read_strata(column: RawColumn) -> IdArray:
    levels, codes = infer_levels(column.text, column.options.na)
    if len(levels) > max(2, MAX_STRATA_PER_UNIT * len(codes)):
        count_text = f"{len(levels):,} distinct values in {len(codes):,} rows"
        cause = f"{quote_text(column.name)} has {count_text}"
        raise BaggingError(f"`stratify` needs a column of classes, but {cause}.")
    return codes.astype(np.int32)


def read_keys(column: RawColumn) -> FloatArray:
    """Return a number for each cell that is equal for equal cells, or NaN if the cell is missing.

    Unlike `infer_levels`, this makes no Python object of each of millions of distinct IDs.
    """
    if isinstance(column.cells, np.ndarray):
        return column.cells
    return np.where(find_missing_rows(column), np.nan, _merge_padded_cells(column))


def read_group_ids(column: RawColumn) -> IdArray:
    """Return consecutive group IDs, and raise BaggingError if a cell is blank."""
    if isinstance(column.cells, np.ndarray):
        group_ids, is_blank = factorize_values(column.cells), np.isnan(column.cells)
    else:
        markers = to_string_array(["", *column.options.na])
        is_blank = to_numpy(pc.is_in(column.text.values, markers))[column.text.codes]
        group_ids = _merge_padded_cells(column)
    if is_blank.any():
        location = column.origin.describe_cell(column.name, int(is_blank.argmax()), "")
        raise BaggingError(f"{location}. Each row needs a `group`.")
    return group_ids


def _merge_padded_cells(column: RawColumn) -> IdArray:
    return to_numpy(column.text.values.dictionary_encode().indices)[column.text.codes]
