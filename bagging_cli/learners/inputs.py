"""The input columns of tree learners: features, word indicators and target statistics.

After fitting, a split on a word or a statistic is rewritten as a split on its source feature, so
prediction does not compute these derived inputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.dataset.columns.words import find_rows_by_bit
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.execution import map_in_threads
from bagging_cli.learners.base import Bag
from bagging_cli.learners.target_statistics import TargetStatistic
from bagging_cli.learners.tree.model import FLAG_BITS, SplitFlag


def get_exponent(values: FloatArray) -> int:
    """Return the binary exponent of the largest magnitude in `values`, ignoring NaN.

    Scaling by a power of two is exact, so learners use it to fit values of any magnitude alike.
    """
    return math.frexp(np.fmax.reduce(np.abs(values), initial=0))[1]


class WordIndicator(NamedTuple):
    """The indicator of one word of a text feature, with the indices of the rows that contain it."""

    feature_index: int
    bit_index: int
    row_indices: NDArray[np.int32]


@dataclass(frozen=True)
class TreeInputs:
    """The features and word indicators of `dataset`, in one sequence of input indices."""

    dataset: Dataset
    words: list[WordIndicator]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> TreeInputs:
        """Build the inputs of `dataset`, with an indicator for each word that occurs in it."""
        text_indices = np.flatnonzero(dataset.schema.bitset_mask).tolist()
        bitsets = (dataset.feature_values[i] for i in text_indices)
        inverted_indexes = map_in_threads(find_rows_by_bit, bitsets)
        words = [
            WordIndicator(feature_index, bit_index, row_indices)
            for feature_index, inverted_index in zip(text_indices, inverted_indexes, strict=True)
            for bit_index, row_indices in enumerate(inverted_index)
            if len(row_indices)
        ]
        return cls(dataset, words)

    def __len__(self) -> int:
        """Return the input count, excluding the target statistics, which are computed per bag."""
        return len(self.dataset.feature_values) + len(self.words)

    def select_input_indices(self, bag: Bag, bag_input_count: int) -> list[int]:
        """Return the candidate split inputs for `bag`, including those computed for it alone."""
        is_in_bag = np.bincount(bag.feature_indices, minlength=len(self.dataset.feature_values)) > 0
        feature_mask = is_in_bag & self.dataset.schema.scalar_mask
        word_mask = is_in_bag[[word.feature_index for word in self.words]]
        input_mask = np.concatenate([feature_mask, word_mask, [True] * bag_input_count])
        return np.flatnonzero(input_mask).tolist()

    def rewrite_splits(
        self, splits: AnyArray, levels: NDArray[np.uint32], statistics: Sequence[TargetStatistic]
    ) -> tuple[NDArray[np.void], NDArray[np.uint32]]:
        """Rewrite the `splits` on words and `statistics` as splits on their source features.

        Return the new splits, and `levels` extended with the level ranks that the new splits
        reference.
        """
        if not (self.words or statistics):
            return splits, levels
        splits = splits.copy()
        input_indices, flags = np.divmod(splits["rule"], 1 << FLAG_BITS)
        thresholds = splits["test"].view(float).copy()
        word_offset = len(self.dataset.feature_values)

        indices = np.flatnonzero((word_offset <= input_indices) & (input_indices < len(self)))
        word_bits = np.array([(word.feature_index, word.bit_index) for word in self.words], "u8")
        features, bit_indices = word_bits.reshape(-1, 2)[input_indices[indices] - word_offset].T
        splits["test"][indices] = 1 << bit_indices
        splits["rule"][indices] = features << FLAG_BITS | flags[indices] | int(SplitFlag.WORD_BIT)

        for input_index, statistic in enumerate(statistics, len(self)):
            if len(indices := np.flatnonzero(input_indices == input_index)):
                sorted_values, level_ranks = np.unique(statistic.level_values, return_inverse=True)
                min_ranks = np.searchsorted(sorted_values, thresholds[indices], "right")
                rank_flags = _compute_rank_flags(flags[indices], thresholds[indices])
                splits["test"][indices] = len(levels) << 32 | min_ranks
                splits["rule"][indices] = statistic.feature_index << FLAG_BITS | rank_flags
                levels = np.concatenate([levels, level_ranks.astype(np.uint32)])
        return splits, levels


def _compute_rank_flags(flags: NDArray[np.uint32], thresholds: FloatArray) -> NDArray[np.uint32]:
    """Convert the `flags` of threshold splits to the flags of level rank splits.

    An unseen level is routed to the same child as a target statistic of 0.
    """
    zero_flags = np.where(thresholds < 0, SplitFlag.TRUE_GOES_RIGHT, SplitFlag.FALSE_GOES_RIGHT)
    missing_flags = np.where(flags & zero_flags, SplitFlag.MISSING_GOES_RIGHT, 0)
    return flags & ~np.uint32(SplitFlag.MISSING_GOES_RIGHT) | missing_flags | SplitFlag.LEVEL_RANK
