"""Partition a node's rows and sorted lists between its children, preserving their order.

The rows of the larger child are stored at the start of each array, and those of the smaller child
at the end. For example, if the smaller child consists of rows b and e:

    rows    a b c d e  ->  a c d | b e
    a list  d b a e c  ->  d a c | b e

The local indices of each child are renumbered from 0, which improves the cache locality of scans.
For the same reason, the lists of a small child are stored together in `stack_entries` if they fit.
"""

import cython
from cython import bint, declare, pointer, size_t, sizeof, void
from cython.cimports.bagging_cli.learners.tree.criterion import summarize_node
from cython.cimports.bagging_cli.learners.tree.structs import (
    PREFETCH_DISTANCE,
    Entry,
    ListSplit,
    Node,
    Row,
    Span,
    Workspace,
    is_distinct,
    prefetch_span,
)
from cython.cimports.libc.stdint import uint32_t
from cython.cimports.libc.string import memcpy

MAX_CACHED_SPANS = declare(uint32_t, 32)  # a heuristic: fewer are still cached after the search


def partition_node(workspace, node, candidate, small_child):
    """Partition `node` in place according to the split `candidate`.

    The smaller child is written to `small_child`, and the larger child replaces `node`.
    """
    move_rows(workspace, node, candidate, small_child)
    node.depth = small_child.depth = node.depth + 1
    summarize_node(workspace, node)
    summarize_node(workspace, small_child)

    span_count = node.span_count
    node.span_count = small_child.span_count = 0
    large_limit = get_span_limit(node, span_count)
    small_limit = get_span_limit(small_child, span_count)
    stride = workspace.partition.stack_stride
    stack_entries = workspace.partition.stack_entries + (small_child - workspace.stack) * stride
    # The descendants of a large child can be queued, and then outlive this entry of the stack.
    is_small: bint = small_child.row_count < workspace.growth.exact_queue.min_child_rows
    stack_end = stack_entries + (stride if is_small else 0)
    for i in range(span_count):
        if node.span_count >= large_limit and small_child.span_count >= small_limit:
            break
        if span_count > MAX_CACHED_SPANS and i + PREFETCH_DISTANCE < span_count:
            prefetch_span(node.spans + i + PREFETCH_DISTANCE)
        span = node.spans[i]
        fits_stack: bint = small_child.row_count < stack_end - stack_entries
        small_entries = stack_entries if fits_stack else workspace.partition.scratch_entries
        small_length = partition_entries(workspace, span.entries, span.length, small_entries)
        large_length: uint32_t = span.length - small_length
        add_varying_span(workspace, node, span.entries, large_length, span.column_index)
        if small_child.span_count >= small_limit:
            continue
        if fits_stack:
            stack_entries += small_length
        else:
            memcpy(span.entries + large_length, small_entries, small_length * sizeof(Entry))
            small_entries = span.entries + large_length
        add_varying_span(workspace, small_child, small_entries, small_length, span.column_index)


def drop_constant_spans(workspace, node):
    """Remove the spans of the columns that are constant in `node`."""
    span_count, node.span_count = node.span_count, 0
    for i in range(span_count):
        if i + PREFETCH_DISTANCE < span_count:
            prefetch_span(node.spans + i + PREFETCH_DISTANCE)
        span = node.spans[i]
        add_varying_span(workspace, node, span.entries, span.length, span.column_index)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_span_limit(node: pointer[Node], span_count: uint32_t) -> uint32_t:
    """Return the number of spans that `node` requires, which is at most `span_count`.

    A leaf requires none. A node with two rows requires one, because every span separates the two
    rows and the spans are in random order.
    """
    return 0 if node.is_leaf else 1 if node.row_count == 2 else span_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def move_rows(
    workspace: pointer[Workspace],
    node: pointer[Node],
    candidate: pointer[ListSplit],
    small_child: pointer[Node],
) -> void:
    """Partition the rows of `node`, and fill `partition.move_codes` for `remap_entry`."""
    rows, scratch_rows = node.rows, workspace.partition.scratch_rows
    move_codes = workspace.partition.move_codes
    row_count: size_t = node.row_count
    is_selection_moved: uint32_t = 2 * candidate.length <= row_count
    for j in range(row_count):
        move_codes[j] = 1 - is_selection_moved
    for i in range(candidate.length):
        move_codes[candidate.entries[i] & workspace.table.index_mask] = is_selection_moved

    moved_count: size_t = 0
    for j in range(row_count):
        row, is_moved = rows[j], move_codes[j]
        front_index = j - moved_count
        rows[front_index] = scratch_rows[moved_count] = row
        new_index = front_index + ((moved_count - front_index) & -is_moved)
        move_codes[j] = is_moved << 31 | (j ^ new_index)
        moved_count += is_moved
    node.row_count -= moved_count
    small_child.rows, small_child.row_count = rows + node.row_count, moved_count
    memcpy(small_child.rows, scratch_rows, moved_count * sizeof(Row))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def partition_entries(
    workspace: pointer[Workspace],
    entries: pointer[Entry],
    entry_count: uint32_t,
    moved_entries: pointer[Entry],
) -> uint32_t:
    """Stably partition `entries` by `move_codes`, and return the number of moved entries.

    The moved entries are written to `moved_entries`. Writing each entry to both arrays avoids an
    unpredictable branch. Only one of the two cursors advances, so the other copy is overwritten.
    For example, if `entries` is d b a and only b is moved:

        after d    entries d . .    moved d
        after b    entries d b .    moved b
        after a    entries d a .    moved b a     the valid parts are "d a" and "b"
    """
    move_codes, index_mask = workspace.partition.move_codes, workspace.table.index_mask
    moved_count: size_t = 0
    i: size_t
    unrolled_length: size_t = entry_count - entry_count % 4
    entry_batch = declare(Entry[4])
    for i in range(0, unrolled_length, 4):  # four loads precede the stores that may alias them
        for j in range(4):
            entry_batch[j] = remap_entry(entries[i + j], move_codes, index_mask)
        for j in range(4):
            entries[i + j - moved_count] = moved_entries[moved_count] = entry_batch[j]
            moved_count += entry_batch[j] >> 31
    for i in range(unrolled_length, entry_count):
        entry = remap_entry(entries[i], move_codes, index_mask)
        entries[i - moved_count] = moved_entries[moved_count] = entry
        moved_count += entry >> 31
    return moved_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def remap_entry(entry: Entry, move_codes: pointer[uint32_t], index_mask: uint32_t) -> Entry:
    """Return `entry` with its new local index, and with bit 31 set if its row is moved."""
    return entry & 0x7FFFFFFF ^ move_codes[entry & index_mask]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_varying_span(
    workspace: pointer[Workspace],
    node: pointer[Node],
    entries: pointer[Entry],
    entry_count: uint32_t,
    column_index: uint32_t,
) -> void:
    """Append a span of `entries` to `node`, unless the column is constant in `node`."""
    if entry_count and (
        entry_count < node.row_count
        or is_distinct(workspace, node, column_index, entries[0], entries[entry_count - 1])
    ):
        node.spans[node.span_count] = Span(entries, entry_count, column_index)
        node.span_count += 1
