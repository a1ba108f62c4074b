"""Relate the levels of a category to the target: by their means, and by their sort order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import map_blocks
from bagging_cli.dataset.columns.category import CategoryColumn
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.significance import Z_CONSERVATIVE

MAX_TESTED_CLASSES = 4  # Bounds the passes over a column: one for each most frequent class.


def encode_level_means(
    feature_values: FloatArray, level_counts: IndexArray, targets: FloatArray
) -> FloatArray:
    """Return a copy of `feature_values` with each level code replaced by its level's mean target.

    `feature_values` has shape (feature_count, row_count), and no NaN in a categorical feature.
    """
    is_category, encoded_values = level_counts > 0, feature_values.copy()
    offsets = np.cumsum(level_counts) - level_counts
    level_ids = feature_values[is_category].astype(np.intp) + offsets[is_category, None]
    target_sums = np.bincount(level_ids.ravel(), np.tile(targets, len(level_ids)))
    encoded_values[is_category] = target_sums[level_ids] / np.bincount(level_ids.ravel())[level_ids]
    return encoded_values


def flag_ordered_categories[T: Dataset](dataset: T) -> T:
    """Set `interpolates_unseen` on each category whose sort order predicts the target."""
    schema = dataset.schema
    # The z score of n products is at most sqrt(n).
    feature_indices = np.flatnonzero(schema.level_counts > Z_CONSERVATIVE**2 + 1).tolist()
    if not feature_indices:
        return dataset
    y = schema.target.expand_values(dataset.targets, MAX_TESTED_CLASSES)
    is_ordered = map_blocks(partial(_test_level_order, dataset, y), feature_indices, len(dataset))
    names = {schema.feature_specs[i].column.name for i in compress(feature_indices, is_ordered)}
    columns = [
        replace(column, interpolates_unseen=True)
        if isinstance(column, CategoryColumn) and column.name in names
        else column
        for column in schema.columns
    ]
    return replace(dataset, schema=replace(schema, columns=columns)) if names else dataset


def _test_level_order(dataset: Dataset, y: FloatArray, indices: Sequence[int]) -> list[bool]:
    """Test each feature at `indices` for significantly similar means of `y` in adjacent levels.

    `y` has the shape of `Target.expand_values`.
    """
    level_counts = dataset.schema.level_counts.take(indices)
    offsets = np.cumsum(level_counts) - level_counts
    level_ids = (dataset.feature_values.take(indices, 0).astype(np.intp) + offsets[:, None]).ravel()
    row_counts = np.bincount(level_ids).clip(1)
    means = np.array([np.bincount(level_ids, np.tile(row, len(indices))) for row in y]) / row_counts
    deviations = means - (np.add.reduceat(means, offsets, 1) / level_counts).repeat(level_counts, 1)
    # Scaling prevents overflow and underflow in the squared products.
    scales = np.maximum.reduceat(np.abs(deviations).max(axis=0), offsets)
    deviations /= np.where(scales, scales, 1).repeat(level_counts)
    products = (deviations * np.roll(deviations, 1, axis=1)).sum(axis=0)
    products[offsets] = 0  # the first level of a feature has no predecessor
    sums, square_sums = np.add.reduceat([products, products**2], offsets, 1)
    return (sums > Z_CONSERVATIVE * np.sqrt(square_sums)).tolist()
