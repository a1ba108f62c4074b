"""Test whether the rows that share a value are correlated, which widens the error of a mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.structure.duplicates import factorize_values
from bagging_cli.dataset.structure.groups import (
    MAX_GROUP_FRACTION,
    MIN_EXCESS_CORRELATION,
    MIN_GROUP_COUNT,
)
from bagging_cli.significance import Z_STRICT, compute_z_score
lazy from bagging_cli.validation.entities import MIN_NUMEROUS_COUNT, GroupSizes

# The statistic has the skewed distribution of a chi-square, and many columns are tested. Chance
# exceeds this limit with a probability of 0.15% for 10 groups, and of 0.02% for 100.
Z_LIMIT = 4
# The remaining constants are heuristics.
MIN_DESIGN_EFFECT = 1.05  # a smaller one lowers the coverage of a 95% interval by under 0.6%
MIN_BALANCED_COUNT = 15  # fewer values with equal row counts are months or balanced classes
MAX_ADJACENT_RATIO = 0.5  # of the correlation between adjacent IDs to that within one ID


class Clustering(NamedTuple):
    """Whether groups are entities, and the factor by which they multiply the variance of a mean."""

    is_entity: bool
    design_effect: float


def encode_groups(keys: FloatArray) -> NDArray[np.int32]:
    """Return consecutive group IDs. A row with NaN or a placeholder in `keys` is its own group."""
    codes = factorize_values(keys)
    is_ungrouped = (np.bincount(codes) > MAX_GROUP_FRACTION * len(keys))[codes] | np.isnan(keys)
    if not is_ungrouped.any():
        return codes
    unique_codes = len(keys) + np.cumsum(is_ungrouped, dtype=np.int32)
    codes = np.where(is_ungrouped, unique_codes, codes)
    return (np.cumsum(np.bincount(codes) > 0, dtype=np.int32) - 1)[codes]


def measure_clustering(
    keys: FloatArray, is_numeric: bool, score_arrays: Sequence[FloatArray]
) -> Clustering | None:
    """Return the largest effect of equal `keys` on any of the centered `score_arrays`, or None.

    If `is_numeric`, the keys may be a measurement, whose effect does not count.
    """
    if is_numeric and (keys > np.floor(keys)).any():
        return None
    if len(np.bincount(group_ids := encode_groups(keys))) < MIN_GROUP_COUNT:
        return None
    if (row_mask := (np.bincount(group_ids) > 1)[group_ids]).sum() < 2 * MIN_GROUP_COUNT:
        return None
    _, key_ranks, sizes = np.unique(keys[row_mask], return_inverse=True, return_counts=True)
    if len(sizes) < MIN_GROUP_COUNT:
        return None
    clusterings = []
    for scores in score_arrays:
        pairs = _GroupPairs(key_ranks, sizes, scores[row_mask])
        design_effect = 1 + pairs.product_sum / (float(np.square(scores).sum()) or 1)
        if design_effect < MIN_DESIGN_EFFECT or not pairs.is_significant():
            continue
        correlation, adjacent_correlation = pairs.compute_correlations()
        is_strong = correlation - is_numeric * adjacent_correlation >= MIN_EXCESS_CORRELATION
        if is_numeric and adjacent_correlation > MAX_ADJACENT_RATIO * correlation:
            continue
        if is_strong or not (is_numeric and _has_smooth_density(sizes)):
            clusterings.append(Clustering(_are_entities(sizes, is_strong), design_effect))
    return max(clusterings, default=None)


class _GroupPairs:
    """The products of the `scores` of all pairs of rows in each group, in the order of keys."""

    def __init__(self, group_ids: IndexArray, sizes: IndexArray, scores: FloatArray) -> None:
        scores = scores - scores.mean()
        self._sizes, self._squares = sizes, np.square(scores)
        self._sums = np.bincount(group_ids, scores)
        self._square_sums = np.bincount(group_ids, self._squares)
        self._product_sums = np.square(self._sums) - self._square_sums
        self.product_sum = float(self._product_sums.sum())

    def is_significant(self) -> bool:
        """Test `product_sum` against its variance under random signs of the scores."""
        variance = 2 * (np.square(self._square_sums).sum() - np.square(self._squares).sum())
        return bool(self.product_sum > Z_LIMIT * np.sqrt(max(variance, 0)))

    def compute_correlations(self) -> tuple[float, float]:
        """Return the correlation of rows in one group, and of rows in adjacent groups.

        The weights are capped, so that no single group dominates.
        """
        sizes, means, variance = self._sizes, self._sums / self._sizes, self._squares.mean()
        weights = np.minimum(sizes - 1, 2 * np.median(sizes))
        covariance = np.average(self._product_sums / (sizes * (sizes - 1)), weights=weights)
        adjacent_covariance = np.average(means[1:] * means[:-1], weights=weights[1:] + weights[:-1])
        return float(covariance / variance), float(adjacent_covariance / variance)


def _has_smooth_density(sizes: IndexArray) -> bool:
    """Return whether adjacent values are similarly frequent, as those of a measurement are."""
    deviations = np.sqrt(sizes) - np.sqrt(sizes).mean()
    return bool(np.ptp(sizes)) and compute_z_score(deviations[1:] * deviations[:-1]) > Z_STRICT


def _are_entities(sizes: IndexArray, is_strong: bool) -> bool:
    """Return whether groups of these `sizes` are a sample of many, and not all of a category.

    A table cannot settle this. In doubt they are entities, since that gives the wider interval.
    """
    group_sizes = GroupSizes(sizes)
    if group_sizes.are_few:
        is_balanced = group_sizes.are_even and not group_sizes.are_poisson
        return is_balanced and len(sizes) >= MIN_BALANCED_COUNT
    is_numerous = sizes.sum() ** 2 >= MIN_NUMEROUS_COUNT * np.square(sizes).sum()
    is_typically_small = np.median(sizes) <= len(sizes) / 4
    return bool(is_numerous or not group_sizes.are_skewed or (is_strong and is_typically_small))
