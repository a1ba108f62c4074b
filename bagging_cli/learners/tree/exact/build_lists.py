"""Load a bag's rows into the root node, and build the sorted lists of each subtree."""

import cython
from cython import address, cast, declare, pointer, size_t, sizeof, void
from cython.cimports.bagging_cli.learners.tree.structs import (
    BATCH_SIZE,
    Entry,
    Position,
    Row,
    Span,
    Workspace,
    __builtin_prefetch,
)
from cython.cimports.cpython.pythread import WAIT_LOCK, PyThread_acquire_lock, PyThread_release_lock
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.string import memset

MAX_CLAIM_COUNT = declare(uint32_t, 256)  # bounds how often threads take the lock to claim columns


def load_bag(workspace, draw_counts, targets):
    """Initialize the root node with the rows whose `draw_counts` are positive."""
    root = workspace.stack
    row_count: uint32_t = 0
    for i in range(workspace.table.row_count):
        root.rows[row_count] = Row(i, draw_counts[i], targets[i])
        row_count += draw_counts[i] > 0
    root.row_count = workspace.growth.row_count = row_count
    root.depth, root.span_count, root.position = 0, 0, Position(0, 0)


def route_rows(workspace):
    """Store the queued subtree and the local index of each row in `lists.routes`.

    The high 32 bits contain the index in the queue, and the low 32 bits contain the XOR of the row
    index and the local index.
    """
    lists, queue = address(workspace.growth.lists), address(workspace.growth.exact_queue)
    routes, route_bits = lists.routes, lists.route_bits
    memset(route_bits, 0, (workspace.table.row_count // 64 + 1) * sizeof(uint64_t))
    lists.row_count = lists.column_count = 0
    for j in range(queue.length):
        subtree = queue.nodes + j
        subtree.span_count = workspace.growth.column_count
        lists.row_count += subtree.row_count
        for local_index in range(subtree.row_count):
            row_index = subtree.rows[local_index].index
            routes[row_index] = cast(uint64_t, j) << 32 | (row_index ^ local_index)
            route_bits[row_index // 64] |= cast(uint64_t, 1) << row_index % 64


def build_lists(workspace):
    """Build the sorted lists of all queued subtrees, in the columns that no thread has claimed."""
    growth, lists = workspace.growth, address(workspace.growth.lists)
    claim_size: uint32_t = growth.column_count // MAX_CLAIM_COUNT + 1
    while growth.exact_queue.length:
        PyThread_acquire_lock(growth.mutex, WAIT_LOCK)
        start, entries = lists.column_count, lists.entries
        end = lists.column_count = min(start + claim_size, growth.column_count)
        for i in range(start, end):
            lists.entries += get_list_capacity(workspace, i)
        PyThread_release_lock(growth.mutex)
        if start == end:
            return
        for i in range(start, end):
            build_spans(workspace, i, entries)
            entries += get_list_capacity(workspace, i)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_list_capacity(workspace: pointer[Workspace], span_index: uint32_t) -> uint32_t:
    """Return the number of entries to reserve for the spans at `span_index` of all subtrees."""
    growth = workspace.growth
    column = workspace.table.columns + growth.column_indices[span_index]
    if growth.exact_queue.length == 1:
        return min(column.length, growth.lists.row_count)
    return growth.lists.row_count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def build_spans(
    workspace: pointer[Workspace], span_index: uint32_t, entries: pointer[Entry]
) -> void:
    """Build each subtree's span at `span_index` in `entries`, in one pass over its column."""
    queue, cursors = address(workspace.growth.exact_queue), workspace.list_cursors
    column_index = workspace.growth.column_indices[span_index]
    column = workspace.table.columns + column_index
    cursors[0] = entries
    for j in range(1, queue.length):
        cursors[j] = cursors[j - 1] + queue.nodes[j - 1].row_count
    distribute_entries(workspace, column.entries, column.length)
    for j in range(queue.length):
        queue.nodes[j].spans[span_index] = Span(entries, cursors[j] - entries, column_index)
        entries += queue.nodes[j].row_count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def distribute_entries(
    workspace: pointer[Workspace], entries: pointer[cython.const[Entry]], entry_count: size_t
) -> void:
    """Append each element of `entries` to the list of the subtree that contains its row.

    Entries whose row belongs to no subtree are skipped. `route_bits` is tested first because it is
    more likely than `routes` to be in the CPU cache.
    """
    route_bits, routes = workspace.growth.lists.route_bits, workspace.growth.lists.routes
    cursors, index_mask = workspace.list_cursors, workspace.table.index_mask
    entry_batch = declare(uint64_t[BATCH_SIZE])
    while entry_count:
        batch_size: size_t = entry_count if entry_count < BATCH_SIZE else BATCH_SIZE
        routed_count: size_t = 0
        for i in range(batch_size):
            entry = entry_batch[routed_count] = entries[i]
            row_index: uint32_t = entry & index_mask
            routed_count += route_bits[row_index >> 6] >> (row_index & 63) & 1
        for i in range(0, batch_size, 16):  # 16 entries fill a cache line
            __builtin_prefetch(entries + batch_size + i)
        for i in range(routed_count):
            entry_batch[i] ^= routes[entry_batch[i] & index_mask]
        for i in range(routed_count):
            cursor = cursors[entry_batch[i] >> 32]
            cursors[entry_batch[i] >> 32] = cursor + 1
            cursor[0] = cast(Entry, entry_batch[i])
        entries += batch_size
        entry_count -= batch_size
