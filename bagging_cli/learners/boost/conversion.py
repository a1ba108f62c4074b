"""Convert LightGBM's model text to `BoostedTrees`, vectorized over all trees of a member.

LightGBM indexes a tree's splits from 0 in creation order, and encodes a child that is leaf i as ~i.
`BoostedTrees` stores splits and leaves in depth-first order.
"""

import re

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, BoolArray, IndexArray
from bagging_cli.dataset.schema import Schema
from bagging_cli.learners.boost.model import BoostedTrees
from bagging_cli.learners.tree.model import FLAG_BITS, MAX_MASK_LEVELS, SPLIT_DTYPE, SplitFlag

# The bits of LightGBM's decision_type. Without NAN_BIT, a missing value is treated as 0.
CATEGORICAL_BIT, DEFAULT_LEFT_BIT, NAN_BIT = 1, 2, 8


def parse_model(model_text: str, schema: Schema) -> BoostedTrees:
    """Build a member from LightGBM's `model_text`."""
    dump = model_text.partition("end of trees")[0]
    tree_offsets = np.cumsum(np.append(0, _parse_field(dump, "num_leaves") - 1))
    splits, levels = _parse_splits(dump, schema.level_counts)
    child_indices = np.stack([_parse_field(dump, "left_child"), _parse_field(dump, "right_child")])
    split_ranks, leaf_ranks, splits["left_splits"] = _compute_preorder(child_indices, tree_offsets)
    leaf_flags = np.dot([SplitFlag.LEFT_IS_LEAF, SplitFlag.RIGHT_IS_LEAF], child_indices < 0)
    splits["rule"] |= leaf_flags.astype(np.uint32)
    splits = splits[np.argsort(split_ranks)]
    leaf_values = _parse_field(dump, "leaf_value", float)[np.argsort(leaf_ranks)]
    tree_arrays = splits, levels, leaf_values, tree_offsets.astype(np.uint32)
    return BoostedTrees(schema.target, schema.level_counts, *tree_arrays)


def _parse_field(model_text: str, field_name: str, dtype: type = int) -> AnyArray:
    """Return the values of `field_name`, concatenated over all trees in `model_text`."""
    return np.fromstring(" ".join(re.findall(f"\n{field_name}=(.+)", model_text)), dtype, sep=" ")


def _parse_splits(model_text: str, level_counts: IndexArray) -> tuple[AnyArray, NDArray[np.uint32]]:
    """Return the SPLIT_DTYPE records in LightGBM's order, and the level lists they reference."""
    feature_indices = _parse_field(model_text, "split_feature")
    split_types = _parse_field(model_text, "decision_type")
    thresholds = _parse_field(model_text, "threshold", float)
    is_nan_left = np.where(split_types & NAN_BIT, split_types & DEFAULT_LEFT_BIT, thresholds >= 0)
    split_flags = SplitFlag.TRUE_GOES_RIGHT | np.where(is_nan_left, 0, SplitFlag.MISSING_GOES_RIGHT)
    split_tests = thresholds.view(np.uint64)

    categorical_indices = np.flatnonzero(split_types & CATEGORICAL_BIT)
    is_list = level_counts[feature_indices[categorical_indices]] > MAX_MASK_LEVELS
    split_tests[categorical_indices], levels = _parse_level_sets(model_text, is_list)
    set_flags = np.where(is_list, SplitFlag.LEVEL_LIST, SplitFlag.LEVEL_MASK)
    set_flags |= SplitFlag.FALSE_GOES_RIGHT | SplitFlag.MISSING_GOES_RIGHT
    split_flags[categorical_indices] = set_flags

    splits = np.zeros(len(feature_indices), SPLIT_DTYPE)
    splits["test"], splits["rule"] = split_tests, feature_indices << FLAG_BITS | split_flags
    return splits, levels


def _parse_level_sets(model_text: str, is_list: BoolArray) -> tuple[AnyArray, NDArray[np.uint32]]:
    """Convert LightGBM's bitsets to the `test` of each categorical split, and the level lists.

    Where `is_list` is true, `test` encodes an offset and a length in the level lists. Otherwise,
    `test` is a bitmask of levels.
    """
    word_counts = np.diff(_parse_field(model_text, "cat_boundaries"))  # Each tree restarts from 0.
    bit_offsets = 32 * np.cumsum(np.append(0, word_counts[word_counts > 0]))
    bitsets = _parse_field(model_text, "cat_threshold").astype("<u4")
    bit_indices = np.flatnonzero(np.unpackbits(bitsets.view(np.uint8), bitorder="little"))
    split_indices = np.searchsorted(bit_offsets, bit_indices, "right") - 1
    level_codes = (bit_indices - bit_offsets[split_indices]).astype(np.uint64)
    is_in_list = is_list[split_indices]

    lengths = np.bincount(split_indices[is_in_list], minlength=len(is_list))
    tests = np.where(is_list, (np.cumsum(lengths) - lengths) << 32 | lengths, 0).astype(np.uint64)
    np.add.at(tests, split_indices[~is_in_list], 1 << level_codes[~is_in_list])
    return tests, level_codes[is_in_list].astype(np.uint32)


def _compute_preorder(children: IndexArray, tree_offsets: IndexArray) -> tuple[IndexArray, ...]:
    """Return the preorder ranks of the splits and leaves, and the left subtree sizes in splits.

    `children` has shape (2, split_count). Node indices are global across all trees, and the splits
    precede the leaves.
    """
    split_count, tree_indices = children.shape[1], np.arange(len(tree_offsets) - 1)
    split_tree_ids = np.repeat(tree_indices, np.diff(tree_offsets))
    child_offsets = np.where(children < 0, split_count + split_tree_ids + ~children, children)
    left_child, right_child = tree_offsets[split_tree_ids] + child_offsets
    roots = tree_offsets[:-1] + np.where(np.diff(tree_offsets), 0, split_count + tree_indices)

    nodes_by_depth, nodes = [], roots
    while len(nodes := nodes[nodes < split_count]):
        nodes_by_depth.append(nodes)
        nodes = np.concatenate([left_child[nodes], right_child[nodes]])

    node_count = 2 * split_count + len(tree_indices)
    # The size of a node is the split count of its subtree.
    node_sizes, split_ranks, leaf_ranks = np.zeros((3, node_count), np.int64)
    for nodes in reversed(nodes_by_depth):
        node_sizes[nodes] = 1 + node_sizes[left_child[nodes]] + node_sizes[right_child[nodes]]
    split_ranks[roots], leaf_ranks[roots] = tree_offsets[:-1], tree_offsets[:-1] + tree_indices
    for nodes in nodes_by_depth:
        left_nodes, right_nodes = left_child[nodes], right_child[nodes]
        split_ranks[left_nodes], leaf_ranks[left_nodes] = split_ranks[nodes] + 1, leaf_ranks[nodes]
        # A left subtree of n splits has n + 1 leaves, and precedes the right child.
        split_ranks[right_nodes] = split_ranks[left_nodes] + node_sizes[left_nodes]
        leaf_ranks[right_nodes] = leaf_ranks[left_nodes] + node_sizes[left_nodes] + 1
    return split_ranks[:split_count], leaf_ranks[split_count:], node_sizes[left_child]
