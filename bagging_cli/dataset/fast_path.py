"""The fast path for in-memory rows, which avoids the cost of constructing a `Transformer`.

Only cells that require neither format inference nor diagnostics are supported: finite numbers, and
strings that equal a training level.
"""

import math

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.dataset.columns.category import CategoryColumn
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.schema import Schema


class FastPathEncoder:
    """Encodes rows of Python values for a schema with only numeric and categorical inputs."""

    def __init__(self, schema: Schema) -> None:
        self.input_names = schema.input_names
        self._level_codes = [
            {level: code for code, level in enumerate(column.levels) if level}
            for column in schema.inputs
        ]
        self._has_levels = bool(schema.level_counts.any())
        self._is_supported = not schema.na and all(
            isinstance(column, CategoryColumn)
            or (isinstance(column, NumberColumn) and column.scale != "percent")
            for column in schema.inputs
        )

    def encode_rows(self, cells: AnyArray) -> FloatArray | None:
        """Encode `cells` of shape (row_count, input_count) as a feature matrix.

        Return an array of shape (feature_count, row_count), or None if any cell requires a
        `Transformer`.
        """
        if not self._is_supported:
            return None
        if cells.dtype == object:
            rows = cells.tolist()
            cells = np.array([list(map(_encode_cell, row, self._level_codes)) for row in rows])
        elif self._has_levels:
            return None
        feature_values = np.ascontiguousarray(cells.T, float)
        return feature_values if np.isfinite(feature_values).all() else None


def _encode_cell(cell: object, level_codes: dict[str, int]) -> float:
    """Return the level code or the exact numeric value of `cell`, or NaN if it has neither."""
    if level_codes:
        return level_codes.get(cell, math.nan) if type(cell) is str else math.nan
    return cell if type(cell) is float or (type(cell) is int and abs(cell) < 2**53) else math.nan
