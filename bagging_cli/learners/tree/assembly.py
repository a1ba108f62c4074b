"""Store the splits and leaves of a tree in preorder, although threads produce them in any order.

A node of n rows reserves n - 1 splits and n leaves, as if each of its rows became a leaf. Its
position is therefore known before the preceding nodes are grown. A leaf of several rows leaves
gaps, which are removed at the end. A gap is a split whose rule is 0, or a leaf whose value is NaN.
"""

from cython import address, sizeof
from cython.cimports.bagging_cli.learners.tree.criterion import compute_leaf_value
from cython.cimports.bagging_cli.learners.tree.structs import (
    LEFT_IS_LEAF,
    RIGHT_IS_LEAF,
    Split,
    get_child,
)
from cython.cimports.libc.math import NAN
from cython.cimports.libc.stdint import uint32_t
from cython.cimports.libc.string import memset


def clear_tree(workspace):
    """Fill `growth.tree` with gaps."""
    tree, row_count = address(workspace.growth.tree), workspace.growth.row_count
    memset(tree.splits, 0, row_count * sizeof(Split))
    for i in range(row_count):
        tree.leaves[i] = NAN
    tree.code_count = 0


def add_split(workspace, node, split):
    """Store `split`, and position its children. `node` is the right child, and `node + 1` the left.

    `node.position` must still be that of the parent.
    """
    position = node.position
    split.left_splits = node[1].row_count - 1
    split.rule |= RIGHT_IS_LEAF if node.row_count == 1 else 0  # it has no gap to indicate this
    workspace.growth.tree.splits[position.split_index] = split
    node[0].position = get_child(position, split, True)
    node[1].position = get_child(position, split, False)


def add_leaf(workspace, node):
    """Store the value of the leaf `node`."""
    tree = address(workspace.growth.tree)
    tree.leaves[node.position.leaf_index] = compute_leaf_value(workspace, node)
    for i in range(node.row_count if tree.leaf_indices else 0):
        tree.leaf_indices[node.rows[i].index] = node.position.leaf_index


def count_splits(workspace, counts):
    """Write the number of splits before each position to `counts`, and return their total."""
    splits = workspace.growth.tree.splits
    split_count: uint32_t = 0
    for i in range(workspace.growth.row_count):
        counts[i] = split_count
        split_count += splits[i].rule != 0
    return split_count


def pack_splits(workspace, counts, splits):
    """Copy the splits to `splits` without gaps, with their leaf flags and left subtree sizes."""
    spaced_splits = workspace.growth.tree.splits
    for i in range(workspace.growth.row_count):
        split = spaced_splits[i]
        if split.rule:
            right_index = i + 1 + split.left_splits
            split.left_splits = counts[right_index] - counts[i + 1]
            split.rule |= (split.left_splits == 0) * LEFT_IS_LEAF
            split.rule |= (spaced_splits[right_index].rule == 0) * RIGHT_IS_LEAF
            splits[counts[i]] = split


def pack_leaves(workspace, counts, leaves):
    """Copy the leaves to `leaves` without gaps, and update `tree.leaf_indices`.

    `counts` is overwritten with the number of leaves before each position.
    """
    tree = address(workspace.growth.tree)
    leaf_count: uint32_t = 0
    for i in range(workspace.growth.row_count):
        counts[i], leaf = leaf_count, tree.leaves[i]
        if leaf == leaf:
            leaves[leaf_count] = leaf
            leaf_count += 1
    for i in range(workspace.table.row_count if tree.leaf_indices else 0):
        tree.leaf_indices[i] = counts[tree.leaf_indices[i]]
