"""The kernels for batches of rows, on random trees that training would rarely produce."""

from itertools import pairwise, product
from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bagging_cli import BaggingError
from bagging_cli.dataset.schema import Target
from bagging_cli.learners.boost.generated import GeneratedFeature, Operation
from bagging_cli.learners.boost.model import BoostedTrees
from bagging_cli.learners.shap_request import ShapRequest
from bagging_cli.learners.tree.model import FLAG_BITS, SPLIT_DTYPE, SplitFlag
from bagging_cli.learners.tree.predictor import find_leaves, is_valid_tree

REGRESSION_TARGET = Target("y", "regression")
LEVEL_COUNTS = np.array([0, 0, 5, 100, 0])  # two numbers, two categories and a word bitset
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def draw_shape(draw_left_count, split_count):
    """Yield the `left_splits` and the leaf flags of each split of a tree, in preorder."""
    pending_counts = [split_count] if split_count else []
    while pending_counts:
        left_count = draw_left_count(split_count := pending_counts.pop())
        right_count = split_count - 1 - left_count
        yield left_count, (left_count == 0) | (right_count == 0) << 1
        pending_counts += filter(None, [right_count, left_count])


def build_member(rng, split_counts, draw_left_count, draw_test, level_counts, levels=(), pairs=()):
    """Return trees whose tests and other flags come from `draw_test`. Some leaves are 0."""
    records = [
        (test, left_count, feature_index << FLAG_BITS | flags | leaf_flags)
        for split_count in split_counts
        for left_count, leaf_flags in draw_shape(draw_left_count, split_count)
        for feature_index, flags, test in [draw_test()]
    ]
    leaves = rng.normal(size=len(records) + len(split_counts)).clip(-0.5) + 0.5
    tree_offsets = np.cumsum([0, *split_counts]).astype(np.uint32)
    arrays = np.array(records, SPLIT_DTYPE), np.array(levels, np.uint32), leaves, tree_offsets
    return BoostedTrees(REGRESSION_TARGET, level_counts, *arrays, pairs)


def to_bits(threshold):
    return int(np.float64(threshold).view(np.uint64))


def build_mixed_member(rng, split_counts):
    """Return trees with every type of test and all direction flags, also for absent levels."""
    levels = [*rng.permutation(100), *rng.permutation(100), *range(0, 140, 3), 2**32 - 1]

    def draw_test():
        threshold = rng.choice([*SPECIAL_VALUES, *rng.integers(-300, 300, 20) / 2])
        list_offset = int(rng.integers(200, len(levels)))
        list_length = int(rng.integers(len(levels) - list_offset)) + 1
        rank_offset, min_rank = int(rng.choice([0, 100])), int(rng.integers(102))
        tests = [
            (rng.integers(4), 0, to_bits(threshold)),
            (2, SplitFlag.LEVEL_MASK, int(rng.integers(2**64, dtype=np.uint64))),
            (3, SplitFlag.LEVEL_LIST, list_offset << 32 | list_length),
            (3, SplitFlag.LEVEL_RANK, rank_offset << 32 | min_rank),
            (4, SplitFlag.WORD_BIT, 1 << int(rng.integers(52)) | 1 << int(rng.integers(64))),
        ]
        feature_index, test_type, test = tests[rng.integers(len(tests))]
        return feature_index, test_type | rng.integers(8) * SplitFlag.FALSE_GOES_RIGHT, test

    return build_member(rng, split_counts, rng.integers, draw_test, LEVEL_COUNTS, levels)


def draw_mixed_rows(rng, row_count):
    """Return feature values with missing values and the half-integer codes of unseen levels."""
    numbers = rng.choice([*SPECIAL_VALUES * 20, *range(-200, 200)], (2, row_count))
    codes = [rng.choice([np.nan, *np.arange(-0.5, n, 0.5)], row_count) for n in LEVEL_COUNTS[2:4]]
    return np.vstack([numbers, codes, rng.integers(2**52, size=row_count)])


@pytest.mark.parametrize("row_count", [0, 1, 130, 1024, 2501])
@pytest.mark.parametrize(
    "split_counts", [[0], [0, 1, 2, 0, 15, 16, 40], [255, 256, 3000], [9000]], ids=str
)
def test_boosted_prediction_is_sum_of_traversed_leaves(rng, row_count, split_counts):
    member, feature_values = build_mixed_member(rng, split_counts), draw_mixed_rows(rng, 3000)
    assert is_valid_tree(member.splits, len(member.levels), LEVEL_COUNTS, member.tree_offsets)
    row_indices, expected = rng.integers(3000, size=row_count), np.zeros(row_count)
    for i, (start, end) in enumerate(pairwise(member.tree_offsets)):
        indices = find_leaves(member.splits[start:end], member.levels, feature_values, row_indices)
        expected += member.leaves[start + i + indices]
    assert_array_equal(member.predict(feature_values, row_indices), expected)


def test_tree_that_extends_into_next_tree_is_invalid(rng):
    member = build_mixed_member(rng, [5, 0, 5])
    arguments = member.splits, len(member.levels), LEVEL_COUNTS
    valid_offsets = [i for i in range(11) if is_valid_tree(*arguments, [0, i, i, 10])]
    assert valid_offsets == [5]


def compute_exact_effects(member, row, background_row, column_indices):
    """Return the Shapley values against one row, from all coalitions of the differing columns."""
    columns = np.unique(column_indices[row != background_row])
    coalitions = np.array(list(product([False, True], repeat=len(columns))), bool)
    is_foreground = (coalitions[:, :, None] & (columns[:, None] == column_indices)).any(axis=1)
    hybrids = np.where(is_foreground, row, background_row).T.copy()
    outputs, sizes = member.predict(hybrids, np.arange(len(coalitions))), coalitions.sum(axis=1)
    effects = np.zeros(column_indices.max() + 1)
    for is_included, column in zip(coalitions.T, columns, strict=True):
        divisors = [len(columns) * comb(len(columns) - 1, n) for n in sizes - is_included]
        effects[column] = (np.where(is_included, outputs, -outputs) / divisors).sum()
    return effects


def build_chain_member(rng, split_counts, feature_count, pair_count):
    """Return deep trees, in which a row of zeros follows the longest path."""
    operands = [(0, 1), *rng.integers(feature_count, size=(pair_count, 2))][:pair_count]
    pairs = [GeneratedFeature(Operation.SUM, left, right) for left, right in operands]

    def draw_test():
        flags = SplitFlag.TRUE_GOES_RIGHT | rng.integers(2) * SplitFlag.MISSING_GOES_RIGHT
        return rng.integers(feature_count + pair_count), flags, to_bits(rng.uniform(-2, 0))

    def draw_left_count(split_count):
        return rng.integers(min(split_count, 2))

    level_counts = np.zeros(feature_count, np.int64)
    return build_member(rng, split_counts, draw_left_count, draw_test, level_counts, pairs=pairs)


def explain_rows(member, rows, background, column_indices, weights):
    shap_values = np.zeros((len(rows), column_indices.max() + 1))
    request = ShapRequest(rows.T.copy(), background.T.copy(), column_indices, 0, shap_values)
    member.add_shap_values(request, weights)
    return shap_values


@pytest.mark.parametrize("pair_fraction", [0, 1])
@pytest.mark.parametrize(
    ("feature_count", "split_counts", "background_size"), [(6, [0, 20, 9], 64), (400, [300], 7)]
)
def test_shap_values_match_brute_force_in_any_batch(
    rng, feature_count, split_counts, background_size, pair_fraction
):
    member = build_chain_member(rng, split_counts, feature_count, pair_fraction * feature_count)
    column_indices = np.arange(-1, feature_count - 1).clip(0)  # Column 0 has two features.
    all_rows = np.zeros((5 + background_size, feature_count))
    for row in all_rows:
        row[rng.integers(feature_count, size=4)] = rng.choice([np.nan, -2, -1, 1], 4)
    rows, background, weights = all_rows[:5], all_rows[5:], rng.random((5, background_size))
    actual = explain_rows(member, rows, background, column_indices, weights)
    effects = [
        [compute_exact_effects(member, row, other, column_indices) for other in background]
        for row in rows
    ]
    assert np.count_nonzero(actual) > 10
    assert_allclose(actual, np.vecmat(weights, effects), atol=1e-11)
    subset_values = explain_rows(member, rows[2:3], background, column_indices, weights[2:3])
    assert_array_equal(subset_values, actual[2:3])


def test_explaining_excessively_deep_tree_is_rejected(rng):
    member, rows = build_chain_member(rng, [4000], 2, 0), np.zeros((1, 2))
    with pytest.raises(BaggingError, match="too deep to explain"):
        explain_rows(member, rows, rows, np.arange(2), np.ones((1, 1)))
