"""Distribute the large nodes of one tree among threads, without the GIL.

A task grows one node depth-first, and queues those of its descendants that have a large sibling.
The tree is the same for any number of threads, because the tasks depend only on node sizes, and
each task has a random stream of its own.

`ready_lock` serves as a condition variable, which Python's C API lacks. It is released exactly when
`start_task` can return: a node is queued, or all tasks are finished.
"""

import cython
from cython import declare, pointer, size_t, sizeof, void
from cython.cimports.bagging_cli.learners.tree.structs import Node, PackedWeight, Span
from cython.cimports.cpython.pythread import WAIT_LOCK, PyThread_acquire_lock, PyThread_release_lock
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memcpy

SEED_INCREMENT = declare(uint64_t, 0x9E3779B97F4A7C15)  # 2**64 / the golden ratio, as in SplitMix64


def add_task(queue, node):
    """Add a copy of `node` to `queue`."""
    PyThread_acquire_lock(queue.mutex, WAIT_LOCK)
    copy_node(node, queue.nodes + queue.length, queue.histogram_size)
    if queue.unfinished_count and not queue.length:
        PyThread_release_lock(queue.ready_lock)
    queue.length += 1
    queue.unfinished_count += 1
    PyThread_release_lock(queue.mutex)


def start_task(workspace, queue):
    """Wait for a node of `queue`, move it to the bottom of the stack, and seed the column order.

    Return False once all tasks are finished.
    """
    PyThread_acquire_lock(queue.ready_lock, WAIT_LOCK)
    PyThread_acquire_lock(queue.mutex, WAIT_LOCK)
    has_task: cython.bint = queue.length > 0
    if has_task:
        queue.length -= 1
        copy_node(queue.nodes + queue.length, workspace.stack, queue.histogram_size)
        seed_offset = workspace.stack.position.split_index * SEED_INCREMENT
        workspace.column_order.random_state = workspace.growth.seed + seed_offset
    if queue.length or not has_task:
        PyThread_release_lock(queue.ready_lock)
    PyThread_release_lock(queue.mutex)
    return has_task


def finish_task(queue):
    """Record that a started task is finished. After the last one, wake the waiting threads."""
    PyThread_acquire_lock(queue.mutex, WAIT_LOCK)
    queue.unfinished_count -= 1
    if not queue.unfinished_count:
        PyThread_release_lock(queue.ready_lock)
    PyThread_release_lock(queue.mutex)


def select_next_node(queue, node):
    """Return the stack entry of the smaller child, after a split into `node` and `node + 1`.

    If both children are large, the larger one moves from the stack to `queue`.
    """
    if node[1].row_count < queue.min_child_rows:
        return node + 1
    add_task(queue, node)
    node[0], node[1] = node[1], node[0]
    return node


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def copy_node(source: pointer[Node], target: pointer[Node], histogram_size: size_t) -> void:
    """Copy `source` to `target`, and its spans and histogram to the buffers of `target`."""
    spans, histogram = target.spans, target.histogram
    target[0] = source[0]
    target.spans, target.histogram = spans, histogram
    if source.span_count:
        memcpy(spans, source.spans, source.span_count * sizeof(Span))
    if histogram_size:
        memcpy(histogram, source.histogram, histogram_size * sizeof(PackedWeight))
