"""Detect a numeric target that is a weighted sum, a product or a ratio of other columns."""

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.errors import format_list, quote_text

MIN_ROW_COUNT = 30  # a heuristic: on fewer rows, a close fit could be due to chance
MIN_R2 = 0.999  # a heuristic: the held-out R2 from which a fit counts as exact
MAX_COLUMN_COUNT = 1000  # bounds the cost of the least-squares fit


def find_formula(dataset: Dataset) -> tuple[list[str], str] | None:
    """Return the columns of a formula that determines the target, and a message describing it.

    Return None if no formula fits the target.
    """
    target, slices = dataset.schema.target, dataset.schema.iter_feature_slices()
    index_by_name = {column.name: slice_.start for column, slice_ in slices if not column.levels}
    if target.is_classification or not 0 < len(index_by_name) <= MAX_COLUMN_COUNT:
        return None
    columns = np.vstack([dataset.feature_values[list(index_by_name.values())], dataset.targets])
    logarithms = np.log(np.abs(np.where(columns == 0, np.nan, columns)))
    for formula_type, matrix in (("a weighted sum", columns), ("a product or ratio", logarithms)):
        matrix = matrix[:, ~np.isnan(matrix[-1])]
        if matrix.shape[1] < MIN_ROW_COUNT:
            continue
        # Imputing a few values is enough to hide an exact formula, so complete rows are fit first.
        is_missing = np.isnan(matrix)
        is_complete = ~is_missing[is_missing.mean(axis=1) < 0.25].any(axis=0)
        solution = _fit_least_squares(matrix[:, is_complete])
        if solution := solution or (None if is_complete.all() else _fit_least_squares(matrix)):
            coefficients = dict(zip(index_by_name, np.abs(solution[0]), strict=True))
            min_coefficient = 0.02 * max(coefficients.values())
            term_names = [name for name in coefficients if coefficients[name] > min_coefficient]
            term_names.sort(key=lambda name: -coefficients[name])
            formula = f"{formula_type} of {format_list(map(quote_text, term_names))}"
            r2_text = f"almost exactly (R2 {solution[1]:.4f})"
            return term_names, f"{formula} gives {quote_text(target.name)} {r2_text}"
    return None


def _fit_least_squares(columns: FloatArray) -> tuple[FloatArray, float] | None:
    """Regress the last of `columns`, of shape (column_count, row_count), on the other columns.

    Return the standardized coefficients fitted on the even-indexed rows, and the R2 score on the
    odd-indexed rows. Return None if R2 is below MIN_R2 or the row count is insufficient.
    """
    if columns.shape[1] < max(MIN_ROW_COUNT, 4 * (len(columns) - 1)):
        return None
    *regressors, y = _standardize_columns(columns)
    if not y.any():
        return None
    X = np.vstack([*regressors, np.ones(len(y))]).T
    coefficients = np.linalg.lstsq(X[::2], y[::2])[0]
    r2 = 1 - float(np.mean((X[1::2] @ coefficients - y[1::2]) ** 2))
    return (coefficients[:-1], r2) if r2 >= MIN_R2 else None


def _standardize_columns(columns: FloatArray) -> FloatArray:
    """Scale each of `columns` to zero mean and unit variance, imputing NaN with the mean."""
    is_present = ~np.isnan(columns)
    columns = np.nan_to_num(columns)
    columns /= np.abs(columns).max(axis=1, keepdims=True).clip(1e-300)  # so squares stay finite
    means = columns.sum(axis=1, keepdims=True) / is_present.sum(axis=1, keepdims=True).clip(1)
    columns = (columns - means) * is_present
    return columns / columns.std(axis=1, keepdims=True).clip(1e-14)
