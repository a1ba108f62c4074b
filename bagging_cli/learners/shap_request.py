"""The inputs and the output buffer of an interventional SHAP computation."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray


class FeaturePairs(NamedTuple):
    """The features of a request that are functions of two columns. They follow all others."""

    column_indices: IndexArray  # (pair_count, 2)
    # (pair_count, row_count, 2, background_row_count): the values if only the first column, or only
    # the second, is that of the explained row.
    hybrid_values: FloatArray


NO_PAIRS = FeaturePairs(np.empty((0, 2), np.int64), np.empty((0, 0, 2, 0)))


@dataclass(frozen=True)
class ShapRequest:
    """A request to compute the SHAP values of `feature_values` relative to `background`.

    Each member adds its contribution to `shap_values` in place.
    """

    feature_values: FloatArray  # (feature_count, row_count)
    background: FloatArray  # (feature_count, background_row_count), with at most 64 rows
    column_indices: IndexArray  # (feature_count,): the column of each feature other than `pairs`
    class_code: int  # The class to explain; unused in regression.
    shap_values: FloatArray  # (row_count, column_count)
    pairs: FeaturePairs = NO_PAIRS

    @property
    def predict_arguments(self) -> list[tuple[FloatArray, IndexArray]]:
        """The arguments of `Member.predict` for the explained rows and for the background rows."""
        return [(X, np.arange(X.shape[1])) for X in (self.feature_values, self.background)]

    def select_rows(self, row_slice: slice) -> ShapRequest:
        """Return a request that adds to the SHAP values in `row_slice`. `pairs` must be empty."""
        feature_values = np.ascontiguousarray(self.feature_values[:, row_slice])
        return replace(self, feature_values=feature_values, shap_values=self.shap_values[row_slice])

    def get_shapley_weights(self, max_column_count: int) -> FloatArray:
        """Return the Shapley weight table for tree paths of at most `max_column_count` columns."""
        return _compute_shapley_weights(1 << max_column_count.bit_length())  # limits the cache


@cache
def _compute_shapley_weights(column_count: int) -> FloatArray:
    """Return the Shapley weight table, whose element [a, b] is a! (b - 1)! / (a + b)!.

    The indices a and b range from 0 to `column_count`. For a leaf that requires b columns in the
    coalition and a columns outside it, the element is the weight of each included column: the
    probability that, in a random permutation, this column follows the other included columns and
    precedes all excluded columns.
    """
    excluded_counts, included_counts = np.ogrid[: column_count + 1, 1 : column_count + 1]
    weight_ratios = np.maximum(excluded_counts, 1) / (excluded_counts + included_counts)
    return np.pad(weight_ratios.cumprod(axis=0), [(0, 0), (1, 0)])


def compute_slopes(y_deltas: FloatArray, x_deltas: FloatArray) -> FloatArray:
    """Return `y_deltas / x_deltas` elementwise, with 0 where `x_deltas` is 0."""
    return np.divide(y_deltas, x_deltas, out=np.zeros(x_deltas.shape), where=x_deltas != 0)
