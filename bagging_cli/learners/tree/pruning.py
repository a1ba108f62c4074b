"""Prune a tree to the `max_leaf_nodes` leaves that best-first growth would produce.

Best-first growth always splits the leaf with the highest gain. It finds the same split in a node as
depth-first growth, so its result is a subtree of the depth-first tree.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.learners.tree.model import SplitFlag
from bagging_cli.learners.tree.table import SortedTable

LEAF_FLAGS = np.uint32(SplitFlag.LEFT_IS_LEAF | SplitFlag.RIGHT_IS_LEAF)


def prune_tree(
    splits: NDArray[np.void],
    leaf_indices: NDArray[np.uint32],
    table: SortedTable,
    weights: NDArray[np.uint32],
    max_leaf_count: int,
    uses_entropy: bool,
) -> tuple[NDArray[np.void], FloatArray, NDArray[np.uint32]]:
    """Return the splits, the leaf values and the `leaf_indices` of the pruned tree.

    `leaf_indices` and `weights` have one element per row of `table`. The tree must have more than
    `max_leaf_count` leaves.
    """
    leaf_count, class_count = len(splits) + 1, len(table.preference)
    if class_count:
        cell_indices = leaf_indices.astype(np.intp) * class_count + table.targets.astype(np.intp)
        target_sums = np.bincount(cell_indices, weights, leaf_count * class_count)
    else:  # Offsets from one target keep the sums precise if the targets are close together.
        base_target = table.targets[weights.argmax()]
        target_sums = np.bincount(leaf_indices, weights * (table.targets - base_target))
    leaf_sums = np.c_[np.bincount(leaf_indices, weights), target_sums.reshape(leaf_count, -1)]
    splits, first_leaves = _prune_splits(splits, leaf_sums, max_leaf_count, uses_entropy)
    leaf_weights, sums = np.hsplit(np.add.reduceat(leaf_sums, first_leaves), [1])
    if class_count:
        leaves = (sums * class_count + table.preference).argmax(axis=1).astype(float)
    else:
        leaves = base_target + (sums / leaf_weights).ravel()
    return splits, leaves, (np.searchsorted(first_leaves, leaf_indices, "right") - 1).astype("u4")


def _prune_splits(
    splits: NDArray[np.void], leaf_sums: FloatArray, max_leaf_count: int, uses_entropy: bool
) -> tuple[NDArray[np.void], IndexArray]:
    """Return the retained splits, and for each new leaf the first old leaf that it replaces.

    `leaf_sums` has shape (leaf_count, 1 + output_count): each leaf's weight, followed by its class
    weights or its weighted target sum.
    """
    left_counts = splits["left_splits"].astype(np.intp)
    starts, ends = _find_leaf_ranges(left_counts)
    middles, cumulative_sums = (
        starts + left_counts + 1,
        np.pad(leaf_sums, [(1, 0), (0, 0)]).cumsum(0),
    )
    left_purity, right_purity, node_purity = (
        _compute_purity(cumulative_sums[end] - cumulative_sums[start], uses_entropy)
        for start, end in [(starts, middles), (middles, ends), (starts, ends)]
    )
    # The children of each split, with len(splits) for a leaf.
    indices = np.arange(len(splits))
    left_children = np.where(left_counts > 0, indices + 1, len(splits))
    right_children = np.where(ends - middles > 1, indices + 1 + left_counts, len(splits))
    children = np.column_stack([left_children, right_children])
    is_kept = _select_best_first(left_purity + right_purity - node_purity, children, max_leaf_count)

    kept_counts, kept_indices = is_kept.cumsum(), np.flatnonzero(is_kept)
    kept_splits = splits[kept_indices]
    kept_splits["left_splits"] = (kept_counts[indices + left_counts] - kept_counts[:-1])[
        kept_indices
    ]
    leaf_flags = ~is_kept[children[kept_indices]] @ [
        SplitFlag.LEFT_IS_LEAF,
        SplitFlag.RIGHT_IS_LEAF,
    ]
    kept_splits["rule"] = kept_splits["rule"] & ~LEAF_FLAGS | leaf_flags
    return kept_splits, np.append(0, np.sort(middles[kept_indices]))


def _find_leaf_ranges(left_counts: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the start and the end of the leaf indices below each split, one depth at a time."""
    starts, ends = np.empty((2, len(left_counts)), np.intp)
    nodes: AnyArray = np.array([[0], [0], [len(left_counts) + 1]])  # split index, start and end
    while nodes.size:
        indices, node_starts, node_ends = nodes
        starts[indices], ends[indices] = node_starts, node_ends
        left_sizes = left_counts[indices] + 1
        middles = node_starts + left_sizes
        nodes = np.hstack(
            [[indices + 1, node_starts, middles], [indices + left_sizes, middles, node_ends]]
        )
        nodes = nodes[:, nodes[2] - nodes[1] > 1]
    return starts, ends


def _compute_purity(node_sums: FloatArray, uses_entropy: bool) -> FloatArray:
    """Return the negated weighted impurity of each node, up to a term that splitting preserves."""
    weights, sums = node_sums[:, :1], node_sums[:, 1:]
    terms = sums * np.log(sums.clip(1) / weights) if uses_entropy else sums**2 / weights
    return terms.sum(axis=1)


def _select_best_first(gains: FloatArray, children: IndexArray, max_leaf_count: int) -> BoolArray:
    """Return the mask of the selected splits, with a final False element that stands for a leaf."""
    is_selected, frontier = np.zeros(len(gains) + 1, bool), [(0.0, 0)]
    for _ in range(max_leaf_count - 1):
        _, split_index = heapq.heappop(frontier)
        is_selected[split_index] = True
        for child_index in children[split_index].tolist():
            if child_index < len(gains):
                heapq.heappush(frontier, (-gains.item(child_index), child_index))
    return is_selected
