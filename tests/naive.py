"""Brute-force reference implementations of the tree kernels.

`class_count` is 0 for regression. A split is a boolean mask that selects the rows of one child.
"""

from itertools import combinations

import numpy as np

# The layout of a split's `rule` field, from docs/bundle.md.
FEATURE_SHIFT = 8
FALSE_GOES_RIGHT, TRUE_GOES_RIGHT, MISSING_GOES_RIGHT = 4, 8, 16
LEVEL_MASK_FLAG, LEVEL_LIST_FLAG = 32, 64


def compute_impurity(targets, weights, class_count):
    """Return the Gini impurity or the squared error, as a weighted sum over the rows."""
    total_weight = weights.sum()
    if class_count:
        return total_weight - (np.bincount(targets.astype(int), weights) ** 2).sum() / total_weight
    return (weights * (targets - np.average(targets, weights=weights)) ** 2).sum()


def compute_split_impurity(split_mask, targets, weights, class_count):
    """Return the sum of the impurities of the two children that `split_mask` defines."""
    return sum(
        compute_impurity(targets[child_mask], weights[child_mask], class_count)
        for child_mask in (split_mask, ~split_mask)
    )


def enumerate_threshold_splits(column_values):
    """Yield two masks for each threshold: one without the missing values, and one with them."""
    for threshold in np.unique(column_values[~np.isnan(column_values)]):
        yield column_values <= threshold
        yield ~(column_values > threshold)


def enumerate_subset_splits(level_codes):
    """Yield a mask for each non-empty proper subset of the levels in `level_codes`."""
    levels = np.unique(level_codes)
    for subset_size in range(1, len(levels)):
        for level_subset in combinations(levels, subset_size):
            yield np.isin(level_codes, level_subset)


def find_minimum_impurity(split_masks, targets, weights, class_count, min_samples_leaf=1):
    """Return the minimum impurity of the splits that satisfy `min_samples_leaf`, or None."""
    impurities = (
        compute_split_impurity(split_mask, targets, weights, class_count)
        for split_mask in split_masks
        if min_samples_leaf <= split_mask.sum() <= len(split_mask) - min_samples_leaf
    )
    return min(impurities, default=None)


def is_routed_right(tree, split_index, row_values):
    """Return whether the split at `split_index` sends `row_values` to its right child."""
    operand, _, rule = tree.splits[split_index].tolist()
    feature_value = row_values[rule >> FEATURE_SHIFT]
    if np.isnan(feature_value):
        return bool(rule & MISSING_GOES_RIGHT)
    if rule & LEVEL_MASK_FLAG:
        is_condition_true = operand >> int(feature_value) & 1
    elif rule & LEVEL_LIST_FLAG:
        is_condition_true = feature_value in tree.levels[operand >> 32 :][: operand & 0xFFFFFFFF]
    else:
        is_condition_true = feature_value > np.uint64(operand).view(np.float64)
    return bool(rule & (TRUE_GOES_RIGHT if is_condition_true else FALSE_GOES_RIGHT))


def traverse_nodes(tree, feature_values, row_indices):
    """Yield `(row_indices, right_mask, leaf_value)` for each node, the root first.

    `right_mask` is None at a leaf, and `leaf_value` is None at a split.
    """
    node_stack = [(0, 0, len(tree.splits), row_indices)]
    while node_stack:
        split_index, leaf_index, split_count, row_indices = node_stack.pop()
        if not split_count:
            yield row_indices, None, tree.leaves[leaf_index]
            continue
        right_mask = np.array(
            [is_routed_right(tree, split_index, feature_values[:, i]) for i in row_indices], bool
        )
        yield row_indices, right_mask, None
        left_split_count = int(tree.splits["left_splits"][split_index])
        right_offsets = split_index + left_split_count + 1, leaf_index + left_split_count + 1
        node_stack.append((split_index + 1, leaf_index, left_split_count, row_indices[~right_mask]))
        node_stack.append(
            (*right_offsets, split_count - left_split_count - 1, row_indices[right_mask])
        )
