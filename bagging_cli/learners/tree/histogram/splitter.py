"""Find the exact best split from a histogram, sorting only the rows of candidate bins."""

import cython
from cython import address, bint, declare, double, pointer, size_t, sizeof, uchar, void
from cython.cimports.bagging_cli.learners.tree.exact.splitter import draw_integer
from cython.cimports.bagging_cli.learners.tree.histogram.bounds import (
    compute_gain,
    mark_candidate_bins,
    update_bound,
)
from cython.cimports.bagging_cli.learners.tree.histogram.histograms import (
    add_row,
    get_histogram,
    select_rows,
)
from cython.cimports.bagging_cli.learners.tree.histogram.sets import search_bin_sets
from cython.cimports.bagging_cli.learners.tree.sorting import sort_items
from cython.cimports.bagging_cli.learners.tree.structs import (
    MAX_BINS,
    MAX_CHANNELS,
    MIXED_BIN,
    BinSearch,
    Cut,
    Node,
    PackedWeight,
    SortItem,
    Workspace,
    __builtin_prefetch,
    get_class_weight,
    get_weight,
)
from cython.cimports.libc.math import NAN
from cython.cimports.libc.stdint import uint32_t
from cython.cimports.libc.string import memcpy

# A heuristic: sorting one row costs as much as scanning this many presorted entries.
SORTING_COST = declare(double, 10)
# Heuristics: with more columns, this many items of each column's histogram are prefetched.
MAX_CACHED_COLUMNS = declare(uint32_t, 256)
PREFETCHED_ITEMS = declare(size_t, 160)


def find_bin_split(workspace, node, search):
    """Store the best split of `node` in `search.best_split`, and return True on success.

    Return False if no split exists, or if scanning sorted lists has a lower estimated cost.
    """
    if not load_channels(workspace, node, search):
        return False
    search.gain_bound = search.best_split.gain = -1
    indices = workspace.column_order.indices
    candidate_count: uint32_t = 0
    search_count = workspace.limits.max_features
    for i in range(search_count):  # the seeded order breaks ties
        j = i + draw_integer(workspace, workspace.column_order.length - i)
        indices[i], indices[j] = indices[j], indices[i]
    for i in range(search_count):
        if workspace.column_order.length > MAX_CACHED_COLUMNS and i + 4 < search_count:
            __builtin_prefetch(workspace.histograms.offsets + indices[i + 4])
            prefetch_column(workspace, node, indices[i + 2])
        select_column(workspace, node, search, indices[i])
        if mark_candidate_bins(search):
            indices[i], indices[candidate_count] = (indices[candidate_count], indices[i])
            candidate_count += 1
        if workspace.limits.can_split_sets and workspace.table.category_mask[search.column_index]:
            search_bin_sets(workspace, node, search)

    cost_budget = workspace.histograms.entries_per_row * node.row_count
    for i in range(candidate_count):  # second pass, with the final bound
        select_column(workspace, node, search, indices[i])
        if mark_candidate_bins(search):
            row_count = select_mixed_rows(workspace, node, search)
            cost_budget -= SORTING_COST * row_count
            if cost_budget < 0:
                return False
            sorted_items = sort_rows(workspace, node, search, row_count)
            scan_candidate_bins(workspace, node, search, sorted_items, True)
            if search.histogram[search.channel_count]:
                scan_candidate_bins(workspace, node, search, sorted_items, False)
    return search.best_split.gain >= 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load_channels(
    workspace: pointer[Workspace], node: pointer[Node], search: pointer[BinSearch]
) -> bint:
    """Store the active channels of `node` in `search`, sorted by decreasing class weight.

    Return False if `node` contains only one class.
    """
    search.channel_count = workspace.histograms.channel_count
    last_edge = node.histogram + workspace.table.columns[0].bin_count * search.channel_count
    search.weight, search.active_count = get_weight(last_edge[0]), 0
    for channel in range(search.channel_count):
        class_weight = search.class_weights[channel] = get_class_weight(last_edge[channel])
        if 0 < class_weight < search.weight:
            i = search.active_count
            while i and search.class_weights[search.active_channels[i - 1]] < class_weight:
                search.active_channels[i] = search.active_channels[i - 1]
                i -= 1
            search.active_channels[i] = channel
            search.active_count += 1
    if search.active_count == 2:  # the two channels have equal gains
        search.active_count = 1
    return search.active_count > 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def prefetch_column(workspace: pointer[Workspace], node: pointer[Node], index: uint32_t) -> void:
    """Prefetch the column at `index`, and the start of its histogram."""
    start, end = workspace.histograms.offsets[index], workspace.histograms.offsets[index + 1]
    __builtin_prefetch(address(workspace.table.columns[index].bin_count))
    for i in range(start, min(end + 7, start + PREFETCHED_ITEMS), 8):
        __builtin_prefetch(node.histogram + i)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def select_column(
    workspace: pointer[Workspace], node: pointer[Node], search: pointer[BinSearch], index: uint32_t
) -> void:
    """Make the column at `index` the current column of `search`."""
    search.column_index, search.column = index, workspace.table.columns + index
    search.histogram = get_histogram(workspace, node, index)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def select_mixed_rows(
    workspace: pointer[Workspace], node: pointer[Node], search: pointer[BinSearch]
) -> uint32_t:
    """Select the rows of the candidate bins that contain several distinct values.

    Return the number of selected rows. Bins with a single value do not require sorting.
    """
    bin_mask = declare(uchar[MAX_BINS])
    has_mixed_bin: uchar = 0
    for i in range(search.column.bin_count):
        bin_mask[i] = search.candidate_mask[i] & (search.column.example_rows[i] == MIXED_BIN)
        has_mixed_bin |= bin_mask[i]
    return select_rows(workspace, node, search.column_index, bin_mask) if has_mixed_bin else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def sort_rows(
    workspace: pointer[Workspace], node: pointer[Node], search: pointer[BinSearch], length: uint32_t
) -> pointer[SortItem]:
    """Return the first `length` rows of `histograms.selection`, sorted by the current column."""
    for i in range(length):
        local_index = workspace.histograms.selection[i]
        sort_key = get_sort_key(search.column, node.rows[local_index].index)
        workspace.sort_buffer[i] = SortItem(sort_key, local_index)
    return sort_items(workspace.sort_buffer, length, workspace.sort_buffer + length)


def get_sort_key(column, row_index):
    """Return the value of `column` at `row_index`, negated if `column.is_descending`."""
    return -column.values[row_index] if column.is_descending else column.values[row_index]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def scan_candidate_bins(
    workspace: pointer[Workspace],
    node: pointer[Node],
    search: pointer[BinSearch],
    sorted_items: pointer[SortItem],
    is_missing_selected: bint,
) -> void:
    """Evaluate the cut before each distinct value of the candidate bins.

    A cut that exceeds `gain_bound` has candidate bins on both sides, so `cut.row_before` is
    adjacent to it.
    """
    channel_count = search.channel_count
    missing_weight = get_weight(search.histogram[channel_count])
    base_edge = search.histogram if is_missing_selected else search.histogram + channel_count
    cut = Cut(0, 0, False, missing_weight != 0, is_missing_selected)
    running_sums = declare(PackedWeight[MAX_CHANNELS])
    first_bin: uint32_t = not is_missing_selected
    for bin_index in range(first_bin, search.column.bin_count):
        if not search.candidate_mask[bin_index]:
            continue
        edge = search.histogram + bin_index * channel_count
        cut.is_missing_only = get_weight(edge[0]) == missing_weight
        if search.column.example_rows[bin_index] != MIXED_BIN:
            cut.row_after = search.column.example_rows[bin_index]
            evaluate_cut(search, cut, edge, base_edge, bin_index)
            cut.row_before = cut.row_after
            continue
        memcpy(running_sums, edge, channel_count * sizeof(PackedWeight))
        last_key: double = NAN
        while running_sums[0] != edge[channel_count]:
            row = node.rows[sorted_items.index]
            cut.row_after = row.index
            if sorted_items.key != last_key:
                evaluate_cut(search, cut, running_sums, base_edge, bin_index)
            cut.row_before, cut.is_missing_only, last_key = row.index, False, sorted_items.key
            add_row(running_sums, channel_count, row)
            sorted_items += 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def evaluate_cut(
    search: pointer[BinSearch],
    cut: Cut,
    edge: pointer[PackedWeight],
    base_edge: pointer[PackedWeight],
    bin_index: uint32_t,
) -> void:
    """Store `cut` in `search.best_split` if its gain exceeds `search.best_split.gain`.

    `edge` contains the cumulative weights of the rows that precede `cut`.
    """
    gain = compute_gain(search, edge, base_edge)
    if gain > search.best_split.gain:
        best_split = address(search.best_split)
        best_split.gain, best_split.column_index = gain, search.column_index
        best_split.weight = get_weight(edge[0] - base_edge[0])
        best_split.is_set, best_split.cut, best_split.bin_index = False, cut, bin_index
        update_bound(search, gain)
