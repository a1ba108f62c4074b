"""A statistic that is a Python function of a pandas data frame."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.raw_columns import RawTable
from bagging_cli.errors import BaggingError, format_value
from bagging_cli.io.header import Header
from bagging_cli.statistics.aggregates import Sample
from bagging_cli.statistics.cells import CellReader, RowIndices, find_missing_rows, is_numeric
from bagging_cli.statistics.expressions import ColumnNumbers
from bagging_cli.statistics.resampling import Resamples
from bagging_cli.statistics.statistic import Estimator, Statistic

type Function = Callable[[pd.DataFrame], Any]


def build_frame(table: RawTable, reader: CellReader, source_frame: Any) -> pd.DataFrame:
    """Return the rows of `table`: from `source_frame` if it is a DataFrame, or else as parsed."""
    if isinstance(source_frame, pd.DataFrame):
        return source_frame.iloc[table.origin.lines]
    columns: dict[str, Any] = {}
    for column_index, column in sorted(table.columns.items()):
        if is_numeric(column):
            columns[column.name] = reader.read_values(ColumnNumbers(column_index), slice(None))
        else:
            cells = pd.Series(column.text.values.take(column.text.codes).to_pandas())
            columns[column.name] = cells.mask(find_missing_rows(column))
    return pd.DataFrame(columns)


class FunctionStatistic(Statistic):
    """A statistic that calls `function` on each resample of `frame`."""

    def __init__(self, function: Function, frame: pd.DataFrame, header: Header) -> None:
        self._function, self._frame = function, frame
        value = _call_function(function, frame)
        self._used_indices = [i for i in range(frame.shape[1]) if self._uses_column(i, value)]
        indices = (header.find_column(str(frame.columns[i])) for i in self._used_indices)
        self.column_indices = {index for index in indices if index is not None}

    def _uses_column(self, column_index: int, value: float) -> bool:
        """Return whether the function fails, or no longer returns `value`, without a column."""
        with suppress(Exception):
            other_columns = self._frame.iloc[:, np.arange(self._frame.shape[1]) != column_index]
            return _call_function(self._function, other_columns) != value
        return True

    def iter_inputs(self, row_indices: RowIndices) -> Iterator[FloatArray]:
        for column_index in self._used_indices:
            column = self._frame.iloc[row_indices, column_index]
            if pd.api.types.is_numeric_dtype(column):
                yield column.to_numpy(float, na_value=np.nan)
            else:
                yield column.astype(str).factorize()[0] * 1.0

    def build_estimator(self, row_indices: RowIndices, sample: Sample) -> Estimator:
        return _FunctionEstimator(self._function, self._frame.iloc[row_indices], sample)


class _FunctionEstimator(Estimator):
    is_thread_safe = False

    def __init__(self, function: Function, frame: pd.DataFrame, sample: Sample) -> None:
        self._function, self._frame, self.sample = function, frame, sample

    def compute_values(self, resamples: Resamples) -> FloatArray:
        bucket_ids = resamples.bucket_ids[self.sample.unit_ids]
        values = np.full(len(resamples.draw_counts), np.nan)
        for i, draw_counts in enumerate(resamples.draw_counts.astype(np.intp)):
            if len(row_indices := np.repeat(np.arange(len(bucket_ids)), draw_counts[bucket_ids])):
                resample = self._frame.take(row_indices).reset_index(drop=True)
                values[i] = _call_function(self._function, resample)
        return values


def _call_function(function: Function, frame: pd.DataFrame) -> float:
    result = function(frame.copy(deep=False))
    try:
        return float(np.asarray(result).item())
    except TypeError, ValueError:
        requirement = f"must return one number, got {format_value(result)}"
        raise BaggingError(f"a function in `stat` {requirement}.") from None
