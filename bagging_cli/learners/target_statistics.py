"""Cross-fitted target encoding of high-cardinality categorical features, computed per bag.

In a deep tree node, most levels are absent and the others have too few rows to estimate their
target means.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.learners.base import Bag
from bagging_cli.sampling import Stream, draw_integers, make_rng
from bagging_cli.significance import Z_CONSERVATIVE

MAX_UNENCODED_LEVELS = 254  # More levels than this do not fit the bins of a histogram.
MAX_ENCODED_CLASSES = 4  # Bounds the inputs per feature: one for each most frequent class.
FOLD_COUNT = 16  # A heuristic: a row is encoded from the 15/16 of the bag outside its fold.
# A heuristic: the rows per level that suffice for splits on a level, even if its mean effect is 0.
MIN_ROWS_PER_LEVEL = 50


class TargetStatistic(NamedTuple):
    """The regularized mean of the standardized target for each level of one feature."""

    feature_index: int
    level_values: FloatArray  # (level_count,)
    row_values: FloatArray  # (row_count,); in-bag rows use the other folds, to prevent leakage.
    prior_weight: float  # The weight of the global mean, in rows.


class LevelEncoding(NamedTuple):
    """The result of `TargetEncoder.encode_levels`."""

    level_values: FloatArray  # (level_count,)
    out_of_fold_values: FloatArray  # for each distinct row of the bag
    prior_weight: float


class TargetEncoder:
    """Computes level means on the rows of `bag`, in folds that keep duplicates and groups whole."""

    def __init__(self, dataset: Dataset, bag: Bag) -> None:
        self.row_indices, rng = np.flatnonzero(bag.draw_counts), make_rng(bag.seed, Stream.FOLDS)
        all_group_ids = dataset.design.split_group_ids
        group_ids = self.row_indices if all_group_ids is None else all_group_ids[self.row_indices]
        self._fold_indices = draw_integers(rng, FOLD_COUNT, int(group_ids.max()) + 1)[group_ids]
        self.target_columns = _standardize_targets(dataset, self.row_indices)

    def encode_levels(
        self, level_codes: IndexArray, level_count: int, y: FloatArray
    ) -> LevelEncoding | None:
        """Return the shrunken means of `y` by level, or None if they do not differ significantly.

        `level_codes` and `y` have an element for each of `row_indices`.
        """
        bin_indices = level_codes * FOLD_COUNT + self._fold_indices
        bin_count = level_count * FOLD_COUNT
        sums = np.bincount(bin_indices, y, bin_count).reshape(-1, FOLD_COUNT)
        fold_sizes = np.bincount(bin_indices, None, bin_count).reshape(-1, FOLD_COUNT)
        if not (prior_weight := _estimate_prior_weight(sums, fold_sizes, y.var())):
            return None
        level_sums, level_sizes = sums.sum(axis=1), fold_sizes.sum(axis=1)
        other_sums = level_sums[level_codes] - sums.take(bin_indices)
        other_sizes = level_sizes[level_codes] - fold_sizes.take(bin_indices)
        level_values = level_sums / (level_sizes + prior_weight)
        return LevelEncoding(level_values, other_sums / (other_sizes + prior_weight), prior_weight)


def compute_target_statistics(dataset: Dataset, bag: Bag) -> list[TargetStatistic]:
    """Encode each high-cardinality feature of `bag` whose level means differ significantly."""
    level_counts = dataset.schema.level_counts
    encodable_indices = np.flatnonzero(level_counts > MAX_UNENCODED_LEVELS).tolist()
    if not (feature_indices := sorted(set(encodable_indices).intersection(bag.feature_indices))):
        return []
    encoder, statistics = TargetEncoder(dataset, bag), []
    for y, i in product(encoder.target_columns, feature_indices):
        level_codes = dataset.feature_values[i].astype(np.intp)
        if encoding := encoder.encode_levels(level_codes[encoder.row_indices], level_counts[i], y):
            level_values, out_of_fold_values, prior_weight = encoding
            row_values = level_values[level_codes]
            row_values[encoder.row_indices] = out_of_fold_values
            statistics.append(TargetStatistic(i, level_values, row_values, prior_weight))
    return statistics


def find_sparse_categories(dataset: Dataset, statistics: Sequence[TargetStatistic]) -> set[int]:
    """Return the indices of the high-cardinality features with too few rows per level.

    The threshold is the minimum of MIN_ROWS_PER_LEVEL and the feature's `prior_weight` values in
    `statistics`.
    """
    level_counts = dataset.schema.level_counts
    min_row_counts = np.full(len(level_counts), float(MIN_ROWS_PER_LEVEL))
    for feature_index, _, _, prior_weight in statistics:
        min_row_counts[feature_index] = min(min_row_counts[feature_index], prior_weight)
    is_sparse = len(dataset) < min_row_counts * level_counts
    return set(np.flatnonzero((level_counts > MAX_UNENCODED_LEVELS) & is_sparse).tolist())


def _standardize_targets(dataset: Dataset, row_indices: IndexArray) -> list[FloatArray]:
    """Return z-scores of the target column at `row_indices`, omitting constant columns.

    For classification, return z-scores of the indicator columns of up to MAX_ENCODED_CLASSES most
    frequent classes.
    """
    target, targets = dataset.schema.target, dataset.targets[row_indices]
    class_codes = target.codes_by_frequency[: MAX_ENCODED_CLASSES if len(target.classes) > 2 else 1]
    target_columns = [(targets == class_code) * 1.0 for class_code in class_codes] or [targets]
    return [(column - column.mean()) / column.std() for column in target_columns if np.ptp(column)]


def _estimate_prior_weight(sums: AnyArray, fold_sizes: AnyArray, y_variance: float) -> float | None:
    """Return the empirical Bayes prior weight, or None if the levels do not differ significantly.

    `sums` and `fold_sizes` have shape (level_count, FOLD_COUNT). The covariance of two rows of one
    level equals the between-level variance; it is estimated from pairs in different folds.
    """
    product_sum, pair_count = (
        (x.sum(axis=1) ** 2 - (x**2).sum(axis=1)).sum() / 2 for x in (sums, fold_sizes)
    )
    if product_sum <= Z_CONSERVATIVE * y_variance * np.sqrt(pair_count):
        return None
    return max(float(y_variance * pair_count / product_sum) - 1, 1)
