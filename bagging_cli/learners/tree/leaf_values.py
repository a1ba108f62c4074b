"""The leaf values of a regression tree under the losses that a leaf's mean does not suit."""

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.dataset.losses import Loss, compute_group_medians

# A heuristic: the shrinkage strength in rows, as a multiple of the zeros per positive target.
SHRINKAGE_FACTOR = 16


def compute_leaf_values(
    loss: Loss, splits: AnyArray, leaf_indices: AnyArray, y: AnyArray, weights: AnyArray
) -> FloatArray:
    """Return each leaf's median, or its shrunken mean under a deviance.

    `leaf_indices`, `y` and `weights` have one element for each distinct row of the bag.
    """
    if loss.uses_median:
        return compute_group_medians(y, weights, leaf_indices)
    positive_count = int(np.count_nonzero(y))
    strength = SHRINKAGE_FACTOR * (len(y) - positive_count) / max(positive_count, 1)
    leaf_sums = np.array([np.bincount(leaf_indices, x) for x in (weights * y, weights, None)])
    return _shrink_means(splits["left_splits"].astype(np.intp), leaf_sums, strength)


def _shrink_means(left_counts: AnyArray, leaf_sums: AnyArray, strength: float) -> FloatArray:
    """Apply hierarchical shrinkage: a split of n rows has n / (n + `strength`) of its effect.

    A leaf of zeros would have an infinite deviance on any positive target. Its value becomes a
    convex combination of the means along its path, and the mean over the bag is unchanged.

    `left_counts` has the split count of each split's left subtree, in preorder. `leaf_sums` has
    shape (3, leaf_count): the weighted target sum, the weight, and the row count.
    """
    cumulative_sums = np.pad(leaf_sums.cumsum(axis=1), [(0, 0), (1, 0)])
    leaf_values = np.empty(leaf_sums.shape[1])
    # The nodes at one depth. A node has the leaves [start, end). `inherited` is the contribution of
    # its ancestors' means to its value, and `fractions` is the weight that remains.
    split_indices, starts, ends = np.array([[0], [0], [len(leaf_values)]])
    inherited, fractions = np.zeros(1), np.ones(1)
    while len(starts):
        is_leaf, node_sums = (
            ends - starts == 1,
            cumulative_sums[:, ends] - cumulative_sums[:, starts],
        )
        node_sums[:, is_leaf] = leaf_sums[:, starts[is_leaf]]  # exact, unlike a difference
        means, row_counts = node_sums[0] / node_sums[1], node_sums[2]
        child_fractions = np.where(is_leaf, 0, row_counts / (row_counts + strength))
        values = inherited + (fractions - child_fractions) * means
        leaf_values[starts[is_leaf]] = values[is_leaf]
        split_indices, starts, ends = split_indices[~is_leaf], starts[~is_leaf], ends[~is_leaf]
        left_leaf_counts = left_counts[split_indices] + 1
        split_indices = np.append(split_indices + 1, split_indices + left_leaf_counts)
        middles = starts + left_leaf_counts
        starts, ends = np.append(starts, middles), np.append(middles, ends)
        inherited, fractions = (np.tile(x[~is_leaf], 2) for x in (values, child_fractions))
    return leaf_values
