"""Split the large nodes of a classification tree from histograms, without sorted lists.

Only the smaller child's histogram is built from rows. The larger child's histogram is computed by
subtraction from the parent's:

    parent    40  25  30   5     the weight in each of four bins
    smaller    0   1   2   0     built from its 3 rows
    larger    40  24  28   5     subtracted, without reading its 97 rows

The histogram cost of a split is therefore proportional to the row count of the smaller child.
"""

import cython
from cython import address, bint, cast, declare, pointer, size_t, uchar, void
from cython.cimports.bagging_cli.learners.tree.assembly import add_leaf, add_split
from cython.cimports.bagging_cli.learners.tree.criterion import summarize_node
from cython.cimports.bagging_cli.learners.tree.histogram.histograms import (
    fill_histogram,
    get_histogram,
    select_rows,
)
from cython.cimports.bagging_cli.learners.tree.histogram.splitter import (
    find_bin_split,
    get_sort_key,
)
from cython.cimports.bagging_cli.learners.tree.node_queue import (
    add_task,
    finish_task,
    select_next_node,
    start_task,
)
from cython.cimports.bagging_cli.learners.tree.rules import encode_level_set, encode_threshold
from cython.cimports.bagging_cli.learners.tree.structs import (
    MAX_BINS,
    MAX_GREEDY_DEPTH,
    MIXED_BIN,
    BinSearch,
    BinSplit,
    Node,
    Split,
    Workspace,
)
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.string import memcpy


def queue_root(workspace):
    """Queue the root, which is at the bottom of the stack, with its histogram if it needs one."""
    if can_use_bins(workspace, workspace.stack):
        copy_bins(workspace, workspace.stack)
        fill_histogram(workspace, workspace.stack, cython.NULL)
    add_task(address(workspace.growth.histogram_queue), workspace.stack)


def run_histogram_tasks(workspace):
    """Split the nodes of `growth.histogram_queue`, and move the subtrees to the exact queue."""
    queue, search = address(workspace.growth.histogram_queue), declare(BinSearch)
    while start_task(workspace, queue):
        for i in range(workspace.column_order.length):
            workspace.column_order.indices[i] = i
        node = workspace.stack
        while node >= workspace.stack:
            if can_use_bins(workspace, node) and find_bin_split(workspace, node, address(search)):
                best_split = address(search.best_split)
                split = split_node(workspace, node, best_split, search.weight, node + 1)
                add_split(workspace, node, split)
                if can_use_bins(workspace, node):
                    fill_histogram(workspace, node + 1, node)
                node = select_next_node(queue, node)
                continue
            summarize_node(workspace, node)
            if node.is_leaf:
                add_leaf(workspace, node)
            else:
                add_task(address(workspace.growth.exact_queue), node)
            node -= 1
        finish_task(queue)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def can_use_bins(workspace: pointer[Workspace], node: pointer[Node]) -> bint:
    """Return whether `node` has at least `min_histogram_rows` and is above both depth limits."""
    is_large: bint = node.row_count >= workspace.limits.min_histogram_rows
    return is_large and node.depth < min(workspace.limits.max_depth, MAX_GREEDY_DEPTH)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def copy_bins(workspace: pointer[Workspace], root: pointer[Node]) -> void:
    """Copy the bin indices of the rows of `root` to `root.bins`.

    The bin indices are permuted together with the rows, so that they remain contiguous per node.
    """
    stride = workspace.histograms.stride
    for i in range(root.row_count):
        row_bins = workspace.histograms.bins + root.rows[i].index * stride
        memcpy(root.bins + i * stride, row_bins, stride)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def split_node(
    workspace: pointer[Workspace],
    node: pointer[Node],
    split: pointer[BinSplit],
    node_weight: uint32_t,
    small_child: pointer[Node],
) -> Split:
    """Partition `node` in place according to `split`, and return the encoded split.

    The smaller child is written to `small_child`, and the larger child replaces `node`. Only the
    rows of the side with the lower weight are moved, to the end of the array. Histograms are not
    updated.
    """
    is_selection_moved: bint = split.weight <= node_weight // 2
    back_count = select_side(workspace, node, split, is_selection_moved)
    move_rows(workspace, node, back_count)

    front_count: uint32_t = node.row_count - back_count
    small_child.rows, small_child.bins = node.rows, node.bins
    small_child.row_count = min(back_count, front_count)
    node.row_count -= small_child.row_count
    back_node = small_child if back_count <= front_count else node
    back_node.rows += front_count
    back_node.bins += front_count * workspace.histograms.stride
    node.depth = small_child.depth = node.depth + 1
    small_child.span_count = 0

    is_selected_left: bint = is_selection_moved == (back_count <= front_count)
    if split.is_set:
        code_count = write_level_codes(workspace, node, split, is_selected_left)
        return encode_level_set(workspace, split.column_index, code_count)
    return encode_threshold(workspace, split.column_index, split.cut, is_selected_left)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def select_side(
    workspace: pointer[Workspace], node: pointer[Node], split: pointer[BinSplit], is_selected: bint
) -> uint32_t:
    """Write the local row indices of one side of `split` to `histograms.selection`.

    `is_selected` specifies the side. Return the number of indices written.
    """
    column = workspace.table.columns + split.column_index
    selected_rows = workspace.histograms.selection
    bin_mask = declare(uchar[MAX_BINS])
    for j in range(column.bin_count):
        is_inside: bint = split.bin_mask[j] if split.is_set else j < split.bin_index
        bin_mask[j] = is_inside == is_selected
    if not split.is_set:
        bin_mask[0] = split.cut.is_missing_selected == is_selected
    if split.is_set or column.example_rows[split.bin_index] != MIXED_BIN:
        return select_rows(workspace, node, split.column_index, bin_mask)

    bin_mask[split.bin_index] = True  # the cut is inside this bin: compare values
    cut_key = get_sort_key(column, split.cut.row_after)
    row_count: uint32_t = 0
    for i in range(select_rows(workspace, node, split.column_index, bin_mask)):
        local_index = selected_rows[row_count] = selected_rows[i]
        row_count += (
            node.bins[local_index * workspace.histograms.stride + split.column_index]
            != split.bin_index
            or (get_sort_key(column, node.rows[local_index].index) < cut_key) == is_selected
        )
    return row_count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def move_rows(workspace: pointer[Workspace], node: pointer[Node], row_count: size_t) -> void:
    """Move the rows in `histograms.selection`, and their bin indices, to the end of `node`."""
    rows, bin_words = node.rows, cast(pointer[uint64_t], node.bins)
    word_count: size_t = workspace.histograms.stride // 8
    for i in range(1, row_count + 1):
        source_index: size_t = workspace.histograms.selection[row_count - i]
        target_index: size_t = node.row_count - i
        rows[source_index], rows[target_index] = rows[target_index], rows[source_index]
        source_bins = bin_words + source_index * word_count
        target_bins = bin_words + target_index * word_count
        for j in range(word_count):
            source_bins[j], target_bins[j] = target_bins[j], source_bins[j]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def write_level_codes(
    workspace: pointer[Workspace], node: pointer[Node], split: pointer[BinSplit], is_selected: bint
) -> uint32_t:
    """Write the level codes of one side of `split` to `sets.level_codes`.

    `is_selected` specifies the side. Return the number of codes written.
    """
    column = workspace.table.columns + split.column_index
    histogram = get_histogram(workspace, node, split.column_index)
    level_codes = workspace.sets.level_codes
    channel_count = workspace.histograms.channel_count
    level_count: uint32_t = 0
    for i in range(column.bin_count):
        edge = histogram + i * channel_count
        if split.bin_mask[i] == is_selected and edge[channel_count] != edge[0]:
            level_codes[level_count] = cast(uint32_t, column.values[column.example_rows[i]])
            level_count += 1
    return level_count
