"""Validate the X, y and sample_weight arguments of an estimator, and join them into a table."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from bagging_cli.arrays import AnyArray, FloatArray


def validate_features(estimator: Any, X: Any, reset: bool) -> Any:
    """Return X as a pandas frame, an Arrow table or a dense array, after checking its shape."""
    table = X
    if not (isinstance(X, pd.DataFrame) or hasattr(X, "__arrow_c_stream__")):
        X = check_array(X, True, dtype=None, ensure_all_finite=False, estimator=estimator)
        table = X.toarray() if issparse(X) else X
        table = table.astype(float, copy=False) if table.dtype.kind in "fb" else table
    elif not isinstance(X, pd.DataFrame):
        table = pa.table(X)
        X = pd.DataFrame(columns=table.column_names)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return table


def convert_to_numbers(table: Any) -> FloatArray | None:
    """Return `table` as a float array, or None unless it holds only numbers and booleans."""
    frame = table.to_pandas() if isinstance(table, pa.Table) else pd.DataFrame(table, copy=False)
    frame = frame.infer_objects()
    dtypes = (getattr(dtype, "categories", dtype) for dtype in frame.dtypes)
    is_numeric = all(map(pd.api.types.is_numeric_dtype, dtypes))
    return frame.astype(float).to_numpy() if is_numeric else None


def validate_targets(y: Any, dtype: Any) -> AnyArray:
    if y is None:
        raise ValueError("bagging requires y to be passed, but the target y is None")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


def validate_weights(sample_weight: Any, row_count: int) -> FloatArray:
    """Return `sample_weight` as an array. A scalar is repeated `row_count` times."""
    if isinstance(sample_weight, Real):
        sample_weight = np.full(row_count, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (row_count,) or not weights.any():
        requirement = "one weight per row, not all zero"
        raise ValueError(f"sample_weight must have {requirement}, got shape {weights.shape}.")
    return weights


def build_table(X: Any, column_names: list[str], extra_columns: dict[str, AnyArray]) -> Any:
    """Return X as a table with `column_names`, with `extra_columns` appended."""
    if isinstance(X, pa.Table):
        return pa.table([*X.columns, *extra_columns.values()], [*column_names, *extra_columns])
    frame = pd.DataFrame(X, copy=False).set_axis(column_names, axis=1)
    if not extra_columns:
        return frame
    return pd.concat([frame, pd.DataFrame(extra_columns, frame.index)], axis=1)
