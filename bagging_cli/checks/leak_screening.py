"""Select the columns of a wide table that are worth a cross-validated test for leakage.

If a column nearly determines the target, then rows that are adjacent in its sort order have nearly
equal targets. That takes one sort to measure, and no tree.
"""

from collections.abc import Sequence

import numpy as np

from bagging_cli.dataset.column_tasks import map_blocks
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.ensemble.background import argsort_rows
from bagging_cli.sampling import Stream, draw_permutation, make_rng

MIN_SELECTED_COUNT = 100  # the most predictive columns, among which leaking pairs are searched
# A column that explains 90% of the target scores about 0.9, so this leaves a wide margin.
MIN_NEIGHBOR_SCORE = 0.5


def select_predictive_columns(dataset: Dataset, names: Sequence[str]) -> list[str]:
    """Return the `names` that can leak the target, and at least MIN_SELECTED_COUNT, in order."""
    if len(names) <= MIN_SELECTED_COUNT:
        return list(names)
    offsets = np.cumsum([0, *dataset.schema.feature_counts[:-1]])
    input_scores = np.maximum.reduceat(_score_features(dataset), offsets).tolist()
    scores = dict(zip(dataset.schema.input_names, input_scores, strict=True))
    top_names = set(sorted(names, key=lambda name: -scores[name])[:MIN_SELECTED_COUNT])
    return [name for name in names if name in top_names or scores[name] >= MIN_NEIGHBOR_SCORE]


def _score_features(dataset: Dataset) -> list[float]:
    """Return how much sorting by each feature reduces the loss between adjacent rows.

    Rows are shuffled first, since equal values would otherwise reveal the order of the file.
    """
    target, row_count = dataset.schema.target, len(dataset)
    row_indices = draw_permutation(make_rng(0, Stream.SHUFFLE), row_count)
    y = dataset.targets[row_indices]
    if target.is_classification:
        random_loss = 1 - np.square(np.bincount(y.astype(np.intp)) / row_count).sum()
    else:
        y = y / np.abs(y).max()
        random_loss = 2 * y.var()

    def score_block(feature_indices: Sequence[int]) -> list[float]:
        values = dataset.feature_values[np.ix_(feature_indices, row_indices)]
        differences = np.diff(y.take(argsort_rows(values)))
        losses = differences != 0 if target.is_classification else np.square(differences)
        return (1 - losses.mean(axis=1) / random_loss).tolist()

    return map_blocks(score_block, range(len(dataset.feature_values)), row_count)
