"""Index the distinct tests of a boosted member, for the kernel in bitmasks.py."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.io.arrow import to_numpy
from bagging_cli.learners.boost.bitmasks import plan_splits
from bagging_cli.learners.tree.model import FLAG_BITS, SplitFlag

# mask_structs.pxd declares the same fields.
INPUT_DTYPE = np.dtype(
    [
        ("feature_index", "i8"),
        ("test_type", "i8"),  # the flag of a set, a rank or a word, or 0 for a threshold
        ("level_count", "i8"),
        ("rank_offset", "i8"),  # in the member's `levels`
        ("test_count", "i8"),  # of its thresholds, levels or word bits
        ("threshold_offset", "i8"),
        ("mask_offset", "i8"),
    ]
)
# The rows that go right are the union of two masks, or its complement. Mask 0 is empty.
SPLIT_PLAN_DTYPE = np.dtype(
    [
        ("operand", "u4"),  # the index of the test's mask, or of the input if `is_set`
        ("missing_mask", "u4"),
        ("first_leaf", "u2"),  # of the left subtree
        ("middle_leaf", "u2"),  # the first of the right subtree
        ("end_leaf", "u2"),  # the first after both
        ("is_set", "u1"),  # whether the test is a set of levels or words
        ("is_inverted", "u1"),
    ]
)
EXTRA_MASK_COUNT = 2  # of each input, before those of its tests
WORD_BIT_COUNT = 64
RANK_FLAGS = int(SplitFlag.LEVEL_RANK)
TEST_TYPE_FLAGS = RANK_FLAGS | SplitFlag.WORD_BIT
DIRECTION_FLAGS = SplitFlag.LEVEL_MASK - 1  # all lower flags


class MaskLayout(NamedTuple):
    """The inputs of a member's splits: a feature, with one type of test and one table of ranks."""

    inputs: NDArray[np.void]
    thresholds: FloatArray  # ascending within each input
    split_plans: NDArray[np.void]
    input_mask_count: int
    max_leaf_count: int

    @classmethod
    def from_splits(
        cls, splits: NDArray[np.void], tree_offsets: NDArray[np.uint32], level_counts: IndexArray
    ) -> MaskLayout:
        """Build the layout of valid trees. `level_counts` includes the generated features."""
        tests, rules, test_ids = _find_distinct_tests(splits)
        is_rank = rules & TEST_TYPE_FLAGS == RANK_FLAGS
        rank_offsets, min_ranks = np.divmod(tests, 1 << 32)
        input_keys, input_indices = np.unique(
            rank_offsets * is_rank << 32 | rules, return_inverse=True
        )
        thresholds = np.where(is_rank, min_ranks - 0.5, tests.view(float))
        test_order = np.lexsort([thresholds, input_indices])
        threshold_bounds = np.cumulative_sum(np.bincount(input_indices), include_initial=True)
        threshold_indices = test_order.argsort() - threshold_bounds[input_indices]

        inputs = np.empty(len(input_keys), INPUT_DTYPE)
        inputs["rank_offset"], input_rules = np.divmod(input_keys, 1 << 32)
        inputs["feature_index"], input_types = np.divmod(input_rules, 1 << FLAG_BITS)
        is_word = input_types >= SplitFlag.WORD_BIT  # This flag overrides the others.
        inputs["test_type"] = np.where(is_word, SplitFlag.WORD_BIT, input_types)
        inputs["level_count"] = level_counts[inputs["feature_index"]]
        inputs["threshold_offset"] = threshold_bounds[:-1]
        inputs["test_count"] = np.select(
            [is_word, (input_types > 0) & (input_types != RANK_FLAGS)],
            [WORD_BIT_COUNT, inputs["level_count"]],
            np.diff(threshold_bounds),
        )
        mask_bounds = np.cumsum(np.append(1, EXTRA_MASK_COUNT + inputs["test_count"]))
        inputs["mask_offset"] = mask_bounds[:-1]

        split_plans = np.zeros(len(splits), SPLIT_PLAN_DTYPE)
        split_tests = input_indices.take(test_ids), threshold_indices.take(test_ids)
        plan_splits(splits, tree_offsets, inputs, *split_tests, split_plans)
        mask_count, max_leaf_count = int(mask_bounds[-1]), int(np.diff(tree_offsets).max()) + 1
        return cls(inputs, thresholds[test_order], split_plans, mask_count, max_leaf_count)


def _find_distinct_tests(splits: NDArray[np.void]) -> tuple[IndexArray, IndexArray, AnyArray]:
    """Return the distinct pairs of `test` and `rule`, and the index of each split's pair.

    A rule keeps only its feature and type of test. The `test` of a set of levels or words is 0.
    """
    keys = splits.view(np.int64).reshape(-1, 2).copy()
    keys[:, 1] = rules = splits["rule"] & ~np.uint32(DIRECTION_FLAGS)
    keys[:, 0] *= (rules & TEST_TYPE_FLAGS == 0) | (rules & TEST_TYPE_FLAGS == RANK_FLAGS)
    key_array = pa.Array.from_buffers(pa.binary(16), len(keys), [None, pa.py_buffer(keys)])
    encoded_keys = key_array.dictionary_encode()  # hashing is several times faster than sorting
    dictionary = encoded_keys.dictionary
    distinct_keys = np.frombuffer(dictionary.buffers()[1], np.int64, 2 * len(dictionary))
    return distinct_keys[::2], distinct_keys[1::2], to_numpy(encoded_keys.indices)
