"""Read and write in-memory tables, with the same results as for an equivalent CSV file."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from bagging_cli.arrays import AnyArray, BoolArray, IndexArray
from bagging_cli.errors import BaggingError, get_first_line, translate_errors
from bagging_cli.io.arrow import Strings, from_numpy, take_rows
from bagging_cli.io.header import Header, deduplicate_names, find_absent_names
from bagging_cli.io.table import Batch, OutputColumns, Sink, Table
from bagging_cli.io.typed import ArrowSink, ArrowTable, CopiedArrays, get_batch_size
from bagging_cli.io.values import find_blank_values, to_numbers
from bagging_cli.options import ReadOptions

# A heuristic: up to this row count, converting a frame column by column is mostly overhead.
MAX_SMALL_FRAME_ROWS = 32


def open_frame(frame: Any, options: ReadOptions, optional_names: Sequence[str] = ()) -> Table:
    """Return a table for `frame`: a data frame, an array, dicts, or an Arrow stream."""
    if (records := get_records(frame)) is not None:
        frame = pd.DataFrame(list(map(dict, records)), dtype=object)
        absent_names = find_absent_names(optional_names, map(str, frame.columns))
        frame = frame.reindex(columns=[*frame.columns, *absent_names])
    elif isinstance(frame, Mapping):
        with translate_errors(lambda error: f"the dict is not a table: {get_first_line(error)}."):
            frame = pd.DataFrame(dict(frame))
    if isinstance(frame, np.ndarray) and (frame.ndim == 2 or frame.dtype.names):
        frame = pd.DataFrame(frame, copy=False)
    if isinstance(frame, pd.DataFrame):  # Arrow cannot convert an object column of mixed types
        return FrameTable(frame, options)
    if hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pd.Series):
        return ArrowTable(frame, options)
    type_name = f"{frame.ndim}-D array" if isinstance(frame, np.ndarray) else type(frame).__name__
    hint = " Call its collect() first." if hasattr(frame, "collect") else ""
    raise BaggingError(
        f"expected a data frame, a 2-D array, dicts or a path, got a {type_name}.{hint}"
    )


def get_records(frame: Any) -> Sequence[Mapping[Any, Any]] | None:
    """Return the rows of `frame` if it is a list of dicts or a dict of one row, and else None.

    A dict whose values are all sequences contains columns.
    """
    if isinstance(frame, Mapping):
        return None if all(map(pd.api.types.is_list_like, frame.values())) else [frame]
    is_list = isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame)
    return frame if is_list else None


def extract_cells(frame: Any, names: list[str] | None, input_names: list[str]) -> AnyArray | None:
    """Return the cells of `frame`, with shape (row_count, len(input_names)).

    `names` specifies the column names if `frame` is an array. Return None if the general reader is
    required, that is, if `frame` is empty or has more than MAX_SMALL_FRAME_ROWS rows, duplicate or
    missing column names, or a dtype that requires conversion.
    """
    if records := get_records(frame):
        rows = (record.get(name) for record in records for name in input_names)
        return np.fromiter(rows, object).reshape(len(records), -1)
    if isinstance(frame, pd.DataFrame) and 0 < len(frame) <= MAX_SMALL_FRAME_ROWS:
        names, cells = frame.columns.tolist(), frame.to_numpy()
        dtypes = set(frame.dtypes.to_numpy())
    elif names and 0 < len(frame) <= MAX_SMALL_FRAME_ROWS:
        dtypes, cells = {frame.dtype}, frame
    else:
        return None
    index_by_name = {name: index for index, name in enumerate(names or ())}
    # float32 is converted through its decimal digits, and dates and booleans are not numbers.
    has_valid_dtypes = all(dtype == np.float64 or dtype.kind in "iuO" for dtype in dtypes)
    has_unique_names = len(index_by_name) >= cells.shape[1]
    is_supported = has_valid_dtypes and has_unique_names and set(input_names) <= set(index_by_name)
    return cells[:, [index_by_name[name] for name in input_names]] if is_supported else None


class FrameTable(Table):
    """A table backed by a pandas data frame."""

    name, file_names, is_in_memory = "the frame", ("the frame",), True

    def __init__(self, frame: pd.DataFrame, options: ReadOptions) -> None:
        if np.dtype(object) in set(frame.dtypes):
            frame = frame.infer_objects()
        self._row_count, self.options = len(frame), options
        self.header = Header(self.name, [str(name) for name in frame.columns])
        dtypes = list(enumerate(frame.dtypes))
        self.numeric_indices = {i for i, dtype in dtypes if dtype.kind in "iuf"}
        self.categorical_indices = {i for i, dtype in dtypes if dtype.name == "category"}
        self._get_series = cache(lambda column_index: frame.iloc[:, column_index])
        self._array_cache: dict[int, Any] = {}

    def is_text_column(self, column_index: int) -> bool:
        first_values = self._get_series(column_index).dropna().iloc[:1]
        return any(isinstance(value, str) for value in first_values)

    def _iter_all_batches(self, column_indices: Collection[int] | None) -> Iterator[FrameBatch]:
        batch_size = get_batch_size(len(self.header))
        for offset in range(0, self._row_count, batch_size):
            yield FrameBatch(self, np.arange(offset, min(offset + batch_size, self._row_count)))

    def read_column(self, column_index: int, row_indices: IndexArray, is_numeric: bool) -> Any:
        """Return the values of the column at `column_index` for the ascending `row_indices`.

        The result is an Arrow float64 array if `is_numeric` is true, and a string array otherwise.
        """
        series = self._get_series(column_index)
        if column_index in self.numeric_indices and not is_numeric:
            return _format_series(series.take(row_indices)).cast(pa.string())
        # All rows are converted at once, because pandas picks one timestamp format per column.
        if column_index not in self._array_cache:
            convert_series = _cast_floats if is_numeric else _format_series
            self._array_cache[column_index] = convert_series(series)
        cells = take_rows(self._array_cache[column_index], row_indices)
        return cells if is_numeric else pa.concat_arrays([cells]).cast(pa.string())


@dataclass(frozen=True)
class FrameBatch(Batch):
    """A batch of rows of `table`, identified by the zero-based row indices in `lines`."""

    table: FrameTable
    lines: IndexArray

    def take(self, row_indices: IndexArray) -> FrameBatch:
        return replace(self, lines=self.lines[row_indices])

    def read_columns(
        self, indices: Sequence[int], limit: int | None = None, numeric_indices: Container[int] = ()
    ) -> list[Any]:
        row_indices = self.lines[:limit]
        return [self.table.read_column(i, row_indices, i in numeric_indices) for i in indices]

    def _iter_blank_masks(self) -> Iterator[BoolArray]:
        for index in range(len(self.table.header)):
            yield find_blank_values(*self.read_columns([index], None, self.table.numeric_indices))


class ArraySink(Sink):
    """A sink that collects only the added columns, as NumPy arrays."""

    def open(self, table: Table, columns: OutputColumns) -> Self:
        """Initialize an empty array for each of `columns.trailing_fields`, and return `self`."""
        self.fields = columns.trailing_fields
        self._chunks = [[np.empty(0, np.intp if field.labels else float) for field in self.fields]]
        return self

    def copy_cells(self, batch: Batch, is_reused: bool = False) -> None:
        return None

    def gather_cells(self, parts: Sequence[tuple[None, IndexArray]]) -> None:
        return None

    def encode_rows(self, cells: None, row_indices: IndexArray, columns: Sequence[AnyArray]) -> Any:
        return columns

    def write(self, chunks: Sequence[Any]) -> None:
        self._chunks += chunks

    def concatenate_columns(self) -> list[AnyArray]:
        """Return one array of shape (row_count,) for each of `fields`."""
        return list(map(np.concatenate, zip(*self._chunks, strict=True)))


class FrameSink(ArrowSink):
    """A sink that collects row indices of `frame`, to preserve its index and dtypes."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    def copy_cells(self, batch: Batch, is_reused: bool = False) -> CopiedArrays:
        return CopiedArrays([from_numpy(batch.lines)])

    def to_table(self) -> pd.DataFrame:
        """Return the written rows of the frame, preceded by the added columns."""
        *new_columns, (_, row_indices) = super().to_table().to_pandas().items()
        frame = self._frame.iloc[row_indices.to_numpy()].copy()
        new_names = deduplicate_names([name for name, _ in new_columns], map(str, frame.columns))
        for column_index, (_, column) in enumerate(new_columns):
            frame.insert(column_index, new_names[column_index], column.array)
        return frame

    def _get_copied_fields(self, table: Table) -> list[Any]:
        return [pa.field("position", pa.int64())]


def _cast_floats(series: Any) -> Any:
    """Convert the numeric `series` to an Arrow float64 array, with NaN for missing values."""
    is_narrow_float = series.dtype.kind == "f" and np.asarray(series.iloc[:0]).itemsize < 8
    dtype = np.float32 if is_narrow_float else np.float64
    return to_numbers(from_numpy(series.to_numpy(dtype, na_value=np.nan)))


def _format_series(series: Any) -> Strings:
    """Convert `series` to an Arrow string array, formatted as by `DataFrame.to_csv`."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iu":
        return from_numpy(series.to_numpy()).cast(pa.string())
    if series.dtype.kind == "m":  # pandas formats an Arrow duration as a count without a unit
        series = series.astype("timedelta64[us]")
    try:
        text_series = series.astype("string")
    except UnicodeError:
        text_series = series.map(ascii, na_action="ignore").astype("string")
    cells = pa.array(text_series.fillna(""), pa.large_string())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
