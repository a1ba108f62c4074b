"""Choose the child for an unseen level or a missing value that training gives no evidence about.

Each tree routes such a value like one value of its bag, at a quantile that differs between trees.
The ensemble thus averages over the feature's distribution, at no cost in prediction.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.level_order import encode_level_means
from bagging_cli.learners.tree.model import FLAG_BITS, SplitFlag
from bagging_cli.learners.tree.predictor import route_missing_like

SAMPLE_ROW_COUNT = 256  # Estimates a quantile's rank to within about 3%.
GOLDEN_RATIO = (5**0.5 - 1) / 2


def impute_splits(
    splits: NDArray[np.void],
    levels: NDArray[np.uint32],
    dataset: Dataset,
    row_indices: IndexArray,
    feature_mask: BoolArray,
    tree_indices: IndexArray | int,
    generated_values: Sequence[FloatArray] = (),
) -> NDArray[np.void]:
    """Return `splits` with a new direction for NaN in the features that `feature_mask` selects.

    These features must have no NaN at `row_indices`, the rows of the bag. `tree_indices` is the
    position in the ensemble of each split's tree. Splits on a target statistic keep their
    direction, which is that of the mean. The features of `dataset` are followed by
    `generated_values`.
    """
    sample_indices = row_indices[_select_ranks(np.arange(SAMPLE_ROW_COUNT), len(row_indices))]
    schema_mask, generated_mask = np.split(feature_mask, [len(dataset.feature_values)])
    samples = [vector[sample_indices] for vector in compress(generated_values, generated_mask)]
    values = np.vstack([dataset.feature_values[np.ix_(schema_mask, sample_indices)], *samples])
    level_counts = np.pad(dataset.schema.level_counts, (0, len(generated_values)))[feature_mask]
    sort_keys = encode_level_means(values, level_counts, dataset.targets[sample_indices])
    sorted_values = np.take_along_axis(values, sort_keys.argsort(axis=1, kind="stable"), 1)

    feature_indices, ranks = (
        splits["rule"] >> FLAG_BITS,
        _select_ranks(tree_indices, values.shape[1]),
    )
    imputed_values: FloatArray = sorted_values[feature_mask.cumsum()[feature_indices] - 1, ranks]
    is_statistic = splits["rule"] & int(SplitFlag.LEVEL_RANK) == SplitFlag.LEVEL_RANK
    imputed_values[is_statistic | ~feature_mask[feature_indices]] = np.nan
    route_missing_like(splits := splits.copy(), levels, imputed_values)
    return splits


def _select_ranks(indices: IndexArray | int, rank_count: int) -> AnyArray:
    """Return the terms at `indices` of a low-discrepancy sequence in [0, `rank_count`).

    The sequence starts at the median, and any consecutive terms cover the range evenly.
    """
    return ((0.5 + np.multiply(indices, GOLDEN_RATIO)) % 1 * rank_count).astype(np.intp)
