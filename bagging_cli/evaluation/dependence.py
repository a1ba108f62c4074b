"""Partial dependence: the mean prediction for a sample of rows, as a function of one column."""

from dataclasses import dataclass

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.columns.category import CategoryColumn
from bagging_cli.dataset.columns.encoder import Column
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.schema import Schema
from bagging_cli.evaluation.outcomes import ScoredRows, TestSet

MAX_COLUMN_COUNT = 4  # Bounds the number of partial dependence charts in a report.
MAX_CLASS_COUNT = 5  # Bounds the curves in a chart, for legibility.
MAX_LEVEL_COUNT = 10  # Bounds the grid of a categorical column, for legibility.
# The grid of a numeric column. Each of these quantiles costs one prediction pass.
GRID_QUANTILES = np.linspace(0.02, 0.98, 19)
SAMPLE_ROW_COUNT = 500  # Bounds, approximately, the rows that are predicted at each grid point.


@dataclass(frozen=True)
class PartialDependence:
    """The mean prediction at each `grid` value of `column`."""

    column: Column
    grid: FloatArray  # Numeric values, or level codes.
    curves: dict[str, FloatArray]  # Keyed by class label, or by the target name for regression.


def compute_partial_dependence(
    scored_rows: ScoredRows, schema: Schema, column_names: list[str]
) -> list[PartialDependence]:
    """Compute the curves of the first MAX_COLUMN_COUNT numeric or categorical `column_names`."""
    target, test_sets = scored_rows.target, scored_rows.test_sets
    class_codes = target.codes_by_frequency[:MAX_CLASS_COUNT].tolist()
    if scored_rows.positive_code is not None:
        class_codes = [scored_rows.positive_code]
    labels_by_code = {code: target.classes[code] for code in class_codes} or {0: target.name}
    columns_by_name = {column.name: column for column in schema.inputs}
    dependences: list[PartialDependence] = []
    for column in map(columns_by_name.__getitem__, column_names):
        if len(dependences) == MAX_COLUMN_COUNT:
            break
        feature_slice = schema.get_feature_slice(column.name)
        if not feature_slice or not isinstance(column, NumberColumn | CategoryColumn):
            continue
        feature_index = feature_slice.start
        column_parts = [test_set.feature_values[feature_index] for test_set in test_sets]
        if len(grid := _build_grid(np.concatenate(column_parts), column)) > 1:
            grid_means = _predict_grid(test_sets, feature_index, grid)
            curves = {label: grid_means[:, code] for code, label in labels_by_code.items()}
            dependences.append(PartialDependence(column, grid, curves))
    return dependences


def _build_grid(column_values: FloatArray, column: Column) -> FloatArray:
    """Return the sorted grid of `column_values` for a partial dependence curve.

    The grid contains the MAX_LEVEL_COUNT most frequent level codes of a categorical `column`, or
    the distinct values at GRID_QUANTILES of a numeric `column`.
    """
    if column.levels:
        known_codes = column_values[column_values % 1 == 0]
        level_codes, row_counts = np.unique(known_codes, return_counts=True)
        return np.sort(level_codes[np.argsort(-row_counts, kind="stable")[:MAX_LEVEL_COUNT]])
    if not len(column_values := column_values[~np.isnan(column_values)]):
        return column_values
    return np.unique(np.quantile(column_values, GRID_QUANTILES, method="nearest"))


def _predict_grid(test_sets: list[TestSet], feature_index: int, grid: FloatArray) -> FloatArray:
    """Return the mean outputs with the feature at `feature_index` set to each `grid` value.

    The result has shape (len(grid), class_count), or (len(grid), 1) for regression.
    """
    output_sums, total_weight, row_count = [], 0.0, SAMPLE_ROW_COUNT // len(test_sets) + 1
    for test_set in test_sets:
        ensemble, stride = test_set.ensemble, 1 + len(test_set.targets) // row_count
        feature_values = test_set.feature_values[:, ::stride].copy()
        row_indices = np.arange(feature_values.shape[1])
        weights = (
            np.ones(len(row_indices)) if test_set.weights is None else test_set.weights[::stride]
        )
        total_weight += weights.sum()
        for grid_value in grid:
            feature_values[feature_index] = grid_value
            votes = ensemble.collect_votes(feature_values, row_indices)
            outputs = votes.probabilities if ensemble.target.classes else votes.prediction[:, None]
            output_sums.append((weights[:, None] * outputs).sum(axis=0))
    return np.reshape(output_sums, (len(test_sets), len(grid), -1)).sum(axis=0) / (
        total_weight or np.nan
    )
