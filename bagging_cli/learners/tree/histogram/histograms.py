"""Build and subtract cumulative histograms, and select a node's rows by bin."""

import cython
from cython import cast, declare, pointer, size_t, sizeof, void
from cython.cimports.bagging_cli.learners.tree.structs import (
    PREFETCH_DISTANCE,
    Node,
    PackedWeight,
    Workspace,
    __builtin_prefetch,
    get_weight,
)
from cython.cimports.libc.stdint import uint32_t
from cython.cimports.libc.string import memset

# Columns are processed in blocks, whose histograms stay cached. A block's bins in one row fill a
# cache line.
BLOCK_COLUMNS = declare(size_t, 64)


def add_row(weights, channel_count, row):
    """Add the weight of `row` to `weights`, which has shape (channel_count,)."""
    class_code: size_t = cast(cython.int, row.target)
    for channel in range(channel_count):
        weights[channel] += row.weight * (cast(PackedWeight, channel == class_code) << 32 | 1)


def get_histogram(workspace, node, column_index):
    """Return the cumulative histogram of a column, of shape (bin_count + 1, channel_count)."""
    return node.histogram + workspace.histograms.offsets[column_index]


def fill_histogram(workspace, node, parent):
    """Compute the cumulative histogram of `node`, and subtract it from that of `parent`, if any."""
    column_count: size_t = workspace.column_order.length
    offsets, histogram = workspace.histograms.offsets, node.histogram
    start: size_t = 0
    while start < column_count:
        end = min(start + BLOCK_COLUMNS, column_count)
        item_count = offsets[end] - offsets[start]
        memset(histogram + offsets[start], 0, item_count * sizeof(PackedWeight))
        add_rows(workspace, node, start, end)
        for j in range(start, end):
            bin_count = workspace.table.columns[j].bin_count
            accumulate_bins(histogram + offsets[j], bin_count, workspace.histograms.channel_count)
            for i in range(offsets[j], offsets[j + 1] if parent else 0):
                parent.histogram[i] -= histogram[i]
        start = end


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_rows(
    workspace: pointer[Workspace], node: pointer[Node], start: size_t, end: size_t
) -> void:
    """Add each row of `node` to one channel of its bin, in the columns [`start`, `end`)."""
    offsets, stride = workspace.histograms.offsets, workspace.histograms.stride
    channel_count = workspace.histograms.channel_count
    for i in range(node.row_count):
        row, row_bins = node.rows[i], node.bins + i * stride
        __builtin_prefetch(row_bins + PREFETCH_DISTANCE * stride + end - 1)
        __builtin_prefetch(row_bins + PREFETCH_DISTANCE * stride + start)
        class_code: size_t = cast(cython.int, row.target)
        has_channel: PackedWeight = class_code < channel_count
        packed_weight: PackedWeight = row.weight * (has_channel << 32 | 1)
        bin_sums = node.histogram + channel_count + min(class_code, channel_count - 1)
        if channel_count == 1:  # a separate loop, which the compiler can specialize
            for j in range(start, end):
                bin_sums[offsets[j] + row_bins[j]] += packed_weight
        else:
            for j in range(start, end):
                bin_sums[offsets[j] + row_bins[j] * channel_count] += packed_weight


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def accumulate_bins(edge: pointer[PackedWeight], bin_count: size_t, channel_count: size_t) -> void:
    """Convert per-bin weights to cumulative weights, with the total weight in every channel."""
    total_weight: PackedWeight = 0
    if channel_count == 1:
        for i in range(1, bin_count + 1):
            total_weight += edge[i]
            edge[i] = total_weight
        return
    for _ in range(bin_count):
        previous_edge, edge = edge, edge + channel_count
        total_weight = 0
        for channel in range(channel_count):
            total_weight += get_weight(edge[channel])
        for channel in range(channel_count):
            edge[channel] = previous_edge[channel] + (edge[channel] >> 32 << 32) + total_weight


def select_rows(workspace, node, column_index, bin_mask):
    """Write the local indices of the rows whose bin is set in `bin_mask` to the selection.

    The output buffer is `histograms.selection`. Return the number of indices written.
    """
    column_bins, stride = node.bins + column_index, workspace.histograms.stride
    selected_rows = workspace.histograms.selection
    row_count: size_t = 0
    for i in range(node.row_count):
        selected_rows[row_count] = i
        row_count += bin_mask[column_bins[i * stride]]
    return row_count


def count_rows(workspace, node, column_index, row_counts):
    """Write the number of rows of `node` in each bin of column `column_index` to `row_counts`."""
    memset(row_counts, 0, workspace.table.columns[column_index].bin_count * sizeof(uint32_t))
    for i in range(node.row_count):
        row_counts[node.bins[i * workspace.histograms.stride + column_index]] += 1
